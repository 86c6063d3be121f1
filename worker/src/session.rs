//! A worker's life: it attaches to a coordinator, does what it is told, and attaches anew when the link breaks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use redeal_common::{AttemptId, Error, ErrorKind, JobId, Result, WorkerId};
use redeal_proto::{
    BlockServer, ControlLink, Empty, Hello, Peers, TaskReport, TaskSpec, Token, WorkerCommand, WorkerMessage, describe,
    required, task_report, worker_command, worker_message,
};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::scratch::Scratch;
use crate::shuffle::{Outputs, serve_flight};
use crate::slots::Slots;
use crate::task::{self, Finished, Services};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// How long a stopping worker waits for the coordinator to hang up, which shows that its goodbye arrived.
const GOODBYE_WAIT: Duration = Duration::from_secs(2);

type Messages = BoxStream<'static, WorkerMessage>;
type Commands = BoxStream<'static, Result<WorkerCommand>>;

pub struct Config {
    pub build: String,
    /// Where other workers fetch this one's blocks.
    pub address: String,
    pub slots: u32,
    /// A quarter of it keeps shuffle blocks off the disk, and the rest is for tasks.
    pub memory: u64,
    pub scratch: PathBuf,
    pub token: Token,
}

pub struct Worker {
    hello: Hello,
    token: Token,
    outputs: Arc<Outputs>,
    services: Services,
    slots: Slots,
}

impl Worker {
    /// Call it on the runtime that is to carry heartbeats and blocks. Tasks get threads of their own.
    pub fn new(config: Config) -> Result<Self> {
        let Config { build, address, slots, memory, scratch, token } = config;
        let outputs = Arc::new(Outputs::default());
        let local = (address.clone(), Arc::clone(&outputs) as Arc<dyn BlockServer>);
        let services = Services {
            scratch: Arc::new(Scratch::new(&scratch, memory / 4)?),
            peers: Arc::new(Peers::new(token.clone(), Some(local))),
            io: tokio::runtime::Handle::current(),
        };
        let hello = Hello { build, address, slots, task_memory: memory - memory / 4, pid: std::process::id() };
        Ok(Self { hello, token, outputs, services, slots: Slots::new(slots)? })
    }

    /// Reaches this worker's blocks without the network.
    pub fn peers(&self) -> Arc<Peers> {
        Arc::clone(&self.services.peers)
    }

    /// Serves blocks on `listener` and works for the first of the coordinators that answers, until `stop`.
    pub async fn join_cluster(
        &self,
        listener: TcpListener,
        coordinators: &[String],
        stop: &CancellationToken,
    ) -> Result<()> {
        let links =
            coordinators.iter().map(|url| Ok((url, ControlLink::to(url, &self.token)?))).collect::<Result<Vec<_>>>()?;
        let mut turns = links.into_iter().cycle();
        let attach = move |messages: Messages| {
            let turn = turns.next();
            async move {
                let (url, mut link) = required(turn, "coordinator")?;
                let place = format!("the coordinator at {url}");
                let failed = move |status: tonic::Status| match status.code() {
                    tonic::Code::Unauthenticated => Error::invalid(status.message()).at(&place),
                    _ => Error::transient(describe(&status)).at(&place),
                };
                Ok(link.attach(messages).await.map_err(&failed)?.into_inner().map_err(failed).boxed())
            }
        };
        tokio::select! {
            served = serve_flight(listener, Arc::clone(&self.outputs), &self.token) => served,
            worked = self.work(attach, stop) => worked,
        }
    }

    /// Works for the coordinator that `attach` reaches, until `stop` or until that coordinator refuses this worker.
    pub async fn work<F>(&self, mut attach: impl FnMut(Messages) -> F, stop: &CancellationToken) -> Result<()>
    where
        F: Future<Output = Result<Commands>>,
    {
        let mut last_warning = String::new();
        let result = loop {
            let (sender, receiver) = mpsc::unbounded_channel();
            let mut session = Session { worker: self, sender, tasks: JoinSet::new(), jobs: HashMap::new() };
            session.send(worker_message::Kind::Hello(self.hello.clone()));
            let ended = match stop.run_until_cancelled(attach(UnboundedReceiverStream::new(receiver).boxed())).await {
                Some(Ok(commands)) => session.run(commands, stop).await,
                Some(Err(error)) => Err(error),
                None => Ok(()),
            };
            match ended {
                Err(error) if error.kind == ErrorKind::Transient => {
                    if last_warning != error.message {
                        tracing::warn!("{error}; trying again");
                        last_warning = error.message;
                    }
                    stop.run_until_cancelled(session.abandon()).await;
                }
                other => break other,
            }
        };
        self.services.scratch.remove();
        result
    }
}

/// One incarnation of the worker. What it ran and holds is void once its link ends.
struct Session<'a> {
    worker: &'a Worker,
    sender: mpsc::UnboundedSender<WorkerMessage>,
    tasks: JoinSet<(AttemptId, CancellationToken, Result<Finished>)>,
    jobs: HashMap<JobId, CancellationToken>,
}

impl Session<'_> {
    async fn run(&mut self, mut commands: Commands, stop: &CancellationToken) -> Result<()> {
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                command = commands.next() => {
                    self.obey(command.unwrap_or_else(|| Err(Error::transient("the coordinator closed the connection")))?)?;
                }
                Some(ended) = self.tasks.join_next() => {
                    let (attempt, cancel, outcome) = ended.map_err(Error::internal)?;
                    self.report(attempt, if cancel.is_cancelled() { Err(Error::cancelled()) } else { outcome });
                }
                _ = heartbeats.tick() => self.send(worker_message::Kind::Heartbeat(Empty {})),
                () = stop.cancelled() => break,
            }
        }
        self.jobs.values().for_each(CancellationToken::cancel);
        self.send(worker_message::Kind::Goodbye(Empty {}));
        let _ = tokio::time::timeout(GOODBYE_WAIT, commands.try_for_each(|_| async { Ok(()) })).await;
        Ok(())
    }

    fn obey(&mut self, command: WorkerCommand) -> Result<()> {
        match required(command.kind, "command")? {
            worker_command::Kind::Welcome(id) => tracing::info!("joined as worker {}", WorkerId(id)),
            worker_command::Kind::Refusal(failure) => return Err(failure.into()),
            worker_command::Kind::Run(spec) => self.start(spec)?,
            worker_command::Kind::Close(job) => {
                self.jobs.remove(&JobId(job.job)).inspect(CancellationToken::cancel);
                self.worker.outputs.retain(|attempt| attempt.task.job.0 != job.job);
            }
        }
        Ok(())
    }

    fn start(&mut self, spec: TaskSpec) -> Result<()> {
        let attempt = AttemptId::from(required(spec.attempt, "attempt")?);
        let cancel = self.jobs.entry(attempt.task.job).or_default().clone();
        let (services, stop) = (self.worker.services.clone(), cancel.clone());
        let running = self.worker.slots.run(move || task::run(attempt, spec, services, &stop));
        self.tasks.spawn(async move { (attempt, cancel, running.await) });
        Ok(())
    }

    fn report(&self, attempt: AttemptId, outcome: Result<Finished>) {
        let outcome = match outcome {
            Ok(Finished { output, blocks }) => {
                blocks.into_iter().for_each(|blocks| self.worker.outputs.insert(attempt, blocks));
                task_report::Outcome::Output(output)
            }
            Err(error) => task_report::Outcome::Failure(error.into()),
        };
        self.send(worker_message::Kind::Report(TaskReport { attempt: Some(attempt.into()), outcome: Some(outcome) }));
    }

    /// If the link is gone, its commands end too, and that is where the loss is handled.
    fn send(&self, kind: worker_message::Kind) {
        let _ = self.sender.send(WorkerMessage { kind: Some(kind) });
    }

    /// Waits for the tasks to stop, so that the next incarnation has all of its slots and memory.
    async fn abandon(self) {
        let Self { worker, sender, mut tasks, jobs } = self;
        drop(sender);
        jobs.values().for_each(CancellationToken::cancel);
        while tasks.join_next().await.is_some() {}
        worker.outputs.retain(|_| false);
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}
