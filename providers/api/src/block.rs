//! Capacity that is bought ahead for fixed dates: AWS's Capacity Blocks, and Google's reservations
//! in calendar mode. The plugin protocol does not carry these calls.

use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Fleet, Machine, Name, Progress, Purchase, Reserved, Result, Tags};

#[async_trait::async_trait]
pub trait BlockMarket: Send + Sync {
    /// How nodes of this type are launched into a Block. None if no Block has them. Does no I/O.
    fn purchase_for(&self, machine: &Machine) -> Option<Purchase>;

    /// What a launch has to say to draw on the Block with this id. Does no I/O.
    fn reserved(&self, id: &str) -> Reserved;

    /// Whether [`Self::blocks`] takes a region. Otherwise it is given [`GLOBAL`](crate::GLOBAL).
    fn lists_by_region(&self) -> bool;

    /// What is on sale. The answer may have offerings that do not quite meet the query.
    async fn offerings(&self, query: &BlockQuery) -> Result<Vec<Offering>>;

    /// Every Block that this fleet has bought, and that the cloud still lists.
    async fn blocks(&self, region: &str, fleet: &Fleet) -> Result<Vec<Block>>;

    /// Buys a Block, which [`Self::blocks`] then gives under `name`. This cannot be undone. After a
    /// transient error it may or may not have been bought, and calling again may buy a second.
    async fn buy(&self, offering: &Offering, name: &Name, tags: &Tags) -> Result<Progress>;

    /// The ways to make a Block last `hours` longer. Each slot has only the added time.
    async fn extensions(&self, _block: &Block, _hours: u32) -> Result<Vec<Offering>> {
        Err(Error::invalid("its cloud does not extend one"))
    }

    /// As [`Self::buy`], for an offering from [`Self::extensions`].
    async fn extend(&self, _block: &Block, _offering: &Offering) -> Result<Progress> {
        Err(Error::invalid("its cloud does not extend one"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockQuery {
    pub region: String,
    pub instance_type: String,
    pub nodes: u32,
    pub hours: u32,
    pub start_after: Option<Timestamp>,
    pub start_before: Option<Timestamp>,
}

/// So many nodes of one type, in one zone, from one time to another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub nodes: u32,
    pub starts: Timestamp,
    pub ends: Timestamp,
}

impl Slot {
    pub fn length(&self) -> SignedDuration {
        self.ends.duration_since(self.starts)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fee {
    pub dollars: Decimal,
    pub source: String,
    pub as_of: String,
    /// The cloud does not state a fee, and this is worked out from a list price.
    pub estimate: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offering {
    pub id: String,
    pub slot: Slot,
    pub fee: Fee,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Block {
    pub name: Name,
    /// The id of the reservation that its nodes are launched into.
    pub id: String,
    /// With every extension that has not failed.
    pub slot: Slot,
    /// With those extensions' fees. None if the cloud no longer says.
    pub fee: Option<Fee>,
    pub payment: Payment,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payment {
    /// The cloud is still approving the Block, or its last extension.
    Pending,
    Accepted,
    /// It was declined or cancelled, and holds nothing. The text is the cloud's word for that.
    Failed(String),
}
