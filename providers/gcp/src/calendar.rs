//! Future reservations in calendar mode, which are Google's counterpart of a Capacity Block.

use std::collections::BTreeMap;

use gpuform_api::block::{Block, BlockMarket, BlockQuery, Fee, Offering, Payment, Slot};
use gpuform_api::{Error, Fleet, Machine, Name, Progress, Purchase, Reserved, Result, Tags};
use gpuform_http::Pager;
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use rust_decimal::Decimal;
use serde_json::json;

use crate::read::{last_part, region_of};
use crate::storage::api::{Api, reply};
use crate::{Gcp, advice, operations};

/// The types that are sold this way, each with its list price in cents for an hour of one node.
/// Google states no fee, before a reservation is made or after.
const PRICES: [(&str, i64); 4] = [
    ("a3-highgpu-8g", 4160),
    ("a3-megagpu-8g", 4400),
    ("a3-ultragpu-8g", 5936),
    ("a4-highgpu-8g", 9022),
];
const PRICES_SOURCE: &str = "gcp-pricing-page";
const PRICES_DATE: &str = "2026-07-28";

/// Google wants 87 hours' notice. The rest is time to review a plan.
const LEAD: SignedDuration = SignedDuration::from_hours(96);
const HORIZON: SignedDuration = SignedDuration::from_hours(60 * 24);

reply! {
    struct Advice { recommendations: Vec<Recommendation> }
    struct Recommendation { recommendations_per_spec: BTreeMap<String, Recommended> }
    struct Recommended {
        recommendation_id: String,
        location: Option<String>,
        start_time: Option<Timestamp>,
        end_time: Option<Timestamp>,
    }
    struct Page {
        items: BTreeMap<String, InZone>,
        next_page_token: Option<String>,
        unreachables: Vec<String>,
    }
    struct InZone { future_reservations: Vec<FutureReservation> }
    struct FutureReservation {
        name: String,
        zone: String,
        time_window: Window,
        specific_sku_properties: Sku,
        status: Status,
    }
    struct Window { start_time: Option<Timestamp>, end_time: Option<Timestamp> }
    struct Sku { total_count: String, instance_properties: Properties }
    struct Properties { machine_type: String }
    struct Status { procurement_status: String }
    struct Operation { name: String }
}

fn fee(slot: &Slot) -> Option<Fee> {
    let (_, cents) = PRICES.iter().find(|(name, _)| *name == slot.instance_type)?;
    let node_minutes = Decimal::from(slot.nodes) * Decimal::from(slot.length().as_mins());
    Some(Fee {
        dollars: (Decimal::new(*cents, 2) * node_minutes / Decimal::from(60)).round_dp(2),
        source: PRICES_SOURCE.to_owned(),
        as_of: PRICES_DATE.to_owned(),
        estimate: true,
    })
}

fn offering(found: Recommended, query: &BlockQuery) -> Option<Offering> {
    let slot = Slot {
        region: query.region.clone(),
        zone: last_part(&found.location?).to_owned(),
        instance_type: query.instance_type.clone(),
        nodes: query.nodes,
        starts: found.start_time?,
        ends: found.end_time?,
    };
    Some(Offering { id: found.recommendation_id, fee: fee(&slot)?, slot })
}

fn block(found: FutureReservation, project: &str) -> Option<Block> {
    let zone = last_part(&found.zone);
    let sku = found.specific_sku_properties;
    let slot = Slot {
        region: region_of(zone).to_owned(),
        zone: zone.to_owned(),
        instance_type: sku.instance_properties.machine_type,
        nodes: sku.total_count.parse().ok()?,
        starts: found.time_window.start_time?,
        ends: found.time_window.end_time?,
    };
    let status = found.status.procurement_status;
    Some(Block {
        name: Name::of(&found.name)?,
        id: format!("projects/{project}/zones/{zone}/reservations/{}", found.name),
        fee: fee(&slot),
        slot,
        payment: match status.as_str() {
            "PENDING_APPROVAL" | "DRAFTING" | "" => Payment::Pending,
            "CANCELLED" | "DECLINED" | "FAILED" => Payment::Failed(status),
            _ => Payment::Accepted,
        },
    })
}

/// The next whole hour after `time`, so that asking again soon gives the same slot.
fn on_the_hour(time: Timestamp) -> Timestamp {
    Timestamp::from_second((time.as_second() / 3600 + 1) * 3600).unwrap_or(time)
}

#[async_trait::async_trait]
impl BlockMarket for Gcp {
    fn purchase_for(&self, machine: &Machine) -> Option<Purchase> {
        let is_sold = PRICES.iter().any(|(name, _)| *name == machine.instance_type);
        is_sold.then_some(Purchase::Reservation)
    }

    fn reserved(&self, id: &str) -> Reserved {
        Reserved { id: id.to_owned(), is_bound: true, ..Reserved::default() }
    }

    fn lists_by_region(&self) -> bool {
        false
    }

    async fn offerings(&self, query: &BlockQuery) -> Result<Vec<Offering>> {
        if !(24..=90 * 24).contains(&query.hours) || query.nodes > 80 {
            return Err(Error::invalid("Google sells up to 80 nodes, for 1 to 90 days"));
        }
        let now = Timestamp::now();
        let earliest = on_the_hour(now + LEAD).max(query.start_after.unwrap_or(now));
        let latest = (now + HORIZON).min(query.start_before.unwrap_or(Timestamp::MAX));
        if earliest > latest {
            return Err(Error::invalid("Google sells from 4 to 60 days ahead"));
        }
        let duration = format!("{}s", u64::from(query.hours) * 3600);
        let resources = json!({
            "instanceCount": query.nodes.to_string(),
            "machineType": query.instance_type,
        });
        let spec = json!({
            "deploymentType": "DENSE",
            "targetResources": { "specificSkuResources": resources },
            "timeRangeSpec": {
                "startTimeNotEarlierThan": earliest,
                "startTimeNotLaterThan": latest,
                "minDuration": duration,
                "maxDuration": duration,
            },
        });
        let body = json!({ "futureResourcesSpecs": { "only": spec } });
        let advice: Advice =
            advice::ask(self.clients().await?, &query.region, "calendarMode", body).await?;
        let all = advice.recommendations.into_iter().flat_map(|each| each.recommendations_per_spec);
        Ok(all.filter_map(|(_, found)| offering(found, query)).collect())
    }

    async fn blocks(&self, _: &str, fleet: &Fleet) -> Result<Vec<Block>> {
        let clients = self.clients().await?;
        let path = format!("projects/{}/aggregated/futureReservations", clients.project);
        let mut all = Vec::new();
        let mut pager = Pager::default();
        loop {
            let query = Vec::from_iter(pager.token().map(|token| ("pageToken", token)));
            let page = Api::Compute.call::<Page>(clients, (Method::GET, &path, &query), None).await;
            let page = page.map_err(|error| error.needing("compute.futureReservations.list"))?;
            let page = page.ok_or_else(|| Error::missing("list"))?;
            if let Some(zone) = page.unreachables.first() {
                return Err(Error::transient(format!("{zone} did not answer")));
            }
            for found in page.items.into_values().flat_map(|zone| zone.future_reservations) {
                if fleet.owns(&found.name) {
                    // Leaving out one that cannot be read would have it bought again.
                    let block = block(found, &clients.project);
                    all.push(block.ok_or_else(|| Error::missing("whole future reservation"))?);
                }
            }
            if !pager.advance(page.next_page_token.as_deref())? {
                return Ok(all);
            }
        }
    }

    /// A future reservation takes no labels, and is found by its name.
    async fn buy(&self, offering: &Offering, name: &Name, _: &Tags) -> Result<Progress> {
        let clients = self.clients().await?;
        let slot = &offering.slot;
        let body = json!({
            "name": name,
            "reservationName": name,
            "reservationMode": "CALENDAR",
            "planningStatus": "SUBMITTED",
            "deploymentType": "DENSE",
            "autoDeleteAutoCreatedReservations": true,
            "specificReservationRequired": true,
            "shareSettings": { "shareType": "LOCAL" },
            "specificSkuProperties": {
                "totalCount": slot.nodes.to_string(),
                "instanceProperties": { "machineType": slot.instance_type },
            },
            "timeWindow": { "startTime": slot.starts, "endTime": slot.ends },
        });
        let path = format!("projects/{}/zones/{}/futureReservations", clients.project, slot.zone);
        let reply = Api::Compute.call::<Operation>(clients, (Method::POST, &path, &[]), Some(body));
        let operation =
            reply.await.map_err(|error| error.needing("compute.futureReservations.create"))?;
        let name = operation.ok_or_else(|| Error::missing("operation"))?.name;
        Ok(operations::zonal(name, &slot.zone))
    }
}
