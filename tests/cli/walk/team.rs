//! Two clones of one configuration, their state, and the sandbox that they share.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuform_sandbox::Sandbox;
use serde::Deserialize;

use super::crash::{CrashPoint, Tripwire};
use super::output::Output;
use super::script::Backend;
use super::snapshot::{Record, Snapshot};
use crate::harness::{Files, Fleet, wait};
use crate::object_server::ObjectServer;

pub const STATE: &str = "gpuform.state";
pub const SAVED_PLAN: &str = "plan.json";
const BRANCH: &str = "gpuform-state";
/// Longer than anything takes in the sandbox.
const SETTLING: Duration = Duration::from_millis(80);

pub struct Team {
    pub backend: Backend,
    /// Its folder is the git remote.
    host: Fleet,
    bucket: Option<ObjectServer>,
    clones: [Fleet; 2],
    /// The clone that is acting.
    turn: usize,
    tripwire: Arc<Mutex<Tripwire>>,
    /// The call that the last crash landed on.
    pub struck: Option<CrashPoint>,
}

/// An apply that has shown its plan, and waits for "yes".
pub struct Prompt {
    child: Child,
    terminal: File,
    stderr: BufReader<ChildStderr>,
}

impl Team {
    pub fn new(backend: Backend) -> Self {
        let tripwire = Arc::new(Mutex::new(Tripwire::default()));
        let shared = tripwire.clone();
        let host = Fleet::in_process(&Files::new(), |_| {
            Sandbox::new(Default::default())
                .gated(move |moment| shared.lock().unwrap().lets_through(moment))
        });
        let clones = [host.neighbour(), host.neighbour()];
        if backend == Backend::Git {
            host.git("init --quiet --bare .");
            let remote = serde_json::json!(host.path(""));
            let block = format!("gpuform {{\n  backend \"git\" {{ remote = {remote} }}\n}}\n");
            for clone in &clones {
                clone.write("backend.gpu.hcl", &block);
            }
        }
        let bucket = (backend == Backend::S3).then(ObjectServer::start);
        if let Some(server) = &bucket {
            for clone in &clones {
                clone.keep_state_in("s3", &server.arguments("s3", "walk"));
            }
        }
        Self { backend, host, bucket, clones, turn: 0, tripwire, struck: None }
    }

    pub fn here(&self) -> &Fleet {
        &self.clones[self.turn]
    }

    pub fn change_turn(&mut self) {
        self.turn = 1 - self.turn;
    }

    /// Takes what the other clone would have committed, and its saved plan.
    pub fn pull(&self) {
        let other = &self.clones[1 - self.turn];
        self.restore_state(&other.files(STATE));
        if let Ok(plan) = fs::read(other.path(SAVED_PLAN)) {
            self.here().write(SAVED_PLAN, plan);
        }
    }

    pub fn restore_state(&self, files: &Files) {
        let folder = self.here().path(STATE);
        if folder.exists() {
            fs::remove_dir_all(folder).unwrap();
        }
        for (name, bytes) in files {
            self.here().write(&format!("{STATE}/{}", name.display()), bytes);
        }
    }

    /// Waits until the clouds have finished what they were asked to do.
    pub fn settle(&self) {
        std::thread::sleep(SETTLING);
    }

    pub fn snapshot(&self) -> Snapshot {
        let (_, objects) = self.host.http("GET /sandbox/objects", "", "");
        let records = self.records();
        let tripwire = self.tripwire.lock().unwrap();
        Snapshot {
            objects: serde_json::from_str(&objects).unwrap(),
            records,
            calls: tripwire.calls,
            writes: tripwire.writes,
        }
    }

    fn records(&self) -> Vec<Record> {
        let mut text = Vec::new();
        if self.backend == Backend::Local {
            for (name, bytes) in self.here().files(STATE) {
                if name.extension().is_some_and(|extension| extension == "json") {
                    text.extend(bytes);
                }
            }
        } else if let Some(server) = &self.bucket {
            for (path, (_, bytes)) in &server.contents().objects {
                if path.ends_with(".json") {
                    text.extend(bytes);
                }
            }
        } else if !self.host.git(&format!("branch --list {BRANCH}")).is_empty() {
            let names = self.host.git(&format!("ls-tree -r --name-only {BRANCH}"));
            let names = names.lines().filter(|name| name.ends_with(".json"));
            let blobs: String = names.map(|name| format!(" {BRANCH}:{name}")).collect();
            if !blobs.is_empty() {
                text = self.host.git(&format!("show{blobs}")).into_bytes();
            }
        }
        serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
    }

    /// The launches since that call which got fewer nodes than they asked for.
    pub fn shortages_since(&self, calls: usize) -> Vec<Request> {
        let (_, requests) = self.host.http("GET /sandbox/requests", "", "");
        let requests: Vec<Request> = serde_json::from_str(&requests).unwrap();
        requests.into_iter().skip(calls).filter(|request| request.shortage.is_some()).collect()
    }

    /// The binary under test, or the one that `GPUFORM_WALK_BINARY` names.
    fn command(&self, line: &str) -> Command {
        let usual = self.here().command(line);
        let Some(program) = std::env::var_os("GPUFORM_WALK_BINARY").map(PathBuf::from) else {
            return usual;
        };
        let mut command = Command::new(&program);
        command.env_clear().args(usual.get_args()).current_dir(self.here().path(""));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, value) in usual.get_envs() {
            let value = value.unwrap_or_default();
            if name == "PATH" {
                // Its own plugins are beside it.
                let folders = [program.with_file_name("")].into_iter();
                let folders = folders.chain(std::env::split_paths(value));
                command.env(name, std::env::join_paths(folders).unwrap());
            } else {
                command.env(name, value);
            }
        }
        command
    }

    /// The run goes on to its end if it makes fewer calls than the crash point needs.
    pub fn run(&mut self, line: &str, crash: Option<CrashPoint>) -> Output {
        let (code, stdout, stderr) = match crash {
            Some(point) => self.run_until(line, point),
            None => {
                let run = wait(self.command(line).spawn().unwrap());
                (run.code, run.out, run.err)
            }
        };
        if line.contains(" -json") {
            Output::from_events(code, &stdout, &stderr)
        } else {
            Output::from_text(code, &stderr)
        }
    }

    fn run_until(&mut self, line: &str, point: CrashPoint) -> (Option<i32>, String, String) {
        let log = tempfile::NamedTempFile::new().unwrap();
        // No call is answered until the tripwire has the process to kill.
        let mut tripwire = self.tripwire.lock().unwrap();
        let mut child = self.command(line).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut pipe = child.stdout.take().unwrap();
        tripwire.arm(child, point);
        drop(tripwire);
        let mut stdout = Vec::new();
        pipe.read_to_end(&mut stdout).unwrap();
        // Its last calls, and those of a plugin, may still be on their way to the sandbox.
        self.settle();
        let (mut child, struck) = self.tripwire.lock().unwrap().disarm();
        self.struck = struck;
        let code = child.wait().unwrap().code();
        let stdout = String::from_utf8_lossy(&stdout).into_owned();
        (code, stdout, fs::read_to_string(log.path()).unwrap())
    }

    /// Starts a run, and returns once it asks. If it ends without asking, the error is its output.
    pub fn ask(&self, line: &str) -> Result<Prompt, Box<Output>> {
        // On a pipe, gpuform waits only ten seconds. The master side of a pseudo-terminal is a
        // terminal too, and it reads back the echo of whatever is written to it.
        let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
        let mut command = self.command(line);
        command.stdin(terminal.try_clone().unwrap()).stdout(Stdio::null());
        let mut child = command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = Vec::new();
        let mut byte = [0];
        while !said.ends_with(b"will be accepted: ") {
            if stderr.read(&mut byte).unwrap() == 0 {
                let code = child.wait().unwrap().code();
                return Err(Box::new(Output::from_text(code, &String::from_utf8_lossy(&said))));
            }
            said.extend(byte);
        }
        Ok(Prompt { child, terminal, stderr })
    }
}

impl Prompt {
    pub fn say_yes(mut self) -> Output {
        self.terminal.write_all(b"yes\n").unwrap();
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        Output::from_text(self.child.wait().unwrap().code(), &said)
    }
}

impl Drop for Prompt {
    /// A walk that fails may leave its question unanswered.
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

/// A row of `/sandbox/requests`.
#[derive(Deserialize)]
pub struct Request {
    pub cloud: String,
    pub shortage: Option<Shortage>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    Capacity,
    Quota,
}
