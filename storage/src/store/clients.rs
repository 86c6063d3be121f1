//! One client for each bucket, set up from the cloud's usual variables, and the threads that carry
//! their requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use redeal_common::{Error, Result, check_cancelled};
use tokio::runtime::Runtime;
use tokio_util::task::AbortOnDropHandle;

use super::errors::failed;
use super::odd_keys::OddKeys;
use super::{azure, regions, s3};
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

/// What the signature of a request to S3 covers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Signing {
    /// What the environment asks for, which by default is the headers and the body.
    AsConfigured,
    /// Neither end then computes a SHA-256 of the body.
    HeadersOnly,
}

/// Returns the process's client for a bucket, which is given as `scheme://name`.
pub fn client(bucket: &str) -> Result<Arc<dyn ObjectStore>> {
    client_with(bucket, Signing::AsConfigured)
}

pub(super) fn client_with(bucket: &str, signing: Signing) -> Result<Arc<dyn ObjectStore>> {
    type Clients = BTreeMap<(String, Signing), Arc<dyn ObjectStore>>;
    static CLIENTS: Mutex<Clients> = Mutex::new(BTreeMap::new());
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (bucket.to_owned(), signing);
    if let Some(client) = clients.get(&key) {
        return Ok(Arc::clone(client));
    }
    let client = connect(bucket, signing)?;
    Ok(Arc::clone(clients.entry(key).or_insert(client)))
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

fn connect(bucket: &str, signing: Signing) -> Result<Arc<dyn ObjectStore>> {
    let connector = OddKeys(SpawnedReqwestConnector::new(runtime()?.handle().clone()));
    let retry = retries()?;
    let not_set_up =
        |error| Error::invalid(failed(format!("set up a client for {bucket}"), &error));
    if bucket.starts_with("s3:") {
        let mut builder = s3::builder(bucket)?.with_retry(retry);
        if signing == Signing::HeadersOnly {
            builder = builder.with_unsigned_payload(true);
        }
        let client = regions::build(builder, connector);
        return Ok(Arc::new(client.map_err(not_set_up)?));
    }
    if bucket.starts_with("gs:") {
        let builder = GoogleCloudStorageBuilder::from_env().with_url(bucket);
        let client = builder
            .with_retry(retry)
            .with_http_connector(connector)
            .build();
        return Ok(Arc::new(client.map_err(not_set_up)?));
    }
    let builder = azure::builder(bucket)?;
    let client = builder
        .with_retry(retry)
        .with_http_connector(connector)
        .build();
    Ok(Arc::new(client.map_err(not_set_up)?))
}
