//! Evaluates every item of a configuration, dependencies first, for each instance of its module.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::graph::NodeIndex;

use super::frame::{Expansion, Frame, FrameScope};
use super::module::{Item, Module};
use super::{Config, Graph, Instance, OfflineData};
use crate::address::{Address, MODULE};
use crate::diagnostic::{Diagnostic, Diagnostics, Result};
use crate::eval::{Entries, Expr, Files, Reference, Scope, Value};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub graph: &'a Graph,
    pub files: &'a Files,
    pub data: &'a dyn OfflineData,
    /// The root module's, already checked against their types.
    pub variables: &'a Entries,
    pub workspace: &'a str,
    /// What `plantimestamp` gives.
    pub planned_at: jiff::Timestamp,
    /// Values that a plan would need may be unknown, as when only validating.
    pub lenient: bool,
    /// `count` and `for_each` may be unknown, because `-target` may leave their blocks out.
    pub partial: bool,
}

/// Says what a resource instance exports.
pub type Visitor<'a, 'v> = dyn FnMut(Instance<'a>, &mut Diagnostics) -> Value + 'v;

#[derive(Clone)]
pub struct Output {
    pub value: Value,
    pub sensitive: bool,
}

pub struct Walk<'a> {
    pub(super) context: Context<'a>,
    pub(super) frames: Vec<Frame>,
    /// The frames of each module.
    frames_of: HashMap<usize, Vec<usize>>,
    pub(super) instance_count: usize,
    /// Instances with a condition that cannot be decided until apply.
    pub undecided: BTreeSet<Address>,
    pub outputs: BTreeMap<String, Output>,
    /// A warning for whatever has gone wrong inside a `check` block.
    pub failed_checks: Diagnostics,
}

/// One item being evaluated in one frame.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub node: NodeIndex,
    pub frame: usize,
    pub lenient: bool,
}

impl<'a> Walk<'a> {
    pub fn run(
        context: Context<'a>,
        visitor: &mut Visitor<'a, '_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        Self::over(context, &|_| true, visitor, diagnostics)
    }

    /// Evaluates one resource block, and only what it depends on.
    pub fn up_to(
        context: Context<'a>,
        block: &Address,
        visitor: &mut Visitor<'a, '_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let needed = context.graph.needed_by(block);
        Self::over(context, &|node| needed.contains(&node), visitor, diagnostics)
    }

    pub(super) fn over(
        context: Context<'a>,
        wanted: &dyn Fn(NodeIndex) -> bool,
        visitor: &mut Visitor<'a, '_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let root = Frame {
            module: 0,
            address: Address::default(),
            caller: None,
            providers: context
                .config
                .root()
                .providers
                .keys()
                .map(|name| (name.clone(), name.clone()))
                .collect(),
            values: HashMap::new(),
            children: HashMap::new(),
            is_imagined: false,
        };
        let mut walk = Self {
            context,
            frames: vec![root],
            frames_of: [(0, vec![0])].into(),
            instance_count: 0,
            undecided: BTreeSet::new(),
            outputs: BTreeMap::new(),
            failed_checks: Diagnostics::default(),
        };
        let items = &context.graph.items;
        let mut failed = vec![false; items.node_count()];
        for &node in context.graph.order.iter().filter(|&&node| wanted(node)) {
            // What follows from an earlier error is not reported as a new one.
            let excused =
                items[node].is_broken || items.neighbors(node).any(|other| failed[other.index()]);
            let is_in_check =
                context.config.modules[items[node].module].check_of(&items[node].item).is_some();
            let mut of_check = Diagnostics::default();
            let diagnostics = if is_in_check { &mut of_check } else { &mut *diagnostics };
            let errors = diagnostics.error_count();
            for frame in walk.frames_of.get(&items[node].module).cloned().unwrap_or_default() {
                let lenient = context.lenient || excused || walk.frames[frame].is_imagined;
                let before = diagnostics.count();
                let value = walk.item(Position { node, frame, lenient }, visitor, diagnostics);
                if let Some(Some(value)) = diagnostics.take(value) {
                    walk.frames[frame].values.insert(items[node].item.clone(), value);
                }
                walk.frames[frame].address.attribute(diagnostics, before);
            }
            failed[node.index()] = excused || diagnostics.error_count() > errors;
            walk.failed_checks.append(of_check.into_warnings());
        }
        walk
    }

    /// Evaluates an expression as if it stood in the root module.
    pub fn evaluate(&self, expr: &Expr) -> Result<Value> {
        // `try`, `can` and a branch that is not taken would hide these.
        if let Some(error) = expr.unknown_functions().into_iter().next() {
            return Err(error);
        }
        for Reference { path, span } in expr.references() {
            let path: Vec<&str> = path.iter().map(String::as_str).collect();
            self.context
                .graph
                .targets(self.context.config, 0, &path)
                .map_err(|error| error.at(&span))?;
        }
        expr.evaluate(&self.scope(0, &[]))
    }

    /// What a name means in the root module.
    pub fn lookup(&self, path: &[&str]) -> Result<(Value, usize)> {
        self.scope(0, &[]).lookup(path)
    }

    pub(super) fn scope<'s>(
        &'s self,
        frame: usize,
        bindings: &'s [(String, Value)],
    ) -> FrameScope<'s> {
        FrameScope { walk: self, frame, bindings }
    }

    pub(super) fn module(&self, frame: usize) -> &'a Module {
        &self.context.config.modules[self.frames[frame].module]
    }

    fn item(
        &mut self,
        at: Position,
        visitor: &mut Visitor<'a, '_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Value>> {
        let module = self.module(at.frame);
        Ok(match &self.context.graph.items[at.node].item {
            Item::Settings => None,
            Item::Variable(name) => self.variable(at.frame, name)?,
            Item::Validation(name) => {
                let subject = self.frames[at.frame].address.child("var", name, None);
                for validation in &module.variables[name].validations {
                    diagnostics.take(validation.check(&subject, &self.scope(at.frame, &[])));
                }
                None
            }
            Item::Check(name) => {
                let subject = self.frames[at.frame].address.child("check", name, None);
                for assertion in &module.checks[name].assertions {
                    diagnostics.take(assertion.check(&subject, &self.scope(at.frame, &[])));
                }
                None
            }
            Item::Local(name) => Some(module.locals[name].1.evaluate(&self.scope(at.frame, &[]))?),
            Item::Resource(name) => {
                Some(self.resource(at, &module.resources[name], visitor, diagnostics)?)
            }
            Item::Call(name) => self.call(at, name).map(|()| None)?,
            Item::Output(name) => self.output(at.frame, name)?,
        })
    }

    fn variable(&self, frame: usize, name: &str) -> Result<Option<Value>> {
        let module = self.module(frame);
        let (Some((caller, bindings)), Some((_, call))) =
            (&self.frames[frame].caller, &module.caller)
        else {
            return Ok(self.context.variables.get(name).cloned());
        };
        let call = &self.module(*caller).calls[call];
        let argument = call.arguments.get(name).map(|(_, expr)| expr);
        let given =
            argument.map(|expr| expr.evaluate(&self.scope(*caller, bindings))).transpose()?;
        module.variables[name].accept(given.as_ref()).map(Some).map_err(|why| {
            Diagnostic::error(format!("the module's variable `{name}`: {why}"))
                .at(argument.map_or(&call.meta.span, |expr| &expr.span))
        })
    }

    fn call(&mut self, at: Position, name: &str) -> Result<()> {
        let call = &self.module(at.frame).calls[name];
        let Some(module) = call.module else { return Ok(()) };
        let outer = self.frames[at.frame].providers.clone();
        let mut providers = outer.clone();
        for (inner, name) in &call.providers {
            let found = super::module::declared("provider", name, &outer)
                .map_err(|error| error.at(&call.meta.span))?;
            providers.insert(inner.clone(), outer[&found].clone());
        }
        let Expansion { instances, is_known } = self.expand(at, &call.meta.repetition)?;
        let mut children = Vec::new();
        for (key, bindings) in instances {
            self.frames_of.entry(module).or_default().push(self.frames.len());
            children.push((key.clone(), self.frames.len()));
            self.frames.push(Frame {
                module,
                address: self.frames[at.frame].address.child(MODULE, name, key),
                caller: Some((at.frame, bindings)),
                providers: providers.clone(),
                values: HashMap::new(),
                children: HashMap::new(),
                is_imagined: !is_known || self.frames[at.frame].is_imagined,
            });
        }
        self.frames[at.frame]
            .children
            .insert(name.to_owned(), Expansion { instances: children, is_known });
        Ok(())
    }

    fn output(&mut self, frame: usize, name: &str) -> Result<Option<Value>> {
        let block = &self.module(frame).outputs[name];
        let subject = self.frames[frame].address.child("output", name, None);
        for precondition in &block.preconditions {
            precondition.check(&subject, &self.scope(frame, &[]))?;
        }
        let Some(expr) = &block.value else { return Ok(None) };
        let value = expr.evaluate(&self.scope(frame, &[]))?;
        if frame == 0 {
            if value.has_sensitive() && !block.sensitive {
                return Err(Diagnostic::error(format!("output `{name}` has a sensitive value"))
                    .at(&expr.span)
                    .help("add `sensitive = true` to the output"));
            }
            self.outputs.insert(
                name.to_owned(),
                Output { value: value.clone(), sensitive: block.sensitive },
            );
        }
        Ok(Some(value.marked(block.sensitive)))
    }
}
