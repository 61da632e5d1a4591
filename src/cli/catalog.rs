//! `gpuform catalog update`: today's prices, from each cloud's own lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures::StreamExt;
use gpuform_api::{Fleet, PriceList, PriceQuery, Split};
use gpuform_core::catalog::{Catalog, PRICE_FILE, Table};
use gpuform_core::cloud::{Clouds, Configured, Providers, Timing};
use gpuform_core::engine::{Project, Values, plugins_here};
use gpuform_core::state::{PRIVATE_FOLDER, write_atomically};
use gpuform_lang::config::{SUFFIX, Settings, source_files};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use gpuform_lang::eval::Files;
use indicatif::{ProgressBar, ProgressStyle};

use super::flags::Variables;
use super::sandbox::Target;
use super::{Exit, Outcome, ui};
use crate::built_in::BUILT_INS;
use crate::render::count;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read today's prices into gpuform.prices.csv, which every command in this folder then uses
    Update {
        /// Update this file in its place
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Only this cloud. By default, each that has a provider block, or with no configuration all
        #[arg(long, value_delimiter = ',')]
        cloud: Vec<String>,
        #[command(flatten)]
        variables: Variables,
    },
}

/// The price APIs throttle at a few calls a second.
const AT_ONCE: usize = 4;

pub async fn run(Command::Update { out, cloud, variables }: Command, target: &Target) -> Outcome {
    // Made-up prices must not reach the file that real plans read, unless that is asked for.
    let folder = if target.is_sandbox() { PRIVATE_FOLDER } else { "" };
    let path = out.unwrap_or_else(|| Path::new(folder).join(PRICE_FILE));
    let plugins = plugins_here(BUILT_INS, &cloud)?;
    let mut table = Table::under(&Files::default(), &path, &plugins)?;
    let catalog = Catalog::with(&plugins)?;
    let mut diagnostics = Diagnostics::default();
    let sandbox = target.connect().await?.map(|sandbox| sandbox.url);
    let settings = if source_files(Path::new("."), SUFFIX)?.is_empty() {
        let built_in: Vec<&str> = BUILT_INS.clouds().collect();
        Settings::for_clouds(built_in.into_iter().chain(plugins.keys().map(String::as_str)))
    } else {
        let project = Project::load(
            BUILT_INS,
            &target.workspaces().current()?,
            &variables.0,
            Values::Optional,
            &mut diagnostics,
        )?;
        Settings::evaluate(project.context(), &mut diagnostics)
    };
    let providers = Providers::new(BUILT_INS, &settings, sandbox.as_ref(), &mut diagnostics);
    diagnostics.check()?;
    let mut seen = BTreeSet::new();
    let mut updated = 0;
    let all: Vec<_> = providers.all().filter(|provider| seen.insert(&provider.cloud)).collect();
    if let Some(name) = cloud.iter().find(|name| !seen.contains(name)) {
        return Err(Diagnostic::error(format!("there is no provider for {name:?}"))
            .suggest(name, seen)
            .into());
    }
    let clouds = Clouds::new(
        &providers,
        Timing::new(providers.sandbox, None),
        Fleet(String::new()),
        BTreeMap::new(),
    );
    for provider in
        all.into_iter().filter(|configured| cloud.is_empty() || cloud.contains(&configured.cloud))
    {
        for list in provider.provider.price_lists() {
            updated += read(&clouds, provider, &list, &catalog, &mut table).await;
        }
    }
    if updated == 0 {
        return Err(Diagnostic::error(format!(
            "no price could be read, so {} is as it was",
            path.display()
        ))
        .into());
    }
    write_atomically(&path, table.to_csv()?)?;
    let advice = if providers.sandbox {
        "The sandbox's prices are made up."
    } else {
        "Commit it, so that every plan uses the same."
    };
    ui::print(&format!(
        "Wrote {} to {}. {advice}\n",
        count(updated, "new figure"),
        path.display()
    ))?;
    Ok(Exit::Done)
}

fn queries(
    list: &PriceList,
    provider: &Configured,
    catalog: &Catalog,
) -> Vec<(String, PriceQuery)> {
    let mut parts = BTreeMap::<&str, (BTreeMap<_, _>, BTreeSet<_>)>::new();
    for offer in catalog.offers.iter() {
        if offer.place.cloud != provider.cloud
            || provider.excluded_regions.contains(&offer.place.region)
        {
            continue;
        }
        let machine = offer.machine();
        let region = &offer.place.region;
        let name = match list.split {
            Split::Whole => "all of it",
            Split::ByType => &machine.instance_type,
            Split::ByRegion => region,
        };
        let (machines, regions) = parts.entry(name).or_default();
        machines.insert(&machine.instance_type, machine);
        regions.insert(region);
    }
    let all = parts.into_iter().map(|(name, (machines, regions))| {
        let machines = machines.into_values().cloned().collect();
        let regions = regions.into_iter().cloned().collect();
        (name.to_owned(), PriceQuery { list: list.name.clone(), machines, regions })
    });
    all.collect()
}

/// Returns how many figures it took. A part of the list that fails leaves its old ones.
async fn read(
    clouds: &Clouds<'_>,
    provider: &Configured,
    list: &PriceList,
    catalog: &Catalog,
    table: &mut Table,
) -> usize {
    let queries = queries(list, provider, catalog);
    let today = jiff::Timestamp::now().strftime("%F").to_string();
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos}/{len}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar =
        ProgressBar::new(queries.len() as u64).with_style(style).with_message(list.name.clone());
    let source = if clouds.providers.sandbox { "sandbox" } else { &list.name };
    let ask = async |(name, query): &(String, PriceQuery)| {
        (name.clone(), clouds.read(async || provider.provider.prices(query).await).await)
    };
    let mut answers = futures::stream::iter(&queries).map(ask).buffered(AT_ONCE);
    let mut taken = 0;
    let mut failures = Vec::new();
    let mut in_a_row = 0;
    // A list that is down, or denied, would fail every part, and each slowly.
    while in_a_row < 2 * AT_ONCE
        && let Some((name, answer)) = answers.next().await
    {
        bar.inc(1);
        match answer {
            Ok(figures) => {
                (taken, in_a_row) =
                    (taken + table.update(&provider.cloud, source, &today, &figures), 0)
            }
            Err(why) => {
                // A region that is not enabled says nothing of the others.
                in_a_row += usize::from(why.kind != gpuform_api::ErrorKind::NotOffered);
                failures.push((name, why));
            }
        }
    }
    let unasked = queries.len() - bar.position() as usize;
    bar.finish_and_clear();
    ui::note(&format!("{}: {}", list.name, count(taken, "figure")));
    if let Some((_, why)) = failures.first() {
        let mut names: Vec<String> = failures.iter().map(|(name, _)| name.clone()).collect();
        if unasked > 0 {
            names.push(format!("{unasked} more"));
        }
        let warning = Diagnostic::warning(format!(
            "{} keeps its old figures for {}: {why}",
            list.name,
            names.join(", ")
        ));
        ui::diagnostics(&warning.into());
    }
    taken
}
