//! The Blocks that a walk may buy, and the clock that they go by.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::checks::{Checked, Transition, require};
use super::output::Plan;
use super::places::{self, Class, RESERVED_NODES, Region};

/// One region of each cloud that sells Blocks.
pub const REGIONS: [&str; 2] = ["us-east-1", "us-central1"];
const DAYS: i64 = 2;

/// How far the clock has been moved. Every Block of a walk has the same dates.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Before,
    Running,
    /// It is time to drain, and the cloud has not taken the nodes yet.
    Closing,
    Ended,
}

pub struct Calendar {
    began: Timestamp,
    pub phase: Phase,
}

impl Default for Calendar {
    fn default() -> Self {
        let began = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        Self { began, phase: Phase::Before }
    }
}

impl Phase {
    /// How long after the walk began.
    fn offset(self) -> SignedDuration {
        let starts = SignedDuration::from_hours(5 * 24);
        let ends = starts + SignedDuration::from_hours(DAYS * 24);
        match self {
            Self::Before => SignedDuration::ZERO,
            Self::Running => starts,
            Self::Closing => ends - SignedDuration::from_mins(44),
            Self::Ended => ends,
        }
    }
}

impl Calendar {
    /// The sandbox's event that moves its clock on to `phase`. None if it is there already.
    pub fn advance(&mut self, phase: Phase) -> Option<Value> {
        if phase <= self.phase {
            return None;
        }
        let wait = phase.offset() - self.phase.offset();
        self.phase = phase;
        Some(json!({ "wait": wait.as_secs() }))
    }

    /// There are two in each region, so that a second purchase would not be refused.
    pub fn offerings(&self) -> Vec<Value> {
        let mut all = Vec::new();
        for region in REGIONS.map(places::region) {
            for fee in [3000, 3100] {
                all.push(json!({
                    "cloud": region.cloud,
                    "region": region.name,
                    "zone": region.main_zone,
                    "instance_type": places::machine(region.cloud, Class::Large).instance_type,
                    "nodes": RESERVED_NODES,
                    "starts": self.began + Phase::Running.offset(),
                    "ends": self.began + Phase::Ended.offset(),
                    "fee": fee,
                }));
            }
        }
        all
    }
}

/// The arguments of the region's `capacity_block`, which is named after its cloud.
pub fn arguments(region: &Region) -> Vec<String> {
    let machine = places::machine(region.cloud, Class::Large);
    vec![
        format!("accelerator = \"{}\"", machine.accelerator),
        format!("instance_types = \"{}\"", machine.instance_type),
        format!("gpus = {}", 8 * RESERVED_NODES),
        format!("duration = \"{DAYS}d\""),
        format!("regions = \"{}\"", region.name),
        "max_cost = 10000".to_owned(),
    ]
}

/// `reconcile` has no plan, and so may buy nothing.
pub fn only_shown_blocks_were_bought(transition: &Transition, plan: Option<&Plan>) -> Checked {
    let Transition { before, after } = transition;
    for block in after.without(before).filter(|object| object.is_block()) {
        let is_shown = plan.is_some_and(|plan| plan.cost.upfront > 0.0);
        require(is_shown, "no Block is bought unless the plan showed it", || block.to_string())?;
        let of_its_cloud =
            after.objects.iter().filter(|other| other.is_block() && other.cloud == block.cloud);
        require(of_its_cloud.count() == 1, "a Block is bought once", || block.to_string())?;
    }
    Ok(())
}
