//! State in files beside the configuration. Each write is on disk at once, and the system holds the
//! lock for as long as the process lives.

use std::fs;
use std::path::PathBuf;

use gpuform_lang::config::source_files;
use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::backend::Backend;
use super::files::{INPUTS, OUTPUTS, UNFINISHED, damaged, remove, write_atomically};
use super::git::Tree;
use super::lease::HeldLease;

pub struct WorkTree {
    pub folder: PathBuf,
}

impl WorkTree {
    /// With the lock held, a file that is half written is one that a crash left.
    pub fn remove_unfinished(&self) {
        for entry in walkdir::WalkDir::new(&self.folder).into_iter().flatten() {
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl std::fmt::Display for WorkTree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.display().fmt(f)
    }
}

#[async_trait::async_trait(?Send)]
impl Backend for WorkTree {
    fn files(&self) -> Result<Tree> {
        let mut files = Tree::new();
        for prefix in ["", INPUTS, OUTPUTS] {
            let folder = self.folder.join(prefix);
            if folder.try_exists().is_ok_and(|exists| !exists) {
                continue;
            }
            for path in source_files(&folder, ".json")? {
                let text = fs::read_to_string(&path).map_err(|error| damaged(&path, &error))?;
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                files.insert(format!("{prefix}{name}"), text);
            }
        }
        Ok(files)
    }

    fn published_files(&self) -> Result<Tree> {
        self.files()
    }

    fn display_path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn put(&self, name: &str, text: Option<String>) -> Result<()> {
        match text {
            Some(text) => write_atomically(&self.folder.join(name), text),
            None => remove(&self.folder.join(name)),
        }
    }

    fn clear(&self) -> Result<()> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Diagnostic::io("remove", &self.folder, &error))
            }
            _ => Ok(()),
        }
    }

    fn check_disk_space(&self) -> Result<()> {
        self.put(UNFINISHED, Some(" ".repeat(4096)))?;
        self.put(UNFINISHED, None)
    }

    fn lease(&self) -> Option<&dyn HeldLease> {
        None
    }

    async fn checkpoint(&self) -> Result<()> {
        Ok(())
    }

    async fn publish(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn last_change(&self) -> Option<String> {
        None
    }
}
