//! A module's `source` in a git repository, in the forms that Terraform takes.

use percent_encoding::percent_decode_str;

use crate::diagnostic::{Diagnostic, Result};

/// Git also takes the names of helper programs as schemes, and one of those runs any command.
const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];

#[derive(Debug, PartialEq)]
pub struct GitSource {
    /// As git takes it.
    pub url: String,
    /// Within the repository. It may be empty.
    pub folder: String,
    /// A branch, tag or commit. None stands for the default branch.
    pub reference: Option<String>,
}

impl GitSource {
    pub fn parse(source: &str) -> Result<Self> {
        let source = source.trim();
        let (location, query) = source.split_once('?').unwrap_or((source, ""));
        let (url, folder) = if let Some(path) = location.strip_prefix("github.com/") {
            on_github(path)?
        } else if let Some(address) = location.strip_prefix("git::") {
            split_folder(address)
        } else if location.starts_with("git@") {
            split_folder(location)
        } else {
            let summary = "a module's source must be a local folder that starts with ./ or ../, \
                           or a git repository";
            return Err(Diagnostic::error(summary)
                .help("a repository is written as git::https://HOST/REPO.git//FOLDER?ref=TAG"));
        };
        check_url(&url)?;
        let folder = folder.trim_matches('/').to_owned();
        Ok(Self { url, folder, reference: reference(query)? })
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.url.starts_with("file://") || self.url.starts_with('/')
    }
}

fn on_github(path: &str) -> Result<(String, &str)> {
    let mut parts = path.splitn(3, '/');
    match (parts.next(), parts.next()) {
        (Some(owner), Some(name)) if !owner.is_empty() && !name.is_empty() => {
            let url = format!("https://github.com/{owner}/{}.git", name.trim_end_matches(".git"));
            Ok((url, parts.next().unwrap_or_default()))
        }
        _ => Err(Diagnostic::error("a source on GitHub is written as github.com/OWNER/REPO")),
    }
}

/// A double slash starts the folder, unless it follows the scheme.
fn split_folder(address: &str) -> (String, &str) {
    let start = address.find("://").map_or(0, |scheme| scheme + 3);
    match address[start..].find("//") {
        Some(slashes) => (address[..start + slashes].to_owned(), &address[start + slashes..]),
        None => (address.to_owned(), ""),
    }
}

/// As in `user@host:path`. With a slash before the colon, git takes it for a relative path.
fn is_ssh_short_form(url: &str) -> bool {
    let Some((host, path)) = url.split_once(':') else { return false };
    !host.contains('/') && !host.starts_with('-') && !path.starts_with(':')
}

fn check_url(url: &str) -> Result<()> {
    let is_valid = match url.split_once("://") {
        Some((scheme, rest)) => SCHEMES.contains(&scheme) && !rest.starts_with('-'),
        None => url.starts_with('/') || is_ssh_short_form(url),
    };
    if !is_valid || url.contains(char::is_control) {
        return Err(Diagnostic::error(format!(
            "a repository's URL must start with one of: {}://",
            SCHEMES.join("://, ")
        )));
    }
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    let user = authority.and_then(|authority| authority.rsplit_once('@'));
    if user.is_some_and(|(user, _)| user.contains(':')) {
        return Err(Diagnostic::error("a repository's URL cannot have a password in it")
            .help("the lock file records the URL, so give git a credential helper or an ssh key"));
    }
    Ok(())
}

fn reference(query: &str) -> Result<Option<String>> {
    let mut reference = None;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').unwrap_or((pair, "")) {
            ("ref", value) => {
                reference = Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
            }
            // Only one commit is fetched anyway.
            ("depth", _) => {}
            (name, _) => {
                return Err(Diagnostic::error(format!(
                    "a source takes `ref` and `depth`, and not `{name}`"
                )));
            }
        }
    }
    let is_legal = |c: char| c.is_alphanumeric() || "-_./+@=".contains(c);
    match reference {
        Some(name)
            if name.is_empty() || name.starts_with(['-', '+']) || !name.chars().all(is_legal) =>
        {
            Err(Diagnostic::error(format!(
                "{name:?} is not the name of a branch, a tag or a commit"
            )))
        }
        _ => Ok(reference),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(source: &str) -> String {
        match GitSource::parse(source) {
            Ok(git) => {
                format!("{} [{}] {}", git.url, git.folder, git.reference.unwrap_or_default())
            }
            Err(error) => error.summary,
        }
    }

    #[test]
    fn terraforms_forms_are_taken_apart() {
        for (source, expected) in [
            ("git::https://example.com/m.git", "https://example.com/m.git [] "),
            (
                "git::https://example.com/m.git//a/b?ref=v1.2",
                "https://example.com/m.git [a/b] v1.2",
            ),
            (
                "git::ssh://git@example.com:22/m//a?depth=1&ref=x%2Fy",
                "ssh://git@example.com:22/m [a] x/y",
            ),
            ("git::git@example.com:o/m.git//a", "git@example.com:o/m.git [a] "),
            ("git@github.com:o/m.git?ref=main", "git@github.com:o/m.git [] main"),
            ("git::file:///srv/m//a", "file:///srv/m [a] "),
            ("github.com/o/m", "https://github.com/o/m.git [] "),
            ("github.com/o/m.git//a?ref=v1", "https://github.com/o/m.git [a] v1"),
            ("github.com/o/m/a/b", "https://github.com/o/m.git [a/b] "),
        ] {
            assert_eq!(parsed(source), expected);
        }
    }

    #[test]
    fn what_could_run_a_command_or_leak_a_secret_is_refused() {
        for (source, expected) in [
            ("git::ext::sh -c id", "must start with"),
            ("git::--upload-pack=id:x", "must start with"),
            ("git::.gpuform/a:b/../..", "must start with"),
            ("git::ssh://-oProxyCommand=id/m", "must start with"),
            ("git::https://me:token@example.com/m", "cannot have a password"),
            ("git::https://example.com/m?ref=--upload-pack=id", "is not the name of a branch"),
            ("git::https://example.com/m?ref=a:refs/heads/b", "is not the name of a branch"),
            ("git::ssh://example.com/m?sshkey=AAAA", "and not `sshkey`"),
            ("hashicorp/consul/aws", "or a git repository"),
        ] {
            assert!(parsed(source).contains(expected), "{source}: {}", parsed(source));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn nothing_that_is_accepted_reads_as_an_option(rest in "(-|/|:|\\?ref=|@|ssh://|é|a){0,8}") {
            if let Ok(git) = GitSource::parse(&format!("git::{rest}")) {
                prop_assert!(!git.url.starts_with('-') && !git.url.is_empty());
                prop_assert!(!git.reference.unwrap_or_default().starts_with('-'));
            }
        }
    }
}
