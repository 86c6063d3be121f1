//! Runs a session's statements in turn, and stops at the first error. `redeal sql` and the Python
//! package differ only in the [`Output`] that they give it.

use std::time::Duration;

use arrow::array::RecordBatch;
use redeal_client::{
    Client, EarlierCommits, Follower, JobUpdate, Report, Session, StartedJob, Step,
    finished_without_leader,
};
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::{Finished, Statement};
use redeal_sql::{Piece, Script};
use tokio_util::sync::CancellationToken;

use crate::outcome::{conclude, summary};
use crate::place::point_at;
use crate::progress::Bar;

/// How long the end of a session waits for each of its temporary tables to be dropped.
const CLOSING_WAIT: Duration = Duration::from_secs(60);

/// Takes all that a script gives.
pub(crate) trait Output {
    /// Takes a remark that the user should not miss.
    fn notice(&mut self, text: &str);
    /// Takes a line that says where a job runs or what it has done.
    fn news(&mut self, text: &str);
    /// Begins a statement, whose rows are a result of their own if it has any.
    fn begin_result(&mut self);
    /// Takes the next rows of the result. The first batch names the columns.
    fn rows(&mut self, batch: &RecordBatch) -> Result<()>;
    /// Ends a result that is complete.
    fn end_result(&mut self) -> Result<()>;
    /// Takes the end of a job, whatever its outcome.
    fn job_ended(&mut self, finished: &Finished, purpose: Purpose);
}

/// Why a job runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The job does what a statement asks for.
    Statement,
    /// The job compacts a table, or makes or drops one that the script does not name.
    Housekeeping,
}

pub(crate) struct Runner<O> {
    pub client: Client,
    pub session: Session,
    /// Cancelling this token cancels the running job, and ends the script.
    pub stop: CancellationToken,
    pub output: O,
    /// A progress bar is drawn if stderr is a terminal.
    pub shows_progress: bool,
    /// What the running script has committed so far.
    commits: EarlierCommits,
}

impl<O: Output> Runner<O> {
    pub fn new(client: Client, session: Session, stop: CancellationToken, output: O) -> Self {
        Self {
            client,
            session,
            stop,
            output,
            shows_progress: true,
            commits: EarlierCommits::default(),
        }
    }

    pub async fn run_script(&mut self, script: &str) -> Result<()> {
        self.commits = EarlierCommits::default();
        let outcome = self.run_pieces(script).await;
        outcome.map_err(|error| self.commits.explain(error))
    }

    async fn run_pieces(&mut self, script: &str) -> Result<()> {
        for piece in Script::split(script).pieces {
            self.output.begin_result();
            if self.stop.is_cancelled() {
                let place = format!("before the statement in line {}", piece.line);
                return Err(interrupted().at(place));
            }
            match self.session.interpret(piece)? {
                Step::Applied { notice: Some(text) } => self.output.notice(&text),
                Step::Applied { notice: None } => {}
                Step::Show(settings) => {
                    self.output.rows(&settings)?;
                    self.output.end_result()?;
                }
                Step::Run(pieces) => {
                    // Of several jobs, the first copies the statement's source and the last drops
                    // the copy.
                    let last = pieces.len() as u32 - 1;
                    for piece in pieces {
                        let purpose = match piece.part {
                            Some(part) if part == 0 || part == last => Purpose::Housekeeping,
                            _ => Purpose::Statement,
                        };
                        self.run_piece(&piece, purpose).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn run_piece(&mut self, piece: &Piece, purpose: Purpose) -> Result<()> {
        let statement = self.session.statement(piece)?;
        let mut rows = Vec::new();
        let kept = Session::takes_rows(piece).then_some(&mut rows);
        let report = self.run_job(statement, purpose, kept).await;
        let report = report.map_err(|error| point_at(error, piece))?;
        self.commits.add(piece, &report);
        self.session.remember(piece, &report)?;
        // The piece has committed, so only an interruption of its follow-up stops the script.
        match self.run_follow_up(&report).await {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                let warning = format!("warning: the table was not compacted: {error}");
                self.output.notice(&warning);
            }
            outcome => outcome?,
        }
        self.session.complete(piece, &rows)
    }

    /// Runs the pieces that drop temporary tables. The script's outcome is settled by now, so a
    /// failure is only a warning.
    pub async fn drop_tables(&mut self, pieces: Vec<Piece>) {
        self.stop = CancellationToken::new();
        for piece in pieces {
            let dropping = self.run_piece(&piece, Purpose::Housekeeping);
            let dropped = tokio::time::timeout(CLOSING_WAIT, dropping).await;
            if !matches!(dropped, Ok(Ok(()))) {
                let warning = "warning: the session's temporary tables were not dropped";
                return self.output.notice(warning);
            }
        }
    }

    async fn run_follow_up(&mut self, report: &Report) -> Result<()> {
        if let Some(statement) = self.session.follow_up(report)? {
            self.run_job(statement, Purpose::Housekeeping, None).await?;
        }
        Ok(())
    }

    /// Runs one job, and returns its report if it succeeds. Its rows go to the output, unless there
    /// is a place to keep them.
    async fn run_job(
        &mut self,
        statement: Statement,
        purpose: Purpose,
        mut kept: Option<&mut Vec<RecordBatch>>,
    ) -> Result<Report> {
        let mut follower = Follower::of_statement(statement);
        let is_remote = self.client.is_remote();
        let output = &mut self.output;
        output.begin_result();
        let mut bar = Bar::default();
        let watch = |update| {
            if !matches!(update, JobUpdate::Progress(_)) {
                bar.clear();
            }
            match (update, &mut kept) {
                (JobUpdate::Started(job), _) if is_remote => output.news(&announcement(job)),
                (JobUpdate::Progress(progress), _) if self.shows_progress => bar.show(&progress),
                (JobUpdate::Started(_) | JobUpdate::Progress(_), _) => {}
                (JobUpdate::Notice(text), _) => output.notice(&text),
                (JobUpdate::Rows(batch), Some(rows)) => rows.push(batch),
                (JobUpdate::Rows(batch), None) => output.rows(&batch)?,
            }
            Ok(())
        };
        let finished = follower.run(&mut self.client, &self.stop, watch).await;
        let finished =
            finished.unwrap_or_else(|error| finished_without_leader(follower.job(), error));
        bar.clear();

        output.job_ended(&finished, purpose);
        let report = conclude(finished, &self.commits)?;
        if let Some(summary) = summary(&report) {
            output.news(&summary);
        }
        output.end_result()?;
        Ok(report)
    }
}

fn announcement(job: StartedJob) -> String {
    match job.page {
        Some(page) => format!("job {}: {page}", job.id),
        None => format!("job {}", job.id),
    }
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}
