//! What the language has to be told: the resource types, and the little that a configuration may
//! read about clouds before any is called.

use super::raw_arguments::RawArguments;
use crate::diagnostic::Diagnostics;
use crate::eval::Value;

/// The blocks that a configuration may have, besides the language's own.
pub struct Vocabulary {
    /// By type. The type of a data source starts with `data.`.
    pub resource_types: &'static [(&'static str, &'static Schema)],
    pub pricing: &'static Schema,
    /// The arguments that are commands for the machine that gpuform runs on.
    pub local_commands: &'static [&'static str],
    /// The data sources that read the user's own files and buckets.
    pub private_sources: &'static [&'static str],
}

impl Vocabulary {
    pub fn schema(&self, resource_type: &str) -> Option<&'static Schema> {
        let found = self.resource_types.iter().find(|(name, _)| *name == resource_type);
        found.map(|(_, schema)| *schema)
    }
}

/// For files that can hold no resource, such as policies.
impl Default for &'static Vocabulary {
    fn default() -> Self {
        &Vocabulary {
            resource_types: &[],
            pricing: &Schema { doc: &[], fields: &[] },
            local_commands: &[],
            private_sources: &[],
        }
    }
}

/// The arguments and nested blocks of one type of block.
pub struct Schema {
    pub doc: &'static [&'static str],
    pub fields: &'static [Field],
}

pub struct Field {
    pub name: &'static str,
    pub doc: &'static [&'static str],
    /// Set if it is written as repeated blocks, each with these arguments.
    pub block: Option<&'static Schema>,
    /// The JSON Schema of what may be written.
    pub json_schema: fn() -> serde_json::Value,
    pub is_required: fn() -> bool,
}

/// What is known about clouds without calling one.
pub trait OfflineData {
    fn regions(&self, cloud: &str) -> Vec<&str>;

    /// The value of a data source that needs no cloud. None for any other type of block, which goes
    /// to the walk's visitor.
    fn read(
        &self,
        resource_type: &str,
        raw: &mut RawArguments,
        diagnostics: &mut Diagnostics,
    ) -> Option<Value>;
}
