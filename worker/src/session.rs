//! A worker's life: it attaches to the leader, does what it is told, and attaches anew when the
//! link breaks.

use std::ops::ControlFlow;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message as _;
use redeal_common::{Error, ErrorKind, Result, WorkerId};
use redeal_proto::worker_command::Kind as Command;
use redeal_proto::worker_message::Kind as Message;
use redeal_proto::{
    Empty, Heartbeat, Hello, LEADERLESS_WAIT, Locations, Waiting, WorkerCommand, WorkerMessage,
    required,
};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::attempts::Attempts;
use crate::resources::Resources;

const HEARTBEAT: Duration = Duration::from_millis(500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// How long a stopping worker waits for the coordinator to hang up, which shows that its goodbye
/// arrived.
const GOODBYE_WAIT: Duration = Duration::from_secs(2);

type Commands = BoxStream<'static, Result<WorkerCommand>>;

/// Opens a link to a leader that has been found.
pub type Attach = Box<dyn FnOnce(UnboundedReceiverStream<WorkerMessage>) -> Commands + Send>;

pub(crate) struct Session<'a> {
    worker: &'a Resources,
    attempts: Attempts<'a>,
    stop: Stop<'a>,
    /// Whether a later leader would want the attempts.
    durable: bool,
    draining: bool,
    /// When the attempts are given up, unless a leader has welcomed the worker by then.
    keep_until: Option<Instant>,
    last_warning: String,
}

struct Stop<'a> {
    signal: &'a CancellationToken,
    deadline: Option<Instant>,
}

#[derive(PartialEq)]
enum Drain {
    /// The signal has come, and the worker has time to finish its work.
    Started,
    TimeIsUp,
}

impl Stop<'_> {
    /// Waits for the signal to stop or, after that, for the end of the time to drain.
    async fn next(&mut self, timeout: Duration) -> Drain {
        if let Some(deadline) = self.deadline {
            tokio::time::sleep_until(deadline).await;
            return Drain::TimeIsUp;
        }
        self.signal.cancelled().await;
        self.deadline = Some(Instant::now() + timeout);
        if timeout.is_zero() {
            Drain::TimeIsUp
        } else {
            Drain::Started
        }
    }
}

impl<'a> Session<'a> {
    pub fn new(worker: &'a Resources, signal: &'a CancellationToken) -> Self {
        Self {
            worker,
            attempts: Attempts::new(worker),
            stop: Stop {
                signal,
                deadline: None,
            },
            durable: false,
            draining: false,
            keep_until: None,
            last_warning: String::new(),
        }
    }

    pub async fn run<F: Future<Output = Result<Attach>>>(
        mut self,
        mut find: impl FnMut() -> F,
    ) -> Result<()> {
        let mut pause = Duration::ZERO;
        let ended = loop {
            let search = async {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                find().await
            };
            let ended = tokio::select! {
                found = search => match found {
                    Ok(attach) => self.serve(attach).await,
                    Err(error) => Err(error),
                },
                drain = self.stop.next(self.worker.drain_timeout) => {
                    self.draining = true;
                    if drain == Drain::Started && !self.attempts.is_empty() {
                        continue;
                    }
                    Ok(())
                }
            };
            match ended {
                Err(_) if self.draining && self.attempts.is_empty() => break Ok(()),
                Err(error) if error.kind == ErrorKind::Transient => self.lost_link(error),
                other => break other,
            }
            pause = RECONNECT_PAUSE;
        };
        self.attempts.close(|_| true);
        ended
    }

    fn lost_link(&mut self, cause: Error) {
        if self.last_warning != cause.message {
            tracing::warn!(
                "{cause}; trying again{}",
                cause
                    .hint
                    .as_ref()
                    .map_or(String::new(), |hint| format!(" ({hint})"))
            );
            self.last_warning = cause.message;
        }
        if self.durable {
            self.keep_until
                .get_or_insert(Instant::now() + LEADERLESS_WAIT);
        }
        let is_overdue = self.keep_until.is_some_and(|until| until <= Instant::now());
        if !self.durable || is_overdue {
            self.attempts.close(|_| true);
        }
    }

    /// Serves one link to a leader. It returns `Ok` when the worker is to exit.
    async fn serve(&mut self, attach: Attach) -> Result<()> {
        let (sender, receiver) = mpsc::unbounded_channel();
        // If the link is gone, its commands end too, and that is where the loss is handled.
        let send = |kind| {
            let _ = sender.send(WorkerMessage { kind: Some(kind) });
        };
        self.attempts.outputs.stop_copying();
        let (running, finished) = self.attempts.offer();
        send(Message::Hello(Hello {
            running,
            finished,
            draining: self.draining,
            ..self.worker.hello.clone()
        }));
        for attempt in self.attempts.outputs.stored() {
            send(Message::Stored(attempt.into()));
        }
        // A new link gets all locations anew, so what failed under the last one is no news.
        let directory = &self.worker.services.fetcher.directory;
        directory.take_unreadable();
        let mut waiting = Vec::new();
        let mut commands = attach(UnboundedReceiverStream::new(receiver));
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                command = commands.next() => {
                    let Some(command) = command else {
                        return Err(Error::transient("the coordinator is gone"));
                    };
                    if self.obey(required(command?.kind, "command")?)?.is_break() {
                        return Ok(());
                    }
                }
                Some(message) = self.attempts.next_message() => send(message),
                () = directory.news() => {
                    for unreadable in directory.take_unreadable() {
                        tracing::info!("{}; waiting for another copy", unreadable.cause);
                        send(Message::Unreadable(unreadable));
                    }
                }
                _ = heartbeats.tick() => {
                    let advanced = self.attempts.advanced();
                    send(Message::Heartbeat(Heartbeat { advanced }));
                }
                drain = self.stop.next(self.worker.drain_timeout) => {
                    if drain == Drain::TimeIsUp {
                        break;
                    }
                    tracing::info!("draining for at most {:?}", self.worker.drain_timeout);
                    self.draining = true;
                    send(Message::Draining(Empty {}));
                }
            }
            let attempts = self.attempts.waiting();
            if attempts != waiting {
                waiting.clone_from(&attempts);
                send(Message::Waiting(Waiting { attempts }));
            }
        }
        self.attempts.close(|_| true);
        send(Message::Goodbye(Empty {}));
        let _ =
            tokio::time::timeout(GOODBYE_WAIT, commands.try_for_each(|_| async { Ok(()) })).await;
        Ok(())
    }

    /// Carries out a command, and breaks if the worker is dismissed.
    fn obey(&mut self, command: Command) -> Result<ControlFlow<()>> {
        let fetcher = &self.worker.services.fetcher;
        match command {
            Command::Welcome(welcome) => {
                tracing::info!("joined as worker {}", WorkerId(welcome.worker));
                self.durable = welcome.durable;
                self.keep_until = None;
                self.last_warning = String::new();
            }
            // A leader of another build has no use for what this one made.
            Command::Refusal(failure) => {
                self.durable = false;
                return Err(failure.into());
            }
            Command::Run(spec) => self.attempts.start(spec)?,
            Command::Close(job) => self.attempts.close(|id| id.0 == job.job),
            Command::Abort(aborted) => self.attempts.abort(aborted.into()),
            Command::Locations(encoded) => {
                let locations = Locations::decode(encoded).map_err(Error::internal)?;
                fetcher.directory.update(locations)?;
            }
            Command::Saved(saved) => self.attempts.outputs.shorten_reports(saved.attempts),
            Command::Copy(order) => self.attempts.outputs.copy(order)?,
            Command::PeerLost(address) => fetcher.peers.give_up_on(&address),
            Command::Drain(_) => self.draining = true,
            Command::Dismiss(_) => {
                tracing::info!("drained");
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
