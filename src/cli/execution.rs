//! Carries out a plan that has been approved, and says how that ended.

use std::time::Duration;

use gpuform_core::apply::{self, Applied};
use gpuform_core::engine::Session;
use gpuform_core::plan::{Goal, Plan, Report};
use gpuform_core::state::Store;
use gpuform_lang::diagnostic::Result;

use super::events::Event;
use super::output::{describe_all, recorded};
use super::progress::Progress;
use super::{Exit, Outcome, plan, ui};
use crate::render::{self, BOLD, GREEN, YELLOW, count, escape_controls, paint};

/// What the flags say of how an apply is run.
#[derive(Clone, Copy)]
pub struct Limits {
    parallelism: u16,
    /// For any one object, in place of its usual deadline.
    wait: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { parallelism: super::flags::DEFAULT_PARALLELISM, wait: None }
    }
}

impl Limits {
    pub fn new(parallelism: u16, wait: Option<Duration>) -> Self {
        Self { parallelism, wait }
    }
}

/// Shows progress, and nothing of the result.
pub async fn carry_out(
    store: &Store,
    session: &Session,
    plan: &Plan,
    limits: Limits,
    earlier: apply::Earlier,
) -> Result<Applied> {
    // The prompt for approval may have waited for so long that the lock was lost.
    store.backend.confirm_held().await?;
    let progress = Progress::new(plan);
    let clouds = session.clouds(limits.wait);
    let kinds = gpuform_core::kinds::for_apply(plan);
    let pace = apply::Pace { parallelism: limits.parallelism.into(), earlier };
    tokio::select! {
        applied = apply::apply(session.inputs(), store, &clouds, plan, kinds, pace, &progress) => applied,
        never = progress.keep_alive() => match never {},
    }
}

/// Saves state, and says how the apply has ended. `left_running` is for a destroy.
pub async fn conclude(
    store: &Store,
    session: &Session,
    report: &Report,
    left_running: usize,
    applied: Applied,
) -> Outcome {
    let inputs = session.inputs();
    let Applied { diagnostics, waiting, skipped, gpus_added, .. } = applied;
    let place = if inputs.providers.sandbox { " in the sandbox" } else { "" };
    for message in &waiting {
        if ui::has_events() {
            ui::event(&Event::Waiting { message })
        } else {
            ui::note(&format!("{} {}", paint(YELLOW.bold(), "waiting:"), escape_controls(message)))
        }
    }
    let held_up = if skipped > 0 {
        format!(", and {} could not start", count(skipped, "change"))
    } else {
        String::new()
    };
    ui::diagnostics(&diagnostics);
    store
        .backend
        .publish(if inputs.options.goal == Goal::Destroy { "destroy" } else { "apply" })
        .await?;
    let state = store.load();
    if diagnostics.error_count() > 0 {
        let left = if state.is_ok_and(|state| state.records.is_empty()) {
            "Nothing that it built is left."
        } else {
            "What was built is in state, and may be billed: \
                 apply again to go on."
        };
        let command = if inputs.options.goal == Goal::Destroy { "Destroy" } else { "Apply" };
        ui::note(&format!("{command}{place} failed{held_up}. {left}"));
        return Ok(Exit::Error);
    }
    if let Some(error) = plan::held_back(report) {
        let done = if waiting.is_empty() { "is applied" } else { "is waiting" };
        return Err(error
            .help(format!("the rest of the plan {done}; the warnings say what holds them back"))
            .into());
    }
    if !waiting.is_empty() {
        ui::print(&format!("\nApply{place} is waiting{held_up}. Apply again to resume.\n"))?;
        return Ok(Exit::Waiting);
    }
    let summary = &report.summary;
    let state = state?;
    let outputs = recorded(&state);
    if ui::has_events() {
        let gpus_released = summary.gpus_released;
        let outputs = describe_all(&state, &outputs);
        ui::event(&Event::Applied { gpus_added, gpus_released, outputs });
        return Ok(Exit::Done);
    }
    let done = match inputs.options.goal {
        Goal::Destroy if left_running > 0 => {
            let nodes = count(left_running, "node");
            paint(
                YELLOW.bold(),
                format!("Destroy{place} has left {nodes} running, named in the warnings."),
            )
        }
        Goal::Destroy => paint(GREEN.bold(), format!("Destroy complete{place}!")),
        _ => paint(GREEN.bold(), format!("Apply complete{place}!")),
    };
    let counts = [
        (summary.adopt, "adopted"),
        (summary.create, "created"),
        (summary.update, "updated"),
        (summary.replace, "replaced"),
        (summary.delete, "destroyed"),
        (summary.forget, "forgotten"),
    ];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, verb)| format!("{number} {verb}"))
        .collect();
    let counts = if counts.is_empty() { "none changed".to_owned() } else { counts.join(", ") };
    ui::print(&format!(
        "\n{done} Resources: {counts}. GPUs: {} added, {} released.\n",
        gpus_added, summary.gpus_released
    ))?;
    if !outputs.is_empty() {
        ui::print(&format!("\n{}\n\n{}", paint(BOLD, "Outputs:"), render::outputs(&outputs)))?;
    }
    Ok(Exit::Done)
}
