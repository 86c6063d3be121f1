//! One client for each bucket, set up from the cloud's usual variables, and the threads that carry
//! their requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use redeal_common::{Error, Result, check_cancelled};
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use super::errors::failed;
use crate::SharedRuntime;

const RETRIES: &str = "REDEAL_STORE_RETRIES";
const DEFAULT_RETRIES: usize = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Returns the runtime that carries requests. It starts on first use, so a process that touches no
/// bucket has no such threads.
fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: SharedRuntime = SharedRuntime::new("store");
    RUNTIME.get()
}

/// Requests that are under way. Dropping this value stops them.
pub(crate) struct Pending<T> {
    answer: std::sync::mpsc::Receiver<Result<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Send + 'static> Pending<T> {
    pub fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let (sender, answer) = std::sync::mpsc::channel();
        let task = runtime()?.spawn(async move {
            // The send fails only if nobody waits for the answer any more.
            let _ = sender.send(work.await);
        });
        Ok(Self {
            answer,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// Blocks without an executor, since the caller may be inside one. The requests are given up
    /// if the thread's work is cancelled.
    pub fn wait(self) -> Result<T> {
        const CANCELLATION_POLL: Duration = Duration::from_millis(50);
        loop {
            check_cancelled()?;
            match self.answer.recv_timeout(CANCELLATION_POLL) {
                Ok(answer) => return answer,
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => {}
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(Error::internal(
                        "a request to an object store ended without an answer",
                    ));
                }
            }
        }
    }
}

/// Returns the process's one client for a bucket, which is given as `scheme://name`.
pub fn client(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(bucket) {
        return Ok(Arc::clone(client));
    }
    let connector = SpawnedReqwestConnector::new(runtime()?.handle().clone());
    let made = connect(bucket, retries()?, connector);
    let client = made
        .map_err(|error| Error::invalid(failed(format!("set up a client for {bucket}"), &error)))?;
    Ok(Arc::clone(
        clients.entry(bucket.to_owned()).or_insert(client),
    ))
}

/// Returns the policy for retries after throttling, server errors and broken connections. The
/// pauses grow and are jittered.
fn retries() -> Result<RetryConfig> {
    let max_retries = std::env::var(RETRIES).map_or(Ok(DEFAULT_RETRIES), |text| text.parse());
    Ok(RetryConfig {
        max_retries: max_retries
            .map_err(|_| Error::invalid(format!("{RETRIES} must be a whole number")))?,
        backoff: BackoffConfig {
            max_backoff: LONGEST_PAUSE,
            base: 3.0,
            ..BackoffConfig::default()
        },
        ..RetryConfig::default()
    })
}

fn connect(
    bucket: &str,
    retry: RetryConfig,
    connector: SpawnedReqwestConnector,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    macro_rules! build {
        ($builder:expr) => {
            Ok(Arc::new(
                $builder
                    .with_url(bucket)
                    .with_retry(retry)
                    .with_http_connector(connector)
                    .build()?,
            ))
        };
    }
    if bucket.starts_with("gs:") {
        return build!(GoogleCloudStorageBuilder::from_env());
    }
    if bucket.starts_with("az:") {
        return build!(MicrosoftAzureBuilder::from_env());
    }
    // As with the AWS tools, naming an http:// endpoint is consent enough.
    let mut s3 = AmazonS3Builder::from_env();
    let has_http_endpoint = std::env::vars_os().any(|(name, value)| {
        name.as_encoded_bytes().starts_with(b"AWS_ENDPOINT")
            && value.as_encoded_bytes().starts_with(b"http://")
    });
    if has_http_endpoint {
        s3 = s3.with_config(
            AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
            "true",
        );
    }
    build!(s3)
}
