//! State on a branch of a git remote.

use std::process::Command;

use serde_json::json;

use crate::harness::{Fleet, named, wait};

pub struct Team {
    /// Its folder holds the bare repository.
    host: Fleet,
}

fn small(name: &str) -> String {
    named(name, r#"instance_types = "g2-standard-4"; gpus = 1; zones = "us-central1-a""#)
}

impl Team {
    fn new() -> Self {
        Self::at(Fleet::empty())
    }

    pub fn at(host: Fleet) -> Self {
        host.git("init --quiet --bare .");
        Self { host }
    }

    pub fn member(&self, backend: &str, resources: &str) -> Fleet {
        let clone = self.host.neighbour();
        clone.git("init --quiet");
        let config = format!(
            "[remote \"origin\"]\nurl = {}\n[user]\nname = Member\nemail = member@example.com\n",
            self.host.path("").display()
        );
        clone.write(".git/config", clone.read(".git/config") + &config);
        clone.configure(resources).write(
            "backend.gpu.hcl",
            format!("gpuform {{\nbackend \"git\" {{\n{backend}\n}}\n}}\n"),
        );
        clone
    }

    fn commits(&self) -> Vec<String> {
        self.host.git("log --format=%an:%s gpuform-state").lines().map(str::to_owned).collect()
    }

    fn hook(&self, name: &str, script: &str) {
        let path = format!("hooks/{name}");
        self.host.write(&path, script);
        let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(self.host.path(&path), runnable).unwrap();
    }

    fn is_locked(&self) -> bool {
        self.host.git("branch").contains("gpuform-state-lock/sandbox")
    }
}

#[test]
fn an_apply_is_one_commit_that_says_who_changed_what_and_the_checkout_is_not_touched() {
    let team = Team::new();
    let clone = team.member("", &small("train"));
    clone.git("add main.gpu.hcl");
    let status =
        || (clone.git("status --porcelain"), clone.git("branch"), clone.files(".git/index"));
    let before = status();
    clone.apply();
    clone.apply().says("No changes.");
    assert!(before == status() && !clone.path("gpuform.state").exists() && !team.is_locked());
    assert_eq!(team.commits(), ["Member:gpuform apply in sandbox: 1 change"]);
    assert!(team.host.git("log gpuform-state").contains("add gpu_pool.train, +1 GPU"));

    let reader = team.member("", &small("train"));
    let refuse = "[remote \"origin\"]\npushurl = /nowhere\n";
    reader.write(".git/config", reader.read(".git/config") + refuse);
    reader.run("plan -detailed-exitcode").exits(0);
    assert_eq!(reader.run("state list").out, "gpu_pool.train\n");
    reader.run("destroy -auto-approve").exits(1).says("right to push");

    clone.run("workspace new other").exits(0);
    assert_eq!(reader.run("workspace list").out, "  other\n* sandbox\n");
    clone.run("workspace select sandbox").exits(0);
    clone.run("workspace delete other").exits(0);
    clone.destroy();
    assert!(team.host.git("log -1 gpuform-state").contains("remove gpu_pool.train, -1 GPU"));
}

#[test]
fn eight_clones_race_and_get_in_one_at_a_time_and_no_update_is_lost() {
    let team = Team::new();
    let all: String = (0..8).map(|index| small(&format!("p{index}"))).collect();
    let clones: Vec<Fleet> = (0..8).map(|_| team.member("", &all)).collect();
    let start = |(index, clone): (usize, &Fleet)| {
        clone.start(&format!("apply -auto-approve -lock-timeout=30m -target=gpu_pool.p{index}"), 0)
    };
    let racers: Vec<_> = clones.iter().enumerate().map(start).collect();
    racers.into_iter().for_each(|racer| drop(wait(racer).exits(0)));
    assert_eq!(
        (team.commits().len(), team.host.ids("node").len(), team.is_locked()),
        (8, 8, false)
    );
    clones[0].run("plan -detailed-exitcode").exits(0);
    let inserts: Vec<_> =
        team.host.writes().into_iter().map(|write| write["operation"].clone()).collect();
    for turn in inserts.chunks(inserts.len() / 8) {
        assert_eq!(
            [turn.first(), turn.last()],
            [Some(&json!("networks.insert")), Some(&json!("instances.setMetadata"))]
        );
    }
}

/// An apply that holds the lock until it is stopped.
fn stuck(clone: &Fleet) -> std::process::Child {
    let throttled = json!({ "operation": "instances.bulkInsert", "effect": "throttle" });
    clone.scenario(json!({ "faults": [throttled] }));
    clone.start("apply -auto-approve -wait=1h", 5)
}

#[test]
fn a_lease_is_renewed_while_its_holder_works_and_expires_after_a_crash() {
    let team = Team::new();
    let [holder, other] = [(); 2].map(|()| team.member("lease = \"16s\"", &small("train")));
    let mut apply = stuck(&holder);
    other.run("apply -auto-approve -lock-timeout=18s").exits(1).says("is locked by Member");
    apply.kill().and_then(|()| apply.wait()).unwrap();
    other.scenario(json!({}));
    other.run("apply -auto-approve -lock-timeout=10m").exits(0);
    assert_eq!(
        (team.commits().len(), other.ids("node").len(), other.ids("networks").len()),
        (1, 1, 1)
    );
}

#[test]
fn a_holder_that_loses_its_lease_stops_and_pushes_nothing() {
    let team = Team::new();
    let [holder, other] = [(); 2].map(|()| team.member("lease = \"12s\"", &small("train")));
    let apply = stuck(&holder);
    other.run("force-unlock").exits(1).says("nothing was unlocked");
    other.run("force-unlock 1234").exits(1).says("nothing was unlocked");
    other.run("force-unlock -force").exits(0).says("Unlocked");
    wait(apply).exits(1).says("has been lost");
    assert_eq!(team.host.git("branch"), "");
    other.run("force-unlock -force").exits(0).says("is not locked");
}

#[test]
fn an_interrupt_pushes_what_was_built_and_gives_up_the_lock() {
    let team = Team::new();
    let holder = team.member("", &small("train"));
    let apply = stuck(&holder);
    assert!(Command::new("kill").arg(apply.id().to_string()).status().unwrap().success());
    wait(apply).exits(1).says("interrupted");
    assert_eq!(team.commits(), ["Member:gpuform apply (interrupted) in sandbox: 1 change"]);
    assert!(!team.is_locked());
}

#[test]
fn a_stale_plan_says_what_changed_in_state_and_who_changed_it() {
    let team = Team::new();
    let reviewer = team.member("", &small("train"));
    reviewer.run("plan -out=my.plan").exits(0);
    let colleague = team.member("", &small("train"));
    colleague.git("config user.name Colleague");
    colleague.run("apply -auto-approve").exits(0);
    reviewer
        .run("apply my.plan")
        .exits(1)
        .says("state has changed: gpu_pool.train was added")
        .says("was by Colleague <member@example.com> at 20")
        .says("gpuform apply in sandbox: 1 change");
}

#[test]
fn an_interrupt_while_the_lock_is_being_taken_gives_it_up() {
    let team = Team::new();
    let holder = team.member("", &small("train"));
    // The remote has the lock by now, and holds its answer back until the run has been interrupted.
    let hook = "#!/bin/sh\ntouch pushed\nuntil [ -e interrupted ]; do sleep 0.05; done\n";
    team.hook("post-receive", hook);
    let apply = holder.start("apply -auto-approve", 0);
    while !team.host.path("pushed").exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(team.is_locked());
    assert!(Command::new("kill").arg(apply.id().to_string()).status().unwrap().success());
    team.host.write("interrupted", "");
    wait(apply).exits(1).says("interrupted");
    assert!(!team.is_locked() && holder.writes().is_empty());
}

#[test]
fn a_checkpoint_lasts_only_until_state_is_published_and_a_remote_may_refuse_it() {
    let team = Team::new();
    let holder = team.member("", &small("train"));
    let mut apply = stuck(&holder);
    apply.kill().and_then(|()| apply.wait()).unwrap();
    let checkpoints = || team.host.git("for-each-ref refs/gpuform").lines().count();
    assert_eq!((checkpoints(), holder.run("state list").out.as_str()), (1, "gpu_pool.train\n"));
    holder.scenario(json!({}));
    holder.run("force-unlock -force").exits(0);
    holder.apply();
    assert_eq!((checkpoints(), team.commits().len()), (0, 1));

    team.hook("update", "#!/bin/sh\ncase $1 in refs/heads/*) ;; *) exit 1 ;; esac\n");
    holder.edit("gpus = 1", "gpus = 2").apply().says("state is saved only when this run ends");
    assert_eq!((holder.ids("node").len(), team.commits().len()), (2, 2));
}

#[test]
fn a_saved_plan_that_was_killed_is_finished_from_another_clone_and_is_then_stale() {
    let team = Team::new();
    let [first, second] = [(); 2].map(|()| team.member("", &(small("train") + &small("tune"))));
    first.plan();
    second.write("plan.json", first.read("plan.json"));
    first.scenario(json!({ "latency_ms": 200 }));
    let mut apply = first.start("apply plan.json", 7);
    apply.kill().and_then(|()| apply.wait()).unwrap();
    second.scenario(json!({}));
    second.run("force-unlock -force").exits(0).says("Unlocked");
    second.run("apply plan.json").exits(0);
    assert_eq!((second.ids("node").len(), second.ids("networks").len()), (2, 2));
    first.run("apply plan.json").exits(1).says("stale: state has changed");
}

#[test]
fn state_moves_to_git_and_back_unchanged() {
    let team = Team::new();
    let clone =
        team.member("", &(small("train") + "output \"zone\" { value = gpu_pool.train.zone }\n"));
    let backend = clone.read("backend.gpu.hcl");
    clone.write("backend.gpu.hcl", "").apply();
    let state = clone.files("gpuform.state");
    clone.write("backend.gpu.hcl", &backend).run("plan").exits(1).says("gpuform state migrate");
    clone.run("state migrate").exits(0).says("Moved 1 resource");
    assert!(clone.files("gpuform.state").is_empty());
    clone.write("backend.gpu.hcl", backend.replace('}', "")).run("state list").exits(1);
    clone.write("backend.gpu.hcl", &backend);
    assert_eq!(team.member("", "").run("output -raw zone").out, "us-central1-a");
    let other = team.member("", "");
    other.write("header.gpu.hcl", "gpuform { project = \"other\" }\n");
    for command in
        ["migrate -to=local", "mv gpu_pool.train gpu_pool.b", "rm -keep-marks gpu_pool.train"]
    {
        other.run(&format!("state {command}")).exits(1).says("state was made by project");
    }
    clone.run("state migrate -to=local").exits(0);
    assert_eq!(clone.files("gpuform.state"), state);
    clone.write("backend.gpu.hcl", "").apply().says("No changes.");
}

#[test]
fn a_backend_that_cannot_be_used_is_not_taken_for_empty_state() {
    let team = Team::new();
    let coder = team.member("", "");
    coder.git("add .");
    coder.git("commit --quiet -m code");
    coder.git("push --quiet origin HEAD:refs/heads/main");
    for (backend, message) in [
        ("branch = \"main\"", "needs a branch of its own"),
        ("branch = \"a..b\"", "`branch` must be"),
        ("remote = \"--upload-pack=true\"", "`remote` must be"),
        ("remote = \"nowhere\"", "git ls-remote failed"),
        (
            "remote = \"http://someone:hunter2@127.0.0.1:1/state\"",
            "state on http://127.0.0.1:1/state",
        ),
        ("remote = \"http://127.0.0.1:1/state?token=hunter2\"", "git ls-remote failed"),
        ("lease = \"soon\"", "`lease` must be"),
        ("url = \"x\"", "no argument `url`"),
    ] {
        let clone = team.member(backend, &small("train"));
        for command in ["apply -auto-approve", "plan", "show"] {
            assert!(!clone.run(command).exits(1).says(message).err.contains("hunter2"));
        }
    }
    assert_eq!((team.host.writes().len(), team.host.git("branch").trim()), (0, "main"));
}

#[test]
fn a_folder_that_is_no_repository_can_name_a_remote_by_its_path() {
    let team = Team::new();
    let folder = team.host.neighbour();
    let name = team.host.path("").file_name().unwrap().to_str().unwrap().to_owned();
    let backend = format!("gpuform {{\nbackend \"git\" {{ remote = \"../{name}\" }}\n}}\n");
    folder.configure(&small("train")).write("backend.gpu.hcl", backend).apply();
    assert_eq!(team.commits(), ["gpuform:gpuform apply in sandbox: 1 change"]);
}
