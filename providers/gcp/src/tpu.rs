//! Node groups of TPU slices, through the Cloud TPU API. One node is a whole slice, and has the
//! addresses of its first host.

use std::collections::BTreeMap;

use futures::future::join_all;
use google_cloud_gax::error::rpc::Code;
use google_cloud_longrunning::model::Operation;
use google_cloud_tpu_v2::model::node::State;
use google_cloud_tpu_v2::model::{self as sdk};
use gpuform_api::{
    Error, ErrorKind, Handle, Launch, Name, Node, NodeStatus, Object, Observed, Progress, Result,
    Tags,
};
use gpuform_http::Pager;

use crate::clients::Clients;
use crate::error::{classify, is_not_found};
use crate::instances::{free_names, names_of};
use crate::operations::{Calls, Waiting};
use crate::read::{Reader, last_part, region_of};
use crate::spec::{Slices, Spec};
use crate::startup::metadata;

/// Before the API's name for a slice, in the catalog's.
const PREFIX: &str = "tpu-";

/// Capacity, quota and the rate of calls all run out with one code.
fn sort(code: Code, message: &str) -> Option<ErrorKind> {
    let message = message.to_lowercase();
    Some(match code {
        Code::ResourceExhausted if message.contains("per minute") => ErrorKind::Throttled,
        Code::ResourceExhausted if message.contains("quota") => ErrorKind::NoQuota,
        Code::ResourceExhausted => ErrorKind::NoCapacity,
        Code::InvalidArgument if message.contains("preempted") => ErrorKind::NoCapacity,
        Code::FailedPrecondition if message.contains("capacity") => ErrorKind::NoCapacity,
        Code::Internal | Code::Unavailable | Code::Aborted | Code::DeadlineExceeded => {
            ErrorKind::Transient
        }
        Code::NotFound | Code::InvalidArgument | Code::PermissionDenied
            if message.contains("accelerator type") =>
        {
            ErrorKind::NotOffered
        }
        _ => return None,
    })
}

fn refusal(error: google_cloud_gax::error::Error) -> Error {
    let kind = error.status().and_then(|status| sort(status.code, &status.message));
    let error = crate::error::refusal(error);
    Error { kind: kind.unwrap_or(error.kind), ..error }
}

impl Calls {
    fn add(&mut self, operation: Operation) {
        if let Some(status) = operation.error() {
            let kind = sort(status.code.into(), &status.message).unwrap_or(ErrorKind::Invalid);
            self.failure.get_or_insert(Error::new(kind, &status.message));
        }
        self.running.extend((!operation.done).then_some(operation.name));
    }

    fn started(
        replies: impl IntoIterator<Item = google_cloud_gax::Result<Operation>>,
    ) -> Result<Progress> {
        let mut calls = Self::default();
        for reply in replies {
            match reply.map_err(refusal) {
                Ok(operation) => calls.add(operation),
                // A call with no known outcome must not be hidden by one that was refused.
                Err(error) if error.kind == ErrorKind::Transient => calls.failure = Some(error),
                Err(error) => {
                    calls.failure.get_or_insert(error);
                }
            }
        }
        match calls.progress() {
            Progress::Failed(error) => Err(error),
            progress => Ok(progress),
        }
    }

    fn progress(self) -> Progress {
        match (self.running.is_empty(), self.failure.clone()) {
            (true, failure) => failure.map_or(Progress::Done, Progress::Failed),
            (false, _) => Progress::Running(Handle::of(&Waiting::Tpu(self))),
        }
    }

    pub async fn poll(mut self, clients: &Clients) -> Result<Progress> {
        for name in std::mem::take(&mut self.running) {
            self.add(clients.tpu.get_operation().set_name(name).send().await.map_err(classify)?);
        }
        Ok(self.progress())
    }
}

pub async fn list(reader: &Reader<'_>) -> Result<Vec<Observed>> {
    let mut all = Vec::new();
    let mut pager = Pager::default();
    loop {
        let token = pager.token().unwrap_or_default();
        let parent = format!("projects/{}/locations/-", reader.clients.project);
        let request = reader.clients.tpu.list_nodes().set_parent(parent).set_page_token(token);
        let page =
            reader.reread.run(|| async { request.clone().send().await.map_err(classify) }).await?;
        let region = &reader.scope.region;
        let matters =
            |place: &&String| region == gpuform_api::GLOBAL || place.contains(region.as_str());
        if let Some(place) = page.unreachable.iter().find(matters) {
            return Err(Error::transient(format!("{place} cannot be reached")));
        }
        all.extend(page.nodes);
        if !pager.advance(Some(&page.next_page_token))? {
            break;
        }
    }
    all.retain(|slice| reader.scope.fleet.owns(last_part(&slice.name)));
    all.sort_by_key(|slice| (slice.name.len(), slice.name.clone()));
    let mut groups = BTreeMap::<Name, Observed>::new();
    for slice in all {
        let name = last_part(&slice.name);
        let zone = slice.name.split('/').nth(3).unwrap_or_default();
        let Some(stem) = Name::of(name) else { continue };
        let group = groups.entry(stem).or_insert_with_key(|stem| {
            let instance_type = format!("{PREFIX}{}", slice.accelerator_type);
            let spec = Spec::TpuSlices(Slices {
                instance_type,
                zone: zone.to_owned(),
                ..Slices::default()
            });
            Observed::new(reader.provider, region_of(zone), stem, &stem.to_string(), &spec)
                .output(Observed::IMAGE, Some(&slice.runtime_version))
        });
        let host = slice.network_endpoints.first();
        let address = |text: &String| (!text.is_empty()).then(|| text.clone());
        let node = Node {
            id: slice.id.to_string(),
            status: match slice.state {
                State::Ready => NodeStatus::Running,
                State::Creating | State::Starting => NodeStatus::Starting,
                State::Deleting => NodeStatus::Leaving,
                // It can never be started again, and stays until it is deleted.
                State::Preempted | State::Terminated => NodeStatus::Failed,
                _ => NodeStatus::Stopped,
            },
            private_ip: host.and_then(|host| address(&host.ip_address)),
            public_ip: host.and_then(|host| address(&host.access_config.as_ref()?.external_ip)),
            attachment: Some(name.to_owned()),
        };
        group.add_node(node, &slice.labels.clone().into_iter().collect());
    }
    Ok(groups.into_values().collect())
}

fn parent(clients: &Clients, slices: &Slices) -> String {
    format!("projects/{}/locations/{}", clients.project, slices.zone)
}

pub async fn launch(
    clients: &Clients,
    object: &Object,
    slices: &Slices,
    current: Option<&Observed>,
    launch: &Launch,
) -> Result<Progress> {
    let path = |link: &Option<gpuform_api::Input>| -> Result<String> {
        let link = link.as_ref().map_or(Ok(""), |link| link.get())?;
        Ok(link.find("projects/").map_or(link, |at| &link[at..]).to_owned())
    };
    let network = sdk::NetworkConfig::new()
        .set_network(path(&slices.network)?)
        .set_subnetwork(path(&slices.subnetwork)?)
        .set_enable_external_ips(slices.public_address == Some(true));
    // With no scopes, a TPU's account may use every API, and its roles set the limit.
    let account = crate::spec::account_of(&slices.service_account, &slices.own_account)?
        .map(|email| sdk::ServiceAccount::new().set_email(email));
    let node = sdk::Node::new()
        .set_accelerator_type(slices.instance_type.trim_start_matches(PREFIX))
        .set_runtime_version(slices.runtime.clone().unwrap_or_default())
        .set_network_config(network)
        .set_scheduling_config(sdk::SchedulingConfig::new().set_spot(slices.spot == Some(true)))
        .set_or_clear_service_account(account)
        .set_labels(object.tags.clone())
        .set_tags([&object.id.name].into_iter().chain(slices.network_tags.iter().flatten()))
        .set_metadata(metadata(&launch.boot, "")?);
    let create = |name| {
        clients
            .tpu
            .create_node()
            .set_parent(parent(clients, slices))
            .set_node_id(name)
            .set_node(node.clone())
            .send()
    };
    Calls::started(join_all(free_names(object, current, launch.count).map(create)).await)
}

pub async fn delete(
    clients: &Clients,
    group: &Observed,
    slices: &Slices,
    ids: &[String],
) -> Result<Progress> {
    let names =
        names_of(group, |node| ids.contains(&node.id) && node.status != NodeStatus::Leaving);
    let delete = |name| {
        clients
            .tpu
            .delete_node()
            .set_name(format!("{}/nodes/{name}", parent(clients, slices)))
            .send()
    };
    let replies = join_all(names.into_iter().map(delete)).await;
    Calls::started(replies.into_iter().filter(|reply| !reply.as_ref().is_err_and(is_not_found)))
}

pub async fn relabel(
    clients: &Clients,
    group: &Observed,
    slices: &Slices,
    set: &Tags,
    remove: &[String],
) -> Result<Progress> {
    let relabel = |name| async move {
        // The write replaces every label.
        let name = format!("{}/nodes/{name}", parent(clients, slices));
        let labels = clients.tpu.get_node().set_name(&name).send().await?.labels.into_iter();
        let labels = labels.filter(|(key, _)| !remove.contains(key)).chain(set.clone());
        let mask = google_cloud_wkt::FieldMask::default().set_paths(["labels"]);
        clients
            .tpu
            .update_node()
            .set_node(sdk::Node::new().set_name(name).set_labels(labels))
            .set_update_mask(mask)
            .send()
            .await
    };
    Calls::started(join_all(names_of(group, |_| true).into_iter().map(relabel)).await)
}
