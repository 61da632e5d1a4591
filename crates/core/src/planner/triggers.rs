//! `replace_triggered_by`: replacing a resource because another one changes.

use gpuform_lang::config::{Instance, Trigger};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use crate::kinds::exports::recorded_value;
use crate::kinds::kind_of;
use crate::plan::context::PlanContext;
use crate::plan::explanation::Reason;
use crate::plan::{Resource, changed_arguments};
use crate::state::Record;

/// Why an instance has to be replaced, if it has to. What it names has been visited already.
pub fn fired_trigger(
    context: &PlanContext,
    instance: &Instance,
    prior: Option<&Record>,
    diagnostics: &mut Diagnostics,
) -> Option<Reason> {
    let mut fired = None;
    for trigger in &instance.triggers {
        let named = context.resources.iter().filter(|other| trigger.address.covers(&other.address));
        for resource in named {
            if diagnostics.take(has_changed(resource, trigger)) == Some(true) {
                let attribute = trigger.attribute.iter().map(|name| format!(".{name}"));
                fired = Some(format!("{}{}", resource.address, attribute.collect::<String>()));
            }
        }
    }
    // A resource that does not exist yet has nothing to replace.
    let prior = prior?;
    if !context.inputs.rules().may_change_resources {
        return None;
    }
    // An earlier apply saw a trigger fire, and stopped before it had replaced the resource.
    let is_owed =
        prior.owes_replacement == Some(prior.generation()) && !instance.triggers.is_empty();
    if fired.is_none() && !is_owed {
        return None;
    }
    Some(Reason::Triggered { by: fired })
}

/// Making a resource for the first time is no change to it, and neither is refilling a pool.
fn has_changed(resource: &Resource, trigger: &Trigger) -> Result<bool> {
    let Some(desired) = &resource.desired else { return Ok(false) };
    if let Some(name) = &trigger.attribute
        && let Some(exports) = desired.exports.entries()
        && !exports.contains_key(name)
    {
        let error = Diagnostic::error(format!("{} has no attribute `{name}`", resource.address));
        return Err(error.at(&trigger.span).suggest(name, exports.keys()));
    }
    let Some(prior) = resource.prior.as_ref().filter(|prior| prior.has_finished_an_apply()) else {
        return Ok(false);
    };
    let changed: Vec<&String> = changed_arguments(resource).collect();
    let is_replaced = kind_of(&resource.address).is_replacement(&prior.body, &desired.record.body);
    let is_changed = is_replaced || !changed.is_empty();
    let Some(name) = &trigger.attribute else { return Ok(is_changed) };
    if changed.contains(&name) {
        return Ok(true);
    }
    // State has only a digest of a sensitive argument, and `changed` has compared that.
    let Some(new) = desired.exports.get(name).filter(|value| !value.has_sensitive()) else {
        return Ok(false);
    };
    let is_same = recorded_value(prior).get(name).is_some_and(|old| old.to_json() == new.to_json());
    Ok(is_changed && (new.has_unknown() || !is_same))
}
