//! Paths, files and templates.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256, Sha512};

use super::Param::{Any, Text};
use super::encoding::{base64, hex_digest};
use super::{Call, Fault, Function, Outcome, function};
use crate::diagnostic::{self, Diagnostic, Result, Source};
use crate::eval::expression::Evaluator;
use crate::eval::{Entries, Files, Scope, Type, Value, clean_path};
use crate::limits;

pub const FUNCTIONS: &[Function] = &[
    function("abspath", &[Text], |call| {
        let path = std::path::absolute(Path::new(".").join(call.text(0)))
            .map_err(|error| error.to_string())?;
        Ok(clean(&path).into())
    }),
    function("basename", &[Text], |call| {
        let name = call.text(0).rsplit('/').find(|part| !part.is_empty());
        Ok(name.unwrap_or(if call.text(0).is_empty() { "." } else { "/" }).into())
    }),
    function("dirname", &[Text], |call| {
        Ok(clean(Path::new(call.text(0).trim_end_matches(|c| c != '/'))).into())
    }),
    function("file", &[Text], |call| Ok(read(call, Files::text)?.into())),
    function("filebase64", &[Text], |call| Ok(base64(bytes(call)?))),
    function("filebase64sha256", &[Text], |call| Ok(base64(Sha256::digest(bytes(call)?)))),
    function("filebase64sha512", &[Text], |call| Ok(base64(Sha512::digest(bytes(call)?)))),
    function("fileexists", &[Text], exists),
    function("filemd5", &[Text], |call| Ok(hex_digest::<md5::Md5>(bytes(call)?))),
    function("fileset", &[Text, Text], file_set),
    function("filesha1", &[Text], |call| Ok(hex_digest::<sha1::Sha1>(bytes(call)?))),
    function("filesha256", &[Text], |call| Ok(hex_digest::<Sha256>(bytes(call)?))),
    function("filesha512", &[Text], |call| Ok(hex_digest::<Sha512>(bytes(call)?))),
    function("pathexpand", &[Text], |call| Ok((*path(call)?.to_string_lossy()).into())),
    function("templatefile", &[Text, Any], |call| {
        render(call, &files(call)?.source(&confine(call, path(call)?)?)?)
    })
    .shallow(),
    function("templatestring", &[Text, Any], |call| {
        render(call, &diagnostic::source("template", call.text(0)))?
            .convert(&Type::String)
            .map_err(Fault::from)
    })
    .shallow(),
];

fn clean(path: &Path) -> String {
    clean_path(path).to_string_lossy().into_owned()
}

/// Refuses a path that a fetched module may not read. A fetched repository has no symbolic links,
/// so the text of a clean path says where it leads.
fn confine(call: &Call, path: PathBuf) -> Outcome<PathBuf> {
    let scope = call.evaluator.borrow().scope;
    let Some(repository) = scope.repository() else { return Ok(path) };
    let path = clean_path(&path);
    let is_inside = path.starts_with(repository)
        || std::path::absolute(repository).is_ok_and(|repository| path.starts_with(repository));
    if is_inside {
        return Ok(path);
    }
    let summary = format!(
        "a module from git cannot read {}, which is outside its repository",
        path.display()
    );
    let help =
        "start the path with `path.module`, or let the caller read the file and pass its text";
    Err(Fault { argument: Some(0), diagnostic: Diagnostic::error(summary).help(help) })
}

fn path(call: &Call) -> Outcome<PathBuf> {
    match call.text(0).strip_prefix('~') {
        None => Ok(call.text(0).into()),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home = std::env::home_dir().ok_or("there is no home folder")?;
            Ok(clean(&home.join(rest.trim_start_matches('/'))).into())
        }
        Some(_) => Err(Fault::at(0, "another user's home folder cannot be expanded")),
    }
}

fn files<'e>(call: &Call<'_, 'e>) -> Outcome<&'e Files> {
    let scope = call.evaluator.borrow().scope;
    Ok(scope.files().ok_or("files cannot be read here")?)
}

fn read<T>(call: &Call, how: fn(&Files, &Path) -> std::io::Result<T>) -> Outcome<T> {
    let path = confine(call, clean_path(&path(call)?))?;
    how(files(call)?, &path).map_err(|error| Fault {
        argument: Some(0),
        diagnostic: Diagnostic::io("read", &path, &error),
    })
}

fn bytes(call: &Call) -> Outcome<Arc<[u8]>> {
    read(call, Files::bytes)
}

fn exists(call: &Call) -> Outcome {
    read(call, |_, path| match path.metadata() {
        Ok(found) if found.is_file() => Ok(true.into()),
        Ok(_) => Err(std::io::Error::other("it is not a file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false.into()),
        Err(error) => Err(error),
    })
}

fn file_set(call: &Call) -> Outcome {
    files(call)?;
    let root = confine(call, path(call)?)?;
    let pattern = clean(Path::new(call.text(1).trim_start_matches('/')));
    let glob = globset::GlobBuilder::new(&pattern).literal_separator(true).build();
    let glob = glob.map_err(|error| Fault::at(1, error))?.compile_matcher();
    // Start below the part that has no wildcard, which may also climb out with `..`.
    let fixed = pattern
        .split('/')
        .take_while(|part| !part.contains(['*', '?', '[', '{', '\\']))
        .collect::<PathBuf>();
    confine(call, root.join(&fixed))?;
    let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(root.join(fixed))
        .max_depth(depth)
        .follow_links(true)
        .into_iter()
        .flatten()
    {
        let mut evaluator = call.evaluator.borrow_mut();
        evaluator.steps += 10;
        if evaluator.is_exhausted() {
            return Err("there are too many files to search".into());
        }
        let relative = entry.path().strip_prefix(&root).unwrap_or(entry.path());
        if entry.file_type().is_file() && glob.is_match(relative) {
            found.push((*relative.to_string_lossy()).into());
        }
    }
    Ok(Value::set(Type::String, found))
}

struct TemplateScope<'a> {
    variables: &'a Entries,
    /// The scope of the call that renders the template.
    outer: &'a dyn Scope,
}

impl Scope for TemplateScope<'_> {
    fn lookup(&self, path: &[&str]) -> Result<(Value, usize)> {
        let missing = || {
            Diagnostic::error(format!("the template is not given `{}`", path[0]))
                .suggest(path[0], self.variables.keys())
        };
        Ok((self.variables.get(path[0]).ok_or_else(missing)?.clone(), 1))
    }

    fn files(&self) -> Option<&Files> {
        self.outer.files()
    }

    fn repository(&self) -> Option<&Path> {
        self.outer.repository()
    }

    fn planned_at(&self) -> Option<jiff::Timestamp> {
        self.outer.planned_at()
    }
}

fn render(call: &Call, source: &Source) -> Outcome {
    let mut outer = call.evaluator.borrow_mut();
    if outer.depth >= limits::TEMPLATE_DEPTH {
        return Err(
            format!("templates are nested more than {} deep", limits::TEMPLATE_DEPTH).into()
        );
    }
    let template = crate::syntax::template(source)?;
    let scope = TemplateScope { variables: call.entries(1)?, outer: outer.scope };
    let steps = outer.steps + 10 + source.inner().len() / 16;
    let mut inner = Evaluator { steps, depth: outer.depth + 1, ..Evaluator::new(source, &scope) };
    let result = inner.template_file(&template);
    outer.steps = inner.steps;
    Ok(result?.marked(call[1].has_sensitive()))
}
