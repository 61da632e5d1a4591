//! Whether a `capacity_block` keeps, adopts, extends or buys a Block.

use std::collections::BTreeSet;

use gpuform_api::Name;
use gpuform_api::block::{Block, Offering};
use gpuform_lang::config::RawArguments;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use rust_decimal::Decimal;

use super::market::{self, Wish};
use crate::catalog::Feature;
use crate::cloud::Configured;
use crate::plan::context::{Decision, Known, PlanContext, Subject};
use crate::plan::explanation::Reason;
use crate::plan::facts::BlockSearch;
use crate::plan::keys::make_key;
use crate::plan::observations::Observations;
use crate::plan::report::{BlockPurchase, PriceSource};
use crate::plan::{Goal, Inputs};
use crate::resource::{CapacityBlock, period};
use crate::state::{BlockRecord, HeldBlock, Order, RecordBody};
use crate::text::{count, date, dollars};

const REPLACE_HELP: &str = "put the argument back, or buy another Block with -replace";

fn wish_of(raw: &RawArguments, wanted: &CapacityBlock) -> Result<Wish> {
    let wish = Wish {
        accelerators: wanted.accelerator.0.0.iter().map(|model| model.0.clone()).collect(),
        instance_types: wanted.instance_types.0.iter().map(|name| name.0.clone()).collect(),
        clouds: wanted.clouds.0.iter().map(|cloud| cloud.0.clone()).collect(),
        regions: wanted.regions.0.iter().map(|region| region.0.clone()).collect(),
        gpus: wanted.gpus,
        hours: wanted.duration.seconds.div_ceil(3600),
        start_after: wanted.start_after.as_ref().map(|moment| moment.0),
        start_before: wanted.start_before.as_ref().map(|moment| moment.0),
    };
    if wish.gpus == 0 {
        return Err(raw
            .error("gpus", "a Block has at least one GPU")
            .help("use `count = 0` for none"));
    }
    if wish.hours < 24 {
        return Err(raw.error("duration", "a Block lasts at least a day"));
    }
    if wish.start_after.zip(wish.start_before).is_some_and(|(after, before)| after > before) {
        return Err(raw.error("start_before", "`start_before` is earlier than `start_after`"));
    }
    Ok(wish)
}

pub fn decide<'a>(
    context: &mut PlanContext<'a>,
    subject: &mut Subject<'a>,
    wanted: &CapacityBlock,
    diagnostics: &mut Diagnostics,
) -> Result<Decision> {
    let inputs = context.inputs;
    let wish = wish_of(&subject.instance.raw, wanted)?;
    let providers = providers_of(inputs, subject, &wish)?;
    let recorded =
        subject.prior.as_ref().and_then(|prior| prior.body.block()).cloned().unwrap_or_default();
    if inputs.options.goal.is_for_doctor() {
        for provider in &providers {
            context.features.add(&provider.name, [Feature::Block]);
        }
    }
    let mut decision =
        Decision::new(RecordBody::Block(Box::default()), Vec::new(), Vec::new(), Known::Everything);
    if !context.observations.asks() || inputs.options.goal == Goal::Examine {
        decision.body = RecordBody::Block(Box::new(recorded.without_order()));
        return Ok(decision);
    }

    let found = Found::search(context, subject, &wish, &providers, &recorded, diagnostics)?;
    let mut record = BlockRecord { held: found.held, order: None };
    decision.review.searched = found.searched;
    let is_new_to_state = record.held.as_ref().is_some_and(|held| !held.is_applied);
    decision.review.is_adopted = is_new_to_state && subject.prior.is_none();
    let may_buy = inputs.options.goal == Goal::Apply && context.observations.questions.is_empty();
    if may_buy {
        let purchaser = Purchaser { subject, wish: &wish, max_cost: wanted.max_cost };
        let observations = &mut context.observations;
        let is_replaced = |held: &HeldBlock| {
            let fits = wish.unmet(inputs, &held.seller.cloud, &held.block.slot).is_none()
                && held.block.slot.ends > inputs.now;
            // An interrupted run of this same `-replace` may have bought this Block.
            let is_the_replacement = is_new_to_state && fits;
            subject.forced && !is_the_replacement
        };
        match &record.held {
            Some(held) if !is_replaced(held) => {
                purchaser.check_unchanged(inputs, held)?;
                record.order = purchaser.extension(observations, held, found.is_listed)?;
                if held.block.slot.ends <= inputs.now && is_new_to_state {
                    decision.reasons.push(Reason::BlockHasEnded { at: held.block.slot.ends });
                }
            }
            held => {
                if let Some(held) = held {
                    check_unoccupied(inputs, subject, held)?;
                }
                let name = Name { key: subject.key.clone(), generation: found.last_generation + 1 };
                record.order = purchaser.purchase(
                    observations,
                    &providers,
                    name,
                    &mut decision.reasons,
                    diagnostics,
                )?;
                if held.is_some() {
                    decision.reasons.push(Reason::Forced);
                }
            }
        }
    }
    decision.review.purchase =
        record.order.as_ref().map(|order| shown(order, record.is_being_extended()));
    decision.body = RecordBody::Block(Box::new(record));
    Ok(decision)
}

/// A pool that lists the resource would lose the Block that it runs in, before the next has started.
fn check_unoccupied(inputs: Inputs, subject: &Subject, held: &HeldBlock) -> Result<()> {
    if held.block.slot.ends <= inputs.now {
        return Ok(());
    }
    for record in inputs.state.records.values() {
        let mut groups = record.body.groups().iter();
        if groups.any(|group| group.launched() > 0 && group.is_in_reservation(&held.block.id)) {
            let summary = format!(
                "{} cannot be replaced while {} runs in it",
                subject.instance.address, record.address
            );
            let help =
                "declare a second capacity_block, and list both in the pool's `reservations`";
            return Err(Diagnostic::error(summary).help(help));
        }
    }
    Ok(())
}

/// Those of the resource's providers that sell Blocks.
fn providers_of<'a>(
    inputs: Inputs<'a>,
    subject: &Subject,
    wish: &Wish,
) -> Result<Vec<&'a Configured>> {
    let instance = &subject.instance;
    let mut all = Vec::new();
    for (cloud, name) in &instance.providers {
        let is_allowed = instance.pinned_cloud.as_ref().is_none_or(|pinned| pinned == cloud);
        if is_allowed && inputs.providers.market(name).is_some() {
            all.extend(inputs.providers.get(name));
        }
    }
    let has_place = all.iter().any(|provider| !wish.queries(inputs, provider).is_empty());
    if !has_place && subject.prior.is_none() {
        let summary = format!(
            "no cloud and region that {} allows sells a Block of such GPUs",
            instance.address
        );
        return Err(Diagnostic::error(summary).help(market::WHAT_IS_SOLD));
    }
    Ok(all)
}

/// What the clouds have under the resource's key.
struct Found {
    held: Option<HeldBlock>,
    /// Whether `held` is as its cloud has it now, and not only as state has it.
    is_listed: bool,
    /// The highest that has been bought, or that a payment has failed for.
    last_generation: u32,
    searched: Vec<(String, String)>,
}

impl Found {
    fn search<'a>(
        context: &mut PlanContext<'a>,
        subject: &mut Subject,
        wish: &Wish,
        providers: &[&'a Configured],
        recorded: &BlockRecord,
        diagnostics: &mut Diagnostics,
    ) -> Result<Self> {
        let inputs = context.inputs;
        let held = recorded.held.as_ref();
        let mut found = Self {
            held: recorded.held.clone(),
            is_listed: false,
            searched: Vec::new(),
            last_generation: held.map_or(0, |held| held.block.name.generation),
        };
        let mut listed = Vec::new();
        for (provider, region, is_needed) in
            places_to_search(inputs, subject, wish, providers, recorded)
        {
            match context.observations.bought_blocks(&provider, &region) {
                Ok(blocks) => {
                    listed.extend(blocks.iter().map(|block| (provider.clone(), block)));
                    found.searched.push((provider, region));
                }
                Err(why) if why.is_closed() && held.is_none() && recorded.order.is_none() => {}
                Err(why) if is_needed => {
                    return Err(why
                        .diagnostic("a Block that is paid for could be there, so none is bought"));
                }
                Err(why) if held.is_some() && !subject.forced => {
                    let summary = why.diagnostic("").summary;
                    diagnostics.push(Diagnostic::warning(format!(
                        "{} is taken to be as state has it: {summary}",
                        subject.instance.address
                    )));
                }
                Err(_) => {}
            }
        }
        if subject.prior.is_none() {
            take_earlier_key(context, subject, &listed);
        }
        listed.retain(|(_, block)| block.name.key == subject.key);
        listed.sort_by_key(|(_, block)| block.name.generation);
        for (provider, block) in listed {
            if block.name.generation < found.last_generation {
                continue;
            }
            found.last_generation = block.name.generation;
            let same = held.filter(|held| held.block.id == block.id);
            if market::has_failed(block) {
                found.held.take_if(|held| held.block.id == block.id);
                continue;
            }
            let configured = inputs.providers.get(&provider).ok();
            let seller = configured.and_then(|provider| {
                market::seller_of(inputs, provider, &block.slot.instance_type)
            });
            let unknown = || {
                Diagnostic::error(format!(
                    "the catalog has no {}, which {} holds",
                    block.slot.instance_type, block.id
                ))
            };
            found.is_listed = true;
            found.held = Some(match same {
                Some(old) => HeldBlock { block: refreshed(&old.block, block), ..old.clone() },
                None => HeldBlock {
                    seller: seller.ok_or_else(unknown)?,
                    block: block.clone(),
                    is_applied: false,
                },
            });
        }
        Ok(found)
    }
}

/// A Block as its cloud has it now, with what only state still knows of it.
pub fn refreshed(recorded: &Block, listed: &Block) -> Block {
    let mut block = listed.clone();
    // EC2 counts no nodes in a reservation that has not started, or has ended.
    block.slot.nodes = block.slot.nodes.max(recorded.slot.nodes);
    if block.slot.ends == recorded.slot.ends && recorded.fee.is_some() {
        block.fee.clone_from(&recorded.fee);
    }
    block
}

/// Each provider and region, and whether it has to be read before anything is bought.
fn places_to_search(
    inputs: Inputs,
    subject: &Subject,
    wish: &Wish,
    providers: &[&Configured],
    recorded: &BlockRecord,
) -> BTreeSet<(String, String, bool)> {
    let mut all = BTreeSet::new();
    let mut add = |provider: &String, region: &str, is_needed| {
        all.insert((
            provider.clone(),
            market::listing_region(inputs, provider, region).to_owned(),
            is_needed,
        ));
    };
    if let Some(order) = &recorded.order {
        add(&order.seller.provider, &order.offering.slot.region, true);
    }
    if let Some(held) = recorded.held.as_ref().filter(|held| held.block.slot.ends > inputs.now) {
        add(&held.seller.provider, &held.block.slot.region, false);
    }
    if recorded.held.is_none() || subject.forced {
        // A run whose state was lost may have had other arguments, so every region is looked at.
        for provider in providers {
            for region in market::regions_to_list(inputs, provider) {
                add(&provider.name, &region, wish.allows_place(&provider.cloud, &region));
            }
        }
    }
    all
}

/// With state lost, a `moved` block is all that ties a resource to the key that it was born with.
fn take_earlier_key(context: &mut PlanContext, subject: &mut Subject, listed: &[(String, &Block)]) {
    let has_block = |key: &String| listed.iter().any(|(_, block)| block.name.key == *key);
    if has_block(&subject.key) {
        return;
    }
    for origin in context.moves.origins(&subject.instance.address) {
        let key = make_key(context.inputs, &origin, 0);
        if has_block(&key) && context.keys.insert(key.clone()) {
            subject.key = key;
            return;
        }
    }
}

struct Purchaser<'p, 'a> {
    subject: &'p Subject<'a>,
    wish: &'p Wish,
    max_cost: Decimal,
}

impl Purchaser<'_, '_> {
    fn refuse(&self, held: &HeldBlock, argument: &str, why: &str) -> Diagnostic {
        let slot = market::describe(&held.seller.cloud, &held.block.slot);
        let summary =
            format!("{} is paid for, as {slot}, and {why}", self.subject.instance.address);
        self.subject.instance.raw.error(argument, summary).help(REPLACE_HELP)
    }

    fn check_unchanged(&self, inputs: Inputs, held: &HeldBlock) -> Result<()> {
        if let Some(argument) = self.wish.unmet(inputs, &held.seller.cloud, &held.block.slot) {
            return Err(self.refuse(held, argument, &format!("that does not meet `{argument}`")));
        }
        let Some(prior) = &self.subject.prior else { return Ok(()) };
        if !held.is_applied {
            return Ok(());
        }
        let applied =
            prior.argument("duration").and_then(|text| period(text.as_str()?.trim()).ok());
        let is_shortened = applied.is_some_and(|old| old.seconds.div_ceil(3600) > self.wish.hours);
        let is_too_dear = held.block.fee.as_ref().is_some_and(|fee| fee.dollars > self.max_cost);
        for argument in prior.changed(&self.subject.instance.raw.values, &self.subject.frozen) {
            let why = match argument.as_str() {
                "duration" if is_shortened => "it cannot be shortened".to_owned(),
                "max_cost" if is_too_dear => "its fee was more than this `max_cost`".to_owned(),
                "duration" | "max_cost" => continue,
                _ => format!("`{argument}` cannot change"),
            };
            return Err(self.refuse(held, argument, &why));
        }
        Ok(())
    }

    fn too_dear(&self, what: &str, cost: Decimal) -> Diagnostic {
        let summary =
            format!("{what} {}, and `max_cost` is {}", dollars(cost), dollars(self.max_cost));
        self.subject.instance.raw.error("max_cost", summary)
    }

    /// None if the Block lasts long enough, or the cloud has not answered yet.
    fn extension(
        &self,
        observations: &mut Observations,
        held: &HeldBlock,
        is_listed: bool,
    ) -> Result<Option<Order>> {
        let block = &held.block;
        let hours = self.wish.hours_lacking(&block.slot);
        if hours == 0 {
            return Ok(None);
        }
        let cannot =
            |why: &str| self.refuse(held, "duration", &format!("cannot be extended: {why}"));
        if block.slot.ends <= observations.inputs.now {
            return Err(cannot(&format!("it ended at {}", date(block.slot.ends))));
        }
        if !is_listed {
            return Err(cannot("its cloud does not show it"));
        }
        let search = BlockSearch::Extension { block: block.clone(), hours };
        let Some(answer) = observations.capacity().block_offerings(&held.seller.provider, search)
        else {
            return Ok(None);
        };
        let offerings = answer.as_ref().map_err(|error| cannot(&error.to_string()))?;
        let cheapest = offerings.iter().min_by_key(|offering| offering.fee.dollars);
        let offering = cheapest
            .ok_or_else(|| cannot(&format!("{} more are not on sale", count(hours, "hour"))))?;
        let paid =
            block.fee.as_ref().ok_or_else(|| cannot("what it has cost so far is not known"))?;
        let total = paid.dollars.saturating_add(offering.fee.dollars);
        if total > self.max_cost {
            return Err(self.too_dear(
                &format!("with its extension, {} would cost", self.subject.instance.address),
                total,
            ));
        }
        Ok(Some(Order {
            seller: held.seller.clone(),
            name: block.name.clone(),
            offering: offering.clone(),
            hours,
        }))
    }

    /// None if the clouds have not answered yet.
    fn purchase(
        &self,
        observations: &mut Observations,
        providers: &[&Configured],
        name: Name,
        reasons: &mut Vec<Reason>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Order>> {
        let address = &self.subject.instance.address;
        let survey = self.wish.survey(observations, providers);
        if !observations.questions.is_empty() {
            return Ok(None);
        }
        let unanswered: String = survey.problems.iter().map(|why| format!("\n{why}")).collect();
        let Some(best) = survey.on_sale.first() else {
            let summary = format!(
                "no Block that fits {address} is on sale in {}{unanswered}",
                count(survey.places_asked, "place")
            );
            let help = "allow more regions, models or start dates, or ask for fewer GPUs or days; \
                        `gpuform offers --blocks` lists what there is";
            return Err(Diagnostic::error(summary).help(help));
        };
        if best.offering.fee.dollars > self.max_cost {
            let slot = market::describe(&best.seller.cloud, &best.offering.slot);
            return Err(self.too_dear(
                &format!("the cheapest Block that fits {address} is {slot}, at"),
                best.offering.fee.dollars,
            ));
        }
        if !unanswered.is_empty() {
            diagnostics.push(Diagnostic::warning(format!(
                "a cheaper Block for {address} may be on sale where it could not ask:{unanswered}"
            )));
        }
        let affordable =
            survey.on_sale.iter().filter(|found| found.offering.fee.dollars <= self.max_cost);
        let sooner =
            affordable.min_by_key(|found| found.offering.slot.starts).map(|found| &found.offering);
        let sooner = sooner.filter(|offering| offering.slot.starts < best.offering.slot.starts);
        reasons.push(Reason::CheapestBlock {
            of: survey.on_sale.len(),
            soonest: sooner.map(|Offering { slot, fee, .. }| (slot.starts, fee.dollars)),
        });
        Ok(Some(Order {
            seller: best.seller.clone(),
            name,
            offering: best.offering.clone(),
            hours: self.wish.hours,
        }))
    }
}

fn shown(order: &Order, is_extension: bool) -> BlockPurchase {
    let Offering { id, slot, fee } = &order.offering;
    BlockPurchase {
        name: order.name.to_string(),
        offering: id.clone(),
        extension: is_extension,
        provider: order.seller.provider.clone(),
        cloud: order.seller.cloud.clone(),
        slot: slot.clone(),
        fee: fee.dollars.into(),
        price: PriceSource::of_fee(fee),
    }
}
