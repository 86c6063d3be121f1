//! Follows an S3 bucket to its own region.
//!
//! S3 refuses a request that is signed for another region than the bucket's, and names the right
//! one. object_store gives up there. Here that request and all later ones are signed again, and sent
//! to that region's host unless the endpoint is not Amazon's.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredentialProvider,
};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

/// The statuses with which S3 refuses the wrong host, and a signature for the wrong region.
const WRONG_REGION: [u16; 2] = [301, 400];

/// Builds a client that finds its bucket's region by itself.
pub(super) fn build(
    builder: AmazonS3Builder,
    connector: impl HttpConnector,
) -> object_store::Result<AmazonS3> {
    let configured = builder.get_config_value(&AmazonS3ConfigKey::Region);
    let bucket = Arc::new(Bucket {
        configured: configured.unwrap_or_else(|| "us-east-1".into()),
        found: Mutex::default(),
        credentials: OnceLock::new(),
    });
    let connector = Following {
        inner: connector,
        bucket: Arc::clone(&bucket),
    };
    let client = builder.with_http_connector(connector).build()?;
    bucket
        .credentials
        .get_or_init(|| Arc::clone(client.credentials()));
    Ok(client)
}

struct Bucket {
    /// The region for which object_store signs.
    configured: String,
    /// The region that the store has named.
    found: Mutex<Option<String>>,
    credentials: OnceLock<AwsCredentialProvider>,
}

impl Bucket {
    fn found(&self) -> MutexGuard<'_, Option<String>> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether a request goes to the bucket. The same connector also fetches credentials.
    fn is_target_of(&self, request: &HttpRequest) -> bool {
        match header(request, "authorization") {
            Some(signature) => signature.contains("/s3/aws4_request"),
            None => request
                .uri()
                .host()
                .is_some_and(|host| host.ends_with(&amazons_host(&self.configured))),
        }
    }

    /// Returns the request as it would have been made for another region.
    async fn moved(&self, request: &HttpRequest, region: &str) -> Result<HttpRequest, HttpError> {
        let mut moved = request.clone();
        let url = in_region(&request.uri().to_string(), &self.configured, region);
        *moved.uri_mut() = url.parse().map_err(unsent)?;
        if let Some(provider) = self.credentials.get()
            && moved.headers_mut().remove("authorization").is_some()
        {
            let credential = provider.get_credential().await.map_err(unsent)?;
            // The header of a request whose body is not signed holds a word.
            let digest =
                header(request, "x-amz-content-sha256").and_then(|it| hex::decode(it).ok());
            AwsAuthorizer::new(&credential, "s3", region)
                .with_sign_payload(digest.is_some())
                .authorize(&mut moved, digest.as_deref());
        }
        Ok(moved)
    }
}

impl std::fmt::Debug for Bucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bucket").finish_non_exhaustive()
    }
}

/// A connector, or a client that it has made.
#[derive(Debug)]
struct Following<T> {
    inner: T,
    bucket: Arc<Bucket>,
}

impl<C: HttpConnector> HttpConnector for Following<C> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Following {
            inner: self.inner.connect(options)?,
            bucket: Arc::clone(&self.bucket),
        }))
    }
}

#[async_trait]
impl HttpService for Following<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let bucket = &self.bucket;
        if !bucket.is_target_of(&request) {
            return self.inner.execute(request).await;
        }
        let found = bucket.found().clone();
        let first = match &found {
            Some(region) => bucket.moved(&request, region).await?,
            None => request.clone(),
        };
        let response = self.inner.execute(first).await?;
        if !WRONG_REGION.contains(&response.status().as_u16()) {
            return Ok(response);
        }

        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let in_header = head.headers.get("x-amz-bucket-region");
        let named = match in_header {
            Some(region) => region_name(region.as_bytes()),
            None => region_in_error(&body),
        };
        let tried = found.as_ref().unwrap_or(&bucket.configured);
        let Some(region) = named.filter(|region| region != tried) else {
            return Ok(HttpResponse::from_parts(head, body.into()));
        };
        *bucket.found() = Some(region.clone());
        let second = bucket.moved(&request, &region).await?;
        self.inner.execute(second).await
    }
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

fn unsent(error: impl std::error::Error + Send + Sync + 'static) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

fn amazons_host(region: &str) -> String {
    format!("s3.{region}.amazonaws.com")
}

/// Returns the URL with the host of another region, if its host is Amazon's for the first.
fn in_region(url: &str, from: &str, to: &str) -> String {
    let host_end = url
        .match_indices('/')
        .nth(2)
        .map_or(url.len(), |(at, _)| at);
    let (origin, rest) = url.split_at(host_end);
    match origin.strip_suffix(&amazons_host(from)) {
        Some(start) => format!("{start}{}{rest}", amazons_host(to)),
        None => url.to_owned(),
    }
}

fn region_in_error(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let (_, rest) = text.split_once("<Region>")?;
    region_name(rest.split_once('<')?.0.as_bytes())
}

/// Accepts only a plain name, since it becomes part of a host's.
fn region_name(name: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    (!name.is_empty() && name.iter().all(is_plain)).then(|| String::from_utf8_lossy(name).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_amazons_host_changes_with_the_region() {
        for (url, moved) in [
            (
                "https://s3.us-east-1.amazonaws.com/lake/s3.us-east-1.amazonaws.com",
                "https://s3.eu-west-1.amazonaws.com/lake/s3.us-east-1.amazonaws.com",
            ),
            (
                "https://lake.s3.us-east-1.amazonaws.com/?list-type=2",
                "https://lake.s3.eu-west-1.amazonaws.com/?list-type=2",
            ),
            ("http://127.0.0.1:1/lake/a", "http://127.0.0.1:1/lake/a"),
        ] {
            assert_eq!(in_region(url, "us-east-1", "eu-west-1"), moved);
        }
    }

    #[test]
    fn an_error_names_a_region_and_never_a_host() {
        let error = |region| format!("<Error><Region>{region}</Region></Error>");
        let named = |region| region_in_error(error(region).as_bytes());
        assert_eq!(named("eu-west-1").as_deref(), Some("eu-west-1"));
        assert_eq!(named("example.invalid/"), None);
    }
}
