//! Picks, from all the places that a pool could go, the short list that a person can review.

use std::collections::{BTreeSet, HashMap};

use gpuform_api::Purchase;
use rust_decimal::Decimal;

use super::PoolDraft;
use super::build::provider_refusal;
use super::explain::title;
use super::joint::{Placed, RankedShard};
use super::score::ScoredCandidate;
use super::search::{Candidate, CandidateKind};
use crate::catalog::Place;
use crate::place::Affinity;
use crate::plan::Inputs;
use crate::plan::context::PlanContext;
use crate::state::Role;
use crate::text::dollars;

/// How many are listed for their rank alone, unless the pool has `max_fallbacks`.
const BEST: usize = 8;

/// How many are listed for each place where a pool that this one is tied to may land.
const FOR_EACH_PEER: usize = 2;

pub struct ShortlistEntry<'p> {
    pub scored: usize,
    pub zone: Option<&'p String>,
    /// The nodes that the plan expects to add. None for a fallback.
    pub expected: Option<u32>,
    /// The most nodes that may be added.
    pub most: u32,
    /// It is listed only so that its region has a fallback.
    pub is_brief: bool,
    /// What its traffic with other pools would cost.
    pub traffic: crate::place::solve::Cost,
}

struct Lister<'c, 'p, 'a> {
    context: &'c PlanContext<'a>,
    draft: &'c PoolDraft<'a>,
    ranked: &'p RankedShard<'a>,
    /// Each candidate in each of its zones, best first.
    shortlist: Vec<ShortlistEntry<'p>>,
    taken: BTreeSet<usize>,
    buildable: HashMap<CandidateKind<'p>, bool>,
}

impl<'p> Lister<'_, 'p, '_> {
    /// Lists the best `count` that pass `test`, counting those that are listed already. Returns
    /// where the last is.
    fn take(&mut self, count: usize, test: impl Fn(&ScoredCandidate) -> bool) -> Option<Place<'p>> {
        let mut last = None;
        let mut found = 0;
        for index in 0..self.shortlist.len() {
            if found == count {
                break;
            }
            let scored = &self.ranked.scored_candidates[self.shortlist[index].scored];
            if test(scored) && self.is_buildable(index) {
                self.taken.insert(index);
                last = Some(scored.place());
                found += 1;
            }
        }
        last
    }

    fn is_buildable(&mut self, index: usize) -> bool {
        let listed = &self.shortlist[index];
        let scored = &self.ranked.scored_candidates[listed.scored];
        let ask = || {
            provider_refusal(self.context.inputs, self.draft, &scored.candidate, listed.most)
                .is_none()
        };
        scored.kept.is_some() || *self.buildable.entry(scored.kind()).or_insert_with(ask)
    }

    /// What the plan's worst case counts for it. A price that floats stays under the on-demand one.
    fn worst_cost(&self, listed: &ShortlistEntry) -> Option<Decimal> {
        let offer = &self.ranked.scored_candidates[listed.scored].candidate.offer;
        let mut each = offer.price.as_ref()?.hourly;
        if matches!(offer.purchase, Purchase::Spot | Purchase::FlexStart) {
            let catalog = self.context.inputs.catalog;
            let list = catalog.list_price(Place::of(offer), &offer.machine().instance_type);
            each = each.max(list.map_or(each, |price| price.hourly));
        }
        Some(each.saturating_mul(listed.most.into()))
    }

    /// Lists the best offer of each region that has none listed, if that leaves the worst case as it is.
    fn take_other_regions(&mut self, test: impl Fn(&ScoredCandidate) -> bool) {
        let ranked = self.ranked;
        let taken = || self.taken.iter().map(|&index| &self.shortlist[index]);
        let Some(dearest) = taken().filter_map(|listed| self.worst_cost(listed)).max() else {
            return;
        };
        let mut places: rustc_hash::FxHashSet<Place> =
            taken().map(|listed| ranked.scored_candidates[listed.scored].place()).collect();
        for index in 0..self.shortlist.len() {
            let scored = &ranked.scored_candidates[self.shortlist[index].scored];
            let fits = !places.contains(&scored.place())
                && self.worst_cost(&self.shortlist[index]).is_some_and(|cost| cost <= dearest)
                && test(scored);
            if fits && self.is_buildable(index) {
                places.insert(scored.place());
                self.taken.insert(index);
                // A fallback in one of the pool's `networks` is never brief. It shares objects
                // with other resources, and the plan needs those objects to order its steps.
                self.shortlist[index].is_brief =
                    scored.candidate.location.is_none() && scored.kept.is_none();
            }
        }
    }

    /// Keeps only the best so many fallbacks.
    fn keep_best(&mut self, count: usize) {
        let mut fallbacks = 0;
        self.taken.retain(|&index| {
            let is_first = self.shortlist[index].expected.is_some();
            fallbacks += usize::from(!is_first);
            is_first || fallbacks <= count
        });
    }
}

/// Each shard's launch options, in the order to try them.
pub fn make_shortlists<'p, 'a>(
    context: &PlanContext<'a>,
    drafts: &[PoolDraft<'a>],
    placed: &'p Placed<'a>,
) -> Vec<Vec<ShortlistEntry<'p>>> {
    let mut lists: Vec<Vec<ShortlistEntry>> = Vec::new();
    for ranked in &placed.ranked_shards {
        let draft = &drafts[ranked.draft];
        let is_plan = context.inputs.options.goal.builds();
        // An earlier shard will be in one of the places on its list, and a later one anywhere.
        let affinities = if is_plan { &ranked.affinities[..] } else { &[] };
        let peers: Vec<(Affinity, bool, BTreeSet<Place>)> = affinities
            .iter()
            .map(|&(affinity, other)| {
                let scored_candidates = &placed.ranked_shards[other].scored_candidates;
                let places = match lists.get(other) {
                    Some(list) => {
                        list.iter().map(|listed| scored_candidates[listed.scored].place()).collect()
                    }
                    None => scored_candidates.iter().map(ScoredCandidate::place).collect(),
                };
                (affinity, other < lists.len(), places)
            })
            .collect();
        let is_possible = |scored: &ScoredCandidate| {
            is_plan
                && peers.iter().all(|(affinity, _, places)| {
                    places.iter().any(|&place| affinity.holds(place, scored.place()))
                })
        };
        let shortlist = shortlist(draft, placed, ranked, is_possible);
        let taken =
            (0..shortlist.len()).filter(|&index| shortlist[index].expected.is_some()).collect();
        let mut lister =
            Lister { context, draft, ranked, shortlist, taken, buildable: HashMap::new() };
        let mut most = draft.request.pool.max_fallbacks.map(|most| most as usize);
        // The places of a queue have been picked already, by the plan that was reviewed.
        if !context.inputs.rules().chooses_places && draft.request.queued_groups().next().is_some()
        {
            most = Some(usize::MAX);
        }
        let is_active = is_plan && draft.shards[ranked.shard].role == Role::Active;
        let earlier = ranked.affinities.iter().filter(|(_, other)| *other < lists.len());
        let suits = |scored: &ScoredCandidate| {
            earlier.clone().all(|&(affinity, other)| {
                placed.ranked_shards[other]
                    .places()
                    .all(|place| affinity.holds(place, scored.place()))
            })
        };
        if is_active {
            lister.take(most.unwrap_or(BEST).saturating_add(1), suits);
            // Each peer that it must stay apart from may have taken one of its regions.
            let regions = 1 + earlier
                .clone()
                .filter(|(affinity, _)| *affinity != Affinity::SameRegion)
                .count();
            let has_regions = !draft.request.pool.regions.0.is_empty();
            let reaches: rustc_hash::FxHashSet<_> =
                ranked.scored_candidates.iter().map(|scored| scored.reach(has_regions)).collect();
            for reach in BTreeSet::from_iter(reaches) {
                let mut seen = Vec::new();
                for _ in 0..regions {
                    let place = lister.take(1, |scored| {
                        scored.reach(has_regions) == reach && !seen.contains(&scored.place())
                    });
                    seen.extend(place);
                }
            }
        }
        for (affinity, _, places) in peers.iter().filter(|(_, is_earlier, _)| *is_earlier) {
            for &place in places {
                lister.take(FOR_EACH_PEER, |scored| affinity.holds(place, scored.place()));
            }
        }
        match most {
            Some(most) => lister.keep_best(most),
            // A burst pool gets no extra regions. It may use any mix of its places, so the
            // cost of one place does not show whether adding that place would raise the worst
            // case.
            None if is_active && !draft.shards[ranked.shard].overflows => {
                lister.take_other_regions(suits)
            }
            None => {}
        }
        let Lister { shortlist, taken, .. } = lister;
        lists.push(
            shortlist
                .into_iter()
                .enumerate()
                .filter(|(index, _)| taken.contains(index))
                .map(|(_, listed)| listed)
                .collect(),
        );
    }
    lists
}

/// The cheapest place that is not in `list`, for the error to name if every listed place
/// fails. It is picked from the candidates, because a saved plan limits the candidates to its own
/// places.
pub fn cheapest_left_out(
    inputs: Inputs,
    draft: &PoolDraft,
    ranked: &RankedShard,
    list: &[ShortlistEntry],
) -> Option<String> {
    let shard = &draft.shards[ranked.shard];
    if !inputs.options.is_for_apply || !shard.is_open {
        return None;
    }
    let is_same = |scored: &ScoredCandidate, candidate: &Candidate| {
        scored.kind() == candidate.kind() && scored.place() == candidate.place()
    };
    let mut priced = Vec::new();
    for candidate in &draft.search.candidates {
        priced.extend(candidate.offer.cost_of(shard.gpus).map(|cost| (cost, candidate)));
    }
    priced.sort_by_key(|(cost, _)| *cost);
    for (cost, candidate) in priced {
        let is_listed = |zone: &Option<&String>| {
            list.iter().any(|listed| {
                is_same(&ranked.scored_candidates[listed.scored], candidate) && listed.zone == *zone
            })
        };
        let Some(zone) = candidate.zones().find(|zone| !is_listed(zone)) else { continue };
        if ranked.rejections.iter().all(|(scored, _)| !is_same(scored, candidate))
            && provider_refusal(inputs, draft, candidate, candidate.offer.nodes_for(shard.gpus))
                .is_none()
        {
            let zone = zone.map(|zone| format!(", in {zone}")).unwrap_or_default();
            return Some(format!(
                "{}{zone}, at {} an hour",
                title(&candidate.offer),
                dollars(cost)
            ));
        }
    }
    None
}

/// The shard's firsts, and every fallback that there is room for.
fn shortlist<'p>(
    draft: &PoolDraft,
    placed: &Placed,
    ranked: &'p RankedShard,
    is_possible: impl Fn(&ScoredCandidate) -> bool,
) -> Vec<ShortlistEntry<'p>> {
    let shard = &draft.shards[ranked.shard];
    // A fallback is tried only when the firsts have not used what was set aside for them.
    let mut left = placed.left.clone();
    for &(scored, nodes) in &ranked.firsts {
        for (limit, amount) in ranked.scored_candidates[scored].uses.times(nodes) {
            left[limit] += amount;
        }
    }
    let mut all = Vec::new();
    let mut zones = Vec::new();
    for (index, scored) in ranked.scored_candidates.iter().enumerate() {
        let first =
            ranked.firsts.iter().find(|(first, _)| *first == index).map(|&(_, nodes)| nodes);
        let most = scored.wanted.min(scored.uses.room(&left));
        let is_enough =
            most >= scored.wanted.min(if shard.overflows { 1 } else { scored.least.max(1) });
        let may_fall_back = shard.is_open && is_enough && is_possible(scored);
        if first.is_none() && !may_fall_back {
            continue;
        }
        zones.extend(scored.candidate.zones());
        zones.sort_by_key(|&zone| {
            !draft
                .retiring
                .iter()
                .any(|old| scored.candidate.is_like(old) && old.zone.as_ref() == zone)
        });
        // With no nodes to launch, one zone is as good as another.
        if !may_fall_back || scored.wanted == 0 {
            zones.truncate(1);
        }
        for (number, zone) in zones.drain(..).enumerate() {
            let expected = if number == 0 { first } else { None };
            let most = if shard.overflows { most } else { expected.unwrap_or(most) };
            all.push(ShortlistEntry {
                scored: index,
                zone,
                expected,
                most,
                is_brief: false,
                traffic: ranked.traffic[index],
            });
        }
    }
    if !shard.overflows {
        let home = ranked.places().next();
        all.sort_by_cached_key(|listed| {
            let scored = &ranked.scored_candidates[listed.scored];
            (
                listed.expected.is_none(),
                scored.cost + ranked.traffic[listed.scored],
                !scored.has_stock,
                Some(scored.place()) != home,
            )
        });
    }
    all
}
