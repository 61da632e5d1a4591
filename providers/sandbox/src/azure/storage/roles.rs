//! Managed identities, role assignments, and what they allow.

use serde_json::json;

use super::super::{draft, existing, paged};
use super::{keep, shown};
use crate::call::{Answer, Call, Reply, refuse, require};
use crate::storage::Access;
use crate::world::{Item, World};

const ASSIGNMENTS: &str = "roleAssignments";
const IDENTITIES: &str = "userAssignedIdentities";
const BLOB_READER: &str = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1";
const BLOB_CONTRIBUTOR: &str = "ba92f5b4-2d11-453d-a403-e96b0029c9fe";
const KEY_USER: &str = "e147488a-f6f5-4113-8e2d-b22465e65bf6";

pub fn new_uuid(call: &mut Call) -> String {
    format!("00000000-0000-4000-8000-{:012x}", call.world.next())
}

pub fn put_identity(call: &mut Call, kind: &str) -> Answer {
    let mut identity = draft(call, kind)?;
    identity.body["properties"] = match call.world.get(&identity.id) {
        Some(old) => old.body["properties"].clone(),
        None => json!({
            "tenantId": "00000000-0000-4000-8000-000000000000",
            "principalId": new_uuid(call),
            "clientId": new_uuid(call),
        }),
    };
    Ok(keep(call, identity))
}

/// Any vault or registry that is asked for by name exists, so that a configuration can be rehearsed.
pub fn resources_named(call: &Call) -> Answer {
    let filter: Vec<&str> = call.request.query("$filter").split('\'').collect();
    if let [_, full_type, ""] = filter[..] {
        let kind = full_type.rsplit('/').next().unwrap_or_default();
        let all = call.world.listed(|item| call.owns(item, kind));
        return Ok(paged(call, &all, |item| {
            let name = item.id.rsplit('/').next();
            Some(json!({ "id": item.id, "name": name, "type": full_type, "location": item.region }))
        }));
    }
    let [_, kind, _, name, _] = filter[..] else {
        return Err(refuse(400, "InvalidFilter", "the sandbox models a type and a name"));
    };
    let id =
        format!("/subscriptions/{}/resourceGroups/sample/providers/{kind}/{name}", call.account);
    Ok(Reply::json(200, &json!({ "value": [{ "id": id, "name": name, "type": kind }] })))
}

pub fn list(call: &Call) -> Reply {
    let principal = call.request.query("$filter").split('\'').nth(1).unwrap_or_default();
    let is_wanted = |item: &Item| item.text("/properties/principalId") == principal;
    let all = call.world.listed(|item| call.owns(item, ASSIGNMENTS) && is_wanted(item));
    paged(call, &all, |item| Some(shown(item)))
}

pub fn assign(call: &mut Call, kind: &str) -> Answer {
    let path = &call.request.path;
    let scope = path.split("/providers/Microsoft.Authorization/").next().unwrap_or_default();
    let mut assignment = call.item(kind, path, call.request.json());
    if scope.contains("/Microsoft.Storage/") {
        assignment.parent = Some(existing(call, scope)?.id);
    }
    let is_whole = ["principalId", "roleDefinitionId"]
        .iter()
        .all(|name| assignment.body["properties"][name].is_string());
    require(is_whole, "InvalidRequestContent", "an assignment needs a principal and a role")?;
    assignment.body["properties"]["scope"] = json!(scope);
    Ok(keep(call, assignment))
}

/// The scopes at which a principal has a role.
fn scopes<'a>(
    world: &'a World,
    principal: &'a str,
    role: &'a str,
) -> impl Iterator<Item = &'a str> {
    let is_wanted = move |item: &&Item| {
        item.text("/properties/principalId") == principal
            && item.text("/properties/roleDefinitionId").ends_with(role)
    };
    world.of_kind(ASSIGNMENTS).filter(is_wanted).map(|item| item.text("/properties/scope"))
}

pub fn may_use_a_key(world: &World, identity: &str) -> bool {
    let principal =
        world.get(identity).map_or("", |identity| identity.text("/properties/principalId"));
    scopes(world, principal, KEY_USER).next().is_some()
}

/// Whether anybody may write to every container of an account.
pub fn has_a_writer(world: &World, account: &str) -> bool {
    world
        .children(account, ASSIGNMENTS)
        .any(|item| item.text("/properties/roleDefinitionId").ends_with(BLOB_CONTRIBUTOR))
}

fn access(world: &World, identity: Option<&Item>, bucket: &Item) -> Access {
    let Some(identity) = identity else { return Access::default() };
    let container =
        bucket.data.address.as_deref().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let id = format!("{}/blobServices/default/containers/{container}/", bucket.id).to_lowercase();
    let has = |role: &str| {
        let mut scopes = scopes(world, identity.text("/properties/principalId"), role);
        scopes.any(|scope| id.starts_with(&format!("{scope}/").to_lowercase()))
    };
    Access { read: has(BLOB_READER) || has(BLOB_CONTRIBUTOR), write: has(BLOB_CONTRIBUTOR) }
}

pub fn node_access(world: &World, node: &Item, bucket: &Item) -> Access {
    let mut ids =
        node.body["identity"][IDENTITIES].as_object().into_iter().flat_map(|all| all.keys());
    access(world, ids.find_map(|id| world.get(id)), bucket)
}

/// What the holder of another cloud's token for `subject` may do as the identity with this client id.
pub fn federated_access(world: &World, client: &str, subject: &str, bucket: &Item) -> Access {
    let trusts = |identity: &Item| {
        let mut credentials = world.children(&identity.id, "federatedIdentityCredentials");
        credentials.any(|credential| credential.text("/properties/subject") == subject)
    };
    let mut identities = world.of_kind(IDENTITIES);
    access(
        world,
        identities.find(|item| item.text("/properties/clientId") == client && trusts(item)),
        bucket,
    )
}
