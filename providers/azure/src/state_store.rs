//! Blob Storage as a place for state, with the arguments of Terraform's `azurerm` backend.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use azure_core::auth::TokenCredential;
use gpuform_api::{Error, ErrorKind, Result, Setup};
use object_store::azure::{AzureConfigKey, AzureCredential, MicrosoftAzureBuilder};
use object_store::{CredentialProvider, ObjectStore};
use tokio::sync::OnceCell;

use crate::arm::{Arm, usual_credential};
use crate::transport::Transport;

const SCOPE: &str = "https://storage.azure.com/.default";

pub const ARGUMENTS: &[&str] = &[
    "subscription_id",
    "access_key",
    "sas_token",
    "tenant_id",
    "client_id",
    "client_secret",
    "oidc_token_file_path",
    "environment",
    "endpoint",
];

/// Terraform can look the account's key up, so its users often have no role for the blobs themselves.
pub const ACCESS: &str = "gpuform never looks up an account's key; give it the role Storage Blob Data \
Contributor, or Storage Blob Data Reader only to read, or set ARM_ACCESS_KEY";

/// With no key and no application of its own, gpuform signs in with Microsoft Entra ID in the way that its provider does.
pub const IGNORED: &[&str] = &[
    "resource_group_name",
    "use_azuread_auth",
    "use_cli",
    "use_msi",
    "use_oidc",
    "snapshot",
    "lookup_blob_endpoint",
];

pub fn connect(settings: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let setup = Setup {
        name: "azurerm".to_owned(),
        settings: settings.clone(),
        explicit: None,
        second_ms: 1000,
    };
    let setting = |name: &str| settings.get(name).cloned().unwrap_or_default();
    let mut builder = MicrosoftAzureBuilder::new()
        .with_account(setting("storage_account_name"))
        .with_container_name(setting("container_name"));
    if let Some(endpoint) = settings.get("endpoint") {
        builder = builder.with_endpoint(endpoint.clone()).with_allow_http(true);
    }
    if settings.get("environment").is_some_and(|name| name != "public") {
        return Err(Error::invalid("`environment` can only be \"public\""));
    }
    let client = setup.setting("client_id", &["ARM_CLIENT_ID"]);
    let application = client.zip(setup.setting("tenant_id", &["ARM_TENANT_ID"]));
    builder = if let Some(key) = setup.setting("access_key", &["ARM_ACCESS_KEY"]) {
        builder.with_access_key(key)
    } else if let Some(token) = setup.setting("sas_token", &["ARM_SAS_TOKEN"]) {
        builder.with_config(AzureConfigKey::SasKey, token)
    } else if let Some((client, tenant)) = &application
        && let Some(secret) = setup.setting("client_secret", &["ARM_CLIENT_SECRET"])
    {
        builder.with_client_secret_authorization(client, secret, tenant)
    } else if let Some((client, tenant)) = &application
        && let Some(file) = setup.setting("oidc_token_file_path", &["ARM_OIDC_TOKEN_FILE_PATH"])
    {
        builder.with_client_id(client).with_tenant_id(tenant).with_federated_token_file(file)
    } else {
        builder.with_credentials(Arc::new(SignIn {
            subscription: Arm::subscription_of(&setup),
            source: OnceCell::new(),
        }))
    };
    Ok(Arc::new(builder.build().map_err(|error| Error::from_chain(ErrorKind::Invalid, &error))?))
}

#[derive(Debug)]
struct SignIn {
    subscription: Option<String>,
    source: OnceCell<Arc<dyn TokenCredential>>,
}

impl SignIn {
    async fn token(&self) -> Result<String> {
        let denied = |error: azure_core::Error| Error::from_chain(ErrorKind::Denied, &error);
        let Some(subscription) = &self.subscription else {
            return Err(Error::denied(
                "there is no subscription; set `subscription_id` or AZURE_SUBSCRIPTION_ID",
            ));
        };
        let find = || async {
            let transport = Transport::new(true, Duration::from_secs(1))?;
            usual_credential(transport.plain(), subscription, SCOPE).await.map_err(denied)
        };
        let token =
            self.source.get_or_try_init(find).await?.get_token(&[SCOPE]).await.map_err(denied)?;
        Ok(token.token.secret().to_owned())
    }
}

#[async_trait::async_trait]
impl CredentialProvider for SignIn {
    type Credential = AzureCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AzureCredential>> {
        match self.token().await {
            Ok(token) => Ok(Arc::new(AzureCredential::BearerToken(token))),
            Err(error) => {
                Err(object_store::Error::Generic { store: "Blob Storage", source: error.into() })
            }
        }
    }
}
