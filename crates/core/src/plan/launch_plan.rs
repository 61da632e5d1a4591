//! Every place where a pool may be built, in the order that apply tries them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use gpuform_api::{Name, Object, ObjectId};
use rust_decimal::Decimal;

use crate::place::Affinity;
use crate::plan::ResourceIndex;
use crate::state::{Group, NodeRecord};

/// Empty for anything but a pool.
#[derive(Default)]
pub struct LaunchPlan {
    /// They are launched one after another.
    pub shards: Vec<ShardPlan>,
    /// How long to keep going through the launch options.
    pub wait: Duration,
    /// Whether it is left to `reconcile` if every place refuses.
    pub queues: bool,
    /// The most that its nodes may cost together.
    pub ceiling: Option<Decimal>,
    /// Numbers that no new node may take.
    pub reserved_numbers: BTreeSet<u32>,
    /// Whether `strategy = "burst"` is worth suggesting.
    pub may_burst: bool,
}

/// The part of a pool that goes in one place or, if it overflows, in as many as it takes.
pub struct ShardPlan {
    pub gpus: u64,
    /// With fewer GPUs than this, it has failed.
    pub least: u64,
    pub overflows: bool,
    pub affinities: Vec<(Affinity, ShardId)>,
    pub options: Vec<LaunchOption>,
    /// The cheapest place that would do, and that is not among `options`.
    pub left_out: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShardId {
    pub resource: ResourceIndex,
    pub shard: usize,
}

pub struct LaunchOption {
    /// With the nodes that it has, and a vacant name for each that the plan expects to add.
    pub group: Group,
    /// Whether it is where the plan expects the pool to be, rather than a fallback.
    pub is_first: bool,
    /// Set for a fallback that is listed only to cover its region. It holds the objects that describe
    /// the nodes, which are all that a plan shows. `objects` is then empty unless the plan is about
    /// to be applied.
    pub brief: Option<Vec<Rc<Object>>>,
    /// What it was ranked by. Options that are equal in this may be tried in any order.
    pub rank_cost: crate::place::solve::Cost,
    /// The start of its reservation, if that is still to come.
    pub opens_at: Option<jiff::Timestamp>,
    /// The most nodes that may be added to it.
    pub most: usize,
    /// Its place among the groups of its shard that have nodes already.
    pub running_rank: Option<usize>,
    pub objects: Vec<Rc<Object>>,
    /// Nodes to take out of it.
    pub release: Vec<NodeRecord>,
    pub swap: Swap,
    /// The account that its provider reached.
    pub account: Option<String>,
}

/// Nodes to replace where they are, under their own names.
#[derive(Default)]
pub struct Swap {
    pub nodes: Vec<NodeRecord>,
    /// How many at a time.
    pub batch: usize,
    /// The most that the pool may be short of, from `max_unavailable`.
    pub budget: Option<usize>,
    pub releases_first: bool,
}

impl LaunchOption {
    /// Whether it may be given nodes that the plan does not expect it to need.
    pub fn is_fallback(&self) -> bool {
        !self.is_first || self.most > self.group.vacant()
    }
}

impl LaunchPlan {
    pub fn options(&self) -> impl Iterator<Item = &LaunchOption> {
        self.shards.iter().flat_map(|shard| &shard.options)
    }

    /// Shard by shard, with the groups that were running first, so that what the pool exports of
    /// its first group holds. Those that are no launch option go last.
    pub fn sort(&self, groups: &mut [Group]) {
        groups.sort_by_cached_key(|group| {
            let place = self.shards.iter().enumerate().find_map(|(index, shard)| {
                let rank =
                    shard.options.iter().position(|option| option.group.name == group.name)?;
                let running_rank = shard.options[rank].running_rank;
                Some((index, running_rank.is_none(), running_rank, rank))
            });
            (place.is_none(), place)
        });
    }

    pub fn may_use(&self, id: &ObjectId) -> bool {
        self.options().flat_map(|option| &option.objects).any(|object| object.id == *id)
    }

    pub fn option(&self, name: Option<Name>) -> Option<&LaunchOption> {
        self.options().find(|option| Some(&option.group.name) == name.as_ref())
    }
}
