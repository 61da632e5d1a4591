//! From a block with `count`, `for_each` and `dynamic` to its instances and their arguments.

use std::collections::{BTreeMap, BTreeSet};

use super::blocks::{Condition, Repetition};
use super::frame::{Bindings, Expansion};
use super::module::declared;
use super::raw_arguments::RawArguments;
use super::resource::{Lifecycle, Nested, ResourceBlock};
use super::target::Trigger;
use super::walk::{Position, Visitor, Walk};
use crate::address::{Address, Key};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Span};
use crate::eval::{Data, Entries, Expr, Type, Value};
use crate::limits;

#[derive(Clone)]
pub struct Instance<'a> {
    pub address: Address,
    pub raw: RawArguments,
    pub lifecycle: &'a Lifecycle,
    /// What its `replace_triggered_by` names.
    pub triggers: Vec<Trigger>,
    /// The nearest resource blocks that it depends on.
    pub depends_on: &'a BTreeSet<Address>,
    /// The provider to use for each cloud.
    pub providers: BTreeMap<String, String>,
    /// The cloud of its `provider` argument, if it has one.
    pub pinned_cloud: Option<String>,
    /// It stands in for instances that are not known, and must not be built.
    pub is_imagined: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn resource(
        &mut self,
        at: Position,
        block: &'a ResourceBlock,
        visitor: &mut Visitor<'a, '_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Value> {
        let Expansion { instances, is_known } = self.expand(at, &block.meta.repetition)?;
        let at = Position { lenient: at.lenient || !is_known, ..at };
        let mut values = Vec::new();
        for (key, mut bindings) in instances {
            let address =
                self.frames[at.frame].address.child(&block.kind, &block.name, key.clone());
            let errors = diagnostics.error_count();
            let before = diagnostics.count();
            self.check(at, &address, &block.lifecycle.preconditions, &bindings, diagnostics);
            let mut raw = self.raw(at, block, &bindings, diagnostics);
            if block.takes_tags {
                diagnostics.take(self.add_default_tags(&mut raw));
            }
            raw.lenient |= diagnostics.error_count() > errors;
            let value = if block.is_malformed {
                Value::unknown()
            } else if let Some(value) = self.context.data.read(&block.kind, &mut raw, diagnostics) {
                value
            } else {
                let instance = self.instance(at, block, address.clone(), raw, &bindings)?;
                visitor(
                    Instance { is_imagined: instance.is_imagined || !is_known, ..instance },
                    diagnostics,
                )
            };
            bindings.push(("self".to_owned(), value.clone()));
            self.check(at, &address, &block.lifecycle.postconditions, &bindings, diagnostics);
            address.attribute(diagnostics, before);
            values.push((key, value));
        }
        Ok(Expansion { instances: values, is_known }.value(&block.meta.repetition, Value::clone))
    }

    fn instance(
        &self,
        at: Position,
        block: &'a ResourceBlock,
        address: Address,
        raw: RawArguments,
        bindings: &Bindings,
    ) -> Result<Instance<'a>> {
        let mut triggers = Vec::new();
        for target in &block.lifecycle.replace_triggered_by {
            if let Some(inner) = target.address(&self.scope(at.frame, bindings))? {
                let address = self.frames[at.frame].address.join(&inner);
                triggers.push(Trigger {
                    address,
                    attribute: target.attribute.clone(),
                    span: target.expr.span.clone(),
                });
            }
        }
        let named = &self.frames[at.frame].providers;
        let mut providers: BTreeMap<_, _> =
            named.clone().into_iter().filter(|(name, _)| !name.contains('.')).collect();
        let mut pinned_cloud = None;
        if let Some((name, span)) = &block.provider {
            let provider =
                &named[&declared("provider", name, named).map_err(|error| error.at(span))?];
            let cloud = provider.split('.').next().unwrap_or_default();
            providers.insert(cloud.to_owned(), provider.clone());
            pinned_cloud = Some(cloud.to_owned());
        }
        let depends_on = &self.context.graph.items[at.node].upstream;
        Ok(Instance {
            address,
            raw,
            lifecycle: &block.lifecycle,
            triggers,
            depends_on,
            providers,
            pinned_cloud,
            is_imagined: self.frames[at.frame].is_imagined,
        })
    }

    fn check(
        &mut self,
        at: Position,
        address: &Address,
        conditions: &[Condition],
        bindings: &Bindings,
        diagnostics: &mut Diagnostics,
    ) {
        for condition in conditions {
            if diagnostics.take(condition.check(address, &self.scope(at.frame, bindings)))
                == Some(false)
            {
                self.undecided.insert(address.clone());
            }
        }
    }

    fn evaluate_all(
        &self,
        at: Position,
        arguments: &BTreeMap<String, Expr>,
        bindings: &Bindings,
        diagnostics: &mut Diagnostics,
    ) -> Entries {
        let mut evaluate = |expr: &Expr| {
            diagnostics
                .take(expr.evaluate(&self.scope(at.frame, bindings)))
                .unwrap_or_else(Value::unknown)
        };
        arguments.iter().map(|(name, expr)| (name.clone(), evaluate(expr))).collect()
    }

    fn raw(
        &mut self,
        at: Position,
        block: &ResourceBlock,
        bindings: &Bindings,
        diagnostics: &mut Diagnostics,
    ) -> RawArguments {
        let mut raw = RawArguments {
            values: self.evaluate_all(at, &block.arguments, bindings, diagnostics),
            spans: block
                .arguments
                .iter()
                .map(|(name, expr)| (name.clone(), expr.span.clone()))
                .collect(),
            span: block.meta.span.clone(),
            lenient: at.lenient,
        };
        let mut nested = BTreeMap::<&String, Vec<Value>>::new();
        for inner in &block.nested {
            raw.spans.entry(inner.kind.clone()).or_insert_with(|| inner.span.clone());
            let values = self.nested(at, inner, bindings, diagnostics);
            nested
                .entry(&inner.kind)
                .or_default()
                .extend(diagnostics.take(values).unwrap_or(vec![Value::unknown()]));
        }
        raw.values
            .extend(nested.into_iter().map(|(kind, values)| (kind.clone(), Value::tuple(values))));
        raw
    }

    fn nested(
        &mut self,
        at: Position,
        block: &Nested,
        bindings: &Bindings,
        diagnostics: &mut Diagnostics,
    ) -> Result<Vec<Value>> {
        let Some((iterator, each)) = &block.dynamic else {
            return Ok(vec![Value::object(self.evaluate_all(
                at,
                &block.arguments,
                bindings,
                diagnostics,
            ))]);
        };
        let collection = each.evaluate(&self.scope(at.frame, bindings))?;
        if collection.is_unknown() {
            return Ok(vec![collection]);
        }
        let pairs = collection.pairs().ok_or_else(|| {
            Diagnostic::error(format!("cannot loop over {}", collection.noun())).at(&each.span)
        })?;
        self.count_instances(pairs.len(), &each.span)?;
        let content = |(key, value)| {
            let element =
                Value::object([("key", key), ("value", value)]).marked(collection.sensitive);
            let bindings = [&bindings[..], &[(iterator.clone(), element)]].concat();
            Value::object(self.evaluate_all(at, &block.arguments, &bindings, diagnostics))
        };
        Ok(pairs.into_iter().map(content).collect())
    }

    fn count_instances(&mut self, more: usize, span: &Span) -> Result<()> {
        let total = self.instance_count.saturating_add(more);
        if total > limits::INSTANCES {
            return Err(Diagnostic::error(format!(
                "this makes more instances than the limit of {}",
                limits::INSTANCES
            ))
            .at(span));
        }
        self.instance_count = total;
        Ok(())
    }

    /// Where the instances are not known and that is excused, one stands in for them all.
    pub(super) fn expand(
        &mut self,
        at: Position,
        repetition: &Repetition,
    ) -> Result<Expansion<Bindings>> {
        let count = |index: Value| vec![("count".to_owned(), Value::object([("index", index)]))];
        let each = |key: Value, value: Value| {
            vec![("each".to_owned(), Value::object([("key", key), ("value", value)]))]
        };
        let (name, expr, ty) = match repetition {
            Repetition::Once => {
                if let Some(span) = &self.context.graph.items[at.node].span {
                    self.count_instances(1, span)?;
                }
                return Ok(Expansion { instances: vec![(None, Vec::new())], is_known: true });
            }
            Repetition::Count(expr) => ("count", expr, Type::Number),
            Repetition::ForEach(expr) => ("for_each", expr, Type::Any),
        };
        let problem =
            |summary: &str| Diagnostic::error(format!("`{name}` {summary}")).at(&expr.span);
        let value = expr.evaluate_as(&self.scope(at.frame, &[]), &ty)?;
        let instances = match (&value.data, repetition) {
            (_, Repetition::ForEach(_)) if value.sensitive => {
                return Err(problem("cannot be sensitive, because its keys become addresses"));
            }
            (Data::Unknown(_), _) if !at.lenient && !self.context.partial => {
                return Err(problem("must be known at plan time").help(
                    "it depends on something that is not built yet; build that first, with -target",
                ));
            }
            (Data::Unknown(_), Repetition::Count(_)) => {
                vec![(Some(Key::Index(0)), count(Value::unknown()))]
            }
            (Data::Unknown(_), _) => {
                vec![(Some(Key::Name("?".to_owned())), each(Value::unknown(), Value::unknown()))]
            }
            (_, Repetition::Count(_)) => {
                let whole = value
                    .as_number()
                    .filter(|number| !number.is_negative())
                    .and_then(|number| number.integer());
                let total = usize::try_from(
                    whole.ok_or_else(|| problem("must be a whole number, zero or more"))?,
                )
                .unwrap_or(usize::MAX);
                self.count_instances(total, &expr.span)?;
                (0..total)
                    .map(|index| (Some(Key::Index(index as u64)), count(index.into())))
                    .collect()
            }
            (Data::Set(..) | Data::Map(..) | Data::Object(_), _) => {
                self.count_instances(value.members().count(), &expr.span)?;
                let instance = |(key, value): (Value, Value)| {
                    Some((Some(Key::Name(key.as_str()?.to_owned())), each(key, value)))
                };
                let instances = value
                    .pairs()
                    .unwrap_or_default()
                    .into_iter()
                    .map(instance)
                    .collect::<Option<_>>();
                instances.ok_or_else(|| problem("needs a set of strings, with no null in it"))?
            }
            _ => {
                let error =
                    problem(&format!("needs a map or a set of strings, not {}", value.noun()));
                return Err(if value.items().is_some() {
                    error.help("wrap the list in `toset(…)`")
                } else {
                    error
                });
            }
        };
        Ok(Expansion { instances, is_known: !value.is_unknown() })
    }
}
