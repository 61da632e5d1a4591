//! Everything that one folder declares, and what a name means inside it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use super::backend::BackendBlock;
use super::blocks::{Call, Moved, OutputBlock, ProviderBlock, Removed, Variable};
use super::body::Body;
use super::checks::CheckBlock;
use super::default_tags;
use super::imports::ImportBlock;
use super::policy::Policy;
use super::pricing::PricingBlock;
use super::resource::ResourceBlock;
use super::vocabulary::Vocabulary;
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::Expr;

#[derive(Default)]
pub struct Module {
    pub vocabulary: &'static Vocabulary,
    pub folder: PathBuf,
    /// The calling module's index, and the name of its `module` block.
    pub caller: Option<(usize, String)>,
    pub project: Option<Expr>,
    /// The top folder of the repository that it was fetched in. It may read nothing outside that.
    pub repository: Option<PathBuf>,
    pub backend: Option<Result<BackendBlock>>,
    pub checks: BTreeMap<String, CheckBlock>,
    pub providers: BTreeMap<String, ProviderBlock>,
    pub variables: BTreeMap<String, Variable>,
    pub locals: BTreeMap<String, (Span, Expr)>,
    /// By `type.name`.
    pub resources: BTreeMap<String, ResourceBlock>,
    pub calls: BTreeMap<String, Call>,
    pub outputs: BTreeMap<String, OutputBlock>,
    pub policies: BTreeMap<String, Policy>,
    pub moved: Vec<Moved>,
    pub removed: Vec<Removed>,
    pub imports: Vec<ImportBlock>,
    pub pricing: Option<PricingBlock>,
}

/// Something in a module that is evaluated as a whole.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    /// The `gpuform`, `provider`, `pricing` and `import` blocks.
    Settings,
    Variable(String),
    /// Apart from its variable, because it may refer to things that refer to that.
    Validation(String),
    Local(String),
    Resource(String),
    Call(String),
    Output(String),
    Check(String),
}

pub const BLOCKS: [&str; 14] = [
    "gpuform", "provider", "variable", "locals", "resource", "data", "module", "output", "moved",
    "removed", "import", "policy", "pricing", "check",
];

impl Module {
    /// The working folder's, with nothing read into it yet.
    pub fn root(vocabulary: &'static Vocabulary) -> Self {
        Self { vocabulary, folder: ".".into(), ..Self::default() }
    }

    pub fn add_file(&mut self, file: &Body, diagnostics: &mut Diagnostics) {
        self.add_blocks(file, &BLOCKS, diagnostics);
    }

    pub fn add_blocks(&mut self, file: &Body, allowed: &[&str], diagnostics: &mut Diagnostics) {
        file.allow(&[], allowed, diagnostics);
        for block in file.all_blocks().filter(|block| allowed.contains(&block.kind)) {
            let added = self.add(&block, diagnostics);
            diagnostics.take(added);
        }
    }

    fn add(&mut self, block: &Body, diagnostics: &mut Diagnostics) -> Result<()> {
        let name = || block.labels(["name"]).map(|[name]| name.to_owned());
        match block.kind {
            "gpuform" | "provider" if self.caller.is_some() => Err(block
                .error(format!("a `{}` block belongs in the root module", block.kind))
                .help(
                    "a module uses its caller's; choose among them with \
                     `providers = { aws = aws.production }`",
                )),
            "gpuform" => {
                block.labels([])?;
                block.allow(&["project", "default_tags"], &["backend"], diagnostics);
                let tags = block.attribute("default_tags");
                if let Some(expr) = tags.clone() {
                    let name = default_tags::LOCAL.to_owned();
                    declare(&mut self.locals, name, (expr.span.clone(), expr), |item| &item.0)?;
                }
                for inner in block.blocks("backend") {
                    let backend = match self.backend {
                        Some(_) => Err(inner.error("there can be only one `backend`")),
                        None => super::backend::parse(&inner),
                    };
                    diagnostics.take(self.backend.insert(backend).clone());
                }
                if (self.backend.is_some() || tags.is_some())
                    && block.attribute("project").is_none()
                {
                    return Ok(());
                }
                match self.project.replace(block.required("project")?) {
                    Some(first) => {
                        Err(block.error(format!("`project` is already set at {}", first.span)))
                    }
                    None => Ok(()),
                }
            }
            "provider" => {
                let (name, provider) = ProviderBlock::parse(block, diagnostics)?;
                declare(&mut self.providers, name, provider, |item| &item.span)
            }
            "variable" if Call::RESERVED.contains(&name()?.as_str()) => Err(block.error(format!(
                "a variable cannot be named `{}`, which `module` blocks use",
                name()?
            ))),
            "variable" => {
                declare(&mut self.variables, name()?, Variable::parse(block, diagnostics), |item| {
                    &item.span
                })
            }
            "locals" => {
                block.labels([])?;
                for inner in block.all_blocks() {
                    diagnostics.push(inner.error("`locals` holds only `name = value` lines"));
                }
                for (name, span, expr) in block.attributes() {
                    diagnostics.take(declare(
                        &mut self.locals,
                        name.to_owned(),
                        (span, expr),
                        |item| &item.0,
                    ));
                }
                Ok(())
            }
            "resource" | "data" => {
                let resource = ResourceBlock::parse(block, self.vocabulary, diagnostics)?;
                self.add_resource(resource)
            }
            "check" => {
                for data in block.blocks("data") {
                    let mut resource = ResourceBlock::parse(&data, self.vocabulary, diagnostics)?;
                    resource.check = Some(name()?);
                    self.add_resource(resource)?;
                }
                let check = CheckBlock::parse(block, diagnostics);
                declare(&mut self.checks, name()?, check, |item| &item.span)
            }
            "module" => {
                declare(&mut self.calls, name()?, Call::parse(block, diagnostics), |item| {
                    &item.meta.span
                })
            }
            "output" => declare(
                &mut self.outputs,
                name()?,
                OutputBlock::parse(block, diagnostics),
                |item| &item.span,
            ),
            "moved" => Moved::parse(block, self.vocabulary, diagnostics)
                .map(|moved| self.moved.push(moved)),
            "policy" if self.caller.is_some() => {
                Err(block.error("a `policy` block belongs in the root module"))
            }
            "policy" => {
                declare(&mut self.policies, name()?, Policy::parse(block, diagnostics)?, |item| {
                    &item.span
                })
            }
            "pricing" if self.caller.is_some() => {
                Err(block.error("a `pricing` block belongs in the root module"))
            }
            "pricing" => {
                match self.pricing.replace(PricingBlock::parse(
                    block,
                    self.vocabulary.pricing,
                    diagnostics,
                )?) {
                    Some(first) => Err(block
                        .error(format!("there is a `pricing` block already, at {}", first.span))),
                    None => Ok(()),
                }
            }
            "import" if self.caller.is_some() => {
                Err(block.error("an `import` block belongs in the root module"))
            }
            "import" => ImportBlock::parse(block, self.vocabulary, diagnostics)
                .map(|import| self.imports.push(import)),
            "removed" => Removed::parse(block, self.vocabulary, diagnostics)
                .map(|removed| self.removed.push(removed)),
            _ => Ok(()),
        }
    }

    fn add_resource(&mut self, resource: ResourceBlock) -> Result<()> {
        let name = format!("{}.{}", resource.kind, resource.name);
        declare(&mut self.resources, name, resource, |item| &item.meta.span)
    }

    /// The `check` block that an item is, or is inside.
    pub fn check_of<'m>(&'m self, item: &'m Item) -> Option<&'m String> {
        match item {
            Item::Check(name) => Some(name),
            Item::Resource(name) => self.resources.get(name)?.check.as_ref(),
            _ => None,
        }
    }

    /// The item that a reference starts with, and how many of its names that took. None for the
    /// names that no block declares, such as `path.module`.
    pub fn resolve(&self, path: &[&str]) -> Result<Option<(Item, usize)>> {
        let item = match *path {
            ["count" | "each" | "self" | "path" | "gpuform" | "terraform", ..] => return Ok(None),
            ["var", name, ..] => Item::Variable(declared("variable", name, &self.variables)?),
            ["local", name, ..] => Item::Local(declared("local value", name, &self.locals)?),
            ["module", name, ..] => Item::Call(declared("module", name, &self.calls)?),
            ["data", kind, name, ..] => {
                let name =
                    declared("data source", &format!("data.{kind}.{name}"), &self.resources)?;
                return Ok(Some((Item::Resource(name), 3)));
            }
            [kind, name, ..] if self.vocabulary.schema(kind).is_some() => {
                Item::Resource(declared("resource", &format!("{kind}.{name}"), &self.resources)?)
            }
            _ => return Err(self.unknown_name(path)),
        };
        Ok(Some((item, 2)))
    }

    fn unknown_name(&self, path: &[&str]) -> Diagnostic {
        let mut roots = vec!["var", "local", "module", "data", "path", "count", "each"];
        let types = self.vocabulary.resource_types.iter().map(|(name, _)| *name);
        roots.extend(types.filter(|name| !name.starts_with("data.")));
        let name = path.first().copied().unwrap_or_default();
        let error = Diagnostic::error(format!("there is nothing named `{name}`"));
        match path.len() {
            _ if roots.contains(&name) => {
                Diagnostic::error(format!("`{name}` must be followed by a dot and a name"))
            }
            _ if self.variables.contains_key(name) => {
                error.help(format!("did you mean `var.{name}`?"))
            }
            _ if self.locals.contains_key(name) => {
                error.help(format!("did you mean `local.{name}`?"))
            }
            1 => error.help(format!("if it is text, put it in double quotes: \"{name}\"")),
            _ => error.suggest(name, roots),
        }
    }
}

fn declare<T>(
    all: &mut BTreeMap<String, T>,
    name: String,
    item: T,
    span: fn(&T) -> &Span,
) -> Result<()> {
    match all.entry(name) {
        Entry::Vacant(slot) => {
            slot.insert(item);
            Ok(())
        }
        Entry::Occupied(first) => Err(Diagnostic::error(format!(
            "`{}` is already declared at {}",
            first.key(),
            span(first.get())
        ))
        .at(span(&item))),
    }
}

pub fn declared<T>(what: &str, name: &str, all: &BTreeMap<String, T>) -> Result<String> {
    if all.contains_key(name) {
        Ok(name.to_owned())
    } else {
        Err(Diagnostic::error(format!("there is no {what} `{name}`"))
            .suggest(name, all.keys().take(1000)))
    }
}
