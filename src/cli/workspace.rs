use std::collections::BTreeSet;
use std::time::Duration;

use gpuform_core::state::Store;
use gpuform_core::state::workspace::{VARIABLE, check_name};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::sandbox::Target;
use super::store::Access;
use super::{Exit, Outcome, ui};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workspaces, with a star at the current one
    List,
    /// Print the name of the current workspace
    Show,
    /// Create a workspace, and select it
    New { name: String },
    /// Select a workspace
    Select {
        name: String,
        /// Create it if there is none
        #[arg(long)]
        or_create: bool,
    },
    /// Delete an empty workspace
    Delete { name: String },
}

pub async fn run(command: Command, target: &Target) -> Outcome {
    let workspaces = target.workspaces();
    let current = workspaces.current()?;
    let all = async || Ok::<_, Diagnostics>(workspaces.all(&super::store::backend(target)?).await?);
    let text = match command {
        Command::List => {
            let line =
                |name: &String| format!("{} {name}\n", if *name == current { '*' } else { ' ' });
            all().await?.iter().map(line).collect()
        }
        Command::Show => format!("{current}\n"),
        Command::New { name } if all().await?.contains(&name) => {
            return Err(Diagnostic::error(format!("workspace {name:?} already exists")).into());
        }
        Command::New { name } => select(&name, true, target).await?,
        Command::Select { name, or_create } => {
            let found = require(&name, all().await?);
            if !or_create {
                found.clone()?;
            }
            select(&name, found.is_err(), target).await?
        }
        Command::Delete { name } => {
            require(&name, all().await?)?;
            if name == current || name == workspaces.default_name() {
                return Err(Diagnostic::error(format!(
                    "workspace {name:?} is the current or the default one, and cannot be deleted"
                ))
                .into());
            }
            change("workspace delete", &name, target, |store| match store.load() {
                Ok(state) if state.records.is_empty() => store.backend.clear(),
                _ => Err(Diagnostic::error(format!("workspace {name:?} is not empty"))
                    .help("select it and run `gpuform destroy` first")),
            })
            .await?;
            format!("Deleted workspace {name:?}.\n")
        }
    };
    ui::print(&text)?;
    Ok(Exit::Done)
}

fn require(name: &str, all: BTreeSet<String>) -> Result<()> {
    if all.contains(name) {
        Ok(())
    } else {
        Err(Diagnostic::error(format!("there is no workspace {name:?}")).suggest(name, all))
    }
}

async fn select(name: &str, is_new: bool, target: &Target) -> Result<String, Diagnostics> {
    let workspaces = target.workspaces();
    if name != workspaces.current()?
        && std::env::var_os(VARIABLE).is_some_and(|name| !name.is_empty())
    {
        return Err(Diagnostic::error(format!("{VARIABLE} chooses the workspace"))
            .help("unset it first")
            .into());
    }
    if is_new {
        check_name(name)?;
        change("workspace new", name, target, Store::create).await?;
    }
    workspaces.select(name)?;
    Ok(format!("Switched to workspace {name:?}.\n"))
}

async fn change(
    command: &str,
    workspace: &str,
    target: &Target,
    edit: impl FnOnce(&Store) -> Result<()>,
) -> Outcome {
    let access = Access { command, workspace, lock_timeout: Duration::ZERO, target };
    access.run(async |store| Ok(edit(store).map(|()| Exit::Done)?)).await
}
