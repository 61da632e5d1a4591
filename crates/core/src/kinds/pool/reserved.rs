//! The reservations of pools that have been placed: which end soon, and which are paid for and idle.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpuform_api::{Error, ErrorKind, GLOBAL, Purchase, Reservation};
use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use gpuform_lang::eval::{Entries, Value};
use jiff::{SignedDuration, Timestamp};

use crate::catalog::Offer;
use crate::cloud::Configured;
use crate::place::Demand;
use crate::plan::cost::{CapacityBlock, Unused, groups_after};
use crate::plan::observations::{Depth, Observations};
use crate::plan::{Action, Resource, released};
use crate::resource::{Arguments, POOL, Pool, block_address};
use crate::state::{Group, Record};
use crate::text::{count, date};

/// How long before its end a reservation is warned of.
const NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Why nothing can be launched in it now.
pub fn unusable(found: &Reservation, now: Timestamp) -> Option<String> {
    let ended =
        found.ends.filter(|ends| *ends <= now).map(|ends| format!("ended at {}", date(ends)));
    let early = found
        .starts
        .filter(|starts| *starts > now)
        .map(|starts| format!("does not start until {}", date(starts)));
    ended.or(early).or(found.problem.clone())
}

/// Its start, if nothing but that keeps nodes from being launched in it.
pub fn opens_at(found: &Reservation, now: Timestamp) -> Option<Timestamp> {
    let is_sound = found.problem.as_deref().is_none_or(|problem| problem == Reservation::SCHEDULED);
    found.starts.filter(|starts| is_sound && *starts > now)
}

/// A warning, if it ends soon.
pub fn ending(found: &Reservation, pool: &Address, now: Timestamp) -> Option<Diagnostic> {
    let ends = found.ends.filter(|ends| *ends > now && now.duration_until(*ends) < NOTICE)?;
    Some(Diagnostic::warning(format!(
        "reservation {} ends at {}, and {pool} may lose its nodes then or shortly before",
        found.reserved.id,
        date(ends),
    )))
}

/// The region in which `provider` looks the reservation up, or `GLOBAL` if its reservations are
/// not regional. None if `id` does not look like the id of one of this provider's reservations.
pub fn scope<'r>(provider: &Configured, id: &str, region: &'r str) -> Option<&'r str> {
    if block_address(id).is_some() {
        return Some(GLOBAL);
    }
    let ids =
        provider.description.reservations.as_ref().filter(|ids| id.starts_with(&ids.prefix))?;
    Some(if ids.regional { region } else { GLOBAL })
}

pub fn is_for(found: &Reservation, offer: &Offer) -> bool {
    offer.purchase == found.purchase
        && offer.place.region == found.region
        && offer.machine().instance_type == found.instance_type
}

fn is_in(group: &Group, found: &Reservation) -> bool {
    group.reservation.as_ref().is_some_and(|reserved| reserved.id == found.reserved.id)
        && found.instance_type == group.machine.instance_type
        && found.zone == group.zone
}

/// The reservation that a group is in. None if the group has no reservation, if the reservation no
/// longer exists, or if it has not been read from the cloud yet.
pub fn of_group(
    group: &Group,
    observations: &mut Observations,
) -> Result<Option<Rc<Reservation>>, Error> {
    let Some(reserved) = &group.reservation else { return Ok(None) };
    let provider = observations.inputs.providers.get(&group.location.provider)?;
    let Some(region) = scope(provider, &reserved.id, &group.location.network.region) else {
        return Ok(None);
    };
    let held = observations.capacity().reservation(&provider.name, region, &reserved.id)?;
    Ok(held.into_iter().flatten().find(|found| is_in(group, found)))
}

/// Warns if the reservation that a group runs in cannot be used, or ends soon.
pub fn check_group(
    group: &Group,
    pool: &Address,
    observations: &mut Observations,
) -> Option<Diagnostic> {
    let id = &group.reservation.as_ref()?.id;
    let now = observations.inputs.now;
    let why = match of_group(group, observations) {
        Ok(Some(found)) => match unusable(&found, now) {
            Some(why) => why,
            // The plan that bought a Block has shown its dates, and `reconcile` sees to its end.
            None if observations.blocks.with_id(id).is_some() => return None,
            None => return ending(&found, pool, now),
        },
        Ok(None) if observations.asks() => "cannot be found".to_owned(),
        Ok(None) => return None,
        Err(error) => format!("cannot be read: {error}"),
    };
    Some(Diagnostic::warning(format!("reservation {id} {why}")))
}

/// Decodes the pool, if it lists any reservation. Unknown and sensitive arguments are left out,
/// since they do not affect where the pool is placed.
fn decode(record: &Record, arguments: &Entries, observations: &Observations) -> Option<Pool> {
    if record.address.kind() != POOL || arguments.get("reservations").is_none_or(Value::is_null) {
        return None;
    }
    let plain =
        arguments.iter().filter(|(_, value)| !value.has_unknown() && !value.has_sensitive());
    let object = Value::object(plain.map(|(name, value)| (name, value.clone())));
    let mut pool = Pool::from_object(&object, observations.inputs.catalog).ok()?;
    pool.size(record.body.sizing().cloned());
    observations.blocks.resolve(&mut pool.reservations.0);
    Some(pool)
}

fn decode_recorded(record: &Record, observations: &Observations) -> Option<Pool> {
    record.arguments.get("reservations")?;
    let arguments = record.arguments.iter().map(|(name, stored)| (name.clone(), stored.value()));
    decode(record, &arguments.collect(), observations)
}

/// Each account and region in which the pool could use this reservation.
fn places<'a>(
    id: &str,
    pool: &Pool,
    record: &Record,
    observations: &Observations<'a>,
) -> BTreeSet<(&'a String, &'a str)> {
    let inputs = observations.inputs;
    let mut locations = Vec::new();
    if pool.given_places().next().is_some() {
        let networks = pool.given_places().filter_map(|one| inputs.state.records.get(one));
        locations.extend(networks.chain([record]).flat_map(|record| record.body.locations()));
    }
    let clouds: Vec<String> = inputs.providers.all().map(|one| one.cloud.clone()).collect();
    let demand = Demand {
        pool,
        clouds: &clouds,
        networks: locations.iter().map(|location| location.place()).collect(),
    };
    let offers = inputs.catalog.offers.iter().filter(|offer| offer.purchase.is_reserved());
    let mut places = BTreeSet::new();
    for offer in demand.fitting(offers).unwrap_or_default() {
        for provider in inputs.providers.all().filter(|one| one.cloud == offer.place.cloud) {
            let region = scope(provider, id, &offer.place.region);
            places.extend(region.map(|region| (&provider.name, region)));
        }
    }
    // Of several accounts on one cloud, the pool is in one.
    let is_used =
        |name: &String| record.body.locations().iter().any(|location| location.provider == *name);
    if places.iter().any(|(provider, _)| is_used(provider)) {
        places.retain(|(provider, _)| is_used(provider));
    }
    places
}

/// What a reservation holds for a pool that has no group in it.
fn locate(
    id: &str,
    pool: &Pool,
    record: &Record,
    observations: &mut Observations,
) -> Result<Vec<Rc<Reservation>>, Error> {
    let mut held = Vec::new();
    let mut failure = None;
    for (provider, region) in places(id, pool, record, observations) {
        match observations.capacity().reservation(provider, region, id) {
            Ok(answer) => held.extend(answer.into_iter().flatten()),
            // The account may not use the region, and so holds nothing there.
            Err(error) if error.kind == ErrorKind::NotOffered => {}
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) if held.is_empty() => Err(error),
        _ => Ok(held),
    }
}

/// Those that a pool lists and that are being billed.
fn listed(
    pool: &Pool,
    record: &Record,
    observations: &mut Observations,
    warnings: &mut Vec<Diagnostic>,
) -> Vec<Rc<Reservation>> {
    let mut all = Vec::new();
    for id in &pool.reservations.0 {
        let is_inside =
            |group: &&Group| group.reservation.as_ref().is_some_and(|one| one.id == *id);
        let groups: Vec<&Group> = record.body.groups().iter().filter(is_inside).collect();
        if groups.is_empty() {
            match locate(id, pool, record, observations) {
                Ok(held) => all.extend(held),
                Err(error) => warnings
                    .push(Diagnostic::warning(format!("reservation {id} cannot be read: {error}"))),
            }
        }
        // `check_group` has told of any that cannot be read.
        all.extend(groups.into_iter().filter_map(|group| of_group(group, observations).ok()?));
    }
    let now = observations.inputs.now;
    all.retain(|found| unusable(found, now).is_none());
    // A pool leaves a Block before its end, which is no waste to warn of.
    let drain = pool.drain_timeout.map(|period| SignedDuration::from_secs(period.seconds.into()));
    all.retain(|found| {
        super::blocks::leave_at(observations, found, drain).is_none_or(|at| now < at)
    });
    all
}

fn idle_warning(found: &Reservation, free: u32, pool: &Address) -> Diagnostic {
    let summary = format!(
        "reservation {} is billed for {free} unused {}, and {pool} runs no node in it",
        found.reserved.id, found.instance_type,
    );
    Diagnostic::warning(summary)
        .help(format!("running nodes stay where they are; -replace='{pool}' places the pool anew"))
}

/// Gives the warnings for a pool as state has it.
pub fn review_record(
    record: &Record,
    observations: &mut Observations,
    diagnostics: &mut Diagnostics,
) {
    let pool = decode_recorded(record, observations);
    let groups = record.body.groups();
    if pool.is_none() && groups.iter().all(|group| group.reservation.is_none()) {
        return;
    }
    // A site that cannot be read has been reported already. Asking it for its reservations would
    // only wait for another failure.
    let can_be_read = |group: &Group| {
        observations
            .look(&group.location.provider, &group.location.network.region, Depth::Compute)
            .is_ok()
    };
    if !groups.iter().all(can_be_read) {
        return;
    }
    let running = || groups.iter().filter(|group| group.launched() > 0);
    let mut warnings: Vec<Diagnostic> =
        running().filter_map(|group| check_group(group, &record.address, observations)).collect();
    if let Some(pool) = pool {
        for found in listed(&pool, record, observations, &mut warnings) {
            if found.free > 0 && !running().any(|group| is_in(group, &found)) {
                warnings.push(idle_warning(&found, found.free, &record.address));
            }
        }
    }
    for warning in warnings {
        diagnostics.push(warning);
    }
}

/// What a plan does to one reservation.
struct Usage<'r> {
    found: Rc<Reservation>,
    /// The pools that list it after the change.
    listers: Vec<&'r Resource>,
    was_listed: bool,
    added: u32,
    /// Of those added, the nodes that a fallback may take elsewhere.
    may_leave: u32,
    released: u32,
    /// A pool that releases nodes in it.
    releaser: Option<&'r Resource>,
}

#[derive(Default)]
struct Usages<'r>(BTreeMap<(String, String, Option<String>), Usage<'r>>);

impl<'r> Usages<'r> {
    fn of(&mut self, found: &Rc<Reservation>) -> &mut Usage<'r> {
        let key = (found.reserved.id.clone(), found.instance_type.clone(), found.zone.clone());
        self.0.entry(key).or_insert(Usage {
            found: found.clone(),
            listers: Vec::new(),
            was_listed: false,
            added: 0,
            may_leave: 0,
            released: 0,
            releaser: None,
        })
    }

    fn count(
        &mut self,
        resource: &'r Resource,
        observations: &mut Observations,
    ) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        let earlier =
            resource.prior.as_ref().and_then(|prior| decode_recorded(prior, observations));
        let earlier = earlier.map(|pool| pool.reservations.0).unwrap_or_default();
        if let Some(desired) = &resource.desired
            && let Some(pool) = decode(&desired.record, &desired.arguments, observations)
        {
            for found in listed(&pool, &desired.record, observations, &mut warnings) {
                let usage = self.of(&found);
                usage.listers.push(resource);
                usage.was_listed |= earlier.contains(&found.reserved.id);
            }
            let has_fallback = desired.launch_plan.options().any(|option| option.is_fallback());
            for option in desired.launch_plan.options().filter(|option| option.is_first) {
                if let Ok(Some(found)) = of_group(&option.group, observations) {
                    let added = (option.group.vacant() + option.swap.nodes.len()) as u32;
                    self.of(&found).added += added;
                    self.of(&found).may_leave += if has_fallback { added } else { 0 };
                }
            }
        }
        for (group, nodes) in released(resource).into_iter().filter(|(_, nodes)| !nodes.is_empty())
        {
            if let Ok(Some(found)) = of_group(group, observations) {
                let usage = self.of(&found);
                usage.released += nodes.iter().filter(|node| node.id.is_some()).count() as u32;
                usage.releaser = Some(resource);
                usage.was_listed = true;
            }
        }
        warnings
    }
}

impl Usage<'_> {
    fn free_after(&self) -> u32 {
        self.found.free.saturating_add(self.released).saturating_sub(self.added)
    }

    fn warn(&self, diagnostics: &mut Diagnostics) {
        let found = &*self.found;
        if self.free_after() > 0 {
            for pool in self.listers.iter() {
                let is_using = |group: &&Group| !group.nodes.is_empty() && is_in(group, found);
                if !groups_after(pool).iter().any(is_using) {
                    diagnostics
                        .push(at(pool, idle_warning(found, self.free_after(), &pool.address)));
                }
            }
        }
        if let Some(pool) = self.releaser
            && self.released > self.added
        {
            let summary = format!(
                "releasing {} of {} saves nothing, since reservation {} is billed used or not",
                count(self.released - self.added, "node"),
                pool.address,
                found.reserved.id,
            );
            diagnostics.push(at(pool, Diagnostic::warning(summary)));
        }
    }

    /// None unless the reservation is a Capacity Block. Other reservations can be shrunk and are
    /// often shared, so their free nodes are not counted in the plan's totals.
    fn block(&self, observations: &Observations) -> Option<CapacityBlock> {
        let found = &*self.found;
        let own = observations.blocks.with_id(&found.reserved.id);
        if found.purchase != Purchase::CapacityBlock && own.is_none() {
            return None;
        }
        let offer = observations.inputs.catalog.offers.iter().find(|one| is_for(found, one))?;
        let after = if self.listers.is_empty() { 0 } else { self.free_after() };
        Some(CapacityBlock {
            address: self.listers.first().copied().or(self.releaser)?.address.clone(),
            cloud: offer.place.cloud.clone(),
            reservation: found.clone(),
            price: own.map_or(offer.price.as_deref().cloned(), |own| own.price.clone()),
            unused: Unused {
                before: if self.was_listed { found.free } else { 0 },
                after,
                at_most: after.saturating_add(self.may_leave),
            },
        })
    }
}

fn at(resource: &Resource, warning: Diagnostic) -> Diagnostic {
    match &resource.desired {
        Some(desired) => warning.at(&desired.span),
        None => warning,
    }
}

/// Warns of the reservations that a plan leaves idle, and returns the Blocks for its totals.
pub fn review(
    resources: &[Resource],
    observations: &mut Observations,
    diagnostics: &mut Diagnostics,
) -> Vec<CapacityBlock> {
    // With questions open, no pool has been placed. Reconcile gives these warnings once, at its end.
    if !observations.asks()
        || !observations.questions.is_empty()
        || !observations.inputs.rules().gives_advice
    {
        return Vec::new();
    }
    let mut usages = Usages::default();
    for resource in resources.iter().filter(|resource| resource.action != Action::Skip) {
        for warning in usages.count(resource, observations) {
            diagnostics.push(at(resource, warning));
        }
    }
    let mut blocks = Vec::new();
    for usage in usages.0.values() {
        if unusable(&usage.found, observations.inputs.now).is_none() {
            usage.warn(diagnostics);
            blocks.extend(usage.block(observations));
        }
    }
    blocks
}
