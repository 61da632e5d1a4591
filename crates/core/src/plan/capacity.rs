//! The planner's questions about what an account can get: its quotas, reservations and Blocks, and
//! where a type is offered or in stock. One that has no answer yet is noted for the next round.

use std::collections::BTreeSet;
use std::rc::Rc;

use gpuform_api::block::Offering;
use gpuform_api::{Error, ErrorKind, GLOBAL, Quota, Reservation};
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics};

use super::blocks::OwnBlocks;
use super::facts::BlockSearch;
use super::{Allowance, Facts, Inputs, Question};
use crate::resource::block_address;

/// It is lent by `Observations`, which keeps the questions and warnings of the whole round.
pub struct Capacity<'o, 'a> {
    pub(super) inputs: Inputs<'a>,
    pub(super) facts: &'a Facts,
    pub(super) blocks: &'o OwnBlocks,
    pub(super) questions: &'o mut BTreeSet<Question>,
    pub(super) warnings: &'o mut Diagnostics,
}

impl<'a> Capacity<'_, 'a> {
    /// None until it has been answered.
    pub fn reservation(
        &mut self,
        provider: &str,
        region: &str,
        id: &str,
    ) -> Result<Option<Vec<Rc<Reservation>>>, Error> {
        if let Some(own) = self.blocks.with_id(id) {
            let found = &own.reservation;
            if own.provider != provider || ![GLOBAL, &found.region].contains(&region) {
                return Ok(Some(Vec::new()));
            }
            // A cloud need not list a Block as a reservation before its start or after its end.
            let now = self.inputs.now;
            let is_running = found.starts.is_none_or(|starts| starts <= now)
                && found.ends.is_some_and(|ends| ends > now);
            if !own.is_bought || !is_running || !self.inputs.options.goal.reads_clouds() {
                return Ok(Some(vec![found.clone()]));
            }
        } else if block_address(id).is_some() {
            return Ok(None);
        }
        let key = Allowance::new(provider, region, id);
        let answer = self.facts.reservations.get(&key);
        if answer.is_none() && self.inputs.options.goal.reads_clouds() {
            self.questions.insert(Question::Reservation(key));
        }
        let mut held = answer.cloned().transpose()?;
        // An extension that this plan buys has not moved the end yet. Otherwise the cloud's end is
        // the one to go by, since an extension's payment may still fail.
        let extended = self.blocks.with_id(id).filter(|own| own.is_being_extended);
        let ends = extended.and_then(|own| own.reservation.ends);
        for found in held.iter_mut().flatten().filter(|found| found.ends < ends) {
            Rc::make_mut(found).ends = ends;
        }
        Ok(held)
    }

    /// None until it has been answered.
    pub fn block_offerings(
        &mut self,
        provider: &str,
        search: BlockSearch,
    ) -> Option<&'a Result<Vec<Offering>, Error>> {
        let key = (provider.to_owned(), search);
        let answer = self.facts.block_offerings.get(&key);
        if answer.is_none() {
            self.questions.insert(Question::BlockOfferings(key.0, key.1));
        }
        answer
    }

    /// Asks where a provider has stock, if that is not known yet.
    pub fn ask_for_stock(&mut self, provider: &str) {
        if self.inputs.options.goal.builds() && !self.facts.stock.contains_key(provider) {
            self.questions.insert(Question::Stock(provider.to_owned()));
        }
    }

    /// None if there is no such limit, and until it has been answered.
    pub fn quota(
        &mut self,
        provider: &str,
        region: &str,
        code: &str,
    ) -> Result<Option<Quota>, Error> {
        let key = Allowance::new(provider, region, code);
        let answer = self.facts.quotas.get(&key).cloned();
        if answer.is_none() && self.inputs.options.goal.reads_clouds() {
            self.questions.insert(Question::Quota(key));
        }
        answer.unwrap_or(Ok(None))
    }

    /// As [`Self::quota`], for one of networks, addresses or disks.
    pub fn object_quota(&mut self, key: &Allowance) -> Result<Option<Quota>, Error> {
        let answer = self.facts.quotas.get(key).cloned();
        if answer.is_none() {
            self.questions.insert(Question::ObjectQuota(key.clone()));
        }
        answer.unwrap_or(Ok(None))
    }

    /// Asks where in a region the account is offered each type. A saved plan and `reconcile` skip the
    /// question, because they use only places that an earlier plan has checked.
    pub fn ask_for_offerings(&mut self, provider: &str, region: &str) {
        let options = self.inputs.options;
        let chooses = options.goal.builds()
            && options.goal.rules().chooses_places
            && self.facts.reviewed.is_none();
        if !chooses || self.inputs.providers.inspector(provider).is_none() {
            return;
        }
        match self.facts.offerings.get(&(provider.to_owned(), region.to_owned())) {
            None => {
                self.questions.insert(Question::Offerings(provider.to_owned(), region.to_owned()));
            }
            Some(Err(error)) if error.kind == ErrorKind::Denied => {
                let summary = format!("cannot ask {provider} where it offers each type: {error}");
                self.warnings.push(Diagnostic::warning(summary));
            }
            Some(_) => {}
        }
    }
}
