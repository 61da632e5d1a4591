//! `gpuform state migrate`: moves a workspace's state from one backend to another.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuform_core::state::{BackendConfig, LockWait, State, Store};
use gpuform_lang::config::backend;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::Files;

use super::Outcome;
use super::state::{done, own_state};
use super::store::{self, Access};
use crate::built_in::BUCKETS;
use crate::render::count;

#[derive(clap::Args)]
pub struct Args {
    /// Where to move it. The default is the configuration's backend; `local` moves it out of that
    #[arg(long, value_parser = ["local", "git", "s3", "azurerm", "gcs"])]
    to: Option<String>,
    /// A file that has the `backend` block where state is now. The default is the work tree
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

/// The source and the destination.
fn ends(args: &Args, access: &Access) -> Result<(BackendConfig, BackendConfig), Diagnostics> {
    let configured = store::backend(access.target)?;
    let mut source = BackendConfig::WorkTree;
    if let Some(path) = &args.from {
        let block = backend::in_file(&Files::default().source(path)?)?;
        source = BackendConfig::new(block, BUCKETS, access.target.is_sandbox())?;
    }
    let (source, destination) = match args.to.as_deref() {
        Some("local") if args.from.is_none() => (configured, BackendConfig::WorkTree),
        Some("local") => (source, BackendConfig::WorkTree),
        Some(name) if name != configured.name() => return Err(no_backend(name).into()),
        _ => (source, configured),
    };
    if source.lease().is_none() && destination.lease().is_none() {
        return Err(no_backend(
            args.to.as_deref().filter(|name| *name != "local").unwrap_or("remote"),
        )
        .into());
    }
    Ok((source, destination))
}

fn no_backend(name: &str) -> Diagnostic {
    Diagnostic::error(format!("the configuration has no {name} backend")).help(
        "add the new `backend` block to the `gpuform` block; to leave a backend, migrate with \
         -to=local before deleting its block, or name a file that has the block with -from",
    )
}

pub async fn run(args: Args, access: Access<'_>) -> Outcome {
    let (source, destination) = ends(&args, &access)?;
    destination.check_not_terraforms().await?;
    // State must be able to leave a folder that Terraform has come to use since.
    if !source.workspaces().await?.contains(access.workspace) {
        source.check_not_terraforms().await?;
    }
    let next = match (&source, &destination) {
        (BackendConfig::WorkTree, _) => " Commit the removal of its files.",
        (_, BackendConfig::WorkTree) => {
            " Delete the `backend` block, and commit that with the files."
        }
        _ => "",
    };
    let work = async |new: &Store| {
        // One place may have two names, and moving state onto itself would delete the only copy.
        let ours = destination.holder(access.workspace).await?;
        if let (Some(ours), Some(theirs)) = (ours, source.holder(access.workspace).await?)
            && ours.id == theirs.id
        {
            return Err(Diagnostic::error(format!(
                "the source and the destination are both {new}"
            ))
            .into());
        }
        let old = source.lock_too(access.workspace, &LockWait::new(access.lock_timeout)).await?;
        let outcome = move_files(&old, new, access.workspace, next).await;
        store::release(&old).await;
        outcome
    };
    access.run_in(&destination, work).await
}

fn is_part_of(part: &State, whole: &State) -> bool {
    fn is_within<K: Ord, V: PartialEq>(part: &BTreeMap<K, V>, whole: &BTreeMap<K, V>) -> bool {
        part.iter().all(|(key, value)| whole.get(key) == Some(value))
    }
    is_within(&part.records, &whole.records)
        && is_within(&part.outputs, &whole.outputs)
        && is_within(&part.inputs, &whole.inputs)
}

/// The copy is whole before the original goes, so a crash leaves both, and a rerun finishes.
async fn move_files(source: &Store, destination: &Store, workspace: &str, next: &str) -> Outcome {
    let state = own_state(source, workspace)?;
    let there = destination.load()?;
    if source.is_empty()? {
        return done(&format!("There is no state in {source} to move.\n"));
    }
    // After a crash during the copy, the destination has part of the source. After a crash during the
    // removal, the source has part of the destination.
    if !is_part_of(&there, &state) && !is_part_of(&state, &there) {
        return Err(Diagnostic::error(format!("{source} and {destination} have different state"))
            .help("nothing was changed; delete the one that is out of date")
            .into());
    }
    destination.copy_from(source)?;
    destination.backend.publish("state migrate").await?;
    source.backend.clear()?;
    source.backend.publish("state migrate").await?;
    done(&format!("Moved {} to {destination}.{next}\n", count(state.records.len(), "resource")))
}
