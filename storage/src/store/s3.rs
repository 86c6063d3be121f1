//! Sets up the client of an S3 bucket. As with AWS's own tools, a variable of the environment comes
//! before a setting of the profile.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use redeal_common::{Error, Result};

use super::aws_profile::{Profile, ProfileCredentials};

/// Any of these asks for the profile files to be read. Without them, a file in the home folder
/// never takes the place of the machine's role.
const PROFILE_VARIABLES: [&str; 3] = [
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
];
const METADATA_DISABLED: &str = "AWS_EC2_METADATA_DISABLED";

/// Returns the settings for a bucket, from the environment and the profile that it selects.
pub(super) fn builder(bucket: &str) -> Result<AmazonS3Builder> {
    let from_env = AmazonS3Builder::from_env();
    let has = |key| from_env.get_config_value(&key).is_some();
    let is_unsigned = from_env
        .get_config_value(&Key::SkipSignature)
        .is_some_and(|value| !["false", "0", "off", "no", "n"].contains(&&*value.to_lowercase()));
    let needs_credentials = !(has(Key::AccessKeyId) || has(Key::SecretAccessKey) || is_unsigned);
    let has_workload_role = has(Key::WebIdentityTokenFile)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri);
    let has_no_role = !has_workload_role
        && variable(METADATA_DISABLED).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let named = variable("AWS_PROFILE");

    let reads_files = PROFILE_VARIABLES
        .iter()
        .any(|name| variable(name).is_some())
        || (needs_credentials && has_no_role);
    let profile = if reads_files { Profile::load()? } else { None };
    if let Some(name) = named.as_ref().filter(|_| needs_credentials)
        && profile.is_none()
    {
        return Err(Error::invalid(format!(
            "AWS_PROFILE names the profile {name}, which the AWS config and credentials files lack"
        )));
    }

    let mut builder = from_env.clone().with_url(bucket);
    let profile = profile.unwrap_or_default();
    if let Some(region) = profile.region.filter(|_| !has(Key::Region)) {
        builder = builder.with_region(region);
    }
    if !has(Key::Endpoint) && !has(Key::S3Endpoint) {
        if profile.has_services {
            return Err(Error::invalid(
                "the AWS profile has the setting `services`, which is not supported",
            )
            .with_hint("give the endpoint of S3 as its endpoint_url, or in AWS_ENDPOINT_URL_S3"));
        }
        if let Some(endpoint) = profile.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
    }
    if needs_credentials && profile.has_credentials && (named.is_some() || !has_workload_role) {
        let region = builder.get_config_value(&Key::Region);
        builder = builder.with_credentials(Arc::new(ProfileCredentials::new(region)));
    } else if needs_credentials && has_no_role {
        return Err(Error::invalid(format!(
            "there are no credentials for {bucket}, and {METADATA_DISABLED} forbids asking for any"
        ))
        .with_hint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"));
    }

    // As with the AWS tools, naming an http:// endpoint is consent enough.
    let is_http = |key| {
        let endpoint = builder.get_config_value(key);
        endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
    };
    if [Key::Endpoint, Key::S3Endpoint].iter().any(is_http) {
        builder = builder.with_allow_http(true);
    }
    Ok(builder)
}

pub(super) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}
