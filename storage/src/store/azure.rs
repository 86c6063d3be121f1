//! Sets up the client of an Azure container.

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use redeal_common::{Error, Result};
use url::Url;

use crate::bucket::{Container, DEFAULT_ACCOUNT};

/// Returns the settings of the environment, with the container and account that a bucket names.
pub(super) fn builder(bucket: &str) -> Result<MicrosoftAzureBuilder> {
    let builder = MicrosoftAzureBuilder::from_env();
    let Some(container) = Container::of(bucket) else {
        return Ok(builder.with_url(bucket));
    };
    let account = container.account;
    // An endpoint belongs to one account. Another account's container of the same name holds other
    // data.
    let endpoint = match builder.get_config_value(&AzureConfigKey::Endpoint) {
        None => format!("https://{account}.blob.{}", container.domain),
        Some(endpoint) if is_endpoint_of(account, &endpoint) => endpoint,
        Some(_) => {
            return Err(Error::invalid(format!(
                "{bucket} is in the account {account}, but AZURE_STORAGE_ENDPOINT is another's"
            ))
            .with_hint("unset it, or name its account in AZURE_STORAGE_ACCOUNT_NAME"));
        }
    };
    Ok(builder
        .with_account(account)
        .with_container_name(container.name)
        .with_endpoint(endpoint))
}

fn is_endpoint_of(account: &str, endpoint: &str) -> bool {
    if let Some(named) = DEFAULT_ACCOUNT.as_deref() {
        return named == account;
    }
    Url::parse(endpoint).is_ok_and(|url| {
        let first_label = url.host_str().and_then(|host| host.split('.').next());
        first_label == Some(account) || url.path().trim_matches('/') == account
    })
}
