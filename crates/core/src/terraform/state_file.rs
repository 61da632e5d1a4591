//! The outputs in a state file of Terraform's or OpenTofu's.

use std::collections::BTreeMap;

use gpuform_lang::eval::{Entries, plain};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::state::TypedJson;

/// The rest of the file holds every secret of every resource, and is skipped.
#[derive(Deserialize)]
struct StateFile {
    version: Option<u32>,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
    /// OpenTofu's envelope.
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Output {
    #[serde(flatten)]
    value: TypedJson,
    #[serde(default)]
    sensitive: bool,
}

/// An error completes a sentence that starts with the file's location.
pub fn outputs(text: &str) -> Result<Entries, String> {
    let text = plain(text);
    // Terraform leaves an empty file behind when it moves state to another backend.
    if text.trim().is_empty() {
        return Err("is empty; if its state has moved to another backend, name that one".to_owned());
    }
    // The parser's own message may quote a secret.
    let file: StateFile = serde_json::from_str(&text).map_err(|error| {
        format!("is not a Terraform state: it cannot be read at line {}", error.line())
    })?;
    if file.encrypted_data.is_some() {
        return Err("is encrypted by OpenTofu, and gpuform holds no keys; pass in what \
                    `tofu output -json` prints, as variables"
            .to_owned());
    }
    match file.version {
        Some(4) => {}
        Some(version) => {
            return Err(format!(
                "is in format {version}, and gpuform reads format 4, which Terraform 0.12 and later write"
            ));
        }
        None => return Err("is not a Terraform state: it has no `version`".to_owned()),
    }
    let mut outputs = Entries::new();
    for (name, output) in file.outputs {
        let value = output.value.to_value().within_limits();
        let value =
            value.map_err(|why| format!("has an output `{name}` that cannot be used: {why}"))?;
        outputs.insert(name, value.marked(output.sensitive));
    }
    Ok(outputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_keep_their_types_and_sensitivity() {
        let text = r#"{"version": 4, "resources": [{"password": "x"}], "outputs": {
            "zones": {"value": ["b", "a"], "type": ["set", "string"]},
            "key": {"value": "k", "type": "string", "sensitive": true}}}"#;
        let outputs = outputs(&format!("\u{feff}{text}")).unwrap();
        assert_eq!(outputs["zones"].ty().to_string(), "set(string)");
        assert!(outputs["key"].sensitive && !outputs["zones"].sensitive);
    }

    #[test]
    fn a_refusal_names_its_cause_and_quotes_nothing() {
        for (text, cause) in [
            (
                r#"{"serial": 1, "encrypted_data": "hunter2", "encryption_version": "v0"}"#,
                "encrypted",
            ),
            (r#"{"version": 3, "modules": ["hunter2"]}"#, "format 3"),
            (r#"{"version": 4, "outputs": "hunter2"}"#, "line 1"),
            (r#"{"hunter2": 1}"#, "no `version`"),
            ("\n", "empty"),
        ] {
            let why = outputs(text).err().unwrap();
            assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
        }
    }
}
