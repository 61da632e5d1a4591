//! Judges each call of an apply against the plan that was reviewed.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use gpuform_api::{NodeStatus, ObjectId, Observed, Operation};
use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::holdings::{Holding, holding};
use super::review::{check_unattended, shown_nodes};
use crate::plan::{Change, Inputs, Plan, nodes};

/// An operation that the guard allows. Apply sends a provider nothing else.
pub struct Permit<'o>(&'o Operation);

impl<'o> Permit<'o> {
    pub fn operation(&self) -> &'o Operation {
        self.0
    }
}

pub struct Guard<'a> {
    inputs: Inputs<'a>,
    changes: HashMap<&'a ObjectId, &'a Change>,
    /// The nodes that the plan shows as released, and those that had no machine when it was made.
    releasable: BTreeSet<&'a String>,
    /// The nodes that this run has launched, and may therefore roll back.
    launched: RefCell<BTreeSet<String>>,
}

impl<'a> Guard<'a> {
    pub fn new(inputs: Inputs<'a>, plan: &'a Plan) -> Result<Self> {
        check_unattended(inputs, plan)?;
        let mut releasable = shown_nodes(&plan.resources);
        let mut changes = HashMap::new();
        for change in plan.spares.iter().chain(&plan.changes) {
            changes.insert(&change.id, change);
            for node in change.current.iter().flat_map(|current| &current.nodes) {
                if matches!(node.status, NodeStatus::Failed | NodeStatus::Leaving) {
                    releasable.insert(&node.id);
                }
            }
        }
        Ok(Self { inputs, changes, releasable, launched: RefCell::default() })
    }

    pub fn note_launched(&self, node_id: &str) {
        self.launched.borrow_mut().insert(node_id.to_owned());
    }

    pub fn launched(&self) -> BTreeSet<String> {
        self.launched.borrow().clone()
    }

    pub fn has_launched(&self, node_id: &str) -> bool {
        self.launched.borrow().contains(node_id)
    }

    pub fn authorise<'o>(&self, operation: &'o Operation) -> Result<Permit<'o>> {
        match operation {
            Operation::Release { current, nodes } => self.check_release(current, nodes)?,
            Operation::Delete { current } => self.check_deletion(current)?,
            Operation::Create { .. }
            | Operation::Update { .. }
            | Operation::Retag { .. }
            | Operation::Launch { .. }
            | Operation::Revise { .. } => {}
        }
        Ok(Permit(operation))
    }

    fn check_release(&self, group: &Observed, ids: &[String]) -> Result<()> {
        for id in ids {
            let has_failed = || {
                group.nodes.iter().any(|node| node.id == *id && node.status == NodeStatus::Failed)
            };
            if !self.releasable.contains(id) && !self.has_launched(id) && !has_failed() {
                return Err(unreviewed(format!("the plan does not release node {id}")));
            }
        }
        Ok(())
    }

    pub fn check_deletion(&self, current: &Observed) -> Result<()> {
        let Some(change) = self.changes.get(&current.id) else {
            return Err(unreviewed("the plan does not have it"));
        };
        let is_planned =
            change.current.as_ref().is_some_and(|shown| shown.cloud_id == current.cloud_id);
        match holding(self.inputs, current) {
            Holding::Nothing => Ok(()),
            Holding::Nodes => {
                if nodes::live(current).all(|node| self.releasable.contains(&node.id)) {
                    return Ok(());
                }
                Err(unreviewed("it has gained nodes since the plan was made"))
            }
            Holding::Data if super::destroys_data(self.inputs, change) && is_planned => Ok(()),
            // This run asked for it, and the cloud could not build it.
            Holding::Data
                if change.current.is_none()
                    && matches!(current.status, gpuform_api::Status::Failed(_)) =>
            {
                Ok(())
            }
            Holding::Data if change.action.deletes() => {
                Err(unreviewed("it has gained data since the plan was made"))
            }
            Holding::Data => Err(unreviewed("it holds data, and the plan does not delete it")),
            Holding::Contract | Holding::Cable => {
                // An order whose reply was lost can be placed twice, and the second is of no use.
                let is_duplicate = (change.has_duplicate || change.action.is_new())
                    && change.current.as_ref().is_none_or(|kept| kept.cloud_id != current.cloud_id);
                if change.action.deletes() || is_duplicate {
                    return Ok(());
                }
                Err(unreviewed("it has a contract or a cable, and the plan does not delete it"))
            }
        }
    }
}

fn unreviewed(summary: impl Into<String>) -> Diagnostic {
    Diagnostic::error(summary).help("plan again, and review what it shows")
}
