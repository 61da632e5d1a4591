//! What depends on what, among the items of every module.

use std::collections::{BTreeSet, HashMap};

use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, Walker};

use super::blocks::Condition;
use super::module::{Item, Module, declared};
use super::{Config, default_tags};
use crate::address::Address;
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::eval::{Expr, Reference};

pub(super) struct Node {
    pub module: usize,
    pub item: Item,
    pub span: Option<Span>,
    /// It is on a cycle or refers to nothing, and that has been reported.
    pub is_broken: bool,
    /// The nearest resource blocks that it depends on.
    pub upstream: BTreeSet<Address>,
}

/// Edges go from an item to what it depends on.
pub struct Graph {
    pub(super) items: DiGraph<Node, ()>,
    /// Dependencies first.
    pub(super) order: Vec<NodeIndex>,
    indexes: HashMap<(usize, Item), NodeIndex>,
    blocks: HashMap<Address, NodeIndex>,
    /// The names along each reference to a data source, as in `data`, `network`, `prod`, `id`.
    pub data_references: BTreeSet<Vec<String>>,
}

impl Graph {
    pub fn build(config: &Config, diagnostics: &mut Diagnostics) -> Self {
        let mut graph = Self {
            items: DiGraph::new(),
            order: Vec::new(),
            indexes: HashMap::new(),
            blocks: HashMap::new(),
            data_references: BTreeSet::new(),
        };
        for (index, module) in config.modules.iter().enumerate() {
            for (item, span) in items(module) {
                let node = Node {
                    module: index,
                    item: item.clone(),
                    span,
                    is_broken: false,
                    upstream: BTreeSet::new(),
                };
                graph.indexes.insert((index, item), graph.items.add_node(node));
            }
        }
        for node in graph.items.node_indices() {
            graph.connect(config, node, diagnostics);
            graph.blocks.extend(graph.resource(config, node).map(|block| (block, node)));
        }
        for component in kosaraju_scc(&graph.items) {
            if let Some(cycle) = graph.cycle(config, &component) {
                diagnostics.push(cycle);
                for &node in component.iter() {
                    graph.items[node].is_broken = true;
                }
            }
            for node in component {
                let nearest = |other| {
                    graph
                        .resource(config, other)
                        .map_or_else(|| graph.items[other].upstream.clone(), |found| [found].into())
                };
                graph.items[node].upstream =
                    graph.items.neighbors(node).flat_map(nearest).collect();
                graph.order.push(node);
            }
        }
        graph
    }

    fn connect(&mut self, config: &Config, node: NodeIndex, diagnostics: &mut Diagnostics) {
        let index = self.items[node].module;
        let item = self.items[node].item.clone();
        let module = &config.modules[index];
        let mut targets = Vec::new();
        if matches!(&item, Item::Resource(name) if module.resources[name].takes_tags) {
            targets.push((0, Item::Local(default_tags::LOCAL.to_owned())));
        }
        let mut found: Vec<(usize, Reference)> = references(module, &item, diagnostics)
            .into_iter()
            .map(|found| (index, found))
            .collect();
        if let Some((caller, name)) = &module.caller {
            targets.push((*caller, Item::Call(name.clone())));
            if let Item::Variable(variable) = &item {
                let argument = config.modules[*caller]
                    .calls
                    .get(name)
                    .and_then(|call| call.arguments.get(variable));
                found.extend(
                    argument
                        .iter()
                        .flat_map(|(_, expr)| expr.references())
                        .map(|found| (*caller, found)),
                );
            }
        }
        for (index, Reference { path, span }) in found {
            let names: Vec<&str> = path.iter().map(String::as_str).collect();
            let mut named = self.targets(config, index, &names);
            if names.first() == Some(&"data") {
                self.data_references.insert(path.clone());
                let referrer = &config.modules[index];
                named = super::checks::check_scope(referrer, &item, &names).and(named);
            }
            match named {
                Ok(more) => targets.extend(more),
                Err(error) => {
                    diagnostics.push(error.at(&span));
                    self.items[node].is_broken = true;
                }
            }
        }
        for target in targets.into_iter().collect::<BTreeSet<_>>() {
            if let Some(&target) = self.indexes.get(&target) {
                self.items.add_edge(node, target, ());
            }
        }
    }

    pub(super) fn targets(
        &self,
        config: &Config,
        index: usize,
        path: &[&str],
    ) -> Result<Vec<(usize, Item)>, Diagnostic> {
        let Some((item, _)) = config.modules[index].resolve(path)? else { return Ok(Vec::new()) };
        let mut targets = Vec::new();
        if let Item::Call(name) = &item
            && let Some(child) = config.modules[index].calls.get(name).and_then(|call| call.module)
        {
            match path.get(2) {
                Some(output) => targets.push((
                    child,
                    Item::Output(declared("output", output, &config.modules[child].outputs)?),
                )),
                None => everything_in(config, child, &mut targets),
            }
        }
        targets.push((index, item));
        Ok(targets)
    }

    fn cycle(&self, config: &Config, component: &[NodeIndex]) -> Option<Diagnostic> {
        let start = *component.iter().min()?;
        let next = self.items.neighbors(start).find(|node| component.contains(node))?;
        let (_, back) = astar(&self.items, next, |node| node == start, |_| 1, |_| 0)?;
        let path: Vec<String> =
            [start].into_iter().chain(back).map(|node| self.name(config, node)).collect();
        let error = Diagnostic::error(format!(
            "these depend on each other in a cycle: {}",
            path.join(" -> ")
        ));
        Some(Diagnostic { span: self.items[start].span.clone(), ..error })
    }

    fn name(&self, config: &Config, node: NodeIndex) -> String {
        let module = config.address_of(self.items[node].module);
        let (kind, name) = match &self.items[node].item {
            Item::Settings => return "the providers".to_owned(),
            Item::Variable(name) | Item::Validation(name) => ("var", name.as_str()),
            Item::Local(name) if name == default_tags::LOCAL => return "default_tags".to_owned(),
            Item::Local(name) => ("local", name.as_str()),
            Item::Call(name) => ("module", name.as_str()),
            Item::Output(name) => ("output", name.as_str()),
            Item::Check(name) => ("check", name.as_str()),
            Item::Resource(name) => name.rsplit_once('.').unwrap_or_default(),
        };
        module.child(kind, name, None).to_string()
    }

    /// The block's address, if `node` is a resource that a cloud holds.
    pub(super) fn resource(&self, config: &Config, node: NodeIndex) -> Option<Address> {
        let Node { module, item: Item::Resource(name), .. } = &self.items[node] else {
            return None;
        };
        let block = config.modules[*module].resources.get(name).filter(|block| !block.is_data())?;
        Some(config.address_of(*module).child(&block.kind, &block.name, None))
    }

    /// Each resource block, with the nearest resource blocks that it depends on.
    pub fn resources<'a>(
        &'a self,
        config: &'a Config,
    ) -> impl Iterator<Item = (Address, &'a BTreeSet<Address>)> {
        self.items
            .node_indices()
            .filter_map(|node| Some((self.resource(config, node)?, &self.items[node].upstream)))
    }

    /// The settings, and everything that they depend on.
    pub(super) fn settings(&self) -> BTreeSet<NodeIndex> {
        self.reachable(self.indexes.get(&(0, Item::Settings)))
    }

    /// A resource block, and everything that it depends on.
    pub(super) fn needed_by(&self, block: &Address) -> BTreeSet<NodeIndex> {
        self.reachable(self.blocks.get(block))
    }

    fn reachable(&self, start: Option<&NodeIndex>) -> BTreeSet<NodeIndex> {
        start
            .into_iter()
            .flat_map(|&start| Dfs::new(&self.items, start).iter(&self.items))
            .collect()
    }
}

fn items(module: &Module) -> Vec<(Item, Option<Span>)> {
    let mut items =
        vec![(Item::Settings, module.project.as_ref().map(|project| project.span.clone()))];
    let mut add = |item: fn(String) -> Item, name: &String, span: &Span| {
        items.push((item(name.clone()), Some(span.clone())))
    };
    for (name, variable) in &module.variables {
        add(Item::Variable, name, &variable.span);
        add(Item::Validation, name, &variable.span);
    }
    for (name, (span, _)) in module.locals.iter() {
        add(Item::Local, name, span);
    }
    for (name, block) in module.resources.iter() {
        add(Item::Resource, name, &block.meta.span);
    }
    for (name, call) in module.calls.iter() {
        add(Item::Call, name, &call.meta.span);
    }
    for (name, output) in module.outputs.iter() {
        add(Item::Output, name, &output.span);
    }
    for (name, check) in module.checks.iter() {
        add(Item::Check, name, &check.span);
    }
    items
}

fn everything_in(config: &Config, index: usize, targets: &mut Vec<(usize, Item)>) {
    let module = &config.modules[index];
    targets.extend(items(module).into_iter().map(|(item, _)| (index, item)));
    for child in module.calls.values().filter_map(|call| call.module) {
        everything_in(config, child, targets);
    }
}

fn references(module: &Module, item: &Item, diagnostics: &mut Diagnostics) -> Vec<Reference> {
    fn conditions(all: &[Condition]) -> impl Iterator<Item = &Expr> {
        all.iter().flat_map(Condition::expressions)
    }
    let mut found = Vec::new();
    let expressions: Vec<&Expr> = match item {
        Item::Settings => {
            let settings =
                module.providers.values().flat_map(|provider| provider.settings.values());
            let ids = module.imports.iter().flat_map(|import| import.expressions());
            settings
                .map(|(_, expr)| expr)
                .chain(&module.project)
                .chain(ids)
                .chain(module.pricing.iter().flat_map(|block| block.expressions()))
                .collect()
        }
        Item::Variable(_) => Vec::new(),
        Item::Check(name) => conditions(&module.checks[name].assertions).collect(),
        Item::Validation(name) => conditions(&module.variables[name].validations).collect(),
        Item::Local(name) => vec![&module.locals[name].1],
        Item::Call(name) => module.calls[name].meta.expressions().collect(),
        Item::Output(name) => {
            let output = &module.outputs[name];
            output
                .value
                .iter()
                .chain(&output.depends_on)
                .chain(conditions(&output.preconditions))
                .collect()
        }
        Item::Resource(name) => {
            let block = &module.resources[name];
            for nested in &block.nested {
                let iterator = nested.dynamic.as_ref().map(|(iterator, _)| iterator);
                found.extend(
                    nested
                        .arguments
                        .values()
                        .flat_map(Expr::references)
                        .filter(|found| found.path.first() != iterator),
                );
                found.extend(nested.dynamic.iter().flat_map(|(_, each)| each.references()));
            }
            let checks = conditions(&block.lifecycle.preconditions)
                .chain(conditions(&block.lifecycle.postconditions));
            let triggers = block.lifecycle.replace_triggered_by.iter().map(|target| &target.expr);
            let own = block.arguments.values().chain(block.meta.expressions());
            own.chain(checks).chain(triggers).collect()
        }
    };
    for error in expressions.iter().flat_map(|expr| expr.unknown_functions()) {
        diagnostics.push(error);
    }
    found.extend(expressions.into_iter().flat_map(Expr::references));
    found
}
