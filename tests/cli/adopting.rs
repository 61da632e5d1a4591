//! `import` and `data "network"`, on objects that are made here as a person would make them.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{CLOUDS, Fleet, KEY, change, distinct, named, wait};

/// A network that is laid out in its own way, with two nodes in it.
pub struct Theirs {
    cloud: &'static str,
    region: &'static str,
    instance_type: &'static str,
    network: String,
    nodes: String,
}

/// Repeats a call while what it needs is still being made.
pub fn settled(call: impl Fn() -> (u16, String)) -> String {
    for _ in 0..100 {
        if let (..300, reply) = call() {
            return reply;
        }
        sleep(Duration::from_millis(30));
    }
    panic!("{:?}", call());
}

pub fn build(fleet: &Fleet, cloud: &'static str) -> Theirs {
    let last = |kind: &str| fleet.ids(kind).pop().unwrap();
    let rest = |request: String, body: Value| settled(|| fleet.rest(&request, &body));
    let (region, instance_type, network, nodes) = match cloud {
        "aws" => {
            let ec2 = |form: String| settled(|| fleet.ec2(&form));
            ec2("Action=CreateVpc&CidrBlock=10.9.0.0/16".to_owned());
            ec2(format!(
                "Action=ModifyVpcAttribute&VpcId={}&EnableDnsHostnames.Value=true",
                last("vpc")
            ));
            ec2(format!(
                "Action=CreateSubnet&VpcId={}&CidrBlock=10.9.0.0/24&AvailabilityZoneId=use1-az4",
                last("vpc")
            ));
            ec2(format!(
                "Action=CreateSecurityGroup&VpcId={}&GroupName=theirs&GroupDescription=theirs",
                last("vpc")
            ));
            ec2(format!(
                "Action=RunInstances&InstanceType=g6.xlarge&ImageId=ami-0de1ea2b1b6000002&MinCount=2&MaxCount=2\
                 &NetworkInterface.1.DeviceIndex=0&NetworkInterface.1.SubnetId={}&NetworkInterface.1.SecurityGroupId.1={}",
                last("subnet"),
                last("security_group"),
            ));
            ("us-east-1", "g6.xlarge", last("vpc"), fleet.ids("node").join(","))
        }
        "azure" => {
            let group = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/Theirs";
            let put = |id: &str, mut body: Value| {
                if !id.contains("/subnets/") {
                    body["location"] = json!("eastus");
                }
                rest(format!("PUT {id}?api-version=2024-03-01"), body)
            };
            let network = format!("{group}/providers/Microsoft.Network/virtualNetworks/Main");
            let (subnet, set) = (
                format!("{network}/subnets/default"),
                format!("{group}/providers/Microsoft.Compute/virtualMachineScaleSets/Workers"),
            );
            put(group, json!({}));
            put(
                &network,
                json!({ "properties": { "addressSpace": { "addressPrefixes": ["10.9.0.0/16"] } } }),
            );
            put(&subnet, json!({ "properties": { "addressPrefix": "10.9.0.0/24" } }));
            let addressing = json!({
                "ipConfigurations": [{ "name": "ip", "properties": { "subnet": { "id": subnet } } }],
            });
            let keys = json!({ "ssh": { "publicKeys": [{ "keyData": KEY }] } });
            let profile = json!({
                "osProfile": {
                    "computerNamePrefix": "w",
                    "adminUsername": "someone",
                    "linuxConfiguration": keys,
                },
                "storageProfile": {
                    "imageReference": {
                        "publisher": "a",
                        "offer": "b",
                        "sku": "c",
                        "version": "1",
                    },
                },
                "networkProfile": {
                    "networkInterfaceConfigurations": [{ "name": "nic", "properties": addressing }],
                },
            });
            let properties = json!({
                "orchestrationMode": "Uniform",
                "overprovision": false,
                "upgradePolicy": { "mode": "Manual" },
                "virtualMachineProfile": profile,
            });
            put(
                &set,
                json!({
                    "sku": { "name": "Standard_NC4as_T4_v3", "capacity": 2 },
                    "properties": properties,
                }),
            );
            ("eastus", "Standard_NC4as_T4_v3", network, set)
        }
        _ => {
            let (path, link) =
                ("/compute/v1/projects/sandbox-project", "https://www.googleapis.com");
            let network = format!("{link}{path}/global/networks/main");
            rest(
                format!("POST {path}/global/networks"),
                json!({ "name": "main", "autoCreateSubnetworks": false }),
            );
            rest(
                format!("POST {path}/regions/us-central1/subnetworks"),
                json!({ "name": "work", "network": network, "ipCidrRange": "10.9.0.0/16" }),
            );
            let image = "projects/debian-cloud/global/images/debian-12";
            let properties = json!({
                "machineType": "g2-standard-4",
                "scheduling": { "onHostMaintenance": "TERMINATE" },
                "disks": [{
                    "initializeParams": { "sourceImage": image, "diskType": "pd-balanced" },
                }],
                "networkInterfaces": [{
                    "subnetwork": format!("{link}{path}/regions/us-central1/subnetworks/work"),
                }],
            });
            let names = json!({ "left": {}, "right": {} });
            rest(
                format!("POST {path}/zones/us-central1-b/instances/bulkInsert"),
                json!({
                    "count": "2",
                    "perInstanceProperties": names,
                    "instanceProperties": properties,
                }),
            );
            let nodes = "zones/us-central1-b/instances/left,zones/us-central1-b/instances/right";
            ("us-central1", "g2-standard-4", "main".to_owned(), nodes.to_owned())
        }
    };
    Theirs { cloud, region, instance_type, network, nodes }
}

impl Theirs {
    fn network(&self, block: &str, more: &str) -> String {
        let Self { cloud, region, .. } = self;
        format!(
            "{block} \"network\" \"main\" {{\ncloud = \"{cloud}\"\nregion = \"{region}\"\n{more}\n}}\n"
        )
    }

    fn pool(&self, more: &str) -> String {
        named(
            "train",
            &format!(
                r#"instance_types = "{}"; regions = "{}"; gpus = 2; {more}"#,
                self.instance_type, self.region
            ),
        )
    }
}

#[test]
fn the_command_takes_over_nodes_which_then_grow_shrink_and_go_like_any_others() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let theirs = build(&fleet, cloud);
        let (nodes, writes) = (fleet.ids("node"), fleet.writes().len());
        let others: Vec<Value> = fleet
            .get("objects")
            .into_iter()
            .filter(|object| {
                !["node", "virtualMachineScaleSets"].contains(&object["kind"].as_str().unwrap())
            })
            .collect();
        let import = format!("import gpu_pool.train {}", theirs.nodes);
        fleet.configure(&theirs.pool(r#"disk_size = "500GB"; startup_script = "true""#));
        fleet.edit("gpus = 2", "gpus = 1").run(&import).exits(1).says("would release nodes");
        assert!(fleet.files("gpuform.state").is_empty());
        fleet.edit("gpus = 1", "gpus = 2").run(&import).exits(0).says("Imported gpu_pool.train");
        fleet.run(&import).exits(1).says("already");
        assert_eq!(fleet.writes().len(), writes);
        fleet.apply().says("0 added, 0 released");
        assert_eq!(fleet.ids("node"), nodes);

        fleet.lose_disk();
        fleet.run("apply -auto-approve").exits(1).says("state recover");
        fleet.run("state recover").exits(0);
        fleet.apply().says("0 added, 0 released");
        fleet.edit("gpus = 2", "gpus = 3").apply().says("1 added, 0 released");
        fleet.edit("gpus = 3", "gpus = 1").apply().says("0 added, 2 released");
        assert!(nodes.contains(&fleet.ids("node")[0]));
        fleet.run("destroy -auto-approve").exits(0).says("1 released");
        assert_eq!(fleet.get("objects"), others, "{cloud}");
    }
}

#[test]
fn blocks_take_over_a_network_and_its_nodes_in_a_reviewed_plan() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let theirs = build(&fleet, cloud);
        let nodes = fleet.ids("node");
        let import = |to: &str, id: String| format!("import {{\nto = {to}\nid = {id}\n}}\n");
        fleet.configure(&format!(
            "locals {{ nodes = {} }}\n{}{}{}{}",
            json!(nodes),
            theirs.network("resource", "cidr = \"10.8.0.0/16\""),
            theirs.pool("networks = network.main"),
            import("gpu_pool.train", "local.nodes".to_owned()),
            import("network.main", json!(theirs.network).to_string()),
        ));
        fleet.run("plan").exits(1).says("its range is 10.9.0.0/16");
        let summary = fleet.edit("10.8", "10.9").plan()["summary"].clone();
        assert_eq!(
            json!([summary["adopt"], summary["gpus_added"], summary["gpus_released"]]),
            json!([2, 0, 0])
        );
        fleet.checkout().run("apply plan.json").exits(0);
        fleet.apply();
        assert_eq!(fleet.ids("node"), nodes);

        let more = named(
            "more",
            &format!(
                r#"instance_types = "{}"; gpus = 1; networks = network.main"#,
                theirs.instance_type
            ),
        );
        fleet.write("more.gpu.hcl", more).apply().says("1 added");
        fleet
            .ids("security_group")
            .iter()
            .take(1)
            .for_each(|id| fleet.event(json!({ "delete": id })));
        fleet.run("destroy -auto-approve").exits(0).says("3 released");
        assert_eq!(
            distinct(&fleet.get("objects"), "kind"),
            if cloud == "azure" { vec!["resourceGroups"] } else { vec![] }
        );
    }
}

#[test]
fn a_pool_lands_in_anothers_network_which_is_never_changed() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let theirs = build(&fleet, cloud);
        let pool = theirs.pool(r#"networks = data.network.main; ssh_from = ["10.200.0.0/16"]"#);
        let network = theirs.network("data", &format!("id = \"{}\"", theirs.network));
        fleet.configure(
            &(network + &pool + "output \"range\" { value = data.network.main.cidr }\n"),
        );
        fleet.run("validate").exits(0);
        fleet.run("plan").exits(0).says("its nodes join subnet");
        let before = fleet.get("objects");
        fleet.apply();
        assert_eq!(fleet.run("output -raw range").out, "10.9.0.0/16");
        assert_eq!(
            (fleet.ids("node").len(), fleet.nodes_by("zone").len()),
            (4, if cloud == "gcp" { 2 } else { 1 })
        );
        fleet.lose_disk();
        fleet.apply().says("1 adopted");
        fleet.lose_disk();
        fleet.run("state recover").exits(0);
        fleet.apply().says("0 added, 0 released");
        fleet.run("destroy -auto-approve -prune").exits(0).says("2 released");
        assert_eq!(fleet.get("objects"), before, "{cloud}");
        fleet
            .edit("id = ", "subnets = \"absent\"\nid = ")
            .run("plan")
            .exits(1)
            .says("has no subnet absent");
        fleet.edit(&format!("id = \"{}", theirs.network), &format!("id = \"{}x", theirs.network));
        fleet.run("plan").exits(1).says("there is no network");
    }
}

#[test]
fn nodes_pass_from_one_project_to_another_only_once_they_have_been_given_up() {
    for cloud in CLOUDS {
        let giver = Fleet::new(&crate::harness::pool(cloud, 2, crate::harness::one_place(cloud)));
        giver.apply();
        let taker = giver.checkout();
        taker.lose_disk();
        taker
            .write("header.gpu.hcl", taker.read("header.gpu.hcl").replace("\"test\"", "\"other\""));
        let nodes = giver.ids("node");
        let import = format!("import gpu_pool.train {}", nodes.join(" "));
        taker.run(&import).exits(1).says("mark of another project");
        taker.run("import gpu_pool.train i-0123").exits(1).says("no such nodes");
        taker.run("import gpu_pool.trian i-0123").exits(1).says("gpu_pool.train");
        let stale = giver.checkout();
        giver.run("state rm gpu_pool.train").exits(0);
        taker.run(&import).exits(0);
        taker.apply().says("0 added, 0 released");
        for command in ["apply -auto-approve", "destroy -auto-approve"] {
            stale.run(command).exits(1).says("mark of another project");
        }
        stale.run("state rm gpu_pool.train").exits(0);
        taker.run("plan -detailed-exitcode").exits(0);
        let all = distinct(&giver.get("objects"), "id");
        giver.configure("").run("apply -auto-approve -prune").exits(0).says("No changes.");
        assert_eq!(
            (distinct(&giver.get("objects"), "id"), giver.ids("node")),
            (all, nodes),
            "{cloud}"
        );
    }
}

#[test]
fn a_forgotten_network_that_keeps_its_name_is_safe_from_an_import_and_once_borrowed_from_prune() {
    let fleet = Fleet::new(&crate::harness::network("main", "gcp", "us-central1"));
    fleet.apply();
    let (before, id) = (distinct(&fleet.get("objects"), "id"), fleet.ids("networks").remove(0));
    fleet.run("state rm network.main").exits(0);
    let theirs = build(&fleet, "gcp");
    fleet.ids("node").iter().for_each(|id| fleet.event(json!({ "delete": id })));
    fleet.edit("10.1.", "10.9.").run("import network.main main").exits(0);
    fleet.configure("").run("apply -auto-approve").exits(0);
    assert_eq!(distinct(&fleet.get("objects"), "id"), before);
    fleet.configure(&theirs.network("data", &format!("id = \"{id}\"")));
    fleet.run("apply -auto-approve -prune").exits(0).says("No changes.");
    assert_eq!(distinct(&fleet.get("objects"), "id"), before);
}

const OTHER_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGKFDuMLIZpsq2BX4Ubo9eXu/aRb0AAbB83ElOswkLIv other";

fn identity(cloud: &str) -> &'static str {
    match cloud {
        "aws" => "slurm-node",
        "azure" => {
            "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/Theirs\
             /providers/Microsoft.ManagedIdentity/userAssignedIdentities/node"
        }
        _ => "node@sandbox-project.iam.gserviceaccount.com",
    }
}

/// Two running nodes of eight H100s that were launched with these arguments and then given up.
/// Returns the command that imports them.
fn given_up(fleet: &Fleet, cloud: &str, arguments: &str) -> String {
    let maker = fleet.neighbour();
    maker.configure(&h100s(cloud, arguments));
    maker.write("header.gpu.hcl", maker.read("header.gpu.hcl").replace("\"test\"", "\"other\""));
    maker.apply();
    maker.run("state rm gpu_pool.train").exits(0);
    format!("import gpu_pool.train {}", fleet.ids("node").join(" "))
}

fn h100s(cloud: &str, more: &str) -> String {
    let place = match cloud {
        "aws" => r#"instance_types = "p5.48xlarge"; regions = "us-east-1""#,
        "azure" => r#"instance_types = "Standard_ND96isr_H100_v5"; regions = "eastus""#,
        _ => r#"instance_types = "a3-megagpu-8g"; regions = "us-central1""#,
    };
    named("train", &format!("{place}; gpus = 16; {more}"))
}

#[test]
fn an_import_refuses_what_the_cloud_contradicts_and_names_what_it_takes_on_trust() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let import = given_up(&fleet, cloud, "");
        let keys = format!("ssh_keys = [{KEY:?}]");
        let mut contradicted =
            vec![format!("identity = {:?}", identity(cloud)), "fabric = true".to_owned()];
        let mut unseen = r#"startup_script = "true""#.to_owned();
        let mut trusted = "`startup_script`".to_owned();
        let disk = r#"disk_size = "2000GB""#;
        if cloud == "aws" {
            contradicted.push(r#"image = "ami-0123456789abcdef0""#.to_owned());
            unseen = format!("{unseen}; {keys}; {disk}");
            trusted = format!("`disk_size`, `ssh_keys`, {trusted}");
        } else {
            contradicted.extend([keys, disk.to_owned()]);
        }
        for argument in contradicted {
            let (name, _) = argument.split_once(' ').unwrap();
            let run = fleet.configure(&h100s(cloud, &argument)).run(&import);
            run.exits(1).says(&format!("its nodes do not meet `{name}`"));
        }
        assert!(fleet.files("gpuform.state").is_empty());

        let block =
            format!("import {{\nto = gpu_pool.train\nid = {}\n}}\n", json!(fleet.ids("node")));
        let warning = format!("the import of gpu_pool.train takes on trust: {trusted}");
        let plan = fleet.configure(&(h100s(cloud, &unseen) + &block)).plan();
        assert!(distinct(plan["warnings"].as_array().unwrap(), "summary").contains(&warning));
        let run = fleet.configure(&h100s(cloud, &unseen)).run(&import).exits(0).says(&warning);
        assert!(!run.err.contains("-target"));
    }
}

/// The distinct ways in which the nodes are placed and connected.
fn surroundings(fleet: &Fleet) -> BTreeSet<String> {
    let describe = |node: &Value| {
        let details = &node["details"];
        let interfaces =
            details["networkInterfaceSet"].as_array().or(details["networkInterfaces"].as_array());
        let mut parts = vec![&node["zone"], &details["placement"], &details["resourcePolicies"]];
        for interface in interfaces.into_iter().flatten() {
            let fields = ["subnetId", "interfaceType", "subnetwork", "nicType"];
            parts.extend(fields.map(|field| &interface[field]));
            parts.push(&interface["attachment"]["networkCardIndex"]);
        }
        // On Azure, all of that belongs to the scale set.
        let scale_set =
            node["id"].as_str().unwrap().split_once("/virtualMachines/").map(|(set, _)| set);
        json!([parts, scale_set]).to_string()
    };
    fleet.objects("node").iter().map(describe).collect()
}

#[test]
fn an_imported_fabric_grows_refills_and_rolls_with_nodes_like_its_own() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let arguments =
            format!("fabric = true; identity = {:?}; ssh_keys = [{KEY:?}]", identity(cloud));
        let import = given_up(&fleet, cloud, &arguments);
        let nodes = fleet.ids("node");
        let run = fleet.configure(&h100s(cloud, &arguments)).run(&import).exits(0);
        assert_eq!(run.err.contains("takes on trust: `ssh_keys`"), cloud == "aws", "{}", run.err);
        assert!(!run.err.contains("slower"), "{}", run.err);
        fleet.apply().says("0 added, 0 released");
        fleet.run("plan").exits(0).says("No changes.");
        for line in ["cost", "cost --live", "reconcile"] {
            fleet.run(line).exits(0);
        }
        assert_eq!(fleet.ids("node"), nodes);

        // Each new node has to be where its neighbours are, with all their groups and interfaces.
        let expected = surroundings(&fleet);
        assert_eq!(expected.len(), 1, "{expected:?}");
        fleet
            .edit("gpus = 16", "gpus = 24\nupdate = \"rolling\"")
            .apply()
            .says("8 added, 0 released");
        fleet.event(json!({ "delete": nodes[0] }));
        fleet.run("reconcile").exits(0);
        fleet
            .run("apply -auto-approve -replace=gpu_pool.train.nodes[\"train-1\"]")
            .exits(0)
            .says("8 added, 8 released");
        fleet
            .edit("gpus = 24", "gpus = 24\nstartup_script = \"true\"")
            .apply()
            .says("24 added, 24 released");
        fleet.wait_for_deletions();
        assert_eq!((fleet.ids("node").len(), surroundings(&fleet)), (3, expected), "{cloud}");
    }
}

#[test]
fn a_fabric_with_only_some_of_its_interfaces_is_never_taken_for_a_whole_one() {
    let fleet = Fleet::empty();
    build(&fleet, "aws");
    let form = format!(
        "Action=RunInstances&InstanceType=p5.48xlarge&ImageId=ami-0de1ea2b1b6000002&MinCount=2&MaxCount=2\
         &NetworkInterface.1.DeviceIndex=0&NetworkInterface.1.InterfaceType=efa&NetworkInterface.1.SubnetId={}",
        fleet.ids("subnet")[0],
    );
    settled(|| fleet.ec2(&form));
    let nodes = fleet.objects("node");
    let ids = distinct(nodes.iter().filter(|node| node["accelerators"] == 8), "id");
    let import = format!("import gpu_pool.train {}", ids.join(" "));
    fleet.configure(&h100s("aws", r#"min_fabric_bandwidth = "3200Gbps""#));
    fleet.run(&import).exits(1).says("`min_fabric_bandwidth`: a node has 1 of 32 interfaces");
    fleet.configure(&h100s("aws", "fabric = true"));
    fleet.run(&import).exits(0).says("slower than its type allows: a node has 1 of 32");
}

#[test]
fn update_decides_what_a_new_key_does_to_imported_nodes() {
    for cloud in CLOUDS {
        let fleet = Fleet::empty();
        let theirs = build(&fleet, cloud);
        let nodes = fleet.ids("node");
        fleet.configure(&theirs.pool(&format!(r#"update = "manual"; ssh_keys = [{KEY:?}]"#)));
        fleet.run(&format!("import gpu_pool.train {}", theirs.nodes)).exits(0);
        fleet.apply().says("0 added, 0 released");
        let outdated = || change(&fleet.plan(), "train")["outdated_nodes"].clone();
        let both = json!(["train-0", "train-1"]);
        // Only Google Cloud shows that these nodes lack the key.
        assert_eq!(outdated(), if cloud == "gcp" { both.clone() } else { json!([]) });

        fleet.edit(KEY, OTHER_KEY).apply().says("0 added, 0 released");
        assert_eq!((fleet.ids("node"), outdated()), (nodes.clone(), both), "{cloud}");
        if cloud == "azure" {
            let set = fleet.objects("virtualMachineScaleSets")[0].to_string();
            assert!(set.contains("/home/someone/.ssh/") && set.contains("GKFDuML"), "{set}");
        }

        let calls = fleet.get("requests").len();
        fleet.edit("manual", "rolling").apply().says("2 added, 2 released");
        assert_eq!(fleet.accelerators_since(calls), (2, 3), "{cloud}");
        assert!(fleet.ids("node").iter().all(|id| !nodes.contains(id)));
    }
}

#[test]
fn a_launch_into_a_subnet_that_its_owner_has_deleted_is_not_retried() {
    for (cloud, kind) in [("aws", "subnet"), ("azure", "subnets"), ("gcp", "subnetworks")] {
        let fleet = Fleet::empty();
        let theirs = build(&fleet, cloud);
        let subnet = fleet.ids(kind).remove(0);
        fleet.ids("node").iter().for_each(|id| fleet.event(json!({ "delete": id })));

        // The pool is planned while the subnet is there, and has to wait for one that has no capacity yet.
        let first = r#"instance_types = "g5.xlarge"; regions = "us-west-2"; gpus = 1; wait_for_capacity = "1h""#;
        fleet.configure(
            &(theirs.network("data", &format!("id = \"{}\"", theirs.network))
                + &named("first", first)
                + &theirs.pool("networks = data.network.main; depends_on = [gpu_pool.first]")),
        );
        fleet.scenario(json!({ "capacity": [{ "region": "us-west-2", "nodes": 0 }] }));
        let earlier = fleet.writes().len();
        let child = fleet.start("apply -auto-approve", 1);
        fleet.event(json!({ "delete": subnet }));
        fleet.scenario(json!({}));
        wait(child).exits(1).says(subnet.rsplit('/').next().unwrap());

        let writes = fleet.writes();
        let refused = writes[earlier..].iter().filter(|call| {
            call["cloud"] == cloud && [400, 404].iter().any(|status| call["status"] == *status)
        });
        assert_eq!(refused.count(), 1, "{cloud}");
        assert_eq!(fleet.nodes_by("region"), ["us-west-2"]);
    }
}
