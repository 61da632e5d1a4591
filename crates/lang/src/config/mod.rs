//! A configuration: its files, the blocks in them, and their evaluation in dependency order.
//!
//! [`Config::load`] reads the tree of modules, and [`walk`] evaluates it, handing each resource
//! instance to a caller who says what that instance exports.

pub mod backend;
mod blocks;
mod body;
mod checks;
mod default_tags;
mod fetched;
mod frame;
mod git_source;
mod graph;
mod imports;
mod instance;
mod load;
mod module;
pub mod moves;
mod policy;
pub mod pricing;
mod raw_arguments;
mod resource;
mod settings;
mod target;
pub mod variables;
mod vocabulary;
mod walk;

pub use git_source::GitSource;
pub use graph::Graph;
pub use imports::Import;
pub use instance::Instance;
pub use load::{Config, SUFFIX, source_files};
pub use module::BLOCKS;
pub use policy::{Policy, PolicyFolder, Severity as PolicySeverity};
pub use raw_arguments::RawArguments;
pub use settings::{ProviderSettings, Settings};
pub use target::Trigger;
pub use vocabulary::{Field, OfflineData, Schema, Vocabulary};
pub use walk::{Context, Output, Walk};
