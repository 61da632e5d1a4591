//! Links to networks that gpuform did not make, and pools that use their owners' groups.

use serde_json::{Value, json};

use crate::adopting::settled;
use crate::harness::{Fleet, in_parallel, named};
use crate::joined::{self, end, entry};
use crate::link_methods::arguments;

/// Each method from each cloud that has it, with a rate in Gbps. At 4, a VPN needs a transit gateway.
pub const LINKS: [(&str, &str, u64); 12] = [
    ("partner", "aws azure", 1),
    ("partner", "gcp office", 1),
    ("vpn", "aws gcp", 1),
    ("vpn", "aws office", 4),
    ("vpn", "azure gcp", 1),
    ("managed", "aws gcp", 1),
    ("dedicated", "aws gcp", 2),
    ("dedicated", "azure office", 1),
    ("peering", "aws aws3", 1),
    ("peering", "aws aws2 aws4", 1),
    ("peering", "azure azure2", 1),
    ("peering", "gcp gcp2", 1),
];

const AZURE_GROUP: &str =
    "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/Platform";

/// Calls EC2 in a region. Returns the first id in the reply that has this prefix.
fn ec2(fleet: &Fleet, region: &str, form: &str, prefix: &str) -> String {
    let header = format!(
        "authorization: AWS4-HMAC-SHA256 Credential=default/20260101/{region}/ec2/aws4_request\r\n"
    );
    let reply = settled(|| fleet.http("POST /", &header, form));
    reply.split(['<', '>']).find(|text| text.starts_with(prefix)).unwrap_or_default().to_owned()
}

fn azure(fleet: &Fleet, id: &str, body: Value) {
    settled(|| fleet.rest(&format!("PUT {id}?api-version=2024-03-01"), &body));
}

/// Builds one of the ends of `joined` as its owner would. Returns its id.
pub fn build_network(fleet: &Fleet, name: &str) -> String {
    build_in_project(fleet, name, "sandbox-project")
}

fn build_in_project(fleet: &Fleet, name: &str, project: &str) -> String {
    let (cloud, region, octet) = end(name);
    let range = format!("10.{octet}.0.0/16");
    let id = match cloud {
        "aws" => {
            let call = |form: String, prefix| ec2(fleet, region, &form, prefix);
            let vpc = call(format!("Action=CreateVpc&CidrBlock={range}"), "vpc-");
            call(
                format!("Action=ModifyVpcAttribute&VpcId={vpc}&EnableDnsHostnames.Value=true"),
                "",
            );
            let zones: &[&str] = match region {
                "us-east-1" => &["use1-az4", "use1-az6"],
                "us-east-2" => &["use2-az1"],
                _ => &["usw2-az1"],
            };
            for (index, zone) in zones.iter().enumerate() {
                let place = format!("CidrBlock=10.{octet}.{index}.0/24&AvailabilityZoneId={zone}");
                let subnet = call(format!("Action=CreateSubnet&VpcId={vpc}&{place}"), "subnet-");
                let table = call(format!("Action=CreateRouteTable&VpcId={vpc}"), "rtb-");
                call(
                    format!("Action=AssociateRouteTable&RouteTableId={table}&SubnetId={subnet}"),
                    "",
                );
            }
            vpc
        }
        "azure" => {
            let network =
                format!("{AZURE_GROUP}-{name}/providers/Microsoft.Network/virtualNetworks/Main");
            azure(fleet, &format!("{AZURE_GROUP}-{name}"), json!({ "location": region }));
            let properties = json!({ "addressSpace": { "addressPrefixes": [range] } });
            azure(fleet, &network, json!({ "location": region, "properties": properties }));
            let properties = json!({ "addressPrefix": format!("10.{octet}.0.0/24") });
            azure(fleet, &format!("{network}/subnets/work"), json!({ "properties": properties }));
            network
        }
        _ => {
            let path = format!("/compute/v1/projects/{project}");
            let network = json!({ "name": name, "autoCreateSubnetworks": false });
            settled(|| fleet.rest(&format!("POST {path}/global/networks"), &network));
            let link = format!("https://www.googleapis.com{path}/global/networks/{name}");
            let subnet = json!({ "name": name, "network": link, "ipCidrRange": range });
            settled(|| fleet.rest(&format!("POST {path}/regions/{region}/subnetworks"), &subnet));
            name.to_owned()
        }
    };
    // Whatever was made last is still being made.
    std::thread::sleep(std::time::Duration::from_millis(100));
    id
}

fn data_block(name: &str, more: &str) -> String {
    let (cloud, region, _) = end(name);
    format!(
        "data \"network\" \"{name}\" {{\ncloud = \"{cloud}\"\nregion = \"{region}\"\n{more}\n}}\n"
    )
}

/// Builds these ends, and returns the blocks that name them.
pub fn build(fleet: &Fleet, names: &str) -> String {
    let block = |name| match end(name).0 {
        "" => joined::ends(name),
        _ => data_block(name, &format!("id = {:?}", build_network(fleet, name))),
    };
    names.split(' ').map(block).collect()
}

pub fn link(method: &str, between: &str, gbps: u64) -> String {
    joined::link("x", between, &arguments(method, between, gbps))
        .replace("network.", "data.network.")
}

impl Fleet {
    /// Destroys, and checks that the clouds then hold exactly these objects.
    #[track_caller]
    pub fn destroy_down_to(&self, objects: &[Value]) {
        self.run("destroy -auto-approve").exits(0);
        let now = self.get("objects");
        let new: Vec<_> = now.iter().filter(|object| !objects.contains(object)).collect();
        let gone: Vec<_> = objects.iter().filter(|object| !now.contains(object)).collect();
        assert_eq!(json!([new, gone]), json!([[], []]));
    }

    fn reaches(&self, from: &str, to: &Value) -> bool {
        let request = format!("GET /sandbox/reach?from={from}&to={}", to.as_str().unwrap());
        serde_json::from_str::<Value>(&self.http(&request, "", "").1).unwrap()["reaches"] == true
    }
}

fn small_pool(name: &str, more: &str) -> String {
    let instance_type = match end(name).0 {
        "aws" => "g6.xlarge",
        "azure" => "Standard_NC4as_T4_v3",
        _ => "g2-standard-4",
    };
    named(
        name,
        &format!(
            r#"instance_types = "{instance_type}"; gpus = 1; networks = data.network.{name}; {more}"#
        ),
    )
}

/// The owner is another project, which has linked the first end to a site of its own already.
#[test]
fn a_link_uses_the_gateway_that_is_there_and_leaves_the_owners_link_alone() {
    let cases = [
        ("vpn", "aws", 1, "vpn_gateway"),
        ("vpn", "aws", 4, "transit_gateway"),
        ("partner", "aws", 1, "dx_gateway"),
        ("partner", "azure", 1, "virtualNetworkGateways"),
        ("partner", "gcp", 1, "routers"),
        ("vpn", "gcp", 1, "routers"),
    ];
    in_parallel(cases, 3, |(method, name, gbps, kind)| {
        let owner = Fleet::empty();
        let network = build(&owner, name);
        let [theirs, ours] = ["lab", "office"].map(|site| {
            let between = format!("{name} {site}");
            format!("{network}{}{}", joined::ends(site), link(method, &between, gbps))
        });
        owner.configure(&theirs.replace("bandwidth", &key_for(method, name)));
        owner.write(
            "header.gpu.hcl",
            owner.read("header.gpu.hcl").replace("\"test\"", "\"platform\""),
        );
        owner.bring_up();
        let as_found = owner.get("objects");
        let gateways = owner.ids(kind);
        assert!(!gateways.is_empty(), "{kind}");

        let fleet = owner.neighbour();
        fleet.configure(&ours).run("plan").exits(0).says("edits");
        fleet.bring_up();
        assert_eq!(fleet.ids(kind), gateways, "{method} {name}");
        fleet.connects(&format!("{name} office"), 1000);
        fleet.connects(&format!("{name} lab"), 1000);
        owner.run("plan -detailed-exitcode").exits(0);
        fleet.destroy_down_to(&as_found);
    });
}

/// Google Cloud makes no key for a tunnel to a site.
fn key_for(method: &str, name: &str) -> String {
    match (method, name) {
        ("vpn", "gcp") => format!("shared_key = \"{}\"\nbandwidth", joined::SHARED_KEY),
        _ => "bandwidth".to_owned(),
    }
}

#[test]
fn nodes_in_other_owners_networks_reach_each_other_and_a_link_can_be_recovered_and_removed() {
    let fleet = Fleet::empty();
    let networks = build(&fleet, "aws gcp");
    let as_found = fleet.get("objects");
    let pools = format!("{networks}{}{}", small_pool("aws", ""), small_pool("gcp", ""));
    fleet.configure(&pools).apply();
    let nodes = fleet.ids("node");
    let addresses: Vec<Value> =
        fleet.objects("node").iter().map(|node| node["private_ip"].clone()).collect();
    let are_joined = || {
        [(0, 1), (1, 0)].map(|(a, b)| fleet.reaches(addresses[a].as_str().unwrap(), &addresses[b]))
    };

    let plan = fleet.configure(&(pools.clone() + &link("vpn", "aws gcp", 1))).plan();
    let objects = entry(&plan)["objects"].as_array().unwrap();
    for table in fleet.ids("route_table") {
        assert!(objects.iter().any(|object| object["within"] == table), "{table}");
    }
    fleet.run("apply plan.json").exits(0);
    assert_eq!(are_joined(), [true, true]);
    fleet.lose_disk();
    fleet.run("state recover").exits(0);
    fleet.apply().says("0 added, 0 released");
    assert_eq!(are_joined(), [true, true]);
    fleet.configure(&pools).apply();
    assert_eq!((are_joined(), fleet.ids("node")), ([false, false], nodes));
    fleet.destroy_down_to(&as_found);
}

#[test]
fn a_route_of_the_owners_is_never_overwritten_and_tables_can_be_chosen() {
    let fleet = Fleet::empty();
    fleet.configure(&(build(&fleet, "aws aws2") + &link("peering", "aws aws2", 1)));
    let vpc = fleet.ids("vpc").remove(0);
    let tables = fleet.ids("route_table");
    let call = |form: String, prefix| ec2(&fleet, "us-east-1", &form, prefix);
    let gateway = call("Action=CreateInternetGateway".to_owned(), "igw-");
    call(format!("Action=AttachInternetGateway&InternetGatewayId={gateway}&VpcId={vpc}"), "");
    call(
        format!(
            "Action=CreateRoute&RouteTableId={}&DestinationCidrBlock=10.11.0.0/16&GatewayId={gateway}",
            tables[1]
        ),
        "",
    );
    let as_found = fleet.get("objects");
    fleet.run("plan").exits(1).says(&format!("sends 10.11.0.0/16 elsewhere, by {}", tables[1]));

    let choose = |table: &str| format!("route_tables = [{table:?}]\nid = {vpc:?}");
    fleet
        .edit(&format!("id = {vpc:?}"), &choose("rtb-0"))
        .run("plan")
        .exits(1)
        .says("no route table rtb-0");
    fleet.edit(&choose("rtb-0"), &choose(&tables[0])).apply();
    assert_eq!(fleet.ids("route").iter().filter(|id| id.contains(&tables[1])).count(), 1);
    fleet.destroy_down_to(&as_found);
}

#[test]
fn a_range_that_the_owner_reaches_by_a_prefix_list_or_uses_in_another_region_is_refused() {
    let owner = Fleet::empty();
    let peering = build(&owner, "aws aws2") + &link("peering", "aws aws2", 1);
    owner.configure(&peering);
    owner
        .write("header.gpu.hcl", owner.read("header.gpu.hcl").replace("\"test\"", "\"platform\""))
        .apply();
    let fleet = owner.neighbour();
    fleet.configure(&peering).run("plan").exits(1).says("sends 10.11.0.0/16 elsewhere");

    fleet.configure(&(build(&fleet, "gcp gcp2") + &link("peering", "gcp gcp2", 1)));
    let path = "/compute/v1/projects/sandbox-project";
    let network = format!("https://www.googleapis.com{path}/global/networks/gcp");
    let subnet = json!({ "name": "far", "network": network, "ipCidrRange": "10.31.8.0/24" });
    settled(|| fleet.rest(&format!("POST {path}/regions/us-west1/subnetworks"), &subnet));
    fleet.run("plan").exits(1).says("uses 10.31.8.0/24, which overlaps 10.31.0.0/16");
}

#[test]
fn an_azure_route_table_that_is_in_the_way_is_named() {
    let fleet = Fleet::empty();
    fleet.configure(&(build(&fleet, "azure gcp") + &link("vpn", "azure gcp", 1)));
    let table = format!("{AZURE_GROUP}-azure/providers/Microsoft.Network/routeTables/Egress");
    let route_to = |range: &str| {
        let route = json!({  "name": "a", "properties": { "addressPrefix": range, "nextHopType": "None" } });
        let properties = json!({ "routes": [route], "disableBgpRoutePropagation": true });
        azure(&fleet, &table, json!({ "location": "eastus", "properties": properties }));
    };
    route_to("0.0.0.0/0");
    let properties = json!({ "addressPrefix": "10.20.0.0/24", "routeTable": { "id": table } });
    azure(&fleet, &fleet.ids("subnets")[0], json!({ "properties": properties }));
    fleet.run("plan").exits(0).says("route table Egress does not learn");
    route_to("10.30.1.0/24");
    fleet.run("plan").exits(1).says("sends 10.30.1.0/24 elsewhere");
}

/// gpuform never writes to that gateway, so its owner has to declare the addresses of new sessions.
#[test]
fn an_azure_vpn_gateway_is_used_once_its_owner_has_declared_free_addresses() {
    let owner = Fleet::empty();
    let network = build(&owner, "azure");
    owner.configure(&format!("{network}{}{}", joined::ends("lab"), link("vpn", "azure lab", 1)));
    owner.write("header.gpu.hcl", owner.read("header.gpu.hcl").replace("\"test\"", "\"platform\""));
    owner.bring_up();
    let fleet = owner.neighbour();
    fleet.configure(&format!(
        "{network}{}{}",
        joined::ends("gcp"),
        link("vpn", "azure gcp", 1).replace("data.network.gcp", "network.gcp")
    ));
    let id = owner.ids("virtualNetworkGateways").remove(0);
    let (_, text) = owner.rest(&format!("GET {id}?api-version=2024-03-01"), &json!({}));
    let mut gateway: Value = serde_json::from_str(&text).unwrap();
    let mut declare = |addresses: [Vec<&str>; 2]| {
        let instances = &mut gateway["properties"]["bgpSettings"]["bgpPeeringAddresses"];
        for (index, addresses) in addresses.iter().enumerate() {
            instances[index]["customBgpIpAddresses"] = json!(addresses);
        }
        azure(&owner, &id, gateway.clone());
        std::thread::sleep(std::time::Duration::from_millis(200));
    };
    let connection = owner.objects("connections").remove(0);
    let used = &connection["details"]["properties"]["gatewayCustomBgpIpAddresses"];
    let used = [0, 1].map(|index| used[index]["customBgpIpAddress"].as_str().unwrap());
    declare(used.map(|address| vec![address]));

    let refusal = fleet.run("plan").exits(1).says("its owner can add").err;
    let words = refusal.split(|c: char| !c.is_ascii_digit() && c != '.');
    let wanted: Vec<&str> = words.filter(|word| word.starts_with("169.254.")).collect();
    assert!(wanted.len() == 2 && wanted.iter().all(|address| !used.contains(address)), "{refusal}");
    declare([0, 1].map(|index| vec![used[index], wanted[index]]));
    let as_found = owner.get("objects");
    fleet.bring_up();
    fleet.connects("azure gcp", 1000);
    fleet.connects("azure lab", 1000);
    fleet.destroy_down_to(&as_found);
}

#[test]
fn a_network_is_found_by_tags_that_only_it_has() {
    for (names, kind) in [("aws aws2", "vpc"), ("azure", "virtualNetworks")] {
        let fleet = Fleet::empty();
        build(&fleet, names);
        let name = names.split(' ').next().unwrap();
        let output = format!("output \"id\" {{ value = data.network.{name}.id }}\n");
        fleet.configure(
            &(data_block(name, "tags = { Name = \"prod\" }") + &small_pool(name, "") + &output),
        );
        fleet.run("plan").exits(1).says("no network");
        let ids = fleet.ids(kind);
        let tag = |id: &String| {
            fleet.event(json!({ "tag": { "id": id, "key": "Name", "value": "prod" } }))
        };
        tag(&ids[0]);
        fleet.apply();
        assert_eq!(fleet.run("output -raw id").out, ids[0]);
        if let Some(second) = ids.get(1) {
            tag(second);
            fleet.run("plan").exits(1).says(second);
        }
        fleet.run("destroy -auto-approve").exits(0).says("1 released");
    }
}

#[test]
fn a_pool_runs_in_a_shared_vpc_and_writes_nothing_in_its_host_project() {
    let fleet = Fleet::empty();
    build_in_project(&fleet, "gcp", "host-project");
    let as_found = fleet.get("objects");
    let network = data_block("gcp", "id = \"gcp\"\nproject = \"host-project\"");
    fleet.configure(&(network + &small_pool("gcp", r#"ssh_from = ["10.0.0.0/8"]"#)));
    fleet.run("plan").exits(1).says("ssh_from");
    fleet.edit(r#"ssh_from = ["10.0.0.0/8"]"#, r#"security_groups = ["allow-ssh"]"#);
    fleet.run("apply -auto-approve").exits(0);
    let node = fleet.objects("node").remove(0).to_string();
    assert!(
        node.contains("projects/host-project/regions/us-east4/subnetworks/gcp")
            && node.contains("allow-ssh"),
        "{node}"
    );
    assert_eq!(fleet.ids("firewalls"), [] as [String; 0]);
    fleet.lose_disk();
    fleet.run("apply -auto-approve").exits(0).says("0 added, 0 released");
    fleet.run("plan -detailed-exitcode").exits(0);
    fleet.destroy_down_to(&as_found);
}

#[test]
fn nodes_join_the_owners_security_groups_and_placement_group() {
    for name in ["aws", "azure", "gcp"] {
        let fleet = Fleet::empty();
        let network = build(&fleet, name);
        let (group, placement, kind) = match name {
            "aws" => {
                let vpc = fleet.ids("vpc").remove(0);
                let form = format!(
                    "Action=CreateSecurityGroup&VpcId={vpc}&GroupName=a&GroupDescription=a"
                );
                ec2(
                    &fleet,
                    "us-east-1",
                    "Action=CreatePlacementGroup&GroupName=close&Strategy=cluster",
                    "",
                );
                (ec2(&fleet, "us-east-1", &form, "sg-"), "close".to_owned(), "node")
            }
            "azure" => {
                let ids = [
                    "Network/networkSecurityGroups/Guard",
                    "Compute/proximityPlacementGroups/Close",
                ];
                let [group, placement] =
                    ids.map(|id| format!("{AZURE_GROUP}-azure/providers/Microsoft.{id}"));
                for id in [&group, &placement] {
                    azure(&fleet, id, json!({ "location": "eastus", "properties": {} }));
                }
                (group, placement, "virtualMachineScaleSets")
            }
            _ => {
                let policy = json!({ "name": "close", "groupPlacementPolicy": { "collocation": "COLLOCATED" } });
                let path =
                    "POST /compute/v1/projects/sandbox-project/regions/us-east4/resourcePolicies";
                settled(|| fleet.rest(path, &policy));
                ("allow-ssh".to_owned(), "close".to_owned(), "node")
            }
        };
        let more = format!("security_groups = [{group:?}]; placement_group = {placement:?}");
        fleet.configure(&(network + &small_pool(name, &more))).run("plan").exits(0);
        let as_found = fleet.get("objects");
        fleet.apply();
        let launched = fleet.objects(kind).remove(0).to_string();
        assert!(launched.contains(&group) && launched.contains(&placement), "{launched}");

        fleet.lose_disk();
        fleet.apply().says("0 added, 0 released");
        fleet
            .edit(&format!("security_groups = [{group:?}]"), "")
            .apply()
            .says("1 added, 1 released");
        fleet.destroy_down_to(&as_found);
    }
}
