//! The `gpuform sandbox` commands that break things.

use gpuform_core::catalog::Catalog;
use gpuform_core::resource::has_nodes;
use gpuform_core::state::{Lock, State};
use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use serde_json::{Value, json};

use super::names::{Named, Replaced};
use super::sandbox::Target;
use super::{Exit, Outcome, store, ui};
use crate::built_in::BUILT_INS;
use crate::render::escape_controls;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take nodes away, as a spot reclaim or a failure does
    Preempt(Nodes),
    /// Stop nodes, as `idle_timeout` does
    Stop(Nodes),
    /// Make nodes report that they lack a GPU
    Fail(Nodes),
    /// Take a cloud, a region or a zone down
    ///
    /// The API of a cloud or region stops answering, and its nodes run on unseen. A zone loses its
    /// nodes, and has no capacity.
    Down(Place),
    /// Bring back what was taken down. With no place, all of it
    Up {
        #[arg(value_name = "CLOUD|REGION|ZONE")]
        place: Option<String>,
    },
    /// Stop a link's traffic
    Cut(Link),
    /// Let it through again
    Mend(Link),
    /// Move the sandbox's clock on, so that Capacity Blocks start and end
    Wait {
        /// Such as 90m or 2d
        #[arg(value_parser = super::flags::duration, required_unless_present = "until")]
        duration: Option<std::time::Duration>,
        /// Wait until this time instead, such as 2027-03-01T11:30:00Z
        #[arg(long, value_name = "TIME", conflicts_with = "duration")]
        until: Option<jiff::Timestamp>,
    },
}

#[derive(clap::Args)]
pub struct Nodes {
    /// Names such as train-3, ids, or the address of a pool for all of its nodes
    #[arg(required = true)]
    nodes: Vec<String>,
}

#[derive(clap::Args)]
pub struct Place {
    #[arg(value_name = "CLOUD|REGION|ZONE")]
    place: String,
}

#[derive(clap::Args)]
pub struct Link {
    /// An `interconnect` for all of its paths, or the id of one port, circuit, tunnel or router
    link: String,
}

pub async fn run(command: Command, target: &Target) -> Outcome {
    let target = if target.is_sandbox() { target } else { &Target::Embedded };
    let state = async || store::read(target).await;
    let (events, said) = match &command {
        Command::Preempt(Nodes { nodes }) => (
            each("preempt", node_ids(&state().await?, nodes)?),
            format!("Preempted {}", nodes.join(", ")),
        ),
        Command::Stop(Nodes { nodes }) => (
            each("stop", node_ids(&state().await?, nodes)?),
            format!("Stopped {}", nodes.join(", ")),
        ),
        Command::Fail(Nodes { nodes }) => (
            each("fail", node_ids(&state().await?, nodes)?),
            format!("Took a GPU from {}", nodes.join(", ")),
        ),
        Command::Down(Place { place }) => {
            (vec![json!({ "down": locate(place)? })], format!("{place} is down"))
        }
        Command::Up { place } => {
            let found = place.as_deref().map(locate).transpose()?.unwrap_or(json!({}));
            (
                vec![json!({ "up": found })],
                format!("{} is up", place.as_deref().unwrap_or("Everything")),
            )
        }
        Command::Wait { until: Some(time), .. } => {
            let said = format!("Waited until {}", gpuform_core::text::date(*time));
            (vec![json!({ "wait_until": time })], said)
        }
        Command::Wait { duration, until: None } => {
            let duration = duration.unwrap_or_default();
            let passed = gpuform_core::text::rough_duration(duration.as_secs());
            (vec![json!({ "wait": duration.as_secs() })], format!("Waited {passed}"))
        }
        Command::Cut(Link { link }) => {
            (each("cut", link_ids(&state().await?, link)?), format!("Cut {link}"))
        }
        Command::Mend(Link { link }) => {
            (each("mend", link_ids(&state().await?, link)?), format!("Mended {link}"))
        }
    };
    let _world = match target {
        Target::Embedded => Some(
            Lock::acquire(
                ".world",
                "the sandbox",
                &gpuform_core::state::LockWait::new(Default::default()),
            )
            .await?,
        ),
        _ => None,
    };
    let Some(url) = target.connect().await?.map(|sandbox| sandbox.url) else {
        return Ok(Exit::Error);
    };
    let unreachable =
        |error: reqwest::Error| Diagnostic::error(format!("cannot reach the sandbox: {error}"));
    let client = reqwest::Client::builder().no_proxy().build().map_err(unreachable)?;
    let mut refusals = Vec::new();
    for event in &events {
        let reply = client
            .post(format!("{url}sandbox/events"))
            .json(event)
            .send()
            .await
            .map_err(unreachable)?;
        if !reply.status().is_success() {
            refusals.push(
                reply.json::<Value>().await.map_err(unreachable)?["error"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
            );
        }
    }
    // Some objects of a link are only parts of others, and have no id of their own there.
    let is_link = matches!(command, Command::Cut(_) | Command::Mend(_));
    if let Some(why) = refusals.first()
        && (!is_link || refusals.len() == events.len())
    {
        return Err(Diagnostic::error(why).into());
    }
    ui::print(&escape_controls(&format!("{said}, in the sandbox.\n")))?;
    Ok(Exit::Done)
}

fn each(event: &str, ids: Vec<String>) -> Vec<Value> {
    ids.into_iter().map(|id| json!({ event: id })).collect()
}

fn node_ids(state: &State, names: &[String]) -> Result<Vec<String>> {
    let all = state.records.values().flat_map(|record| {
        let nodes = record.body.current_groups().flat_map(|group| &group.nodes);
        nodes.filter_map(|node| Some((&record.address, &node.name, node.id.as_ref()?)))
    });
    let all: Vec<_> = all.collect();
    let mut ids = Vec::new();
    for name in names {
        let pools: Vec<Address> =
            state.records.keys().filter(|address| has_nodes(address)).cloned().collect();
        let found: Vec<_> = if all.iter().any(|(.., id)| *id == name) {
            all.iter().filter(|(.., id)| *id == name).collect()
        } else if let Ok(named) = name.parse::<Replaced>() {
            let (pool, node) = named.resolve(&pools, state)?;
            all.iter()
                .filter(|(address, node_name, _)| {
                    pool.covers(address) && node.as_ref().is_none_or(|node| node == *node_name)
                })
                .collect()
        } else {
            Vec::new()
        };
        if found.is_empty() {
            return Err(Diagnostic::error(format!("state has no node or pool {name}")));
        }
        ids.extend(found.iter().map(|(.., id)| (*id).clone()));
    }
    Ok(ids)
}

fn link_ids(state: &State, link: &str) -> Result<Vec<String>> {
    let links = state.records.values().filter(|record| record.body.link().is_some());
    let named = link
        .parse::<Named>()
        .ok()
        .and_then(|named| named.resolve(links.map(|link| &link.address)).ok());
    // Anything else is the cloud's id for one of a link's objects.
    let Some(address) = named else { return Ok(vec![link.to_owned()]) };
    let record = state.records.get(&address).filter(|record| record.body.link().is_some());
    let record =
        record.ok_or_else(|| Diagnostic::error(format!("state has no link at {address}")))?;
    let objects = record
        .objects
        .iter()
        .filter(|(id, _)| id.stem().is_some_and(|stem| stem.key == record.key));
    Ok(objects.map(|(_, object)| object.id.clone()).collect())
}

fn locate(place: &str) -> Result<Value> {
    let catalog = Catalog::with(&gpuform_core::engine::plugins_here(BUILT_INS, &[])?)?;
    let place = place.trim().to_lowercase();
    let mut all = Vec::new();
    for row in &catalog.regions {
        let cloud = &row.cloud;
        let region = &row.region;
        all.extend([
            (cloud.clone(), json!({ "cloud": cloud })),
            (region.clone(), json!({ "cloud": cloud, "region": region })),
        ]);
        let zones = catalog.zones(cloud, region).into_iter();
        all.extend(
            zones.map(|zone| {
                (zone.clone(), json!({ "cloud": cloud, "region": region, "zone": zone }))
            }),
        );
    }
    let found = all.iter().find(|(name, _)| *name == place).map(|(_, found)| found.clone());
    found.ok_or_else(|| {
        Diagnostic::error(format!("there is no cloud, region or zone {place:?}"))
            .suggest(&place, all.iter().map(|(name, _)| name))
    })
}
