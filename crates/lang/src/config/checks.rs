//! `check` blocks: assertions that warn, and never stop a plan or an apply.

use super::blocks::Condition;
use super::body::Body;
use super::module::{Item, Module};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};

/// A data source inside it is kept with the module's other blocks.
pub struct CheckBlock {
    pub span: Span,
    pub assertions: Vec<Condition>,
}

impl CheckBlock {
    pub fn parse(body: &Body, diagnostics: &mut Diagnostics) -> Self {
        body.allow(&[], &["assert", "data"], diagnostics);
        if body.blocks("assert").next().is_none() {
            diagnostics.push(body.error("a `check` block needs at least one `assert` block"));
        }
        Self { span: body.span.clone(), assertions: Condition::all(body, "assert", diagnostics) }
    }
}

/// Refuses a reference to a check's own data source from outside that check. Failing to read such a
/// source is only a warning, so nothing that is built may rest on it.
pub fn check_scope(module: &Module, referrer: &Item, path: &[&str]) -> Result<()> {
    let Some((target, _)) = module.resolve(path)? else { return Ok(()) };
    match module.check_of(&target) {
        Some(check) if module.check_of(referrer) != Some(check) => Err(Diagnostic::error(format!(
            "this data source can be used only inside check `{check}`"
        ))),
        _ => Ok(()),
    }
}
