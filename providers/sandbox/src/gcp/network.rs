//! The rules of networks, and of what is made beside them.

use ipnet::Ipv4Net;

use super::{links, ready};
use crate::call::{Answer, Call, refuse, require};
use crate::world::{Item, array, overlap};

pub const COLLECTIONS: [&str; 7] =
    ["routes", "networks", "subnetworks", "firewalls", "routers", "resourcePolicies", "addresses"];

pub fn range(subnetwork: &Item) -> Answer<Ipv4Net> {
    subnetwork
        .text("/ipCidrRange")
        .parse()
        .map_err(|_| refuse(400, "invalid", "Invalid value for field 'resource.ipCidrRange'"))
}

pub fn check(call: &mut Call, mut item: Item) -> Answer<Item> {
    if links::COLLECTIONS.contains(&item.kind.as_str()) {
        return links::check(call, item);
    }
    if item.kind == "addresses" && item.body["address"].is_null() {
        // Google chooses a free range.
        item.body["address"] = serde_json::json!("10.255.0.0");
    }
    let body = &item.body;
    require(
        matches!(item.kind.as_str(), "networks" | "firewalls" | "addresses" | "routes")
            == item.region.is_none(),
        "invalid",
        "the collection is not in this scope",
    )?;
    if !matches!(item.kind.as_str(), "networks" | "resourcePolicies") {
        item.uses = vec![ready(call, item.text("/network"))?.id];
    }
    let (is_valid, rule) = match item.kind.as_str() {
        "networks" => (
            body["autoCreateSubnetworks"] == false
                && body["mtu"].as_u64().is_none_or(|mtu| (1300..=8896).contains(&mtu)),
            "the sandbox models custom networks, with an MTU from 1300 to 8896",
        ),
        "subnetworks"
            if body["privateIpGoogleAccess"] == true
                && !ready(call, item.text("/network"))?.text("/networkProfile").is_empty() =>
        {
            (false, "a RoCE network has no Private Google Access")
        }
        "routers"
            if array(body, "/nats").iter().any(|nat| {
                nat["enableDynamicPortAllocation"] == true
                    && nat["enableEndpointIndependentMapping"] == true
            }) =>
        {
            (false, "dynamic port allocation cannot go with endpoint-independent mapping")
        }
        "subnetworks" => {
            let (own, mut others) = (range(&item)?, call.world.of_kind("subnetworks"));
            let overlaps = others.any(|other| {
                other.uses == item.uses
                    && other.id != item.id
                    && range(other).is_ok_and(|other| overlap(own, other))
            });
            (!overlaps, "the range conflicts with another subnetwork")
        }
        "addresses" => {
            let own = format!("{}/{}", item.text("/address"), body["prefixLength"]).parse();
            let mut subnetworks =
                call.world.of_kind("subnetworks").filter(|other| other.uses == item.uses);
            let is_free = own.is_ok_and(|own| {
                !subnetworks.any(|other| range(other).is_ok_and(|other| overlap(own, other)))
            });
            (
                is_free && body["purpose"] == "VPC_PEERING",
                "the sandbox models free ranges for peering",
            )
        }
        "firewalls" if !ready(call, item.text("/network"))?.text("/networkProfile").is_empty() => {
            (false, "a RoCE network takes no firewall rules")
        }
        "routes" => {
            (item.text("/destRange").parse::<Ipv4Net>().is_ok(), "a route needs a destination")
        }
        "firewalls" => (
            !array(body, "/allowed").is_empty()
                && array(body, "/allowed").iter().all(|allowed| allowed["IPProtocol"].is_string()),
            "a firewall must allow a protocol",
        ),
        "routers" => (
            array(body, "/nats").iter().all(|nat| {
                nat["natIpAllocateOption"].is_string()
                    && nat["sourceSubnetworkIpRangesToNat"].is_string()
            }),
            "a NAT must say how it gets addresses, and what it serves",
        ),
        _ => {
            (body["groupPlacementPolicy"].is_object(), "the sandbox models only placement policies")
        }
    };
    require(is_valid, "invalid", rule)?;
    if item.kind == "routers" { links::check_bgp(call, item) } else { Ok(item) }
}
