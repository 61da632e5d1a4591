//! One workspace of a bucket's folder as a [`Backend`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::{StreamExt, stream};
use gpuform_lang::diagnostic::{Diagnostic, Result};
use object_store::path::Path;

use super::objects::{Objects, Versioned, Written};
use super::{Folder, LockObject, location};
use crate::state::LockWait;
use crate::state::backend::Backend;
use crate::state::git::Tree;
use crate::state::lease::{HeldLease, Lease, identity_from_environment};
use crate::state::store::PLACEHOLDER;

const READS_AT_ONCE: usize = 32;

pub struct BucketWorkspace {
    objects: Objects,
    path: Path,
    /// As they are in the bucket, by their paths within the workspace.
    files: RefCell<BTreeMap<String, Versioned>>,
    lease: Option<Lease<LockObject>>,
}

impl BucketWorkspace {
    /// With `wait`, it takes the lock first.
    pub async fn open(folder: &Folder, name: &str, wait: Option<&LockWait>) -> Result<Self> {
        let mut workspace = Self {
            objects: folder.objects.clone(),
            path: location::path(&format!("{}/{name}", folder.path))?,
            files: RefCell::default(),
            lease: None,
        };
        let mut checked = Ok(());
        if let Some(wait) = wait {
            let who = identity_from_environment();
            workspace.lease =
                Some(Lease::acquire(folder.lock(name)?, who, folder.lease, wait, name).await?);
            checked = folder.lock(name)?.check_conditions_are_kept().await;
        }
        match checked.and(workspace.read_all().await) {
            Ok(files) => {
                workspace.files = files.into();
                Ok(workspace)
            }
            Err(error) => {
                // The lock expires if this fails too.
                let _ = workspace.release().await;
                Err(error)
            }
        }
    }

    async fn read_all(&self) -> Result<BTreeMap<String, Versioned>> {
        let mut paths = self.objects.list(&self.path).await?;
        paths.retain(|path| {
            path.extension() == Some("json") || path.filename() == Some(PLACEHOLDER)
        });
        let reads = paths.iter().map(async |path| (path, self.objects.read(path).await));
        let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        let prefix = format!("{}/", self.path);
        let mut files = BTreeMap::new();
        while let Some((path, found)) = reads.next().await {
            // A run that holds the lock may have removed it since it was listed.
            if let (Some(name), Some(found)) = (path.as_ref().strip_prefix(&prefix), found?) {
                files.insert(name.to_owned(), found);
            }
        }
        Ok(files)
    }

    async fn write(&self, name: &str, text: Option<String>) -> Result<()> {
        self.check_held()?;
        let path = location::path(&format!("{}/{name}", self.path))?;
        let old = self.files.borrow().get(name).map(|file| file.version.clone());
        let Some(text) = text else {
            if old.is_some() {
                self.objects.delete(&path).await?;
                self.files.borrow_mut().remove(name);
            }
            return Ok(());
        };
        let Written::As(version) = self.objects.write(&path, old.as_ref(), &text).await? else {
            let summary = format!("{} has been changed by someone else", self.objects.url(&path));
            return Err(Diagnostic::error(summary)
                .help("this run stops; the next apply adopts what it built"));
        };
        self.files.borrow_mut().insert(name.to_owned(), Versioned { text, version });
        Ok(())
    }
}

impl std::fmt::Display for BucketWorkspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.objects.url(&self.path))
    }
}

#[async_trait::async_trait(?Send)]
impl Backend for BucketWorkspace {
    fn files(&self) -> Result<Tree> {
        let files = self.files.borrow();
        let json = files.iter().filter(|(name, _)| name.ends_with(".json"));
        Ok(json.map(|(name, file)| (name.clone(), file.text.clone())).collect())
    }

    fn published_files(&self) -> Result<Tree> {
        self.files()
    }

    fn display_path(&self, name: &str) -> PathBuf {
        format!("{self}/{name}").into()
    }

    /// Blocks the whole apply until the write is durable, so that no cloud call starts before state
    /// has recorded it.
    fn put(&self, name: &str, text: Option<String>) -> Result<()> {
        let runtime = tokio::runtime::Handle::current();
        tokio::task::block_in_place(|| runtime.block_on(self.write(name, text)))
    }

    fn clear(&self) -> Result<()> {
        // Whatever else is in the folder is someone else's.
        for name in self.files()?.keys() {
            self.put(name, None)?;
        }
        self.put(PLACEHOLDER, None)
    }

    /// Taking the lock has shown that the bucket can be written.
    fn check_disk_space(&self) -> Result<()> {
        Ok(())
    }

    fn lease(&self) -> Option<&dyn HeldLease> {
        Some(self.lease.as_ref()?)
    }

    async fn checkpoint(&self) -> Result<()> {
        self.check_held()
    }

    async fn publish(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn last_change(&self) -> Option<String> {
        None
    }
}
