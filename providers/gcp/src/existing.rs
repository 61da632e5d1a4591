//! Finds a network or instances that gpuform did not make.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use google_cloud_compute_v1::model::network_interface::NicType;
use google_cloud_compute_v1::model::subnetwork::Purpose;
use google_cloud_compute_v1::model::{self as sdk};
use gpuform_api::{
    Error, ExistingNetwork, Found, GLOBAL, Lookup, NAME_TAG, Observed, Purchase, Result, Subnet,
};

use crate::instances;
use crate::read::{Reader, after, all_pages, is_number, last_part, region_of, unless_absent};
use crate::spec::Spec;

const AUTOMATIC: ipnet::Ipv4Net =
    ipnet::Ipv4Net::new_assert(std::net::Ipv4Addr::new(10, 128, 0, 0), 9);

pub async fn find(reader: &Reader<'_>, lookup: &Lookup) -> Result<Option<Found>> {
    match lookup {
        Lookup::Network { region, id } => network(reader, region, id).await,
        Lookup::Nodes { ids, .. }
            if ids.iter().all(|id| is_number(id) || id.contains("/instances/")) =>
        {
            nodes(reader, ids).await
        }
        Lookup::Nodes { .. } => Ok(None),
    }
}

fn check_project(reader: &Reader, link: &str) -> Result<()> {
    match after(link, "projects").filter(|project| *project != reader.clients.project) {
        Some(other) => Err(Error::invalid(format!(
            "{} is in project {other}, and the provider is for {}",
            last_part(link),
            reader.clients.project
        ))),
        None => Ok(()),
    }
}

/// The ranges and links of a network's subnetworks in one region that take nodes, largest first.
pub async fn node_subnetworks(
    reader: &Reader<'_>,
    region: &str,
    network: &str,
) -> Result<Vec<(ipnet::Ipv4Net, String)>> {
    let project = after(network, "projects").unwrap_or(&reader.clients.project);
    let request = reader.clients.subnetworks.list().set_project(project).set_region(region);
    let request = request.set_filter(format!("network eq \".*/networks/{}\"", last_part(network)));
    let mut all = Vec::new();
    for subnetwork in all_pages!(reader.reread, request).into_iter().flat_map(|page| page.items) {
        let takes_nodes =
            matches!(subnetwork.purpose, None | Some(Purpose::Private | Purpose::PrivateRfc1918));
        let range = subnetwork.ip_cidr_range.and_then(|text| text.parse::<ipnet::Ipv4Net>().ok());
        if takes_nodes && subnetwork.network.as_deref() == Some(network) {
            all.extend(range.zip(subnetwork.self_link));
        }
    }
    all.sort_by_key(|(range, link)| (range.prefix_len(), link.clone()));
    Ok(all)
}

/// An id that names another project is that of a Shared VPC.
async fn network(reader: &Reader<'_>, region: &str, id: &str) -> Result<Option<Found>> {
    let clients = reader.clients;
    let project = after(id, "projects").unwrap_or(&clients.project);
    let name = last_part(id);
    let reply = clients.networks.get().set_project(project).set_network(name).send().await;
    let found = match unless_absent(reply) {
        Ok(Some(found)) => found,
        Ok(None) => return Ok(None),
        Err(error)
            if error.kind == gpuform_api::ErrorKind::Denied && project != clients.project =>
        {
            let help = "a Shared VPC needs roles/compute.networkViewer on its host project";
            return Err(Error::denied(format!("{}; {help}", error.message)));
        }
        Err(error) => return Err(error),
    };
    let link = found.self_link.ok_or_else(|| Error::missing("link"))?;
    let all = node_subnetworks(reader, region, &link).await?;
    let &(cidr, _) =
        all.first().ok_or_else(|| Error::invalid(format!("it has no subnetwork in {region}")))?;
    let mut objects = vec![
        Observed::new(
            reader.provider,
            GLOBAL,
            name,
            &link,
            &Spec::Network { mtu: 0, profile: None },
        )
        .output(Found::SHARED, (project != clients.project).then_some(true)),
    ];
    // Those that Google made go with their network, and cannot be deleted by themselves.
    let is_automatic =
        |range| found.auto_create_subnetworks == Some(true) && AUTOMATIC.contains(range);
    for (range, subnet_link) in all.iter().filter(|(range, _)| !is_automatic(range)) {
        let spec = Spec::Subnetwork {
            network: link.as_str().into(),
            cidr: Some(range.to_string()),
            private_google_access: None,
        };
        objects.push(Observed::new(reader.provider, region, "", subnet_link, &spec));
    }
    let subnets = all.into_iter().map(|(cidr, id)| Subnet { id, zone: None, cidr }).collect();
    let network = ExistingNetwork { id: link, subnets };
    Ok(Some(Found {
        region: region.to_owned(),
        network,
        cidr,
        objects,
        purchase: Purchase::OnDemand,
    }))
}

async fn nodes(reader: &Reader<'_>, ids: &[String]) -> Result<Option<Found>> {
    let (numbers, paths): (Vec<_>, Vec<_>) = ids.iter().partition(|id| is_number(id));
    let get = async |path: &String| {
        check_project(reader, path)?;
        let zone = after(path, "zones")
            .ok_or_else(|| Error::invalid("an instance is written zones/ZONE/instances/NAME"))?;
        let request =
            reader.clients.instances.get().set_project(&reader.clients.project).set_zone(zone);
        unless_absent(request.set_instance(last_part(path)).send().await)
    };
    let mut all = instances::by_number(reader, &numbers).await?;
    all.extend(try_join_all(paths.into_iter().map(get)).await?.into_iter().flatten());
    let Some(first) = all.first() else { return Ok(None) };
    if all.len() < ids.len() {
        return Err(Error::invalid(format!(
            "only {} of the {} instances exist",
            all.len(),
            ids.len()
        )));
    }
    let is_managed = |instance: &sdk::Instance| {
        let mut items = instance.metadata.iter().flat_map(|metadata| &metadata.items);
        items.any(|item| item.key.as_deref() == Some("created-by"))
    };
    if all.iter().any(is_managed) {
        return Err(Error::invalid(
            "they are in a managed group, which would replace them; abandon them from it, and \
             remove their `created-by` metadata",
        ));
    }
    Found::only("owner", all.iter().map(|instance| instance.labels.get(NAME_TAG)))?;
    Found::only(
        "type",
        all.iter().map(|instance| {
            instances::type_name(instance.machine_type.as_deref(), &instance.guest_accelerators)
        }),
    )?;
    let zone = Found::only(
        "zone",
        all.iter().map(|instance| instance.zone.as_deref().unwrap_or_default()),
    )?;
    let purchase = Found::only("way to buy", all.iter().map(instances::purchase_of))?
        .unwrap_or(Purchase::OnDemand);
    if purchase == Purchase::FlexStart {
        return Err(Error::invalid("flex-start instances cannot be imported"));
    }
    let subnet = Found::only(
        "subnetwork",
        all.iter().map(|instance| instance.network_interfaces.first()?.subnetwork.as_deref()),
    )?;
    let link = first
        .network_interfaces
        .first()
        .and_then(|interface| interface.network.as_deref())
        .ok_or_else(|| Error::missing("network"))?;
    let mut found =
        network(reader, region_of(zone), link).await?.ok_or_else(|| Error::missing("network"))?;
    found.network.subnets.retain(|other| Some(last_part(&other.id)) == subnet.map(last_part));
    let identities = Found::in_common(all.iter().map(service_accounts));
    let keys = keys_of_all(reader, &all).await;
    let fabric_nics = all.iter().map(fabric_interfaces).min().unwrap_or(0);
    let disk_gb = all.iter().map(boot_disk_gb).min().flatten();
    let groups = instances::observe(reader, all, |_| Some(String::new()));
    let objects = groups.into_iter().map(|group| {
        group
            .output(Found::IDENTITIES, Some(&identities))
            .output(Found::SSH_KEYS, keys.as_ref())
            .output(Found::FABRIC, Some(fabric_nics > 0))
            .output(Found::FABRIC_NICS, Some(fabric_nics))
            .output(Found::DISK_GB, disk_gb)
    });
    Ok(Some(Found { objects: objects.collect(), purchase, ..found }))
}

fn service_accounts(instance: &sdk::Instance) -> BTreeSet<String> {
    instance.service_accounts.iter().filter_map(|account| account.email.clone()).collect()
}

/// The keys that every instance accepts: its own, and the project's unless it blocks those. None if
/// the project's cannot be read.
async fn keys_of_all(reader: &Reader<'_>, instances: &[sdk::Instance]) -> Option<String> {
    let clients = reader.clients;
    let project = clients.projects.get().set_project(&clients.project).send().await.ok()?;
    let keys = |instance: &sdk::Instance| {
        let metadata = instance.metadata.as_ref();
        let mut keys = ssh_keys(metadata);
        if !metadata_item(metadata, "block-project-ssh-keys").eq_ignore_ascii_case("true") {
            keys.extend(ssh_keys(project.common_instance_metadata.as_ref()));
        }
        keys
    };
    Some(Found::in_common(instances.iter().map(keys)))
}

fn metadata_item<'m>(metadata: Option<&'m sdk::Metadata>, key: &str) -> &'m str {
    let mut items = metadata.into_iter().flat_map(|metadata| &metadata.items);
    let item = items.find(|item| item.key.as_deref() == Some(key));
    item.and_then(|item| item.value.as_deref()).unwrap_or_default()
}

/// Each line is written `USER:KEY`.
fn ssh_keys(metadata: Option<&sdk::Metadata>) -> BTreeSet<String> {
    let lines = metadata_item(metadata, "ssh-keys").lines();
    lines.filter_map(|line| line.split_once(':')).map(|(_, key)| key.to_owned()).collect()
}

/// RoCE has a type of interface to itself. GPUDirect uses all the ordinary ones after the first.
fn fabric_interfaces(instance: &sdk::Instance) -> usize {
    let all = &instance.network_interfaces;
    let machine_type = last_part(instance.machine_type.as_deref().unwrap_or_default());
    if machine_type.starts_with("a3-ultra") || machine_type.starts_with("a4-") {
        all.iter().filter(|interface| interface.nic_type == Some(NicType::Mrdma)).count()
    } else {
        all.len().saturating_sub(1)
    }
}

fn boot_disk_gb(instance: &sdk::Instance) -> Option<i64> {
    instance.disks.iter().find(|disk| disk.boot == Some(true))?.disk_size_gb
}
