//! Finds where a pool could go, and whether it is running there already.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::inspect::{Offered, Offerings};
use gpuform_api::{Name, Observed, Purchase, Reservation};
use gpuform_lang::diagnostic::{Diagnostic, Result, Severity};
use rustc_hash::FxHashMap;

use super::explain::title;
use super::failover_targets::reviewed_search;
use super::request::Request;
use super::reservations::reserved_candidates;
use crate::catalog::{Offer, Place};
use crate::cloud::Configured;
use crate::plan::observations::{Depth, Observations};
use crate::plan::{Inputs, Unreadable, nodes, tags};
use crate::state::Group;

/// An offer, in one account and network. Its zones are those that the pool allows.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub offer: Offer,
    pub provider: &'a Configured,
    /// Which of the pool's `networks`.
    pub location: Option<usize>,
    pub reservation: Option<Rc<Reservation>>,
}

/// A provider that cannot build one candidate can build none of its kind, in any region.
pub type CandidateKind<'c> = (&'c str, &'c str, Option<usize>, Purchase, Option<&'c str>);

impl Candidate<'_> {
    pub fn kind(&self) -> CandidateKind<'_> {
        let reserved = self.reservation.as_ref().map(|found| found.reserved.id.as_str());
        (
            &self.provider.name,
            &self.offer.machine().instance_type,
            self.location,
            self.offer.purchase,
            reserved,
        )
    }

    pub fn place(&self) -> Place<'_> {
        Place::of(&self.offer)
    }

    /// The start of its reservation, if that is still to come.
    pub fn opens_at(&self, now: jiff::Timestamp) -> Option<jiff::Timestamp> {
        super::reserved::opens_at(self.reservation.as_deref()?, now)
    }

    pub fn reservation_id(&self) -> Option<&String> {
        self.reservation.as_ref().map(|found| &found.reserved.id)
    }

    pub fn why_closed(&self) -> &'static str {
        if self.provider.excluded_regions.contains(&self.offer.place.region) {
            "`exclude_regions` rules it out"
        } else {
            "the account may not use the region"
        }
    }

    /// Whether the group is this, in whichever zone.
    pub fn is_like(&self, group: &Group) -> bool {
        self.provider.name == group.location.provider
            && self.place() == group.place()
            && self.offer.machine().instance_type == group.machine.instance_type
            && self.offer.purchase == group.purchase
            && self.reservation_id() == group.reservation.as_ref().map(|reserved| &reserved.id)
    }

    /// Leaves out the zones in which the account is not offered its type, and says whether any is
    /// left. A reservation is there whatever is offered.
    fn narrow_to(&mut self, offerings: &Offerings) -> bool {
        match offerings.get(&self.offer.machine().instance_type) {
            _ if self.offer.purchase.is_reserved() => true,
            Some(Offered::Nowhere) => false,
            Some(Offered::InZones(zones)) if !self.offer.zones.is_empty() => {
                let left: Vec<String> =
                    self.offer.zones.iter().filter(|zone| zones.contains(*zone)).cloned().collect();
                if left.is_empty() {
                    return false;
                }
                self.offer.zones = left.into_iter().collect();
                true
            }
            _ => true,
        }
    }

    /// One None where the cloud's zones are not known.
    pub fn zones(&self) -> impl Iterator<Item = Option<&String>> {
        self.offer.zones.iter().map(Some).chain(self.offer.zones.is_empty().then_some(None))
    }
}

#[derive(Default)]
pub struct Search<'a> {
    pub candidates: Vec<Candidate<'a>>,
    /// Those in regions that the account may not use.
    pub closed: Vec<Candidate<'a>>,
    /// Those that the catalog has, and that the cloud says it does not offer this account.
    pub unoffered: Vec<Candidate<'a>>,
    /// Those that cannot use a mount or have no route, each with the reason.
    pub unusable: Vec<super::usable::Unusable<'a>>,
    /// Warnings about reservations that cannot be used.
    pub problems: Vec<Diagnostic>,
    no_offer: Option<Diagnostic>,
}

impl<'a> Search<'a> {
    pub fn of(candidates: Vec<Candidate<'a>>) -> Self {
        Self { candidates, ..Self::default() }
    }

    /// Why there is nowhere to go, if there is not.
    pub fn failure(&self) -> Option<Diagnostic> {
        if !self.candidates.is_empty() {
            return None;
        }
        let closed = (!self.closed.is_empty()).then(|| {
            Diagnostic::error("no offer fits: the account may not use any region that has one")
                .help("enable the region, take it out of `exclude_regions`, or allow others")
        });
        let unoffered = self.unoffered.first().map(|first| {
            let summary = format!(
                "no offer fits: the account is not offered {}, nor any other that would fit",
                title(&first.offer)
            );
            Diagnostic::error(summary)
                .help("ask the cloud for access to that type, or allow other types or regions")
        });
        let problem = self.problems.first().cloned();
        let problem = problem.map(|problem| Diagnostic { severity: Severity::Error, ..problem });
        let unusable = self.unusable.first().map(|(candidate, why)| {
            let Place { cloud, region } = candidate.place();
            Diagnostic::error(format!("no place that has an offer can use every mount; in {cloud} {region}, for one, {why}"))
                .help("allow the source's own place, or list in `source` one that can be used elsewhere")
        });
        problem.or(self.no_offer.clone()).or(unusable).or(unoffered).or(closed)
    }
}

/// Reads every place where the pool could already be.
pub fn search_places<'a>(
    observations: &mut Observations<'a>,
    request: &Request<'a>,
) -> Result<Search<'a>> {
    if !observations.inputs.rules().chooses_places {
        return Ok(reviewed_search(observations, request));
    }
    let offers = match request.demand().fitting(observations.inputs.catalog.offers.iter()) {
        Ok(offers) => offers,
        Err(why) => {
            return Ok(Search { no_offer: Some(request.no_offer(why)), ..Search::default() });
        }
    };
    let all: Vec<_> = offers
        .into_iter()
        .flat_map(|offer| candidates_for(observations.inputs, request, offer))
        .collect();
    if all.is_empty() {
        let summary = format!(
            "no offer fits {}: its networks have no subnet in a zone that has one",
            request.subject.instance.address
        );
        return Ok(Search {
            no_offer: Some(
                request.subject.instance.raw.error(request.pool.places_argument(), summary),
            ),
            ..Search::default()
        });
    }
    let help = format!(
        "{} could already be there; to leave that place out, set `clouds` or `regions` on it, or `exclude_regions` on the provider",
        request.subject.instance.address
    );
    // There are thousands of candidates, in few places.
    let mut looked = FxHashMap::default();
    let mut open = Vec::new();
    let mut closed = Vec::new();
    let place_of = |candidate: &Candidate| {
        (std::ptr::from_ref(candidate.provider), Rc::as_ptr(&candidate.offer.place))
    };
    let mut said = FxHashMap::default();
    for candidate in all {
        let place = place_of(&candidate);
        let look = || {
            let (provider, region) = account_and_region(&candidate);
            observations.capacity().ask_for_stock(provider);
            let looked = observations.look(provider, region, Depth::Search);
            looked.map(|()| {
                (
                    observations.facts.is_barred(provider, region),
                    observations.facts.offerings(provider, region),
                )
            })
        };
        match looked.entry(place).or_insert_with(look) {
            Ok((false, offerings)) => {
                said.extend(offerings.map(|offerings| (place, offerings)));
                open.push(candidate);
            }
            Ok((true, _)) => closed.push(candidate),
            Err(why) if why.is_closed() || observations.inputs.options.goal.is_for_doctor() => {
                closed.push(candidate)
            }
            Err(why) => {
                let (provider, region) = account_and_region(&candidate);
                return Err(observations.explain(why.clone(), provider, region, &help));
            }
        }
    }
    match look_for_occasional(observations, request, &open) {
        Err(why) if observations.inputs.options.goal.is_for_doctor() => {
            observations.note_failure(why)
        }
        looked => looked.map_err(|why| why.diagnostic(&help))?,
    }
    let mut unoffered = Vec::new();
    // Nodes that are running are recognised whatever the cloud offers now.
    if !said.is_empty() && unrecorded_groups(observations, request, &open).is_empty() {
        unoffered.extend(open.extract_if(.., |candidate| {
            said.get(&place_of(candidate)).is_some_and(|offerings| !candidate.narrow_to(offerings))
        }));
    }
    let reservable: Vec<_> =
        open.extract_if(.., |candidate| candidate.offer.purchase.is_reserved()).collect();
    let mut problems = Vec::new();
    open.extend(reserved_candidates(observations, request, &reservable, &mut problems)?);
    let unusable = super::usable::remove_unusable(observations, request, &mut open)?;
    Ok(Search { candidates: open, closed, unoffered, unusable, problems, no_offer: None })
}

fn candidates_for<'a>(
    inputs: Inputs<'a>,
    request: &Request,
    offer: &Offer,
) -> impl Iterator<Item = Candidate<'a>> {
    let place = Place::of(offer);
    let mut offer = offer.clone();
    if !request.pool.zones.0.is_empty() {
        let allowed = |zone: &&String| request.pool.zones.allows(|other| other.0 == **zone);
        offer.zones = offer.zones.iter().filter(allowed).cloned().collect();
    }
    let locations =
        request.locations.iter().enumerate().filter(move |(_, location)| location.place() == place);
    let own_networks = if request.locations.is_empty() {
        request.subject.instance.providers.get(&offer.place.cloud)
    } else {
        None
    };
    let candidate = move |(location, provider): (Option<usize>, &String)| {
        let provider = inputs.providers.get(provider).ok()?;
        let mut offer = offer.clone();
        if let Some(existing) =
            location.and_then(|location| request.locations[location].network.existing.as_ref())
        {
            let is_zonal = !offer.zones.is_empty();
            let has_subnet = |zone: &&String| existing.subnet(Some(zone)).is_ok();
            offer.zones = offer.zones.iter().filter(has_subnet).cloned().collect();
            (!is_zonal || !offer.zones.is_empty()).then_some(())?;
        }
        Some(Candidate { offer, provider, location, reservation: None })
    };
    let all = locations
        .map(|(index, location)| (Some(index), &location.provider))
        .chain(own_networks.map(|location| (None, location)));
    all.filter_map(candidate)
}

/// Some ways to run are in listings of their own. One that is regional is read only where the
/// pool has left a trace.
fn look_for_occasional(
    observations: &mut Observations,
    request: &Request,
    candidates: &[Candidate],
) -> Result<(), Unreadable> {
    let found = observations.listed.with_key(&request.subject.key);
    let traces: BTreeSet<&str> = found.iter().map(|found| found.id.region.as_str()).collect();
    let mut seen = BTreeSet::new();
    for Candidate { offer, provider, .. } in candidates {
        let region = traces.get(offer.place.region.as_str()).copied();
        if seen.insert((
            Rc::as_ptr(&offer.model),
            offer.purchase,
            std::ptr::from_ref(*provider),
            region,
        )) {
            let model = &offer.model;
            let fabric = request.pool.has_fabric();
            for kind in
                provider.provider.terms(&model.machine, &model.family, offer.purchase, fabric).kinds
            {
                observations.look_for(
                    &provider.name,
                    region.unwrap_or(gpuform_api::GLOBAL),
                    &kind,
                )?;
            }
        }
    }
    Ok(())
}

/// The running groups that carry this pool's key and are not in state, newest first.
pub fn unrecorded_groups<'a>(
    observations: &Observations<'a>,
    request: &Request,
    candidates: &[Candidate],
) -> Vec<(Name, &'a Observed)> {
    let running = observations
        .groups(&request.subject.key)
        .into_iter()
        .filter(|found| nodes::has_live(found));
    let mut named: Vec<_> = running
        .filter_map(|found| Some((found.id.stem()?, found)))
        .filter(|(name, _)| request.recorded().iter().all(|group| group.name != *name))
        .collect();
    // Two providers may reach one account, and each then lists the same group.
    let is_foreign = |found: &Observed| {
        candidates.iter().all(|candidate| candidate.provider.name != found.id.provider)
    };
    named.sort_by_key(|(name, found)| (std::cmp::Reverse(name.generation), is_foreign(found)));
    named.dedup_by_key(|(name, _)| name.generation);
    named
}

fn account_and_region<'c>(candidate: &'c Candidate) -> (&'c str, &'c str) {
    (&candidate.provider.name, &candidate.offer.place.region)
}

fn attribute<'o>(found: &'o Observed, name: &str) -> Option<&'o str> {
    found.attributes.0.get(name)?.as_str()
}

/// A running group as this configuration would record it, if it could have made it.
pub fn recognise(
    request: &Request,
    candidates: &[Candidate],
    name: &Name,
    found: &Observed,
) -> Option<Group> {
    let network = found.tags.get(tags::NETWORK_TAG).and_then(|network| Name::of(network));
    let network = network.filter(|network| network.key == name.key).unwrap_or(name.clone());
    if found.tags.contains_key(tags::IMPORTED) {
        return None;
    }
    let zone = attribute(found, "zone").map(str::to_owned);
    let here = candidates.iter().filter(|candidate| {
        account_and_region(candidate) == (&found.id.provider, &found.id.region)
            && Some(candidate.offer.machine().instance_type.as_str())
                == attribute(found, "instance_type")
    });
    // A type may have a price for each zone.
    let (exact, others): (Vec<_>, Vec<_>) =
        here.partition(|candidate| candidate.zones().any(|other| other == zone.as_ref()));
    let groups = exact.into_iter().chain(others).map(|candidate| Group {
        image: found.outputs.get(Observed::IMAGE).cloned(),

        ..request.group(candidate, name.clone(), network.clone(), zone.clone())
    });
    groups.flat_map(|group| [group.clone(), Group { public: true, ..group }]).find(|group| {
        found.tags.get(tags::SHAPE).is_some_and(|mark| tags::has_shape(mark, group))
            && request.demand().unmet_when_running(&request.offer_of(group), None).is_none()
    })
}

pub fn unrecognised(request: &Request, found: &Observed) -> Diagnostic {
    Diagnostic::error(format!(
        "{} is already running as {} x {} on {} {}, which state lacks and this \
         configuration could not have made",
        request.subject.instance.address,
        nodes::live(found).count(),
        attribute(found, "instance_type").unwrap_or_default(),
        found.id.provider,
        found.id.region,
    ))
    .help(
        "fetch the latest state from git, run `gpuform state recover`, or make the arguments \
         match what is running; if it is someone else's, use another `project`",
    )
}
