//! Machines, prices and places, from the tables in `catalog/` that are built into the binary.

mod facts;
mod inventory;
mod permissions;
mod price_file;
mod storage;
mod table;

use gpuform_api::storage::FilesystemType;

pub use self::storage::{StorageNeed, Tier, cheapest_tier};

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use gpuform_api::{Fabric, Family, HOURS_PER_MONTH, Machine, Price, Purchase, Rate};
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::Files;
use rust_decimal::Decimal;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use self::facts::{Extra, Flops, Per, Precision};
pub use self::inventory::Inventories;
pub use self::permissions::{Feature, PermissionRow};
pub use self::table::{MOST_HOURLY, PRICE_FILE, Table};

pub struct Catalog {
    pub models: Vec<Rc<Model>>,
    pub offers: Vec<Offer>,
    pub regions: Vec<Rc<Region>>,
    pub onramps: Vec<Onramp>,
    pub ports: Vec<Port>,
    pub managed: Vec<Managed>,
    pub mig: Vec<MigProfile>,
    pub extras: Vec<Extra>,
    tiers: Vec<Tier>,

    /// Whether a `pricing` block has changed any offer's price.
    pub is_repriced: bool,
    table: Table,
    egress: Vec<EgressTier>,
    /// By instance type: the position in `offers` of each of its on-demand offers.
    on_demand: HashMap<String, Vec<usize>>,
}

/// An instance type, and all that is known of it.
#[derive(Clone)]
pub struct Model {
    pub cloud: String,
    pub machine: Machine,
    pub family: Family,
    /// How it can be bought.
    pub ways: Vec<Purchase>,
    pub fabric_gbps: Option<u32>,
    /// No type with a fabric on this cloud has more of this accelerator in one node.
    pub whole_host: bool,
    /// False only if it is known to come with no NVMe disks of its own.
    pub local_nvme: bool,
    pub flops: Option<Flops>,
}

/// An instance type in one region, bought one way.
#[derive(Clone)]
pub struct Offer {
    pub model: Rc<Model>,
    pub place: Rc<Region>,
    /// Empty where the cloud's zones are not known.
    pub zones: Rc<[String]>,
    pub purchase: Purchase,
    /// Of one node.
    pub price: Option<Rc<Price>>,
}

impl Offer {
    pub fn machine(&self) -> &Machine {
        &self.model.machine
    }

    /// Whether a node is a TPU slice, whose fabric reaches no other node.
    pub fn is_slice(&self) -> bool {
        self.machine().fabric == Some(Fabric::Ici)
    }

    pub fn nodes_for(&self, gpus: u32) -> u32 {
        gpus.div_ceil(self.machine().gpus.max(1))
    }

    pub fn cost_of(&self, gpus: u32) -> Option<Decimal> {
        Some(self.price.as_ref()?.hourly.saturating_mul(self.nodes_for(gpus).into()))
    }

    pub fn tflops(&self, precision: Option<Precision>) -> Option<Decimal> {
        self.model.flops.as_ref()?.at(precision)
    }

    pub fn cost_per_gpu(&self) -> Option<Decimal> {
        Some(self.price.as_ref()?.hourly / Decimal::from(self.machine().gpus.max(1)))
    }
}

/// A region of a cloud.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub cloud: &'a str,
    pub region: &'a str,
}

impl<'a> Place<'a> {
    pub fn of(offer: &'a Offer) -> Self {
        Self { cloud: &offer.place.cloud, region: &offer.place.region }
    }
}

#[derive(Deserialize)]
pub struct Region {
    pub cloud: String,
    pub region: String,
    pub country: String,
}

/// Where a region's cloud meets a partner's network.
#[derive(Deserialize)]
pub struct Onramp {
    pub cloud: String,
    pub region: String,
    pub metro: String,
    pub location: String,
}

/// Where a cloud sells physical ports.
#[derive(Deserialize)]
pub struct Port {
    pub cloud: String,
    pub metro: String,
    area: String,
    pub location: String,
    /// The region that orders for it, if it has to be a certain one.
    pub region: Option<String>,
    faces: String,
}

impl Port {
    /// Whether its cloud runs a cable from here to that one.
    pub fn faces(&self, cloud: &str) -> bool {
        self.faces.split(' ').any(|other| other == cloud)
    }
}

/// Two regions that their clouds link by themselves, in order of cloud.
#[derive(Deserialize)]
pub struct Managed {
    pub cloud: String,
    pub region: String,
    pub peer_cloud: String,
    pub peer_region: String,
}

/// One way to cut a GPU model, and how many slices it gives.
#[derive(Clone, Deserialize)]
pub struct MigProfile {
    pub accelerator: String,
    pub gpu_memory_gb: u32,
    pub profile: String,
    pub slices: u32,
}

/// Where traffic goes when it leaves a region.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    BetweenRegions,
    Internet,
    Private,
    /// To a peered network.
    WithinRegion,
}

#[derive(Deserialize)]
struct EgressTier {
    cloud: String,
    /// Empty for every region that has no rows of its own.
    region: String,
    route: Route,
    from_gb: u32,
    #[serde(with = "rust_decimal::serde::str")]
    usd_per_gb: Decimal,
}

/// The columns that `machines.csv` and `families.csv` have beside those of the providers' types.
#[derive(Deserialize)]
struct Columns {
    cloud: String,
    family: String,
    #[serde(default)]
    ways: String,
    #[serde(default)]
    fabric_gbps: Option<u32>,
    #[serde(default)]
    local_nvme: bool,
}

impl Catalog {
    pub fn built_in() -> Result<Self> {
        Self::with(&Inventories::new())
    }

    pub fn with(plugins: &Inventories) -> Result<Self> {
        Self::new(Table::built_in(plugins)?, plugins)
    }

    /// With the prices of the working folder's file, if it has one.
    pub fn in_folder(files: &Files, plugins: &Inventories) -> Result<Self> {
        Self::new(Table::under(files, PRICE_FILE.as_ref(), plugins)?, plugins)
    }

    /// The tiers of one type of file system that are sold in a place.
    pub fn tiers<'c>(
        &'c self,
        filesystem_type: FilesystemType,
        place: Place,
    ) -> impl Iterator<Item = &'c Tier> {
        self.tiers
            .iter()
            .filter(move |tier| tier.filesystem_type == filesystem_type && tier.is_sold_in(place))
    }

    pub fn tier(&self, filesystem_type: FilesystemType, cloud: &str, name: &str) -> Option<&Tier> {
        self.tiers.iter().find(|tier| {
            tier.filesystem_type == filesystem_type && tier.cloud == cloud && tier.tier == name
        })
    }

    fn new(table: Table, plugins: &Inventories) -> Result<Self> {
        let regions: Vec<Region> = rows(include_str!("../../../../catalog/regions.csv"))?;
        let mut catalog = Self {
            models: models()?,
            offers: Vec::new(),
            regions: regions.into_iter().map(Rc::new).collect(),
            onramps: rows(include_str!("../../../../catalog/onramps.csv"))?,
            ports: rows(include_str!("../../../../catalog/ports.csv"))?,
            managed: rows(include_str!("../../../../catalog/managed.csv"))?,
            mig: rows(include_str!("../../../../catalog/mig.csv"))?,
            egress: rows(include_str!("../../../../catalog/egress.csv"))?,
            extras: rows(include_str!("../../../../catalog/extras.csv"))?,
            tiers: rows(include_str!("../../../../catalog/storage.csv"))?,

            is_repriced: false,
            table,
            on_demand: HashMap::new(),
        };
        for (cloud, inventory) in plugins.iter() {
            catalog.add_inventory(cloud, inventory);
        }
        catalog.offers = catalog.listed_offers()?;
        let mut start = 0;
        for offers in catalog.offers.chunk_by(|a, b| Rc::ptr_eq(&a.model, &b.model)) {
            let on_demand =
                (0..offers.len()).filter(|&index| offers[index].purchase == Purchase::OnDemand);
            let positions =
                catalog.on_demand.entry(offers[0].machine().instance_type.clone()).or_default();
            positions.extend(on_demand.map(|index| start + index));
            start += offers.len();
        }
        Ok(catalog)
    }

    /// Gives each offer the price that `price_of` returns, if it returns one.
    pub fn reprice(&mut self, price_of: impl Fn(&Offer) -> Option<Price>) {
        for offer in &mut self.offers {
            if let Some(price) = price_of(offer) {
                offer.price = Some(Rc::new(price));
                self.is_repriced = true;
            }
        }
    }

    /// The share of its spot nodes that are reclaimed in a month.
    pub fn interruptions(&self, offer: &Offer) -> Option<Decimal> {
        Some(
            self.table.rows_of(offer).iter().find_map(|row| row.interruptions)?
                / Decimal::ONE_HUNDRED,
        )
    }

    /// The shortest commitment that is sold for it: its years, and the price of one node.
    pub fn commitment(&self, offer: &Offer) -> Option<(u32, Price)> {
        [(1, Rate::OneYear), (3, Rate::ThreeYears)].into_iter().find_map(|(years, rate)| {
            Some((
                years,
                self.table.rows_of(offer).iter().find(|row| row.purchase == rate)?.price()?,
            ))
        })
    }

    /// The `on_demand` rows say where a type is listed, which holds for every way to buy it.
    fn listed_offers(&self) -> Result<Vec<Offer>> {
        let models: FxHashMap<_, _> = self
            .models
            .iter()
            .map(|model| ((&*model.cloud, &*model.machine.instance_type), model))
            .collect();
        let places: FxHashMap<_, _> =
            self.regions.iter().map(|place| ((&*place.cloud, &*place.region), place)).collect();
        let mut offers = Vec::new();
        // Most types in a region are sold in the same zones.
        let mut zone_lists = FxHashMap::<&str, Rc<[String]>>::default();
        let clouds: BTreeSet<_> = self.regions.iter().map(|place| &*place.cloud).collect();
        for rows in
            self.table.groups().filter(|rows| rows.iter().any(|row| clouds.contains(&*row.cloud)))
        {
            let has_spot = rows.iter().any(|row| row.purchase == Rate::Spot);
            for row in rows {
                let (model, place) = models
                    .get(&(&*row.cloud, &*row.instance_type))
                    .zip(places.get(&(&*row.cloud, &*row.region)))
                    .ok_or_else(|| damaged("it has an offer of an unknown type or region"))?;
                let price = row.price().map(Rc::new);
                let zones = zone_lists
                    .entry(&*row.zones)
                    .or_insert_with(|| row.zones.split_whitespace().map(str::to_owned).collect());
                for &purchase in &model.ways {
                    let is_priced = match (row.purchase, purchase) {
                        (Rate::Spot, Purchase::Spot) => true,
                        // A reserved node is billed as one on demand.
                        (Rate::OnDemand, Purchase::OnDemand | Purchase::Reservation) => true,
                        (Rate::OnDemand, way) if way != Purchase::Spot || !has_spot => false,
                        _ => continue,
                    };
                    offers.push(Offer {
                        model: Rc::clone(model),
                        place: Rc::clone(place),
                        zones: zones.clone(),
                        purchase,
                        price: if is_priced { price.clone() } else { None },
                    });
                }
            }
        }
        Ok(offers)
    }

    pub fn model(&self, cloud: &str, instance_type: &str) -> Option<&Rc<Model>> {
        self.models
            .iter()
            .find(|model| model.cloud == cloud && model.machine.instance_type == instance_type)
    }

    pub fn regions_of<'c>(&'c self, cloud: &'c str) -> impl Iterator<Item = &'c str> + Clone {
        self.regions.iter().filter(move |row| row.cloud == cloud).map(|row| row.region.as_str())
    }

    pub fn region(&self, cloud: &str, region: &str) -> Option<&Rc<Region>> {
        self.regions.iter().find(|row| row.cloud == cloud && row.region == region)
    }

    /// What one node costs on demand, in the dearest zone of a place.
    pub fn list_price(&self, place: Place, instance_type: &str) -> Option<&Rc<Price>> {
        let offers = self.on_demand.get(instance_type)?.iter().map(|&index| &self.offers[index]);
        let prices = offers
            .filter(|offer| Place::of(offer) == place)
            .filter_map(|offer| offer.price.as_ref());
        prices.max_by_key(|price| price.hourly)
    }

    /// What it costs an hour to send so much a month out of a region.
    pub fn egress(&self, cloud: &str, region: &str, route: Route, monthly_gb: u32) -> Decimal {
        let tiers = |region: &str| -> Vec<&EgressTier> {
            let is_wanted = |tier: &&EgressTier| {
                tier.cloud == cloud && tier.region == region && tier.route == route
            };
            self.egress.iter().filter(is_wanted).collect()
        };
        let tiers = Some(tiers(region))
            .filter(|regional| !regional.is_empty())
            .unwrap_or_else(|| tiers(""));
        let mut left = monthly_gb;
        let mut monthly = Decimal::ZERO;
        for tier in tiers.into_iter().rev() {
            monthly += tier.usd_per_gb * Decimal::from(left.saturating_sub(tier.from_gb));
            left = left.min(tier.from_gb);
        }
        monthly / HOURS_PER_MONTH
    }

    /// The part of the world that a port in this metro reaches.
    pub fn area(&self, metro: &str) -> Option<&str> {
        self.ports.iter().find(|port| port.metro == metro).map(|port| port.area.as_str())
    }

    /// Those that have any offer.
    pub fn zones(&self, cloud: &str, region: &str) -> Vec<String> {
        let is_here = |offer: &&Offer| offer.place.region == region && offer.place.cloud == cloud;
        // Whole racks may stand in a zone of their own, such as a Local Zone, which no link reaches.
        let ordinary = self.offers.iter().filter(|offer| offer.model.family.rack_nodes.is_none());
        let zones = ordinary.filter(is_here).flat_map(|offer| offer.zones.iter());
        zones.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn onramp(&self, cloud: &str, region: &str) -> Option<&Onramp> {
        self.onramps.iter().find(|row| row.cloud == cloud && row.region == region)
    }
}

fn models() -> Result<Vec<Rc<Model>>> {
    fn both<T: DeserializeOwned>(table: &str) -> Result<Vec<(Columns, T)>> {
        Ok(rows(table)?.into_iter().zip(rows(table)?).collect())
    }
    let families = both::<Family>(include_str!("../../../../catalog/families.csv"))?;
    let machines = both::<Machine>(include_str!("../../../../catalog/machines.csv"))?;
    let flops: Vec<Flops> = rows(include_str!("../../../../catalog/flops.csv"))?;
    let model = |(row, machine): &(Columns, Machine)| {
        let (columns, family) = families
            .iter()
            .find(|(other, _)| (&other.cloud, &other.family) == (&row.cloud, &row.family))
            .ok_or_else(|| damaged("it has a type of an unknown family"))?;
        let is_sold = |way: &Purchase| columns.ways.split(' ').any(|name| name == way.name());
        let outranked = machines
            .iter()
            .any(|(other_row, other)| other_row.cloud == row.cloud && outranks(other, machine));
        Ok(Rc::new(Model {
            cloud: row.cloud.clone(),
            machine: machine.clone(),
            family: family.clone(),
            ways: Purchase::ALL.into_iter().filter(is_sold).collect(),
            fabric_gbps: row.fabric_gbps,
            whole_host: !outranked,
            local_nvme: row.local_nvme,
            flops: flops.iter().find(|flop| flop.accelerator == machine.accelerator).cloned(),
        }))
    };
    machines.iter().map(model).collect()
}

fn outranks(other: &Machine, machine: &Machine) -> bool {
    other.gpus > machine.gpus && other.fabric.is_some() && other.accelerator == machine.accelerator
}

fn rows<T: DeserializeOwned>(table: &str) -> Result<Vec<T>> {
    csv::Reader::from_reader(table.as_bytes())
        .into_deserialize()
        .map(|row| row.map_err(damaged))
        .collect()
}

fn damaged(why: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(format!("the catalog is damaged: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn egress_is_charged_tier_by_tier() {
        let catalog = Catalog::built_in().unwrap();
        let monthly = |region, route| {
            (catalog.egress("aws", region, route, 100_000) * HOURS_PER_MONTH).round()
        };
        assert_eq!(monthly("us-east-1", Route::Internet), (900 + 3400 + 3500).into());
        assert_eq!(monthly("us-east-1", Route::BetweenRegions), 2000.into());
        assert_eq!(monthly("ap-northeast-1", Route::BetweenRegions), 9000.into());
    }
}
