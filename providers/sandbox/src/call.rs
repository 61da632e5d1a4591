//! One call to one cloud, and what every cloud's module is handed to answer it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use axum::http::{HeaderMap, Method};
use serde_json::Value;

use crate::machines::{self, Machine};
use crate::reservation::Reservation;
use crate::scenario::{Effect, Scenario, Shortage, Target};
use crate::world::{Item, Node, World};

/// The one secret, token or key that is accepted.
pub const SECRET: &str = "sandbox-credential";

/// The content type of a reply whose status goes into gRPC's headers, and is 200 on the wire.
pub const GRPC: &str = "application/grpc";

pub struct Request {
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// The query with every value of a name that is given more than once.
    pub repeated: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The sandbox's own URL, for replies that name where to go next.
    pub base: String,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn query(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub fn segments(&self) -> Vec<&str> {
        self.path.split('/').filter(|segment| !segment.is_empty()).collect()
    }

    /// An empty object if the body is anything else, which then lacks whatever is required.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .ok()
            .filter(Value::is_object)
            .unwrap_or_else(|| serde_json::json!({}))
    }

    pub fn has_bearer_token(&self) -> bool {
        self.header("authorization").strip_prefix("Bearer ") == Some(SECRET)
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: vec![("content-type", content_type.to_owned())], body: body.into() }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    pub fn header(mut self, name: &'static str, value: String) -> Self {
        self.headers.push((name, value));
        self
    }
}

/// A refusal, which each cloud writes in its own way.
pub struct Refusal {
    pub status: u16,
    pub code: String,
    pub message: String,
}

pub type Answer<T = Reply> = Result<T, Refusal>;

pub fn refuse(status: u16, code: &str, message: impl Into<String>) -> Refusal {
    Refusal { status, code: code.to_owned(), message: message.into() }
}

/// Refuses with a 400 unless `holds`.
pub fn require(holds: bool, code: &str, message: impl Into<String>) -> Answer<()> {
    if holds { Ok(()) } else { Err(refuse(400, code, message)) }
}

/// What a call is, worked out before it is answered.
pub struct Identity {
    pub target: Target,
    pub account: String,
    pub mutating: bool,
}

pub struct Call<'a> {
    pub request: &'a Request,
    pub target: &'a Target,
    pub account: &'a str,
    pub scenario: &'a Scenario,
    /// Those of the scenario, and the Blocks that this account has bought.
    pub reservations: &'a [Reservation],
    /// The fault that strikes this call, where it is the cloud's own module that acts it out.
    pub effect: Option<Effect>,
    pub world: &'a mut World,
    /// Why a launch got fewer nodes than it asked for. It goes into the log of requests.
    pub shortage: Option<Shortage>,
}

/// A quota that no rule limits.
const AMPLE: u64 = 10_000_000;

impl<'a> Call<'a> {
    /// A new item where this call was made.
    pub fn item(&self, kind: &str, id: &str, body: Value) -> Item {
        let (cloud, region) = (self.target.cloud, self.target.region.clone());
        Item {
            cloud,
            account: self.account.to_owned(),
            kind: kind.to_owned(),
            id: id.to_owned(),
            region,
            body,
            ..Item::default()
        }
    }

    pub fn node(
        &self,
        machine: &Machine,
        subnet: &str,
        private_ip: Ipv4Addr,
        reservation: Option<&Reservation>,
    ) -> Node {
        Node {
            instance_type: machine.name.to_owned(),
            accelerators: machine.accelerators,
            subnet: subnet.to_owned(),
            private_ip,
            failed: false,
            stopped: false,
            purchase: self.target.purchase.clone().unwrap_or_default(),
            reservation: reservation.map(|found| found.id.clone()),
            guest: Default::default(),
        }
    }

    pub fn reservation(&self, id: &str) -> Option<&'a Reservation> {
        self.reservations.iter().find(|found| found.cloud == self.target.cloud && found.id == id)
    }

    /// How many nodes a launch of `least` to `most` gets.
    pub fn admit(
        &mut self,
        machine: &Machine,
        reservation: Option<&Reservation>,
        least: usize,
        most: usize,
    ) -> Result<usize, Shortage> {
        let admitted = self.nodes_to_be_had(machine, reservation, least, most);
        self.shortage = match admitted {
            Ok(count) if count < most => Some(Shortage::Capacity),
            Ok(_) => None,
            Err(shortage) => Some(shortage),
        };
        admitted
    }

    /// A reservation is its own capacity and quota.
    fn nodes_to_be_had(
        &self,
        machine: &Machine,
        reservation: Option<&Reservation>,
        least: usize,
        most: usize,
    ) -> Result<usize, Shortage> {
        if let Some(found) = reservation.filter(|_| !self.world.is_down(self.target)) {
            return Some(found.free(self.world).min(most))
                .filter(|count| *count >= least)
                .ok_or(Shortage::Capacity);
        }
        let count = self.scenario.room(self.world, self.target).clamp(least, most);
        self.scenario.admit(self.world, self.target, count, machine.accelerators).map(|()| count)
    }

    /// The limit and usage of a quota that counts `size` for each node of these types. A rule gives
    /// accelerators, which are taken to be those of the type that has most `size` for each.
    pub fn quota(
        &self,
        region: Option<&str>,
        purchase: &str,
        types: &[&Machine],
        size: fn(&Machine) -> u32,
    ) -> (u64, u64) {
        let region = region.map(str::to_owned);
        let ways =
            if purchase == "spot" { ["spot", "flex_start"] } else { ["on_demand", "reservation"] };
        let here = self
            .world
            .live()
            .filter(|item| self.owns(item, "node") && item.region == region && !item.is_deleting());
        let nodes = here
            .filter_map(|item| item.node.as_ref())
            .filter(|node| !node.failed && ways.contains(&&*node.purchase));
        let used = nodes
            .filter_map(|node| types.iter().find(|machine| machine.name == node.instance_type))
            .map(|machine| u64::from(size(machine)))
            .sum();
        let left = types.iter().filter_map(|machine| {
            let target = Target {
                cloud: self.target.cloud,
                region: region.clone(),
                instance_type: Some(machine.name.to_owned()),
                purchase: Some(purchase.to_owned()),
                ..Target::default()
            };
            let left = self.scenario.quota_left(self.world, &target)?;
            Some(left.min(AMPLE) * u64::from(size(machine)) / u64::from(machine.accelerators))
        });
        (left.max().map_or(AMPLE, |left| left + used), used)
    }

    /// Whether a service, a resource provider or a region that has to be turned on has not been.
    pub fn is_off(&self, name: &str) -> bool {
        self.scenario.fresh_account
            && self.world.enabled_at(self.account, name).is_none_or(|at| at > self.world.now)
    }

    /// A quota of something other than GPUs, which is `default` in a new account.
    pub fn limit(&self, default: u64) -> u64 {
        if self.scenario.fresh_account { default } else { AMPLE }
    }

    /// This account's items of one kind, in the region of the call.
    pub fn here<'c>(&'c self, kind: &'c str) -> impl Iterator<Item = &'c Item> {
        self.world
            .of_kind(kind)
            .filter(move |item| self.owns(item, kind) && item.region == self.target.region)
    }

    /// What this account is offered, in one region or in all.
    pub fn offers(&self, region: Option<&str>) -> Vec<machines::Offer> {
        let cloud = self.target.cloud;
        let is_offered = |offer: &machines::Offer| {
            self.scenario.offers(&Target {
                cloud,
                region: Some(offer.region.to_owned()),
                zone: offer.zone.map(str::to_owned),
                instance_type: Some(offer.instance_type.to_owned()),
                ..Target::default()
            })
        };
        machines::offers(cloud.name(), region).into_iter().filter(is_offered).collect()
    }

    /// The type that this call launches, if the account is offered it there.
    pub fn offered(&self, instance_type: &str, zone: Option<&str>) -> Option<&'static Machine> {
        let region = self.target.region.as_deref()?;
        machines::offered(self.target.cloud.name(), instance_type, region, zone)
            .filter(|_| self.scenario.offers(self.target))
    }

    pub fn owns(&self, item: &Item, kind: &str) -> bool {
        item.kind == kind && item.cloud == self.target.cloud && item.account == self.account
    }
}

/// One cloud's protocol.
pub struct Protocol {
    pub identify: fn(&Request, &World) -> Identity,
    pub answer: fn(&mut Call) -> Answer,
    pub write_refusal: fn(&Request, Refusal) -> Reply,
    /// The status and code of a throttle, a server error and a denial.
    pub faults: [(u16, &'static str); 3],
}

/// A page of a list, and the token of the next. The first is short, so that every client has to page.
/// A token is the serial of an item, so a deletion between pages makes none be missed.
pub fn page<'a>(items: &[&'a Item], token: &str) -> (Vec<&'a Item>, Option<String>) {
    let (from, size) = token.parse().map_or((0, 3), |serial: u64| (serial, 500));
    let mut rest = items.iter().copied().filter(|item| item.serial >= from);
    (rest.by_ref().take(size).collect(), rest.next().map(|next| next.serial.to_string()))
}
