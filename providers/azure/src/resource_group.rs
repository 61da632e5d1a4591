//! Resource groups, which hold each resource's other objects.

use gpuform_api::{Error, Object, Observed, Progress, Result, Status, Tags};
use serde_json::Value;

use crate::arm::{Arm, RESOURCES, deleting, model, names, started};
use crate::read::{Id, Reader};
use crate::registration;
use crate::spec::Spec;
use crate::write::{body_of, unsupported};

pub async fn observe_resource_groups(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let groups = reader.resource_groups().await?;
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let mut spec = Spec::ResourceGroup { providers_registered: None };
    let mut is_under_way = false;
    let mut warning = None;
    match registration::unregistered(reader.arm).await {
        Ok(missing) => {
            spec = Spec::ResourceGroup { providers_registered: Some(missing.is_empty()) };
            is_under_way =
                !missing.is_empty() && missing.iter().all(|namespace| namespace.is_under_way);
        }
        Err(error) if error.is_retryable() => return Err(error),
        Err(error) => {
            warning = Some(format!(
                "cannot tell whether Azure's resource providers are registered: {error}"
            ))
        }
    }
    let mut all = Vec::new();
    for group in &groups {
        let mut observed =
            reader.observed(group, &spec).output(Observed::WARNING, warning.as_ref());
        if is_under_way && observed.status == Status::Ready {
            observed.status = Status::Pending;
        }
        all.push(observed);
    }
    Ok(all)
}

pub async fn put(arm: &Arm, object: &Object, old_tags: &Tags) -> Result<Progress> {
    let group = &object.id.name;
    match object.spec()? {
        Spec::ResourceGroup { .. } => {
            let body = model::<azure_mgmt_resources::models::ResourceGroup>(body_of(
                object,
                old_tags,
                Value::Null,
                Value::Null,
            ))?;
            started(
                arm.resources
                    .resource_groups_client()
                    .create_or_update(group, body, &arm.subscription)
                    .send()
                    .await,
            )
        }
        _ => Err(unsupported("create", &object.id.kind)),
    }
}

pub async fn delete(arm: &Arm, current: &Observed) -> Result<Progress> {
    let [group, ..] = names(&current.cloud_id);
    match current.spec()? {
        Spec::ResourceGroup { .. } => {
            // Deleting a group deletes whatever is in it, and ours have all gone by now.
            if let Some(left) =
                arm.list::<Id>(&format!("{}/resources", current.cloud_id), RESOURCES).await?.first()
            {
                return Err(Error::busy(format!("it still holds {}", left.id)));
            }
            deleting(
                arm.resources
                    .resource_groups_client()
                    .delete(group, &arm.subscription)
                    .send()
                    .await,
            )
        }
        _ => Err(unsupported("delete", &current.id.kind)),
    }
}
