//! A node group, as a report shows it.

use super::report::{Money, Placement, PriceSource};
use crate::state::Group;

impl Placement {
    pub fn of(group: &Group) -> Self {
        Self::sized(group, group.nodes.len())
    }

    /// Whether it is in this reservation. A Block that was still to be bought is named by its
    /// address, and stands for whichever id it has been given since.
    pub fn stands_for(&self, reservation: Option<&String>) -> bool {
        let is_unbought =
            self.reservation.as_deref().and_then(crate::resource::block_address).is_some();
        self.reservation.as_ref() == reservation || (is_unbought && reservation.is_some())
    }

    /// As the group would be with so many nodes.
    pub fn sized(group: &Group, nodes: usize) -> Self {
        Self {
            provider: group.location.provider.clone(),
            cloud: group.location.cloud.clone(),
            region: group.location.network.region.clone(),
            zone: group.zone.clone(),
            country: group.country.clone(),
            instance_type: group.machine.instance_type.clone(),
            accelerator: group.machine.accelerator.clone(),
            nodes,
            gpus: group.gpus_in(nodes),
            mig_slices: group.slices_in(nodes),
            fabric: group.fabric_in_use().map(|fabric| fabric.to_string()),
            image: group.image.clone(),
            purchase: group.purchase,
            reservation: group.reservation.as_ref().map(|reserved| reserved.id.clone()),
            disk_encryption_key: group.disk_key.clone(),
            role: group.role,
            hourly_cost: group.cost_of(nodes).map(Money::from),
            price: group.price.as_ref().map(PriceSource::of),
        }
    }
}
