//! The state of one workspace, as records: one JSON file for each resource, in some [`Backend`].

use std::path::{Path, PathBuf};

use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::plain;
use percent_encoding::percent_encode_byte;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::files::{INPUTS, OUTPUTS, PRIVATE_FOLDER, STATE_FOLDER, damaged, keep_out_of_git};
use super::git::Tree;
use super::work_tree::WorkTree;
use super::{FORMAT_VERSION, InputRecord, Lock, OutputRecord, Record, State};
use crate::digest;

/// Git keeps no empty folder.
pub(super) const PLACEHOLDER: &str = ".gitkeep";

pub struct Store {
    workspace: String,
    /// The configuration's folder.
    root: PathBuf,
    pub backend: Box<dyn Backend>,
    _lock: Option<Lock>,
}

impl std::fmt::Display for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.backend.fmt(f)
    }
}

impl Store {
    pub fn in_work_tree(workspace: &str) -> Self {
        Self::under(Path::new(""), workspace)
    }

    /// The work-tree state of the configuration in `root`.
    pub fn under(root: &Path, workspace: &str) -> Self {
        let backend = Box::new(WorkTree { folder: root.join(STATE_FOLDER).join(workspace) });
        Self { root: root.to_owned(), ..Self::new(workspace, backend, None) }
    }

    pub(super) fn new(workspace: &str, backend: Box<dyn Backend>, lock: Option<Lock>) -> Self {
        Self { workspace: workspace.to_owned(), root: PathBuf::new(), backend, _lock: lock }
    }

    /// Where an apply keeps its journal, which is on this machine whatever the backend.
    pub fn journal_path(&self) -> Result<PathBuf> {
        let folder = self.root.join(PRIVATE_FOLDER);
        keep_out_of_git(&folder)?;
        Ok(folder.join(format!("{}.journal", self.workspace)))
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.backend.files()?.is_empty())
    }

    pub fn load(&self) -> Result<State, Diagnostics> {
        self.parse_all(self.backend.files()?)
    }

    /// As the last run that ended left it, without any checkpoint.
    pub fn load_published(&self) -> Result<State, Diagnostics> {
        self.parse_all(self.backend.published_files()?)
    }

    fn parse_all(&self, files: Tree) -> Result<State, Diagnostics> {
        let mut state = State::default();
        let mut diagnostics = Diagnostics::default();
        for (name, text) in files {
            let path = self.backend.display_path(&name);
            if name.starts_with(OUTPUTS) {
                let output = diagnostics.take(parse::<OutputRecord>(&path, &text));
                state.outputs.extend(output.map(|output| (output.name.clone(), output)));
            } else if name.starts_with(INPUTS) {
                let input = diagnostics.take(parse::<InputRecord>(&path, &text));
                state.inputs.extend(input.map(|input| (input.location.clone(), input)));
            } else if let Some(mut record) = diagnostics.take(parse::<Record>(&path, &text)) {
                record.migrate();
                if name != file_name(&record.address.to_string()) {
                    let error = Diagnostic::error(format!(
                        "{} holds the state of {}",
                        path.display(),
                        record.address
                    ));
                    diagnostics.push(error.help(
                        "put the file back under its own name; to rename a \
                         resource, write a `moved` block",
                    ));
                }
                state.records.insert(record.address.clone(), record);
            }
        }
        diagnostics.check().map(|()| state)
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        self.backend.put(&file_name(&record.address.to_string()), Some(sorted_json(record)?))
    }

    pub fn remove(&self, address: &Address) -> Result<()> {
        self.backend.put(&file_name(&address.to_string()), None)
    }

    pub fn write_output(&self, output: &OutputRecord) -> Result<()> {
        self.backend
            .put(&format!("{OUTPUTS}{}", file_name(&output.name)), Some(sorted_json(output)?))
    }

    pub fn remove_output(&self, name: &str) -> Result<()> {
        self.backend.put(&format!("{OUTPUTS}{}", file_name(name)), None)
    }

    pub fn write_input(&self, input: &InputRecord) -> Result<()> {
        self.backend
            .put(&format!("{INPUTS}{}", file_name(&input.location)), Some(sorted_json(input)?))
    }

    pub fn remove_input(&self, location: &str) -> Result<()> {
        self.backend.put(&format!("{INPUTS}{}", file_name(location)), None)
    }

    /// Makes the workspace exist, though it has nothing in it.
    pub fn create(&self) -> Result<()> {
        self.backend.put(PLACEHOLDER, Some(String::new()))
    }

    pub fn copy_from(&self, other: &Self) -> Result<()> {
        other
            .backend
            .files()?
            .into_iter()
            .try_for_each(|(name, text)| self.backend.put(&name, Some(plain(&text))))
    }
}

/// A name that is legal, and distinct, on file systems that ignore case too.
fn file_name(text: &str) -> String {
    let mut name = String::new();
    for byte in text.bytes() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'[' | b']' => name.push(byte.into()),
            _ => name += percent_encode_byte(byte),
        }
    }
    if name.len() > 160 {
        name = format!("{}-{}", &name[..140], digest::short(16, &[text]));
    }
    name + ".json"
}

fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format_version: u32,
    }
    let text = plain(text);
    if text.lines().any(|line| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>")) {
        return Err(Diagnostic::error(format!("{} has merge markers left in it", path.display()))
            .help(
                "keep the side that was applied last, whole; the next \
                 plan shows anything that it lacks",
            ));
    }
    let damaged = |error: serde_json::Error| damaged(path, &error);
    let Header { format_version } = serde_json::from_str(&text).map_err(damaged)?;
    if format_version > FORMAT_VERSION {
        return Err(Diagnostic::error(format!(
            "{} is in format {format_version}, from a newer gpuform",
            path.display()
        ))
        .help(format!("upgrade gpuform; this version reads format {FORMAT_VERSION}")));
    }
    serde_json::from_str(&text).map_err(damaged)
}

pub fn sorted_json(item: &impl Serialize) -> Result<String> {
    let mut json = serde_json::to_value(item)
        .map_err(|error| Diagnostic::error(format!("cannot write JSON: {error}")))?;
    json.sort_all_objects();
    Ok(format!("{json:#}\n"))
}
