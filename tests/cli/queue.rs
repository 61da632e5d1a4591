//! Pools that wait for their GPUs, in `reconcile` or in an apply.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{CLOUDS, Fleet, named, one_place, per_node, pool, wait};
use crate::hunt::calls;
use crate::policies::{SMALL, policy};

pub const QUEUE: &str = "when_unavailable = \"queue\"\n";

pub fn dry(cloud: &str) -> Value {
    json!({ "capacity": [{ "cloud": cloud, "nodes": 0 }] })
}

fn queued(cloud: &str, more: &str) -> Fleet {
    let fleet = Fleet::new(&(pool(cloud, 2, &format!("{QUEUE}max_fallbacks = 3")) + more));
    fleet.scenario(dry(cloud));
    fleet.run("apply -auto-approve").exits(4).says("gpu_pool.train is queued for");
    fleet
}

fn queue_of(fleet: &Fleet) -> Value {
    let status = fleet.run("status -json").json();
    let pools = status["pools"].as_array().unwrap();
    pools.iter().find(|pool| pool["pool"] == "gpu_pool.train").unwrap()["queue"].clone()
}

#[test]
fn a_queued_pool_bills_nothing_and_lands_in_a_reviewed_place_when_one_has_room() {
    for cloud in CLOUDS {
        let fleet = queued(cloud, "");
        let billed = ["node", "failed_vm", "nat_gateway", "address", "natGateways", "routers"];
        fleet.wait_for_deletions();
        for kind in billed.into_iter().chain(["publicIPAddresses"]) {
            assert_eq!(fleet.ids(kind), [] as [String; 0], "{kind}");
        }
        let reviewed = queue_of(&fleet)["places"].as_array().unwrap().clone();
        assert!(reviewed.iter().all(|place| place["answer"] == "no_capacity"), "{reviewed:?}");

        // A later round has only to launch.
        let networks = ["CreateVpc", "virtualNetworks.put", "networks.insert"];
        let built = networks.map(|operation| calls(&fleet, operation));
        fleet.event(json!({ "wait": 7200 }));
        fleet.run("reconcile --metrics=metrics").exits(4);
        assert_eq!(networks.map(|operation| calls(&fleet, operation)), built);
        assert!(queue_of(&fleet)["waited_seconds"].as_u64().unwrap() >= 7200);
        fleet.run("status").says("it has waited 2").says("no capacity");
        let metrics = fleet.read("metrics");
        assert!(metrics.contains("answer=\"no_capacity\"} 1"), "{metrics}");
        assert!(metrics.contains("pool_queued_seconds{"), "{metrics}");

        fleet.scenario(json!({}));
        fleet.run("reconcile").exits(0);
        let nodes = fleet.objects("node");
        assert_eq!(nodes.len(), 2);
        assert_eq!(fleet.accelerators_since(0).1, u64::from(2 * per_node(cloud)));
        assert!(reviewed.iter().any(|place| place["region"] == nodes[0]["region"]));
        assert_eq!(queue_of(&fleet), Value::Null);
        fleet.run("plan -detailed-exitcode").exits(0);
        fleet.destroy();
    }
}

#[test]
fn the_rest_is_built_and_what_needs_the_pool_is_named_and_its_outputs_follow() {
    let more = named("other", SMALL)
        + &named(
            "worker",
            &format!("{SMALL}; startup_script = gpu_pool.train.nodes[0].private_ip"),
        )
        + "output \"head\" { value = gpu_pool.train.nodes[0].private_ip }\n";
    let fleet = queued("aws", &more);
    assert_eq!(fleet.named_nodes().into_keys().collect::<Vec<_>>(), ["other-0"]);
    fleet.scenario(json!({}));
    fleet.run("reconcile").says("waiting for an apply: gpu_pool.worker");
    fleet.run("output -raw head").exits(0).says("10.");
    fleet.apply();
    assert_eq!(fleet.named_nodes().len(), 4);
}

#[test]
fn a_queued_pool_can_be_applied_again_changed_and_destroyed() {
    let fleet = queued("gcp", "");
    fleet.run("apply -auto-approve").exits(4);
    fleet.destroy();

    fleet.run("apply -auto-approve").exits(4);
    fleet.edit("clouds = [\"gcp\"]", "clouds = [\"azure\"]");
    // An edit that nobody has applied is not `reconcile`'s to act on.
    fleet.run("reconcile");
    assert_eq!(fleet.ids("node"), [] as [String; 0]);
    fleet.apply();
    fleet.wait_for_deletions();
    assert_eq!(crate::harness::distinct(&fleet.get("objects"), "cloud"), ["azure"]);
}

#[test]
fn a_policy_that_came_later_holds_a_queued_pool_back() {
    let fleet = queued("gcp", "");
    fleet.write("policy.gpu.hcl", policy("cheap", "plan.cost.hourly_after < 1", ""));
    fleet.scenario(json!({}));
    assert_ne!(fleet.run("reconcile").code, Some(0));
    assert_eq!(fleet.ids("node"), [] as [String; 0]);
}

#[test]
fn a_running_pool_queues_for_its_growth_and_keeps_its_nodes() {
    let fleet = Fleet::new(&pool("gcp", 1, &format!("{QUEUE}{}", one_place("gcp"))));
    fleet.apply();
    let first = fleet.ids("node");
    fleet.scenario(json!({ "capacity": [{ "nodes": 1 }] }));
    fleet
        .edit("gpus = 1", "gpus = 3")
        .run("apply -auto-approve")
        .exits(4)
        .says("queued for 2 GPUs");
    assert_eq!(fleet.ids("node"), first);
    fleet.scenario(json!({ "capacity": [{ "nodes": 2 }] }));
    fleet.run("reconcile").exits(4);
    fleet.wait_for_deletions();
    assert_eq!(fleet.ids("node"), first);
    fleet.scenario(json!({}));
    fleet.run("reconcile").exits(0);
    assert_eq!(fleet.ids("node").len(), 3);
    fleet.run("plan -detailed-exitcode").exits(0);
}

#[test]
fn an_apply_that_waits_lets_others_have_the_lock_and_keeps_its_network() {
    let waiting = pool("aws", 1, &format!("wait_for_capacity = \"5m\"\n{}", one_place("aws")));
    let fleet = Fleet::new(&waiting);
    fleet.scenario(dry("aws"));
    let child = fleet.start("apply -auto-approve", 1);
    while calls(&fleet, "RunInstances") < 2 {
        std::thread::sleep(Duration::from_millis(20));
    }
    fleet.write("other.gpu.hcl", named("other", SMALL));
    fleet.run("apply -auto-approve -target=gpu_pool.other -lock-timeout=60s").exits(0);
    fleet.scenario(json!({}));
    wait(child).exits(0);
    assert_eq!(calls(&fleet, "CreateVpc"), 1);
    assert_eq!(fleet.named_nodes().len(), 2);
    fleet.run("plan -detailed-exitcode").exits(0);
}

#[test]
fn a_pool_that_lands_from_the_queue_says_that_its_standby_needs_an_apply() {
    let fleet = Fleet::new(&pool("gcp", 1, &format!("{QUEUE}strategy = \"standby\"")));
    fleet.scenario(dry("gcp"));
    fleet.run("apply -auto-approve").exits(4);
    fleet.scenario(json!({}));
    fleet.run("reconcile").exits(4).says("has no standby yet");
    fleet.apply();
    fleet.run("reconcile").exits(0);
}
