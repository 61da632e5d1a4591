//! Routes in the tables of a VPC that gpuform did not make.
//!
//! Each added route has one of gpuform's prefix lists as its destination. The list's tags identify the
//! route even when state is lost. Every call here names a route by its prefix list, so no call can
//! change a route of the owner's.

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{self, ResourceType};
use gpuform_api::{Input, Object, Observed, Progress, Result, Status};
use ipnet::Ipv4Net;

use crate::error::Classify;
use crate::network::send_route;
use crate::read::Reader;
use crate::spec::Spec;
use crate::write::{made, tagging};

/// None for a list that has gone, though it is still listed.
fn status(list: &types::ManagedPrefixList) -> Option<Status> {
    Some(match list.state()?.as_str() {
        "delete-complete" => return None,
        "delete-in-progress" => Status::Deleting,
        "create-failed" => Status::Failed(list.state_message.clone().unwrap_or_default()),
        state if state.ends_with("-in-progress") => Status::Pending,
        _ => Status::Ready,
    })
}

pub async fn list(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    // Neither call has a filter for tags or for a route's list that AWS documents.
    let request = reader.ec2.describe_managed_prefix_lists();
    let read =
        || async { request.clone().into_paginator().items().send().try_collect().await.classify() };
    let all: Vec<types::ManagedPrefixList> = reader.reread.run(read).await?;
    let mut lists = Vec::new();
    for list in all {
        if let Some(ours) = reader.claim(list, |list| (list.prefix_list_id(), list.tags()))
            && let Some(status) = status(&ours.item)
        {
            lists.push(reader.tagged(&ours, Spec::PrefixList { range: None }).status(status));
        }
    }
    if lists.is_empty() {
        return Ok(lists);
    }
    let request = reader.ec2.describe_route_tables();
    let read =
        || async { request.clone().into_paginator().items().send().try_collect().await.classify() };
    let tables: Vec<types::RouteTable> = reader.reread.run(read).await?;
    let mut routes = Vec::new();
    for table in &tables {
        let table_id = table.route_table_id().unwrap_or_default();
        for route in table.routes() {
            let destination = route.destination_prefix_list_id();
            let Some(list) = lists.iter().find(|list| destination == Some(&list.cloud_id)) else {
                continue;
            };
            let target = route.transit_gateway_id().or(route.vpc_peering_connection_id());
            let spec = Spec::AddedRoute {
                table: table_id.into(),
                list: list.cloud_id.as_str().into(),
                gateway: target.or(route.gateway_id()).into(),
            };
            let name = format!("{}-{table_id}", list.id.name);
            routes.push(reader.observed(&name, &format!("{table_id}/{}", list.cloud_id), &spec));
        }
    }
    Ok([lists, routes].concat())
}

/// A list counts against a table's quota of routes by its greatest size, so that is one.
pub async fn create_list(
    ec2: &Client,
    object: &Object,
    range: Option<Ipv4Net>,
) -> Result<Progress> {
    let entry = types::AddPrefixListEntry::builder().set_cidr(range.map(|range| range.to_string()));
    let reply = ec2
        .create_managed_prefix_list()
        .prefix_list_name(&object.id.name)
        .address_family("IPv4")
        .max_entries(1)
        .entries(entry.build())
        .tag_specifications(tagging(ResourceType::PrefixList, object))
        .send()
        .await
        .classify()?;
    made(reply.prefix_list().and_then(|list| list.prefix_list_id()))
}

pub async fn delete_list(ec2: &Client, id: &str) -> Result<Progress> {
    ec2.delete_managed_prefix_list().prefix_list_id(id).send().await.gone()
}

pub async fn create(
    ec2: &Client,
    table: &Input,
    list: &Input,
    gateway: &Input,
) -> Result<Progress> {
    send_route!(ec2.create_route().destination_prefix_list_id(list.get()?), table, gateway)
}

pub async fn replace(
    ec2: &Client,
    table: &Input,
    list: &Input,
    gateway: &Input,
) -> Result<Progress> {
    send_route!(ec2.replace_route().destination_prefix_list_id(list.get()?), table, gateway)
}

pub async fn delete(ec2: &Client, table: &Input, list: &Input) -> Result<Progress> {
    let request = ec2.delete_route().route_table_id(table.get()?);
    request.destination_prefix_list_id(list.get()?).send().await.gone()
}
