//! From a leg of a link to AWS's objects.

use std::collections::BTreeMap;

use gpuform_api::link::{
    Attachment, CONNECTION_ID, Dedicated, Gateway, GatewayRole, Key, LegSpec, Member, Partner,
    Routing, Session, Terminus, VLAN, Vpn, Way, host,
};
use gpuform_api::{Charge, Error, GLOBAL, Input, ObjectId, Result, Translation, range_label};
use ipnet::Ipv4Net;
use rust_decimal::Decimal;

use crate::builder::Builder;
use crate::spec::{Interface, Port, Spec};

/// Each gateway's place among its network's ASNs.
const DX_GATEWAY: u32 = 0;
const VPN_GATEWAY: u32 = 1;
const TRANSIT_GATEWAY: u32 = 2;
const AMAZON_ASN: u32 = 7224;
/// It has GPUs, and no transit gateways.
const ZONE_WITHOUT_TRANSIT: &str = "use1-az3";
const ATTACHMENT_MBPS: u32 = 100_000;

const PRICE_SOURCE: &str = "AWS list price for US locations";
/// Mbps, and cents an hour.
const HOSTED: [(u32, i64); 11] = [
    (50, 3),
    (100, 6),
    (200, 8),
    (300, 12),
    (400, 16),
    (500, 20),
    (1000, 33),
    (2000, 66),
    (5000, 165),
    (10_000, 248),
    (25_000, 620),
];
const PORTS: [(u32, i64); 4] = [(1000, 30), (10_000, 225), (100_000, 2250), (400_000, 8500)];

/// Of a VPN connection, and of any attachment to a transit gateway.
fn nickels(count: i64) -> Charge {
    Charge::listed(Decimal::new(5 * count, 2), PRICE_SOURCE, "2024-07")
}

/// A gateway that speaks BGP: gpuform's own, or one of the network's owner.
struct Speaker {
    id: Input,
    asn: u32,
}

impl Speaker {
    fn of(theirs: &Gateway) -> Self {
        Self { id: theirs.id.as_str().into(), asn: theirs.asn }
    }
}

fn account_of(routing: Option<&Routing>, own_vpc: &ObjectId) -> Input {
    routing.map_or_else(|| own_vpc.output("account"), |routing| routing.holder.as_str().into())
}

fn ranges_of(member: &Member) -> Vec<Ipv4Net> {
    member
        .routing
        .as_ref()
        .map_or_else(|| vec![member.network.cidr], |routing| routing.ranges.clone())
}

impl Builder<'_> {
    pub fn leg(mut self, leg: &LegSpec) -> Result<Translation> {
        if leg.peer.as_ref().is_some_and(|peer| peer.asn == AMAZON_ASN) {
            return Err(Error::invalid(format!("ASN {AMAZON_ASN} is Amazon's own")));
        }
        match &leg.way {
            Way::Partner(partner) => self.partner(leg, partner)?,
            Way::Vpn(vpn) => self.vpn(leg, vpn)?,
            Way::Managed { peer_region } => self.managed(leg, peer_region)?,
            Way::Dedicated(dedicated) => self.dedicated(leg, dedicated)?,
            Way::Peering(members) => match &members[..] {
                [requester, accepter] => self.peering(leg, requester, accepter),
                _ => self.hub(leg, members)?,
            },
        }
        let members = self.part("security_group", "network");
        if leg.routing.is_some() {
            // With no VPC of gpuform's own, this group is what shows that the fleet has anything here.
            for object in &mut self.out.objects {
                object.after(&members);
            }
            self.security_group(members.name.clone(), self.vpc_id());
        }
        for &range in &leg.peer_ranges {
            self.rule(&members, false, range.into(), None);
        }
        Ok(self.out)
    }

    fn tables(&self) -> [ObjectId; 2] {
        ["public", "private"].map(|side| self.part("route_table", side))
    }

    /// What has to be there before an object that names no VPC, so that a search finds it.
    fn root(&self) -> ObjectId {
        if self.network.existing.is_some() {
            self.part("security_group", "network")
        } else {
            self.vpc()
        }
    }

    /// A VPC has one. The route tables of gpuform's own VPC learn whatever that does. An owner's
    /// tables get only the link's routes, since the gateway may know others that they should not.
    fn vpn_gateway(&mut self, leg: &LegSpec) -> Result<Speaker> {
        let gateway = match leg.owners_gateway(GatewayRole::Attached)? {
            Some(theirs) => Speaker::of(theirs),
            None => {
                let asn = leg.first_asn + VPN_GATEWAY;
                let spec = Spec::VpnGateway { asn: Some(asn.into()), network: self.vpc_id() };
                Speaker { id: self.add(&self.network.name, spec).id.cloud_id(), asn }
            }
        };
        if leg.routing.is_some() {
            self.static_routes(leg, &gateway.id, &[]);
            return Ok(gateway);
        }
        for table in self.tables() {
            let spec =
                Spec::RoutePropagation { table: table.cloud_id(), gateway: gateway.id.clone() };
            self.add(format!("{}-propagation", table.name), spec).inside(&table);
        }
        Ok(gateway)
    }

    /// A virtual private gateway has one. Returns it, and their association if that is gpuform's.
    fn dx_gateway(&mut self, leg: &LegSpec) -> Result<(Speaker, Option<ObjectId>)> {
        let shared = &self.network.name;
        let root = self.root();
        let gateway = self.vpn_gateway(leg)?;
        self.out.link.mtu = Some(1500);
        if let Some(theirs) = leg.owners_gateway(GatewayRole::Circuits)? {
            return Ok((Speaker::of(theirs), None));
        }
        let asn = leg.first_asn + DX_GATEWAY;
        let spec = Spec::DxGateway { asn: Some(asn.into()) };
        let id = self.out.add(self.setup.object(GLOBAL, shared, &spec)).after(&root).id.cloud_id();
        let mut ranges = leg.own_ranges().into_iter();
        let spec = Spec::DxAssociation {
            dx_gateway: id.clone(),
            gateway: gateway.id,
            prefix: ranges.next(),
            other_prefixes: (ranges.len() > 0).then(|| ranges.collect()),
        };
        let association = self.out.add(self.setup.object(GLOBAL, shared, &spec)).id();
        Ok((Speaker { id, asn }, Some(association)))
    }

    /// For the targets that do not speak BGP to the VPC, and for every target in an owner's tables.
    fn static_routes(&mut self, leg: &LegSpec, target: &Input, first: &[ObjectId]) {
        for &range in &leg.peer_ranges {
            let Some(routing) = &leg.routing else {
                for table in self.tables() {
                    let name = format!("{}-to-{}", table.name, range_label(range));
                    let gateway = target.clone();
                    let spec =
                        Spec::Route { table: table.cloud_id(), gateway, destination: Some(range) };
                    self.add(name, spec).inside(&table).after.extend(first.iter().cloned());
                }
                continue;
            };
            let name = self.network.name.with(format!("to-{}", range_label(range)));
            let list = self.add(name, Spec::PrefixList { range: Some(range) }).id();
            for table in &routing.route_tables {
                let spec = Spec::AddedRoute {
                    table: table.as_str().into(),
                    list: list.cloud_id(),
                    gateway: target.clone(),
                };
                self.add(format!("{}-{table}", list.name), spec)
                    .after
                    .extend(first.iter().cloned());
            }
        }
    }

    /// One subnet in each zone: the owner's, or small ones that are made for the purpose.
    fn transit_subnets(&mut self, leg: &LegSpec) -> Result<BTreeMap<String, Input>> {
        let mut subnets = BTreeMap::new();
        if let Some(routing) = &leg.routing {
            for (zone, id) in
                routing.gateway_subnets.iter().filter(|(zone, _)| *zone != ZONE_WITHOUT_TRANSIT)
            {
                subnets.insert(zone.clone(), id.as_str().into());
            }
            return Ok(subnets);
        }
        if self.network.cidr.prefix_len() > 21 {
            return Err(Error::invalid(format!(
                "{} has no room for a transit gateway's subnets; that takes a /21 or more",
                self.network.cidr
            )));
        }
        for zone in leg.zones.iter().filter(|zone| *zone != ZONE_WITHOUT_TRANSIT) {
            let range = self.network.slot(7, 64 + crate::builder::zone_number(zone)?)?;
            let subnet = self.subnet_at(&format!("transit-{zone}"), range, zone, "private");
            subnets.insert(zone.clone(), subnet.cloud_id());
        }
        Ok(subnets)
    }

    /// A transit gateway serves only the zones in which it has a subnet.
    fn note_transit(&mut self, leg: &LegSpec, is_served: impl Fn(&String) -> bool) {
        self.out.link.per_gb = Decimal::new(2, 2);
        self.out.link.unserved_zones =
            leg.zones.iter().filter(|zone| !is_served(zone)).cloned().collect();
    }

    fn attach(&mut self, leg: &LegSpec, name: &str, gateway: &ObjectId) -> Result<ObjectId> {
        let subnets = self.transit_subnets(leg)?;
        if subnets.is_empty() {
            return Err(Error::invalid(format!(
                "it has no subnet in a zone of {} that a transit gateway serves",
                self.network.region
            )));
        }
        self.note_transit(leg, |zone| subnets.contains_key(zone));
        let spec = Spec::TransitAttachment {
            gateway: gateway.cloud_id(),
            network: self.vpc_id(),
            subnets: Some(subnets.into_values().collect()),
        };
        Ok(self.add(name, spec).charge(nickels(1)).id())
    }

    /// The transit gateway that a VPN ends on, if it is to be one. Only such a gateway spreads
    /// traffic over tunnels.
    fn transit_gateway(&mut self, leg: &LegSpec, vpn: &Vpn) -> Result<Option<Speaker>> {
        let role = if vpn.needs_large_gateway { GatewayRole::LargeVpn } else { GatewayRole::Vpn };
        let (gateway, attachment) = match leg.owners_gateway(role)? {
            Some(theirs) => {
                self.note_transit(leg, |zone| {
                    theirs.zones.as_ref().is_none_or(|zones| zones.contains(zone))
                });
                (Speaker::of(theirs), None)
            }
            None if vpn.needs_large_gateway => {
                let root = self.root();
                let shared = self.network.name.with("transit");
                let asn = leg.first_asn + TRANSIT_GATEWAY;
                let gateway = self
                    .add(&shared, Spec::TransitGateway { asn: Some(asn.into()) })
                    .after(&root)
                    .id();
                let attachment = self.attach(leg, &shared, &gateway)?;
                (Speaker { id: gateway.cloud_id(), asn }, Some(attachment))
            }
            None => return Ok(None),
        };
        self.static_routes(leg, &gateway.id, attachment.as_slice());
        self.out.link.diverts_early = true;
        Ok(Some(gateway))
    }

    fn partner(&mut self, leg: &LegSpec, partner: &Partner) -> Result<()> {
        let cents = *leg.size("a hosted Direct Connect connection", &HOSTED)?;
        let (dx_gateway, association) = self.dx_gateway(leg)?;
        for (index, path) in partner.needed_paths().iter().enumerate() {
            // The partner makes the connection, and gives it the name of its circuit.
            let connection = path.circuit.output(CONNECTION_ID);
            let connection =
                self.add(&path.circuit.name, Spec::HostedConnection { connection, accepted: true });
            connection.delete_before.extend(association.clone());
            let connection =
                connection.charge(Charge::estimate(Decimal::new(cents, 2), PRICE_SOURCE)).id();
            let interface = Interface {
                connection: connection.cloud_id(),
                dx_gateway: dx_gateway.id.clone(),
                vlan: path.circuit.output(VLAN),
                router_asn: partner.router_asn,
                amazon_address: path.cloud_address().into(),
                router_address: path.router_address().into(),
            };
            let interface = self.add(leg.path_name(index), Spec::VirtualInterface(interface)).id();
            let attachment = Attachment::HostedConnection {
                account: account_of(leg.routing.as_ref(), &self.vpc()),
                region: self.network.region.clone(),
            };
            let asn = dx_gateway.asn;
            let key = Key::Elsewhere(interface.secret());
            self.out.link.handoffs.push(path.handoff(attachment, asn, key));
        }
        self.out.link.cannot_grow = Some("a hosted connection cannot be resized".to_owned());
        self.out.link.cannot_shrink = self.out.link.cannot_grow.clone();
        Ok(())
    }

    fn dedicated(&mut self, leg: &LegSpec, dedicated: &Dedicated) -> Result<()> {
        let &(mbps, cents) = dedicated.port("a Direct Connect port", &PORTS)?;
        let (dx_gateway, association) = self.dx_gateway(leg)?;
        let peer = leg.peer.clone().unwrap_or_default();
        let mut sessions = Vec::new();
        for (index, &range) in dedicated.ranges.iter().take(dedicated.ports).enumerate() {
            let port = Port { location: dedicated.location.clone(), mbps };
            // Google cables only to a link aggregation group.
            let spec = if dedicated.remote.is_some() { Spec::Lag(port) } else { Spec::Port(port) };
            let port =
                self.setup.object(&dedicated.region, leg.part(format!("port{index}")), &spec);
            let price = Charge::listed(Decimal::new(cents, 2), PRICE_SOURCE, "2026-09");
            let port = self.out.add(port).charge(price);
            port.delete_before.extend(association.clone());
            let port = port.id();
            let chosen = peer.sessions.get(index).cloned().unwrap_or_default();
            let interface = Interface {
                connection: port.cloud_id(),
                dx_gateway: dx_gateway.id.clone(),
                vlan: dedicated.vlan.to_string().as_str().into(),
                router_asn: peer.asn,
                amazon_address: chosen.peer_address.unwrap_or(host(range, 2).into()),
                router_address: chosen.own_address.unwrap_or(host(range, 1).into()),
            };
            let session = Session {
                port: Some(port.cloud_id()),
                own_address: Some(interface.amazon_address.clone()),
                peer_address: Some(interface.router_address.clone()),
                ..Session::default()
            };
            let spec = Spec::VirtualInterface(interface);
            let interface = self.setup.object(&dedicated.region, leg.path_name(index), &spec);
            sessions.push(Session { key: Some(self.out.add(interface).id.secret()), ..session });
        }
        let asn = dx_gateway.asn;
        self.out.link.terminus = Some(Terminus { asn, sessions, ..Terminus::default() });
        Ok(())
    }

    fn managed(&mut self, leg: &LegSpec, peer_region: &str) -> Result<()> {
        let (dx_gateway, association) = self.dx_gateway(leg)?;
        let spec = Spec::ManagedConnection {
            dx_gateway: dx_gateway.id.clone(),
            location: peer_region.to_owned(),
            mbps: leg.mbps,
            account: leg.peer.as_ref().and_then(|peer| peer.account.clone()),
        };
        let connection = self.add(&leg.own, spec).charge(Charge::Quoted);
        connection.delete_before.extend(association);
        let activation_key = Some(connection.id.secret());
        self.out.link.terminus = Some(Terminus { activation_key, ..Terminus::default() });
        Ok(())
    }

    fn vpn(&mut self, leg: &LegSpec, vpn: &Vpn) -> Result<()> {
        let root = self.root();
        let transit = self.transit_gateway(leg, vpn)?;
        let price = nickels(1 + i64::from(transit.is_some()));
        let Speaker { id: gateway, asn } = match transit {
            Some(transit) => transit,
            None => self.vpn_gateway(leg)?,
        };
        let peer = leg.peer.clone().unwrap_or_default();
        let mut sessions = Vec::new();

        for (index, pair) in vpn.tunnels.chunks(2).enumerate() {
            // Each has its own, as AWS may take a second connection between one pair for the first.
            let name = leg.part(format!("peer{index}"));
            if let Some(address) =
                peer.sessions.get(2 * index).and_then(|far| far.public_address.clone())
            {
                self.add(&name, Spec::CustomerGateway { address, asn: peer.asn }).after(&root);
            }
            let ranges: Vec<Ipv4Net> =
                pair.iter().map(|tunnel| tunnel.own_address.trunc()).collect();
            let spec = Spec::VpnConnection {
                customer_gateway: self
                    .setup
                    .id(&self.network.region, "customer_gateway", name)
                    .cloud_id(),
                gateway: gateway.clone(),
                ranges: Some(ranges.clone()),
                starts: Some(!vpn.faces_site),
            };
            let connection =
                self.add(leg.part(format!("vpn{index}")), spec).charge(price.clone()).id();
            for (tunnel, range) in pair.iter().zip(ranges) {
                let name = format!("{}-{}", connection.name, range_label(range));
                let id = self.add(name, Spec::Tunnel { connection: connection.cloud_id() }).id();
                sessions.push(tunnel.session(id.output("address"), Some(id.secret())));
            }
        }
        self.out.link.mtu = Some(1446);
        self.out.link.terminus = Some(Terminus { asn, sessions, ..Terminus::default() });
        Ok(())
    }

    fn peering(&mut self, leg: &LegSpec, requester: &Member, accepter: &Member) {
        let id = |member: &Member, kind, name: &str| {
            ObjectId::new(&member.provider, &member.network.region, kind, name)
        };
        let connection = id(requester, "peering", &requester.own);
        if leg.own == requester.own {
            let peer = id(accepter, "network", &accepter.network.name.to_string());
            let spec = Spec::Peering {
                network: self.vpc_id(),
                peer_network: accepter.network.id_or(&peer),
                peer_account: account_of(accepter.routing.as_ref(), &peer),
                peer_region: accepter.network.region.clone(),
            };
            self.add(&leg.own, spec);
        } else {
            self.add(
                &leg.own,
                Spec::PeeringAcceptance { request: connection.cloud_id(), accepted: true },
            );
        }
        self.static_routes(
            leg,
            &connection.cloud_id(),
            &[id(accepter, "peering_acceptance", &accepter.own)],
        );
        let is_local = requester.network.region == accepter.network.region;
        self.out.link.mtu = Some(if is_local { 9001 } else { 8500 });
        self.out.link.is_exclusive = true;
    }

    /// A transit gateway in each region, each peered with that of the home region.
    fn hub(&mut self, leg: &LegSpec, members: &[Member]) -> Result<()> {
        if members.iter().any(|member| member.provider != self.setup.name) {
            return Err(Error::invalid("a transit gateway joins only the networks of one account"));
        }
        if leg.mbps > ATTACHMENT_MBPS {
            return Err(Error::invalid("a transit gateway carries at most 100Gbps for each zone"));
        }
        let region = &self.network.region;
        let home = &leg.home_region;
        let [gateway, centre] = [region, home].map(|region| {
            self.out
                .add(self.setup.object(region, &leg.name, &Spec::TransitGateway { asn: None }))
                .id()
        });
        let attachment = self.attach(leg, &leg.own, &gateway)?;
        self.static_routes(leg, &gateway.cloud_id(), &[attachment]);
        self.out.link.mtu = Some(8500);
        if region == home {
            return Ok(());
        }
        let spec = Spec::TransitPeering {
            gateway: gateway.cloud_id(),
            peer_gateway: centre.cloud_id(),
            peer_account: gateway.output("account"),
            peer_region: home.clone(),
        };
        let peering = self.add(leg.name.with(region), spec).charge(nickels(2)).id();
        let spec = Spec::TransitAcceptance { request: peering.cloud_id(), accepted: true };
        let accepted = self.out.add(self.setup.object(home, &peering.name, &spec)).id();
        let distant = members.iter().filter(|member| member.network.region != *region);
        let outward = distant.flat_map(ranges_of).map(|range| (&gateway, range));
        let inward = leg.own_ranges().into_iter().map(|range| (&centre, range));
        for (gateway, destination) in outward.chain(inward) {
            let table: Input = gateway.output("table");
            let attachment = peering.cloud_id();
            let name = leg.name.with(format!("to-{}", range_label(destination)));
            let spec = Spec::TransitRoute { table, destination, attachment };
            self.out.add(self.setup.object(&gateway.region, name, &spec)).after(&accepted);
        }
        Ok(())
    }
}
