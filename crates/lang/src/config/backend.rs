//! The `backend` block. Its arguments are constants, so that state can be found with no variables.

use std::collections::BTreeMap;
use std::time::Duration;

use super::body::Body;
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Constant, Type, Value};

/// The backends that keep state in a bucket, by Terraform's names.
pub const BUCKET_BACKENDS: [&str; 3] = ["s3", "azurerm", "gcs"];

#[derive(Clone)]
pub enum BackendBlock {
    Local,
    Git(GitBackend),
    Bucket { settings: BackendSettings, lease: Duration },
}

/// The arguments of one of Terraform's backends, which the language does not check.
#[derive(Clone)]
pub struct BackendSettings {
    pub backend: String,
    /// A nested argument has a dot in its name, as in `endpoints.s3`. Some may be secrets.
    pub values: BTreeMap<String, String>,
    pub span: Span,
}

impl BackendSettings {
    pub fn new(backend: &str, span: &Span) -> Self {
        Self { backend: backend.to_owned(), values: BTreeMap::new(), span: span.clone() }
    }

    pub fn add(&mut self, name: &str, value: &Value) {
        if let Some(entries) = value.entries() {
            for (key, inner) in entries {
                self.add(&format!("{name}.{key}"), inner);
            }
            return;
        }
        let text = match value.convert(&Type::String) {
            Ok(text) => text.as_str().unwrap_or_default().trim().to_owned(),
            Err(_) => value.to_json().to_string(),
        };
        // An empty prefix is not the default one. Any other empty argument is one that was left out.
        if !text.is_empty() || (name == "workspace_key_prefix" && !value.is_null()) {
            self.values.insert(name.to_owned(), text);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }
}

/// The arguments of `backend "git"`.
#[derive(Clone)]
pub struct GitBackend {
    pub remote: String,
    pub branch: String,
    pub lease: Duration,
}

pub fn parse(block: &Body) -> Result<BackendBlock> {
    match block.labels(["type"])? {
        ["local"] => allow_only(block, &[]).map(|()| BackendBlock::Local),
        ["git"] => parse_git(block).map(BackendBlock::Git),
        [kind] if BUCKET_BACKENDS.contains(&kind) => parse_bucket(block, kind),
        [kind] => Err(block
            .error(format!("there is no backend `{kind}`"))
            .help("use `git`, `s3`, `azurerm`, `gcs` or `local`")),
    }
}

/// The one `backend` block of a file, at its top or inside its `gpuform` block.
pub fn in_file(source: &crate::diagnostic::Source) -> Result<BackendBlock> {
    let body = crate::syntax::body(source)?;
    let file = Body::of_file(source, &body);
    let mut blocks: Vec<Body> = file.blocks("backend").collect();
    for settings in file.blocks("gpuform") {
        blocks.extend(settings.blocks("backend"));
    }
    match &blocks[..] {
        [block] => parse(block),
        _ => Err(Diagnostic::error(format!("{} must have one `backend` block", source.name()))),
    }
}

fn allow_only(block: &Body, arguments: &[&str]) -> Result<()> {
    let mut misplaced = Diagnostics::default();
    block.allow(arguments, &[], &mut misplaced);
    misplaced.sorted().first().map_or(Ok(()), |&error| Err(error.clone()))
}

fn parse_bucket(block: &Body, kind: &str) -> Result<BackendBlock> {
    let mut settings = BackendSettings::new(kind, &block.span);
    for (name, _, expr) in block.attributes().filter(|(name, ..)| *name != "lease") {
        settings.add(name, &expr.evaluate(&Constant)?);
    }
    // OpenTofu also takes `endpoints` and `assume_role` as blocks.
    for inner in block.all_blocks() {
        for (name, _, expr) in inner.attributes() {
            settings.add(&format!("{}.{name}", inner.kind), &expr.evaluate(&Constant)?);
        }
    }
    Ok(BackendBlock::Bucket { settings, lease: lease(block)? })
}

fn text(
    block: &Body,
    name: &str,
    default: &str,
    is_valid: &dyn Fn(&str) -> bool,
    rule: &str,
) -> Result<String> {
    let Some(expr) = block.attribute(name) else { return Ok(default.to_owned()) };
    let value = expr.evaluate_as(&Constant, &Type::String)?;
    let text = value.as_str().map(str::trim).filter(|text| is_valid(text));
    text.map(str::to_owned)
        .ok_or_else(|| Diagnostic::error(format!("`{name}` must be {rule}")).at(&expr.span))
}

fn lease(block: &Body) -> Result<Duration> {
    let length = |text: &str| {
        let length = Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok()?;
        (2..=3600).contains(&length.as_secs()).then_some(length)
    };
    let is_valid = |text: &str| length(text).is_some();
    let lease = text(block, "lease", "2m", &is_valid, "a duration from 2s to 1h")?;
    Ok(length(&lease).unwrap_or_default())
}

fn parse_git(block: &Body) -> Result<GitBackend> {
    allow_only(block, &["remote", "branch", "lease"])?;
    let is_remote = |text: &str| !text.is_empty() && !text.starts_with('-');
    let is_branch = |text: &str| {
        let is_legal = |c: char| c.is_alphanumeric() || "-_./".contains(c);
        let is_part = |part: &str| {
            !part.is_empty() && !part.starts_with(['-', '.']) && !part.ends_with(".lock")
        };
        text.chars().all(is_legal)
            && text.split('/').all(is_part)
            && !text.contains("..")
            && !text.ends_with('.')
    };
    let branch_rule = "a branch's name, of letters, digits and - _ . /";
    Ok(GitBackend {
        remote: text(block, "remote", "origin", &is_remote, "the name, URL or path of a remote")?,
        branch: text(block, "branch", "gpuform-state", &is_branch, branch_rule)?,
        lease: lease(block)?,
    })
}
