//! `gpuform status` and `gpuform logs`: what nodes say of themselves, read through their clouds.

use futures::future::join_all;
use gpuform_api::Support;
use gpuform_core::engine::gather;
use gpuform_core::kinds::pool::health::inspect;
use gpuform_core::kinds::pool::readings::read_nodes;
use gpuform_core::kinds::replication::runs::last_runs;
use gpuform_core::node::report::{console, without_reports};
use gpuform_core::plan::{Facts, Options};

use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Severity};

use super::flags::Variables;
use super::names::Named;
use super::remote::Access;
use super::sandbox::Target;
use super::{Exit, Outcome, fabric, fleet, store, ui};
use crate::render::escape_controls;
use crate::render::status::Status;

#[derive(clap::Args)]
pub struct Args {
    /// Pools, or modules that have them. By default, every pool
    pools: Vec<Named>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also run an all-reduce across each pool's nodes, over SSH, and name the slow ones
    #[arg(long)]
    fabric: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let workspace = target.workspaces().current()?;
    let state = store::read(target).await?;
    target.announce(&workspace, state.records.is_empty());
    let chosen = fleet::chosen_pools(&state, &args.pools)?;
    let targets = chosen.iter().map(|pool| pool.address.clone()).collect();
    let options = Options { targets, ..Options::default() };
    let session = fleet::session(target, &args.variables, state, options).await?;
    let inputs = session.inputs();
    let clouds = session.clouds(None);
    let mut problems = Diagnostics::default();
    let pools = gather(inspect, inputs, &clouds, &mut Facts::default(), &mut problems).await?;
    let readings = join_all(pools.iter().map(|pool| read_nodes(&clouds, pool))).await;

    let mut status = Status::default();
    for (pool, readings) in pools.iter().zip(&readings) {
        status.add(pool, readings, inputs.now);
        for problem in pool.locations.iter().filter_map(|site| site.problem.clone()) {
            problems.push(Diagnostic { severity: Severity::Error, ..problem });
        }
        if args.fabric {
            let test = fabric::test(&session, &args.access, &pool.record).await;
            status.fabric.extend(problems.take(test));
        }
    }
    if args.pools.is_empty() {
        // A region that is down is already among the problems, and must not hide the last runs.
        let mut facts = Facts::default();
        let mut warnings = Diagnostics::default();
        match gather(last_runs, inputs, &clouds, &mut facts, &mut warnings).await {
            Ok(runs) => status.replications = runs,
            Err(errors) => problems.append(errors),
        }
    }
    if args.json {
        ui::json(&status)?
    } else {
        ui::print(&status.text())?
    }
    problems.clone().check()?;
    ui::diagnostics(&problems);
    Ok(if status.is_sound() { Exit::Done } else { Exit::Waiting })
}

#[derive(clap::Args)]
pub struct LogsArgs {
    /// A node's name, such as train-0, or its id
    node: String,
    #[command(flatten)]
    variables: Variables,
}

pub async fn logs(args: LogsArgs, target: &Target) -> Outcome {
    let state = store::read(target).await?;
    let (group, node) = fleet::find_node(&state, &args.node)?;
    let group = group.clone();
    let id = node.id.clone().unwrap_or_default();
    let session = fleet::session(target, &args.variables, state, Options::default()).await?;
    let clouds = session.clouds(None);
    let failure =
        |why: String| Diagnostic::error(format!("cannot read the log of {}: {why}", args.node));
    let provider = clouds.providers.get(&group.location.provider);
    if provider.is_ok_and(|provider| !provider.support.has(Support::REPORTS)) {
        return Err(failure("its provider does not support `reports`".to_owned()).into());
    }
    let text = console(&clouds, &group, &id).await.map_err(|error| failure(error.to_string()))?;
    let text = without_reports(&anstream::adapter::strip_str(&text).to_string());
    if text.is_empty() {
        ui::note("The cloud has no console output for it yet.");
    }
    ui::raw(&escape_controls(&text))?;
    Ok(Exit::Done)
}
