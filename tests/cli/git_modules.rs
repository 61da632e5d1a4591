//! Modules from git repositories on this machine.

use crate::harness::{Fleet, named};

/// A repository with a module in `pool`, whose one commit has the tag `v1`.
fn repository(fleet: &Fleet, module: &str) -> Fleet {
    let repository = fleet.neighbour();
    repository.git("init --quiet --initial-branch=main .");
    repository.write("shared.txt", "first");
    std::os::unix::fs::symlink("shared.txt", repository.path("linked.txt")).unwrap();
    commit(&repository, module);
    repository.git("tag --annotate --message=v1 v1");
    repository
}

fn commit(repository: &Fleet, module: &str) {
    repository.write("pool/main.gpu.hcl", module).git("add --all");
    repository.git("commit --quiet --allow-empty --message=change");
}

fn call(repository: &Fleet, query: &str, arguments: &str) -> String {
    let url = url::Url::from_directory_path(repository.path("")).unwrap();
    let url = url.as_str().trim_end_matches('/');
    format!(
        "module \"m\" {{\nsource = \"git::{url}//pool{query}\"\n{arguments}\n}}\noutput \"a\" {{ value = module.m.a }}\n"
    )
}

const READS_ITS_OWN: &str = "output \"a\" { value = file(\"${path.module}/../linked.txt\") }\n";

#[test]
fn a_module_is_fetched_with_no_init_and_stays_pinned_until_it_is_upgraded() {
    let fleet = Fleet::empty();
    let repository = repository(&fleet, READS_ITS_OWN);
    let first = repository.git("rev-parse HEAD").trim().to_owned();
    fleet.configure(&call(&repository, "?ref=main", "")).apply().says("first");
    assert!(fleet.read("gpuform.lock").contains(&first));

    commit(repository.write("shared.txt", "second"), READS_ITS_OWN);
    let clone = fleet.checkout();
    clone.run("plan -detailed-exitcode").exits(0);
    clone.run("init -upgrade").exits(0).says(repository.git("rev-parse HEAD").trim());
    clone.run("plan").exits(0).says("second");
    for query in ["?ref=v1".to_owned(), format!("?ref={first}"), format!("?ref={}", &first[..8])] {
        clone.configure(&call(&repository, &query, "")).run("plan -detailed-exitcode").exits(0);
    }
    clone.configure(&call(&repository, "", "")).run("init -upgrade").exits(0);
    assert!(!clone.read("gpuform.lock").contains(&first));
    clone
        .configure(&call(&repository, "?ref=absent", ""))
        .run("plan")
        .exits(1)
        .says("cannot fetch absent");

    // What has been fetched needs no repository, and a pin cannot name another folder.
    drop(repository);
    fleet.run("plan -detailed-exitcode").exits(0);
    fleet.write("gpuform.lock", fleet.read("gpuform.lock").replace(&first, "../.."));
    fleet.run("plan").exits(1).says("not the full id of a commit");
}

#[test]
fn a_fetched_module_reads_nothing_outside_its_repository() {
    let fleet = Fleet::empty();
    fleet.write("secret.txt", "hunter2").write("local/main.gpu.hcl", "");
    let repository = repository(&fleet, "");
    std::os::unix::fs::symlink(fleet.path("secret.txt"), repository.path("link")).unwrap();
    repository.write("pool/template", "${file(\"secret.txt\")}");
    let outside = "outside its repository";
    let output = |value: &str| format!("output \"a\" {{ value = {value} }}\n");
    for (module, refusal) in [
        (output("file(\"secret.txt\")"), outside),
        (output("filebase64(\"~/secret.txt\")"), outside),
        (output("fileexists(\"${path.module}/../../../../secret.txt\")"), outside),
        (output("fileset(path.module, \"../../../../*\")"), outside),
        (output("templatefile(\"${path.module}/template\", {})"), outside),
        (output("file(\"${path.module}/../link\")"), "cannot read"),
        ("module \"n\" { source = \"../../../../local\" }\n".to_owned(), outside),
        ("module \"n\" { source = \"git::file:///srv/private\" }\n".to_owned(), "on this machine"),
        (
            "data \"terraform_remote_state\" \"a\" { backend = \"local\" }\n".to_owned(),
            "cannot have a",
        ),
    ] {
        commit(&repository, &module);
        let run =
            fleet.configure(&call(&repository, "", "")).run("init -upgrade").exits(1).says(refusal);
        assert!(!run.err.contains("hunter2"), "{module}");
    }
}

#[test]
fn a_fetched_modules_remote_state_is_refused_before_it_is_read() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let config = serde_json::json!({ "bucket": "a", "access_token": "a", "storage_custom_endpoint": endpoint });
    let module = format!(
        "data \"terraform_remote_state\" \"a\" {{\nbackend = \"gcs\"\nconfig = {config}\n}}\n"
    );
    let fleet = Fleet::empty();
    let repository = repository(&fleet, &module);
    fleet.configure(&call(&repository, "", "")).run("plan").exits(1).says("cannot have a");
    assert!(listener.accept().is_err());
}

#[test]
fn a_fetched_module_gets_its_drain_only_from_its_caller() {
    let fleet = Fleet::empty();
    let module = |default: &str, drain: &str| {
        let pool = format!(
            r#"instance_types = "g2-standard-4"; gpus = 1; zones = "us-east4-a"; drain = {drain}"#
        );
        format!(
            "variable \"drain\" {{ default = {default} }}\noutput \"a\" {{ value = 1 }}\n{}",
            named("train", &pool)
        )
    };
    let repository = repository(&fleet, "");
    fleet.configure(&call(&repository, "", "drain = [\"touch\", \"drained\"]"));
    for (default, drain) in
        [("null", "[\"id\"]"), ("[\"id\"]", "var.drain"), ("[]", "concat([\"id\"], var.drain)")]
    {
        commit(&repository, &module(default, drain));
        fleet.run("init -upgrade").exits(1).says("only from its caller");
    }
    commit(&repository, &module("[]", "var.drain"));
    fleet.run("init -upgrade").exits(0);
    fleet.apply();
    fleet.destroy();
    assert!(fleet.path("drained").exists());
}
