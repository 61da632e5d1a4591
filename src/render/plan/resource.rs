//! The block of a plan that is about one resource.

use std::collections::BTreeSet;

use gpuform_core::plan::Report;
use gpuform_core::plan::report::{Placement, ResourceChange, Verb};
use gpuform_core::resource::{BLOCK, VOCABULARY};
use gpuform_core::text::node_names;
use gpuform_lang::eval::Value;

use super::{fallbacks, objects, prices};
use crate::render::value::{Mark, entries};
use crate::render::{
    BOLD, DIM, GREEN, RED, View, blocks, count, escape_controls, link, offers, paint, table,
};

/// Where the text of a detail starts, after its indentation and its label.
const DETAIL_COLUMN: usize = 13;

pub fn one_resource(report: &Report, resource: &ResourceChange, view: View) -> String {
    let (symbol, verb) = action(resource);
    let mut heading = paint(BOLD, format!("# {} {verb}", resource.address));
    if let Some(tally) = objects::tally(resource) {
        heading += &paint(DIM, format!(" ({tally})"));
    }
    let mut lines = vec![view.wrap("  ", 4, &heading)];
    if let Some(old) = &resource.previous_address {
        lines.push(format!("  # (moved from {old})"));
    }
    if view.is_verbose {
        lines.push(format!("{symbol} resource \"{}\" \"{}\" {{", resource.kind, resource.name));
        attributes(resource, &mut lines);
        lines.push("    }".to_owned());
    } else {
        arguments(resource, &mut lines);
    }
    for (mut label, texts) in details(report, resource, view) {
        for text in texts {
            let lead = format!("    {} ", paint(DIM, format!("{label:8}")));
            lines.push(view.wrap(&lead, DETAIL_COLUMN + 2, &text));
            label = "";
        }
    }
    lines.join("\n") + "\n"
}

fn action(resource: &ResourceChange) -> (String, &'static str) {
    match resource.change.actions[..] {
        [Verb::Create] => (format!("  {}", Mark::Add), "will be created"),
        [Verb::Adopt] => (
            format!("  {}", paint(GREEN, '=')),
            "already exists, whole or in part, and will be adopted",
        ),
        [Verb::Delete] => (format!("  {}", Mark::Remove), "will be destroyed"),
        [Verb::Forget] if resource.kind == BLOCK => {
            ("  .".to_owned(), "will be forgotten, and is not refunded")
        }
        [Verb::Create, Verb::Delete] if resource.kind == BLOCK => (
            format!("{}/{}", Mark::Add, Mark::Remove),
            "must be replaced: another is bought, and the old is forgotten",
        ),
        [Verb::Forget] => ("  .".to_owned(), "will be forgotten, and left running"),
        [Verb::Create, Verb::Delete] => (
            format!("{}/{}", Mark::Add, Mark::Remove),
            "must be replaced: the new is built before the old is destroyed",
        ),
        [Verb::Delete, Verb::Create] => (
            format!("{}/{}", Mark::Remove, Mark::Add),
            "must be replaced: the old is destroyed first",
        ),
        _ => (format!("  {}", Mark::Change), "will be updated in place"),
    }
}

fn only(object: &Value, is_shown: impl Fn(&str) -> bool) -> Value {
    let all = object.entries().into_iter().flatten();
    Value::object(all.filter(|(name, _)| is_shown(name)).map(|(name, value)| (name, value.clone())))
}

/// The arguments that the user has set or changed.
fn arguments(resource: &ResourceChange, lines: &mut Vec<String>) {
    let (before, after) = resource.change.values();
    if after.is_null() {
        return;
    }
    let fields = VOCABULARY.schema(&resource.kind).map_or(&[][..], |schema| schema.fields);
    let is_shown = |name: &str| {
        if before.is_null() {
            fields.iter().any(|field| field.name == name)
        } else {
            resource.changed_arguments.iter().any(|changed| changed == name)
        }
    };
    entries(
        &only(&before, is_shown),
        &only(&after, is_shown),
        &resource.changed_arguments,
        4,
        lines,
    );
}

/// The arguments and the exports.
fn attributes(resource: &ResourceChange, lines: &mut Vec<String>) {
    if resource.change.actions == [Verb::Forget] {
        return;
    }
    // Nodes are told below, an address is in the heading, and `router` shows a site's settings.
    let is_shown = |name: &str| !["nodes", "address", "site_settings"].contains(&name);
    let (before, after) = resource.change.values();
    entries(
        &only(&before, is_shown),
        &only(&after, is_shown),
        &resource.changed_arguments,
        6,
        lines,
    );
}

/// Each label, with its lines.
fn details(
    report: &Report,
    resource: &ResourceChange,
    view: View,
) -> Vec<(&'static str, Vec<String>)> {
    let escaped = |texts: &[String]| texts.iter().map(|text| escape_controls(text)).collect();
    let alarming = |text: &str| paint(RED.bold(), escape_controls(text));
    let mut details = vec![
        ("where", resource.placements.iter().map(Placement::describe).collect()),
        ("buy", resource.purchase.iter().flat_map(blocks::purchase).collect()),
        ("why", escaped(&resource.reasons)),
        ("move", resource.moves.iter().map(blocks::planned_move).collect()),
        ("methods", link::methods(&resource.methods, view)),
        ("useful", offers::ranking(&resource.ranking)),
        ("nodes", nodes(resource)),
        ("outdated", Vec::from_iter(outdated(resource))),
        ("drain", Vec::from_iter(drain(resource))),
        ("edits", objects::edits(resource)),
    ];
    if view.is_verbose {
        details.extend([
            ("outage", resource.outages.iter().map(|why| alarming(why)).collect()),
            (
                "fee",
                resource
                    .termination
                    .iter()
                    .map(|ending| alarming(&link::termination(ending)))
                    .collect(),
            ),
            ("risk", at_risk(resource).iter().map(|text| alarming(text)).collect()),
            ("quota", escaped(&resource.quotas)),
            ("image", images(resource)),
            ("cost", prices::cost_and_sources(resource)),
            ("fallback", fallbacks::each(resource, false)),
            (
                "failover",
                [fallbacks::failover_terms(resource), fallbacks::each(resource, true)].concat(),
            ),
            ("why not", each_loser(resource)),
            ("objects", objects::each(resource)),
        ]);
    } else {
        let losers = report.overview.losers.get(&resource.address);
        details.extend([
            ("price", prices::sources(resource)),
            ("fallback", fallbacks::by_region(resource, false)),
            (
                "failover",
                [fallbacks::failover_terms(resource), fallbacks::by_region(resource, true)]
                    .concat(),
            ),
            ("why not", losers.map_or_else(|| each_loser(resource), |losers| escaped(losers))),
            ("objects", objects::notable(resource)),
        ]);
    }
    details
}

fn nodes(resource: &ResourceChange) -> Vec<String> {
    let mut lines = Vec::new();
    if !resource.nodes_added.is_empty() {
        let names = node_names(resource.nodes_added.iter());
        lines.push(format!("{} launch {names} ({})", Mark::Add, count(resource.gpus_added, "GPU")));
    }
    if !resource.nodes_released.is_empty() {
        let names = node_names(resource.nodes_released.iter().map(|node| &node.name));
        let release = format!("release {names} ({})", count(resource.gpus_released, "GPU"));
        lines.push(format!("{} {}", Mark::Remove, paint(RED.bold(), release)));
    }
    lines
}

fn images(resource: &ResourceChange) -> Vec<String> {
    let images = resource.placements.iter().filter_map(|placement| placement.image.as_deref());
    Vec::from_iter(images.map(escape_controls).collect::<BTreeSet<_>>())
}

fn drain(resource: &ResourceChange) -> Option<String> {
    if resource.drain.is_empty() {
        return None;
    }
    Some(escape_controls(&format!("before each release: {}", serde_json::json!(resource.drain))))
}

fn each_loser(resource: &ResourceChange) -> Vec<String> {
    let rows = resource.rejected.iter().map(|lost| [lost.candidate.clone(), lost.reason.clone()]);
    table(&rows.collect::<Vec<_>>(), &[])
}

/// What cannot be taken back, each with a name for its sort.
pub fn cautions(report: &Report, resource: &ResourceChange) -> Vec<(&'static str, String)> {
    let mut all = Vec::new();
    for loss in report.overview.data_deleted.get(&resource.address).into_iter().flatten() {
        all.push(("data-deleted", loss.clone()));
    }
    if resource.gpus_released > 0 {
        let gpus = count(resource.gpus_released, "GPU");
        all.push(("gpus-released", format!("releases {gpus}, which may not be there to get back")));
    }
    if let Some(text) = at_risk(resource) {
        all.push(("gpus-at-risk", text));
    }
    for why in &resource.outages {
        all.push(("outage", why.clone()));
    }
    if let Some(ending) = &resource.termination {
        all.push(("termination-fee", link::termination(ending)));
    }
    if let Some(purchase) = &resource.purchase {
        all.push(("purchase", blocks::caution(purchase)));
    }
    all
}

fn at_risk(resource: &ResourceChange) -> Option<String> {
    (resource.gpus_at_risk > 0).then(|| {
        format!(
            "releases first, which puts {} at risk: the cloud may have none to replace them",
            count(resource.gpus_at_risk, "GPU")
        )
    })
}

pub fn outdated(resource: &ResourceChange) -> Option<String> {
    let first = resource.outdated_nodes.first()?;
    let all = node_names(resource.outdated_nodes.iter());
    let address = &resource.address;
    Some(escape_controls(&format!("{all}. To renew one: -replace='{address}.nodes[\"{first}\"]'")))
}
