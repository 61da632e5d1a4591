//! `check`, `for_each` on `import`, `replace_triggered_by` and `plantimestamp`.

use serde_json::json;

use crate::harness::{Fleet, change, named, network};
use crate::owners::build_network;

fn pool(name: &str, more: &str) -> String {
    named(name, &format!(r#"instance_types = "g2-standard-4"; zones = "us-east4-a"; {more}"#))
}

fn check(name: &str, condition: &str, more: &str) -> String {
    format!(
        "check \"{name}\" {{\n{more}assert {{\ncondition = {condition}\nerror_message = \"No {name}.\"\n}}\n}}\n"
    )
}

#[test]
fn a_check_warns_when_it_can_be_decided_and_stops_nothing() {
    let absent =
        "data \"network\" \"gone\" {\ncloud = \"gcp\"\nregion = \"us-east4\"\nid = \"gone\"\n}\n";
    let fleet = Fleet::new(
        &[
            pool("train", "gpus = 1"),
            check("size", "gpu_pool.train.gpus > 1", ""),
            check("address", "gpu_pool.train.nodes[0].private_ip == \"\"", ""),
            check("passes", "gpu_pool.train.gpus == 1", ""),
            check("network", "data.network.gone.cidr != \"\"", absent),
        ]
        .concat(),
    );
    let planned = fleet
        .run("plan -out=plan.json")
        .exits(0)
        .says("check.size: No size.")
        .says("there is no network");
    assert!(!planned.err.contains("No address.") && !planned.err.contains("No passes."));
    fleet.run("apply plan.json").exits(0).says("check.address: No address.");
    fleet.run("plan -detailed-exitcode").exits(0).says("No address.");
    fleet.write("more.gpu.hcl", "output \"a\" { value = data.network.gone.cidr }\n");
    fleet.run("validate").exits(1).says("only inside check `network`");
}

#[test]
fn one_import_block_takes_over_several_networks() {
    let fleet = Fleet::empty();
    let ids = json!({ "10": build_network(&fleet, "aws"), "11": build_network(&fleet, "aws2") });
    let networks = network("all", "aws", "us-east-1")
        .replace("cidr = \"10.1.", "for_each = local.ids\ncidr = \"10.${each.key}.");
    let import = "import {\nfor_each = local.ids\nto = network.all[each.key]\nid = each.value\n}\n";
    fleet.configure(&format!("locals {{ ids = {ids} }}\n{networks}{import}"));
    assert_eq!(fleet.plan()["summary"]["adopt"], 2);
    fleet.apply();
    assert_eq!(fleet.ids("vpc").len(), 2);
    fleet.edit("all[each.key]", "all[[each.key]]").run("validate").exits(1).says("a key must be");
}

#[test]
fn a_trigger_replaces_once_even_across_a_failed_apply_and_never_for_a_refill() {
    let follower = |name, trigger| {
        pool(name, &format!("gpus = 1; lifecycle {{ replace_triggered_by = [{trigger}] }}"))
    };
    let fleet = Fleet::new(
        &(pool("head", "gpus = 1; tags = { release = \"one\" }")
            + &follower("whole", "gpu_pool.head")
            + &follower("sized", "gpu_pool.head.gpus")),
    );
    fleet.apply();
    fleet.event(json!({ "delete": fleet.named_nodes()["head-0"] }));
    fleet.apply().says("1 added, 0 released");

    let plan = fleet.edit("\"one\"", "\"two\"").plan();
    assert_eq!(change(&plan, "sized")["change"]["actions"], json!(["no-op"]));
    assert_eq!(change(&plan, "whole")["change"]["actions"], json!(["create", "delete"]));
    fleet.run("show plan.json").says("gpu_pool.head changes, and `replace_triggered_by` names it");

    // The head is retagged, and then its follower's replacement cannot be launched.
    let old = fleet.named_nodes();
    fleet
        .scenario(json!({ "faults": [{ "operation": "instances.bulkInsert", "effect": "deny" }] }));
    fleet.run("apply plan.json").exits(1);
    fleet.scenario(json!({}));
    fleet.run("reconcile");
    assert_eq!(fleet.named_nodes(), old);
    fleet.apply().says("1 added, 1 released");
    assert_ne!(fleet.named_nodes()["whole-0"], old["whole-0"]);

    fleet.edit("\"two\"", "\"three\"").run("apply -auto-approve -target=gpu_pool.head").exits(0);
    fleet.apply().says("1 added, 1 released");

    fleet.edit("head.gpus", "head.gpu").run("plan").exits(1).says("did you mean `gpus`");
    fleet
        .edit("gpu_pool.head.gpu", "var.a")
        .run("validate")
        .exits(1)
        .says("a resource of this module");
}

#[test]
fn a_saved_plan_is_applied_with_the_time_at_which_it_was_made() {
    let fleet = Fleet::new("output \"at\" { value = plantimestamp() }\n");
    fleet.plan();
    let mut saved: serde_json::Value = serde_json::from_str(&fleet.read("plan.json")).unwrap();
    let shown = saved["report"]["output_changes"]["at"]["after"].as_str().unwrap();
    assert!(saved["planned_at"].as_str().unwrap().starts_with(shown.trim_end_matches('Z')));
    saved["planned_at"] = json!("2026-01-02T03:04:05Z");
    fleet
        .write("plan.json", saved.to_string())
        .run("apply plan.json")
        .exits(0)
        .says("2026-01-02T03:04:05Z");
}
