//! The attempts that a worker runs. They outlive a link, so that the next leader can take them over.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use redeal_common::{AttemptId, Error, JobId, Result, TaskId};
use redeal_proto::worker_message::Kind as Message;
use redeal_proto::{Attempt, TaskReport, TaskSpec, required, task_report};
use redeal_storage::ShuffleStore;
use tokio::task::JoinSet;

use crate::outputs::Outputs;
use crate::resources::Resources;
use crate::runner;
use crate::task::{Finished, TaskHandle};

pub(crate) struct Attempts<'a> {
    worker: &'a Resources,
    tasks: JoinSet<(AttemptId, Result<Finished>)>,
    running: HashMap<AttemptId, Running>,
    pub outputs: Outputs<'a>,
}

struct Running {
    handle: Arc<TaskHandle>,
    /// The store that is to get the attempt's output.
    store: Option<ShuffleStore>,
}

impl<'a> Attempts<'a> {
    pub fn new(worker: &'a Resources) -> Self {
        Self {
            worker,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            outputs: Outputs::new(worker),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.outputs.is_empty()
    }

    pub fn start(&mut self, spec: TaskSpec) -> Result<()> {
        let attempt = AttemptId::from(required(spec.attempt, "attempt")?);
        let services = self.worker.services.clone();
        let handle = Arc::<TaskHandle>::default();
        let TaskId {
            job,
            stage,
            index: task,
        } = attempt.task;
        tracing::debug!(%job, stage, task, attempt = attempt.number, "task started");
        let running = Running {
            handle: Arc::clone(&handle),
            store: ShuffleStore::from_text(&spec.shuffle_store)?,
        };
        self.running.insert(attempt, running);
        let running = self
            .worker
            .slots
            .run(move || runner::run(attempt, spec, services, &handle));
        self.tasks.spawn(async move { (attempt, running.await) });
        Ok(())
    }

    /// Stops an attempt and drops its output. If it runs, it is still reported when it ends.
    pub fn abort(&mut self, attempt: AttemptId) {
        if let Some(running) = self.running.get(&attempt) {
            running.handle.cancel.cancel();
        }
        self.outputs.remove(attempt);
    }

    /// Does the same for all attempts of the jobs that are chosen, and forgets those jobs.
    pub fn close(&mut self, is_chosen: impl Fn(JobId) -> bool) {
        for (attempt, running) in &self.running {
            if is_chosen(attempt.task.job) {
                running.handle.cancel.cancel();
            }
        }
        self.outputs
            .remove_all(|attempt| is_chosen(attempt.task.job));
        self.worker.services.fetcher.directory.close(is_chosen);
    }

    /// Waits for an attempt or a transfer to end, or returns `None` at once if there is none.
    pub async fn next_message(&mut self) -> Option<Message> {
        tokio::select! {
            Some(Ok((attempt, outcome))) = self.tasks.join_next() => {
                Some(Message::Report(self.settle(attempt, outcome)))
            }
            Some(message) = self.outputs.next_message() => Some(message),
            else => None,
        }
    }

    fn settle(&mut self, attempt: AttemptId, outcome: Result<Finished>) -> TaskReport {
        let running = self.running.remove(&attempt);
        let running = running.filter(|running| !running.handle.cancel.is_cancelled());
        let wanted = running.is_some();
        let report = |outcome| TaskReport {
            attempt: Some(attempt.into()),
            outcome: Some(outcome),
        };
        let TaskId {
            job,
            stage,
            index: task,
        } = attempt.task;
        match &outcome {
            Err(error) if wanted => {
                tracing::info!(%job, stage, task, attempt = attempt.number, "task failed: {error}")
            }
            _ => tracing::debug!(%job, stage, task, attempt = attempt.number, wanted, "task ended"),
        }
        let Some(Running { store, .. }) = running else {
            return report(task_report::Outcome::Failure(Error::cancelled().into()));
        };
        match outcome {
            Ok(Finished { output, blocks }) => {
                self.outputs.keep(attempt, output.clone(), blocks, store);
                report(task_report::Outcome::Output(output))
            }
            Err(error) => report(task_report::Outcome::Failure(error.into())),
        }
    }

    /// Returns what runs and what has finished, for a new link. An attempt that failed while there
    /// was no link is left out.
    pub fn offer(&mut self) -> (Vec<Attempt>, Vec<TaskReport>) {
        while let Some(Ok((attempt, outcome))) = self.tasks.try_join_next() {
            self.settle(attempt, outcome);
        }
        let running = self.running.keys().map(|attempt| (*attempt).into());
        (running.collect(), self.outputs.reports())
    }

    fn running_where(&self, is_chosen: impl Fn(&TaskHandle) -> bool) -> Vec<Attempt> {
        let running = self.running.iter();
        let chosen = running.filter(|(_, running)| is_chosen(&running.handle));
        let mut chosen: Vec<_> = chosen.map(|(attempt, _)| *attempt).collect();
        chosen.sort_unstable();
        chosen.into_iter().map(Attempt::from).collect()
    }

    /// Returns the attempts that got further since the last call. One that waits for the shuffle
    /// store counts, since a slow store must not fail it.
    pub fn advanced(&self) -> Vec<Attempt> {
        self.running_where(|handle| {
            handle.advanced.swap(false, Ordering::Relaxed) || handle.fetches.is_reading_store()
        })
    }

    /// Returns the attempts that wait for a lost input.
    pub fn waiting(&self) -> Vec<Attempt> {
        self.running_where(|handle| handle.fetches.is_waiting())
    }
}
