//! What each resource would consist of, for pricing it with or without a cloud to ask.

use gpuform_api::{Attributes, Charge, ObjectId, Price, Purchase};
use gpuform_lang::address::Address;
use gpuform_lang::config::Context;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use gpuform_lang::eval::Entries;
use rust_decimal::Decimal;

use crate::kinds::declared_instances;
use crate::plan::context::PlanContext;
use crate::plan::prior::Selection;
use crate::plan::report::{PriceSource, UnusedNodes};
use crate::plan::{Desired, Facts, Goal, Inputs, Options, Plan, Resource};
use crate::planner::decide_all;
use crate::state::{Group, Record, RecordBody};

#[derive(Clone)]
pub struct Billable {
    pub address: Address,
    /// None if only its cloud can say what it will be.
    pub body: Option<RecordBody>,
    pub arguments: Entries,
    /// Without those of single nodes, which go by their group.
    pub charges: Vec<(ObjectId, Charge)>,
    /// What a link's gateways charge for traffic.
    pub per_gb: Decimal,
    /// What its Capacity Blocks hold beyond its nodes, as far as that is known.
    pub unused: Vec<UnusedNodes>,
}

fn charge(id: &ObjectId, attributes: &Attributes, charge: &Charge) -> Option<(ObjectId, Charge)> {
    let is_of_a_node = attributes.references().iter().any(|from| from.node_number().is_some());
    (!is_of_a_node && *charge != Charge::Free).then(|| (id.clone(), charge.clone()))
}

impl Billable {
    pub fn recorded(record: &Record) -> Self {
        Self {
            address: record.address.clone(),
            body: Some(record.body.clone()),
            arguments: record
                .arguments
                .iter()
                .map(|(name, stored)| (name.clone(), stored.value()))
                .collect(),
            charges: record
                .objects
                .iter()
                .filter_map(|(id, recorded)| charge(id, &recorded.attributes, &recorded.charge))
                .collect(),
            per_gb: Decimal::ZERO,
            unused: Vec::new(),
        }
    }

    /// Each resource that a plan wants.
    pub fn planned(plan: &Plan) -> Vec<Self> {
        let billable = |desired: &Desired| {
            let address = desired.record.address.to_string();
            let unused = plan.report.cost.unused.iter().filter(|nodes| nodes.address == address);
            Self { unused: unused.cloned().collect(), ..Self::desired(desired) }
        };
        plan.resources
            .iter()
            .filter_map(|resource| resource.desired.as_deref())
            .map(billable)
            .collect()
    }

    pub fn desired(desired: &Desired) -> Self {
        let mut record = desired.record.clone();
        record.edit_groups(|groups| groups.retain(|group| desired.record.body.keeps(&group.name)));
        Self {
            address: record.address,
            body: Some(record.body),
            arguments: desired.arguments.clone(),
            charges: desired
                .objects
                .iter()
                .filter_map(|object| charge(&object.id, &object.attributes, &object.charge))
                .collect(),
            per_gb: desired.review.per_gb,
            unused: Vec::new(),
        }
    }

    /// Those that have nodes.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.body.iter().flat_map(RecordBody::groups).filter(|group| !group.nodes.is_empty())
    }
}

/// What has been applied as it is written is as state has it. The rest is placed as if every quota were ample.
pub fn offline(inputs: Inputs, diagnostics: &mut Diagnostics) -> Vec<Billable> {
    let options = Options { goal: Goal::Estimate, ..Options::default() };
    let facts = Facts::default();
    let inputs = Inputs {
        context: Context { lenient: true, ..inputs.context },
        options: &options,
        ..inputs
    };
    let declared =
        declared_instances(&PlanContext::new(inputs, &facts, &mut Diagnostics::default()));
    let resources =
        decide_all(inputs, &facts, Selection::new(inputs), diagnostics).context.resources;
    let billable = |Resource { address, moved_from, desired, .. }: &Resource| {
        let record = inputs.state.records.get(moved_from.as_ref().unwrap_or(address));
        let is_applied = |record: &&Record| {
            desired.as_ref().is_none_or(|desired| {
                let mut known = desired.arguments.clone();
                known.retain(|_, value| !value.has_unknown());
                // Its network may have moved, and taken it along.
                record.body.name().is_none_or(|name| desired.record.body.keeps(name))
                    && !record.has_expired(inputs.now)
                    && record.changed(&known, &desired.frozen).next().is_none()
            })
        };
        let address = address.clone();
        let wanted = desired.as_deref().map(Billable::desired);
        match (record.filter(is_applied).map(Billable::recorded), wanted) {
            (Some(recorded), Some(wanted)) => {
                Billable { body: recorded.body, charges: recorded.charges, ..wanted }
            }
            (Some(only), None) | (None, Some(only)) => Billable { address, ..only },
            (None, None) => Billable {
                address,
                body: None,
                arguments: Entries::new(),
                charges: Vec::new(),
                per_gb: Decimal::ZERO,
                unused: Vec::new(),
            },
        }
    };
    let wanted = resources.iter().filter(|resource| declared.contains_key(&resource.address));
    let mut all: Vec<Billable> = wanted.map(billable).collect();
    for pool in &mut all {
        count_blocks(pool, inputs, diagnostics);
    }
    all
}

/// Only the cloud knows the size of a Block. It holds at least the nodes that state has in it.
fn count_blocks(pool: &mut Billable, inputs: Inputs, diagnostics: &mut Diagnostics) {
    let recorded = inputs.state.records.get(&pool.address).map(|record| record.body.groups());
    for group in pool.body.iter().flat_map(RecordBody::groups) {
        let Some(reserved) = &group.reservation else { continue };
        // The fleet's own Block has a line of its own, at its fee.
        let mut own_blocks = inputs.state.records.values().filter_map(|record| record.body.block());
        let is_own = own_blocks
            .any(|own| own.held.as_ref().is_some_and(|held| held.block.id == reserved.id));
        if group.purchase != Purchase::CapacityBlock || is_own {
            continue;
        }
        let summary = format!(
            "Capacity Block {} is billed whole, and may hold more nodes than this bill counts",
            reserved.id
        );
        diagnostics.push(Diagnostic::warning(summary).help("--live reads its size"));
        let applied = recorded.into_iter().flatten().find(|old| old.name == group.name);
        let nodes = applied.map_or(0, Group::launched).saturating_sub(group.nodes.len());
        if nodes > 0 {
            let price = group.price_in(inputs.catalog);
            let cost = |price: &Price| price.hourly.saturating_mul(nodes.into()).into();
            pool.unused.push(UnusedNodes {
                address: pool.address.to_string(),
                reservation: reserved.id.clone(),
                cloud: group.location.cloud.clone(),
                region: group.location.network.region.clone(),
                instance_type: group.machine.instance_type.clone(),
                nodes: nodes as u32,
                hourly_cost: price.as_ref().map(cost),
                price: price.as_ref().map(PriceSource::of),
            });
        }
    }
}
