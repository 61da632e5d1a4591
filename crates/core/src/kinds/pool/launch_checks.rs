//! What can be said against a pool only once its launch options are known.

use std::collections::BTreeMap;

use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::PoolDraft;
use crate::plan::context::PlanContext;
use crate::plan::launch_plan::LaunchPlan;

/// `reconcile` makes no file system, so it could not launch a queued pool that needs one made.
pub fn check_queue(draft: &PoolDraft, launch_plan: &LaunchPlan) -> Result<()> {
    let storage = &draft.request.storage;
    for option in launch_plan.options() {
        let may_be_queued = launch_plan.queues || option.opens_at.is_some();
        if !may_be_queued || option.most == 0 {
            continue;
        }
        for mount in &option.group.storage.mounts {
            let is_unplaced = storage.unplaced().any(|(address, _)| *address == mount.from);
            if mount.awaits_source() && is_unplaced {
                let summary = format!(
                    "{} may be queued, and {} is made only where a pool lands, which takes an apply",
                    draft.address(),
                    mount.from
                );
                let help = "give the file system a `network` and a `zone`, or use \
                            `wait_for_capacity` in place of the queue";
                return Err(Diagnostic::error(summary).help(help));
            }
        }
    }
    Ok(())
}

/// Refuses a plan that promises more of one of the fleet's Blocks than it holds, while that Block has
/// yet to start.
pub fn check_bookings(context: &PlanContext, drafts: &[PoolDraft], diagnostics: &mut Diagnostics) {
    let mut booked: BTreeMap<&str, usize> = BTreeMap::new();
    for draft in drafts {
        let Some(desired) = &context.resources[draft.resource].desired else { continue };
        let options = desired.launch_plan.options();
        let waiting = options.filter(|option| option.is_first && option.opens_at.is_some());
        let waiting = waiting.map(|option| (&option.group, option.most));
        let gpus = u64::from(draft.request.pool.gpus);
        let moving = desired.review.pending_moves.iter().map(|to| (to, to.nodes_for(gpus)));
        for (group, nodes) in waiting.chain(moving) {
            let Some(reserved) = &group.reservation else { continue };
            let Some(own) = context.observations.blocks.with_id(&reserved.id) else { continue };
            let total = booked.entry(&reserved.id).or_default();
            *total += nodes;
            if *total > own.reservation.nodes as usize {
                let summary = format!(
                    "with {}, the pools that list {} need {total} nodes, and it holds {}",
                    draft.address(),
                    reserved.id,
                    own.reservation.nodes
                );
                let help = "take it off the `reservations` of one pool, or buy a larger Block";
                diagnostics.push(Diagnostic::error(summary).help(help).at(draft.request.span()));
            }
        }
    }
}

/// A cloud sets a rack, or half of one, aside for a group however few nodes that has.
pub fn warn_of_part_racks(
    draft: &PoolDraft,
    launch_plan: &LaunchPlan,
    diagnostics: &mut Diagnostics,
) {
    for option in launch_plan.options().filter(|option| option.is_first && option.most > 0) {
        let group = &option.group;
        let Some(rack) = draft.request.family_of(group).rack_nodes else { continue };
        if rack > 0 && !group.nodes.len().is_multiple_of(rack as usize) {
            let summary = format!(
                "{} has {} x {}, and these come in racks of {rack}, which is {} GPUs",
                draft.address(),
                group.nodes.len(),
                group.machine.instance_type,
                group.gpus_in(rack as usize),
            );
            let help =
                "NVLink reaches one rack, and the rest of a rack may be billed and stand idle";
            diagnostics.push(Diagnostic::warning(summary).help(help));
        }
    }
}
