//! The order of work in making a plan: check offline, import, prune, and then plan.

use gpuform_lang::config::Context;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::gather::{gather, refresh};
use super::session::Session;
use crate::plan::report::Warning;
use crate::plan::{Facts, Goal, Inputs, Options, Outcome, Plan};
use crate::planner::drift::refresh_only;
use crate::planner::elsewhere::look_elsewhere;
use crate::planner::import::import;
use crate::planner::plan;
use crate::planner::recover::{Recovery, recover};
use crate::state::Origin;

/// Everything that can be found wrong without asking a cloud. With state, a pool that stays where
/// it is need not have an offer.
pub fn validate(inputs: Inputs) -> Diagnostics {
    let goal =
        if inputs.options.goal.is_for_doctor() { Goal::ListFeatures } else { Goal::Validate };
    let options = Options { goal, ..inputs.options.clone() };
    match plan(
        Inputs {
            context: Context { lenient: true, ..inputs.context },
            options: &options,
            ..inputs
        },
        &Facts::default(),
    ) {
        Outcome::Finished(_, diagnostics) => diagnostics,
        Outcome::Questions(_) => Diagnostics::default(),
    }
}

/// A plan and its warnings. A fault in the configuration is reported before any cloud is called.
pub async fn make_plan(
    session: &mut Session,
    facts: &mut Facts,
    mut diagnostics: Diagnostics,
) -> Result<(Plan, Diagnostics), Diagnostics> {
    let options = session.inputs().options.clone();
    if options.goal == Goal::Apply {
        let found = validate(session.inputs());
        if found.error_count() > 0 {
            diagnostics.append(found);
        }
    }
    diagnostics.check()?;
    if options.goal == Goal::Apply && !session.imports.is_empty() {
        let step = |inputs, facts: &Facts| import(inputs, facts, &session.imports);
        let records =
            gather(step, session.inputs(), &session.clouds(None), facts, &mut diagnostics).await?;
        session.adopt(records, Origin::Import);
        // A list has in it only what was known to be ours.
        facts.lists.clear();
    }
    if options.prune {
        let step = |inputs, facts: &Facts| recover(inputs, facts, Recovery::Prune);
        let records =
            gather(step, session.inputs(), &session.clouds(None), facts, &mut diagnostics).await?;
        session.adopt(records, Origin::Prune);
    }
    let step = if options.goal == Goal::Refresh { refresh_only } else { plan };
    let mut plan =
        gather(step, session.inputs(), &session.clouds(None), facts, &mut diagnostics).await?;

    if options.goal == Goal::Destroy && options.targets.is_empty() {
        // Other regions only add warnings, so what is found there is kept out of the plan's facts.
        let step = |inputs, wider: &Facts| look_elsewhere(inputs, wider, &plan, facts);
        let clouds = session.clouds(None);
        plan.left_running =
            gather(step, session.inputs(), &clouds, &mut facts.clone(), &mut diagnostics).await?;
    }
    // `gpuform import` targets its resource by itself.
    let is_import_command = session.imports.iter().any(|import| import.span.is_none());
    if !options.targets.is_empty() && !is_import_command {
        diagnostics
            .push(Diagnostic::warning("-target is in use, so this plan may leave changes out"));
    }
    plan.report.warnings = Warning::all(&diagnostics);
    if options.goal != Goal::Refresh {
        crate::cost::add_monthly_totals(session.inputs(), &mut plan);
    }
    Ok((plan, diagnostics))
}

/// As [`make_plan`], for acting on. After a crash, the last things that were made may not be listed yet.
/// It then calls `on_wait`, waits for the clouds' lists to catch up, and plans again.
pub async fn make_plan_to_apply(
    session: &mut Session,
    facts: &mut Facts,
    diagnostics: Diagnostics,
    on_wait: impl FnOnce(),
) -> Result<(Plan, Diagnostics), Diagnostics> {
    let (mut plan, mut warnings) = make_plan(session, facts, diagnostics.clone()).await?;
    if plan.follows_a_crash(session.inputs().state) {
        on_wait();
        if refresh(&session.clouds(None), facts).await {
            (plan, warnings) = make_plan(session, facts, diagnostics).await?;
        }
    }
    Ok((plan, warnings))
}
