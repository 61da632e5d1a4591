//! How a network that gpuform did not make is routed, which a link to it has to fit in with.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Fleet, Result};

/// What to find out about one network.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SurveyQuery {
    /// The name of the fleet whose own objects are left out of the answer.
    pub fleet: String,
    pub region: String,
    pub network: String,
    /// The route tables that the user chose. With none, all that are in use get routes.
    pub route_tables: Vec<String>,
    /// The gateway that the user chose.
    pub gateway: Option<String>,
    /// Whether the link may be a VPN, and whether it may use circuits. A provider reads no gateways
    /// for a method that is ruled out, so that a role needs no rights to them.
    pub for_vpn: bool,
    pub for_circuits: bool,
}

impl SurveyQuery {
    pub fn fleet(&self) -> Fleet {
        Fleet(self.fleet.clone())
    }

    /// Whether the user chose the gateway with this id, by the id or by the name that ends it.
    pub fn names(&self, id: &str) -> bool {
        let name = id.rsplit('/').next().unwrap_or(id);
        self.gateway.as_ref().is_some_and(|chosen| {
            chosen.eq_ignore_ascii_case(id) || chosen.eq_ignore_ascii_case(name)
        })
    }
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub routing: Routing,
    /// The owner's static routes.
    pub routes: Vec<Route>,
    /// The routes that its tables have learned over BGP, which may come from the fleet's own links.
    pub learned_routes: Vec<Route>,
    /// Ranges that it uses and that a link does not advertise, such as those of its other regions.
    pub other_ranges: Vec<Ipv4Net>,
    /// The ASNs of the owner's gateways, and of their peers.
    pub asns: BTreeSet<u32>,
    /// The link-local ranges that a new BGP session must keep out of.
    pub bgp_ranges: Vec<Ipv4Net>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Route {
    /// The id of the table or network that has it.
    pub table: String,
    pub destination: Ipv4Net,
}

/// The part of a [`Survey`] that a link is built from, and that state keeps with the link.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Routing {
    /// The account, resource group or project that holds the network.
    pub holder: String,
    /// All of its ranges that the link advertises.
    #[schemars(with = "Vec<String>")]
    pub ranges: Vec<Ipv4Net>,
    /// The route tables that get a route to each range at the other ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub route_tables: Vec<String>,
    /// The owner's gateways that links use. gpuform adds one for any other role.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gateways: BTreeMap<GatewayRole, Gateway>,
    /// The owner's subnets that a new gateway goes in, by zone. A regional one has an empty zone.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gateway_subnets: BTreeMap<String, String>,
    /// Where a subnet for gateways can go, if one is needed and the owner has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub free_range: Option<Ipv4Net>,
    /// Why no gateway can be added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_room: Option<String>,
}

impl Routing {
    /// The owner's gateway for a role. None if gpuform is to add one, and an error if it can do neither.
    pub fn gateway(&self, role: GatewayRole) -> Result<Option<&Gateway>> {
        let gateway = self.gateways.get(&role);
        let obstacle = match gateway {
            Some(gateway) => gateway.obstacle.as_ref().map(|why| format!("{} {why}", gateway.id)),
            None => self.no_room.clone(),
        };
        obstacle.map_or(Ok(gateway), |why| Err(Error::invalid(why)))
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum GatewayRole {
    /// Tunnels end on it.
    Vpn,
    /// Tunnels end on it if they need [a large gateway](super::Vpn::needs_large_gateway).
    LargeVpn,
    /// Circuits and ports end on it.
    Circuits,
    /// A partner's circuits end on it, on a cloud that keeps those apart.
    Partner,
    /// It stands between the network and the gateway for circuits.
    Attached,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gateway {
    pub id: String,
    pub asn: u32,
    /// What it carries, if it is sold by size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mbps: Option<u32>,
    /// The zones that it reaches, if it does not reach all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zones: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<GatewayInstance>,
    /// Why a link cannot use it, in words that follow its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// One of the machines of a gateway whose addresses are settled before any tunnel is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GatewayInstance {
    pub id: String,
    pub public_address: String,
    pub bgp_addresses: BTreeSet<Ipv4Addr>,
}
