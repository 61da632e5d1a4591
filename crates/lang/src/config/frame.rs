//! One instance of a module while it is evaluated, and the scope that its expressions see.

use std::collections::{BTreeMap, HashMap};

use super::blocks::Repetition;
use super::module::Item;
use super::walk::Walk;
use crate::address::{Address, Key};
use crate::diagnostic::{Diagnostic, Result};
use crate::eval::{Files, Scope, Type, Value};

pub(super) struct Frame {
    pub module: usize,
    pub address: Address,
    /// The calling frame, and the `count` or `each` that the call's arguments see.
    pub caller: Option<(usize, Bindings)>,
    /// The root's name for each provider that this module can name.
    pub providers: BTreeMap<String, String>,
    pub values: HashMap<Item, Value>,
    /// The frame of each instance of each `module` block.
    pub children: HashMap<String, Expansion<usize>>,
    /// It stands in for instances that are not known, so that its blocks are still checked.
    pub is_imagined: bool,
}

/// Names that a block gives to its own expressions: `count`, `each`, `self` or an iterator.
pub(super) type Bindings = Vec<(String, Value)>;

/// The instances of a block.
pub(super) struct Expansion<T> {
    pub instances: Vec<(Option<Key>, T)>,
    pub is_known: bool,
}

impl<T> Expansion<T> {
    /// What a reference to the whole block gives.
    pub fn value(&self, repetition: &Repetition, each: impl Fn(&T) -> Value) -> Value {
        let mut values = self.instances.iter().map(|(_, instance)| each(instance));
        match repetition {
            _ if !self.is_known => Value::unknown(),
            Repetition::Once => values.next().unwrap_or_else(Value::unknown),
            Repetition::Count(_) => Value::tuple(values),
            Repetition::ForEach(_) => {
                Value::object(self.instances.iter().zip(values).filter_map(|((key, _), value)| {
                    match key {
                        Some(Key::Name(name)) => Some((name, value)),
                        _ => None,
                    }
                }))
            }
        }
    }
}

pub(super) struct FrameScope<'a> {
    pub walk: &'a Walk<'a>,
    pub frame: usize,
    pub bindings: &'a [(String, Value)],
}

impl FrameScope<'_> {
    /// Outputs that have not been evaluated yet are ones that the reference does not use.
    fn module_value(&self, name: &str) -> Option<Value> {
        let frames = &self.walk.frames;
        let modules = &self.walk.context.config.modules;
        let call = modules[frames[self.frame].module].calls.get(name)?;
        let outputs = |&child: &usize| {
            let value = |name: &String| {
                frames[child]
                    .values
                    .get(&Item::Output(name.clone()))
                    .cloned()
                    .unwrap_or_else(Value::unknown)
            };
            Value::object(
                modules[frames[child].module].outputs.keys().map(|name| (name, value(name))),
            )
        };
        Some(frames[self.frame].children.get(name)?.value(&call.meta.repetition, outputs))
    }

    fn built_in(&self, name: &str) -> Result<Value> {
        let context = &self.walk.context;
        let folder = &context.config.modules[self.walk.frames[self.frame].module].folder;
        match name {
            "path" => {
                let working = std::env::current_dir().map(|path| (*path.to_string_lossy()).into());
                let working = working.unwrap_or(Value::null_of(Type::String));
                Ok(Value::object([
                    ("module", (*folder.to_string_lossy()).into()),
                    ("root", ".".into()),
                    ("cwd", working),
                ]))
            }
            "count" => Err(Diagnostic::error(
                "`count.index` is only for the arguments of a block that has `count`",
            )),
            "each" => Err(Diagnostic::error(
                "`each` is only for the arguments of a block that has `for_each`",
            )),
            "self" => Err(Diagnostic::error("`self` is only for a postcondition")),
            _ => Ok(Value::object([("workspace", context.workspace.into())])),
        }
    }
}

impl Scope for FrameScope<'_> {
    fn lookup(&self, path: &[&str]) -> Result<(Value, usize)> {
        if let Some((_, value)) = self.bindings.iter().rev().find(|(name, _)| name == path[0]) {
            return Ok((value.clone(), 1));
        }
        let frame = &self.walk.frames[self.frame];
        let (value, taken) = match self.walk.context.config.modules[frame.module].resolve(path)? {
            None => (Some(self.built_in(path[0])?), 1),
            Some((Item::Call(name), taken)) => (self.module_value(&name), taken),
            Some((item, taken)) => (frame.values.get(&item).cloned(), taken),
        };
        // An item with no value has failed, and said so.
        Ok((value.unwrap_or_else(Value::unknown), taken))
    }

    fn files(&self) -> Option<&Files> {
        Some(self.walk.context.files)
    }

    fn repository(&self) -> Option<&std::path::Path> {
        self.walk.module(self.frame).repository.as_deref()
    }

    fn planned_at(&self) -> Option<jiff::Timestamp> {
        Some(self.walk.context.planned_at)
    }
}
