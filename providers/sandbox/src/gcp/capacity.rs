//! Quotas, in Compute Engine and in the Cloud Quotas API, and reservations.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Route;
use crate::call::{Answer, Call, refuse, require};
use crate::machines;
use crate::reservation::Reservation;
use crate::world::text;

/// The codes of one of the two APIs. Those of Cloud Quotas have dashes.
fn codes(has_dashes: bool) -> BTreeSet<&'static str> {
    let all = machines::all("gcp").flat_map(|machine| machine.quotas);
    all.filter(|code| !code.is_empty() && code.contains('-') == has_dashes).collect()
}

fn quota(call: &Call, region: Option<&str>, code: &str) -> (u64, u64) {
    let purchase = if code.starts_with("PREEMPTIBLE") { "spot" } else { "on_demand" };
    let types: Vec<_> =
        machines::all("gcp").filter(|machine| machine.quotas.contains(&code)).collect();
    call.quota(region, purchase, &types, |machine| machine.accelerators)
}

fn metric(call: &Call, region: Option<&str>, code: &str) -> Value {
    shown(code, quota(call, region, code))
}

/// A limit and its usage.
type Allowance = (u64, u64);

fn shown(name: &str, (limit, usage): Allowance) -> Value {
    json!({ "metric": name, "limit": limit as f64, "usage": usage as f64 })
}

/// A new project has one network already, named `default`.
fn networks(call: &Call) -> Allowance {
    let made = call.world.of_kind("networks").filter(|item| item.account == call.account).count();
    (call.limit(5), made as u64 + u64::from(call.scenario.fresh_account))
}

pub fn is_out_of_networks(call: &Call) -> bool {
    let (limit, usage) = networks(call);
    usage >= limit
}

/// The quotas of a region that count something other than GPUs, and a new project's limits.
const OF_INSTANCES: [(&str, u64); 2] = [("SSD_TOTAL_GB", 500), ("IN_USE_ADDRESSES", 8)];

/// What one instance with these properties takes of one of those.
fn taken(properties: &Value, quota: &str) -> u64 {
    let disk = |name: &str| text(properties, &format!("/disks/0/initializeParams/{name}"));
    match quota {
        "SSD_TOTAL_GB" if disk("diskType").starts_with("pd-") => {
            disk("diskSizeGb").parse().unwrap_or(0)
        }
        "IN_USE_ADDRESSES" => {
            properties.pointer("/networkInterfaces/0/accessConfigs/0").is_some().into()
        }
        _ => 0,
    }
}

fn used(call: &Call, region: &str, quota: &str) -> u64 {
    let here = call
        .world
        .live()
        .filter(|item| item.account == call.account && item.region.as_deref() == Some(region));
    let each = here.map(|item| match item.kind.as_str() {
        "node" => taken(&item.body, quota),
        "routers" if quota == "IN_USE_ADDRESSES" => item.body["nats"].is_array().into(),
        _ => 0,
    });
    each.sum()
}

/// Says which quota so many more instances would exceed, if any.
pub fn exceeded(call: &Call, properties: &Value, count: usize) -> Option<String> {
    let region = call.target.region.as_deref()?;
    let (name, _) = OF_INSTANCES.into_iter().find(|&(name, default)| {
        let more = taken(properties, name) * count as u64;
        more > 0 && used(call, region, name) + more > call.limit(default)
    })?;
    Some(format!("Quota '{name}' exceeded in region {region}."))
}

pub fn project(call: &Call) -> Value {
    let quotas = [metric(call, None, "GPUS_ALL_REGIONS"), shown("NETWORKS", networks(call))];
    json!({ "name": call.account, "quotas": quotas })
}

pub fn regions(call: &Call) -> Value {
    let codes = codes(false);
    let show = |name| {
        let mut quotas: Vec<Value> =
            codes.iter().map(|code| metric(call, Some(name), code)).collect();
        quotas.extend(
            OF_INSTANCES.map(|(quota, default)| {
                shown(quota, (call.limit(default), used(call, name, quota)))
            }),
        );
        let link = |zone| {
            format!("https://www.googleapis.com/compute/v1/projects/{}/zones/{zone}", call.account)
        };
        let zones: Vec<String> = machines::gcp_zones(name).into_iter().map(link).collect();
        json!({ "name": name, "quotas": quotas, "zones": zones })
    };
    let open =
        machines::regions("gcp").filter(|name| call.scenario.has_region(call.target.cloud, name));
    json!({ "items": open.map(show).collect::<Vec<_>>() })
}

pub fn quota_info(call: &Call, id: &str) -> Answer<Value> {
    let mut infos = Vec::new();
    for code in codes(true) {
        let (start, family) =
            code.split_once(':').map_or((code, None), |(start, family)| (start, Some(family)));
        for region in machines::regions("gcp")
            .filter(|_| id.strip_suffix("-per-project-region") == Some(start))
        {
            let mut dimensions = json!({ "region": region });
            family.into_iter().for_each(|family| dimensions["gpu_family"] = json!(family));
            let details = json!({ "value": quota(call, Some(region), code).0.to_string() });
            infos.push(json!({
                "dimensions": dimensions,
                "details": details,
                "applicableLocations": [region],
            }));
        }
    }
    match infos.is_empty() {
        true => Err(refuse(404, "NOT_FOUND", format!("there is no quota {id}"))),
        false => Ok(json!({ "quotaId": id, "dimensionsInfos": infos })),
    }
}

fn find<'a>(call: &Call<'a>, name: &str) -> Answer<&'a Reservation> {
    let found = call.reservation(name).filter(|found| found.zone == call.target.zone);
    found.ok_or_else(|| refuse(404, "notFound", format!("The reservation '{name}' was not found")))
}

pub fn reservation(call: &Call, route: &Route) -> Answer<Value> {
    let found = find(call, &route.rest.concat())?;
    let (machine_type, attached) =
        found.instance_type.split_once('+').unwrap_or((&found.instance_type, ""));
    let attached: Vec<Value> = attached
        .split_once('x')
        .and_then(|(count, model)| {
            let name = format!("nvidia-tesla-{}", model.to_lowercase());
            Some(json!({ "acceleratorType": name, "acceleratorCount": count.parse::<u32>().ok()? }))
        })
        .into_iter()
        .collect();
    Ok(json!({
        "name": found.id,
        "deploymentType": found.capacity_block.then_some("DENSE"),
    "status": found.state(call.world, ["CREATING", "READY", "DELETING"]),
        "specificReservationRequired": true,
        "deleteAtTime": found.ends,
        "specificReservation": {
            "count": found.nodes.to_string(),
            "inUseCount": found.nodes_in(call.world).count().to_string(),
            "instanceProperties": { "machineType": machine_type, "guestAccelerators": attached },
        },
    }))
}

pub fn purchase(properties: &Value) -> &'static str {
    match (
        text(properties, "/scheduling/provisioningModel"),
        text(properties, "/reservationAffinity/consumeReservationType"),
    ) {
        ("SPOT", _) => "spot",
        ("FLEX_START", _) => "flex_start",
        (_, "SPECIFIC_RESERVATION") => "reservation",
        _ => "on_demand",
    }
}

/// The reservation that instances with these properties draw on.
pub fn drawn_on<'a>(call: &Call<'a>, properties: &Value) -> Answer<Option<&'a Reservation>> {
    if purchase(properties) != "reservation" {
        return Ok(None);
    }
    let found = find(
        call,
        text(properties, "/reservationAffinity/values/0").rsplit('/').next().unwrap_or_default(),
    )?;
    let is_match = text(properties, "/reservationAffinity/key")
        == "compute.googleapis.com/reservation-name"
        && Some(&found.instance_type) == call.target.instance_type.as_ref()
        && found.is_active(call.world);
    require(is_match, "invalid", "the instances do not match the reservation").map(|()| Some(found))
}
