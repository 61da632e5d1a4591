//! EC2's calls that change networks.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::describe::show;
use super::query::Params;
use super::*;
use crate::world::{QUICK, SLOW, overlap};

pub fn answer(call: &mut Call, params: &Params) -> Answer<Value> {
    let given = |call: &Call, kind: &Kind, name: &str| existing(call, kind, params.text(name));
    match call.target.operation.as_str() {
        "ModifyVpcAttribute" => {
            let value = params.get("EnableDnsHostnames.Value");
            require(
                value.is_some(),
                "InvalidParameterCombination",
                "the sandbox models only EnableDnsHostnames",
            )?;
            let vpc = given(call, &VPC, "VpcId")?;
            call.world
                .edit(&vpc.id, |vpc| vpc.body["enableDnsHostnames"] = json!(value == Some("true")));
        }
        "CreateVpc" => {
            require(
                (call.here(VPC.name).count() as u64) < call.limit(capacity::DEFAULT_LIMIT),
                "VpcLimitExceeded",
                "The maximum number of VPCs has been reached.",
            )?;
            let item = new(
                call,
                params,
                &VPC,
                json!({ "cidrBlock": range(params, "InvalidVpc.Range")? }),
            )?;
            return Ok(add(call, "vpc", Item { phase: call.world.creating(QUICK), ..item }));
        }
        "CreateSubnet" => return create_subnet(call, params),
        "CreateInternetGateway" => {
            return new(call, params, &INTERNET_GATEWAY, json!({}))
                .map(|item| add(call, "internetGateway", item));
        }
        "CreateRouteTable" => {
            let uses = vec![given(call, &VPC, "VpcId")?.id];
            return new(call, params, &ROUTE_TABLE, json!({}))
                .map(|item| add(call, "routeTable", Item { uses, ..item }));
        }
        "AllocateAddress" => {
            let used = call.here(ADDRESS.name).count() as u64;
            require(
                used < call.limit(capacity::DEFAULT_LIMIT),
                "AddressLimitExceeded",
                "The maximum number of addresses has been reached.",
            )?;
            let body = json!({ "publicIp": call.world.public_address(), "domain": "vpc" });
            return new(call, params, &ADDRESS, body).map(|item| {
                crate::world::without(add(call, "address", item)["address"].take(), &["tagSet"])
            });
        }
        "CreateManagedPrefixList" => return create_prefix_list(call, params),
        "GetManagedPrefixListEntries" => {
            let list = given(call, &PREFIX_LIST, "PrefixListId")?;
            return Ok(json!({ "entrySet": [{ "cidr": list.body["cidr"] }] }));
        }
        "DeleteManagedPrefixList" => {
            let list = given(call, &PREFIX_LIST, "PrefixListId")?;
            require(
                call.world.user_of(&list.id).is_none(),
                "DependencyViolation",
                "the prefix list is in use",
            )?;
            call.world.start_deleting(&list.id, QUICK);
            return Ok(
                json!({ "prefixList": { "prefixListId": list.id, "state": "delete-in-progress" } }),
            );
        }
        "CreateNatGateway" => return create_nat_gateway(call, params),
        "CreateSecurityGroup" => return create_security_group(call, params),
        "CreatePlacementGroup" => {
            let name = params.text("GroupName");
            require(
                named_group(call, name).is_err(),
                "InvalidPlacementGroup.Duplicate",
                format!("The placement group '{name}' already exists."),
            )?;
            let body = json!({ "groupName": name, "strategy": params.text("Strategy") });
            return new(call, params, &PLACEMENT_GROUP, body)
                .map(|item| add(call, "placementGroup", item));
        }
        "CreateVpnGateway" => {
            require(
                params.text("Type") == "ipsec.1",
                "InvalidParameterValue",
                "Type must be ipsec.1",
            )?;
            let item = new(
                call,
                params,
                &VPN_GATEWAY,
                json!({
                    "type": "ipsec.1",
                    "amazonSideAsn": params.number("AmazonSideAsn").unwrap_or(64512),
                }),
            )?;
            return Ok(add(
                call,
                "vpnGateway",
                Item { phase: call.world.creating(QUICK), lingers: true, ..item },
            ));
        }
        "AttachInternetGateway" => {
            attach(call, given(call, &INTERNET_GATEWAY, "InternetGatewayId")?, params)?
        }
        "AttachVpnGateway" => attach(call, given(call, &VPN_GATEWAY, "VpnGatewayId")?, params)?,
        "DetachInternetGateway" => {
            detach(call, given(call, &INTERNET_GATEWAY, "InternetGatewayId")?, params)?
        }
        "DetachVpnGateway" => detach(call, given(call, &VPN_GATEWAY, "VpnGatewayId")?, params)?,
        "CreateRoute" | "ReplaceRoute" | "DeleteRoute" => route(call, params)?,
        "AssociateRouteTable" => associate(call, given(call, &SUBNET, "SubnetId")?.id, params)?,
        "DisassociateRouteTable" => {
            let id = params.text("AssociationId");
            require(
                call.world.get(id).is_some_and(|link| call.owns(link, "route_association")),
                "InvalidAssociationID.NotFound",
                "no such association",
            )?;
            call.world.remove(id);
        }
        "ReplaceRouteTableAssociation" => {
            let subnet =
                call.world.get(params.text("AssociationId")).and_then(|link| link.parent.clone());
            call.world.remove(params.text("AssociationId"));
            associate(
                call,
                subnet.ok_or_else(|| {
                    refuse(400, "InvalidAssociationID.NotFound", "no such association")
                })?,
                params,
            )?;
        }
        operation @ ("EnableVgwRoutePropagation" | "DisableVgwRoutePropagation") => {
            let (table, gateway) = (
                given(call, &ROUTE_TABLE, "RouteTableId")?,
                given(call, &VPN_GATEWAY, "GatewayId")?,
            );
            let id = format!("{}/{}", table.id, gateway.id);
            if operation.starts_with("Enable") {
                require(
                    gateway.uses == table.uses,
                    "Gateway.NotAttached",
                    "the gateway is not attached to the table's VPC",
                )?;
                call.world.put(Item {
                    parent: Some(table.id),
                    ..call.item("route_propagation", &id, json!({ "gatewayId": gateway.id }))
                });
            } else {
                call.world.remove(&id);
            }
        }
        "AssociateAddress" => {
            let (address, interface) =
                (given(call, &ADDRESS, "AllocationId")?, params.text("NetworkInterfaceId"));
            let instance = call
                .world
                .of_kind("node")
                .find(|node| node.text("/networkInterfaceSet/0/networkInterfaceId") == interface);
            let instance = instance
                .ok_or_else(|| {
                    refuse(400, "InvalidNetworkInterfaceID.NotFound", "no such interface")
                })?
                .clone();
            require(
                instance.phase == Phase::Ready,
                "IncorrectInstanceState",
                "the instance is not running",
            )?;
            call.world.edit(&address.id, |address| address.body["instanceId"] = json!(instance.id));
        }
        "DisassociateAddress" => {
            let address = existing(
                call,
                &ADDRESS,
                params.text("AssociationId").trim_start_matches("eipassoc-"),
            )?;
            call.world.edit(&address.id, |address| address.body["instanceId"] = Value::Null);
        }
        "ReleaseAddress" => {
            let address = given(call, &ADDRESS, "AllocationId")?;
            let is_free = call
                .world
                .user_of(&address.id)
                .or(call.world.get(address.text("/instanceId")))
                .is_none();
            require(is_free, "InvalidIPAddress.InUse", "the address is in use")?;
            call.world.remove(&address.id);
        }
        operation
            if operation.ends_with("SecurityGroupIngress")
                || operation.ends_with("SecurityGroupEgress") =>
        {
            rules(call, params)?
        }
        "CreateCustomerGateway" => return vpn::create_customer_gateway(call, params),
        "CreateVpnConnection" => return vpn::create_connection(call, params),
        "DeleteVpnConnection" => vpn::delete_connection(call, params)?,
        "CreateTransitGateway" => return transit::create_gateway(call, params),
        "CreateTransitGatewayVpcAttachment" => return transit::attach(call, params),
        "ModifyTransitGatewayVpcAttachment" => transit::modify_attachment(call, params)?,
        "CreateTransitGatewayRoute" | "DeleteTransitGatewayRoute" => transit::route(call, params)?,
        "SearchTransitGatewayRoutes" => return transit::search_routes(call, params),
        "CreateVpcPeeringConnection" => {
            return transit::request_peering(call, params, &VPC_PEERING);
        }
        "CreateTransitGatewayPeeringAttachment" => {
            return transit::request_peering(call, params, &TRANSIT_PEERING);
        }
        "AcceptVpcPeeringConnection" => {
            transit::accept(call, &VPC_PEERING, params.text("VpcPeeringConnectionId"))?
        }
        "AcceptTransitGatewayPeeringAttachment" => {
            transit::accept(call, &TRANSIT_PEERING, params.text("TransitGatewayAttachmentId"))?
        }
        "DeleteCustomerGateway" => {
            delete(call, given(call, &CUSTOMER_GATEWAY, "CustomerGatewayId")?)?
        }
        "DeleteTransitGateway" => delete(call, given(call, &TRANSIT_GATEWAY, "TransitGatewayId")?)?,
        "DeleteTransitGatewayVpcAttachment" => {
            delete(call, given(call, &TRANSIT_ATTACHMENT, "TransitGatewayAttachmentId")?)?
        }
        "DeleteTransitGatewayPeeringAttachment" => {
            delete(call, given(call, &TRANSIT_PEERING, "TransitGatewayAttachmentId")?)?
        }
        "DeleteVpcPeeringConnection" => {
            delete(call, given(call, &VPC_PEERING, "VpcPeeringConnectionId")?)?
        }
        "CreateTags" | "DeleteTags" => retag(call, params)?,
        "DeleteNatGateway" => {
            call.world.start_deleting(&given(call, &NAT_GATEWAY, "NatGatewayId")?.id, SLOW)
        }
        "DeleteVpc" => delete(call, given(call, &VPC, "VpcId")?)?,
        "DeleteSubnet" => delete(call, given(call, &SUBNET, "SubnetId")?)?,
        "DeleteRouteTable" => delete(call, given(call, &ROUTE_TABLE, "RouteTableId")?)?,
        "DeleteSecurityGroup" => delete(call, given(call, &SECURITY_GROUP, "GroupId")?)?,
        "DeleteInternetGateway" => {
            delete(call, given(call, &INTERNET_GATEWAY, "InternetGatewayId")?)?
        }
        "DeleteVpnGateway" => delete(call, given(call, &VPN_GATEWAY, "VpnGatewayId")?)?,
        "DeletePlacementGroup" => delete(call, named_group(call, params.text("GroupName"))?)?,
        _ => return Err(not_modelled(call)),
    }
    // The real replies to these describe the object. No client reads that, so here they are empty.
    let action = call.target.operation.as_str();
    let has_no_flag =
        ["Accept", "Associate", "AttachVpn", "DeleteNat", "DeleteTransit", "CreateTransit"];
    Ok(
        json!({ "return": has_no_flag.iter().all(|start| !action.starts_with(start)).then_some(true) }),
    )
}

/// They are off in a VPC that is made through the API.
pub fn dns_hostnames(call: &Call, params: &Params) -> Answer<Value> {
    require(
        params.text("Attribute") == "enableDnsHostnames",
        "InvalidParameterValue",
        "the sandbox models only enableDnsHostnames",
    )?;
    let vpc = existing(call, &VPC, params.text("VpcId"))?;
    Ok(
        json!({ "vpcId": vpc.id, "enableDnsHostnames": { "value": vpc.body["enableDnsHostnames"] == true } }),
    )
}

pub fn add(call: &mut Call, name: &str, item: Item) -> Value {
    let shown = show(call.world, &item);
    call.world.put(item);
    json!({ name: shown })
}

fn range(params: &Params, code: &str) -> Answer<Ipv4Net> {
    let range = params
        .text("CidrBlock")
        .parse::<Ipv4Net>()
        .ok()
        .filter(|range| (16..=28).contains(&range.prefix_len()));
    range.ok_or_else(|| {
        refuse(400, code, format!("The CIDR '{}' is invalid.", params.text("CidrBlock")))
    })
}

pub fn range_of(item: &Item) -> Ipv4Net {
    item.text("/cidrBlock").parse().unwrap_or_default()
}

fn create_prefix_list(call: &mut Call, params: &Params) -> Answer<Value> {
    let range = params.text("Entry.1.Cidr").parse::<Ipv4Net>();
    require(
        range.is_ok()
            && params.number("MaxEntries") == Some(1)
            && params.text("AddressFamily") == "IPv4",
        "InvalidParameterValue",
        "the sandbox models lists of one IPv4 range",
    )?;
    let body = json!({ "prefixListName": params.text("PrefixListName"), "cidr": range.ok() });
    let item = new(call, params, &PREFIX_LIST, body)?;
    Ok(add(call, "prefixList", Item { phase: call.world.creating(QUICK), ..item }))
}

pub fn named_group(call: &Call, name: &str) -> Answer<Item> {
    let group = call
        .world
        .live()
        .find(|item| is_here(call, item, &PLACEMENT_GROUP) && item.text("/groupName") == name);
    group.cloned().ok_or_else(|| {
        refuse(400, PLACEMENT_GROUP.not_found, format!("The placement group '{name}' is unknown."))
    })
}

fn create_subnet(call: &mut Call, params: &Params) -> Answer<Value> {
    let (vpc, range) =
        (existing(call, &VPC, params.text("VpcId"))?, range(params, "InvalidSubnet.Range")?);
    require(
        range_of(&vpc).contains(&range),
        "InvalidSubnet.Range",
        format!("The CIDR '{range}' is invalid."),
    )?;
    let conflicts = call
        .world
        .of_kind("subnet")
        .any(|other| other.uses[0] == vpc.id && overlap(range_of(other), range));
    require(
        !conflicts,
        "InvalidSubnet.Conflict",
        format!("The CIDR '{range}' conflicts with another subnet"),
    )?;
    let zone = params.text("AvailabilityZoneId");
    require(
        zone.contains("-az"),
        "InvalidParameterValue",
        "the sandbox needs an AvailabilityZoneId",
    )?;
    let item = new(call, params, &SUBNET, json!({ "cidrBlock": range }))?;
    Ok(add(call, "subnet", Item { zone: Some(zone.to_owned()), uses: vec![vpc.id], ..item }))
}

fn create_nat_gateway(call: &mut Call, params: &Params) -> Answer<Value> {
    if let Some(earlier) = replay(call, params)?.and_then(|ids| call.world.find(ids.first()?)) {
        return Ok(json!({ "natGateway": show(call.world, earlier) }));
    }
    let (subnet, address) = (
        existing(call, &SUBNET, params.text("SubnetId"))?,
        existing(call, &ADDRESS, params.text("AllocationId"))?,
    );
    require(
        call.world.user_of(&address.id).is_none(),
        "Resource.AlreadyAssociated",
        "the address is already associated",
    )?;
    require(
        call.world.of_kind("internet_gateway").any(|gateway| gateway.uses == subnet.uses),
        "Gateway.NotAttached",
        "the VPC has no internet gateway",
    )?;
    let body = json!({
        "subnetId": subnet.id,
        "vpcId": subnet.uses[0],
        "natGatewayAddressSet": [{ "allocationId": address.id }],
    });
    let item = new(call, params, &NAT_GATEWAY, body)?;
    spend_token(call, params, vec![item.id.clone()]);
    Ok(add(
        call,
        "natGateway",
        Item {
            uses: vec![subnet.id, address.id],
            phase: call.world.creating(SLOW),
            lingers: true,
            ..item
        },
    ))
}

fn create_security_group(call: &mut Call, params: &Params) -> Answer<Value> {
    let (vpc, name) = (existing(call, &VPC, params.text("VpcId"))?, params.text("GroupName"));
    require(
        params.get("GroupDescription").is_some() && !name.starts_with("sg-"),
        "InvalidParameterValue",
        "a group needs a valid name and a description",
    )?;
    let is_taken = call
        .world
        .of_kind("security_group")
        .any(|other| other.uses[0] == vpc.id && other.text("/groupName") == name);
    require(
        !is_taken,
        "InvalidGroup.Duplicate",
        format!("The security group '{name}' already exists"),
    )?;
    let group = Item {
        uses: vec![vpc.id],
        ..new(call, params, &SECURITY_GROUP, json!({ "groupName": name }))?
    };
    call.world.put(rule(
        call,
        &group,
        "egress_rule",
        &Params::parse(b"IpProtocol=-1"),
        "0.0.0.0/0",
    ));
    Ok(json!({ "groupId": add(call, "group", group)["group"]["groupId"] }))
}

fn rule(call: &Call, group: &Item, kind: &str, permission: &Params, peer: &str) -> Item {
    let (protocol, from, to) =
        (permission.text("IpProtocol"), permission.number("FromPort"), permission.number("ToPort"));
    let id =
        format!("{}/{kind}/{protocol}/{}-{}/{peer}", group.id, from.unwrap_or(0), to.unwrap_or(0));
    let item = call.item(
        kind,
        &id,
        json!({ "ipProtocol": protocol, "fromPort": from, "toPort": to, "peer": peer }),
    );
    Item {
        parent: Some(group.id.clone()),
        uses: peer.starts_with("sg-").then(|| peer.to_owned()).into_iter().collect(),
        ..item
    }
}

fn rules(call: &mut Call, params: &Params) -> Answer<()> {
    let (group, operation) =
        (existing(call, &SECURITY_GROUP, params.text("GroupId"))?, &call.target.operation);
    for permission in params.list("IpPermissions") {
        let peer =
            permission.get("IpRanges.1.CidrIp").unwrap_or(permission.text("Groups.1.GroupId"));
        require(
            peer.parse::<Ipv4Net>().is_ok() || existing(call, &SECURITY_GROUP, peer).is_ok(),
            "InvalidParameterValue",
            "a rule needs a range or a group",
        )?;
        require(
            permission.text("IpProtocol") == "-1" || permission.number("FromPort").is_some(),
            "InvalidParameterValue",
            "the protocol needs ports",
        )?;
        let rule = rule(
            call,
            &group,
            if operation.ends_with("Egress") { "egress_rule" } else { "ingress_rule" },
            &permission,
            peer,
        );
        if operation.starts_with("Authorize") {
            require(
                call.world.get(&rule.id).is_none(),
                "InvalidPermission.Duplicate",
                "the specified rule already exists",
            )?;
            call.world.put(rule);
        } else {
            require(
                call.world.get(&rule.id).is_some(),
                "InvalidPermission.NotFound",
                "The specified rule does not exist in this security group.",
            )?;
            call.world.remove(&rule.id);
        }
    }
    Ok(())
}

fn attach(call: &mut Call, gateway: Item, params: &Params) -> Answer<()> {
    let uses = vec![existing(call, &VPC, params.text("VpcId"))?.id];
    require(gateway.phase == Phase::Ready, "IncorrectState", "the gateway is not available")?;
    let is_taken = !gateway.uses.is_empty()
        || call.world.of_kind(&gateway.kind).any(|other| other.uses == uses);
    require(!is_taken, "Resource.AlreadyAssociated", "the gateway or the VPC is already attached")?;
    call.world.put(Item { uses, ..gateway });
    Ok(())
}

fn detach(call: &mut Call, gateway: Item, params: &Params) -> Answer<()> {
    let vpc = params.text("VpcId");
    require(
        gateway.uses == [vpc],
        "Gateway.NotAttached",
        "the gateway is not attached to that VPC",
    )?;
    let is_mapped = |item: &Item| {
        item.text("/vpcId") == vpc
            && (item.kind == "nat_gateway" || !show(call.world, item)["ipAddress"].is_null())
    };
    let is_needed = if gateway.kind == "vpn_gateway" {
        call.world.of_kind("dx_association").any(|link| link.uses[1] == gateway.id)
    } else {
        call.world.live().any(is_mapped)
    };
    require(
        !is_needed,
        "DependencyViolation",
        "the network still has public addresses or associations that need the gateway",
    )?;
    call.world.put(Item { uses: Vec::new(), ..gateway });
    Ok(())
}

fn route(call: &mut Call, params: &Params) -> Answer<()> {
    let table = existing(call, &ROUTE_TABLE, params.text("RouteTableId"))?;
    let list = params.get("DestinationPrefixListId");
    let destination = list.unwrap_or(params.text("DestinationCidrBlock"));
    let id = format!("{}/{destination}", table.id);
    match (call.target.operation.as_str(), call.world.get(&id).is_some()) {
        ("CreateRoute", true) => {
            return Err(refuse(400, "RouteAlreadyExists", "the route already exists"));
        }
        ("ReplaceRoute" | "DeleteRoute", false) => {
            return Err(refuse(400, "InvalidRoute.NotFound", "there is no such route"));
        }
        ("DeleteRoute", _) => call.world.remove(&id),
        _ => {
            let is_usable =
                |link: &&Item| link.phase == Phase::Ready && link.body["accepted"] != false;
            let linked = |kind: &Kind, id: &str| -> Vec<String> {
                let all = call.world.of_kind(kind.name).filter(is_usable);
                all.filter(|link| link.id == id || link.uses[0] == id)
                    .flat_map(|link| link.uses.clone())
                    .collect()
            };
            let vpcs = match ["NatGatewayId", "TransitGatewayId", "VpcPeeringConnectionId"]
                .map(|name| params.get(name))
            {
                [Some(nat), ..] => {
                    vec![existing(call, &NAT_GATEWAY, nat)?.text("/vpcId").to_owned()]
                }
                [_, Some(gateway), _] => linked(&TRANSIT_ATTACHMENT, gateway),
                [.., Some(peering)] => linked(&VPC_PEERING, peering),
                _ if params.text("GatewayId").starts_with("vgw-") => {
                    existing(call, &VPN_GATEWAY, params.text("GatewayId"))?.uses
                }
                _ => existing(call, &INTERNET_GATEWAY, params.text("GatewayId"))?.uses,
            };
            require(
                vpcs.contains(&table.uses[0]),
                "InvalidParameterValue",
                "the route table and the gateway belong to different networks",
            )?;
            let list =
                list.map(|id| available(call, &PREFIX_LIST, id)).transpose()?.map(|list| list.id);
            let body = json!({
                "destinationCidrBlock": params.get("DestinationCidrBlock"),
                "destinationPrefixListId": list,
                "gatewayId": params.get("GatewayId"),
                "natGatewayId": params.get("NatGatewayId"),
                "transitGatewayId": params.get("TransitGatewayId"),
                "vpcPeeringConnectionId": params.get("VpcPeeringConnectionId"),
                "origin": "CreateRoute",
            });
            call.world.put(Item {
                parent: Some(table.id),
                uses: Vec::from_iter(list),
                ..call.item("route", &id, body)
            });
        }
    }
    Ok(())
}

fn associate(call: &mut Call, subnet: String, params: &Params) -> Answer<()> {
    let table = existing(call, &ROUTE_TABLE, params.text("RouteTableId"))?;
    require(
        call.world.children(&subnet, "route_association").next().is_none(),
        "Resource.AlreadyAssociated",
        "the subnet already has a route table",
    )?;
    let id = format!("rtbassoc-{:017x}", call.world.next());
    call.world.put(Item {
        parent: Some(subnet),
        uses: vec![table.id],
        ..call.item("route_association", &id, json!({}))
    });
    Ok(())
}

fn retag(call: &mut Call, params: &Params) -> Answer<()> {
    for id in params.values("ResourceId") {
        if let Some(mut far) = call.world.get(&id).and_then(|item| transit::far_view(call, item)) {
            set_tags(&mut far, params.list("Tag"))?;
            call.world.edit(&id, |item| item.body["farTags"] = json!(far.tags));
            continue;
        }
        let item = call
            .world
            .find(&id)
            .filter(|item| item.account == call.account && item.region == call.target.region);
        let mut item = item
            .cloned()
            .ok_or_else(|| refuse(400, "InvalidID", format!("The ID '{id}' is not valid")))?;
        match call.target.operation.as_str() {
            "CreateTags" => set_tags(&mut item, params.list("Tag"))?,
            _ => params.list("Tag").iter().for_each(|tag| drop(item.tags.remove(tag.text("Key")))),
        }
        super::running::check_shown_tags(&item)?;
        call.world.edit(&id, |old| old.tags = item.tags);
        super::running::show_tags(call.world, &id);
    }
    Ok(())
}

fn delete(call: &mut Call, item: Item) -> Answer<()> {
    let code = match item.kind.as_str() {
        "placement_group" => "InvalidPlacementGroup.InUse",
        "vpn_gateway" | "customer_gateway" | "transit_gateway" => "IncorrectState",
        _ => "DependencyViolation",
    };
    let is_attached = item.kind.ends_with("_gateway") && !item.uses.is_empty();
    require(
        !is_attached && call.world.user_of(&item.id).is_none(),
        code,
        format!("'{}' has dependencies and cannot be deleted.", item.id),
    )?;
    call.world.remove(&item.id);
    Ok(())
}
