//! Reads how a network that gpuform did not make is routed, and chooses the routers that links use.
//!
//! Each choice prefers what the fleet's objects use already, so it is the same with or without state.

use google_cloud_compute_v1::model as sdk;
use gpuform_api::link::{Gateway, GatewayRole, Route, Survey, SurveyQuery};
use gpuform_api::{Error, Result};
use gpuform_http::Pager;
use reqwest::Method;
use serde::Deserialize;

use super::PARTNER_ASN;
use crate::existing::node_subnetworks;
use crate::read::{Reader, after, everywhere, in_regions, last_part};

/// A network has at most so many in a region, and the limit cannot be raised.
const MOST_ROUTERS: usize = 5;

pub async fn survey(reader: &Reader<'_>, query: &SurveyQuery) -> Result<Survey> {
    let project = &reader.clients.project;
    if !query.route_tables.is_empty() {
        return Err(Error::invalid(
            "`route_tables` is only for AWS; a Google Cloud network learns a link's routes",
        ));
    }
    if let Some(host) = after(&query.network, "projects").filter(|host| host != project) {
        return Err(Error::invalid(format!(
            "a link is built in the host project of a Shared VPC; give this `data` block a `provider` for {host}"
        )));
    }
    let mut survey = Survey::default();
    survey.routing.holder = project.clone();
    let subnetworks = node_subnetworks(reader, &query.region, &query.network).await?;
    survey.routing.ranges = subnetworks.into_iter().map(|(range, _)| range).collect();
    survey.other_ranges = all_ranges(reader, &query.network).await?;
    survey.other_ranges.retain(|range| !survey.routing.ranges.contains(range));
    survey.routes = static_routes(reader, &query.network).await?;
    if query.for_vpn || query.for_circuits {
        let mut routers: Vec<sdk::Router> =
            in_regions!(reader, reader.clients.routers, routers, "").collect();
        routers.retain(|router| router.network.as_ref() == Some(&query.network));
        routers.sort_by_key(|router| router.name.clone());
        choose_routers(reader, query, &routers, &mut survey);
    }
    Ok(survey)
}

/// In every region, with the secondary ranges that Kubernetes gives its pods. A subnet's route wins
/// over any that a link brings.
async fn all_ranges(reader: &Reader<'_>, network: &str) -> Result<Vec<ipnet::Ipv4Net>> {
    let mut ranges = Vec::new();
    let filter = format!("network eq \".*/networks/{}\"", last_part(network));
    let all: Vec<sdk::Subnetwork> =
        Vec::from_iter(everywhere!(reader, reader.clients.subnetworks, subnetworks, filter));
    for subnetwork in all {
        let secondary = subnetwork.secondary_ip_ranges.into_iter().map(|range| range.ip_cidr_range);
        for text in secondary.chain([subnetwork.ip_cidr_range]).flatten() {
            ranges.extend(text.parse::<ipnet::Ipv4Net>());
        }
    }
    Ok(ranges)
}

async fn static_routes(reader: &Reader<'_>, network: &str) -> Result<Vec<Route>> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Page {
        items: Vec<Entry>,
        next_page_token: Option<String>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Entry {
        name: String,
        network: String,
        dest_range: String,
        next_hop_network: Option<String>,
        next_hop_peering: Option<String>,
    }
    let path = format!("compute/v1/projects/{}/global/routes", reader.clients.project);
    let mut routes = Vec::new();
    let mut pager = Pager::default();
    loop {
        let query = Vec::from_iter(pager.token().map(|token| ("pageToken", token)));
        let request = (Method::GET, path.as_str(), &query[..]);
        let page =
            crate::rest::call_path(reader.clients, "https://compute.googleapis.com", request, None);
        let page: Page = page.await?.unwrap_or_default();
        for entry in page.items {
            // A peering's routes may be those of one of the fleet's own links.
            let is_static = entry.next_hop_network.is_none() && entry.next_hop_peering.is_none();
            if is_static
                && entry.network == network
                && let Ok(destination) = entry.dest_range.parse()
            {
                routes.push(Route { table: format!("route {}", entry.name), destination });
            }
        }
        if !pager.advance(page.next_page_token.as_deref())? {
            return Ok(routes);
        }
    }
}

fn asn_of(router: &sdk::Router) -> Option<u32> {
    router.bgp.as_ref()?.asn
}

/// A router that advertises a list of its own may leave the network's subnets out.
fn advertises_subnets(router: &sdk::Router) -> bool {
    router.bgp.as_ref().is_some_and(|bgp| {
        bgp.advertise_mode != Some(sdk::router_bgp::AdvertiseMode::Custom)
            || !bgp.advertised_groups.is_empty()
    })
}

/// Each new peer of such a router learns those ranges too, and one may be a default route.
fn advertises_more(router: &sdk::Router) -> bool {
    router.bgp.as_ref().is_some_and(|bgp| !bgp.advertised_ip_ranges.is_empty())
}

fn choose_routers(
    reader: &Reader<'_>,
    query: &SurveyQuery,
    routers: &[sdk::Router],
    survey: &mut Survey,
) {
    let is_ours =
        |name: &Option<String>| name.as_deref().is_some_and(|name| reader.scope.fleet.owns(name));
    let (own, theirs): (Vec<_>, Vec<_>) = routers.iter().partition(|router| is_ours(&router.name));
    let uses = |interface: &sdk::RouterInterface| {
        let attachment = interface.linked_interconnect_attachment.as_deref().map(last_part);
        is_ours(&interface.name) || is_ours(&attachment.map(str::to_owned))
    };
    for router in &theirs {
        survey.asns.extend(asn_of(router));
        let peers = router.bgp_peers.iter().filter(|peer| !is_ours(&peer.name));
        survey.asns.extend(peers.filter_map(|peer| peer.peer_asn));
        let interfaces = router.interfaces.iter().filter(|interface| !uses(interface));
        survey.bgp_ranges.extend(
            interfaces.filter_map(|interface| {
                interface.ip_range.as_ref()?.parse::<ipnet::Ipv4Net>().ok()
            }),
        );
    }
    let is_full = theirs.len() >= MOST_ROUTERS;
    if is_full {
        survey.routing.no_room = Some(format!(
            "it has the most Cloud Routers that {} allows, and none that fits",
            query.region
        ));
    }
    for faces_partner in [false, true] {
        let fits = |router: &&&sdk::Router| {
            // A router for encrypted attachments takes no other kind.
            router.encrypted_interconnect_router != Some(true)
                && asn_of(router).is_some_and(|asn| (asn == PARTNER_ASN) == faces_partner)
        };
        let candidates: Vec<&sdk::Router> = theirs.iter().filter(fits).copied().collect();
        let usable: Vec<&sdk::Router> = candidates
            .iter()
            .copied()
            .filter(|router| advertises_subnets(router) && !advertises_more(router))
            .collect();
        let named = candidates
            .iter()
            .find(|router| query.names(router.self_link.as_deref().unwrap_or_default()));
        let in_use = candidates.iter().find(|router| router.interfaces.iter().any(uses));
        // Each of several may have a purpose of its own, so none is picked while there is room for another.
        let has_own = own.iter().any(|router| fits(&router));
        let unasked =
            if !has_own && (usable.len() == 1 || is_full) { usable.first() } else { None };
        let Some(router) = named.or(in_use).or(unasked) else { continue };
        if advertises_more(router) {
            let name = router.name.as_deref().unwrap_or_default();
            survey.warnings.push(format!(
                "router {name} advertises ranges of its own, which the other end learns"
            ));
        }
        let gateway = Gateway {
            id: router.self_link.clone().unwrap_or_default(),
            asn: asn_of(router).unwrap_or_default(),
            obstacle: (!advertises_subnets(router))
                .then(|| "does not advertise the network's subnets".to_owned()),
            ..Gateway::default()
        };
        let role = if faces_partner { GatewayRole::Partner } else { GatewayRole::Vpn };
        survey.routing.gateways.insert(role, gateway);
    }
}
