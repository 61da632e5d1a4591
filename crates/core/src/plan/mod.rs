//! What a plan is, and what it is made from.
//!
//! [`Inputs`] and [`Facts`] go in, and a [`Plan`] comes out. The `planner` module makes one, with
//! the help of `kinds`. Nothing here does I/O, apart from reading and writing a saved plan.

mod accounts;
pub mod additions;
pub mod blocks;
mod capacity;
pub mod change;
pub mod compare;
pub mod context;
pub mod cost;
mod drain;
pub mod explanation;
pub mod facts;
pub mod features;
pub mod goal;
mod index;
pub mod keys;
pub mod launch_plan;
pub mod limit;
pub mod listed;
pub mod namesakes;
pub mod needs;
pub mod nodes;
pub mod notices;
pub mod observations;
pub mod overview;
mod placement;
pub mod prior;
pub mod report;
pub mod review;
pub mod saved;
pub mod steps;
pub mod storage;
pub mod tags;
pub mod unreachable;
mod unreadable;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use change::{Action, Change, ObjectAction};
pub use drain::Drain;
pub use facts::{Allowance, Facts, Question, Quotable};
pub use goal::{Goal, Rules};
use gpuform_api::{Fleet, Ingress, Object, ObjectId, Secret, Tags};
use gpuform_lang::address::Address;
use gpuform_lang::config::{Context, Output};
use gpuform_lang::diagnostic::{Diagnostics, Span};
use gpuform_lang::eval::{Entries, Value};
pub use index::{ChangeIndex, ResourceIndex};
pub use observations::Unreadable;
pub use report::Report;

use self::cost::groups_after;
use self::launch_plan::LaunchPlan;
use self::report::MethodOffer;
use crate::catalog::Catalog;
use crate::cloud::Providers;
use crate::digest;
use crate::plan::explanation::{Drift, Reason, WhyNot, Wording};
use crate::resource::{NodeSetup, Pricing};
use crate::state::{Group, NodeRecord, Record, State};

/// The nodes that a resource gives up, by group.
pub fn released(resource: &Resource) -> Vec<(&Group, &Vec<NodeRecord>)> {
    let groups = groups_after(resource);
    let prior = if resource.action.leaves_alone() { None } else { resource.prior.as_ref() };
    let old = prior.into_iter().flat_map(|record| record.body.groups());
    let retired = old.filter(|old| groups.iter().all(|group| group.name != old.name));
    let options = resource.desired.iter().flat_map(|desired| desired.launch_plan.options());
    retired
        .map(|old| (old, &old.nodes))
        .chain(options.flat_map(|option| {
            [(&option.group, &option.release), (&option.group, &option.swap.nodes)]
        }))
        .collect()
}

/// Whether the object's id is the one that a `network` exports.
pub fn is_network(id: &ObjectId) -> bool {
    id.kind == gpuform_api::NetworkSpec::KIND
}

#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Options {
    #[serde(rename = "mode")]
    pub goal: Goal,
    pub targets: Vec<Address>,
    pub replace: Vec<Address>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prune: bool,
    /// Single nodes to replace, by pool and name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replace_nodes: Vec<(Address, String)>,
    /// Move the pools that would be cheaper by this many percent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_drain: bool,
    /// Folders of policies, besides the configuration's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<std::path::PathBuf>,
    /// Say why each other candidate lost.
    #[serde(skip)]
    pub explain: bool,
    /// The plan is about to be applied, so even its brief fallbacks need their objects.
    #[serde(skip)]
    pub is_for_apply: bool,
    /// For a saved plan that finds changes elsewhere in the fleet: the resources that it changes.
    /// They stand in for `targets`, and there may be none.
    #[serde(skip)]
    pub only_resources: Option<Vec<Address>>,
    /// For a saved plan after others have applied theirs: the outputs that it may write.
    #[serde(skip)]
    pub only_outputs: Option<BTreeSet<String>>,
}

impl Options {
    pub fn may_write_output(&self, name: &str) -> bool {
        self.only_outputs.as_ref().is_none_or(|names| names.contains(name))
    }
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub context: Context<'a>,
    pub catalog: &'a Catalog,
    pub pricing: &'a Pricing,
    pub remote_states: &'a crate::terraform::RemoteStates,
    pub project: &'a str,
    pub providers: &'a Providers,
    pub state: &'a State,
    pub options: &'a Options,
    pub wording: &'a dyn Wording,
    pub now: jiff::Timestamp,
}

impl Inputs<'_> {
    pub fn rules(&self) -> Rules {
        self.options.goal.rules()
    }

    pub fn fleet(&self) -> Fleet {
        Fleet(digest::short(6, &[self.project, self.context.workspace]))
    }
}

/// A resource as it should be.
pub struct Desired {
    /// With no `arguments` or `objects`, which apply fills in.
    pub record: Record,
    pub span: Span,
    pub arguments: Entries,
    /// Arguments that `ignore_changes` keeps at their recorded digests.
    pub frozen: BTreeSet<String>,
    /// Unset while any of them is unknown.
    pub tags: Option<Tags>,
    pub setup: NodeSetup,
    /// A link's `shared_key`.
    pub key: Option<Secret>,
    /// For a pool, those of its first choices.
    pub objects: Vec<Rc<Object>>,
    pub exports: Value,
    pub launch_plan: LaunchPlan,
    /// Set if it is built only once a pool has found GPUs, and wherever that is.
    pub landing: Option<storage::Landing>,
    /// For `doctor`: the features that its arguments use, beyond those that its record shows.
    pub features: features::Features,
    pub openings: Vec<Ingress>,
    pub drain: Option<Drain>,
    /// Set if `reconcile` may start so many GPUs elsewhere, beside those that it has.
    pub failover_gpus: Option<u32>,
    /// What it takes of each quota.
    pub quotas: Vec<String>,
    /// For `--explain`: each offer that lost, and why.
    pub rejected: Vec<(String, WhyNot)>,
    pub ranking: Vec<report::Ranked>,
    /// Why it lands where it does, or has to be replaced.
    pub reasons: Vec<Reason>,
    pub review: Review,
    pub destroy_first: bool,

    /// It has to be evaluated again during apply, when more is known.
    pub deferred: bool,
    /// One of its conditions cannot be decided until apply.
    pub has_open_condition: bool,
}

impl Desired {
    /// The objects of every place where it may be built. Apply builds those of one.
    pub fn optional_objects(&self) -> impl Iterator<Item = &Rc<Object>> {
        let of_groups = self.launch_plan.options().flat_map(|option| &option.objects);
        let landings = self.landing.iter().flat_map(|landing| &landing.options);
        of_groups.chain(landings.flat_map(|option| &option.objects))
    }
}

/// One resource in a plan.
pub struct Resource {
    pub address: Address,
    /// Its address in state, if that is another.
    pub moved_from: Option<Address>,
    /// What state has, or what was found if state has nothing. Its nodes are those that are there.
    pub prior: Option<Record>,
    pub desired: Option<Box<Desired>>,
    pub action: Action,
    /// Its `replace_triggered_by` has fired. If `-target` leaves it out, a later apply replaces it.
    pub is_triggered: bool,
    /// What has changed outside gpuform.
    pub drift: Vec<Drift>,
    pub unreachable: unreachable::UnreachableGroups,
}

impl Resource {
    /// Whether this generation is one that should exist after the plan.
    pub fn keeps(&self, stem: &gpuform_api::Name) -> bool {
        self.desired.as_ref().is_some_and(|desired| desired.record.body.keeps(stem))
    }
}

#[derive(Default)]
pub struct Plan {
    /// Dependencies first, and then those that are no longer wanted.
    pub resources: Vec<Resource>,
    /// Every object that is wanted or is to go, those that others need first.
    pub changes: Vec<Change>,
    /// Changes to objects that only fallbacks need. Apply makes one only if it tries that fallback.
    pub spares: Vec<Change>,
    pub steps: steps::Steps,
    pub outputs: BTreeMap<String, Output>,
    /// The objects whose marks are to be taken off, and for which resource.
    pub unmarked: BTreeMap<ObjectId, ResourceIndex>,
    /// What each `data` block that reads a cloud exports.
    pub data: BTreeMap<Address, Value>,
    /// For a whole destroy: how many of the fleet's nodes it leaves, since nothing accounts for them.
    pub left_running: usize,
    pub report: Report,
}

impl Plan {
    /// Whether the plan creates or deletes while there are signs of an interrupted apply.
    pub fn follows_a_crash(&self, state: &State) -> bool {
        let records = || state.records.values();
        let stems: BTreeSet<_> =
            records().flat_map(|record| record.objects.keys()).filter_map(ObjectId::stem).collect();
        let is_left = |change: &Change| {
            change.current.is_some() && change.id.stem().is_some_and(|stem| !stems.contains(&stem))
        };
        let deletes = self.changes.iter().any(|change| change.action == ObjectAction::Delete);
        let makes = self.report.summary.gpus_added > 0
            || self.changes.iter().any(|change| change.action.is_new());
        let is_unfinished = |record: &Record| {
            !record.has_finished_an_apply() && state.origin(&record.address).is_none()
        };
        ((makes || deletes) && self.changes.iter().any(is_left))
            || (deletes && records().any(is_unfinished))
    }
}

pub enum Outcome<T> {
    Questions(BTreeSet<Question>),
    /// There is a result unless there are errors, or it was only validating.
    Finished(Option<T>, Diagnostics),
}

/// What a plan shows of a link or a Block, besides its objects.
#[derive(Default)]
pub struct Review {
    pub methods: Vec<MethodOffer>,
    /// The old link has to go before the new one can be built.
    pub has_outage: bool,
    pub diverts_early: bool,
    /// What its gateways charge for traffic.
    pub per_gb: rust_decimal::Decimal,
    pub purchase: Option<report::BlockPurchase>,
    /// It has no objects, state lacks it, and its cloud has it already.
    pub is_adopted: bool,
    /// Each provider and region in which an earlier run could have made the same purchase.
    pub searched: Vec<(String, String)>,
    /// Where `reconcile` is to move a pool when a Block starts.
    pub pending_moves: Vec<crate::state::Group>,
}

/// The arguments whose values are not those last applied.
pub fn changed_arguments(resource: &Resource) -> impl Iterator<Item = &String> {
    let both = resource.desired.iter().zip(&resource.prior);
    both.flat_map(|(desired, prior)| prior.changed(&desired.arguments, &desired.frozen))
}
