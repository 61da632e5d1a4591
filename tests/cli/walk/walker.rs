//! Takes the steps of a script, and remembers what the checks need to know of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use serde_json::json;

use super::checks::{Checked, Failure};
use super::crash::CrashPoint;
use super::events::{Conditions, EVENTS};
use super::model::Model;
use super::output::Output;
use super::runs::{self, Asking, RUNS, Reviewed};
use super::script::{Script, Step, find};
use super::team::Team;
use super::{edits, hcl};

pub struct Walker {
    pub team: Team,
    pub model: Model,
    pub conditions: Conditions,
    /// The configuration that the fleet matches, unless a run has since left it part way to another.
    pub applied: Option<Model>,
    /// The configuration of an apply that did all but leave some pools in the queue.
    pub queued: Option<Model>,
    /// Whether something has been deleted from outside since then.
    pub has_losses: bool,
    /// Whether state has ever been lost, or been overtaken by another clone's.
    pub has_lost_state: bool,
    /// The ids of what was built by hand, imported or not.
    pub foreign: BTreeSet<String>,
    /// The objects of the company's networks, by id, as they were made.
    pub company_objects: BTreeMap<String, serde_json::Value>,
    pub built_by_hand: BTreeSet<&'static str>,
    /// The ids of the nodes built by hand that state has had.
    pub imported: BTreeSet<String>,
    /// Counts whatever may make a reviewed plan stale.
    pub changes: u32,
    pub saved: Option<Reviewed>,
    pub asking: Option<Asking>,
    pub tally: Tally,
    transcript: String,
}

/// What a walk came to. A walk whose every plan is refused would pass and prove nothing.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub runs: u32,
    pub applied: u32,
    pub refused: u32,
    pub short: u32,
    pub crashed: u32,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.applied += other.applied;
        self.refused += other.refused;
        self.short += other.short;
        self.crashed += other.crashed;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, applied, refused, short, crashed } = self;
        write!(
            f,
            "{runs} runs of gpuform, in which {applied} plans were applied, {refused} were \
             refused, {short} ran short of capacity, and {crashed} crashed"
        )
    }
}

pub struct Outcome {
    pub failure: Option<Failure>,
    /// The steps that were taken, counting one that failed. A crash names the call that it landed on.
    pub taken: Script,
    pub tally: Tally,
    /// Each step, what each run said, and the last configuration.
    pub transcript: String,
}

/// Takes each step, and then destroys the fleet.
pub fn walk(script: &Script) -> Outcome {
    let mut walker = Walker::new(Team::new(script.backend));
    let mut taken = Script { backend: script.backend, steps: Vec::new() };
    let result = script.steps.iter().try_for_each(|step| {
        let result = walker.take(step);
        taken.steps.push(match walker.team.struck.take() {
            Some(point) => runs::crash_at(step, &point),
            None => step.clone(),
        });
        result
    });
    let result = result.and_then(|()| runs::finish(&mut walker));
    let result = result.and_then(|()| super::checks::company_networks_are_as_found(&walker));
    Outcome {
        failure: result.err(),
        taken,
        tally: walker.tally,
        transcript: format!("{}\n{}", walker.transcript, hcl::configuration(&walker.model)),
    }
}

impl Walker {
    fn new(team: Team) -> Self {
        let conditions = Conditions::default();
        team.here().scenario(conditions.scenario());
        Self {
            team,
            model: Model::default(),
            conditions,
            applied: None,
            queued: None,
            has_losses: false,
            has_lost_state: false,
            foreign: BTreeSet::new(),
            built_by_hand: BTreeSet::new(),
            company_objects: BTreeMap::new(),
            imported: BTreeSet::new(),
            changes: 0,
            saved: None,
            asking: None,
            tally: Tally::default(),
            transcript: String::new(),
        }
    }

    pub fn take(&mut self, step: &Step) -> Checked {
        writeln!(self.transcript, "{step}").unwrap();
        if let Some(run) = find(RUNS, step) {
            return (run.perform)(self, step);
        }
        if let Some(event) = find(EVENTS, step) {
            (event.perform)(self, step);
            self.team.here().scenario(self.conditions.scenario());
        } else {
            assert!(edits::perform(&mut self.model, step), "there is no step `{step}`");
        }
        self.changes += 1;
        Ok(())
    }

    pub fn write_configuration(&self) {
        self.team.here().write("main.gpu.hcl", hcl::configuration(&self.model));
    }

    pub fn run(&mut self, line: &str, crash: Option<CrashPoint>) -> Output {
        self.write_configuration();
        let output = self.team.run(line, crash);
        self.note(line, &output);
        output
    }

    pub fn note(&mut self, line: &str, output: &Output) {
        self.tally.runs += 1;
        self.tally.crashed += u32::from(output.code.is_none());
        write!(self.transcript, "  $ gpuform {line}\n{output}").unwrap();
    }

    pub fn remove_from_outside(&mut self, id: &str) {
        writeln!(self.transcript, "    {id} is deleted").unwrap();
        self.team.here().event(json!({ "delete": id }));
        self.has_losses = true;
    }
}
