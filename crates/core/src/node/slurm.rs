//! Has a node leave Slurm before it is released. Its agent does that, since the node holds the MUNGE
//! key and can reach the controller, and gpuform may do neither.

use std::time::Duration;

use gpuform_api::NodeStatus;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::delivery::{Route, Undelivered};
use super::notice::Draft;
use super::report::{self, Doubt, Verdict};
use crate::cloud::Clouds;
use crate::state::{Group, NodeRecord};

const POLL_SECONDS: u32 = 5;

/// A node registers only when a notice tells it to, which is after its admission. But a node that was
/// found without state may have been admitted by another run, so its report decides.
async fn may_have_registered(
    clouds: &Clouds<'_>,
    group: &Group,
    node: &NodeRecord,
    id: &str,
) -> bool {
    // A stopped node has no job, and cannot answer.
    if node.status != Some(NodeStatus::Running) {
        return false;
    }
    if !node.awaits_admission() {
        return true;
    }
    let reading = report::read(clouds, group, id).await;
    match reading.report {
        Some(report) => report.notice.is_some_and(|id| !id.is_empty()),
        None => matches!(reading.verdict, Verdict::Unknown(Doubt::Unreadable(_))),
    }
}

/// Returns once the node's jobs have ended and the controller has forgotten it. The error says why
/// that has not happened.
pub async fn leave(
    clouds: &Clouds<'_>,
    turns: &Semaphore,
    group: &Group,
    node: &NodeRecord,
    timeout: Duration,
) -> Result<(), String> {
    let Some(id) = &node.id else { return Ok(()) };
    if !may_have_registered(clouds, group, node, id).await {
        return Ok(());
    }
    let cannot_be_told = |why: Undelivered| format!("it cannot be told to leave Slurm: {why}");
    let draft = Draft::leave();
    let notice = draft.pack(None).map_err(Undelivered::Refused).map_err(cannot_be_told)?;
    let route =
        Route::to(clouds, group, id).map_err(Undelivered::Refused).map_err(cannot_be_told)?;
    route.deliver(turns, &notice).await.map_err(cannot_be_told)?;

    let until = Instant::now() + timeout;
    let mut attempt = 0;
    loop {
        sleep(clouds.timing.poll(POLL_SECONDS, attempt)).await;
        attempt += 1;
        let reading = report::read(clouds, group, id).await;
        if let Verdict::Unknown(Doubt::Unreadable(error)) = &reading.verdict
            && !error.is_retryable()
        {
            return Err(format!("it is not known to have left Slurm: {error}"));
        }
        if let Verdict::Unknown(doubt @ Doubt::Stale(_)) = &reading.verdict {
            return Err(format!("its agent cannot take it out of Slurm: {doubt}"));
        }
        let report = reading.report.unwrap_or_default();
        if report.notice.as_ref() == Some(&draft.id) {
            return Ok(());
        }
        if Instant::now() >= until {
            let why = report.waiting.unwrap_or_else(|| "its agent has not answered".to_owned());
            return Err(format!("it has not left Slurm in {}s: {why}", timeout.as_secs()));
        }
    }
}
