//! Things that make a fleet better and that it can run without, such as an endpoint to S3.
//!
//! A role that was written for an earlier release may not be allowed to read or build them. That
//! must stop nothing, and must not leave the plan showing a change for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use gpuform_api::{Addition, GLOBAL, Kind, Object, ObjectId, Status};
use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::observations::Observations;
use super::report::ObjectChange;
use super::{Change, ObjectAction, Report, Resource};

/// What a saved plan showed. An addition that it did not show is left for the next plan.
#[derive(Clone, Default)]
pub struct Reviewed {
    /// For each object that was to be made or changed, the attributes that were to be written.
    written: BTreeMap<ObjectId, BTreeSet<String>>,
    /// The providers and regions of its brief fallbacks, whose objects it does not list.
    unlisted: BTreeSet<(String, String)>,
}

impl Reviewed {
    pub fn of(report: &Report) -> Self {
        let mut reviewed = Self::default();
        for resource in &report.resource_changes {
            for object in resource.objects.iter() {
                reviewed.add(object);
            }
            for fallback in &resource.fallbacks {
                for object in fallback.objects.iter() {
                    reviewed.add(object);
                }
                if fallback.brief {
                    for region in [fallback.placement.region.as_str(), GLOBAL] {
                        reviewed
                            .unlisted
                            .insert((fallback.placement.provider.clone(), region.to_owned()));
                    }
                }
            }
        }
        reviewed
    }

    fn add(&mut self, object: &ObjectChange) {
        let names = match object.action {
            ObjectAction::Create | ObjectAction::Replace => {
                object.attributes.all().keys().cloned().collect()
            }
            ObjectAction::Update => object.differences.keys().cloned().collect(),
            _ => return,
        };
        self.written.insert(
            ObjectId::new(&object.provider, &object.region, &object.kind, &object.name),
            names,
        );
    }

    fn shows(&self, change: &Change, addition: &Addition) -> bool {
        let id = &change.id;
        match self.written.get(id) {
            Some(names) => addition.attribute.as_ref().is_none_or(|name| names.contains(name)),
            None => {
                change.recorded.is_none()
                    && self.unlisted.contains(&(id.provider.clone(), id.region.clone()))
            }
        }
    }
}

/// The warning for an addition that a cloud would not read or build.
pub fn lacking(address: &Address, addition: &Addition, why: &str) -> Diagnostic {
    let Addition { title, permissions, consequence, .. } = addition;
    Diagnostic::warning(format!("{address} does not have {title}: it needs {permissions}"))
        .help(format!("without that, {consequence}; {why}"))
}

/// Removes from the changes each addition that this plan may not make. Warns of additions that cannot
/// be read, that were refused before, or that would disturb running nodes.
pub fn review(
    changes: &mut [Change],
    spares: &mut [Change],
    resources: &[Resource],
    observations: &Observations,
    diagnostics: &mut Diagnostics,
) {
    let records = resources.iter().filter_map(|resource| resource.prior.as_ref());
    let refused = records.flat_map(|record| &record.refused_additions).collect();
    let reviewer = Reviewer { resources, observations, refused };
    for change in changes {
        reviewer.review(change, diagnostics);
    }
    for spare in spares {
        reviewer.review(spare, &mut Diagnostics::default());
    }
}

struct Reviewer<'a> {
    resources: &'a [Resource],
    observations: &'a Observations<'a>,
    /// The objects whose additions an earlier apply was refused.
    refused: BTreeSet<&'a ObjectId>,
}

impl Reviewer<'_> {
    fn review(&self, change: &mut Change, diagnostics: &mut Diagnostics) {
        let Ok((_, kind)) = self.observations.inputs.providers.kind(&change.id) else { return };
        let address = &self.resources[change.users[0]].address;
        for addition in &kind.additions {
            if let Some(error) = self.observations.unread(&change.id) {
                let warning = lacking(address, addition, &format!("the cloud said: {error}"));
                let summary = format!(
                    "cannot tell whether {address} has {}: it needs {}",
                    addition.title, addition.permissions
                );
                diagnostics.push(if change.recorded.is_some() {
                    Diagnostic { summary, ..warning }
                } else {
                    warning
                });
                change.action = ObjectAction::Keep;
                change.differences.clear();
                continue;
            }
            if !is_pending(change, addition) {
                continue;
            }
            if !self.may_make(change, addition) {
                withhold(change, addition);
                continue;
            }
            if self.refused.contains(&change.id) && is_only_additions(change, kind) {
                change.is_retry = true;
                diagnostics.push(lacking(
                    address,
                    addition,
                    "the cloud refused it, and each apply tries again",
                ));
            } else if let Some(caution) = &addition.caution
                && self.alters_what_exists(change, addition)
            {
                diagnostics.push(Diagnostic::warning(format!(
                    "{address} gains {}: {caution}",
                    addition.title
                )));
            }
        }
    }

    fn may_make(&self, change: &Change, addition: &Addition) -> bool {
        if let Some(reviewed) = self.observations.reviewed_additions() {
            return reviewed.shows(change, addition);
        }
        // `reconcile` puts back what has been lost and builds new sites whole, and adds nothing else.
        let was_applied = change.recorded.as_ref().is_some_and(|recorded| {
            addition.attribute.as_ref().is_none_or(|name| recorded.attributes.0.contains_key(name))
        });
        // A queued pool's idle objects were made in part, and are finished when it lands.
        let mut records = self.resources.iter().filter_map(|resource| resource.prior.as_ref());
        self.observations.inputs.rules().may_make_additions
            || was_applied
            || records.any(|record| record.is_idle(&change.id))
            || !self.alters_what_exists(change, addition)
    }

    fn alters_what_exists(&self, change: &Change, addition: &Addition) -> bool {
        if addition.attribute.is_some() {
            return change.action == ObjectAction::Update;
        }
        // An object of a pool alters the network or the group that it is added to, if nodes run there.
        let Some(stem) = change.id.stem() else { return false };
        let records = self.resources.iter().filter_map(|resource| resource.prior.as_ref());
        let mut groups = records.flat_map(|record| record.body.groups());
        groups.any(|group| group.has_stem(&stem) && group.launched() > 0)
    }
}

fn is_pending(change: &Change, addition: &Addition) -> bool {
    match &addition.attribute {
        None => change.action == ObjectAction::Create,
        Some(name) if change.action.is_new() => {
            change.desired.iter().any(|object| object.attributes.0.contains_key(name))
        }
        Some(name) => change.differences.contains(name),
    }
}

fn is_only_additions(change: &Change, kind: &Kind) -> bool {
    if change.action == ObjectAction::Update {
        return change.differences.iter().all(|name| kind.addition(Some(name)).is_some());
    }
    kind.addition(None).is_some()
}

fn withhold(change: &mut Change, addition: &Addition) {
    let Some(name) = &addition.attribute else {
        change.action = ObjectAction::Keep;
        return;
    };
    if let Some(object) = &mut change.desired {
        Rc::<Object>::make_mut(object).attributes.0.remove(name);
    }
    change.differences.remove(name);
    let Some(current) = change.current.as_ref().filter(|current| current.status == Status::Ready)
    else {
        return;
    };
    if change.action == ObjectAction::Update && change.differences.is_empty() {
        let is_recorded =
            change.recorded.as_ref().is_some_and(|recorded| recorded.id == current.cloud_id);
        change.action = if is_recorded { ObjectAction::Keep } else { ObjectAction::Adopt };
    }
}
