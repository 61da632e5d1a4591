//! The user's own `git`, through plumbing commands that touch no index, work tree or local branch.
//! It runs in their repository, so that whatever credentials are set up there apply.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gpuform_lang::diagnostic::{Diagnostic, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::state::lease::identity_from_environment;
use crate::state::private_folder;
use crate::text::without_url_secrets;

const PATIENCE: Duration = Duration::from_secs(120);

/// Texts by path.
pub type Tree = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Repository {
    remote: String,
    /// One of our own, where the working folder is in none.
    folder: Option<PathBuf>,
}

impl Repository {
    pub async fn open(remote: &str) -> Result<Self> {
        // Git would take a relative path from the top of the work tree.
        let path =
            if remote.contains(['/', '.']) { Path::new(remote).canonicalize().ok() } else { None };
        let remote = path.map_or(remote.to_owned(), |path| path.to_string_lossy().into_owned());
        let mut repository = Self { remote, folder: None };
        if repository.run(&["rev-parse", "--git-dir"]).await.is_err() {
            let folder = private_folder()?.join("state.git");
            repository.run(&["init", "--quiet", "--bare", &folder.to_string_lossy()]).await?;
            repository.folder = Some(folder);
        }
        Ok(repository)
    }

    pub fn remote(&self) -> String {
        without_url_secrets(&self.remote)
    }

    async fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new("git");
        command.args(self.folder.iter().flat_map(|folder| [Path::new("--git-dir"), folder]));
        command.args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let run = async {
            let mut child = command.spawn()?;
            let stdin = child.stdin.take();
            // If it stops reading, its exit status says why.
            let write = async move { stdin?.write_all(input).await.ok() };
            tokio::join!(write, child.wait_with_output()).1
        };
        let why = match tokio::time::timeout(PATIENCE, run).await {
            Ok(Ok(output)) if output.status.success() => return Ok(output.stdout),
            Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Ok(Err(error)) => format!("cannot run git: {error}"),
            Err(_) => format!("there was no answer in {} seconds", PATIENCE.as_secs()),
        };
        let why = without_url_secrets(&why);
        Err(Diagnostic::error(format!(
            "git {} failed, for state on {}: {why}",
            arguments[0],
            self.remote()
        )))
    }

    async fn run(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(arguments, b"").await?).trim_end().to_owned())
    }

    /// The commit that a ref is at on the remote, fetched. None if there is no such ref.
    pub async fn tip(&self, name: &str) -> Result<Option<String>> {
        let mut failed = None;
        loop {
            let listed = self.run(&["ls-remote", "--", &self.remote, name]).await?;
            let line = listed
                .lines()
                .filter_map(|line| line.split_once('\t'))
                .find(|(_, ref_name)| *ref_name == name);
            let Some((tip, _)) = line else { return Ok(None) };
            if self.run(&["cat-file", "-e", &format!("{tip}^{{tree}}")]).await.is_ok() {
                return Ok(Some(tip.to_owned()));
            }
            let options = [
                "--no-tags",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                "--no-auto-gc",
                "--refmap=",
            ];
            let fetched = self
                .run(&[&["fetch", "--quiet"], &options[..], &["--", &self.remote, name]].concat())
                .await;
            match fetched.and(self.run(&["cat-file", "-e", tip]).await) {
                Ok(_) => return Ok(Some(tip.to_owned())),
                // A branch that moved or went in between is asked for again.
                Err(error) if failed.replace(tip.to_owned()).as_deref() == Some(tip) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
    }

    pub async fn read(&self, commit: &str) -> Result<Tree> {
        let listed = self.run(&["ls-tree", "-r", "-z", "--full-tree", commit]).await?;
        let entries = listed.split('\0').filter_map(|entry| {
            let (about, path) = entry.split_once('\t')?;
            Some((format!("{}\n", about.rsplit(' ').next()?), path.to_owned()))
        });
        let (ids, paths): (String, Vec<String>) = entries.unzip();
        let blobs = self.feed(&["cat-file", "--batch=%(objectsize)"], ids.as_bytes()).await?;
        let mut blobs = &blobs[..];
        let mut next = || {
            let mut size = String::new();
            let mut text = String::new();
            blobs.read_line(&mut size).ok()?;
            blobs.by_ref().take(size.trim().parse().ok()?).read_to_string(&mut text).ok()?;
            blobs.skip_until(b'\n').ok().map(|_| text)
        };
        let file = |path: String| {
            let text = next().ok_or_else(|| {
                Diagnostic::error(format!("{path} in commit {commit} is not text"))
            })?;
            Ok((path, text))
        };
        paths.into_iter().map(file).collect()
    }

    /// The names at the top of a commit.
    pub async fn top(&self, commit: &str) -> Result<String> {
        self.run(&["ls-tree", "--name-only", "--full-tree", commit]).await
    }

    pub async fn message(&self, commit: &str) -> Result<String> {
        let text = self.run(&["cat-file", "commit", commit]).await?;
        Ok(text.split_once("\n\n").unwrap_or_default().1.to_owned())
    }

    /// The author, time and subject of the newest commit that changed a folder.
    pub async fn last_change(&self, tip: &str, folder: &str) -> Option<String> {
        let path = format!(":(top,literal){folder}");
        let arguments = ["rev-list", "-1", "--format=%an <%ae> at %aI: %s", tip, "--", &path];
        // The first line is the commit's id.
        Some(self.run(&arguments).await.ok()?.lines().nth(1)?.to_owned())
    }

    /// Of the user's own checkout.
    pub async fn head(&self) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "HEAD"]).await.ok()
    }

    /// `Name <address>`, as git has it. A CI runner often has none, but names who started the job.
    pub async fn identity(&self) -> String {
        let known = self.run(&["var", "GIT_AUTHOR_IDENT"]).await.unwrap_or_default();
        known.split_once('>').map_or_else(identity_from_environment, |(who, _)| format!("{who}>"))
    }

    /// Makes a commit that no ref points at, with exactly these files.
    pub async fn commit(
        &self,
        parent: Option<&str>,
        who: &str,
        message: &str,
        tree: &Tree,
    ) -> Result<String> {
        const SCRATCH: &str = "refs/gpuform/scratch";
        let data = |text: &str| format!("data {}\n{text}\n", text.len());
        let now = jiff::Timestamp::now().as_second();
        let mut script =
            format!("commit {SCRATCH}\nmark :1\ncommitter {who} {now} +0000\n{}", data(message));
        script.extend(parent.map(|parent| format!("from {parent}\ndeleteall\n")));
        for (path, text) in tree {
            script += &format!("M 100644 inline {path}\n{}", data(text));
        }
        script += &format!("\nget-mark :1\nreset {SCRATCH}\n");
        let id = self.feed(&["fast-import", "--quiet"], script.as_bytes()).await?;
        Ok(String::from_utf8_lossy(&id).trim().to_owned())
    }

    /// Compare and swap. None stands for no such ref.
    pub async fn swap(&self, name: &str, old: Option<&str>, new: Option<&str>) -> Result<()> {
        let expected = format!("--force-with-lease={name}:{}", old.unwrap_or_default());
        let options = [
            "--no-verify",
            "--no-signed",
            "--no-follow-tags",
            "--recurse-submodules=no",
            &expected,
        ];
        let change = format!("{}:{name}", new.unwrap_or_default());
        self.run(&[&["push", "--quiet"], &options[..], &["--", &self.remote, &change]].concat())
            .await
            .map(drop)
    }
}
