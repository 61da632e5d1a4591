//! A saved plan, while the rest of the fleet changes.

use serde_json::json;

use crate::harness::{Fleet, named, network};

/// `train` and `serve` have one node each, and a saved plan grows `train` to two.
fn planned(more: &str) -> Fleet {
    let pool = |name: &str| {
        named(
            name,
            &format!(
                r#"instance_types = "g2-standard-4"; zones = "us-east4-a"; networks = network.main; gpus = 1 # {name}"#
            ),
        )
    };
    let outputs = "output \"train\" { value = gpu_pool.train.gpus }\noutput \"serve\" { value = gpu_pool.serve.gpus }\n";
    let fleet = Fleet::new(&format!(
        "{}{}{}{outputs}{more}",
        network("main", "gcp", "us-east4"),
        pool("train"),
        pool("serve")
    ));
    fleet.run("apply -auto-approve").exits(0);
    fleet.edit("1 # train", "2 # train").run("plan -out=plan.json").exits(0);
    fleet
}

/// Applies an edit that was made to the configuration as it was before the plan.
fn colleague_applies(fleet: &Fleet, from: &str, to: &str) {
    let reviewed = fleet.read("main.gpu.hcl");
    fleet.edit("2 # train", "1 # train").edit(from, to).run("apply -auto-approve").exits(0);
    fleet.write("main.gpu.hcl", reviewed);
}

fn names(fleet: &Fleet) -> Vec<String> {
    fleet.named_nodes().into_keys().collect()
}

#[test]
fn a_lost_node_of_another_pool_voids_nothing_whether_or_not_it_has_been_refilled() {
    for is_refilled in [true, false] {
        let fleet = planned("");
        fleet.event(json!({ "delete": fleet.named_nodes()["serve-0"] }));
        if is_refilled {
            fleet.run("reconcile -target=gpu_pool.serve").exits(0);
        }
        let run = fleet.run("apply plan.json").exits(0).says("1 added, 0 released");
        assert_eq!(run.err.contains("gpu_pool.serve would now add"), !is_refilled, "{}", run.err);
        assert_eq!(fleet.ids("node").len(), 2 + usize::from(is_refilled));
        fleet.run("apply plan.json").exits(1).says("gpu_pool.train was changed");
    }
}

#[test]
fn a_colleagues_change_to_another_resource_is_neither_in_the_way_nor_undone() {
    let added = "3 # serve\n}\noutput \"new\" { value = 1 }\nlocals {";
    for is_merged in [false, true] {
        let fleet = planned("");
        colleague_applies(&fleet, "1 # serve", added);
        if is_merged {
            fleet.edit("1 # serve", added);
        }
        fleet.run("apply plan.json").exits(0).says("1 added, 0 released");
        assert_eq!(names(&fleet), ["serve-0", "serve-1", "serve-2", "train-0", "train-1"]);
        assert_eq!(fleet.run("output").out, "new = 1\nserve = 3\ntrain = 2\n");
    }
}

#[test]
fn a_change_to_what_the_plan_changes_or_relies_on_voids_it() {
    for (from, to, why) in [
        ("1 # train", "1\ntags = { a = \"b\" }", "gpu_pool.train was changed"),
        ("cidr", "tags = { a = \"b\" }\ncidr", "network.main"),
    ] {
        let fleet = planned("");
        colleague_applies(&fleet, from, to);
        let writes = fleet.writes().len();
        fleet.run("apply plan.json").exits(1).says("stale").says(why);
        assert_eq!(fleet.writes().len(), writes);
    }
}

#[test]
fn nothing_that_was_not_reviewed_comes_in_with_a_colleagues_change() {
    let fleet = planned("");
    colleague_applies(&fleet, "gpu_pool.train.gpus", "7");
    fleet.run("apply plan.json").exits(1).says("output `train` has changed");

    let fleet = planned("");
    colleague_applies(&fleet, "1 # serve", "2 # serve");
    fleet
        .edit("\"gpu_pool\" \"serve\"", "\"gpu_pool\" \"other\"")
        .edit("gpu_pool.serve", "gpu_pool.other");
    fleet.write("moved.gpu.hcl", "moved {\nfrom = gpu_pool.serve\nto = gpu_pool.other\n}\n");
    fleet.run("apply plan.json").exits(0);
    fleet.run("state list").says("gpu_pool.serve");

    let fleet = planned("");
    let script = r#"startup_script = "echo ${gpu_pool.train.nodes[1].private_ip}""#;
    let worker = named(
        "worker",
        &format!(r#"instance_types = "g2-standard-4"; zones = "us-east4-a"; gpus = 1; {script}"#),
    );
    fleet.write("worker.gpu.hcl", &worker).run("plan -out=plan.json").exits(0);
    fleet.write("worker.gpu.hcl", "");
    colleague_applies(&fleet, "1 # serve", "2 # serve");
    fleet
        .write("worker.gpu.hcl", worker.replace("echo", "ssh"))
        .run("apply plan.json")
        .exits(1)
        .says("unknown until apply");
}

#[test]
fn policies_and_quota_are_judged_on_the_fleet_as_it_then_is() {
    let gpus = "sum([for change in plan.resource_changes : try(change.placement.gpus, 0)])";
    let fleet = planned(&format!(
        "policy \"cap\" {{\ncondition = {gpus} <= 3\nerror_message = \"Too many.\"\n}}\n"
    ));
    colleague_applies(&fleet, "1 # serve", "2 # serve");
    fleet.run("apply plan.json").exits(3).says("Too many.");

    let fleet = planned("");
    fleet.scenario(json!({ "quota": [{ "cloud": "gcp", "instance_type": "g2-standard-4", "accelerators": 3 }] }));
    fleet.run("plan -out=plan.json").exits(0);
    colleague_applies(&fleet, "1 # serve", "2 # serve");
    let writes = fleet.writes().len();
    fleet.run("apply plan.json").exits(1).says("quota");
    assert_eq!(fleet.writes().len(), writes);
}
