//! Blocks that are on sale, and those that clients have bought.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::reservation::Reservation;
use crate::scenario::Cloud;
use crate::world::{Item, World};

pub const KIND: &str = "capacity_block";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    pub cloud: Cloud,
    pub region: String,
    pub zone: String,
    pub instance_type: String,
    pub nodes: usize,
    pub starts: Timestamp,
    pub ends: Timestamp,
    /// Google's API does not state it.
    #[serde(default)]
    pub fee: f64,
    #[serde(default)]
    pub payment_fails: bool,
    #[serde(default)]
    pub cannot_be_extended: bool,
}

/// A bought Block, as its item's body has it.
#[derive(Serialize, Deserialize)]
pub struct Bought {
    pub terms: Block,
    pub extensions: Vec<Extension>,
    pub offering: String,
    pub at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Extension {
    pub starts: Timestamp,
    pub ends: Timestamp,
    pub fee: f64,
}

/// Where a sample of any size and length is on sale if the scenario lists no Blocks, with its
/// price for an hour of one node and how many days ahead it starts.
const SAMPLES: [(Cloud, &str, &str, &str, f64, i64); 3] = [
    (Cloud::Aws, "us-east-1", "use1-az4", "p5.48xlarge", 35.0, 1),
    (Cloud::Aws, "us-east-2", "use2-az1", "p5.48xlarge", 31.25, 2),
    (Cloud::Gcp, "us-central1", "us-central1-a", "a3-highgpu-8g", 0.0, 6),
];

impl Block {
    pub fn hours(&self) -> i64 {
        self.ends.duration_since(self.starts).as_hours()
    }

    /// It has all of the terms, so that an offering whose terms have changed is another offering.
    pub fn offering_id(&self) -> String {
        let terms = serde_json::json!(self).to_string();
        let sum =
            terms.bytes().fold(7u64, |sum, byte| sum.wrapping_mul(131).wrapping_add(byte.into()));
        format!("cbo-{sum:016x}")
    }
}

impl Bought {
    pub fn of(item: &Item) -> Option<Self> {
        serde_json::from_value(item.body.clone()).ok()
    }

    pub fn ends(&self) -> Timestamp {
        self.extensions.last().map_or(self.terms.ends, |extension| extension.ends)
    }
}

fn samples(world: &World, nodes: usize, hours: i64) -> Vec<Block> {
    let midnight = world.calendar().as_second() / 86_400 * 86_400;
    let sample = |(cloud, region, zone, instance_type, hourly, days): (
        Cloud,
        &str,
        &str,
        &str,
        f64,
        i64,
    )| {
        let starts = Timestamp::from_second(midnight + days * 86_400 + 41_400).ok()?;
        Some(Block {
            cloud,
            region: region.to_owned(),
            zone: zone.to_owned(),
            instance_type: instance_type.to_owned(),
            nodes,
            starts,
            ends: starts.checked_add(SignedDuration::from_hours(hours)).ok()?,
            fee: hourly * nodes as f64 * hours as f64,
            payment_fails: false,
            cannot_be_extended: false,
        })
    };
    SAMPLES.into_iter().filter_map(sample).collect()
}

/// What is on sale in the call's region, with at least so many nodes and hours. An offering can be
/// bought once, and a sample as often as anyone likes.
pub fn on_sale(call: &Call, nodes: usize, hours: i64) -> Vec<Block> {
    let world = &*call.world;
    let mut all = match &call.scenario.blocks {
        Some(listed) => {
            let sold: Vec<String> =
                world.of_kind(KIND).filter_map(Bought::of).map(|bought| bought.offering).collect();
            listed.iter().filter(|block| !sold.contains(&block.offering_id())).cloned().collect()
        }
        None => samples(world, nodes, hours),
    };
    all.retain(|block| {
        block.cloud == call.target.cloud
            && Some(&block.region) == call.target.region.as_ref()
            && block.nodes >= nodes
            && block.hours() + 1 >= hours
            && block.ends > world.calendar()
    });
    all
}

pub fn body(world: &World, terms: Block) -> serde_json::Value {
    let offering = terms.offering_id();
    serde_json::json!(Bought { terms, extensions: Vec::new(), offering, at: world.calendar() })
}

/// The reservation that nodes are launched into, for a Block that has been paid for.
pub fn reservation(item: &Item) -> Option<Reservation> {
    let bought = Bought::of(item)?;
    let terms = &bought.terms;
    (!terms.payment_fails).then(|| Reservation {
        id: item.id.rsplit('/').next().unwrap_or_default().to_owned(),
        cloud: terms.cloud,
        region: terms.region.clone(),
        zone: Some(terms.zone.clone()),
        instance_type: terms.instance_type.clone(),
        nodes: terms.nodes,
        capacity_block: true,
        starts: Some(terms.starts),
        ends: Some(bought.ends()),
    })
}

/// Takes away the nodes of the Blocks that have ended. EC2 begins to do so half an hour early.
pub fn end_nodes(world: &mut World, listed: &[Reservation]) {
    let bought: Vec<Reservation> = world.of_kind(KIND).filter_map(reservation).collect();
    let mut ended = Vec::new();
    for block in bought.iter().chain(listed).filter(|found| found.capacity_block) {
        let lead = SignedDuration::from_mins(if block.cloud == Cloud::Aws { 30 } else { 0 });
        if block.ends.is_some_and(|ends| world.calendar() + lead >= ends) {
            ended.extend(block.nodes_in(world).map(|node| node.id.clone()));
        }
    }
    for id in ended {
        world.remove(&id);
    }
}
