//! What planning needs to know about the world, and has been told so far.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpuform_api::block::{Block, BlockQuery, Offering};
use gpuform_api::inspect::{Access, Offerings};
use gpuform_api::link::{Survey, SurveyQuery};
use gpuform_api::storage::StorageLookup;
use gpuform_api::{
    Error, ErrorKind, Found, GLOBAL, ImageQuery, Lookup, Object, ObjectId, Observed, Price, Quota,
    Reservation, Result, Stock, Tags,
};

use gpuform_api::cluster::FoundCluster;
use gpuform_api::dns::Zone;

use super::additions;
use super::report::Placement;
use crate::cloud::ListKey;
use crate::cloud::claims::{Claim, Holder};
use crate::resource::Method;

/// In the order that they are answered: the later kinds may turn out not to be needed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Account(String),
    /// The regions that a provider's account may use.
    Access(String),
    List(ListKey),
    /// Of a provider, the networks in a region that have these tags.
    Tagged(String, String, Tags),
    Find(String, Lookup),
    Survey(String, SurveyQuery),
    FindStorage(String, StorageLookup),
    /// Of a provider: the cluster in a region, with a name.
    Cluster(String, String, String),
    /// Of a provider: the zone with this domain or id.
    DnsZone(String, String),
    DnsHolder(String, Claim),
    Reservation(Allowance),
    /// The Blocks that the fleet has bought, of a provider and in a region.
    Blocks(String, String),
    BlockOfferings(String, BlockSearch),
    Stock(String),
    Quota(Allowance),
    /// A quota of networks, addresses or disks, which is asked about only once a pool has a place.
    ObjectQuota(Allowance),
    /// Of a provider, in a region.
    Offerings(String, String),
    Image(String, ImageQuery),
    Quote(Quotable),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockSearch {
    New(BlockQuery),
    Extension { block: Block, hours: u32 },
}

impl BlockSearch {
    pub async fn ask(
        &self,
        market: &dyn gpuform_api::block::BlockMarket,
    ) -> gpuform_api::Result<Vec<Offering>> {
        match self {
            Self::New(query) => market.offerings(query).await,
            Self::Extension { block, hours } => market.extensions(block, *hours).await,
        }
    }
}

/// A reservation or a quota of one account.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Allowance {
    pub provider: String,
    pub region: String,
    pub id: String,
}

impl Allowance {
    pub fn new(provider: &str, region: &str, id: &str) -> Self {
        Self { provider: provider.to_owned(), region: region.to_owned(), id: id.to_owned() }
    }
}

/// An object to be priced, which is told from others by its id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quotable(pub Box<Object>);

impl Ord for Quotable {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.id.cmp(&other.0.id)
    }
}

impl PartialOrd for Quotable {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Default)]
pub struct Facts {
    pub accounts: BTreeMap<String, Result<String>>,
    pub access: BTreeMap<String, Access>,
    pub lists: BTreeMap<ListKey, Result<Rc<[Observed]>>>,
    /// The listings of additions that the cloud refused to give. For each, `lists` holds the objects
    /// that state records instead.
    pub unread: BTreeMap<ListKey, Error>,
    pub offerings: BTreeMap<(String, String), Result<Offerings>>,
    pub found: BTreeMap<(String, Lookup), Result<Option<Found>>>,
    pub tagged: BTreeMap<(String, String, Tags), Result<Vec<String>>>,
    pub surveys: BTreeMap<(String, SurveyQuery), Result<Survey>>,
    pub found_storage: BTreeMap<(String, StorageLookup), Result<Option<Observed>>>,
    pub clusters: BTreeMap<(String, String, String), Result<Option<FoundCluster>>>,
    pub dns_zones: BTreeMap<(String, String), Result<Option<Zone>>>,
    pub dns_holders: BTreeMap<(String, Claim), Result<Holder>>,
    pub reservations: BTreeMap<Allowance, Result<Vec<Rc<Reservation>>>>,
    pub blocks: BTreeMap<(String, String), Result<Vec<Block>>>,
    pub block_offerings: BTreeMap<(String, BlockSearch), Result<Vec<Offering>>>,
    /// By provider. It only breaks ties, so one that cannot be read is empty.
    pub stock: BTreeMap<String, BTreeSet<Stock>>,
    pub quotas: BTreeMap<Allowance, Result<Option<Quota>>>,
    pub images: BTreeMap<(String, ImageQuery), Result<String>>,
    pub quotes: BTreeMap<ObjectId, Result<Price>>,
    /// When a saved plan is being applied: the places that it listed, by address.
    pub reviewed: Option<BTreeMap<String, Vec<Placement>>>,

    pub reviewed_methods: BTreeMap<String, Method>,
    /// The partner that was chosen for a link, where several were asked.
    pub reviewed_partners: BTreeMap<String, String>,
    pub reviewed_additions: Option<additions::Reviewed>,
}

impl Facts {
    pub fn listed_blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values().flatten().flatten()
    }

    pub fn has_stock(&self, provider: &str, instance_type: &str, region: &str) -> bool {
        let mut all = self.stock.get(provider).into_iter().flatten();
        all.any(|stock| stock.instance_type == instance_type && stock.region == region)
    }

    /// Whether a region has answered a question about quota by saying that the account may not use it.
    pub fn is_barred(&self, provider: &str, region: &str) -> bool {
        let from_here = self.quotas.range(Allowance::new(provider, region, "")..);
        let mut here =
            from_here.take_while(|(key, _)| key.provider == provider && key.region == region);
        here.any(|(_, answer)| {
            answer.as_ref().is_err_and(|error| error.kind == ErrorKind::NotOffered)
        })
    }

    /// None unless the cloud has said.
    pub fn offerings(&self, provider: &str, region: &str) -> Option<&Offerings> {
        self.offerings.get(&(provider.to_owned(), region.to_owned()))?.as_ref().ok()
    }

    /// Whether the cloud has said that the account may not use a region.
    pub fn is_closed(&self, provider: &str, region: &str) -> bool {
        let Some(access) = self.access.get(provider) else { return false };
        let Ok(regions) = &access.regions else { return false };
        region != GLOBAL && !regions.is_empty() && !regions.contains(region)
    }

    /// For after a change. A place that was silent is not waited for again.
    pub fn forget_answers(&mut self) {
        self.lists.retain(|_, answer| answer.is_err());
        self.reservations.clear();
        self.quotas.clear();
    }
}
