//! The quotas and reservations that pools draw on, and how much is left of each.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::{GLOBAL, Purchase};
use gpuform_lang::address::Address;
use rustc_hash::FxHashMap;

use super::search::Candidate;
use crate::catalog::{Model, Offer, Region};
use crate::cloud::Configured;
use crate::kinds::pool::reserved::unusable;
use crate::plan::Allowance;
use crate::plan::limit::Limit;
use crate::plan::observations::Observations;

/// What one node takes.
#[derive(Default)]
pub struct Uses {
    pub limits: Vec<(usize, u64)>,
    /// Why one of its quotas is not known.
    pub unknown: Option<String>,
}

impl Uses {
    /// How many nodes there is room for.
    pub fn room(&self, left: &[u64]) -> u32 {
        let each = self.limits.iter().map(|&(limit, amount)| left[limit] / amount.max(1));
        each.min().map_or(u32::MAX, |room| room.try_into().unwrap_or(u32::MAX))
    }

    pub fn times(&self, nodes: u32) -> Vec<(usize, u64)> {
        self.limits.iter().map(|&(limit, amount)| (limit, amount * u64::from(nodes))).collect()
    }
}

/// Told apart by address, which the [`Offer`] that is kept beside it holds still.
type OfferKey = (*const Configured, *const Model, *const Region, Purchase);

/// What tells one limit from another. Two providers that reach one account share its limits.
#[derive(PartialEq, Eq, Hash)]
enum LimitKey {
    Quota { cloud: String, account: Option<String>, region: String, name: String },
    Commitment { cloud: String, region: String, instance_type: String },
    Reservation { id: String, zone: Option<String>, instance_type: String },
    MissingReservation,
}

#[derive(Default)]
pub struct Limits {
    pub all: Vec<Limit>,
    /// The pools that keep none of their nodes, and so none of a commitment.
    pub leaving: BTreeSet<Address>,
    indexes: FxHashMap<LimitKey, usize>,
    known: FxHashMap<OfferKey, (Offer, Rc<Uses>)>,
}

impl Limits {
    pub fn left(&self) -> Vec<u64> {
        self.all.iter().map(|limit| limit.left).collect()
    }

    /// What so many nodes lack, with every other pool left out.
    pub fn shortfall(&self, uses: &Uses, nodes: u32) -> Option<(&Limit, u64)> {
        let (limit, needed) =
            uses.times(nodes).into_iter().find(|&(limit, needed)| needed > self.all[limit].left)?;
        Some((&self.all[limit], needed))
    }

    fn index(&mut self, key: LimitKey, limit: impl FnOnce() -> Limit) -> usize {
        *self.indexes.entry(key).or_insert_with(|| {
            self.all.push(limit());
            self.all.len() - 1
        })
    }

    pub fn uses(&mut self, candidate: &Candidate, observations: &mut Observations) -> Rc<Uses> {
        let Candidate { offer, provider, .. } = candidate;
        if offer.purchase.is_reserved() {
            return Rc::new(Uses {
                limits: vec![(self.reservation(candidate, observations), 1)],
                unknown: None,
            });
        }
        let key = (
            std::ptr::from_ref(*provider),
            Rc::as_ptr(&offer.model),
            Rc::as_ptr(&offer.place),
            offer.purchase,
        );
        if let Some((_, uses)) = self.known.get(&key) {
            return uses.clone();
        }
        let terms =
            provider.provider.terms(offer.machine(), &offer.model.family, offer.purchase, false);
        let unknown =
            format!("it is not known which quota counts {}", offer.machine().instance_type);
        let mut uses =
            Uses { limits: Vec::new(), unknown: terms.quotas.is_empty().then_some(unknown) };
        for quota in &terms.quotas {
            let region = if quota.regional { &offer.place.region } else { GLOBAL };
            match observations.capacity().quota(&provider.name, region, &quota.code) {
                Ok(Some(known)) => {
                    let account = observations.account(&provider.name).cloned();
                    let limit = || {
                        Limit::of_quota(
                            &Allowance::new(&provider.name, region, &quota.code),
                            &known,
                        )
                    };
                    // Google Cloud may answer for one quota with another that stands in for it, and the name says which.
                    let which = if provider.is_plugin() { &quota.code } else { &known.name };
                    let key = LimitKey::Quota {
                        cloud: provider.cloud.clone(),
                        account,
                        region: region.to_owned(),
                        name: which.clone(),
                    };
                    let index = self.index(key, limit);
                    uses.limits.push((index, quota.per_node));
                }
                Ok(None) => {}
                Err(error) => uses.unknown = Some(format!("{}: {error}", quota.code)),
            }
        }
        self.known.entry(key).or_insert((offer.clone(), Rc::new(uses))).1.clone()
    }

    pub fn commitment(&mut self, offer: &Offer, spare: u32) -> usize {
        let instance_type = &offer.machine().instance_type;
        let region = &offer.place.region;
        let key = LimitKey::Commitment {
            cloud: offer.place.cloud.clone(),
            region: region.clone(),
            instance_type: instance_type.clone(),
        };
        self.index(key, || Limit {
            name: format!("the commitment for {instance_type} in {region}"),
            unit: "node".to_owned(),
            left: spare.into(),
            is_quota: false,
            source: None,
        })
    }

    /// The account's quota was counted when the reservation was made.
    fn reservation(&mut self, candidate: &Candidate, observations: &Observations) -> usize {
        let Some(found) = &candidate.reservation else {
            let name = "its reservation, which cannot be found".to_owned();
            // With nothing read, as when only validating, it is taken to have room.
            let left = if observations.asks() { 0 } else { u32::MAX.into() };
            return self.index(LimitKey::MissingReservation, || Limit {
                name,
                unit: "node".to_owned(),
                left,
                is_quota: false,
                source: None,
            });
        };
        let id = &found.reserved.id;
        let why = unusable(found, observations.inputs.now);
        let is_awaited = candidate.opens_at(observations.inputs.now).is_some();
        let key = LimitKey::Reservation {
            id: id.clone(),
            zone: found.zone.clone(),
            instance_type: found.instance_type.clone(),
        };
        self.index(key, || Limit {
            left: match why {
                Some(_) if is_awaited => found.nodes.into(),
                Some(_) => 0,
                None => found.free.into(),
            },
            name: match why {
                Some(why) if !is_awaited => format!("reservation {id}, which {why}"),
                _ => format!("reservation {id}, which holds {}", found.nodes),
            },
            unit: "node".to_owned(),
            is_quota: false,
            source: None,
        })
    }
}
