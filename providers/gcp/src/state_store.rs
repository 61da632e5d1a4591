//! Cloud Storage as a place for state, with the arguments of Terraform's `gcs` backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use gpuform_api::{Error, ErrorKind, Result, Setup};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientConfigKey, CredentialProvider, ObjectStore};
use tokio::sync::OnceCell;

pub const ARGUMENTS: &[&str] = &["access_token", "credentials", "storage_custom_endpoint"];

pub const IGNORED: &[&str] = &[];

pub fn connect(settings: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let setup = Setup {
        name: "gcs".to_owned(),
        settings: settings.clone(),
        explicit: None,
        second_ms: 1000,
    };
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(settings.get("bucket").cloned().unwrap_or_default())
        .with_disable_bulk_delete(true);
    if let Some(endpoint) = settings.get("storage_custom_endpoint") {
        // Terraform is given the root of the JSON API, and the store speaks the XML API.
        let root = endpoint.split("/storage/v1").next().unwrap_or(endpoint).trim_end_matches('/');
        let allow_http = object_store::gcp::GoogleConfigKey::Client(ClientConfigKey::AllowHttp);
        builder = builder.with_base_url(root).with_config(allow_http, "true");
    }
    let token = setup.setting("access_token", &["GOOGLE_OAUTH_ACCESS_TOKEN"]);
    let key = setup.setting("credentials", &["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"]);
    builder = match (token, key) {
        (Some(token), _) => builder.with_bearer_token(token),
        (None, Some(key)) if key.starts_with('{') => builder.with_service_account_key(key),
        (None, Some(path)) => builder.with_service_account_path(path),
        (None, None) => builder.with_credentials(Arc::new(SignIn::default())),
    };
    Ok(Arc::new(builder.build().map_err(|error| Error::from_chain(ErrorKind::Invalid, &error))?))
}

/// The SDK's Application Default Credentials, which know workload identity federation. The store's
/// own do not.
#[derive(Debug, Default)]
struct SignIn {
    source: OnceCell<Credentials>,
}

impl SignIn {
    async fn token(&self) -> Result<String> {
        let source = self.source.get_or_try_init(crate::clients::usual_credentials).await?;
        let headers = source.headers(Default::default()).await;
        let headers = headers.map_err(|error| Error::from_chain(ErrorKind::Denied, &error))?;
        let CacheableResource::New { data, .. } = headers else {
            return Err(Error::missing("credentials"));
        };
        let header = data.get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        token.map(str::to_owned).ok_or_else(|| Error::missing("access token"))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for SignIn {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        match self.token().await {
            Ok(bearer) => Ok(Arc::new(GcpCredential { bearer })),
            Err(error) => {
                Err(object_store::Error::Generic { store: "Cloud Storage", source: error.into() })
            }
        }
    }
}
