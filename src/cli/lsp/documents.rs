//! The editor's buffers, and its way of naming files and places in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuform_lang::config::{SUFFIX, source_files};
use gpuform_lang::eval::{Files, plain};
use lsp_types::{Position, TextDocumentPositionParams, Uri};

#[derive(Default)]
pub struct Documents {
    /// By real path, each with the editor's own name for it.
    open: BTreeMap<PathBuf, (Uri, String)>,
}

pub struct Cursor {
    pub path: PathBuf,
    pub text: String,
    /// In bytes.
    pub offset: usize,
}

impl Documents {
    /// With no text, the file is closed. Returns its path.
    pub fn set(&mut self, uri: &Uri, text: Option<String>) -> Option<PathBuf> {
        let path = path_of(uri)?;
        match text {
            Some(text) => self.open.insert(path.clone(), (uri.clone(), plain(&text))),
            None => self.open.remove(&path),
        };
        Some(path)
    }

    pub fn uri(&self, path: &Path) -> Option<Uri> {
        self.open.get(path).map(|(uri, _)| uri.clone())
    }

    /// As the editor has it, or else as the disk has it.
    pub fn text(&self, path: &Path) -> Option<String> {
        match self.open.get(path) {
            Some((_, text)) => Some(text.clone()),
            None => Files::default().text(path).ok().map(|text| plain(&text)),
        }
    }

    pub fn buffers(&self) -> BTreeMap<PathBuf, String> {
        self.open.iter().map(|(path, (_, text))| (path.clone(), text.clone())).collect()
    }

    /// The configuration's files in a folder, including those that have never been saved.
    pub fn paths_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut paths = source_files(folder, SUFFIX).unwrap_or_default();
        for path in self.open.keys() {
            let is_source =
                path.parent() == Some(folder) && path.to_string_lossy().ends_with(SUFFIX);
            if is_source && !paths.contains(path) {
                paths.push(path.clone());
            }
        }
        paths
    }

    pub fn cursor(&self, at: &TextDocumentPositionParams) -> Option<Cursor> {
        let path = path_of(&at.text_document.uri)?;
        let text = self.text(&path)?;
        Some(Cursor { offset: offset_of(&text, at.position), path, text })
    }
}

/// The same path however its folder is reached. The file need not exist.
pub fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}

pub fn path_of(uri: &Uri) -> Option<PathBuf> {
    real_path(&url::Url::parse(uri.as_str()).ok()?.to_file_path().ok()?)
}

pub fn uri_of(path: &Path) -> Option<Uri> {
    let url = url::Url::from_file_path(path).ok()?;
    // A URL may have square brackets in its path, and a URI may not.
    url.as_str().replace('[', "%5B").replace(']', "%5D").parse().ok()
}

/// The protocol counts a line's characters in UTF-16.
fn offset_of(text: &str, position: Position) -> usize {
    let start: usize = text.split_inclusive('\n').take(position.line as usize).map(str::len).sum();
    let mut units = 0;
    for (index, character) in text[start..].char_indices() {
        if units >= position.character as usize || character == '\n' {
            return start + index;
        }
        units += character.len_utf16();
    }
    text.len()
}

fn position_of(text: &str, offset: usize) -> Position {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    Position::new(before.matches('\n').count() as u32, line.encode_utf16().count() as u32)
}

pub fn range_of(text: &str, range: Range<usize>) -> lsp_types::Range {
    lsp_types::Range::new(position_of(text, range.start), position_of(text, range.end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_count_utf16_and_stay_inside_the_text() {
        let text = "a = \"é😀\"\nb = 1";
        for (offset, _) in text.char_indices() {
            assert_eq!(offset_of(text, position_of(text, offset)), offset);
        }
        assert_eq!(position_of(text, text.find('\n').unwrap()), Position::new(0, 9));
        assert_eq!(offset_of(text, Position::new(0, 99)), text.find('\n').unwrap());
        assert_eq!(offset_of(text, Position::new(9, 0)), text.len());
    }
}
