//! How the clouds differ from state. The configuration has no part in this.

use std::collections::{BTreeMap, BTreeSet};

use gpuform_api::{ObjectId, Observed, Reference, Status};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::summarize;
use crate::kinds::kind_of;
use crate::plan::compare::Resolved;
use crate::plan::context::PlanContext;
use crate::plan::explanation::Drift;
use crate::plan::observations::Observations;
use crate::plan::{Action, Facts, Inputs, Outcome, Plan, Resource, compare, nodes, tags};
use crate::planner::flags::check_flags;
use crate::planner::watch;
use crate::state::{ObjectRecord, Record};

/// A plan that changes nothing, and says what has drifted.
pub fn refresh_only(inputs: Inputs, facts: &Facts) -> Outcome<Plan> {
    let mut diagnostics = Diagnostics::default();
    let mut context = PlanContext::new(inputs, facts, &mut diagnostics);
    let mut resources = Vec::new();
    for record in inputs.state.records.values() {
        let mut record = record.clone();
        let mut drift = Vec::new();
        if context.is_selected(&record.address) {
            for ObjectId { provider, region, kind, .. } in record.objects.keys() {
                let looked = context.observations.look_for(provider, region, kind);
                diagnostics.take(
                    looked.map_err(|why| {
                        why.diagnostic("what cannot be read is never taken as absent")
                    }),
                );
            }
            drift = nodes::refresh(&mut record, &context.observations);
            if record.arguments.is_empty() {
                drift.push(Drift::NeverApplied);
            } else if drift.is_empty() {
                drift.extend(shortfall(&record, inputs.now));
            }
        }
        let address = record.address.clone();
        let prior = Some(record);
        resources.push(Resource {
            is_triggered: false,
            address,
            moved_from: None,
            prior,
            desired: None,
            action: Action::Skip,
            unreachable: Default::default(),
            drift,
        });
    }
    note(&mut resources, &context.observations, |resource| context.is_selected(&resource.address));
    watch::warn(&mut context.observations, &mut diagnostics);
    check_flags(inputs, &resources, &mut diagnostics);
    if resources.is_empty()
        && inputs.context.graph.resources(inputs.context.config).next().is_some()
    {
        let error = Diagnostic::error(format!(
            "workspace {:?} has no state to check",
            inputs.context.workspace
        ));
        diagnostics
            .push(error.help("apply first; if it has been applied, fetch or recover its state"));
    }
    let report = summarize::report(inputs, &resources, &[], &[], &[], &BTreeMap::new());
    let plan = Plan { resources, report, ..Plan::default() };
    context.observations.conclude(plan, diagnostics)
}

/// After a refill has failed, state no longer names the nodes that were lost.
fn shortfall(record: &Record, now: jiff::Timestamp) -> Option<Drift> {
    let wanted = record.wanted_gpus(now);
    let least = record.argument("min_gpus").and_then(|least| least.as_u64());
    let least = least.map_or(wanted, |least| least.min(wanted));
    let running: u64 =
        record.body.groups().iter().map(|group| group.gpus_in(group.launched())).sum();
    (running < least).then_some(Drift::TooFewGpus { running, least })
}

/// Adds what has happened to each resource's objects. A shared one is told once.
pub fn note(
    resources: &mut [Resource],
    observations: &Observations,
    is_wanted: impl Fn(&Resource) -> bool,
) {
    let saved = || observations.inputs.state.records.values();
    let owners: BTreeMap<&String, &Record> = saved().map(|record| (&record.key, record)).collect();
    // By name, since two providers may reach one account and each list the same objects.
    let recorded: BTreeSet<_> =
        saved().flat_map(|record| record.objects.keys()).map(|id| (&id.kind, &id.name)).collect();
    let mut told = BTreeSet::new();
    for resource in resources.iter_mut().filter(|resource| is_wanted(resource)) {
        let Some(&record) = resource.prior.as_ref().and_then(|prior| owners.get(&prior.key)) else {
            continue;
        };
        resource.drift.extend(kind_of(&record.address).trouble(record, observations));
        for (id, object) in record
            .objects
            .iter()
            .filter(|(id, _)| !resource.unreachable.objects.contains_key(id) && told.insert(*id))
        {
            let owner = id.stem().and_then(|stem| owners.get(&stem.key).copied());
            resource.drift.extend(of_object(id, object, owner, observations));
        }
        let unknown = observations
            .listed
            .with_key(&record.key)
            .iter()
            .copied()
            .filter(|found| !recorded.contains(&(&found.id.kind, &found.id.name)));
        let unknown = unknown.filter(|found| {
            found.id.stem().is_some_and(|stem| record.body.keeps(&stem))
                && is_opening(found, observations)
        });
        // An apply that did not finish may have made it.
        let unknown: Vec<&Observed> =
            if record.has_finished_an_apply() { unknown.collect() } else { Vec::new() };
        for found in unknown.into_iter().chain(observations.listed.foreign(&record.key)) {
            resource.drift.push(Drift::UntrackedOpening { id: found.id.clone() });
        }
    }
}

pub fn is_opening(found: &Observed, observations: &Observations) -> bool {
    found.status != Status::Deleting
        && observations.inputs.providers.kind(&found.id).is_ok_and(|(_, kind)| kind.is_opening)
}

fn of_object(
    id: &ObjectId,
    recorded: &ObjectRecord,
    owner: Option<&Record>,
    observations: &Observations,
) -> Option<Drift> {
    if observations.unread(id).is_some() {
        return None;
    }

    let holds_nodes = observations.inputs.providers.holds_nodes(id);
    let Some(found) = observations.listed.get(id).filter(|found| found.status != Status::Deleting)
    else {
        // Its nodes are told one by one.
        return (!holds_nodes).then(|| Drift::Gone { id: id.clone() });
    };
    if let Status::Failed(why) = &found.status {
        return Some(Drift::Failed { id: id.clone(), why: why.clone() });
    }
    let resolve = |reference: &Reference| {
        let target = observations.listed.get(&reference.object);
        target
            .and_then(|target| compare::output(target, &reference.output))
            .map_or(Resolved::Hidden, Resolved::Known)
    };
    let mut names = Vec::new();
    if !holds_nodes {
        names.extend(compare::attributes(&recorded.attributes, &found.attributes, &resolve));
    }
    let is_tagged =
        observations.inputs.providers.kind(id).is_ok_and(|(_, kind)| kind.can_be_retagged());
    let owner = owner.filter(|owner| owner.has_finished_an_apply());
    if is_tagged && let Some(owner) = owner {
        names.extend(changed_tags(found, recorded, owner));
    }
    let has_been_up = owner.is_some_and(|owner| !owner.body.is_waiting());
    match (&names[..], found.session_up) {
        ([], Some(false)) if has_been_up => Some(Drift::SessionDown { id: id.clone() }),
        ([], _) => None,
        (names, _) => Some(Drift::Differs { id: id.clone(), attributes: names.to_vec() }),
    }
}

/// Of a sensitive tag, state has only the key.
fn changed_tags(found: &Observed, recorded: &ObjectRecord, owner: &Record) -> Vec<String> {
    let applied = |key: &String| owner.argument("tags")?.get(key)?.as_str();
    let differs = |key: &&String| match (found.tags.get(*key), applied(key)) {
        (Some(now), Some(applied)) => now != applied,
        (now, _) => now.is_none(),
    };
    let changed_keys = recorded.tag_keys.iter().filter(differs).map(String::as_str);
    let marks = [gpuform_api::FLEET_TAG, gpuform_api::NAME_TAG, tags::ADDRESS];
    let lost = marks.into_iter().filter(|mark| !found.tags.contains_key(*mark));
    lost.chain(changed_keys).map(|key| format!("tags.{key}")).collect()
}
