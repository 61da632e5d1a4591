//! Checks the reservations that a pool names: their type, place, size and dates.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::{GLOBAL, Reservation};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::PoolDraft;
use super::blocks::{is_unbought, unusable_purchase};
use super::request::Request;
use super::search::Candidate;
use crate::catalog::Offer;
use crate::kinds::pool::reserved;
use crate::kinds::pool::reserved::{is_for, scope, unusable};
use crate::plan::Inputs;
use crate::plan::observations::Observations;
use crate::state::Group;

/// Those of `reservable` that one of the pool's reservations holds.
pub fn reserved_candidates<'a>(
    observations: &mut Observations<'a>,
    request: &Request,
    reservable: &[Candidate<'a>],
    problems: &mut Vec<Diagnostic>,
) -> Result<Vec<Candidate<'a>>> {
    let raw = &request.subject.instance.raw;
    let mut candidates = Vec::new();
    for id in &request.pool.reservations.0 {
        let providers = request
            .subject
            .instance
            .providers
            .values()
            .chain(request.locations.iter().map(|location| &location.provider));
        let providers = providers.flat_map(|name| observations.inputs.providers.get(name));
        if providers.into_iter().all(|provider| scope(provider, id, GLOBAL).is_none()) {
            return Err(raw
                .error(
                    "reservations",
                    format!("{id:?} is not a reservation of any of this pool's providers"),
                )
                .help(
                    observations
                        .inputs
                        .providers
                        .forms(|description| Some(&description.reservations.as_ref()?.explanation)),
                ));
        }
        let scopes: BTreeSet<_> = reservable
            .iter()
            .filter_map(|candidate| {
                Some((
                    &candidate.provider.name,
                    scope(candidate.provider, id, &candidate.offer.place.region)?,
                ))
            })
            .collect();
        let mut held = Vec::new();
        let mut is_read = true;
        for (provider, region) in scopes {
            let answer =
                observations.capacity().reservation(provider, region, id).map_err(|error| {
                    raw.error("reservations", format!("cannot read reservation {id}: {error}"))
                })?;
            is_read &= answer.is_some();
            held.extend(answer.into_iter().flatten().map(|found| (provider, found)));
        }
        let mut why =
            is_read.then(|| "is not in any region where this pool could use it".to_owned());
        let before = candidates.len();
        for (provider, found) in held {
            let on_provider = reservable
                .iter()
                .filter(|reservable_place| reservable_place.provider.name == *provider);
            candidates.extend(on_provider.filter_map(|reservable_place| {
                holding(observations, request, reservable_place, &found)
            }));
            why = Some(mismatch(observations.inputs, request, &found));
        }
        let now = observations.inputs.now;
        let why_unusable = |held: &Candidate| {
            // A reservation that has yet to start is no problem: the pool waits for it, or moves into it.
            if let Some(opens_at) = held.opens_at(now) {
                let expiry = request.pool.expires_at.as_ref();
                let is_too_late = expiry.is_some_and(|expiry| expiry.0 <= opens_at);
                return is_too_late.then(|| "starts after the pool's `expires_at`".to_owned());
            }
            let found = held.reservation.as_ref()?;
            unusable(found, now)
        };
        let why = candidates.get(before).map_or(why, why_unusable);
        let Some(why) = why else { continue };
        let summary = format!("reservation {id} {why}");
        if is_unbought(observations, id) {
            return Err(unusable_purchase(summary).at(raw.span_of("reservations")));
        }
        problems.push(Diagnostic::warning(summary).at(raw.span_of("reservations")));
    }
    Ok(candidates)
}

fn mismatch(inputs: Inputs, request: &Request, found: &Reservation) -> String {
    let offer = inputs.catalog.offers.iter().find(|offer| is_for(found, offer));
    let unmet = offer.and_then(|offer| request.demand().unmet(&in_zone(offer, found)));
    format!(
        "is for {} in {}, which {}",
        found.instance_type,
        found.zone.as_ref().filter(|zone| zone.len() > 1).unwrap_or(&found.region),
        unmet.map_or("gpuform cannot launch there".to_owned(), |argument| format!(
            "does not meet `{argument}`"
        )),
    )
}

/// The reservation that a recorded group is in, if it is still there. One that cannot be read
/// is for [`check_reservations`] to report.
pub fn reservation_of(observations: &mut Observations, group: &Group) -> Option<Rc<Reservation>> {
    reserved::of_group(group, observations).ok()?
}

/// Warns of each reservation that the pool may be in, and that ends soon or has ended.
pub fn check_reservations<'a>(
    observations: &mut Observations<'a>,
    draft: &PoolDraft<'a>,
    diagnostics: &mut Diagnostics,
) {
    let raw = &draft.request.subject.instance.raw;
    let address = draft.address();
    let mut warnings = Vec::new();
    for found in
        draft.search.candidates.iter().filter_map(|candidate| candidate.reservation.as_ref())
    {
        // The plan has just shown the dates of a Block of the fleet's own.
        if observations.blocks.with_id(&found.reserved.id).is_some() {
            continue;
        }
        warnings.extend(reserved::ending(found, address, observations.inputs.now));
    }
    for kept in draft.shards.iter().flat_map(|shard| &shard.kept) {
        let group = &kept.group;
        let launches = group.vacant() > 0 || !kept.swap.is_empty();
        match (reserved::of_group(group, observations), &group.reservation) {
            // Taking it for full would send the pool elsewhere, or release its nodes first.
            (Err(error), Some(reserved)) if launches => {
                let summary = format!("cannot read reservation {}: {error}", reserved.id);
                diagnostics.push(raw.error("reservations", summary));
            }
            _ if group.launched() > 0 => {
                warnings.extend(reserved::check_group(group, address, observations));
            }
            _ => {}
        }
    }
    for warning in warnings {
        diagnostics.push(warning.at(raw.span_of("reservations")));
    }
}

fn in_zone(offer: &Offer, found: &Reservation) -> Offer {
    Offer { zones: found.zone.iter().cloned().collect(), ..offer.clone() }
}

/// The candidate narrowed to a reservation, if that is for its type and place.
fn holding<'a>(
    observations: &Observations,
    request: &Request,
    candidate: &Candidate<'a>,
    found: &Rc<Reservation>,
) -> Option<Candidate<'a>> {
    let mut offer = in_zone(&candidate.offer, found);
    if let Some(own) = observations.blocks.with_id(&found.reserved.id) {
        offer.price = own.price.clone().map(Rc::new);
    }
    (is_for(found, &offer) && request.demand().unmet(&offer).is_none()).then(|| Candidate {
        offer,
        reservation: Some(found.clone()),
        ..candidate.clone()
    })
}
