//! Copies the files of one commit into the cache.
//!
//! There is no checkout, so no hook, filter or submodule of the repository's can run anything.

use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use gpuform_lang::config::SUFFIX;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::limits::{REPOSITORY_BYTES, REPOSITORY_FILES};

use super::cache_folder;
use crate::state::private_folder;
use crate::text::without_url_secrets;

/// `revision` is a branch, a tag or a commit. Returns the commit's id.
pub fn fetch(url: &str, revision: &str) -> Result<String> {
    let scratch = private_folder()?;
    let copy = || -> io::Result<String> {
        let scratch = tempfile::tempdir_in(scratch)?;
        let repository = Scratch { folder: scratch.path() };
        let commit = repository.fetch(url, revision)?;
        let files = scratch.path().join("files");
        repository.extract(&commit, &files)?;
        // The folder appears whole, or not at all. Another run may have put it there first.
        let folder = cache_folder(&commit);
        fs::create_dir_all(cache_folder(""))?;
        match fs::rename(files, &folder) {
            Err(error) if !folder.is_dir() => Err(error),
            _ => Ok(commit),
        }
    };
    copy().map_err(|error| {
        let why = without_url_secrets(&error.to_string());
        Diagnostic::error(format!("cannot fetch {revision} of {}: {why}", without_url_secrets(url)))
    })
}

/// A bare repository that lasts for one fetch.
struct Scratch<'a> {
    folder: &'a Path,
}

struct Entry<'a> {
    id: String,
    size: u64,
    path: &'a Path,
}

impl Scratch<'_> {
    fn feed(&self, arguments: &[&str], input: Stdio) -> io::Result<Vec<u8>> {
        let mut command = Command::new("git");
        command.arg("--git-dir").arg(self.folder.join("git"));
        // A server that stalls must not hold the lock on state for ever.
        command.args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"]);
        // Git sets these for its hooks, and people run gpuform from those.
        for name in ["GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH"] {
            command.env_remove(name);
        }
        let output = command.args(arguments).stdin(input).output();
        let output =
            output.map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(output.stdout)
    }

    fn run(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.feed(arguments, Stdio::null())?).trim_end().to_owned())
    }

    fn fetch(&self, url: &str, revision: &str) -> io::Result<String> {
        self.run(&["init", "--quiet", "--bare", "--template="])?;
        let fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        let commit_of = |name: &str| {
            self.run(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")])
        };
        let Err(error) = self.run(&[&fetch[..], &["--depth=1", "--", url, revision]].concat())
        else {
            return commit_of("FETCH_HEAD");
        };
        if !revision.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(error);
        }
        // No server takes a short id, and some take no id at all.
        let everything = ["--", url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        self.run(&[&fetch[..], &everything].concat())?;
        commit_of(revision).map_err(|_| io::Error::other("the repository has no such commit"))
    }

    /// A link to a file of the repository becomes a copy of that file. Any other link is left out.
    fn follow_link<'p>(&self, commit: &str, path: &'p str) -> io::Result<Option<Entry<'p>>> {
        let question = self.folder.join("link");
        fs::write(&question, format!("{commit}:{path}\n"))?;
        let arguments = ["cat-file", "--batch-check", "--follow-symlinks"];
        let answer = self.feed(&arguments, File::open(question)?.into())?;
        match String::from_utf8_lossy(&answer).split_whitespace().collect::<Vec<_>>()[..] {
            [id, "blob", size] => Ok(Entry::new(id, size, path)),
            // Without it, the plan would destroy whatever it declares.
            _ if path.ends_with(SUFFIX) => {
                Err(io::Error::other(format!("{path} is a link to no file of the repository")))
            }
            _ => Ok(None),
        }
    }

    fn extract(&self, commit: &str, destination: &Path) -> io::Result<()> {
        let listed = self.run(&["ls-tree", "-r", "-z", "--long", commit])?;
        let mut entries = Vec::new();
        for line in listed.split('\0') {
            let Some((about, path)) = line.split_once('\t').filter(|(_, path)| is_safe(path))
            else {
                continue;
            };
            match about.split_whitespace().collect::<Vec<_>>()[..] {
                ["100644" | "100755", "blob", id, size] => {
                    entries.extend(Entry::new(id, size, path))
                }
                ["120000", ..] => entries.extend(self.follow_link(commit, path)?),
                // Submodules are not fetched.
                _ => {}
            }
        }
        let bytes: u64 = entries.iter().map(|entry| entry.size).sum();
        if entries.len() > REPOSITORY_FILES || bytes > REPOSITORY_BYTES {
            let mebibytes = REPOSITORY_BYTES >> 20;
            return Err(io::Error::other(format!(
                "it is over the limit of {REPOSITORY_FILES} files or {mebibytes} MiB"
            )));
        }

        let ids = self.folder.join("ids");
        fs::write(&ids, entries.iter().map(|entry| format!("{}\n", entry.id)).collect::<String>())?;
        let blobs = self.feed(&["cat-file", "--batch"], File::open(ids)?.into())?;
        let mut blobs = &blobs[..];
        fs::create_dir(destination)?;
        for entry in entries {
            let path = destination.join(entry.path);
            fs::create_dir_all(path.parent().unwrap_or(destination))?;
            // Each blob has a line before it, and a line end after it.
            blobs.skip_until(b'\n')?;
            io::copy(&mut blobs.by_ref().take(entry.size), &mut File::create(path)?)?;
            blobs.skip_until(b'\n')?;
        }
        Ok(())
    }
}

impl<'a> Entry<'a> {
    fn new(id: &str, size: &str, path: &'a str) -> Option<Self> {
        Some(Self { id: id.to_owned(), size: size.parse().ok()?, path: Path::new(path) })
    }
}

/// False for a path that would leave the folder, or set up a repository in it.
fn is_safe(path: &str) -> bool {
    let is_plain =
        |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    Path::new(path).components().all(is_plain) && !path.contains('\n')
}
