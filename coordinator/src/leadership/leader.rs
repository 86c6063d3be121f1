//! One term of a coordinator. All that it starts, and every link to it, ends when it is deposed.

use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use redeal_client::{Report, random_bits};
use redeal_common::{AttemptId, Error, Fault, JobId, Result, WorkerId};
use redeal_proto::worker_message::Kind as Message;
use redeal_proto::{
    ClusterRecord, ClusterState, CopyReport, Hello, Inspection, JobEvent, Peers, Role,
    Subscription, WorkerCommand, WorkerMessage, worker_command,
};
use redeal_scheduler::{Event, Limits, Scheduler, WorkerLoss};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tokio_util::task::TaskTracker;

use super::state::Inherited;
use crate::config::Config;
use crate::job::{Cluster, Driver, JobContext, JobRegistry, Journal, Lookup, keep_store_clean};
use crate::observe::{Metrics, finish_report};

/// Ticks only end waits. Tasks are handed out as soon as a slot is free.
const TICK: Duration = Duration::from_millis(100);
/// A client may leave this many events unread. Beyond them, rows wait and progress is skipped.
const EVENT_BUFFER: usize = 1;

/// A leader takes on workers and jobs for one term.
pub struct Leader {
    pub(crate) context: Arc<JobContext>,
    record: ClusterRecord,
    drivers: TaskTracker,
}

impl Leader {
    /// Starts a leader that stores nothing. Call it on a runtime.
    pub fn in_memory(config: Arc<Config>, peers: Arc<Peers>) -> Arc<Self> {
        let cluster = ClusterRecord {
            id: random_bits(),
            ..ClusterRecord::default()
        };
        Self::start(
            config,
            peers,
            Journal::default(),
            Inherited {
                cluster,
                ..Inherited::default()
            },
        )
    }

    /// Starts a term. Every inherited job is with the scheduler on return, so that no worker's
    /// output is taken for stray.
    pub(super) fn start(
        config: Arc<Config>,
        peers: Arc<Peers>,
        journal: Journal,
        inherited: Inherited,
    ) -> Arc<Self> {
        let Inherited {
            cluster: record,
            jobs,
            ended,
        } = inherited;
        let expected_workers = if jobs.is_empty() {
            0
        } else {
            record.workers as usize
        };
        let scheduler = Scheduler::new(scheduler_limits(&config), expected_workers);
        let metrics = Metrics::default();
        let cluster = Cluster::new(
            scheduler,
            journal.clone(),
            Arc::clone(&peers),
            metrics.clone(),
            config.shuffle_store.as_ref(),
            record.last_worker,
        );
        let registry = JobRegistry::new(&record, ended, journal.clone());
        let leader = Arc::new(Self {
            context: Arc::new(JobContext::new(
                config, peers, journal, metrics, cluster, registry,
            )),
            record,
            drivers: TaskTracker::new(),
        });
        // No driver may run before all jobs are known, or one could miss another with its key.
        let drivers: Vec<_> = jobs
            .into_iter()
            .map(|(job, history)| Driver::resume(&leader.context, job, history))
            .collect();
        for driver in drivers {
            leader.drive(driver);
        }
        leader.spawn(tick(Arc::downgrade(&leader.context)));
        if let Some(store) = leader.context.config.shuffle_store.clone() {
            leader.spawn(keep_store_clean(Arc::clone(&leader.context), store));
        }
        leader
    }

    /// Runs work until the term ends. A panic ends the term, since a job, a worker or a client
    /// would otherwise wait for that work for ever.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let context = Arc::downgrade(&self.context);
        let watched = async move {
            if let Err(panic) = AssertUnwindSafe(work).catch_unwind().await
                && let Some(context) = context.upgrade()
            {
                context.abdicate(Error::from_panic(panic.as_ref()));
            }
        };
        tokio::spawn(
            self.context
                .deposed
                .clone()
                .run_until_cancelled_owned(watched),
        );
    }

    /// Waits until a fault of the leader's own has ended the term, and returns it.
    pub(super) async fn failure(&self) -> Error {
        self.context.deposed.cancelled().await;
        match self.context.journal.sealed_for() {
            Some(cause) => cause.clone(),
            None => std::future::pending().await,
        }
    }

    fn drive(&self, driver: Driver) {
        self.spawn(self.drivers.track_future(driver.drive()));
    }

    /// Returns the leader's cluster, its term and the number of its next job.
    pub fn role(&self) -> Role {
        Role {
            leading: true,
            durable: self.context.journal.is_durable(),
            cluster: self.record.id,
            term: self.record.term,
            next_job: self.context.jobs().next_number(),
            leader: String::new(),
            obstacle: None,
            pages: self.context.config.pages.clone(),
        }
    }

    /// Takes on one link of a worker, which lasts until either stream ends.
    pub async fn attach(
        self: &Arc<Self>,
        mut messages: impl Stream<Item = WorkerMessage> + Send + Unpin + 'static,
    ) -> BoxStream<'static, WorkerCommand> {
        let (commands, receiver) = mpsc::unbounded_channel();
        let joined = self
            .check_build(messages.next().await)
            .and_then(|hello| self.context.cluster().join(hello, commands));
        let worker = match joined {
            Ok(worker) => worker,
            Err(error) => {
                let refusal = WorkerCommand {
                    kind: Some(worker_command::Kind::Refusal(error.into())),
                };
                return futures::stream::iter([refusal]).boxed();
            }
        };
        let leader = Arc::clone(self);
        self.spawn(async move {
            let loss = loop {
                let message = messages.next().await.and_then(|message| message.kind);
                if let ControlFlow::Break(loss) = leader.hear(worker, message) {
                    break loss;
                }
            };
            leader.context.cluster().lose(worker, loss);
        });
        UnboundedReceiverStream::new(receiver)
            .take_until(self.context.deposed.clone().cancelled_owned())
            .boxed()
    }

    /// Acts on a worker's message, and breaks if its link is over.
    fn hear(&self, worker: WorkerId, message: Option<Message>) -> ControlFlow<WorkerLoss> {
        let mut cluster = self.context.cluster();
        match message {
            Some(Message::Heartbeat(heartbeat)) => {
                let advanced = heartbeat.advanced.into_iter().map(Into::into).collect();
                cluster.step(Event::Heartbeat { worker, advanced });
            }
            Some(Message::Report(report)) => {
                if let Err(error) = cluster.report(worker, report) {
                    tracing::warn!("worker {worker} sent a malformed report: {error}");
                    return ControlFlow::Break(WorkerLoss::Died);
                }
            }
            Some(Message::Waiting(waiting)) => {
                let attempts: Vec<AttemptId> =
                    waiting.attempts.into_iter().map(Into::into).collect();
                for AttemptId { task, .. } in &attempts {
                    tracing::debug!(job = %task.job, "{task} waits for a lost input");
                }
                cluster.step(Event::AttemptsWaiting { worker, attempts });
            }
            Some(Message::Unreadable(unreadable)) => cluster.note_unreadable(worker, unreadable),
            Some(Message::Stored(attempt)) => {
                let attempt = attempt.into();
                cluster.step(Event::OutputStored { attempt, worker });
            }
            Some(Message::Copied(CopyReport { copy, is_whole })) => {
                let copy = AttemptId::from(copy.unwrap_or_default());
                if is_whole {
                    tracing::debug!("worker {worker} has taken over the output of {}", copy.task);
                }
                cluster.step(Event::CopyEnded {
                    copy,
                    worker,
                    is_whole,
                });
            }
            // This fails only if the worker has been taken for lost already.
            Some(Message::Draining(_)) => _ = cluster.drain(worker),
            Some(Message::Goodbye(_)) => return ControlFlow::Break(WorkerLoss::Preempted),
            Some(Message::Hello(_)) | None => return ControlFlow::Break(WorkerLoss::Died),
        }
        ControlFlow::Continue(())
    }

    /// Refuses a worker of another build, since sums of floats, for one, may differ between builds.
    /// The error is transient, as an upgrade may be under way.
    fn check_build(&self, first: Option<WorkerMessage>) -> Result<Hello> {
        match first.and_then(|message| message.kind) {
            Some(Message::Hello(hello)) if hello.build == self.context.config.build => Ok(hello),
            Some(Message::Hello(hello)) => Err(Error::transient(format!(
                "this worker is of build {}, but the leader of build {}",
                hello.build, self.context.config.build
            ))
            .with_hint("it gets no tasks until a coordinator of its own build leads")),
            _ => Err(Error::transient("the worker did not introduce itself")),
        }
    }

    /// Returns the events of a job, and starts the job if it is new. A job goes on even if its
    /// events are no longer read.
    pub fn follow(self: &Arc<Self>, subscription: Subscription) -> BoxStream<'static, JobEvent> {
        let (events, receiver) = mpsc::channel(EVENT_BUFFER);
        let id = JobId(subscription.job);
        let rows_seen = subscription.rows_seen;
        let found = self
            .context
            .jobs()
            .find_or_admit(subscription, &self.context.config);
        let found = match self.context.journal.sealed_for() {
            // The end of the stream sends the client on to the next leader.
            Some(_) if self.context.journal.is_durable() => {
                return futures::stream::empty().boxed();
            }
            Some(cause) => Err(Error::in_doubt(id, cause)),
            None => found,
        };
        let job = match found {
            Ok(Lookup::Live(job)) => job,
            Ok(Lookup::New(job, admission)) => {
                self.drive(Driver::new(&self.context, Arc::clone(&job), admission));
                job
            }
            Ok(Lookup::Ended(events)) => return futures::stream::iter(events).boxed(),
            Err(error) => {
                let refusal = finish_report(&mut Report::new(id), Err(error));
                return futures::stream::iter([refusal.into()]).boxed();
            }
        };
        self.spawn(job.send_events(events, rows_seen));
        ReceiverStream::new(receiver)
            .take_until(self.context.deposed.clone().cancelled_owned())
            .boxed()
    }

    /// Notes that the client has the job's whole result, which lets a query end.
    pub fn confirm(&self, job: JobId) {
        if let Some(job) = self.context.jobs().live(job) {
            job.confirmed.cancel();
        }
    }

    /// Cancels a job, unless it has begun to commit.
    pub fn cancel(&self, job: JobId) {
        if let Some(job) = self.context.jobs().live(job) {
            job.cancel.cancel();
        }
    }

    /// Gives a worker no more tasks, and dismisses it once its output has been read.
    pub fn drain(&self, worker: WorkerId) -> Result<()> {
        self.context.cluster().drain(worker)
    }

    /// Lists the workers, and the jobs that the inspection asks for.
    pub fn inspect(&self, inspection: Inspection) -> ClusterState {
        let mut jobs = self.context.jobs().list(inspection);
        let cluster = self.context.cluster();
        for job in &mut jobs {
            job.progress = Some(cluster.progress(JobId(job.job)));
        }
        ClusterState {
            workers: cluster.workers(),
            tasks_waiting: cluster.tasks_waiting(),
            jobs,
        }
    }

    /// Cancels every job, now and to come, and waits until each has ended.
    pub(super) async fn cancel_all(&self) {
        self.context.jobs().stopping.cancel();
        self.drivers.close();
        self.drivers.wait().await;
    }
}

fn scheduler_limits(config: &Config) -> Limits {
    let usual = Limits::default();
    let timeout = config.worker_timeout.as_millis() as u64;
    Limits {
        check_digests: Fault::NoDigestCheck.planted().is_none(),
        heartbeat_timeout: timeout,
        // Where workers get longer to answer, they get longer to come back as well.
        rejoin_wait: usual
            .rejoin_wait
            .max(usual.rejoin_wait * timeout / usual.heartbeat_timeout),
        ..usual
    }
}

/// Ticks the scheduler, and tells clients of a stalled journal, for as long as anything else holds
/// the context.
async fn tick(context: Weak<JobContext>) {
    loop {
        let Some(context) = context.upgrade() else {
            return;
        };
        context.cluster().tick();
        if let Some(stall) = context.journal.stall() {
            context.jobs().notify_all(&stall.as_error().message);
        }
        drop(context);
        tokio::time::sleep(TICK).await;
    }
}

#[cfg(test)]
mod tests {
    use redeal_proto::Security;
    use redeal_storage::Location;

    use super::*;

    #[tokio::test]
    async fn a_worker_of_another_build_is_refused() {
        let config = Config::private(Location::Local("/".into()), "ours".into());
        let leader = Leader::in_memory(
            config.into(),
            Arc::new(Peers::new(Security::default(), None)),
        );
        let answer = async |build: &str| {
            let hello = WorkerMessage {
                kind: Some(Message::Hello(Hello {
                    build: build.into(),
                    ..Hello::default()
                })),
            };
            let messages = futures::stream::iter([hello]).chain(futures::stream::pending());
            leader
                .attach(messages)
                .await
                .next()
                .await
                .unwrap()
                .kind
                .unwrap()
        };
        assert!(matches!(
            answer("theirs").await,
            worker_command::Kind::Refusal(failure) if failure.message.contains("theirs")
        ));
        assert!(matches!(
            answer("ours").await,
            worker_command::Kind::Welcome(_)
        ));
        assert_eq!(leader.inspect(Inspection::default()).workers.len(), 1);
    }
}
