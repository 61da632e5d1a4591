//! Makes a file parse by blanking what does not, so that the rest of it can still be checked.

use std::ops::Range;

use gpuform_lang::diagnostic::{self, Diagnostic};
use gpuform_lang::syntax::{self, offset};

use super::outline::{declarations, is_name_character, top_blocks};

/// After so many syntax errors in one block, the whole block is blanked.
const MOST_LINES: usize = 3;

#[derive(Default)]
pub struct Repaired {
    /// Everything that is left is at the offset that it had.
    pub text: String,
    pub errors: Vec<Diagnostic>,
    /// The arguments and declarations that went. A complaint that one is missing is no news.
    pub lost_names: Vec<String>,
}

pub fn repair(name: &str, text: &str) -> Repaired {
    let mut repaired = Repaired { text: text.to_owned(), ..Repaired::default() };
    if first_error(text).is_none() {
        return repaired;
    }
    let source = diagnostic::source(name, text);
    for block in top_blocks(text) {
        let (fixed, errors, lost_names) = repair_block(&text[block.clone()]);
        repaired.text.replace_range(block.clone(), &fixed);
        repaired.lost_names.extend(lost_names);
        for mut error in errors {
            if let Some(span) = &mut error.span {
                span.source = source.clone();
                span.range = span.range.start + block.start..span.range.end + block.start;
            }
            repaired.errors.push(error);
        }
    }
    repaired
}

fn first_error(text: &str) -> Option<Diagnostic> {
    // An error in a source that has no name points nowhere.
    syntax::body(&diagnostic::source("block", text)).err()
}

fn start_of(error: &Diagnostic) -> usize {
    error.span.as_ref().map_or(0, |span| span.range.start)
}

fn repair_block(original: &str) -> (String, Vec<Diagnostic>, Vec<String>) {
    let mut text = original.to_owned();
    let mut errors = Vec::new();
    let mut lost_names = Vec::new();
    while let Some(error) = first_error(&text) {
        let place = start_of(&error);
        errors.push(error);
        let line = if errors.len() <= MOST_LINES { line_at_fault(&text, place) } else { None };
        let Some(line) = line else {
            // Those after the first may come from the blanking.
            errors.truncate(1);
            let mut lost_names = Vec::new();
            for declaration in declarations(original) {
                lost_names.push(original[declaration.range].to_owned());
            }
            return (blanked(original, 0..original.len()), errors, lost_names);
        };
        lost_names.extend(
            text[line.clone()]
                .trim_start()
                .split(|c| !is_name_character(c))
                .next()
                .map(str::to_owned),
        );
        text = blanked(&text, line);
    }
    lost_names.retain(|name| !name.is_empty());
    (text, errors, lost_names)
}

/// A line that is cut short is often noticed only on the next, so the line before is tried too.
fn line_at_fault(text: &str, place: usize) -> Option<Range<usize>> {
    let lines = text
        .split_inclusive('\n')
        .filter(|line| offset(text, line) <= place && !line.trim().is_empty());
    let ranges =
        lines.rev().take(2).map(|line| offset(text, line)..offset(text, line) + line.len());
    let candidates: Vec<(Range<usize>, Option<Diagnostic>)> =
        ranges.map(|line| (line.clone(), first_error(&blanked(text, line)))).collect();
    let mends = candidates.iter().find(|(_, next)| next.is_none());
    let helps = || {
        candidates.iter().find(|(line, next)| {
            next.as_ref().is_some_and(|next| start_of(next) > line.end.max(place))
        })
    };
    mends.or_else(helps).map(|(line, _)| line.clone())
}

fn blanked(text: &str, range: Range<usize>) -> String {
    let spaces: String =
        text[range.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
    format!("{}{spaces}{}", &text[..range.start], &text[range.end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "resource \"gpu_pool\" \"é\" {\n  gpus = 8\n  tags = { a = \"${var.a}\" }\n}\n\n\
                        locals {\n  b = [1, 2]\n}\n";

    #[test]
    fn only_the_line_at_fault_is_blanked() {
        for broken in ["gpus =", "gpus = \"8", "gpus", "gpus = [8,"] {
            let repaired = repair("a", &FILE.replace("gpus = 8", broken));
            assert_eq!(
                repaired.text,
                FILE.replace("gpus = 8", &" ".repeat(broken.len())),
                "{broken}"
            );
            assert_eq!((repaired.errors.len(), repaired.lost_names), (1, vec!["gpus".to_owned()]));
        }
    }

    #[test]
    fn whatever_is_deleted_the_rest_parses_in_place() {
        for (start, _) in FILE.char_indices() {
            for length in [1, 7, FILE.len()] {
                let text = format!(
                    "{}{}",
                    &FILE[..start],
                    &FILE[FILE.ceil_char_boundary(start + length)..]
                );
                let repaired = repair("a", &text);
                assert!(first_error(&repaired.text).is_none(), "{text}");
                assert_eq!(repaired.text.len(), text.len());
                assert_eq!(repaired.errors.is_empty(), first_error(&text).is_none(), "{text}");
            }
        }
    }
}
