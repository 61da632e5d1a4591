//! The arguments of a `capacity_block`, and how a pool names one.

use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::{Type, Value};
use rust_decimal::Decimal;

use super::BLOCK;
use super::argument::{Argument, Choices, Required, arguments};
use super::network::{Cloud, Region};
use super::pool::{Accelerator, InstanceType};
use super::quantity::Period;
use super::running::Moment;
use crate::catalog::Catalog;

arguments! {
    /// GPUs that are [bought ahead](capacity.md#blocks) for fixed dates: an AWS Capacity Block, or a
    /// Google Cloud reservation in calendar mode. Apply buys the cheapest that fits, and cannot undo
    /// that. Once it is paid for, only `duration` and `max_cost` may change, unless `-replace` buys
    /// another. A pool uses it by listing it in `reservations`.
    ///
    /// Besides its arguments, it exports `address`, `id` (unknown until it is bought), `cloud`,
    /// `region`, `zone`, `instance_type`, `nodes`, `starts_at`, `ends_at` and `fee`.
    pub struct CapacityBlock {
        /// The GPU model, such as `"H100"`, or a list of acceptable models.
        pub accelerator: Required<Choices<Accelerator>>,
        /// The number of GPUs, which is rounded up to whole nodes.
        pub gpus: u32,
        /// How long it lasts, such as `"7d"`. AWS sells 1 to 14 whole days, or whole weeks up to 182
        /// days, and Google sells 1 to 90 days. On AWS, a longer duration buys an extension.
        pub duration: Period,
        /// The most that it may cost in all, in US dollars, with its extensions.
        pub max_cost: Decimal,
        /// The earliest time at which it may start, such as `"2027-03-01T00:00:00Z"`. By default,
        /// it may start at once.
        pub start_after: Option<Moment>,
        /// The latest time at which it may start. By default, it may start as far ahead as its cloud
        /// sells, which is about eight weeks.
        pub start_before: Option<Moment>,
        /// Allows only these instance types. By default, it has the largest nodes of each model.
        pub instance_types: Choices<InstanceType>,
        /// Allows only these clouds. The default is every cloud that has a `provider` block.
        pub clouds: Choices<Cloud>,
        /// Allows only these regions. By default, any region is allowed.
        pub regions: Choices<Region>,
    }
}

/// The address of the `capacity_block` that stands in a pool's `reservations`, or in a plan for an
/// id that is not known yet. None for a cloud's own id.
pub fn block_address(reservation: &str) -> Option<Address> {
    if !reservation.contains(BLOCK) {
        return None;
    }
    reservation.parse().ok().filter(|address: &Address| address.kind() == BLOCK)
}

/// Each is a cloud's id, or the address of a `capacity_block`.
#[derive(Default)]
pub struct Reservations(pub Vec<String>);

impl Argument for Reservations {
    fn ty() -> Type {
        Type::Any
    }

    fn schema() -> serde_json::Value {
        Choices::<String>::schema()
    }

    fn parse(value: &Value, catalog: &Catalog) -> Result<Self> {
        let items = value.items().unwrap_or(std::slice::from_ref(value));
        if items.iter().any(|item| item.entries().is_some()) {
            return Err(Diagnostic::error("each must be a reservation's id, or a capacity_block"));
        }
        Choices::parse(value, catalog).map(|ids| Self(ids.0))
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }

    /// A Block counts only for its address, since its id may be unknown.
    fn canonical(value: &Value) -> Value {
        let named = |item: &Value| {
            let address =
                item.get("address").filter(|text| text.as_str().and_then(block_address).is_some());
            address.unwrap_or(item).clone().marked(item.sensitive)
        };
        match value.items() {
            Some(items) => Value::tuple(items.iter().map(named)),
            None => named(value),
        }
    }
}
