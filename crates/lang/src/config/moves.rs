//! `moved` and `removed`: where an address in state belongs now.

use std::collections::{HashMap, HashSet};

use super::Config;
use super::blocks::{Moved, Repetition};
use super::module::Module;
use super::resource::ResourceBlock;
use crate::address::{Address, Key, MODULE};
use crate::diagnostic::{Diagnostic, Diagnostics, Result};

pub struct Moves<'a> {
    config: &'a Config,
    /// Each with the address of the module that it stands in.
    moved: Vec<(Address, &'a Moved)>,
    /// Indexes into `moved`, by where each move starts and ends.
    by_from: Index,
    by_to: Index,
    forgotten: Vec<Address>,
    destroyed: Vec<Address>,
}

/// Finds the moves that may apply to an address, without trying every one.
#[derive(Default)]
struct Index(HashMap<Address, Vec<usize>>);

impl Index {
    /// `end` is one end of a move. Only its last key is kept, since the module that the move stands
    /// in may have any.
    fn insert(&mut self, end: &Address, index: usize) {
        self.0.entry(end.block().with_key(end.key().cloned())).or_default().push(index);
    }

    /// In the order that they were written.
    fn candidates(&self, address: &Address) -> Vec<usize> {
        let mut all = Vec::new();
        for length in 1..=address.steps().len() {
            let prefix = address.prefix(length);
            let block = prefix.block();
            all.extend(self.0.get(&block).into_iter().flatten());
            if let Some(key) = prefix.key() {
                all.extend(self.0.get(&block.with_key(Some(key.clone()))).into_iter().flatten());
            }
        }
        all.sort_unstable();
        all
    }
}

impl<'a> Moves<'a> {
    pub fn new(config: &'a Config, diagnostics: &mut Diagnostics) -> Self {
        let mut moves = Self {
            config,
            moved: Vec::new(),
            by_from: Index::default(),
            by_to: Index::default(),
            forgotten: Vec::new(),
            destroyed: Vec::new(),
        };
        for (index, module) in config.modules.iter().enumerate() {
            let base = config.address_of(index);
            let is_declared = |from: &Address| repetition_of(config, &base.join(from)).is_some();
            let mut firsts = HashMap::new();
            let mut sources: HashSet<Address> =
                module.moved.iter().map(|moved| moved.from.block()).collect();
            sources.extend(module.removed.iter().map(|removed| removed.from.block()));
            for moved in &module.moved {
                if moved.from.block() == moved.from
                    && moved.to.key().is_none()
                    && is_declared(&moved.from)
                {
                    diagnostics.push(
                        Diagnostic::error(format!(
                            "{} is said to have moved, but is still declared",
                            moved.from
                        ))
                        .at(&moved.span),
                    );
                }
                let first = *firsts.entry(&moved.from).or_insert(moved);
                if first.to != moved.to {
                    diagnostics.push(
                        Diagnostic::error(format!(
                            "{} is already moved at {}",
                            moved.from, first.span
                        ))
                        .at(&moved.span),
                    );
                }
                let goes_on = sources.contains(&moved.to.block());
                if !goes_on && !is_declared(&moved.to) && moved.to.steps().len() == 1 {
                    let warning = Diagnostic::warning(format!(
                        "{} is not declared, so whatever moves there is destroyed",
                        moved.to
                    ))
                    .at(&moved.span);
                    diagnostics.push(
                        warning.suggest(&moved.to.block().to_string(), module.resources.keys()),
                    );
                }
                moves.by_from.insert(&base.join(&moved.from), moves.moved.len());
                moves.by_to.insert(&base.join(&moved.to), moves.moved.len());
                moves.moved.push((base.clone(), moved));
            }
            for removed in &module.removed {
                if is_declared(&removed.from) {
                    diagnostics.push(
                        Diagnostic::error(format!(
                            "{} is said to be removed, but is still declared",
                            removed.from
                        ))
                        .at(&removed.span),
                    );
                }
                if removed.destroy { &mut moves.destroyed } else { &mut moves.forgotten }
                    .push(base.join(&removed.from));
            }
        }
        moves
    }

    /// Follows each `moved` that applies, and then the move that adding or dropping `count` implies.
    pub fn destination(&self, address: &Address) -> Result<Address> {
        let mut address = address.clone();
        let mut used = HashSet::new();
        while let Some((index, next)) = self.first_step(&address) {
            if !used.insert(index) {
                return Err(Diagnostic::error("`moved` blocks go round in a circle")
                    .at(&self.moved[index].1.span));
            }

            address = next;
        }
        for length in 1..=address.steps().len() {
            let prefix = address.prefix(length);
            let key = match (repetition_of(self.config, &prefix), prefix.key()) {
                (Some(Repetition::Count(_)), None) => Some(Key::Index(0)),
                (Some(Repetition::Once), Some(Key::Index(0))) => None,
                _ => continue,
            };
            address = address.rebased(length, &prefix.with_key(key));
        }
        Ok(address)
    }

    /// The first move that applies, and where it leads.
    fn first_step(&self, address: &Address) -> Option<(usize, Address)> {
        self.by_from.candidates(address).into_iter().find_map(|index| {
            let (base, moved) = &self.moved[index];
            Some((index, step(address, base, moved)?))
        })
    }

    /// The addresses that `moved` blocks say have become this one.
    pub fn origins(&self, address: &Address) -> Vec<Address> {
        let mut all = vec![address.clone()];
        let mut next = 0;
        // The second bound ends a cycle of `moved` blocks.
        while next < all.len() && all.len() <= self.moved.len() {
            let later = all[next].clone();
            for index in self.by_to.candidates(&later) {
                let (base, moved) = &self.moved[index];
                if base.covers(&later) {
                    let instance = later.prefix(base.steps().len());
                    all.extend(later.moved(&instance.join(&moved.to), &instance.join(&moved.from)));
                }
            }
            next += 1;
        }
        all.split_off(1)
    }

    pub fn is_forgotten(&self, address: &Address) -> bool {
        self.forgotten.iter().any(|removed| removed.covers(address))
    }

    /// Whether the configuration lifts the `prevent_destroy` that state has for an undeclared instance.
    /// A `removed` block that destroys it does. So does its own block, if that is still there without
    /// the setting, as when `count` has shrunk.
    pub fn lifts_protection(&self, address: &Address) -> bool {
        self.destroyed.iter().any(|removed| removed.covers(address))
            || resource_of(self.config, address)
                .is_some_and(|block| !block.lifecycle.prevent_destroy)
    }
}

/// The module that would declare `address`, if the configuration calls it.
pub(super) fn module_of<'a>(config: &'a Config, address: &Address) -> Option<&'a Module> {
    let mut module = config.root();
    for step in address.parent().steps() {
        module = &config.modules[module.calls.get(&step.name)?.module?];
    }
    Some(module)
}

fn resource_of<'a>(config: &'a Config, address: &Address) -> Option<&'a ResourceBlock> {
    module_of(config, address)?.resources.get(&format!("{}.{}", address.kind(), address.name()))
}

/// How the block at `address` repeats, if there is such a block.
fn repetition_of<'a>(config: &'a Config, address: &Address) -> Option<&'a Repetition> {
    let meta = match address.kind() {
        MODULE => &module_of(config, address)?.calls.get(address.name())?.meta,
        _ => &resource_of(config, address)?.meta,
    };
    Some(&meta.repetition)
}

fn step(address: &Address, base: &Address, moved: &Moved) -> Option<Address> {
    if !base.covers(address) {
        return None;
    }
    let instance = address.prefix(base.steps().len());
    address.moved(&instance.join(&moved.from), &instance.join(&moved.to))
}
