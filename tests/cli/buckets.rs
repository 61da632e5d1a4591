//! State in an object store. `tests/backends.rs` holds each store to the contract of a backend.

use serde_json::json;

use crate::harness::{Fleet, named, network};
use crate::object_server::ObjectServer;

const POOL: &str = r#"instance_types = "g2-standard-4"; gpus = 2; zones = "us-east4-a""#;

impl Fleet {
    pub fn keep_state_in(&self, backend: &str, arguments: &str) -> &Self {
        self.write(
            "backend.gpu.hcl",
            format!("gpuform {{\nbackend \"{backend}\" {{\n{arguments}}}\n}}\n"),
        )
    }
}

fn paths(server: &ObjectServer) -> Vec<String> {
    server.contents().objects.keys().filter(|path| !path.contains(".locks")).cloned().collect()
}

#[test]
fn a_killed_apply_holds_its_lease_and_has_saved_all_that_it_did() {
    let server = ObjectServer::start();
    let fleet = Fleet::new(&named("train", POOL));
    fleet.keep_state_in("s3", &(server.arguments("s3", "fleet") + "dynamodb_table = \"locks\"\n"));
    fleet.scenario(json!({ "latency_ms": 30 }));
    let mut child = fleet.start("apply -auto-approve", 2);
    child.kill().and_then(|()| child.wait()).unwrap();
    fleet.scenario(json!({}));
    assert_eq!(paths(&server), ["state/fleet/sandbox/gpu_pool.train.json"]);

    let other = fleet.checkout();
    other.run("apply -auto-approve").exits(1).says("is locked by");
    other.run("plan").exits(0);
    other.run("force-unlock -force").exits(0).says("Unlocked");
    other.run("force-unlock -force").exits(0).says("not locked");
    other.apply();
    assert_eq!(other.ids("node").len(), 2);
    other.run("workspace new second").exits(0);
    fleet.run("workspace list").exits(0).says("second");
    fleet.run("workspace delete second").exits(0);
    fleet.destroy();
    assert_eq!(paths(&server), [] as [String; 0]);
}

#[test]
fn a_block_that_is_copied_from_terraform_is_refused_and_nothing_is_written() {
    for (backend, path, theirs) in [
        ("s3", "prod/terraform.tfstate", "prod/terraform.tfstate"),
        ("s3", "prod/state", "prod/state"),
        ("s3", "prod", "prod/network/terraform.tfstate"),
        ("s3", "prod/state", "env:/staging/prod/state"),
        ("gcs", "prod", "prod/default.tfstate"),
    ] {
        let server = ObjectServer::start();
        server.contents().put(&format!("state/{theirs}"), r#"{"version": 4}"#);
        let fleet = Fleet::new(&network("main", "gcp", "us-east4"));
        fleet.keep_state_in(backend, &server.arguments(backend, path));
        for line in ["plan", "apply -auto-approve", "state migrate", "workspace new other"] {
            fleet.run(line).exits(1).says("looks like Terraform's state");
        }
        assert_eq!((server.contents().objects.len(), fleet.writes().len()), (1, 0));
        fleet.keep_state_in(backend, &server.arguments(backend, "gpuform")).run("plan").exits(0);
    }
}

#[test]
fn a_server_that_misbehaves_loses_no_state_and_no_message_has_its_key() {
    let server = ObjectServer::start();
    let fleet = Fleet::new(&network("main", "gcp", "us-east4"));
    fleet.keep_state_in("s3", &server.arguments("s3", "fleet"));
    server.contents().ignores_conditions = true;
    fleet.run("apply -auto-approve").exits(1).says("ignores conditional writes");
    server.contents().ignores_conditions = false;
    server.contents().denies_everything = true;
    let denied = fleet.run("apply -auto-approve").exits(1).says("s3://state/fleet");
    assert!(!denied.err.contains("a-secret-key") && fleet.writes().is_empty());
    server.contents().denies_everything = false;
    server.contents().loses_replies = true;
    fleet.apply();
    fleet.destroy();
}

#[test]
fn a_mistake_in_the_block_is_named_and_a_rehearsal_needs_no_account() {
    let fleet = Fleet::new(&network("main", "gcp", "us-east4"));
    let real = "bucket = \"acme\"\nkey = \"fleet\"\nregion = \"us-east-1\"\n";
    fleet
        .keep_state_in("s3", &real.replace("key", "kee"))
        .run("validate")
        .exits(1)
        .says("did you mean `key`");
    fleet
        .keep_state_in("s3", &format!("{real}sse_customer_key = \"x\"\n"))
        .run("validate")
        .exits(1)
        .says("sse_customer_key");
    fleet
        .keep_state_in("azurerm", "key = \"a\"\n")
        .run("validate")
        .exits(1)
        .says("needs `storage_account_name`");
    fleet.keep_state_in("s3", real).apply();
    assert_eq!(fleet.files("gpuform.state").len(), 1);
}

#[test]
fn state_moves_through_every_kind_of_backend_and_back() {
    let server = ObjectServer::start();
    let fleet = Fleet::new(&(network("main", "gcp", "us-east4") + "output \"a\" { value = 1 }\n"));
    let remote = fleet.neighbour();
    remote.git("init --quiet --bare .");
    fleet.apply();
    let files = fleet.files("gpuform.state");

    fleet
        .keep_state_in("s3", &server.arguments("s3", "one"))
        .run("plan")
        .exits(1)
        .says("state migrate");
    fleet.run("state migrate -to=gcs").exits(1).says("no gcs backend");
    fleet.run("state migrate").exits(0).says("Moved 1 resource to s3://state/one/sandbox");
    fleet.run("state migrate -from=backend.gpu.hcl").exits(1).says("are both s3://");
    let git = format!("remote = {}\n", json!(remote.path("")));
    for (backend, arguments) in [("git", git), ("gcs", server.arguments("gcs", "two"))] {
        fleet.write("old.hcl", fleet.read("backend.gpu.hcl")).keep_state_in(backend, &arguments);
        fleet.run("state migrate -from=old.hcl").exits(0).says("Moved 1 resource");
        fleet.run("plan -detailed-exitcode").exits(0);
    }
    assert!(paths(&server).iter().all(|path| path.starts_with("state/two/")));
    fleet.run("state migrate -to=local").exits(0);
    assert_eq!((fleet.files("gpuform.state"), paths(&server)), (files, vec![]));
}
