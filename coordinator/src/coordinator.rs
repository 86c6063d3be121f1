use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use redeal_common::{Error, Fault, JobId, Result};
use redeal_proto::{
    ClusterState, Hello, JobEvent, Peers, Statement, WorkerCommand, WorkerMessage, worker_command, worker_message,
};
use redeal_scheduler::{Event, Limits, WorkerLoss};
use redeal_table::Access;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cluster::Cluster;
use crate::driver::Driver;

/// Ticks only end waits. Tasks are handed out as soon as a slot is free.
const TICK: Duration = Duration::from_millis(100);
/// Events that a client may leave unread. Beyond them, rows wait and progress is skipped.
const EVENT_BUFFER: usize = 8;

pub struct Config {
    /// An absolute path.
    pub warehouse: PathBuf,
    /// What SQL may reach besides the warehouse, or `None` for everything.
    pub allowed_paths: Option<Vec<PathBuf>>,
    pub build: String,
    /// False where no other worker can ever join, so that a job which fits none fails at once.
    pub wait_for_workers: bool,
}

pub struct Coordinator {
    pub(crate) config: Config,
    pub(crate) access: Access,
    /// Fetches the results of queries.
    pub(crate) peers: Arc<Peers>,
    cluster: Mutex<Cluster>,
    cancellers: Mutex<HashMap<JobId, CancellationToken>>,
    stopping: CancellationToken,
    drivers: TaskTracker,
}

impl Coordinator {
    /// Call it on a runtime.
    pub fn start(config: Config, peers: Arc<Peers>) -> Arc<Self> {
        let mut limits = Limits { check_digests: Fault::NoDigestCheck.planted().is_none(), ..Limits::default() };
        if !config.wait_for_workers {
            limits.worker_wait = 0;
        }
        let access = match &config.allowed_paths {
            Some(paths) => Access::within(paths.iter().chain([&config.warehouse]).cloned()),
            None => Access::everywhere(),
        };
        let coordinator = Arc::new(Self {
            config,
            access,
            peers,
            cluster: Mutex::new(Cluster::new(limits)),
            cancellers: Mutex::default(),
            stopping: CancellationToken::new(),
            drivers: TaskTracker::new(),
        });
        let weak = Arc::downgrade(&coordinator);
        tokio::spawn(async move {
            while weak.upgrade().map(|coordinator| coordinator.cluster().step(Event::Tick)).is_some() {
                tokio::time::sleep(TICK).await;
            }
        });
        coordinator
    }

    pub(crate) fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cancellers(&self) -> MutexGuard<'_, HashMap<JobId, CancellationToken>> {
        self.cancellers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes on one incarnation of a worker, which lasts until either stream ends.
    pub async fn attach(
        self: &Arc<Self>,
        mut messages: impl Stream<Item = WorkerMessage> + Send + Unpin + 'static,
    ) -> BoxStream<'static, WorkerCommand> {
        let hello = match self.admit(messages.next().await) {
            Ok(hello) => hello,
            Err(error) => {
                tracing::warn!("refused a worker: {error}");
                let refusal = WorkerCommand { kind: Some(worker_command::Kind::Refusal(error.into())) };
                return futures::stream::iter([refusal]).boxed();
            }
        };
        let (commands, receiver) = mpsc::unbounded_channel();
        let (worker, coordinator) = (self.cluster().join(hello, commands), Arc::clone(self));
        tokio::spawn(async move {
            let loss = loop {
                match messages.next().await.and_then(|message| message.kind) {
                    Some(worker_message::Kind::Heartbeat(_)) => coordinator.cluster().step(Event::Heartbeat { worker }),
                    Some(worker_message::Kind::Report(report)) => {
                        if let Err(error) = coordinator.cluster().report(worker, report) {
                            tracing::warn!("worker {worker} sent a malformed report: {error}");
                            break WorkerLoss::Died;
                        }
                    }
                    Some(worker_message::Kind::Goodbye(_)) => break WorkerLoss::Preempted,
                    Some(worker_message::Kind::Hello(_)) | None => break WorkerLoss::Died,
                }
            };
            coordinator.cluster().lose(worker, loss);
        });
        UnboundedReceiverStream::new(receiver).boxed()
    }

    fn admit(&self, first: Option<WorkerMessage>) -> Result<Hello> {
        match first.and_then(|message| message.kind) {
            Some(worker_message::Kind::Hello(hello)) if hello.build == self.config.build => Ok(hello),
            // Sums of floats, for one, may differ between builds.
            Some(worker_message::Kind::Hello(hello)) => Err(Error::invalid(format!(
                "the worker is of build {}, but the coordinator of build {}",
                hello.build, self.config.build
            ))
            .with_hint("run the same binary everywhere; only then do retries give the same bytes")),
            _ => Err(Error::transient("the worker did not introduce itself")),
        }
    }

    /// Runs a statement. A write goes on even if its events are no longer read.
    pub fn submit(self: &Arc<Self>, statement: Statement) -> BoxStream<'static, JobEvent> {
        let (events, receiver) = mpsc::channel(EVENT_BUFFER);
        let (job, cancel) = (JobId(random_bits()), self.stopping.child_token());
        self.cancellers().insert(job, cancel.clone());
        let coordinator = Arc::clone(self);
        self.drivers.spawn(async move {
            Driver::new(&coordinator, job, events, cancel).drive(statement).await;
            coordinator.cancellers().remove(&job);
        });
        ReceiverStream::new(receiver).boxed()
    }

    /// Has no effect on a job that has begun to commit.
    pub fn cancel(&self, job: JobId) {
        self.cancellers().get(&job).inspect(|cancel| cancel.cancel());
    }

    pub fn inspect(&self) -> ClusterState {
        self.cluster().state()
    }

    /// Cancels every job, and waits until each has ended.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.drivers.close();
        self.drivers.wait().await;
    }
}

pub(crate) fn random_bits() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // The version and variant bits, which are fixed, fall on random bits of the other half.
    high ^ low
}

#[cfg(test)]
mod tests {
    use redeal_proto::Token;

    use super::*;

    #[tokio::test]
    async fn a_worker_of_another_build_is_refused() {
        let config =
            Config { warehouse: "/".into(), allowed_paths: None, build: "ours".into(), wait_for_workers: true };
        let coordinator = Coordinator::start(config, Arc::new(Peers::new(Token::default(), None)));
        let answer = async |build: &str| {
            let hello = WorkerMessage {
                kind: Some(worker_message::Kind::Hello(Hello { build: build.into(), ..Hello::default() })),
            };
            let messages = futures::stream::iter([hello]).chain(futures::stream::pending());
            coordinator.attach(messages).await.next().await.unwrap().kind.unwrap()
        };
        assert!(
            matches!(answer("theirs").await, worker_command::Kind::Refusal(failure) if failure.message.contains("theirs"))
        );
        assert!(matches!(answer("ours").await, worker_command::Kind::Welcome(_)));
        assert_eq!(coordinator.inspect().workers.len(), 1);
    }
}
