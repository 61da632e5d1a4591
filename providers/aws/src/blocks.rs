//! Capacity Blocks: what is on sale, what the fleet has bought, and buying.

use aws_sdk_ec2::Client;
use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{
    CapacityBlockExtension, CapacityBlockExtensionOffering, CapacityBlockExtensionStatus,
    CapacityBlockOffering, CapacityReservation, CapacityReservationInstancePlatform,
    CapacityReservationState, CapacityReservationType, ResourceType, Tag, TagSpecification,
};
use gpuform_api::block::{Block, BlockMarket, BlockQuery, Fee, Offering, Payment, Slot};
use gpuform_api::{
    Error, ErrorKind, Fleet, Machine, NAME_TAG, Name, Progress, Purchase, Reserved, Result, Tags,
};
use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;

use crate::Aws;
use crate::error::Classify;
use crate::read::{filter, tags_of};

/// EC2 does not say afterwards what a Block cost, so the purchase notes that in a tag.
const FEE_TAG: &str = "gpuform-fee";
const SIZE_TAG: &str = "aws:ec2capacityreservation:incrementalRequestedQuantity";
const FEE_SOURCE: &str = "aws-block-offering";

/// The one type that is sold by the rack or half rack, and not by the node.
const ULTRASERVER_NODE: &str = "p6e-gb200.36xlarge";
const ULTRASERVERS: [(&str, u32); 2] = [("u-p6e-gb200x36", 9), ("u-p6e-gb200x72", 18)];

pub fn time(time: Option<&DateTime>) -> Option<Timestamp> {
    Timestamp::from_second(time?.secs()).ok()
}

fn fee(dollars: Decimal, as_of: Timestamp) -> Fee {
    let as_of = as_of.strftime("%F").to_string();
    Fee { dollars, source: FEE_SOURCE.to_owned(), as_of, estimate: false }
}

/// None for a fee in another currency, which could not be held to `max_cost`.
fn dollars(amount: Option<&str>, currency: Option<&str>) -> Option<Decimal> {
    if currency.is_some_and(|code| code != "USD") {
        return None;
    }
    amount?.parse().ok()
}

fn check_duration(hours: u32) -> Result<i32> {
    let days = hours / 24;
    let is_sold = hours.is_multiple_of(24)
        && ((1..=14).contains(&days) || (days <= 182 && days > 0 && days.is_multiple_of(7)));
    if !is_sold {
        return Err(Error::invalid("AWS sells 1 to 14 whole days, or whole weeks up to 182 days"));
    }
    Ok(hours.cast_signed())
}

/// An offering names its zone as this account does, and everything else goes by a zone's id.
async fn zone_id(ec2: &Client, name: &str) -> Result<String> {
    let request = ec2.describe_availability_zones().all_availability_zones(true).zone_names(name);
    let zones = request.send().await.classify();
    let zones = zones.map_err(|error| error.needing("ec2:DescribeAvailabilityZones"))?;
    let id = zones.availability_zones().first().and_then(|zone| zone.zone_id.clone());
    id.ok_or_else(|| Error::missing("zone id"))
}

/// With its zone's name in place of the id.
fn offering(found: &CapacityBlockOffering, query: &BlockQuery) -> Option<Offering> {
    let ultraserver = ULTRASERVERS.iter().find(|(name, _)| found.ultraserver_type() == Some(name));
    let nodes = match ultraserver {
        Some((_, nodes)) => *nodes,
        None => found.instance_count()?.try_into().ok()?,
    };
    Some(Offering {
        id: found.capacity_block_offering_id.clone()?,
        slot: Slot {
            region: query.region.clone(),
            zone: found.availability_zone.clone()?,
            instance_type: found.instance_type().unwrap_or(&query.instance_type).to_owned(),
            nodes,
            starts: time(found.start_date())?,
            ends: time(found.end_date())?,
        },
        fee: fee(dollars(found.upfront_fee(), found.currency_code())?, Timestamp::now()),
    })
}

fn extension(found: &CapacityBlockExtensionOffering, block: &Block) -> Option<Offering> {
    Some(Offering {
        id: found.capacity_block_extension_offering_id.clone()?,
        slot: Slot {
            starts: time(found.capacity_block_extension_start_date())?,
            ends: time(found.capacity_block_extension_end_date())?,
            ..block.slot.clone()
        },
        fee: fee(dollars(found.upfront_fee(), found.currency_code())?, Timestamp::now()),
    })
}

/// EC2 counts no nodes in a Block before its start, and has the number in a tag of its own.
pub fn size(found: &CapacityReservation) -> u32 {
    let counted = found.total_instance_count().and_then(|count| u32::try_from(count).ok());
    let counted = counted.unwrap_or(0);
    if found.reservation_type() != Some(&CapacityReservationType::CapacityBlock) {
        return counted;
    }
    let tag = found.tags().iter().find(|tag| tag.key() == Some(SIZE_TAG));
    let bought = tag.and_then(|tag| tag.value()?.parse().ok());
    counted.max(bought.unwrap_or(0))
}

fn block(found: &CapacityReservation, region: &str, name: Name, tags: &Tags) -> Option<Block> {
    use CapacityReservationState::{Cancelled, Failed, PaymentFailed, PaymentPending};
    let starts = time(found.start_date())?;
    let paid = tags.get(FEE_TAG).and_then(|text| text.parse().ok());
    Some(Block {
        name,
        id: found.capacity_reservation_id.clone()?,
        slot: Slot {
            region: region.to_owned(),
            zone: found.availability_zone_id.clone()?,
            instance_type: found.instance_type.clone()?,
            nodes: size(found),
            starts,
            ends: time(found.end_date())?,
        },
        fee: paid.map(|dollars| fee(dollars, time(found.create_date()).unwrap_or(starts))),
        payment: match found.state() {
            Some(PaymentPending) => Payment::Pending,
            Some(state @ (PaymentFailed | Failed | Cancelled)) => {
                Payment::Failed(state.to_string())
            }
            _ => Payment::Accepted,
        },
    })
}

/// A reservation's own end moves only once its extension has been paid for.
fn add_extension(block: &mut Block, bought: &CapacityBlockExtension) {
    match bought.capacity_block_extension_status() {
        Some(CapacityBlockExtensionStatus::PaymentFailed) => return,
        Some(CapacityBlockExtensionStatus::PaymentPending) => block.payment = Payment::Pending,
        _ => {}
    }
    if let Some(ends) = time(bought.capacity_block_extension_end_date()) {
        block.slot.ends = block.slot.ends.max(ends);
    }
    match (&mut block.fee, dollars(bought.upfront_fee(), bought.currency_code())) {
        (Some(fee), Some(more)) => fee.dollars = fee.dollars.saturating_add(more),
        _ => block.fee = None,
    }
}

/// An offering that someone else has bought, or that has gone stale, is one that there is no room in.
fn purchase_error(error: Error, permission: &str) -> Error {
    if error.message.starts_with("InvalidCapacityBlock") {
        return Error { kind: ErrorKind::NoCapacity, ..error };
    }
    error.needing(permission)
}

#[async_trait::async_trait]
impl BlockMarket for Aws {
    fn purchase_for(&self, _: &Machine) -> Option<Purchase> {
        Some(Purchase::CapacityBlock)
    }

    fn reserved(&self, id: &str) -> Reserved {
        Reserved { id: id.to_owned(), ..Reserved::default() }
    }

    fn lists_by_region(&self) -> bool {
        true
    }

    async fn offerings(&self, query: &BlockQuery) -> Result<Vec<Offering>> {
        let ec2 = self.clients.ec2(&query.region).await;
        let hours = check_duration(query.hours)?;
        // EC2 takes the latest end, and a Block that starts today may run up to a day longer than asked.
        let longest = SignedDuration::from_hours(i64::from(hours) + 24);
        let latest_end = query.start_before.and_then(|start| start.checked_add(longest).ok());
        let as_sdk = |time: Timestamp| DateTime::from_secs(time.as_second());
        let earliest_start = query.start_after.filter(|start| *start > Timestamp::now());
        let mut request = ec2
            .describe_capacity_block_offerings()
            .capacity_duration_hours(hours)
            .set_start_date_range(earliest_start.map(as_sdk))
            .set_end_date_range(latest_end.map(as_sdk));
        if query.instance_type == ULTRASERVER_NODE {
            let fitting = ULTRASERVERS.iter().find(|(_, nodes)| *nodes >= query.nodes);
            let (name, _) = fitting.ok_or_else(|| Error::invalid("one rack holds 18 nodes"))?;
            request = request.ultraserver_type(*name).ultraserver_count(1);
        } else if query.nodes > 64 {
            return Err(Error::invalid("one Block holds at most 64 nodes"));
        } else {
            request = request
                .instance_type(&query.instance_type)
                .instance_count(query.nodes.cast_signed());
        }
        let found = request.into_paginator().items().send().try_collect().await.classify();
        let found = found.map_err(|error| error.needing("ec2:DescribeCapacityBlockOfferings"))?;
        let mut all: Vec<_> = found.iter().filter_map(|found| offering(found, query)).collect();
        for offering in &mut all {
            offering.slot.zone = zone_id(&ec2, &offering.slot.zone).await?;
        }
        Ok(all)
    }

    async fn blocks(&self, region: &str, fleet: &Fleet) -> Result<Vec<Block>> {
        let ec2 = self.clients.ec2(region).await;
        // This call is not documented to filter by tag.
        let request =
            ec2.describe_capacity_reservations().filters(filter("end-date-type", ["limited"]));
        let found = request.into_paginator().items().send().try_collect().await.classify();
        let found = found.map_err(|error| self.clients.with_known_regions(error, region));
        let mut all = Vec::new();
        for found in found.map_err(|error| error.needing("ec2:DescribeCapacityReservations"))? {
            let tags = tags_of(found.tags());
            let name = tags.get(NAME_TAG).filter(|name| fleet.owns(name));
            if let Some(name) = name.and_then(|name| Name::of(name)) {
                // Leaving out one that cannot be read would have it bought again.
                all.push(
                    block(&found, region, name, &tags)
                        .ok_or_else(|| Error::missing("whole reservation"))?,
                );
            }
        }
        for block in all.iter_mut().filter(|block| block.payment == Payment::Accepted) {
            let request =
                ec2.describe_capacity_block_extension_history().capacity_reservation_ids(&block.id);
            let history = request.into_paginator().items().send().try_collect().await.classify();
            let permission = "ec2:DescribeCapacityBlockExtensionHistory";
            for bought in history.map_err(|error| error.needing(permission))? {
                add_extension(block, &bought);
            }
        }
        Ok(all)
    }

    async fn buy(&self, offering: &Offering, _: &Name, tags: &Tags) -> Result<Progress> {
        let mut tags = tags.clone();
        tags.insert(FEE_TAG.to_owned(), offering.fee.dollars.to_string());
        let tags =
            tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let specification = TagSpecification::builder()
            .resource_type(ResourceType::CapacityReservation)
            .set_tags(Some(tags.collect()))
            .build();
        let ec2 = self.clients.ec2(&offering.slot.region).await;
        let request = ec2
            .purchase_capacity_block()
            .capacity_block_offering_id(&offering.id)
            .instance_platform(CapacityReservationInstancePlatform::LinuxUnix)
            .tag_specifications(specification);
        let reply = request.send().await.done();
        reply.map_err(|error| purchase_error(error, "ec2:PurchaseCapacityBlock"))
    }

    async fn extensions(&self, block: &Block, hours: u32) -> Result<Vec<Offering>> {
        let ec2 = self.clients.ec2(&block.slot.region).await;
        let request = ec2
            .describe_capacity_block_extension_offerings()
            .capacity_reservation_id(&block.id)
            .capacity_block_extension_duration_hours(check_duration(hours)?);
        let found = request.into_paginator().items().send().try_collect().await.classify();
        let permission = "ec2:DescribeCapacityBlockExtensionOfferings";
        let found = found.map_err(|error| error.needing(permission))?;
        Ok(found.iter().filter_map(|found| extension(found, block)).collect())
    }

    async fn extend(&self, block: &Block, offering: &Offering) -> Result<Progress> {
        let ec2 = self.clients.ec2(&block.slot.region).await;
        let request = ec2
            .purchase_capacity_block_extension()
            .capacity_reservation_id(&block.id)
            .capacity_block_extension_offering_id(&offering.id);
        let reply = request.send().await.done();
        reply.map_err(|error| purchase_error(error, "ec2:PurchaseCapacityBlockExtension"))
    }
}
