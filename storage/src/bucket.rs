//! The one spelling of a bucket, whichever scheme names it.

use std::borrow::Cow;
use std::sync::LazyLock;

use redeal_common::{Error, Result};

/// A URL may name no other domain, since the environment's credentials would be sent there.
const AZURE_DOMAINS: [&str; 3] = [
    "core.windows.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
];

/// The account of the containers whose URLs name none.
pub(crate) static DEFAULT_ACCOUNT: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("AZURE_STORAGE_ACCOUNT_NAME").ok());

/// Returns the bucket that a URL's scheme and authority name, as [`crate::Location`] spells it.
pub(crate) fn parse(scheme: &str, authority: &str) -> Result<String> {
    let own_scheme = match scheme.to_lowercase().as_str() {
        "s3" | "s3a" | "s3n" => "s3",
        "gs" => "gs",
        "az" | "abfs" | "abfss" | "wasb" | "wasbs" => "az",
        _ => {
            return Err(
                Error::invalid(format!("{scheme}:// locations are not supported"))
                    .with_hint("use a path, or an s3://, gs://, az:// or abfss:// URL"),
            );
        }
    };
    if is_name(authority) {
        return Ok(format!("{own_scheme}://{authority}"));
    }
    if own_scheme == "az"
        && let Some(container) = Container::parse(&authority.to_lowercase())
    {
        return Ok(container.bucket());
    }
    let expected = if own_scheme == "az" {
        "a container alone, or by container@account.dfs.core.windows.net"
    } else {
        "a bucket alone"
    };
    // The authority is left out, since it may well hold a secret.
    Err(Error::invalid(format!(
        "{scheme}:// must be followed by the name of {expected}"
    ))
    .with_hint("credentials and endpoints go in the cloud's usual variables, never in a URL"))
}

/// Returns a text that is equal for two spellings of one bucket. A table at `az://container` may
/// have a log that names its files with their account, and `VACUUM` must know them.
pub(crate) fn identity(bucket: &str) -> Cow<'_, str> {
    if let Some(name) = bucket.strip_prefix("az://")
        && let Some(account) = DEFAULT_ACCOUNT.as_deref()
    {
        return format!("az://{name}@{account}").into();
    }
    match Container::of(bucket) {
        Some(container) => format!("az://{}@{}", container.name, container.account).into(),
        None => bucket.into(),
    }
}

fn is_name(text: &str) -> bool {
    let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    !text.is_empty() && text.chars().all(is_name_character)
}

/// An Azure container whose URL names its account.
pub(crate) struct Container<'a> {
    pub name: &'a str,
    pub account: &'a str,
    pub domain: &'a str,
}

impl<'a> Container<'a> {
    /// Takes apart a bucket that [`parse`] has returned.
    pub fn of(bucket: &'a str) -> Option<Self> {
        Self::parse(bucket.strip_prefix("abfss://")?)
    }

    fn parse(authority: &'a str) -> Option<Self> {
        let (name, host) = authority.split_once('@')?;
        let (account, service) = host.split_once('.')?;
        let domain = service
            .strip_prefix("dfs.")
            .or(service.strip_prefix("blob."))?;
        (is_name(name) && is_name(account) && AZURE_DOMAINS.contains(&domain)).then_some(Self {
            name,
            account,
            domain,
        })
    }

    fn bucket(&self) -> String {
        format!("abfss://{}@{}.dfs.{}", self.name, self.account, self.domain)
    }
}
