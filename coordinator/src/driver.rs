//! Takes one statement from its text to its report.

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use futures::StreamExt;
use redeal_common::{Error, ErrorKind, Fault, JobId, Result, StageId};
use redeal_proto::job_event::Kind;
use redeal_proto::{BlockRequest, Finished, JobEvent, JobRef, Statement};
use redeal_scheduler::Event;
use redeal_sql::{Action, JobPlan, Plan, Request, Settings, WritePlan};
use redeal_table::Staging;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::Coordinator;
use crate::cluster::Signal;
use crate::commit::{Provenance, commit};
use crate::coordinator::random_bits;
use crate::report::{Report, State};
use crate::run::Run;

/// How long an ended job waits for a client that has stopped reading.
const LAST_EVENT_WAIT: Duration = Duration::from_secs(3600);

pub(crate) struct Driver<'a> {
    coordinator: &'a Coordinator,
    job: JobId,
    events: mpsc::Sender<JobEvent>,
    cancel: CancellationToken,
    report: Report,
}

type Signals = mpsc::UnboundedReceiver<Signal>;

impl<'a> Driver<'a> {
    pub fn new(
        coordinator: &'a Coordinator,
        job: JobId,
        events: mpsc::Sender<JobEvent>,
        cancel: CancellationToken,
    ) -> Self {
        Self { coordinator, job, events, cancel, report: Report { job_id: job.to_string(), ..Report::default() } }
    }

    pub async fn drive(mut self, statement: Statement) {
        let started = Instant::now();
        self.offer(Kind::Started(JobRef { job: self.job.0 }));
        let failure = self.run(statement).await.err();
        failure.iter().for_each(|error| self.report.fail(error));
        self.report.wall_ms = started.elapsed().as_millis() as u64;
        let report = serde_json::to_string(&self.report).unwrap_or_default();
        tracing::info!(
            "job {} ended: {:?} {}",
            self.job,
            self.report.state,
            self.report.error.as_deref().unwrap_or_default()
        );

        let last = JobEvent { kind: Some(Kind::Finished(Finished { report, failure: failure.map(Into::into) })) };
        tokio::spawn(async move { self.events.send_timeout(last, LAST_EVENT_WAIT).await.is_ok() });
    }

    /// Sends an event that the client can do without if it is slow or gone.
    fn offer(&self, kind: Kind) {
        let _ = self.events.try_send(JobEvent { kind: Some(kind) });
    }

    /// Sends a part of a result, which is of no use without a client.
    async fn deliver(&self, rows: bytes::Bytes) -> Result<()> {
        let sent = self.cancel.run_until_cancelled(self.events.send(JobEvent { kind: Some(Kind::Rows(rows)) })).await;
        sent.and_then(Result::ok).ok_or_else(Error::cancelled)
    }

    async fn run(&mut self, statement: Statement) -> Result<()> {
        // Below 2^53, so that every JSON reader gets it exactly.
        self.report.seed = statement.seed.unwrap_or_else(|| random_bits() >> 11);
        let request = self.request(&statement)?;
        let planning = blocking({
            let request = request.clone();
            move || redeal_sql::plan(&request)
        });
        let (plan, notices) = self.cancel.run_until_cancelled(planning).await.ok_or_else(Error::cancelled)??;
        notices.into_iter().for_each(|notice| self.offer(Kind::Notice(notice)));
        let JobPlan { stages, key, inputs, action } = match plan {
            Plan::Job(job) => *job,
            Plan::Answer(Some(rows)) => return self.deliver(encode(&rows)?).await,
            Plan::Answer(None) => return Ok(()),
        };
        self.report.files_read = inputs.iter().map(|input| input.files_read).sum();
        self.report.files_pruned = inputs.iter().map(|input| input.files_pruned).sum();

        let last_stage = (stages.len() as StageId).checked_sub(1);
        let run = Run::new(stages, key, request.settings.clone());
        match action {
            Action::Query(columns) => self.query(statement.sql, run, columns, last_stage.unwrap_or(0)).await,
            Action::Write(write) => {
                let provenance = Provenance {
                    job: self.job,
                    statement: statement.sql,
                    request,
                    inputs,
                    build: self.coordinator.config.build.clone(),
                };
                self.write(*write, run, provenance, last_stage).await
            }
        }
    }

    fn request(&self, statement: &Statement) -> Result<Request> {
        let mut settings = Settings::default();
        for (key, value) in &statement.settings {
            settings.set(key, value)?;
        }
        settings.pin_now();
        // Padding makes the parser's positions those of the script.
        let before = |position: u32, filler: &str| filler.repeat(position.clamp(1, 1 << 20) as usize - 1);
        Ok(Request {
            sql: before(statement.line, "\n") + &before(statement.column, " ") + &statement.sql,
            settings,
            seed: self.report.seed,
            ordinal: statement.ordinal,
            warehouse: self.coordinator.config.warehouse.clone(),
            working_directory: statement.working_directory.clone().into(),
            access: self.coordinator.access.clone(),
        })
    }

    async fn query(&mut self, sql: String, run: Run, columns: SchemaRef, stage: StageId) -> Result<()> {
        let mut signals = self.start(sql, run);
        let answer = async {
            self.wait_until_done(&mut signals).await?;
            self.deliver(encode(&RecordBatch::new_empty(columns))?).await?;
            self.deliver_result(stage, &mut signals).await
        };
        let outcome = tokio::select! {
            outcome = answer => outcome,
            () = self.events.closed() => Err(Error::cancelled()),
        };
        let run = self.close()?;
        outcome.and_then(|()| run.ledger().check_inputs())
    }

    async fn write(
        &mut self,
        write: WritePlan,
        run: Run,
        provenance: Provenance,
        writer: Option<StageId>,
    ) -> Result<()> {
        self.report.table = Some(write.table.clone());
        let staging = Staging::new(&write.target.definition.root, self.job);
        let opening = staging.clone();
        blocking(move || opening.open()).await?;

        let outcome = self.write_staged(write, run, provenance, writer).await;
        // Files go only when it is certain that no version refers to them.
        let keep_files = outcome.as_ref().err().is_none_or(|error| error.kind == ErrorKind::CommitUnknown);
        let _ = blocking(move || {
            if keep_files {
                staging.close()
            } else {
                staging.discard()
            };
            Ok(())
        })
        .await;
        outcome
    }

    async fn write_staged(
        &mut self,
        write: WritePlan,
        run: Run,
        provenance: Provenance,
        writer: Option<StageId>,
    ) -> Result<()> {
        let mut signals = self.start(provenance.statement.clone(), run);
        let outcome = self.wait_until_done(&mut signals).await;
        let run = self.close()?;
        outcome?;

        let ledger = run.ledger();
        if let Some(writer) = writer.filter(|_| Fault::NoLedgerCheck.planted().is_none()) {
            ledger.check_inputs()?;
            ledger.check_write(writer - 1, writer)?;
        }
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        // From here on the job cannot be cancelled.
        let (rows, files) = (run.files.iter().map(|file| file.rows).sum(), run.files.len());
        let committing = tokio::task::spawn_blocking(move || commit(write, run.files, &ledger, &provenance));
        let (version, digest) = committing.await.map_err(|panic| Error::new(ErrorKind::CommitUnknown, panic))??;
        self.report.state = State::Committed;
        (self.report.version, self.report.output_digest) = (Some(version), Some(digest));
        (self.report.rows_written, self.report.files_written) = (rows, files);
        Ok(())
    }

    fn start(&self, sql: String, run: Run) -> Signals {
        let (sender, signals) = mpsc::unbounded_channel();
        self.coordinator.cluster().submit(self.job, sql, run, sender);
        signals
    }

    fn close(&mut self) -> Result<Run> {
        let run =
            self.coordinator.cluster().close(self.job).ok_or_else(|| Error::internal("the job was closed twice"))?;
        run.describe(&mut self.report);
        Ok(run)
    }

    async fn wait_until_done(&self, signals: &mut Signals) -> Result<()> {
        loop {
            match self.cancel.run_until_cancelled(signals.recv()).await.flatten().ok_or_else(Error::cancelled)? {
                Signal::Progressed if signals.is_empty() => {
                    self.offer(Kind::Progress(self.coordinator.cluster().progress(self.job)))
                }
                Signal::Waiting if self.coordinator.config.wait_for_workers => {
                    self.offer(Kind::Notice("waiting for a worker with room for this job's tasks".into()));
                }
                Signal::Progressed | Signal::Waiting => {}
                Signal::Done => return Ok(()),
                Signal::Failed(error) => return Err(error),
            }
        }
    }

    /// Passes on each task's blocks in turn. Output that is lost meanwhile is computed again; as that gives the same
    /// blocks, delivery resumes where it stopped.
    async fn deliver_result(&self, stage: StageId, signals: &mut Signals) -> Result<()> {
        let tasks = self.coordinator.cluster().progress(self.job).stages.last().and_then(|stage| stage.tasks);
        let (mut task, mut delivered) = (0, 0);
        while Some(task) != tasks {
            let outputs = self.coordinator.cluster().outputs(self.job, stage);
            let live = outputs
                .into_iter()
                .find_map(|output| Some((output.attempt.filter(|map| map.task == task)?, output.address)));
            let Some((attempt, address)) = live else {
                self.wait_until_done(signals).await?;
                continue;
            };
            let request = BlockRequest { maps: vec![attempt], first_bucket: 0, end_bucket: 1, part: 0, parts: 1 };
            let mut blocks = self.coordinator.peers.fetch(&address, request).enumerate();
            let unreadable = loop {
                match blocks.next().await {
                    Some((position, Ok(block))) if position == delivered => {
                        self.deliver(block.body).await?;
                        delivered += 1;
                    }
                    Some((_, Ok(_))) => {}
                    Some((_, Err(error))) => break Some(error),
                    None => break None,
                }
            };
            match unreadable {
                Some(error) => {
                    tracing::warn!("job {}: {error}", self.job);
                    self.coordinator.cluster().step(Event::ResultUnreadable { attempt: attempt.into() });
                }
                None => (task, delivered) = (task + 1, 0),
            }
        }
        Ok(())
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

fn encode(rows: &RecordBatch) -> Result<bytes::Bytes> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        writer.into_inner()
    };
    write().map(Into::into).map_err(Error::internal)
}
