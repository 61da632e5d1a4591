//! The lock on one workspace: a branch whose one commit says who holds it, and until when. It is
//! taken, renewed and given up by compare and swap.

use std::sync::Arc;
use std::time::Duration;

use gpuform_lang::diagnostic::{Diagnostic, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::repository::{Repository, Tree};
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

#[derive(Clone)]
pub struct LockBranch {
    pub repository: Repository,
    /// In full, from `refs/`.
    pub name: String,
}

impl LockBranch {
    /// Its commit, and who holds it.
    pub async fn read(&self) -> Result<Option<(String, Claim)>> {
        let Some(tip) = self.repository.tip(&self.name).await? else { return Ok(None) };
        let claim = serde_json::from_str(&self.repository.message(&tip).await?).map_err(|_| {
            Diagnostic::error(format!(
                "branch {} is not a lock of gpuform's",
                self.name.trim_start_matches("refs/heads/")
            ))
            .help("give the backend another `branch`")
        })?;
        Ok(Some((tip, claim)))
    }

    /// Returns the new commit, or None if the branch is no longer at `old`.
    async fn write(&self, old: Option<&str>, claim: &Claim) -> Result<Option<String>> {
        let message = serde_json::json!(claim).to_string();
        let new = self.repository.commit(None, &claim.who, &message, &Tree::new()).await?;
        let Err(error) = self.repository.swap(&self.name, old, Some(&new)).await else {
            return Ok(Some(new));
        };
        // A push can take effect and still fail.
        match self.repository.tip(&self.name).await? {
            Some(tip) if tip == new => Ok(Some(new)),
            tip if tip.as_deref() == old => Err(error),
            _ => Ok(None),
        }
    }

    /// Does nothing if the lock is not, or is no longer, the one with this id.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let mut failure = None;
        while let Some((tip, _)) = self.read().await?.filter(|(_, claim)| claim.id == id) {
            match self.repository.swap(&self.name, Some(&tip), None).await {
                Ok(()) => break,
                Err(error) if failure.replace(tip.clone()) == Some(tip) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

struct Holder {
    branch: LockBranch,
    length: Duration,
    /// The claim as last pushed, and its commit. None once it has been lost or given up.
    held: Mutex<Option<(String, Claim)>>,
    /// Until when work may go on.
    safe_until: watch::Sender<Timestamp>,
}

impl Holder {
    /// Work stops this long before others may take over, to allow for calls in flight and for clocks.
    fn margin(&self) -> Duration {
        self.length / 4
    }

    async fn renew(&self) -> Result<()> {
        let mut held = self.held.lock().await;
        let (tip, claim) = held.clone().ok_or_else(lost)?;
        let claim = Claim { expires: Timestamp::now() + self.length, ..claim };
        let mut pushed = self.branch.write(Some(&tip), &claim).await?;
        // An earlier renewal may have arrived after it seemed to fail.
        if pushed.is_none()
            && let Some((tip, _)) = self.branch.read().await?.filter(|(_, now)| now.id == claim.id)
        {
            pushed = self.branch.write(Some(&tip), &claim).await?;
        }
        self.safe_until.send_replace(if pushed.is_some() {
            claim.expires - self.margin()
        } else {
            Timestamp::UNIX_EPOCH
        });
        *held = pushed.map(|tip| (tip, claim));
        held.as_ref().map(drop).ok_or_else(lost)
    }
}

fn lost() -> Diagnostic {
    Diagnostic::error("the lock on state has been lost, so this run stops").help(
        "it was force-unlocked, or could not be renewed in time; \
         the next apply adopts what this one built",
    )
}

pub struct Lease {
    holder: Arc<Holder>,
    renewals: tokio::task::JoinHandle<()>,
}

impl Lease {
    pub async fn acquire(
        branch: LockBranch,
        length: Duration,
        wait: &LockWait,
        what: &str,
    ) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let who = branch.repository.identity().await;
        let mut failures = 0;
        loop {
            let found = branch.read().await?;
            match found
                .as_ref()
                .filter(|(_, other)| other.expires > Timestamp::now() && other.id != id)
            {
                Some((_, other)) if wait.is_over() => {
                    return Err(Diagnostic::error(format!("{what} is locked by {other}")).help(format!(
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
                    match branch.write(found.as_ref().map(|(tip, _)| tip.as_str()), &claim).await {
                        Ok(Some(tip)) => return Ok(Self::hold(branch, length, tip, claim)),
                        Ok(None) => {}
                        // A rival that came and went looks like a refusal.
                        Err(error) if failures == 2 => {
                            return Err(error.help("changing state needs the right to push"));
                        }
                        Err(_) => failures += 1,
                    }
                }
            }
        }
    }

    fn hold(branch: LockBranch, length: Duration, tip: String, claim: Claim) -> Self {
        let safe_until = watch::Sender::default();
        let expires = claim.expires;
        let holder =
            Arc::new(Holder { branch, length, held: Mutex::new(Some((tip, claim))), safe_until });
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

    /// By the wall clock, which goes on while a laptop sleeps.
    pub fn check(&self) -> Result<()> {
        if Timestamp::now() < *self.holder.safe_until.borrow() { Ok(()) } else { Err(lost()) }
    }

    pub async fn until_lost(&self) -> Diagnostic {
        let mut changes = self.holder.safe_until.subscribe();
        loop {
            if let Err(error) = self.check() {
                return error;
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
        }
    }

    pub async fn renew(&self) -> Result<()> {
        self.holder.renew().await
    }

    pub async fn release(&self) -> Result<()> {
        self.renewals.abort();
        let held = self.holder.held.lock().await.take();
        let (Some((tip, claim)), branch) = (held, &self.holder.branch) else { return Ok(()) };
        match branch.repository.swap(&branch.name, Some(&tip), None).await {
            Ok(()) => Ok(()),
            Err(_) => branch.remove(&claim.id).await,
        }
    }
}
