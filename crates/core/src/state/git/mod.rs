//! State on a branch of a git remote, laid out as it is in a work tree.
//!
//! A run reads its workspace into memory, and pushes one commit when it ends. If it never gets that
//! far, the next run goes on from its last [`Checkpoint`].

mod backend;
mod checkpoint;
mod lock_branch;
mod repository;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use gpuform_lang::config::backend::GitBackend;
use gpuform_lang::diagnostic::{Diagnostic, Result};

use self::checkpoint::Checkpoint;
use self::lock_branch::LockBranch;
use self::repository::Repository;
pub use self::repository::Tree;
use super::LockWait;
use super::files::STATE_FOLDER;
use super::lease::{HeldLease, Lease};

pub struct Branch {
    repository: Repository,
    settings: GitBackend,
}

/// One workspace of a branch.
pub struct Checkout {
    branch: Branch,
    workspace: String,
    /// Both by path within the workspace's folder.
    pushed: RefCell<Tree>,
    files: RefCell<Tree>,
    checkpoint: Checkpoint,
    lease: Option<Lease<LockBranch>>,
}

impl Branch {
    pub async fn open(settings: &GitBackend) -> Result<Self> {
        Ok(Self {
            repository: Repository::open(&settings.remote).await?,
            settings: settings.clone(),
        })
    }

    fn reference(&self) -> String {
        format!("refs/heads/{}", self.settings.branch)
    }

    async fn read(&self) -> Result<(Option<String>, Tree)> {
        let Some(tip) = self.repository.tip(&self.reference()).await? else {
            return Ok(Default::default());
        };
        if let Some(other) =
            self.repository.top(&tip).await?.lines().find(|name| *name != STATE_FOLDER)
        {
            return Err(Diagnostic::error(format!(
                "{self} holds {other}, and state needs a branch of its own"
            ))
            .help("give the backend another `branch`"));
        }
        let tree = self.repository.read(&tip).await?;
        Ok((Some(tip), tree))
    }

    pub async fn workspaces(&self) -> Result<BTreeSet<String>> {
        let (_, tree) = self.read().await?;
        Ok(tree.keys().filter_map(|path| Some(path.split('/').nth(1)?.to_owned())).collect())
    }

    pub(super) fn lock(&self, workspace: &str) -> LockBranch {
        let name = format!("{}-lock/{}", self.reference(), in_ref(workspace));
        LockBranch { repository: self.repository.clone(), name }
    }

    /// With `wait`, it takes the lock first.
    pub async fn check_out(self, workspace: &str, wait: Option<&LockWait>) -> Result<Checkout> {
        let mut lease = None;
        if let Some(wait) = wait {
            let who = self.repository.identity().await;
            let slot = self.lock(workspace);
            lease = Some(Lease::acquire(slot, who, self.settings.lease, wait, workspace).await?);
        }
        let reference =
            format!("refs/gpuform/checkpoint/{}/{}", self.settings.branch, in_ref(workspace));
        let checkpoint = Checkpoint::new(self.repository.clone(), reference);
        let read = async {
            let (_, mut tree) = self.read().await?;
            let pushed = take_workspace(&mut tree, workspace);
            let files = checkpoint.read(&pushed).await?.unwrap_or_else(|| pushed.clone());
            Ok::<_, Diagnostic>((pushed, files))
        };
        let read = read.await;
        if let (Err(_), Some(lease)) = (&read, &lease) {
            lease.release().await?;
        }
        let (pushed, files) = read?;
        Ok(Checkout {
            branch: self,
            workspace: workspace.to_owned(),
            pushed: pushed.into(),
            files: files.into(),
            checkpoint,
            lease,
        })
    }
}

/// A ref's name cannot have `..` in it, or end in `.lock`.
fn in_ref(workspace: &str) -> String {
    workspace.replace('.', "%2E")
}

impl std::fmt::Display for Branch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "branch {} of {}", self.settings.branch, self.repository.remote())
    }
}

fn take_workspace(tree: &mut Tree, workspace: &str) -> Tree {
    let folder = format!("{STATE_FOLDER}/{workspace}/");
    let workspace_files = tree.extract_if(.., |path, _| path.starts_with(&folder));
    workspace_files.map(|(path, text)| (path[folder.len()..].to_owned(), text)).collect()
}

impl Checkout {
    /// Commits whatever has changed. `describe` is given the files before and after.
    async fn push(&self, describe: impl Fn(&Tree, &Tree) -> String) -> Result<()> {
        self.commit(describe).await?;
        // One that is left behind does no harm: it no longer follows from what is published.
        if self.lease.as_ref().is_some_and(|lease| lease.check().is_ok())
            && let Err(error) = self.checkpoint.remove().await
        {
            tracing::debug!(%error, "cannot remove the checkpoint");
        }
        Ok(())
    }

    async fn commit(&self, describe: impl Fn(&Tree, &Tree) -> String) -> Result<()> {
        const ATTEMPTS: u32 = 6;
        let before = self.pushed.borrow().clone();
        let after = self.files.borrow().clone();
        if before == after {
            return Ok(());
        }
        let Some(lease) = &self.lease else { return Ok(()) };
        let repository = &self.branch.repository;
        let head = repository.head().await.map(|head| format!("\nChecked out: {head}\n"));
        let who = repository.identity().await;
        let message = describe(&before, &after) + &head.unwrap_or_default();
        let mut result = Ok(());
        // Other workspaces share the branch, and may move it in between.
        for attempt in 0..ATTEMPTS {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=300) * u64::from(attempt)))
                .await;
            let push = async {
                lease.renew().await?;
                let (tip, mut tree) = self.branch.read().await?;
                match take_workspace(&mut tree, &self.workspace) {
                    now if now == after => return Ok(true),
                    now if now != before => return Ok(false),
                    _ => {}
                }
                let path = |name| format!("{STATE_FOLDER}/{}/{name}", self.workspace);
                tree.extend(after.iter().map(|(name, text)| (path(name), text.clone())));
                let commit = repository.commit(tip.as_deref(), &who, &message, &tree).await?;
                repository
                    .swap(&self.branch.reference(), tip.as_deref(), Some(&commit))
                    .await
                    .map(|()| true)
            };
            result = match push.await {
                Ok(true) => {
                    self.pushed.replace(after);
                    return Ok(());
                }
                Ok(false) => {
                    return Err(Diagnostic::error(format!(
                        "{} was changed by someone who did not hold the lock",
                        self.branch
                    )));
                }
                Err(error) if lease.check().is_err() => return Err(error),
                Err(error) => Err(error),
            };
        }
        result
    }
}
