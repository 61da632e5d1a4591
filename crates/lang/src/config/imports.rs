//! `import` blocks.

use super::Walk;
use super::body::Body;
use super::target::Target;
use super::vocabulary::Vocabulary;
use crate::address::Address;
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Expr, Scope, Value};
use crate::limits;

pub struct ImportBlock {
    to: Target,
    id: Expr,
    for_each: Option<Expr>,
}

#[derive(Clone)]
pub struct Import {
    pub to: Address,
    /// Several are divided by commas.
    pub id: String,
    pub span: Option<Span>,
}

impl ImportBlock {
    pub fn parse(
        body: &Body,
        vocabulary: &Vocabulary,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        body.allow(&["to", "id", "for_each"], &[], diagnostics);
        Ok(Self {
            to: Target::resource(&body.required("to")?, vocabulary)?,
            id: body.required("id")?,
            for_each: body.attribute("for_each"),
        })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.to.keys().chain([&self.id]).chain(&self.for_each)
    }

    /// Leaves out what is unknown, as when only validating.
    pub fn evaluate(&self, walk: &Walk) -> Result<Vec<Import>> {
        let Some(for_each) = &self.for_each else {
            return Ok(Vec::from_iter(self.import(&walk.scope(0, &[]))?));
        };
        let problem =
            |why: String| Diagnostic::error(format!("`for_each` {why}")).at(&for_each.span);
        let collection = for_each.evaluate(&walk.scope(0, &[]))?;
        if collection.is_unknown() {
            return Ok(Vec::new());
        }
        if collection.sensitive {
            return Err(problem(
                "cannot be sensitive, because its keys become addresses".to_owned(),
            ));
        }
        let Some(pairs) = collection.pairs() else {
            return Err(problem(format!(
                "needs a map, a set or a list, not {}",
                collection.noun()
            )));
        };
        if pairs.len() > limits::INSTANCES {
            return Err(problem(format!("has more items than the limit of {}", limits::INSTANCES)));
        }
        let mut imports = Vec::new();
        for (key, value) in pairs {
            let each = [("each".to_owned(), Value::object([("key", key), ("value", value)]))];
            imports.extend(self.import(&walk.scope(0, &each))?);
        }
        Ok(imports)
    }

    fn import(&self, scope: &dyn Scope) -> Result<Option<Import>> {
        let Some(to) = self.to.address(scope)? else { return Ok(None) };
        let value = self.id.evaluate(scope)?;
        let items = value.items().unwrap_or(std::slice::from_ref(&value));
        let ids: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
        match ids {
            Some(ids) if !value.has_sensitive() => {
                Ok(Some(Import { to, id: ids.join(","), span: Some(self.id.span.clone()) }))
            }
            _ if value.has_unknown() => Ok(None),
            _ => {
                Err(Diagnostic::error("`id` must be a string or a list of them, and not sensitive")
                    .at(&self.id.span))
            }
        }
    }
}
