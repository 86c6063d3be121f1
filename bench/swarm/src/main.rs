//! Simulated workers, for `bench/run control`. Each has a real link to the leader, and answers a task
//! at once with the report that a real worker would send. No row is read and no file is written.
//!
//! Usage: `redeal-swarm URL[,URL] BUILD WORKERS SLOTS`

mod reports;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use redeal_common::{AttemptId, Error, Result};
use redeal_proto::worker_command::Kind as Command;
use redeal_proto::worker_message::Kind as Message;
use redeal_proto::{
    Coordinators, Heartbeat, Hello, Search, Security, TaskOutput, TaskReport, WorkerMessage,
    required, task_report,
};
use tokio_stream::wrappers::UnboundedReceiverStream;

const HEARTBEAT: Duration = Duration::from_millis(500);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

struct Worker {
    hello: Hello,
    coordinators: Coordinators,
    finished: BTreeMap<AttemptId, TaskOutput>,
}

fn report(attempt: AttemptId, output: &TaskOutput) -> TaskReport {
    TaskReport {
        attempt: Some(attempt.into()),
        outcome: Some(task_report::Outcome::Output(output.clone())),
    }
}

impl Worker {
    async fn run(mut self) {
        loop {
            // Every failure is that of a link, and the next leader is found by trying again.
            let _ = self.serve().await;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn serve(&mut self) -> Result<()> {
        let Search::Found(mut leader) = self.coordinators.search().await? else {
            return Ok(());
        };
        let (sender, messages) = tokio::sync::mpsc::unbounded_channel();
        let send = |kind| _ = sender.send(WorkerMessage { kind: Some(kind) });
        let finished = self.finished.iter();
        send(Message::Hello(Hello {
            finished: finished.map(|(id, output)| report(*id, output)).collect(),
            ..self.hello.clone()
        }));
        let link = leader.link.attach(UnboundedReceiverStream::new(messages));
        let mut commands = link.await.map_err(Error::transient)?.into_inner();
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        loop {
            tokio::select! {
                _ = heartbeats.tick() => send(Message::Heartbeat(Heartbeat::default())),
                command = commands.next() => {
                    let command = required(command, "end")?.map_err(Error::transient)?;
                    if let Some(report) = self.obey(required(command.kind, "command")?)? {
                        send(Message::Report(report));
                    }
                }
            }
        }
    }

    fn obey(&mut self, command: Command) -> Result<Option<TaskReport>> {
        match command {
            Command::Run(spec) => {
                let attempt = AttemptId::from(required(spec.attempt, "attempt")?);
                let output = reports::output_of(attempt.task, &spec)?;
                let report = report(attempt, &output);
                self.finished.insert(attempt, output);
                return Ok(Some(report));
            }
            Command::Saved(saved) => {
                for attempt in saved.attempts {
                    if let Some(output) = self.finished.get_mut(&attempt.into()) {
                        *output = TaskOutput {
                            digest: output.digest.clone(),
                            ..TaskOutput::default()
                        };
                    }
                }
            }
            Command::Abort(attempt) => _ = self.finished.remove(&attempt.into()),
            Command::Close(_) => self.finished.clear(),
            _ => {}
        }
        Ok(None)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [urls, build, workers, slots] = &arguments[..] else {
        return Err("usage: redeal-swarm URL[,URL] BUILD WORKERS SLOTS".into());
    };
    let urls: Vec<_> = urls.split(',').map(str::to_owned).collect();
    for number in 0..workers.parse()? {
        let worker = Worker {
            hello: Hello {
                build: build.clone(),
                // Nothing connects to these addresses, since no block is ever fetched.
                address: format!("http://127.0.0.1:1/{number}"),
                slots: slots.parse()?,
                task_memory: u64::MAX,
                pid: number,
                ..Hello::default()
            },
            coordinators: Coordinators::new(&urls, Security::default())?,
            finished: BTreeMap::new(),
        };
        tokio::spawn(worker.run());
    }
    std::future::pending().await
}
