//! Where Blocks are sold, and which of those on sale would do.

use std::collections::BTreeSet;

use gpuform_api::block::{Block, BlockQuery, Offering, Payment, Slot};
use gpuform_api::{Error, ErrorKind, GLOBAL};
use gpuform_lang::diagnostic::Diagnostics;
use jiff::{SignedDuration, Timestamp};

use crate::catalog::Offer;
use crate::cloud::Configured;
use crate::plan::facts::BlockSearch;
use crate::plan::observations::Observations;
use crate::plan::{Facts, Inputs, Outcome};
use crate::state::Seller;
use crate::text::date;

/// How much shorter than asked a Block may be. AWS counts the half hour in which it ends the nodes.
pub const SLACK: SignedDuration = SignedDuration::from_hours(1);

/// What a Block has to be. An empty list allows anything.
#[derive(Default)]
pub struct Wish {
    pub accelerators: Vec<String>,
    pub instance_types: Vec<String>,
    pub clouds: Vec<String>,
    pub regions: Vec<String>,
    pub gpus: u32,
    pub hours: u32,
    pub start_after: Option<Timestamp>,
    pub start_before: Option<Timestamp>,
}

pub struct OnSale {
    pub seller: Seller,
    pub accelerator: String,
    pub gpus: u32,
    pub offering: Offering,
}

/// What the clouds have said. It is not complete until planning has no questions left.
#[derive(Default)]
pub struct Survey {
    /// Cheapest first, and then soonest.
    pub on_sale: Vec<OnSale>,
    /// Why some places did not say.
    pub problems: BTreeSet<String>,
    pub places_asked: usize,
}

fn allows(list: &[String], name: &String) -> bool {
    list.is_empty() || list.contains(name)
}

pub fn has_failed(block: &Block) -> bool {
    matches!(block.payment, Payment::Failed(_))
}

pub fn describe(cloud: &str, slot: &Slot) -> String {
    let Slot { region, zone, instance_type, nodes, starts, ends } = slot;
    let dates = format!("from {} to {}", date(*starts), date(*ends));
    format!("{nodes} x {instance_type} on {cloud} {region} {zone}, {dates}")
}

/// The catalog's offers of the types that this provider sells Blocks of.
fn sold_by<'a>(inputs: Inputs<'a>, provider: &'a Configured) -> impl Iterator<Item = &'a Offer> {
    let market = inputs.providers.market(&provider.name);
    inputs.catalog.offers.iter().filter(move |offer| {
        offer.purchase.is_reserved()
            && offer.place.cloud == provider.cloud
            && !provider.excluded_regions.contains(&offer.place.region)
            && market
                .is_some_and(|market| market.purchase_for(offer.machine()) == Some(offer.purchase))
    })
}

/// The regions in which to list a provider's Blocks.
pub fn regions_to_list(inputs: Inputs, provider: &Configured) -> BTreeSet<String> {
    let regions = sold_by(inputs, provider).map(|offer| &offer.place.region);
    regions.map(|region| listing_region(inputs, &provider.name, region).to_owned()).collect()
}

/// The region to ask for a list of Blocks. Some clouds list those of every region at once.
pub fn listing_region<'r>(inputs: Inputs, provider: &str, region: &'r str) -> &'r str {
    let is_regional =
        inputs.providers.market(provider).is_some_and(|market| market.lists_by_region());
    if is_regional { region } else { GLOBAL }
}

/// How a provider's Block of this type is launched into. None if the catalog has no such type.
pub fn seller_of(inputs: Inputs, provider: &Configured, instance_type: &str) -> Option<Seller> {
    let model = inputs.catalog.model(&provider.cloud, instance_type)?;
    let purchase = inputs.providers.market(&provider.name)?.purchase_for(&model.machine)?;
    Some(Seller { provider: provider.name.clone(), cloud: provider.cloud.clone(), purchase })
}

pub const WHAT_IS_SOLD: &str =
    "AWS sells Blocks of its P and Trainium types, and Google Cloud of A3 and A4";

impl Wish {
    pub fn allows_place(&self, cloud: &String, region: &String) -> bool {
        allows(&self.clouds, cloud) && (region == GLOBAL || allows(&self.regions, region))
    }

    /// The first argument that a slot does not meet, apart from its length.
    pub fn unmet(&self, inputs: Inputs, cloud: &String, slot: &Slot) -> Option<&'static str> {
        let machine = inputs.catalog.model(cloud, &slot.instance_type).map(|model| &model.machine);
        let gpus = machine.map_or(0, |machine| machine.gpus.saturating_mul(slot.nodes));
        let checks = [
            (
                "accelerator",
                machine.is_some_and(|machine| allows(&self.accelerators, &machine.accelerator)),
            ),
            ("instance_types", allows(&self.instance_types, &slot.instance_type)),
            ("gpus", gpus >= self.gpus),
            ("clouds", allows(&self.clouds, cloud)),
            ("regions", allows(&self.regions, &slot.region)),
            ("start_after", self.start_after.is_none_or(|after| slot.starts >= after)),
            ("start_before", self.start_before.is_none_or(|before| slot.starts <= before)),
        ];
        checks.into_iter().find(|(_, holds)| !holds).map(|(argument, _)| argument)
    }

    /// How many more hours a slot would have to last, in whole days.
    pub fn hours_lacking(&self, slot: &Slot) -> u32 {
        let lacking = SignedDuration::from_hours(self.hours.into()) - slot.length() - SLACK;
        let days = lacking.as_secs().max(0).unsigned_abs().div_ceil(24 * 3600);
        u32::try_from(days * 24).unwrap_or(u32::MAX)
    }

    /// One for each type and region that could have such a Block.
    pub fn queries(&self, inputs: Inputs, provider: &Configured) -> BTreeSet<BlockQuery> {
        let mut all = BTreeSet::new();
        for offer in sold_by(inputs, provider) {
            let machine = offer.machine();
            // AWS rations these searches, so smaller shares of a host are asked for only by name.
            let is_type = match &self.instance_types[..] {
                [] => offer.model.whole_host,
                names => names.contains(&machine.instance_type),
            };
            if is_type
                && allows(&self.accelerators, &machine.accelerator)
                && self.allows_place(&provider.cloud, &offer.place.region)
            {
                all.insert(BlockQuery {
                    region: offer.place.region.clone(),
                    instance_type: machine.instance_type.clone(),
                    nodes: offer.nodes_for(self.gpus.max(1)),
                    hours: self.hours,
                    start_after: self.start_after,
                    start_before: self.start_before,
                });
            }
        }
        all
    }

    pub fn survey(&self, observations: &mut Observations, providers: &[&Configured]) -> Survey {
        let inputs = observations.inputs;
        let mut survey = Survey::default();
        for &provider in providers {
            for query in self.queries(inputs, provider) {
                survey.places_asked += 1;
                match observations
                    .capacity()
                    .block_offerings(&provider.name, BlockSearch::New(query.clone()))
                {
                    Some(Ok(offerings)) => {
                        let fitting = offerings
                            .iter()
                            .filter_map(|found| self.judge(inputs, provider, found));
                        survey.on_sale.extend(fitting);
                    }
                    Some(Err(error)) => survey.problems.extend(problem(provider, &query, error)),
                    None => {}
                }
            }
        }
        survey.on_sale.sort_by_cached_key(|found| {
            let Offering { fee, slot, .. } = &found.offering;
            (fee.dollars, slot.starts, slot.clone())
        });
        survey.on_sale.dedup_by(|a, b| a.seller == b.seller && a.offering == b.offering);
        survey
    }

    fn judge(&self, inputs: Inputs, provider: &Configured, offering: &Offering) -> Option<OnSale> {
        let slot = &offering.slot;
        if self.unmet(inputs, &provider.cloud, slot).is_some()
            || self.hours_lacking(slot) > 0
            || slot.ends <= inputs.now
        {
            return None;
        }
        let machine = &inputs.catalog.model(&provider.cloud, &slot.instance_type)?.machine;
        Some(OnSale {
            seller: seller_of(inputs, provider, &slot.instance_type)?,
            accelerator: machine.accelerator.clone(),
            gpus: machine.gpus.saturating_mul(slot.nodes),
            offering: offering.clone(),
        })
    }
}

/// None if the answer only means that the type is not sold there.
fn problem(provider: &Configured, query: &BlockQuery, error: &Error) -> Option<String> {
    let name = &provider.name;
    match error.kind {
        ErrorKind::NotOffered => None,
        // These are the same in every region.
        ErrorKind::Invalid | ErrorKind::Denied => Some(format!("{name}: {error}")),
        _ => Some(format!("{name} {}: {error}", query.region)),
    }
}

/// For `gpuform offers --blocks`.
pub fn on_sale(inputs: Inputs, facts: &Facts, wish: &Wish) -> Outcome<Survey> {
    let mut observations = Observations::new(inputs, facts);
    let providers: Vec<&Configured> = inputs.providers.all().collect();
    let survey = wish.survey(&mut observations, &providers);
    observations.conclude(survey, Diagnostics::default())
}
