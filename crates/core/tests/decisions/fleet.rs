//! One configuration and its state, planned and applied against the made-up clouds.

use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use gpuform_api::Operation;
use gpuform_core::apply::{self, Event, Observer, Task};
use gpuform_core::catalog::Catalog;
use gpuform_core::cloud::{Clouds, Providers, Timing};
use gpuform_core::engine::gather;
use gpuform_core::guard::Guard;
use gpuform_core::kinds::pool::health;
use gpuform_core::plan::explanation::{Drift, Outage, Reason, WhyNot, Wording};
use gpuform_core::plan::report::Verb;
use gpuform_core::plan::{Facts, Goal, Inputs, Options, Outcome, Plan};
use gpuform_core::planner;
use gpuform_core::planner::recover::{Recovery, recover};
use gpuform_core::resource::{Pricing, VOCABULARY};
use gpuform_core::state::{Origin, State, Store};
use gpuform_lang::address::Address;
use gpuform_lang::config::{Config, Context, Graph, Settings};
use gpuform_lang::diagnostic::Diagnostics;
use gpuform_lang::eval::{Entries, Files};
use gpuform_lang::sources::Sources;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::cloud::{CLOUDS, inventories};

const HEADER: &str =
    "gpuform {\n project = \"test\"\n}\nprovider \"alpha\" {}\nprovider \"beta\" {}\n";

/// A block, with `;` between its lines.
pub fn block(header: &str, body: &str) -> String {
    format!("{header} {{\n{}\n}}\n", body.replace(';', "\n"))
}

/// A pool of H100s.
pub fn named_pool(name: &str, body: &str) -> String {
    block(&format!("resource \"gpu_pool\" \"{name}\""), &format!("accelerator = \"H100\"; {body}"))
}

/// A pool of H100s, named `train`.
pub fn pool(body: &str) -> String {
    named_pool("train", body)
}

/// A network on `alpha`.
pub fn network(name: &str, region: &str, cidr: &str) -> String {
    let body = format!("cloud = \"alpha\"; region = \"{region}\"; cidr = \"{cidr}\"");
    block(&format!("resource \"network\" \"{name}\""), &body)
}

pub fn address(text: &str) -> Address {
    text.parse().unwrap()
}

struct OneFile(String);

impl Sources for OneFile {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        assert_eq!(path, Path::new("main.gpu.hcl"));
        Ok(Box::new(Cursor::new(self.0.clone())))
    }

    fn files_in(&self, _: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(vec!["main.gpu.hcl".into()])
    }

    fn canonical(&self, folder: &Path) -> io::Result<PathBuf> {
        Ok(folder.to_owned())
    }
}

/// Words each explanation as its variant, so that these tests do not depend on sentences.
struct Variants;

impl Wording for Variants {
    fn reason(&self, reason: &Reason) -> String {
        format!("{reason:?}")
    }

    fn why_not(&self, why: &WhyNot) -> String {
        format!("{why:?}")
    }

    fn drift(&self, drift: &Drift) -> String {
        format!("{drift:?}")
    }

    fn outage(&self, outage: &Outage) -> String {
        format!("{outage:?}")
    }

    fn folded_drift(&self, drift: &[Drift]) -> Vec<String> {
        vec![format!("{drift:?}")]
    }

    fn grouped_losers(&self, losers: &[(String, WhyNot)]) -> Vec<String> {
        vec![format!("{losers:?}")]
    }
}

struct Silent;

impl Observer for Silent {
    fn show(&self, _: &Task, _: Event) {}

    fn stage(&self, _: &Address, _: apply::Stage) {}

    fn waits(&self, _: &gpuform_api::ObjectId, _: &str) {}

    fn note(&self, _: &Address, _: &str) {}
}

pub struct Fleet {
    folder: TempDir,
    runtime: Runtime,
    catalog: Catalog,
    /// Of the next run, which resets them.
    pub options: Options,
    /// How far the planner's clock is ahead.
    pub hours_later: i64,
    /// Of the last plan.
    pub warnings: String,
}

impl Fleet {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            runtime: tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap(),
            catalog: Catalog::with(&inventories()).unwrap(),
            options: Options::default(),
            hours_later: 0,
            warnings: String::new(),
        }
    }

    /// A fleet that has applied this configuration.
    #[track_caller]
    pub fn running(config: &str) -> Self {
        let mut fleet = Self::new();
        fleet.apply(config);
        fleet
    }

    pub fn state(&self) -> State {
        self.store().load().unwrap()
    }

    pub fn lose_state(&mut self) {
        self.folder = TempDir::new().unwrap();
    }

    /// Each node's name and region, as state has them.
    pub fn nodes(&self) -> String {
        let mut nodes = Vec::new();
        for record in self.state().records.values() {
            for group in record.body.groups() {
                nodes.extend(
                    group
                        .nodes
                        .iter()
                        .map(|node| format!("{}@{}", node.name, group.place().region)),
                );
            }
        }
        nodes.join(" ")
    }

    /// Applies, checks that a second plan is empty, and returns what the first plan showed.
    #[track_caller]
    pub fn apply(&mut self, config: &str) -> String {
        let goal = self.options.goal;
        let is_whole = self.options.targets.is_empty();
        let shown = self.try_apply(config, || {}).unwrap();
        if is_whole {
            let warnings = std::mem::take(&mut self.warnings);
            self.options.goal = goal;
            assert_eq!(describe(&self.plan(config)), "", "the second plan is not empty");
            self.warnings = warnings;
        }
        shown
    }

    #[track_caller]
    pub fn destroy(&mut self, config: &str) -> String {
        self.options.goal = Goal::Destroy;
        self.apply(config)
    }

    /// `meanwhile` runs between the plan and its apply.
    pub fn try_apply(&mut self, config: &str, meanwhile: impl FnOnce()) -> Result<String, String> {
        self.options.is_for_apply = true;
        self.with_plan(config, |fleet, inputs, plan| {
            meanwhile();
            let clouds = clouds(inputs);
            let store = fleet.store();
            let applying = apply::apply(
                inputs,
                &store,
                &clouds,
                &plan,
                gpuform_core::kinds::for_apply(&plan),
                apply::Pace { parallelism: 4, earlier: Default::default() },
                &Silent,
            );
            let mut applied = fleet.runtime.block_on(applying).map_err(|error| error.summary)?;
            assert_eq!(applied.waiting, [""; 0]);
            applied.diagnostics.check().map_err(|errors| summaries(&errors))?;
            Ok(describe(&plan))
        })
    }

    #[track_caller]
    pub fn plan(&mut self, config: &str) -> Plan {
        self.with_plan(config, |_, _, plan| Ok(plan)).unwrap()
    }

    /// Checks that the plan is refused, with these words.
    #[track_caller]
    pub fn refuses(&mut self, config: &str, words: &str) {
        let error = self.with_plan(config, |_, _, plan| Ok(describe(&plan))).unwrap_err();
        assert!(error.contains(words), "{error}");
    }

    /// What the guard of this configuration's plan says of an operation.
    pub fn authorise(&mut self, config: &str, operation: &Operation) -> Result<(), String> {
        self.with_plan(config, |_, inputs, plan| {
            let guard = Guard::new(inputs, &plan).unwrap();
            guard.authorise(operation).map(drop).map_err(|error| error.summary)
        })
    }

    /// One pass of `reconcile`. Returns what it did.
    #[track_caller]
    pub fn reconcile(&mut self, config: &str) -> String {
        let pools = self.ask(config, &self.state(), health::inspect).unwrap();
        let mut done = Vec::new();
        for pool in pools {
            self.store().write(&pool.record).unwrap();
            if !pool.targets.is_empty() {
                self.options =
                    Options { goal: Goal::Reconcile, targets: pool.targets, ..Options::default() };
                done.push(
                    self.try_apply(config, || {})
                        .unwrap_or_else(|error| format!("failed: {error}")),
                );
            }
        }
        done.join("; ")
    }

    /// `state recover`. Returns the addresses that it found.
    pub fn recover(&mut self, config: &str) -> Vec<String> {
        let records =
            self.ask(config, &self.state(), |inputs, facts| recover(inputs, facts, Recovery::Keep));
        let mut addresses = Vec::new();
        for record in records.unwrap() {
            self.store().write(&record).unwrap();
            addresses.push(record.address.to_string());
        }
        addresses.sort();
        addresses
    }

    fn store(&self) -> Store {
        Store::under(self.folder.path(), "default")
    }

    fn with_plan<T>(
        &mut self,
        config: &str,
        then: impl FnOnce(&Self, Inputs, Plan) -> Result<T, String>,
    ) -> Result<T, String> {
        let mut state = self.state();
        if self.options.prune {
            let found =
                self.ask(config, &state, |inputs, facts| recover(inputs, facts, Recovery::Prune))?;
            state.adopt(found, Origin::Prune);
        }
        let mut warnings = Diagnostics::default();
        let result = self.with_inputs(config, &state, |inputs| {
            let clouds = clouds(inputs);
            let mut facts = Facts::default();
            let plan = self.runtime.block_on(gather(
                planner::plan,
                inputs,
                &clouds,
                &mut facts,
                &mut warnings,
            ));
            then(self, inputs, plan.map_err(|errors| summaries(&errors))?)
        });
        self.warnings = summaries(&warnings);
        self.options = Options::default();
        result
    }

    /// Runs one of the planner's functions until it has no more questions.
    fn ask<T>(
        &self,
        config: &str,
        state: &State,
        step: impl Fn(Inputs, &Facts) -> Outcome<T>,
    ) -> Result<T, String> {
        self.with_inputs(config, state, |inputs| {
            let clouds = clouds(inputs);
            let mut facts = Facts::default();
            let mut warnings = Diagnostics::default();
            let answer = gather(&step, inputs, &clouds, &mut facts, &mut warnings);
            self.runtime.block_on(answer).map_err(|errors| summaries(&errors))
        })
    }

    fn with_inputs<T>(&self, config: &str, state: &State, then: impl FnOnce(Inputs) -> T) -> T {
        let mut diagnostics = Diagnostics::default();
        let files = Files::new(OneFile(format!("{HEADER}{config}")));
        let config = Config::load(VOCABULARY, &files, &mut diagnostics)
            .map_err(|errors| summaries(&errors))
            .unwrap();
        let context = Context {
            config: &config,
            graph: &Graph::build(&config, &mut diagnostics),
            files: &files,
            data: &self.catalog,
            variables: &Entries::new(),
            workspace: "default",
            planned_at: jiff::Timestamp::now(),
            lenient: false,
            partial: false,
        };
        let settings = Settings::evaluate(context, &mut diagnostics);
        let providers = Providers::new(CLOUDS, &settings, None, &mut diagnostics);
        assert_eq!(summaries(&diagnostics), "");
        then(Inputs {
            context,
            catalog: &self.catalog,
            pricing: &Pricing::default(),
            remote_states: &Default::default(),
            project: &settings.project,
            providers: &providers,
            state,
            options: &self.options,
            wording: &Variants,
            now: jiff::Timestamp::now() + jiff::SignedDuration::from_hours(self.hours_later),
        })
    }
}

fn clouds(inputs: Inputs<'_>) -> Clouds<'_> {
    Clouds::new(inputs.providers, Timing::new(true, None), inputs.fleet(), inputs.state.known_ids())
}

fn summaries(diagnostics: &Diagnostics) -> String {
    let all: Vec<&str> = diagnostics.sorted().iter().map(|found| found.summary.as_str()).collect();
    all.join("\n")
}

/// Each resource that changes, as in `create train: 2 big in east, +16`. Numbers with a sign are GPUs.
pub fn describe(plan: &Plan) -> String {
    let mut lines = Vec::new();
    for resource in &plan.report.resource_changes {
        if resource.change.actions == [Verb::NoOp] {
            continue;
        }
        let verbs: Vec<String> =
            resource.change.actions.iter().map(|verb| format!("{verb:?}").to_lowercase()).collect();
        let mut details = Vec::new();
        for placement in &resource.placements {
            details.push(format!(
                "{} {} in {}",
                placement.nodes, placement.instance_type, placement.region
            ));
        }
        if resource.gpus_added > 0 {
            details.push(format!("+{}", resource.gpus_added));
        }
        if resource.gpus_released > 0 {
            details.push(format!("-{}", resource.gpus_released));
        }
        let name = resource.address.split_once('.').unwrap().1;
        let line = format!("{} {name}: {}", verbs.join("+"), details.join(", "));
        lines.push(line.trim_end_matches(": ").to_owned());
    }
    lines.join("; ")
}
