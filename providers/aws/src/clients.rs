//! Credentials, and an SDK client for each service and region.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::{Credentials, ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_sts::operation::get_caller_identity::GetCallerIdentityOutput;
use gpuform_api::{Error, ErrorKind, GLOBAL, Result, Setup};
use tokio::sync::{Mutex, OnceCell};

use crate::error::Classify;

use crate::iam::Iam;
use crate::signed::{Service, new_client};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Clients {
    setup: Setup,
    config: OnceCell<SdkConfig>,
    enabled_regions: OnceCell<BTreeSet<String>>,
    plain: OnceCell<reqwest::Client>,
    ec2: Mutex<HashMap<String, aws_sdk_ec2::Client>>,
    direct_connect: Mutex<HashMap<String, aws_sdk_directconnect::Client>>,
    interconnect: Mutex<HashMap<String, aws_sdk_interconnect::Client>>,
    pricing: Mutex<HashMap<String, aws_sdk_pricing::Client>>,
    quotas: Mutex<HashMap<String, aws_sdk_servicequotas::Client>>,
}

impl Clients {
    pub fn new(setup: &Setup) -> Self {
        Self {
            setup: setup.clone(),
            config: OnceCell::new(),
            enabled_regions: OnceCell::new(),
            plain: OnceCell::new(),
            ec2: Mutex::default(),
            direct_connect: Mutex::default(),
            interconnect: Mutex::default(),
            pricing: Mutex::default(),
            quotas: Mutex::default(),
        }
    }

    pub async fn config(&self) -> &SdkConfig {
        self.config.get_or_init(|| load_working(&self.setup)).await
    }

    /// Objects that have no region are reached through the provider's own.
    async fn client<C: Clone>(
        &self,
        cache: &Mutex<HashMap<String, C>>,
        region: &str,
        new: fn(&SdkConfig) -> C,
    ) -> C {
        let config = self.config().await;
        let make = || match region {
            GLOBAL => new(config),
            _ => new(&config.to_builder().region(Region::new(region.to_owned())).build()),
        };
        cache.lock().await.entry(region.to_owned()).or_insert_with(make).clone()
    }

    pub async fn home_region(&self) -> &str {
        self.config().await.region().map_or("us-east-1", |region| region.as_ref())
    }

    /// A service that has no SDK client here, by the name that its requests are signed with.
    pub async fn service(&self, name: &'static str, region: &str) -> Result<Service<'_>> {
        let config = self.config().await;
        let client = self
            .plain
            .get_or_try_init(|| async { new_client(config.endpoint_url().is_some()) })
            .await?;
        Ok(Service::new(config, client, name, region))
    }

    pub async fn iam(&self) -> Result<Iam<'_>> {
        let region = self.home_region().await;
        Ok(Iam { service: self.service("iam", region).await?, region })
    }

    pub async fn ec2(&self, region: &str) -> aws_sdk_ec2::Client {
        self.client(&self.ec2, region, aws_sdk_ec2::Client::new).await
    }

    pub async fn direct_connect(&self, region: &str) -> aws_sdk_directconnect::Client {
        self.client(&self.direct_connect, region, aws_sdk_directconnect::Client::new).await
    }

    pub async fn interconnect(&self, region: &str) -> aws_sdk_interconnect::Client {
        self.client(&self.interconnect, region, aws_sdk_interconnect::Client::new).await
    }

    pub async fn quotas(&self, region: &str) -> aws_sdk_servicequotas::Client {
        self.client(&self.quotas, region, aws_sdk_servicequotas::Client::new).await
    }

    /// The Price List is served from only a few regions, and has the prices of all.
    pub async fn pricing(&self) -> aws_sdk_pricing::Client {
        self.client(&self.pricing, "us-east-1", aws_sdk_pricing::Client::new).await
    }

    pub async fn account(&self) -> Result<String> {
        let config = self.config().await;
        let help = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
                    AWS_SECRET_ACCESS_KEY, or run `aws login` or `aws sso login`";
        let chain = config
            .credentials_provider()
            .ok_or_else(|| Error::denied(format!("there are no credentials; {help}")))?;
        match tokio::time::timeout(SIGN_IN_TIMEOUT, chain.provide_credentials()).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) if has_no_source(&error) => {
                return Err(Error::denied(format!("there are no credentials; {help}")));
            }
            Ok(Err(error)) => {
                return Err(Error::denied(format!(
                    "{}; {help}",
                    Error::from_chain(ErrorKind::Denied, &error)
                )));
            }
            Err(_) => {
                return Err(Error::denied(format!("looking for credentials timed out; {help}")));
            }
        }
        self.caller().await?.account.ok_or_else(|| Error::missing("account"))
    }

    pub async fn caller(&self) -> Result<GetCallerIdentityOutput> {
        self.ask_any_region(|config| async move {
            aws_sdk_sts::Client::new(&config).get_caller_identity().send().await.classify()
        })
        .await
    }

    pub async fn enabled_regions(&self) -> Result<BTreeSet<String>> {
        let describe = |config: SdkConfig| async move {
            let reply =
                aws_sdk_ec2::Client::new(&config).describe_regions().send().await.classify()?;
            Ok(reply.regions().iter().filter_map(|region| region.region_name.clone()).collect())
        };
        self.enabled_regions.get_or_try_init(|| self.ask_any_region(describe)).await.cloned()
    }

    /// EC2 answers `AuthFailure` both in a region that is not enabled and to credentials that have
    /// gone bad. In a region that is known to be enabled, it can only be the credentials.
    pub fn with_known_regions(&self, error: Error, region: &str) -> Error {
        let is_enabled = self.enabled_regions.get().is_some_and(|all| all.contains(region));
        if is_enabled
            && error.kind == ErrorKind::NotOffered
            && error.message.starts_with("AuthFailure")
        {
            return Error::denied(error.message);
        }
        error
    }

    /// Asks the provider's own region and, while that is down, one of the others.
    async fn ask_any_region<T, F: Future<Output = Result<T>>>(
        &self,
        ask: impl Fn(SdkConfig) -> F,
    ) -> Result<T> {
        let config = self.config().await;
        let mut answer = ask(config.clone()).await;
        let home = config.region().map(Region::to_string).unwrap_or_default();
        for region in other_sts_regions(&home) {
            if !answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient) {
                break;
            }
            let elsewhere = config.to_builder().region(Region::from_static(region)).build();
            // A policy may forbid the other region, and that refusal must not hide the outage.
            if let Ok(found) = ask(elsewhere).await {
                answer = Ok(found);
            }
        }
        answer
    }
}

/// Where to sign in while the provider's own region is down. Each region has its own STS, and
/// credentials are good only within one partition. Every account has these regions enabled.
fn other_sts_regions(home: &str) -> impl Iterator<Item = &'static str> {
    let partition: &[&str] = if home.starts_with("us-gov-") {
        &["us-gov-west-1", "us-gov-east-1"]
    } else if home.starts_with("cn-") {
        &["cn-north-1", "cn-northwest-1"]
    } else {
        &["us-west-2", "eu-west-1", "us-east-1"]
    };
    partition.iter().copied().filter(move |region| *region != home)
}

/// The credentials of a role come from the STS of one region. If the provider's own gives none,
/// another region's is tried, so that a pool can fail over from the provider's own.
async fn load_working(setup: &Setup) -> SdkConfig {
    // A region is always given, because the SDK's search for one ends at the metadata address.
    let home = setup.setting("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let home = home.unwrap_or_else(|| "us-east-1".to_owned());
    let config = load(setup, &home).await;
    if !is_sign_in_failing(&config).await {
        return config;
    }
    for region in other_sts_regions(&home) {
        let other = load(setup, region).await;
        if !is_sign_in_failing(&other).await {
            return other.into_builder().region(Region::new(home.clone())).build();
        }
    }
    config
}

/// False if there are no credentials at all, since another region has none either.
async fn is_sign_in_failing(config: &SdkConfig) -> bool {
    let Some(chain) = config.credentials_provider() else { return false };
    match tokio::time::timeout(SIGN_IN_TIMEOUT, chain.provide_credentials()).await {
        Ok(Ok(_)) => false,
        Ok(Err(error)) => !has_no_source(&error),
        Err(_) => true,
    }
}

fn has_no_source(error: &impl std::fmt::Display) -> bool {
    let text = error.to_string();
    text.starts_with("the credential provider was not enabled") || text.contains("no providers")
}

pub async fn load(setup: &Setup, region: &str) -> SdkConfig {
    // The SDK would repeat calls that have no idempotency token, and take "no capacity" for a fault.
    let retry = RetryConfig::disabled();
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(5))
        .operation_timeout(Duration::from_secs(120))
        .build();
    if let Some(access) = &setup.explicit {
        let credentials =
            Credentials::new(&access.identity, access.secret.expose(), None, None, "explicit");
        return SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .endpoint_url(access.endpoint.as_str().trim_end_matches('/'))
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .region(Region::from_static("us-east-1"))
            .retry_config(retry)
            .timeout_config(timeouts)
            .build();
    }
    let region = Region::new(region.to_owned());
    let loader = aws_config::defaults(BehaviorVersion::latest())
        .region(region.clone())
        .retry_config(retry)
        .timeout_config(timeouts);
    match setup.settings.get("profile") {
        // The usual chain would let keys in the environment win over the profile that was asked for.
        Some(profile) => {
            let context = aws_config::provider_config::ProviderConfig::without_region()
                .with_region(Some(region));
            let credentials = aws_config::profile::ProfileFileCredentialsProvider::builder()
                .configure(&context)
                .profile_name(profile);
            loader.profile_name(profile).credentials_provider(credentials.build())
        }
        None => loader,
    }
    .load()
    .await
}
