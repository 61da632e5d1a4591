//! What state says of a pool that is waiting for its GPUs.

use std::collections::BTreeSet;

use gpuform_api::Name;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Group;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// When every place first refused.
    pub since: Timestamp,
    /// Whether `reconcile` may go on trying. Otherwise only the apply that saved this does.
    pub is_handed_over: bool,
    /// The places that were reviewed, in the order to try them.
    pub places: Vec<QueuedPlace>,
    /// The outputs that were not known when the apply ended, and that are not sensitive.
    /// `reconcile` writes these once it can.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub owed_outputs: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueuedPlace {
    /// It has no nodes. It keeps its name from one round to the next, and so keeps the free objects
    /// that were built for it.
    pub group: Group,
    /// The start of its reservation, if that had not come when the place was last tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens_at: Option<Timestamp>,
    /// None if it has not been asked.
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub kind: AnswerKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnswerKind {
    NoCapacity,
    NoQuota,
    NotOffered,
    /// The cloud refused something else that the nodes need, such as a network or an address.
    NoNetwork,
    /// Its reservation has not started.
    NotStarted,
    /// It was not asked, because the pool could not have used it.
    Skipped,
}

impl AnswerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoCapacity => "no_capacity",
            Self::NoQuota => "no_quota",
            Self::NotOffered => "not_offered",
            Self::NoNetwork => "no_network",
            Self::NotStarted => "not_started",
            Self::Skipped => "skipped",
        }
    }
}

impl Queue {
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.places.iter().map(|place| &place.group)
    }

    pub fn has_stem(&self, stem: &Name) -> bool {
        self.groups().any(|group| group.has_stem(stem))
    }

    /// Whether `reconcile` has a place to try now.
    pub fn is_due(&self, now: Timestamp) -> bool {
        let is_open = |place: &QueuedPlace| place.opens_at.is_none_or(|opens_at| opens_at <= now);
        self.is_handed_over && self.places.iter().any(is_open)
    }
}
