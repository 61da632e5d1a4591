//! What a link has inside a virtual network, or a resource group, that gpuform did not make.
//!
//! Azure wants a gateway in its network's own resource group, and gives a `GatewaySubnet` neither a
//! name of our choosing nor tags. So resource groups of gpuform's own say where to look.

use futures::future::try_join_all;
use gpuform_api::{Name, Observed, Result, range_label};
use ipnet::Ipv4Net;
use serde::de::DeserializeOwned;

use super::Spec;
use crate::arm::{NETWORK, NETWORKS, names};
use crate::read::{Network, Nothing, Reader, Resource};

/// On the resource group that is named after another's network: `GROUP/NAME` of that network.
pub const HOST_TAG: &str = "gpuform-host-network";

pub const GATEWAY_SUBNET: &str = "GatewaySubnet";

pub fn host_tag(network_id: &str) -> String {
    let [group, name, _] = names(network_id);
    format!("{group}/{name}")
}

/// The name of a `GatewaySubnet` that gpuform adds. An empty resource group of that name is made
/// before the subnet and deleted after it, and is the proof that the subnet is gpuform's.
pub fn subnet_name(network: &Name, range: Ipv4Net) -> String {
    network.with(format!("gateway-{}", range_label(range)))
}

/// A network of someone else's that the fleet has links in.
pub struct Host {
    /// The stem of the names of what gpuform has added.
    name: Name,
    group_id: String,
    network_id: String,
}

fn hosts_among(reader: &Reader<'_>, groups: &[Resource<Nothing>]) -> Vec<Host> {
    let host = |group: &Resource<Nothing>| {
        let tags = group.tags();
        let (their_group, network) = tags.get(HOST_TAG)?.split_once('/')?;
        let group_id = reader.arm.in_subscription(&format!("resourceGroups/{their_group}"));
        let network_id = format!("{group_id}/providers/{NETWORKS}/{network}");
        Some(Host { name: Name::of(&group.name)?, group_id, network_id })
    };
    groups.iter().filter(|group| reader.covers(group)).filter_map(host).collect()
}

async fn read_networks<P: Default + DeserializeOwned>(
    reader: &Reader<'_>,
    hosts: &[Host],
) -> Result<Vec<Option<Resource<P>>>> {
    try_join_all(hosts.iter().map(|host| reader.arm.get(&host.network_id, NETWORK))).await
}

/// The networks themselves, whose peerings may be the fleet's.
pub async fn networks<P: Default + DeserializeOwned>(
    reader: &Reader<'_>,
) -> Result<Vec<Resource<P>>> {
    let hosts = hosts_among(reader, &reader.resource_groups().await?);
    Ok(read_networks(reader, &hosts).await?.into_iter().flatten().collect())
}

/// The fleet's gateways in their resource groups.
pub async fn gateways<P: Default + DeserializeOwned>(
    reader: &Reader<'_>,
) -> Result<Vec<Resource<P>>> {
    let mut all = Vec::new();
    for host in hosts_among(reader, &reader.resource_groups().await?) {
        let path = format!("{}/providers/Microsoft.Network/virtualNetworkGateways", host.group_id);
        let mut found: Vec<Resource<P>> = reader.arm.list(&path, NETWORK).await?;
        found.retain(|gateway| Name::of(&gateway.name).as_ref() == Some(&host.name));
        all.append(&mut found);
    }
    Ok(all)
}

pub async fn gateway_subnets(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let groups = reader.resource_groups().await?;
    let hosts = hosts_among(reader, &groups);
    let mut found = Vec::new();
    for (host, network) in hosts.iter().zip(read_networks::<Network>(reader, &hosts).await?) {
        let Some(network) = network else { continue };
        for subnet in &network.properties.own.subnets {
            let Ok(cidr) = subnet.properties.own.range().parse() else { continue };
            let name = subnet_name(&host.name, cidr);
            if subnet.name == GATEWAY_SUBNET && groups.iter().any(|group| group.name == name) {
                let spec = Spec::GatewaySubnet { network: network.id.as_str().into(), cidr };
                found.push(reader.child(&network, &name, subnet, &spec));
            }
        }
    }
    Ok(found)
}
