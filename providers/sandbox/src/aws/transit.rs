//! Transit gateways, and peerings of those and of VPCs. A peering is seen from both of its sides,
//! and each has its own tags.

use serde_json::{Value, json};

use super::network::{add, range_of};
use super::query::Params;
use super::*;
use crate::world::{Phase, QUICK, SLOW, overlap};

const INVALID: &str = "InvalidParameterValue";

fn slow(call: &Call, uses: Vec<String>, item: Item) -> Item {
    Item { uses, phase: call.world.creating(SLOW), lingers: true, ..item }
}

pub fn create_gateway(call: &mut Call, params: &Params) -> Answer<Value> {
    let asn = params.number("Options.AmazonSideAsn").unwrap_or(64512);
    let setting =
        |name: &str| params.get(&format!("Options.{name}")).unwrap_or("enable").to_owned();
    let options = json!({
        "defaultRouteTableAssociation": setting("DefaultRouteTableAssociation"),
        "defaultRouteTablePropagation": setting("DefaultRouteTablePropagation"),
        "vpnEcmpSupport": setting("VpnEcmpSupport"),
    });
    let item =
        new(call, params, &TRANSIT_GATEWAY, json!({ "amazonSideAsn": asn, "options": options }))?;
    Ok(add(call, "transitGateway", slow(call, Vec::new(), item)))
}

fn with_subnets(call: &Call, mut uses: Vec<String>, subnets: Vec<String>) -> Answer<Vec<String>> {
    for id in subnets {
        let subnet = existing(call, &SUBNET, &id)?;
        let is_taken =
            uses.iter().filter_map(|id| call.world.get(id)).any(|other| other.zone == subnet.zone);
        require(
            subnet.uses[0] == uses[1] && !is_taken,
            "DuplicateSubnetsInSameZone",
            "one subnet of the VPC for each zone",
        )?;
        require(
            subnet.zone.as_deref() != Some("use1-az3"),
            "IncorrectState",
            "Transit Gateway is not available in availability zone use1-az3",
        )?;
        uses.push(id);
    }
    require(uses.len() > 2, "MissingParameter", "an attachment needs a subnet").map(|()| uses)
}

pub fn attach(call: &mut Call, params: &Params) -> Answer<Value> {
    let gateway = available(call, &TRANSIT_GATEWAY, params.text("TransitGatewayId"))?;
    let uses = vec![gateway.id, existing(call, &VPC, params.text("VpcId"))?.id];
    let is_taken = call.world.of_kind(TRANSIT_ATTACHMENT.name).any(|other| other.uses[..2] == uses);
    require(!is_taken, "DuplicateTransitGatewayAttachment", "the VPC is already attached")?;
    let uses = with_subnets(call, uses, params.values("SubnetIds"))?;
    let item = new(call, params, &TRANSIT_ATTACHMENT, json!({}))?;
    Ok(add(call, "transitGatewayVpcAttachment", slow(call, uses, item)))
}

pub fn modify_attachment(call: &mut Call, params: &Params) -> Answer<()> {
    let item = available(call, &TRANSIT_ATTACHMENT, params.text("TransitGatewayAttachmentId"))?;
    let uses = with_subnets(call, item.uses.clone(), params.values("AddSubnetIds"))?;
    call.world.put(Item { uses, ..item });
    Ok(())
}

fn gateway_of(call: &Call, params: &Params) -> Answer<Item> {
    existing(call, &TRANSIT_GATEWAY, &params.text("TransitGatewayRouteTableId").replace("-rtb", ""))
}

pub fn route(call: &mut Call, params: &Params) -> Answer<()> {
    let (gateway, destination) = (gateway_of(call, params)?, params.text("DestinationCidrBlock"));
    let id = format!("{}/{destination}", gateway.id);
    if call.target.operation.starts_with("Delete") {
        require(call.world.get(&id).is_some(), "InvalidRoute.NotFound", "there is no such route")?;
        call.world.remove(&id);
        return Ok(());
    }
    require(call.world.get(&id).is_none(), "RouteAlreadyExists", "the route already exists")?;
    let attachment = call.world.get(params.text("TransitGatewayAttachmentId"));
    let attachment = attachment.filter(|own| {
        own.uses.contains(&gateway.id) && own.phase == Phase::Ready && own.body["accepted"] != false
    });
    let attachment = attachment
        .ok_or_else(|| refuse(400, "IncorrectState", "the attachment is not available"))?;
    let body = json!({ "destinationCidrBlock": destination, "attachment": attachment.id });
    call.world.put(Item { parent: Some(gateway.id), ..call.item("transit_route", &id, body) });
    Ok(())
}

pub fn search_routes(call: &Call, params: &Params) -> Answer<Value> {
    require(
        params.text("Filter.1.Value.1") == "static",
        INVALID,
        "the sandbox models a search for static routes",
    )?;
    let gateway = gateway_of(call, params)?;
    let show = |route: &Item| {
        let attachment = call.world.get(route.text("/attachment"));
        json!({
            "destinationCidrBlock": route.body["destinationCidrBlock"],
            "transitGatewayAttachments": attachment.map(|own| [json!({ "transitGatewayAttachmentId": own.id })]),
            "state": if attachment.is_some() { "active" } else { "blackhole" },
        })
    };
    let routes = call.world.listed(|item| item.is_part_of(&gateway.id));
    Ok(json!({ "routeSet": routes.into_iter().map(show).collect::<Vec<_>>() }))
}

/// One that can never come up is accepted all the same, and fails.
pub fn request_peering(call: &mut Call, params: &Params, kind: &Kind) -> Answer<Value> {
    let (of, fields, name) = match kind.name {
        "vpc_peering" => (&VPC, ["VpcId", "PeerVpcId", "PeerOwnerId"], "vpcPeeringConnection"),
        _ => (
            &TRANSIT_GATEWAY,
            ["TransitGatewayId", "PeerTransitGatewayId", "PeerAccountId"],
            "transitGatewayPeeringAttachment",
        ),
    };
    let own = available(call, of, params.text(fields[0]))?;
    let region = params.get("PeerRegion").or(own.region.as_deref());
    let account = params.get(fields[2]).unwrap_or(call.account);
    let peer = call.world.get(params.text(fields[1]));
    let peer = peer.filter(|peer| {
        peer.kind == of.name && peer.account == account && peer.region.as_deref() == region
    });
    let peer = peer
        .ok_or_else(|| refuse(400, of.not_found, "the peer is not in that account and region"))?
        .clone();
    require(
        of.name != VPC.name || !overlap(range_of(&own), range_of(&peer)),
        INVALID,
        "the ranges overlap",
    )?;
    let joins_both = |other: &&Item| other.uses.contains(&own.id) && other.uses.contains(&peer.id);
    let is_taken = call
        .world
        .of_kind(kind.name)
        .filter(joins_both)
        .any(|other| other.body["accepted"] == true);
    require(!is_taken, "VpcPeeringConnectionAlreadyExists", "the two are already peered")?;
    let side = |item: &Item| json!({ "vpcId": item.id, "transitGatewayId": item.id, "ownerId": item.account, "region": item.region });
    let item =
        new(call, params, kind, json!({ "accepted": false, "sides": [side(&own), side(&peer)] }))?;
    Ok(add(
        call,
        name,
        Item { phase: call.world.creating(QUICK), ..slow(call, vec![own.id, peer.id], item) },
    ))
}

fn is_accepter(call: &Call, item: &Item) -> bool {
    item.text("/sides/1/ownerId") == call.account
        && item.body["sides"][1]["region"].as_str() == call.target.region.as_deref()
}

/// A peering as its accepter sees it, if that is another account or region than the requester's.
pub fn far_view(call: &Call, item: &Item) -> Option<Item> {
    let is_far = (item.account != call.account || item.region != call.target.region)
        && is_accepter(call, item);
    is_far.then(|| Item {
        tags: serde_json::from_value(item.body["farTags"].clone()).unwrap_or_default(),
        ..item.clone()
    })
}

pub fn accept(call: &mut Call, kind: &Kind, id: &str) -> Answer<()> {
    let item = call.world.get(id).filter(|item| item.kind == kind.name && is_accepter(call, item));
    let mut item = item
        .ok_or_else(|| refuse(400, kind.not_found, format!("The ID '{id}' does not exist")))?
        .clone();
    require(
        item.phase == Phase::Ready && item.body["accepted"] == false,
        "InvalidStateTransition",
        "it is not waiting to be accepted",
    )?;
    item.body["accepted"] = json!(true);
    call.world.put(Item { phase: call.world.creating(QUICK), ..item });
    Ok(())
}

/// The table that a new attachment joins by itself, for `Association` or `Propagation`.
pub fn default_table(gateway: &Item, purpose: &str) -> Option<String> {
    let is_off = gateway.body["options"][format!("defaultRouteTable{purpose}")] == "disable";
    (!is_off).then(|| gateway.id.replace("tgw-", "tgw-rtb-"))
}

pub fn show_association(world: &World, attachment: &Item) -> Value {
    let table =
        world.get(&attachment.uses[0]).and_then(|gateway| default_table(gateway, "Association"));
    json!({
        "transitGatewayAttachmentId": attachment.id,
        "transitGatewayId": attachment.uses[0],
        "association": table.map(|id| json!({ "transitGatewayRouteTableId": id, "state": "associated" })),
    })
}

pub fn show(item: &Item) -> Value {
    let (id, mut state) = (&item.id, item.state(STATES));
    let (sides, is_waiting) = (&item.body["sides"], item.body["accepted"] == false);
    let side = |index: usize, other_id| crate::world::without(sides[index].clone(), &[other_id]);
    let own = match item.kind.as_str() {
        "transit_gateway" => {
            let options = json!({
                "amazonSideAsn": item.body["amazonSideAsn"],
                "associationDefaultRouteTableId": default_table(item, "Association"),
                "propagationDefaultRouteTableId": default_table(item, "Propagation"),
            });
            json!({ "transitGatewayId": id, "ownerId": item.account, "options": options })
        }
        "transit_attachment" => json!({
            "transitGatewayAttachmentId": id,
            "transitGatewayId": item.uses[0],
            "vpcId": item.uses[1],
            "subnetIds": item.uses[2..],
        }),
        "transit_peering" => {
            if is_waiting {
                state =
                    item.state(["initiatingRequest", "pendingAcceptance", "deleting", "deleted"]);
            }
            json!({ "transitGatewayAttachmentId": id, "requesterTgwInfo": side(0, "vpcId"), "accepterTgwInfo": side(1, "vpcId") })
        }
        _ => {
            let [early, late] = if is_waiting {
                ["initiating-request", "pending-acceptance"]
            } else {
                ["provisioning", "active"]
            };
            let status = json!({ "code": item.state([early, late, "deleting", "deleted"]) });
            let [requester, accepter] = [0, 1].map(|index| side(index, "transitGatewayId"));
            json!({ "vpcPeeringConnectionId": id, "requesterVpcInfo": requester, "accepterVpcInfo": accepter, "status": status })
        }
    };
    let state = (item.kind != "vpc_peering").then_some(state);
    let hidden = json!({ "sides": null, "farTags": null, "accepted": null, "amazonSideAsn": null });
    crate::world::merged(&crate::world::merged(&own, hidden), json!({ "state": state }))
}
