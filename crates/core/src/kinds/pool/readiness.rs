//! What a plan says about checking a pool's nodes, and about changing them while they run.

use gpuform_api::Support;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::PoolDraft;
use super::boot::boot_with_agent;
use crate::node::ssh::CONFIG_VARIABLE;
use crate::plan::Inputs;
use crate::plan::explanation::{Reason, StorageNote};
use crate::plan::launch_plan::LaunchPlan;
use crate::resource::{OnFailure, Pool};
use crate::state::NodeRecord;

/// A script that is shorter than this leaves room for the agent on every cloud that is built in.
const SHORT_SCRIPT_BYTES: usize = 4096;

pub fn review(
    inputs: Inputs,
    draft: &PoolDraft,
    launch_plan: &LaunchPlan,
    diagnostics: &mut Diagnostics,
) -> Vec<Reason> {
    let request = &draft.request;
    let subject = &request.subject;
    let changed: Vec<&String> = match &subject.prior {
        Some(prior) => prior.changed(&subject.instance.raw.values, &subject.frozen).collect(),
        None => Vec::new(),
    };
    let has_changed = |argument: &str| changed.iter().any(|name| *name == argument);
    let mut reasons = Vec::new();
    for argument in Pool::TOLD_ARGUMENTS.into_iter().chain(["health"]) {
        if has_changed(argument) || was_refused(draft, argument) {
            reasons.extend(how_it_changes(draft, argument));
        }
    }
    if has_changed("grant") || has_changed("secrets") || has_changed("mount") {
        reasons.extend(how_access_changes(draft, has_changed("mount")).map(Reason::Storage));
    }
    let keeps_nodes = draft.kept().any(|group| group.launched() > 0);
    for argument in ["labels", "taints", "slurm"] {
        if keeps_nodes && has_changed(argument) {
            reasons.push(Reason::ToldInPlace { argument });
        }
    }
    reasons.extend(unsettled_nodes(draft));

    if has_changed("tags") {
        warn_of_fixed_tags(inputs, draft, launch_plan, diagnostics);
    }

    let launches = launch_plan.options().any(|option| option.group.vacant() > 0);
    if request.setup.health.on_failure == OnFailure::Replace && (launches || has_changed("health"))
    {
        reasons.push(Reason::ReplacesFailedNodes);
    }
    if launches && request.pool.clusters.0.is_empty() {
        warn_of_no_agent(inputs, draft, launch_plan, diagnostics);
        warn_of_no_route(inputs, draft, launch_plan, diagnostics);
    }
    reasons
}

fn warn_of_fixed_tags(
    inputs: Inputs,
    draft: &PoolDraft,
    launch_plan: &LaunchPlan,
    diagnostics: &mut Diagnostics,
) {
    for option in launch_plan.options().filter(|option| option.group.launched() > 0) {
        let mut kinds =
            option.objects.iter().filter_map(|object| inputs.providers.kind(&object.id).ok());
        if kinds.any(|(_, kind)| kind.holds_nodes && kind.has_fixed_tags) {
            let summary = format!(
                "{}: its running nodes on {} keep the tags that they were launched with",
                draft.address(),
                option.group.location.cloud
            );
            let span = draft.request.subject.instance.raw.span_of("tags");
            diagnostics.push(
                Diagnostic::warning(summary)
                    .at(span)
                    .help("-replace gives it nodes with the new ones"),
            );
        }
    }
}

/// Whether an earlier apply saved a new value of `argument`, and could not tell a node of it.
fn was_refused(draft: &PoolDraft, argument: &str) -> bool {
    let request = &draft.request;
    for group in request.recorded() {
        for node in &group.nodes {
            if node.agent.as_ref().is_some_and(|agent| agent.refusal.is_some())
                && let Some(revision) = &node.outdated
                && request.lag(revision, group.place()).is_some_and(|lag| lag.argument == argument)
            {
                return true;
            }
        }
    }
    false
}

/// Whether the running nodes are told of a new value, or else why not.
fn how_it_changes(draft: &PoolDraft, argument: &'static str) -> Option<Reason> {
    let request = &draft.request;
    if argument == "health" && !request.pool.clusters.0.is_empty() {
        return None;
    }
    let mut untold = Vec::new();
    for group in request.recorded() {
        untold
            .extend(group.nodes.iter().filter(|node| node.id.is_some() && !request.can_tell(node)));
    }
    if let Some(first) = untold.first() {
        let refusal = first.agent.as_ref().and_then(|agent| agent.refusal.clone());
        let mut kept = draft.kept().flat_map(|group| &group.nodes);
        // An edit such as a key's comment reaches no node, and needs no explaining.
        let matters = argument == "health"
            || !draft.retiring.is_empty()
            || kept.any(|node| node.outdated.is_some());
        return matters.then_some(Reason::CannotBeTold { argument, nodes: untold.len(), refusal });
    }
    let is_told = |node: &NodeRecord| {
        let is_behind = node.agent.as_ref().is_some_and(|agent| agent.had.is_some());
        is_behind || (argument == "health" && node.id.is_some())
    };
    let mut kept = draft.kept().flat_map(|group| &group.nodes);
    kept.any(is_told).then_some(Reason::ToldInPlace { argument })
}

/// Whether running nodes get new grants where they are, or are replaced to be given an identity.
fn how_access_changes(draft: &PoolDraft, is_mount: bool) -> Option<StorageNote> {
    let request = &draft.request;
    let running = request.recorded().iter().filter(|group| group.launched() > 0);
    for group in running {
        let place = group.place();
        if !group.storage.has_own_identity
            && request.storage.needs_identity(place)
            && !request.storage.can_add_identity(place)
        {
            return Some(StorageNote::CannotBeGivenIdentity { cloud: place.cloud.to_owned() });
        }
    }
    let keeps_nodes = draft.kept().any(|group| group.launched() > 0);
    (keeps_nodes && !is_mount).then_some(StorageNote::GrantsChangeInPlace)
}

/// What an earlier apply left undone, and the failed nodes that this one is to release.
fn unsettled_nodes(draft: &PoolDraft) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let mut awaited = 0;
    for kept in draft.shards.iter().flat_map(|shard| &shard.kept) {
        for node in kept.group.nodes.iter().chain(&kept.release) {
            let is_going = kept.swap.iter().chain(&kept.release).any(|old| old.id == node.id);
            if (is_going || node.was_rejected())
                && let Some(problem) = node.problem()
            {
                reasons
                    .push(Reason::NodeFailed { name: node.name.clone(), problem: problem.clone() });
            }
            if node.awaits_admission() && !is_going {
                awaited += 1;
            }
        }
    }
    let subject = &draft.request.subject;
    if awaited > 0 {
        reasons.push(Reason::AwaitsReports { nodes: awaited });
    } else if subject.prior.as_ref().is_some_and(|prior| prior.body.is_waiting()) {
        reasons.push(Reason::OwesNotices);
    }
    reasons
}

/// Warns of the first place where new nodes would not be checked, if the user would expect them to be.
fn warn_of_no_agent(
    inputs: Inputs,
    draft: &PoolDraft,
    launch_plan: &LaunchPlan,
    diagnostics: &mut Diagnostics,
) {
    let setup = &draft.request.setup;
    for option in launch_plan.options().filter(|option| option.most > 0 && option.brief.is_none()) {
        let group = &option.group;
        let script = setup.startup_script.get(group.place()).and_then(Option::as_ref);
        let has_long_script =
            script.is_some_and(|script| script.expose().len() > SHORT_SCRIPT_BYTES);
        let provider = inputs.providers.get(&group.location.provider);
        let reports = provider.is_ok_and(|provider| provider.support.has(Support::REPORTS));
        if (setup.health.is_strict() || (has_long_script && reports))
            && let Err(refusal) = boot_with_agent(inputs, group, setup)
        {
            let summary = format!(
                "on {}, the nodes of {} are launched without gpuform's agent, and are not checked",
                group.location.cloud,
                draft.address()
            );
            let warning =
                Diagnostic::warning(summary).help(format!("with it, {}", refusal.summary));
            diagnostics.push(warning.at(draft.request.span()));
            return;
        }
    }
}

/// Warns of the first place where apply has to reach new nodes over ssh, and their firewall keeps the
/// internet out. It is no error, because the apply may run where there is a private route.
fn warn_of_no_route(
    inputs: Inputs,
    draft: &PoolDraft,
    launch_plan: &LaunchPlan,
    diagnostics: &mut Diagnostics,
) {
    let setup = &draft.request.setup;
    let (argument, consequence) = if setup.mpi {
        ("mpi", "apply fails after it has launched the nodes")
    } else if setup.health.is_strict() {
        ("health", "the nodes are used without being checked")
    } else {
        return;
    };
    for option in launch_plan.options().filter(|option| option.most > 0) {
        let group = &option.group;
        let Ok(provider) = inputs.providers.get(&group.location.provider) else { continue };
        let has_firewall = provider.support.has("ingress");
        if provider.support.has(Support::SSH) && has_firewall && !group.public {
            let summary = format!(
                "on {}, `{argument}` needs ssh to the nodes of {}, and `ssh_from` admits no public address",
                group.location.cloud,
                draft.address()
            );
            let help = format!(
                "add your address to `ssh_from`, or apply with a private route in \
                 {CONFIG_VARIABLE}; with neither, {consequence}"
            );
            diagnostics.push(Diagnostic::warning(summary).help(help).at(draft.request.span()));
            return;
        }
    }
}
