//! The address of a REST catalog, and the requests to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redeal_common::{Error, ErrorKind, Result};
use redeal_storage::redact;
use redeal_storage::store::{AwsService, WebReply, WebRequest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::tokens;

/// The pauses between the tries of a request that changes nothing.
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The most characters of a server's message that an error repeats.
const MAX_MESSAGE: usize = 500;

const WAREHOUSE: &str = "warehouse";
const SIGNING_NAME: &str = "signing-name";
const SIGNING_REGION: &str = "signing-region";
pub(super) const TOKEN_URL: &str = "oauth2-server-uri";
pub(super) const SCOPE: &str = "scope";
const OPTIONS: [&str; 5] = [WAREHOUSE, TOKEN_URL, SCOPE, SIGNING_NAME, SIGNING_REGION];

pub(super) const NOT_FOUND: u16 = 404;
pub(super) const CONFLICT: u16 = 409;
const UNAUTHORIZED: u16 = 401;
const TOKEN_EXPIRED: u16 = 419;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RestEndpoint {
    /// The name by which statements know the catalog.
    pub name: String,
    /// The URL without its query, and without a final slash.
    pub(super) url: String,
    pub(super) options: BTreeMap<String, String>,
    pub(super) timeout: Duration,
}

pub(super) fn escaped(name: &str) -> impl fmt::Display {
    utf8_percent_encode(name, RESERVED)
}

impl RestEndpoint {
    /// Describes a catalog, without connecting to it. The URL's query holds its options.
    pub fn new(name: &str, url: &str, timeout: Duration) -> Result<Self> {
        let mut url = Url::parse(url)
            .map_err(|error| Error::invalid(format!("its URL cannot be read: {error}")))?;
        let options: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        let mut urls = vec![url.clone()];
        urls.extend(options.get(TOKEN_URL).and_then(|own| Url::parse(own).ok()));
        let has_user = |url: &Url| !url.username().is_empty() || url.password().is_some();
        if urls.iter().any(has_user) || options.contains_key("token") {
            return Err(Error::invalid("its URL must hold no secret").with_hint(tokens::hint(name)));
        }
        if let Some(key) = options.keys().find(|key| !OPTIONS.contains(&key.as_str())) {
            return Err(Error::invalid(format!("it has no option {key}"))
                .with_hint(format!("the options are {}", OPTIONS.join(", "))));
        }
        if options.contains_key(SIGNING_NAME) != options.contains_key(SIGNING_REGION) {
            return Err(Error::invalid(format!(
                "signing needs both {SIGNING_NAME} and {SIGNING_REGION}"
            )));
        }
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self {
            name: name.into(),
            url: url.as_str().trim_end_matches('/').into(),
            options,
            timeout,
        })
    }

    /// Returns what tells this catalog from another, whatever its name.
    pub fn address(&self) -> String {
        match self.options.get(WAREHOUSE) {
            Some(warehouse) => format!("{}?{WAREHOUSE}={warehouse}", self.url),
            None => self.url.clone(),
        }
    }

    /// Returns the start of the URLs of the catalog's namespaces and tables, which it tells itself.
    fn base(&self) -> Result<String> {
        static BASES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
        let bases = || BASES.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(base) = bases().get(&self.address()) {
            return Ok(base.clone());
        }
        let mut url = format!("{}/v1/config", self.url);
        if let Some(warehouse) = self.options.get(WAREHOUSE) {
            url += &format!("?{WAREHOUSE}={}", escaped(warehouse));
        }
        let reply = self.fetch_url(&url)?;
        if !reply.is_success() {
            return Err(self.refusal(&reply).with_hint(
                "the URL is the part before /v1/config, and most catalogs need ?warehouse=…",
            ));
        }
        let config: Value = self.decode(&reply)?;
        let prefix = ["overrides", "defaults"].map(|part| config[part]["prefix"].as_str());
        let prefix = prefix.into_iter().flatten().next().unwrap_or_default();
        let base = format!("{}/v1/{prefix}", self.url);
        let base = base.trim_end_matches('/').to_owned();
        bases().insert(self.address(), base.clone());
        Ok(base)
    }

    /// Does all that comes before a request, so that its failure is not taken for the request's.
    pub(super) fn prepare(
        &self,
        method: &'static str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<WebRequest> {
        self.request(method, &format!("{}/{path}", self.base()?), body)
    }

    fn request(&self, method: &'static str, url: &str, body: Option<&Value>) -> Result<WebRequest> {
        let signing = [SIGNING_NAME, SIGNING_REGION].map(|key| self.options.get(key).cloned());
        let signed_for = match signing {
            [Some(name), Some(region)] => Some(AwsService { name, region }),
            _ => None,
        };
        let mut headers = vec![("content-type", "application/json".to_owned())];
        if signed_for.is_none()
            && let Some(token) = tokens::token_for(self)?
        {
            headers.push(("authorization", format!("Bearer {token}")));
        }
        Ok(WebRequest {
            method,
            url: url.into(),
            headers,
            body: body.map(Value::to_string).unwrap_or_default().into(),
            signed_for,
            timeout: self.timeout,
        })
    }

    /// Sends a request once. The reply's status does not leave its effect open.
    pub(super) fn send(&self, request: WebRequest) -> Result<WebReply> {
        let reply = request.send().map_err(|error| error.at(self))?;
        if reply.leaves_doubt() {
            return Err(Error::transient(self.refusal(&reply).message));
        }
        if is_unauthorized(&reply) {
            tokens::forget(self);
        }
        Ok(reply)
    }

    /// Sends a request that changes something. It is sent again only if its token had expired.
    pub(super) fn change(
        &self,
        method: &'static str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<WebReply> {
        let send = || self.send(self.prepare(method, path, body)?);
        match send()? {
            reply if is_unauthorized(&reply) => send(),
            reply => Ok(reply),
        }
    }

    fn fetch_url(&self, url: &str) -> Result<WebReply> {
        let mut pauses = PAUSES.into_iter();
        let mut may_renew = true;
        loop {
            match (self.request("GET", url, None)).and_then(|request| self.send(request)) {
                Ok(reply) if may_renew && is_unauthorized(&reply) => may_renew = false,
                Ok(reply) if is_unauthorized(&reply) => {
                    return Err(self.refusal(&reply).with_hint(tokens::hint(&self.name)));
                }
                Err(error) if error.kind == ErrorKind::Transient => {
                    std::thread::sleep(pauses.next().ok_or(error)?);
                }
                answer => return answer,
            }
        }
    }

    /// Gets what is at a path, with several tries. Returns `None` if there is no such thing.
    pub(super) fn fetch(&self, path: &str) -> Result<Option<WebReply>> {
        match self.fetch_url(&format!("{}/{path}", self.base()?))? {
            reply if reply.is_success() => Ok(Some(reply)),
            reply if reply.status == NOT_FOUND => Ok(None),
            reply => Err(self.refusal(&reply)),
        }
    }

    pub(super) fn decode<'a, T: Deserialize<'a>>(&self, reply: &'a WebReply) -> Result<T> {
        serde_json::from_slice(&reply.body).map_err(|error| {
            let cause = tokens::without_token(self, &error.to_string());
            Error::data(format!("{self} has sent what is no Iceberg reply: {cause}"))
        })
    }

    /// Words the error for a reply that reports a failure.
    pub(super) fn refusal(&self, reply: &WebReply) -> Error {
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let said = [
            &body["error"]["message"],
            &body["message"],
            &body["error_description"],
            &body["error"],
        ];
        let said = said.into_iter().find_map(Value::as_str).unwrap_or_default();
        let said = redact(&tokens::without_token(self, said));
        let said: String = said.chars().take(MAX_MESSAGE).collect();
        let message = format!("{self} answered {} {said}", reply.status);
        let kind = match reply.status {
            CONFLICT => ErrorKind::Conflict,
            _ => ErrorKind::Data,
        };
        Error::new(kind, message.trim_end())
    }

    /// Returns the items that all pages of a list have under a key.
    fn list(&self, path: &str, key: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        let mut seen = BTreeSet::new();
        let mut token = String::new();
        while seen.insert(token.clone()) {
            let Some(reply) = self.fetch(&format!("{path}?pageToken={}", escaped(&token)))? else {
                return Err(Error::invalid(format!("{self} has no {path}")));
            };
            let page: Value = self.decode(&reply)?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["next-page-token"].as_str() {
                None | Some("") => return Ok(items),
                Some(next) => token = next.into(),
            }
        }
        Err(Error::data(format!("{self} repeats a page of {path}")))
    }

    /// Returns the names of the outermost namespaces.
    pub fn namespaces(&self) -> Result<BTreeSet<String>> {
        let all = self.list("namespaces", "namespaces")?;
        let names = all.iter().filter_map(|levels| levels[0].as_str());
        Ok(names.map(str::to_owned).collect())
    }

    pub fn tables(&self, namespace: &str) -> Result<BTreeSet<String>> {
        let path = format!("namespaces/{}/tables", escaped(namespace));
        let all = self.list(&path, "identifiers")?;
        let names = all.iter().filter_map(|table| table["name"].as_str());
        Ok(names.map(str::to_owned).collect())
    }

    pub fn has_namespace(&self, namespace: &str) -> Result<bool> {
        let found = self.fetch(&format!("namespaces/{}", escaped(namespace)))?;
        Ok(found.is_some())
    }
}

pub(super) fn is_unauthorized(reply: &WebReply) -> bool {
    [UNAUTHORIZED, TOKEN_EXPIRED].contains(&reply.status)
}

impl fmt::Display for RestEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the catalog {} at {}", self.name, self.url)
    }
}
