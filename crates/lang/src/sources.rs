//! Where the files of a configuration come from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::diagnostic::{Diagnostic, Result};

/// An editor's buffers, a cache of modules or a test's strings can stand in for the disk.
pub trait Sources {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>>;

    /// The paths of the files that are directly in a folder, in any order.
    fn files_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;

    /// A path that is the same however the folder was named.
    fn canonical(&self, folder: &Path) -> io::Result<PathBuf>;

    /// The folder that has the files of a git repository, at a ref or at its default branch.
    fn repository(&self, url: &str, _reference: Option<&str>) -> Result<PathBuf> {
        Err(Diagnostic::error(format!("{url} is not fetched by this command")))
    }
}

pub struct Disk;

impl Sources for Disk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(path)?))
    }

    fn files_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in folder.read_dir()? {
            let path = entry?.path();
            if !path.is_dir() {
                paths.push(path);
            }
        }
        Ok(paths)
    }

    fn canonical(&self, folder: &Path) -> io::Result<PathBuf> {
        folder.canonicalize()
    }
}
