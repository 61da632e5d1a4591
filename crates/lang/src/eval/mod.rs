//! Evaluates HCL expressions as Terraform does, over `hcl::edit`'s tree so that errors have spans.
//!
//! Start from [`Expr::evaluate`] and [`Value`]. What names refer to is up to a [`Scope`].

mod constraint;
mod convert;
mod display;
mod expression;
mod files;
mod functions;
mod json;
mod number;
mod operators;
mod references;
mod template;
#[cfg(test)]
pub mod tests;
mod traversal;
mod types;
mod value;

use std::sync::Arc;

pub use constraint::Constraint;
pub use display::quote;
pub use files::{Files, clean_path, plain};

/// The name of every function.
pub fn function_names() -> impl Iterator<Item = &'static str> {
    functions::names()
}

use hcl::edit::expr::Expression;
pub use number::Number;
pub use references::Reference;
pub use types::Type;
pub use value::{Data, Entries, Value};

use crate::diagnostic::{self, Diagnostic, Result, Source, Span};

/// Gives meaning to the names that an expression does not bind itself.
pub trait Scope {
    /// The value that `path` starts with, such as `var.size`, and how many names that took.
    fn lookup(&self, path: &[&str]) -> Result<(Value, usize)>;

    /// Where the functions that read files do so, if they are allowed here.
    fn files(&self) -> Option<&Files>;

    /// Set in a fetched module, which may read only the files in this folder.
    fn repository(&self) -> Option<&std::path::Path> {
        None
    }

    /// When the plan was made, if this expression is part of one.
    fn planned_at(&self) -> Option<jiff::Timestamp> {
        None
    }

    fn most_steps(&self) -> usize {
        crate::limits::STEPS
    }
}

/// The scope of an expression that must stand alone, such as a variable's default.
pub struct Constant;

impl Scope for Constant {
    fn lookup(&self, path: &[&str]) -> Result<(Value, usize)> {
        Err(Diagnostic::error(format!("`{}` cannot be used here", path.join(".")))
            .help("this value must be a constant; if it is text, put it in double quotes"))
    }

    fn files(&self) -> Option<&Files> {
        None
    }
}

/// An expression, with the file that its spans point into.
#[derive(Clone)]
pub struct Expr {
    pub tree: Arc<Expression>,
    pub span: Span,
}

impl Expr {
    pub fn new(source: &Source, tree: &Expression) -> Self {
        Self { tree: Arc::new(tree.clone()), span: Span::of(source, tree) }
    }

    /// `origin` stands in for a file name in messages.
    pub fn parse(origin: &str, text: &str) -> Result<Self> {
        let source = diagnostic::source(origin, text.trim());
        Ok(Self::new(&source, &crate::syntax::expression(&source)?))
    }

    /// A part of this expression.
    pub fn part(&self, tree: &Expression) -> Self {
        Self::new(&self.span.source, tree)
    }

    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value> {
        expression::Evaluator::new(&self.span.source, scope).evaluate(&self.tree)
    }

    pub fn evaluate_as(&self, scope: &dyn Scope, ty: &Type) -> Result<Value> {
        self.evaluate(scope)?.convert(ty).map_err(|why| Diagnostic::error(why).at(&self.span))
    }
}
