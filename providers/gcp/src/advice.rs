//! What Compute Engine says of its own capacity.

use gpuform_api::inspect::CapacityQuery;
use gpuform_api::{Purchase, Result};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::clients::Clients;
use crate::storage::api::{Api, reply};

reply! {
    struct Advice { recommendations: Vec<Recommendation> }
    struct Recommendation { scores: Scores }
    struct Scores { obtainability: Option<f64> }
}

/// These are POSTs that change nothing.
pub async fn ask<T: DeserializeOwned + Default>(
    clients: &Clients,
    region: &str,
    method: &str,
    body: Value,
) -> Result<T> {
    let path = format!("projects/{}/regions/{region}/advice/{method}", clients.project);
    let reply = Api::Compute.call(clients, (Method::POST, &path, &[]), Some(body)).await;
    Ok(reply
        .map_err(|error| error.needing(&format!("compute.advice.{method}")))?
        .unwrap_or_default())
}

pub async fn chance_of(clients: &Clients, launch: &CapacityQuery) -> Result<Option<u8>> {
    let model = match launch.purchase {
        Purchase::OnDemand => "STANDARD",
        Purchase::Spot => "SPOT",
        Purchase::FlexStart => "FLEX_START",
        Purchase::Reservation | Purchase::CapacityBlock => return Ok(None),
    };
    // Advice takes only a machine type with GPUs of its own, and those begin with `a` or `g`. That
    // leaves out TPU slices, and N1 hosts with GPUs attached.
    if !launch.instance_type.starts_with(['a', 'g']) {
        return Ok(None);
    }
    let Some(zone) = &launch.zone else { return Ok(None) };
    let body = json!({
        "instanceProperties": { "scheduling": { "provisioningModel": model } },
        "instanceFlexibilityPolicy": {
            "instanceSelections": { "only": { "machineTypes": [launch.instance_type] } },
        },
        "distributionPolicy": {
            "targetShape": "ANY_SINGLE_ZONE",
            "zones": [{ "zone": format!("zones/{zone}") }],
        },
        "size": launch.nodes,
    });
    let advice: Advice = ask(clients, &launch.region, "capacity", body).await?;
    let score = advice.recommendations.first().and_then(|first| first.scores.obtainability);
    Ok(score.map(|score| (score.clamp(0.0, 1.0) * 100.0).round() as u8))
}
