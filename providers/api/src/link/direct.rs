//! Links whose ends face each other, with nobody's router between them.

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Input, NetworkSpec};

/// What an end tells the one that it faces.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Terminus {
    pub asn: u32,
    /// One for each tunnel or port. A site leaves its ports' settings to the cloud, and has none.
    pub sessions: Vec<Session>,
    /// For a managed link: the account that is to redeem the key, or else that key.
    pub account: Option<Input>,
    pub activation_key: Option<Input>,
}

/// One end's side of a BGP session.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// Where its tunnel ends.
    pub public_address: Option<Input>,
    /// The id of its port.
    pub port: Option<Input>,
    /// Each with its range's length.
    pub own_address: Option<Input>,
    pub peer_address: Option<Input>,
    /// Set if this end chooses the addresses.
    pub range: Option<Input>,
    /// The tunnel's key, or on a port the session's, if it can have its home at this end.
    pub key: Option<Input>,
}

/// The public addresses that sessions end at, and which of them each one has.
pub fn distinct_addresses(sessions: &[Session]) -> (Vec<Input>, Vec<usize>) {
    let mut all = Vec::new();
    let index_of = |address: &Input| {
        all.iter().position(|other| other == address).unwrap_or_else(|| {
            all.push(address.clone());
            all.len() - 1
        })
    };
    let indexes = sessions.iter().flat_map(|session| &session.public_address).map(index_of);
    let indexes = indexes.collect();
    (all, indexes)
}

/// What the core has to know of a cloud to lay out tunnels.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct VpnTraits {
    /// What one tunnel can be counted on for.
    pub tunnel_mbps: u32,
    /// Its tunnels come in pairs towards one address, each with a new address of its own. It takes
    /// the first host of each range.
    pub pairs_tunnels: bool,
    /// Set if BGP addresses must come from here. It takes the second host of each /30, and a /30's
    /// place is even or odd as its tunnel's endpoint is.
    #[schemars(with = "Option<String>")]
    pub ranges: Option<Ipv4Net>,
    /// Set if it has a plain gateway that carries so much in all, and a large one beside it.
    pub plain_gateway_mbps: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Vpn {
    pub tunnels: Vec<Tunnel>,
    pub needs_large_gateway: bool,
    pub faces_site: bool,
    /// Each tunnel ends at an address of its own, so another link to that peer can stand beside it.
    pub faces_new_addresses: bool,
    /// Whether each create comes with a key that the user gave.
    pub has_given_key: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Tunnel {
    /// Which of this end's public addresses it uses, from 0.
    pub endpoint: usize,
    #[schemars(with = "String")]
    pub own_address: Ipv4Net,
    #[schemars(with = "String")]
    pub peer_address: Ipv4Net,
}

impl Tunnel {
    pub fn session(&self, public_address: Input, key: Option<Input>) -> Session {
        Session {
            public_address: Some(public_address),
            own_address: Some(self.own_address.into()),
            peer_address: Some(self.peer_address.into()),
            key,
            ..Session::default()
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Dedicated {
    /// The cloud's name for the facility, and the region that orders for it.
    pub location: String,
    pub region: String,
    /// The cloud and facility at the other end, unless that is a site.
    pub remote: Option<(String, String)>,
    /// What each port must carry.
    pub port_mbps: u32,
    /// A /30 for each port, for clouds that let the customer choose. Some always take both.
    #[schemars(with = "[String; 2]")]
    pub ranges: [Ipv4Net; 2],
    pub ports: usize,
    pub vlan: u16,
    pub customer: Customer,
}

impl Dedicated {
    /// The smallest of a cloud's ports that will do. Those between clouds come at 10 and 100 Gbps.
    pub fn port<'a, T>(&self, product: &str, sold: &'a [(u32, T)]) -> crate::Result<&'a (u32, T)> {
        let is_sold =
            |(mbps, _): &&(u32, T)| self.remote.is_none() || matches!(mbps, 10_000 | 100_000);
        let found = sold.iter().filter(is_sold).find(|(mbps, _)| *mbps >= self.port_mbps);
        found.ok_or_else(|| super::not_sold(product, self.port_mbps))
    }
}

/// Who a letter of authorization is made out to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Customer {
    pub company: Option<String>,
    pub email: Option<String>,
}

/// One of the networks of a peering.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub provider: String,
    /// Its leg's [`own`](super::LegSpec::own).
    pub own: String,
    pub network: NetworkSpec,
    /// As its leg's [`routing`](super::LegSpec::routing).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<super::Routing>,
}
