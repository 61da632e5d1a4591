//! `gpuform export`: pools as state has them, for whatever runs the jobs.

use gpuform_core::node::roster::roster;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::names::Named;
use super::sandbox::Target;
use super::{Exit, Outcome, fleet, store, ui};
use crate::render::export::{Export, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Pools, or modules that have them. By default, every pool
    pools: Vec<Named>,
    #[arg(long, value_enum)]
    format: Format,
    /// Give private addresses to SSH and Ansible too, where nodes have public ones
    #[arg(long)]
    private: bool,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let workspace = target.workspaces().current()?;
    let state = store::read(target).await?;
    target.announce(&workspace, state.records.is_empty());
    let chosen = fleet::chosen_pools(&state, &args.pools)?;
    let export = Export::new(&fleet::pools(&state), &chosen, args.private)?;
    let mut warnings = Diagnostics::default();
    for member in chosen.iter().flat_map(|pool| roster(pool)) {
        if let Some(problem) = member.node.problem() {
            let summary = format!("{} is listed, and has failed: {problem}", member.node.name);
            warnings.push(Diagnostic::warning(summary));
        }
    }
    ui::diagnostics(&warnings);
    ui::raw(&export.write(args.format)?)?;
    Ok(Exit::Done)
}
