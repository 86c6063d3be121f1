//! Runs the text of one call, on a copy of its client's session if that has opened one.
//!
//! A call's settings last only if its last statement is a `SET`, a `RESET`, a `USE` or a temporary
//! definition. Before any other statement they are for that call alone, which programs rely on.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use redeal_client::{
    EarlierCommits, FollowUpOrdinal, Report, ScriptOptions, Session, SessionOptions, Step,
};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::with_names;
use redeal_sql::{
    Checker, Description, Piece, ResultColumns, Script, SessionState, count_parameters,
};
use tonic::Status;
use tonic::metadata::MetadataMap;

use super::columns::result_schema;
use super::follow::LocalFollower;
use super::results::Rows;
use super::sessions::Caller;
use super::status::status_after;
use crate::blocking::blocking;
use crate::leadership::Leader;

/// An outcome is what a statement gives.
enum Outcome {
    Rows {
        columns: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
    },
    /// The statement has ended without rows of its own.
    Ended(Box<Report>),
}

impl Outcome {
    /// Streams a result, whose `first` batches have been read.
    fn rows(
        first: Vec<RecordBatch>,
        rest: BoxStream<'static, Result<Vec<RecordBatch>>>,
    ) -> Result<Self> {
        let columns = first
            .first()
            .map(|batch| Arc::new(result_schema(batch.schema_ref().fields())))
            .ok_or_else(|| Error::internal("a result has no columns"))?;
        let names = Arc::clone(&columns);
        let batches = stream::iter([Ok(first)])
            .chain(rest)
            .map_ok(|rows| stream::iter(rows).map(Ok))
            .try_flatten()
            .map(move |batch: Result<RecordBatch>| with_names(&batch?, &names))
            .boxed();
        Ok(Self::Rows { columns, batches })
    }

    /// Reads any rows to their end and drops them, and returns the number of rows affected.
    async fn rows_affected(self) -> Result<u64> {
        match self {
            Self::Rows { mut batches, .. } => {
                while batches.try_next().await?.is_some() {}
                Ok(0)
            }
            Self::Ended(report) => Ok(report.rows_affected),
        }
    }
}

pub(super) struct Call {
    leader: Arc<Leader>,
    caller: Caller,
    session: Session,
    /// The client's session as the call found it, or a new one.
    found: Session,
    keeps_settings: bool,
    commits: EarlierCommits,
}

impl Call {
    pub fn new(leader: Arc<Leader>, caller: Caller, headers: &MetadataMap) -> Result<Self> {
        let header = |name| {
            headers
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let seed = header("redeal-seed").map(|seed| seed.parse()).transpose();
        let seed =
            seed.map_err(|_| Error::invalid("the header redeal-seed must be a whole number"))?;
        let job_key = header("redeal-job-key").filter(|key| !key.is_empty());
        let found = caller.session()?.unwrap_or_else(|| {
            Session::new(SessionOptions {
                follow_up_ordinal: FollowUpOrdinal::Next,
                ..SessionOptions::default()
            })
        });
        let mut session = found.clone();
        session.begin_script(ScriptOptions {
            seed,
            job_key,
            ..ScriptOptions::default()
        });
        Ok(Self {
            leader,
            caller,
            session,
            found,
            keeps_settings: false,
            commits: EarlierCommits::default(),
        })
    }

    /// Makes the call's settings last, or fails if its client could not have a session.
    pub fn keep_settings(&mut self) -> Result<()> {
        self.caller.check_keeps_cookies()?;
        self.keeps_settings = true;
        Ok(())
    }

    /// Keeps what a call that has succeeded has changed. One that has changed nothing saves nothing,
    /// so that it cannot undo another that has run meanwhile.
    pub fn save_session(&self) {
        let mut session = self.session.clone();
        session.forget_temporary_tables();
        if !self.keeps_settings {
            session.adopt_settings(&self.found);
        }
        if !session.is_like(&self.found) {
            self.caller.keep(session);
        }
    }

    pub fn settings(&self) -> BTreeMap<&'static str, String> {
        self.session.settings()
    }

    /// Does what `SET name=value` does.
    pub fn assign(&mut self, name: &str, value: &str) -> Result<()> {
        self.session.assign(name, value)?;
        Ok(())
    }

    /// Does what `USE` does.
    pub async fn use_database(&mut self, name: &str) -> Result<()> {
        let statement = format!("USE `{}`", name.replace('`', "``"));
        self.run_piece(&Piece::new(statement)).await?;
        Ok(())
    }

    /// Runs a script, and returns the rows of its last statement. A statement without rows of its
    /// own gives one from its report.
    pub async fn query(mut self, script: &str) -> Result<Rows, Status> {
        self.session.announce([script]);
        let outcome = self.run(script).await;
        if outcome.is_ok() {
            self.save_session();
        }
        let commits = self.commits;
        let failed = move |error| status_after(&commits, error);
        match outcome.map_err(&failed)? {
            Outcome::Rows { columns, batches } => Ok(Rows {
                columns,
                batches: batches.map_err(failed).boxed(),
            }),
            Outcome::Ended(report) => report_row(&report).map(Rows::from).map_err(failed),
        }
    }

    /// Runs the scripts, and returns the number of rows that their last statements affected.
    ///
    /// The protocol's -1 for an unknown number is never given. The JDBC driver takes it to mean
    /// that the statement has rows, and runs the statement again to get them.
    pub async fn update(mut self, scripts: &[String]) -> Result<i64, Status> {
        self.session.announce(scripts.iter().map(String::as_str));
        let mut total = 0_i64;
        for script in scripts {
            let affected = async { self.run(script).await?.rows_affected().await }.await;
            let affected = affected.map_err(|error| status_after(&self.commits, error))?;
            total = total.saturating_add_unsigned(affected);
        }
        self.save_session();
        Ok(total)
    }

    /// Returns once the last statement has ended, or is a query that has begun to give rows.
    async fn run(&mut self, script: &str) -> Result<Outcome> {
        let mut pieces = Script::split(script).pieces;
        let last = pieces
            .pop()
            .ok_or_else(|| Error::invalid("there is no statement"))?;
        let assigns = last.setting().is_some_and(|setting| setting.contains('='));
        if assigns
            || last.reset().is_some()
            || last.database().is_some()
            || SessionState::defines_temporary(&last)
        {
            self.keep_settings()?;
        }
        // Flight SQL has no way to send notices, or the rows of any statement but the last.
        for piece in pieces {
            self.run_statement(piece).await?.rows_affected().await?;
        }
        self.run_statement(last).await
    }

    async fn run_statement(&mut self, piece: Piece) -> Result<Outcome> {
        if SessionState::creates_table(&piece) {
            return Err(unsupported("a temporary table over Flight SQL")
                .with_hint("use a temporary view, or create and drop a table"));
        }
        let mut outcome = Outcome::Ended(Box::default());
        match self.session.interpret(piece)? {
            Step::Applied { .. } => {}
            Step::Show(settings) => {
                outcome = Outcome::rows(vec![settings], stream::empty().boxed())?
            }
            Step::Run(jobs) => {
                for job in jobs {
                    outcome.rows_affected().await?;
                    outcome = self.run_piece(&job).await?;
                }
            }
        }
        Ok(outcome)
    }

    async fn run_piece(&mut self, piece: &Piece) -> Result<Outcome> {
        let mut outcome = self.run_job(piece).await?;
        let mut rows = Vec::new();
        if Session::takes_rows(piece)
            && let Outcome::Rows { batches, .. } = outcome
        {
            rows = batches.try_collect().await?;
            outcome = Outcome::Ended(Box::default());
        }
        self.session.complete(piece, &rows)?;
        Ok(outcome)
    }

    /// Returns the parameters of a script, and the columns of its last statement. Nothing runs, so
    /// each statement is described for the tables as they are now.
    pub async fn describe(mut self, script: &str) -> Result<Description> {
        let mut parameters = Vec::new();
        let mut columns = ResultColumns::None;
        let mut pieces = Script::split(script).pieces.into_iter().peekable();
        while let Some(piece) = pieces.next() {
            let count = count_parameters(&piece.text);
            columns = ResultColumns::None;
            if piece.setting().is_some() && count > 0 {
                parameters.extend(vec![DataType::Utf8; count]);
                continue;
            }
            let piece = match self.session.interpret(piece)? {
                Step::Run(mut jobs) => jobs.remove(0),
                Step::Show(settings) if pieces.peek().is_none() => {
                    columns = ResultColumns::Known(settings.schema().fields().clone());
                    continue;
                }
                Step::Show(_) | Step::Applied { .. } => continue,
            };
            if let Some(database) = piece.database() {
                self.session.use_database(&database)?;
            } else if Session::takes_rows(&piece) && count == 0 {
                self.imagine(&piece).await?;
            } else if count > 0 || pieces.peek().is_none() {
                let statement = self.session.statement_for_planning(&piece)?;
                let request = self.leader.context.request(statement)?;
                let description = blocking(move || redeal_sql::describe(&request)).await?;
                parameters.extend(description.parameters);
                columns = description.columns;
            }
        }
        Ok(Description {
            parameters,
            columns,
        })
    }

    /// Defines a temporary view, function or variable for the statements that are described after
    /// it. A mistake in it is reported when it runs.
    async fn imagine(&mut self, piece: &Piece) -> Result<()> {
        let statement = self.session.statement_for_planning(piece)?;
        let request = self.leader.context.request(statement)?;
        match blocking(move || Checker::default().check(request)).await {
            Ok(rows) => self.session.complete(piece, rows.as_slice()),
            Err(_) => Ok(()),
        }
    }

    async fn run_job(&mut self, piece: &Piece) -> Result<Outcome> {
        let is_query = piece.is_query();
        let mut job = LocalFollower::start(&self.leader, is_query, self.session.statement(piece)?);
        // Any statement but a query ends before the call does, whether its rows are fetched or not.
        let mut answer = Vec::new();
        while let Some(rows) = job.next_rows().await? {
            if is_query {
                let rest = stream::try_unfold(job, async |mut job| {
                    Ok::<_, Error>(job.next_rows().await?.map(|rows| (rows, job)))
                });
                return Outcome::rows(rows, rest.boxed());
            }
            answer.extend(rows);
        }
        let report = std::mem::take(&mut job.report);
        self.commits.add(piece, &report);
        self.session.remember(piece, &report)?;
        if let Some(statement) = self.session.follow_up(&report)? {
            let mut follow_up = LocalFollower::start(&self.leader, false, statement);
            if let Err(error) = follow_up.next_rows().await {
                tracing::warn!(job = %job.id, "its table was not compacted: {error}");
            }
        }
        if answer.is_empty() {
            Ok(Outcome::Ended(Box::new(report)))
        } else {
            Outcome::rows(answer, stream::empty().boxed())
        }
    }
}

fn report_row(report: &Report) -> Result<RecordBatch> {
    let text = |value: Option<&str>| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let number = |value: Option<u64>| {
        let value = value.and_then(|value| i64::try_from(value).ok());
        Arc::new(Int64Array::from(vec![value])) as ArrayRef
    };
    let columns = [
        ("job_id", text(Some(&report.job_id))),
        ("state", text(Some(report.state.name()))),
        ("table", text(report.table.as_deref())),
        ("version", number(report.version)),
        ("rows_written", number(Some(report.rows_written))),
        ("rows_removed", number(Some(report.rows_removed))),
        ("output_digest", text(report.output_digest.as_deref())),
    ];
    let nullable = columns.map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(nullable).map_err(Error::internal)
}
