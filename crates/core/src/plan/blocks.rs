//! The fleet's own Capacity Blocks, as the pools that list them see them.

use std::collections::BTreeMap;
use std::rc::Rc;

use gpuform_api::{Price, Reservation};
use gpuform_lang::address::Address;

use super::Inputs;
use crate::resource::block_address;
use crate::state::BlockRecord;

pub struct OwnBlock {
    pub provider: String,
    /// With every node free. Until the Block is bought, its address stands for its id.
    pub reservation: Rc<Reservation>,
    pub is_bought: bool,
    pub is_being_extended: bool,
    /// Of one node.
    pub price: Option<Price>,
}

#[derive(Default)]
pub struct OwnBlocks(BTreeMap<Address, OwnBlock>);

impl OwnBlocks {
    /// Those that state has. A plan then notes what it decides for each.
    pub fn recorded(inputs: Inputs) -> Self {
        let mut all = Self::default();
        for record in inputs.state.records.values() {
            if let Some(block) = record.body.block() {
                all.note(inputs, &record.address, &block.without_order());
            }
        }
        all
    }

    pub fn note(&mut self, inputs: Inputs, address: &Address, record: &BlockRecord) {
        self.0.remove(address);
        let Some(block) = record.expected() else { return };
        let Some(market) = inputs.providers.market(&block.seller.provider) else { return };
        let reservation = Reservation {
            reserved: market.reserved(&block.id.map_or(address.to_string(), str::to_owned)),
            purchase: block.seller.purchase,
            instance_type: block.slot.instance_type.clone(),
            region: block.slot.region.clone(),
            zone: Some(block.slot.zone.clone()),
            nodes: block.slot.nodes,
            free: block.slot.nodes,
            starts: Some(block.slot.starts),
            ends: Some(block.slot.ends),
            problem: None,
        };
        let own = OwnBlock {
            provider: block.seller.provider.clone(),
            reservation: Rc::new(reservation),
            is_bought: block.id.is_some(),
            is_being_extended: record.is_being_extended(),
            price: block.price(),
        };
        self.0.insert(address.clone(), own);
    }

    pub fn with_id(&self, id: &str) -> Option<&OwnBlock> {
        self.0.values().find(|own| own.reservation.reserved.id == id)
    }

    /// Puts its id in the place of each Block's address, where it has one.
    pub fn resolve(&self, reservations: &mut [String]) {
        for reservation in reservations {
            if let Some(own) = block_address(reservation).and_then(|address| self.0.get(&address)) {
                reservation.clone_from(&own.reservation.reserved.id);
            }
        }
    }
}
