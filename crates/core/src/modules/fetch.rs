//! Copies the files of one commit into the cache.
//!
//! There is no checkout, so no hook, filter or submodule of the repository's can run anything.

use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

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
    id: &'a str,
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

    fn extract(&self, commit: &str, destination: &Path) -> io::Result<()> {
        let listed = self.run(&["ls-tree", "-r", "-z", "--long", commit])?;
        let entries: Vec<Entry> = listed.split('\0').filter_map(plain_file).collect();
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

/// None for a symbolic link, a submodule, and a path that would leave the folder or set up a
/// repository in it.
fn plain_file(line: &str) -> Option<Entry<'_>> {
    let (about, path) = line.split_once('\t')?;
    let fields: Vec<&str> = about.split_whitespace().collect();
    let ["100644" | "100755", "blob", id, size] = fields[..] else { return None };
    let is_safe =
        |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    let path = Path::new(path);
    path.components().all(is_safe).then_some(Entry { id, size: size.parse().ok()?, path })
}
