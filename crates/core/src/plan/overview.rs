//! What the text of a plan shows that its JSON does not: long lists folded into a few lines, and
//! each resource's part of the worst case.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::report::Money;

/// Each map is by address. All are empty in a plan that an earlier release saved.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    /// By the hour. None if something that may run has no price.
    pub worst_cases: BTreeMap<String, Option<Money>>,
    pub drift: BTreeMap<String, Vec<String>>,
    /// The objects that hold data and are deleted.
    pub data_deleted: BTreeMap<String, Vec<String>>,
    /// Only with `--explain`.
    pub losers: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub monthly_extras: Option<BTreeMap<String, MonthlyExtras>>,
}

/// One resource's part of the monthly bill that is in no hourly total, in US dollars.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct MonthlyExtras {
    pub expected: rust_decimal::Decimal,
    pub more_at_worst: rust_decimal::Decimal,
}
