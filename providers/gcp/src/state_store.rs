//! Cloud Storage as a place for state, with the arguments of Terraform's `gcs` backend.

use std::collections::BTreeMap;
use std::sync::Arc;

use google_cloud_auth::credentials::{
    CacheableResource, Credentials, external_account, impersonated, service_account, user_account,
};
use gpuform_api::{Error, ErrorKind, Result, Secret, Setup};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientConfigKey, CredentialProvider, ObjectStore};
use tokio::sync::OnceCell;

pub const ARGUMENTS: &[&str] =
    &["access_token", "credentials", "impersonate_service_account", "storage_custom_endpoint"];

pub const ACCESS: &str = "gpuform signs in with Application Default Credentials, or the block's `credentials`, \
and needs roles/storage.objectUser, or roles/storage.objectViewer only to read";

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
    let account = setup.setting(
        "impersonate_service_account",
        &["GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"],
    );
    builder = match token {
        Some(_) if account.is_some() => {
            return Err(Error::invalid(
                "an access token cannot be used to impersonate a service account",
            ));
        }
        Some(token) => builder.with_bearer_token(token),
        None => builder.with_credentials(Arc::new(SignIn {
            key: key.map(Secret::new),
            account,
            source: OnceCell::new(),
        })),
    };
    Ok(Arc::new(builder.build().map_err(|error| Error::from_chain(ErrorKind::Invalid, &error))?))
}

/// The SDK's credentials, which know workload identity federation. The store's own do not.
#[derive(Debug)]
struct SignIn {
    /// The text of a credentials file, or its path. With none, Application Default Credentials apply.
    key: Option<Secret>,
    /// The service account to impersonate.
    account: Option<String>,
    source: OnceCell<Credentials>,
}

/// No message quotes the key, which may be the secret itself.
fn credentials_from(key: &str) -> Result<Credentials> {
    let invalid =
        || Error::invalid("`credentials` is neither a Google credentials file nor the path of one");
    let text = if key.starts_with('{') {
        key.to_owned()
    } else {
        std::fs::read_to_string(key).map_err(|_| invalid())?
    };
    let file: serde_json::Value = serde_json::from_str(&text).map_err(|_| invalid())?;
    let built = match file["type"].as_str() {
        Some("service_account") => service_account::Builder::new(file).build(),
        Some("authorized_user") => user_account::Builder::new(file).build(),
        Some("external_account") => external_account::Builder::new(file).build(),
        Some("impersonated_service_account") => impersonated::Builder::new(file).build(),
        _ => return Err(invalid()),
    };
    built.map_err(|_| invalid())
}

impl SignIn {
    async fn find(&self) -> Result<Credentials> {
        let own = match &self.key {
            Some(key) => credentials_from(key.expose())?,
            None => crate::clients::usual_credentials().await?,
        };
        let Some(account) = &self.account else { return Ok(own) };
        let builder =
            impersonated::Builder::from_source_credentials(own).with_target_principal(account);
        builder.build().map_err(|error| Error::from_chain(ErrorKind::Denied, &error))
    }

    async fn token(&self) -> Result<String> {
        let source = self.source.get_or_try_init(|| self.find()).await?;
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
