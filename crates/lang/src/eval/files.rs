//! Every file that a configuration reads. Each is read once, so that a run sees one version of it
//! and a saved plan can be bound to that version.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use crate::diagnostic::{self, Diagnostic, Result, Source};
use crate::limits;
use crate::sources::{Disk, Sources};

pub struct Files {
    sources: Box<dyn Sources>,
    read: Mutex<BTreeMap<String, Arc<[u8]>>>,
}

impl Default for Files {
    fn default() -> Self {
        Self::new(Disk)
    }
}

impl Files {
    pub fn new(sources: impl Sources + 'static) -> Self {
        Self { sources: Box::new(sources), read: Mutex::default() }
    }

    pub fn sources(&self) -> &dyn Sources {
        self.sources.as_ref()
    }
    pub fn bytes(&self, path: &Path) -> io::Result<Arc<[u8]>> {
        let name = path.to_string_lossy().into_owned();
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = read.get(&name) {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        self.sources.open(path)?.take(limits::FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limits::FILE_BYTES {
            let limit = limits::FILE_BYTES >> 20;
            return Err(io::Error::other(format!("it is over the limit of {limit} MiB")));
        }
        Ok(read.entry(name).or_insert(bytes.into()).clone())
    }

    pub fn text(&self, path: &Path) -> io::Result<String> {
        let bytes = self.bytes(path)?;
        str::from_utf8(&bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })
    }

    /// A file of HCL, the same whichever editor or system saved it.
    pub fn source(&self, path: &Path) -> Result<Source> {
        let text = self.text(path).map_err(|error| Diagnostic::io("read", path, &error))?;
        Ok(diagnostic::source(&path.to_string_lossy(), plain(&text)))
    }

    /// A digest of each file read so far, blind to line ends, which git may rewrite in a clone.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let digest = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => hex::encode(Sha256::digest(plain(text))),
            Err(_) => hex::encode(Sha256::digest(bytes)),
        };
        read.iter().map(|(path, bytes)| (path.clone(), digest(bytes))).collect()
    }
}

/// The same path without `.` and `..`, worked out from the text alone.
pub fn clean_path(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    if parts.is_empty() { ".".into() } else { parts.iter().collect() }
}

/// Text with no byte-order mark, and with Unix line ends.
pub fn plain(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
