//! Takes a request, finds its cloud, and puts the scenario's faults around the answer.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderName, Method, Uri};
use axum::response::Response;
use axum::serve::ListenerExt;
use http_body_util::BodyExt;
use url::Url;

use crate::call::{Call, GRPC, Identity, Protocol, Reply, Request, refuse};
use crate::control::{Controls, Logged};
use crate::items::Key;
use crate::scenario::{Effect, Scenario, Target};
use crate::traffic::Exchange;
use crate::world::World;
use crate::{control, gcp, routes};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the sandbox listens on loopback only, and {0} is not")]
    NotLoopback(SocketAddr),
    #[error("the sandbox cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot read the sandbox's world in {}: {why}; \
             delete the file to start afresh", path.display())]
    World { path: PathBuf, why: io::Error },
    #[error("the scenario is not valid: {0}")]
    Scenario(String),
}

/// Just before a call takes effect, or just after.
pub struct Moment<'a> {
    pub operation: &'a str,
    pub mutating: bool,
    /// The status of the reply, once the call has taken effect.
    pub status: Option<u16>,
}

/// Says whether the caller is still connected at this moment.
type Gate = Box<dyn FnMut(&Moment) -> bool + Send>;

/// Shown the sandbox just before each call that changes something, and just after.
type Watcher = Box<dyn FnMut(&Sandbox) + Send>;

pub struct Sandbox {
    pub(crate) world: World,
    pub(crate) scenario: Scenario,
    pub(crate) random: fastrand::Rng,
    pub(crate) requests: Vec<Logged>,
    file: Option<PathBuf>,
    watcher: Option<Watcher>,
    gate: Option<Gate>,
    recorder: Option<fn(&Exchange)>,
}

impl Sandbox {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            world: World::default(),
            random: fastrand::Rng::with_seed(scenario.seed),
            scenario,
            requests: Vec::new(),
            file: None,
            watcher: None,
            gate: None,
            recorder: None,
        }
    }

    /// A sandbox whose world is saved after each change, so that it outlives a crash as a cloud does.
    pub fn kept_in(path: &Path) -> Result<Self, Error> {
        let world = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(World::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let world = world.map_err(|why| Error::World { path: path.to_owned(), why })?;
        Ok(Self { world, file: Some(path.to_owned()), ..Self::new(Scenario::default()) })
    }

    /// How far its clock has been moved on.
    pub fn clock_offset(&self) -> jiff::SignedDuration {
        jiff::SignedDuration::from_secs(self.world.clock_offset.into())
    }

    pub fn watched(self, watcher: impl FnMut(&Self) + Send + 'static) -> Self {
        Self { watcher: Some(Box::new(watcher)), ..self }
    }

    /// The gate is asked twice about each call to a cloud. If it says no before the call, the call
    /// has no effect and is not logged. If it says no after the call, only the reply is lost.
    pub fn gated(self, gate: impl FnMut(&Moment) -> bool + Send + 'static) -> Self {
        Self { gate: Some(Box::new(gate)), ..self }
    }

    fn lets_through(&mut self, moment: &Moment) -> bool {
        self.gate.as_mut().is_none_or(|gate| gate(moment))
    }

    /// The recorder is shown each call to a cloud, and its reply.
    pub fn recorded(self, recorder: fn(&Exchange)) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    fn show_watcher(&mut self) {
        if let Some(mut watcher) = self.watcher.take() {
            watcher(self);
            self.watcher = Some(watcher);
        }
    }

    /// The clouds as they are at this instant, with no log.
    pub fn fork(&self) -> Self {
        Self { world: self.world.clone(), ..Self::new(self.scenario.clone()) }
    }

    /// Whatever was under way, or not yet listed, at the last call stays so for this long from now.
    pub fn resume(mut self, delay: Duration) -> Self {
        self.world.postpone(delay.as_millis() as u64);
        self
    }

    /// Returns the URL once it is listening. It serves for as long as the runtime lives.
    pub async fn serve(self, address: SocketAddr) -> Result<Url, Error> {
        self.scenario.check().map_err(Error::Scenario)?;
        if !address.ip().is_loopback() {
            return Err(Error::NotLoopback(address));
        }
        let failure = |error| Error::Listen(address, error);
        let listener = tokio::net::TcpListener::bind(address).await.map_err(failure)?;
        let base = format!("http://{}", listener.local_addr().map_err(failure)?);
        let url = base.parse().map_err(|error| failure(io::Error::other(error)))?;
        let sandbox = Arc::new(Mutex::new(self));
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let repeated: Vec<_> =
                url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
                    .into_owned()
                    .collect();
            let mut request = Request {
                method,
                path: uri.path().to_owned(),
                query: repeated.iter().cloned().collect(),
                repeated,
                headers,
                body: body.into(),
                base,
            };
            let (reply, latency) =
                sandbox.lock().unwrap_or_else(PoisonError::into_inner).handle(&mut request);
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            response(reply)
        };
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        Ok(url)
    }

    /// There is no reply if it is to be lost.
    fn handle(&mut self, request: &mut Request) -> (Option<Reply>, Duration) {
        self.world.advance();
        crate::block::end_nodes(&mut self.world, self.scenario.reservations());
        crate::hyperbolic::end_broken_rentals(&mut self.world);
        crate::aws::eks::joining::admit_nodes(&mut self.world, &self.scenario);
        if gcp::serve_queue(&mut self.world, &self.scenario, request) {
            // The next change reports it, if the world cannot be saved.
            let _ = self.save();
        }
        if crate::azure::aks::catch_up(&mut self.world, &self.scenario, request) {
            let _ = self.save();
        }
        if gcp::gke::instance_group::keep_trying(&mut self.world, &self.scenario, request) {
            let _ = self.save();
        }
        if request.segments().first() == Some(&"sandbox") {
            return (Some(self.control(request)), Duration::ZERO);
        }
        let Some(protocol) = routes::find(request) else {
            let hint = serde_json::json!({ "error": "try /sandbox/objects" });
            return (Some(Reply::json(404, &hint)), Duration::ZERO);
        };
        let mut latency = self.scenario.latency_ms;
        let reply = self.call(protocol, request, &mut latency);
        (reply, Duration::from_millis(latency))
    }

    fn control(&mut self, request: &Request) -> Reply {
        let Self { world, scenario, random, requests, .. } = self;
        let reply = control::answer(Controls { world, scenario, random, requests }, request);
        // Only an event changes the world.
        if request.method == Method::POST
            && reply.status == 200
            && let Err(error) = self.save()
        {
            return Reply::json(500, &serde_json::json!({ "error": error.to_string() }));
        }
        reply
    }

    /// Adds to `latency` the milliseconds of a change that is over when its reply comes.
    fn call(&mut self, protocol: &Protocol, request: &Request, latency: &mut u64) -> Option<Reply> {
        let Identity { target, account, mutating } = (protocol.identify)(request, &self.world);
        let before = Moment { operation: &target.operation, mutating, status: None };
        if !self.lets_through(&before) {
            return None;
        }
        if mutating {
            self.show_watcher();
        }
        let (effect, counter) =
            (self.scenario.fault(&target, &mut self.random), self.world.counter);
        let fault = |index: usize, message: &str| {
            Err(refuse(protocol.faults[index].0, protocol.faults[index].1, message))
        };
        let mut shortage = None;
        let under_way = self.scenario.has_durations().then(|| self.world.under_way());
        let mut reservations = self.scenario.reservations().to_vec();
        let bought = self.world.of_kind(crate::block::KIND).filter(|item| item.account == account);
        reservations.extend(bought.filter_map(crate::block::reservation));
        let mut answer = match effect {
            _ if self.world.is_silent(&target) => fault(1, "this place is down"),
            Some(Effect::Throttle) => fault(0, "the scenario throttles this call"),
            Some(Effect::Error) => fault(1, "the scenario fails this call"),
            Some(Effect::Deny) => fault(2, "the scenario denies this call"),
            _ => {
                let mut call = Call {
                    request,
                    target: &target,
                    account: &account,
                    scenario: &self.scenario,
                    reservations: &reservations,
                    effect,
                    world: &mut self.world,
                    shortage: None,
                };
                let answer = (protocol.answer)(&mut call);
                shortage = call.shortage;
                answer
            }
        };
        if mutating {
            self.strike_new_nodes(&target, counter);
            if let Some(before) = under_way
                && let Some(takes) = self.scenario.duration(&target, shortage.is_some())
                && !self.world.stretch(&before, counter, takes)
            {
                *latency += takes;
            }
        }
        if effect == Some(Effect::StaleRead) {
            self.world.hide_since(counter);
        }
        if mutating && let Err(error) = self.save() {
            answer = fault(2, &format!("the sandbox cannot save its world: {error}"));
        }
        if mutating {
            self.show_watcher();
        }
        let reply = answer.unwrap_or_else(|refusal| (protocol.write_refusal)(request, refusal));
        if let Some(record) = self.recorder {
            record(&Exchange::new(&target, request, &reply));
        }
        let is_connected = self.lets_through(&Moment { status: Some(reply.status), ..before });
        self.requests.push(Logged {
            cloud: target.cloud,
            operation: target.operation,
            mutating,
            status: reply.status,
            at_ms: self.world.now,
            accelerators: self.world.accelerators(),
            shortage,
        });
        (is_connected && effect != Some(Effect::DropReply)).then_some(reply)
    }

    /// Gives the nodes that were made after `counter` any fault that the scenario has for them.
    fn strike_new_nodes(&mut self, target: &Target, counter: u64) {
        let mut ids = Vec::new();
        for serial in counter + 1..=self.world.counter {
            ids.extend(self.world.with(&Key::NodeSerial(serial)).map(|node| node.id.clone()));
        }
        if !ids.is_empty()
            && let Some(fault) = self.scenario.guest_fault(target, &mut self.random)
        {
            for id in ids {
                crate::guest::edit(&mut self.world, &id, |guest| guest.fault = Some(fault));
            }
        }
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&self.world)?)?;
        Ok(file.persist(path).map(drop)?)
    }
}

fn response(reply: Option<Reply>) -> Response {
    let Some(Reply { status, headers, body }) = reply else {
        // A body that fails makes the server hang up.
        return Response::new(Body::from_stream(futures::stream::iter([Err::<Bytes, _>(
            io::Error::other("dropped"),
        )])));
    };
    let is_grpc = headers.iter().any(|(_, value)| value == GRPC);
    let mut builder = Response::builder().status(if is_grpc { 200 } else { status });
    for (name, value) in headers {
        builder = builder.header(name, value);
    }
    let mut body = Body::from(body);
    if is_grpc && status == 200 {
        let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
        body = Body::new(body.with_trailers(async { Some(Ok(trailers)) }));
    }
    builder.body(body).unwrap_or_default()
}
