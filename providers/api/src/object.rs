use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Charge, Error, Name, Result};

/// The region of objects that have none.
pub const GLOBAL: &str = "global";

pub type Tags = BTreeMap<String, String>;

/// Names an object before the cloud has given it an id: `provider/region/kind/name`.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct ObjectId {
    pub provider: String,
    pub region: String,
    pub kind: String,
    /// Starts with the [`Name`] of the resource that the object belongs to.
    pub name: String,
}

impl ObjectId {
    pub fn new(provider: &str, region: &str, kind: &str, name: impl fmt::Display) -> Self {
        Self {
            provider: provider.to_owned(),
            region: region.to_owned(),
            kind: kind.to_owned(),
            name: name.to_string(),
        }
    }

    pub fn stem(&self) -> Option<Name> {
        Name::of(&self.name)
    }

    /// The id that the cloud gives this object.
    pub fn cloud_id(&self) -> Input {
        self.output(Reference::CLOUD_ID)
    }

    pub fn output(&self, output: &str) -> Input {
        Input::From(Reference { object: self.clone(), output: output.to_owned() })
    }

    /// The key that this object is home to.
    pub fn secret(&self) -> Input {
        self.output(Reference::SECRET)
    }

    /// The [`attachment`](crate::Node::attachment) of a node of this group.
    pub fn node(&self, number: u32) -> Input {
        self.output(&format!("{}{number}", Reference::NODE))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}/{}", self.provider, self.region, self.kind, self.name)
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ObjectId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.splitn(4, '/').collect::<Vec<_>>()[..] {
            [provider, region, kind, name] => Ok(Self::new(provider, region, kind, name)),
            _ => Err(format!("{text:?} is not of the form provider/region/kind/name")),
        }
    }
}

/// An output of another object, possibly another provider's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    #[serde(rename = "$from")]
    pub object: ObjectId,
    pub output: String,
}

impl Reference {
    pub const CLOUD_ID: &str = "id";
    pub const SECRET: &str = "secret";
    const NODE: &str = "node-";

    pub fn parse(value: &Value) -> Option<Self> {
        value.get("$from").and_then(|_| Self::deserialize(value).ok())
    }

    pub fn is_secret(&self) -> bool {
        self.output == Self::SECRET
    }

    /// The number given to [`ObjectId::node`].
    pub fn node_number(&self) -> Option<u32> {
        self.output.strip_prefix(Self::NODE)?.parse().ok()
    }
}

/// Text in an attribute. The core fills in every reference before it asks for a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Input {
    Known(String),
    From(Reference),
}

impl Input {
    pub fn get(&self) -> Result<&str> {
        match self {
            Self::Known(text) => Ok(text),
            Self::From(from) => Err(Error::invalid(format!("{} is not known yet", from.object))),
        }
    }

    /// An address without its range's length.
    pub fn address(&self) -> Result<&str> {
        Ok(self.get()?.split('/').next().unwrap_or_default())
    }
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::Known(text.to_owned())
    }
}

impl From<ipnet::Ipv4Net> for Input {
    fn from(range: ipnet::Ipv4Net) -> Self {
        Self::Known(range.to_string())
    }
}

impl From<std::net::Ipv4Addr> for Input {
    fn from(address: std::net::Ipv4Addr) -> Self {
        Self::Known(address.to_string())
    }
}

/// An absent value is the empty text, so that it differs from any reference.
impl From<Option<&str>> for Input {
    fn from(text: Option<&str>) -> Self {
        text.unwrap_or_default().into()
    }
}

/// A provider's typed description of an object, in a form that the core can compare.
///
/// What an observation lacks is never compared. In Rust, it is made from one enum that is tagged by
/// `kind`, less that tag and any null field.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Attributes(pub BTreeMap<String, Value>);

impl Attributes {
    /// Splits a spec into its kind and its other fields.
    pub(crate) fn from_spec(spec: &impl Serialize) -> (String, Self) {
        let Ok(Value::Object(mut fields)) = serde_json::to_value(spec) else {
            return Default::default();
        };
        let kind = fields.remove("kind");
        let kind = kind.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
        (kind, Self(fields.into_iter().filter(|(_, value)| !value.is_null()).collect()))
    }

    pub(crate) fn to_spec<S: DeserializeOwned>(&self, id: &ObjectId) -> Result<S> {
        let kind = ("kind".to_owned(), Value::from(id.kind.as_str()));
        serde_json::from_value(self.0.clone().into_iter().chain([kind]).collect())
            .map_err(|error| Error::invalid(format!("cannot read the attributes of {id}: {error}")))
    }

    pub fn references(&self) -> Vec<Reference> {
        fn collect(value: &Value, found: &mut Vec<Reference>) {
            match (Reference::parse(value), value) {
                (Some(reference), _) => found.push(reference),
                (None, Value::Array(items)) => items.iter().for_each(|item| collect(item, found)),
                (None, Value::Object(map)) => map.values().for_each(|item| collect(item, found)),
                (None, _) => {}
            }
        }
        let mut found = Vec::new();
        for value in self.0.values() {
            collect(value, &mut found);
        }
        found
    }
}

/// Something that should exist in a cloud.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Object {
    pub id: ObjectId,
    pub attributes: Attributes,
    /// Filled in by the core, for kinds that take tags.
    #[serde(default)]
    pub tags: Tags,
    /// Objects that must be ready first and outlive this one, besides those it refers to.
    #[serde(default)]
    pub after: BTreeSet<ObjectId>,
    /// Objects that are built without regard to this one, but must not be deleted until it is gone.
    #[serde(default)]
    pub delete_before: BTreeSet<ObjectId>,
    /// The object that this one is written into. Writes to one parent go one at a time.
    pub parent: Option<ObjectId>,
    #[serde(default)]
    pub charge: Charge,
    /// Of a node group: objects that its nodes can be launched without, such as their NAT gateway.
    /// If there are any, a new group is launched as soon as the rest of what it [needs](Self::needs)
    /// is there, and every other object is built only where nodes were found. An object that
    /// refers to one of these is made with the empty text there, and is updated afterwards.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deferred: BTreeSet<ObjectId>,
}

impl Object {
    pub fn new(
        provider: &str,
        region: &str,
        name: impl fmt::Display,
        spec: &impl Serialize,
    ) -> Self {
        let (kind, attributes) = Attributes::from_spec(spec);
        Self {
            id: ObjectId::new(provider, region, &kind, name),
            attributes,
            tags: Tags::new(),
            after: BTreeSet::new(),
            delete_before: BTreeSet::new(),
            parent: None,
            charge: Charge::Free,
            deferred: BTreeSet::new(),
        }
    }

    pub fn spec<S: DeserializeOwned>(&self) -> Result<S> {
        self.attributes.to_spec(&self.id)
    }

    pub fn after(&mut self, other: &ObjectId) -> &mut Self {
        self.after.insert(other.clone());
        self
    }

    pub fn delete_before(&mut self, other: &ObjectId) -> &mut Self {
        self.delete_before.insert(other.clone());
        self
    }

    pub fn inside(&mut self, parent: &ObjectId) -> &mut Self {
        self.parent = Some(parent.clone());
        self.after(parent)
    }

    pub fn charge(&mut self, charge: Charge) -> &mut Self {
        self.charge = charge;
        self
    }

    pub fn id(&self) -> ObjectId {
        self.id.clone()
    }

    /// Everything that must be ready before this object is made.
    pub fn needs(&self) -> BTreeSet<ObjectId> {
        let referred = self.attributes.references().into_iter().map(|from| from.object);
        referred.chain(self.after.iter().cloned()).collect()
    }
}
