use serde_json::json;

use crate::harness::{Fleet, finish};

#[test]
fn every_example_is_formatted_applies_and_destroys() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let fleet = Fleet::example(&name);
        fleet.run("fmt -check -recursive").exits(0);
        // These are run by `pipeline.rs`, `interop/test_plugin.py`, `policies.rs` and
        // `benches/beside-terraform`.
        if ["ci", "plugin", "policies", "terraform"].contains(&name.as_str()) {
            continue;
        }
        fleet.run("validate").exits(0);
        fleet.apply();
        assert!(!fleet.objects("node").is_empty());
        let (state, writes) = (fleet.files("gpuform.state"), fleet.writes().len());
        fleet.apply().says("No changes.");
        assert_eq!((fleet.files("gpuform.state"), fleet.writes().len()), (state, writes));
        fleet.destroy();
    }
}

#[test]
fn the_quickstart_runs_in_the_built_in_sandbox() {
    let fleet = Fleet::example("quickstart");
    let run = |line: &str| {
        finish(
            fleet
                .command(line)
                .env_remove("GPUFORM_SANDBOX")
                .current_dir("/")
                .arg(format!("-chdir={}", fleet.path("").display())),
            "",
        )
    };
    run("apply --sandbox -auto-approve")
        .exits(0)
        .says("Apply complete in the sandbox! Resources: 6 created. GPUs: 192 added");
    run("plan --sandbox -detailed-exitcode").exits(0);
    assert_eq!(
        run("output --sandbox -json").exits(0).json()["link"],
        json!({ "sensitive": false, "type": "string", "value": "up" })
    );
    run("show").exits(0).says("has no state").says("add --sandbox");
    assert_eq!(fleet.read(".gpuform/.gitignore"), "*\n");
    run("destroy --sandbox -auto-approve").exits(0).says("192 released");
    assert!(fleet.get("requests").is_empty());
}

#[test]
fn a_plan_says_where_why_and_what_it_costs() {
    let fleet = Fleet::example("quickstart");
    let run = fleet.run("plan -detailed-exitcode -target=gpu_pool.train").exits(2);
    insta::assert_snapshot!(run.out);
    let plan = fleet.plan();
    let train = plan["resource_changes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|change| change["address"] == "gpu_pool.train")
        .unwrap();
    assert_eq!(train["change"]["actions"], json!(["create"]));
    for (field, value) in [
        ("cloud", json!("aws")),
        ("country", json!("US")),
        ("nodes", json!(8)),
        ("purchase", json!("on_demand")),
        ("hourly_cost", json!(440.32)),
    ] {
        assert_eq!(train["placement"][field], value);
    }
    assert_eq!(
        (&plan["summary"]["create"], &plan["summary"]["gpus_added"]),
        (&json!(6), &json!(192))
    );
    assert!(plan["cost"]["unpriced"].as_array().unwrap().contains(&json!("gpu_pool.train: disks")));
    assert!(fleet.writes().is_empty());
}
