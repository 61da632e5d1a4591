//! Parses HCL, and says in plain words why a file cannot be parsed.

pub mod csv;
pub mod lexer;
mod mask;

use hcl::edit::expr::Expression;
use hcl::edit::parser::{self, Error};
use hcl::edit::structure::Body;
use hcl::edit::template::Template;

use self::lexer::{Kind, Token};
use self::mask::masked;
pub use self::mask::offset;
use crate::diagnostic::{Diagnostic, Result, Source, Span};

pub fn body(source: &Source) -> Result<Body> {
    code(source, parser::parse_body)
}

pub fn expression(source: &Source) -> Result<Expression> {
    // Masking an empty heredoc leaves spaces after it, which this parser does not take.
    code(source, |text| parser::parse_expr(text.trim_end()))
}

pub fn template(source: &Source) -> Result<Template> {
    check_merged(source)?;
    let tokens = lexer::template_tokens(source.inner());
    parser::parse_template(&masked(source.inner(), &tokens))
        .map_err(|error| explain(source, &error))
}

fn code<T>(source: &Source, parse: fn(&str) -> Result<T, Error>) -> Result<T> {
    check_merged(source)?;
    let tokens = lexer::tokens(source.inner());
    // The parser lets a string run over lines, so a missing quote would show far from its cause.
    check_strings(source, &tokens)?;
    parse(&masked(source.inner(), &tokens)).map_err(|error| explain(source, &error))
}

/// Inside a heredoc they would parse, and end up in a script.
fn check_merged(source: &Source) -> Result<()> {
    let text = source.inner();
    let Some((start, _)) = text
        .match_indices("<<<<<<< ")
        .find(|&(start, _)| start == 0 || text[..start].ends_with('\n'))
    else {
        return Ok(());
    };
    Err(Diagnostic::error("this file has merge markers left in it")
        .at(&Span { source: source.clone(), range: start..start + 7 })
        .help("finish the merge: keep one side, and delete the marker lines"))
}

/// Finds a quoted string that is not closed on its line.
fn check_strings(source: &Source, tokens: &[Token]) -> Result<()> {
    let text = source.inner();
    let unclosed = tokens.iter().find(|token| token.kind == Kind::UnclosedLiteral);
    match unclosed.map(|token| (offset(text, token.text), token.text)) {
        Some((start, rest)) => {
            let help = if rest.contains(['“', '”']) {
                "curly quotes do not close a string; use a straight one: \""
            } else {
                "add the closing quote; for text of several lines, use a heredoc"
            };
            let span =
                Span { source: source.clone(), range: start - 1..start + rest.trim_end().len() };
            Err(Diagnostic::error("this string is not closed on its line").at(&span).help(help))
        }
        _ => Ok(()),
    }
}

/// A parser's complaint, with the cause spelled out where it is a known way for files to go wrong.
fn explain(source: &Source, error: &Error) -> Diagnostic {
    let text = source.inner();
    let at =
        |start: usize, length: usize| Span { source: source.clone(), range: start..start + length };
    let offset = text.floor_char_boundary(error.location().offset());
    let line_start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next().unwrap_or_default();
    for (index, c) in line.char_indices() {
        let (summary, help) = match c {
            '“' | '”' | '„' | '‘' | '’' => {
                ("curly quotes do not make a string", "use straight double quotes: \"")
            }
            '\u{a0}' => ("this is a no-break space", "type an ordinary space in its place"),
            '\'' if line_start + index == offset => {
                ("single quotes do not make a string", "use double quotes: \"")
            }
            '\r' => (
                "lines here end in a bare carriage return",
                "save the file with LF or CRLF line ends",
            ),
            ' ' if line[..index].contains("<<") && line[index..].trim().is_empty() => {
                ("a space follows the start of this heredoc", "delete it")
            }
            _ => continue,
        };
        return Diagnostic::error(summary).at(&at(line_start + index, c.len_utf8())).help(help);
    }
    let length = text[offset..].chars().next().map_or(0, char::len_utf8);
    Diagnostic::error(format!("syntax error: {}", error.message())).at(&at(offset, length))
}
