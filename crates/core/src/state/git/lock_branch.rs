//! A workspace's lock in git: a branch whose one commit has the claim as its message.

use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::repository::{Repository, Tree};
use crate::state::lease::{Claim, LockSlot};

pub struct LockBranch {
    pub repository: Repository,
    /// In full, from `refs/`.
    pub name: String,
}

#[async_trait::async_trait]
impl LockSlot for LockBranch {
    /// The id of the commit.
    type Version = String;

    const RIGHTS: &str = "the right to push";

    async fn read(&self) -> Result<(Option<String>, Option<Claim>)> {
        let Some(tip) = self.repository.tip(&self.name).await? else { return Ok((None, None)) };
        let claim = serde_json::from_str(&self.repository.message(&tip).await?).map_err(|_| {
            let branch = self.name.trim_start_matches("refs/heads/");
            Diagnostic::error(format!("branch {branch} is not a lock of gpuform's"))
                .help("give the backend another `branch`")
        })?;
        Ok((Some(tip), Some(claim)))
    }

    async fn write(&self, old: Option<&String>, claim: &Claim) -> Result<Option<String>> {
        let old = old.map(String::as_str);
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

    async fn vacate(&self, old: &String) -> Result<()> {
        self.repository.swap(&self.name, Some(old), None).await
    }
}
