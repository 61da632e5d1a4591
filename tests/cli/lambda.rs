//! Lambda Cloud, through its plugin.

use serde_json::{Value, json};

use crate::harness::{Fleet, KEY, change, distinct, named};

const PROVIDER: &str = "provider \"lambda\" {}\n";

pub fn pool(nodes: u32, more: &str) -> String {
    let place = r#"instance_types = "gpu_1x_a10"; regions = "us-west-1""#;
    PROVIDER.to_owned() + &named("train", &format!("{place}; gpus = {nodes}; {more}"))
}

fn h100s() -> Fleet {
    let needs = r#"accelerator = "H100"; gpus = 16; gpus_per_node = 8; regions = ["us-east-1", "us-west-1"]"#;
    Fleet::new(&(PROVIDER.to_owned() + &named("train", needs)))
}

fn launches(fleet: &Fleet, status: u16) -> usize {
    let all = fleet.writes();
    all.iter().filter(|call| call["operation"] == "launch" && call["status"] == status).count()
}

#[test]
fn its_offers_compete_on_price_and_a_plan_warns_of_its_open_firewall() {
    let fleet = h100s();
    fleet.run("plan").exits(0).says("allow SSH from anywhere");
    let plan = fleet.plan();
    let train = change(&plan, "train");
    assert_eq!(train["placement"]["instance_type"], "gpu_8x_h100_sxm5");
    assert_eq!(train["placement"]["hourly_cost"], 63.84);
    assert_eq!(distinct(train["fallbacks"].as_array().unwrap(), "cloud"), ["aws", "lambda"]);
    fleet.run("apply plan.json").exits(0);
    assert_eq!((fleet.nodes_by("cloud"), launches(&fleet, 200)), (vec!["lambda".to_owned()], 2));
    fleet.run("offers --accelerator H100").exits(0).says("gpu_8x_h100_sxm5");
    fleet.run("cost").exits(0).says("lambda");
    fleet.destroy();
}

#[test]
fn a_pool_that_gets_only_some_nodes_there_gives_them_back_and_fails_over() {
    let fleet = h100s();
    let faults = [json!({ "cloud": "lambda", "operation": "launch", "effect": "stale_read" })];
    fleet.scenario(json!({ "capacity": [{ "cloud": "lambda", "nodes": 1 }], "faults": faults }));
    fleet.apply();
    assert_eq!((launches(&fleet, 200), launches(&fleet, 400)), (2, 2));
    assert_eq!(distinct(&fleet.get("objects"), "cloud"), ["aws"]);
}

#[test]
fn a_pool_fails_over_to_it() {
    let fleet = h100s();
    fleet.edit("gpus = 16", "gpus = 16\nclouds = [\"aws\", \"lambda\"]");
    fleet.write("pricing.gpu.hcl", "pricing {\ndiscount {\ncloud = \"aws\"\npercent = 90\n}\n}");
    fleet.scenario(json!({ "capacity": [{ "cloud": "aws", "nodes": 0 }] }));
    assert_eq!(change(&fleet.plan(), "train")["placement"]["cloud"], "aws");
    fleet.apply();
    assert_eq!(distinct(&fleet.get("objects"), "cloud"), ["lambda"]);
}

#[test]
fn lost_replies_and_lagging_reads_launch_no_node_twice() {
    crate::harness::in_parallel(1..=6, 3, |seed| {
        let fleet = Fleet::new(&pool(4, ""));
        let faults = ["drop_reply", "stale_read", "throttle", "error"]
            .map(|effect| json!({ "effect": effect, "rate": 0.12 }));
        fleet.scenario(json!({ "seed": seed, "faults": faults }));
        fleet.apply();
        assert_eq!((launches(&fleet, 200), fleet.get("objects").len()), (4, 6), "seed {seed}");
        fleet.destroy();
    });
}

#[test]
fn launches_keep_to_the_rate_limit_that_the_sandbox_enforces() {
    let fleet = Fleet::new(&pool(8, ""));
    fleet.apply();
    // A busy machine can bunch two calls up. With no pacing, every launch but the first is refused.
    assert!(launches(&fleet, 429) < 4, "{:?}", fleet.writes());
    let statuses =
        (0..50).map(|_| fleet.rest("POST /api/v1/instance-operations/launch", &json!({})).0);
    assert!(statuses.collect::<Vec<_>>().contains(&429));
}

#[test]
fn nodes_get_their_keys_script_image_and_firewall_and_no_token_is_kept() {
    let boot = format!(
        "ssh_keys = [\"{KEY}\"]; ssh_from = [\"192.0.2.0/24\"]; startup_script = \"echo hi\""
    );
    let fleet = Fleet::new(&pool(1, &boot));
    fleet.plan();
    let run = fleet.apply();
    let node = &fleet.objects("node")[0]["details"];
    assert!([KEY, "echo hi"].iter().all(|text| node["user_data"].as_str().unwrap().contains(text)));
    assert_eq!(node["image"]["id"], "us-west-1-image-2");
    let rule = &fleet.objects("firewall_ruleset")[0]["details"]["rules"][0];
    assert_eq!(
        (&rule["port_range"], &rule["source_network"]),
        (&json!([22, 22]), &json!("192.0.2.0/24"))
    );
    let files = fleet.files("").into_values().map(|bytes| String::from_utf8(bytes).unwrap());
    let written = files.collect::<String>() + &run.out + &run.err;
    let secrets = fleet.get("secrets");
    assert_eq!(secrets.len(), 2);
    assert!(secrets.iter().all(|secret| !written.contains(secret.as_str().unwrap())));
}

#[test]
fn a_rename_keeps_the_nodes_and_forgetting_lets_go_of_them() {
    let fleet = Fleet::new(&pool(2, ""));
    fleet.apply();
    let before = fleet.ids("node");
    fleet.write("moved.gpu.hcl", "moved {\nfrom = gpu_pool.train\nto = gpu_pool.other\n}");
    fleet.edit("\"train\"", "\"other\"").apply();
    fleet.run("state rm gpu_pool.other").exits(0);
    fleet.write("moved.gpu.hcl", "").configure(PROVIDER).run("apply -auto-approve -prune").exits(0);
    assert_eq!(fleet.ids("node"), before);
}

#[test]
fn what_it_cannot_do_is_refused_before_any_call() {
    for (argument, why) in [
        ("idle_timeout = \"1h\"", "still billed"),
        ("disk_size = \"9TB\"", "its disk is fixed"),
        ("ssh_from = [for i in range(21) : \"192.0.2.${i}/32\"]", "rules past 20"),
        ("tags = { Team = \"a\" }", "lambda does not allow"),
    ] {
        let fleet = Fleet::new(&pool(1, argument));
        fleet.run("plan").exits(1).says(why);
        assert_eq!(fleet.get("requests"), [] as [Value; 0]);
    }
    let network = crate::harness::network("own", "lambda", "us-west-1");
    Fleet::new(&(PROVIDER.to_owned() + &network)).run("validate").exits(1).says("has no networks");
}

#[test]
fn its_prices_are_updated_and_kept_while_it_is_not_in_use() {
    let fleet = Fleet::new(&pool(2, ""));
    fleet.run("catalog update --cloud lambda --out gpuform.prices.csv").exits(0);
    assert_eq!(change(&fleet.plan(), "train")["placement"]["hourly_cost"], 2.0);
    fleet.configure("").run("catalog update --cloud gcp --out gpuform.prices.csv").exits(0);
    assert!(fleet.read("gpuform.prices.csv").contains("lambda,gpu_1x_a10,us-west-1,,on_demand,1,"));
}

#[test]
fn a_gh200_boots_the_arm_image() {
    let fleet = Fleet::new(&pool(1, "").replace("gpu_1x_a10", "gpu_1x_gh200"));
    fleet.run("apply -auto-approve").exits(0);
    assert_eq!(fleet.objects("node")[0]["details"]["image"]["id"], "us-west-1-image-3");
    fleet.destroy();
}
