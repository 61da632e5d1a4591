//! `gpuform state migrate`: moves a workspace's state from one backend to another.

use gpuform_core::state::State;
use std::path::PathBuf;

use gpuform_core::state::{BackendConfig, LockWait, Store};
use gpuform_lang::config::backend;
use gpuform_lang::diagnostic::{Diagnostic, Result};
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
fn ends(
    args: &Args,
    access: &Access,
) -> Result<(BackendConfig, BackendConfig), gpuform_lang::diagnostic::Diagnostics> {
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
        return Err(no_backend("git").into());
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
    let next = match (&source, &destination) {
        (BackendConfig::WorkTree, _) => " Commit the removal of its files.",
        (_, BackendConfig::WorkTree) => {
            " Delete the `backend` block, and commit that with the files."
        }
        _ => "",
    };
    let work = async |new: &Store| {
        // If both ends are one place under two names, this finds the lock that `new` holds.
        let old = source.lock_too(access.workspace, &LockWait::new(access.lock_timeout)).await?;
        let outcome = move_files(&old, new, access.workspace, next).await;
        store::release(&old).await;
        outcome
    };
    access.run_in(&destination, work).await
}

/// The copy is whole before the original goes, so a crash leaves both, and a rerun finishes.
async fn move_files(source: &Store, destination: &Store, workspace: &str, next: &str) -> Outcome {
    let state = own_state(source, workspace)?;
    let there = destination.load()?;
    if source.is_empty()? {
        return done(&format!("There is no state in {source} to move.\n"));
    }
    // A rerun finds a part of the copy or, if the original was being removed, a part of that.
    let is_part = |part: &State, whole: &State| {
        part.records.iter().all(|(address, record)| whole.records.get(address) == Some(record))
    };
    let is_copied = !state.records.is_empty() && is_part(&state, &there);
    if !is_part(&there, &state) && !is_copied {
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
