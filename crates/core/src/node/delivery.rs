//! Gets a notice to a node, through its cloud's API or over ssh.

use std::fmt;

use gpuform_api::{Error, NodeRef, Notice, Provider};
use tokio::sync::Semaphore;

use super::report::node_ref;
use super::ssh::{SshError, SshNode};
use crate::cloud::Clouds;
use crate::state::Group;

const DELIVERY_MINUTES: u32 = 10;

pub enum Undelivered {
    Ssh(SshError),
    Refused(Error),
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ssh(error) => error.fmt(f),
            Self::Refused(error) => error.fmt(f),
        }
    }
}

/// The way by which notices reach one node.
pub enum Route<'r> {
    Ssh(SshNode<'r>),
    Api { clouds: &'r Clouds<'r>, provider: &'r dyn Provider, node: NodeRef },
}

impl<'r> Route<'r> {
    pub fn to(clouds: &'r Clouds<'_>, group: &'r Group, id: &str) -> Result<Self, Error> {
        if let Some(node) = SshNode::of(clouds, group, id) {
            return Ok(Self::Ssh(node));
        }
        let provider = clouds.providers.get(&group.location.provider)?.provider.as_ref();
        Ok(Self::Api { clouds, provider, node: node_ref(group, id) })
    }

    /// Returns once the notice is where the node's agent will find it. Only the agent's report shows
    /// that it has obeyed. Each call to the cloud takes one of `turns`.
    pub async fn deliver(&self, turns: &Semaphore, notice: &Notice) -> Result<(), Undelivered> {
        match self {
            Self::Ssh(node) => node.deliver(notice).await.map_err(Undelivered::Ssh),
            Self::Api { clouds, provider, node } => {
                // A delivery replaces the one before, so it is as safe to repeat as a read is.
                let sent = clouds.read(async || {
                    let _turn = turns.acquire().await;
                    provider.deliver(node, notice).await
                });
                let progress = sent.await.map_err(Undelivered::Refused)?;
                let ended = clouds.follow(*provider, progress, DELIVERY_MINUTES).await;
                ended.map_err(Undelivered::Refused)
            }
        }
    }

    /// Removes what the cloud still holds of a delivery. One that went over ssh leaves nothing there.
    pub async fn withdraw(&self) -> Result<(), Error> {
        match self {
            Self::Ssh(_) => Ok(()),
            Self::Api { clouds, provider, node } => {
                clouds.read(async || provider.withdraw(node).await).await
            }
        }
    }
}
