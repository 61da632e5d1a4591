//! A checked-out workspace as a [`Backend`].

use std::path::{Path, PathBuf};

use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::{Checkout, Tree};
use crate::state::backend::Backend;
use crate::state::lease::HeldLease;
use crate::state::{STATE_FOLDER, history};

fn only_json(files: &Tree) -> Tree {
    let mut files = files.clone();
    files.retain(|name, _| name.ends_with(".json"));
    files
}

impl std::fmt::Display for Checkout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.branch.fmt(f)
    }
}

#[async_trait::async_trait(?Send)]
impl Backend for Checkout {
    fn files(&self) -> Result<Tree> {
        Ok(only_json(&self.files.borrow()))
    }

    fn published_files(&self) -> Result<Tree> {
        Ok(only_json(&self.pushed.borrow()))
    }

    fn display_path(&self, name: &str) -> PathBuf {
        let path = Path::new(STATE_FOLDER).join(&self.workspace).join(name);
        format!("{} on {self}", path.display()).into()
    }

    fn put(&self, name: &str, text: Option<String>) -> Result<()> {
        let mut files = self.files.borrow_mut();
        match text {
            Some(text) => files.insert(name.to_owned(), text),
            None => files.remove(name),
        };
        Ok(())
    }

    fn clear(&self) -> Result<()> {
        self.files.borrow_mut().clear();
        Ok(())
    }

    /// Writes go to memory until the next checkpoint.
    fn check_disk_space(&self) -> Result<()> {
        Ok(())
    }

    fn lease(&self) -> Option<&dyn HeldLease> {
        Some(self.lease.as_ref()?)
    }

    async fn checkpoint(&self) -> Result<()> {
        let Some(lease) = &self.lease else { return Ok(()) };
        lease.check()?;
        let published = self.pushed.borrow().clone();
        let files = self.files.borrow().clone();
        self.checkpoint.write(&published, files).await
    }

    async fn publish(&self, command: &str) -> Result<()> {
        let describe =
            |before: &Tree, after: &Tree| history::message(command, &self.workspace, before, after);
        self.push(describe).await.map_err(|error| {
            Diagnostic::error(format!("state has not been saved: {}", error.summary))
                .help("run the command again; an apply adopts whatever this one built")
        })
    }

    async fn last_change(&self) -> Option<String> {
        let repository = &self.branch.repository;
        let tip = repository.tip(&self.branch.reference()).await.ok()??;
        repository.last_change(&tip, &format!("{STATE_FOLDER}/{}", self.workspace)).await
    }
}
