//! Nothing goes, and nothing is changed, that the plan did not show.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::harness::{Fleet, change, named, wait};
use crate::link::linked;
use crate::ordering::{REGIONS, T4};

fn small(region: &str, gpus: u32, more: &str) -> String {
    named("train", &format!("{T4}; gpus = {gpus}; regions = \"{region}\"; {more}"))
}

/// An apply that has shown its plan, and is waiting for an answer.
fn at_the_prompt(fleet: &Fleet) -> Child {
    let mut child =
        fleet.command("apply").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut said = Vec::new();
    while !said.ends_with(b"will be accepted: ") {
        let mut byte = [0];
        child.stderr.as_mut().unwrap().read_exact(&mut byte).unwrap();
        said.push(byte[0]);
    }
    child
}

fn agree(mut apply: Child) -> crate::harness::Run {
    apply.stdin.take().unwrap().write_all(b"yes\n").unwrap();
    wait(apply)
}

#[test]
fn a_failed_growth_leaves_the_nodes_that_a_colleague_added_while_it_waited() {
    for (_, region) in REGIONS {
        let fleet = Fleet::new(&small(region, 2, ""));
        fleet.apply();
        let other = fleet.checkout();
        let waiting = at_the_prompt(other.edit("gpus = 2", "gpus = 6"));
        fleet.edit("gpus = 2", "gpus = 4").apply();
        let nodes = fleet.ids("node");
        fleet.scenario(json!({ "capacity": [{ "nodes": 4 }] }));
        agree(waiting).exits(1).says("cannot get 6 GPUs");
        assert_eq!(fleet.ids("node"), nodes, "{region}");
    }
}

#[test]
fn a_failed_growth_leaves_the_nodes_that_a_colleague_added_while_it_ran() {
    let fleet = Fleet::new(&small("us-east-1", 2, ""));
    fleet.apply();
    let other = fleet.checkout();
    other.edit("gpus = 2", "gpus = 6\nwait_for_capacity = \"8s\"");
    fleet.scenario(json!({ "capacity": [{ "nodes": 4 }] }));
    let trying = other.start("apply -auto-approve", 1);
    fleet.edit("gpus = 2", "gpus = 4").run("apply -auto-approve").exits(0);
    let nodes = fleet.ids("node");
    wait(trying).exits(1).says("cannot get 6 GPUs");
    assert_eq!((nodes.len(), fleet.ids("node")), (4, nodes.clone()));
}

#[test]
fn a_yes_is_not_taken_for_more_than_was_asked() {
    let fleet = Fleet::new(&small("us-east-1", 2, ""));
    fleet.apply();
    let waiting = at_the_prompt(fleet.edit("gpus = 2", "gpus = 3"));
    fleet.event(json!({ "delete": fleet.ids("node")[0] }));
    let writes = fleet.writes().len();
    agree(waiting).exits(1).says("went stale while it waited").says("would now add 2 GPUs, not 1");
    assert_eq!(fleet.writes().len(), writes);
}

#[test]
fn remaking_a_circuit_that_has_a_contract_is_a_replacement() {
    let protected =
        "method = \"partner\"\nterm_months = 36\nlifecycle {\nprevent_destroy = true\n}";
    let fleet = Fleet::new(&linked("1Gbps").replace("method = \"partner\"", protected));
    fleet.apply();
    fleet.run("plan -out=quiet.json").exits(0);
    fleet.event(json!({ "delete": fleet.ids("expressRouteCircuits")[0] }));
    let writes = fleet.writes().len();
    fleet.run("apply -auto-approve").exits(1).says("has `prevent_destroy`").says("ends early");
    fleet.run("apply quiet.json").exits(0).says("the rest of the fleet is left as it is");
    assert_eq!(fleet.writes().len(), writes);

    let plan = fleet.edit("prevent_destroy = true", "prevent_destroy = false").plan();
    assert_eq!((&plan["summary"]["replace"], &plan["summary"]["update"]), (&json!(1), &json!(0)));
    assert!(plan["cost"]["termination_fee"].as_f64() > Some(10_000.0));
    fleet.apply();
    assert_eq!(fleet.get("links")[0]["up"], true);
}

#[test]
fn a_saved_plan_is_refused_where_its_arguments_come_out_otherwise() {
    let cases = [
        ("tags = { from = basename(path.cwd) }", "another `tags`"),
        ("startup_script = \"echo ${basename(path.cwd)}\"", "another"),
        ("startup_script = sensitive(\"echo ${basename(path.cwd)}\")", "a sensitive argument"),
        ("drain = [\"echo\", path.cwd]", "another `drain`"),
    ];
    for (argument, message) in cases {
        let fleet = Fleet::new(&small("us-east-1", 1, argument));
        fleet.plan();
        fleet.checkout().run("apply plan.json").exits(1).says("is stale").says(message);
        assert!(fleet.writes().is_empty());
        fleet.run("apply plan.json").exits(0);
    }
}

#[test]
fn each_member_of_an_azure_launch_is_judged_alone() {
    let needs =
        r#"accelerator = "H100"; gpus = 64; fabric = true; min_gpus = 48; clouds = "azure""#;
    let fleet = Fleet::new(&named("train", needs));
    let first = change(&fleet.plan(), "train")["placement"]["region"].clone();
    fleet.scenario(json!({ "faults": [{ "region": first, "effect": "failed_member" }] }));
    fleet.run("apply plan.json").exits(0).says("has 56 of 64 GPUs");
    assert_eq!((fleet.ids("node").len(), json!(fleet.nodes_by("region"))), (7, json!([first])));
    fleet.destroy();

    fleet
        .edit("min_gpus = 48", "")
        .apply()
        .says("only 7 of its nodes came up")
        .says("falling back");
    assert_eq!(fleet.ids("node").len(), 8);
    assert!(fleet.objects("node").iter().all(|node| node["region"] != first));
}
