//! Runs statements on a coordinator, which is either in this process or on the network.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_coordinator::{Config, Coordinator};
use redeal_proto::job_event::Kind;
use redeal_proto::{ClusterState, ControlLink, Empty, Finished, JobEvent, JobRef, Statement, Token, describe};
use redeal_worker::Worker;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::args::{Resources, token};

/// A coordinator that was started a moment ago may not be listening yet.
const CONNECT_ROUNDS: u32 = 20;
const CONNECT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) enum Client {
    Local { coordinator: Arc<Coordinator>, worker: JoinHandle<Result<()>>, stop: CancellationToken },
    Remote(ControlLink),
}

impl Client {
    /// A cluster of one worker, linked by channels, with no port open.
    pub async fn in_process(warehouse: PathBuf, resources: Resources) -> Result<Self> {
        let worker = Worker::new(resources.worker("this process".into(), Token::default()))?;
        let config = Config { warehouse, allowed_paths: None, build: crate::BUILD.into(), wait_for_workers: false };
        let (coordinator, stop) = (Coordinator::start(config, worker.peers()), CancellationToken::new());
        let attached = CancellationToken::new();
        let worker = tokio::spawn({
            let (coordinator, stop, attached) = (Arc::clone(&coordinator), stop.clone(), attached.clone());
            let attach = move |messages| {
                let (coordinator, attached) = (Arc::clone(&coordinator), attached.clone().drop_guard());
                async move { Ok((coordinator.attach(messages).await.map(Ok).boxed(), attached).0) }
            };
            async move { worker.work(attach, &stop).await }
        });
        attached.cancelled().await;
        Ok(Self::Local { coordinator, worker, stop })
    }

    /// Takes the first of the coordinators that answers, and returns what it said.
    pub async fn connect(urls: &[String]) -> Result<(Self, ClusterState)> {
        let token = token()?;
        let mut failures = Vec::new();
        for round in 0..CONNECT_ROUNDS {
            if round > 0 {
                tokio::time::sleep(CONNECT_PAUSE).await;
            }
            failures.clear();
            for url in urls {
                let mut link = ControlLink::to(url, &token)?;
                match link.inspect(Empty {}).await {
                    Ok(state) => return Ok((Self::Remote(link), state.into_inner())),
                    Err(status) if status.code() == tonic::Code::Unauthenticated => {
                        return Err(Error::invalid(status.message()).at(url));
                    }
                    Err(status) => failures.push(format!("{url}: {}", describe(&status))),
                }
            }
        }
        Err(Error::transient(format!("cannot reach a coordinator at {}", failures.join("; "))))
    }

    /// Runs a statement to its end, and shows its other events to `watch`. At `stop`, or at an error from `watch`, the
    /// job is cancelled; it may have committed all the same, so its last event still decides.
    pub async fn run(
        &mut self,
        statement: Statement,
        stop: &CancellationToken,
        mut watch: impl FnMut(Kind) -> Result<()>,
    ) -> Result<Finished> {
        let mut events = self.submit(statement).await.map_err(|error| lost(None, &error))?;
        let (mut job, mut cancelled, mut watching) = (None, false, Ok(()));
        loop {
            let event = tokio::select! {
                biased;
                () = stop.cancelled(), if job.is_some() && !cancelled => None,
                event = events.next() => Some(event.unwrap_or_else(|| Err(Error::transient("it closed the connection")))),
            };
            match event.transpose().map_err(|error| lost(job, &error))?.and_then(|event| event.kind) {
                Some(Kind::Started(started)) => job = Some(JobId(started.job)),
                Some(Kind::Finished(mut finished)) => {
                    finished.failure = watching.err().map(Into::into).or(finished.failure);
                    return Ok(finished);
                }
                Some(other) if watching.is_ok() => watching = watch(other),
                _ => {}
            }
            if let Some(job) = job.filter(|_| !cancelled && (stop.is_cancelled() || watching.is_err())) {
                cancelled = true;
                self.cancel(job).await;
            }
        }
    }

    async fn submit(&mut self, statement: Statement) -> Result<BoxStream<'static, Result<JobEvent>>> {
        let failed = |status| Error::transient(describe(&status));
        Ok(match self {
            Self::Local { coordinator, .. } => coordinator.submit(statement).map(Ok).boxed(),
            Self::Remote(link) => link.submit(statement).await.map_err(failed)?.into_inner().map_err(failed).boxed(),
        })
    }

    async fn cancel(&mut self, job: JobId) {
        match self {
            Self::Local { coordinator, .. } => coordinator.cancel(job),
            // If this fails the connection is gone, and the job's events end with that.
            Self::Remote(link) => drop(link.cancel(JobRef { job: job.0 }).await),
        }
    }

    pub async fn close(self) {
        if let Self::Local { worker, stop, .. } = self {
            stop.cancel();
            let _ = worker.await;
        }
    }
}

fn lost(job: Option<JobId>, cause: &Error) -> Error {
    let job = job.map_or("the statement".into(), |job| format!("job {job}"));
    Error::new(ErrorKind::CommitUnknown, format!("lost the coordinator, so the outcome of {job} is unknown: {cause}"))
        .with_hint(format!("a write committed if an entry in its table's _delta_log names {job}"))
}
