//! Calls about one running instance: its serial port, its metadata and its host.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{LINK, Route, account, existing, start};
use crate::call::{Answer, Call, refuse, require};
use crate::guest;
use crate::items::Key;
use crate::world::{Item, Phase, QUICK, SLOW, array, text};

/// A path may give an instance's number in place of its name.
pub fn instance(call: &Call, route: &Route) -> Answer<Item> {
    let name = route.rest.first().copied().unwrap_or_default();
    let mut numbered = call.world.with(&Key::NodeNumber(name.to_owned()));
    match numbered.find(|item| call.owns(item, "node") && item.zone == call.target.zone) {
        Some(item) => Ok(item.clone()),
        None => existing(call, &route.id(name)),
    }
}

fn running(call: &Call, route: &Route) -> Answer<Item> {
    let item = instance(call, route)?;
    let is_running = item.phase == Phase::Ready && !item.is_stopped();
    require(is_running, "resourceNotReady", format!("The resource '{}' is not ready", item.id))?;
    Ok(item)
}

pub fn serial_port(call: &Call, route: &Route) -> Answer<Value> {
    let item = running(call, route)?;
    Ok(json!({ "contents": guest::console(call.world, call.scenario, &item) }))
}

/// It is twelve digits, and so is base64 as it stands.
pub fn metadata_fingerprint(item: &Item) -> String {
    let mut hasher = DefaultHasher::new();
    item.body["metadata"]["items"].to_string().hash(&mut hasher);
    format!("{:012}", hasher.finish() % 1_000_000_000_000)
}

pub fn set_metadata(call: &mut Call, route: &Route) -> Answer<Value> {
    let mut item = instance(call, route)?;
    let body = call.request.json();
    if text(&body, "/fingerprint") != metadata_fingerprint(&item) {
        return Err(refuse(412, "conditionNotMet", "Supplied fingerprint does not match"));
    }
    let items = array(&body, "/items");
    let fits = items.iter().all(|entry| text(entry, "/value").len() <= 256 * 1024);
    require(fits, "invalid", "a metadata value is too large")?;
    item.body["metadata"] = json!({ "items": items });
    account::check_os_login(call, &item.body)?;
    let id = item.id.clone();
    call.world.put(item);
    if let Some(entry) = items.iter().find(|entry| entry["key"] == "gpuform-notice") {
        guest::edit(call.world, &id, |guest| guest.notice = Some(text(entry, "/value").to_owned()));
    }
    start(call, route, QUICK, None)
}

pub fn report_host(call: &mut Call, route: &Route) -> Answer<Value> {
    let item = running(call, route)?;
    let is_large = item.node.as_ref().is_some_and(|node| {
        node.accelerators == 8
            && node.purchase != "spot"
            && ["a3-", "a4-"].iter().any(|start| node.instance_type.starts_with(start))
    });
    require(is_large, "invalid", "the hosts of such instances cannot be reported")?;
    let has_reason = !array(&call.request.json(), "/faultReasons").is_empty();
    require(has_reason, "required", "a fault reason is required")?;
    start(call, route, SLOW, None)
}

/// The one list of operations that is modelled: a zone's deletions that are still running.
pub fn deletions(call: &Call, route: &Route) -> Answer<Value> {
    require(
        call.request.query("filter") == r#"(operationType = "delete") AND (status = "RUNNING")"#,
        "invalid",
        "the sandbox does not model that filter",
    )?;
    let mut items = Vec::new();
    for node in call.here("node").filter(|node| node.zone == call.target.zone) {
        if node.is_deleting() {
            items.push(json!({
                "name": format!("operation-delete-{}", node.text("/id")),
                "zone": format!("{LINK}projects/{}/{}", route.project, route.scope),
                "operationType": "delete",
                "status": "RUNNING",
                "targetId": node.text("/id"),
                "targetLink": format!("{LINK}{}", node.id),
            }));
        }
    }
    Ok(json!({ "items": items }))
}
