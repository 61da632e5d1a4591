//! The `gpuform`, `provider` and `import` blocks, which are evaluated before any resource.

use std::collections::{BTreeMap, BTreeSet};

use super::imports::Import;
use super::module::Item;
use super::{Context, OfflineData, Walk};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Expr, Type, Value};

/// An argument of every `provider` block, which the core acts on.
pub const EXCLUDE_REGIONS: &str = "exclude_regions";

pub struct Settings {
    pub project: String,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub imports: Vec<Import>,
}

pub struct ProviderSettings {
    pub span: Span,
    pub cloud: String,
    /// Each with the span of its name. A value is absent if it is null or not known.
    pub values: BTreeMap<String, (Span, Option<String>)>,
    pub excluded_regions: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    /// The full walk that follows reports whatever goes wrong on the way here.
    pub(super) fn over_settings(context: Context<'a>) -> Self {
        let needed = context.graph.settings();
        Self::over(
            context,
            &|node| needed.contains(&node),
            &mut |_, _| Value::unknown(),
            &mut Diagnostics::default(),
        )
    }
}

impl Settings {
    /// Stands in for a name that depends on a variable with no value.
    pub const UNKNOWN_PROJECT: &str = "unknown";

    /// As if there were an empty `provider` block for each, and nothing else.
    pub fn for_clouds<'c>(clouds: impl Iterator<Item = &'c str>) -> Self {
        let span = Span { source: crate::diagnostic::source("", ""), range: 0..0 };
        let block = |cloud: &str| {
            (
                cloud.to_owned(),
                ProviderSettings {
                    span: span.clone(),
                    cloud: cloud.to_owned(),
                    values: BTreeMap::new(),
                    excluded_regions: BTreeSet::new(),
                },
            )
        };
        Self { project: String::new(), providers: clouds.map(block).collect(), imports: Vec::new() }
    }

    pub fn evaluate(context: Context, diagnostics: &mut Diagnostics) -> Self {
        let root = context.config.root();
        let needed = context.graph.settings();
        let walk = Walk::over_settings(context);
        for node in needed
            .iter()
            .map(|&node| &context.graph.items[node])
            .filter(|node| node.item == Item::Settings)
        {
            if let Some(resource) = node.upstream.first()
                && node.module == 0
            {
                let error = Diagnostic::error(format!(
                    "`gpuform`, `provider`, `pricing` and `import` blocks cannot depend on a \
                     resource, as they do on {resource}"
                ));
                diagnostics.push(Diagnostic { span: node.span.clone(), ..error });
            }
        }
        let text =
            |expr: &Expr| -> Result<Value> { expr.evaluate_as(&walk.scope(0, &[]), &Type::String) };
        let project =
            root.project.as_ref().ok_or_else(no_project).and_then(|expr| match text(expr)? {
                value if value.is_unknown() => Ok(Self::UNKNOWN_PROJECT.to_owned()),
                value => {
                    let name = value
                        .as_str()
                        .map(str::trim)
                        .filter(|name| !name.is_empty() && !value.sensitive);
                    name.map(str::to_owned).ok_or_else(|| {
                        Diagnostic::error("`project` cannot be empty or sensitive").at(&expr.span)
                    })
                }
            });
        let mut providers = BTreeMap::new();
        for (name, block) in &root.providers {
            let mut values = BTreeMap::new();
            let mut excluded_regions = BTreeSet::new();
            for (setting, (span, expr)) in &block.settings {
                if setting == EXCLUDE_REGIONS {
                    let regions = expr
                        .evaluate(&walk.scope(0, &[]))
                        .and_then(|value| regions_of(&value, &block.cloud, context.data));
                    excluded_regions = diagnostics
                        .take(regions.map_err(|error| error.at(&expr.span)))
                        .unwrap_or_default();
                    continue;
                }
                let value = diagnostics.take(text(expr)).unwrap_or_else(Value::unknown);
                if value.sensitive {
                    let error = Diagnostic::error(format!(
                        "`{setting}` cannot be sensitive, because state records the account"
                    ))
                    .at(&expr.span);
                    diagnostics
                        .push(error.help("if it is no secret, wrap it in `nonsensitive(…)`"));
                }
                values.insert(setting.clone(), (span.clone(), value.as_str().map(str::to_owned)));
            }
            providers.insert(
                name.clone(),
                ProviderSettings {
                    span: block.span.clone(),
                    cloud: block.cloud.clone(),
                    values,
                    excluded_regions,
                },
            );
        }
        let mut imports = Vec::new();
        for block in &root.imports {
            imports.extend(diagnostics.take(block.evaluate(&walk)).unwrap_or_default());
        }
        Self { project: diagnostics.take(project).unwrap_or_default(), providers, imports }
    }
}

/// Like any other list of the language, it may be given as one item.
fn regions_of(value: &Value, cloud: &str, data: &dyn OfflineData) -> Result<BTreeSet<String>> {
    let mut regions = BTreeSet::new();
    if value.is_null() || value.has_unknown() {
        return Ok(regions);
    }
    for item in value.items().unwrap_or(std::slice::from_ref(value)) {
        let text = if value.has_sensitive() { None } else { item.as_str() };
        let Some(name) = text else {
            return Err(Diagnostic::error(format!(
                "`{EXCLUDE_REGIONS}` must be a list of strings, and not sensitive"
            )));
        };
        let name = name.trim().to_lowercase();
        let known = data.regions(cloud);
        if !known.contains(&name.as_str()) {
            return Err(
                Diagnostic::error(format!("{cloud} has no region {name:?}")).suggest(&name, known)
            );
        }
        regions.insert(name);
    }
    Ok(regions)
}

fn no_project() -> Diagnostic {
    Diagnostic::error("the configuration names no project").help(
        "add `gpuform { project = \"a-name-of-your-own\" }`; it marks \
         everything that this configuration owns",
    )
}
