//! Networks and nodes that gpuform did not make.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Observed, Purchase, Result};

/// Its subnets, routes and way out are its owner's business. Nodes only join it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ExistingNetwork {
    pub id: String,
    /// Best first.
    pub subnets: Vec<Subnet>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    pub id: String,
    /// Unset if it covers the region.
    pub zone: Option<String>,
    /// It may be outside the network's main range.
    #[schemars(with = "String")]
    pub cidr: Ipv4Net,
}

impl ExistingNetwork {
    pub fn subnet(&self, zone: Option<&str>) -> Result<&Subnet> {
        let found = self
            .subnets
            .iter()
            .find(|subnet| subnet.zone.is_none() || subnet.zone.as_deref() == zone);
        found.ok_or_else(|| {
            Error::invalid(format!(
                "{} has no subnet in {}",
                self.id,
                zone.unwrap_or("that region")
            ))
        })
    }
}

/// How the nodes of an imported group are joined to their network, and placed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Neighbours {
    /// Those of the first interface, or of the whole node, other than gpuform's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_group: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Interface>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interface {
    pub subnet: String,
    /// As the cloud spells it.
    pub kind: Option<String>,
    /// Where it is plugged in, on a cloud that has the launch say so.
    pub card: i32,
    pub device: i32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
}

impl Neighbours {
    /// The output in which a node group gives those of its oldest node, as JSON.
    const OUTPUT: &str = "neighbours";

    pub fn of(group: &Observed) -> Option<Self> {
        serde_json::from_str(group.outputs.get(Self::OUTPUT)?).ok()
    }

    pub fn add_to(&self, group: Observed) -> Observed {
        group.output(Self::OUTPUT, serde_json::to_string(self).ok())
    }
}

/// Ids are as a person would give them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lookup {
    Network {
        region: String,
        id: String,
    },
    /// `region` is [`GLOBAL`](crate::GLOBAL) where node groups are listed for the whole account.
    Nodes {
        region: String,
        ids: Vec<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub region: String,
    /// Of nodes, the network that they are in, with their subnet alone.
    pub network: ExistingNetwork,
    #[schemars(with = "String")]
    pub cidr: Ipv4Net,
    /// What taking it over takes, with any names: the node group, or the network and then what has
    /// to be deleted before it. Once [`Scope::known`](crate::Scope::known) has their ids, or those
    /// of their nodes, they are listed under the names that it gives.
    pub objects: Vec<Observed>,
    pub purchase: Purchase,
}

impl Found {
    /// An output of a node group that is found: the identities that every node has, one to a line,
    /// in each way that they may be written. An import compares this and the outputs below with
    /// the pool's arguments, and takes on trust whatever has no output.
    pub const IDENTITIES: &str = "identities";
    /// The public keys that every node has, one to a line.
    pub const SSH_KEYS: &str = "ssh_keys";
    /// `true` if every node is on a fabric, and otherwise `false`.
    pub const FABRIC: &str = "fabric";
    /// The fewest fabric interfaces that any node has.
    pub const FABRIC_NICS: &str = "fabric_nics";
    /// The size of the smallest boot disk, in GB.
    pub const DISK_GB: &str = "disk_gb";

    /// An output of a subnet that is found. It is set if a public address there can be reached.
    pub const PUBLIC: &str = "public";

    /// An output of a network that is found. It is set if another account holds the network, so that
    /// gpuform can put nodes there and nothing else.
    pub const SHARED: &str = "shared";

    /// What every node has, one to a line, given what each has.
    pub fn in_common(nodes: impl IntoIterator<Item = BTreeSet<String>>) -> String {
        let common = nodes.into_iter().reduce(|common, node| &common & &node);
        Vec::from_iter(common.unwrap_or_default()).join("\n")
    }

    /// What every node of a group must have in common.
    pub fn only<T: Ord>(what: &str, values: impl IntoIterator<Item = T>) -> Result<T> {
        let mut values: BTreeSet<T> = values.into_iter().collect();
        match values.pop_first() {
            Some(value) if values.is_empty() => Ok(value),
            _ => Err(Error::invalid(format!(
                "the nodes of one pool must have the same {what}; import the others as another"
            ))),
        }
    }
}
