//! What a plan is for, and what that allows it to do.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Brings the fleet to what the configuration says.
    #[default]
    #[serde(rename = "normal")]
    Apply,
    Destroy,
    /// Takes the targets out of state, and looks at no other resource.
    Forget,
    /// Compares the clouds with state, and plans no change.
    Refresh,
    /// Asks nothing, and takes every cloud to be empty.
    Validate,
    /// As `Validate`, and also chooses each link's method, among those that need no quote.
    #[serde(skip)]
    Estimate,
    /// Refills pools and fails them over, within [`Rules::RECONCILE`].
    #[serde(skip)]
    Reconcile,
    /// For `doctor`: as `Apply`, but it goes on past the places that cannot be read.
    #[serde(skip)]
    Examine,
    /// For `doctor`: as `Validate`, and notes every feature that a cloud may be used for.
    #[serde(skip)]
    ListFeatures,
}

impl Goal {
    pub fn reads_clouds(self) -> bool {
        !matches!(self, Self::Validate | Self::Estimate | Self::ListFeatures)
    }

    /// Whether the plan may create things, and so needs images, stock and fallbacks.
    pub fn builds(self) -> bool {
        matches!(self, Self::Apply | Self::Reconcile | Self::Examine)
    }

    pub fn is_for_doctor(self) -> bool {
        matches!(self, Self::Examine | Self::ListFeatures)
    }

    pub fn rules(self) -> Rules {
        if self == Self::Reconcile { Rules::RECONCILE } else { Rules::REVIEWED }
    }
}

/// Every way in which `reconcile`, which nobody watches, differs from a plan that a person reviews.
/// No other code asks whether a run is `reconcile`.
#[derive(Clone, Copy)]
pub struct Rules {
    /// Search the catalog for places, sizes and images. Otherwise use only those that state lists.
    pub chooses_places: bool,
    /// Release a pool's nodes before their replacements run, where there is no room for both.
    pub may_release_first: bool,
    /// Replace outdated nodes.
    pub may_roll: bool,
    /// Add the optional objects that a newer gpuform gives to networks.
    pub may_make_additions: bool,
    /// Create, change or destroy a resource, and release nodes that still serve. Otherwise
    /// the guard refuses a plan that does.
    pub may_change_resources: bool,
    /// Save new arguments, and add or remove outputs.
    pub records_configuration: bool,
    /// Plan what the targets depend on, as well as the targets.
    pub plans_dependencies: bool,
    /// Honour `wait_for_capacity`.
    pub waits_for_capacity: bool,
    /// Refuse to replace a resource that has `prevent_destroy`.
    pub enforces_prevent_destroy: bool,
    /// Warn of old prices and of idle reservations.
    pub gives_advice: bool,
    /// Take any node that can be had, even if the pool stays short of `min_gpus`.
    pub accepts_partial_growth: bool,
    /// Set aside what cannot be read, and fail over from it. Otherwise that stops the resource.
    pub works_around_outages: bool,
    /// Drain and release the nodes of a Block that is about to end.
    pub leaves_ending_blocks: bool,
}

impl Rules {
    const REVIEWED: Self = Self {
        chooses_places: true,
        may_release_first: true,
        may_roll: true,
        may_make_additions: true,
        may_change_resources: true,
        records_configuration: true,
        plans_dependencies: true,
        waits_for_capacity: true,
        enforces_prevent_destroy: true,
        gives_advice: true,
        accepts_partial_growth: false,
        works_around_outages: false,
        leaves_ending_blocks: false,
    };

    /// It refills a pool, moves it to a place that an apply has listed, and releases only the nodes
    /// of a place that the pool has left, of a pool that has expired, of a Block that is ending, or
    /// that have failed.
    pub const RECONCILE: Self = Self {
        chooses_places: false,
        may_release_first: false,
        may_roll: false,
        may_make_additions: false,
        may_change_resources: false,
        records_configuration: false,
        plans_dependencies: false,
        // Waiting would hold up other pools, and the next pass tries again.
        waits_for_capacity: false,
        // A failover is a replacement, and `failover_after` has asked for it.
        enforces_prevent_destroy: false,
        // It gives these warnings once for each pass, and not once for each pool.
        gives_advice: false,
        accepts_partial_growth: true,
        works_around_outages: true,
        leaves_ending_blocks: true,
    };
}
