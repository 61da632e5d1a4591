//! The quotas of networks, addresses and disks. What a pool takes of those is known only once a
//! place has been translated, so they are checked after each try at placement.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpuform_api::{ErrorKind, GLOBAL, Name, Object, ObjectId};
use gpuform_lang::diagnostic::Diagnostic;
use rustc_hash::FxHashSet;

use super::PoolDraft;
use super::build::translate_group;
use super::joint::{Placed, RankedShard, Rejection};
use super::score::ScoredCandidate;
use crate::kinds::found::as_it_is;
use crate::plan::context::PlanContext;
use crate::plan::limit::Shortfall;
use crate::plan::observations::Observations;
use crate::plan::{Allowance, nodes};
use crate::resource::POOL;
use crate::state::Group;

/// A generation that no running group has, so that none of a new group's objects is found.
const UNBORN: u32 = 99_999;

/// What the plan's new objects take of each quota.
#[derive(Clone, Default)]
struct Tally {
    needed: BTreeMap<Allowance, i64>,
    counted: FxHashSet<ObjectId>,
}

impl Tally {
    /// Returns the quotas that the object draws on.
    fn count(
        &mut self,
        observations: &Observations,
        object: &Object,
        times: i64,
    ) -> Vec<Allowance> {
        let id = &object.id;
        let Some(inspector) = observations.inputs.providers.inspector(&id.provider) else {
            return Vec::new();
        };
        let mut drawn_on = Vec::new();
        for quota in inspector.footprint(object) {
            let region = if quota.regional { id.region.as_str() } else { GLOBAL };
            let key = drawn_on.push_mut(Allowance::new(&id.provider, region, &quota.code));
            *self.needed.entry(key.clone()).or_default() += times * quota.per_node as i64;
        }
        drawn_on
    }

    /// Counts the objects that do not exist yet, and `nodes` more nodes in each node group. Returns
    /// each quota that has no room for them.
    fn add(
        &mut self,
        observations: &mut Observations,
        objects: &[Rc<Object>],
        nodes: u32,
    ) -> Vec<Shortfall> {
        let mut drawn_on = BTreeSet::new();
        for object in objects {
            if observations.inputs.providers.holds_nodes(&object.id) {
                if nodes > 0 {
                    drawn_on.extend(self.count(observations, object, nodes.into()));
                }
            } else if observations.listed.get(&object.id).is_none()
                && has_footprint(observations, object)
                && self.counted.insert(object.id())
            {
                drawn_on.extend(self.count(observations, object, 1));
            }
        }
        let mut shortfalls = Vec::new();
        for key in drawn_on {
            let needed = u64::try_from(self.needed[&key]).unwrap_or(0);
            match observations.capacity().object_quota(&key) {
                Ok(Some(quota)) if needed > quota.limit.saturating_sub(quota.used) => {
                    shortfalls.push(Shortfall { key, quota, needed, is_unavoidable: false });
                }
                Err(error) if error.kind == ErrorKind::Denied => {
                    observations.warn(format!(
                        "cannot check the quota {} on {}: {error}",
                        key.id, key.provider
                    ));
                }
                _ => {}
            }
        }
        shortfalls
    }

    /// Subtracts the quota that the pool's new objects can reuse: that of the groups which the pool
    /// releases first, and that of the objects which a crashed apply left behind.
    fn credit(&mut self, context: &PlanContext, draft: &PoolDraft) {
        let observations = &context.observations;
        let key = &draft.request.subject.key;
        if draft.releases_first.get() {
            for old in draft.retiring.iter() {
                for object in
                    translate_group(context.inputs, &draft.request, old).unwrap_or_default()
                {
                    let Some(found) = observations.listed.get(&object.id) else { continue };
                    if object.id.stem().is_some_and(|stem| stem.key == *key) {
                        let times =
                            if found.nodes.is_empty() { 1 } else { nodes::live(found).count() };
                        self.count(observations, &object, -(times as i64));
                    }
                }
            }
        }
        for found in observations.listed.with_key(key) {
            let is_used = |group: &Group| found.id.stem().is_some_and(|stem| group.has_stem(&stem));
            let is_left = !draft.kept().any(is_used) && !draft.retiring.iter().any(is_used);
            if is_left && found.nodes.is_empty() {
                let mut object = as_it_is(found.id.clone(), None);
                object.attributes = found.attributes.clone();
                self.count(observations, &object, -1);
            }
        }
    }
}

fn has_footprint(observations: &Observations, object: &Object) -> bool {
    let inspector = observations.inputs.providers.inspector(&object.id.provider);
    inspector.is_some_and(|inspector| !inspector.footprint(object).is_empty())
}

/// The objects that a candidate's group would have after adding `nodes` nodes.
fn objects_of(
    context: &PlanContext,
    draft: &PoolDraft,
    shard: usize,
    scored: &ScoredCandidate,
    nodes: u32,
) -> Vec<Rc<Object>> {
    if scored.candidate.provider.provider.inspector().is_none() {
        return Vec::new();
    }
    let mut group = match scored.kept {
        Some(kept) => draft.shards[shard].kept[kept].group.clone(),
        None => {
            let name =
                Name { key: draft.request.subject.key.clone(), generation: UNBORN + shard as u32 };
            let zone = scored.candidate.zones().next().flatten().cloned();
            draft.request.group(&scored.candidate, name.clone(), name, zone)
        }
    };
    nodes::set_vacancies(&mut group.nodes, nodes as usize, &draft.node_prefix, &Default::default());
    translate_group(context.inputs, &draft.request, &group).unwrap_or_default()
}

/// Gives `doctor` every quota that keeps these shards from their best places, so that one round of
/// requests is enough. Placement itself stops at the first quota that rules a candidate out.
pub fn note_shortfalls<'s, 'a: 's>(
    context: &mut PlanContext<'a>,
    drafts: &[PoolDraft<'a>],
    ranked_shards: impl IntoIterator<Item = &'s RankedShard<'a>>,
) {
    if !context.inputs.options.goal.is_for_doctor() {
        return;
    }
    for ranked in ranked_shards {
        for (scored, first) in ranked.shortfalls() {
            context.shortfalls.push(first.clone());
            let objects =
                objects_of(context, &drafts[ranked.draft], ranked.shard, scored, scored.wanted);
            let others = Tally::default().add(&mut context.observations, &objects, scored.wanted);
            context.shortfalls.extend(others.into_iter().map(Rc::new));
        }
    }
}

/// Drops the first winning candidate that one of these quotas has no room for, with those like it.
/// Returns whether there was one.
pub fn drop_short<'a>(
    context: &mut PlanContext<'a>,
    drafts: &[PoolDraft<'a>],
    placed: &mut Placed<'a>,
) -> bool {
    if !context.observations.asks() {
        return false;
    }
    let mut tally = Tally::default();
    let mut tolerated = Vec::new();
    // A network or a link has nowhere else to go, and what the plan deletes may yet make room for it.
    for resource in context.resources.iter().filter(|resource| resource.address.kind() != POOL) {
        let Some(desired) = &resource.desired else { continue };
        let short = tally.add(&mut context.observations, &desired.objects, 0);
        tolerated
            .extend(short.into_iter().map(|short| Shortfall { is_unavoidable: true, ..short }));
    }
    for draft in drafts {
        tally.credit(context, draft);
    }
    for ranked in &mut placed.ranked_shards {
        let draft = &drafts[ranked.draft];
        let shard = &draft.shards[ranked.shard];
        for (index, nodes) in ranked.firsts.clone() {
            let winner = ranked.scored_candidates[index].clone();
            // The nodes of a launch that is under way may be in the usage already.
            let has_nothing_to_add =
                winner.kept.is_some_and(|kept| nodes == 0 || shard.kept[kept].is_begun);
            if has_nothing_to_add {
                continue;
            }
            let objects = objects_of(context, draft, ranked.shard, &winner, nodes);
            // With `min_gpus`, a launch that gets only some of its nodes is of use.
            let fewest = nodes.min(winner.least.max(1));
            let mut fatal = Vec::new();
            if fewest < nodes {
                let objects = objects_of(context, draft, ranked.shard, &winner, fewest);
                fatal = tally.clone().add(&mut context.observations, &objects, fewest);
            }
            let shortfalls = tally.add(&mut context.observations, &objects, nodes);
            // With `burst`, what this place refuses goes to the next.
            if shard.overflows || (fewest < nodes && fatal.is_empty()) {
                tolerated.extend(shortfalls);
                continue;
            }
            let Some(short) = fatal.into_iter().chain(shortfalls).next() else { continue };
            let is_everywhere = short.key.region == GLOBAL;
            let rejection = Rejection::Room {
                arithmetic: short.arithmetic(),
                is_quota: true,
                short: Some(Rc::new(short)),
            };
            ranked.reject(|scored| {
                let is_alike = scored.kept == winner.kept && scored.kind() == winner.kind();
                (is_alike && (is_everywhere || scored.place() == winner.place()))
                    .then(|| rejection.clone())
            });
            return true;
        }
    }
    // The tally only adds up, so a quota's last shortfall includes its earlier ones.
    let last = BTreeMap::from_iter(tolerated.into_iter().map(|short| (short.key.clone(), short)));
    for short in last.into_values() {
        let summary = format!(
            "{} may refuse part of this plan: it {}",
            short.key.provider,
            short.arithmetic()
        );
        context.observations.warnings.push(Diagnostic::warning(summary));
        context.shortfalls.push(Rc::new(short));
    }
    false
}
