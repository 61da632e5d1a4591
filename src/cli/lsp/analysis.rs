//! Checks and prices a configuration as the editor has it.
//!
//! A configuration's paths start from the working folder, so the server moves into each in turn.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gpuform_core::engine::{Project, Session, Values, validate};
use gpuform_core::modules::fetched_folder;
use gpuform_core::plan::Options;
use gpuform_core::plan::report::Placement;
use gpuform_core::planner::estimate;
use gpuform_core::policy::Policies;
use gpuform_core::resource::VOCABULARY;
use gpuform_core::state::State;
use gpuform_lang::config::{Config, Graph, SUFFIX};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::Files;
use gpuform_lang::sources::{Disk, Sources};

use super::documents::{Documents, real_path};
use super::outline::is_name_character;
use super::repair::{Repaired, repair};
use crate::built_in::BUILT_INS;
use crate::render::English;

/// How far above a module's folder its root is looked for.
const LEVELS: usize = 4;

/// The buffers over the disk, each file repaired as it is read.
struct Edited {
    buffers: BTreeMap<PathBuf, String>,
    repairs: Rc<RefCell<Vec<Repaired>>>,
}

impl Sources for Edited {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        let name = path.to_string_lossy();
        let mut text = match real_path(path).and_then(|real| self.buffers.get(&real)) {
            Some(text) => text.clone(),
            None if name.ends_with(SUFFIX) => {
                gpuform_lang::eval::plain(&Files::default().text(path)?)
            }
            None => return Disk.open(path),
        };
        if name.ends_with(SUFFIX) {
            let mut repaired = repair(&name, &text);
            text = std::mem::take(&mut repaired.text);
            self.repairs.borrow_mut().push(repaired);
        }
        Ok(Box::new(io::Cursor::new(text)))
    }

    fn files_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = BTreeSet::from_iter(Disk.files_in(folder)?);
        let real = folder.canonicalize()?;
        for path in self.buffers.keys().filter(|path| path.parent() == Some(&real)) {
            paths.extend(path.file_name().map(|name| folder.join(name)));
        }
        Ok(Vec::from_iter(paths))
    }

    fn canonical(&self, folder: &Path) -> io::Result<PathBuf> {
        Disk.canonical(folder)
    }

    fn repository(&self, url: &str, reference: Option<&str>) -> Result<PathBuf> {
        fetched_folder(url, reference)?.ok_or_else(|| {
            Diagnostic::error("this module has not been fetched").help("run `gpuform init`")
        })
    }
}

/// The configuration in the working folder.
struct Loaded {
    files: Files,
    config: Option<Config>,
    problems: Diagnostics,
    repairs: Vec<Repaired>,
}

impl Loaded {
    fn at(folder: &Path, documents: &Documents) -> Option<Self> {
        std::env::set_current_dir(folder).ok()?;
        let repairs = Rc::default();
        let files =
            Files::new(Edited { buffers: documents.buffers(), repairs: Rc::clone(&repairs) });
        let mut problems = Diagnostics::default();
        let config = Config::load(VOCABULARY, &files, &mut problems);
        let config = config.map_err(|fatal| problems.append(fatal)).ok();
        Some(Self { files, config, problems, repairs: repairs.take() })
    }

    /// The configuration that calls the module in `folder`, if one is above it, or else that folder.
    fn around(folder: &Path, documents: &Documents) -> Option<Self> {
        for root in folder.ancestors().take(LEVELS + 1) {
            if !documents.paths_in(root).is_empty()
                && let Some(loaded) = Self::at(root, documents)
                && loaded.is_root()
                && loaded.folders().contains(folder)
            {
                return Some(loaded);
            }
        }
        Self::at(folder, documents)
    }

    fn is_root(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.span().is_some())
    }

    fn folders(&self) -> BTreeSet<PathBuf> {
        let folders = self.config.iter().flat_map(Config::folders);
        folders.filter_map(|folder| folder.canonicalize().ok()).collect()
    }
}

#[derive(Default)]
pub struct Findings {
    /// The folders whose files were checked.
    pub folders: BTreeSet<PathBuf>,
    pub by_file: BTreeMap<PathBuf, Vec<Diagnostic>>,
}

pub struct Analyst {
    /// Opening a file must not run a program that the file names, unless the user has allowed it.
    pub starts_plugins: bool,
}

impl Analyst {
    pub fn check(&self, folder: &Path, documents: &Documents) -> Findings {
        let Some(mut loaded) = Loaded::around(folder, documents) else {
            return Findings::default();
        };
        let mut findings = Findings { folders: loaded.folders(), ..Findings::default() };
        findings.folders.insert(folder.to_owned());
        let repairs = std::mem::take(&mut loaded.repairs);
        let mut problems = Diagnostics::default();
        if let Some(session) = self.open(loaded, &mut problems) {
            Policies::load(session.inputs().context, &[], &mut problems);
            problems.append(validate(session.inputs()));
        }

        let lost: Vec<&String> = repairs.iter().flat_map(|repaired| &repaired.lost_names).collect();
        problems.retain(|problem| {
            let mut words = problem.summary.split(|c| !is_name_character(c));
            !words.any(|word| lost.iter().any(|name| *name == word))
        });
        for error in repairs.iter().flat_map(|repaired| &repaired.errors) {
            problems.push(error.clone());
        }
        let first_file = documents.paths_in(folder).into_iter().next();
        for problem in problems.sorted() {
            let path =
                problem.span.as_ref().and_then(|span| real_path(Path::new(span.source.name())));
            if let Some(path) = path.or(first_file.clone()) {
                findings.by_file.entry(path).or_default().push(problem.clone());
            }
        }
        findings
    }

    /// None if only the names in it can be checked: it is a module by itself, or it needs a plugin.
    fn open(&self, loaded: Loaded, problems: &mut Diagnostics) -> Option<Session> {
        let is_root = loaded.is_root();
        problems.append(loaded.problems);
        let config = loaded.config?;
        let mut providers = config.root().providers.values();
        let plugin = providers.find(|block| BUILT_INS.clouds().all(|cloud| cloud != block.cloud));
        let barred = if self.starts_plugins { None } else { plugin };
        if let Some(block) = barred {
            let summary =
                format!("values are not checked, because `{}` is not built in", block.cloud);
            let help =
                "to let the editor start its plugin, set `plugins` in the initialization options";
            problems.push(Diagnostic::warning(summary).at(&block.span).help(help));
        }
        if !is_root || barred.is_some() {
            Graph::build(&config, problems);
            return None;
        }
        let project = Project::new(
            BUILT_INS,
            loaded.files,
            config,
            "default",
            &[],
            Values::Optional,
            problems,
        );
        let project = project.map_err(|errors| problems.append(errors)).ok()?;
        Some(Session::new(project, &English, State::default(), Options::default(), None, problems))
    }

    /// Where each instance of a pool would go if every quota were ample, as `gpuform cost` has it.
    pub fn places(
        &self,
        folder: &Path,
        documents: &Documents,
        reference: &str,
    ) -> Vec<(String, Placement)> {
        let ignored = &mut Diagnostics::default();
        let session =
            Loaded::around(folder, documents).and_then(|loaded| self.open(loaded, ignored));
        let Some(session) = session else { return Vec::new() };
        let config = session.inputs().context.config;
        let mut places = Vec::new();
        for pool in estimate::offline(session.inputs(), ignored) {
            let is_named = format!("{}.{}", pool.address.kind(), pool.address.name()) == reference;
            let home =
                config.folder_of(&pool.address).and_then(|folder| folder.canonicalize().ok());
            if is_named && home.as_deref() == Some(folder) {
                places.extend(
                    pool.groups().map(|group| (pool.address.to_string(), Placement::of(group))),
                );
            }
        }
        places
    }
}
