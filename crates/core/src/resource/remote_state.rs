//! `data "terraform_remote_state"`.

use gpuform_lang::config::backend::BUCKET_BACKENDS;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::eval::{Entries, Type, Value};

use super::argument::{Argument, arguments, text_argument};
use crate::catalog::Catalog;

arguments! {
    /// The outputs of a state that Terraform or OpenTofu keeps. Nothing else in that state is read,
    /// and it is neither locked nor written.
    ///
    /// It exports `outputs`, in which each output has the type that Terraform gave it. One that is
    /// sensitive there is sensitive here.
    pub struct RemoteStateQuery {
        /// Where the state is kept: `local`, `s3`, `azurerm` or `gcs`.
        pub backend: BackendName,
        /// The arguments of that backend, as in Terraform's `backend` block. They may be sensitive,
        /// and cannot depend on a resource.
        pub config: AnyObject,
        /// Terraform's workspace. The default is `"default"`.
        pub workspace: Option<String>,
        /// Values for the outputs that the state lacks. A rehearsal in the sandbox reads no real
        /// bucket, and uses these in its place.
        pub defaults: AnyObject,
    }
}

pub struct BackendName(pub String);

text_argument!(BackendName, |text, _| {
    if text == "local" || BUCKET_BACKENDS.contains(&text) {
        return Ok(Self(text.to_owned()));
    }
    Err(Diagnostic::error(format!("state cannot be read from backend {text:?}")).help(
        "use `local`, `s3`, `azurerm` or `gcs`; for any other, `terraform state pull` writes a \
         file that `local` reads",
    ))
});

/// Its values may be of any type, and may be sensitive. It is None while any is unknown.
pub struct AnyObject(pub Option<Entries>);

impl Argument for AnyObject {
    const LATE: bool = true;

    fn ty() -> Type {
        Type::Any
    }

    fn schema() -> serde_json::Value {
        serde_json::json!({ "type": "object" })
    }

    fn parse(value: &Value, _: &Catalog) -> Result<Self> {
        if value.has_unknown() {
            return Ok(Self(None));
        }
        let Some(entries) = value.entries() else {
            return Err(Diagnostic::error(format!("an object is required, not {}", value.noun())));
        };
        let marked = |(name, inner): (&String, &Value)| {
            (name.clone(), inner.clone().marked(value.sensitive))
        };
        Ok(Self(Some(entries.iter().map(marked).collect())))
    }

    fn absent() -> Option<Self> {
        Some(Self(Some(Entries::new())))
    }
}
