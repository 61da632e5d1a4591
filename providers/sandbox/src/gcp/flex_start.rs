//! Managed instance groups, only as far as flex-start needs them: a resize request waits until
//! there is quota and capacity for all of its instances.

use serde_json::{Value, json};

use super::{Route, capacity, existing, instances, new, ready, show, start, target_in};
use crate::call::{Answer, Call, Request, page, refuse, require};
use crate::scenario::Scenario;
use crate::world::{Item, Phase, QUICK, SLOW, World, array, text};

const REQUESTS: &str = "resizeRequests";

pub fn check(call: &Call, mut item: Item) -> Answer<Item> {
    if item.kind == "instanceTemplates" {
        let properties = &item.body["properties"];
        let seconds = text(properties, "/scheduling/maxRunDuration/seconds").parse().unwrap_or(0);
        let is_flex =
            capacity::purchase(properties) == "flex_start" && (600..=604_800).contains(&seconds);
        return require(
            is_flex,
            "invalid",
            "the sandbox models only flex-start templates, which run for 600 to 604800 seconds",
        )
        .map(|()| item);
    }
    let template = ready(call, item.text("/instanceTemplate"))?;
    require(
        item.body["targetSize"] == 0
            && item.text("/instanceLifecyclePolicy/defaultActionOnFailure") == "DO_NOTHING",
        "invalid",
        "a group for resize requests starts empty, with repairs off",
    )?;
    item.uses = vec![template.id];
    Ok(item)
}

fn is_queued(request: &Item) -> bool {
    request.text("/state") == "ACCEPTED"
}

pub fn has_queued(world: &World, manager: &str) -> bool {
    world.children(manager, REQUESTS).any(is_queued)
}

fn properties(world: &World, manager: &Item) -> Value {
    let template = manager.uses.first().and_then(|id| world.get(id));
    template.map(|template| template.body["properties"].clone()).unwrap_or_default()
}

pub fn requests(call: &mut Call, route: &Route, method: &str) -> Answer<Value> {
    let manager = ready(call, &route.id(route.rest[0]))?;
    let id = |name: &str| format!("{}/{REQUESTS}/{name}", manager.id);
    match (method, route.rest.get(2)) {
        ("list", None) => {
            let all =
                call.world.listed(|item| item.kind == REQUESTS && item.is_part_of(&manager.id));
            let (items, next) = page(&all, call.request.query("pageToken"));
            return Ok(json!({
                "items": items.into_iter().map(|item| show(call.world, item)).collect::<Vec<_>>(),
                "nextPageToken": next,
            }));
        }
        ("insert", None) => {
            let (mut body, properties) = (call.request.json(), properties(call.world, &manager));
            let target = target_in(call.target.zone.as_deref(), &properties);
            instances::check(&Call { target: &target, world: call.world, ..*call }, &properties)?;
            require(
                body["resizeBy"].as_u64().is_some_and(|count| count > 0),
                "invalid",
                "resizeBy must be positive",
            )?;
            let id = id(text(&body, "/name"));
            if call.world.get(&id).is_some() {
                return Err(refuse(
                    409,
                    "alreadyExists",
                    format!("The resource '{id}' already exists"),
                ));
            }
            body["state"] = json!("ACCEPTED");
            let (parent, zone, phase) =
                (Some(manager.id.clone()), manager.zone.clone(), call.world.creating(SLOW));
            call.world.put(Item { parent, zone, phase, ..call.item(REQUESTS, &id, body) });
        }
        ("cancel", Some(name)) => {
            require(
                is_queued(&existing(call, &id(name))?),
                "invalid",
                "only an accepted request can be cancelled",
            )?;
            call.world.edit(&id(name), |request| request.body["state"] = json!("CANCELLED"));
        }
        ("delete", Some(name)) => {
            require(
                !is_queued(&existing(call, &id(name))?),
                "invalid",
                "an accepted request cannot be deleted",
            )?;
            call.world.remove(&id(name));
        }
        _ => {
            return Err(refuse(
                400,
                "invalid",
                format!("the sandbox does not model {}", call.target.operation),
            ));
        }
    }
    start(call, route, QUICK, None)
}

pub fn delete_instances(call: &mut Call, route: &Route) -> Answer<Value> {
    let manager = existing(call, &route.id(route.rest[0]))?;
    for link in array(&call.request.json(), "/instances") {
        let id = format!("projects/{}/{}", route.project, text(link, ""));
        if call.world.get(&id).is_some_and(|instance| instance.is_part_of(&manager.id)) {
            call.world.start_deleting(&id, SLOW);
        }
    }
    start(call, route, SLOW, None)
}

/// Serves each request that can be, and says whether any was.
pub fn serve_queue(world: &mut World, scenario: &Scenario, request: &Request) -> bool {
    let due =
        world.of_kind(REQUESTS).filter(|queued| is_queued(queued) && queued.phase == Phase::Ready);
    let mut has_served = false;
    for queued in due.cloned().collect::<Vec<_>>() {
        let Some(manager) = queued.parent.as_ref().and_then(|id| world.get(id)).cloned() else {
            continue;
        };
        let properties = properties(world, &manager);
        let target = target_in(manager.zone.as_deref(), &properties);
        let call = &mut Call {
            reservations: &[],
            request,
            target: &target,
            account: &manager.account,
            scenario,
            effect: None,
            world,
            shortage: None,
        };
        let scope = format!("zones/{}", manager.zone.as_deref().unwrap_or_default());
        let route =
            Route { project: &manager.account, scope, collection: "instances", rest: Vec::new() };
        let (count, first) =
            (queued.body["resizeBy"].as_u64().unwrap_or(0).min(5000), call.world.counter);
        let name = |index| format!("{}-v{:03x}", manager.text("/baseInstanceName"), first + index);
        let items = (0..count).map(|index| {
            Ok(Item {
                parent: Some(manager.id.clone()),
                ..new(call, &route, &name(index), properties.clone())?
            })
        });
        let items = items.collect::<Answer<Vec<_>>>();
        match items.and_then(|items| instances::start_all(call, &route, items, count as usize)) {
            Ok(None) => {
                let served = json!({ "state": "SUCCEEDED", "status": {} });
                world.edit(&queued.id, |queued| {
                    queued.body = crate::world::merged(
                        &crate::world::without(queued.body.take(), &["status"]),
                        served,
                    )
                });
                has_served = true;
            }
            // It stays in the queue, whatever the reason.
            Ok(Some((code, message))) => {
                let attempt =
                    json!({ "error": { "errors": [{ "code": code, "message": message }] } });
                world.edit(&queued.id, |queued| {
                    queued.body["status"] = json!({ "lastAttempt": attempt })
                });
            }
            Err(_) => {}
        }
    }
    has_served
}
