//! Tells each running node its name, its peers and its keys, and waits until it has obeyed.

use std::collections::BTreeMap;

use futures::future::join_all;
use gpuform_api::{Error, ErrorKind, NodeStatus, Support};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};
use tokio::time::{Instant, sleep};

use super::PoolRun;
use super::scheduler::{mark_nodes, may_join_slurm};
use crate::apply::Stop;
use crate::node::delivery::{Route, Undelivered};
use crate::node::notice::{Draft, Notices};
use crate::node::report::{self, Doubt, Verdict};
use crate::node::roster::{Member, roster};
use crate::node::ssh::SshError;
use crate::plan::{Action, changed_arguments};
use crate::resource::NodeSetup;
use crate::state::{Agent, NodeRecord, Problem, Record, Role};
use crate::text::node_names;

/// An agent looks for a notice every ten seconds.
const OBEDIENCE_SECONDS: u32 = 5 * 60;
/// A node confirms a mount only once it has installed the client, and its grant has spread.
const MOUNTING_SECONDS: u32 = 20 * 60;
const POLL_SECONDS: u32 = 5;

struct Delivery<'m> {
    member: Member<'m>,
    agent: &'m Agent,
    draft: Draft,
    /// Whether the node may have keys or mounts that the configuration no longer has.
    is_behind: bool,
    /// Whether the node has served with other mounts or secrets than it is to have.
    has_other_storage: bool,
    /// Whether apply fails if the node does not confirm. If not, it warns.
    is_required: bool,
    /// Whether `tell_nodes` sends it. `tell_rejected` sends some that are not due.
    is_due: bool,
}

enum Failure {
    /// No notice could be confirmed, because the node's reports cannot be had. The gate has said so.
    NoReports(Doubt),
    Unsupported,
    Refused(Error),
    NotObeyed(Option<String>),
}

impl Failure {
    fn text(&self) -> String {
        match self {
            Self::NoReports(doubt) => doubt.to_string(),
            Self::Unsupported => "its provider does not support `notices`".to_owned(),
            Self::Refused(error) => error.to_string(),
            Self::NotObeyed(Some(waiting)) => format!("its agent says that {waiting}"),
            Self::NotObeyed(None) => "its agent has not confirmed the notice".to_owned(),
        }
    }

    fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Refused(error) | Self::NoReports(Doubt::Unreadable(error)) => Some(error.kind),
            _ => None,
        }
    }
}

pub async fn tell_nodes(pool: PoolRun<'_, '_>) -> Result<(), Stop> {
    let applier = pool.applier;
    let Some(record) = applier.state_writer.borrow().get(pool.resource).cloned() else {
        return Ok(());
    };
    let setup = applier.live.borrow()[pool.resource].setup.clone();
    if applier.plan.resources[pool.resource].action != Action::Keep {
        mark_nodes(pool, &record).await?;
    }
    let mut all = deliveries(pool, &record, &setup);
    all.retain(|delivery| delivery.is_due);
    // What refused one node will most likely refuse the others, so one of them is tried first.
    let (mut first, mut refused_before): (Vec<_>, Vec<_>) =
        all.iter().partition(|delivery| delivery.is_required || delivery.agent.refusal.is_none());
    let probe = refused_before.pop();
    first.extend(probe);
    if first.is_empty() {
        return Ok(());
    }
    pool.waits_for("its nodes to learn their names and keys");
    let mut outcomes = send(pool, first).await?;
    if probe.is_some() && outcomes.last().is_some_and(|(_, outcome)| outcome.is_ok()) {
        outcomes.extend(send(pool, refused_before).await?);
    }
    conclude(pool, &setup, &outcomes)
}

/// Gives rejected nodes the pool's present `health` before they are judged again, since a mistake
/// in it may be why they failed. One that cannot be told is judged by the checks that it has.
pub async fn tell_rejected(pool: PoolRun<'_, '_>, nodes: &[NodeRecord]) -> Result<(), Stop> {
    let Some(record) = pool.applier.state_writer.borrow().get(pool.resource).cloned() else {
        return Ok(());
    };
    let setup = pool.applier.live.borrow()[pool.resource].setup.clone();
    let all = deliveries(pool, &record, &setup);
    let mut to_send = Vec::new();
    for delivery in &all {
        let node = delivery.member.node;
        let has_reported = delivery.agent.host_key.is_some();
        if node.was_rejected() && has_reported && nodes.iter().any(|other| other.id == node.id) {
            to_send.push(delivery);
        }
    }
    if to_send.is_empty() {
        return Ok(());
    }
    let mut outcomes = send(pool, to_send).await?;
    outcomes.retain(|(_, outcome)| outcome.is_ok());
    conclude(pool, &setup, &outcomes)
}

/// Tells a group's new nodes where their file systems are, which was not known when they were
/// launched. They are judged afterwards, so one that cannot be told is the gate's to report.
pub async fn tell_sources(pool: PoolRun<'_, '_>, group: &gpuform_api::Name) -> Result<(), Stop> {
    let timing = pool.applier.clouds.timing;
    let until = Instant::now() + timing.patience(MOUNTING_SECONDS);
    let setup = pool.applier.live.borrow()[pool.resource].setup.clone();
    let mut attempt = 0;
    loop {
        let Some(record) = pool.applier.state_writer.borrow().get(pool.resource).cloned() else {
            return Ok(());
        };
        let all = deliveries(pool, &record, &setup);
        let is_new = |delivery: &&Delivery| {
            delivery.member.group.name == *group && !delivery.agent.is_admitted
        };
        let to_send: Vec<&Delivery> = all.iter().filter(is_new).collect();
        if to_send.is_empty() {
            return Ok(());
        }
        pool.waits_for("its nodes to mount");
        let mut outcomes = send(pool, to_send).await?;
        let is_booting = outcomes
            .iter()
            .any(|(_, outcome)| matches!(outcome, Err(Failure::NoReports(Doubt::Silent))));
        let refusal = outcomes.iter().find_map(|(_, outcome)| match outcome {
            Err(Failure::Refused(error) | Failure::NoReports(Doubt::Unreadable(error))) => {
                Some(error.clone())
            }
            _ => None,
        });
        outcomes.retain(|(_, outcome)| outcome.is_ok());
        conclude(pool, &setup, &outcomes)?;
        if let Some(error) = refusal {
            let address = &pool.applier.plan.resources[pool.resource].address;
            return Err(Stop::from(error)
                .about(&format!("{address}: its nodes cannot be told what to mount")));
        }
        if !is_booting || Instant::now() >= until {
            return Ok(());
        }
        sleep(timing.poll(POLL_SECONDS, attempt)).await;
        attempt += 1;
    }
}

/// A delivery for each node that has not obeyed the notice which it should have now.
fn deliveries<'m>(
    pool: PoolRun<'_, '_>,
    record: &'m Record,
    setup: &NodeSetup,
) -> Vec<Delivery<'m>> {
    let resource = &pool.applier.plan.resources[pool.resource];
    let keeps_keys =
        resource.desired.as_ref().is_some_and(|desired| desired.frozen.contains("ssh_keys"));
    let changes_keys = changed_arguments(resource).any(|name| name == "ssh_keys");
    let changes_health = changed_arguments(resource).any(|name| name == "health");
    let changes_hook = changed_arguments(resource).any(|name| name == "on_interruption");
    let members = roster(record);
    let mut deliveries = Vec::new();
    for group in record.body.groups() {
        let is_serving = members.iter().any(|member| member.group.name == group.name);
        if (group.role == Role::Retiring && !is_serving) || group.location.cluster.is_some() {
            continue;
        }
        // Nodes in other networks cannot be reached from this one.
        let mut peers = members.clone();
        peers.retain(|peer| {
            peer.group.location == group.location && (peer.node.agent.is_some() || !setup.mpi)
        });
        let notices = Notices::new(&resource.address, setup, group, &peers, keeps_keys);
        let old_group = resource.prior.as_ref().and_then(|prior| prior.body.group(&group.name));
        let changes_storage = old_group.is_some_and(|old| {
            old.storage.mounts != group.storage.mounts
                || old.storage.secrets != group.storage.secrets
        });
        let ranks: BTreeMap<&str, usize> =
            peers.iter().enumerate().map(|(rank, peer)| (peer.id, rank)).collect();
        for node in &group.nodes {
            let (Some(member), Some(agent)) = (Member::of(group, node), &node.agent) else {
                continue;
            };
            let rank = if agent.is_admitted { ranks.get(member.id).copied() } else { None };
            let has_slurm = group.joining.slurm_version.is_some();
            // Any other notice would put a node that has left Slurm back into service.
            if has_slurm && (setup.slurm.is_none() || pool.applier.drains.is_leaving(node)) {
                continue;
            }
            let joins_slurm = may_join_slurm(pool, record, group, node);
            let draft = notices.draft(&member, rank, joins_slurm);
            if agent.notice.as_ref() == Some(&draft.id) && agent.had.is_none() {
                continue;
            }
            let predates_this_apply = agent.notice.is_some() || node.outdated.is_some();
            let was_serving = old_group.is_some_and(|old| {
                old.nodes.iter().any(|old| old.id == node.id && !old.awaits_admission())
            });
            let has_other_storage = was_serving
                && node.outdated.is_none()
                && (changes_storage || (agent.has_unconfirmed_keys && group.storage.needs_agent()));
            let is_behind = has_other_storage
                || agent.had.is_some()
                || agent.has_unconfirmed_keys
                || (changes_keys && predates_this_apply && agent.refusal.is_none());
            let has_other_hook = was_serving
                && (changes_hook || old_group.is_some_and(|old| old.warn_at != group.warn_at));
            let is_required =
                is_behind || has_other_hook || joins_slurm || (setup.mpi && rank.is_some());
            let is_due = match rank {
                _ if is_required => true,
                Some(_) => resource.action != Action::Keep || agent.notice.is_none(),
                None => changes_health && agent.is_admitted,
            };
            deliveries.push(Delivery {
                member,
                agent,
                draft,
                is_behind,
                has_other_storage,
                is_required,
                is_due,
            });
        }
    }
    deliveries
}

type Outcomes<'d, 'm> = Vec<(&'d Delivery<'m>, Result<(), Failure>)>;

async fn send<'d, 'm>(
    pool: PoolRun<'_, '_>,
    deliveries: Vec<&'d Delivery<'m>>,
) -> Result<Outcomes<'d, 'm>, Stop> {
    // The confirmed notice is forgotten first: after a crash, the node may have either one.
    let by_id = deliveries.iter().map(|delivery| (delivery.member.id, *delivery)).collect();
    edit_nodes(pool, &by_id, |node, delivery| {
        if let Some(agent) = &mut node.agent {
            agent.notice = None;
            agent.has_unconfirmed_keys = delivery.is_behind;
        }
    })?;
    if let Some(warning) = pool.applier.writes.checkpoints.save(true).await {
        pool.applier.warnings.borrow_mut().push(warning);
    }
    let results = join_all(deliveries.iter().map(|delivery| tell_node(pool, delivery))).await;
    Ok(deliveries.into_iter().zip(results).collect())
}

async fn tell_node(pool: PoolRun<'_, '_>, delivery: &Delivery<'_>) -> Result<(), Failure> {
    let clouds = pool.applier.clouds;
    let Member { group, node, id, .. } = delivery.member;
    let configured = clouds.providers.get(&group.location.provider).map_err(Failure::Refused)?;
    if !configured.support.has(Support::NOTICES) {
        return Err(Failure::Unsupported);
    }
    let is_running = node.status == Some(NodeStatus::Running);
    if is_running && delivery.agent.host_key.is_none() {
        let reading = report::read(clouds, group, id).await;
        if let (None, Verdict::Unknown(doubt)) = (reading.report, reading.verdict) {
            return Err(Failure::NoReports(doubt));
        }
    }
    let lacks_identity = group.storage.has_own_identity
        && delivery.agent.had.as_ref().is_some_and(|had| !had.has_own_identity);
    let identity_of = lacks_identity.then(|| group.name.clone());
    let notice = delivery.draft.pack(identity_of).map_err(Failure::Refused)?;
    let route = Route::to(clouds, group, id).map_err(Failure::Refused)?;
    let result = match route.deliver(&pool.applier.writes.turns, &notice).await {
        // A stopped node finds its notice when it is started.
        Ok(()) if !is_running => return Ok(()),
        Ok(()) => wait_until_obeyed(pool, delivery).await,
        Err(Undelivered::Ssh(error)) => Err(Failure::NoReports(Doubt::Ssh(error))),
        Err(Undelivered::Refused(error)) => Err(Failure::Refused(error)),
    };
    if let Err(error) = route.withdraw().await
        && result.is_ok()
    {
        let summary = format!("{}: its notice could not be taken away again: {error}", node.name);
        pool.applier.warnings.borrow_mut().push(Diagnostic::warning(summary));
    }
    result
}

async fn wait_until_obeyed(pool: PoolRun<'_, '_>, delivery: &Delivery<'_>) -> Result<(), Failure> {
    let clouds = pool.applier.clouds;
    let has_storage = delivery.member.group.storage.needs_agent();
    let seconds = if has_storage { MOUNTING_SECONDS } else { OBEDIENCE_SECONDS };
    let until = Instant::now() + clouds.timing.patience(seconds);
    let mut attempt = 0;
    loop {
        sleep(clouds.timing.poll(POLL_SECONDS, attempt)).await;
        attempt += 1;
        let reading = report::read(clouds, delivery.member.group, delivery.member.id).await;
        let report = reading.report.unwrap_or_default();
        if report.notice.as_ref() == Some(&delivery.draft.id) {
            // The gate has warned of the other checks. These run only once a node has a notice.
            for check in report.with_result(report::CheckResult::Skipped) {
                if ["imex", "slurm"].contains(&check.name.as_str()) {
                    let name = &delivery.member.node.name;
                    let summary =
                        format!("{name}: `{}` is not in order: {}", check.name, check.message);
                    pool.applier.warnings.borrow_mut().push(Diagnostic::warning(summary));
                }
            }
            let mut failed = report.with_result(report::CheckResult::Failed);
            return match failed.find(|check| Problem::is_about_storage(&check.name)) {
                Some(check) if delivery.has_other_storage => {
                    Err(Failure::NotObeyed(Some(check.message.clone())))
                }
                _ => Ok(()),
            };
        }
        if let Verdict::Unknown(Doubt::Unreadable(error)) = reading.verdict
            && !error.is_retryable()
        {
            return Err(Failure::Refused(error));
        }
        if Instant::now() >= until {
            return Err(Failure::NotObeyed(report.waiting));
        }
    }
}

/// Saves which nodes have obeyed and which cannot be told, and says why the others did not.
fn conclude(pool: PoolRun<'_, '_>, setup: &NodeSetup, outcomes: &Outcomes) -> Result<(), Stop> {
    let by_id = outcomes.iter().map(|entry| (entry.0.member.id, entry)).collect();
    edit_nodes(pool, &by_id, |node, (delivery, outcome)| {
        let Some(agent) = &mut node.agent else { return };
        match outcome {
            Ok(()) => {
                agent.notice = Some(delivery.draft.id.clone());
                agent.had = None;
                agent.has_unconfirmed_keys = false;
                agent.refusal = None;
            }
            Err(failure) if is_reason_to_give_up(failure, delivery, setup) => {
                agent.refusal = Some(failure.text());
                if let Some(revision) = agent.had.take() {
                    node.outdated = Some(revision);
                }
                // From here on, each plan shows that the node is outdated.
                if node.outdated.is_some() {
                    agent.has_unconfirmed_keys = false;
                }
            }
            Err(_) => {}
        }
    })?;

    let mut by_cause = BTreeMap::<(bool, String), Vec<&String>>::new();
    for (delivery, outcome) in outcomes {
        let Err(failure) = outcome else { continue };
        let is_news = delivery.agent.refusal.is_none()
            && matches!(failure, Failure::Refused(_) | Failure::NotObeyed(_));
        if delivery.is_required || is_news {
            let names = by_cause.entry((delivery.is_required, failure.text())).or_default();
            names.push(&delivery.member.node.name);
        }
    }
    let address = &pool.applier.plan.resources[pool.resource].address;
    let mut errors = Diagnostics::default();
    for ((is_required, why), names) in by_cause {
        let names = node_names(names.into_iter());
        if is_required {
            let changes_storage = outcomes.iter().any(|(delivery, _)| delivery.has_other_storage);
            let what = if changes_storage {
                "mounts or secrets"
            } else if setup.slurm.is_some() {
                "Slurm settings"
            } else if setup.mpi {
                "peers and keys"
            } else {
                "keys or settings"
            };
            let summary = format!("{address}: {names} did not get the new {what}: {why}");
            let help = if changes_storage {
                "`gpuform logs` has each node's report; fix the cause, and apply again"
            } else if setup.slurm.is_some() {
                "the nodes are kept; fix the cause, and apply again"
            } else {
                "a key that was removed may still log in there; fix the cause, and apply again"
            };
            errors.push(Diagnostic::error(summary).help(help));
        } else {
            let summary = format!("{address}: {names} cannot be given a name or new keys: {why}");
            let help = "a change of `ssh_keys` replaces such nodes; each apply tries again";
            pool.applier.warnings.borrow_mut().push(Diagnostic::warning(summary).help(help));
        }
    }
    errors.check().map_err(Stop::Failed)
}

/// Whether later plans should give up on telling the node, and replace it to change its keys. With
/// `mpi` or a mount, its successor would have to be told too, so that would mend nothing.
fn is_reason_to_give_up(failure: &Failure, delivery: &Delivery, setup: &NodeSetup) -> bool {
    match (failure, failure.kind()) {
        _ if setup.mpi || setup.slurm.is_some() || delivery.member.group.storage.needs_agent() => {
            false
        }
        (Failure::NoReports(Doubt::Ssh(SshError::NoRoute(_))), _) => true,
        (Failure::Unsupported, _) | (_, Some(ErrorKind::Denied | ErrorKind::Invalid)) => true,
        (_, Some(ErrorKind::Throttled | ErrorKind::Transient)) => false,
        _ => !delivery.is_required,
    }
}

/// Edits the record of each node whose id is a key of `by_id`.
fn edit_nodes<T>(
    pool: PoolRun<'_, '_>,
    by_id: &BTreeMap<&str, T>,
    edit: impl Fn(&mut NodeRecord, &T),
) -> Result<(), Stop> {
    pool.edit_groups(|groups| {
        for node in groups.iter_mut().flat_map(|group| &mut group.nodes) {
            if let Some(value) = node.id.as_deref().and_then(|id| by_id.get(id)) {
                edit(node, value);
            }
        }
    })
}
