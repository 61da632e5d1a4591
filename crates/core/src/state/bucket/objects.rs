//! Reads and conditional writes of text in one bucket.

use std::sync::Arc;

use futures::TryStreamExt;
use gpuform_api::ErrorKind;
use gpuform_lang::diagnostic::{Diagnostic, Result};
use gpuform_lang::limits::TERRAFORM_STATE_BYTES;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use crate::text::without_url_secrets;

#[derive(Clone)]
pub struct Objects {
    pub(super) store: Arc<dyn ObjectStore>,
    /// As in `s3://acme-state`.
    pub(super) bucket_url: String,
    pub(super) access: &'static str,
}

pub struct Versioned {
    pub text: String,
    pub version: UpdateVersion,
}

#[derive(PartialEq)]
pub enum Written {
    As(UpdateVersion),
    /// Someone else has written it since.
    Conflict,
}

impl Objects {
    pub fn url(&self, path: &Path) -> String {
        format!("{}/{path}", self.bucket_url)
    }

    pub(super) fn failure(&self, attempt: &str, path: &Path, error: &Error) -> Diagnostic {
        let why = gpuform_api::Error::from_chain(ErrorKind::Transient, error).message;
        // Azure's shared access signature is in the query of each request.
        Diagnostic::error(format!(
            "cannot {attempt} {}: {}",
            self.url(path),
            without_url_secrets(&why)
        ))
        .help(self.access)
    }

    /// Every object under a folder.
    pub(super) async fn list(&self, folder: &Path) -> Result<Vec<Path>> {
        let listed =
            self.store.list(Some(folder)).map_ok(|found| found.location).try_collect().await;
        listed.map_err(|error| self.failure("list", folder, &error))
    }

    /// None if there is no such object.
    pub async fn read(&self, path: &Path) -> Result<Option<Versioned>> {
        let reply = match self.store.get(path).await {
            Ok(reply) => reply,
            Err(Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(self.failure("read", path, &error)),
        };
        let refusal = |why: String| Diagnostic::error(format!("{} {why}", self.url(path)));
        if reply.meta.size > TERRAFORM_STATE_BYTES {
            return Err(refusal(format!(
                "is over the limit of {} MiB",
                TERRAFORM_STATE_BYTES >> 20
            )));
        }
        let version =
            UpdateVersion { e_tag: reply.meta.e_tag.clone(), version: reply.meta.version.clone() };
        let bytes = reply.bytes().await.map_err(|error| self.failure("read", path, &error))?;
        let text =
            String::from_utf8(bytes.into()).map_err(|_| refusal("is not text".to_owned()))?;
        Ok(Some(Versioned { text, version }))
    }

    /// Writes only if the object is still at version `old` or, with none, does not exist.
    pub(super) async fn write(
        &self,
        path: &Path,
        old: Option<&UpdateVersion>,
        text: &str,
    ) -> Result<Written> {
        let mode = old.cloned().map_or(PutMode::Create, PutMode::Update);
        let error = match self.store.put_opts(path, text.to_owned().into(), mode.into()).await {
            Ok(result) => return Ok(Written::As(result.into())),
            Err(error) => error,
        };
        // The write may have taken effect though its reply was lost. A retry then fails its condition.
        match self.read(path).await {
            Ok(Some(found)) if found.text == text => Ok(Written::As(found.version)),
            Ok(_) if matches!(error, Error::Precondition { .. } | Error::AlreadyExists { .. }) => {
                Ok(Written::Conflict)
            }
            _ => Err(self.failure("write", path, &error)),
        }
    }

    pub(super) async fn delete(&self, path: &Path) -> Result<()> {
        match self.store.delete(path).await {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failure("delete", path, &error)),
        }
    }
}
