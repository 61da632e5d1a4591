//! S3 as a place for state, with the arguments of Terraform's `s3` backend.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_sdk_ec2::config::{Credentials, ProvideCredentials, SharedCredentialsProvider};
use gpuform_api::{Error, ErrorKind, Result, Setup};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{CredentialProvider, ObjectStore};
use tokio::sync::Mutex;

pub const ARGUMENTS: &[&str] = &[
    "region",
    "profile",
    "access_key",
    "secret_key",
    "token",
    "endpoint",
    "endpoints.s3",
    "use_path_style",
    "force_path_style",
    "encrypt",
    "kms_key_id",
    "role_arn",
    "external_id",
    "session_name",
    "assume_role.role_arn",
    "assume_role.external_id",
    "assume_role.session_name",
];

pub const IGNORED: &[&str] = &[
    "acl",
    "dynamodb_table",
    "dynamodb_endpoint",
    "endpoints.dynamodb",
    "endpoints.iam",
    "use_lockfile",
    "max_retries",
    "retry_mode",
    "skip_credentials_validation",
    "skip_metadata_api_check",
    "skip_region_validation",
    "skip_requesting_account_id",
    "skip_s3_checksum",
    "assume_role.duration",
];

pub const ACCESS: &str = "gpuform signs in with the AWS SDK's usual credentials, or the block's `profile`, and needs s3:ListBucket too";

pub fn connect(settings: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    let setup = Setup {
        name: "s3".to_owned(),
        settings: settings.clone(),
        explicit: None,
        second_ms: 1000,
    };
    let is_true = |name: &str| settings.get(name).is_some_and(|value| value == "true");
    let Some(region) = setup.setting("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]) else {
        return Err(Error::invalid("the `s3` backend needs `region`, or AWS_REGION"));
    };
    if settings.contains_key("access_key") != settings.contains_key("secret_key") {
        return Err(Error::invalid("give both `access_key` and `secret_key`, or neither"));
    }
    let bucket = settings.get("bucket").cloned().unwrap_or_default();
    let mut builder = AmazonS3Builder::new().with_region(&region).with_disable_bulk_delete(true);
    let endpoint = settings.get("endpoints.s3").cloned();
    match endpoint.or(setup.setting("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])) {
        // Every server that imitates S3 takes the bucket in the path.
        Some(endpoint) => builder = builder.with_endpoint(endpoint).with_allow_http(true),
        None => {
            // S3's certificate does not cover a name with a dot in it.
            let is_in_path =
                is_true("use_path_style") || is_true("force_path_style") || bucket.contains('.');
            builder = builder.with_virtual_hosted_style_request(!is_in_path);
        }
    }
    if let Some(key) = settings.get("kms_key_id") {
        builder = builder.with_sse_kms_encryption(key);
    } else if is_true("encrypt")
        && let Ok(key) = "aws_server_side_encryption".parse::<AmazonS3ConfigKey>()
    {
        // Some buckets' policies refuse a write that does not ask for it.
        builder = builder.with_config(key, "AES256");
    }
    let sign_in = SignIn { setup, region, held: Mutex::default() };
    let store = builder.with_bucket_name(bucket).with_credentials(Arc::new(sign_in)).build();
    Ok(Arc::new(store.map_err(|error| Error::from_chain(ErrorKind::Invalid, &error))?))
}

/// The SDK's chain, which knows profiles and single sign-on. The store's own does not.
struct SignIn {
    setup: Setup,
    region: String,
    held: Mutex<Option<Credentials>>,
}

/// The settings may hold a secret key.
impl std::fmt::Debug for SignIn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SignIn")
    }
}

impl SignIn {
    async fn ask(&self) -> Result<Credentials> {
        let setting = |name: &str| self.setup.settings.get(name);
        let given = setting("access_key").zip(setting("secret_key"));
        let given = given.map(|(key, secret)| {
            Credentials::new(key, secret, setting("token").cloned(), None, "backend")
        });
        let role = setting("assume_role.role_arn").or(setting("role_arn"));
        if let (Some(credentials), None) = (&given, role) {
            return Ok(credentials.clone());
        }
        let mut config = crate::clients::load(&self.setup, &self.region).await;
        if let Some(credentials) = given {
            config = config
                .into_builder()
                .credentials_provider(SharedCredentialsProvider::new(credentials))
                .build();
        }
        let mut source = config.credentials_provider();
        if let Some(role) = role {
            let name = setting("assume_role.session_name")
                .or(setting("session_name"))
                .map_or("gpuform", String::as_str);
            let mut builder =
                AssumeRoleProvider::builder(role).configure(&config).session_name(name);
            if let Some(id) = setting("assume_role.external_id").or(setting("external_id")) {
                builder = builder.external_id(id);
            }
            source = Some(SharedCredentialsProvider::new(builder.build().await));
        }
        let source = source.ok_or_else(|| Error::denied("there are no credentials"))?;
        source
            .provide_credentials()
            .await
            .map_err(|error| Error::from_chain(ErrorKind::Denied, &error))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for SignIn {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let soon = SystemTime::now() + Duration::from_secs(300);
        let credentials =
            match held.take().filter(|old| old.expiry().is_none_or(|expiry| expiry > soon)) {
                Some(credentials) => credentials,
                None => self.ask().await.map_err(|error| object_store::Error::Generic {
                    store: "S3",
                    source: error.into(),
                })?,
            };
        let credentials = held.insert(credentials);
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}
