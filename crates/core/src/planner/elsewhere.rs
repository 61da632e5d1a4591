//! Searches every region for what a destroy with no `-target` would leave running. If a crash
//! loses state and `regions` is then changed, nodes can be left in a region that neither state nor
//! the configuration mentions.

use std::collections::{BTreeMap, BTreeSet};

use gpuform_api::{FLEET_TAG, GLOBAL, ObjectId, Observed, Status};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::unwanted::{untracked_nodes_warning, untracked_objects_warning};
use crate::plan::observations::{Depth, Observations};
use crate::plan::{Action, Facts, Inputs, Outcome, Plan, nodes};

/// Warns of the fleet's objects that planning did not see, and returns how many nodes will still
/// be running after the destroy. `seen` holds the facts that `plan` was made from, and `facts`
/// adds the other regions to them.
pub fn look_elsewhere(inputs: Inputs, facts: &Facts, plan: &Plan, seen: &Facts) -> Outcome<usize> {
    let mut diagnostics = Diagnostics::default();
    let mut observations = Observations::new(inputs, facts);
    for provider in inputs.providers.all() {
        let mut regions: Vec<&str> = inputs.catalog.regions_of(&provider.cloud).collect();
        if regions.is_empty() {
            regions.push(GLOBAL);
        }
        observations.look_for_guests(provider);
        let mut failures = Vec::new();
        for region in regions {
            if let Err(why) = observations.look(&provider.name, region, Depth::Search)
                && !why.is_closed()
            {
                failures.push(why);
            }
        }
        if let Some(why) = failures.into_iter().next() {
            let summary = format!(
                "not all of {} was searched for what a crash may have left: {}",
                provider.name,
                why.diagnostic("").summary
            );
            diagnostics.push(Diagnostic::warning(summary));
        }
    }

    let fleet = inputs.fleet().0;
    let mut forgotten = BTreeSet::new();
    for resource in plan.resources.iter().filter(|resource| resource.action == Action::Forget) {
        forgotten.extend(resource.prior.iter().map(|record| &record.key));
    }
    let planned: BTreeSet<_> =
        plan.changes.iter().filter_map(|change| change.current.as_deref()).map(identity).collect();
    let reported: BTreeSet<_> = listed(seen).map(identity).collect();
    let all: BTreeMap<_, _> = listed(facts).map(|found| (identity(found), found)).collect();
    let mut running = 0;
    let mut untracked = Vec::new();
    for (identity, found) in all {
        let is_ours = found.tags.get(FLEET_TAG) == Some(&fleet)
            && found.id.stem().is_some_and(|stem| !forgotten.contains(&stem.key));
        if !is_ours || found.status == Status::Deleting || planned.contains(&identity) {
            continue;
        }
        let nodes = nodes::live(found).count();
        running += nodes;
        if reported.contains(&identity) {
            continue;
        }
        untracked.push(found);
        if nodes > 0 {
            diagnostics.push(untracked_nodes_warning(inputs, found, nodes));
        }
    }
    if let Some(warning) = untracked_objects_warning(&untracked) {
        diagnostics.push(warning);
    }
    observations.conclude(running, diagnostics)
}

fn listed(facts: &Facts) -> impl Iterator<Item = &Observed> {
    facts.lists.values().flatten().flat_map(|list| list.iter())
}

/// Two providers may reach one account, and each then lists the same objects.
fn identity(found: &Observed) -> [&String; 4] {
    let ObjectId { provider: _, region, kind, name } = &found.id;
    [region, kind, name, &found.cloud_id]
}
