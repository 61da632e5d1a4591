//! State as a plan starts from it: at the addresses that resources have now, and cut to `-target`.

use std::collections::{BTreeMap, BTreeSet};

use gpuform_lang::address::Address;
use gpuform_lang::config::moves::Moves;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::{Goal, Inputs};
use crate::state::Record;

pub struct Prior {
    pub record: Record,
    pub moved_from: Option<Address>,
}

pub fn relocate(
    inputs: Inputs,
    moves: &Moves,
    diagnostics: &mut Diagnostics,
) -> BTreeMap<Address, Prior> {
    let mut all = BTreeMap::<Address, Prior>::new();
    diagnostics.take(inputs.state.check_project(inputs.project));
    for (old, record) in &inputs.state.records {
        let address = if inputs.options.goal == Goal::Forget {
            Ok(old.clone())
        } else {
            moves.destination(old)
        };
        let Some(address) = diagnostics.take(address) else { continue };
        let moved_from = (address != *old).then(|| old.clone());
        let depends_on = record
            .depends_on
            .iter()
            .map(|block| moves.destination(block).map_or(block.clone(), |now| now.block()));
        let record =
            Record { address: address.clone(), depends_on: depends_on.collect(), ..record.clone() };
        match all.get_mut(&address) {
            // A crash in the middle of a move leaves one resource in two files.
            Some(other) if other.record.key == record.key => {
                other.moved_from = other.moved_from.take().or(moved_from)
            }
            Some(other) => {
                let from = moved_from.or(other.moved_from.clone()).unwrap_or_default();
                diagnostics.push(Diagnostic::error(format!(
                    "{from} cannot move to {address}: state has another resource there"
                )));
            }
            None => {
                all.insert(address, Prior { record, moved_from });
            }
        }
    }
    let mut holders = BTreeMap::new();
    for (address, Prior { record, .. }) in &all {
        if let Some(first) = holders.insert(&record.key, address)
            && inputs.options.goal != Goal::Forget
        {
            diagnostics.push(
                Diagnostic::error(format!(
                    "state has one resource twice, as {first} and as {address}"
                ))
                .help(
                    "a merge or a crash left both; drop the old name \
                     with `gpuform state rm -keep-marks`",
                ),
            );
        }
    }
    all
}

/// The resources that a plan may change.
pub struct Selection<'a> {
    /// None stands for every resource.
    targets: Option<&'a [Address]>,
    /// Blocks that the targets need or, when destroying, that need them.
    drawn_in: BTreeSet<Address>,
    /// Instances that cannot be planned, and the blocks that depend on them.
    held_back: BTreeSet<Address>,
}

impl<'a> Selection<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        let targets = match &inputs.options.only_resources {
            Some(addresses) => Some(&addresses[..]),
            None if inputs.options.targets.is_empty() => None,
            None => Some(&inputs.options.targets[..]),
        };
        let context = inputs.context;
        let mut selection = Self { targets, drawn_in: BTreeSet::new(), held_back: BTreeSet::new() };
        let Some(targets) = targets else { return selection };
        if inputs.options.goal == Goal::Forget || !inputs.rules().plans_dependencies {
            return selection;
        }
        let recorded = inputs
            .state
            .records
            .values()
            .map(|record| (record.address.block(), &record.depends_on));
        let mut edges = Vec::new();
        for (block, upstream) in context.graph.resources(context.config).chain(recorded) {
            edges.extend(upstream.iter().map(|needed| match inputs.options.goal {
                Goal::Destroy => (needed.clone(), block.clone()),
                _ => (block.clone(), needed.clone()),
            }));
        }
        let mut queue = targets.to_vec();
        while let Some(reached) = queue.pop() {
            for (_, next) in edges.iter().filter(|(from, _)| reached.block().covers(from)) {
                let next = next.in_instances_of(&reached);
                if selection.drawn_in.insert(next.clone()) {
                    queue.push(next);
                }
            }
        }
        selection
    }

    /// Leaves out these instances, and every block that depends on one.
    pub fn without<'t>(
        mut self,
        inputs: Inputs,
        troubled: impl Iterator<Item = &'t Address>,
    ) -> Self {
        self.held_back.extend(troubled.cloned());
        let mut queue: Vec<Address> = self.held_back.iter().map(Address::block).collect();
        while let Some(reached) = queue.pop() {
            for (block, upstream) in inputs.context.graph.resources(inputs.context.config) {
                if upstream.contains(&reached) && self.held_back.insert(block.clone()) {
                    queue.push(block);
                }
            }
        }
        self
    }

    pub fn is_partial(&self) -> bool {
        self.targets.is_some() || !self.held_back.is_empty()
    }

    pub fn is_held_back(&self, address: &Address) -> bool {
        !self.held_back.is_empty()
            && (self.held_back.contains(address) || self.held_back.contains(&address.block()))
    }

    /// Whether any instance of a block could be included.
    pub fn touches(&self, block: &Address) -> bool {
        let mut wanted = self.targets.into_iter().flatten().chain(&self.drawn_in);
        !self.is_held_back(block)
            && (self.targets.is_none() || wanted.any(|target| target.block().covers(block)))
    }

    pub fn includes(&self, address: &Address) -> bool {
        let mut wanted = self.targets.into_iter().flatten().chain(&self.drawn_in);
        !self.is_held_back(address)
            && (self.targets.is_none() || wanted.any(|target| target.covers(address)))
    }
}
