//! The ways to get nodes, and what limits how many: quotas and reservations.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Purchase {
    OnDemand,
    Spot,
    Reservation,
    CapacityBlock,
    FlexStart,
}

impl Purchase {
    pub const ALL: [Self; 5] =
        [Self::OnDemand, Self::Spot, Self::Reservation, Self::CapacityBlock, Self::FlexStart];

    /// As a configuration spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDemand => "on_demand",
            Self::Spot => "spot",
            Self::Reservation => "reservation",
            Self::CapacityBlock => "capacity_block",
            Self::FlexStart => "flex_start",
        }
    }

    /// Whether the catalog is expected to have its prices.
    pub fn has_list_price(self) -> bool {
        matches!(self, Self::OnDemand | Self::Spot)
    }

    /// Whether it draws on capacity that the account holds already.
    pub fn is_reserved(self) -> bool {
        matches!(self, Self::Reservation | Self::CapacityBlock)
    }
}

impl fmt::Display for Purchase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OnDemand => "on demand",
            Self::Spot => "spot",
            Self::Reservation => "reserved",
            Self::CapacityBlock => "Capacity Block",
            Self::FlexStart => "flex-start",
        })
    }
}

/// What it takes to run one type, bought one way.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Terms {
    /// The [occasional](crate::Purpose::Occasional) kinds to search before any of it is made.
    pub kinds: Vec<String>,
    /// Empty if it is not known which quotas count it.
    pub quotas: Vec<QuotaUse>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct QuotaUse {
    pub code: String,
    /// Whether each region has its own, rather than the account one in all.
    pub regional: bool,
    pub per_node: u64,
}

impl QuotaUse {
    pub fn regional(code: &str, per_node: u32) -> Self {
        Self { code: code.to_owned(), regional: true, per_node: per_node.into() }
    }
}

/// Quota codes by region, which is [`GLOBAL`](crate::GLOBAL) for those of the whole account.
pub type QuotaQuery = BTreeMap<String, std::collections::BTreeSet<String>>;

/// By region and code. None means that the account has no such limit.
pub type Quotas = BTreeMap<(String, String), Result<Option<Quota>>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Quota {
    /// What to ask the cloud to raise.
    pub name: String,
    /// A singular noun, such as `vCPU`.
    pub unit: String,
    pub limit: u64,
    pub used: u64,
}

/// A type that its cloud says it could launch in a region at this moment.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Stock {
    pub instance_type: String,
    pub region: String,
}

/// What a launch has to say to draw on a reservation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reserved {
    pub id: String,
    /// The placement group or policy that it was made in.
    pub placement: Option<String>,
    /// It cannot be asked for by name, and goes to any launch that matches it.
    pub is_open: bool,
    /// Nodes in it must say that they end when it does.
    pub is_bound: bool,
}

/// Nodes of one type, in one place, that the account holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    pub reserved: Reserved,
    pub purchase: Purchase,
    pub instance_type: String,
    pub region: String,
    pub zone: Option<String>,
    pub nodes: u32,
    pub free: u32,
    pub starts: Option<Timestamp>,
    pub ends: Option<Timestamp>,
    /// Why nothing can be launched in it, such as `is cancelled`.
    pub problem: Option<String>,
}

impl Reservation {
    /// The `problem` of one that is sound, and has not started.
    pub const SCHEDULED: &str = "is scheduled";
}

/// How to tell a provider's reservations from others', and where to look for one.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ReservationIds {
    pub prefix: String,
    /// What to give, in words that follow "give".
    pub explanation: String,
    /// Whether one has to be looked for region by region.
    pub regional: bool,
}
