//! Lists a fleet's objects, and picks images. Lambda's lists come whole unless pages are asked for.

use std::collections::BTreeMap;

use gpuform_api::{
    Error, FLEET_TAG, GLOBAL, ImageQuery, Node, NodeStatus, Observed, Result, Scope, Status, Tags,
};

use crate::api::Api;
use crate::spec::{FORGOTTEN, INSTANCES, KEYS, RULESETS, Spec};
use crate::wire::{Image, Instance, InstanceStatus, Ruleset, SshKey};

/// An instance does not say what it booted, so a tag does.
pub const IMAGE_TAG: &str = "gpuform-image";

pub async fn list(api: &Api, provider: &str, scope: &Scope) -> Result<Vec<Observed>> {
    let ours = |id: &str, name: String| {
        scope.known.get(id).cloned().or(scope.fleet.owns(&name).then_some(name))
    };
    // A launch may make a key again under its name, so the name is its id.
    let key = |SshKey { name, .. }| {
        scope
            .fleet
            .owns(&name)
            .then(|| Observed::new(provider, GLOBAL, &name, &name, &Spec::SshKey))
    };
    let ruleset = |Ruleset { id, name, region, mut rules }| {
        for rule in rules.iter_mut().filter(|rule| !rule.source_network.contains('/')) {
            rule.source_network += "/32";
        }
        rules.sort();
        Some(Observed::new(
            provider,
            &region.name,
            ours(&id, name)?,
            &id,
            &Spec::Firewall { rules },
        ))
    };
    Ok(match scope.listing.as_str() {
        INSTANCES => groups(provider, scope, api.get(INSTANCES).await?),
        KEYS => api.get::<Vec<_>>(KEYS).await?.into_iter().filter_map(key).collect(),
        RULESETS => api.get::<Vec<_>>(RULESETS).await?.into_iter().filter_map(ruleset).collect(),
        other => return Err(Error::invalid(format!("there is no listing {other}"))),
    })
}

fn groups(provider: &str, scope: &Scope, instances: Vec<Instance>) -> Vec<Observed> {
    let mut groups = BTreeMap::new();
    for instance in instances {
        let status = match instance.status {
            InstanceStatus::Booting => NodeStatus::Starting,
            InstanceStatus::Alive => NodeStatus::Running,
            InstanceStatus::Terminating => NodeStatus::Leaving,
            InstanceStatus::Terminated | InstanceStatus::Preempted => continue,
        };
        let mut tags: Tags =
            instance.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect();
        let Some(name) = scope.name_of(&instance.id, &tags) else { continue };
        let image = tags.remove(IMAGE_TAG);
        if instance.name.is_some_and(|name| name.ends_with(FORGOTTEN)) {
            tags.clear();
        }
        let group =
            groups.entry((instance.region.name.clone(), name.clone())).or_insert_with(|| {
                let instance_type = instance.instance_type.name;
                let spec = Spec::Instances { instance_type, image: None, firewall: None };
                Observed::new(provider, &instance.region.name, &name, &name, &spec)
                    .output(Observed::IMAGE, image)
            });
        // A group keeps its mark until every node has been let go of.
        let mark = [&tags, &group.tags].into_iter().find_map(|tags| tags.get(FLEET_TAG)).cloned();
        let private_ip = instance.private_ip;
        let public_ip = instance.ip;
        group.add_node(
            Node { id: instance.id, status, private_ip, public_ip, attachment: None },
            &tags,
        );
        group.tags.extend(mark.map(|mark| (FLEET_TAG.to_owned(), mark)));
    }
    let settled = |group: Observed| {
        let is_going = group.nodes.iter().all(|node| node.status == NodeStatus::Leaving);
        group.status(if is_going { Status::Deleting } else { Status::Ready })
    };
    groups.into_values().map(settled).collect()
}

/// A pool's `image` is an id, or a family whose newest is taken.
pub fn image(images: &[Image], query: &ImageQuery, family: &gpuform_api::Family) -> Result<String> {
    let wanted = query.requested.as_deref().unwrap_or(&family.image);
    let architecture = if family.arm { "arm64" } else { "x86_64" };
    let fitting = images.iter().filter(|image| {
        image.region.name == query.region
            && image.architecture == architecture
            && (image.id == wanted || image.family == wanted)
    });
    let newest = fitting.max_by_key(|image| (image.created_time, &image.id));
    newest.map(|image| image.id.clone()).ok_or_else(|| {
        Error::invalid(format!("no {architecture} image there has the id or family {wanted:?}"))
    })
}
