//! Quotas, and the reservations that a project can use.
//!
//! Compute Engine lists the quotas of older GPUs with their usage. Those of newer ones are only in
//! the Cloud Quotas API, which gives no usage, so that is counted from the project's instances.

use futures::future::join_all;
use google_cloud_compute_v1::model as sdk;
use google_cloud_gax::options::RequestOptionsBuilder;
use gpuform_api::{
    Error, Family, GLOBAL, Machine, Purchase, Quota, QuotaQuery, QuotaUse, Quotas, Reread,
    Reservation, Reserved, Result, Software, Terms,
};

use crate::clients::Clients;
use crate::error::{classify, is_not_found};
use crate::instances::{purchase_of, type_name};
use crate::read::{all_pages, last_part, region_of};
use crate::spec::reservation_parts;

const ALL_REGIONS: &str = "GPUS_ALL_REGIONS";
/// How a Cloud Quotas code ends, and how the names of the machine types that it counts start.
const COUNTED: [(&str, &str); 5] = [
    (":NVIDIA_H100", "a3-highgpu"),
    (":NVIDIA_H100_MEGA", "a3-megagpu"),
    ("H100-MEGA-GPUS", "a3-megagpu"),
    ("H200-GPUS", "a3-ultragpu"),
    ("B200-GPUS", "a4-"),
];

pub fn terms(machine: &Machine, family: &Family, purchase: Purchase) -> Terms {
    let kinds: &[&str] = match (family.software, purchase) {
        (Software::Tpu, _) => &["tpu_slices"],
        (_, Purchase::FlexStart) => &["instance_template", "managed_group"],
        _ => &[],
    };
    let code = if purchase == Purchase::OnDemand { &family.quota } else { &family.spot_quota };
    let both = |code: &String| {
        let all = QuotaUse { regional: false, ..QuotaUse::regional(ALL_REGIONS, machine.gpus) };
        [QuotaUse::regional(code, machine.gpus), all]
    };
    Terms {
        kinds: kinds.iter().map(|&kind| kind.to_owned()).collect(),
        quotas: code.iter().flat_map(both).collect(),
    }
}

/// The quota that counts spot and flex-start nodes in a project which has no preemptible quota for
/// them. H200 and B200 have none.
fn standard_of(preemptible: &str) -> Option<String> {
    match preemptible {
        "PREEMPTIBLE_NVIDIA_H100_GPUS" => Some("GPUS-PER-GPU-FAMILY:NVIDIA_H100".to_owned()),
        "PREEMPTIBLE-NVIDIA-H100-MEGA-GPUS" => {
            Some("GPUS-PER-GPU-FAMILY:NVIDIA_H100_MEGA".to_owned())
        }
        _ => preemptible.strip_prefix("PREEMPTIBLE_").map(str::to_owned),
    }
}

pub async fn quotas(clients: &Clients, reread: Reread, query: &QuotaQuery) -> Quotas {
    let mut quotas = as_listed(clients, reread, query).await;
    let mut stand_ins = Vec::new();
    let mut second = QuotaQuery::new();
    for ((region, code), quota) in &quotas {
        if let (Ok(Some(Quota { limit: 0, .. })), Some(standard)) = (quota, standard_of(code)) {
            second.entry(region.clone()).or_default().insert(standard.clone());
            stand_ins.push((region.clone(), code.clone(), standard));
        }
    }
    if stand_ins.is_empty() {
        return quotas;
    }
    let standard_quotas = as_listed(clients, reread, &second).await;
    for (region, code, standard) in stand_ins {
        if let Some(quota) = standard_quotas.get(&(region.clone(), standard)) {
            quotas.insert((region, code), quota.clone());
        }
    }
    quotas
}

async fn as_listed(clients: &Clients, reread: Reread, query: &QuotaQuery) -> Quotas {
    let wanted =
        query.iter().flat_map(|(region, codes)| codes.iter().map(move |code| (region, code)));
    let (newer, older): (Vec<_>, Vec<_>) = wanted.partition(|(_, code)| code.contains('-'));
    let (mut quotas, more) =
        tokio::join!(of_compute(clients, reread, older), of_cloud_quotas(clients, reread, newer));
    quotas.extend(more);

    quotas
}

fn gpus(name: &str, limit: i64, used: u64) -> Option<Quota> {
    let unit = match name {
        "NETWORKS" => "network",
        "IN_USE_ADDRESSES" => "public IP",
        "SSD_TOTAL_GB" | "HDB_TOTAL_GB" => "gigabyte",
        _ => "GPU",
    };
    // A negative limit is none.
    Some(Quota {
        name: name.to_owned(),
        unit: unit.to_owned(),
        limit: limit.try_into().ok()?,
        used,
    })
}

async fn of_compute(clients: &Clients, reread: Reread, wanted: Vec<(&String, &String)>) -> Quotas {
    let project = &clients.project;
    let regions = async {
        let pages = all_pages!(reread, clients.regions.list().set_project(project));
        Ok::<Vec<sdk::Region>, Error>(pages.into_iter().flat_map(|page| page.items).collect())
    };
    let whole = reread.run(|| async {
        clients.projects.get().set_project(project).send().await.map_err(classify)
    });
    let (regions, whole) = tokio::join!(regions, whole);
    let quota = |region: &String, code: &String| {
        let listed = match region.as_str() {
            GLOBAL => Some(&whole.as_ref().map_err(Clone::clone)?.quotas),
            _ => {
                let mut all = regions.as_ref().map_err(Clone::clone)?.iter();
                all.find(|listed| listed.name.as_ref() == Some(region)).map(|listed| &listed.quotas)
            }
        };
        let is_this = |quota: &&sdk::Quota| {
            quota.metric.as_ref().and_then(|metric| metric.name()) == Some(code)
        };
        match listed.into_iter().flatten().find(is_this) {
            Some(quota) => Ok(gpus(
                code,
                quota.limit.unwrap_or(-1.0) as i64,
                quota.usage.unwrap_or(0.0) as u64,
            )),
            None if region == GLOBAL => Ok(None),
            None => Err(Error::invalid("Compute Engine lists no such quota there")),
        }
    };
    wanted
        .into_iter()
        .map(|(region, code)| ((region.clone(), code.clone()), quota(region, code)))
        .collect()
}

/// A code is the start of a quota's id, and after a colon its `gpu_family` if it has one.
async fn of_cloud_quotas(
    clients: &Clients,
    reread: Reread,
    wanted: Vec<(&String, &String)>,
) -> Quotas {
    if wanted.is_empty() {
        return Quotas::new();
    }
    let project = &clients.project;
    let id =
        |code: &str| format!("{}-per-project-region", code.split(':').next().unwrap_or_default());
    let ids: std::collections::BTreeSet<String> = wanted.iter().map(|(_, code)| id(code)).collect();
    let info = |id: &String| {
        let name = format!(
            "projects/{project}/locations/global/services/compute.googleapis.com/quotaInfos/{id}"
        );
        reread.run(move || {
            let request = clients.quotas.get_quota_info().set_name(&name);
            // A person's own credentials are refused unless they name a project to count the call in.
            let request = request.with_quota_project(project);
            async move { request.send().await.map_err(classify) }
        })
    };
    let instances = async {
        let request = clients.instances.aggregated_list().set_project(project);
        let pages = all_pages!(reread, request.set_filter("machineType eq \".*/a[34]-.*\""));
        let scopes = pages.into_iter().flat_map(|page| page.items.into_values());
        Ok::<Vec<sdk::Instance>, Error>(scopes.flat_map(|scope| scope.instances).collect())
    };
    let (infos, instances) = tokio::join!(join_all(ids.iter().map(info)), instances);
    let infos: std::collections::BTreeMap<_, _> = ids.iter().zip(infos).collect();
    let quota = |region: &String, code: &String| {
        let info = infos[&id(code)].as_ref().map_err(Clone::clone)?;
        let family = code.split_once(':').map(|(_, family)| family);
        let applies = |(name, value): (&String, &String)| match name.as_str() {
            "region" => value == region,
            _ => name == "gpu_family" && Some(value.as_str()) == family,
        };
        // They are listed from the most particular to the least.
        let limit = info.dimensions_infos.iter().find(|dimensions_info| {
            dimensions_info.dimensions.iter().all(applies)
                && (dimensions_info.applicable_locations.is_empty()
                    || dimensions_info.applicable_locations.contains(region))
        });
        let limit = limit.ok_or_else(|| Error::invalid("Cloud Quotas gives no limit there"))?;
        let used = usage(instances.as_ref().map_err(Clone::clone)?, region, code);
        Ok(gpus(code, limit.details.as_ref().map_or(0, |details| details.value), used))
    };
    wanted
        .into_iter()
        .map(|(region, code)| ((region.clone(), code.clone()), quota(region, code)))
        .collect()
}

fn usage(instances: &[sdk::Instance], region: &str, code: &str) -> u64 {
    let start = COUNTED.iter().find(|(end, _)| code.ends_with(end)).map(|(_, start)| start);
    let is_counted = |instance: &&sdk::Instance| {
        let machine_type = last_part(instance.machine_type.as_deref().unwrap_or_default());
        start.is_some_and(|start| machine_type.starts_with(start))
            && region_of(instance.zone.as_deref().unwrap_or_default()) == region
            && instance.status != Some(sdk::instance::Status::Terminated)
            && purchase_of(instance).is_some() == code.starts_with("PREEMPTIBLE")
    };
    let attached =
        instances.iter().filter(is_counted).flat_map(|instance| &instance.guest_accelerators);
    attached.filter_map(|gpus| u64::try_from(gpus.accelerator_count?).ok()).sum()
}

pub async fn reservation(clients: &Clients, id: &str) -> Result<Vec<Reservation>> {
    let [project, zone, name] = reservation_parts(id)?;
    let request =
        clients.reservations.get().set_project(project).set_zone(zone).set_reservation(name);
    let found = match request.send().await {
        Err(error) if is_not_found(&error) => return Ok(Vec::new()),
        reply => reply.map_err(classify)?,
    };
    let specific = found.specific_reservation.unwrap_or_default();
    let machine = specific.instance_properties.unwrap_or_default();
    let count = |count: Option<i64>| count.and_then(|count| u32::try_from(count).ok()).unwrap_or(0);
    let status = found.status.filter(|status| *status != sdk::reservation::Status::Ready);
    let instance_type = type_name(machine.machine_type.as_deref(), &machine.guest_accelerators);
    let is_any_of = |starts: &[&str]| starts.iter().any(|start| instance_type.starts_with(start));
    // Instances must match a reservation exactly. Other types always come with their local disks.
    let has_extras = (!machine.local_ssds.is_empty()
        && is_any_of(&["n1-", "g2-", "a2-high", "a2-mega"]))
        || (is_any_of(&["n1-"])
            && machine.min_cpu_platform.is_some_and(|cpu| cpu.starts_with("Intel")));
    let extras = has_extras
        .then(|| "is for local SSDs or a CPU platform, which a pool cannot ask for".to_owned());
    let is_bound = found.deployment_type == Some(sdk::reservation::DeploymentType::Dense)
        || is_any_of(&["a3-ultra", "a4-", "a4x-"]);
    let usable = count(specific.assured_count.or(specific.count));
    Ok(vec![Reservation {
        reserved: Reserved {
            id: id.to_owned(),
            placement: found.resource_policies.into_values().min(),
            is_open: found.specific_reservation_required != Some(true),
            is_bound,
        },
        purchase: Purchase::Reservation,
        instance_type,
        region: region_of(zone).to_owned(),
        zone: Some(zone.to_owned()),
        nodes: count(specific.count),
        free: usable.saturating_sub(count(specific.in_use_count)),
        starts: None,
        ends: found.delete_at_time.and_then(|time| time.parse().ok()),
        problem: status.map(|status| format!("is in the state {status}")).or(extras),
    }])
}
