//! `data "terraform_remote_state"`.

use serde_json::{Value, json};

use crate::harness::{Fleet, finish, named};
use crate::object_server::ObjectServer;

fn terraform_state(outputs: Value) -> String {
    let mut typed = json!({});
    for (name, value) in outputs.as_object().unwrap() {
        typed[name] = json!({ "value": value, "type": "string", "sensitive": name == "token" });
    }
    let resources = json!([{ "instances": [{ "attributes": { "password": "not-an-output" } }] }]);
    json!({ "version": 4, "outputs": typed, "resources": resources }).to_string()
}

fn source(name: &str, backend: &str, config: &str, more: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"{name}\" {{\nbackend = \"{backend}\"\nconfig = {{\n{config}\n}}\n{more}\n}}\n"
    )
}

fn pool(more: &str) -> String {
    named(
        "train",
        &format!(r#"instance_types = "g2-standard-4"; gpus = 2; zones = "us-east4-a"; {more}"#),
    )
}

const OUTPUTS: &str = "data.terraform_remote_state.platform.outputs";

#[test]
fn outputs_are_read_from_each_backend_and_workspace() {
    let server = ObjectServer::start();
    let fleet = Fleet::empty();
    let state = |path: &str| terraform_state(json!({ "at": path }));
    for path in ["net.tfstate", "env:/dev/net.tfstate", "net/default.tfstate", "net/dev.tfstate"] {
        server.contents().put(&format!("state/{path}"), state(path));
    }
    fleet.write("terraform.tfstate", state("net.tfstate"));
    fleet.write("terraform.tfstate.d/dev/terraform.tfstate", state("local"));
    let dev = "workspace = \"dev\"";
    let s3 = server.arguments("s3", "net.tfstate");
    let gcs = server.arguments("gcs", "net");
    let found_by_another = server.arguments("s3", "${data.terraform_remote_state.a.outputs.at}");
    let sources = [
        source("a", "local", "", "defaults = { at = \"unused\", more = 1 }"),
        source("b", "local", "", dev),
        source("c", "s3", &found_by_another, ""),
        source("d", "s3", &s3, dev),
        source("e", "gcs", &gcs, ""),
        source("f", "gcs", &gcs, dev),
    ];
    fleet.configure(&sources.concat()).run("validate").exits(0);
    let all =
        "abcdef".chars().map(|name| format!("values(data.terraform_remote_state.{name}.outputs)"));
    let question = format!("join(\" \", flatten([{}]))", all.collect::<Vec<_>>().join(", "));
    let expected =
        "net.tfstate 1 local net.tfstate env:/dev/net.tfstate net/default.tfstate net/dev.tfstate";
    finish(&mut fleet.command("console"), &question).exits(0).says(expected);
}

#[test]
fn a_saved_plan_is_bound_to_the_outputs_that_it_used_and_no_file_gets_a_secret() {
    let fleet = Fleet::new(
        &(source("platform", "local", "path = \"tf/state\"", "")
            + &pool(&format!(
                "tags = {{ team = {OUTPUTS}.team }}; startup_script = {OUTPUTS}.token"
            ))),
    );
    let publish = |team: &str, token: &str, unused: &str| {
        fleet.write(
            "tf/state",
            terraform_state(json!({ "team": team, "token": token, "unused": unused })),
        )
    };
    let printed =
        publish("red", "hunter2", "one").run("plan -out=plan.json").exits(0).says("sensitive").out;
    publish("blue", "hunter2", "one")
        .run("apply plan.json")
        .exits(1)
        .says("output `team` of tf/state has changed");
    publish("red", "hunter3", "one").run("apply plan.json").exits(1).says("output `token`");
    publish("red", "hunter2", "two").run("apply plan.json").exits(0);
    let mut written = fleet.files("");
    written.retain(|name, _| !name.starts_with("tf"));
    let written = String::from_utf8(written.into_values().flatten().collect()).unwrap() + &printed;
    assert!(!written.contains("hunter2") && !written.contains("not-an-output"));

    fleet.write("leak.gpu.hcl", format!("output \"a\" {{ value = {OUTPUTS}.token }}\n"));
    fleet.run("plan").exits(1).says("has a sensitive value");
}

#[test]
fn reconcile_and_destroy_go_by_what_was_applied_whatever_becomes_of_terraforms_state() {
    let fleet = Fleet::new(
        &(source("platform", "local", "", "defaults = { gpus = 2 }")
            + &pool(&format!("tags = {{ team = {OUTPUTS}.team }}"))
                .replace("gpus = 2", &format!("gpus = {OUTPUTS}.gpus"))),
    );
    fleet.write("site.gpu.hcl", crate::joined::ends("office"));
    fleet.write("terraform.tfstate", terraform_state(json!({ "team": "red" }))).apply();
    for state in [terraform_state(json!({ "team": "blue", "gpus": "3" })), String::new()] {
        fleet.write("terraform.tfstate", state).event(json!({ "delete": fleet.ids("node")[0] }));
        fleet.run("apply -auto-approve -target=site.office");
        fleet.run("reconcile").exits(0);
        let teams: Vec<Value> =
            fleet.objects("node").iter().map(|node| node["tags"]["team"].clone()).collect();
        assert_eq!(teams, ["red", "red"]);
    }
    fleet.run("plan").exits(1).says("is empty");
    let stateless = fleet.checkout();
    stateless.lose_disk();
    stateless.run("destroy -auto-approve").exits(1).says("is empty");
    fleet.destroy();
}

#[test]
fn a_state_that_cannot_be_used_is_refused_with_its_cause() {
    let server = ObjectServer::start();
    let fleet = Fleet::empty();
    fleet.write("sealed", r#"{"encrypted_data": "AAAA", "encryption_version": "v0"}"#);
    let real = "bucket = \"acme\"\nkey = \"net.tfstate\"\nregion = \"us-east-1\"";
    for (backend, config, cause) in [
        ("local", "path = \"sealed\"", "is encrypted"),
        ("local", "path = \"absent\"", "cannot read absent"),
        ("local", "paht = \"a\"", "did you mean `path`"),
        ("local", "path = gpu_pool.train.nodes[0].id", "cannot depend on a resource"),
        ("s3", &server.arguments("s3", "absent"), "there is no state at s3://state/absent"),
        ("s3", real, "is not read in the sandbox"),
        ("remote", "", "terraform state pull"),
    ] {
        fleet
            .configure(&(source("platform", backend, config, "") + &pool("")))
            .run("plan")
            .exits(1)
            .says(cause);
    }
    fleet
        .configure(&source("platform", "s3", real, "defaults = { a = 1 }"))
        .run("plan")
        .exits(0)
        .says("stand in");
}
