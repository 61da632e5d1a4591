//! The lock on one workspace of a shared backend: a claim that says who holds it, and until when. It
//! is taken, renewed and given up by compare and swap.

use std::sync::Arc;
use std::time::Duration;

use gpuform_lang::diagnostic::{Diagnostic, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::state::LockWait;

#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    pub who: String,
    pub since: Timestamp,
    pub expires: Timestamp,
}

impl std::fmt::Display for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let who = self.who.trim_end_matches(" <>");
        write!(f, "{who} since {} (lock {})", self.since.strftime("%Y-%m-%d %H:%M:%S UTC"), self.id)
    }
}

/// Where a backend keeps the claim on one workspace.
#[async_trait::async_trait]
pub trait LockSlot: Send + Sync + 'static {
    /// Tells one write of the slot from every other.
    type Version: Clone + PartialEq + Send + Sync;

    /// What a run needs in order to write the slot, for when it cannot.
    const RIGHTS: &str;

    /// There is no version if the slot does not exist, and no claim if it is vacant.
    async fn read(&self) -> Result<(Option<Self::Version>, Option<Claim>)>;

    /// Returns the new version, or None if the slot is no longer at `old`.
    async fn write(
        &self,
        old: Option<&Self::Version>,
        claim: &Claim,
    ) -> Result<Option<Self::Version>>;

    /// Fails if the slot is no longer at `old`.
    async fn vacate(&self, old: &Self::Version) -> Result<()>;

    /// Does nothing if the lock is not, or is no longer, the one with this id.
    async fn remove(&self, id: &str) -> Result<()> {
        let mut failed_at = None;
        while let Some(version) = self.version_of(id).await? {
            match self.vacate(&version).await {
                Ok(()) => break,
                Err(error) if failed_at.as_ref() == Some(&version) => return Err(error),
                Err(_) => failed_at = Some(version),
            }
        }
        Ok(())
    }

    /// None unless the claim with this id is there.
    async fn version_of(&self, id: &str) -> Result<Option<Self::Version>> {
        match self.read().await? {
            (version, Some(claim)) if claim.id == id => Ok(version),
            _ => Ok(None),
        }
    }
}

/// `Name <address>`, for a machine where git does not say. A CI runner names who started the job.
pub fn identity_from_environment() -> String {
    let names = ["GITHUB_ACTOR", "GITLAB_USER_LOGIN", "USER", "USERNAME"];
    let name = names.into_iter().find_map(|name| std::env::var(name).ok());
    let address = std::env::var("GITLAB_USER_EMAIL").unwrap_or_default();
    let [name, address] = [name.as_deref().unwrap_or("gpuform"), &address]
        .map(|text| text.replace(['<', '>', '\n'], ""));
    format!("{name} <{address}>")
}

struct Holder<S: LockSlot> {
    slot: S,
    length: Duration,
    /// The claim as last written. None once it has been lost or given up.
    held: Mutex<Option<(S::Version, Claim)>>,
    /// Until when work may go on.
    safe_until: watch::Sender<Timestamp>,
}

impl<S: LockSlot> Holder<S> {
    /// Work stops this long before others may take over, to allow for calls in flight and for clocks.
    fn margin(&self) -> Duration {
        self.length / 4
    }

    async fn renew(&self) -> Result<()> {
        let mut held = self.held.lock().await;
        let (version, claim) = held.clone().ok_or_else(lost)?;
        let claim = Claim { expires: Timestamp::now() + self.length, ..claim };
        let mut written = self.slot.write(Some(&version), &claim).await?;
        // An earlier renewal may have arrived after it seemed to fail.
        if written.is_none()
            && let Some(version) = self.slot.version_of(&claim.id).await?
        {
            written = self.slot.write(Some(&version), &claim).await?;
        }
        self.safe_until.send_replace(if written.is_some() {
            claim.expires - self.margin()
        } else {
            Timestamp::UNIX_EPOCH
        });
        *held = written.map(|version| (version, claim));
        held.as_ref().map(drop).ok_or_else(lost)
    }
}

fn lost() -> Diagnostic {
    Diagnostic::error("the lock on state has been lost, so this run stops").help(
        "it was force-unlocked, or could not be renewed in time; \
         the next apply adopts what this one built",
    )
}

pub struct Lease<S: LockSlot> {
    holder: Arc<Holder<S>>,
    renewals: tokio::task::JoinHandle<()>,
}

impl<S: LockSlot> Lease<S> {
    pub async fn acquire(
        slot: S,
        who: String,
        length: Duration,
        wait: &LockWait,
        workspace: &str,
    ) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut failures = 0;
        loop {
            let (version, found) = slot.read().await?;
            match found.filter(|other| other.expires > Timestamp::now() && other.id != id) {
                Some(other) if wait.is_over() => {
                    return Err(Diagnostic::error(format!("workspace {workspace:?} is locked by {other}")).help(format!(
                        "wait for it with -lock-timeout=10m; if that run has died, the lock expires at {}, \
                         or `gpuform force-unlock {}` lifts it now",
                        other.expires.strftime("%H:%M:%S UTC"),
                        other.id
                    )));
                }
                Some(_) => {
                    let pause = (wait.elapsed() / 10)
                        .clamp(Duration::from_millis(200), Duration::from_secs(5));
                    wait.pause(pause.mul_f32(1.0 + fastrand::f32())).await;
                }
                None => {
                    let since = Timestamp::now();
                    let claim =
                        Claim { id: id.clone(), who: who.clone(), since, expires: since + length };
                    match slot.write(version.as_ref(), &claim).await {
                        Ok(Some(version)) => return Ok(Self::hold(slot, length, version, claim)),
                        Ok(None) => {}
                        // A rival that came and went looks like a refusal.
                        Err(error) if failures == 2 => {
                            return Err(error.help(format!("changing state needs {}", S::RIGHTS)));
                        }
                        Err(_) => failures += 1,
                    }
                }
            }
        }
    }

    fn hold(slot: S, length: Duration, version: S::Version, claim: Claim) -> Self {
        let safe_until = watch::Sender::default();
        let expires = claim.expires;
        let holder =
            Arc::new(Holder { slot, length, held: Mutex::new(Some((version, claim))), safe_until });
        holder.safe_until.send_replace(expires - holder.margin());
        let renewer = holder.clone();
        // On a thread of the runtime's, so that a long plan does not hold it up.
        let renewals = tokio::spawn(async move {
            let mut pause = length / 6;
            let patience = (length / 4).max(Duration::from_secs(10));
            while renewer.held.lock().await.is_some() {
                sleep(pause).await;
                // One that hangs must leave time for another.
                let renewed = tokio::time::timeout(patience, renewer.renew()).await;
                pause = length / if matches!(renewed, Ok(Ok(()))) { 6 } else { 24 };
                if let Ok(Err(error)) = renewed {
                    tracing::debug!(%error, "cannot renew the lock");
                }
            }
        });
        Self { holder, renewals }
    }
}

/// A [`Lease`], whichever backend keeps it.
#[async_trait::async_trait(?Send)]
pub trait HeldLease {
    /// Fails if the lease has run out by the wall clock, which goes on while a laptop sleeps.
    fn check(&self) -> Result<()>;

    async fn until_lost(&self) -> Diagnostic;

    async fn renew(&self) -> Result<()>;

    async fn release(&self) -> Result<()>;
}

#[async_trait::async_trait(?Send)]
impl<S: LockSlot> HeldLease for Lease<S> {
    fn check(&self) -> Result<()> {
        if Timestamp::now() < *self.holder.safe_until.borrow() { Ok(()) } else { Err(lost()) }
    }

    async fn until_lost(&self) -> Diagnostic {
        let mut changes = self.holder.safe_until.subscribe();
        loop {
            if let Err(error) = self.check() {
                return error;
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
        }
    }

    async fn renew(&self) -> Result<()> {
        self.holder.renew().await
    }

    async fn release(&self) -> Result<()> {
        self.renewals.abort();
        let held = self.holder.held.lock().await.take();
        let Some((version, claim)) = held else { return Ok(()) };
        match self.holder.slot.vacate(&version).await {
            Ok(()) => Ok(()),
            Err(_) => self.holder.slot.remove(&claim.id).await,
        }
    }
}
