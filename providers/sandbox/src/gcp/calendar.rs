//! Compute Engine's advice on capacity, and future reservations in calendar mode.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{LINK, Route, new, start};
use crate::block::{self, Block, Bought};
use crate::call::{Answer, Call, require};
use crate::scenario::Target;
use crate::world::{Item, Phase, QUICK, SLOW, text};

fn time(value: &Value, pointer: &str) -> Option<Timestamp> {
    text(value, pointer).parse().ok()
}

pub fn capacity(call: &Call) -> Answer<Value> {
    let body = call.request.json();
    let zone = text(&body, "/distributionPolicy/zones/0/zone").strip_prefix("zones/");
    require(
        zone.is_some() && body["size"].is_u64(),
        "invalid",
        "the sandbox models advice on one zone",
    )?;
    let target = Target { zone: zone.map(str::to_owned), ..call.target.clone() };
    let scores =
        json!({ "obtainability": call.scenario.hint(&target), "estimatedUptime": "3600s" });
    Ok(json!({ "recommendations": [{ "scores": scores }] }))
}

pub fn advise(call: &Call) -> Answer<Value> {
    let body = call.request.json();
    let specs = body["futureResourcesSpecs"].as_object().cloned().unwrap_or_default();
    require(specs.len() == 1, "invalid", "exactly one spec is required")?;
    let mut all = serde_json::Map::new();
    for (name, spec) in specs {
        let wanted = |name| text(&spec, &format!("/targetResources/specificSkuResources/{name}"));
        let seconds =
            text(&spec, "/timeRangeSpec/minDuration").trim_end_matches('s').parse::<u32>();
        let hours = i64::from(seconds.unwrap_or(0) / 3600);
        let nodes = wanted("instanceCount").parse().unwrap_or(0);
        require(nodes > 0 && hours >= 24, "invalid", "a count and at least a day are required")?;
        // The caller's dates go by the real time, and the sandbox's by its own calendar.
        let ahead = jiff::SignedDuration::from_secs(call.world.clock_offset.into());
        let earliest = time(&spec, "/timeRangeSpec/startTimeNotEarlierThan");
        let latest = time(&spec, "/timeRangeSpec/startTimeNotLaterThan");
        let found = block::on_sale(call, nodes, hours).into_iter().find(|block| {
            block.instance_type == wanted("machineType")
                && earliest.is_none_or(|earliest| block.starts >= earliest)
                && latest.is_none_or(|latest| block.starts - ahead <= latest)
        });
        let recommended = found.map_or(json!({}), |block| {
            json!({
                "recommendationId": block.offering_id(),
                "recommendationType": "FUTURE_RESERVATION",
                "location": format!("zones/{}", block.zone),
                "startTime": block.starts,
                "endTime": block.starts + jiff::SignedDuration::from_hours(hours),
            })
        });
        all.insert(name, recommended);
    }
    Ok(json!({ "recommendations": [{ "recommendationsPerSpec": all }] }))
}

pub fn insert(call: &mut Call, route: &Route) -> Answer<Value> {
    let body = call.request.json();
    let is_calendar = body["reservationMode"] == "CALENDAR"
        && body["planningStatus"] == "SUBMITTED"
        && body["deploymentType"] == "DENSE"
        && body["specificReservationRequired"] == true
        && body["autoDeleteAutoCreatedReservations"] == true
        && body["reservationName"] == body["name"];
    require(
        is_calendar,
        "invalid",
        "the sandbox models calendar mode, with a reservation of the same name",
    )?;
    let item = new(call, route, text(&body, "/name"), Value::Null)?;
    let nodes = text(&body, "/specificSkuProperties/totalCount").parse().unwrap_or(usize::MAX);
    let starts = time(&body, "/timeWindow/startTime").unwrap_or(Timestamp::MIN);
    let ends = time(&body, "/timeWindow/endTime").unwrap_or(starts);
    let hours = ends.duration_since(starts).as_hours();
    let found = block::on_sale(call, nodes, hours).into_iter().find(|block| {
        block.instance_type == text(&body, "/specificSkuProperties/instanceProperties/machineType")
            && Some(&block.zone) == call.target.zone.as_ref()
            && block.starts == starts
    });
    let Some(found) = found else {
        let error = json!({ "code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "There is no capacity for those dates." });
        return start(call, route, QUICK, Some(json!({ "errors": [error] })));
    };
    let offering = found.offering_id();
    let mut body = block::body(call.world, Block { nodes, ends, ..found });
    body["offering"] = json!(offering);
    call.world.put(Item {
        kind: block::KIND.to_owned(),
        body,
        phase: call.world.creating(SLOW),
        ..item
    });
    start(call, route, QUICK, None)
}

pub fn list(call: &Call) -> Value {
    let mut by_zone = json!({});
    for item in call.world.listed(|item| call.owns(item, block::KIND)) {
        let Some(Bought { terms, .. }) = Bought::of(item) else { continue };
        let status = match block::reservation(item) {
            _ if matches!(item.phase, Phase::Creating(_)) => "PENDING_APPROVAL",
            None => "DECLINED",
            Some(found) => found.state(call.world, ["PROCURING", "FULFILLED", "FULFILLED"]),
        };
        let shown = json!({
            "name": item.id.rsplit('/').next(),
            "zone": format!("{LINK}projects/{}/zones/{}", call.account, terms.zone),
            "reservationMode": "CALENDAR",
            "timeWindow": { "startTime": terms.starts, "endTime": terms.ends },
            "specificSkuProperties": {
                "totalCount": terms.nodes.to_string(),
                "instanceProperties": { "machineType": terms.instance_type },
            },
            "status": { "procurementStatus": status },
        });
        let here = &mut by_zone[format!("zones/{}", terms.zone)]["futureReservations"];
        match here.as_array_mut() {
            Some(all) => all.push(shown),
            None => *here = json!([shown]),
        }
    }
    json!({ "items": by_zone })
}
