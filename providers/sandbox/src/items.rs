//! The world's items, and the indexes that find some of them without a look at all the rest.
//!
//! An apply makes several calls for each node. If each call looked at every item, the sandbox's
//! work would grow with the square of the fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::aws::eks::joining::is_joining;
use crate::world::{Item, Phase};

/// By id in lower case, since Azure's ids ignore case.
type ById = BTreeMap<Arc<str>, Arc<Item>>;

/// A way to find items. One that has been deleted, and lingers, is under no key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Kind(String),
    /// The parent's id, in lower case.
    Parent(String),
    /// The node with this serial.
    NodeSerial(u64),
    /// The nodes whose body has this `id`. Google Cloud takes that number in place of a name.
    NodeNumber(String),
    /// What is being created or deleted.
    Changing,
    /// The instances that are trying to join a cluster.
    Joining,
}

fn keys(item: &Item) -> Vec<Key> {
    if item.phase == Phase::Deleted {
        return Vec::new();
    }
    let mut keys = vec![Key::Kind(item.kind.clone())];
    if let Some(parent) = &item.parent {
        keys.push(Key::Parent(parent.to_lowercase()));
    }
    if item.node.is_some() {
        keys.push(Key::NodeSerial(item.serial));
        if let Some(number) = item.body["id"].as_str() {
            keys.push(Key::NodeNumber(number.to_owned()));
        }
    }
    if item.phase != Phase::Ready {
        keys.push(Key::Changing);
    }
    if is_joining(item) {
        keys.push(Key::Joining);
    }
    keys
}

fn running_accelerators(item: &Item) -> u64 {
    match &item.node {
        Some(node) if item.phase != Phase::Deleted && !node.failed && !node.stopped => {
            node.accelerators.into()
        }
        _ => 0,
    }
}

/// An item is changed only by taking it out and putting it back, so no index can fall behind.
#[derive(Clone, Default)]
pub struct Items {
    all: ById,
    indexes: BTreeMap<Key, ById>,
    accelerators: u64,
}

impl Items {
    pub fn get(&self, id: &str) -> Option<&Item> {
        self.all.get(id.to_lowercase().as_str()).map(Arc::as_ref)
    }

    /// In the order of their ids.
    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.all.values().map(Arc::as_ref)
    }

    /// In the order of their ids.
    pub fn with<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a Item> + use<'a> {
        self.indexes.get(key).into_iter().flat_map(ById::values).map(Arc::as_ref)
    }

    /// Of the nodes that have a machine and are not stopped.
    pub fn accelerators(&self) -> u64 {
        self.accelerators
    }

    /// Adds an item, or replaces the one with its id.
    pub fn insert(&mut self, item: Item) {
        self.take(&item.id);
        let id: Arc<str> = item.id.to_lowercase().into();
        let item = Arc::new(item);
        for key in keys(&item) {
            self.indexes.entry(key).or_default().insert(id.clone(), item.clone());
        }
        self.accelerators += running_accelerators(&item);
        self.all.insert(id, item);
    }

    pub fn take(&mut self, id: &str) -> Option<Item> {
        let (id, item) = self.all.remove_entry(id.to_lowercase().as_str())?;
        for key in keys(&item) {
            let Some(index) = self.indexes.get_mut(&key) else { continue };
            index.remove(&id);
            if index.is_empty() {
                self.indexes.remove(&key);
            }
        }
        self.accelerators -= running_accelerators(&item);
        Some(Arc::unwrap_or_clone(item))
    }
}

/// A saved world has only the items. The indexes are made again when it is opened.
impl Serialize for Items {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut items = Self::default();
        for item in BTreeMap::<String, Item>::deserialize(deserializer)?.into_values() {
            items.insert(item);
        }
        Ok(items)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::world::Node;

    fn random_item(random: &mut fastrand::Rng) -> Item {
        let id = |random: &mut fastrand::Rng| random.choice(["a", "A", "b", "c", "D"]).unwrap();
        let phases = [Phase::Creating(1), Phase::Ready, Phase::Deleting(1), Phase::Deleted];
        let node = random.bool().then(|| Node {
            instance_type: String::new(),
            accelerators: 8,
            subnet: String::new(),
            private_ip: [10, 0, 0, 4].into(),
            failed: random.bool(),
            stopped: random.bool(),
            purchase: String::new(),
            reservation: None,
            guest: Default::default(),
        });
        Item {
            id: id(random).to_owned(),
            kind: if node.is_some() { "node" } else { "subnet" }.to_owned(),
            parent: random.bool().then(|| id(random).to_owned()),
            phase: random.choice(phases).unwrap(),
            serial: random.u64(..3),
            body: json!({ "id": random.u8(..3).to_string() }),
            node,
            ..Item::default()
        }
    }

    fn ids<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<&'a str> {
        items.map(|item| item.id.as_str()).collect()
    }

    #[test]
    fn an_index_finds_what_a_look_at_every_item_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut items = Items::default();
        let mut keys_so_far = std::collections::BTreeSet::new();
        for step in 0..1000 {
            let item = random_item(&mut random);
            keys_so_far.extend(keys(&item));
            match random.u8(..10) {
                0 => items = serde_json::from_value(json!(items)).unwrap(),
                1..=3 => drop(items.take(&item.id)),
                _ => items.insert(item),
            }
            for key in &keys_so_far {
                let expected = ids(items.all().filter(|item| keys(item).contains(key)));
                assert_eq!(ids(items.with(key)), expected, "step {step}");
            }
            assert_eq!(items.accelerators(), items.all().map(running_accelerators).sum::<u64>());
        }
    }
}
