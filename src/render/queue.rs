//! How long a pool has waited for its GPUs, and what each place last said.

use gpuform_api::Purchase;
use gpuform_core::kinds::pool::health::PoolHealth;
use gpuform_core::state::{AnswerKind, QueuedPlace};
use gpuform_core::text::{count, date, rough_duration, table};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
pub struct QueueRow {
    /// When every place first refused.
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub waited_seconds: u64,
    /// Whether `reconcile` tries its places. Otherwise only an apply with `wait_for_capacity` does.
    pub reconciled: bool,
    /// In the order that the plan listed them.
    pub places: Vec<PlaceRow>,
}

#[derive(Serialize, JsonSchema)]
pub struct PlaceRow {
    pub cloud: String,
    pub region: String,
    pub zone: Option<String>,
    pub instance_type: String,
    pub purchase: Purchase,
    /// Null if the place has not been asked.
    pub answer: Option<AnswerKind>,
    /// The answer in the cloud's own words.
    pub message: Option<String>,
}

impl PlaceRow {
    fn of(QueuedPlace { group, answer, .. }: &QueuedPlace) -> Self {
        Self {
            cloud: group.location.cloud.clone(),
            region: group.location.network.region.clone(),
            zone: group.zone.clone(),
            instance_type: group.machine.instance_type.clone(),
            purchase: group.purchase,
            answer: answer.as_ref().map(|answer| answer.kind),
            message: answer.as_ref().map(|answer| answer.text.clone()),
        }
    }

    fn cells(&self) -> [String; 4] {
        let zone = self.zone.as_ref().map(|zone| format!(" {zone}")).unwrap_or_default();
        [
            format!("  {} {}{zone}", self.cloud, self.region),
            self.instance_type.clone(),
            format!("({})", self.purchase),
            self.message.clone().unwrap_or_else(|| "not asked yet".to_owned()),
        ]
    }
}

impl QueueRow {
    /// None unless the pool is waiting. One that has expired waits for nothing.
    pub fn of(pool: &PoolHealth, now: Timestamp) -> Option<Self> {
        if pool.record.has_expired(now) {
            return None;
        }
        let queue = pool.record.body.queue()?;
        Some(Self {
            since: queue.since,
            waited_seconds: now.duration_since(queue.since).as_secs().max(0).unsigned_abs(),
            reconciled: queue.is_handed_over,
            places: queue.places.iter().map(PlaceRow::of).collect(),
        })
    }

    pub fn summary(&self) -> String {
        format!(
            "it has waited {} for {}, since {}{}",
            rough_duration(self.waited_seconds),
            count(self.places.len(), "place"),
            date(self.since),
            if self.reconciled { "" } else { "; only an apply tries them" },
        )
    }

    pub fn answers(&self) -> Vec<String> {
        let rows: Vec<_> = self.places.iter().map(PlaceRow::cells).collect();
        table(&rows, &[])
    }
}
