//! What a pool builds, and when, on its way past places that have no GPUs.

use serde_json::{Value, json};

use crate::additions::denying;
use crate::harness::{CLOUDS, Fleet, change, named, one_place, pool};

pub fn calls(fleet: &Fleet, operation: &str) -> usize {
    fleet.writes().iter().filter(|call| call["operation"] == operation).count()
}

/// The regions of a plan's pool, in the order in which apply tries them.
fn regions(plan: &Value) -> Vec<String> {
    let train = change(plan, "train");
    let places = ["placements", "fallbacks"].map(|field| train[field].as_array().unwrap());
    let mut all = Vec::new();
    for place in places.into_iter().flatten() {
        let region = place["region"].as_str().unwrap().to_owned();
        if !all.contains(&region) {
            all.push(region);
        }
    }
    all
}

fn dry(regions: &[String]) -> Vec<Value> {
    regions.iter().map(|region| json!({ "region": region, "nodes": 0 })).collect()
}

#[test]
fn four_dry_regions_of_aws_cost_one_nat_gateway_and_at_most_130_writes() {
    let arguments = r#"instance_types = "p5.48xlarge"; gpus = 16; fabric = true
        regions = ["us-east-1", "us-east-2", "us-west-2", "eu-north-1", "ap-northeast-1"]"#;
    let fleet = Fleet::new(&named("train", arguments));
    let regions = regions(&fleet.plan());
    fleet.scenario(json!({ "capacity": dry(&regions[..4]) }));
    fleet.apply();
    assert_eq!(fleet.nodes_by("region"), regions[4..5]);
    assert_eq!(calls(&fleet, "CreateNatGateway"), 1);
    assert_eq!(calls(&fleet, "AllocateAddress"), 1);
    assert!(fleet.writes().len() <= 130, "{}", fleet.writes().len());
    assert_eq!(crate::harness::distinct(&fleet.get("objects"), "region"), regions[4..5]);
    fleet.destroy();
}

#[test]
fn a_way_out_is_built_only_where_the_nodes_were_found() {
    for (cloud, nat) in [("azure", "natGateways.put"), ("gcp", "routers.insert")] {
        let fleet = Fleet::new(&pool(cloud, 2, "max_fallbacks = 50"));
        let regions = regions(&fleet.plan());
        fleet.scenario(json!({ "capacity": dry(&regions[..3]) }));
        fleet.apply();
        assert_eq!(fleet.nodes_by("region"), regions[3..4]);
        assert_eq!(calls(&fleet, nat), 1, "{cloud}");
        // Each refusal was final before the next launch, so there were never more than the pool's two.
        assert_eq!(fleet.accelerators_since(0).1, 2);
        fleet.wait_for_deletions();
        for object in fleet.get("objects") {
            assert!(
                object["region"].as_str().is_none_or(|region| region == regions[3]),
                "{object}"
            );
        }
        fleet.destroy();
    }
}

#[test]
fn a_dry_hunt_builds_nothing_that_is_billed_and_leaves_nothing() {
    for cloud in CLOUDS {
        let fleet = Fleet::new(&pool(cloud, 1, "max_fallbacks = 4"));
        fleet.scenario(json!({ "capacity": [{ "nodes": 0 }] }));
        fleet.run("apply -auto-approve").exits(1).says("cannot get");
        for billed in ["CreateNatGateway", "AllocateAddress", "natGateways.put", "routers.insert"] {
            assert_eq!(calls(&fleet, billed), 0, "{billed}");
        }
        assert_eq!(fleet.get("objects"), [] as [Value; 0]);
    }
}

#[test]
fn nodes_that_can_get_no_way_out_are_released() {
    let fleet = Fleet::new(&pool("aws", 1, one_place("aws")));
    fleet.scenario(denying(["CreateNatGateway"]));
    fleet.run("apply -auto-approve").exits(1).says("nat gateway");
    assert_eq!(fleet.ids("node"), [] as [String; 0]);
    fleet.scenario(json!({}));
    fleet.apply();
    assert_eq!(fleet.ids("node").len(), 1);
    fleet.destroy();
}

#[test]
fn a_hint_orders_the_places_that_cost_the_same_and_a_role_may_lack_it() {
    let arguments =
        r#"instance_types = "g2-standard-4"; gpus = 1; regions = "us-central1"; purchase = "spot""#;
    let scenario = json!({
        "capacity": [{ "zone": "us-central1-a", "nodes": 0 }],
        "hints": [{ "zone": "us-central1-c", "chance": 0.9 }],
    });
    let fleet = Fleet::new(&named("train", arguments));
    fleet.scenario(scenario.clone());
    fleet.apply();
    assert_eq!(fleet.nodes_by("zone"), ["us-central1-c"]);

    let fleet = Fleet::new(&named("train", arguments));
    let mut denied = denying(["advice.capacity"]);
    denied["capacity"] = scenario["capacity"].clone();
    denied["hints"] = scenario["hints"].clone();
    fleet.scenario(denied);
    fleet.apply().says("warning").says("compute.advice.capacity");
    assert_eq!(fleet.nodes_by("zone"), ["us-central1-b"]);
}

#[test]
fn azure_is_asked_for_its_spot_scores() {
    let fleet = Fleet::new(&named(
        "train",
        r#"instance_types = "Standard_NC4as_T4_v3"; gpus = 1; purchase = "spot"; max_fallbacks = 50"#,
    ));
    let regions = regions(&fleet.plan());
    fleet.scenario(json!({ "capacity": dry(&regions[..1]) }));
    fleet.apply();
    let is_hint = |call: &Value| call["operation"].as_str().unwrap().contains("generate");
    assert!(fleet.get("requests").iter().any(is_hint));
}
