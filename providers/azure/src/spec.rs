//! The kinds of object that this provider makes.

use gpuform_api::{Addition, Input};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Spec {
    ResourceGroup {
        providers_registered: Option<bool>,
    },
    Network {
        cidr: String,
    },
    SecurityGroup {},
    SecurityRule(Rule),
    /// What a rule names to reach one pool's nodes.
    ApplicationGroup {},
    /// `in_all_zones` counts only at creation, and so is not read back.
    PublicIp {
        in_all_zones: Option<bool>,
    },
    NatGateway {
        address: Input,
    },
    Subnet {
        network: Input,
        cidr: String,
        security_group: Option<Input>,
        nat_gateway: Option<Input>,
        storage_endpoint: Option<bool>,
    },
    ScaleSet(Box<Template>),
}

impl Spec {
    pub fn resource_group() -> Self {
        Self::ResourceGroup { providers_registered: Some(true) }
    }
}

/// An inbound rule. Its priority is the first that is free when it is made.
#[derive(Serialize, Deserialize)]
pub struct Rule {
    pub security_group: Input,
    pub access: String,
    pub protocol: String,
    pub ports: String,
    pub from: String,
    /// An application group, or empty for the whole subnet.
    pub to: Input,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Template {
    pub instance_type: String,
    pub image: Option<String>,
    pub subnet: Option<Input>,
    pub application_group: Option<Input>,
    /// Only in an existing network, whose subnets are not ours to guard.
    pub security_group: Option<Input>,
    /// The user's own.
    pub other_application_groups: Option<Vec<String>>,
    pub proximity_group: Option<String>,
    /// Only that of a reservation.
    pub zone: Option<String>,
    pub reservation: Option<String>,
    pub spot: Option<bool>,
    pub single_placement_group: Option<bool>,
    pub public_address: Option<bool>,
    pub install_driver: Option<bool>,
    pub disk_gb: Option<u32>,
    pub disk_key: Option<String>,
    pub identity: Option<String>,
    /// The one that gpuform has made for the group.
    pub own_identity: Option<Input>,
}

impl Template {
    pub fn identity_id(&self) -> gpuform_api::Result<Option<&str>> {
        Ok(self.identity.as_deref().or(self.own_identity.as_ref().map(Input::get).transpose()?))
    }
}

pub const RESOURCE_GROUPS: &str = "resource groups";
pub const NETWORKS: &str = "virtual networks";
pub const SECURITY_GROUPS: &str = "network security groups";
pub const APPLICATION_GROUPS: &str = "application security groups";
pub const PUBLIC_IPS: &str = "public IP addresses";
pub const NAT_GATEWAYS: &str = "NAT gateways";
pub const SCALE_SETS: &str = "scale sets";

/// The end of the name of the subnet that Azure insists on calling `GatewaySubnet`.
pub const GATEWAY_SUBNET: &str = "gateway";

/// The service that a subnet's endpoint leads to.
pub const STORAGE: &str = "Microsoft.Storage";

pub fn storage_endpoint() -> Addition {
    Addition {
        attribute: Some("storage_endpoint".to_owned()),
        title: "a service endpoint for Azure Storage".to_owned(),
        permissions: "Microsoft.Network/virtualNetworks/subnets/joinViaServiceEndpoint/action".to_owned(),
        consequence: "what its nodes read from Storage is billed as NAT traffic".to_owned(),
        caution: Some("open connections to Storage are dropped, and storage firewalls then see the nodes' private addresses in place of the NAT gateway's".to_owned()),
        comes_after_launch: false,
    }
}
