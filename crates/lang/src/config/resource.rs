//! A `resource` or `data` block, as written and not yet evaluated.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, TraversalOperator};

use super::blocks::{Condition, Meta, literal_list, provider_name};
use super::body::Body;
use super::target::Target;
use super::vocabulary::{Schema, Vocabulary};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::Expr;

pub struct ResourceBlock {
    /// Its type. A data source's starts with `data.`.
    pub kind: String,
    pub name: String,
    pub meta: Meta,
    pub provider: Option<(String, Span)>,
    pub arguments: BTreeMap<String, Expr>,
    pub nested: Vec<Nested>,
    pub lifecycle: Lifecycle,
    /// It has something unknown in it, which is likely a misspelling of whatever else is missing.
    pub is_malformed: bool,
    /// Whether `default_tags` apply to it.
    pub takes_tags: bool,
    /// The `check` block that a data source is inside.
    pub check: Option<String>,
}

/// A block inside a resource, or the `content` of a `dynamic` one.
pub struct Nested {
    pub kind: String,
    pub span: Span,
    pub arguments: BTreeMap<String, Expr>,
    /// The name of the iterator, and what it goes over.
    pub dynamic: Option<(String, Expr)>,
}

#[derive(Default)]
pub struct Lifecycle {
    pub prevent_destroy: bool,
    pub destroy_first: bool,
    /// It says so, and so the plan may not decide to release first.
    pub create_first: bool,
    pub ignore_changes: Vec<Ignored>,
    pub replace_triggered_by: Vec<Target>,
    pub preconditions: Vec<Condition>,
    pub postconditions: Vec<Condition>,
}

/// An argument, or one key of it.
pub struct Ignored {
    pub argument: String,
    pub key: Option<String>,
}

impl ResourceBlock {
    pub fn parse(
        body: &Body,
        vocabulary: &Vocabulary,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        let [label, name] = body.labels(["type", "name"])?;
        let prefix = if body.kind == "data" { "data." } else { "" };
        let kind = format!("{prefix}{label}");
        let schema = vocabulary.schema(&kind).ok_or_else(|| {
            let known =
                vocabulary.resource_types.iter().filter_map(|(name, _)| name.strip_prefix(prefix));
            body.error(format!("there is no {} type `{label}`", body.kind))
                .suggest(label, known.filter(|name| !name.contains('.')))
        })?;
        let (plain, blocks) = names(schema);
        let errors = diagnostics.error_count();
        let attributes = [&plain[..], &Meta::ARGUMENTS, &["provider"]].concat();
        body.allow(&attributes, &[&blocks[..], &["dynamic", "lifecycle"]].concat(), diagnostics);
        let is_malformed = diagnostics.error_count() > errors;
        let provider = body
            .attribute("provider")
            .map(|expr| Ok((provider_name(&expr.tree, &expr.span)?, expr.span)));
        let mut nested = Vec::new();
        for block in body
            .all_blocks()
            .filter(|block| block.kind == "dynamic" || blocks.contains(&block.kind))
        {
            let parsed = Nested::parse(&block, schema, diagnostics);
            nested.extend(diagnostics.take(parsed));
        }
        Ok(Self {
            kind,
            name: name.to_owned(),
            meta: Meta::parse(body, diagnostics),
            provider: provider.and_then(|provider| diagnostics.take(provider)),
            arguments: arguments(body, &plain),
            nested,
            lifecycle: Lifecycle::parse(body, schema, vocabulary, diagnostics),
            is_malformed,
            takes_tags: body.kind == "resource" && plain.contains(&"tags"),
            check: None,
        })
    }

    pub fn is_data(&self) -> bool {
        self.kind.starts_with("data.")
    }
}

/// A schema's arguments, and its blocks.
pub(super) fn names(schema: &Schema) -> (Vec<&'static str>, Vec<&'static str>) {
    let those = |blocks: bool| {
        schema
            .fields
            .iter()
            .filter(|field| field.block.is_some() == blocks)
            .map(|field| field.name)
            .collect()
    };
    (those(false), those(true))
}

pub(super) fn arguments(body: &Body, allowed: &[&str]) -> BTreeMap<String, Expr> {
    allowed.iter().filter_map(|&name| Some((name.to_owned(), body.attribute(name)?))).collect()
}

impl Nested {
    pub(super) fn parse(
        block: &Body,
        owner: &Schema,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        let (kind, content, dynamic) = if block.kind == "dynamic" {
            let [kind] = block.labels(["block"])?;
            block.allow(&["for_each", "iterator"], &["content"], diagnostics);
            let iterator = match block.attribute("iterator") {
                None => kind.to_owned(),
                Some(expr) => {
                    let name = expr.tree.as_variable().map(|name| name.as_str().to_owned());
                    name.ok_or_else(|| Diagnostic::error("a bare name is required").at(&expr.span))?
                }
            };
            let [content] = <[Body; 1]>::try_from(block.blocks("content").collect::<Vec<_>>())
                .map_err(|_| block.error("a `dynamic` block needs one `content` block"))?;
            (kind, content, Some((iterator, block.required("for_each")?)))
        } else {
            block.labels([])?;
            (block.kind, block.clone(), None)
        };
        let schema =
            owner.fields.iter().find(|field| field.name == kind).and_then(|field| field.block);
        let schema = schema.ok_or_else(|| {
            block.error(format!("there is no block `{kind}` here")).suggest(kind, names(owner).1)
        })?;
        let (allowed, _) = names(schema);
        content.allow(&allowed, &[], diagnostics);
        Ok(Self {
            kind: kind.to_owned(),
            span: block.span.clone(),
            arguments: arguments(&content, &allowed),
            dynamic,
        })
    }
}

impl Lifecycle {
    fn parse(
        resource: &Body,
        schema: &Schema,
        vocabulary: &Vocabulary,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut blocks = resource.blocks("lifecycle");
        let Some(body) = blocks.next() else { return Self::default() };
        for extra in blocks {
            diagnostics.push(extra.error("a resource has only one `lifecycle` block"));
        }
        body.allow(
            &["prevent_destroy", "create_before_destroy", "ignore_changes", "replace_triggered_by"],
            &["precondition", "postcondition"],
            diagnostics,
        );
        let ignored =
            body.attribute("ignore_changes").map(|list| Ignored::parse_list(&list, schema));
        let mut replace_triggered_by = Vec::new();
        if let Some(list) = body.attribute("replace_triggered_by") {
            for item in diagnostics.take(literal_list(&list)).unwrap_or_default() {
                replace_triggered_by.extend(diagnostics.take(Target::trigger(&item, vocabulary)));
            }
        }
        let creates_first = diagnostics.take(body.flag("create_before_destroy")).flatten();
        Self {
            prevent_destroy: diagnostics.take(body.flag("prevent_destroy")).flatten() == Some(true),
            destroy_first: creates_first == Some(false),
            create_first: creates_first == Some(true),
            ignore_changes: ignored
                .and_then(|ignored| diagnostics.take(ignored))
                .unwrap_or_default(),
            replace_triggered_by,
            preconditions: Condition::all(&body, "precondition", diagnostics),
            postconditions: Condition::all(&body, "postcondition", diagnostics),
        }
    }
}

impl Ignored {
    fn parse_list(list: &Expr, schema: &Schema) -> Result<Vec<Self>> {
        let names = || schema.fields.iter().map(|field| field.name);
        if list.tree.as_variable().is_some_and(|word| word.as_str() == "all") {
            return Ok(names().map(|name| Self { argument: name.to_owned(), key: None }).collect());
        }
        let parse = |item: Expr| {
            let ignored = Self::parse(&item.tree).ok_or_else(|| {
                Diagnostic::error("an argument is required, such as `image` or `tags[\"owner\"]`")
                    .at(&item.span)
            })?;
            match ignored.argument.as_str() {
                name if names().any(|known| known == name) => Ok(ignored),
                name => Err(Diagnostic::error(format!("there is no argument `{name}` here"))
                    .at(&item.span)
                    .suggest(name, names())),
            }
        };
        literal_list(list)?.into_iter().map(parse).collect()
    }

    fn parse(tree: &Expression) -> Option<Self> {
        let Some(path) = tree.as_traversal() else {
            return Some(Self {
                argument: tree
                    .as_str()
                    .or(tree.as_variable().map(|name| name.as_str()))?
                    .to_owned(),
                key: None,
            });
        };
        let [step] = &path.operators[..] else { return None };
        let key = match step.value() {
            TraversalOperator::GetAttr(key) => key.as_str(),
            TraversalOperator::Index(key) => key.as_str()?,
            _ => return None,
        };
        Some(Self {
            argument: path.expr.as_variable()?.as_str().to_owned(),
            key: Some(key.to_owned()),
        })
    }
}
