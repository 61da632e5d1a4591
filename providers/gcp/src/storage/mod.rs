//! Cloud Storage, Managed Lustre, Filestore, Storage Transfer, and the access that each is given.

mod account;
pub mod api;
mod bucket;
mod filesystem;
mod grant;
mod identity_pool;
mod link;
mod service_access;
mod transfer;
pub mod translate;

use gpuform_api::Purpose::Occasional;
use gpuform_api::storage::{
    BucketSpec, BucketUrl, Copier, FilesystemSpec, FilesystemType, Grant, ReplicationSpec, Storage,
    StorageLookup, Trust,
};
use gpuform_api::{
    Error, GLOBAL, Input, Kind, Listing, Name, Observed, Operation, Progress, Result, Scope,
    Translation,
};
use serde::{Deserialize, Serialize};

pub use self::api::{Following, poll};
use crate::Gcp;
use crate::clients::Clients;
use crate::read::Reader;

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Spec {
    /// With no `encryption_key`, which is the empty text, Google uses a key of its own.
    Bucket {
        url: BucketUrl,
        versioning: bool,
        encryption_key: String,
        private: bool,
    },
    Lustre(Instance),
    Nfs(Instance),
    /// Google keeps no link, so the file system's description says which bucket it has imported.
    BucketLink {
        filesystem: Input,
        bucket: String,
    },
    /// The addresses that Google's services take in a network. With no `cidr`, Google chooses them.
    ServiceRange {
        network: Input,
        cidr: Option<String>,
    },
    /// The range's place in the one connection that a network has to Google's services.
    ServiceConnection {
        network: Input,
        range: Input,
    },
    /// As the rule of a network has it, but for a range that may not be known yet.
    Firewall {
        network: Input,
        from: Vec<Input>,
        allow: Vec<String>,
        targets: Vec<String>,
        disabled: bool,
    },
    ServiceAccount {},
    /// One member's role on one resource. Only `member` is read back.
    Grant {
        member: Option<Input>,
        agent: Option<grant::Agent>,
        role: Option<String>,
        on: Option<grant::Target>,
    },
    /// A workload identity pool, with a provider that takes one subject's tokens.
    IdentityPool {
        issuer: Input,
        subject: Input,
    },
    /// Only the schedule and `delete` are read back.
    Replication {
        from: Option<BucketUrl>,
        to: Option<BucketUrl>,
        account: Option<Input>,
        trust: Option<Box<Trust>>,
        every_seconds: u32,
        delete: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Instance {
    pub tier: String,
    pub size_gb: u32,
    pub zone: Option<String>,
    /// It counts only at creation, and so is not read back.
    pub network: Option<Input>,
    pub encryption_key: Option<String>,
}

const BUCKETS: &str = "buckets";
const LUSTRE: &str = "Managed Lustre instances";
const NFS: &str = "Filestore instances";
const SERVICE_ACCESS: &str = "private service connections";
const ACCOUNTS: &str = "the service accounts of pools and jobs";
const GRANTS: &str = "IAM policies";
const POOLS: &str = "workload identity pools";
const JOBS: &str = "transfer jobs";

pub fn listings() -> Vec<Listing> {
    let bucket =
        Kind::tagged(BucketSpec::KIND).in_place(&["versioning", "encryption_key", "private"]);
    let filesystem = |name| Kind::tagged(name).in_place(&["size_gb"]).deadline(120);
    let job = Kind::new(ReplicationSpec::KIND).in_place(&["delete"]).deadline(15);
    vec![
        Listing::global(BUCKETS, Occasional, [bucket.deadline(120)]),
        Listing::global(
            LUSTRE,
            Occasional,
            [filesystem("lustre"), Kind::new("bucket_link").deadline(12 * 60)],
        ),
        Listing::global(NFS, Occasional, [filesystem("nfs")]),
        Listing::global(
            SERVICE_ACCESS,
            Occasional,
            [Kind::new("service_range"), Kind::new("service_connection").deadline(20)],
        ),
        Listing::global(ACCOUNTS, Occasional, [Kind::new("service_account")]),
        Listing::global(GRANTS, Occasional, [Kind::new("grant").found_by_id()]),
        Listing::global(
            POOLS,
            Occasional,
            [Kind::new("identity_pool").in_place(&["issuer", "subject"])],
        ),
        Listing::global(JOBS, Occasional, [job]),
    ]
}

/// None for a listing that is not of storage.
pub async fn list(reader: &Reader<'_>) -> Option<Result<Vec<Observed>>> {
    Some(match reader.scope.listing.as_str() {
        BUCKETS => bucket::list(reader).await,
        LUSTRE => filesystem::list(reader, FilesystemType::Lustre).await,
        NFS => filesystem::list(reader, FilesystemType::Nfs).await,
        SERVICE_ACCESS => service_access::list(reader).await,
        ACCOUNTS => account::list(reader).await,
        GRANTS => grant::list(reader).await,
        POOLS => identity_pool::list(reader).await,
        JOBS => transfer::list(reader).await,
        _ => return None,
    })
}

/// None for an object that is not of storage.
pub async fn perform(clients: &Clients, operation: &Operation) -> Option<Result<Progress>> {
    Some(match operation.target().kind.as_str() {
        BucketSpec::KIND => bucket::perform(clients, operation).await,
        "lustre" => filesystem::perform(clients, FilesystemType::Lustre, operation).await,
        "nfs" => filesystem::perform(clients, FilesystemType::Nfs, operation).await,
        "bucket_link" => link::perform(clients, operation).await,
        "service_range" | "service_connection" => service_access::perform(clients, operation).await,
        "service_account" => account::perform(clients, operation).await,
        "grant" => grant::perform(clients, operation).await,
        "identity_pool" => identity_pool::perform(clients, operation).await,
        ReplicationSpec::KIND => transfer::perform(clients, operation).await,
        _ => return None,
    })
}

fn unsupported(operation: &Operation) -> Error {
    crate::write::unsupported(operation.verb(), &operation.target().kind)
}

#[async_trait::async_trait]
impl Storage for Gcp {
    fn bucket_url(&self, stem: &Name, name: Option<&str>) -> Result<BucketUrl> {
        let name = name.map_or(stem.to_string(), str::to_owned);
        format!("gs://{}", name.trim_start_matches("gs://")).parse().map_err(Error::invalid)
    }

    fn bucket(&self, spec: &BucketSpec) -> Result<Translation> {
        translate::bucket(&self.setup, spec)
    }

    fn filesystem(&self, spec: &FilesystemSpec) -> Result<Translation> {
        translate::filesystem(&self.setup, spec)
    }

    fn permission(&self, grant: &Grant) -> String {
        match grant::binding_for(grant) {
            Ok((role, target)) => format!("{role} on {target}"),
            Err(error) => error.message,
        }
    }

    fn copier(&self, spec: &ReplicationSpec, out: &mut Translation) -> Result<Copier> {
        Ok(translate::copier(&self.setup, spec, out))
    }

    fn trust(
        &self,
        spec: &ReplicationSpec,
        copier: &Copier,
        out: &mut Translation,
    ) -> Result<Trust> {
        Ok(translate::trust(&self.setup, spec, copier, out))
    }

    fn job(
        &self,
        spec: &ReplicationSpec,
        trust: Option<Trust>,
        out: &mut Translation,
    ) -> Result<()> {
        translate::job(&self.setup, spec, trust, out);
        Ok(())
    }

    async fn find(&self, lookup: &StorageLookup) -> Result<Option<Observed>> {
        let scope = Scope::none(GLOBAL);
        let reader = self.reader(&scope).await?;
        match lookup {
            StorageLookup::Bucket(url) => bucket::find(&reader, url).await,
            StorageLookup::Filesystem { id, .. } => filesystem::find(&reader, id).await,
        }
    }

    async fn export(&self, object: &Observed) -> Result<Progress> {
        link::export(self.clients().await?, object).await
    }
}
