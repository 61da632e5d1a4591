use std::time::Duration;

use gpuform_core::state::LockWait;
use gpuform_lang::diagnostic::Diagnostic;

use super::sandbox::Target;
use super::{Exit, Outcome, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The id that the error about the lock gave. With it, nothing is asked
    #[arg(value_name = "LOCK_ID")]
    id: Option<String>,
    /// Do not ask first
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let workspace = target.workspaces().current()?;
    let backend = super::store::backend(target)?;
    let not_locked =
        || ui::print(&format!("Workspace {workspace:?} is not locked.\n")).map(|()| Exit::Done);
    let Some(lease) = backend.lease() else {
        let help = "a lock in the work tree ends with its process, so stop that";
        backend
            .lock(&workspace, &LockWait::new(Duration::ZERO))
            .await
            .map_err(|error| error.help(help))?;
        return Ok(not_locked()?);
    };
    let Some(holder) = backend.holder(&workspace).await? else { return Ok(not_locked()?) };
    let held = format!("workspace {workspace:?} is locked by {holder}");
    let is_agreed = match &args.id {
        Some(id) => id.trim() == holder.id,
        None if args.force => true,
        None => {
            let question = format!("The {held}. That run will stop.\nOnly 'yes' will unlock it: ");
            ui::ask(&crate::render::escape_controls(&question))
                .await?
                .is_some_and(|answer| answer.trim() == "yes")
        }
    };
    if !is_agreed {
        return Err(Diagnostic::error(format!("nothing was unlocked: {held}"))
            .help("give that lock's id, or -force with no id")
            .into());
    }
    backend.unlock(&workspace, &holder.id).await?;
    ui::print(&format!(
        "Unlocked workspace {workspace:?}. If that run is alive, it can go on for {} seconds more.\n",
        lease.as_secs().div_ceil(6)
    ))?;
    Ok(Exit::Done)
}
