//! Capacity Blocks: those on sale, and a plan's purchase of one.

use gpuform_api::block::Slot;
use gpuform_core::kinds::block::market::{OnSale, describe};
use gpuform_core::plan::report::{BlockPurchase, Money, PlannedMove, PriceSource};
use gpuform_core::text::{date, rough_duration};
use rust_decimal::Decimal;
use serde::Serialize;

use super::{dollars, escape_controls, table};

/// A row of `offers --blocks -json`.
#[derive(Serialize)]
pub struct BlockRow<'b> {
    offering: &'b str,
    provider: &'b str,
    cloud: &'b str,
    #[serde(flatten)]
    slot: &'b Slot,
    accelerator: &'b str,
    gpus: u32,
    fee: Money,
    gpu_hourly_cost: Option<Money>,
    price: PriceSource,
}

impl<'b> BlockRow<'b> {
    pub fn of(found: &'b OnSale) -> Self {
        let slot = &found.offering.slot;
        let fee = &found.offering.fee;
        let gpu_minutes = Decimal::from(found.gpus) * Decimal::from(slot.length().as_mins());
        let each = fee.dollars.saturating_mul(60.into()).checked_div(gpu_minutes);
        Self {
            offering: &found.offering.id,
            provider: &found.seller.provider,
            cloud: &found.seller.cloud,
            slot,
            accelerator: &found.accelerator,
            gpus: found.gpus,
            fee: fee.dollars.into(),
            gpu_hourly_cost: each.map(Money::from),
            price: PriceSource::of_fee(fee),
        }
    }
}

pub fn on_sale(all: &[BlockRow]) -> String {
    let mut rows =
        vec![["FEE", "GPU-HOUR", "GPUS", "TYPE", "PLACE", "STARTS", "LASTS"].map(str::to_owned)];
    for row in all {
        let about = if row.price.estimate { "~" } else { "" };
        rows.push([
            format!("{about}{}", dollars(row.fee.0)),
            row.gpu_hourly_cost.map(|each| dollars(each.0)).unwrap_or_default(),
            format!("{} x {}", row.gpus, row.accelerator),
            row.slot.instance_type.clone(),
            format!("{} {} {}", row.cloud, row.slot.region, row.slot.zone),
            date(row.slot.starts).to_string(),
            rough_duration(row.slot.length().as_secs().unsigned_abs()),
        ]);
    }
    let mut lines = table(&rows, &[0, 1]);
    if let Some(row) = all.iter().find(|row| row.price.estimate) {
        lines.push(format!(
            "\nA fee with ~ is an estimate from the list price of {}: its cloud states none.",
            row.price.as_of
        ));
    }
    escape_controls(&(lines.join("\n") + "\n"))
}

fn fee(purchase: &BlockPurchase) -> String {
    let fee = dollars(purchase.fee.0);
    if purchase.price.estimate {
        format!(
            "about {fee}, by the list price of {}, since its cloud states no fee",
            purchase.price.as_of
        )
    } else {
        fee
    }
}

pub fn purchase(purchase: &BlockPurchase) -> Vec<String> {
    let what = if purchase.extension { "an extension: " } else { "" };
    let lines = [
        format!("{what}{}", describe(&purchase.cloud, &purchase.slot)),
        format!("offering {}, for {}", purchase.offering, fee(purchase)),
    ];
    lines.iter().map(|line| escape_controls(line)).collect()
}

pub fn caution(purchase: &BlockPurchase) -> String {
    let what = if purchase.extension { "an extension of its Block" } else { "a Block" };
    let slot = describe(&purchase.cloud, &purchase.slot);
    format!("buys {what}, {slot}, for {}, which is not refunded", fee(purchase))
}

pub fn planned_move(planned: &PlannedMove) -> String {
    let text = format!(
        "from {}, `reconcile` moves it to {}, and then drains and releases its other nodes",
        date(planned.at),
        planned.placement.describe(),
    );
    escape_controls(&text)
}
