//! Plans again within a plan that has been reviewed, on the fleet as it is now.

use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::planning::make_plan_to_apply;
use super::session::Session;
use crate::plan::saved::SavedPlan;
use crate::plan::{Facts, Plan};

pub enum Replanned {
    /// It does nothing that the reviewed plan did not show. With it are its warnings.
    Within(Box<Plan>, Diagnostics),
    /// Why the reviewed plan no longer holds.
    Stale(String),
}

/// The whole fleet is planned first. If that fails, or has changes that nobody has reviewed, the
/// resources that the reviewed plan changes are planned alone, with what they rely on.
///
/// `has_fleet_moved` says that others have changed state since the review. Only then may the files
/// differ, since they may hold what those others applied.
pub async fn replan(
    session: &mut Session,
    reviewed: &SavedPlan<'_>,
    has_fleet_moved: bool,
    diagnostics: Diagnostics,
    on_wait: impl Fn(),
) -> Result<Replanned, Diagnostics> {
    if has_fleet_moved {
        session.options_mut().only_outputs = Some(reviewed.changed_outputs());
    } else if let Some(why) = reviewed.edited_file(session.inputs(), false) {
        return Ok(Replanned::Stale(why));
    }
    let mut facts = reviewed.facts();
    let whole = attempt(session, reviewed, &mut facts, diagnostics.clone(), &on_wait).await;
    let edited = reviewed.edited_file(session.inputs(), true);
    if let (Some(why), false, Ok(_)) = (&edited, has_fleet_moved, &whole) {
        return Ok(Replanned::Stale(why.clone()));
    }

    let mut notes = Diagnostics::default();
    let elsewhere = match &whole {
        Ok(Replanned::Within(..)) => None,
        Ok(Replanned::Stale(why)) => Some(why.clone()),
        Err(errors) => errors.sorted().last().map(|error| error.summary.clone()),
    };
    let mut outcome = match (elsewhere, reviewed.changed_resources()) {
        (Some(why), Some(addresses)) => {
            let options = session.options_mut();
            options.only_resources = Some(addresses);
            options.only_outputs = Some(reviewed.changed_outputs());
            let note =
                Diagnostic::warning(format!("the rest of the fleet is left as it is: {why}"));
            notes.push(note.help("the next plan shows what is still to do"));
            attempt(session, reviewed, &mut facts, diagnostics, &on_wait).await?
        }
        _ => whole?,
    };
    if let Replanned::Within(_, warnings) = &mut outcome {
        warnings.append(notes);
        if let Some(edit) = edited {
            warnings.push(Diagnostic::warning(format!(
                "{edit}, and only what was reviewed is applied"
            )));
        }
    }
    Ok(outcome)
}

async fn attempt(
    session: &mut Session,
    reviewed: &SavedPlan<'_>,
    facts: &mut Facts,
    diagnostics: Diagnostics,
    on_wait: impl FnOnce(),
) -> Result<Replanned, Diagnostics> {
    let (plan, warnings) = make_plan_to_apply(session, facts, diagnostics, on_wait).await?;
    Ok(match reviewed.unreviewed(facts, &plan) {
        Some(why) => Replanned::Stale(why),
        None => Replanned::Within(Box::new(plan), warnings),
    })
}
