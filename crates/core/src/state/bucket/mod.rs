//! State in a folder of S3, Azure Blob Storage or Google Cloud Storage.
//!
//! The folder has one folder for each workspace, laid out as in a work tree, and `.locks`. Every
//! write is conditional on the version that this run last saw.

mod location;
mod objects;
mod workspace;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use object_store::path::Path;
use object_store::{ObjectStoreExt, UpdateVersion};

pub use self::location::{BucketService, Location};
pub use self::objects::Objects;
use self::objects::Written;
pub(super) use self::workspace::BucketWorkspace;
use super::lease::{Claim, LockSlot};

/// No workspace's name starts with a dot.
const LOCKS: &str = ".locks";

#[derive(Clone)]
pub struct Folder {
    location: Location,
    objects: Objects,
    path: Path,
    pub lease: Duration,
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.objects.url(&self.path))
    }
}

impl Folder {
    /// Calls no cloud.
    pub fn new(location: Location, lease: Duration) -> Result<Self> {
        Ok(Self { objects: location.connect()?, path: location.own_folder()?, location, lease })
    }

    pub fn backend(&self) -> &'static str {
        self.location.service.backend
    }

    pub async fn workspaces(&self) -> Result<BTreeSet<String>> {
        let listed = self.objects.store.list_with_delimiter(Some(&self.path)).await;
        let folders = listed.map_err(|error| self.objects.failure("list", &self.path, &error))?;
        let names = folders.common_prefixes.iter().filter_map(Path::filename);
        Ok(names.filter(|name| *name != LOCKS).map(str::to_owned).collect())
    }

    pub(super) fn lock(&self, workspace: &str) -> Result<LockObject> {
        let path = location::path(&format!("{}/{LOCKS}/{workspace}", self.path))?;
        Ok(LockObject { objects: self.objects.clone(), path })
    }

    /// People copy their Terraform block, and Terraform's state must never be near gpuform's.
    pub async fn check_not_terraforms(&self) -> Result<()> {
        let (inside, at_key, of_workspace) = tokio::join!(
            self.objects.list(&self.path),
            self.objects.store.head(&self.path),
            self.terraform_workspace()
        );
        let mut inside = inside?.into_iter();
        // Some servers keep an empty object for a folder.
        let at_key = at_key.ok().filter(|found| found.size > 0).map(|found| found.location);
        let found =
            at_key.or(inside.find(|path| path.extension() == Some("tfstate"))).or(of_workspace);
        let Some(path) = found else { return Ok(()) };
        let argument = self.location.folder_argument();
        Err(Diagnostic::error(format!(
            "{} looks like Terraform's state, so gpuform keeps none at {self}",
            self.objects.url(&path)
        ))
        .at(self.location.span())
        .help(format!(
            "give `{argument}` a folder of gpuform's own, such as \"gpuform/fleet\"; to read \
             Terraform's outputs, use a `terraform_remote_state` data source"
        )))
    }

    /// The state of a workspace other than the default, which Terraform keeps outside the key. A role
    /// that is confined to the folder cannot look there, and cannot harm that state either.
    async fn terraform_workspace(&self) -> Option<Path> {
        let pattern = self.location.terraform_key("*");
        let (before, after) = pattern.split_once('*')?;
        let is_match =
            |path: &Path| path.as_ref().starts_with(before) && path.as_ref().ends_with(after);
        let parent =
            location::path(before.rsplit_once('/').map_or("", |(parent, _)| parent)).ok()?;
        // S3 has the workspace's name in a folder above the key, so the listing has to be recursive.
        if after.contains('/') {
            let mut listed = self.objects.store.list(Some(&parent)).take(1000);
            while let Some(Ok(found)) = listed.next().await {
                if is_match(&found.location) {
                    return Some(found.location);
                }
            }
            return None;
        }
        let listed = self.objects.store.list_with_delimiter(Some(&parent)).await.ok()?;
        listed.objects.into_iter().map(|found| found.location).find(is_match)
    }
}

/// A workspace's lock. No store deletes on a condition, so a lock that is given up holds `null`.
pub(super) struct LockObject {
    objects: Objects,
    path: Path,
}

const VACANT: &str = "null";

impl LockObject {
    /// Call this while holding the lock. It tries to create the lock again, which a correct server
    /// refuses. A server that ignores conditions accepts the write, which gives the lock up.
    async fn check_conditions_are_kept(&self) -> Result<()> {
        if self.objects.write(&self.path, None, VACANT).await? == Written::Conflict {
            return Ok(());
        }
        let summary =
            format!("the server of {} ignores conditional writes", self.objects.url(&self.path));
        Err(Diagnostic::error(summary)
            .help("state cannot be locked there; use a newer server, or git"))
    }
}

#[async_trait::async_trait]
impl LockSlot for LockObject {
    type Version = UpdateVersion;

    const RIGHTS: &str = "the rights to list, read, write and delete in that folder";

    async fn read(&self) -> Result<(Option<UpdateVersion>, Option<Claim>)> {
        let Some(found) = self.objects.read(&self.path).await? else { return Ok((None, None)) };
        let claim = serde_json::from_str(&found.text).map_err(|_| {
            Diagnostic::error(format!(
                "{} is not a lock of gpuform's",
                self.objects.url(&self.path)
            ))
        })?;
        Ok((Some(found.version), claim))
    }

    async fn write(
        &self,
        old: Option<&UpdateVersion>,
        claim: &Claim,
    ) -> Result<Option<UpdateVersion>> {
        match self.objects.write(&self.path, old, &serde_json::json!(claim).to_string()).await? {
            Written::As(version) => Ok(Some(version)),
            Written::Conflict => Ok(None),
        }
    }

    async fn vacate(&self, old: &UpdateVersion) -> Result<()> {
        match self.objects.write(&self.path, Some(old), VACANT).await? {
            Written::As(_) => Ok(()),
            Written::Conflict => Err(Diagnostic::error("the lock has changed hands")),
        }
    }
}
