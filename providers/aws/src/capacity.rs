//! Quotas, most of which count vCPUs by family, and the reservations that an account holds.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::{
    CapacityReservation, CapacityReservationInstancePlatform, CapacityReservationState,
    CapacityReservationTenancy, CapacityReservationType, Instance, InstanceLifecycleType,
};
use aws_sdk_servicequotas::types::ServiceQuota;
use futures::future::join_all;
use gpuform_api::{
    Error, Machine, Purchase, Quota, QuotaUse, Quotas, Reread, Reservation, Reserved, Result, Terms,
};

use crate::blocks::time;
use crate::clients::Clients;
use crate::error::Classify;
use crate::instances;
use crate::read::filter;

pub const ADDRESSES: &str = "L-0263D0A3";
pub const VPCS: &str = "L-F678F1CE";
const P_SPOT: &str = "L-7212CCBC";
/// AWS has documented both a quota of its own for P5, and one for the whole P family.
const P5_SPOT: &str = "L-C4BD4855";

/// The start of a type's name, and its quota on demand and as spot. The first that matches counts.
const QUOTAS: [(&str, &str, &str); 6] = [
    ("p5", "L-417A185B", P5_SPOT),
    ("p", "L-417A185B", P_SPOT),
    ("g", "L-DB2E81BA", "L-3819A6DF"),
    ("vt", "L-DB2E81BA", "L-3819A6DF"),
    ("trn", "L-2C3B7624", "L-6B0D517C"),
    ("inf", "L-1945791B", "L-B5D1601B"),
];

fn quota_code(instance_type: &str, is_spot: bool) -> Option<&'static str> {
    let &(_, on_demand, spot) =
        QUOTAS.iter().find(|(start, ..)| instance_type.starts_with(start))?;
    Some(if is_spot { spot } else { on_demand })
}

pub fn terms(machine: &Machine, purchase: Purchase, fabric: bool) -> Terms {
    let is_spot = purchase == Purchase::Spot;
    // Where the P family's spot quota is split, AWS does not say which part counts P6.
    let is_known = !(is_spot && machine.instance_type.starts_with("p6"));
    let code = if is_known { quota_code(&machine.instance_type, is_spot) } else { None };
    Terms {
        kinds: fabric.then(|| "placement_group".to_owned()).into_iter().collect(),
        quotas: code.map(|code| QuotaUse::regional(code, machine.vcpus)).into_iter().collect(),
    }
}

pub fn service_of(code: &str) -> &'static str {
    if code == VPCS { "vpc" } else { "ec2" }
}

pub async fn quotas(
    clients: &Clients,
    reread: Reread,
    region: &str,
    codes: &BTreeSet<String>,
) -> Quotas {
    let is_of_objects = |code: &String| code == ADDRESSES || code == VPCS;
    let (of_objects, of_vcpus): (BTreeSet<_>, BTreeSet<_>) =
        codes.iter().cloned().partition(is_of_objects);
    let mut all = Quotas::new();
    if !of_vcpus.is_empty() {
        all = vcpu_quotas(clients, reread, region, &of_vcpus).await;
    }
    for code in of_objects {
        let quota = reread.run(|| object_quota(clients, region, &code)).await;
        all.insert((region.to_owned(), code), quota.map(Some));
    }
    all
}

/// The quota of Elastic IPs or of VPCs.
async fn object_quota(clients: &Clients, region: &str, code: &str) -> Result<Quota> {
    let request = clients.quotas(region).await.get_service_quota().service_code(service_of(code));
    let limit =
        request.quota_code(code).send().await.classify()?.quota.and_then(|quota| quota.value);
    let ec2 = clients.ec2(region).await;
    let (unit, used) = if code == VPCS {
        let vpcs = ec2.describe_vpcs().into_paginator().items().send();
        ("VPC", vpcs.try_collect().await.classify()?.len())
    } else {
        // Addresses that an account has brought to AWS do not count.
        let all = ec2.describe_addresses().send().await.classify()?.addresses.unwrap_or_default();
        let counted = all
            .iter()
            .filter(|address| address.public_ipv4_pool().is_none_or(|pool| pool == "amazon"));
        ("Elastic IP", counted.count())
    };
    Ok(Quota {
        name: format!("{code} ({unit}s)"),
        unit: unit.to_owned(),
        limit: limit.ok_or_else(|| Error::missing("quota value"))? as u64,
        used: used as u64,
    })
}

/// Service Quotas gives the limits alone, so usage is counted from the region's instances.
async fn vcpu_quotas(
    clients: &Clients,
    reread: Reread,
    region: &str,
    codes: &BTreeSet<String>,
) -> Quotas {
    let ec2 = &clients.ec2(region).await;
    let service = &clients.quotas(region).await;
    let states = || filter("instance-state-name", ["pending", "running"]);
    let types = || filter("instance-type", QUOTAS.map(|(start, ..)| format!("{start}*")));
    let read = |code: &str| {
        let request = service.get_service_quota().service_code("ec2").quota_code(code);
        reread.run(move || {
            let request = request.clone();
            async move { request.send().await.classify()?.quota.ok_or_else(|| Error::missing("quota")) }
        })
    };
    let limit = async |code: &String| match code.as_str() {
        P5_SPOT => match read(P_SPOT).await? {
            whole if is_whole_p_family(&whole) => Ok(whole),
            _ => read(code).await,
        },
        _ => read(code).await,
    };
    let (running, limits) = tokio::join!(
        reread.run(|| instances::describe(ec2, vec![states(), types()])),
        join_all(codes.iter().map(limit)),
    );
    let used = running.map(|running| usage(&running));
    let quota = |code: &String, limit: Result<ServiceQuota>| {
        counted(code, &limit?, used.as_ref().map_err(Clone::clone)?).map(Some)
    };
    codes
        .iter()
        .zip(limits)
        .map(|(code, limit)| ((region.to_owned(), code.clone()), quota(code, limit)))
        .collect()
}

fn is_whole_p_family(limit: &ServiceQuota) -> bool {
    limit.quota_name().is_some_and(|name| name.starts_with("All P Spot"))
}

fn counted(code: &str, limit: &ServiceQuota, used: &BTreeMap<&str, u64>) -> Result<Quota> {
    let codes = if is_whole_p_family(limit) { &[P_SPOT, P5_SPOT][..] } else { &[code] };
    Ok(Quota {
        name: limit.quota_name().map_or(code.to_owned(), |name| format!("{} ({name})", codes[0])),
        unit: "vCPU".to_owned(),
        limit: limit.value().ok_or_else(|| Error::missing("quota value"))? as u64,
        used: codes.iter().filter_map(|code| used.get(code)).sum(),
    })
}

fn usage(instances: &[Instance]) -> BTreeMap<&'static str, u64> {
    let vcpus = |instance: &Instance| {
        let is_spot = match instance.instance_lifecycle() {
            Some(InstanceLifecycleType::CapacityBlock) => return None,
            lifecycle => lifecycle == Some(&InstanceLifecycleType::Spot),
        };
        let cpu = instance.cpu_options()?;
        let vcpus = u64::try_from(cpu.core_count()?.checked_mul(cpu.threads_per_core()?)?).ok()?;
        Some((quota_code(instance.instance_type()?.as_str(), is_spot)?, vcpus))
    };
    let mut used = BTreeMap::new();
    for (code, vcpus) in instances.iter().filter_map(vcpus) {
        *used.entry(code).or_default() += vcpus;
    }
    used
}

pub async fn reservation(clients: &Clients, region: &str, id: &str) -> Result<Vec<Reservation>> {
    let request = clients.ec2(region).await.describe_capacity_reservations();
    let reply = request.capacity_reservation_ids(id).send().await;
    if reply
        .as_ref()
        .is_err_and(|error| error.code() == Some("InvalidCapacityReservationId.NotFound"))
    {
        return Ok(Vec::new());
    }
    Ok(reply
        .classify()?
        .capacity_reservations()
        .iter()
        .map(|found| held(found, region, id))
        .collect())
}

fn held(found: &CapacityReservation, region: &str, id: &str) -> Reservation {
    let count = |count: Option<i32>| count.and_then(|count| count.try_into().ok()).unwrap_or(0);
    use CapacityReservationState::{Active, Scheduled};
    let problem = match (found.state(), found.instance_platform(), found.tenancy()) {
        (Some(state), ..) if ![Active, Scheduled].contains(state) => Some(format!("is {state}")),
        (_, Some(platform), _) if *platform != CapacityReservationInstancePlatform::LinuxUnix => {
            Some(format!("is for {platform}"))
        }
        (.., Some(CapacityReservationTenancy::Dedicated)) => {
            Some("is for dedicated instances".to_owned())
        }
        _ if found.interruptible() == Some(true) => {
            Some("is interruptible, which is not supported".to_owned())
        }
        (Some(Scheduled), ..) => Some(Reservation::SCHEDULED.to_owned()),
        _ => None,
    };
    let placement = found.placement_group_arn().and_then(|arn| arn.split_once("placement-group/"));
    Reservation {
        reserved: Reserved {
            id: id.to_owned(),
            placement: placement.map(|(_, name)| name.to_owned()),
            ..Reserved::default()
        },
        purchase: match found.reservation_type() {
            Some(CapacityReservationType::CapacityBlock) => Purchase::CapacityBlock,
            _ => Purchase::Reservation,
        },
        instance_type: found.instance_type().unwrap_or_default().to_owned(),
        region: region.to_owned(),
        zone: found.availability_zone_id.clone(),
        nodes: crate::blocks::size(found),
        free: count(found.available_instance_count()),
        starts: time(found.start_date()),
        ends: time(found.end_date()),
        problem,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p5_spot_counts_alone_or_with_its_family_as_the_quota_is_named() {
        let used = BTreeMap::from([(P_SPOT, 96), (P5_SPOT, 192)]);
        for (name, code, vcpus) in [
            ("All P5 Spot Instance Requests", P5_SPOT, 192),
            ("All P Spot Instance Requests", P_SPOT, 288),
        ] {
            let limit = ServiceQuota::builder().quota_name(name).value(768.0).build();
            let quota = counted(P5_SPOT, &limit, &used).unwrap();
            assert_eq!((quota.name, quota.used), (format!("{code} ({name})"), vcpus));
        }
    }
}
