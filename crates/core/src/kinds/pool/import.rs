//! Makes the record of a pool whose nodes gpuform did not launch.

use std::collections::BTreeSet;

use gpuform_api::{Found, GLOBAL, Lookup};
use gpuform_lang::config::Instance;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::imported::compare_imported;
use super::recover::found_group;
use crate::kinds::found::{found_record, held_objects, location_in, name_for};
use crate::kinds::pool;
use crate::plan::context::PlanContext;
use crate::plan::observations::{Depth, Observations};
use crate::plan::{is_network, nodes};
use crate::resource::Pool;
use crate::state::{Group, PoolRecord, Record, RecordBody};

pub fn import_pool(
    context: &mut PlanContext,
    instance: &Instance,
    pool: &Pool,
    id: &str,
    earlier: &[Record],
    diagnostics: &mut Diagnostics,
) -> Result<Option<Record>> {
    let ids: BTreeSet<String> = id
        .split([',', ' ', '\n', '\r', '\t'])
        .filter(|id| !id.is_empty())
        .map(str::to_owned)
        .collect();
    let Some((provider, found)) = find_nodes(
        &mut context.observations,
        instance,
        pool,
        &ids.into_iter().collect::<Vec<_>>(),
    )?
    else {
        return Ok(None);
    };
    context
        .observations
        .look(provider, &found.region, Depth::Search)
        .map_err(|why| why.diagnostic("they are there"))?;
    let running = found
        .objects
        .first()
        .filter(|group| nodes::has_live(group))
        .ok_or_else(|| Diagnostic::error("it has no nodes"))?;
    let name = name_for(context, instance, found.objects.first(), earlier)?;
    let has_it = |record: &&Record| {
        let mut objects = record.objects.iter();
        matches!(record.body, RecordBody::Network(_))
            && objects.any(|(id, imported)| {
                is_network(id) && imported.id.eq_ignore_ascii_case(&found.network.id)
            })
    };
    let owner = context.inputs.state.records.values().chain(earlier).find(has_it);
    let location = owner.and_then(|record| record.body.locations().pop().cloned());
    let location = location.unwrap_or_else(|| location_in(context.inputs, provider, &name, found));
    let group = found_group(context.inputs, &name, location, running, Some(found))?;
    let node_prefix = pool::node_prefix(&instance.address);
    let boot =
        compare_imported(&mut context.observations, instance, pool, &group, running, diagnostics)?;
    // Each of these has been compared, or is taken on trust.
    let group = Group {
        boot,
        imported: true,
        fabric: pool.has_fabric() && group.machine.fabric.is_some(),
        public: nodes::live(running).all(|node| node.public_ip.is_some()),
        disk_gb: pool.disk_gb(),
        identity: pool.identity.at(group.place()),
        security_groups: pool.security_groups_at(group.place()),
        placement_group: pool.placement_group.at(group.place()),
        neighbours: gpuform_api::Neighbours::of(running),
        run_seconds: pool.run_seconds(group.purchase),
        requested_image: pool.image.at(group.place()),
        nodes: nodes::name_all(&[], running, &node_prefix, &BTreeSet::new()),
        ..group
    };
    let body = RecordBody::Pool(PoolRecord::new(node_prefix, vec![group]));
    Ok(Some(Record {
        objects: held_objects(&name, found),
        ..found_record(&context.observations, &instance.address, &name.key, body)
    }))
}

/// An id may not say which region it is in, or even which cloud.
fn find_nodes<'a>(
    observations: &mut Observations<'a>,
    instance: &Instance,
    pool: &Pool,
    ids: &[String],
) -> Result<Option<(&'a String, &'a Found)>> {
    let mut is_answered = true;
    let mut failure = None;
    let providers = observations
        .inputs
        .providers
        .all()
        .filter(|provider| instance.providers.get(&provider.cloud) == Some(&provider.name));
    for provider in providers.filter(|forproviderinprovider| {
        pool.clouds.allows(|cloud| cloud.0 == forproviderinprovider.cloud)
    }) {
        let mut listings = provider.description.listings.iter();
        let is_regional = listings
            .any(|listing| listing.regional && listing.kinds.iter().any(|kind| kind.holds_nodes));
        let regions = observations.inputs.catalog.regions_of(&provider.cloud);
        let regions = regions.filter(|region| pool.regions.allows(|other| other.0 == *region));
        for region in if is_regional { regions.collect() } else { vec![GLOBAL] } {
            let lookup = Lookup::Nodes { region: region.to_owned(), ids: ids.to_vec() };
            match observations.find(&provider.name, lookup) {
                Some(Ok(Some(found))) => return Ok(Some((&provider.name, found))),
                Some(Err(error)) if !error.is_shortage() => {
                    failure = failure.or(Some(error.to_string()))
                }
                answer => is_answered &= answer.is_some(),
            }
        }
    }
    match failure {
        _ if !is_answered => Ok(None),
        Some(why) => Err(Diagnostic::error(why)),
        None => Err(Diagnostic::error("no such nodes are running where the pool may be").help(
            observations.inputs.providers.forms(|description| description.node_ids.as_ref()),
        )),
    }
}
