//! The planner's view of the clouds. A fact that is missing becomes a question, and planning goes
//! on as if the place were empty, so that one round collects as many questions as it can.

use std::collections::{BTreeSet, HashMap};

use gpuform_api::block::Block;
use gpuform_api::cluster::FoundCluster;
use gpuform_api::dns::Zone;
use gpuform_api::link::{Survey, SurveyQuery};
use gpuform_api::storage::StorageLookup;
use gpuform_api::{
    Charge, Error, ErrorKind, Found, GLOBAL, ImageQuery, Listing, Lookup, Name, Object, ObjectId,
    Observed, Purpose, Support, Tags,
};
use gpuform_lang::address::Address;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};

use super::accounts::Accounts;
use super::additions::Reviewed;
use super::blocks::OwnBlocks;
use super::capacity::Capacity;
use super::listed::ListedObjects;
use super::report::Placement;
use super::{Facts, Inputs, Outcome, Question, Quotable};
use crate::cloud::claims::{Claim, Holder};
use crate::cloud::{Configured, ListKey};

pub use super::unreadable::Unreadable;

/// The help for a place that state names and that cannot be read.
pub const STATE_IS_THERE: &str = "state has objects there, and what cannot be read is never taken as deleted; \
    -target plans without them, and `gpuform reconcile` moves the pools that may fail over";

/// How much of a place to read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    /// Only what would show that the fleet has anything there, and the rest if it has.
    Search,
    Compute,
}

pub struct Observations<'a> {
    pub inputs: Inputs<'a>,
    pub facts: &'a Facts,
    pub listed: ListedObjects<'a>,
    pub blocks: OwnBlocks,
    pub questions: BTreeSet<Question>,
    /// What could not be checked, and did not stop the plan.
    pub warnings: Diagnostics,
    looked: HashMap<(String, String, Depth), Result<(), Unreadable>>,
    accounts: Accounts<'a>,
}

impl<'a> Observations<'a> {
    pub fn new(inputs: Inputs<'a>, facts: &'a Facts) -> Self {
        Self {
            inputs,
            facts,
            listed: ListedObjects::new(inputs, facts),
            blocks: OwnBlocks::recorded(inputs),
            questions: BTreeSet::new(),
            warnings: Diagnostics::default(),
            looked: HashMap::new(),
            accounts: Accounts::new(inputs, facts),
        }
    }

    /// A failed plugin would pass for one that can build nothing. Reconcile has other pools to see to.
    pub fn plugin_failure(&self) -> Option<Diagnostic> {
        if self.inputs.rules().works_around_outages {
            None
        } else {
            self.inputs.providers.failure()
        }
    }

    pub fn warn(&mut self, summary: String) {
        self.warnings.push(Diagnostic::warning(summary));
    }

    pub fn conclude<T>(mut self, result: T, mut diagnostics: Diagnostics) -> Outcome<T> {
        diagnostics.append(std::mem::take(&mut self.warnings));
        if let Some(failure) = self.plugin_failure() {
            return Outcome::Finished(None, failure.into());
        }
        if self.questions.is_empty() {
            Outcome::Finished((diagnostics.error_count() == 0).then_some(result), diagnostics)
        } else {
            Outcome::Questions(self.questions)
        }
    }

    /// An earlier round may have listed a region's networks, and no later one its nodes. A rule that
    /// running nodes need would then look unused, so each such region is read whole or not seen at all.
    pub fn finish_reading(&mut self) {
        let places: BTreeSet<(&str, &str)> = self
            .listed
            .all()
            .map(|found| (found.id.provider.as_str(), found.id.region.as_str()))
            .collect();
        for (provider, region) in places {
            // A list over all regions fails with any one of them, which says nothing of global objects.
            if self.list(provider, region, Purpose::Compute).is_err() && region != GLOBAL {
                self.listed.hide(|id| id.provider == provider && id.region == region);
            }
        }
    }

    /// The error for a place that cannot be read. `help` says how to do without the place, which is
    /// of no use if state has something there.
    pub fn explain(&self, why: Unreadable, provider: &str, region: &str, help: &str) -> Diagnostic {
        let mut locations =
            self.inputs.state.records.values().flat_map(|record| record.body.locations());
        let is_in_state = locations
            .any(|location| location.provider == provider && location.network.region == region);
        why.diagnostic(if is_in_state { STATE_IS_THERE } else { help })
    }

    /// Whether there was no answer, rather than a refusal.
    pub fn is_silent(&self, provider: &str, why: &Unreadable) -> bool {
        let error = match why {
            Unreadable::Listing(_, error) => Some(error),
            Unreadable::Account(_) => {
                self.facts.accounts.get(provider).and_then(|account| account.as_ref().err())
            }
        };
        error.is_some_and(|error| error.kind == ErrorKind::Transient)
    }

    /// None until it has been answered.
    pub fn find(
        &mut self,
        provider: &str,
        lookup: Lookup,
    ) -> Option<&'a Result<Option<Found>, Error>> {
        let key = (provider.to_owned(), lookup);
        self.ask(self.facts.found.get(&key), Question::Find(key.0, key.1))
    }

    /// None until it has been answered.
    pub fn find_storage(
        &mut self,
        provider: &str,
        lookup: StorageLookup,
    ) -> Option<&'a Result<Option<Observed>, Error>> {
        let key = (provider.to_owned(), lookup);
        self.ask(self.facts.found_storage.get(&key), Question::FindStorage(key.0, key.1))
    }

    /// None until it has been answered.
    pub fn cluster(
        &mut self,
        provider: &str,
        region: &str,
        name: &str,
    ) -> Option<&'a Result<Option<FoundCluster>, Error>> {
        let key = (provider.to_owned(), region.to_owned(), name.to_owned());
        self.ask(self.facts.clusters.get(&key), Question::Cluster(key.0, key.1, key.2))
    }

    /// None until it has been answered.
    pub fn dns_zone(
        &mut self,
        provider: &str,
        given: &str,
    ) -> Option<&'a Result<Option<Zone>, Error>> {
        let key = (provider.to_owned(), given.to_owned());
        self.ask(self.facts.dns_zones.get(&key), Question::DnsZone(key.0, key.1))
    }

    /// None until it has been answered.
    pub fn dns_holder(
        &mut self,
        provider: &str,
        claim: Claim,
    ) -> Option<&'a Result<Holder, Error>> {
        let key = (provider.to_owned(), claim);
        self.ask(self.facts.dns_holders.get(&key), Question::DnsHolder(key.0, key.1))
    }

    /// Notes the question if it has no answer yet.
    fn ask<T>(&mut self, answer: Option<&'a T>, question: Question) -> Option<&'a T> {
        if answer.is_none() && self.asks() {
            self.questions.insert(question);
        }
        answer
    }

    /// Whether an object differs from what is wanted in a way that no update can mend.
    pub fn must_replace(&self, wanted: &Object, found: &Observed) -> bool {
        let differences =
            super::compare::attributes(&wanted.attributes, &found.attributes, &|_| {
                super::compare::Resolved::Hidden
            });
        let kind = self.inputs.providers.kind(&wanted.id);
        kind.is_ok_and(|(_, kind)| differences.iter().any(|name| !kind.in_place.contains(name)))
    }

    /// None until it has been answered.
    pub fn networks_tagged(
        &mut self,
        provider: &str,
        region: &str,
        tags: &Tags,
    ) -> Option<&'a Result<Vec<String>, Error>> {
        let key = (provider.to_owned(), region.to_owned(), tags.clone());
        self.ask(self.facts.tagged.get(&key), Question::Tagged(key.0, key.1, key.2))
    }

    /// None until it has been answered.
    pub fn survey(
        &mut self,
        provider: &str,
        query: &SurveyQuery,
    ) -> Option<&'a Result<Survey, Error>> {
        let key = (provider.to_owned(), query.clone());
        self.ask(self.facts.surveys.get(&key), Question::Survey(key.0, key.1))
    }

    /// For a search of a whole account. Nodes in another account's network may be all that the fleet
    /// has, and then no region looks occupied. What cannot be read is reported for its own region.
    pub fn look_for_guests(&mut self, provider: &Configured) {
        if provider.support.has(Support::SHARED_NETWORKS) && self.account(&provider.name).is_some()
        {
            let _ = self.list(&provider.name, GLOBAL, Purpose::Compute);
        }
    }

    /// The node groups that carry a key.
    pub fn groups(&self, key: &str) -> Vec<&'a Observed> {
        self.listed
            .with_key(key)
            .iter()
            .copied()
            .filter(|found| self.inputs.providers.holds_nodes(&found.id))
            .collect()
    }

    pub fn group(&self, name: &Name) -> Option<&'a Observed> {
        self.groups(&name.key).into_iter().find(|found| found.id.stem().as_ref() == Some(name))
    }

    /// The objects that have a resource's key, less those that a file system or a link answers for.
    pub fn traces_of(&self, key: &str) -> Vec<&'a Observed> {
        let mut traces = self.listed.with_key(key).to_vec();
        if traces.is_empty() {
            return traces;
        }
        for record in self.inputs.state.records.values() {
            let shares =
                record.body.filesystem_site().is_some() || !record.body.owners_objects().is_empty();
            if record.key != key && shares {
                traces.retain(|found| !record.objects.contains_key(&found.id));
            }
        }
        traces
    }

    pub fn account(&self, provider: &str) -> Option<&'a String> {
        self.facts.accounts.get(provider)?.as_ref().ok()
    }

    /// Makes sure that a place has been read, or will be before the plan is final.
    pub fn look(&mut self, provider: &str, region: &str, depth: Depth) -> Result<(), Unreadable> {
        let key = (provider.to_owned(), region.to_owned(), depth);
        if self
            .inputs
            .providers
            .get(provider)
            .is_ok_and(|provider| provider.excluded_regions.contains(region))
        {
            return Err(Unreadable::closed(provider, region, "`exclude_regions` names it"));
        }
        if !self.asks() {
            return Ok(());
        }
        if let Some(result) = self.looked.get(&key) {
            return result.clone();
        }
        let result = self.sign_in(provider).map_err(Unreadable::Account).and_then(|()| {
            self.check_access(provider, region, depth)?;
            let occupied = self.list(provider, region, Purpose::Root)?;
            if occupied || depth != Depth::Search {
                self.list(provider, region, Purpose::Compute)?;
            }
            Ok(())
        });
        self.looked.insert(key, result.clone());
        result
    }

    fn check_enabled(&self, provider: &str, region: &str) -> Result<(), Unreadable> {
        if self.facts.is_closed(provider, region) {
            return Err(Unreadable::closed(provider, region, "the account has not enabled it"));
        }
        Ok(())
    }

    /// Only a search needs to know the account's regions. A place that state names is simply read.
    fn check_access(
        &mut self,
        provider: &str,
        region: &str,
        depth: Depth,
    ) -> Result<(), Unreadable> {
        self.check_enabled(provider, region)?;
        if depth != Depth::Search || self.inputs.providers.inspector(provider).is_none() {
            return Ok(());
        }
        match self.facts.access.get(provider).map(|access| &access.regions) {
            None => {
                self.questions.insert(Question::Access(provider.to_owned()));
            }
            Some(Err(error)) if error.kind == ErrorKind::Denied => {
                self.warn(format!("cannot ask {provider} which regions the account has: {error}"));
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn sign_in(&mut self, provider: &str) -> Result<()> {
        self.accounts.check(provider)?;
        if !self.facts.accounts.contains_key(provider) {
            self.questions.insert(Question::Account(provider.to_owned()));
        }
        Ok(())
    }

    /// Reads the listing that this kind is in, if that is one that [`Self::look`] leaves out.
    pub fn look_for(&mut self, provider: &str, region: &str, kind: &str) -> Result<(), Unreadable> {
        let configured = self.inputs.providers.get(provider).ok();
        let listing = configured.and_then(|configured| configured.description.kind(kind));
        let is_left_out = |purpose| matches!(purpose, Purpose::Link | Purpose::Occasional);
        match listing.filter(|(listing, _)| is_left_out(listing.purpose) && self.asks()) {
            Some((listing, _)) => {
                self.sign_in(provider).map_err(Unreadable::Account)?;
                self.read(provider, region, listing).map(drop)
            }
            None => Ok(()),
        }
    }

    /// Whether this plan reads the clouds at all.
    pub fn asks(&self) -> bool {
        self.inputs.options.goal.reads_clouds()
    }

    /// Makes [`Self::failures`] report a listing that was read outside [`Self::look`]. The listing's
    /// name takes the region's place in the key, so that the entry replaces no region's own.
    pub fn note_failure(&mut self, why: Unreadable) {
        if let Unreadable::Listing(ListKey { provider, listing, .. }, _) = &why {
            self.looked.insert((provider.clone(), listing.clone(), Depth::Compute), Err(why));
        }
    }

    /// Each place that planning tried to read, and could not.
    pub fn failures(&self) -> impl Iterator<Item = &Unreadable> {
        self.looked
            .values()
            .filter_map(|result| result.as_ref().err())
            .filter(|why| !why.is_closed())
    }

    /// Whether the fleet has anything in these listings.
    fn list(&mut self, provider: &str, region: &str, purpose: Purpose) -> Result<bool, Unreadable> {
        let listings = self
            .inputs
            .providers
            .get(provider)
            .into_iter()
            .flat_map(|configured| &configured.description.listings);
        let mut occupied = false;
        for listing in listings.filter(|listing| listing.purpose == purpose) {
            occupied |= self.read(provider, region, listing)?;
        }
        Ok(occupied)
    }

    pub fn read(
        &mut self,
        provider: &str,
        region: &str,
        listing: &Listing,
    ) -> Result<bool, Unreadable> {
        self.check_enabled(provider, region)?;
        let mut key = ListKey::new(provider, listing, region);
        if let Some(Err(error)) = self.facts.lists.get(&key)
            && let Some(narrower) = key.narrowed(self.inputs.providers, region, error)
        {
            key = narrower;
        }
        match self.facts.lists.get(&key) {
            Some(Ok(objects)) => return Ok(!objects.is_empty()),
            Some(Err(error)) => return Err(Unreadable::Listing(key, error.clone())),
            None if listing.regional && region == GLOBAL => {}
            None => {
                self.questions.insert(Question::List(key));
            }
        }
        Ok(false)
    }

    /// The Blocks that the fleet has bought there. It is empty until that has been answered.
    pub fn bought_blocks(
        &mut self,
        provider: &str,
        region: &str,
    ) -> Result<&'a [Block], Unreadable> {
        self.sign_in(provider).map_err(Unreadable::Account)?;
        self.check_access(provider, region, Depth::Search)?;
        let key = (provider.to_owned(), region.to_owned());
        match self.facts.blocks.get(&key) {
            Some(Ok(blocks)) => Ok(blocks),
            Some(Err(error)) => {
                let listing = "Capacity Blocks".to_owned();
                Err(Unreadable::Listing(
                    ListKey { provider: key.0, listing, region: key.1 },
                    error.clone(),
                ))
            }
            None => {
                self.questions.insert(Question::Blocks(key.0, key.1));
                Ok(&[])
            }
        }
    }

    /// For questions about quotas, stock, reservations and Blocks.
    pub fn capacity(&mut self) -> Capacity<'_, 'a> {
        Capacity {
            inputs: self.inputs,
            facts: self.facts,
            blocks: &self.blocks,
            questions: &mut self.questions,
            warnings: &mut self.warnings,
        }
    }

    pub fn preparations(&self, provider: &str) -> &'a [String] {
        self.facts.access.get(provider).map_or(&[], |access| &access.preparations)
    }

    /// Why the listing of this addition could not be read, if it could not.
    pub fn unread(&self, id: &ObjectId) -> Option<&'a Error> {
        if self.facts.unread.is_empty() {
            return None;
        }
        let (listing, _) = self.inputs.providers.kind(id).ok()?;
        self.facts.unread.get(&ListKey::new(&id.provider, listing, &id.region))
    }

    pub fn reviewed_additions(&self) -> Option<&'a Reviewed> {
        self.facts.reviewed_additions.as_ref()
    }

    /// None unless a saved plan is being applied.
    pub fn reviewed(&self, address: &Address) -> Option<&'a [Placement]> {
        let all = self.facts.reviewed.as_ref()?;
        Some(all.get(&address.to_string()).map_or(&[], Vec::as_slice))
    }

    /// Whether a saved plan that is being applied chose this for the link.
    pub fn was_reviewed(&self, address: &Address, choice: &crate::state::Choice) -> bool {
        let address = address.to_string();
        let partner = self.facts.reviewed_partners.get(&address);
        self.facts.reviewed_methods.get(&address) == Some(&choice.method)
            && partner.is_none_or(|partner| choice.partner.as_ref() == Some(partner))
    }

    /// None until it has been answered, and in a plan that builds nothing.
    pub fn image(&mut self, provider: &str, query: ImageQuery) -> Result<Option<String>, Error> {
        let key = (provider.to_owned(), query);
        let answer = self.facts.images.get(&key).cloned();
        if answer.is_none() && self.inputs.options.goal.builds() {
            self.questions.insert(Question::Image(key.0, key.1));
        }
        answer.transpose()
    }

    /// Why an image that has been asked for cannot be booted in a region.
    pub fn image_failure(
        &self,
        provider: &str,
        region: &str,
        requested: &String,
        disk_gb: u32,
    ) -> Option<&'a Error> {
        self.facts.images.iter().find_map(|((asked, query), answer)| {
            let is_it = asked == provider
                && query.region == region
                && query.requested.as_ref() == Some(requested)
                && query.disk_gb == disk_gb;
            if is_it { answer.as_ref().err() } else { None }
        })
    }

    /// Replaces a charge that has to be asked for with the answer.
    pub fn quote(&mut self, object: &mut Object) -> Result<(), Error> {
        let answer = self.facts.quotes.get(&object.id).cloned();
        if answer.is_none() && self.asks() {
            self.questions.insert(Question::Quote(Quotable(Box::new(object.clone()))));
        }
        object.charge = Charge::Unknown;
        if let Some(price) = answer.transpose()? {
            object.charge = Charge::Hourly(price);
        }
        Ok(())
    }
}
