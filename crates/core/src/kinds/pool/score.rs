//! What each candidate would mean for one shard of a pool: how many nodes, at what cost.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::PoolDraft;
use super::keep::{Kept, Shard};
use super::limits::{Limits, Uses};
use super::ranking::{committed_nodes, useful_work};
use super::request::Request;
use super::reservations::reservation_of;
use super::search::{Candidate, CandidateKind};
use crate::catalog::{Catalog, Offer, Place, Route};
use crate::place::solve::{Cost, Rates};
use crate::plan::Inputs;
use crate::plan::observations::Observations;
use crate::plan::report::Placement;
use crate::resource::Pool;
use crate::state::{Group, Role};

#[derive(Clone)]
pub struct ScoredCandidate<'a> {
    pub candidate: Candidate<'a>,
    /// Which of its shard's kept groups it is.
    pub kept: Option<usize>,
    /// The nodes that it would add, and the fewest that would do.
    pub wanted: u32,
    pub least: u32,
    /// What it is ranked by. Where the pool is already, and what is paid for already, cost nothing.
    pub cost: Cost,
    /// It has no price, so it ranks after every candidate that has one.
    is_unpriced: bool,
    /// The cost of reading the pool's `data` and mounts from there. It is part of `cost`, as is the
    /// price of any file system that would be made there.
    pub egress: Cost,
    /// It is where the group that it replaces is.
    pub is_home: bool,
    /// Its cloud says that it has the type there now.
    pub has_stock: bool,
    /// Its quota could not be read, so it ranks after the candidates of its type whose quota could.
    pub is_demoted: bool,
    pub uses: Rc<Uses>,
    pub cover: Option<Cover>,
}

/// Nodes that a commitment pays for, unless other pools get it first. A candidate's cost leaves them out.
#[derive(Clone, Copy)]
pub struct Cover {
    pub limit: usize,
    pub nodes: u32,
    /// What each would cost otherwise.
    pub each: Cost,
}

impl ScoredCandidate<'_> {
    pub fn place(&self) -> Place<'_> {
        self.candidate.place()
    }

    pub fn kind(&self) -> CandidateKind<'_> {
        self.candidate.kind()
    }

    /// The fallbacks have one of each: every cloud, way to buy, network, reservation and, if the
    /// pool lists them, region.
    pub fn reach(&self, by_region: bool) -> (CandidateKind<'_>, Option<&str>) {
        let (_, _, location, purchase, reserved) = self.kind();
        let place = self.place();
        ((place.cloud, "", location, purchase, reserved), by_region.then_some(place.region))
    }
}

pub fn cost(dollars: Decimal) -> Cost {
    // A cost this large is never the least, and sums of many must not overflow.
    const MOST: Cost = 1 << 44;
    dollars.saturating_mul(1_000_000.into()).round().to_i64().map_or(MOST, |cost| cost.min(MOST))
}

/// The inverse of [`cost`].
pub fn in_dollars(cost: Cost) -> Decimal {
    Decimal::new(cost, 6)
}

/// Of sending a fraction of so much a month out of a place.
pub fn rates(catalog: &Catalog, from: Place, monthly_gb: u32, shared_by: u32) -> Rates {
    let rate = |route| {
        cost(catalog.egress(from.cloud, from.region, route, monthly_gb) / Decimal::from(shared_by))
    };
    let between_regions = rate(Route::BetweenRegions);
    Rates { between_regions, between_clouds: rate(Route::Internet).max(between_regions) }
}

/// Best first, unless a fact is still missing. Planning then starts again, and the order is not used.
pub fn score_candidates<'a>(
    observations: &mut Observations<'a>,
    draft: &PoolDraft<'a>,
    shard: &Shard,
    limits: &mut Limits,
) -> Vec<ScoredCandidate<'a>> {
    let pool = &draft.request.pool;
    let missing = shard.gpus.saturating_sub(shard.running_gpus());
    let lacking = shard.least.saturating_sub(shard.running_gpus());
    let mut scored_candidates = Vec::with_capacity(draft.search.candidates.len());
    for (index, Kept { group, is_begun, under_way, swap, is_closed, .. }) in
        shard.kept.iter().enumerate()
    {
        if *is_closed {
            continue;
        }
        let Some(candidate) = candidate_of(observations, &draft.request, group) else { continue };
        let wanted = candidate.offer.nodes_for(missing);
        let least = candidate.offer.nodes_for(lacking);
        // A launch that is under way may be counted in the usage already. If the pool has grown
        // since, the larger launch has never been checked.
        let is_counted = *is_begun && (shard.overflows || wanted as usize <= *under_way);
        let uses = if (wanted == 0 || is_counted) && swap.is_empty() {
            Rc::default()
        } else {
            limits.uses(&candidate, observations)
        };
        scored_candidates.push(ScoredCandidate {
            candidate,
            kept: Some(index),
            wanted,
            least,
            cost: 0,
            is_unpriced: false,
            egress: 0,
            is_home: false,
            has_stock: false,
            is_demoted: false,
            uses,
            cover: None,
        });
    }
    // A standby is judged as if it had to take over.
    let (gpus, lacking) = if shard.role == Role::Standby {
        (pool.gpus, draft.shards[0].least)
    } else {
        (missing, lacking)
    };
    let reviewed = observations.reviewed(draft.address());
    let candidates = if shard.is_open { draft.search.candidates.iter() } else { [].iter() };
    // An offer that gives half the work of the best counts as twice as dear.
    let work = |offer: &Offer| {
        useful_work(observations.inputs, draft, offer).map(|useful| useful.useful_tflops())
    };
    let best = draft.search.candidates.iter().filter_map(|candidate| work(&candidate.offer)).max();
    let mut egress = HashMap::new();
    let scored_kept = scored_candidates.clone();
    for mut candidate in
        candidates.filter_map(|candidate| narrowed(candidate, &scored_kept, reviewed))
    {
        // The search has judged its mounts for a group with nodes, and a standby has other sources.
        if shard.role == Role::Standby
            && super::usable::narrow(&draft.request, &mut candidate, shard.role).is_err()
        {
            continue;
        }
        let storage = super::usable::storage_cost(
            observations.inputs,
            &draft.request,
            &candidate,
            shard.role,
        );
        let offer = &candidate.offer;
        let place = &candidate.offer.place;
        let is_home = draft.retiring.iter().any(|old| old.launched() > 0 && candidate.is_like(old));
        let data_egress = if pool.data.is_empty() {
            0
        } else {
            *egress
                .entry(Rc::as_ptr(place))
                .or_insert_with(|| data_egress(observations.inputs, pool, candidate.place()))
        };
        let egress = data_egress + storage.egress;
        let weight = best
            .zip(useful_work(observations.inputs, draft, offer))
            .map_or(Decimal::ONE, |(best, this)| best / this.useful_tflops());
        let nodes = offer.nodes_for(gpus.max(1));
        let each = offer.price.as_ref().map(|price| price.hourly.saturating_mul(weight));
        let spare =
            committed_nodes(observations.inputs, offer, |address| limits.leaving.contains(address));
        let cover =
            (spare > 0 && shard.role == Role::Active && !is_home && !offer.purchase.is_reserved())
                .then(|| Cover {
                    limit: limits.commitment(offer, spare),
                    nodes: nodes.min(spare),
                    each: cost(each.unwrap_or_default()),
                });
        let billed = nodes - cover.map_or(0, |cover| cover.nodes);
        let is_paid_for = offer.purchase.is_reserved() || billed == 0;
        let extra = egress + storage.filesystems;
        let weighed = if extra == 0 { 0 } else { cost(in_dollars(extra).saturating_mul(weight)) };
        scored_candidates.push(ScoredCandidate {
            kept: None,
            wanted: offer.nodes_for(missing),
            least: offer.nodes_for(lacking),
            cost: match each {
                _ if is_home => 0,
                _ if is_paid_for => weighed,
                Some(each) => cost(each.saturating_mul(billed.into())) + weighed,
                // `rank` gives it a cost, once the dearest of the others is known.
                None => 0,
            },
            is_unpriced: each.is_none() && !is_home && !is_paid_for,
            cover,
            egress,
            is_home,
            is_demoted: false,
            has_stock: observations.facts.has_stock(
                &candidate.provider.name,
                &offer.machine().instance_type,
                &place.region,
            ),
            uses: if gpus == 0 { Rc::default() } else { limits.uses(&candidate, observations) },
            candidate,
        });
    }
    if observations.questions.is_empty() {
        rank(draft, shard, &mut scored_candidates, gpus, observations.inputs.now);
    }
    scored_candidates
}

pub fn candidate_of<'a>(
    observations: &mut Observations<'a>,
    request: &Request,
    group: &Group,
) -> Option<Candidate<'a>> {
    Some(Candidate {
        offer: request.offer_of(group),
        provider: observations.inputs.providers.get(&group.location.provider).ok()?,
        location: request.locations.iter().position(|location| *location == group.location),
        reservation: reservation_of(observations, group),
    })
}

pub fn data_egress(inputs: Inputs, pool: &Pool, to: Place) -> Cost {
    let each = pool.data.iter().map(|data| {
        let from = Place { cloud: &data.cloud.0, region: &data.region.0 };
        rates(inputs.catalog, from, data.monthly_traffic.gb, pool.shards()).cost(from, to)
    });
    each.sum()
}

/// Leaves out the zone that a kept group stands for and, when a saved plan is applied, every zone
/// that the plan did not list.
fn narrowed<'a>(
    candidate: &Candidate<'a>,
    kept: &[ScoredCandidate],
    reviewed: Option<&[Placement]>,
) -> Option<Candidate<'a>> {
    let offer = &candidate.offer;
    let mut candidate = candidate.clone();
    if kept.is_empty() && reviewed.is_none() {
        return Some(candidate);
    }
    let is_left = |zone: &Option<&String>| {
        let is_kept = |scored: &ScoredCandidate| {
            scored.kind() == candidate.kind()
                && scored.place() == candidate.place()
                && scored.candidate.zones().any(|other| other == *zone)
        };
        let is_this = |listed: &Placement| {
            listed.instance_type == offer.machine().instance_type
                && (&listed.provider, &listed.region)
                    == (&candidate.provider.name, &offer.place.region)
                && (listed.zone.as_ref(), listed.purchase) == (*zone, offer.purchase)
                && listed.stands_for(candidate.reservation_id())
        };
        !kept.iter().any(is_kept) && reviewed.is_none_or(|reviewed| reviewed.iter().any(is_this))
    };
    let zones: Vec<Option<String>> =
        candidate.zones().filter(is_left).map(|zone| zone.cloned()).collect();
    candidate.offer.zones = zones.iter().flatten().cloned().collect();
    (!zones.is_empty()).then_some(candidate)
}

/// A region that will not tell its quota may well have none, or may be closed to the account.
fn demote_unchecked(scored_candidates: &mut [ScoredCandidate], dearest: Cost) {
    let is_unchecked = |scored: &ScoredCandidate| {
        scored.uses.unknown.is_some() && scored.kept.is_none() && !scored.is_home
    };
    if !scored_candidates.iter().any(is_unchecked) {
        return;
    }
    let checked: HashSet<CandidateKind> = scored_candidates
        .iter()
        .filter(|scored| scored.uses.unknown.is_none() && scored.kept.is_none())
        .map(ScoredCandidate::kind)
        .collect();
    let demoted: Vec<bool> = scored_candidates
        .iter()
        .map(|scored| is_unchecked(scored) && checked.contains(&scored.kind()))
        .collect();
    for (scored, is_demoted) in scored_candidates.iter_mut().zip(demoted) {
        if is_demoted {
            scored.is_demoted = true;
            scored.cost += dearest + cost(Decimal::ONE);
        }
    }
}

/// By cost, then reported stock, then fewer nodes, then name. A shard that overflows goes by the order
/// of the pool's lists first.
fn rank(
    draft: &PoolDraft,
    shard: &Shard,
    scored_candidates: &mut [ScoredCandidate],
    gpus: u32,
    now: jiff::Timestamp,
) {
    let dearest = scored_candidates.iter().map(|scored| scored.cost).max().unwrap_or(0);
    for unpriced in scored_candidates.iter_mut().filter(|scored| scored.is_unpriced) {
        unpriced.cost = dearest + cost(Decimal::ONE) + unpriced.egress;
    }
    demote_unchecked(scored_candidates, dearest);
    // A reservation that has not started is the last resort, and the sooner it starts the better.
    let dearest = scored_candidates.iter().map(|scored| scored.cost).max().unwrap_or(0);
    for scored in scored_candidates.iter_mut() {
        if let Some(opens_at) = scored.candidate.opens_at(now) {
            // This is a rank and not a price: above every other cost, and higher for each minute later.
            scored.cost = dearest + cost(Decimal::ONE) + opens_at.as_second() / 60;
        }
    }
    let pool = &draft.request.pool;
    let preference = |scored: &ScoredCandidate| {
        let offer = &scored.candidate.offer;
        shard.overflows.then(|| {
            (
                !scored.kept.is_some_and(|kept| shard.kept[kept].is_begun),
                scored.candidate.opens_at(now).is_some(),
                !offer.purchase.is_reserved(),
                scored.cover.is_none(),
                scored.candidate.location,
                pool.regions.0.iter().position(|region| region.0 == offer.place.region),
                pool.clouds.0.iter().position(|cloud| cloud.0 == offer.place.cloud),
                pool.purchase.0.iter().position(|way| *way == offer.purchase),
            )
        })
    };
    scored_candidates.sort_by(|a, b| {
        if !shard.overflows && a.cost != b.cost {
            return a.cost.cmp(&b.cost);
        }
        let standing = |scored: &ScoredCandidate| {
            let offer = &scored.candidate.offer;
            // A reservation is paid for anyway, so a replacement leaves its home for one.
            let attachment =
                (scored.kept.is_none(), !offer.purchase.is_reserved(), !scored.is_home);
            (preference(scored), scored.cost, attachment, !scored.has_stock, offer.nodes_for(gpus))
        };
        standing(a).cmp(&standing(b)).then_with(|| name(a).cmp(&name(b)))
    });
}

fn name<'s>(scored: &'s ScoredCandidate) -> (Place<'s>, &'s str, gpuform_api::Purchase) {
    let offer = &scored.candidate.offer;
    (scored.place(), &offer.machine().instance_type, offer.purchase)
}
