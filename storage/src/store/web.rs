//! Single requests to a web service, such as a catalog. Nothing is tried again here.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpRequestBody, ReqwestConnector};
use redeal_common::{Error, Result};

use super::clients::Pending;
use super::errors::causes;
use super::{failed, s3};

/// What messages about missing credentials call the service.
const ANY_SERVICE: &str = "s3://aws";

/// A request, which may hold secrets.
pub struct WebRequest {
    /// The method, such as `GET`.
    pub method: &'static str,
    /// The URL with its query.
    pub url: String,
    /// The names and values of the headers.
    pub headers: Vec<(&'static str, String)>,
    /// The body.
    pub body: Bytes,
    /// The service for which the request is signed, with the credentials that S3 gets.
    pub signed_for: Option<AwsService>,
    /// How long the whole exchange may take.
    pub timeout: Duration,
}

/// A service of AWS in one region.
#[derive(Clone, Debug)]
pub struct AwsService {
    /// The name under which requests are signed, such as `glue`.
    pub name: String,
    /// The region, such as `eu-west-1`.
    pub region: String,
}

/// The answer to a request, whatever its status.
pub struct WebReply {
    /// The HTTP status.
    pub status: u16,
    /// The body.
    pub body: Bytes,
}

impl WebReply {
    /// Says whether the request has been carried out.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Says whether the server has failed or is busy, so that the request may have had its effect.
    pub fn leaves_doubt(&self) -> bool {
        const TIMED_OUT: u16 = 408;
        const TOO_MANY: u16 = 429;
        self.status >= 500 || [TIMED_OUT, TOO_MANY].contains(&self.status)
    }
}

impl AwsService {
    /// Returns the service's URL. As with AWS's own tools, the environment may name another.
    pub fn endpoint(&self) -> Result<String> {
        let Self { name, region } = self;
        let own = s3::variable(&format!("AWS_ENDPOINT_URL_{}", name.to_uppercase()));
        let shared = s3::builder(ANY_SERVICE)?.get_config_value(&AmazonS3ConfigKey::Endpoint);
        let domain = if region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        Ok(own
            .or(shared)
            .unwrap_or_else(|| format!("https://{name}.{region}.{domain}")))
    }
}

impl WebRequest {
    /// Sends the request once. After a transient error it may have had its effect, or may yet.
    pub fn send(self) -> Result<WebReply> {
        let mut request = http::Request::builder().method(self.method).uri(self.url);
        for (name, value) in self.headers {
            request = request.header(name, value);
        }
        let request = request.body(HttpRequestBody::from(self.body));
        let mut request =
            request.map_err(|error| Error::invalid(format!("cannot make a request: {error}")))?;
        let signer = match self.signed_for {
            Some(service) => Some((service, credentials()?)),
            None => None,
        };
        let client = client()?;
        let exchange = async move {
            if let Some((service, credentials)) = signer {
                let credential = credentials.get_credential().await;
                let credential = credential
                    .map_err(|error| Error::data(failed("get AWS credentials", &error)))?;
                AwsAuthorizer::new(&credential, &service.name, &service.region)
                    .authorize(&mut request, None);
            }
            let broken = |error| Error::transient(causes(&error));
            let reply = client.execute(request).await.map_err(broken)?;
            Ok(WebReply {
                status: reply.status().as_u16(),
                body: reply.into_body().bytes().await.map_err(broken)?,
            })
        };
        let timeout = self.timeout;
        let in_time = async move {
            let late = |_| Error::transient(format!("it did not answer in {timeout:?}"));
            tokio::time::timeout(timeout, exchange)
                .await
                .map_err(late)?
        };
        Pending::start(in_time)?.wait()
    }
}

/// Returns what a slot holds, after filling it if it is empty.
fn cached<T: Clone>(slot: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    match &*slot {
        Some(known) => Ok(known.clone()),
        None => Ok(slot.insert(make()?).clone()),
    }
}

fn client() -> Result<HttpClient> {
    static CLIENT: Mutex<Option<HttpClient>> = Mutex::new(None);
    cached(&CLIENT, || {
        let options = ClientOptions::new().with_allow_http(true);
        let client = ReqwestConnector::default().connect(&options.with_timeout_disabled());
        client.map_err(|error| Error::invalid(failed("set up a web client", &error)))
    })
}

fn credentials() -> Result<AwsCredentialProvider> {
    static CREDENTIALS: Mutex<Option<AwsCredentialProvider>> = Mutex::new(None);
    cached(&CREDENTIALS, || {
        let store = s3::builder(ANY_SERVICE)?.build();
        let store = store.map_err(|error| Error::invalid(failed("get AWS credentials", &error)))?;
        Ok(store.credentials().clone())
    })
}
