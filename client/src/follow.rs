//! Follows one job to its end, from leader to leader.

use std::collections::BTreeSet;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use futures::TryStreamExt;
use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::job_event::Kind;
use redeal_proto::{Finished, Progress, Statement, Subscription};
use tokio_util::sync::CancellationToken;

use crate::link::Link;
use crate::{Client, random_bits};

const RELINK_PAUSE: Duration = Duration::from_millis(100);

/// An update is what a follower passes to its caller while a job runs.
#[derive(Debug)]
pub enum JobUpdate {
    /// A leader has the job. This comes again if the job gets another id or another page.
    Started(StartedJob),
    /// The job has a remark for the user.
    Notice(String),
    /// The job's tasks have advanced.
    Progress(Progress),
    /// These are the next rows of the result. The first batch names the columns and may be empty.
    Rows(RecordBatch),
}

/// Says where a job can be watched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartedJob {
    /// The job's id.
    pub id: JobId,
    /// The URL of the job's page, if its leader serves pages.
    pub page: Option<String>,
}

/// A follower follows one job to its end. When the leader changes it subscribes again, so that the
/// job runs once and the caller gets each row and each notice once.
pub struct Follower {
    subscription: Subscription,
    /// The notices that the caller has had. Each new leader sends them all again.
    notices: BTreeSet<String>,
    /// What the caller was last told of the job's start.
    started: Option<StartedJob>,
    /// The first error in handing over an update. After it the caller gets no more updates.
    watch_error: Option<Error>,
}

impl Follower {
    /// Makes a follower that starts a job, and takes its result.
    pub fn of_statement(statement: Statement) -> Self {
        Self::new(Subscription {
            job: random_bits(),
            statement: Some(statement),
            first_leader: None,
            rows_seen: Some(0),
        })
    }

    /// Makes a follower that waits for an existing job, and takes none of its rows.
    pub fn of_job(job: JobId) -> Self {
        Self::new(Subscription {
            job: job.0,
            ..Subscription::default()
        })
    }

    fn new(subscription: Subscription) -> Self {
        Self {
            subscription,
            notices: BTreeSet::new(),
            started: None,
            watch_error: None,
        }
    }

    /// Returns the id of the job. It changes if the job attaches to another with the same key.
    pub fn job(&self) -> JobId {
        JobId(self.subscription.job)
    }

    /// Shows notices, progress and rows to `watch`. At `cancel`, or at an error from `watch`, the
    /// job is cancelled; it may have committed all the same, so its last event still decides.
    pub async fn run(
        &mut self,
        client: &mut Client,
        cancel: &CancellationToken,
        mut watch: impl FnMut(JobUpdate) -> Result<()>,
    ) -> Result<Finished> {
        let mut link = match self.subscription.statement {
            Some(_) => cancel
                .run_until_cancelled(client.link())
                .await
                .ok_or_else(Error::cancelled)??,
            None => client.link().await?,
        };
        self.subscription.first_leader = Some(link.role());
        loop {
            match link
                .while_leading(self.listen(&link, cancel, &mut watch))
                .await
            {
                Ok(Finished {
                    attached_to: Some(other),
                    ..
                }) => {
                    self.subscription = Subscription {
                        job: other.job,
                        ..Subscription::default()
                    };
                    let notice = format!(
                        "job {} has the same key and is still running; waiting for it",
                        self.job()
                    );
                    self.show(JobUpdate::Notice(notice), &mut watch);
                }
                Ok(finished) => {
                    let failure = self
                        .watch_error
                        .clone()
                        .map(Into::into)
                        .or(finished.failure);
                    return Ok(Finished {
                        failure,
                        ..finished
                    });
                }
                Err(error) if error.kind == ErrorKind::Transient => {
                    tracing::debug!("lost the leader: {error}");
                    tokio::time::sleep(RELINK_PAUSE).await;
                    link = client.link().await.map_err(|error| self.in_doubt(&error))?;
                }
                Err(error) => return Err(self.in_doubt(&error)),
            }
        }
    }

    fn in_doubt(&self, cause: &Error) -> Error {
        let error = Error::in_doubt(self.job(), cause);
        let first_leader = self.subscription.first_leader.as_ref();
        if !first_leader.is_some_and(|role| role.durable) {
            return error;
        }
        let hint = format!(
            "once the cluster is back, `redeal jobs wait {}` gives the outcome",
            self.job()
        );
        let both = format!("{hint}; {}", error.hint.as_deref().unwrap_or_default());
        error.with_hint(both)
    }

    fn show(&mut self, update: JobUpdate, watch: &mut impl FnMut(JobUpdate) -> Result<()>) {
        if self.watch_error.is_none() {
            self.watch_error = watch(update).err();
        }
    }

    /// Passes on the job's events for as long as one link lasts.
    async fn listen(
        &mut self,
        link: &Link,
        cancel: &CancellationToken,
        watch: &mut impl FnMut(JobUpdate) -> Result<()>,
    ) -> Result<Finished> {
        // Once this returns, the leader knows the job, and so it can be cancelled.
        let mut events = link.follow(self.subscription.clone()).await?;
        let mut cancelled = false;
        loop {
            if !cancelled && (cancel.is_cancelled() || self.watch_error.is_some()) {
                link.cancel(self.job()).await?;
                cancelled = true;
            }
            let event = tokio::select! {
                () = cancel.cancelled(), if !cancelled => continue,
                event = events.try_next() => event?,
            };
            let event = event.ok_or_else(|| Error::transient("it closed the connection"))?;
            match event.kind {
                Some(Kind::Started(_)) => {
                    self.subscription.statement = None;
                    let started = StartedJob {
                        id: self.job(),
                        page: link.page_of(self.job()),
                    };
                    if self.started.replace(started.clone()).as_ref() != Some(&started) {
                        self.show(JobUpdate::Started(started), watch);
                    }
                }
                Some(Kind::Finished(finished)) => return Ok(finished),
                Some(Kind::Delivered(_)) => link.confirm(self.job()).await?,
                Some(Kind::Notice(text)) => {
                    let is_new = self.notices.insert(text.clone());
                    if is_new {
                        self.show(JobUpdate::Notice(text), watch);
                    }
                }
                Some(Kind::Progress(progress)) => self.show(JobUpdate::Progress(progress), watch),
                Some(Kind::Rows(stream)) => {
                    if let Some(seen) = &mut self.subscription.rows_seen {
                        *seen += 1;
                    }
                    if self.watch_error.is_none() {
                        self.watch_error = show_rows(&stream, watch).err();
                    }
                }
                None => {}
            }
        }
    }
}

/// Decodes an Arrow IPC stream, and passes on each of its batches.
fn show_rows(stream: &[u8], watch: &mut impl FnMut(JobUpdate) -> Result<()>) -> Result<()> {
    for batch in StreamReader::try_new(stream, None).map_err(Error::internal)? {
        watch(JobUpdate::Rows(batch.map_err(Error::internal)?))?;
    }
    Ok(())
}
