//! The lines of a bill for the fleet's own Capacity Blocks, which are billed whole.

use gpuform_api::HOURS_PER_MONTH;
use jiff::Timestamp;
use rust_decimal::Decimal;

use super::Line;
use crate::plan::report::PriceSource;
use crate::planner::estimate::Billable;
use crate::state::{BlockRecord, ExpectedBlock, RecordBody};
use crate::text::date;

pub const BLOCK: &str = "Capacity Block";

fn block_of(billable: &Billable) -> Option<ExpectedBlock<'_>> {
    billable.body.as_ref().and_then(RecordBody::block).and_then(BlockRecord::expected)
}

/// The resource whose fee pays for the nodes in a reservation.
pub fn payer<'b>(all: &'b [Billable], reservation: &str) -> Option<&'b Billable> {
    all.iter().find(|billable| {
        block_of(billable).is_some_and(|block| {
            block.id.map_or(billable.address.to_string() == reservation, |id| id == reservation)
        })
    })
}

/// A Block's fee or, if it lasts longer than a month, a month's share of that. None once it has ended.
pub fn line(billable: &Billable, now: Timestamp) -> Option<Line> {
    let block = block_of(billable).filter(|block| block.slot.ends > now)?;
    let slot = &block.slot;
    let share = (HOURS_PER_MONTH / block.hours().max(Decimal::ONE)).min(Decimal::ONE);
    Some(Line {
        resource: billable.address.to_string(),
        cloud: block.seller.cloud.clone(),
        region: slot.region.clone(),
        item: BLOCK.to_owned(),
        detail: format!(
            "{} x {}, {} to {}",
            slot.nodes,
            slot.instance_type,
            date(slot.starts),
            date(slot.ends)
        ),
        monthly_cost: block.fee.as_ref().map(|fee| fee.dollars.saturating_mul(share).into()),
        price: block.price().as_ref().map(PriceSource::of),
        tags: Default::default(),
    })
}
