//! Whether a plan may use a provider's credentials: they must work, and be for the account that
//! state was made in.

use std::collections::BTreeSet;

use gpuform_api::{Error, ErrorKind};
use gpuform_lang::diagnostic::{Diagnostic, Result};

use super::{Facts, Inputs};
use crate::cloud::{Configured, Providers};

pub struct Accounts<'a> {
    providers: &'a Providers,
    facts: &'a Facts,
    /// The provider and the account of each resource in state.
    recorded: BTreeSet<(&'a String, &'a String)>,
}

impl<'a> Accounts<'a> {
    pub fn new(inputs: Inputs<'a>, facts: &'a Facts) -> Self {
        let records = inputs.state.records.values();
        let recorded = records.flat_map(|record| &record.accounts).collect();
        Self { providers: inputs.providers, facts, recorded }
    }

    /// A provider that has not yet been asked for its account passes.
    pub fn check(&self, name: &str) -> Result<()> {
        let Ok(provider) = self.providers.get(name) else {
            let summary =
                format!("state has objects on {name}, and the configuration has no such provider");
            return Err(Diagnostic::error(summary)
                .help("keep its `provider` block until they have been destroyed"));
        };
        match self.facts.accounts.get(name) {
            None => Ok(()),
            Some(Err(error)) => Err(self.cannot_sign_in(provider, error)),
            Some(Ok(account)) => self.check_against_state(provider, account),
        }
    }

    fn check_against_state(&self, provider: &Configured, account: &str) -> Result<()> {
        for &(name, recorded) in &self.recorded {
            if *name == provider.name && recorded != account {
                let summary = format!(
                    "state was made in {name} account {recorded}, and the credentials are for {account}"
                );
                return Err(Diagnostic::error(summary).at(&provider.span).help(
                    "use that account's credentials, or another workspace; nothing was read or changed",
                ));
            }
        }
        Ok(())
    }

    fn cannot_sign_in(&self, provider: &Configured, error: &Error) -> Diagnostic {
        if error.kind == ErrorKind::Denied && !self.providers.sandbox {
            return self.without_credentials();
        }
        let help = if self.providers.sandbox {
            "check that the sandbox is running, and what its scenario does"
        } else {
            "check that this machine can reach the cloud, and the settings in this block"
        };
        Diagnostic::error(format!("cannot sign in to {}: {error}", provider.name))
            .at(&provider.span)
            .help(help)
    }

    /// One error for all the providers that have no credentials, so that none hides another.
    fn without_credentials(&self) -> Diagnostic {
        let mut lines = Vec::new();
        let mut unused = Vec::new();
        for provider in self.providers.all() {
            let Some(Err(error)) = self.facts.accounts.get(&provider.name) else { continue };
            if error.kind != ErrorKind::Denied {
                continue;
            }
            lines.push(format!("cannot sign in to {}: {error}", provider.name));
            if self.recorded.iter().all(|(name, _)| **name != provider.name) {
                unused.push(format!("`provider \"{}\"` ({})", provider.cloud, provider.span));
            }
        }
        let remedy = if self.recorded.is_empty() {
            "to try gpuform with no account, add --sandbox"
        } else {
            "sign in to the accounts that state was made in"
        };
        let help = if unused.is_empty() {
            remedy.to_owned()
        } else {
            format!("to do without a cloud, delete its block: {}; {remedy}", unused.join(", "))
        };
        Diagnostic::error(lines.join("\n")).help(help)
    }
}
