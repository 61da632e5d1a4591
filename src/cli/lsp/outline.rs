//! The shape of a file, from its tokens alone, so that it can be had while the file does not parse.

use std::ops::Range;

use gpuform_core::resource::VOCABULARY;
use gpuform_lang::config::{BLOCKS, Schema};
use gpuform_lang::syntax::lexer::{Kind, Token, tokens};
use gpuform_lang::syntax::offset;

/// The file cut at each line that starts a top-level block. A mistake in one part cannot then hide
/// the parts after it.
pub fn top_blocks(text: &str) -> Vec<Range<usize>> {
    let mut starts = vec![0];
    for line in text.split_inclusive('\n').skip(1) {
        let word = line.split([' ', '{', '"']).next().unwrap_or_default();
        if BLOCKS.contains(&word) {
            starts.push(offset(text, line));
        }
    }
    let ends = starts.iter().copied().skip(1).chain([text.len()]);
    starts.iter().zip(ends).map(|(&start, end)| start..end).collect()
}

/// Where a place in a file is.
#[derive(Default)]
pub struct Surroundings<'a> {
    /// The type and labels of each block that it is in, outermost first.
    pub blocks: Vec<Vec<&'a str>>,
    /// The words and labels that come before it in its own statement.
    pub header: Vec<&'a str>,
    /// Set if it is in the value of an argument.
    pub argument: Option<&'a str>,
    /// The brackets, quotes and interpolations that are open.
    open: Vec<Kind>,
}

impl<'a> Surroundings<'a> {
    pub fn of(text: &'a str, place: usize) -> Self {
        let start =
            top_blocks(text).into_iter().map(|block| block.start).rfind(|&start| start <= place);
        let mut surroundings = Self::default();
        for token in tokens(&text[start.unwrap_or(0)..place]) {
            surroundings.pass(token);
        }
        surroundings
    }

    pub fn is_in_string(&self) -> bool {
        matches!(self.open.last(), Some(Kind::OpenQuote | Kind::Heredoc | Kind::OpenHeredoc))
    }

    fn pass(&mut self, token: Token<'a>) {
        let is_statement = self.open.is_empty() && self.argument.is_none();
        match token.kind {
            _ if token.ends_line() && self.open.is_empty() => self.end_statement(),
            Kind::Word | Kind::Literal if self.argument.is_none() => self.header.push(token.text),
            Kind::Symbol if is_statement && token.text == "=" => {
                self.argument = self.header.first().copied()
            }
            Kind::Symbol if is_statement && token.text == "{" => {
                self.blocks.push(std::mem::take(&mut self.header))
            }
            Kind::Symbol if self.open.is_empty() && token.text == "}" => {
                self.blocks.pop();
                self.end_statement();
            }
            Kind::OpenQuote | Kind::Heredoc | Kind::OpenHeredoc => self.open.push(token.kind),
            Kind::CloseQuote | Kind::CloseHeredoc => drop(self.open.pop()),
            _ if token.depth_change() > 0 => self.open.push(token.kind),
            _ if token.depth_change() < 0 => drop(self.open.pop()),
            _ => {}
        }
    }

    fn end_statement(&mut self) {
        self.header.clear();
        self.argument = None;
    }

    /// Of the innermost block, if that is a resource, a data source, `pricing`, or inside one of them.
    pub fn schema(&self) -> Option<&'static Schema> {
        let mut schema = None;
        for header in &self.blocks {
            schema = match (&header[..], schema) {
                (["content"], outer) => outer,
                (["dynamic", name] | [name], Some(outer)) => nested(outer, name),
                _ => schema_of(header),
            };
        }
        schema
    }
}

fn nested(outer: &Schema, name: &str) -> Option<&'static Schema> {
    outer.fields.iter().find(|field| field.name == name)?.block
}

/// Of the top-level block that has this type and these labels.
pub fn schema_of(header: &[&str]) -> Option<&'static Schema> {
    match header {
        ["resource", kind, ..] => VOCABULARY.schema(kind),
        ["data", kind, ..] => VOCABULARY.schema(&format!("data.{kind}")),
        ["pricing"] => Some(VOCABULARY.pricing),
        _ => None,
    }
}

/// Something that an expression can refer to.
pub struct Declaration {
    /// As in `var.size` or `data.network.prod`.
    pub reference: String,
    /// Of its name.
    pub range: Range<usize>,
}

pub fn reference_to(header: &[&str]) -> Option<String> {
    match header {
        ["variable", name] => Some(format!("var.{name}")),
        ["module", name] => Some(format!("module.{name}")),
        ["resource", kind, name] => Some(format!("{kind}.{name}")),
        ["data", kind, name] => Some(format!("data.{kind}.{name}")),
        _ => None,
    }
}

pub fn declarations(text: &str) -> Vec<Declaration> {
    let mut all = Vec::new();
    for block in top_blocks(text) {
        let mut here = Surroundings::default();
        for token in tokens(&text[block]) {
            let reference = match (&here.blocks[..], &here.header[..]) {
                _ if here.argument.is_some() => None,
                ([], header) if token.is(&["{"]) => reference_to(header),
                ([outer], [name]) if token.is(&["="]) && outer[..] == ["locals"] => {
                    Some(format!("local.{name}"))
                }
                _ => None,
            };
            if let (Some(reference), Some(name)) = (reference, here.header.last()) {
                let start = offset(text, name);
                all.push(Declaration { reference, range: start..start + name.len() });
            }
            here.pass(token);
        }
    }
    all
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || "_-".contains(character)
}

/// The name at a place, with the names and dots that come before it.
pub fn dotted_name(text: &str, place: usize) -> Range<usize> {
    let start = text[..place].trim_end_matches(|c| is_name_character(c) || c == '.').len();
    let end = text.len() - text[place..].trim_start_matches(is_name_character).len();
    start..end
}
