//! Images and instances.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{LINK, Route, capacity, network, new, ready, start};
use crate::call::{Answer, Call, refuse, require};
use crate::machines::Machine;
use crate::scenario::Shortage;
use crate::world::{Item, QUICK, SLOW, array, merged, overlap, text};

/// Any image exists, so that a configuration with one of its own can be rehearsed.
pub fn image(route: &Route) -> Value {
    let name = match route.rest[..] {
        ["family", family] => format!("{family}-v20261120"),
        _ => route.rest.concat(),
    };
    json!({
        "name": name,
        "diskSizeGb": "10",
        "status": "READY",
        "selfLink": format!("{LINK}{}", route.id(&name)),
    })
}

/// The machine types or accelerator types of each zone whose names match the filter.
pub fn types(call: &Call, collection: &str) -> Answer<Value> {
    let is_wanted = super::filter::parse(call.request.query("filter"))?;
    let mut zones = BTreeMap::<_, BTreeSet<String>>::new();
    for offer in call.offers(None) {
        let name = match (collection, offer.instance_type.split_once('+')) {
            ("machineTypes", None) => offer.instance_type.to_owned(),
            ("acceleratorTypes", Some((_, gpus))) => format!(
                "nvidia-tesla-{}",
                gpus.rsplit('x').next().unwrap_or_default().to_lowercase()
            ),
            _ => continue,
        };
        if is_wanted(&Item { id: name.clone(), ..Item::default() }) {
            zones
                .entry(format!("zones/{}", offer.zone.unwrap_or_default()))
                .or_default()
                .insert(name);
        }
    }
    let mut items = json!({});
    for (zone, names) in zones {
        items[zone][collection] = names.into_iter().map(|name| json!({ "name": name })).collect();
    }
    Ok(json!({ "items": items }))
}

pub fn labels(value: &Value) -> Answer<BTreeMap<String, String>> {
    let labels: BTreeMap<String, String> =
        serde_json::from_value(value.clone()).unwrap_or_default();
    let is_legal = |text: &str| {
        text.chars().count() <= 63
            && text.chars().all(|c| (c.is_alphanumeric() && !c.is_uppercase()) || "_-".contains(c))
    };
    let is_valid = labels.len() <= 64
        && labels.iter().all(|(key, value)| {
            key.starts_with(char::is_alphabetic) && is_legal(key) && is_legal(value)
        });
    require(is_valid, "invalid", "Invalid value for field 'labels'").map(|()| labels)
}

fn fingerprint(item: &Item) -> String {
    BASE64_STANDARD.encode(json!(item.tags).to_string())
}

pub fn show(item: &Item) -> Value {
    let [cluster, block, subblock] = crate::guest::switches(item);
    // Only instances that are placed together are told where they are.
    let is_dense = !array(&item.body, "/resourcePolicies").is_empty()
        || item.body["scheduling"]["provisioningModel"] == "RESERVATION_BOUND";
    let mut resource_status = json!({});
    if is_dense {
        resource_status["physicalHostTopology"] =
            json!({ "cluster": cluster, "block": block, "subblock": subblock });
    }
    json!({
        "resourceStatus": resource_status,
        "metadata": { "fingerprint": super::running::metadata_fingerprint(item) },
        "status": item.state(["STAGING", if item.is_stopped() { "TERMINATED" } else { "RUNNING" }, "STOPPING", "TERMINATED"]),
        "labels": item.tags,
        "labelFingerprint": fingerprint(item),
    })
}

pub fn set_labels(call: &mut Call, route: &Route, item: Item) -> Answer<Value> {
    let body = call.request.json();
    if text(&body, "/labelFingerprint") != fingerprint(&item) {
        return Err(refuse(
            412,
            "conditionNotMet",
            "Labels fingerprint either invalid or resource labels have changed",
        ));
    }
    call.world.put(Item { tags: labels(&body["labels"])?, ..item });
    start(call, route, QUICK, None)
}

/// As the catalog names it.
pub fn type_of(properties: &Value) -> String {
    let (name, attached) = (text(properties, "/machineType"), &properties["guestAccelerators"][0]);
    match text(attached, "/acceleratorType").strip_prefix("nvidia-tesla-") {
        Some(model) => format!("{name}+{}x{}", attached["acceleratorCount"], model.to_uppercase()),
        None => name.to_owned(),
    }
}

/// The machine, and the subnetwork of each interface.
pub fn check(call: &Call, properties: &Value) -> Answer<(&'static Machine, Vec<Item>)> {
    super::account::check_attached(call, properties)?;
    super::account::check_os_login(call, properties)?;
    let name = type_of(properties);
    let machine = call.offered(&name, call.target.zone.as_deref()).ok_or_else(|| {
        refuse(
            400,
            "invalid",
            format!("Machine type with name '{name}' does not exist in this zone."),
        )
    })?;
    let interfaces = array(properties, "/networkInterfaces");
    let subnetworks = interfaces
        .iter()
        .map(|interface| ready(call, text(interface, "/subnetwork")))
        .collect::<Answer<Vec<_>>>()?;
    let ranges = subnetworks.iter().map(network::range).collect::<Answer<Vec<_>>>()?;
    let is_roce = name.starts_with("a3-ultra") || name.starts_with("a4");
    let is_rack = name.starts_with("a4x-");
    let plain_nic = if name.ends_with("-metal") { "IDPF" } else { "GVNIC" };
    let policy = text(properties, "/resourcePolicies/0").rsplit('/').next().unwrap_or_default();
    let has_rack_policy = call.here("resourcePolicies").any(|item| {
        item.text("/name") == policy && item.text("/groupPlacementPolicy/gpuTopology") == "1x72"
    });
    let is_a3 = name.starts_with("a3-") || is_roce;
    let roce_profile = format!("/{}-vpc-roce", call.target.zone.as_deref().unwrap_or_default());
    let profile = |subnetwork: &Item| {
        call.world.get(&subnetwork.uses[0]).map_or("", |network| network.text("/networkProfile"))
    };
    let (rdma, plain): (Vec<_>, Vec<_>) = interfaces
        .iter()
        .zip(&subnetworks)
        .partition(|(interface, _)| interface["nicType"] == "MRDMA");
    let (purchase, scheduling) = (capacity::purchase(properties), &properties["scheduling"]);
    let disk_type = text(properties, "/disks/0/initializeParams/diskType");
    let is_dense =
        capacity::drawn_on(call, properties)?.is_some_and(|found| is_roce || found.capacity_block);
    let refusals = [
        (!machine.is_sold(purchase), "the machine type cannot be provisioned that way"),
        (
            (scheduling["provisioningModel"] == "RESERVATION_BOUND") != is_dense,
            "instances in a dense reservation, and no others, are reservation-bound",
        ),
        (
            ["spot", "flex_start"].contains(&purchase)
                && scheduling["instanceTerminationAction"] != "DELETE",
            "the sandbox models only instances that are deleted when their time is up",
        ),
        (
            is_rack != has_rack_policy,
            "A4X instances, and no others, need a policy with a GPU topology",
        ),
        (
            is_rack && !text(properties, "/disks/0/initializeParams/sourceImage").contains("arm64"),
            "the image is not for the machine type's architecture",
        ),
        (
            purchase != "on_demand"
                && purchase != "spot"
                && !is_rack
                && !array(properties, "/resourcePolicies").is_empty(),
            "the placement policy is not that of the reservation, or is given with flex-start",
        ),
        (
            plain.is_empty()
                || (is_a3
                    && plain.len() > if is_roce { 2 } else { 1 + machine.fabric_nics as usize }),
            "the machine type does not take that many interfaces",
        ),
        (
            !rdma.is_empty()
                && (!is_roce
                    || rdma.len() != machine.fabric_nics as usize
                    || interfaces[0]["nicType"] == "MRDMA"),
            "only A3 Ultra, A4 and A4X take MRDMA interfaces, one for each GPU, after the first",
        ),
        (
            rdma.iter().any(|(_, own)| {
                !profile(own).ends_with(&roce_profile) || own.uses != rdma[0].1.uses
            }) || plain.iter().any(|(_, own)| !profile(own).is_empty()),
            "MRDMA interfaces, and no others, must be in one RoCE network of this zone",
        ),
        (
            plain.iter().map(|(_, own)| &own.uses).collect::<BTreeSet<_>>().len() < plain.len(),
            "each interface must be in a network of its own",
        ),
        (
            subnetworks.iter().any(|subnetwork| subnetwork.region != call.target.region),
            "a subnetwork is in another region",
        ),
        (
            ranges
                .iter()
                .enumerate()
                .any(|(index, a)| ranges[..index].iter().any(|b| overlap(*a, *b))),
            "the subnetworks of an instance cannot overlap",
        ),
        (
            is_a3 && plain.iter().any(|(interface, _)| interface["nicType"] != plain_nic),
            "A3 and A4 instances need gVNIC, and bare-metal ones IDPF",
        ),
        (
            text(properties, "/scheduling/onHostMaintenance") != "TERMINATE",
            "instances with GPUs cannot live-migrate",
        ),
        (
            !text(properties, "/disks/0/initializeParams/sourceImage").contains("/global/images/"),
            "a boot disk needs an image",
        ),
        (
            match disk_type {
                "hyperdisk-balanced" => !is_a3,
                "pd-balanced" | "pd-ssd" => is_roce,
                _ => !name.starts_with("n1-"),
            },
            "that type of disk cannot be used with this machine type",
        ),
        (
            array(properties, "/metadata/items")
                .iter()
                .any(|item| text(item, "/value").len() > 256 * 1024),
            "a metadata value is too large",
        ),
    ];
    refusals
        .iter()
        .try_for_each(|(applies, why)| require(!applies, "invalid", *why))
        .map(|()| (machine, subnetworks))
}

pub fn bulk_insert(call: &mut Call, route: &Route) -> Answer<Value> {
    let body = call.request.json();
    let properties = &body["instanceProperties"];
    require(
        capacity::purchase(properties) != "flex_start",
        "invalid",
        "a bulk insert cannot wait in a queue",
    )?;
    let names =
        body["perInstanceProperties"].as_object().into_iter().flat_map(|names| names.keys());
    let items =
        names.map(|name| new(call, route, name, properties.clone())).collect::<Answer<Vec<_>>>()?;
    let least =
        body.get("minCount").map_or(Ok(items.len()), |least| text(least, "").parse()).unwrap_or(0);
    require(
        text(&body, "/count").parse() == Ok(items.len()) && (1..=items.len()).contains(&least),
        "invalid",
        "the sandbox models named instances, with a minCount from 1 to their count",
    )?;
    let error = start_all(call, route, items, least)?.map(|(code, message)| {
        let first = format!("Requested minimum count of {least} VMs could not be created.");
        json!({
            "errors": [{
                "code": "VM_MIN_COUNT_NOT_REACHED",
                "message": first,
            }, { "code": code, "message": message }],
        })
    });
    start(call, route, SLOW, error)
}

/// Starts at least `least` of these like instances, or none. Returns why it started none.
pub fn start_all(
    call: &mut Call,
    route: &Route,
    items: Vec<Item>,
    least: usize,
) -> Answer<Option<(&'static str, String)>> {
    let properties = items.first().map(|item| item.body.clone()).unwrap_or_default();
    let ((machine, subnetworks), tags) =
        (check(call, &properties)?, labels(&properties["labels"])?);
    let (reservation, region) =
        (capacity::drawn_on(call, &properties)?, call.target.region.clone().unwrap_or_default());
    let policies = array(&properties, "/resourcePolicies").iter().map(|name| {
        ready(
            call,
            &format!(
                "projects/{}/regions/{region}/resourcePolicies/{}",
                route.project,
                text(name, "")
            ),
        )
    });
    let uses: Vec<String> = policies
        .collect::<Answer<Vec<_>>>()?
        .iter()
        .chain(&subnetworks)
        .map(|item| item.id.clone())
        .collect();
    if let Some(message) = capacity::exceeded(call, &properties, least) {
        return Ok(Some(("QUOTA_EXCEEDED", message)));
    }
    let count = match call.admit(machine, reservation, least, items.len()) {
        Ok(count) => count,
        Err(Shortage::Quota) => {
            return Ok(Some((
                "QUOTA_EXCEEDED",
                "Quota 'GPUS_PER_GPU_FAMILY' exceeded.".to_owned(),
            )));
        }
        Err(Shortage::Capacity) => {
            return Ok(Some((
                "ZONE_RESOURCE_POOL_EXHAUSTED",
                "The zone does not have enough resources available to fulfill the request."
                    .to_owned(),
            )));
        }
    };
    let Some(addresses) =
        call.world.free_addresses(&subnetworks[0].id, network::range(&subnetworks[0])?, count)
    else {
        return Ok(Some((
            "IP_SPACE_EXHAUSTED",
            "The subnetwork has too few addresses.".to_owned(),
        )));
    };
    for (mut item, private_ip) in items.into_iter().zip(addresses) {
        let first = &mut item.body["networkInterfaces"][0];
        first["networkIP"] = json!(private_ip);
        first["network"] = json!(format!("{LINK}{}", subnetworks[0].uses[0]));
        if let Some(access) = first.pointer_mut("/accessConfigs/0") {
            *access = merged(access, json!({ "natIP": call.world.public_address() }));
        }
        if let Some(size) = properties.pointer("/disks/0/initializeParams/diskSizeGb") {
            item.body["disks"][0]["diskSizeGb"] = size.clone();
        }
        let machine_type = text(&properties, "/machineType");
        let built_in =
            json!([{ "acceleratorType": "nvidia", "acceleratorCount": machine.accelerators }]);
        let own = json!({
            "labels": null,
            "id": (7_000_000_000_000_000_000 + call.world.next()).to_string(),
            "machineType": format!("{LINK}projects/{}/{}/machineTypes/{machine_type}", route.project, route.scope),
            "guestAccelerators": properties.get("guestAccelerators").unwrap_or(&built_in),
        });
        call.world.put(Item {
            body: merged(&item.body, own),
            tags: tags.clone(),
            uses: uses.clone(),
            node: Some(call.node(machine, &subnetworks[0].id, private_ip, reservation)),
            phase: call.world.creating(SLOW),
            ..item
        });
    }
    Ok(None)
}
