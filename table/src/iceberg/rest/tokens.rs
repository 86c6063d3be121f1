//! The bearer token of a REST catalog, which is given as it is or is fetched by OAuth2.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redeal_common::{Error, Result};
use redeal_storage::store::WebRequest;
use serde_json::Value;
use url::form_urlencoded;

use super::endpoint::{RestEndpoint, SCOPE, TOKEN_URL};

const TOKEN: &str = "TOKEN";
const CREDENTIAL: &str = "CREDENTIAL";
/// A token is renewed after half of its life, and after this long at the latest.
const LONGEST_USE: Duration = Duration::from_secs(30 * 60);

struct Fetched {
    token: String,
    renew_at: Instant,
}

fn fetched() -> MutexGuard<'static, BTreeMap<RestEndpoint, Fetched>> {
    static FETCHED: Mutex<BTreeMap<RestEndpoint, Fetched>> = Mutex::new(BTreeMap::new());
    FETCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn variable_of(catalog: &str, secret: &str) -> String {
    let catalog = catalog.to_uppercase().replace('-', "_");
    format!("REDEAL_CATALOG_{catalog}_{secret}")
}

fn secret_of(endpoint: &RestEndpoint, secret: &str) -> Option<String> {
    let value = std::env::var(variable_of(&endpoint.name, secret)).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Says how a catalog's secrets are given.
pub(super) fn hint(catalog: &str) -> String {
    let token = variable_of(catalog, TOKEN);
    let credential = variable_of(catalog, CREDENTIAL);
    format!("give a token in {token}, or CLIENT_ID:SECRET in {credential}")
}

pub(super) fn token_for(endpoint: &RestEndpoint) -> Result<Option<String>> {
    let Some(credential) = secret_of(endpoint, CREDENTIAL) else {
        return Ok(secret_of(endpoint, TOKEN));
    };
    if let Some(known) = fetched().get(endpoint)
        && Instant::now() < known.renew_at
    {
        return Ok(Some(known.token.clone()));
    }
    let fresh = fetch(endpoint, &credential)?;
    let token = fresh.token.clone();
    fetched().insert(endpoint.clone(), fresh);
    Ok(Some(token))
}

/// Makes the next request fetch a new token.
pub(super) fn forget(endpoint: &RestEndpoint) {
    if let Some(known) = fetched().get_mut(endpoint) {
        known.renew_at = Instant::now();
    }
}

/// Hides the catalog's secrets in a text that a server has sent.
pub(super) fn without_token(endpoint: &RestEndpoint, text: &str) -> String {
    let credential = secret_of(endpoint, CREDENTIAL);
    let secrets = [
        secret_of(endpoint, TOKEN),
        credential.map(|own| id_and_secret(&own).1.to_owned()),
        fetched().get(endpoint).map(|known| known.token.clone()),
    ];
    let secrets = secrets.into_iter().flatten().filter(|own| !own.is_empty());
    secrets.fold(text.to_owned(), |text, secret| text.replace(&secret, "***"))
}

/// A credential without a colon is just a secret.
fn id_and_secret(credential: &str) -> (&str, &str) {
    credential.split_once(':').unwrap_or(("", credential))
}

fn fetch(endpoint: &RestEndpoint, credential: &str) -> Result<Fetched> {
    let option = |key| endpoint.options.get(key).cloned();
    let (id, secret) = id_and_secret(credential);
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.append_pair("grant_type", "client_credentials")
        .append_pair("client_secret", secret)
        .append_pair(SCOPE, &option(SCOPE).unwrap_or("catalog".into()));
    if !id.is_empty() {
        form.append_pair("client_id", id);
    }
    let reply = endpoint.send(WebRequest {
        method: "POST",
        url: option(TOKEN_URL).unwrap_or_else(|| format!("{}/v1/oauth/tokens", endpoint.url)),
        headers: vec![("content-type", "application/x-www-form-urlencoded".into())],
        body: form.finish().into(),
        signed_for: None,
        timeout: endpoint.timeout,
    })?;
    let granted: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let Some(token) = granted["access_token"].as_str() else {
        let cause = endpoint.refusal(&reply);
        let variable = variable_of(&endpoint.name, CREDENTIAL);
        return Err(Error::data(format!("{variable} gets no token: {cause}")));
    };
    let life = granted["expires_in"].as_u64().map(Duration::from_secs);
    Ok(Fetched {
        token: token.into(),
        renew_at: Instant::now() + life.map_or(LONGEST_USE, |life| LONGEST_USE.min(life / 2)),
    })
}
