//! Direct Connect. It has one code for every refusal, and no idempotency.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::call::{Answer, Call, page, refuse, require};
use crate::links::people;
use crate::links::sessions::established;
use crate::machines;
use crate::world::{Item, Phase, QUICK, SLOW, World, merged, text};

const REFUSED: &str = "DirectConnectClientException";
const CONNECTIONS: [&str; 4] = ["hosted_connection", "dx_port", "lag_member", "lag"];

pub fn answer(call: &mut Call) -> Answer<Value> {
    let body = call.request.json();
    let given = |call: &Call, kind: &str, field: &str| existing(call, kind, text(&body, field));
    match call.target.operation.as_str() {
        "DescribeDirectConnectGateways" => {
            Ok(list(call, &body, &["dx_gateway"], "directConnectGateways"))
        }
        "DescribeDirectConnectGatewayAssociations" => {
            require(
                body.get("directConnectGatewayId").or(body.get("associatedGatewayId")).is_some(),
                REFUSED,
                "a gateway must be given",
            )?;
            Ok(list(call, &body, &["dx_association"], "directConnectGatewayAssociations"))
        }
        "DescribeConnections" => Ok(list(call, &body, &CONNECTIONS[..3], "connections")),
        "DescribeLags" => Ok(list(call, &body, &["lag"], "lags")),
        "CreateConnection" => order_port(call, "dx_port", &body, "/bandwidth"),
        "CreateLag" => order_port(call, "lag", &body, "/connectionsBandwidth"),
        "DescribeLoa" => {
            let port = connection(call, &body)?;
            require(
                port.phase == Phase::Ready && port.kind != "hosted_connection",
                REFUSED,
                "the LOA is not available",
            )?;
            let letter = people::letter(call.world, port.parent.as_ref().unwrap_or(&port.id));
            Ok(
                json!({ "loaContent": BASE64_STANDARD.encode(letter), "loaContentType": "application/pdf" }),
            )
        }
        "DeleteLag" => {
            let lag = given(call, "lag", "/lagId")?;
            let is_empty = call.world.children(&lag.id, "lag_member").all(Item::is_deleting);
            require(is_empty, REFUSED, "the LAG still has connections")?;
            delete(call, lag)
        }
        "DescribeVirtualInterfaces" => {
            Ok(list(call, &body, &["virtual_interface"], "virtualInterfaces"))
        }
        "CreateDirectConnectGateway" => {
            let asn = body["amazonSideAsn"].as_u64().unwrap_or(64512);
            require(
                matches!(asn, 64512..=65534 | 4_200_000_000..=4_294_967_294),
                REFUSED,
                "the ASN is not private",
            )?;
            let id = format!("00000000-0000-4000-8000-{:012x}", call.world.next());
            let item = Item {
                region: None,
                ..call.item(
                    "dx_gateway",
                    &id,
                    merged(&body, json!({ "directConnectGatewayId": id, "amazonSideAsn": asn })),
                )
            };
            Ok(json!({ "directConnectGateway": add(call, item, QUICK) }))
        }
        "CreateDirectConnectGatewayAssociation" => {
            let (dx_gateway, gateway) = (
                given(call, "dx_gateway", "/directConnectGatewayId")?,
                given(call, "vpn_gateway", "/gatewayId")?,
            );
            require(
                !gateway.uses.is_empty(),
                REFUSED,
                "the virtual private gateway is not attached to a VPC",
            )?;
            require(
                call.world.of_kind("dx_association").all(|other| other.uses[1] != gateway.id),
                REFUSED,
                "the virtual private gateway is already associated",
            )?;
            let id = format!("00000000-0000-4000-9000-{:012x}", call.world.next());
            let shown = json!({
                "associationId": id,
                "directConnectGatewayId": dx_gateway.id,
                "associatedGateway": { "id": gateway.id, "type": "virtualPrivateGateway" },
                "allowedPrefixesToDirectConnectGateway": body["addAllowedPrefixesToDirectConnectGateway"],
            });
            let item = Item {
                region: None,
                uses: vec![dx_gateway.id, gateway.id],
                ..call.item("dx_association", &id, shown)
            };
            Ok(json!({ "directConnectGatewayAssociation": add(call, item, SLOW) }))
        }
        "ConfirmConnection" => {
            let connection = given(call, "hosted_connection", "/connectionId")?;
            require(
                connection.body["accepted"] != true,
                REFUSED,
                "the connection is in a transitioning state, or already accepted",
            )?;
            add(
                call,
                Item { body: merged(&connection.body, json!({ "accepted": true })), ..connection },
                QUICK,
            );
            Ok(json!({ "connectionState": "pending" }))
        }
        "CreatePrivateVirtualInterface" => {
            create_interface(call, connection(call, &body)?, &body["newPrivateVirtualInterface"])
        }
        "DeleteDirectConnectGateway" => {
            delete(call, given(call, "dx_gateway", "/directConnectGatewayId")?)
        }
        "DeleteDirectConnectGatewayAssociation" => {
            delete(call, given(call, "dx_association", "/associationId")?)
        }
        "DeleteConnection" => delete(call, connection(call, &body)?),
        "DeleteVirtualInterface" => {
            delete(call, given(call, "virtual_interface", "/virtualInterfaceId")?)
        }
        other => Err(refuse(
            400,
            "UnknownOperationException",
            format!("the sandbox does not model {other}"),
        )),
    }
}

fn existing(call: &Call, kind: &str, id: &str) -> Answer<Item> {
    call.world
        .get(id)
        .filter(|item| call.owns(item, kind))
        .cloned()
        .ok_or_else(|| refuse(400, REFUSED, format!("Could not find {kind} with ID {id}")))
}

fn connection(call: &Call, request: &Value) -> Answer<Item> {
    let id = text(request, "/connectionId");
    let kind = CONNECTIONS
        .into_iter()
        .find(|kind| call.world.get(id).is_some_and(|own| own.kind == *kind));
    existing(call, kind.unwrap_or("Connection"), id)
}

fn order_port(call: &mut Call, kind: &str, body: &Value, size: &str) -> Answer<Value> {
    let is_here = machines::port_region(text(body, "/location")) == call.target.region.as_deref();
    require(is_here, REFUSED, "the location is not one of this region's")?;
    let gbps = text(body, size).strip_suffix("Gbps").and_then(|gbps| gbps.parse::<u64>().ok());
    require(matches!(gbps, Some(1 | 10 | 100 | 400)), REFUSED, "no port has that bandwidth")?;
    let member = format!("dxcon-{:08x}", call.world.next());
    let (id, field) = if kind == "lag" {
        (member.replace("dxcon", "dxlag"), "lagId")
    } else {
        (member.clone(), "connectionId")
    };
    let port = call.item(
        kind,
        &id,
        merged(body, json!({ field: id, "mbps": gbps.map(|gbps| gbps * 1000) })),
    );
    if kind == "lag" {
        let body = json!({ "connectionId": member, "lagId": id, "connectionName": format!("Requested Connection 1 for Lag {id}") });
        add(call, Item { parent: Some(id), ..call.item("lag_member", &member, body) }, 0);
    }
    Ok(add(call, port, 0))
}

fn add(call: &mut Call, item: Item, takes: u64) -> Value {
    let item = Item { phase: call.world.creating(takes), lingers: true, ..item };
    let shown = show(call.world, &item);
    call.world.put(item);
    shown
}

fn list(call: &Call, request: &Value, kinds: &[&str], field: &str) -> Value {
    let is_asked_for = |item: &Item| {
        ["directConnectGatewayId", "virtualInterfaceId"]
            .iter()
            .all(|id| request.get(id).is_none_or(|wanted| item.body[id] == *wanted))
            && request
                .get("associatedGatewayId")
                .is_none_or(|wanted| item.body["associatedGateway"]["id"] == *wanted)
    };
    let items = call.world.listed(|item| {
        kinds.iter().any(|kind| call.owns(item, kind))
            && (item.region.is_none() || item.region == call.target.region)
            && is_asked_for(item)
    });
    let (items, next) = page(&items, text(request, "/nextToken"));
    json!({ field: items.into_iter().map(|item| show(call.world, item)).collect::<Vec<_>>(), "nextToken": next })
}

fn show(world: &World, item: &Item) -> Value {
    let state = item.state(["pending", "available", "deleting", "deleted"]);
    let own = match item.kind.as_str() {
        "dx_gateway" => json!({ "directConnectGatewayState": state }),
        "dx_association" => {
            json!({
                "associationState": item.state(["associating", "associated", "disassociating", "disassociated"]),
            })
        }
        "hosted_connection" => {
            json!({
                "connectionState": if state == "available" && item.body["accepted"] != true { "ordering" } else { state },
                "region": item.region,
            })
        }
        "dx_port" | "lag" | "lag_member" => {
            let is_lit = world.people.cable(item.parent.as_ref().unwrap_or(&item.id)).is_some();
            let state = item.state([
                "requested",
                if is_lit { "available" } else { "down" },
                "deleting",
                "deleted",
            ]);
            let members: Vec<Value> =
                world.children(&item.id, "lag_member").map(|own| show(world, own)).collect();
            match item.kind.as_str() {
                "lag" => {
                    json!({ "lagState": state, "connections": members, "region": item.region })
                }
                _ => json!({ "connectionState": state, "region": item.region }),
            }
        }
        _ => {
            let is_up = established(world).contains(&item.id);
            json!({
                "virtualInterfaceState": if state == "available" && !is_up { "down" } else { state },
                "bgpPeers": [{
                    "bgpStatus": if is_up { "up" } else { "down" },
                    "authKey": item.key,
                }],
                "authKey": item.key,
                "ownerAccount": item.account,
                "region": item.region,
            })
        }
    };
    crate::world::without(merged(&item.body, own), &["accepted", "hasLetter", "mbps"])
}

fn create_interface(call: &mut Call, connection: Item, new: &Value) -> Answer<Value> {
    let gateway = existing(call, "dx_gateway", text(new, "/directConnectGatewayId"))?;
    let is_hosted = connection.kind == "hosted_connection";
    let is_usable = if is_hosted {
        connection.body["accepted"] == true
    } else {
        call.world.people.is_cabled(&connection.id)
    };
    require(
        is_usable && connection.phase == Phase::Ready,
        REFUSED,
        "the connection is in a transitioning state",
    )?;
    let mut others =
        call.world.of_kind("virtual_interface").filter(|other| other.uses[0] == connection.id);
    let is_free = others.all(|other| !is_hosted && other.body["vlan"] != new["vlan"]);
    drop(others);
    require(
        is_free,
        REFUSED,
        "the VLAN is in use, or the hosted connection's one virtual interface is",
    )?;
    require(
        !is_hosted || new["vlan"] == connection.body["vlan"],
        REFUSED,
        "the VLAN is not that of the hosted connection",
    )?;
    let asn = new.get("asnLong").unwrap_or(&new["asn"]);
    require(
        asn.is_u64() && *asn != gateway.body["amazonSideAsn"],
        REFUSED,
        "the ASN must differ from the gateway's",
    )?;
    let [amazon, customer] = ["/amazonAddress", "/customerAddress"]
        .map(|field| text(new, field).parse::<Ipv4Net>().ok());
    require(
        amazon.zip(customer).is_some_and(|(a, b)| a != b && a.trunc() == b.trunc()),
        REFUSED,
        "the two addresses must be in one subnet",
    )?;
    let id = format!("dxvif-{:08x}", call.world.next());
    let key = new["authKey"].as_str().map_or_else(|| call.world.issue_key(), str::to_owned);
    call.world.secrets.insert(key.clone());
    let own = json!({
        "virtualInterfaceId": id,
        "connectionId": connection.id,
        "amazonSideAsn": gateway.body["amazonSideAsn"],
        "authKey": null,
    });
    let item = call.item("virtual_interface", &id, merged(new, own));
    Ok(add(call, Item { uses: vec![connection.id, gateway.id], key: Some(key), ..item }, QUICK))
}

fn delete(call: &mut Call, item: Item) -> Answer<Value> {
    require(
        call.world.user_of(&item.id).is_none(),
        REFUSED,
        format!("{} is still in use", item.id),
    )?;
    call.world.start_deleting(&item.id, QUICK);
    Ok(json!({}))
}
