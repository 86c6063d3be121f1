//! `redeal sql`: runs a script's statements in turn, and stops at the first error.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::ipc::reader::StreamReader;
use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::job_event::Kind;
use redeal_proto::{Finished, Statement};
use redeal_sql::{Piece, Script, Settings, substitute};
use tokio_util::sync::CancellationToken;

use crate::args::{Format, SqlArgs, absolute, working_directory};
use crate::client::Client;
use crate::follow::Follower;
use crate::outcome::conclude;
use crate::output::{Printer, note, notice, print_error};
use crate::progress::Bar;

pub(crate) async fn run(args: SqlArgs, stop: &CancellationToken) -> Result<()> {
    let script = match (args.execute, &args.file) {
        (Some(text), _) => Some(text),
        (_, Some(path)) => {
            Some(std::fs::read_to_string(path).map_err(|error| Error::invalid(error).at(path.display()))?)
        }
        _ if std::io::stdin().is_terminal() => None,
        _ => Some(from_stdin(stop, || std::io::read_to_string(std::io::stdin())).await?),
    };
    let mut settings = Settings::default();
    for (key, value) in &args.set {
        settings.set(key, value.trim())?.into_iter().for_each(notice);
    }
    // Opened first, so that no job runs whose report cannot be kept.
    let open = |path: &std::path::PathBuf| {
        File::options().create(true).append(true).open(path).map_err(|error| Error::invalid(error).at(path.display()))
    };
    let report = args.report.as_ref().map(open).transpose()?;
    let client = match args.coordinator.as_slice() {
        [] => Client::in_process(absolute(&args.warehouse)?, args.resources).await?,
        urls => Client::remote(urls)?,
    };

    let variables = args.hivevar.into_iter().collect();
    let mut session = Session {
        client,
        stop,
        settings,
        variables,
        seed: args.seed,
        job_key: args.job_key,
        format: args.format,
        report,
        ordinal: 0,
        abandoned: false,
    };
    let outcome = match script {
        Some(script) => session.script(&script).await,
        None => session.prompt().await,
    };
    session.client.close().await;
    if session.abandoned { Ok(()) } else { outcome }
}

struct Session<'a> {
    client: Client,
    stop: &'a CancellationToken,
    settings: Settings,
    variables: BTreeMap<String, String>,
    seed: Option<u64>,
    job_key: Option<String>,
    format: Format,
    report: Option<File>,
    /// Jobs so far.
    ordinal: u32,
    /// Nobody reads the last statement's result any more, which is no failure.
    abandoned: bool,
}

impl Session<'_> {
    async fn script(&mut self, script: &str) -> Result<()> {
        for piece in Script::split(script).pieces {
            self.abandoned = false;
            if self.stop.is_cancelled() {
                return Err(interrupted().at(format!("before the statement in line {}", piece.line)));
            }
            let piece = Piece { text: substitute(&piece.text, &self.variables)?, ..piece };
            match piece.setting() {
                Some(setting) => self.set(setting)?,
                None => {
                    let database = piece.database();
                    let follow_up = self.job(piece, self.job_key.clone()).await?;
                    self.follow_up(follow_up).await?;
                    self.ordinal += 1;
                    database.map(|database| self.settings.set("redeal.database", &database)).transpose()?;
                }
            }
        }
        Ok(())
    }

    async fn prompt(&mut self) -> Result<()> {
        let mut typed = String::new();
        loop {
            eprint!("{}", if typed.is_empty() { "redeal> " } else { "   ...> " });
            let line = from_stdin(self.stop, || std::io::stdin().lines().next().transpose()).await?;
            let Some(line) = line else { return self.script(&typed).await };
            typed = typed + &line + "\n";
            if !Script::split(&typed).open_ended {
                match self.script(&std::mem::take(&mut typed)).await {
                    Err(error) if error.kind != ErrorKind::Cancelled => print_error(&error),
                    outcome => outcome?,
                }
            }
        }
    }

    /// Takes what follows `SET`. Without a value it shows the settings.
    fn set(&mut self, setting: &str) -> Result<()> {
        let Some((key, value)) = setting.split_once('=') else {
            let values = self
                .settings
                .values()
                .into_iter()
                .filter(|(key, _)| setting.is_empty() || key.eq_ignore_ascii_case(setting));
            let (keys, values): (Vec<_>, Vec<_>) = values.unzip();
            let columns: [(_, ArrayRef); 2] =
                [("key", Arc::new(StringArray::from(keys))), ("value", Arc::new(StringArray::from(values)))];
            let mut printer = Printer::new(self.format);
            return printer
                .print(&RecordBatch::try_from_iter(columns).map_err(Error::internal)?)
                .and_then(|()| printer.finish());
        };
        let (key, value) = (key.trim(), value.trim());
        match key.strip_prefix("hivevar:") {
            Some(name) => drop(self.variables.insert(name.to_owned(), value.to_owned())),
            None => self.settings.set(key, value.trim_matches(['\'', '"']))?.into_iter().for_each(notice),
        }
        Ok(())
    }

    /// The statement before it has committed, so only an interruption stops the script.
    async fn follow_up(&mut self, statement: Option<String>) -> Result<()> {
        let Some(text) = statement else { return Ok(()) };
        match self.job(Piece { text, line: 1, column: 1 }, None).await {
            Err(error) if error.kind != ErrorKind::Cancelled => {
                note(format_args!("warning: the table was not compacted: {error}"))
            }
            outcome => drop(outcome?),
        }
        Ok(())
    }

    /// Returns the statement that the job's table wants run next.
    async fn job(&mut self, piece: Piece, job_key: Option<String>) -> Result<Option<String>> {
        let statement = Statement {
            sql: piece.text,
            line: piece.line,
            column: piece.column,
            ordinal: self.ordinal,
            seed: self.seed,
            job_key,
            settings: self.settings.values().into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            working_directory: working_directory()?.to_string_lossy().into_owned(),
        };

        let (mut bar, mut printer) = (Bar::default(), Printer::new(self.format));
        let watch = |event| {
            if let Kind::Progress(progress) = &event {
                bar.show(progress);
                return Ok(());
            }
            bar.clear();
            match event {
                Kind::Notice(text) => notice(text),
                Kind::Rows(stream) => {
                    for batch in StreamReader::try_new(stream.as_ref(), None).map_err(Error::internal)? {
                        printer.print(&batch.map_err(Error::internal)?)?;
                    }
                }
                _ => {}
            }
            Ok(())
        };
        let mut follower = Follower::of_statement(statement);
        let finished = follower.run(&mut self.client, self.stop, watch).await;
        drop(bar);
        let finished = finished.unwrap_or_else(|error| without_leader(follower.job(), error));
        self.append_report(&finished);
        let report: serde_json::Value = serde_json::from_str(&finished.report).unwrap_or_default();
        let outcome = conclude(finished).and_then(|()| printer.finish());
        self.abandoned = printer.abandoned;
        outcome.map(|()| report["follow_up"].as_str().map(str::to_owned))
    }

    fn append_report(&mut self, Finished { report, .. }: &Finished) {
        if let Some(Err(error)) = self.report.as_mut().map(|file| file.write_all(format!("{report}\n").as_bytes())) {
            // The exit status must say what became of the job, so this does not change it.
            note(format_args!("warning: cannot write the report: {error}"));
        }
    }
}

/// Stands in for the last event of a job that no leader has told the end of.
fn without_leader(job: JobId, error: Error) -> Finished {
    let state = match error.kind {
        ErrorKind::CommitUnknown => "unknown",
        ErrorKind::Cancelled => "cancelled",
        _ => "failed",
    };
    let report = serde_json::json!({"job_id": job.to_string(), "state": state, "error": error.message});
    Finished { report: report.to_string(), failure: Some(error.into()), attached_to: None }
}

fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "interrupted")
}

async fn from_stdin<T: Send + 'static>(stop: &CancellationToken, read: fn() -> std::io::Result<T>) -> Result<T> {
    let read = stop.run_until_cancelled(tokio::task::spawn_blocking(read)).await.ok_or_else(interrupted)?;
    read.map_err(Error::internal)?.map_err(|error| Error::invalid(error).at("stdin"))
}
