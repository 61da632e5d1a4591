//! The `capacity_block` kind. A Block is no object: it is bought once, is never deleted, and is found
//! again by the name that its purchase gave it.

mod apply;
mod decide;
pub mod market;

use std::collections::BTreeMap;

use gpuform_lang::config::RawArguments;
use gpuform_lang::diagnostic::{Diagnostic, Diagnostics, Result};
use gpuform_lang::eval::Value;
use rust_decimal::Decimal;

use crate::apply::kind::ApplySteps;
use crate::catalog::{Catalog, Feature};
use crate::kinds::exports::{ExportSource, text_or_unknown};
use crate::kinds::{FoundResource, GenerationStatus, ImportRequest, Kind, cannot_be_imported};
use crate::plan::context::{Decision, LateValues, PlanContext, Subject};
use crate::plan::explanation::Drift;
use crate::plan::features::Features;
use crate::plan::observations::Observations;
use crate::plan::{Action, Inputs, Plan, Resource};
use crate::resource::{Arguments, CapacityBlock};
use crate::state::{BlockRecord, ExpectedBlock, Record, RecordBody};
use crate::text::{date, dollars};

pub struct Blocks;

impl<'a> Kind<'a> for Blocks {
    fn late_values(
        &self,
        raw: &mut RawArguments,
        catalog: &Catalog,
        diagnostics: &mut Diagnostics,
    ) -> Option<LateValues> {
        CapacityBlock::decode(raw, catalog, diagnostics).map(|_| LateValues::default())
    }

    fn exports(&self, source: &ExportSource) -> Vec<(&'static str, Value)> {
        let block = source.body.and_then(RecordBody::block).and_then(BlockRecord::expected);
        let known = |export: fn(&ExpectedBlock) -> Value| {
            block.as_ref().map_or_else(Value::unknown, export)
        };
        vec![
            ("address", source.address.to_string().into()),
            ("id", text_or_unknown(block.as_ref().and_then(|block| block.id))),
            ("cloud", known(|block| block.seller.cloud.as_str().into())),
            ("region", known(|block| block.slot.region.as_str().into())),
            ("zone", known(|block| block.slot.zone.as_str().into())),
            ("instance_type", known(|block| block.slot.instance_type.as_str().into())),
            ("nodes", known(|block| Decimal::from(block.slot.nodes).into())),
            ("starts_at", known(|block| block.slot.starts.to_string().into())),
            ("ends_at", known(|block| block.slot.ends.to_string().into())),
            ("fee", known(|block| block.fee.as_ref().map(|fee| fee.dollars).into())),
        ]
    }

    fn leave_out(&self, context: &mut PlanContext<'a>, record: &Record) {
        if let Some(block) = record.body.block() {
            context.observations.blocks.note(
                context.inputs,
                &record.address,
                &block.without_order(),
            );
        }
    }

    fn decide(
        &mut self,
        context: &mut PlanContext<'a>,
        subject: &mut Subject<'a>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Option<Decision>> {
        let raw = &mut subject.instance.raw;
        let Some(wanted) = CapacityBlock::decode(raw, context.inputs.catalog, diagnostics) else {
            return Ok(None);
        };
        let decision = decide::decide(context, subject, &wanted, diagnostics);
        let decided = decision.as_ref().ok().and_then(|decision| decision.body.block());
        let nothing = BlockRecord::default();
        let address = &subject.instance.address;
        context.observations.blocks.note(context.inputs, address, decided.unwrap_or(&nothing));
        decision.map(Some)
    }

    fn import(
        &self,
        _: &mut PlanContext<'a>,
        _: ImportRequest,
        _: &mut Diagnostics,
    ) -> Result<Option<Record>> {
        Err(cannot_be_imported().help(
            "to use a Block that was bought elsewhere, list its id in a pool's `reservations`",
        ))
    }

    /// The next plan adopts a Block that state lacks.
    fn recover(&self, _: &mut PlanContext<'a>, found: &FoundResource) -> Result<Option<Record>> {
        Ok(found.recorded.cloned())
    }

    fn looks_like(&self, _: &Observations, _: &str) -> bool {
        false
    }

    /// No cloud takes a Block back, so one that is to go is only forgotten.
    fn review(&self, context: &mut PlanContext<'a>, diagnostics: &mut Diagnostics) {
        let now = context.inputs.now;
        for resource in &mut context.resources {
            let Some(prior) = &resource.prior else { continue };
            let Some(old) = prior.body.block() else { continue };
            if resource.action == Action::Delete
                && resource.desired.is_none()
                && !prior.prevent_destroy
            {
                resource.action = Action::Forget;
            }
            let is_replaced = resource
                .desired
                .as_ref()
                .is_some_and(|desired| self.is_replacement(&prior.body, &desired.record.body));
            // A resource whose plan has failed looks like one that has been removed.
            if (resource.action == Action::Forget || is_replaced) && diagnostics.error_count() == 0
            {
                for warning in still_paid_for(resource, old, now) {
                    diagnostics.push(warning);
                }
            }
        }
        warn_of_strays(context, diagnostics);
        warn_of_shared_offerings(context, diagnostics);
    }

    fn is_replacement(&self, old: &RecordBody, new: &RecordBody) -> bool {
        let was_held = old.block().is_some_and(|old| old.held.is_some());
        was_held && new.block().is_some_and(|new| new.order.is_some() && !new.is_being_extended())
    }

    fn may_delete_unrecorded(&self, _: GenerationStatus) -> bool {
        false
    }

    fn trouble(&self, _: &Record, _: &Observations) -> Option<Drift> {
        None
    }

    fn note_features(&self, _: Inputs, record: &Record, features: &mut Features) {
        if let Some(block) = record.body.block().and_then(BlockRecord::expected) {
            features.add(&block.seller.provider, [Feature::Block]);
        }
    }

    fn apply_steps(&self, _: &Plan) -> Box<dyn ApplySteps> {
        Box::new(apply::BlockSteps)
    }
}

fn still_paid_for(resource: &Resource, old: &BlockRecord, now: jiff::Timestamp) -> Vec<Diagnostic> {
    let address = &resource.address;
    let mut all = Vec::new();
    if let Some(held) = old.paid().filter(|held| held.block.slot.ends > now) {
        let block = &held.block;
        let fee = block.fee.as_ref().map(|fee| format!(", at {}", dollars(fee.dollars)));
        let summary = format!(
            "{address} lets go of {}, which is still paid for: {}{}",
            block.id,
            market::describe(&held.seller.cloud, &block.slot),
            fee.unwrap_or_default(),
        );
        all.push(
            Diagnostic::warning(summary)
                .help("a pool can still use it, by its id in `reservations`"),
        );
    }
    if let Some(order) = &old.order {
        let slot = market::describe(&order.seller.cloud, &order.offering.slot);
        let summary = format!("an interrupted apply of {address} may have bought {slot}");
        all.push(
            Diagnostic::warning(summary).help(format!("its cloud would list it as {}", order.name)),
        );
    }
    all
}

/// A cloud does not say how many times an offering can be bought.
fn warn_of_shared_offerings(context: &PlanContext, diagnostics: &mut Diagnostics) {
    let mut buyers = BTreeMap::new();
    for resource in &context.resources {
        let desired = resource.desired.as_ref();
        let Some(purchase) = desired.and_then(|desired| desired.review.purchase.as_ref()) else {
            continue;
        };
        if let Some(first) = buyers.insert(&purchase.offering, &resource.address) {
            let summary = format!(
                "{first} and {} rely on the same offering, so only one of them may get it",
                resource.address
            );
            let help = "for GPUs that are needed together, buy one larger Block";
            diagnostics.push(Diagnostic::warning(summary).help(help));
        }
    }
}

/// Names the fleet's Blocks that no resource has, if a search has come across any.
fn warn_of_strays(context: &PlanContext, diagnostics: &mut Diagnostics) {
    for block in context.observations.facts.listed_blocks() {
        let has_it = |resource: &Resource| {
            let desired = resource.desired.iter().map(|desired| &desired.record);
            let mut records =
                desired.chain(&resource.prior).filter_map(|record| record.body.block());
            records.any(|record| record.held.as_ref().is_some_and(|held| held.block.id == block.id))
        };
        let is_live = block.slot.ends > context.inputs.now && !market::has_failed(block);
        let buys = |resource: &Resource| {
            resource.desired.as_ref().is_some_and(|desired| desired.review.purchase.is_some())
        };
        if is_live && !context.resources.iter().any(has_it) && context.resources.iter().any(buys) {
            let summary = format!(
                "this project has already paid for {}, which ends at {}, and no capacity_block has it",
                block.id,
                date(block.slot.ends),
            );
            let help = "if its resource was renamed, add a `moved` block, and it is adopted";
            diagnostics.push(Diagnostic::warning(summary).help(help));
        }
    }
}
