//! Builds what a launch needs, and as little else as it can until the nodes have been found.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::{Charge, Object, ObjectId};

use super::PoolRun;
use crate::kinds::pool::boot::launch_boot;
use crate::plan::launch_plan::LaunchOption;

/// The objects that are built before an option's first nodes are launched.
pub struct Groundwork<'a> {
    pub objects: Vec<&'a Rc<Object>>,
    /// Those that some of `objects` refer to, and that are built only after the launch.
    pub deferred: BTreeSet<ObjectId>,
}

impl<'a> Groundwork<'a> {
    /// Everything but the nodes, and what is attached to them.
    pub fn whole(pool: PoolRun<'_, 'a>, option: &'a LaunchOption) -> Self {
        Self { objects: pool.around_nodes(option).0, deferred: BTreeSet::new() }
    }

    /// Only what the launch itself needs. It is the agent that makes a node wait for the rest, so
    /// for nodes that get no agent this is the whole.
    pub fn least(pool: PoolRun<'_, 'a>, option: &'a LaunchOption) -> Self {
        let applier = pool.applier;
        let mut whole = Self::whole(pool, option);
        let is_group = |object: &&Rc<Object>| applier.inputs.providers.holds_nodes(&object.id);
        let Some(group) = option.objects.iter().find(is_group) else { return whole };
        let setup = &applier.live.borrow()[pool.resource].setup;
        let boot = || launch_boot(applier.inputs, &option.group, setup);
        if group.deferred.is_empty() || !boot().is_ok_and(|boot| boot.agent.is_some()) {
            return whole;
        }
        let mut needed = BTreeSet::new();
        let mut unvisited = Vec::from_iter(group.needs());
        while let Some(id) = unvisited.pop() {
            let object = option.objects.iter().find(|object| object.id == id);
            if !group.deferred.contains(&id) && needed.insert(id) {
                unvisited.extend(object.into_iter().flat_map(|object| object.needs()));
            }
        }
        whole.objects.retain(|object| needed.contains(&object.id));
        Self { deferred: group.deferred.clone(), ..whole }
    }

    /// The part that may stand idle: it costs nothing, and holds nothing that nodes boot with.
    pub fn free_part(mut self, pool: PoolRun) -> Self {
        let providers = pool.applier.inputs.providers;
        let mut left_out = BTreeSet::new();
        loop {
            let must_go = |object: &mut &Rc<Object>| {
                object.charge != Charge::Free
                    || providers.kind(&object.id).is_ok_and(|(_, kind)| kind.is_blueprint)
                    || !object.needs().is_disjoint(&left_out)
            };
            let going: Vec<_> = self.objects.extract_if(.., must_go).collect();
            if going.is_empty() {
                return self;
            }
            left_out.extend(going.into_iter().map(|object| object.id()));
        }
    }
}
