//! What may be typed at the cursor.

use std::collections::BTreeMap;

use gpuform_api::Purchase;
use gpuform_core::catalog::Catalog;
use gpuform_core::kinds::exports::state_exports;
use gpuform_core::resource::VOCABULARY;
use gpuform_lang::address::Address;
use gpuform_lang::config::BLOCKS;
use gpuform_lang::eval::{Entries, function_names};
use lsp_types::{CompletionItem, CompletionItemKind as Kind, Documentation, TextEdit};

use super::documents::{Cursor, Documents, range_of};
use super::navigation::paragraphs;
use super::outline::{Surroundings, declarations, dotted_name};

/// What the blocks of the language itself may hold. Resources have schemas.
const CONTENTS: [(&str, &[&str]); 17] = [
    ("gpuform", &["project", "default_tags", "backend"]),
    ("provider", &["alias", "exclude_regions"]),
    ("variable", &["type", "default", "description", "sensitive", "nullable", "validation"]),
    ("output", &["value", "description", "sensitive", "depends_on", "precondition"]),
    ("module", &["source", "providers", "count", "for_each", "depends_on"]),
    ("resource", &["count", "for_each", "depends_on", "provider", "lifecycle", "dynamic"]),
    ("data", &["count", "for_each", "depends_on", "provider", "lifecycle"]),
    ("moved", &["from", "to"]),
    ("removed", &["from", "lifecycle"]),
    ("import", &["to", "id", "for_each"]),
    ("check", &["assert", "data"]),
    ("policy", &["condition", "error_message", "severity"]),
    (
        "lifecycle",
        &[
            "prevent_destroy",
            "create_before_destroy",
            "ignore_changes",
            "replace_triggered_by",
            "precondition",
            "postcondition",
        ],
    ),
    ("assert", CONDITION),
    ("validation", CONDITION),
    ("precondition", CONDITION),
    ("postcondition", CONDITION),
];

const CONDITION: &[&str] = &["condition", "error_message"];

/// By label, each with its documentation.
type Choices = BTreeMap<String, (Kind, String)>;

fn add<S: Into<String>>(choices: &mut Choices, kind: Kind, labels: impl IntoIterator<Item = S>) {
    choices.extend(labels.into_iter().map(|label| (label.into(), (kind, String::new()))));
}

pub fn complete(cursor: &Cursor, documents: &Documents, catalog: &Catalog) -> Vec<CompletionItem> {
    let mut start = dotted_name(&cursor.text, cursor.offset).start;
    let here = Surroundings::of(&cursor.text, start);
    let typed = &cursor.text[start..cursor.offset];
    let choices = match here.argument {
        Some(argument) if here.is_in_string() => values(argument, catalog),
        Some(_) => {
            let before_dot = typed.rfind('.').map_or("", |dot| &typed[..=dot]);
            start += before_dot.len();
            references(before_dot, cursor, documents)
        }
        None => statements(&here),
    };
    // Editors differ on whether `-` and `.` end a word, so each item says what it replaces.
    let range = range_of(&cursor.text, start..cursor.offset);
    let item = |(label, (kind, doc)): (String, (Kind, String))| CompletionItem {
        text_edit: Some(TextEdit::new(range, label.clone()).into()),
        label,
        kind: Some(kind),
        documentation: (!doc.is_empty()).then_some(Documentation::String(doc)),
        ..CompletionItem::default()
    };
    choices.into_iter().map(item).collect()
}

/// The types of blocks, their labels, and the names of arguments.
fn statements(here: &Surroundings) -> Choices {
    let mut choices = Choices::new();
    match (here.blocks.last(), &here.header[..]) {
        (None, []) => add(&mut choices, Kind::KEYWORD, BLOCKS),
        (_, ["provider"]) => {
            add(&mut choices, Kind::ENUM_MEMBER, crate::built_in::BUILT_INS.clouds())
        }
        (_, [block @ ("resource" | "data")]) => {
            for (name, schema) in VOCABULARY.resource_types {
                if name.starts_with("data.") == (*block == "data") {
                    let label = name.trim_start_matches("data.").to_owned();
                    choices.insert(label, (Kind::CLASS, paragraphs(schema.doc)));
                }
            }
        }
        (Some(block), []) => {
            for (kind, names) in CONTENTS {
                if block.first() == Some(&kind) {
                    add(&mut choices, Kind::KEYWORD, names.iter().copied());
                }
            }
            for field in here.schema().iter().flat_map(|schema| schema.fields) {
                let kind = if field.block.is_some() { Kind::STRUCT } else { Kind::PROPERTY };
                choices.insert(field.name.to_owned(), (kind, paragraphs(field.doc)));
            }
        }
        _ => {}
    }
    choices
}

fn values(argument: &str, catalog: &Catalog) -> Choices {
    let machines = catalog.models.iter().map(|model| &model.machine);
    let regions = catalog.regions.iter();
    let labels: Vec<String> = match argument {
        "accelerator" => machines.map(|machine| machine.accelerator.clone()).collect(),
        "instance_types" => machines.map(|machine| machine.instance_type.clone()).collect(),
        "region" | "regions" | "exclude_regions" => regions.map(|row| row.region.clone()).collect(),
        "cloud" | "clouds" => regions.map(|row| row.cloud.clone()).collect(),
        "countries" => regions.map(|row| row.country.clone()).collect(),
        "purchase" => Purchase::ALL.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    };
    let mut choices = Choices::new();
    add(&mut choices, Kind::ENUM_MEMBER, labels);
    choices
}

/// What may follow `before_dot`, which is empty or ends in a dot.
fn references(before_dot: &str, cursor: &Cursor, documents: &Documents) -> Choices {
    let mut choices = Choices::new();
    if before_dot.is_empty() {
        add(&mut choices, Kind::FUNCTION, function_names());
    }
    let paths = cursor.path.parent().map(|folder| documents.paths_in(folder)).unwrap_or_default();
    for text in paths.iter().filter_map(|path| documents.text(path)) {
        for declaration in declarations(&text) {
            add(&mut choices, Kind::VARIABLE, declaration.reference.strip_prefix(before_dot));
            if before_dot.strip_suffix('.') == Some(&declaration.reference) {
                add(&mut choices, Kind::FIELD, attributes(&declaration.reference));
            }
        }
    }
    choices
}

/// The arguments and exports of a resource or a data source.
fn attributes(reference: &str) -> Vec<String> {
    let Some((kind, name)) = reference.rsplit_once('.') else { return Vec::new() };
    let Some(schema) = VOCABULARY.schema(kind) else { return Vec::new() };
    let mut names: Vec<String> = schema.fields.iter().map(|field| field.name.to_owned()).collect();
    if !kind.starts_with("data.") {
        let exports =
            state_exports(&Address::default().child(kind, name, None), &Entries::new(), None);
        names.extend(exports.entries().into_iter().flat_map(Entries::keys).cloned());
    }
    names
}
