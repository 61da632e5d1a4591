//! The blocks of a module other than resources, as written and not yet evaluated.

use std::collections::BTreeMap;

use hcl::edit::expr::{Expression, ObjectKey};

use super::body::Body;
use super::vocabulary::Vocabulary;
use crate::address::{Address, MODULE};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Constant, Constraint, Expr, Scope, Type, Value};

/// A `validation`, `precondition`, `postcondition` or `assert`.
pub struct Condition {
    condition: Expr,
    message: Expr,
}

impl Condition {
    pub fn all(body: &Body, kind: &str, diagnostics: &mut Diagnostics) -> Vec<Self> {
        let mut parse = |block: Body| {
            block.allow(&["condition", "error_message"], &[], diagnostics);
            let [condition, message] =
                ["condition", "error_message"].map(|name| diagnostics.take(block.required(name)));
            Some(Self { condition: condition?, message: message? })
        };
        body.blocks(kind).filter_map(&mut parse).collect()
    }

    pub fn expressions(&self) -> [&Expr; 2] {
        [&self.condition, &self.message]
    }

    /// False if it cannot be decided until apply.
    pub fn check(&self, subject: &dyn std::fmt::Display, scope: &dyn Scope) -> Result<bool> {
        let holds = self.condition.evaluate_as(scope, &Type::Bool)?;
        let summary = match holds.as_bool() {
            Some(true) => return Ok(true),
            None if holds.is_unknown() => return Ok(false),
            None => "a condition cannot be null".to_owned(),
            Some(false) => {
                let message = self.message.evaluate_as(scope, &Type::String)?;
                let text = if message.sensitive { None } else { message.as_str() };
                format!(
                    "{subject}: {}",
                    text.unwrap_or("this condition fails, and its message is sensitive or unknown")
                        .trim()
                )
            }
        };
        Err(Diagnostic::error(summary).at(&self.condition.span))
    }
}

pub enum Repetition {
    Once,
    Count(Expr),
    ForEach(Expr),
}

/// What resources and module calls have in common.
pub struct Meta {
    pub span: Span,
    pub repetition: Repetition,
    pub depends_on: Vec<Expr>,
}

impl Meta {
    pub const ARGUMENTS: [&str; 3] = ["count", "for_each", "depends_on"];

    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Self {
        let repetition = match (body.attribute("count"), body.attribute("for_each")) {
            (None, None) => Repetition::Once,
            (Some(count), None) => Repetition::Count(count),
            (count, Some(each)) => {
                if let Some(count) = count {
                    diagnostics.push(
                        Diagnostic::error("a block cannot have both `count` and `for_each`")
                            .at(&count.span),
                    );
                }
                Repetition::ForEach(each)
            }
        };
        Self {
            span: body.span.clone(),
            repetition,
            depends_on: diagnostics.take(depends_on(body)).unwrap_or_default(),
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let repeat = match &self.repetition {
            Repetition::Once => None,
            Repetition::Count(expr) | Repetition::ForEach(expr) => Some(expr),
        };
        repeat.into_iter().chain(&self.depends_on)
    }
}

/// The items of a list that is read as written, rather than evaluated.
pub fn literal_list(expr: &Expr) -> Result<Vec<Expr>> {
    let items = expr
        .tree
        .as_array()
        .ok_or_else(|| Diagnostic::error("a list in square brackets is required").at(&expr.span))?;
    Ok(items.iter().map(|item| expr.part(item)).collect())
}

fn depends_on(body: &Body) -> Result<Vec<Expr>> {
    let items = body.attribute("depends_on").map_or(Ok(Vec::new()), |list| literal_list(&list))?;
    match items.iter().find(|item| !item.tree.is_traversal()) {
        Some(item) => {
            Err(Diagnostic::error("a resource or module is required, with no quotes")
                .at(&item.span))
        }
        None => Ok(items),
    }
}

/// `aws`, or `aws.production`.
pub fn provider_name(tree: &Expression, span: &Span) -> Result<String> {
    let name = match tree {
        Expression::Variable(cloud) => Some(cloud.as_str().to_owned()),
        other => Address::from_expression(other)
            .filter(|found| found.steps().len() == 1 && found.key().is_none())
            .map(String::from),
    };
    name.ok_or_else(|| {
        Diagnostic::error("a provider such as `aws.production` is required, with no quotes")
            .at(span)
    })
}

pub struct Variable {
    pub span: Span,
    pub constraint: Constraint,
    pub default: Option<Value>,
    pub sensitive: bool,
    nullable: bool,
    pub validations: Vec<Condition>,
}

impl Variable {
    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Self {
        body.allow(
            &["type", "default", "description", "sensitive", "nullable"],
            &["validation"],
            diagnostics,
        );
        let constraint =
            body.attribute("type").and_then(|ty| diagnostics.take(Constraint::parse(&ty)));
        let mut variable = Self {
            span: body.span.clone(),
            constraint: constraint.unwrap_or(Type::Any.into()),
            default: None,
            sensitive: diagnostics.take(body.flag("sensitive")).flatten() == Some(true),
            nullable: diagnostics.take(body.flag("nullable")).flatten() != Some(false),
            validations: Condition::all(body, "validation", diagnostics),
        };
        variable.default = body.attribute("default").map(|expr| {
            let value = expr.evaluate(&Constant).and_then(|value| {
                variable.accept(Some(&value)).map_err(|why| {
                    Diagnostic::error(format!("the default is not valid: {why}")).at(&expr.span)
                })
            });
            diagnostics.take(value).unwrap_or_else(Value::unknown)
        });
        variable
    }

    /// The variable's value, given what its caller supplied.
    pub fn accept(&self, given: Option<&Value>) -> Result<Value, String> {
        match (given.filter(|value| self.nullable || !value.is_null()), &self.default) {
            (Some(value), _) => self.constraint.apply(&value.clone().marked(self.sensitive)),
            (None, Some(default)) => Ok(default.clone()),
            (None, None) if given.is_some() => Err("it cannot be null".to_owned()),
            (None, None) => Err("it has no value and no default".to_owned()),
        }
    }
}

pub struct OutputBlock {
    pub span: Span,
    pub value: Option<Expr>,
    pub sensitive: bool,
    pub preconditions: Vec<Condition>,
    pub depends_on: Vec<Expr>,
}

impl OutputBlock {
    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Self {
        body.allow(
            &["value", "description", "sensitive", "depends_on"],
            &["precondition"],
            diagnostics,
        );
        Self {
            span: body.span.clone(),
            value: diagnostics.take(body.required("value")),
            sensitive: diagnostics.take(body.flag("sensitive")).flatten() == Some(true),
            preconditions: Condition::all(body, "precondition", diagnostics),
            depends_on: diagnostics.take(depends_on(body)).unwrap_or_default(),
        }
    }
}

pub struct Call {
    pub meta: Meta,
    pub source: Option<Expr>,
    /// The index of the module it calls, once that has been read.
    pub module: Option<usize>,
    /// Each with the span of its name.
    pub arguments: BTreeMap<String, (Span, Expr)>,
    /// The caller's provider for each of the names that the module uses.
    pub providers: BTreeMap<String, String>,
}

impl Call {
    pub const RESERVED: [&str; 7] =
        ["source", "version", "providers", "count", "for_each", "depends_on", "lifecycle"];

    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Self {
        let names: Vec<&str> =
            body.attributes().map(|(name, ..)| name).filter(|&name| name != "version").collect();
        body.allow(&names, &[], diagnostics);
        let arguments = body.attributes().filter(|(name, ..)| !Self::RESERVED.contains(name));
        Self {
            meta: Meta::parse(body, diagnostics),
            source: diagnostics.take(body.required("source")),
            module: None,
            arguments: arguments
                .map(|(name, span, expr)| (name.to_owned(), (span, expr)))
                .collect(),
            providers: body
                .attribute("providers")
                .and_then(|map| diagnostics.take(provider_map(&map)))
                .unwrap_or_default(),
        }
    }
}

fn provider_map(map: &Expr) -> Result<BTreeMap<String, String>> {
    let pairs = map.tree.as_object().ok_or_else(|| {
        Diagnostic::error("a map such as `{ aws = aws.production }` is required").at(&map.span)
    })?;
    let pair = |(key, value): (&ObjectKey, &hcl::edit::expr::ObjectValue)| {
        let inner = match key {
            ObjectKey::Ident(name) => name.as_str().to_owned(),
            ObjectKey::Expression(tree) => provider_name(tree, &map.span)?,
        };
        Ok((inner, provider_name(value.expr(), &map.span)?))
    };
    pairs.iter().map(pair).collect()
}

pub struct ProviderBlock {
    pub span: Span,
    pub cloud: String,
    /// Each with the span of its name.
    pub settings: BTreeMap<String, (Span, Expr)>,
}

impl ProviderBlock {
    /// Returns its name too: the cloud, and then any alias.
    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Result<(String, Self)> {
        let [cloud] = body.labels(["cloud"])?;
        body.allow(&body.attributes().map(|(name, ..)| name).collect::<Vec<_>>(), &[], diagnostics);
        let name = match body.attribute("alias") {
            None => cloud.to_owned(),
            Some(alias) => {
                let value = alias.evaluate_as(&Constant, &Type::String)?;
                let text = value.as_str().filter(|&text| hcl::edit::Ident::try_new(text).is_ok());
                format!(
                    "{cloud}.{}",
                    text.ok_or_else(
                        || Diagnostic::error("an alias must be a valid name").at(&alias.span)
                    )?
                )
            }
        };
        let settings = body.attributes().filter(|(name, ..)| *name != "alias");
        let settings = settings.map(|(name, span, expr)| (name.to_owned(), (span, expr))).collect();
        Ok((name, Self { span: body.span.clone(), cloud: cloud.to_owned(), settings }))
    }
}

fn address(body: &Body, name: &str, vocabulary: &Vocabulary) -> Result<Address> {
    let expr = body.required(name)?;
    let address = Address::from_expression(&expr.tree);
    address
        .filter(|address| address.kind() == MODULE || vocabulary.schema(address.kind()).is_some())
        .ok_or_else(|| {
            Diagnostic::error("the address of a resource or module is required, with no quotes")
                .at(&expr.span)
        })
}

pub struct Moved {
    pub span: Span,
    pub from: Address,
    pub to: Address,
}

impl Moved {
    pub fn parse(
        body: &Body,
        vocabulary: &Vocabulary,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        body.allow(&["from", "to"], &[], diagnostics);
        let from = address(body, "from", vocabulary)?;
        let to = address(body, "to", vocabulary)?;
        if from.kind() != to.kind() {
            return Err(body.error(format!("a {} cannot become a {}", from.kind(), to.kind())));
        }
        Ok(Self { span: body.span.clone(), from, to })
    }
}

pub struct Removed {
    pub span: Span,
    pub from: Address,
    pub destroy: bool,
}

impl Removed {
    pub fn parse(
        body: &Body,
        vocabulary: &Vocabulary,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        body.allow(&["from"], &["lifecycle"], diagnostics);
        let mut destroy = false;
        if body.blocks("lifecycle").next().is_none() {
            diagnostics.push(
                Diagnostic::warning(
                    "this forgets the resource and leaves it running, \
                     where Terraform would destroy it",
                )
                .at(&body.span)
                .help("say which you mean, with `lifecycle { destroy = false }` or `true`"),
            );
        }
        for lifecycle in body.blocks("lifecycle") {
            lifecycle.allow(&["destroy"], &[], diagnostics);
            destroy = lifecycle.flag("destroy")? == Some(true);
        }
        Ok(Self { span: body.span.clone(), from: address(body, "from", vocabulary)?, destroy })
    }
}
