//! The outputs of Terraform's states, for `data "terraform_remote_state"`.
//!
//! They are read before planning begins, so that `provider` and `import` blocks can use them too. A
//! walk of the configuration notes each state that it needs, and a [`Reader`] then fetches those.

mod reader;
mod state_file;

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::join_all;
use gpuform_lang::config::backend::BackendSettings;
use gpuform_lang::config::{Graph, RawArguments};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::{Entries, Value};

pub use self::reader::Reader;
use self::reader::{Answer, Source};
use crate::catalog::Catalog;
use crate::resource::{Arguments, REMOTE_STATE, RemoteStateQuery};
use crate::state::{FORMAT_VERSION, InputRecord, TypedJson};

/// A state's backend, that backend's arguments, and its workspace.
type SourceKey = (String, BTreeMap<String, String>, String);

#[derive(Default)]
pub struct RemoteStates {
    /// The outputs that the configuration names. None if it takes `outputs` whole anywhere.
    used_names: Option<Vec<String>>,
    asked: RefCell<BTreeMap<SourceKey, Source>>,
    answers: BTreeMap<SourceKey, Result<Answer>>,
    /// Every state that can be found without a resource has been read.
    is_complete: bool,
}

impl RemoteStates {
    pub fn new(graph: &Graph) -> Self {
        let mut used_names = Some(Vec::new());
        for path in &graph.data_references {
            match &path[..] {
                [data, kind, ..] if format!("{data}.{kind}") != REMOTE_STATE => {}
                [_, _, _, outputs, name, ..] if outputs == "outputs" => {
                    if let Some(names) = &mut used_names {
                        names.push(name.clone());
                    }
                }
                _ => used_names = None,
            }
        }
        Self { used_names, ..Self::default() }
    }

    /// Reads the states that walks have asked for. False if they have asked for none.
    pub async fn read_asked(&mut self, reader: &Reader<'_>) -> bool {
        let asked = self.asked.take();
        self.is_complete = asked.is_empty();
        let reads = asked.values().map(|source| reader.read(source, self.used_names.as_deref()));
        let answers = join_all(reads).await;
        self.answers.extend(asked.into_keys().zip(answers));
        !self.is_complete
    }

    pub fn exports(
        &self,
        raw: &mut RawArguments,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Value {
        let mut outputs = None;
        if let Some(query) = RemoteStateQuery::decode(raw, catalog, diagnostics) {
            let found = self.outputs(query, raw, diagnostics);
            outputs =
                diagnostics.take(found.map_err(|error| error.at(raw.span_of("config")))).flatten();
        }
        let outputs = outputs.map_or_else(Value::unknown, Value::object);
        Value::object(raw.values.clone().into_iter().chain([("outputs".to_owned(), outputs)]))
    }

    /// None while they are unknown.
    fn outputs(
        &self,
        query: RemoteStateQuery,
        raw: &RawArguments,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Entries>> {
        let unread = || {
            if self.is_complete && !raw.lenient {
                return Err(Diagnostic::error(
                    "a `terraform_remote_state` cannot depend on a resource",
                ));
            }
            Ok(None)
        };
        let (Some(config), Some(defaults)) = (query.config.0, query.defaults.0) else {
            return unread();
        };
        let mut settings = BackendSettings::new(&query.backend.0, raw.span_of("config"));
        for (name, value) in &config {
            settings.add(name, value);
        }
        let workspace = query.workspace.unwrap_or_else(|| "default".to_owned());
        let key = (query.backend.0, settings.values.clone(), workspace.clone());
        match self.answers.get(&key) {
            None => {
                self.asked.borrow_mut().insert(key, Source { settings, workspace });
                unread()
            }
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(Answer::Unknown(_))) => Ok(None),
            Some(Ok(Answer::Outputs { outputs, .. })) => {
                let mut all = defaults;
                all.extend(outputs.clone());
                Ok(Some(all))
            }
            Some(Ok(Answer::NotRead { location })) => {
                let summary = format!("{location} is not read in the sandbox");
                if defaults.is_empty() {
                    return Err(Diagnostic::error(summary).help("give `defaults` to rehearse with"));
                }
                let warning =
                    Diagnostic::warning(format!("{summary}, so `defaults` stand in for it"));
                diagnostics.push(warning.at(raw.span_of("defaults")));
                Ok(Some(defaults))
            }
        }
    }

    /// Why a state that the run has gone on without could not be read.
    pub fn unread(&self) -> Option<&Diagnostic> {
        self.answers.values().find_map(|answer| match answer {
            Ok(Answer::Unknown(error)) => Some(error),
            _ => None,
        })
    }

    /// The outputs that the configuration refers to, by the location of their state.
    pub fn used(&self) -> BTreeMap<String, Entries> {
        let mut all = BTreeMap::new();
        for answer in self.answers.values() {
            if let Ok(Answer::Outputs { location, outputs }) = answer {
                let mut outputs = outputs.clone();
                outputs.retain(|name, _| {
                    self.used_names.as_ref().is_none_or(|names| names.contains(name))
                });
                all.insert(location.clone(), outputs);
            }
        }
        all
    }

    /// What state keeps of them.
    pub fn records(&self) -> BTreeMap<String, InputRecord> {
        let mut all = BTreeMap::new();
        for (location, used) in self.used() {
            let names = self.used_names.iter().flatten();
            let absent = names.filter(|name| !used.contains_key(*name)).cloned().collect();
            let public = used.iter().filter(|(_, value)| !value.has_sensitive());
            let outputs =
                public.map(|(name, value)| (name.clone(), TypedJson::of(value))).collect();
            all.insert(
                location.clone(),
                InputRecord { format_version: FORMAT_VERSION, location, outputs, absent },
            );
        }
        all
    }
}
