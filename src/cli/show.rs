use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gpuform_core::catalog::Catalog;
use gpuform_core::cost::{self, By, Prices};
use gpuform_core::kinds::exports::recorded_value;
use gpuform_core::plan::report;
use gpuform_core::plan::report::Placement;
use gpuform_core::plan::saved::SavedPlan;
use gpuform_core::planner::estimate::Billable;
use gpuform_core::resource::Pricing;
use gpuform_core::state::Record;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value as Json;

use super::output::{Described, describe_all, recorded};
use super::sandbox::Target;
use super::{Exit, Outcome, ui};
use crate::render;
use crate::render::html::{self, Overview};

#[derive(clap::Args)]
pub struct Args {
    /// A plan saved by `gpuform plan -out`. Without one, state is shown
    plan: Option<PathBuf>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// A plan as a pull-request comment
    Markdown,
    /// A plan as annotations on the lines at fault
    Sarif,
    /// One page, with a picture and the costs
    Html,
}

/// What `show -json` prints with no plan.
#[derive(Serialize, JsonSchema)]
pub struct Shown<'a> {
    format_version: u32,
    workspace: &'a str,
    sandbox: bool,
    values: Values<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Values<'a> {
    outputs: BTreeMap<String, Described>,
    root_module: Module<'a>,
}

/// It has every resource, whichever module that is in.
#[derive(Serialize, JsonSchema)]
struct Module<'a> {
    resources: Vec<Resource<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Resource<'a> {
    address: String,
    #[serde(rename = "type")]
    kind: &'a str,
    name: &'a str,
    values: Json,
    sensitive_values: Json,
    placements: Vec<report::Placement>,
    objects: Vec<Object<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Object<'a> {
    provider: &'a str,
    region: &'a str,
    kind: &'a str,
    name: &'a str,
    id: &'a str,
}

/// `folder` is what `-chdir` named.
pub(super) async fn run(args: Args, target: &Target, folder: &Path) -> Outcome {
    let format = if args.json { Format::Json } else { args.format };
    if let Some(path) = &args.plan {
        let report = SavedPlan::read(path)?.report;
        match format {
            Format::Text => {
                super::plan::present(&report, &warnings(&report), &Diagnostics::default())?;
            }
            Format::Json => ui::json(&report)?,
            Format::Markdown => ui::raw(&render::markdown(&report))?,
            Format::Html => ui::raw(&html::page(Overview::of_plan(&report), &By::Resource, None))?,
            Format::Sarif => ui::json(&render::sarif(&report, folder))?,
        }
        return Ok(Exit::Done);
    }
    if matches!(format, Format::Markdown | Format::Sarif) {
        let error = Diagnostic::error("this format is for a saved plan");
        return Err(error.help("make one with `gpuform plan -out=FILE`, and name it").into());
    }
    let workspace = &target.workspaces().current()?;
    let state = super::store::read(target).await?;
    target.announce(workspace, state.records.is_empty());
    if format == Format::Json {
        let root_module = Module { resources: state.records.values().map(describe).collect() };
        let values = Values { outputs: describe_all(&state, &recorded(&state)), root_module };
        let format_version = report::FORMAT_VERSION;
        let sandbox = target.is_sandbox();
        ui::json(&Shown { format_version, workspace, sandbox, values })?;
    } else if format == Format::Html {
        let all: Vec<_> = state.records.values().map(Billable::recorded).collect();
        let catalog = Catalog::in_folder(&Default::default(), &Default::default())?;
        let lines = cost::lines(
            &all,
            &catalog,
            &Pricing::default(),
            Prices::AsPlaced,
            jiff::Timestamp::now(),
        );
        let mut overview = Overview::of(
            format!("The state of workspace {workspace}"),
            &all,
            lines,
            &catalog,
            Default::default(),
        );
        overview.remarks += " Nodes are at the price that they were placed at; commitments and gateway traffic are only in `gpuform cost`.";
        ui::raw(&html::page(overview, &By::Resource, None))?;
    } else if state.records.is_empty() && state.outputs.is_empty() {
        ui::print(&format!("Workspace {workspace:?} has no state.\n"))?;
    } else {
        ui::print(&render::state(&state))?;
    }
    Ok(Exit::Done)
}

/// A saved plan has the place of each warning, and not the text of the file.
fn warnings(report: &report::Report) -> Diagnostics {
    let mut all = Diagnostics::default();
    for warning in &report.warnings {
        let summary = match &warning.location {
            Some(place) => format!("{}:{}: {}", place.file, place.line, warning.summary),
            None => warning.summary.clone(),
        };
        all.push(Diagnostic { help: warning.detail.clone(), ..Diagnostic::warning(summary) });
    }
    all
}

fn describe(record: &Record) -> Resource<'_> {
    let value = recorded_value(record);
    let objects = record.objects.iter().map(|(id, object)| Object {
        provider: &id.provider,
        region: &id.region,
        kind: &id.kind,
        name: &id.name,
        id: &object.id,
    });
    Resource {
        address: record.address.to_string(),
        kind: record.address.kind(),
        name: record.address.name(),
        values: value.to_public_json(),
        sensitive_values: value.mask(|value| value.sensitive),
        placements: record.body.groups().iter().map(Placement::of).collect(),
        objects: objects.collect(),
    }
}
