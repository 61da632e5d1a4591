//! Orders launch options that cost the same by what their clouds say of their capacity.

use futures::future::join_all;
use gpuform_api::ErrorKind;
use gpuform_api::inspect::CapacityQuery;
use gpuform_lang::diagnostic::Diagnostic;

use super::PoolRun;
use crate::plan::launch_plan::LaunchOption;

/// What an option ranks as if its cloud says nothing of it.
const UNKNOWN_PERCENT: u8 = 50;

/// Neighbours that a plan would have listed in either order.
fn are_alike(a: &&LaunchOption, b: &&LaunchOption) -> bool {
    a.rank_cost == b.rank_cost
        && a.group.purchase == b.group.purchase
        && a.group.location.provider == b.group.location.provider
}

/// A hint only changes the order, since a cloud may be wrong either way.
pub async fn order_by_hints(pool: PoolRun<'_, '_>, options: &mut [&LaunchOption]) {
    let runs = options.chunk_by_mut(are_alike).filter(|run| run.len() > 1);
    join_all(runs.map(async |run| {
        let chances = join_all(run.iter().map(|option| chance(pool, option))).await;
        let mut ranked: Vec<_> = chances.into_iter().zip(run.iter().copied()).collect();
        ranked.sort_by_key(|(percent, _)| std::cmp::Reverse(*percent));
        for (slot, (_, option)) in run.iter_mut().zip(ranked) {
            *slot = option;
        }
    }))
    .await;
}

async fn chance(pool: PoolRun<'_, '_>, option: &LaunchOption) -> u8 {
    let group = &option.group;
    let provider = &group.location.provider;
    let Some(inspector) = pool.applier.inputs.providers.inspector(provider) else {
        return UNKNOWN_PERCENT;
    };
    let query = CapacityQuery {
        region: group.location.network.region.clone(),
        zone: group.zone.clone(),
        instance_type: group.machine.instance_type.clone(),
        purchase: group.purchase,
        nodes: option.most as u32,
    };
    // A hint is not worth a retry, nor a long wait.
    let patience = pool.applier.clouds.timing.patience(10);
    match tokio::time::timeout(patience, inspector.chance_of(&query)).await {
        Ok(Ok(Some(percent))) => percent,
        Ok(Err(error)) if error.kind == ErrorKind::Denied => {
            let warning = format!("cannot ask {provider} where it has capacity: {error}");
            pool.applier.warnings.borrow_mut().push(Diagnostic::warning(warning));
            UNKNOWN_PERCENT
        }
        _ => UNKNOWN_PERCENT,
    }
}
