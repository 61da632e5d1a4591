//! What the name under the cursor means: its documentation, and where it is declared.

use gpuform_core::resource::POOL;
use gpuform_lang::config::Field;

use super::analysis::Analyst;
use super::documents::{Cursor, Documents, range_of, uri_of};
use super::outline::{
    Surroundings, declarations, dotted_name, is_name_character, reference_to, schema_of,
};
use crate::render::dollars;

/// The most instances of one pool that a hover lists.
const MOST_PLACES: usize = 8;

/// The whole reference under the cursor, as in `gpu_pool.train.nodes`.
fn reference_at(cursor: &Cursor) -> &str {
    let rest = &cursor.text[dotted_name(&cursor.text, cursor.offset).start..];
    rest.split(|c| !is_name_character(c) && c != '.').next().unwrap_or_default()
}

pub fn definition(cursor: &Cursor, documents: &Documents) -> Option<lsp_types::Location> {
    let reference = format!("{}.", reference_at(cursor));
    for path in documents.paths_in(cursor.path.parent()?) {
        let Some(text) = documents.text(&path) else { continue };
        for declaration in declarations(&text) {
            if reference.starts_with(&format!("{}.", declaration.reference)) {
                let uri = documents.uri(&path).or_else(|| uri_of(&path))?;
                return Some(lsp_types::Location::new(uri, range_of(&text, declaration.range)));
            }
        }
    }
    None
}

pub fn paragraphs(doc: &[&str]) -> String {
    doc.iter().map(|line| line.trim()).collect::<Vec<_>>().join("\n")
}

fn describe_field(field: &Field) -> String {
    let need = if (field.is_required)() { " (required)" } else { "" };
    format!("**{}**{need}\n\n{}", field.name, paragraphs(field.doc))
}

/// In Markdown.
pub fn describe(cursor: &Cursor, documents: &Documents, analyst: &Analyst) -> Option<String> {
    let here = Surroundings::of(&cursor.text, cursor.offset);
    let name = reference_at(cursor);
    let line_end = cursor.text[cursor.offset..]
        .find(['\n', '{'])
        .map_or(cursor.text.len(), |end| cursor.offset + end);
    let header = if here.argument.is_some() {
        match name.split('.').collect::<Vec<_>>()[..] {
            ["data", kind, name, ..] => vec!["data", kind, name],
            [kind, name, ..] => vec!["resource", kind, name],
            _ => return None,
        }
    } else if here.blocks.is_empty() {
        Surroundings::of(&cursor.text, line_end).header
    } else {
        return here.schema()?.fields.iter().find(|field| field.name == name).map(describe_field);
    };

    let mut text = String::new();
    if let (Some(&POOL), Some(reference)) = (header.get(1), reference_to(&header)) {
        let places = analyst.places(cursor.path.parent()?, documents, &reference);
        for (address, place) in places.iter().take(MOST_PLACES) {
            let price = place.hourly_cost.map(|cost| format!(", at {} an hour", dollars(cost.0)));
            text += &format!("`{address}`: {}{}\n\n", place.describe(), price.unwrap_or_default());
        }
        if !places.is_empty() {
            text +=
                "That is its cheapest place in the catalog. A plan also weighs quota.\n\n---\n\n";
        }
    }
    Some(text + &paragraphs(schema_of(&header)?.doc))
}
