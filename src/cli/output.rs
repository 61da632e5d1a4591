use std::collections::BTreeMap;

use gpuform_core::engine::Values;
use gpuform_core::state::State;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use gpuform_lang::eval::{Entries, Type, Value};
use serde_json::Value as Json;

use super::flags::Variables;
use super::project::{self, Outputs};
use super::sandbox::Target;
use super::{Exit, Outcome, ui};
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// Show only this output, even if it is sensitive
    name: Option<String>,
    /// Print JSON, in Terraform's shape, with sensitive values
    #[arg(long)]
    json: bool,
    /// Print a string, number or bool with no quotes and no line end
    #[arg(long, requires = "name", conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    variables: Variables,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let workspace = target.workspaces().current()?;
    let state = super::store::read(target).await?;
    target.announce(&workspace, state.outputs.is_empty());
    let mut values = recorded(&state);
    let Some(name) = &args.name else {
        if args.json {
            let missing = reveal(&mut values, &state, target, &args.variables).await;
            for error in missing.sorted() {
                ui::diagnostics(
                    &Diagnostic {
                        severity: gpuform_lang::diagnostic::Severity::Warning,
                        ..error.clone()
                    }
                    .into(),
                );
            }
            ui::json(&describe_all(&state, &values))?;
        } else if values.is_empty() {
            ui::note("There are no outputs. They are saved by an apply.");
        } else {
            ui::print(&render::outputs(&values))?;
        }
        return Ok(Exit::Done);
    };
    values.retain(|other, _| other == name);
    reveal(&mut values, &state, target, &args.variables).await.check()?;
    let value = values.get(name).ok_or_else(|| {
        Diagnostic::error(format!("there is no output `{name}` in state"))
            .suggest(name, state.outputs.keys())
    })?;
    if args.json {
        ui::raw(&format!("{}\n", value.to_json()))?;
    } else if args.raw {
        let text = value
            .convert(&Type::String)
            .map_err(|why| Diagnostic::error(format!("-raw: {why}")).help("use -json"))?;
        ui::raw(text.as_str().unwrap_or_default())?;
    } else {
        ui::print(&render::escape_controls(&format!("{value:#}\n")))?;
    }
    Ok(Exit::Done)
}

/// A sensitive one is only a mark.
pub fn recorded(state: &State) -> Entries {
    state.outputs.iter().map(|(name, output)| (name.clone(), output.value.value())).collect()
}

/// Works sensitive outputs out again, since state has only their digests.
async fn reveal(
    values: &mut Entries,
    state: &State,
    target: &Target,
    variables: &Variables,
) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    if !values.values().any(|value| value.sensitive) {
        return diagnostics;
    }
    let project = match project::load(
        target,
        variables,
        Values::Optional,
        Outputs::AsApplied(state),
        &mut diagnostics,
    )
    .await
    {
        Ok(project) => project,
        Err(found) => return found,
    };
    let outputs = project.walk_state(state, &mut |_| {}, &mut Diagnostics::default()).outputs;
    for (name, value) in values.iter_mut().filter(|(_, value)| value.sensitive) {
        match outputs.get(name).filter(|output| state.outputs[name].value.matches(&output.value)) {
            Some(output) => *value = output.value.unmarked(),
            None => diagnostics.push(
                Diagnostic::error(format!(
                    "sensitive output `{name}` cannot be worked out as it was applied"
                ))
                .help(
                    "state never holds its value; supply the same variables as for the last apply",
                ),
            ),
        }
    }
    diagnostics
}

/// In Terraform's shape.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Described {
    sensitive: bool,
    #[serde(rename = "type")]
    ty: Json,
    /// Null if it is sensitive, except from `output -json`.
    value: Json,
}

pub fn describe_all(state: &State, values: &Entries) -> BTreeMap<String, Described> {
    let describe = |(name, value): (&String, &Value)| {
        let record = &state.outputs[name];
        let ty = if record.sensitive { value.ty().to_json() } else { record.ty.clone() };
        (name.clone(), Described { sensitive: record.sensitive, ty, value: value.to_public_json() })
    };
    values.iter().map(describe).collect()
}
