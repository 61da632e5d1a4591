//! The kinds of object that this provider makes. Only nodes can carry labels.

use gpuform_api::{Addition, Error, Fabric, Input, Purchase, Reserved, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Spec {
    Network {
        mtu: i32,
        /// The name of a network profile, which ties it to one zone.
        profile: Option<String>,
    },
    /// The `cidr` of a fabric's subnetwork is not read back, so that a subnetwork which an earlier
    /// release made in another range is not replaced.
    Subnetwork {
        network: Input,
        cidr: Option<String>,
        private_google_access: Option<bool>,
    },
    DriverAccount {},
    /// `allow` holds entries such as `tcp:22` and `all`. With no `targets`, it is for every instance.
    Firewall {
        network: Input,
        from: Vec<String>,
        allow: Vec<String>,
        targets: Vec<String>,
        disabled: bool,
    },
    Router {
        network: Input,
        nat: bool,
        dynamic_ports: Option<bool>,
    },
    PlacementPolicy {
        compact: bool,
        /// Such as `1x72`, for nodes that have to be in one rack.
        gpu_topology: Option<String>,
    },
    Instances(Template),
    InstanceTemplate(Template),
    ManagedGroup {
        zone: String,
        template: Input,
    },
    TpuSlices(Slices),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Template {
    pub instance_type: String,
    pub zone: Option<String>,
    pub image: Option<String>,
    /// One for each interface, in order.
    pub subnetworks: Option<Vec<Input>>,
    pub placement_policy: Option<Input>,
    /// The types of those interfaces, in an imported group.
    pub nic_types: Option<Vec<Option<String>>>,
    /// The user's own network tags.
    pub network_tags: Option<Vec<String>>,
    pub tcpx: Option<bool>,
    /// Any other than TCPX.
    pub fabric: Option<Fabric>,
    /// Unless it is on demand.
    pub purchase: Option<Purchase>,
    pub reservation: Option<Reserved>,
    pub run_seconds: Option<u32>,
    /// For N1, whose GPUs do not come with the machine type.
    pub attached: Option<(String, u32)>,
    pub install_driver: Option<bool>,
    /// Unless it is `pd-balanced`.
    pub disk_type: Option<String>,
    pub public_address: Option<bool>,
    pub disk_gb: Option<u32>,
    pub disk_key: Option<String>,
    pub service_account: Option<String>,
    /// The one that gpuform has made for the group.
    pub own_account: Option<Input>,
    /// Empty if it could not be made.
    pub driver_account: Option<Input>,
}

/// The account that nodes run as: the user's, or else the group's own.
pub fn account_of<'a>(
    given: &'a Option<String>,
    own: &'a Option<Input>,
) -> Result<Option<&'a str>> {
    Ok(given.as_deref().or(own.as_ref().map(Input::get).transpose()?))
}

impl Template {
    pub fn driver_email(&self) -> Result<Option<&str>> {
        let email = self.driver_account.as_ref().map(Input::get).transpose()?;
        Ok(email.filter(|email| !email.is_empty()))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Slices {
    pub instance_type: String,
    pub zone: String,
    pub runtime: Option<String>,
    pub network: Option<Input>,
    pub subnetwork: Option<Input>,
    pub spot: Option<bool>,
    pub network_tags: Option<Vec<String>>,
    pub public_address: Option<bool>,
    pub service_account: Option<String>,
    pub own_account: Option<Input>,
}

pub const NETWORKS: &str = "networks";
pub const SUBNETWORKS: &str = "subnetworks";
pub const FIREWALLS: &str = "firewalls";
pub const ROUTERS: &str = "routers";
pub const POLICIES: &str = "resource policies";
pub const INSTANCES: &str = "instances";
pub const TEMPLATES: &str = "instance templates";
pub const MANAGED_GROUPS: &str = "managed instance groups";
pub const TPUS: &str = "TPUs";

pub const SERVICE_ACCOUNTS: &str = "service accounts";

pub fn private_google_access() -> Addition {
    Addition {
        attribute: Some("private_google_access".to_owned()),
        title: "Private Google Access".to_owned(),
        permissions: "compute.subnetworks.setPrivateIpGoogleAccess".to_owned(),
        consequence:
            "private nodes need NAT to reach Google's APIs, and a private TPU may not start"
                .to_owned(),
        caution: None,
        comes_after_launch: false,
    }
}

pub fn dynamic_ports() -> Addition {
    Addition {
        attribute: Some("dynamic_ports".to_owned()),
        title: "dynamic port allocation on its NAT".to_owned(),
        permissions: "compute.routers.get and compute.routers.update".to_owned(),
        consequence: "a node can hold only 64 connections to any one address".to_owned(),
        caution: None,
        comes_after_launch: false,
    }
}

/// The project, zone and name in a reservation's id.
pub fn reservation_parts(id: &str) -> Result<[&str; 3]> {
    match id.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "zones", zone, "reservations", name] => Ok([project, zone, name]),
        _ => {
            Err(Error::invalid("it must be written projects/PROJECT/zones/ZONE/reservations/NAME"))
        }
    }
}
