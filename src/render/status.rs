//! What `gpuform status` prints.

use gpuform_api::NodeStatus;
use gpuform_core::kinds::pool::health::PoolHealth;
use gpuform_core::kinds::pool::readings::{NodeReading, Presence};
use gpuform_core::kinds::replication::runs::LastRun;
use gpuform_core::node::report::{CheckResult, Verdict};
use gpuform_core::node::roster::roster;
use gpuform_core::state::Health;
use gpuform_lang::address::Address;
use schemars::JsonSchema;
use serde::Serialize;

use super::{escape_controls, table};

/// What each node says of itself. Fields may be added.
#[derive(Default, Serialize, JsonSchema)]
pub struct Status {
    pub pools: Vec<PoolRow>,
    pub nodes: Vec<NodeRow>,
    /// Only with `--fabric`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fabric: Vec<FabricTest>,
    /// Left out if there are none, or if pools were named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replications: Vec<LastRun>,
}

#[derive(Serialize, JsonSchema)]
pub struct PoolRow {
    pub pool: String,
    /// As the last apply that finished asked for.
    pub wanted_gpus: u64,
    /// Those of its serving nodes that are running and have not failed.
    pub usable_gpus: u64,
    /// Left out unless it is waiting for GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<super::queue::QueueRow>,
}

#[derive(Serialize, JsonSchema)]
pub struct NodeRow {
    pub pool: String,
    pub name: String,
    pub id: String,
    /// Whether it is in the pool's hostfile. A rejected successor is not, and nor is a node that a
    /// failover has left behind.
    pub serves: bool,
    /// `running` or `stopped`. A node that has gone is `stopped`, and has failed.
    pub status: &'static str,
    pub health: Health,
    /// Why it is not ready.
    pub problem: Option<String>,
    /// The end of the output of the check that failed, if that may be shown.
    pub log: Vec<String>,
    /// The checks that could not be run, each with the reason.
    pub skipped: Vec<String>,
}

/// Its bandwidths are bus bandwidths, in GB/s.
#[derive(Serialize, JsonSchema)]
pub struct FabricTest {
    pub pool: String,
    /// Of all the nodes together. Null if that all-reduce failed.
    pub bus_bandwidth: Option<f64>,
    /// Of the nodes' own figures.
    pub median: f64,
    /// Why an all-reduce failed, if one did.
    pub problem: Option<String>,
    pub nodes: Vec<FabricNode>,
}

#[derive(Serialize, JsonSchema)]
pub struct FabricNode {
    pub name: String,
    /// With the better of its two neighbours. Null if both of those all-reduces failed.
    pub bus_bandwidth: Option<f64>,
    /// Whether that is under nine tenths of the median.
    pub slow: bool,
}

impl FabricTest {
    pub fn is_sound(&self) -> bool {
        self.problem.is_none() && !self.nodes.iter().any(|node| node.slow)
    }

    fn lines(&self) -> Vec<String> {
        let whole =
            self.bus_bandwidth.map_or("no result".to_owned(), |all| format!("{all:.1} GB/s"));
        let median = self.median;
        let mut lines = vec![format!(
            "\n{}: {whole} across all nodes; in pairs, the median is {median:.1} GB/s",
            self.pool
        )];
        for FabricNode { name, bus_bandwidth, slow } in &self.nodes {
            match bus_bandwidth {
                Some(bandwidth) if *slow => {
                    lines.push(format!("  {name} is slow: {bandwidth:.1} GB/s"))
                }
                Some(_) => {}
                None => lines.push(format!("  {name} finished with neither of its neighbours")),
            }
        }
        lines.extend(self.problem.iter().map(|why| format!("  an all-reduce failed: {why}")));
        lines
    }
}

impl NodeRow {
    pub fn of(pool: &Address, found: &NodeReading, serves: bool) -> Self {
        let NodeReading { node, presence, reading } = found;
        let (health, problem) = match &reading.verdict {
            _ if *presence == Presence::Gone => {
                (Health::Failed, Some("its cloud no longer has it".to_owned()))
            }
            Verdict::Ready => (Health::Ready, None),
            Verdict::Failed(problem) => (Health::Failed, Some(problem.to_string())),
            Verdict::Unknown(_) if node.was_rejected() => {
                (Health::Failed, node.problem().map(ToString::to_string))
            }
            Verdict::Unknown(doubt) => (Health::Unknown, Some(doubt.to_string())),
        };
        let is_running = match presence {
            Presence::Listed(status) => *status != NodeStatus::Stopped,
            Presence::Gone => false,
            Presence::Unseen => node.status == Some(NodeStatus::Running),
        };
        let mut log = Vec::new();
        let mut skipped = Vec::new();
        if let Some(report) = &reading.report {
            log.extend(report.with_result(CheckResult::Failed).flat_map(|check| check.log.clone()));
            skipped.extend(
                report.with_result(CheckResult::Skipped).map(|check| check.problem().to_string()),
            );
        }
        Self {
            pool: pool.to_string(),
            name: node.name.clone(),
            id: node.id.clone().unwrap_or_default(),
            serves,
            status: if is_running { "running" } else { "stopped" },
            health,
            problem,
            log,
            skipped,
        }
    }
}

impl Status {
    pub fn add(&mut self, pool: &PoolHealth, readings: &[NodeReading], now: jiff::Timestamp) {
        let address = &pool.record.address;
        let members = roster(&pool.record);
        let mut usable_gpus = 0;
        for reading in readings {
            let member = members.iter().find(|member| member.node.id == reading.node.id);
            let row = NodeRow::of(address, reading, member.is_some());
            if let Some(member) = member
                && row.status == "running"
                && row.health != Health::Failed
            {
                usable_gpus += member.group.gpus_in(1);
            }
            self.nodes.push(row);
        }
        let wanted_gpus = pool.wanted_gpus;
        let queue = super::queue::QueueRow::of(pool, now);
        self.pools.push(PoolRow { pool: address.to_string(), wanted_gpus, usable_gpus, queue });
    }

    /// Whether a job would find every GPU that was asked for, and nothing has failed.
    pub fn is_sound(&self) -> bool {
        self.pools.iter().all(|pool| pool.usable_gpus >= pool.wanted_gpus && pool.queue.is_none())
            && self.nodes.iter().all(|node| node.health != Health::Failed)
            && self.fabric.iter().all(FabricTest::is_sound)
            && self.replications.iter().all(LastRun::is_sound)
    }

    /// Of two nodes that have one name, this marks the one that does not serve.
    fn label(&self, node: &NodeRow) -> String {
        let is_namesake = |other: &NodeRow| {
            other.id != node.id && other.pool == node.pool && other.name == node.name
        };
        if !node.serves && self.nodes.iter().any(is_namesake) {
            format!("{} (not serving)", node.name)
        } else {
            node.name.clone()
        }
    }

    pub fn text(&self) -> String {
        let mut text = self.nodes_text();
        if !self.replications.is_empty() {
            let mut rows =
                vec![["REPLICATION", "LAST RUN", "RESULT", "PROBLEM"].map(str::to_owned)];
            for run in &self.replications {
                rows.push([
                    run.replication.clone(),
                    run.began.clone().unwrap_or_default(),
                    run.result.clone(),
                    run.problem.clone().unwrap_or_default(),
                ]);
            }
            text += &escape_controls(&format!("\n{}\n", table(&rows, &[]).join("\n")));
        }
        text
    }

    fn nodes_text(&self) -> String {
        if self.nodes.is_empty()
            && self.pools.iter().all(|pool| pool.wanted_gpus == 0 && pool.queue.is_none())
        {
            return "State has no nodes.\n".to_owned();
        }
        let mut rows = vec![["POOL", "NODE", "STATUS", "HEALTH", "PROBLEM"].map(str::to_owned)];
        for node in &self.nodes {
            let skipped = node.skipped.first().map(|check| format!("not checked: {check}"));
            rows.push([
                node.pool.clone(),
                self.label(node),
                node.status.to_owned(),
                node.health.name().to_owned(),
                node.problem.clone().or(skipped).unwrap_or_default(),
            ]);
        }
        let mut lines = if self.nodes.is_empty() {
            vec!["No node is running.".to_owned()]
        } else {
            table(&rows, &[])
        };
        for PoolRow { pool, wanted_gpus, usable_gpus, queue } in &self.pools {
            if let Some(queue) = queue {
                lines.push(format!("\n{pool} is queued: {}", queue.summary()));
                lines.extend(queue.answers());
            } else if usable_gpus < wanted_gpus {
                lines.push(format!(
                    "\n{pool} is short: {usable_gpus} of {wanted_gpus} GPUs can be used"
                ));
            }
        }
        for node in self.nodes.iter().filter(|node| !node.log.is_empty()) {
            lines.push(format!("\n{}:", node.name));
            lines.extend(node.log.iter().map(|line| format!("  {line}")));
        }
        lines.extend(self.fabric.iter().flat_map(FabricTest::lines));
        escape_controls(&(lines.join("\n") + "\n"))
    }
}
