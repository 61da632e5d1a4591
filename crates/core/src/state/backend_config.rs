//! The backend that a configuration names, and how a run opens it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use gpuform_lang::config::Config;
use gpuform_lang::config::backend::{BackendBlock, GitBackend};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::backend::Backend;
use super::bucket::{BucketService, BucketWorkspace, Folder, Location};
use super::files::STATE_FOLDER;
use super::git::Branch;
use super::lease::{Claim, LockSlot};
use super::work_tree::WorkTree;
use super::{Lock, LockWait, Store};

#[derive(Clone)]
pub enum BackendConfig {
    WorkTree,
    Git(GitBackend),
    Bucket(Box<Folder>),
}

impl BackendConfig {
    /// The one that the working folder's configuration names.
    pub fn configured(
        services: &'static [BucketService],
        is_sandbox: bool,
    ) -> Result<Self, Diagnostics> {
        let has_state_in_work_tree = || {
            let mut entries = walkdir::WalkDir::new(STATE_FOLDER).into_iter().flatten();
            entries.any(|entry| entry.file_type().is_file())
        };
        Ok(Self::new(Config::backend(has_state_in_work_tree)?, services, is_sandbox)?)
    }

    /// A rehearsal needs no account, so it keeps its state in the work tree in place of a real bucket.
    pub fn new(
        block: BackendBlock,
        services: &'static [BucketService],
        is_sandbox: bool,
    ) -> Result<Self> {
        match block {
            BackendBlock::Local => Ok(Self::WorkTree),
            BackendBlock::Git(settings) => Ok(Self::Git(settings)),
            BackendBlock::Bucket { settings, lease } => {
                let location = Location::new(services, &settings)?;
                if is_sandbox && !location.is_on_loopback() {
                    return Ok(Self::WorkTree);
                }
                Ok(Self::Bucket(Box::new(Folder::new(location, lease)?)))
            }
        }
    }

    /// As a `backend` block names it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::WorkTree => "local",
            Self::Git(_) => "git",
            Self::Bucket(folder) => folder.backend(),
        }
    }

    /// How long a lock lasts unless it is renewed. None if it ends with its process.
    pub fn lease(&self) -> Option<Duration> {
        match self {
            Self::WorkTree => None,
            Self::Git(settings) => Some(settings.lease),
            Self::Bucket(folder) => Some(folder.lease),
        }
    }

    /// Needs no right to write.
    pub async fn read(&self, workspace: &str) -> Result<Store> {
        self.check_usable(workspace).await?;
        Ok(Store::new(workspace, self.open(workspace, None).await?, None))
    }

    /// The caller must [release](Backend::release) it.
    pub async fn lock(&self, workspace: &str, wait: &LockWait) -> Result<Store> {
        let lock = Lock::acquire(workspace, &format!("workspace {workspace:?}"), wait).await?;
        Ok(Store::new(workspace, self.open(workspace, Some(wait)).await?, Some(lock)))
    }

    /// As [`Self::lock`], for a run that has locked this workspace in another backend already.
    pub async fn lock_too(&self, workspace: &str, wait: &LockWait) -> Result<Store> {
        Ok(Store::new(workspace, self.open(workspace, Some(wait)).await?, None))
    }

    /// With `wait`, the caller holds this folder's lock, and the backend takes its own as well.
    async fn open(&self, workspace: &str, wait: Option<&LockWait>) -> Result<Box<dyn Backend>> {
        let work_tree = WorkTree { folder: Path::new(STATE_FOLDER).join(workspace) };
        if wait.is_some() {
            work_tree.remove_unfinished();
        }
        Ok(match self {
            Self::WorkTree => Box::new(work_tree),
            Self::Git(settings) => {
                Box::new(Branch::open(settings).await?.check_out(workspace, wait).await?)
            }
            Self::Bucket(folder) => Box::new(BucketWorkspace::open(folder, workspace, wait).await?),
        })
    }

    /// State that was left behind in the work tree would look like no state at all.
    pub async fn check_usable(&self, workspace: &str) -> Result<()> {
        if !matches!(self, Self::WorkTree) && !Store::in_work_tree(workspace).is_empty()? {
            return Err(Diagnostic::error(format!(
                "{STATE_FOLDER}/{workspace} has state, and the configuration keeps state in {}",
                self.name()
            ))
            .help("move it there with `gpuform state migrate`, or delete the `backend` block"));
        }
        self.check_not_terraforms().await
    }

    pub async fn check_not_terraforms(&self) -> Result<()> {
        match self {
            Self::WorkTree | Self::Git(_) => Ok(()),
            Self::Bucket(folder) => folder.check_not_terraforms().await,
        }
    }

    pub async fn workspaces(&self) -> Result<BTreeSet<String>> {
        match self {
            Self::Git(settings) => Branch::open(settings).await?.workspaces().await,
            Self::Bucket(folder) => folder.workspaces().await,
            Self::WorkTree => {
                let entries = fs::read_dir(STATE_FOLDER).into_iter().flatten().flatten();
                let folders = entries.filter(|entry| entry.path().is_dir());
                Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
            }
        }
    }

    /// Who holds the lease on a workspace.
    pub async fn holder(&self, workspace: &str) -> Result<Option<Claim>> {
        Ok(match self {
            Self::WorkTree => None,
            Self::Git(settings) => Branch::open(settings).await?.lock(workspace).read().await?.1,
            Self::Bucket(folder) => folder.lock(workspace)?.read().await?.1,
        })
    }

    /// Does nothing unless the lease has this id.
    pub async fn unlock(&self, workspace: &str, id: &str) -> Result<()> {
        match self {
            Self::WorkTree => Ok(()),
            Self::Git(settings) => Branch::open(settings).await?.lock(workspace).remove(id).await,
            Self::Bucket(folder) => folder.lock(workspace)?.remove(id).await,
        }
    }
}
