//! Reads how a VPC that gpuform did not make is routed, and chooses the gateways that links use.
//!
//! Each choice prefers what the fleet's objects use already, so it is the same with or without state.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types;
use gpuform_api::link::{Gateway, GatewayRole, Route, Survey, SurveyQuery};
use gpuform_api::{Error, Result, Status};
use ipnet::Ipv4Net;

use super::direct_connect::{self, all};
use crate::error::Classify;
use crate::read::{Reader, filter, tags_of};

/// Every item of a paged describe call.
macro_rules! every {
    ($request:expr) => {
        $request.into_paginator().items().send().try_collect().await.classify()?
    };
}

fn range(text: Option<&str>) -> Option<Ipv4Net> {
    text?.parse().ok()
}

fn asn(number: Option<i64>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or_default()
}

struct Surveyor<'a> {
    reader: &'a Reader<'a>,
    query: &'a SurveyQuery,
    survey: Survey,
    /// The gateways that the fleet's VPN connections end on.
    used_gateways: BTreeSet<String>,
}

pub async fn survey(
    reader: &Reader<'_>,
    direct_connect: &aws_sdk_directconnect::Client,
    query: &SurveyQuery,
) -> Result<Survey> {
    let mut surveyor =
        Surveyor { reader, query, survey: Survey::default(), used_gateways: BTreeSet::new() };
    surveyor.read_vpc().await?;
    surveyor.read_route_tables().await?;
    let attachments = surveyor.transit_attachments().await?;
    let zones = surveyor.choose_subnets(&attachments).await?;
    if !query.for_vpn && !query.for_circuits {
        return Ok(surveyor.survey);
    }
    let has_private_gateway = surveyor.read_private_gateway().await?;
    if query.for_vpn {
        surveyor.read_connections().await?;
        surveyor.choose_transit_gateway(&attachments, &zones, has_private_gateway).await?;
    }
    if query.for_circuits {
        surveyor.read_direct_connect(direct_connect).await?;
    }
    Ok(surveyor.survey)
}

impl Surveyor<'_> {
    fn is_ours(&self, tags: &[types::Tag]) -> bool {
        self.reader.scope.name_of("", &tags_of(tags)).is_some()
    }

    fn in_vpc(&self) -> types::Filter {
        filter("vpc-id", [&self.query.network])
    }

    async fn read_vpc(&mut self) -> Result<()> {
        let reply =
            self.reader.ec2.describe_vpcs().filters(self.in_vpc()).send().await.classify()?;
        let vpc = reply.vpcs().first().ok_or_else(|| Error::invalid("it is no longer there"))?;
        let routing = &mut self.survey.routing;
        routing.holder = vpc.owner_id.clone().ok_or_else(|| Error::missing("owner"))?;
        routing.ranges.extend(range(vpc.cidr_block()));
        for association in vpc.cidr_block_association_set() {
            let state = association.cidr_block_state().and_then(|state| state.state());
            if state == Some(&types::VpcCidrBlockStateCode::Associated)
                && association.cidr_block() != vpc.cidr_block()
            {
                routing.ranges.extend(range(association.cidr_block()));
            }
        }
        Ok(())
    }

    async fn read_route_tables(&mut self) -> Result<()> {
        let tables: Vec<types::RouteTable> =
            every!(self.reader.ec2.describe_route_tables().filters(self.in_vpc()));
        let chosen = &self.query.route_tables;
        let is_there =
            |id: &&String| tables.iter().any(|table| table.route_table_id.as_ref() == Some(id));
        if let Some(absent) = chosen.iter().find(|id| !is_there(id)) {
            return Err(Error::invalid(format!("it has no route table {absent}")));
        }
        for table in &tables {
            let Some(id) = &table.route_table_id else { continue };
            // A table that is tied to a gateway takes no route out of the VPC.
            let serves_subnets = table
                .associations()
                .iter()
                .any(|link| link.main() == Some(true) || link.subnet_id().is_some());
            let gets_routes = if chosen.is_empty() { serves_subnets } else { chosen.contains(id) };
            if !gets_routes {
                continue;
            }
            self.survey.routing.route_tables.push(id.clone());
            for route in table.routes() {
                let mut destinations = Vec::from_iter(range(route.destination_cidr_block()));
                // A gateway endpoint's list has only the public ranges of an AWS service.
                let is_endpoint = route.gateway_id().is_some_and(|id| id.starts_with("vpce-"));
                if let Some(list) = route.destination_prefix_list_id()
                    && !is_endpoint
                {
                    destinations = self.owners_prefix_list(list).await?;
                }
                let routes = destinations
                    .into_iter()
                    .map(|destination| Route { table: id.clone(), destination });
                match route.origin {
                    Some(types::RouteOrigin::CreateRoute) => self.survey.routes.extend(routes),
                    Some(types::RouteOrigin::EnableVgwRoutePropagation) => {
                        self.survey.learned_routes.extend(routes)
                    }
                    _ => {}
                }
            }
        }
        self.survey.routing.route_tables.sort();
        if self.survey.routing.route_tables.is_empty() {
            return Err(Error::invalid("none of its subnets has a route table"));
        }
        Ok(())
    }

    /// The ranges in a prefix list. There are none if the list is the fleet's own.
    async fn owners_prefix_list(&self, id: &str) -> Result<Vec<Ipv4Net>> {
        let ec2 = &self.reader.ec2;
        let request = ec2.describe_managed_prefix_lists().filters(filter("prefix-list-id", [id]));
        let reply = request.send().await.classify()?;
        if reply.prefix_lists().iter().all(|list| self.is_ours(list.tags())) {
            return Ok(Vec::new());
        }
        let entries: Vec<types::PrefixListEntry> =
            every!(ec2.get_managed_prefix_list_entries().prefix_list_id(id));
        Ok(entries.iter().filter_map(|entry| range(entry.cidr())).collect())
    }

    async fn transit_attachments(&self) -> Result<Vec<types::TransitGatewayVpcAttachment>> {
        let request = self.reader.ec2.describe_transit_gateway_vpc_attachments();
        let mut all: Vec<types::TransitGatewayVpcAttachment> =
            every!(request.filters(self.in_vpc()));
        all.retain(|attachment| {
            let status =
                attachment.state().and_then(|state| super::transit::status(state.as_str()));
            matches!(status, Some(Status::Ready | Status::Pending))
        });
        all.sort_by_key(|attachment| attachment.transit_gateway_id.clone());
        Ok(all)
    }

    /// Chooses the subnets for an attachment of gpuform's own. Returns the zone of every subnet.
    async fn choose_subnets(
        &mut self,
        attachments: &[types::TransitGatewayVpcAttachment],
    ) -> Result<BTreeMap<String, String>> {
        let mut subnets: Vec<types::Subnet> =
            every!(self.reader.ec2.describe_subnets().filters(self.in_vpc()));
        // AWS advises small subnets that nothing else uses, so the smallest of a zone is taken.
        subnets.sort_by_key(|subnet| {
            let length = range(subnet.cidr_block()).map(|range| range.prefix_len());
            (std::cmp::Reverse(length), subnet.subnet_id.clone())
        });
        let own = attachments.iter().find(|attachment| self.is_ours(attachment.tags()));
        let mut zones = BTreeMap::new();
        for subnet in subnets {
            let (Some(id), Some(zone)) = (subnet.subnet_id, subnet.availability_zone_id) else {
                continue;
            };
            // The id of a Local Zone has one more part, and no transit gateway reaches there.
            let is_regional = zone.matches('-').count() == 1;
            if is_regional && own.is_none_or(|attachment| attachment.subnet_ids().contains(&id)) {
                self.survey.routing.gateway_subnets.entry(zone.clone()).or_insert(id.clone());
            }
            zones.insert(id, zone);
        }
        Ok(zones)
    }

    /// Returns whether the VPC has a virtual private gateway, whoever made it.
    async fn read_private_gateway(&mut self) -> Result<bool> {
        let attached = filter("attachment.vpc-id", [&self.query.network]);
        let reply =
            self.reader.ec2.describe_vpn_gateways().filters(attached).send().await.classify()?;
        let is_attached = |gateway: &&types::VpnGateway| {
            gateway.vpc_attachments().iter().any(|link| {
                link.vpc_id.as_ref() == Some(&self.query.network)
                    && link.state != Some(types::AttachmentStatus::Detached)
            })
        };
        let Some(gateway) = reply.vpn_gateways().iter().find(is_attached) else { return Ok(false) };
        if !self.is_ours(gateway.tags()) {
            let theirs = Gateway {
                id: gateway.vpn_gateway_id.clone().ok_or_else(|| Error::missing("gateway id"))?,
                asn: asn(gateway.amazon_side_asn),
                ..Gateway::default()
            };
            self.survey.asns.insert(theirs.asn);
            self.survey.routing.gateways.insert(GatewayRole::Attached, theirs);
        }
        Ok(true)
    }

    async fn read_connections(&mut self) -> Result<()> {
        let ec2 = &self.reader.ec2;
        for connection in ec2.describe_vpn_connections().send().await.classify()?.vpn_connections()
        {
            if connection.state == Some(types::VpnState::Deleted) {
                continue;
            }
            if self.is_ours(connection.tags()) {
                let gateway = connection.transit_gateway_id().or(connection.vpn_gateway_id());
                self.used_gateways.extend(gateway.map(str::to_owned));
                continue;
            }
            let tunnels =
                connection.options().into_iter().flat_map(|options| options.tunnel_options());
            self.survey
                .bgp_ranges
                .extend(tunnels.filter_map(|tunnel| range(tunnel.tunnel_inside_cidr())));
        }
        for peer in ec2.describe_customer_gateways().send().await.classify()?.customer_gateways() {
            if !self.is_ours(peer.tags()) && peer.state() != Some("deleted") {
                self.survey.asns.extend(peer.bgp_asn().and_then(|text| text.parse::<u32>().ok()));
            }
        }
        Ok(())
    }

    async fn choose_transit_gateway(
        &mut self,
        attachments: &[types::TransitGatewayVpcAttachment],
        zones: &BTreeMap<String, String>,
        has_private_gateway: bool,
    ) -> Result<()> {
        let mut candidates = Vec::new();
        for attachment in attachments {
            if !self.is_ours(attachment.tags()) {
                candidates.extend(self.read_transit_gateway(attachment, zones).await?);
            }
        }
        let is_in_use = |candidate: &&Transit| self.used_gateways.contains(&candidate.gateway.id);
        let named = candidates.iter().find(|candidate| self.query.names(&candidate.gateway.id));
        let settled = named.or(candidates.iter().find(is_in_use));
        let usable: Vec<&Transit> =
            candidates.iter().filter(|candidate| candidate.gateway.obstacle.is_none()).collect();
        let has_own = attachments.iter().any(|attachment| self.is_ours(attachment.tags()));
        // Each of several may lead to another part of the company, so none is picked unasked.
        let only = if let ([only], false) = (&usable[..], has_own) { Some(*only) } else { None };
        let Some(chosen) = settled.or(only) else { return Ok(()) };

        // A transit gateway advertises its whole table to a VPN. With a default route in it, the other
        // end would send all its internet traffic down the link.
        let routes = match &chosen.table {
            Some(table) => self.transit_routes(table).await?,
            None => Vec::new(),
        };
        if routes.iter().any(|route| route.destination.prefix_len() == 0) {
            if settled.is_none() {
                return Ok(());
            }
            let id = &chosen.gateway.id;
            self.survey
                .warnings
                .push(format!("{id} has a default route, which a VPN's other end learns"));
        }
        self.survey.routes.extend(routes);

        let gateways = &mut self.survey.routing.gateways;
        if settled.is_some() || !has_private_gateway {
            gateways.insert(GatewayRole::Vpn, chosen.gateway.clone());
        }
        if chosen.spreads_traffic {
            gateways.insert(GatewayRole::LargeVpn, chosen.gateway.clone());
        } else if named.is_some() {
            let obstacle =
                Some("has VPN ECMP support off, so it carries at most 1.25Gbps".to_owned());
            gateways.insert(GatewayRole::LargeVpn, Gateway { obstacle, ..chosen.gateway.clone() });
        }

        Ok(())
    }

    async fn read_transit_gateway(
        &mut self,
        attachment: &types::TransitGatewayVpcAttachment,
        zones: &BTreeMap<String, String>,
    ) -> Result<Option<Transit>> {
        let ec2 = &self.reader.ec2;
        let id = attachment.transit_gateway_id().unwrap_or_default();
        let request = ec2.describe_transit_gateways().filters(filter("transit-gateway-id", [id]));
        let reply = request.send().await.classify()?;
        let Some((gateway, options)) = reply
            .transit_gateways()
            .first()
            .and_then(|gateway| Some((gateway, gateway.options()?)))
        else {
            return Ok(None);
        };
        let by_id =
            filter("transit-gateway-attachment-id", attachment.transit_gateway_attachment_id());
        let reply =
            ec2.describe_transit_gateway_attachments().filters(by_id).send().await.classify()?;
        let association =
            reply.transit_gateway_attachments().first().and_then(|found| found.association());
        let table = association.and_then(|link| link.transit_gateway_route_table_id());

        // A new VPN joins the default tables by itself. Any other table is the owner's way of keeping
        // networks apart, which is not gpuform's to cross.
        let joins_by_default = options.default_route_table_association
            == Some(types::DefaultRouteTableAssociationValue::Enable)
            && options.default_route_table_propagation
                == Some(types::DefaultRouteTablePropagationValue::Enable)
            && table == options.association_default_route_table_id()
            && table == options.propagation_default_route_table_id();
        let obstacle = if gateway.owner_id.as_ref() != Some(&self.survey.routing.holder) {
            Some("belongs to another account")
        } else if !joins_by_default {
            Some("does not route this VPC through its default route table")
        } else {
            None
        };
        let served = attachment.subnet_ids().iter().filter_map(|subnet| zones.get(subnet));
        let gateway = Gateway {
            id: id.to_owned(),
            asn: asn(options.amazon_side_asn),
            zones: Some(served.cloned().collect()),
            obstacle: obstacle.map(str::to_owned),
            ..Gateway::default()
        };
        self.survey.asns.insert(gateway.asn);
        Ok(Some(Transit {
            table: if obstacle.is_none() { table.map(str::to_owned) } else { None },
            spreads_traffic: options.vpn_ecmp_support == Some(types::VpnEcmpSupportValue::Enable),
            gateway,
        }))
    }

    async fn transit_routes(&self, table: &str) -> Result<Vec<Route>> {
        let request =
            self.reader.ec2.search_transit_gateway_routes().transit_gateway_route_table_id(table);
        let reply = request.filters(filter("type", ["static"])).send().await.classify()?;
        let destinations =
            reply.routes().iter().filter_map(|route| range(route.destination_cidr_block()));
        Ok(destinations.map(|destination| Route { table: table.to_owned(), destination }).collect())
    }

    async fn read_direct_connect(&mut self, client: &aws_sdk_directconnect::Client) -> Result<()> {
        let reader = self.reader;
        let fleet = &reader.scope.fleet;
        for interface in all!(reader, client.describe_virtual_interfaces(), virtual_interfaces) {
            if !interface.virtual_interface_name().is_some_and(|name| fleet.owns(name)) {
                self.survey.bgp_ranges.extend(range(interface.amazon_address()));
                self.survey.asns.insert(asn(interface.asn_long().or(Some(interface.asn().into()))));
            }
        }
        let Some(private) = self.survey.routing.gateways.get(&GatewayRole::Attached) else {
            return Ok(());
        };
        let request = client
            .describe_direct_connect_gateway_associations()
            .associated_gateway_id(&private.id);
        let associations = all!(reader, request.clone(), direct_connect_gateway_associations);
        let Some(association) = associations.into_iter().find(|association| {
            let state = association.association_state();
            state.and_then(|state| direct_connect::status(state.as_str())).is_some()
        }) else {
            return Ok(());
        };
        let id = association.direct_connect_gateway_id().unwrap_or_default();
        let owner = association.direct_connect_gateway_owner_account();
        let mut theirs = Gateway { id: id.to_owned(), ..Gateway::default() };
        if owner.is_some_and(|owner| owner != self.survey.routing.holder) {
            theirs.obstacle =
                Some("belongs to another account, and a VPC can have only one".to_owned());
        } else {
            let request = client.describe_direct_connect_gateways().direct_connect_gateway_id(id);
            let found = all!(reader, request.clone(), direct_connect_gateways).pop();
            let found = found.ok_or_else(|| Error::missing("Direct Connect gateway"))?;
            if found.direct_connect_gateway_name().is_some_and(|name| fleet.owns(name)) {
                return Ok(());
            }
            theirs.asn = asn(found.amazon_side_asn());
            let allowed = association.allowed_prefixes_to_direct_connect_gateway();
            let is_allowed = |own: &&Ipv4Net| {
                allowed
                    .iter()
                    .filter_map(|prefix| range(prefix.cidr()))
                    .any(|prefix| prefix.contains(*own))
            };
            if let Some(hidden) = self.survey.routing.ranges.iter().find(|own| !is_allowed(own)) {
                theirs.obstacle =
                    Some(format!("does not have {hidden} among its allowed prefixes"));
            }
        }
        self.survey.asns.insert(theirs.asn);
        self.survey.routing.gateways.insert(GatewayRole::Circuits, theirs);
        Ok(())
    }
}

/// A transit gateway that the owner has attached the VPC to.
struct Transit {
    gateway: Gateway,
    /// The route table that a new VPN would join.
    table: Option<String>,
    spreads_traffic: bool,
}
