//! `redeal sql`: runs a script's statements in turn, and stops at the first error.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use arrow::array::RecordBatch;
use redeal_client::{
    Client, EarlierCommits, Follower, Report, Session, Step, finished_without_leader,
};
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::{Finished, Statement};
use redeal_sql::{Piece, Script};
use tokio_util::sync::CancellationToken;

use crate::args::{Format, SqlArgs, TlsArgs};
use crate::connect;
use crate::outcome::conclude;
use crate::output::{Printer, note, notice, print_error};
use crate::place::point_at;
use crate::progress::watcher;
use crate::prompt::Prompt;
use crate::signals::Signals;

/// How long the end of a session waits for each of its temporary tables to be dropped.
const CLOSING_WAIT: Duration = Duration::from_secs(60);

pub(crate) async fn run(args: SqlArgs, tls: &TlsArgs, signals: &Signals) -> Result<()> {
    let stop = signals.stop.clone();
    let script = match (args.execute, &args.file) {
        (Some(text), _) => Some(text),
        (_, Some(path)) => Some(
            std::fs::read_to_string(path)
                .map_err(|error| Error::invalid(error).at(path.display()))?,
        ),
        _ if std::io::stdin().is_terminal() => None,
        _ => Some(from_stdin(&stop, || std::io::read_to_string(std::io::stdin())).await?),
    };
    let session = args.session.start(args.seed, args.job_key, notice)?;
    // The file is opened first, so that no job runs whose report cannot be kept.
    let open = |path: &std::path::PathBuf| {
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|error| Error::invalid(error).at(path.display()))
    };
    let report_file = args.report.as_ref().map(open).transpose()?;
    let mut shell = Shell {
        client: connect::to_engine(args.engine, tls).await?,
        session,
        stop,
        format: args.format,
        report_file,
        abandoned: false,
        commits: EarlierCommits::default(),
    };
    let outcome = match script {
        Some(script) => shell.run_script(&script).await,
        None => shell.run_prompt(signals).await,
    };
    let abandoned = shell.abandoned;
    shell.drop_temporary_tables(outcome.is_err()).await;
    shell.client.close().await;
    if abandoned { Ok(()) } else { outcome }
}

/// A shell runs a session's statements, and prints what they give.
struct Shell {
    client: Client,
    session: Session,
    stop: CancellationToken,
    format: Format,
    report_file: Option<File>,
    /// Nobody reads the last statement's result any more, which is no failure.
    abandoned: bool,
    /// What the script, or the latest entry at the prompt, has committed so far.
    commits: EarlierCommits,
}

impl Shell {
    async fn run_script(&mut self, script: &str) -> Result<()> {
        self.commits = EarlierCommits::default();
        let outcome = self.run_pieces(script).await;
        outcome.map_err(|error| self.commits.explain(error))
    }

    async fn run_pieces(&mut self, script: &str) -> Result<()> {
        for piece in Script::split(script).pieces {
            self.abandoned = false;
            if self.stop.is_cancelled() {
                return Err(
                    interrupted().at(format!("before the statement in line {}", piece.line))
                );
            }
            match self.session.interpret(piece)? {
                Step::Applied { notice: Some(text) } => notice(text),
                Step::Applied { notice: None } => {}
                Step::Show(settings) => {
                    let mut printer = Printer::new(self.format);
                    printer.print(&settings)?;
                    printer.finish()?;
                }
                Step::Run(pieces) => {
                    for piece in pieces {
                        self.run_piece(&piece).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn run_prompt(&mut self, signals: &Signals) -> Result<()> {
        let mut prompt = Prompt::new()?;
        loop {
            // The prompt moves to the thread that blocks on the terminal, and comes back.
            let read = move || {
                let typed = prompt.read();
                Ok((prompt, typed))
            };
            let (returned, typed) = from_stdin(&signals.stop, read).await?;
            prompt = returned;
            let Some(typed) = typed? else { return Ok(()) };
            self.stop = signals.narrow();
            match self.run_script(&typed).await {
                Err(error) if !signals.stop.is_cancelled() => print_error(&error),
                outcome => outcome?,
            }
        }
    }

    async fn run_piece(&mut self, piece: &Piece) -> Result<()> {
        let statement = self.session.statement(piece)?;
        let mut rows = Vec::new();
        let report = self
            .run_job(statement, Session::takes_rows(piece).then_some(&mut rows))
            .await
            .map_err(|error| point_at(error, piece))?;
        self.commits.add(piece, &report);
        // The piece has committed, so only an interruption of its follow-up stops the script.
        match self.run_follow_up(&report).await {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                note(format_args!(
                    "warning: the table was not compacted: {error}"
                ));
            }
            outcome => outcome?,
        }
        self.session.complete(piece, &rows)
    }

    /// The script's outcome is settled by now, so a failure is only a warning.
    async fn drop_temporary_tables(&mut self, has_failed: bool) {
        self.stop = CancellationToken::new();
        for piece in self.session.closing_pieces(has_failed) {
            let dropped = tokio::time::timeout(CLOSING_WAIT, self.run_piece(&piece)).await;
            if !matches!(dropped, Ok(Ok(()))) {
                return note("warning: the session's temporary tables were not dropped");
            }
        }
    }

    async fn run_follow_up(&mut self, report: &Report) -> Result<()> {
        if let Some(statement) = self.session.follow_up(report)? {
            self.run_job(statement, None).await?;
        }
        Ok(())
    }

    /// Runs one job, prints its rows or its summary, and returns its report if it succeeds. The
    /// rows are not printed if there is a place to keep them.
    async fn run_job(
        &mut self,
        statement: Statement,
        mut kept: Option<&mut Vec<RecordBatch>>,
    ) -> Result<Report> {
        let mut follower = Follower::of_statement(statement);
        let mut printer = Printer::new(self.format);
        let watch = watcher(|batch| match &mut kept {
            Some(rows) => {
                rows.push(batch);
                Ok(())
            }
            None => printer.print(&batch),
        });
        let finished = follower
            .run(&mut self.client, &self.stop, watch)
            .await
            .unwrap_or_else(|error| finished_without_leader(follower.job(), error));
        self.append_report(&finished);
        let outcome = conclude(finished, &self.commits).and_then(|report| {
            printer.finish()?;
            Ok(report)
        });
        self.abandoned = printer.abandoned;
        outcome
    }

    /// Copies the report's text, so that the fields of a newer coordinator are kept.
    fn append_report(&mut self, finished: &Finished) {
        if let Some(file) = &mut self.report_file
            && let Err(error) = file.write_all(format!("{}\n", finished.report).as_bytes())
        {
            // The exit status must say what became of the job, so this does not change it.
            note(format_args!("warning: cannot write the report: {error}"));
        }
    }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}

async fn from_stdin<T: Send + 'static>(
    stop: &CancellationToken,
    read: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T> {
    let read = stop
        .run_until_cancelled(tokio::task::spawn_blocking(read))
        .await
        .ok_or_else(interrupted)?;
    read.map_err(Error::internal)?
        .map_err(|error| Error::invalid(error).at("stdin"))
}
