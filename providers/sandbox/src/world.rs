//! Everything that clients have made, on every cloud, and how it changes as time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::items::{Items, Key};
use crate::links::people::People;
use crate::outage::Outage;
use crate::scenario::Cloud;

/// Milliseconds that things take.
pub const QUICK: u64 = 10;
pub const SLOW: u64 = 60;
pub const STALE: u64 = 250;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct World {
    items: Items,
    pub operations: BTreeMap<String, Operation>,
    /// For each idempotency token, the request that used it and the ids that it made.
    pub tokens: BTreeMap<String, (String, Vec<String>)>,
    pub secrets: BTreeSet<String>,
    pub counter: u64,
    #[serde(default)]
    pub people: People,
    #[serde(default)]
    pub outages: Vec<Outage>,
    /// When each service or region of a new account is on, by `ACCOUNT NAME`. `*` is every account.
    #[serde(default)]
    enabled: BTreeMap<String, u64>,
    /// How many seconds ahead of the real time its calendar has been moved.
    #[serde(default)]
    pub clock_offset: u32,
    /// The Blocks that searches have shown, by offering id.
    #[serde(skip)]
    pub offered: BTreeMap<String, crate::block::Block>,
    /// When each rate-limited kind of call was last let through.
    #[serde(skip)]
    pub last_calls: BTreeMap<&'static str, u64>,
    #[serde(skip)]
    pub now: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Item {
    pub cloud: Cloud,
    pub account: String,
    pub kind: String,
    pub id: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    /// In its cloud's own spelling.
    pub body: Value,
    pub tags: BTreeMap<String, String>,
    /// What it is part of, and is deleted with.
    pub parent: Option<String>,
    /// What cannot be deleted while it exists.
    pub uses: Vec<String>,
    pub node: Option<Node>,
    pub key: Option<String>,
    pub phase: Phase,
    /// Whether it stays in lists once it has been deleted.
    pub lingers: bool,
    pub serial: u64,
    pub hidden_until: u64,
    #[serde(default)]
    pub data: crate::storage::Data,
    /// Set for a node that has joined a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<crate::cluster::Member>,
    /// It came with a cluster of the scenario's, and no client made it.
    #[serde(default)]
    pub is_given: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    pub instance_type: String,
    pub accelerators: u32,
    pub subnet: String,
    pub private_ip: Ipv4Addr,
    /// It never got a machine, or has lost it.
    pub failed: bool,
    #[serde(default)]
    pub stopped: bool,
    #[serde(default = "on_demand")]
    pub purchase: String,
    #[serde(default)]
    pub reservation: Option<String>,
    #[serde(default)]
    pub guest: crate::guest::Guest,
}

fn on_demand() -> String {
    "on_demand".to_owned()
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Creating(u64),
    #[default]
    Ready,
    Deleting(u64),
    Deleted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Operation {
    pub until: u64,
    pub error: Option<Value>,
}

impl Item {
    pub fn is_part_of(&self, id: &str) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.eq_ignore_ascii_case(id))
    }

    pub fn text(&self, pointer: &str) -> &str {
        text(&self.body, pointer)
    }

    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::Ready && self.node.as_ref().is_some_and(|node| node.stopped)
    }

    pub fn is_deleting(&self) -> bool {
        matches!(self.phase, Phase::Deleting(_))
    }

    /// The word for its phase, from those for creating, ready, deleting and deleted.
    pub fn state<'a>(&self, words: [&'a str; 4]) -> &'a str {
        words[match self.phase {
            Phase::Creating(_) => 0,
            Phase::Ready => 1,
            Phase::Deleting(_) => 2,
            Phase::Deleted => 3,
        }]
    }
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn array<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// `base` with the fields of `more` put over it, at every depth.
pub fn merged(base: &Value, more: Value) -> Value {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            let mut all = base.clone();
            for (name, value) in more {
                all.insert(name.clone(), merged(base.get(&name).unwrap_or(&Value::Null), value));
            }
            all.into()
        }
        (_, more) => more,
    }
}

/// An object less some of its fields.
pub fn without(mut value: Value, names: &[&str]) -> Value {
    value
        .as_object_mut()
        .into_iter()
        .for_each(|own| own.retain(|name, _| !names.contains(&&**name)));
    value
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn ids<'a>(items: impl Iterator<Item = &'a Item>) -> Vec<String> {
    items.map(|item| item.id.clone()).collect()
}

impl World {
    /// Finishes whatever is due.
    pub fn advance(&mut self) {
        self.now = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        let mut created = Vec::new();
        let mut deleted = Vec::new();
        for item in self.with(&Key::Changing) {
            match item.phase {
                Phase::Creating(until) if until <= self.now => created.push(item.id.clone()),
                Phase::Deleting(until) if until <= self.now => deleted.push(item.id.clone()),
                _ => {}
            }
        }
        for id in created {
            self.edit(&id, |item| item.phase = Phase::Ready);
        }
        for id in deleted {
            self.remove(&id);
        }
    }

    /// The time that reservations start and end by. How long a call takes goes by the real time.
    pub fn calendar(&self) -> jiff::Timestamp {
        jiff::Timestamp::now() + jiff::SignedDuration::from_secs(self.clock_offset.into())
    }

    pub fn postpone(&mut self, delay: u64) {
        let (then, now) = (self.now, jiff::Timestamp::now().as_millisecond().unsigned_abs());
        let postpone = |until: &mut u64| {
            *until += if *until > then { now.saturating_sub(then) + delay } else { 0 }
        };
        let is_waiting = |item: &&Item| item.hidden_until > then || item.phase != Phase::Ready;
        for id in ids(self.items.all().filter(is_waiting)) {
            self.edit(&id, |item| {
                postpone(&mut item.hidden_until);
                if let Phase::Creating(until) | Phase::Deleting(until) = &mut item.phase {
                    postpone(until);
                }
            });
        }
        self.operations.values_mut().for_each(|operation| postpone(&mut operation.until));
    }

    /// Everything that has not ended yet, to tell afterwards what a call has started.
    pub fn under_way(&self) -> BTreeMap<String, Phase> {
        self.with(&Key::Changing).map(|item| (item.id.clone(), item.phase)).collect()
    }

    /// Makes whatever was started after `before` and `counter` take so long. Says whether there is any.
    pub fn stretch(&mut self, before: &BTreeMap<String, Phase>, counter: u64, takes: u64) -> bool {
        let end = self.now + takes;
        let is_new = |item: &&Item| before.get(&item.id) != Some(&item.phase);
        let started = ids(self.with(&Key::Changing).filter(is_new));
        let mut has_started = !started.is_empty();
        for id in started {
            self.edit(&id, |item| {
                if let Phase::Creating(until) | Phase::Deleting(until) = &mut item.phase {
                    *until = end;
                }
            });
        }
        for (name, operation) in &mut self.operations {
            let serial = name.rsplit('-').next().and_then(|serial| serial.parse::<u64>().ok());
            if serial > Some(counter) {
                operation.until = end;
                has_started = true;
            }
        }
        has_started
    }

    pub fn enable(&mut self, account: &str, name: &str, takes: u64) {
        self.enabled.entry(format!("{account} {name}")).or_insert(self.now + takes);
    }

    pub fn enabled_at(&self, account: &str, name: &str) -> Option<u64> {
        [account, "*"]
            .iter()
            .find_map(|account| self.enabled.get(&format!("{account} {name}")))
            .copied()
    }

    pub fn accelerators(&self) -> u64 {
        self.items.accelerators()
    }

    pub fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn creating(&self, takes: u64) -> Phase {
        Phase::Creating(self.now + takes)
    }

    /// Adds an item, or replaces the one with its id.
    pub fn put(&mut self, item: Item) {
        let serial = self.get(&item.id).map(|old| old.serial).unwrap_or_else(|| self.next());
        self.items.insert(Item { serial, ..item });
    }

    /// Including one that lingers.
    pub fn find(&self, id: &str) -> Option<&Item> {
        self.items.get(id)
    }

    pub fn get(&self, id: &str) -> Option<&Item> {
        self.find(id).filter(|item| item.phase != Phase::Deleted)
    }

    pub fn edit(&mut self, id: &str, change: impl FnOnce(&mut Item)) {
        if let Some(mut item) = self.items.take(id) {
            change(&mut item);
            self.items.insert(item);
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Item> {
        self.items.all().filter(|item| item.phase != Phase::Deleted)
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Item> {
        self.with(&Key::Kind(kind.to_owned()))
    }

    pub fn with<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a Item> + use<'a> {
        self.items.with(key)
    }

    /// What a read shows, oldest first.
    pub fn listed(&self, wanted: impl Fn(&Item) -> bool) -> Vec<&Item> {
        let mut items: Vec<_> =
            self.items.all().filter(|item| item.hidden_until <= self.now && wanted(item)).collect();
        items.sort_by_key(|item| item.serial);
        items
    }

    pub fn children<'a>(&'a self, id: &'a str, kind: &'a str) -> impl Iterator<Item = &'a Item> {
        self.with(&Key::Parent(id.to_lowercase())).filter(move |item| item.kind == kind)
    }

    /// Something that keeps `id` from being deleted.
    pub fn user_of(&self, id: &str) -> Option<&Item> {
        self.live().find(|item| {
            !item.is_part_of(id) && item.uses.iter().any(|used| used.eq_ignore_ascii_case(id))
        })
    }

    pub fn start_deleting(&mut self, id: &str, takes: u64) {
        let until = self.now + takes;
        self.edit(id, |item| {
            if matches!(item.phase, Phase::Creating(_) | Phase::Ready) {
                item.phase = Phase::Deleting(until);
            }
        });
    }

    /// Deletes at once, with all of its parts.
    pub fn remove(&mut self, id: &str) {
        for part in ids(self.with(&Key::Parent(id.to_lowercase()))) {
            self.remove(&part);
        }
        self.edit(id, |item| item.phase = Phase::Deleted);
        self.people.forget(id);
        if self.find(id).is_some_and(|item| !item.lingers) {
            self.items.take(id);
        }
    }

    /// Keeps what was made after `counter` out of reads for a moment.
    pub fn hide_since(&mut self, counter: u64) {
        let until = self.now + STALE;
        for id in ids(self.items.all().filter(|item| item.serial > counter)) {
            self.edit(&id, |item| item.hidden_until = until);
        }
    }

    /// It can be found only under `scope`, which goes before the name that is returned.
    pub fn start_operation(&mut self, scope: &str, takes: u64, error: Option<Value>) -> String {
        let name = format!("operation-{}", self.next());
        self.operations
            .insert(format!("{scope}{name}"), Operation { until: self.now + takes, error });
        name
    }

    /// The lowest free addresses of a subnet, if it has that many. Each cloud keeps the first four.
    pub fn free_addresses(
        &self,
        subnet: &str,
        range: Ipv4Net,
        count: usize,
    ) -> Option<Vec<Ipv4Addr>> {
        let nodes = self.live().filter_map(|item| item.node.as_ref());
        let taken: BTreeSet<_> = nodes
            .filter(|node| node.subnet.eq_ignore_ascii_case(subnet))
            .map(|node| node.private_ip)
            .collect();
        let free: Vec<_> =
            range.hosts().skip(3).filter(|address| !taken.contains(address)).take(count).collect();
        (free.len() == count).then_some(free)
    }

    /// From the range that is set aside for benchmarks, so that it is nobody's.
    pub fn public_address(&mut self) -> String {
        Ipv4Addr::from_bits(
            Ipv4Addr::new(198, 18, 0, 0).to_bits() + (self.next() % (1 << 17)) as u32,
        )
        .to_string()
    }

    /// A private address for a node of a cloud whose networks are not modelled.
    pub fn address_in_no_network(&mut self) -> Ipv4Addr {
        Ipv4Addr::from_bits(10 << 24 | self.next() as u32 & 0xff_ffff)
    }

    /// For a cloud whose keys are UUIDs.
    pub fn issue_uuid_key(&mut self) -> String {
        let digits =
            |count| std::iter::repeat_with(|| fastrand::digit(16)).take(count).collect::<String>();
        let key = [8, 4, 4, 4, 12].map(digits).join("-");
        self.secrets.insert(key.clone());
        key
    }

    pub fn issue_key(&mut self) -> String {
        let key: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        self.secrets.insert(key.clone());
        key
    }
}
