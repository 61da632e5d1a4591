//! Lets a resource wait for longer than one apply should hold the lock on state.
//!
//! While other steps are running, the lock is held anyway, and a waiting resource rests in its own
//! step. Once every step is resting, the apply ends, and its caller starts another round later.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpuform_lang::address::Address;
use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Walker};
use tokio::time::{Instant, sleep};

use crate::plan::Plan;
use crate::plan::steps::Step;

/// What a round has to know of the rounds before it.
#[derive(Clone, Default)]
pub struct Earlier {
    /// When each resource gives up waiting.
    pub deadlines: BTreeMap<Address, Instant>,
    /// The ids of the nodes that earlier rounds launched, which a failure of the apply still rolls back.
    pub(super) launched: BTreeSet<String>,
}

/// What one round leaves to the next.
pub struct NextRound {
    pub earlier: Earlier,
    /// The resources that wait for capacity, and the resources that nothing else holds up.
    pub resources: BTreeSet<Address>,
}

#[derive(Default)]
pub struct Rounds {
    deadlines: RefCell<BTreeMap<Address, Instant>>,
    running_steps: Cell<usize>,
    resting_steps: Cell<usize>,
}

impl Rounds {
    /// How many times in one rest it looks at whether the other steps have ended.
    const LOOKS: u32 = 20;

    pub fn new(deadlines: BTreeMap<Address, Instant>) -> Self {
        Self { deadlines: RefCell::new(deadlines), ..Self::default() }
    }

    /// When a resource that may wait this long gives up, counted from its first round.
    pub fn deadline(&self, address: &Address, wait: Duration) -> Instant {
        *self.deadlines.borrow_mut().entry(address.clone()).or_insert_with(|| Instant::now() + wait)
    }

    pub(super) fn note_running(&self, steps: usize) {
        self.running_steps.set(steps);
    }

    /// Sleeps for `pause` and returns true. Returns false early once every running step is resting,
    /// since the round should then end and give up the lock.
    pub async fn rest(&self, pause: Duration) -> bool {
        self.resting_steps.set(self.resting_steps.get() + 1);
        let mut looks = 0;
        while looks < Self::LOOKS && self.resting_steps.get() < self.running_steps.get() {
            sleep(pause / Self::LOOKS).await;
            looks += 1;
        }
        self.resting_steps.set(self.resting_steps.get() - 1);
        looks == Self::LOOKS
    }

    /// `postponed` are the steps that have asked for another round, and `stopped` are those that
    /// ended in any other way but success.
    pub(super) fn next(
        &self,
        plan: &Plan,
        launched: BTreeSet<String>,
        postponed: &[NodeIndex],
        stopped: &[NodeIndex],
    ) -> Option<NextRound> {
        let graph = &plan.steps;
        let held_up_by = |steps: &[NodeIndex]| -> BTreeSet<NodeIndex> {
            steps.iter().flat_map(|&step| Dfs::new(graph, step).iter(graph)).collect()
        };
        let lost = held_up_by(stopped);
        let mut resources = BTreeSet::new();
        for &node in held_up_by(postponed).difference(&lost) {
            if let Step::End(resource) = graph[node] {
                resources.insert(plan.resources[resource].address.clone());
            }
        }
        if resources.is_empty() {
            return None;
        }
        let mut deadlines = self.deadlines.take();
        deadlines.retain(|address, _| resources.contains(address));
        Some(NextRound { earlier: Earlier { deadlines, launched }, resources })
    }
}
