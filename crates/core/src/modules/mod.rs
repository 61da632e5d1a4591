//! Modules from git: fetched when they are first needed, and pinned by a lock file.

mod fetch;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpuform_lang::config::Config;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::Files;
use gpuform_lang::sources::{Disk, Sources};
use serde::{Deserialize, Serialize};

use crate::resource::VOCABULARY;
use crate::state::{PRIVATE_FOLDER, sorted_json, write_atomically};

pub const LOCK_FILE: &str = "gpuform.lock";

/// The commit of each repository and ref, by `URL` or `URL?ref=REF`.
type Pins = BTreeMap<String, String>;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct LockFile {
    modules: Pins,
}

impl LockFile {
    fn read() -> Result<Self> {
        let path = Path::new(LOCK_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let damaged = |why: &dyn std::fmt::Display| {
            Diagnostic::error(format!("cannot read {LOCK_FILE}: {why}"))
                .help("restore it from git; `gpuform init -upgrade` writes it afresh, and moves every pin to today's commit")
        };
        let source = Files::default().source(path)?;
        if source.inner().contains("<<<<<<< ") {
            let error = Diagnostic::error(format!("{LOCK_FILE} has merge markers left in it"));
            return Err(error.help("finish the merge: keep one commit for each module"));
        }
        let file: Self = serde_json::from_str(source.inner()).map_err(|error| damaged(&error))?;
        // A commit becomes the name of a folder, and an argument of git's.
        let is_commit =
            |id: &str| [40, 64].contains(&id.len()) && id.chars().all(|c| c.is_ascii_hexdigit());
        match file.modules.values().find(|id| !is_commit(id)) {
            Some(id) => Err(damaged(&format!("{id:?} is not the full id of a commit"))),
            None => Ok(file),
        }
    }

    fn write(&self) -> Result<()> {
        write_atomically(Path::new(LOCK_FILE), sorted_json(self)?)
    }
}

fn pin_name(url: &str, reference: Option<&str>) -> String {
    reference.map_or_else(|| url.to_owned(), |reference| format!("{url}?ref={reference}"))
}

fn cache_folder(commit: &str) -> PathBuf {
    Path::new(PRIVATE_FOLDER).join("modules").join(commit)
}

/// The folder of a repository that is pinned and has been fetched. It starts no program.
pub fn fetched_folder(url: &str, reference: Option<&str>) -> Result<Option<PathBuf>> {
    let commit = LockFile::read()?.modules.remove(&pin_name(url, reference));
    Ok(commit.as_deref().map(cache_folder).filter(|folder| folder.is_dir()))
}

/// The disk, with the repositories that its modules come from.
pub struct WorkingFolder {
    /// Set when upgrading. It takes the place of the lock file, which is written only at the end.
    new_pins: Option<Rc<RefCell<Pins>>>,
}

impl WorkingFolder {
    pub fn files() -> Files {
        Files::new(Self { new_pins: None })
    }
}

impl Sources for WorkingFolder {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        Disk.open(path)
    }

    fn files_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Disk.files_in(folder)
    }

    fn canonical(&self, folder: &Path) -> io::Result<PathBuf> {
        Disk.canonical(folder)
    }

    fn repository(&self, url: &str, reference: Option<&str>) -> Result<PathBuf> {
        let mut pins = match &self.new_pins {
            Some(pins) => pins.borrow().clone(),
            None => LockFile::read()?.modules,
        };
        let name = pin_name(url, reference);
        if let Some(commit) = pins.get(&name) {
            if !cache_folder(commit).is_dir() {
                fetch::fetch(url, commit).map_err(|error| {
                    error.help(format!(
                        "{LOCK_FILE} pins that commit; `gpuform init -upgrade` pins today's"
                    ))
                })?;
            }
            return Ok(cache_folder(commit));
        }
        let commit = fetch::fetch(url, reference.unwrap_or("HEAD"))?;
        pins.insert(name, commit.clone());
        match &self.new_pins {
            Some(new_pins) => *new_pins.borrow_mut() = pins,
            None => LockFile { modules: pins }.write()?,
        }
        Ok(cache_folder(&commit))
    }
}

/// Pins each repository at the commit that its ref has today, and drops the pins that nothing uses.
/// Returns the pins that are new or have moved.
pub fn upgrade() -> Result<Pins, Diagnostics> {
    let new_pins = Rc::new(RefCell::new(Pins::new()));
    let files = Files::new(WorkingFolder { new_pins: Some(Rc::clone(&new_pins)) });
    Config::load(VOCABULARY, &files, &mut Diagnostics::default())?;
    let old = LockFile::read().unwrap_or_default().modules;
    let mut pins = new_pins.take();
    if !pins.is_empty() || Path::new(LOCK_FILE).exists() {
        LockFile { modules: pins.clone() }.write()?;
    }
    pins.retain(|name, commit| old.get(name) != Some(commit));
    Ok(pins)
}
