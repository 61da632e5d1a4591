//! Questions about an account, rather than about a fleet's objects. All of them only read.

use std::collections::{BTreeMap, BTreeSet};

use crate::link::{Survey, SurveyQuery};
use crate::{Error, Object, QuotaUse, Result, Tags};

/// What a provider can tell of its account. The plugin protocol does not carry these questions, so
/// only the providers that are built in are asked.
///
/// An error of the kind [`Denied`](crate::ErrorKind::Denied) names the permission that is missing.
#[async_trait::async_trait]
pub trait Inspector: Send + Sync {
    async fn access(&self) -> Access;

    /// Where in one region the account is offered each of these instance types.
    async fn offerings(&self, region: &str, instance_types: &[String]) -> Result<Offerings>;

    /// The ids of the networks in a region that have all of these tags, whoever made them.
    async fn networks_tagged(&self, _region: &str, _tags: &Tags) -> Result<Vec<String>> {
        Err(Error::invalid("its networks have no tags"))
    }

    /// What a link has to know of a network that gpuform did not make.
    async fn survey(&self, _query: &SurveyQuery) -> Result<Survey> {
        Err(Error::invalid("its provider links only networks of gpuform's making"))
    }

    /// How likely the cloud says a launch is to succeed, in percent. None if it does not say.
    async fn chance_of(&self, _launch: &CapacityQuery) -> Result<Option<u8>> {
        Ok(None)
    }

    /// The quotas that an object draws on, other than those for GPUs. The amount is for each node
    /// of a node group, and for the whole of any other object. Does no I/O.
    fn footprint(&self, object: &Object) -> Vec<QuotaUse>;

    /// The command or console page that asks for a quota to be raised to `limit`. Does no I/O.
    fn quota_remedy(&self, account: &str, region: &str, code: &str, limit: u64) -> String;

    /// Who is signed in, and what stands in the way of using these permissions.
    async fn examine(&self, permissions: &[String]) -> Result<Examination>;

    /// A policy or role that grants these permissions, in the cloud's own format. Does no I/O.
    fn policy(&self, permissions: &[String]) -> String;
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Access {
    /// Those that the account may use.
    pub regions: Result<BTreeSet<String>>,
    /// What apply will do to the account itself before it can build anything there.
    pub preparations: Vec<String>,
}

impl Access {
    pub fn to(regions: Result<BTreeSet<String>>) -> Self {
        Self { regions, preparations: Vec::new() }
    }
}

/// A launch that has not been sent.
#[derive(Debug, Clone)]
pub struct CapacityQuery {
    pub region: String,
    pub zone: Option<String>,
    pub instance_type: String,
    pub purchase: crate::Purchase,
    pub nodes: u32,
}

/// By instance type. A type that is left out is one that the cloud cannot be asked about.
pub type Offerings = BTreeMap<String, Offered>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Offered {
    InRegion,
    InZones(BTreeSet<String>),
    Nowhere,
}

impl Offered {
    pub fn in_zones(zones: BTreeSet<String>) -> Self {
        if zones.is_empty() { Self::Nowhere } else { Self::InZones(zones) }
    }
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Examination {
    /// The user, role or service account, if the cloud says.
    pub principal: Option<String>,
    pub services_off: Vec<ServiceOff>,
    /// The permissions that the principal lacks, or why the cloud would not say.
    pub missing: Result<Vec<String>>,
    /// Those that the cloud cannot be asked about, because they are granted for one resource.
    pub unchecked: Vec<String>,
    /// The commands that give the principal the policy in the file `gpuform-policy.json`.
    pub grant: String,
}

impl Examination {
    pub fn new(
        principal: Option<String>,
        services_off: Vec<ServiceOff>,
        missing: Result<Vec<String>>,
        grant: String,
    ) -> Self {
        Self { principal, services_off, missing, unchecked: Vec::new(), grant }
    }
}

/// An API that is disabled, or a resource provider that is not registered.
#[derive(Debug, Clone)]
pub struct ServiceOff {
    pub name: String,
    /// The command that turns it on.
    pub remedy: String,
    /// The permissions that cannot be used until then all start with this.
    pub prefix: String,
    /// The permission with which apply turns the service on. None if the user has to turn it on.
    pub self_service: Option<String>,
}
