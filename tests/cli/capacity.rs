//! Quota, and the ways to get nodes other than on demand.

use serde_json::{Value, json};

use crate::harness::{CLOUDS, Fleet, change, distinct, named, one_place, per_node, pool};

const P5: &str = r#"instance_types = ["p5.48xlarge"]; fabric = true; gpus = 64"#;

#[test]
fn the_plan_does_the_quota_arithmetic_on_every_cloud() {
    let fleet = Fleet::empty();
    fleet.scenario(json!({ "quota": [{ "accelerators": 32 }] }));
    for (region, arithmetic) in [
        ("us-east-1", "needs 1,536 vCPUs, 768 left, raise quota L-417A185B"),
        ("eastus", "needs 768 vCPUs, 384 left, raise quota \"standardNDSH100v5Family"),
        ("us-central1", "needs 64 GPUs, 32 left, raise quota GPUS-PER-GPU-FAMILY:NVIDIA_H100"),
    ] {
        let arguments =
            format!(r#"accelerator = "H100"; fabric = true; gpus = 64; regions = ["{region}"]"#);
        fleet.configure(&named("train", &arguments)).run("plan").exits(1).says(arithmetic);
        fleet.edit("gpus = 64", "gpus = 24").apply();
        let (_, help) = arithmetic.split_once("left").unwrap();
        fleet.edit("gpus = 24", "gpus = 40").run("plan").exits(1).says(help);
        let left =
            fleet.edit("gpus = 40", "gpus = 32").plan()["resource_changes"][0]["quotas"][0].clone();
        let numbers: Vec<&str> =
            left.as_str().unwrap().split(' ').filter(|word| word.parse::<u32>().is_ok()).collect();
        assert_eq!(numbers[0], numbers[1], "one more node takes all that is left: {left}");
        fleet.destroy();
    }
}

#[test]
fn a_place_with_too_little_quota_is_passed_over_and_an_unreadable_quota_is_a_warning() {
    let fleet =
        Fleet::new(&named("train", &format!(r#"{P5}; regions = ["us-east-1", "us-west-2"]"#)));
    fleet.scenario(json!({ "quota": [{ "region": "us-east-1", "accelerators": 32 }] }));
    let plan = fleet.plan();
    let train = change(&plan, "train");
    assert_eq!(
        distinct(
            train["fallbacks"].as_array().unwrap().iter().chain([&train["placement"]]),
            "region"
        ),
        ["us-west-2"]
    );
    fleet
        .run("show plan.json")
        .says("passed over p5.48xlarge on aws us-east-1, on demand: needs 1,536 vCPUs, 768 left");
    fleet.scenario(json!({ "faults": [{ "operation": "GetServiceQuota", "effect": "deny" }] }));
    fleet.apply().says("cannot check the quota on aws us-east-1");
}

#[test]
fn spot_is_bought_as_spot_and_a_reclaimed_node_leaves_nothing() {
    for cloud in CLOUDS {
        let place = if cloud == "aws" { r#"regions = ["us-east-1"]"# } else { one_place(cloud) };
        let fleet =
            Fleet::new(&pool(cloud, 2, &format!("{place}\npurchase = [\"spot\", \"on_demand\"]")));
        let plan = fleet.plan();
        assert_eq!(change(&plan, "train")["placement"]["purchase"], "spot");
        assert!(
            distinct(change(&plan, "train")["fallbacks"].as_array().unwrap(), "purchase")
                .contains(&"on_demand".to_owned())
        );
        fleet.apply();
        assert_eq!(fleet.nodes_by("purchase"), ["spot"]);
        let (census, ids) = (fleet.census(), fleet.ids("node"));
        fleet.event(json!({ "preempt": ids[0] }));
        fleet
            .apply()
            .says("perhaps reclaimed")
            .says(&format!("GPUs: {} added, 0 released", per_node(cloud)));
        assert!(fleet.census() == census && fleet.ids("node").contains(&ids[1]));

        fleet.ids("node").iter().for_each(|id| fleet.event(json!({ "preempt": id })));
        fleet.scenario(json!({ "capacity": [{ "purchase": "spot", "nodes": 0 }] }));
        fleet.apply();
        assert_eq!(
            (fleet.nodes_by("purchase"), fleet.ids("node").len()),
            (vec!["on_demand".to_owned()], 2)
        );
        assert!(fleet.ids("virtualMachineScaleSets").len() <= 1 && fleet.ids("subnet").len() <= 2);
        fleet.destroy();
    }
}

#[test]
fn spot_counts_at_the_on_demand_price_in_the_worst_case() {
    let fleet = Fleet::new(&named(
        "train",
        &format!(r#"{P5}; regions = ["us-east-1"]; purchase = "spot""#),
    ));
    let cost = &fleet.plan()["cost"];
    assert_eq!(
        (&cost["hourly_after"], &cost["hourly_worst_case"]),
        (&json!(180.7728), &json!(440.32))
    );
}

pub const AZURE: &str = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/held/providers/Microsoft.Compute/capacityReservationGroups/sample";

#[test]
fn a_reservation_on_each_cloud_and_a_capacity_block_are_used_and_checked_for_size() {
    for (id, arguments, each, purchase) in [
        ("cr-0123456789abcdef0", r#"accelerator = "H100"; fabric = true"#, 8, "reservation"),
        ("cr-0b10c0b10c0b10c00", r#"accelerator = "H200"; fabric = true"#, 8, "capacity_block"),
        (AZURE, r#"accelerator = "A100""#, 1, "reservation"),
        (
            "projects/sandbox-project/zones/us-central1-b/reservations/sample",
            r#"accelerator = "H200"; fabric = true"#,
            8,
            "reservation",
        ),
    ] {
        let fleet = Fleet::empty();
        let resize = |nodes: u32| {
            fleet.configure(&named(
                "train",
                &format!(r#"{arguments}; gpus = {}; reservations = ["{id}"]"#, nodes * each),
            ))
        };
        fleet.scenario(json!({ "capacity": [{ "nodes": 0 }], "quota": [{ "accelerators": 0 }] }));
        resize(3).apply();
        resize(5).run("plan").exits(1).says("needs 2 nodes, 1 left in reservation");
        resize(4).apply();
        assert_eq!(fleet.nodes_by("purchase"), [purchase]);
        assert_eq!(fleet.nodes_by("reservation"), [id.rsplit('/').next().unwrap()]);
        let ids = fleet.ids("node");
        fleet.lose_disk();
        fleet.apply().says("1 adopted");
        assert_eq!((fleet.ids("node"), ids.len()), (ids, 4));
        fleet.destroy();
    }
}

#[test]
fn a_reservation_of_the_wrong_type_zone_or_time_is_named_in_the_plan() {
    let fleet = Fleet::empty();
    let in_days = |days: i64| jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * days);
    let hold = |starts: i64, ends: i64| {
        fleet.scenario(json!({ "reservations": [{
            "id": "cr-1", "cloud": "aws", "region": "us-east-1", "zone": "use1-az2", "instance_type": "p5.48xlarge",
            "nodes": 2, "capacity_block": true, "starts": in_days(starts), "ends": in_days(ends),
        }] }))
    };
    let plan = |arguments: &str| {
        fleet
            .configure(&named("train", &format!(r#"gpus = 8; reservations = "cr-1"; {arguments}"#)))
            .run("plan")
    };
    hold(-1, 30);
    plan(r#"accelerator = "A100""#)
        .exits(1)
        .says("is for p5.48xlarge in use1-az2, which does not meet `accelerator`");
    plan(r#"accelerator = "H100"; zones = ["use1-az4"]"#).exits(1).says("does not meet `zones`");
    plan(r#"accelerator = "H100"; regions = ["us-west-2"]"#).exits(1).says("is not in any region");
    assert!(
        !plan(r#"accelerator = "H100""#)
            .exits(0)
            .says("Capacity Block in cr-1, unpriced")
            .err
            .contains("warning")
    );
    assert_eq!(fleet.plan()["cost"]["hourly_after"], Value::Null);
    hold(2, 30);
    plan(r#"accelerator = "H100""#).exits(0).says("until then apply leaves it queued");
    plan(r#"accelerator = "H100"; purchase = "on_demand""#)
        .exits(0)
        .says("`reconcile` moves it to")
        .says("on demand");
    hold(-9, -1);
    plan(r#"accelerator = "H100""#).exits(1).says("ended at");
    hold(-1, 30);
    fleet.apply();
    hold(-1, 3);
    fleet.run("plan -detailed-exitcode").exits(0).says("reservation cr-1 ends at");
    let buying = named("train", r#"accelerator = "H100"; gpus = 8; purchase = "capacity_block""#);
    fleet.configure(&buying).run("validate").exits(1).says("never buys a commitment");
}

const FLEX: &str = r#"accelerator = "B200"; fabric = true; gpus = 16; purchase = "flex_start"; max_run_duration = "2d"; regions = ["us-central1"]; startup_script = "echo served""#;

#[test]
fn a_flex_start_request_waits_in_its_queue_and_is_never_made_twice() {
    let fleet = Fleet::new(&named("train", FLEX));
    fleet.scenario(json!({ "capacity": [{ "nodes": 1 }] }));
    for _ in 0..2 {
        fleet.run("apply -auto-approve").exits(4).says("queued until there is capacity");
    }
    fleet.lose_disk();
    fleet.run("apply -auto-approve").exits(4);
    assert_eq!((fleet.ids("resizeRequests").len(), fleet.ids("node").len()), (1, 0));

    fleet.scenario(json!({}));
    fleet.apply();
    let nodes = fleet.objects("node");
    assert_eq!(
        (nodes.len(), &nodes[0]["details"]["scheduling"]["maxRunDuration"]["seconds"]),
        (2, &json!("172800"))
    );
    assert!(nodes[0]["details"]["metadata"].to_string().contains("startup-script"));
    fleet.event(json!({ "delete": nodes[0]["id"] }));
    fleet.apply();
    fleet.edit("gpus = 16", "gpus = 8").apply().says("8 released");
    assert_eq!(fleet.nodes_by("purchase"), ["flex_start"]);
    fleet.destroy();
}

#[test]
fn a_queued_request_is_cancelled_when_it_is_no_longer_wanted() {
    let fleet = Fleet::new(&named("train", FLEX));
    let queued = || {
        let requests =
            fleet.objects("resizeRequests").into_iter().map(|request| request["details"].clone());
        requests
            .filter(|request| request["state"] == "ACCEPTED")
            .map(|request| request["resizeBy"].clone())
            .collect::<Vec<_>>()
    };
    fleet.scenario(json!({ "capacity": [{ "nodes": 0 }] }));
    fleet.run("apply -auto-approve").exits(4);
    fleet.edit("gpus = 16", "gpus = 24").run("apply -auto-approve").exits(4);
    assert_eq!(queued(), [3]);
    fleet.edit("echo served", "echo other").run("apply -auto-approve").exits(4);
    assert_eq!(queued(), [3]);
    fleet.edit("gpus = 24", "gpus = 0").apply();
    assert!(queued().is_empty());
    fleet.edit("gpus = 0", "gpus = 8").run("apply -auto-approve").exits(4);
    fleet.destroy();
}

#[test]
fn a_tpu_slice_falls_back_is_retagged_and_is_cleared_away_when_preempted() {
    let fleet = Fleet::example("tpu");
    fleet.scenario(json!({ "capacity": [{ "region": "us-central1", "nodes": 0 }] }));
    fleet.apply().says("no more capacity");
    assert_eq!(
        (fleet.nodes_by("region"), fleet.nodes_by("instance_type")),
        (vec!["us-west1".to_owned()], vec!["tpu-v5litepod-16".to_owned()])
    );
    let census = fleet.census();
    fleet.event(json!({ "preempt": fleet.ids("node")[0] }));
    fleet.edit("countries", "tags = { team = \"speech\" }\ncountries").apply();
    fleet.edit("speech", "vision").apply().says("0 released");
    assert_eq!(
        (fleet.census(), &fleet.objects("node")[0]["tags"]["team"]),
        (census, &json!("vision"))
    );
    fleet.lose_disk();
    fleet.destroy();
}
