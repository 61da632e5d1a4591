//! From buckets, file systems, grants and replications to Google Cloud's objects.
//!
//! Google's services take their addresses from the third quarter of a network's range.

use gpuform_api::storage::{
    BucketSpec, BucketUrl, Copier, FilesystemSpec, FilesystemType, ReplicationSpec, Trust,
};
use gpuform_api::{Error, GLOBAL, GroupSpec, Input, Name, ObjectId, Result, Setup, Translation};

use super::grant::{self, Agent, Target, binding_for};
use super::{Instance, Spec, account, identity_pool, service_access};

const TOKEN_CREATOR: &str = "roles/iam.serviceAccountTokenCreator";
const SOURCE_ROLES: [&str; 2] = [grant::OBJECT_VIEWER, "roles/storage.legacyBucketReader"];
const SINK_ROLES: [&str; 2] = [grant::OBJECT_VIEWER, "roles/storage.legacyBucketWriter"];

fn check_key(key: Option<&String>) -> Result<()> {
    if key.is_none_or(|key| key.starts_with("projects/") && key.contains("/cryptoKeys/")) {
        Ok(())
    } else {
        Err(Error::invalid("`encryption_key` must be a key's name, as projects/…/cryptoKeys/…"))
    }
}

pub fn bucket(setup: &Setup, spec: &BucketSpec) -> Result<Translation> {
    check_key(spec.encryption_key.as_ref())?;
    let bucket = Spec::Bucket {
        url: spec.url.clone(),
        versioning: spec.versioning,
        encryption_key: spec.encryption_key.clone().unwrap_or_default(),
        private: true,
    };
    let mut out = Translation::default();
    out.add(setup.object(&spec.region, &spec.name, &bucket));
    Ok(out)
}

pub fn filesystem(setup: &Setup, spec: &FilesystemSpec) -> Result<Translation> {
    check_key(spec.encryption_key.as_ref())?;
    let region = &spec.network.region;
    let network: Input = match &spec.network.existing {
        Some(existing) => existing.id.as_str().into(),
        None => setup.id(GLOBAL, "network", &spec.network.name).cloud_id(),
    };
    let mut out = Translation::default();
    let mut first = Vec::new();
    if !spec.is_imported {
        first = service_access(setup, spec, &network, &mut out)?;
    }
    // So the subnetwork is deleted last. Without it, a plan with no state cannot tell the network's range.
    if spec.network.existing.is_none() {
        first.push(setup.id(region, "subnetwork", &spec.network.name));
    }
    let instance = Instance {
        tier: spec.tier.clone(),
        size_gb: spec.size_gb,
        zone: spec.zone.clone(),
        network: (!spec.is_imported).then_some(network),
        encryption_key: spec.encryption_key.clone(),
    };
    let instance = match spec.filesystem_type {
        FilesystemType::Lustre => Spec::Lustre(instance),
        FilesystemType::Nfs => Spec::Nfs(instance),
    };
    let filesystem = out.add(setup.object(region, &spec.name, &instance));
    filesystem.after.extend(first);
    let filesystem = filesystem.id();

    if let Some(url) = &spec.bucket {
        // Google makes the service's agent along with a project's first instance.
        let target = Target::Bucket(url.name().to_owned());
        let access = add_grant(
            setup,
            &mut out,
            &spec.name.with("lustre"),
            Who::Agent(Agent::Lustre),
            grant::OBJECT_USER,
            target,
        );
        let access = access.after(&filesystem).id();
        let link = Spec::BucketLink { filesystem: filesystem.cloud_id(), bucket: url.to_string() };
        out.add(setup.object(region, spec.name.with("bucket"), &link)).after(&access);
    }
    Ok(out)
}

/// The range and connection that all of a network's file systems share, and the rule by which this
/// one's servers call its clients back.
fn service_access(
    setup: &Setup,
    spec: &FilesystemSpec,
    network: &Input,
    out: &mut Translation,
) -> Result<Vec<ObjectId>> {
    let (longest_prefix, ports): (u8, &[&str]) = match spec.filesystem_type {
        FilesystemType::Lustre => (23, &["tcp:988", "tcp:6988"]),
        // The lock manager of NFS version 3 calls back on ports that the client's kernel chooses.
        FilesystemType::Nfs => (24, &["tcp"]),
    };
    let mut cidr = None;
    if spec.network.existing.is_none() {
        let range = spec.network.slot(2, 2)?;
        if range.prefix_len() > longest_prefix {
            return Err(Error::invalid(format!(
                "its servers need a /{longest_prefix}, which is more than a quarter of {}",
                spec.network.cidr
            )));
        }
        cidr = Some(range.to_string());
    }
    let shared = spec.network.name.with("services");
    let range = out
        .add(setup.object(GLOBAL, &shared, &Spec::ServiceRange { network: network.clone(), cidr }))
        .id();
    let connection = Spec::ServiceConnection { network: network.clone(), range: range.cloud_id() };
    let connection = out.add(setup.object(GLOBAL, &shared, &connection)).id();
    let rule = Spec::Firewall {
        network: network.clone(),
        from: vec![range.output(service_access::CIDR)],
        allow: ports.iter().map(|&port| port.to_owned()).collect(),
        targets: Vec::new(),
        disabled: false,
    };
    let rule = out.add(setup.object(GLOBAL, spec.name.with("storage"), &rule)).id();
    Ok(vec![connection, rule])
}

enum Who<'a> {
    /// A service account or an identity pool.
    Object(&'a ObjectId),
    Agent(Agent),
}

fn add_grant<'o>(
    setup: &Setup,
    out: &'o mut Translation,
    owner: &str,
    who: Who,
    role: &str,
    target: Target,
) -> &'o mut gpuform_api::Object {
    let name = format!("{owner}-{}-{target}", role.rsplit('.').next().unwrap_or(role));
    let (member, agent) = match who {
        Who::Object(object) => (Some(object.output(grant::MEMBER)), None),
        Who::Agent(agent) => (None, Some(agent)),
    };
    let spec = Spec::Grant { member, agent, role: Some(role.to_owned()), on: Some(target) };
    out.add(setup.object(GLOBAL, name, &spec))
}

/// Checks a group's grants, and adds its own account if it has one. Returns that, and the grants that
/// the nodes should wait for.
pub fn node_identity(
    setup: &Setup,
    out: &mut Translation,
    group: &GroupSpec,
    root: Option<&ObjectId>,
) -> Result<(Option<Input>, Vec<ObjectId>)> {
    let mut bindings = group.grants.iter().map(binding_for).collect::<Result<Vec<_>>>()?;
    if !group.has_own_identity {
        return Ok((None, Vec::new()));
    }
    // Two versions of one secret need one binding.
    bindings.dedup_by_key(|(role, target)| (*role, target.to_string()));
    let name = group.name.with(account::OF_NODES);
    let account = out.add(setup.object(GLOBAL, &name, &Spec::ServiceAccount {}));
    account.after.extend(root.cloned());
    let account = account.id();
    let mut grants = Vec::new();
    for (role, target) in bindings {
        grants.push(add_grant(setup, out, &name, Who::Object(&account), role, target).id());
    }
    Ok((Some(account.cloud_id()), grants))
}

fn job_account(setup: &Setup, name: &Name) -> ObjectId {
    setup.id(GLOBAL, "service_account", name.with(account::OF_JOB))
}

/// Each job runs as an account of its own, which the service's agent may act as. So no right of the
/// agent's, which every job in the project shares, is ever given or taken away.
pub fn copier(setup: &Setup, spec: &ReplicationSpec, out: &mut Translation) -> Copier {
    let account = job_account(setup, &spec.name);
    out.add(setup.object(GLOBAL, &account.name, &Spec::ServiceAccount {}));
    let itself = || Target::Account(account.name.clone());
    let delegate = spec.name.with("agent");
    add_grant(setup, out, &delegate, Who::Agent(Agent::Transfer), TOKEN_CREATOR, itself())
        .after(&account);

    let mut needs: Vec<(&str, Target)> = Vec::new();
    needs.extend(SINK_ROLES.map(|role| (role, Target::Bucket(spec.to.url.name().to_owned()))));
    match &spec.from.url {
        BucketUrl::Gcs(name) => {
            needs.extend(SOURCE_ROLES.map(|role| (role, Target::Bucket(name.clone()))))
        }
        // The job asks for the token that it shows Azure in its own name.
        BucketUrl::Blob { .. } => needs.push((TOKEN_CREATOR, itself())),
        BucketUrl::S3(_) => {}
    }
    for (role, target) in needs {
        add_grant(setup, out, &account.name, Who::Object(&account), role, target);
    }
    Copier {
        issuer: "https://accounts.google.com".into(),
        subject: account.output(account::SUBJECT),
    }
}

pub fn trust(
    setup: &Setup,
    spec: &ReplicationSpec,
    copier: &Copier,
    out: &mut Translation,
) -> Trust {
    let name = spec.name.with("read");
    let pool =
        Spec::IdentityPool { issuer: copier.issuer.clone(), subject: copier.subject.clone() };
    let pool = out.add(setup.object(GLOBAL, &name, &pool)).id();
    for role in SOURCE_ROLES {
        add_grant(
            setup,
            out,
            &name,
            Who::Object(&pool),
            role,
            Target::Bucket(spec.from.url.name().to_owned()),
        );
    }
    Trust::GooglePool {
        project: pool.output(identity_pool::PROJECT),
        project_number: pool.output(identity_pool::PROJECT_NUMBER),
        pool: name,
        provider: identity_pool::PROVIDER.to_owned(),
    }
}

pub fn job(setup: &Setup, spec: &ReplicationSpec, trust: Option<Trust>, out: &mut Translation) {
    let earlier: Vec<ObjectId> = out.objects.iter().map(|object| object.id()).collect();
    let job = Spec::Replication {
        from: Some(spec.from.url.clone()),
        to: Some(spec.to.url.clone()),
        account: Some(job_account(setup, &spec.name).cloud_id()),
        trust: trust.map(Box::new),
        every_seconds: spec.every_seconds,
        delete: spec.delete,
    };
    out.add(setup.object(GLOBAL, &spec.name, &job)).after.extend(earlier);
}
