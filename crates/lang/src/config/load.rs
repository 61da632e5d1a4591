//! Reads the root folder, and the folders of the modules that it calls.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::backend::BackendBlock;
use super::body::Body;
use super::git_source::GitSource;
use super::module::{Module, declared};
use super::policy::Policy;
use super::vocabulary::Vocabulary;
use crate::address::{Address, MODULE};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Constant, Expr, Files, Type, clean_path};
use crate::limits;
use crate::sources::{Disk, Sources};

pub const SUFFIX: &str = ".gpu.hcl";

/// The root module first, and then one entry for each `module` block, after its caller.
pub struct Config {
    pub(super) modules: Vec<Module>,
}

impl Config {
    /// Fails only if files cannot be read or parsed, or a fetched module oversteps. Other problems go
    /// to `diagnostics`, so that evaluation can add its own to them.
    pub fn load(
        vocabulary: &'static Vocabulary,
        files: &Files,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self, Diagnostics> {
        let mut fatal = Diagnostics::default();
        let mut root = Module::root(vocabulary);
        let read = read_folder(&mut root, files, diagnostics, &mut fatal);
        fatal.take(read);
        let mut config = Self { modules: vec![root] };
        let mut index = 0;
        while index < config.modules.len() && config.modules.len() <= limits::MODULE_CALLS + 1 {
            let sources = config.modules[index]
                .calls
                .iter()
                .filter_map(|(name, call)| Some((name.clone(), call.source.clone()?)));
            for (name, source) in sources.collect::<Vec<_>>() {
                let child = config.child_folder(files.sources(), index, &source).and_then(
                    |(folder, repository)| {
                        let mut child = Module {
                            vocabulary,
                            folder,
                            repository,
                            caller: Some((index, name.clone())),
                            ..Module::default()
                        };
                        read_folder(&mut child, files, diagnostics, &mut fatal).map(|()| child)
                    },
                );
                match child {
                    Ok(child) => config.attach(index, &name, child, diagnostics),
                    Err(error) => fatal.push(error.at(&source.span)),
                }
            }
            index += 1;
        }
        // Nothing in such a module may be evaluated, since that would read what it names.
        super::fetched::check(&config, &mut fatal);
        if fatal.error_count() > 0 {
            fatal.append(std::mem::take(diagnostics));
            return Err(fatal);
        }

        Ok(config)
    }

    /// Reads only as much as says where state is. If the work tree has state,
    /// the state can be shown whatever is wrong with the configuration.
    pub fn backend(
        has_state_in_work_tree: impl FnOnce() -> bool,
    ) -> Result<BackendBlock, Diagnostics> {
        let mut root = Module::root(Default::default());
        let mut fatal = Diagnostics::default();
        let _ = read_folder(&mut root, &Files::default(), &mut Diagnostics::default(), &mut fatal);
        match root.backend {
            Some(backend) => Ok(backend?),
            None if has_state_in_work_tree() => Ok(BackendBlock::Local),
            None => fatal.check().map(|()| BackendBlock::Local),
        }
    }

    /// A configuration with no blocks, for evaluating expressions outside any folder.
    pub fn empty(vocabulary: &'static Vocabulary) -> Self {
        Self { modules: vec![Module::root(vocabulary)] }
    }

    pub fn policies(&self) -> &BTreeMap<String, Policy> {
        &self.root().policies
    }

    /// Whether a reference means anything in the root module.
    pub fn check_name(&self, path: &[&str]) -> Result<()> {
        self.root().resolve(path).map(drop)
    }

    /// Where `project` is set.
    pub fn span(&self) -> Option<&Span> {
        self.root().project.as_ref().map(|expr| &expr.span)
    }

    pub fn root(&self) -> &Module {
        &self.modules[0]
    }

    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.modules.iter().map(|module| module.folder.as_path())
    }

    /// The folder of the module that declares `address`.
    pub fn folder_of(&self, address: &Address) -> Option<&Path> {
        Some(&super::moves::module_of(self, address)?.folder)
    }

    /// Whether any module has a block of this type.
    pub fn has_type(&self, resource_type: &str) -> bool {
        let mut blocks = self.modules.iter().flat_map(|module| module.resources.values());
        blocks.any(|block| block.kind == resource_type)
    }

    /// The module's address, without keys.
    pub(super) fn address_of(&self, module: usize) -> Address {
        let caller = self.modules[module].caller.as_ref();
        caller.map_or_else(Address::default, |(caller, name)| {
            self.address_of(*caller).child(MODULE, name, None)
        })
    }

    /// The folder of the module that `source` names, and the fetched repository that it is in.
    fn child_folder(
        &self,
        sources: &dyn Sources,
        caller: usize,
        source: &Expr,
    ) -> Result<(PathBuf, Option<PathBuf>)> {
        let value = source.evaluate_as(&Constant, &Type::String)?;
        let text = value.as_str().unwrap_or_default();
        let (folder, repository) = locate(sources, &self.modules[caller], text)?;
        let real =
            sources.canonical(&folder).map_err(|error| Diagnostic::io("read", &folder, &error))?;
        let callers = std::iter::successors(Some(&self.modules[caller]), |module| {
            Some(&self.modules[module.caller.as_ref()?.0])
        });
        if callers
            .clone()
            .any(|module| sources.canonical(&module.folder).is_ok_and(|other| other == real))
        {
            return Err(Diagnostic::error(format!(
                "the module in {} includes itself",
                folder.display()
            )));
        }
        if callers.count() > limits::MODULE_DEPTH {
            return Err(Diagnostic::error(format!(
                "modules are nested past the limit of {}",
                limits::MODULE_DEPTH
            )));
        }
        if self.modules.len() > limits::MODULE_CALLS {
            return Err(Diagnostic::error(format!(
                "there are more `module` blocks than the limit of {}",
                limits::MODULE_CALLS
            )));
        }
        Ok((folder, repository))
    }

    fn attach(&mut self, caller: usize, name: &str, child: Module, diagnostics: &mut Diagnostics) {
        let index = self.modules.len();
        if let Some(call) = self.modules[caller].calls.get_mut(name) {
            call.module = Some(index);
            for (argument, (span, _)) in &call.arguments {
                diagnostics.take(
                    declared("variable in that module named", argument, &child.variables)
                        .map_err(|error| error.at(span)),
                );
            }
        }
        self.modules.push(child);
    }
}

/// Fetches the module if it is in a repository that is not here yet.
fn locate(
    sources: &dyn Sources,
    caller: &Module,
    source: &str,
) -> Result<(PathBuf, Option<PathBuf>)> {
    let path = source.replace('\\', "/");
    let (folder, repository) = if matches!(path.split('/').next(), Some("." | "..")) {
        (caller.folder.join(path), caller.repository.clone())
    } else {
        let git = GitSource::parse(source)?;
        if git.is_on_this_machine() && caller.repository.is_some() {
            return Err(Diagnostic::error(
                "a module from git cannot use a repository on this machine",
            ));
        }
        let repository = sources.repository(&git.url, git.reference.as_deref())?;
        (repository.join(git.folder), Some(repository))
    };
    if let Some(repository) = repository {
        let folder = clean_path(&folder);
        if !folder.starts_with(&repository) {
            return Err(Diagnostic::error("a module from git cannot be outside its repository"));
        }
        return Ok((folder, Some(repository)));
    }
    let folder: PathBuf = folder.strip_prefix(".").unwrap_or(&folder).components().collect();
    Ok((if folder.as_os_str().is_empty() { ".".into() } else { folder }, None))
}

/// The files on disk in `folder` whose names end in `suffix`, sorted.
pub fn source_files(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    files_ending_in(&Disk, folder, suffix)
}

/// Editors' hidden files are left out.
fn files_ending_in(sources: &dyn Sources, folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for path in sources.files_in(folder).map_err(|error| Diagnostic::io("read", folder, &error))? {
        let name = path.file_name().and_then(|name| name.to_str());
        if name.is_some_and(|name| name.ends_with(suffix) && !name.starts_with(['.', '#'])) {
            paths.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Warns of each file that would be read but for capitals in its suffix, or the `.txt` that an
/// editor added. Such a file may be a copy that was put aside, so it is not read.
pub(super) fn warn_of_misnamed(folder: &Path, suffix: &str, diagnostics: &mut Diagnostics) {
    for path in source_files(folder, "").unwrap_or_default() {
        let name = path.to_string_lossy();
        let lower_case = name.to_ascii_lowercase();
        if !name.ends_with(suffix) && lower_case.trim_end_matches(".txt").ends_with(suffix) {
            let warning = Diagnostic::warning(format!("{name} is not read"));
            diagnostics.push(warning.help(format!("its name has to end in exactly {suffix}")));
        }
    }
}

fn read_folder(
    module: &mut Module,
    files: &Files,
    diagnostics: &mut Diagnostics,
    fatal: &mut Diagnostics,
) -> Result<()> {
    let paths = files_ending_in(files.sources(), &module.folder, SUFFIX)?;
    if paths.is_empty() {
        return Err(no_files(&module.folder));
    }
    warn_of_misnamed(&module.folder, SUFFIX, diagnostics);
    for path in paths {
        let Some(source) = fatal.take(files.source(&path)) else { continue };
        match crate::syntax::body(&source) {
            Ok(body) => module.add_file(&Body::of_file(&source, &body), diagnostics),
            Err(error) => fatal.push(error),
        }
    }
    Ok(())
}

fn no_files(folder: &Path) -> Diagnostic {
    let place = if folder == Path::new(".") {
        "this folder".to_owned()
    } else {
        folder.display().to_string()
    };
    let error = Diagnostic::error(format!("there is no *{SUFFIX} file in {place}"));
    let near = [".tf", ".hcl", ".HCL", ".hcl.txt"]
        .iter()
        .find_map(|suffix| source_files(folder, suffix).ok()?.into_iter().next());
    match near {
        Some(path) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let stem = name.split('.').next().unwrap_or_default();
            error.help(format!("if {name} is meant for gpuform, rename it to {stem}{SUFFIX}"))
        }
        None => error
            .help("`gpuform init` writes one to start from, and -chdir=DIR names another folder"),
    }
}
