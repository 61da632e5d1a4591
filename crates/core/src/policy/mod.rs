//! Judges a plan by its policies. What cannot be decided counts as failed.

mod document;
mod scope;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gpuform_lang::config::{Context, Policy, PolicyFolder, PolicySeverity, Walk};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::{Type, Value};

use self::document::Document;
use self::scope::{Names, PolicyScope};
use crate::kinds::exports::recorded_value;
use crate::plan::report::{Location, PolicyResult, ResourceChange, Verb};
use crate::plan::{Plan, Report};

#[derive(Default)]
pub struct Policies {
    inline: BTreeMap<String, Policy>,
    /// Those that `-policy` names.
    folders: Vec<PolicyFolder>,
}

impl Policies {
    /// Also finds what is wrong with any of them whatever the plan, before a cloud is called.
    pub fn load(context: Context, folders: &[PathBuf], diagnostics: &mut Diagnostics) -> Self {
        let mut load = |folder: &PathBuf| {
            let loaded = PolicyFolder::load(folder, diagnostics);
            diagnostics.take(loaded)
        };
        let folders: Vec<PolicyFolder> = folders.iter().filter_map(&mut load).collect();
        let declared = context.config.policies().values();
        scope::check(declared, None, context.config, diagnostics);
        for folder in &folders {
            scope::check(
                folder.policies.values(),
                Some(&folder.locals),
                context.config,
                diagnostics,
            );
        }
        Self { inline: context.config.policies().clone(), folders }
    }

    /// Puts the results in the plan's report. Returns those that failed, as diagnostics.
    pub fn judge(&self, context: Context, plan: &mut Plan) -> Diagnostics {
        let declared = &self.inline;
        let mut failures = Diagnostics::default();
        if declared.is_empty() && self.folders.is_empty() {
            return failures;
        }
        // One that is being destroyed, or that `-target` leaves out, is as state has it.
        let exports = plan.resources.iter().filter_map(|resource| {
            let desired = resource.desired.as_ref().map(|desired| desired.exports.clone());
            Some((
                &resource.address,
                desired.or_else(|| resource.prior.as_ref().map(recorded_value))?,
            ))
        });
        let data = plan.data.iter().map(|(address, value)| (address, value.clone()));
        let exports: BTreeMap<_, _> = exports.chain(data).collect();
        let walk = (!declared.is_empty()).then(|| {
            let mut visit = |instance: gpuform_lang::config::Instance, _: &mut Diagnostics| {
                exports.get(&instance.address).cloned().unwrap_or_else(Value::unknown)
            };
            Walk::run(Context { lenient: true, ..context }, &mut visit, &mut Diagnostics::default())
        });
        let in_configuration = walk.iter().map(|walk| (declared, Names::Configuration(walk)));
        let others =
            self.folders.iter().map(|folder| (&folder.policies, Names::Folder(&folder.locals)));
        let document = Document::new(&plan.report);
        let mut results = Vec::new();
        for (policies, names) in in_configuration.chain(others) {
            for (name, policy) in policies {
                let result = Trial { policy, names, document: &document }.run(name, &plan.report);
                failures.append(diagnostics_of(policy, &result));
                results.push(result);
            }
        }
        plan.report.policies = results;
        failures
    }
}

struct Trial<'a> {
    policy: &'a Policy,
    names: Names<'a>,
    document: &'a Document,
}

impl Trial<'_> {
    /// Whether it holds, or why that cannot be told.
    fn decide(&self, scope: &PolicyScope) -> Result<bool, String> {
        let value = self.policy.condition.evaluate_as(scope, &Type::Bool);
        let value = value.map_err(|error| error.summary)?;
        match (scope.unknown_total(), value.as_bool()) {
            (Some(total), _) => {
                Err(format!("`{total}` is null, since not all that may run has a price"))
            }
            (None, Some(holds)) => Ok(holds),
            (None, None) if value.is_null() => Err("its condition is null".to_owned()),
            (None, None) => {
                Err("it reads a value that is sensitive, unpriced or unknown until apply"
                    .to_owned())
            }
        }
    }

    fn run(&self, name: &str, report: &Report) -> PolicyResult {
        let scope = PolicyScope::new(self.document.whole(), self.names);
        let verdict = self.decide(&scope);
        let passed = verdict == Ok(true);
        let resources = if passed {
            Vec::new()
        } else {
            self.culprits(report, &scope.paths_read(), verdict.is_err())
        };
        let message = (!passed).then(|| self.policy.message.evaluate_as(&scope, &Type::String));
        let message = message.map(|value| {
            let text = value.as_ref().ok().filter(|value| !value.sensitive).and_then(Value::as_str);
            text.unwrap_or("Its message is sensitive, or cannot be worked out.").trim().to_owned()
        });
        PolicyResult {
            name: name.to_owned(),
            severity: self.policy.severity,
            passed,
            message,
            undecided: verdict.err(),
            resources,
            location: Location::of(&self.policy.span),
        }
    }

    /// Those that fail it alone. If it fails with none, it is about totals, and then those that
    /// lack a price in the totals that it reads, or else those that add to them.
    fn culprits(
        &self,
        report: &Report,
        read: &BTreeSet<String>,
        is_undecided: bool,
    ) -> Vec<String> {
        let holds = |only| {
            self.decide(&PolicyScope::new(self.document.with_only(only), self.names)) == Ok(true)
        };
        let all = report.resource_changes.iter().enumerate();
        if holds(None) {
            let failing = all.filter(|(index, _)| !holds(Some(*index)));
            return failing.map(|(_, change)| change.address.clone()).collect();
        }
        let reads = |total: &str| {
            read.iter().any(|path| path.starts_with(total) || total.starts_with(path))
        };
        let partial = report.cost.partial.iter().filter(|(name, _)| reads(name.path()));
        let unpriced: BTreeSet<&String> = partial.flat_map(|(_, total)| &total.resources).collect();
        if is_undecided && !unpriced.is_empty() {
            return unpriced.into_iter().cloned().collect();
        }
        let reads_hourly = reads("plan.cost.hourly_");
        let adds = |change: &&ResourceChange| {
            let bills = change.hourly_cost.is_none_or(|cost| !cost.0.is_zero());
            let is_changed = change.change.actions != [Verb::NoOp];
            let counted = [
                ("delete", &[Verb::Delete][..]),
                ("create", &[Verb::Create]),
                ("update", &[Verb::Update]),
            ];
            (reads_hourly && bills && is_changed)
                || (reads("plan.cost.termination_fee") && change.termination.is_some())
                || (reads("plan.cost.upfront") && change.purchase.is_some())
                || (reads("plan.summary.gpus_released") && change.gpus_released > 0)
                || (reads("plan.summary.gpus_added") && change.gpus_added > 0)
                || (reads("plan.summary.replace") && change.change.actions.len() > 1)
                || counted.iter().any(|(name, verbs)| {
                    reads(&format!("plan.summary.{name}")) && change.change.actions == *verbs
                })
        };
        report.resource_changes.iter().filter(adds).map(|change| change.address.clone()).collect()
    }
}

fn diagnostics_of(policy: &Policy, result: &PolicyResult) -> Diagnostics {
    let Some(message) = &result.message else { return Diagnostics::default() };
    let name = &result.name;
    let diagnostic = match result.severity {
        PolicySeverity::Deny => {
            Diagnostic::error(format!("policy `{name}` denies this plan: {message}"))
        }
        PolicySeverity::Warn => Diagnostic::warning(format!("policy `{name}`: {message}")),
    };
    let help = result.causes().join("\n");
    Diagnostic { help: Some(help).filter(|help| !help.is_empty()), ..diagnostic.at(&policy.span) }
        .into()
}
