//! Adds the objects of a network to a translation. Pools, links and file systems all share them.
//!
//! A network's range is cut into 16 slots: 0 for NAT, 1 to 7 for each zone's private nodes, 8 for
//! transit gateways, and 9 to 15 for each zone's public nodes. Subnets and NAT come with the first pool
//! that needs them, so that an empty network costs nothing.

use gpuform_api::{
    Charge, Error, Input, NetworkSpec, Object, ObjectId, Result, Setup, Translation,
};
use ipnet::Ipv4Net;

use crate::spec::{Rule, Spec};

pub struct Builder<'a> {
    pub setup: &'a Setup,
    pub network: &'a NetworkSpec,
    pub out: Translation,
}

impl Builder<'_> {
    pub fn add(
        &mut self,
        name: impl std::fmt::Display,
        spec: impl serde::Serialize,
    ) -> &mut Object {
        self.out.add(self.setup.object(&self.network.region, name, &spec))
    }

    pub fn vpc(&self) -> ObjectId {
        self.setup.id(&self.network.region, "network", &self.network.name)
    }

    pub fn vpc_id(&self) -> Input {
        self.network.id_or(&self.vpc())
    }

    /// One of the network's own objects.
    pub fn part(&self, kind: &str, suffix: &str) -> ObjectId {
        self.setup.id(&self.network.region, kind, self.network.name.with(suffix))
    }

    pub fn rule(
        &mut self,
        group: &ObjectId,
        egress: bool,
        peer: Input,
        ports: Option<(&str, u16, u16)>,
    ) -> ObjectId {
        let protocol = ports.map_or("-1", |(protocol, ..)| protocol).to_owned();
        let rule = Rule {
            group: group.cloud_id(),
            egress,
            protocol,
            ports: ports.map(|(_, first, last)| (first.into(), last.into())),
            peer,
        };
        self.add(rule.name(&group.name), Spec::SecurityRule(rule)).inside(group).id()
    }

    /// EC2 makes the outbound rule itself. It is listed so that its loss shows as drift.
    pub fn security_group(&mut self, name: String, network: Input) -> ObjectId {
        let group = self.add(name, Spec::SecurityGroup { network });
        remember_references(group);
        let group = group.id();
        self.rule(&group, true, "0.0.0.0/0".into(), None);
        group
    }

    pub fn network(mut self) -> Translation {
        let NetworkSpec { name, cidr, .. } = self.network;
        let vpc =
            self.add(name, Spec::Network { cidr: Some(*cidr), dns_hostnames: Some(true) }).id();
        let gateway = self.add(name, Spec::InternetGateway { network: vpc.cloud_id() }).id();
        let [public, _] = ["public", "private"].map(|table| {
            self.add(name.with(table), Spec::RouteTable { network: vpc.cloud_id() }).id()
        });
        self.add(
            name.with("public-default"),
            Spec::Route {
                table: public.cloud_id(),
                gateway: gateway.cloud_id(),
                destination: None,
            },
        )
        .inside(&public);
        let members = self.security_group(name.with("network"), vpc.cloud_id());
        self.rule(&members, false, cidr.to_string().as_str().into(), None);
        self.out
    }

    pub fn subnet_at(&mut self, suffix: &str, range: Ipv4Net, zone: &str, table: &str) -> ObjectId {
        let spec = Spec::Subnet {
            network: self.vpc().cloud_id(),
            cidr: Some(range),
            zone: Some(zone.to_owned()),
            route_table: self.part("route_table", table).cloud_id(),
        };
        self.add(self.network.name.with(suffix), spec).id()
    }

    pub fn subnet(
        &mut self,
        suffix: &str,
        slot: usize,
        zone: &str,
        table: &str,
    ) -> Result<ObjectId> {
        Ok(self.subnet_at(suffix, self.network.slot(4, slot)?, zone, table))
    }

    /// The route through which private nodes reach out. The gateway is in the first pool's zone.
    pub fn nat(&mut self, zone: &str) -> Result<ObjectId> {
        let name = self.network.name.with("nat");
        let way_out = self.part("route", "public-default");
        let table = self.part("route_table", "private");
        let subnet = self.subnet("nat", 0, zone, "public")?;
        let address = self
            .add(&name, Spec::Address {})
            .after(&way_out)
            .charge(Charge::unpriced("public addresses"))
            .id();
        let spec =
            Spec::NatGateway { subnet: subnet.cloud_id(), address: Some(address.cloud_id()) };
        let gateway = self.add(&name, spec).charge(Charge::unpriced("NAT")).id();
        let spec =
            Spec::Route { table: table.cloud_id(), gateway: gateway.cloud_id(), destination: None };
        Ok(self.add(self.network.name.with("private-default"), spec).inside(&table).id())
    }

    pub fn s3_endpoint(&mut self) -> ObjectId {
        let table = self.part("route_table", "private");
        let spec = Spec::S3Endpoint { network: self.vpc().cloud_id(), table: table.cloud_id() };
        self.add(self.network.name.with("s3"), spec).inside(&table).id()
    }
}

pub fn zone_number(zone: &str) -> Result<usize> {
    let number = zone.rsplit_once("-az").and_then(|(_, number)| number.parse().ok());
    let number = number.filter(|number| (1..=7).contains(number));
    number.ok_or_else(|| Error::invalid(format!("{zone:?} is not a zone id from az1 to az7")))
}

/// A reference has become a bare id by the time of a call. These edges still tell
/// [`unless_deleted`](crate::error::unless_deleted) which ids are of gpuform's own objects.
pub fn remember_references(object: &mut Object) {
    object.after = object.needs();
}
