//! Where an account differs from the catalog: its regions, what it is offered, and its other quotas.

use serde_json::{Value, json};

use crate::additions::denying;
use crate::harness::{CLOUDS, Fleet, KEY, change, distinct, named, one_place, pool};

const P5: &str = r#"instance_types = "p5.48xlarge"; regions = "us-east-1"; fabric = true; ssh_from = ["203.0.113.7/32"]"#;

fn calls(fleet: &Fleet, operation: &str) -> usize {
    fleet.get("requests").iter().filter(|call| call["operation"] == operation).count()
}

/// The regions of the first choice and of the fallbacks.
fn listed_regions(fleet: &Fleet) -> Vec<String> {
    let plan = fleet.plan();
    let train = change(&plan, "train");
    distinct(train["fallbacks"].as_array().unwrap().iter().chain([&train["placement"]]), "region")
}

#[test]
fn a_region_that_is_not_enabled_is_never_called() {
    let fleet = Fleet::new(&named("train", r#"accelerator = "T4"; gpus = 1; clouds = "aws""#));
    fleet.scenario(json!({ "fresh_account": true }));
    fleet.event(json!({ "down": { "cloud": "aws", "region": "me-south-1" } }));
    fleet.event(json!({ "enable": "compute.googleapis.com" }));
    fleet.run("plan").exits(0);
    assert_eq!(calls(&fleet, "DescribeRegions"), 1);
    fleet.apply();
    fleet.lose_disk();
    fleet.run("state recover").exits(0);
    fleet.run("destroy -prune -auto-approve").exits(0);
    let failed = fleet
        .get("requests")
        .into_iter()
        .filter(|call| call["status"] == 401 || call["status"] == 503);
    assert_eq!(Vec::from_iter(failed), [] as [Value; 0]);
}

#[test]
fn exclude_regions_gets_a_plan_past_a_region_that_does_not_answer() {
    let fleet = Fleet::new(&named("train", r#"accelerator = "T4"; gpus = 1; clouds = "aws""#));
    fleet.event(json!({ "down": { "cloud": "aws", "region": "me-south-1" } }));
    fleet.run("plan").exits(1).says("exclude_regions");
    fleet.run("doctor").exits(1).says(r#"exclude_regions = ["me-south-1"]"#);
    let exclude = |regions: &str| {
        let block = format!("provider \"aws\" {{ exclude_regions = {regions} }}");
        fleet.write("header.gpu.hcl", format!("gpuform {{ project = \"test\" }}\n{block}\n"));
    };
    exclude(r#"["me-souht-1"]"#);
    fleet.run("validate").exits(1).says("me-south-1");
    exclude(r#"["me-south-1"]"#);
    fleet.apply();
    fleet.run("plan -prune").exits(0).says("No changes");

    // Nodes that state has in an excluded region are not forgotten.
    let region = fleet.nodes_by("region").remove(0);
    exclude(&format!(r#"["me-south-1", "{region}"]"#));
    fleet.run("destroy -auto-approve").exits(1).says("exclude_regions");
    assert_eq!(fleet.ids("node").len(), 1);
}

#[test]
fn a_place_where_the_account_is_not_offered_the_type_is_not_listed() {
    for cloud in CLOUDS {
        let fleet = Fleet::new(&pool(cloud, 1, ""));
        let plan = fleet.plan();
        let first = &change(&plan, "train")["placement"];
        let rule = json!({ "region": first["region"], "instance_type": first["instance_type"] });
        fleet.scenario(json!({ "unavailable": [rule] }));
        fleet.apply();
        let launches = fleet.writes().into_iter().filter(|call| call["status"] == 400);
        assert!(launches.into_iter().all(|call| call["operation"] != "RunInstances"));
        let node = &fleet.objects("node")[0];
        assert!(
            node["region"] != first["region"] || node["instance_type"] != first["instance_type"]
        );

        let narrow =
            format!("regions = {}\ninstance_types = {}", first["region"], first["instance_type"]);
        let other = fleet.neighbour();
        other.configure(&pool(cloud, 1, &narrow).replace("train", "tune"));
        other.run("plan").exits(1).says("is not offered");
    }
}

#[test]
fn a_restricted_azure_region_does_not_win_the_placement() {
    let fleet = Fleet::new(&pool("azure", 1, ""));
    let closed = change(&fleet.plan(), "train")["placement"]["region"].clone();
    fleet.scenario(json!({ "unavailable": [{ "region": closed }] }));
    assert!(listed_regions(&fleet).iter().all(|region| *region != closed));
    fleet.apply();
}

#[test]
fn a_new_azure_subscription_is_registered_as_the_plan_says() {
    let fleet = Fleet::new(&pool("azure", 2, one_place("azure")));
    fleet.scenario(json!({ "fresh_account": true }));
    fleet.run("plan -out=plan.json").exits(0).says("registered with Microsoft.Compute first");
    fleet.run("apply plan.json").exits(0);
    fleet.apply().says("No changes.");
    assert_eq!((calls(&fleet, "providers.register"), fleet.ids("node").len()), (2, 2));
    assert!(fleet.writes().iter().all(|call| call["status"] != 409));
}

#[test]
fn elastic_ips_are_counted_in_the_plan_and_a_lack_of_them_costs_one_launch() {
    let fleet = Fleet::new(&named("train", &format!("{P5}; gpus = 64")));
    fleet.scenario(json!({ "fresh_account": true }));
    fleet.run("plan").exits(1).says("needs 8 Elastic IPs, 5 left");

    // A role that cannot read the quota finds out after the launch, and pays for that only once.
    let mut scenario = denying(["GetServiceQuota"]);
    scenario["fresh_account"] = json!(true);
    fleet.scenario(scenario);
    fleet.run("apply -auto-approve").exits(1).says("AddressLimitExceeded");
    assert_eq!((calls(&fleet, "RunInstances"), fleet.ids("node").len()), (1, 0));

    fleet.scenario(json!({ "fresh_account": true }));
    fleet.edit("gpus = 64", "gpus = 32").apply();
    assert_eq!(fleet.ids("address").len(), 4);
    fleet.destroy();
}

#[test]
fn a_new_project_has_too_few_networks_and_too_little_disk_for_some_pools() {
    for (needs, shortfall) in [
        (
            r#"instance_types = "a3-megagpu-8g"; gpus = 16; fabric = true"#,
            "needs 9 networks, 4 left",
        ),
        (
            r#"instance_types = "a3-highgpu-8g"; gpus = 16; min_gpus = 8; fabric = true"#,
            "needs 5 networks",
        ),
        (r#"accelerator = "L4"; gpus = 1; disk_size = "600GB""#, "SSD_TOTAL_GB"),
    ] {
        let fleet = Fleet::new(&named("train", &format!(r#"{needs}; regions = "us-central1""#)));
        fleet.scenario(json!({ "fresh_account": true }));
        fleet.event(json!({ "enable": "compute.googleapis.com" }));
        fleet.run("plan").exits(1).says(shortfall);
        fleet.run("doctor").exits(1).says(shortfall).says("console.cloud.google.com");
    }
}

#[test]
fn a_flex_start_request_that_has_no_quota_is_withdrawn() {
    let needs = r#"accelerator = "B200"; gpus = 8; purchase = "flex_start"; max_run_duration = "2d"; zones = "us-central1-b""#;
    let fleet = Fleet::new(&named("train", needs));
    let mut scenario = json!({ "quota": [{ "accelerators": 0 }] });
    fleet.scenario(scenario.clone());
    fleet.run("plan").exits(1).says("0 left");
    scenario["faults"] = denying(["quotaInfos.get", "projects.get"])["faults"].take();
    fleet.scenario(scenario);
    fleet.run("apply -auto-approve").exits(1).says("Quota");
    assert_eq!(fleet.get("objects"), [] as [Value; 0]);
}

#[test]
fn os_login_is_turned_off_for_a_pools_keys_unless_a_policy_requires_it() {
    let fleet = Fleet::new(&pool("gcp", 1, &format!("{}ssh_keys = [{KEY:?}]", one_place("gcp"))));
    fleet.apply();
    fleet.scenario(denying(["instances.disableOsLogin"]));
    fleet.edit("gpus = 1", "gpus = 2").apply();
    let is_off = |node: &&Value| node["details"]["metadata"].to_string().contains("enable-oslogin");
    let nodes = fleet.objects("node");
    assert_eq!((nodes.len(), nodes.iter().filter(is_off).count()), (2, 1));
}

#[test]
fn azure_members_that_are_only_deallocated_are_no_nodes() {
    let fleet = Fleet::new(&pool("azure", 2, one_place("azure")));
    fleet.scenario(json!({
        "capacity": [{ "nodes": 0 }],
        "faults": [{ "operation": "virtualMachineScaleSets.put", "effect": "deallocated_member" }],
    }));
    fleet.run("apply -auto-approve").exits(1).says("no capacity");
    assert_eq!(fleet.get("objects"), [] as [Value; 0]);
}

#[test]
fn a_scale_set_on_a_deprecated_image_grows_on_the_newest_and_keeps_its_nodes() {
    let fleet = Fleet::new(&pool("azure", 1, one_place("azure")));
    fleet.apply();
    let first = fleet.ids("node").remove(0);
    fleet.scenario(json!({ "deprecated_images": ["22.04.2026112001"] }));
    fleet.edit("gpus = 1", "gpus = 2").apply().says("can no longer be launched");
    let nodes = fleet.ids("node");
    assert!(nodes.len() == 2 && nodes.contains(&first));
}

#[test]
fn a_marketplace_image_is_launched_with_its_plan() {
    let image = "image = \"nvidia:ngc_azure_17_11:ngc-base-version-24:latest\"";
    let fleet = Fleet::new(&pool("azure", 1, &format!("{}{image}", one_place("azure"))));
    fleet.apply();
    let set = &fleet.objects("virtualMachineScaleSets")[0]["details"];
    assert_eq!(set["plan"]["product"], "ngc_azure_17_11");
    assert_eq!(set["properties"]["platformFaultDomainCount"], 1);
    fleet.edit("gpus = 1", "gpus = 2").apply();
}

#[test]
fn a_circuit_that_megaport_cancels_and_does_not_end_is_said_to_be_billed() {
    let fleet = Fleet::new(&crate::link::linked("1Gbps"));
    fleet.apply();
    fleet.scenario(json!({ "faults": [{ "cloud": "megaport", "effect": "not_terminated" }] }));
    fleet.run("destroy -auto-approve -wait=15s").exits(1).says("still billed");
    fleet.scenario(json!({}));
    fleet.run("plan -destroy").exits(0).says("interconnect.backbone");
}

#[test]
fn lambda_launches_with_the_pools_first_key() {
    let fleet = Fleet::new(&crate::lambda::pool(1, &format!("ssh_keys = [{KEY:?}]")));
    fleet.run("apply -auto-approve").exits(0);
    let key = KEY.rsplit_once(' ').unwrap().0;
    let keys = fleet.objects("ssh_key");
    assert!(
        keys.len() == 1 && keys[0]["details"]["public_key"].as_str().unwrap().starts_with(key),
        "{keys:?}"
    );
    fleet.destroy();
}

#[test]
fn a_public_pool_takes_the_public_subnet_of_a_network_that_it_was_given() {
    let fleet = Fleet::empty();
    let last = |kind: &str| fleet.ids(kind).pop().unwrap();
    let ec2 = |form: String| crate::adopting::settled(|| fleet.ec2(&format!("Action={form}")));
    ec2("CreateVpc&CidrBlock=10.9.0.0/16".to_owned());
    let vpc = last("vpc");
    // The private one is the larger, which a private pool would prefer.
    for cidr in ["10.9.0.0/20", "10.9.16.0/24"] {
        ec2(format!("CreateSubnet&VpcId={vpc}&CidrBlock={cidr}&AvailabilityZoneId=use1-az4"));
    }
    let subnets = fleet.objects("subnet");
    let public = subnets.iter().find(|own| own["details"]["cidrBlock"] == "10.9.16.0/24").unwrap();
    let public = public["id"].as_str().unwrap();
    ec2("CreateInternetGateway".to_owned());
    let gateway = last("internet_gateway");
    ec2(format!("AttachInternetGateway&VpcId={vpc}&InternetGatewayId={gateway}"));
    ec2(format!("CreateRouteTable&VpcId={vpc}"));
    let table = last("route_table");
    ec2(format!(
        "CreateRoute&RouteTableId={table}&DestinationCidrBlock=0.0.0.0/0&GatewayId={gateway}"
    ));
    ec2(format!("AssociateRouteTable&RouteTableId={table}&SubnetId={public}"));

    let network = format!(
        "data \"network\" \"main\" {{\ncloud = \"aws\"\nregion = \"us-east-1\"\nid = \"{vpc}\"\n}}\n"
    );
    let needs = r#"instance_types = "g6.xlarge"; gpus = 1; ssh_from = ["203.0.113.7/32"]; networks = [data.network.main]"#;
    fleet.configure(&(network + &named("train", needs)));
    fleet.run("apply -auto-approve").exits(0).says("has DNS host names off");
    assert!(fleet.objects("node")[0]["details"].to_string().contains(public));
}
