//! Usages, capacity reservation groups, and the ways to buy a scale set's members.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::call::{Answer, Call, Reply, refuse, require};
use crate::machines::{self, Machine};
use crate::reservation::Reservation;
use crate::world::{Item, text};

const PROFILE: &str = "/properties/virtualMachineProfile";
const GROUP_ID: &str =
    "/properties/virtualMachineProfile/capacityReservation/capacityReservationGroup/id";

pub fn usages(call: &Call) -> Answer {
    let usage = |name: &str, label: String, purchase, is_counted: &dyn Fn(&Machine) -> bool| {
        let types: Vec<_> = machines::all("azure").filter(|machine| is_counted(machine)).collect();
        let (limit, used) =
            call.quota(call.target.region.as_deref(), purchase, &types, |machine| machine.vcpus);
        json!({
            "name": { "value": name, "localizedValue": label },
            "currentValue": used,
            "limit": limit,
            "unit": "Count",
        })
    };
    let families: BTreeSet<&str> =
        machines::all("azure").map(|machine| machine.quotas[0]).collect();
    let mut all: Vec<Value> = families
        .into_iter()
        .map(|name| {
            usage(name, format!("{name} vCPUs"), "on_demand", &|machine| machine.quotas[0] == name)
        })
        .collect();
    all.push(usage("cores", "Total Regional vCPUs".to_owned(), "on_demand", &|_| false));
    all.push(usage(
        "lowPriorityCores",
        "Total Regional Low-priority vCPUs".to_owned(),
        "spot",
        &|_| true,
    ));
    Ok(Reply::json(200, &json!({ "value": all })))
}

/// The limit of public addresses in the call's region, and how many there are.
fn addresses(call: &Call) -> (u64, u64) {
    let of_nodes = call.here("node").filter(|node| node.body["publicIp"].is_string());
    (call.limit(20), call.here("publicIPAddresses").chain(of_nodes).count() as u64)
}

pub fn check_addresses(call: &Call, more: usize) -> Answer<()> {
    let (limit, used) = addresses(call);
    require(
        used + more as u64 <= limit,
        "PublicIPCountLimitReached",
        format!("Cannot create more than {limit} public IP addresses in this region."),
    )
}

pub fn network_usages(call: &Call) -> Answer {
    let (limit, used) = addresses(call);
    let name = json!({ "value": "PublicIPAddresses", "localizedValue": "Public IP Addresses" });
    Ok(Reply::json(
        200,
        &json!({ "value": [{ "name": name, "currentValue": used, "limit": limit, "unit": "Count" }] }),
    ))
}

fn find<'a>(call: &Call<'a>, id: &str) -> Answer<&'a Reservation> {
    let found = call.reservation(id.rsplit('/').next().unwrap_or_default());
    found.ok_or_else(|| refuse(404, "ResourceNotFound", format!("'{id}' was not found.")))
}

/// Each group has one reservation, of its own name.
pub fn group(call: &Call) -> Answer {
    let (id, found) = (&call.request.path, find(call, &call.request.path)?);
    let allocated: Vec<Value> =
        found.nodes_in(call.world).map(|node| json!({ "id": node.id })).collect();
    let view = (call.request.query("$expand") == "instanceView").then(|| {
        json!({ "instanceView": { "capacityReservations": [
            { "name": found.id, "utilizationInfo": { "virtualMachinesAllocated": allocated } },
        ] } })
    });
    Ok(Reply::json(
        200,
        &json!({ "id": id, "location": found.region, "properties": view.unwrap_or(json!({})) }),
    ))
}

pub fn reservations(call: &Call) -> Answer {
    let path = &call.request.path;
    let found = find(call, path.trim_end_matches("/capacityReservations"))?;
    let reservation = json!({
        "id": format!("{path}/{}", found.id),
        "name": found.id,
        "location": found.region,
        "zones": found.zone.as_ref().map(|zone| [zone]),
        "sku": { "name": found.instance_type, "capacity": found.nodes },
        "properties": { "provisioningState": "Succeeded" },
    });
    Ok(Reply::json(200, &json!({ "value": [reservation] })))
}

pub fn purchase(set: &Value) -> &'static str {
    match (text(set, &format!("{PROFILE}/priority")), text(set, GROUP_ID)) {
        ("Spot", _) => "spot",
        (_, "") => "on_demand",
        _ => "reservation",
    }
}

/// Checks how a scale set is to be bought, and returns its reservation.
pub fn check<'a>(
    call: &Call<'a>,
    set: &Item,
    machine: &Machine,
) -> Answer<Option<&'a Reservation>> {
    let (purchase, id) = (purchase(&set.body), set.text(GROUP_ID));
    let found = (!id.is_empty()).then(|| find(call, id)).transpose()?;
    let is_elsewhere = |found: &Reservation| {
        found.instance_type != machine.name
            || Some(&found.region) != set.region.as_ref()
            || found.zone.as_deref().unwrap_or_default() != set.text("/zones/0")
    };
    let refusals = [
        (!machine.is_sold(purchase), "this size is not sold that way"),
        (
            purchase == "spot" && set.text(&format!("{PROFILE}/evictionPolicy")) != "Delete",
            "the sandbox models only spot VMs that are deleted when evicted",
        ),
        (
            found.is_some()
                && (purchase == "spot" || set.body["properties"]["singlePlacementGroup"] != false),
            "a reservation cannot be used with spot, or with a single placement group",
        ),
        (
            found.is_some_and(|found| found.zone.is_none())
                && set.body["properties"]["platformFaultDomainCount"].as_u64().unwrap_or(5) > 3,
            "a reservation cannot be used with more than three fault domains",
        ),
        (
            found.is_some_and(is_elsewhere),
            "the group has no reservation of that size in that place",
        ),
    ];
    refusals
        .iter()
        .try_for_each(|(applies, why)| require(!applies, "InvalidParameter", *why))
        .map(|()| found)
}

pub fn spot_scores(call: &Call) -> Answer {
    let body = call.request.json();
    let region = crate::world::text(&body, "/desiredLocations/0");
    let target = crate::scenario::Target { region: Some(region.to_owned()), ..call.target.clone() };
    let score = match call.scenario.hint(&target) {
        0.7.. => "High",
        0.3.. => "Medium",
        _ => "Low",
    };
    let sku = &body["desiredSizes"][0]["sku"];
    let scores =
        json!([{ "sku": sku, "region": region, "score": score, "isQuotaAvailable": true }]);
    Ok(Reply::json(200, &json!({ "placementScores": scores })))
}
