//! The selected profile of AWS's config and credentials files.
//!
//! aws-config logs the ids of keys, so all of its work runs without a logger.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use redeal_common::{Error, Result};
use tokio::sync::Mutex;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::clients::Pending;
use super::errors::causes;

/// A profile with any of these settings says where its credentials come from.
const CREDENTIAL_SETTINGS: [&str; 8] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "login_session",
    "role_arn",
    "sso_account_id",
    "sso_session",
    "sso_start_url",
];
/// Credentials are kept at most this long, since another tool may rewrite the files.
const LONGEST_USE: Duration = Duration::from_secs(15 * 60);
const TIMEOUT: Duration = Duration::from_secs(60);

/// What a profile says about reaching S3.
#[derive(Default)]
pub(super) struct Profile {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// Whether the profile refers to a section of endpoints for single services.
    pub has_services: bool,
    pub has_credentials: bool,
}

impl Profile {
    /// Reads the profile that `AWS_PROFILE` names, or else the default one, if the files have it.
    pub fn load() -> Result<Option<Self>> {
        let load = async {
            let file_system = Default::default();
            let environment = Default::default();
            let files = Default::default();
            let profiles = aws_config::profile::load(&file_system, &environment, &files, None)
                .await
                .map_err(|error| {
                    Error::invalid(format!("cannot read the AWS profiles: {}", causes(&error)))
                })?;
            let profile = profiles.get_profile(profiles.selected_profile());
            Ok(profile.map(|profile| Self {
                region: profile.get("region").map(str::to_owned),
                endpoint: profile.get("endpoint_url").map(str::to_owned),
                has_services: profile.get("services").is_some(),
                has_credentials: CREDENTIAL_SETTINGS
                    .iter()
                    .any(|setting| profile.get(setting).is_some()),
            }))
        };
        Pending::start(load.with_subscriber(NoSubscriber::new()))?.wait()
    }
}

/// The credentials of the profile, which are fetched anew before they expire.
pub(super) struct ProfileCredentials {
    /// The region of the service that hands out a role's credentials.
    region: Region,
    cached: Mutex<Option<Cached>>,
}

struct Cached {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
}

impl ProfileCredentials {
    pub fn new(region: Option<String>) -> Self {
        Self {
            region: Region::new(region.unwrap_or_else(|| "us-east-1".into())),
            cached: Mutex::default(),
        }
    }

    /// Reads the files again, and follows the profile to its keys, program, role or login.
    async fn fetch(&self) -> Result<Credentials, String> {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let config = ProviderConfig::without_region()
            .with_region(Some(self.region.clone()))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_timeout_config(TimeoutConfig::builder().operation_timeout(TIMEOUT).build())
            .with_http_client(http);
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&config)
            .build();
        let credentials = provider.provide_credentials().await;
        credentials.map_err(|error| format!("the AWS profile gives none: {}", causes(&error)))
    }
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        // The lock is held during a fetch, so that requests which start together share one.
        let mut cached = self.cached.lock().await;
        let now = SystemTime::now();
        if let Some(cached) = cached.as_ref().filter(|cached| now < cached.renew_at) {
            return Ok(Arc::clone(&cached.credential));
        }
        let fetched = match self.fetch().with_subscriber(NoSubscriber::new()).await {
            Ok(fetched) => fetched,
            // A profile that has worked may well work again, so this error counts as transient.
            Err(cause) if cached.is_some() => {
                return Err(object_store::Error::Generic {
                    store: "S3",
                    source: format!("cannot renew the credentials, since {cause}").into(),
                });
            }
            Err(cause) => {
                return Err(object_store::Error::Unauthenticated {
                    path: "the bucket".into(),
                    source: cause.into(),
                });
            }
        };
        let lifetime = fetched.expiry().map_or(Duration::MAX, |expiry| {
            expiry.duration_since(now).unwrap_or(Duration::ZERO)
        });
        let credential = Arc::new(AwsCredential {
            key_id: fetched.access_key_id().to_owned(),
            secret_key: fetched.secret_access_key().to_owned(),
            token: fetched.session_token().map(str::to_owned),
        });
        *cached = Some(Cached {
            credential: Arc::clone(&credential),
            renew_at: now + LONGEST_USE.min(lifetime / 2),
        });
        Ok(credential)
    }
}

impl fmt::Debug for ProfileCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProfileCredentials").finish_non_exhaustive()
    }
}
