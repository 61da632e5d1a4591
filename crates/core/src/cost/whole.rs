//! The whole monthly bill of a plan, and its worst case.

use std::collections::{BTreeMap, BTreeSet};

use gpuform_api::HOURS_PER_MONTH;
use rust_decimal::Decimal;

use super::bill::{Prices, lines};
use super::{Line, NODES};
use crate::plan::cost::failover_targets;
use crate::plan::overview::MonthlyExtras;
use crate::plan::{Action, Desired, Inputs, Plan, ResourceIndex};
use crate::planner::estimate::Billable;
use crate::state::{FilesystemSite, Group, NodeRecord, RecordBody};

/// Adds to the hourly totals all that they leave out: storage, disks, NAT and declared traffic.
pub fn add_monthly_totals(inputs: Inputs, plan: &mut Plan) {
    let mut cost = plan.report.cost.clone();
    let mut parts = BTreeMap::<String, MonthlyExtras>::new();
    let mut all = Vec::new();
    for resource in &plan.resources {
        match (&resource.desired, &resource.prior) {
            (Some(desired), _) => all.push(Billable::desired(desired)),
            (None, Some(prior)) if resource.action == Action::Skip => {
                all.push(Billable::recorded(prior));
            }
            _ => {}
        }
    }
    let expected = extra_lines(inputs, &mut all);
    for line in expected.iter().filter(|line| line.monthly_cost.is_none()) {
        cost.monthly_unpriced.push(format!("{}: {}", line.resource, line.item));
    }
    cost.monthly_unpriced.dedup();
    let extras = sum(&expected);
    for line in &expected {
        let part = parts.entry(line.resource.to_string()).or_default();
        part.expected += sum(std::slice::from_ref(line));
    }

    let mut worst_extras = extras;
    for (index, resource) in ResourceIndex::each(&plan.resources) {
        if let Some(desired) = &resource.desired {
            let more = dearest_alternative(inputs, plan, index, desired, &all);
            if !more.is_zero() {
                worst_extras += more;
                parts.entry(resource.address.to_string()).or_default().more_at_worst = more;
            }
        }
    }
    let monthly = |hourly: Decimal, extras| hourly.saturating_mul(HOURS_PER_MONTH) + extras;
    cost.monthly_total = cost.hourly_after.map(|hourly| monthly(hourly.0, extras).into());
    cost.monthly_total_worst_case =
        cost.hourly_worst_case.map(|hourly| monthly(hourly.0, worst_extras).into());
    plan.report.cost = cost;
    plan.report.overview.monthly_extras = Some(parts);
}

/// The lines of the bill that are in no hourly total.
fn extra_lines(inputs: Inputs, all: &mut [Billable]) -> Vec<Line> {
    for billable in all.iter_mut() {
        billable.charges.retain(|(_, charge)| matches!(charge, gpuform_api::Charge::Unpriced(_)));
    }
    let no_commitments = Default::default();
    let mut lines = lines(all, inputs.catalog, &no_commitments, Prices::AsPlaced, inputs.now);
    // The hourly totals have the nodes, and so have a Block for as long as it runs.
    lines.retain(|line| line.item != NODES && line.item != super::blocks::BLOCK);
    lines
}

fn sum(lines: &[Line]) -> Decimal {
    let costs = lines.iter().filter_map(|line| line.monthly_cost);
    costs.fold(Decimal::ZERO, |total, cost| total.saturating_add(cost.0))
}

/// The most by which a fallback or a failover could raise one pool's extras, with its file systems.
fn dearest_alternative(
    inputs: Inputs,
    plan: &Plan,
    index: ResourceIndex,
    desired: &Desired,
    all: &[Billable],
) -> Decimal {
    let fallbacks = desired.launch_plan.options().filter(|option| option.is_fallback());
    let mut alternatives: Vec<(&Group, usize, bool)> = fallbacks
        .map(|option| (&option.group, option.group.launched() + option.most, false))
        .collect();
    alternatives
        .extend(failover_targets(desired).into_iter().map(|(group, nodes)| (group, nodes, true)));
    if alternatives.is_empty() {
        return Decimal::ZERO;
    }

    let landings: Vec<_> = plan
        .resources
        .iter()
        .filter_map(|resource| resource.desired.as_ref()?.landing.as_ref())
        .filter(|landing| landing.host == index)
        .collect();
    let storage_beside = |group: &Group| -> Decimal {
        let sites = landings.iter().filter_map(|landing| landing.beside(&group.name));
        sites.map(|option| monthly_price(&option.site)).sum()
    };
    let bill = PoolBill::new(inputs, desired, all);
    let expected_groups: Vec<Group> = desired.record.body.current_groups().cloned().collect();
    let expected_storage: Decimal = expected_groups.iter().map(storage_beside).sum();
    let expected = bill.with(expected_groups);

    let shards = desired.launch_plan.shards.iter().filter(|shard| shard.gpus > 0).count();
    let mut seen = BTreeSet::new();
    let mut most = Decimal::ZERO;
    for (group, nodes, is_failover) in alternatives {
        let storage = if is_failover { expected_storage } else { storage_beside(group) };
        let sources: Vec<_> = group.storage.mounts.iter().map(|mount| &mount.from).collect();
        if !seen.insert((group.place(), nodes, is_failover, storage, sources)) {
            continue;
        }
        let nodes = vec![NodeRecord::vacant("", 0); nodes];
        let there = bill.with(vec![Group { nodes, ..group.clone() }; shards.max(1)]);
        // After an outage, the disks and NAT of the place that the pool has left are billed too.
        let rise = if is_failover { there } else { there + storage - expected - expected_storage };
        most = most.max(rise);
    }
    most
}

fn monthly_price(site: &FilesystemSite) -> Decimal {
    site.price.as_ref().map_or(Decimal::ZERO, |price| price.hourly * HOURS_PER_MONTH)
}

/// The extras of one pool, as if it had other groups.
struct PoolBill<'a> {
    inputs: Inputs<'a>,
    pool: Billable,
    /// The pools at the other end of its traffic, and the links that may carry that.
    others: Vec<Billable>,
}

impl<'a> PoolBill<'a> {
    fn new(inputs: Inputs<'a>, desired: &Desired, all: &[Billable]) -> Self {
        let mut pool = Billable::desired(desired);
        pool.charges.clear();
        let mut others = Vec::new();
        let traffic = desired.arguments.get("traffic").and_then(|blocks| blocks.items());
        if traffic.is_some_and(|blocks| !blocks.is_empty()) {
            for other in all.iter().filter(|other| other.address != pool.address) {
                let is_link = other.body.as_ref().is_some_and(|body| body.link().is_some());
                if is_link || desired.record.depends_on.contains(&other.address.block()) {
                    others.push(other.clone());
                }
            }
        }
        Self { inputs, pool, others }
    }

    fn with(&self, groups: Vec<Group>) -> Decimal {
        let mut pool = self.pool.clone();
        // Each place has a NAT gateway, which a brief fallback has no objects to show.
        for group in groups.iter().filter(|group| !group.public && !group.nodes.is_empty()) {
            if group.location.network.existing.is_none() {
                let location = &group.location;
                let region = &location.network.region;
                let id = gpuform_api::ObjectId::new(
                    &location.cloud,
                    region,
                    "nat",
                    &location.network.name,
                );
                pool.charges.push((id, gpuform_api::Charge::unpriced("NAT")));
            }
        }
        if let Some(RecordBody::Pool(record)) = &mut pool.body {
            record.groups = groups;
        }
        let address = pool.address.to_string();
        let mut all = self.others.clone();
        all.push(pool);
        let mut lines = extra_lines(self.inputs, &mut all);
        lines.retain(|line| line.resource == address);
        sum(&lines)
    }
}
