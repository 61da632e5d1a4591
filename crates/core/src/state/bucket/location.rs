//! What the arguments of Terraform's `s3`, `azurerm` and `gcs` backends point at.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpuform_lang::config::backend::BackendSettings;
use gpuform_lang::diagnostic::{Diagnostic, Result, Span};
use object_store::ObjectStore;
use object_store::path::Path;

use super::Objects;
use crate::text::is_loopback;

type Connect = fn(&BTreeMap<String, String>) -> gpuform_api::Result<Arc<dyn ObjectStore>>;

/// One cloud's object store. Its provider signs in to it, as it does to the rest of that cloud.
pub struct BucketService {
    pub backend: &'static str,
    /// The arguments that `connect` reads.
    pub arguments: &'static [&'static str],
    /// The arguments of Terraform's that have nothing to do here, such as those of its own locks.
    pub ignored: &'static [&'static str],
    /// How it signs in and what it has to be allowed, for when a request fails.
    pub access: &'static str,
    /// Calls no cloud: credentials are looked for at the first request.
    pub connect: Connect,
}

/// How Terraform lays out its workspaces, which differs for each backend.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    S3,
    Blob,
    Gcs,
}

impl Layout {
    /// The arguments that are required, and the optional ones that name a path.
    fn arguments(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::S3 => (&["bucket", "key"], &["workspace_key_prefix"]),
            Self::Blob => (&["storage_account_name", "container_name", "key"], &[]),
            Self::Gcs => (&["bucket"], &["prefix"]),
        }
    }
}

#[derive(Clone)]
pub struct Location {
    pub(super) service: &'static BucketService,
    layout: Layout,
    settings: BackendSettings,
}

pub(super) fn path(text: &str) -> Result<Path> {
    Path::parse(text)
        .map_err(|error| Diagnostic::error(format!("{text:?} cannot name an object: {error}")))
}

impl Location {
    pub fn new(services: &'static [BucketService], settings: &BackendSettings) -> Result<Self> {
        let backend = &settings.backend;
        let error = |summary: String| Diagnostic::error(summary).at(&settings.span);
        let Some(service) = services.iter().find(|service| service.backend == backend) else {
            return Err(error(format!("this build of gpuform has no backend `{backend}`")));
        };
        let layout = match service.backend {
            "s3" => Layout::S3,
            "azurerm" => Layout::Blob,
            _ => Layout::Gcs,
        };
        let (required, optional) = layout.arguments();
        let known = [required, optional, service.arguments].concat();
        for name in settings.values.keys() {
            if !known.contains(&name.as_str()) && !service.ignored.contains(&name.as_str()) {
                let summary = format!("gpuform's `{backend}` backend has no argument `{name}`");
                return Err(error(summary).suggest(name, known));
            }
        }
        if let Some(name) = required.iter().find(|name| settings.get(name).is_none()) {
            return Err(error(format!("the `{backend}` backend needs `{name}`")));
        }
        Ok(Self { service, layout, settings: settings.clone() })
    }

    pub fn span(&self) -> &Span {
        &self.settings.span
    }

    fn setting(&self, name: &str) -> &str {
        self.settings.get(name).unwrap_or_default().trim_matches('/')
    }

    /// Whether it is on this machine and has credentials of its own, and so needs no account.
    pub fn is_on_loopback(&self) -> bool {
        let first = |names: &[&str]| names.iter().find_map(|name| self.settings.get(name));
        let endpoint = first(&["endpoints.s3", "endpoint", "storage_custom_endpoint"]);
        let url = endpoint.and_then(|text| url::Url::parse(text).ok());
        let has_credentials = first(&["access_key", "sas_token", "access_token"]).is_some();
        // Assuming a role would call the real STS.
        let assumes_role = first(&["assume_role.role_arn", "role_arn"]).is_some();
        url.as_ref().is_some_and(is_loopback) && has_credentials && !assumes_role
    }

    pub fn connect(&self) -> Result<Objects> {
        let connect = self.service.connect;
        let store = connect(&self.settings.values)
            .map_err(|error| Diagnostic::error(error.message).at(self.span()))?;
        Ok(Objects { store, bucket_url: self.bucket_url(), access: self.service.access })
    }

    fn bucket_url(&self) -> String {
        match self.layout {
            Layout::S3 => format!("s3://{}", self.setting("bucket")),
            Layout::Blob => format!(
                "az://{}/{}",
                self.setting("storage_account_name"),
                self.setting("container_name")
            ),
            Layout::Gcs => format!("gs://{}", self.setting("bucket")),
        }
    }

    pub(super) fn folder_argument(&self) -> &'static str {
        if self.layout == Layout::Gcs { "prefix" } else { "key" }
    }

    /// The folder that gpuform keeps its own state in.
    pub(super) fn own_folder(&self) -> Result<Path> {
        let argument = self.folder_argument();
        match self.setting(argument) {
            "" => {
                Err(Diagnostic::error(format!("`{argument}` must name a folder of gpuform's own")))
            }
            folder => path(folder),
        }
        .map_err(|error| error.at(self.span()))
    }

    pub(super) fn terraform_key(&self, workspace: &str) -> String {
        let key = self.setting("key");
        match self.layout {
            Layout::S3 | Layout::Blob if workspace == "default" => key.to_owned(),
            Layout::S3 => {
                let prefix = self.settings.get("workspace_key_prefix").unwrap_or("env:");
                format!("{}/{workspace}/{key}", prefix.trim_matches('/'))
                    .trim_start_matches('/')
                    .to_owned()
            }
            Layout::Blob => format!("{key}env:{workspace}"),
            Layout::Gcs => format!("{}/{workspace}.tfstate", self.setting("prefix"))
                .trim_start_matches('/')
                .to_owned(),
        }
    }

    /// Where Terraform keeps the state of a workspace.
    pub fn terraform_url(&self, workspace: &str) -> String {
        format!("{}/{}", self.bucket_url(), self.terraform_key(workspace))
    }

    /// None if there is no such state.
    pub async fn read_terraforms(&self, workspace: &str) -> Result<Option<String>> {
        let found = self.connect()?.read(&path(&self.terraform_key(workspace))?).await?;
        Ok(found.map(|found| found.text))
    }
}
