//! Gets each of a pool's shards its nodes, or else has the pool wait or fail.

use gpuform_lang::diagnostic::Diagnostic;
use std::ops::ControlFlow;

use gpuform_lang::diagnostic::Diagnostics;
use tokio::time::Instant;

use super::background::Background;
use super::fallback_run::FallbackRun;
use super::queue::{self, Retrier};
use super::{PoolRun, gate};
use crate::apply::Stop;
use crate::apply::abandoned::delete_own_abandoned;
use crate::plan::launch_plan::ShardPlan;

/// Returns once every shard has enough nodes. `until` is the end of `wait_for_capacity`.
pub async fn launch_shards<'r, 'a>(
    pool: PoolRun<'r, 'a>,
    background: &Background<'r, 'a>,
    until: Instant,
) -> Result<(), Stop> {
    let keeps_other_shards = pool.applier.inputs.rules().accepts_partial_growth;
    let mut launched = Vec::new();
    let mut short = Vec::new();
    for shard in &pool.launch_plan.shards {
        // A standby has no nodes to gain, and is left as it is after a failure.
        if shard.gpus == 0 && !short.is_empty() {
            continue;
        }
        match launch_shard(pool, background, shard, until).await? {
            ControlFlow::Continue(()) => launched.push(shard),
            ControlFlow::Break(run) if keeps_other_shards => {
                pool.give_up(shard.options.iter()).await?;
                short.push(run);
            }
            ControlFlow::Break(run) => {
                // While there is time for another round, the shards that have landed keep their nodes.
                if Instant::now() >= until {
                    pool.give_up(pool.launch_plan.options()).await?;
                }
                short.push(run);
                break;
            }
        }
        pool.pools[pool.resource].borrow_mut().shards_launched += 1;
    }
    if short.is_empty() {
        return queue::leave(pool);
    }
    if keeps_other_shards {
        for shard in launched {
            for option in pool.tried(shard.options.iter()) {
                pool.converge_attached(option).await?;
            }
            gate::admit_launched(pool, pool.tried(shard.options.iter())).await?;
        }
    }
    let stop = wait_or_fail(pool, &short, until)?;
    if matches!(stop, Stop::Failed(_)) {
        queue::leave(pool)?;
    } else {
        queue::keep_groundwork(pool, background);
    }
    Err(stop)
}

/// Goes through the shard's launch options, again and again for as long as the pool may wait and
/// the apply has other work. Breaks with the last pass if that did not get enough.
async fn launch_shard<'b, 'r, 'a>(
    pool: PoolRun<'r, 'a>,
    background: &'b Background<'r, 'a>,
    shard: &'a ShardPlan,
    until: Instant,
) -> Result<ControlFlow<FallbackRun<'b, 'r, 'a>>, Stop> {
    let applier = pool.applier;
    loop {
        let mut run = FallbackRun::new(pool, background, shard);
        let has_enough = match run.pass().await {
            Ok(has_enough) => has_enough,
            Err(Stop::Queued) if Instant::now() < until => return Err(Stop::Postponed),
            Err(Stop::Queued) => return Err(run.blame_last(Stop::Queued)),
            Err(stop) => return Err(stop),
        };
        if has_enough {
            run.conclude();
            return Ok(ControlFlow::Continue(()));
        }
        let Some(left) = until.checked_duration_since(Instant::now()) else {
            return Ok(ControlFlow::Break(run));
        };
        let left_in_seconds = jiff::SignedDuration::from_secs(left.as_secs_f64().ceil() as i64);
        pool.note(&format!("no place has room; trying again for up to {left_in_seconds:#}"));
        queue::join(pool, &run.attempts, Retrier::ThisApply)?;
        background.finish().await;
        queue::keep_groundwork(pool, background);
        delete_own_abandoned(applier, pool.resource).await?;
        applier.live.borrow_mut()[pool.resource].idle_objects.clear();
        pool.waits_for("capacity");
        if !applier.rounds.rest(applier.clouds.timing.next_pass().min(left)).await {
            return Ok(ControlFlow::Break(run));
        }
    }
}

/// Why the launch stops when some shards are short: it is postponed, queued or failed. The error is
/// a failure to save the queue.
fn wait_or_fail(pool: PoolRun, short: &[FallbackRun], until: Instant) -> Result<Stop, Stop> {
    if Instant::now() < until {
        return Ok(Stop::Postponed);
    }
    let wants_queue = queue::wants_queue(pool);
    if wants_queue && queue::can_be_queued(pool) {
        let attempts: Vec<_> = short.iter().flat_map(|run| run.attempts.clone()).collect();
        queue::join(pool, &attempts, Retrier::Reconcile)?;
        let each: Vec<String> = short.iter().map(FallbackRun::queued).collect();
        return Ok(Stop::Waiting(each.join("\n")));
    }
    // `reconcile` is refilling the pool, and its next pass tries again.
    if pool.launch_plan.queues && !pool.applier.inputs.rules().chooses_places {
        let each: Vec<String> = short.iter().map(FallbackRun::queued).collect();
        return Ok(Stop::Waiting(each.join("\n")));
    }
    let mut failures = Diagnostics::default();
    for run in short {
        failures.push(run.failure());
    }
    if wants_queue {
        let address = &pool.applier.plan.resources[pool.resource].address;
        failures.push(Diagnostic::warning(format!(
            "{address} cannot be queued: this change releases nodes, which `reconcile` could not finish"
        )));
    }
    Ok(Stop::Failed(failures))
}
