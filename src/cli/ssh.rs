//! `gpuform ssh` and `gpuform exec`.

use std::io::IsTerminal;
use std::process::Stdio;
use std::time::Duration;

use futures::future::join_all;
use gpuform_api::NodeStatus;
use gpuform_core::node::roster::{Member, roster};
use gpuform_core::plan::Options;
use gpuform_core::resource::shell_word;
use gpuform_core::state::State;
use gpuform_core::text::{count, node_names};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::flags::Variables;
use super::names::Named;
use super::remote::{Access, Remote, Routes, cannot_run};
use super::sandbox::Target;
use super::{Exit, Outcome, fleet, store, ui};
use crate::render::escape_controls;

/// A jump host drops connections if more than ten are being set up at once.
pub const PAUSE_BETWEEN_JUMPS: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// A node's name, such as train-0, or its id
    node: String,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    variables: Variables,
    /// A program and its arguments, or one line for the node's shell. By default, a login shell
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct ExecArgs {
    /// A pool, or a module that has pools
    pool: Named,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    variables: Variables,
    /// A program and its arguments, or one line for each node's shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// One word is a line for the shell. Several are a program and its arguments, which stay as typed.
fn shell_line(words: &[String]) -> Option<String> {
    match words {
        [] => None,
        [line] => Some(line.clone()),
        words => Some(words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")),
    }
}

/// The clouds are called only if state lacks a host key.
async fn open(
    routes: Routes<'_>,
    variables: &Variables,
    target: &Target,
) -> Result<Remote, Diagnostics> {
    if !routes.lacks_a_key() {
        return Ok(routes.open(None).await?);
    }
    let session = fleet::session(target, variables, State::default(), Options::default()).await?;
    Ok(routes.open(Some(&session.clouds(None))).await?)
}

pub async fn run(args: Args, target: &Target) -> Outcome {
    let state = store::read(target).await?;
    let (group, node) = fleet::find_node(&state, &args.node)?;
    let is_running = node.status == Some(NodeStatus::Running);
    let member = if is_running { Member::of(group, node) } else { None };
    let member = member.ok_or_else(|| {
        Diagnostic::error(format!("{} was not running at the last apply", node.name))
            .help("if it has been started since, apply again to record its address")
    })?;
    let remote =
        open(Routes::new(&state, &args.access, &[member]), &args.variables, target).await?;
    let is_on_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let options: &[&str] = if is_on_terminal { &["-t"] } else { &[] };
    let mut command = remote.command(member.id, options, shell_line(&args.command).as_deref());
    let status = command.status().await.map_err(cannot_run)?;
    Ok(Exit::OfCommand(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)))
}

pub async fn exec(args: ExecArgs, target: &Target) -> Outcome {
    let state = store::read(target).await?;
    let mut members = Vec::new();
    let mut left_out = Vec::new();
    for pool in fleet::chosen_pools(&state, &[args.pool])? {
        let serving = roster(pool);
        for (_, node) in fleet::nodes_of(pool) {
            if serving.iter().all(|member| member.node.name != node.name) {
                left_out.push(&node.name);
            }
        }
        members.extend(serving);
    }
    if members.is_empty() {
        return Err(Diagnostic::error("state has no running node there").into());
    }
    if !left_out.is_empty() {
        let names = node_names(left_out.into_iter());
        ui::diagnostics(
            &Diagnostic::warning(format!("left out, as stopped or failed when new: {names}"))
                .into(),
        );
    }
    let remote = open(Routes::new(&state, &args.access, &members), &args.variables, target).await?;
    let line = shell_line(&args.command).unwrap_or_default();
    let width = members.iter().map(|member| member.node.name.chars().count()).max().unwrap_or(0);
    let runs = members.iter().zip(0..).map(async |(member, index)| {
        if remote.jumps {
            tokio::time::sleep(PAUSE_BETWEEN_JUMPS * index).await;
        }
        run_labelled(&remote, member, &line, width).await
    });
    let mut failed = Vec::new();
    for (member, status) in members.iter().zip(join_all(runs).await) {
        let status = status?;
        if !status.success() {
            failed.push(format!("{}: {status}", member.node.name));
        }
    }
    if failed.is_empty() {
        return Ok(Exit::Done);
    }
    let nodes = count(members.len(), "node");
    Err(Diagnostic::error(format!(
        "it failed on {} of {nodes}\n{}",
        failed.len(),
        failed.join("\n")
    ))
    .into())
}

async fn run_labelled(
    remote: &Remote,
    member: &Member<'_>,
    line: &str,
    width: usize,
) -> Result<std::process::ExitStatus> {
    let mut command = remote.command(member.id, &["-oBatchMode=yes"], Some(line));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_run)?;
    let label = format!("{:width$} | ", member.node.name);
    let to_stderr = |text: &str| {
        ui::note(text.trim_end_matches('\n'));
        Ok(())
    };
    tokio::try_join!(
        relay(child.stdout.take(), &label, ui::raw),
        relay(child.stderr.take(), &label, to_stderr)
    )?;
    child.wait().await.map_err(cannot_run)
}

/// Control characters are escaped, so that one node's output cannot pass for another's.
async fn relay(
    stream: Option<impl AsyncRead + Unpin>,
    label: &str,
    write: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    let Some(stream) = stream else { return Ok(()) };
    let mut lines = BufReader::new(stream).split(b'\n');
    while let Some(line) = lines.next_segment().await.map_err(cannot_run)? {
        // A progress bar redraws its line after each carriage return.
        let line = String::from_utf8_lossy(&line);
        let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        let text = escape_controls(&anstream::adapter::strip_str(last).to_string());
        write(&format!("{label}{text}\n"))?;
    }
    Ok(())
}
