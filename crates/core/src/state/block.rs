//! What state says of a `capacity_block`.

use gpuform_api::block::{Block, Fee, Offering, Slot};
use gpuform_api::{Name, Price, Purchase};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockRecord {
    /// None until one has been seen in its cloud.
    pub held: Option<HeldBlock>,
    /// A purchase that is about to be sent, or that may have been. It is saved before the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

/// An account that sells Blocks, and how its nodes are launched into one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seller {
    pub provider: String,
    pub cloud: String,
    pub purchase: Purchase,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldBlock {
    pub seller: Seller,
    #[serde(flatten)]
    pub block: Block,
    /// Whether an apply has saved the resource's arguments since this Block was bought or adopted.
    /// Until then, the arguments in state may be those of an earlier Block.
    pub is_applied: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub seller: Seller,
    /// For an extension, that of the Block that is held.
    pub name: Name,
    pub offering: Offering,
    /// How long the cloud was asked for.
    pub hours: u32,
}

/// A Block as it will be once its order, if it has one, has gone through.
pub struct ExpectedBlock<'r> {
    pub seller: &'r Seller,
    pub name: &'r Name,
    /// None until it has been bought.
    pub id: Option<&'r str>,
    pub slot: Slot,
    pub fee: Option<Fee>,
}

impl BlockRecord {
    pub fn is_being_extended(&self) -> bool {
        let both = self.held.as_ref().zip(self.order.as_ref());
        both.is_some_and(|(held, order)| held.block.name == order.name)
    }

    pub fn without_order(&self) -> Self {
        Self { held: self.held.clone(), order: None }
    }

    /// The Block that is held, unless its payment has failed.
    pub fn paid(&self) -> Option<&HeldBlock> {
        self.held
            .as_ref()
            .filter(|held| !matches!(held.block.payment, gpuform_api::block::Payment::Failed(_)))
    }

    pub fn expected(&self) -> Option<ExpectedBlock<'_>> {
        let held = self.paid().map(|held| ExpectedBlock {
            seller: &held.seller,
            name: &held.block.name,
            id: Some(&held.block.id),
            slot: held.block.slot.clone(),
            fee: held.block.fee.clone(),
        });
        let Some(Order { seller, name, offering, .. }) = &self.order else { return held };
        match held {
            Some(mut extended) if self.is_being_extended() => {
                extended.slot.ends = offering.slot.ends;
                if let Some(fee) = &mut extended.fee {
                    fee.dollars = fee.dollars.saturating_add(offering.fee.dollars);
                }
                Some(extended)
            }
            _ => {
                let fee = Some(offering.fee.clone());
                Some(ExpectedBlock { seller, name, id: None, slot: offering.slot.clone(), fee })
            }
        }
    }
}

impl ExpectedBlock<'_> {
    pub fn hours(&self) -> Decimal {
        Decimal::from(self.slot.length().as_secs()) / Decimal::from(3600)
    }

    /// The fee, spread over each hour of each node.
    pub fn price(&self) -> Option<Price> {
        let Fee { dollars, source, as_of, estimate } = self.fee.clone()?;
        let hourly = dollars.checked_div(self.hours() * Decimal::from(self.slot.nodes))?;
        Some(Price { hourly: hourly.round_dp(6), source, as_of, estimate })
    }
}
