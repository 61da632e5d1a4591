//! VPCs, with their internet gateways, subnets, route tables and routes.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{ResourceType, SubnetState, VpcState};
use aws_sdk_ec2::{Client, types};
use gpuform_api::{Object, Observed, Progress, Result, Tags, range_label};
use ipnet::Ipv4Net;

use crate::error::Classify;
use crate::read::{Ours, Reader, paged, pending_if};
use crate::spec;
use crate::spec::{DNS_TAG, Spec};
use crate::write::{made, retag, tagging, unsupported};

pub async fn vpcs(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let all = reader
        .ours(("vpc-id", "vpc-"), paged!(reader.ec2.describe_vpcs()), |vpc| {
            (vpc.vpc_id(), vpc.tags())
        })
        .await?;
    let observe = |vpc: &Ours<types::Vpc>| {
        reader
            .tagged(
                vpc,
                Spec::Network {
                    cidr: vpc.item.cidr_block().and_then(|cidr| cidr.parse().ok()),
                    dns_hostnames: Some(vpc.tags.contains_key(spec::DNS_TAG)),
                },
            )
            .status(pending_if(vpc.item.state == Some(VpcState::Pending)))
            .output("account", vpc.item.owner_id())
    };
    Ok(all.iter().map(observe).collect())
}

pub async fn internet_gateways(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let fetch = paged!(reader.ec2.describe_internet_gateways());
    let all = reader
        .ours(("internet-gateway-id", "igw-"), fetch, |gateway| {
            (gateway.internet_gateway_id(), gateway.tags())
        })
        .await?;
    let network = |gateway: &types::InternetGateway| {
        gateway.attachments().first().and_then(|attachment| attachment.vpc_id()).into()
    };
    Ok(all
        .iter()
        .map(|gateway| {
            reader.tagged(gateway, Spec::InternetGateway { network: network(&gateway.item) })
        })
        .collect())
}

pub async fn tables(reader: &Reader<'_>) -> Result<Vec<Ours<types::RouteTable>>> {
    reader
        .ours(("route-table-id", "rtb-"), paged!(reader.ec2.describe_route_tables()), |table| {
            (table.route_table_id(), table.tags())
        })
        .await
}

pub async fn route_tables(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let mut found = Vec::new();
    for table in tables(reader).await? {
        let child = |suffix: &str, spec| {
            reader.observed(
                &format!("{}-{suffix}", table.name),
                &format!("{}/{suffix}", table.id),
                &spec,
            )
        };
        let links = table.item.associations().iter().filter(|link| link.main() != Some(true));
        let links: Vec<_> = links.filter_map(|link| link.route_table_association_id()).collect();
        found.push(
            reader
                .tagged(&table, Spec::RouteTable { network: table.item.vpc_id().into() })
                .output("associations", Some(links.join(" "))),
        );
        let routes = table.item.routes().iter();
        for route in routes
            .filter(|route| route.origin != Some(types::RouteOrigin::EnableVgwRoutePropagation))
        {
            let linked = route.transit_gateway_id().or(route.vpc_peering_connection_id());
            let (suffix, destination) =
                match route.destination_cidr_block().map(str::parse::<Ipv4Net>) {
                    Some(Ok(range)) if range.prefix_len() == 0 => ("default".to_owned(), None),
                    Some(Ok(range)) if linked.is_some() => {
                        (format!("to-{}", range_label(range)), Some(range))
                    }
                    _ => continue,
                };
            let gateway = linked.or(route.nat_gateway_id()).or(route.gateway_id()).into();
            found.push(child(
                &suffix,
                Spec::Route { table: table.id.as_str().into(), gateway, destination },
            ));
        }
        for gateway in table.item.propagating_vgws() {
            found.push(child(
                "propagation",
                Spec::RoutePropagation {
                    table: table.id.as_str().into(),
                    gateway: gateway.gateway_id().into(),
                },
            ));
        }
    }
    Ok(found)
}

pub async fn subnets(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let all = reader
        .ours(("subnet-id", "subnet-"), paged!(reader.ec2.describe_subnets()), |subnet| {
            (subnet.subnet_id(), subnet.tags())
        })
        .await?;
    let tables = if all.is_empty() { Vec::new() } else { tables(reader).await? };
    let associations = tables.iter().flat_map(|table| {
        table.item.associations().iter().map(move |link| (link.subnet_id(), table.id.as_str()))
    });
    let table_of: BTreeMap<_, _> = associations.collect();
    let observe = |subnet: &Ours<types::Subnet>| {
        let cidr = subnet.item.cidr_block().and_then(|cidr| cidr.parse().ok());
        let route_table = table_of.get(&Some(subnet.id.as_str())).copied().into();
        reader
            .tagged(
                subnet,
                Spec::Subnet {
                    network: subnet.item.vpc_id().into(),
                    cidr,
                    zone: None,
                    route_table,
                },
            )
            .status(pending_if(subnet.item.state == Some(SubnetState::Pending)))
    };
    Ok(all.iter().map(observe).collect())
}

pub fn destination_of(range: Option<Ipv4Net>) -> String {
    range.unwrap_or_default().to_string()
}

/// Sends a create or a replacement, which name each kind of target in a field of its own.
macro_rules! send_route {
    ($request:expr, $table:expr, $gateway:expr) => {{
        let request = $request.route_table_id($table.get()?);
        let id = $gateway.get()?;
        let request = match id.split('-').next() {
            Some("nat") => request.nat_gateway_id(id),
            Some("tgw") => request.transit_gateway_id(id),
            Some("pcx") => request.vpc_peering_connection_id(id),
            _ => request.gateway_id(id),
        };
        request.send().await.done()
    }};
}
pub(crate) use send_route;

pub async fn create(ec2: &Client, object: &Object) -> Result<Progress> {
    let tags = |resource| tagging(resource, object);
    let text = |cidr: Option<ipnet::Ipv4Net>| cidr.map(|cidr| cidr.to_string());
    match object.spec()? {
        Spec::Network { cidr, .. } => {
            let reply = ec2
                .create_vpc()
                .set_cidr_block(text(cidr))
                .tag_specifications(tags(ResourceType::Vpc))
                .send()
                .await
                .classify()?;
            made(reply.vpc().and_then(|vpc| vpc.vpc_id()))
        }
        Spec::InternetGateway { .. } => {
            let reply = ec2
                .create_internet_gateway()
                .tag_specifications(tags(ResourceType::InternetGateway))
                .send()
                .await
                .classify()?;
            made(reply.internet_gateway().and_then(|gateway| gateway.internet_gateway_id()))
        }
        // Sent without our token: nothing shows that one for a deleted table is spent.
        Spec::RouteTable { network } => {
            let reply = ec2
                .create_route_table()
                .vpc_id(network.get()?)
                .tag_specifications(tags(ResourceType::RouteTable))
                .send()
                .await
                .classify()?;
            made(reply.route_table().and_then(|table| table.route_table_id()))
        }
        Spec::Route { table, gateway, destination } => {
            let request = ec2.create_route().destination_cidr_block(destination_of(destination));
            send_route!(request, table, gateway)
        }
        Spec::Subnet { network, cidr, zone, .. } => {
            let request = ec2
                .create_subnet()
                .vpc_id(network.get()?)
                .set_cidr_block(text(cidr))
                .set_availability_zone_id(zone);
            made(
                request
                    .tag_specifications(tags(ResourceType::Subnet))
                    .send()
                    .await
                    .classify()?
                    .subnet()
                    .and_then(|subnet| subnet.subnet_id()),
            )
        }
        _ => Err(unsupported("create", &object.id.kind)),
    }
}

pub async fn update(ec2: &Client, object: &Object, current: &Observed) -> Result<Progress> {
    let id = &current.cloud_id;
    match object.spec()? {
        Spec::InternetGateway { network } => ec2
            .attach_internet_gateway()
            .internet_gateway_id(id)
            .vpc_id(network.get()?)
            .send()
            .await
            .done(),
        Spec::Route { table, gateway, destination } => {
            let request = ec2.replace_route().destination_cidr_block(destination_of(destination));
            send_route!(request, table, gateway)
        }
        Spec::Subnet { route_table, .. } => {
            // Someone may have tied it to another table, which need not be one of ours.
            let tables = ec2
                .describe_route_tables()
                .filters(crate::read::filter("association.subnet-id", [id]))
                .send()
                .await
                .classify()?;
            let mut links = tables.route_tables().iter().flat_map(|table| table.associations());
            match links
                .find(|link| link.subnet_id() == Some(id))
                .and_then(|link| link.route_table_association_id())
            {
                Some(link) => ec2
                    .replace_route_table_association()
                    .association_id(link)
                    .route_table_id(route_table.get()?)
                    .send()
                    .await
                    .done(),
                None => ec2
                    .associate_route_table()
                    .subnet_id(id)
                    .route_table_id(route_table.get()?)
                    .send()
                    .await
                    .done(),
            }
        }
        Spec::Network { .. } => {
            let on = types::AttributeBooleanValue::builder().value(true).build();
            ec2.modify_vpc_attribute()
                .vpc_id(id)
                .enable_dns_hostnames(on)
                .send()
                .await
                .classify()?;
            retag(ec2, current, &Tags::from([(DNS_TAG.to_owned(), "true".to_owned())]), &[]).await
        }
        _ => Err(unsupported("update", &object.id.kind)),
    }
}

pub async fn delete(ec2: &Client, current: &Observed) -> Result<Progress> {
    let id = &current.cloud_id;
    match current.spec()? {
        Spec::Network { .. } => ec2.delete_vpc().vpc_id(id).send().await.gone(),
        Spec::InternetGateway { network } => {
            if !network.get()?.is_empty() {
                ec2.detach_internet_gateway()
                    .internet_gateway_id(id)
                    .vpc_id(network.get()?)
                    .send()
                    .await
                    .gone()?;
            }
            ec2.delete_internet_gateway().internet_gateway_id(id).send().await.gone()
        }
        Spec::RouteTable { .. } => {
            // Our subnets have gone by now, but an association can outlast its subnet or be another's.
            for link in current
                .outputs
                .get("associations")
                .into_iter()
                .flat_map(|ids| ids.split_whitespace())
            {
                ec2.disassociate_route_table().association_id(link).send().await.gone()?;
            }
            ec2.delete_route_table().route_table_id(id).send().await.gone()
        }
        Spec::Route { table, destination, .. } => ec2
            .delete_route()
            .route_table_id(table.get()?)
            .destination_cidr_block(destination_of(destination))
            .send()
            .await
            .gone(),
        Spec::Subnet { .. } => ec2.delete_subnet().subnet_id(id).send().await.gone(),
        _ => Err(unsupported("delete", &current.id.kind)),
    }
}
