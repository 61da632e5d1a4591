//! Plans again within a plan that has been reviewed, on the fleet as it is now.

use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use gpuform_lang::eval::Value;

use super::planning::{make_plan, make_plan_to_apply};
use super::session::Session;
use crate::plan::saved::SavedPlan;
use crate::plan::{Action, Facts, Plan};

pub enum Replanned {
    /// A plan that does nothing that the reviewed plan did not show, and its warnings.
    Within(Box<Plan>, Diagnostics),
    /// Why the reviewed plan no longer holds.
    Stale(String),
}

/// The whole fleet is planned first. If that fails, or has changes that nobody has reviewed, the
/// resources that the reviewed plan changes are planned alone, with what they rely on.
///
/// `has_fleet_moved` says that others have changed state since the review. Only then may the
/// configuration differ from the reviewed one, because it may include the changes that they applied.
pub async fn replan(
    session: &mut Session,
    reviewed: &SavedPlan<'_>,
    has_fleet_moved: bool,
    diagnostics: Diagnostics,
    on_wait: impl Fn(),
) -> Result<Replanned, Diagnostics> {
    let edited_source = reviewed.edited_source(session.inputs());
    if has_fleet_moved {
        session.options_mut().only_outputs = Some(reviewed.changed_outputs());
    } else if let Some(why) = edited_source {
        return Ok(Replanned::Stale(why));
    }
    let mut facts = reviewed.facts();
    let whole = attempt(session, reviewed, &mut facts, diagnostics.clone(), &on_wait).await;
    let edited = edited_source.or_else(|| reviewed.edited_other_file(session.inputs()));
    if !has_fleet_moved
        && whole.is_ok()
        && let Some(why) = &edited
    {
        return Ok(Replanned::Stale(why.clone()));
    }

    let mut notes = Diagnostics::default();
    let obstacle = match &whole {
        Ok(Replanned::Within(..)) => None,
        Ok(Replanned::Stale(why)) => Some(why.clone()),
        Err(errors) => errors.sorted().last().map(|error| error.summary.clone()),
    };
    let mut outcome = match (obstacle, reviewed.changed_resources()) {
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
    if let Replanned::Within(plan, warnings) = &mut outcome {
        if has_fleet_moved && let Some(name) = reviewed.output_changed_since_review(plan) {
            return Ok(Replanned::Stale(format!("output `{name}` has changed since")));
        }
        warnings.append(notes);
        if let Some(edit) = edited {
            // A value that was unknown at the review cannot be compared, so the edit could be in it.
            if let Some(address) = changed_with_unknown_argument(plan) {
                return Ok(Replanned::Stale(format!(
                    "{edit}, and {address} has an argument that is unknown until apply"
                )));
            }
            warnings.push(Diagnostic::warning(format!(
                "{edit}, and only what was reviewed is applied"
            )));
        }
    }
    Ok(outcome)
}

fn changed_with_unknown_argument(plan: &Plan) -> Option<&Address> {
    let mut changed = plan.resources.iter().filter(|resource| resource.action != Action::Keep);
    let found = changed.find(|resource| {
        resource
            .desired
            .as_ref()
            .is_some_and(|desired| desired.arguments.values().any(Value::has_unknown))
    });
    Some(&found?.address)
}

async fn attempt(
    session: &mut Session,
    reviewed: &SavedPlan<'_>,
    facts: &mut Facts,
    diagnostics: Diagnostics,
    on_wait: impl FnOnce(),
) -> Result<Replanned, Diagnostics> {
    let (plan, warnings) = make_plan_to_apply(session, facts, diagnostics, on_wait).await?;
    if let Some(why) = reviewed.unreviewed(facts, &plan) {
        return Ok(Replanned::Stale(why));
    }
    if let Some(why) = judge_quota(session, facts, &plan).await? {
        return Ok(Replanned::Stale(why));
    }
    Ok(Replanned::Within(Box::new(plan), warnings))
}

/// `plan` goes by the quotas that were reviewed, so that it tries the same places in the same order.
/// This plans once more with today's, and fails if none of those places has room any longer.
async fn judge_quota(
    session: &mut Session,
    facts: &Facts,
    plan: &Plan,
) -> Result<Option<String>, Diagnostics> {
    if facts.quotas.is_empty() || plan.report.summary.gpus_added == 0 {
        return Ok(None);
    }
    let mut today = Facts { quotas: Default::default(), ..facts.clone() };
    let (fitted, _) = make_plan(session, &mut today, Diagnostics::default()).await?;
    let at_risk = |plan: &Plan| -> u64 {
        plan.report.resource_changes.iter().map(|change| change.gpus_at_risk).sum()
    };
    if at_risk(&fitted) > at_risk(plan) {
        return Ok(Some("there is no longer quota for new nodes beside the old ones".to_owned()));
    }
    Ok(None)
}
