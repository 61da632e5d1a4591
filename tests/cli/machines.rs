//! Every instance type in the catalog, against the sandbox's rules for its family.

use serde_json::{Value, json};

use crate::harness::{Fleet, named};

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().skip(1).map(|line| line.split(',').collect())
}

/// Applies and destroys one node of each type that `wanted` picks, on its fabric if it has one.
fn apply_each(cloud: &str, wanted: fn(&str) -> bool, check: impl Fn(&str, &Value)) {
    let types = rows(include_str!("../../catalog/machines.csv"));
    let types: Vec<_> = types.filter(|row| row[0] == cloud && wanted(row[1])).collect();
    // Pools share the network of their region, which keeps the test short.
    let (mut networks, mut text) = (Vec::new(), String::new());
    for (index, row) in types.iter().enumerate() {
        let offers = rows(include_str!("../../catalog/offers.csv"));
        let regions: Vec<&str> =
            offers.filter(|offer| offer[1] == row[1]).map(|offer| offer[2]).collect();
        let region = regions
            .iter()
            .find(|region| networks.contains(*region))
            .unwrap_or(&regions[regions.len() - 1]);
        if !networks.contains(region) {
            networks.push(region);
            text += &crate::harness::network(region, cloud, region);
        }
        let arguments = format!(
            r#"instance_types = ["{}"]; gpus = {}; fabric = {}; networks = [network.{region}]; purchase = ["on_demand", "spot"]"#,
            row[1],
            row[4],
            !row[7].is_empty()
        );
        text += &named(&format!("p{index}"), &arguments);
    }
    let fleet = Fleet::new(&text);
    fleet.apply();
    let nodes = fleet.objects("node");
    assert_eq!(nodes.len(), types.len());
    for row in &types {
        let node = nodes.iter().find(|node| node["instance_type"] == row[1]).unwrap();
        assert_eq!(node["accelerators"].to_string(), row[4]);
        check(row[1], &node["details"]);
    }
    for set in fleet.objects("virtualMachineScaleSets") {
        check(set["details"]["sku"]["name"].as_str().unwrap(), &set["details"]);
    }
    fleet.destroy();
}

fn check_aws(name: &str, node: &Value) {
    let image = match name {
        _ if name.starts_with("inf1") => "ami-0de1ea2b1b6000005",
        _ if name.starts_with("inf") || name.starts_with("trn") => "ami-0de1ea2b1b6000004",
        _ if name.starts_with("g7") || name.starts_with("p6-b300") => "ami-0de1ea2b1b6000003",
        _ => "ami-0de1ea2b1b6000002",
    };
    assert_eq!(node["imageId"], image, "{name}");
    let interfaces = node["networkInterfaceSet"].as_array().unwrap().iter();
    let fabric = interfaces.filter(|interface| interface["interfaceType"] == "efa-only");
    let cards: Vec<_> =
        fabric.map(|interface| &interface["attachment"]["networkCardIndex"]).collect();
    let expected = match name {
        "p4d.24xlarge" => 0..4,
        "p5e.48xlarge" => 0..32,
        "p5en.48xlarge" | "trn2.48xlarge" => 0..16,
        "p6-b200.48xlarge" => 0..8,
        "p6-b300.48xlarge" => 1..17,
        _ => return,
    };
    assert_eq!(json!(cards), json!(expected.collect::<Vec<_>>()), "{name}");
}

#[test]
fn every_aws_g_type_applies() {
    apply_each("aws", |name| name.starts_with('g'), check_aws);
}

#[test]
fn every_other_aws_type_applies() {
    // A GB200 is sold only in a Block.
    apply_each("aws", |name| !name.starts_with('g') && !name.contains("gb200"), check_aws);
}

#[test]
fn every_azure_size_applies() {
    apply_each(
        "azure",
        |_| true,
        |name, details| {
            let Some(profile) = details.pointer("/properties/virtualMachineProfile") else {
                return;
            };
            let sku = match name {
                _ if name.contains("MI300X") => "2204-rocm",
                "Standard_ND40rs_v2" => "2204-v100",
                _ if name.contains("GB200") => "2404-gb",
                _ if name.starts_with("Standard_ND") => "2204",
                _ if name.contains("A100") || name.contains("H100") => "2204",
                _ => "22_04-lts-gen2",
            };
            assert_eq!(profile["storageProfile"]["imageReference"]["sku"], sku, "{name}");
            assert_eq!(profile["extensionProfile"].is_object(), sku == "22_04-lts-gen2", "{name}");
        },
    );
}

#[test]
fn every_gcp_gpu_type_applies() {
    apply_each(
        "gcp",
        // An A4X is sold only in a reservation.
        |name| !name.starts_with("tpu-") && !name.starts_with("a4x"),
        |name, node| {
            let interfaces = node["networkInterfaces"].as_array().unwrap();
            let count = |kind: &str| {
                interfaces.iter().filter(|interface| interface["nicType"] == kind).count()
            };
            let (layout, step) = match name {
                "a3-highgpu-8g" => ((5, 0), "gpudirecttcpx"),
                "a3-megagpu-8g" => ((9, 0), "gpudirect-tcpxo"),
                "a3-ultragpu-8g" | "a4-highgpu-8g" => ((2, 8), ""),
                _ if name.ends_with("V100") => ((1, 0), "nvidia-headless"),
                _ => ((1, 0), ""),
            };
            assert_eq!((count("GVNIC"), count("MRDMA")), layout, "{name}");
            assert!(node["metadata"].to_string().contains(step), "{name}");
        },
    );
}

#[test]
fn an_a4x_boots_the_arm_image_in_its_reservation() {
    for (instance_type, fabric) in [("a4x-highgpu-4g", true), ("a4x-maxgpu-4g-metal", false)] {
        let arguments = format!(
            r#"instance_types = "{instance_type}"; gpus = 8; fabric = {fabric}
            reservations = "projects/sandbox-project/zones/us-central1-b/reservations/rack""#
        );
        let fleet = Fleet::new(&named("train", &arguments));
        let rack = json!({
            "id": "rack", "cloud": "gcp", "region": "us-central1", "zone": "us-central1-b",
            "instance_type": instance_type, "nodes": 18,
        });
        fleet.scenario(json!({ "reservations": [rack] }));
        fleet.run("apply -auto-approve").exits(0).says("rack");
        let nodes = fleet.objects("node");
        assert_eq!(nodes.len(), 2);
        assert!(nodes[0]["details"].to_string().contains("arm64"));
        fleet.destroy();
    }
}

#[test]
fn a_spot_node_of_google_asks_for_notice_only_if_it_has_a_use_for_that() {
    for (more, seconds) in [("on_interruption = \"sync\"", json!("120")), ("", Value::Null)] {
        let arguments =
            format!(r#"instance_types = "g2-standard-4"; gpus = 1; purchase = "spot"; {more}"#);
        let fleet = Fleet::new(&named("train", &arguments));
        fleet.apply();
        let scheduling = &fleet.objects("node")[0]["details"]["scheduling"];
        assert_eq!(scheduling["preemptionNoticeDuration"]["seconds"], seconds);
    }
}

#[test]
fn every_tpu_slice_applies() {
    apply_each(
        "gcp",
        |name| name.starts_with("tpu-"),
        |name, node| {
            assert_eq!(node["acceleratorType"], name.trim_start_matches("tpu-"));
        },
    );
}

#[test]
fn the_sandbox_holds_each_family_to_its_rules() {
    let fleet = Fleet::new(&named(
        "train",
        r#"instance_types = ["a3-ultragpu-8g"]; gpus = 8; fabric = true; purchase = ["spot"]; zones = ["us-central1-b"]"#,
    ));
    fleet.apply();
    let mut good = fleet.objects("node")[0]["details"].clone();
    (good["machineType"], good["guestAccelerators"]) = (json!("a3-ultragpu-8g"), json!([]));
    for (pointer, value, refusal) in [
        ("/scheduling/provisioningModel", json!("STANDARD"), "cannot be provisioned that way"),
        ("/disks/0/initializeParams/diskType", json!("pd-balanced"), "that type of disk"),
        ("/networkInterfaces/9/nicType", json!("GVNIC"), "that many interfaces"),
        (
            "/networkInterfaces/9/subnetwork",
            good["networkInterfaces"][1]["subnetwork"].clone(),
            "one RoCE network",
        ),
    ] {
        let mut properties = good.clone();
        *properties.pointer_mut(pointer).unwrap() = value;
        let body = json!({
            "count": "1",
            "perInstanceProperties": { "mine": {} },
            "instanceProperties": properties,
        });
        let (status, reply) = fleet.rest(
            "POST /compute/v1/projects/sandbox-project/zones/us-central1-b/instances/bulkInsert",
            &body,
        );
        assert!(status == 400 && reply.contains(refusal), "{reply}");
    }
}
