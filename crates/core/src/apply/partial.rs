//! Makes an object before some of those that it refers to, as a subnet before its NAT gateway.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::{Object, ObjectId, Reference};

use super::{Applier, Stop};
use crate::plan::{Change, ObjectAction};

/// `object` with no reference to any of `missing`, and with no addition. None if there is nothing
/// to gain by making it in two steps.
fn without(applier: &Applier, object: &Object, missing: &BTreeSet<ObjectId>) -> Option<Object> {
    let mut partial = object.clone();
    for value in partial.attributes.0.values_mut() {
        if Reference::parse(value).is_some_and(|reference| missing.contains(&reference.object)) {
            *value = "".into();
        }
    }
    let (_, kind) = applier.inputs.providers.kind(&object.id).ok()?;
    let has_late_addition = kind.additions.iter().any(|addition| addition.comes_after_launch);
    if missing.is_empty() || (partial == *object && !has_late_addition) {
        return None;
    }
    partial.attributes.0.retain(|name, _| kind.addition(Some(name)).is_none());
    partial.after.retain(|id| !missing.contains(id));
    Some(partial)
}

/// Returns once the object exists. Converging it afterwards adds what was left out.
pub async fn converge_without<'a>(
    applier: &Applier<'a>,
    change: &'a Change,
    missing: &BTreeSet<ObjectId>,
) -> Result<(), Stop> {
    // Another pool may be building the whole object already.
    let is_begun = applier.outcomes.borrow().contains_key(&change.id);
    let partial = match &change.desired {
        Some(object) if !is_begun => without(applier, object, missing),
        _ => None,
    };
    let Some(partial) = partial else {
        applier.converge_once(change).await?;
        return applier.save(change);
    };
    if !change.action.is_new() {
        return Ok(());
    }
    let partial = Change { desired: Some(Rc::new(partial)), ..change.clone() };
    let outcome = applier.partial_outcomes.borrow_mut().entry(&change.id).or_default().clone();
    let create = || applier.shown(&partial, ObjectAction::Create, applier.converge(&partial));
    outcome.get_or_init(create).await.clone()?;
    applier.save(&partial)
}

/// Waits for a partial creation that is under way, so that the object is not created twice.
pub async fn wait_for_partial(applier: &Applier<'_>, id: &ObjectId) {
    let outcome = applier.partial_outcomes.borrow().get(id).cloned();
    if let Some(outcome) = outcome {
        // The cell's first user is already filling it, so this only waits.
        outcome.get_or_init(async || Ok(())).await;
    }
}
