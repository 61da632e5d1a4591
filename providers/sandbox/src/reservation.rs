//! Capacity that every account holds. A scenario gives it, or a client has bought it as a Block.

use jiff::Timestamp;
use serde::Deserialize;

use crate::scenario::Cloud;
use crate::world::{Item, World};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// On Azure and Google Cloud, the last part of it.
    pub id: String,
    pub cloud: Cloud,
    pub region: String,
    #[serde(default)]
    pub zone: Option<String>,
    pub instance_type: String,
    pub nodes: usize,
    #[serde(default)]
    pub capacity_block: bool,
    #[serde(default)]
    pub starts: Option<Timestamp>,
    #[serde(default)]
    pub ends: Option<Timestamp>,
}

/// What there is when a scenario does not say, so that the examples run.
pub fn samples() -> Vec<Reservation> {
    let sample = |id: &str, cloud, region: &str, zone: &str, instance_type: &str| Reservation {
        id: id.to_owned(),
        cloud,
        region: region.to_owned(),
        zone: Some(zone.to_owned()),
        instance_type: instance_type.to_owned(),
        nodes: 4,
        ..Reservation::default()
    };
    vec![
        sample("cr-0123456789abcdef0", Cloud::Aws, "us-east-1", "use1-az4", "p5.48xlarge"),
        Reservation {
            capacity_block: true,
            ..sample("cr-0b10c0b10c0b10c00", Cloud::Aws, "us-east-2", "use2-az1", "p5en.48xlarge")
        },
        sample("sample", Cloud::Azure, "eastus", "1", "Standard_NC24ads_A100_v4"),
        sample("sample", Cloud::Gcp, "us-central1", "us-central1-b", "a3-ultragpu-8g"),
    ]
}

impl Reservation {
    pub fn nodes_in<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Item> {
        world.live().filter(|item| {
            let node = item.node.as_ref().filter(|node| !node.failed && item.cloud == self.cloud);
            node.is_some_and(|node| node.reservation.as_ref() == Some(&self.id))
        })
    }

    pub fn free(&self, world: &World) -> usize {
        self.nodes.saturating_sub(self.nodes_in(world).count())
    }

    /// The word for its time, from those for not yet, now and no longer.
    pub fn state<'a>(&self, world: &World, words: [&'a str; 3]) -> &'a str {
        let now = world.calendar();
        match (self.starts, self.ends) {
            (Some(starts), _) if starts > now => words[0],
            (_, Some(ends)) if ends <= now => words[2],
            _ => words[1],
        }
    }

    pub fn is_active(&self, world: &World) -> bool {
        !self.state(world, ["", "active", ""]).is_empty()
    }
}
