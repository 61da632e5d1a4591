//! A project, joined with its providers and its state.

use crate::plan::explanation::Wording;
use gpuform_lang::config::{Import, Settings};
use gpuform_lang::diagnostic::Diagnostics;
use url::Url;

use super::project::Project;
use crate::cloud::{Clouds, Providers, Timing};
use crate::plan::{Inputs, Options};
use crate::state::{Origin, Record, State};

/// A project with its providers and state: all that planning starts from.
pub struct Session {
    project: Project,
    wording: &'static dyn Wording,
    name: String,
    providers: Providers,
    state: State,
    options: Options,
    pub imports: Vec<Import>,
}

impl Session {
    pub fn new(
        project: Project,
        wording: &'static dyn Wording,
        state: State,
        options: Options,
        sandbox: Option<&Url>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let settings = Settings::evaluate(project.context(), diagnostics);
        let providers = Providers::new(project.built_ins, &settings, sandbox, diagnostics);
        Self {
            project,
            wording,
            name: settings.project,
            providers,
            state,
            options,
            imports: settings.imports,
        }
    }

    /// For when the program is about to end: stops the plugins, and spends no time freeing the rest.
    pub fn leave(self) {
        std::mem::forget((self.project, self.state));
    }

    pub fn expect_apply(&mut self) {
        self.options.is_for_apply = true;
    }

    pub(super) fn options_mut(&mut self) -> &mut Options {
        &mut self.options
    }

    pub fn restart(&mut self, state: State, options: Options) {
        self.state = state;
        self.options = options;
    }

    /// Adds records for what has been found, as if state had had them.
    pub fn adopt(&mut self, records: Vec<Record>, origin: Origin) {
        self.state.adopt(records, origin);
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs {
            context: self.project.context(),
            catalog: &self.project.catalog,
            pricing: &self.project.pricing,
            remote_states: &self.project.remote_states,
            project: &self.name,
            providers: &self.providers,
            state: &self.state,
            options: &self.options,
            wording: self.wording,
            now: jiff::Timestamp::now(),
        }
    }

    pub fn clouds(&self, deadline: Option<std::time::Duration>) -> Clouds<'_> {
        Clouds::new(
            &self.providers,
            Timing::new(self.providers.sandbox, deadline),
            self.inputs().fleet(),
            self.state.known_ids(),
        )
    }
}
