//! Generates `schemas/` and the tables of `docs/resources.md` from the types that do the validating,
//! and fails when the files are stale. `GPUFORM_BLESS=1 cargo test --workspace` rewrites them.

use std::collections::BTreeMap;
use std::path::Path;

use gpuform_core::resource::VOCABULARY;
use gpuform_core::state::sorted_json;
use gpuform_lang::config::{Field, Schema};
use serde_json::{Value as Json, json};

fn prose(doc: &[&str], joint: &str) -> String {
    doc.iter().map(|line| line.trim()).collect::<Vec<_>>().join(joint)
}

fn json_schema(schema: &Schema) -> Json {
    let property = |field: &Field| {
        let mut field_schema = field.block.map_or_else(
            field.json_schema,
            |block| json!({ "type": "array", "items": json_schema(block) }),
        );
        field_schema["description"] = prose(field.doc, " ").into();
        (field.name.to_owned(), field_schema)
    };
    let required =
        schema.fields.iter().filter(|field| (field.is_required)()).map(|field| field.name);
    json!({
        "type": "object",
        "description": prose(schema.doc, "\n"),
        "properties": schema.fields.iter().map(property).collect::<serde_json::Map<_, _>>(),
        "required": required.collect::<Vec<_>>(),
        "additionalProperties": false,
    })
}

fn type_name(schema: &Json) -> String {
    match schema["title"].as_str().or(schema["type"].as_str()) {
        Some("array") => format!("list({})", type_name(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map({})", type_name(&schema["additionalProperties"]))
        }
        Some("boolean") => "bool".to_owned(),
        Some(name) => name.to_owned(),
        None => format!("{}, or one", type_name(&schema["anyOf"][0])),
    }
}

fn row(field: &Field) -> String {
    let ty =
        if field.block.is_some() { "blocks".to_owned() } else { type_name(&(field.json_schema)()) };
    let required = if (field.is_required)() { "**Required.** " } else { "" };
    format!("| `{}` | {ty} | {required}{} |\n", field.name, prose(field.doc, " "))
}

/// The arguments of each type of block, by a name such as `gpu_pool` or `gpu_pool/workload`.
fn all_arguments() -> BTreeMap<String, Vec<&'static Field>> {
    let mut all = BTreeMap::new();
    for (name, schema) in
        VOCABULARY.resource_types.iter().copied().chain([("pricing", VOCABULARY.pricing)])
    {
        all.insert(name.to_owned(), schema.fields.iter().collect());
        for field in schema.fields {
            if let Some(block) = field.block {
                all.insert(format!("{name}/{}", field.name), block.fields.iter().collect());
            }
        }
    }
    all
}

/// Puts a fresh table under each line such as `<!-- arguments gpu_pool: gpus min_gpus -->`. With no
/// names, a table has all of the block's arguments. Every argument must be in exactly one table.
fn with_tables(page: &str) -> String {
    let mut unlisted = all_arguments();
    let mut text = String::new();
    let mut lines = page.lines().peekable();
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        let Some(marker) = line.strip_prefix("<!-- arguments ") else { continue };
        let marker = marker.trim_end_matches(" -->");
        let (block, names) = marker.split_once(':').unwrap_or((marker, ""));
        let fields = unlisted.get_mut(block).unwrap_or_else(|| panic!("there is no block {block}"));
        text += "| Argument | Type | Meaning |\n|---|---|---|\n";
        if names.is_empty() {
            text.extend(fields.drain(..).map(row));
        }
        for name in names.split_whitespace() {
            let index = fields.iter().position(|field| field.name == name);
            text += &row(fields
                .remove(index.unwrap_or_else(|| panic!("{name} is unknown, or listed twice"))));
        }
        while lines.next_if(|old| old.starts_with('|')).is_some() {}
    }
    let missing: Vec<&str> = unlisted.values().flatten().map(|field| field.name).collect();
    assert!(missing.is_empty(), "no table of docs/resources.md has {missing:?}");
    text
}

#[test]
fn generated_files_are_current() {
    let documents = [
        ("plan", schemars::schema_for!(gpuform_core::plan::Report)),
        ("events", schemars::schema_for!(crate::cli::events::Event)),
        ("cost", schemars::schema_for!(gpuform_core::cost::Bill)),
        ("advise", schemars::schema_for!(gpuform_core::cost::advice::Advice)),
        ("doctor", schemars::schema_for!(gpuform_core::doctor::Checkup)),
        ("status", schemars::schema_for!(crate::render::status::Status)),
        ("plugin", gpuform_api::plugin::schema()),
        ("show", schemars::schema_for!(crate::cli::show::Shown)),
    ];
    let file = |(name, schema)| (format!("schemas/{name}.json"), sorted_json(&schema).unwrap());
    let mut files = Vec::from(documents.map(file));
    for (kind, schema) in VOCABULARY.resource_types.iter().copied() {
        let (_, name) = kind.split_once('.').unwrap_or(("resource", kind));
        let mut document = json_schema(schema);
        (document["$schema"], document["title"]) =
            ("https://json-schema.org/draft/2020-12/schema".into(), name.into());
        let file = if gpuform_lang::address::EXISTING.contains(&kind) { kind } else { name };
        files.push((format!("schemas/{file}.json"), sorted_json(&document).unwrap()));
    }
    files.push(("docs/resources.md".to_owned(), with_tables(include_str!("../docs/resources.md"))));
    for (name, text) in files {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
        if std::env::var_os("GPUFORM_BLESS").is_some() {
            gpuform_core::state::write_atomically(&path, &text).unwrap();
        }
        let saved = gpuform_lang::eval::plain(&std::fs::read_to_string(path).unwrap_or_default());
        assert!(saved == text, "{name} is stale; run GPUFORM_BLESS=1 cargo test --workspace");
    }
}
