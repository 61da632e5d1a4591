//! Reaches a node through the system's OpenSSH, on a cloud whose API cannot reach it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use gpuform_api::{Notice, Secret, Support};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::cloud::Clouds;
use crate::state::{Group, NodeRecord, private_folder};
use crate::text::escape_controls;

/// Names a file for `ssh -F`. Setting it says that the nodes' private addresses can be reached.
pub const CONFIG_VARIABLE: &str = "GPUFORM_SSH_CONFIG";
const LONGEST_COMMAND: Duration = Duration::from_secs(120);
/// The exit status with which [`READ_REPORT`] says that the node has no agent yet.
const NO_AGENT: i32 = 3;

const READ_REPORT: &str =
    "test -e /etc/gpuform/agent || exit 3; head -c 99999 /run/gpuform/report 2>/dev/null; true";
const READ_LOG: &str = "journalctl --boot --no-pager --lines 1000";
const WRITE_NOTICE: &str =
    "sh -c 'cd /var/lib/gpuform && umask 077 && cat >notice.new && mv notice.new notice'";
/// The script is saved first, so that no program in it reads the rest of it as input.
const INSTALL: &str = "sh -c 'cat >/run/gpuform-install && bash /run/gpuform-install'";

#[derive(Debug, Clone, PartialEq)]
pub enum SshError {
    /// No address of the node is worth trying.
    NoRoute(&'static str),
    /// OpenSSH's last words. The node may only be booting.
    Failed(String),
    NoAgent,
}

impl std::fmt::Display for SshError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoRoute(why) => {
                write!(f, "its cloud has no console, {why}, and {CONFIG_VARIABLE} is not set")
            }
            Self::Failed(why) => write!(f, "its cloud has no console, and ssh failed: {why}"),
            Self::NoAgent => write!(f, "gpuform's agent is not installed on it"),
        }
    }
}

pub struct SshNode<'n> {
    clouds: &'n Clouds<'n>,
    group: &'n Group,
    node: &'n NodeRecord,
}

impl<'n> SshNode<'n> {
    /// None unless its provider leaves reports and notices to ssh.
    pub fn of(clouds: &'n Clouds<'_>, group: &'n Group, id: &str) -> Option<Self> {
        let support = &clouds.providers.get(&group.location.provider).ok()?.support;
        let node = group.nodes.iter().find(|node| node.id.as_deref() == Some(id))?;
        support.has(Support::SSH).then_some(Self { clouds, group, node })
    }

    /// The agent's latest report, which is empty until it has made one.
    pub async fn report(&self) -> Result<String, SshError> {
        self.run(READ_REPORT, "").await
    }

    pub async fn log(&self) -> Result<String, SshError> {
        self.run_as_root(READ_LOG, "").await
    }

    pub async fn deliver(&self, notice: &Notice) -> Result<(), SshError> {
        self.run_as_root(WRITE_NOTICE, &notice.text).await.map(drop)
    }

    pub async fn install(&self, agent: &Secret) -> Result<(), SshError> {
        // The agent gives the pool's keys to this user, whose name is plain text.
        let user = self.group.login(self.node);
        let script = format!(
            "mkdir -p /etc/gpuform && echo login_user={user} >/etc/gpuform/cloud\n{}",
            agent.expose()
        );
        self.run_as_root(INSTALL, &script).await.map(drop)
    }

    /// An image whose login is root may have no sudo.
    async fn run_as_root(&self, line: &str, input: &str) -> Result<String, SshError> {
        let sudo = if self.group.login(self.node) == "root" { "" } else { "sudo -n " };
        self.run(&format!("{sudo}{line}"), input).await
    }

    /// A private address may be some other machine's where gpuform runs, so only the user can say
    /// that it leads to the node. The same holds for every address in the sandbox.
    fn address(&self, has_config: bool) -> Result<IpAddr, SshError> {
        let parse = |address: &Option<String>| address.as_ref()?.parse().ok();
        if self.clouds.providers.sandbox && !has_config {
            return Err(SshError::NoRoute("the sandbox's addresses lead nowhere"));
        }
        let private = if has_config { parse(&self.node.private_ip) } else { None };
        let address = parse(&self.node.public_ip).or(private);
        address.ok_or(SshError::NoRoute("it has no public address"))
    }

    async fn run(&self, line: &str, input: &str) -> Result<String, SshError> {
        let config = std::env::var_os(CONFIG_VARIABLE).filter(|path| !path.is_empty());
        let address = self.address(config.is_some())?;
        let failed = |error: std::io::Error| SshError::Failed(error.to_string());
        let alias = host_alias(self.node.id.as_deref().unwrap_or_default());
        let folder = private_folder().map_err(|error| SshError::Failed(error.summary))?;

        // The key that is first seen is trusted until the node has reported its own.
        let mut known_hosts: PathBuf = folder.join("known_hosts");
        let mut strictness = "accept-new";
        let reported_key = self.node.agent.as_ref().and_then(|agent| agent.host_key.as_ref());
        let pinned = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
        if let Some(key) = reported_key.filter(|key| !key.contains(char::is_control)) {
            std::fs::write(&pinned, format!("{alias} {key}\n")).map_err(failed)?;
            known_hosts = folder.join(pinned.path().file_name().unwrap_or_default());
            strictness = "yes";
        }

        let mut command = Command::new("ssh");
        if let Some(config) = config {
            command.arg("-F").arg(config);
        }
        command.args(["-T", "-a", "-x", "-oBatchMode=yes", "-oConnectTimeout=10"]);
        command.args(["-oCheckHostIP=no", "-oLogLevel=ERROR", "-l", self.group.login(self.node)]);
        command.args(self.node.ssh_port().map(|port| format!("-p{port}")));
        command.arg(format!("-oHostKeyAlias={alias}"));
        command.arg(format!("-oStrictHostKeyChecking={strictness}"));
        command.arg(format!("-oUserKnownHostsFile={}", known_hosts.display()));
        command.arg(address.to_string()).arg(line).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let _turn = self.clouds.turn_to_read().await;
        let run = async {
            let mut child = command.spawn()?;
            if let Some(mut stdin) = child.stdin.take() {
                // If ssh has ended already, its exit status says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(LONGEST_COMMAND, run).await;
        let output = output.map_err(|_| SshError::Failed("it timed out".to_owned()))?;
        let output = output.map_err(failed)?;
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Some(NO_AGENT) if line == READ_REPORT => Err(SshError::NoAgent),
            _ => {
                let errors = String::from_utf8_lossy(&output.stderr);
                let last = errors.lines().last().map(|line| escape_controls(line).to_string());
                Err(SshError::Failed(last.unwrap_or_else(|| output.status.to_string())))
            }
        }
    }
}

/// The name under which OpenSSH keeps a node's host key. A name or an address may come back as
/// another machine, and an id never does.
pub fn host_alias(node_id: &str) -> String {
    format!("gpuform-{}", crate::digest::short(12, &[node_id]))
}
