//! Loads the configuration, with the outputs that it reads from Terraform.

use gpuform_core::engine::{Project, Values};
use gpuform_core::plan::Goal;
use gpuform_core::state::State;
use gpuform_core::terraform::Reader;
use gpuform_lang::diagnostic::Diagnostics;

use super::flags::Variables;
use super::sandbox::Target;
use crate::built_in::{BUCKETS, BUILT_INS};

/// Which of Terraform's outputs a command goes by.
#[derive(Clone, Copy)]
pub enum Outputs<'a> {
    Today,
    /// Those that the last apply used. Terraform's state is read only for any others, and need not answer.
    AsApplied(&'a State),
}

impl<'a> Outputs<'a> {
    /// A fleet can be destroyed after Terraform's state has gone.
    pub fn for_goal(goal: Goal, state: &'a State) -> Self {
        if goal == Goal::Apply { Self::Today } else { Self::AsApplied(state) }
    }

    pub async fn read_into(self, project: &mut Project, target: &Target) {
        let as_applied = match self {
            Self::Today => None,
            Self::AsApplied(state) => Some(state),
        };
        let reader = Reader { services: BUCKETS, is_sandbox: target.is_sandbox(), as_applied };
        project.read_remote_states(&reader).await;
    }
}

pub async fn load(
    target: &Target,
    variables: &Variables,
    values: Values<'_>,
    outputs: Outputs<'_>,
    diagnostics: &mut Diagnostics,
) -> Result<Project, Diagnostics> {
    let workspace = target.workspaces().current()?;
    let mut project = Project::load(BUILT_INS, &workspace, &variables.0, values, diagnostics)?;
    outputs.read_into(&mut project, target).await;
    Ok(project)
}
