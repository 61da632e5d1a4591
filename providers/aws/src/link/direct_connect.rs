//! Direct Connect. None of its creates has a token. Its objects are known by their names and are not
//! tagged, because it allows fewer characters in a tag than EC2 does.

use aws_sdk_directconnect::Client;
use aws_sdk_directconnect::types::{
    AddressFamily, BgpStatus, NewPrivateVirtualInterface, RouteFilterPrefix, VirtualInterface,
};
use gpuform_api::link::{BGP_RANGES, Letter, rate};
use gpuform_api::{Error, Object, Observed, Operation, Progress, Result, Secret, Status};

use crate::error::Classify;
use crate::read::Reader;
use crate::spec::{Interface, Port, Spec};
use crate::write::{made, unsupported};

/// Every item of a describe call. The SDK has no paginators for this service.
macro_rules! all {
    ($reader:expr, $request:expr, $items:ident) => {{
        let mut items = Vec::new();
        let mut pager = gpuform_http::Pager::default();
        loop {
            let token = pager.token().map(str::to_owned);
            let read = || async { $request.set_next_token(token.clone()).send().await.classify() };
            let page = $reader.reread.run(read).await?;
            items.extend(page.$items.unwrap_or_default());
            if !pager.advance(page.next_token.as_deref())? {
                break items;
            }
        }
    }};
}

pub(super) use all;

/// None for an object that has gone, though it is still listed.
pub(super) fn status(state: &str) -> Option<Status> {
    Some(match state {
        "deleted" | "rejected" | "disassociated" => return None,
        "deleting" | "disassociating" => Status::Deleting,
        // One that is `down` or `ordering` waits for us, not we for it.
        "available" | "associated" | "down" | "ordering" => Status::Ready,
        _ => Status::Pending,
    })
}

/// From `500Mbps` or `10Gbps`.
pub fn mbps_of(bandwidth: &str) -> u32 {
    let digits = bandwidth.trim_end_matches(char::is_alphabetic);
    digits.parse::<u32>().unwrap_or(0).saturating_mul(if bandwidth.contains('G') {
        1000
    } else {
        1
    })
}

/// Unlike a hosted connection, a port that is down waits for a cable.
fn port_status(state: &str, location: &str, faces_cloud: bool) -> Option<Status> {
    Some(Status::Awaiting(match (state, faces_cloud) {
        ("requested", _) => "AWS is reviewing the order, which takes up to 72 hours. Answer any \
                             e-mail about it, or the order is dropped after 7 days"
            .to_owned(),
        ("pending" | "down", true) => {
            "send its letter in reply to Google's e-mail about the matching port, within 90 days"
                .to_owned()
        }
        ("pending" | "down", false) => {
            format!("order a cross-connect to it from the operator of {location}, within 90 days")
        }
        _ => return status(state),
    }))
}

pub async fn lags(reader: &Reader<'_>, client: &Client) -> Result<Vec<Observed>> {
    let observe = |lag: &aws_sdk_directconnect::types::Lag| {
        let name = lag.lag_name().filter(|name| reader.scope.fleet.owns(name))?;
        let location = lag.location()?;
        let state = lag.lag_state()?.as_str();
        let port =
            Port { location: location.to_owned(), mbps: mbps_of(lag.connections_bandwidth()?) };
        let members = |is_leaving: bool| {
            let all = lag.connections().iter().filter(|connection| {
                let state = connection.connection_state().and_then(|state| status(state.as_str()));
                state.is_some_and(|state| (state == Status::Deleting) == is_leaving)
            });
            Some(
                all.filter_map(|connection| connection.connection_id())
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let observed = reader.observed(name, lag.lag_id()?, &Spec::Lag(port));
        let observed = observed
            .output("members", members(false))
            .output("leaving", members(true))
            .output("state", Some(state));
        Some(observed.status(port_status(state, location, true)?))
    };
    Ok(all!(reader, client.describe_lags(), lags).iter().filter_map(observe).collect())
}

pub async fn letter(client: &Client, port: &Observed) -> Result<Option<Letter>> {
    if port.outputs.get("state").is_some_and(|state| state == "requested") {
        return Ok(None);
    }
    let member = port.outputs.get("members").and_then(|all| all.split_whitespace().next());
    let request = client.describe_loa().connection_id(member.unwrap_or(&port.cloud_id));
    let reply = request.set_provider_name(member.map(|_| "Google-Cloud".to_owned())).send().await;
    Ok(reply.classify()?.loa_content.map(|content| Letter(content.into_inner())))
}

pub async fn gateways(reader: &Reader<'_>, client: &Client) -> Result<Vec<Observed>> {
    let mut found = Vec::new();
    for gateway in all!(reader, client.describe_direct_connect_gateways(), direct_connect_gateways)
    {
        let name =
            gateway.direct_connect_gateway_name().filter(|name| reader.scope.fleet.owns(name));
        let state = gateway.direct_connect_gateway_state().and_then(|state| status(state.as_str()));
        let (Some(name), Some(id), Some(state)) =
            (name, gateway.direct_connect_gateway_id(), state)
        else {
            continue;
        };
        found.push(
            reader
                .observed(name, id, &Spec::DxGateway { asn: gateway.amazon_side_asn() })
                .status(state),
        );
        for link in all!(
            reader,
            client.describe_direct_connect_gateway_associations().direct_connect_gateway_id(id),
            direct_connect_gateway_associations
        ) {
            let spec = Spec::DxAssociation {
                dx_gateway: id.into(),
                gateway: link.associated_gateway().and_then(|gateway| gateway.id()).into(),
                prefix: None,
                other_prefixes: None,
            };
            let state = link.association_state().and_then(|state| status(state.as_str()));
            found.extend(
                link.association_id()
                    .zip(state)
                    .map(|(id, state)| reader.observed(name, id, &spec).status(state)),
            );
        }
    }
    Ok(found)
}

pub async fn connections(reader: &Reader<'_>, client: &Client) -> Result<Vec<Observed>> {
    let mut found = Vec::new();
    let is_here = |region: Option<&str>| region.is_none_or(|region| region == reader.scope.region);
    for connection in all!(reader, client.describe_connections(), connections)
        .iter()
        .filter(|connection| is_here(connection.region()))
    {
        let name = connection.connection_name().filter(|name| reader.scope.fleet.owns(name));
        let (Some(name), Some(id), Some(state)) =
            (name, connection.connection_id(), connection.connection_state())
        else {
            continue;
        };
        if connection.lag_id().is_some() {
            continue;
        }
        if name.contains("-port") {
            let location = connection.location().unwrap_or_default();
            let port = Port {
                location: location.to_owned(),
                mbps: connection.bandwidth().map_or(0, mbps_of),
            };
            let observed =
                reader.observed(name, id, &Spec::Port(port)).output("state", Some(state.as_str()));
            found.extend(
                port_status(state.as_str(), location, false).map(|state| observed.status(state)),
            );
            continue;
        }
        let spec = Spec::HostedConnection {
            connection: id.into(),
            accepted: state.as_str() != "ordering",
        };
        found.extend(
            status(state.as_str()).map(|state| reader.observed(name, id, &spec).status(state)),
        );
    }
    let interfaces = all!(reader, client.describe_virtual_interfaces(), virtual_interfaces);
    found.extend(
        interfaces
            .iter()
            .filter(|interface| is_here(interface.region()))
            .filter_map(|interface| observe_interface(reader, interface)),
    );
    Ok(found)
}

fn observe_interface(reader: &Reader, found: &VirtualInterface) -> Option<Observed> {
    let name = found.virtual_interface_name().filter(|name| reader.scope.fleet.owns(name))?;
    let id = found.virtual_interface_id()?;
    let spec = Spec::VirtualInterface(Interface {
        connection: found.connection_id().into(),
        dx_gateway: found.direct_connect_gateway_id().into(),
        vlan: found.vlan().to_string().as_str().into(),
        router_asn: found.asn_long().unwrap_or(found.asn().into()).try_into().unwrap_or_default(),
        amazon_address: found.amazon_address().into(),
        router_address: found.customer_address().into(),
    });
    let observed =
        reader.observed(name, id, &spec).status(status(found.virtual_interface_state()?.as_str())?);
    let is_up = found.bgp_peers().iter().any(|peer| peer.bgp_status() == Some(&BgpStatus::Up));
    Some(observed.output(BGP_RANGES, found.amazon_address()).session(is_up))
}

pub async fn bgp_key(client: &Client, interface: &str) -> Result<Secret> {
    let reply = client
        .describe_virtual_interfaces()
        .virtual_interface_id(interface)
        .send()
        .await
        .classify()?;
    reply
        .virtual_interfaces()
        .first()
        .and_then(|found| found.auth_key())
        .map(Secret::new)
        .ok_or_else(|| Error::missing("BGP key"))
}

pub async fn perform(client: &Client, operation: &Operation) -> Result<Progress> {
    match operation {
        Operation::Create { object, .. } | Operation::Update { object, .. } => {
            create(client, object).await
        }
        Operation::Delete { current } => {
            let id = &current.cloud_id;
            match current.spec()? {
                Spec::DxGateway { .. } => client
                    .delete_direct_connect_gateway()
                    .direct_connect_gateway_id(id)
                    .send()
                    .await
                    .gone(),
                Spec::DxAssociation { .. } => client
                    .delete_direct_connect_gateway_association()
                    .association_id(id)
                    .send()
                    .await
                    .gone(),
                Spec::Lag(_) => {
                    let members = |output| current.outputs.get(output).map_or("", String::as_str);
                    for member in members("members").split_whitespace() {
                        client.delete_connection().connection_id(member).send().await.gone()?;
                    }
                    if !members("members").is_empty() || !members("leaving").is_empty() {
                        return Err(gpuform_api::Error::busy(
                            "its connections are still being deleted",
                        ));
                    }
                    client.delete_lag().lag_id(id).send().await.gone()
                }
                Spec::HostedConnection { .. } | Spec::Port(_) => {
                    client.delete_connection().connection_id(id).send().await.gone()
                }
                _ => client.delete_virtual_interface().virtual_interface_id(id).send().await.gone(),
            }
        }
        other => Err(unsupported(other.verb(), &other.target().kind)),
    }
}

async fn create(client: &Client, object: &Object) -> Result<Progress> {
    let name = &object.id.name;
    match object.spec()? {
        Spec::DxGateway { asn } => client
            .create_direct_connect_gateway()
            .direct_connect_gateway_name(name)
            .set_amazon_side_asn(asn)
            .send()
            .await
            .done(),
        Spec::DxAssociation { dx_gateway, gateway, prefix, other_prefixes } => {
            let ranges = prefix.into_iter().chain(other_prefixes.into_iter().flatten());
            let allowed =
                ranges.map(|range| RouteFilterPrefix::builder().cidr(range.to_string()).build());
            client
                .create_direct_connect_gateway_association()
                .direct_connect_gateway_id(dx_gateway.get()?)
                .gateway_id(gateway.get()?)
                .set_add_allowed_prefixes_to_direct_connect_gateway(Some(allowed.collect()))
                .send()
                .await
                .done()
        }
        Spec::HostedConnection { connection, .. } => {
            client.confirm_connection().connection_id(connection.get()?).send().await.done()
        }
        Spec::Port(Port { location, mbps }) => {
            let request = client.create_connection().connection_name(name).location(location);
            made(request.bandwidth(rate(mbps)).send().await.classify()?.connection_id())
        }
        Spec::Lag(Port { location, mbps }) => {
            let request =
                client.create_lag().lag_name(name).location(location).number_of_connections(1);
            made(request.connections_bandwidth(rate(mbps)).send().await.classify()?.lag_id())
        }
        // With no key given, AWS makes one, and is its home.
        Spec::VirtualInterface(interface) => {
            let short_asn = i32::try_from(interface.router_asn).ok();
            let new = NewPrivateVirtualInterface::builder()
                .virtual_interface_name(name)
                .direct_connect_gateway_id(interface.dx_gateway.get()?)
                .vlan(
                    interface
                        .vlan
                        .get()?
                        .parse()
                        .map_err(|_| Error::invalid("the partner's VLAN is not a number"))?,
                )
                .set_asn(short_asn)
                .set_asn_long(short_asn.is_none().then_some(interface.router_asn.into()))
                .address_family(AddressFamily::IPv4)
                .amazon_address(interface.amazon_address.get()?)
                .customer_address(interface.router_address.get()?)
                .build()
                .map_err(|error| Error::invalid(error.to_string()))?;
            client
                .create_private_virtual_interface()
                .connection_id(interface.connection.get()?)
                .new_private_virtual_interface(new)
                .send()
                .await
                .done()
        }
        _ => Err(unsupported("create", &object.id.kind)),
    }
}
