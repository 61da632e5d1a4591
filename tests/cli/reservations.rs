//! What a reservation costs, and the warnings about one, wherever a fleet is reviewed.

use serde_json::{Value, json};

use crate::harness::{Fleet, change, named};
use crate::joined::joined;
use crate::policies::{SMALL, ready};
use crate::sizing::block;

const IN_BLOCK: &str = r#"accelerator = "H100"; regions = "us-east-1"; reservations = "cr-1""#;

fn in_hours(hours: i64) -> jiff::Timestamp {
    jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)
}

/// A Block of four p5 nodes, between these hours from now.
fn block_between(starts: i64, ends: i64) -> Value {
    json!({ "reservations": [{
        "id": "cr-1", "cloud": "aws", "region": "us-east-1", "zone": "use1-az2",
        "instance_type": "p5.48xlarge", "nodes": 4, "capacity_block": true,
        "starts": in_hours(starts), "ends": in_hours(ends),
    }] })
}

/// The pool `train`, running on all four nodes of a Block.
fn full_block() -> Fleet {
    let fleet = Fleet::new(&named("train", &format!("{IN_BLOCK}; gpus = 32")));
    fleet.scenario(block_between(-1, 1000));
    fleet.apply();
    fleet
}

fn price_the_block(fleet: &Fleet, hourly: u32) {
    let rule = format!(
        r#"instance_type = "p5.48xlarge"; purchase = "capacity_block"; hourly_cost = {hourly}"#
    );
    fleet.write("pricing.gpu.hcl", block("pricing", &block("override", &rule)));
}

/// Checks every way in which a plan, or a pass of reconcile, reaches a person.
#[track_caller]
fn is_warned_everywhere(fleet: &Fleet, text: &str) {
    for flags in ["", " -refresh-only"] {
        let run = fleet.run(&format!("plan -detailed-exitcode -out=plan.json{flags}")).exits(0);
        assert_eq!(run.err.matches(text).count(), 1, "plan{flags}: {}", run.err);
        let plan = fleet.run("show -json plan.json").json();
        assert!(plan["warnings"].to_string().contains(text), "{}", plan["warnings"]);
        for format in ["text", "sarif", "html"] {
            fleet.run(&format!("show --format {format} plan.json")).exits(0).says(text);
        }
        fleet.run("show --format markdown plan.json").says(", with warnings").says(text);
    }
    let run = fleet.run("reconcile").exits(0);
    assert_eq!(run.err.matches(text).count(), 1, "reconcile: {}", run.err);
}

#[test]
fn a_block_that_ends_soon_is_warned_of_everywhere() {
    let fleet = full_block();
    assert_eq!(fleet.plan()["warnings"], json!([]));
    fleet.run("show --format markdown plan.json").says("✅ No changes");
    fleet.scenario(block_between(-1, 20));
    is_warned_everywhere(&fleet, "reservation cr-1 ends at");
    assert_eq!(
        fleet.plan()["warnings"][0]["location"],
        json!({ "file": "main.gpu.hcl", "line": 4 })
    );
}

#[test]
fn nodes_that_state_lacks_are_warned_of_by_the_drift_check_and_reconcile() {
    let fleet = Fleet::new(&named("a", SMALL));
    fleet.apply();
    let colleague = fleet.checkout();
    colleague.write("more.gpu.hcl", named("b", SMALL)).apply();
    assert!(fleet.plan()["warnings"].to_string().contains("neither state nor configuration"));
    for line in ["plan -refresh-only -detailed-exitcode", "reconcile"] {
        fleet.run(line).exits(0).says("has 1 node that state lacks");
    }
}

#[test]
fn a_block_that_has_started_and_is_not_used_is_warned_of_everywhere() {
    let arguments = format!(r#"{IN_BLOCK}; gpus = 8; purchase = "on_demand""#);
    let fleet = Fleet::new(&named("train", &arguments));
    // No applied plan has shown a move, since the Block was full.
    let mut full = block_between(-1, 1000);
    full["reservations"][0]["nodes"] = json!(0);
    fleet.scenario(full);
    fleet.run("apply -auto-approve").exits(0);
    let on_demand = fleet.plan()["cost"]["hourly_after"].as_f64().unwrap();
    fleet.scenario(block_between(-1, 1000));
    is_warned_everywhere(&fleet, "cr-1 is billed for 4 unused p5.48xlarge");
    assert_eq!(fleet.plan()["cost"]["hourly_after"], on_demand);
    price_the_block(&fleet, 30);
    assert_eq!(fleet.plan()["cost"]["hourly_after"], on_demand + 120.0);

    let run = fleet.run("apply -auto-approve -replace=gpu_pool.train").exits(0);
    assert!(!run.err.contains("runs no node in it"), "{}", run.err);
    assert_eq!(fleet.nodes_by("purchase"), ["capacity_block"]);
}

#[test]
fn an_idle_reservation_is_warned_of_on_every_cloud() {
    for (id, arguments) in [
        ("cr-0123456789abcdef0", r#"accelerator = "H100"; gpus = 8; regions = "us-east-1""#),
        (crate::capacity::AZURE, r#"accelerator = "A100"; gpus = 1; regions = "eastus""#),
        (
            "projects/sandbox-project/zones/us-central1-b/reservations/sample",
            r#"accelerator = "H200"; gpus = 8; regions = "us-central1""#,
        ),
    ] {
        let listing = format!(r#"{arguments}; reservations = "{id}""#);
        let fleet = Fleet::new(&named("train", &listing));
        fleet.apply();
        let emptied = listing.replace("gpus = 8", "gpus = 0").replace("gpus = 1", "gpus = 0");
        fleet.configure(&named("train", &emptied));
        fleet
            .run("apply -auto-approve")
            .exits(0)
            .says("releasing 1 node of gpu_pool.train saves nothing");
        is_warned_everywhere(&fleet, "is billed for 4 unused");
    }
}

#[test]
fn a_block_is_billed_whole_when_its_pool_is_halved() {
    let fleet = full_block();
    price_the_block(&fleet, 30);
    let totals = |plan: &Value| {
        ["before", "after", "worst_case", "worst_increase"]
            .map(|name| plan["cost"][format!("hourly_{name}")].as_f64().unwrap())
    };
    let block_cost = |flags: &str| -> f64 {
        let bill = fleet.run(&format!("cost --json{flags}")).exits(0).json();
        let lines = bill["lines"].as_array().unwrap().iter();
        let nodes = lines.filter(|line| line["detail"].as_str().unwrap().contains("p5.48xlarge"));
        nodes.map(|line| line["monthly_cost"].as_f64().unwrap()).sum()
    };
    let plan = fleet.edit("gpus = 32", "gpus = 16").plan();
    assert_eq!(totals(&plan), [120.0, 120.0, 120.0, 0.0]);
    assert_eq!([block_cost(""), block_cost(" --live")], [120.0 * 730.0; 2]);
    fleet
        .run("show --format markdown plan.json")
        .says("releasing 2 nodes of gpu_pool.train saves nothing")
        .says("Paid for and unused: `2 x p5.48xlarge in cr-1, $60.00 an hour`");

    fleet.run("apply plan.json").exits(0);
    assert_eq!(totals(&fleet.plan()), [120.0, 120.0, 120.0, 0.0]);
    assert_eq!(block_cost(" --live"), 120.0 * 730.0);
    fleet.run("cost").exits(0).says("may hold more nodes than this bill counts");
    assert_eq!(totals(&fleet.edit("gpus = 16", "gpus = 24").plan()), [120.0, 120.0, 120.0, 0.0]);
}

#[test]
fn a_policy_blames_the_pool_with_no_price_and_passes_once_an_override_gives_it_one() {
    let fleet = full_block();
    fleet.write("more.gpu.hcl", named("other", SMALL) + &ready("budget"));
    for flags in ["", " -target=gpu_pool.other"] {
        fleet.run(&format!("plan -out=plan.json{flags}")).exits(3);
        let plan = fleet.run("show -json plan.json").json();
        assert_eq!(plan["policies"][0]["resources"], json!(["gpu_pool.train"]));
        fleet.run("show --format sarif plan.json").says("gpu_pool.train: This change could cost");
    }
    let nodes = fleet.ids("node");
    price_the_block(&fleet, 30);
    let plan = fleet.plan();
    assert_eq!(change(&plan, "train")["hourly_cost"], 120.0);
    assert_eq!(change(&plan, "train")["change"]["actions"], json!(["no-op"]));
    fleet.run("apply plan.json").exits(0);
    assert!(nodes.iter().all(|id| fleet.ids("node").contains(id)));
    fleet.run("reconcile --metrics metrics.prom").exits(0);
    let metrics = fleet.read("metrics.prom");
    let is_cost = |line: &&str| line.starts_with("gpuform_pool_hourly_dollars");
    assert!(metrics.lines().filter(is_cost).any(|line| line.ends_with(" 120")), "{metrics}");
    price_the_block(&fleet, 300);
    fleet.run("plan").exits(3).says("more than $1000 an hour");
}

#[test]
fn a_running_pool_follows_the_pricing_block_and_is_never_moved_by_it() {
    let arguments = r#"instance_types = "g6.xlarge"; regions = "us-east-1"; gpus = 1"#;
    let fleet = Fleet::new(&named("train", &format!("{arguments}; max_hourly_cost = 1")));
    let priced = |rules: String| {
        fleet.write("pricing.gpu.hcl", block("pricing", &rules));
        let plan = fleet.plan();
        assert_eq!(plan["summary"]["gpus_released"], 0);
        plan["cost"]["hourly_after"].as_f64().unwrap()
    };
    let half = || block("discount", "percent = 50");
    assert_eq!(priced(half()), 0.4024);
    fleet.apply();
    assert_eq!(priced(String::new()), 0.8048);
    assert_eq!(priced(crate::sizing::priced("g6.xlarge", "5")), 5.0);
    fleet.apply();
    assert_eq!(priced(half()), 0.4024);
}

#[test]
fn a_comment_gives_what_has_a_price_when_one_pool_has_none() {
    let fleet = full_block();
    fleet.write("more.gpu.hcl", joined("aws gcp", "bandwidth = \"1Gbps\""));
    let plan = fleet.plan();
    assert_eq!(plan["cost"]["hourly_after"], Value::Null);
    assert_eq!(
        plan["cost"]["partial"]["hourly_after"],
        json!({ "at_least": 0.3, "resources": ["gpu_pool.train"] })
    );
    fleet
        .run("show --format markdown plan.json")
        .says(r"| An hour | unknown | At least \$0.30 | **+\$0.30** | At least \$0.30 |")
        .says("A price is missing for: `gpu_pool.train`.");
    fleet.run("show plan.json").says("Cost: unknown -> at least $0.30 an hour");
    fleet.edit("gpus = 32", "gpus = 8").plan();
    fleet.run("show --format markdown plan.json").says(r"**+\$0.30, and an unknown sum**");
}

#[test]
fn a_reservation_that_cannot_be_read_is_not_taken_for_one_that_is_gone() {
    let fleet = full_block();
    fleet.edit("gpus = 32", "gpus = 16").apply();
    let mut scenario = block_between(-1, 1000);
    scenario["faults"] = json!([{ "operation": "DescribeCapacityReservations", "effect": "deny" }]);
    fleet.scenario(scenario);
    is_warned_everywhere(&fleet, "reservation cr-1 cannot be read");
    for line in ["plan -replace=gpu_pool.train.nodes[\"train-0\"]", "plan -replace=gpu_pool.train"]
    {
        fleet.run(line).exits(1).says("cannot read reservation cr-1");
    }
    fleet.edit("gpus = 16", "gpus = 24").run("plan").exits(1).says("cannot read reservation cr-1");
}
