//! The folders that gpuform keeps beside a configuration, and how it writes to them.

use std::io::Write;
use std::path::Path;
use std::{fs, io};

use gpuform_lang::diagnostic::{Diagnostic, Result};

pub const STATE_FOLDER: &str = "gpuform.state";

pub const PRIVATE_FOLDER: &str = ".gpuform";

pub(super) const OUTPUTS: &str = "outputs/";

pub(super) const INPUTS: &str = "inputs/";

/// How the name of a file that is being written starts.
pub(super) const UNFINISHED: &str = ".gpuform-new";

/// Once this returns, the whole of `text` is on disk. A crash before then leaves the old file.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .prefix(UNFINISHED)
            .make_in(folder, |path| fs::File::create_new(path))?;
        file.write_all(contents.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
    };
    write().map_err(|error| Diagnostic::io("write", path, &error))
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Diagnostic::io("remove", path, &error))
        }
        _ => Ok(()),
    }
}

/// The folder for locks, the journal and the sandbox's world. It keeps itself out of git.
pub fn private_folder() -> Result<&'static Path> {
    let folder = Path::new(PRIVATE_FOLDER);
    keep_out_of_git(folder)?;
    Ok(folder)
}

pub(super) fn keep_out_of_git(folder: &Path) -> Result<()> {
    let path = folder.join(".gitignore");
    if path.exists() { Ok(()) } else { write_atomically(&path, "*\n") }
}

pub(super) fn damaged(path: &Path, error: &impl std::fmt::Display) -> Diagnostic {
    Diagnostic::io("read", path, error).help(
        "restore the file from git, or delete it and run `gpuform \
         state recover`; nothing has been changed",
    )
}
