//! Makes the record of a network that gpuform did not make.

use gpuform_lang::config::Instance;
use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::existing::find_network;
use super::provider_for;
use crate::kinds::found::{found_record, held_objects, location_in, name_for};
use crate::plan::context::PlanContext;
use crate::plan::observations::Depth;
use crate::resource::Network;
use crate::state::{Record, RecordBody};

pub fn import_network(
    context: &mut PlanContext,
    instance: &Instance,
    network: &Network,
    id: &str,
    earlier: &[Record],
) -> Result<Option<Record>> {
    let provider = provider_for(context.inputs, instance, &network.cloud.0, &network.region.0)?;
    context
        .observations
        .look(provider, &network.region.0, Depth::Search)
        .map_err(|why| why.diagnostic("it is there"))?;
    let Some(found) = find_network(&mut context.observations, provider, &network.region.0, id)
        .map_err(Diagnostic::error)?
    else {
        return Ok(None);
    };
    if found.objects.iter().any(|object| object.outputs.contains_key(gpuform_api::Found::SHARED)) {
        return Err(Diagnostic::error("it is in another project than the provider's")
            .help("use it through a `data \"network\"` block"));
    }
    if !network.cidr.contains(&found.cidr) {
        return Err(Diagnostic::error(format!(
            "its range is {}, and `cidr` is {}",
            found.cidr, network.cidr
        )));
    }
    let name = name_for(context, instance, found.objects.first(), earlier)?;
    let mut location = location_in(context.inputs, provider, &name, found);
    location.network.cidr = network.cidr;
    let objects = held_objects(&name, found);
    Ok(Some(Record {
        objects,
        ..found_record(
            &context.observations,
            &instance.address,
            &name.key,
            RecordBody::Network(location),
        )
    }))
}
