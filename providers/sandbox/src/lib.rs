//! A loopback server that speaks the wire protocol of each cloud and partner that gpuform ships a
//! provider for, and refuses what they refuse. It shares no request or reply code with the providers.
//!
//! This crate is part of the `gpuform` binary. Its interface is the HTTP routes, not these items.

#![doc(hidden)]

mod aws;
mod azure;
mod block;
mod call;
mod cluster;
mod control;
mod crusoe;
mod dns;
mod gcp;
mod guest;
mod guest_storage;
mod hyperbolic;
mod items;
mod kubernetes;
mod lambda;
mod links;
mod machines;
mod megaport;
mod nebius;
mod outage;
mod packetfabric;
mod prices;
mod reservation;
mod routes;
mod scenario;
mod server;
mod storage;
mod traffic;
mod world;

use std::collections::BTreeMap;

pub use routes::models;
pub use scenario::Scenario;
pub use server::{Error, Moment, Sandbox};
pub use traffic::Exchange;

/// An identity and a secret that the sandbox accepts for a provider with these settings. Settings
/// that would reach different accounts reach different ones here too.
pub fn credentials(cloud: &str, settings: &BTreeMap<String, String>) -> (String, String) {
    let (setting, default) = match cloud {
        "aws" => ("profile", "default"),
        "azure" => ("subscription_id", "00000000-0000-0000-0000-000000000000"),
        "gcp" => ("project", "sandbox-project"),
        "nebius" => ("tenant_id", "tenant-sandbox"),
        "crusoe" => ("project_id", "00000000-0000-4000-8000-000000000000"),
        _ => ("environment", "production"),
    };
    let identity = settings.get(setting).map_or(default, String::as_str);
    let secret = if cloud == "crusoe" { crusoe::secret_key() } else { call::SECRET.to_owned() };
    (identity.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), secret)
}
