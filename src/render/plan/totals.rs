//! A plan's totals: resources, GPUs and cost.

use std::collections::BTreeSet;

use gpuform_api::Purchase;
use gpuform_core::plan::Report;
use gpuform_core::plan::report::{Cost, Money, Summary, TotalName, UnusedNodes};
use gpuform_core::text::some_of;

use super::prices::rate;
use crate::render::amount::Amount;
use crate::render::{BOLD, RED, dollars, escape_controls, paint};

pub fn totals(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let summary = &report.summary;
    let cost = &report.cost;
    lines.push(format!("{} {}.", paint(BOLD, "Plan:"), counts(summary)));
    let released = format!("{} released", summary.gpus_released);
    let released = if summary.gpus_released > 0 { paint(RED.bold(), released) } else { released };
    lines.push(format!("{} {} added, {released}.", paint(BOLD, "GPUs:"), summary.gpus_added));
    let hourly = |amount: Option<Money>| {
        amount.map_or("unknown".to_owned(), |Money(amount)| dollars(amount))
    };
    let before = match Amount::of(cost, TotalName::Before) {
        Amount::AtLeast(amount) => format!("at least {}", dollars(amount)),
        _ => hourly(cost.hourly_before),
    };
    let after = match Amount::of(cost, TotalName::After) {
        Amount::AtLeast(amount) => format!("at least {}", rate(Some(Money(amount)))),
        _ => rate(cost.hourly_after),
    };
    lines.push(format!("{} {before} -> {after}.", paint(BOLD, "Cost:")));
    if cost.hourly_worst_case != cost.hourly_after {
        let changes = || report.resource_changes.iter();
        let places = changes().flat_map(|change| {
            change.placements.iter().chain(change.fallbacks.iter().map(|one| &one.placement))
        });
        let causes = [
            (
                changes().flat_map(|change| &change.fallbacks).any(|one| !one.on_outage),
                "the dearest fallbacks",
            ),
            (changes().flat_map(|change| &change.fallbacks).any(|one| one.on_outage), "a failover"),
            (
                places.into_iter().any(|place| place.purchase == Purchase::Spot),
                "spot at the on-demand price",
            ),
            (summary.replace > 0 || summary.gpus_released > 0, "old and new running together"),
        ];
        let causes: Vec<&str> =
            causes.iter().filter(|(applies, _)| *applies).map(|(_, cause)| *cause).collect();
        let causes = match &causes[..] {
            [] => String::new(),
            [only] => format!(", with {only}"),
            [others @ .., last] => format!(", with {} and {last}", others.join(", ")),
        };
        lines.push(match cost.hourly_worst_case {
            Some(Money(worst)) => format!("      At worst {} an hour{causes}.", dollars(worst)),
            None => "      The worst case is unknown: not all that may run has a price.".to_owned(),
        });
    }
    if cost.termination_fee.is_none_or(|fee| !fee.0.is_zero()) {
        let fee = format!("Once, for ending contracts early: {}.", hourly(cost.termination_fee));
        lines.push(format!("      {}", paint(RED.bold(), fee)));
    }
    if !cost.upfront.0.is_zero() {
        let fee = format!("Paid at once, and cannot be undone: {}.", dollars(cost.upfront.0));
        lines.push(format!("      {}", paint(RED.bold(), fee)));
    }
    let lacking = lacking_prices(cost);
    if !lacking.is_empty() {
        let addresses = some_of(&lacking, |address| escape_controls(address));
        lines.push(format!("      A price is missing for: {addresses}."));
    }
    for nodes in &cost.unused {
        lines.push(format!("      Paid for and unused: {}.", escape_controls(&unused(nodes))));
    }
    lines.extend(whole_bill(cost).map(|bill| format!("{} {bill}.", paint(BOLD, "Bill:"))));
    lines.extend(unpriced(cost).map(|what| format!("      Not priced, and not included: {what}.")));
    lines
}

/// The month with storage, disks, NAT and declared traffic, which the hourly figures leave out.
pub fn whole_bill(cost: &Cost) -> Option<String> {
    let total = cost.monthly_total?;
    if total.0.is_zero() {
        return None;
    }
    let mut text = format!("{} a month in all", dollars(total.0));
    match cost.monthly_total_worst_case {
        Some(worst) if worst != total => text += &format!(", and at worst {}", dollars(worst.0)),
        _ => {}
    }
    Some(text)
}

pub fn counts(summary: &Summary) -> String {
    let counts = [
        (summary.adopt, "adopt", false),
        (summary.create, "create", true),
        (summary.update, "update", true),
        (summary.replace, "replace", true),
        (summary.delete, "destroy", true),
        (summary.forget, "forget", false),
    ];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(number, _, always)| *always || *number > 0)
        .map(|(number, verb, _)| format!("{number} to {verb}"))
        .collect();
    counts.join(", ")
}

/// What is in no total.
pub fn unpriced(cost: &Cost) -> Option<String> {
    let (items, traffic) = match cost.monthly_total {
        Some(_) => (&cost.monthly_unpriced, "undeclared traffic"),
        None => (&cost.unpriced, "traffic"),
    };
    let names = items.iter().filter_map(|item| item.rsplit(": ").next());
    let all: BTreeSet<&str> = names.chain([traffic]).collect();
    let has_extras = !cost.unpriced.is_empty() || !items.is_empty();
    has_extras.then(|| Vec::from_iter(all).join(", "))
}

/// The addresses of the resources that make any total null.
pub fn lacking_prices(cost: &Cost) -> Vec<String> {
    let all = cost.partial.values().flat_map(|total| &total.resources);
    all.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

pub fn unused(unused: &UnusedNodes) -> String {
    let UnusedNodes { nodes, instance_type, reservation, hourly_cost, .. } = unused;
    let cost = match hourly_cost {
        Some(Money(hourly)) => format!("{} an hour", dollars(*hourly)),
        None => "unpriced".to_owned(),
    };
    format!("{nodes} x {instance_type} in {reservation}, {cost}")
}
