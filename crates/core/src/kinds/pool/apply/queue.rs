//! Saves that a pool has found no GPUs and is waiting for them.

use std::collections::BTreeSet;

use gpuform_api::Name;
use jiff::Timestamp;

use super::PoolRun;
use super::background::Background;
use super::fallback_run::Attempt;
use super::groundwork::Groundwork;
use crate::apply::Stop;
use crate::plan::launch_plan::LaunchOption;
use crate::plan::{changed_arguments, released};
use crate::state::{AnswerKind, Group, Queue, QueuedPlace, RecordBody, Role};

/// Who tries again.
#[derive(Clone, Copy, PartialEq)]
pub enum Retrier {
    ThisApply,
    Reconcile,
}

pub fn recorded_queue(pool: PoolRun) -> Option<Queue> {
    pool.applier.state_writer.borrow().get(pool.resource)?.body.queue().cloned()
}

/// Whether the pool asks to be left to `reconcile`, or has a reservation to wait for.
pub fn wants_queue(pool: PoolRun) -> bool {
    if !pool.applier.inputs.rules().chooses_places {
        return recorded_queue(pool).is_some_and(|queue| queue.is_handed_over);
    }
    pool.launch_plan.queues || pool.launch_plan.options().any(|option| option.opens_at.is_some())
}

/// `reconcile` releases no serving node, so it cannot finish a change that does.
pub fn can_be_queued(pool: PoolRun) -> bool {
    let resource = &pool.applier.plan.resources[pool.resource];
    released(resource).iter().all(|(_, nodes)| nodes.iter().all(|node| node.id.is_none()))
}

pub fn leave(pool: PoolRun) -> Result<(), Stop> {
    set(pool, None)
}

fn set(pool: PoolRun, queue: Option<Queue>) -> Result<(), Stop> {
    Ok(pool.applier.state_writer.borrow_mut().edit(pool.resource, |record| {
        if let RecordBody::Pool(pool) = &mut record.body {
            pool.queue = queue;
        }
    })?)
}

pub fn join(pool: PoolRun, attempts: &[Attempt], retrier: Retrier) -> Result<(), Stop> {
    let applier = pool.applier;
    let earlier = recorded_queue(pool);
    let now = applier.now();
    // An apply that only tries again does not take the pool back from `reconcile`.
    let is_unchanged = changed_arguments(&applier.plan.resources[pool.resource]).next().is_none();
    let is_with_reconcile = earlier.as_ref().is_some_and(|queue| queue.is_handed_over)
        && pool.launch_plan.queues
        && is_unchanged
        && can_be_queued(pool);
    let retrier = if is_with_reconcile { Retrier::Reconcile } else { retrier };
    let mut queue = match earlier {
        Some(queue) if !applier.inputs.rules().chooses_places => queue,
        _ => Queue {
            since: earlier.map_or(whole_seconds(now), |queue| queue.since),
            is_handed_over: retrier == Retrier::Reconcile,
            places: reviewed_places(pool, attempts, retrier),
            owed_outputs: owed_outputs(pool),
        },
    };
    for place in &mut queue.places {
        let attempt = attempts.iter().find(|attempt| attempt.option.group.name == place.group.name);
        if let Some(attempt) = attempt {
            place.answer = Some(attempt.answer.clone());
            place.opens_at = attempt.option.opens_at.filter(|opens_at| *opens_at > now);
        }
    }
    set(pool, Some(queue))?;
    if retrier == Retrier::Reconcile {
        // `reconcile` acts only on a pool whose arguments are the ones that state has.
        applier.save_arguments(pool.resource)?;
    }
    Ok(())
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn reviewed_places(pool: PoolRun, attempts: &[Attempt], retrier: Retrier) -> Vec<QueuedPlace> {
    let mut skipped: BTreeSet<&Name> = BTreeSet::new();
    for attempt in attempts.iter().filter(|attempt| attempt.answer.kind == AnswerKind::Skipped) {
        skipped.insert(&attempt.option.group.name);
    }
    let may_be_tried = |option: &&LaunchOption| match retrier {
        Retrier::ThisApply => true,
        // `reconcile` knows nothing of the ties that had a place skipped.
        Retrier::Reconcile => {
            !skipped.contains(&option.group.name)
                && (pool.launch_plan.queues || option.opens_at.is_some())
        }
    };
    let options = pool.launch_plan.options().filter(|option| option.group.role == Role::Active);
    let place = |option: &LaunchOption| QueuedPlace {
        group: Group { nodes: Vec::new(), ..option.group.clone() },
        opens_at: option.opens_at,
        answer: None,
    };
    options.filter(may_be_tried).map(place).collect()
}

fn owed_outputs(pool: PoolRun) -> BTreeSet<String> {
    let mut owed = BTreeSet::new();
    for (name, output) in &pool.applier.plan.outputs {
        if output.value.has_unknown() && !output.sensitive {
            owed.insert(name.clone());
        }
    }
    owed
}

/// Leaves the free objects of the queue's places standing, so that the next round has only to launch.
/// If a cloud has refused such an object, none is kept, since idle ones would use up its quota.
pub fn keep_groundwork(pool: PoolRun, background: &Background) {
    if background.lacks_network_quota() {
        return;
    }
    let Some(queue) = recorded_queue(pool) else { return };
    for option in pool.launch_plan.options().filter(|option| queue.has_stem(&option.group.name)) {
        let free = Groundwork::least(pool, option).free_part(pool);
        let ids = free.objects.iter().map(|object| object.id());
        pool.applier.live.borrow_mut()[pool.resource].idle_objects.extend(ids);
    }
}
