//! What every place that keeps state must do. `tests/backends.rs` holds each to the same contract.

use std::path::PathBuf;

use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::git::Tree;
use super::lease::HeldLease;

/// The files of one workspace, by their paths within its folder. It displays as its location.
#[async_trait::async_trait(?Send)]
pub trait Backend: std::fmt::Display {
    /// The JSON files, with all that this run has written, and all that an earlier run that did not
    /// end had checkpointed.
    fn files(&self) -> Result<Tree>;

    /// The JSON files as the last run that ended left them.
    fn published_files(&self) -> Result<Tree>;

    /// How a message names one of the files.
    fn display_path(&self, name: &str) -> PathBuf;

    /// Writes a file or, with no text, removes it. A crash may lose the change until the next
    /// checkpoint.
    fn put(&self, name: &str, text: Option<String>) -> Result<()>;

    /// Removes the whole workspace.
    fn clear(&self) -> Result<()>;

    /// Fails if a write would. A repair or a deletion makes its call before it has anything to write.
    fn check_disk_space(&self) -> Result<()>;

    /// None if this run only reads, or if the backend's lock ends with the process.
    fn lease(&self) -> Option<&dyn HeldLease>;

    /// Fails if the lock is known to have been lost. It makes no network call.
    fn check_held(&self) -> Result<()> {
        self.lease().map_or(Ok(()), HeldLease::check)
    }

    /// As [`Self::check_held`], after asking whoever keeps the lock.
    async fn confirm_held(&self) -> Result<()> {
        match self.lease() {
            Some(lease) => lease.renew().await.or_else(|_| lease.check()),
            None => Ok(()),
        }
    }

    /// Returns only if the lock is lost.
    async fn until_lost(&self) -> Diagnostic {
        match self.lease() {
            Some(lease) => lease.until_lost().await,
            None => std::future::pending().await,
        }
    }

    /// Once this returns, the next run on any machine that shares the backend starts from what has
    /// been written, even if this run crashes.
    async fn checkpoint(&self) -> Result<()>;

    /// Ends a run's writing. `command` is for the backend's history, if it keeps one.
    async fn publish(&self, command: &str) -> Result<()>;

    /// Who last published this workspace, when and with what command, if the backend knows.
    async fn last_change(&self) -> Option<String>;

    async fn release(&self) -> Result<()> {
        match self.lease() {
            Some(lease) => lease.release().await,
            None => Ok(()),
        }
    }
}
