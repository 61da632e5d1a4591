//! The cloud objects of one resource in a plan.

use gpuform_core::plan::ObjectAction;
use gpuform_core::plan::report::{Money, ObjectChange, ResourceChange};

use crate::render::value::Mark;
use crate::render::{DIM, GREEN, YELLOW, count, dollars, escape_controls, paint};

/// `12 objects`, or `3 objects to create, 1 to delete`. None if no object changes.
pub fn tally(resource: &ResourceChange) -> Option<String> {
    let verbs = [
        (ObjectAction::Adopt, "adopt"),
        (ObjectAction::Create, "create"),
        (ObjectAction::Update, "update"),
        (ObjectAction::Replace, "replace"),
        (ObjectAction::Delete, "delete"),
    ];
    let mut parts = Vec::new();
    for (action, verb) in verbs {
        let number = resource.objects.iter().filter(|object| object.action == action).count();
        if number > 0 && parts.is_empty() {
            parts.push(format!("{} to {verb}", count(number, "object")));
        } else if number > 0 {
            parts.push(format!("{number} to {verb}"));
        }
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Every object that changes.
pub fn each(resource: &ResourceChange) -> Vec<String> {
    let changed = resource.objects.iter().filter(|object| object.action != ObjectAction::Keep);
    let width = changed.clone().map(|object| title(object).len()).max().unwrap_or(0);
    changed.map(|object| with_name(object, width)).collect()
}

/// The objects that are billed, deleted or replaced. Like objects share a line, and have no names.
pub fn notable(resource: &ResourceChange) -> Vec<String> {
    let mut groups: Vec<(&ObjectChange, usize)> = Vec::new();
    for object in &resource.objects {
        let is_billed = object.hourly_cost.is_some() && object.action != ObjectAction::Keep;
        if !is_billed && !object.action.deletes() {
            continue;
        }
        let is_alike = |other: &ObjectChange| {
            (other.action, &other.provider, &other.kind, other.hourly_cost)
                == (object.action, &object.provider, &object.kind, object.hourly_cost)
                && differences(other) == differences(object)
        };
        match groups.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, number)) => *number += 1,
            None => groups.push((object, 1)),
        }
    }

    let mut lines = Vec::new();
    // Deleting a pool deletes a dozen free objects, which would hide the ones that matter.
    let mut free_deletions = Vec::new();
    for (object, number) in groups {
        let times = if number > 1 { format!("{number} x ") } else { String::new() };
        let what = format!("{times}{}", title(object).replace('_', " "));
        if object.action == ObjectAction::Delete && object.hourly_cost.is_none() {
            free_deletions.push(what);
            continue;
        }
        let mut notes = differences(object);
        if let Some(Money(hourly)) = object.hourly_cost {
            let each = if number > 1 { " each" } else { "" };
            notes.insert(0, format!("{} an hour{each}", dollars(hourly)));
        }
        lines.push(format!("{} {what}{}", mark(object), in_brackets(&notes)));
    }
    if !free_deletions.is_empty() {
        lines.push(format!("{} {}", Mark::Remove, free_deletions.join(", ")));
    }
    lines
}

/// What is added to, or taken out of, objects that are not gpuform's.
pub fn edits(resource: &ResourceChange) -> Vec<String> {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    for object in &resource.objects {
        if let Some(host) = &object.within
            && !matches!(object.action, ObjectAction::Keep | ObjectAction::Adopt)
        {
            *counts
                .entry((
                    host,
                    mark(object),
                    object.kind.trim_start_matches("added_").replace('_', " "),
                ))
                .or_default() += 1;
        }
    }
    let line = |((host, mark, kind), number): ((&String, String, String), usize)| {
        let times = if number > 1 { format!("{number} x ") } else { String::new() };
        let name = escape_controls(host.rsplit('/').next().unwrap_or_default());
        format!("{mark} {times}{kind} in {name}, which is not gpuform's")
    };
    counts.into_iter().map(line).collect()
}

fn with_name(object: &ObjectChange, width: usize) -> String {
    let mut notes = Vec::new();
    if object.shared {
        notes.push("shared".to_owned());
    }
    if let Some(Money(hourly)) = object.hourly_cost {
        notes.push(format!("{} an hour", dollars(hourly)));
    }
    notes.extend(differences(object));
    let name = escape_controls(&object.name);
    format!("{} {:width$}  {name}{}", mark(object), title(object), in_brackets(&notes))
}

fn title(object: &ObjectChange) -> String {
    escape_controls(&format!("{} {}", object.provider, object.kind))
}

fn mark(object: &ObjectChange) -> String {
    match object.action {
        ObjectAction::Create => Mark::Add.to_string(),
        ObjectAction::Delete => Mark::Remove.to_string(),
        ObjectAction::Replace => paint(YELLOW, '±'),
        ObjectAction::Adopt => paint(GREEN, '='),
        ObjectAction::Update | ObjectAction::Keep => Mark::Change.to_string(),
    }
}

fn differences(object: &ObjectChange) -> Vec<String> {
    let mut all = Vec::new();
    for (name, old) in &object.differences {
        all.push(match object.attributes.all().get(name) {
            Some(new) if !new.is_object() && !old.is_null() => format!("{name}: {old} -> {new}"),
            _ => name.clone(),
        });
    }
    all
}

fn in_brackets(notes: &[String]) -> String {
    if notes.is_empty() {
        return String::new();
    }
    paint(DIM, format!(" ({})", escape_controls(&notes.join("; "))))
}
