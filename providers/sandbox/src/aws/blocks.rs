//! Buying and extending Capacity Blocks. No call here takes an idempotency token.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::query::Params;
use super::{Kind, existing, kind, new};
use crate::block::{self, Block, Bought, Extension};
use crate::call::{Answer, Call, refuse, require};
use crate::machines;
use crate::world::{Item, Phase, SLOW};

pub const BLOCK: Kind =
    kind(block::KIND, "cr", "capacity-reservation", "InvalidCapacityReservationId.NotFound");

/// An account's names for a region's zones are not in the order of their ids.
fn zone_name(region: &str, zone_id: &str) -> String {
    let number = zone_id.bytes().last().unwrap_or(b'1').wrapping_sub(b'0');
    let local = zone_id.split('-').skip(1).find(|part| !part.starts_with("az"));
    let local = local.map(|metro| format!("-{metro}")).unwrap_or_default();
    format!("{region}{local}{}", char::from(b'a' + number % 8))
}

pub fn zones(call: &Call, params: &Params) -> Value {
    let region = call.target.region.as_deref().unwrap_or_default();
    let in_catalog =
        machines::offers("aws", Some(region)).into_iter().filter_map(|offer| offer.zone);
    let in_scenario = call.scenario.blocks.iter().flatten().filter(|block| block.region == region);
    let ids: std::collections::BTreeSet<&str> =
        in_catalog.chain(in_scenario.map(|block| block.zone.as_str())).collect();
    let wanted = params.values("ZoneName");
    let mut all = Vec::new();
    for id in ids {
        let name = zone_name(region, id);
        if wanted.is_empty() || wanted.contains(&name) {
            all.push(json!({ "zoneName": name, "zoneId": id, "zoneState": "available", "regionName": region }));
        }
    }
    json!({ "availabilityZoneInfo": all })
}

fn hours(params: &Params, name: &str) -> Answer<i64> {
    let hours = i64::from(params.number(name).unwrap_or(0));
    let step = if hours <= 14 * 24 { 24 } else { 7 * 24 };
    let is_sold = (24..=182 * 24).contains(&hours) && hours % step == 0;
    require(is_sold, "InvalidParameterValue", "The duration is not valid.").map(|()| hours)
}

pub fn offerings(call: &mut Call, params: &Params) -> Answer<Value> {
    let hours = hours(params, "CapacityDurationHours")?;
    let (instance_type, nodes) = match params.get("UltraserverType") {
        Some("u-p6e-gb200x36") => ("p6e-gb200.36xlarge", 9),
        Some("u-p6e-gb200x72") => ("p6e-gb200.36xlarge", 18),
        _ => (params.text("InstanceType"), params.number("InstanceCount").unwrap_or(0)),
    };
    require((1..=64).contains(&nodes), "InvalidParameterValue", "The count is not valid.")?;
    let time = |name| params.get(name).and_then(|text| text.parse::<Timestamp>().ok());
    let mut all = block::on_sale(call, nodes as usize, hours);
    all.retain(|block| {
        block.instance_type == instance_type
            && time("StartDateRange").is_none_or(|earliest| block.starts >= earliest)
            && time("EndDateRange").is_none_or(|latest| block.ends <= latest)
    });
    call.world.offered.extend(all.iter().map(|block| (block.offering_id(), block.clone())));
    let show = |block: &Block| {
        json!({
            "capacityBlockOfferingId": block.offering_id(),
            "instanceType": block.instance_type,
            "availabilityZone": zone_name(&block.region, &block.zone),
            "instanceCount": block.nodes,
            "startDate": block.starts,
            "endDate": block.ends,
            "capacityBlockDurationHours": block.hours(),
            "upfrontFee": format!("{:.2}", block.fee),
            "currencyCode": "USD",
            "tenancy": "default",
        })
    };
    Ok(json!({ "capacityBlockOfferingSet": all.iter().map(show).collect::<Vec<_>>() }))
}

pub fn purchase(call: &mut Call, params: &Params) -> Answer<Value> {
    require(
        params.text("InstancePlatform") == "Linux/UNIX",
        "InvalidParameterValue",
        "The platform is not valid.",
    )?;
    let id = params.text("CapacityBlockOfferingId");
    // An id from a saved plan may come to a sandbox that has been started afresh.
    let listed = call.scenario.blocks.iter().flatten().find(|block| block.offering_id() == id);
    let terms = listed.or(call.world.offered.get(id)).cloned();
    let terms = terms.ok_or_else(|| {
        refuse(400, "InvalidCapacityBlockOfferingIdNotFound", format!("{id} does not exist"))
    })?;
    let is_on_sale = block::on_sale(call, terms.nodes, terms.hours())
        .iter()
        .any(|block| block.offering_id() == id);
    require(
        is_on_sale,
        "InvalidCapacityBlockOfferingIdExpired",
        format!("{id} is no longer available"),
    )?;
    let zone = Some(terms.zone.clone());
    let item = new(call, params, &BLOCK, block::body(call.world, terms))?;
    let item = Item { zone, phase: call.world.creating(SLOW), ..item };
    let shown = show(call, &item);
    call.world.put(item);
    Ok(json!({ "capacityReservation": shown }))
}

/// EC2 counts no nodes in a Block before its start, and has the number in a tag of its own.
pub fn size_tag(nodes: usize) -> Value {
    let key = "aws:ec2capacityreservation:incrementalRequestedQuantity";
    json!({ "key": key, "value": nodes.to_string() })
}

pub fn show(call: &Call, item: &Item) -> Value {
    let Some(bought) = Bought::of(item) else { return Value::Null };
    let terms = &bought.terms;
    let reservation = block::reservation(item);
    let state = match &reservation {
        _ if matches!(item.phase, Phase::Creating(_)) => "payment-pending",
        None => "payment-failed",
        Some(found) => found.state(call.world, ["scheduled", "active", "expired"]),
    };
    let free = match reservation {
        Some(found) if state == "active" => found.free(call.world),
        _ => 0,
    };
    let mut tags: Vec<Value> =
        item.tags.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect();
    tags.push(size_tag(terms.nodes));
    json!({
        "capacityReservationId": item.id,
        "instanceType": terms.instance_type,
        "instancePlatform": "Linux/UNIX",
        "tenancy": "default",
        "availabilityZone": zone_name(&terms.region, &terms.zone),
        "availabilityZoneId": terms.zone,
        "totalInstanceCount": if state == "active" { terms.nodes } else { 0 },
        "availableInstanceCount": free,
        "state": state,
        "reservationType": "capacity-block",
        "createDate": bought.at,
        "startDate": terms.starts,
        "endDate": bought.ends(),
        "endDateType": "limited",
        "tagSet": tags,
    })
}

/// The extension that is on sale, at the Block's own price for an hour, with its id.
fn extension(call: &Call, id: &str, hours: i64) -> Answer<Option<(String, Extension)>> {
    let item = existing(call, &BLOCK, id)?;
    let Some(bought) = Bought::of(&item) else { return Ok(None) };
    let starts = bought.ends();
    let is_extensible = item.phase == Phase::Ready
        && call.world.calendar() + SignedDuration::from_hours(1) < starts;
    require(is_extensible, "InvalidParameterValue", "The Capacity Block cannot be extended now.")?;
    if bought.terms.cannot_be_extended {
        return Ok(None);
    }
    let fee = bought.terms.fee * hours as f64 / bought.terms.hours().max(1) as f64;
    let extension = Extension { starts, ends: starts + SignedDuration::from_hours(hours), fee };
    Ok(Some((format!("cbe-{}-{hours}", bought.extensions.len()), extension)))
}

fn show_extension(extension: &Extension) -> Value {
    json!({
        "capacityBlockExtensionStartDate": extension.starts,
        "capacityBlockExtensionEndDate": extension.ends,
        "upfrontFee": format!("{:.2}", extension.fee),
        "currencyCode": "USD",
    })
}

pub fn extension_offerings(call: &Call, params: &Params) -> Answer<Value> {
    let hours = hours(params, "CapacityBlockExtensionDurationHours")?;
    let mut all = Vec::new();
    if let Some((id, extension)) = extension(call, params.text("CapacityReservationId"), hours)? {
        all.push_mut(show_extension(&extension))["capacityBlockExtensionOfferingId"] = json!(id);
    }
    Ok(json!({ "capacityBlockExtensionOfferingSet": all }))
}

pub fn extend(call: &mut Call, params: &Params) -> Answer<Value> {
    let id = params.text("CapacityReservationId");
    let offering = params.text("CapacityBlockExtensionOfferingId");
    let hours =
        offering.rsplit('-').next().and_then(|hours| hours.parse::<u16>().ok()).unwrap_or(0);
    let found = extension(call, id, hours.into())?.filter(|(on_sale, _)| on_sale == offering);
    let expired = || {
        refuse(
            400,
            "InvalidCapacityBlockOfferingIdExpired",
            format!("{offering} is no longer available"),
        )
    };
    let (_, extension) = found.ok_or_else(expired)?;
    let shown = show_extension(&extension);
    call.world.edit(id, |item| {
        if let Some(all) = item.body["extensions"].as_array_mut() {
            all.push(json!(extension));
        }
    });
    Ok(json!({ "capacityBlockExtensionSet": [shown] }))
}

pub fn extension_history(call: &Call, params: &Params) -> Answer<Value> {
    let mut all = Vec::new();
    for id in params.values("CapacityReservationId") {
        let bought = Bought::of(&existing(call, &BLOCK, &id)?);
        for extension in bought.iter().flat_map(|bought| &bought.extensions) {
            let shown = all.push_mut(show_extension(extension));
            shown["capacityReservationId"] = json!(id);
            shown["capacityBlockExtensionStatus"] = json!("payment-succeeded");
        }
    }
    Ok(json!({ "capacityBlockExtensionSet": all }))
}
