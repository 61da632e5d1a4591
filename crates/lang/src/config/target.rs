//! An address whose keys are expressions, as in `gpu_pool.train[each.key]`.

use hcl::edit::expr::TraversalOperator;

use super::vocabulary::Vocabulary;
use crate::address::{Address, Key, MODULE};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::eval::{Expr, Scope};

pub struct Target {
    pub expr: Expr,
    /// The type, name and key of each module on the way, and then of the resource.
    steps: Vec<(String, String, Option<Expr>)>,
    pub attribute: Option<String>,
}

/// One entry of `replace_triggered_by`, for one instance.
#[derive(Clone)]
pub struct Trigger {
    /// With no key, it stands for every instance of its block.
    pub address: Address,
    pub attribute: Option<String>,
    pub span: Span,
}

impl Target {
    /// The `to` of an `import` block.
    pub fn resource(expr: &Expr, vocabulary: &Vocabulary) -> Result<Self> {
        let target = Self::parse(expr, vocabulary).filter(|target| target.attribute.is_none());
        target.ok_or_else(|| {
            Diagnostic::error("the address of a resource is required, with no quotes")
                .at(&expr.span)
        })
    }

    /// An entry of `replace_triggered_by`.
    pub fn trigger(expr: &Expr, vocabulary: &Vocabulary) -> Result<Self> {
        let target = Self::parse(expr, vocabulary).filter(|target| target.steps.len() == 1);
        target.ok_or_else(|| {
            Diagnostic::error("a resource of this module is required, or one whole attribute of it")
                .at(&expr.span)
                .help("write it as in `[bucket.data]` or `[gpu_pool.head[each.key].image]`")
        })
    }

    fn parse(expr: &Expr, vocabulary: &Vocabulary) -> Option<Self> {
        let path = expr.tree.as_traversal()?;
        // Each name, with the key that follows it.
        let mut parts = vec![(path.expr.as_variable()?.as_str().to_owned(), None)];
        for operator in &path.operators {
            match operator.value() {
                TraversalOperator::GetAttr(name) => parts.push((name.as_str().to_owned(), None)),
                TraversalOperator::Index(key) => {
                    if parts.last_mut()?.1.replace(expr.part(key)).is_some() {
                        return None;
                    }
                }
                _ => return None,
            }
        }

        let mut steps = Vec::new();
        let mut rest = &parts[..];
        loop {
            let [(kind, None), (name, key), after @ ..] = rest else { return None };
            steps.push((kind.clone(), name.clone(), key.clone()));
            rest = after;
            if kind != MODULE {
                vocabulary.schema(kind)?;
                break;
            }
        }
        let attribute = match rest {
            [] => None,
            [(name, None)] => Some(name.clone()),
            _ => return None,
        };
        Some(Self { expr: expr.clone(), steps, attribute })
    }

    pub fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.steps.iter().filter_map(|(.., key)| key.as_ref())
    }

    /// None while a key is unknown.
    pub fn address(&self, scope: &dyn Scope) -> Result<Option<Address>> {
        let mut address = Address::default();
        for (kind, name, expr) in &self.steps {
            let Some(expr) = expr else {
                address = address.child(kind, name, None);
                continue;
            };
            let value = expr.evaluate(scope)?;
            if value.is_unknown() {
                return Ok(None);
            }
            let index = value.as_number().and_then(|number| u64::try_from(number.to_i64()?).ok());
            let key = index.map(Key::Index).or(value.as_str().map(|key| Key::Name(key.to_owned())));
            if key.is_none() || value.sensitive {
                let summary = "a key must be a string or a whole number, and not sensitive";
                return Err(Diagnostic::error(summary).at(&expr.span));
            }
            address = address.child(kind, name, key);
        }
        Ok(Some(address))
    }
}
