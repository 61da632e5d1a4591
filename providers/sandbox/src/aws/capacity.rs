//! Service Quotas, capacity reservations, and the ways to buy an instance.

use serde_json::{Value, json};

use super::blocks;
use super::query::Params;
use crate::call::{Answer, Call, refuse, require};
use crate::machines::{self, Machine};
use crate::reservation::Reservation;

/// Code, name, how it is bought, and how the types that it counts start.
const QUOTAS: [(&str, &str, &str, &[&str]); 9] = [
    ("L-417A185B", "Running On-Demand P instances", "on_demand", &["p"]),
    ("L-DB2E81BA", "Running On-Demand G and VT instances", "on_demand", &["g"]),
    ("L-2C3B7624", "Running On-Demand Trn instances", "on_demand", &["trn"]),
    ("L-1945791B", "Running On-Demand Inf instances", "on_demand", &["inf"]),
    ("L-7212CCBC", "All P4, P3 and P2 Spot Instance Requests", "spot", &["p4"]),
    ("L-C4BD4855", "All P5 Spot Instance Requests", "spot", &["p5"]),
    ("L-3819A6DF", "All G and VT Spot Instance Requests", "spot", &["g"]),
    ("L-6B0D517C", "All Trn Spot Instance Requests", "spot", &["trn"]),
    ("L-B5D1601B", "All Inf Spot Instance Requests", "spot", &["inf"]),
];

/// Of VPCs in a region, and of Elastic IPs.
pub const DEFAULT_LIMIT: u64 = 5;

pub fn quota(call: &Call) -> Answer<Value> {
    let body = call.request.json();
    for (service, code) in [("ec2", "L-0263D0A3"), ("vpc", "L-F678F1CE")] {
        if body["ServiceCode"] == service && body["QuotaCode"] == code {
            let limit = call.limit(DEFAULT_LIMIT) as f64;
            return Ok(
                json!({ "Quota": { "ServiceCode": service, "QuotaCode": code, "Value": limit } }),
            );
        }
    }
    let found =
        QUOTAS.iter().find(|(code, ..)| body["ServiceCode"] == "ec2" && body["QuotaCode"] == *code);
    let (code, name, purchase, starts) = found.ok_or_else(|| {
        refuse(400, "NoSuchResourceException", "The specified resource does not exist.")
    })?;
    let types: Vec<_> = machines::all("aws")
        .filter(|machine| starts.iter().any(|start| machine.name.starts_with(start)))
        // These are sold only in Blocks, which count against no quota.
        .filter(|machine| !machine.name.starts_with("p6e-"))
        .collect();
    let (limit, _) =
        call.quota(call.target.region.as_deref(), purchase, &types, |machine| machine.vcpus);
    Ok(json!({
        "Quota": {
            "ServiceCode": "ec2",
            "QuotaCode": code,
            "QuotaName": name,
            "Value": limit as f64,
        },
    }))
}

fn find<'a>(call: &Call<'a>, id: &str) -> Answer<&'a Reservation> {
    let found =
        call.reservation(id).filter(|found| Some(&found.region) == call.target.region.as_ref());
    found.ok_or_else(|| {
        refuse(
            400,
            "InvalidCapacityReservationId.NotFound",
            format!("The capacity reservation ID '{id}' was not found"),
        )
    })
}

pub fn describe(call: &Call, params: &Params) -> Answer<Value> {
    let ids = params.values("CapacityReservationId");
    let bought = call.world.listed(|item| super::is_here(call, item, &blocks::BLOCK));
    if ids.is_empty() {
        let (page, next) = crate::call::page(&bought, params.text("NextToken"));
        let all: Vec<Value> = page.into_iter().map(|item| blocks::show(call, item)).collect();
        return Ok(json!({ "capacityReservationSet": all, "nextToken": next }));
    }
    let show = |id: &String| {
        if let Some(item) = bought.iter().find(|item| item.id == *id) {
            return Ok(blocks::show(call, item));
        }
        let found = find(call, id)?;
        let state = found.state(call.world, ["scheduled", "active", "expired"]);
        let is_unfilled = found.capacity_block && state == "scheduled";
        Ok(json!({
            "capacityReservationId": id,
            "tagSet": Vec::from_iter(found.capacity_block.then(|| blocks::size_tag(found.nodes))),
            "instanceType": found.instance_type,
            "instancePlatform": "Linux/UNIX",
            "tenancy": "default",
            "availabilityZoneId": found.zone,
            "totalInstanceCount": if is_unfilled { 0 } else { found.nodes },
            "availableInstanceCount": if is_unfilled { 0 } else { found.free(call.world) },
            "state": state,
            "reservationType": if found.capacity_block { "capacity-block" } else { "default" },
            "startDate": found.starts,
            "endDate": found.ends,
        }))
    };
    let all: Vec<Value> = ids.iter().map(show).collect::<Answer<_>>()?;
    Ok(json!({ "capacityReservationSet": all }))
}

const TARGET: &str =
    "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId";

pub fn purchase(params: &Params) -> &'static str {
    match (params.text("InstanceMarketOptions.MarketType"), params.get(TARGET)) {
        ("spot", _) => "spot",
        ("capacity-block", _) => "capacity_block",
        (_, Some(_)) => "reservation",
        _ => "on_demand",
    }
}

/// Checks how a launch is to be bought, and returns its reservation.
pub fn check<'a>(
    call: &Call<'a>,
    params: &Params,
    machine: &Machine,
) -> Answer<Option<&'a Reservation>> {
    let (purchase, invalid) = (purchase(params), "InvalidParameterCombination");
    require(
        machine.is_sold(purchase),
        "Unsupported",
        format!("{} is not sold that way", machine.name),
    )?;
    let spot = |name: &str| params.get(&format!("InstanceMarketOptions.SpotOptions.{name}"));
    require(
        spot("SpotInstanceType").is_none_or(|kind| kind == "one-time")
            && spot("InstanceInterruptionBehavior").is_none_or(|behavior| behavior == "terminate"),
        invalid,
        "the sandbox models only one-time spot requests that terminate",
    )?;
    let Some(id) = params.get(TARGET) else {
        return require(purchase != "capacity_block", invalid, "a Capacity Block must be named")
            .map(|()| None);
    };
    let found = find(call, id)?;
    let has_group = params.get("Placement.GroupId").or(params.get("Placement.GroupName")).is_some();
    let refusals = [
        (purchase == "spot", "a spot instance cannot be in a reservation"),
        (
            found.capacity_block != (purchase == "capacity_block"),
            "the market type does not match the reservation",
        ),
        (
            found.capacity_block && has_group,
            "a Capacity Block cannot be used with a placement group",
        ),
        (!found.is_active(call.world), "the reservation is not active"),
        (
            found.instance_type != machine.name || found.zone != call.target.zone,
            "the reservation is for another type or zone",
        ),
    ];
    refusals
        .iter()
        .try_for_each(|(applies, why)| require(!applies, invalid, *why))
        .map(|()| Some(found))
}
