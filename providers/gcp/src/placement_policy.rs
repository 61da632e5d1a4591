//! Placement policies, which keep the nodes of a fabric close together.

use google_cloud_compute_v1::model as sdk;
use google_cloud_compute_v1::model::resource_policy_group_placement_policy::Collocation;
use gpuform_api::{Object, Observed, Progress, Result};

use crate::clients::Clients;
use crate::operations::{deleting, started};
use crate::read::{Reader, in_regions, last_part};
use crate::spec::Spec;
use crate::write::DESCRIPTION;

pub async fn list_policies(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    Ok(in_regions!(reader, reader.clients.policies, resource_policies)
        .filter_map(|item| {
            let compact = item
                .group_placement_policy
                .as_ref()
                .is_some_and(|policy| policy.collocation == Some(Collocation::Collocated));
            reader.observed(
                &item.name,
                &item.region,
                &item.self_link,
                Spec::PlacementPolicy {
                    compact,
                    gpu_topology: item
                        .group_placement_policy
                        .as_ref()
                        .and_then(|policy| policy.gpu_topology.clone()),
                },
            )
        })
        .collect())
}

pub async fn write(clients: &Clients, object: &Object) -> Result<Progress> {
    let project = &clients.project;
    let region = &object.id.region;
    let name = &object.id.name;
    let Spec::PlacementPolicy { gpu_topology, .. } = object.spec()? else {
        return Err(gpuform_api::Error::invalid("it is not a placement policy"));
    };
    // With a count set, a policy would work at exactly that size only.
    let placement = sdk::ResourcePolicyGroupPlacementPolicy::new()
        .set_collocation(Collocation::Collocated)
        .set_or_clear_gpu_topology(gpu_topology);
    let body = sdk::ResourcePolicy::new()
        .set_name(name)
        .set_description(DESCRIPTION)
        .set_group_placement_policy(placement);

    let reply = clients
        .policies
        .insert()
        .set_project(project)
        .set_region(region)
        .set_body(body)
        .send()
        .await;
    started(reply)
}

pub async fn delete(clients: &Clients, current: &Observed) -> Result<Progress> {
    let project = &clients.project;
    let region = &current.id.region;
    let name = last_part(&current.cloud_id);
    let reply = clients
        .policies
        .delete()
        .set_project(project)
        .set_region(region)
        .set_resource_policy(name)
        .send()
        .await;
    deleting([reply])
}
