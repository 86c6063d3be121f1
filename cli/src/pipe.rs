//! `redeal pipe`: runs one session for the Python package, which starts this process.
//!
//! Each [`Request`] is a line of JSON on stdin, and each [`Event`] is one on stdout. The first request
//! is `open`. Every request but `cancel` is answered by some events, of which the last is `done`.
//! Both sides ship in one wheel, so the protocol may change freely.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use clap::Parser;
use redeal_client::ScriptOptions;
use redeal_common::{Error, Result};
use redeal_formats::with_names;
use redeal_proto::Finished;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::args::{Cli, Command};
use crate::connect;
use crate::outcome::exit_status;
use crate::runner::{Output, Purpose, Runner};

type Requests = mpsc::UnboundedReceiver<Result<Request>>;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Starts the session with these flags of `redeal sql`.
    Open {
        flags: Vec<String>,
        progress: bool,
    },
    Run(Call),
    /// Cancels the call with this number. It may come before that call's `run`, or after its end.
    Cancel {
        number: u64,
    },
    Close {},
}

#[derive(Deserialize)]
struct Call {
    number: u64,
    script: String,
    variables: BTreeMap<String, String>,
    job_key: Option<String>,
    seed: Option<u64>,
    working_directory: PathBuf,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event<'a> {
    Notice {
        text: &'a str,
    },
    News {
        text: &'a str,
    },
    /// So many bytes follow this line, and are a whole Arrow IPC stream.
    Rows {
        bytes: usize,
        starts_result: bool,
    },
    Report {
        text: &'a str,
    },
    Done {
        failure: Option<Failure<'a>>,
    },
}

#[derive(Serialize)]
struct Failure<'a> {
    exit_status: u8,
    message: &'a str,
    hint: Option<&'a str>,
}

/// A write fails only if Python has gone, which the end of stdin tells as well.
fn send(event: &Event, body: &[u8]) {
    let mut stdout = io::stdout().lock();
    let mut write = || {
        serde_json::to_writer(&mut stdout, event)?;
        stdout.write_all(b"\n")?;
        stdout.write_all(body)?;
        stdout.flush()
    };
    let _ = write();
}

fn send_notice(text: &str) {
    send(&Event::Notice { text }, &[]);
}

fn send_done(error: Option<&Error>) {
    let failure = error.map(|error| Failure {
        exit_status: exit_status(error),
        message: &error.message,
        hint: error.hint.as_deref(),
    });
    send(&Event::Done { failure }, &[]);
}

/// Reads requests on a thread of its own, until Python has gone.
fn read_requests() -> Requests {
    let (sender, requests) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = sender.send(serde_json::from_str(&line).map_err(Error::invalid));
        }
    });
    requests
}

pub(crate) async fn run(stop: &CancellationToken) -> Result<()> {
    let mut requests = read_requests();
    let Some(Ok(Request::Open { flags, progress })) = requests.recv().await else {
        return Err(Error::invalid(
            "this command is only for the Python package",
        ));
    };
    let opened = open(flags).await;
    send_done(opened.as_ref().err());
    let Ok(mut runner) = opened else {
        return Ok(());
    };
    runner.shows_progress = progress;

    // The calls that were cancelled before they came.
    let mut cancelled = BTreeSet::new();
    while let Some(request) = stop.run_until_cancelled(requests.recv()).await.flatten() {
        match request {
            Ok(Request::Run(call)) => {
                runner.stop = stop.child_token();
                if cancelled.remove(&call.number) {
                    runner.stop.cancel();
                }
                let is_remote = runner.client.is_remote();
                let stop = runner.stop.clone();
                let number = call.number;
                let watching = async {
                    heed_cancels(&mut requests, number, &stop, &mut cancelled).await;
                    // As with `redeal sql`, a job on a cluster outlives a client that dies.
                    if !is_remote {
                        stop.cancel();
                        std::future::pending::<()>().await;
                    }
                };
                tokio::select! {
                    outcome = run_call(&mut runner, call) => send_done(outcome.err().as_ref()),
                    () = watching => return Ok(()),
                }
            }
            Ok(Request::Cancel { number }) => {
                cancelled.insert(number);
            }
            Ok(Request::Close {} | Request::Open { .. }) => break,
            Err(error) => send_done(Some(&error)),
        }
    }
    let closing = runner.session.closing_pieces(false);
    runner.drop_tables(closing).await;
    runner.client.close().await;
    send_done(None);
    Ok(())
}

/// Cancels `stop` when Python cancels the running call, and notes the `others` that it cancels.
/// Returns once Python has gone.
async fn heed_cancels(
    requests: &mut Requests,
    running: u64,
    stop: &CancellationToken,
    others: &mut BTreeSet<u64>,
) {
    while let Some(request) = requests.recv().await {
        match request {
            Ok(Request::Cancel { number }) if number == running => stop.cancel(),
            Ok(Request::Cancel { number }) => {
                others.insert(number);
            }
            _ => {}
        }
    }
}

async fn open(flags: Vec<String>) -> Result<Runner<Events>> {
    let words = ["redeal".into(), "sql".into()].into_iter().chain(flags);
    let cli = Cli::try_parse_from(words).map_err(|error| {
        let text = error.to_string();
        let cause = text.lines().next().unwrap_or_default();
        Error::invalid(cause.trim_start_matches("error: "))
    })?;
    let Command::Sql(args) = cli.command else {
        return Err(Error::internal("the flags are not those of `redeal sql`"));
    };
    let session = args.session.start(None, None, |text| send_notice(&text))?;
    let client = connect::to_engine(args.engine, &cli.tls, send_notice).await?;
    let stop = CancellationToken::new();
    Ok(Runner::new(client, session, stop, Events::default()))
}

async fn run_call(runner: &mut Runner<Events>, call: Call) -> Result<()> {
    std::env::set_current_dir(&call.working_directory)
        .map_err(|error| Error::io("enter the current folder", &error))?;
    // A retry must find the database and the views that the first try did.
    let for_retry = call.job_key.is_some().then(|| runner.session.clone());
    runner.session.begin_script(ScriptOptions {
        seed: call.seed,
        job_key: call.job_key,
        variables: call.variables,
    });
    runner.session.announce([call.script.as_str()]);
    let outcome = runner.run_script(&call.script).await;
    let closing = runner.session.script_closing_pieces(outcome.is_err());
    runner.drop_tables(closing).await;
    match for_retry {
        Some(before) if outcome.is_err() => runner.session = before,
        _ => runner.session.end_script(),
    }
    outcome
}

/// Sends all that a script gives to Python.
#[derive(Default)]
struct Events {
    /// The columns of the result that is being sent.
    columns: Option<SchemaRef>,
}

impl Output for Events {
    fn notice(&mut self, text: &str) {
        send_notice(text);
    }

    fn news(&mut self, text: &str) {
        send(&Event::News { text }, &[]);
    }

    fn begin_result(&mut self) {
        self.columns = None;
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let starts_result = self.columns.is_none();
        let batch = with_names(batch, self.columns.get_or_insert_with(|| batch.schema()))?;
        let stream = as_stream(&batch).map_err(Error::internal)?;
        let bytes = stream.len();
        send(
            &Event::Rows {
                bytes,
                starts_result,
            },
            &stream,
        );
        Ok(())
    }

    fn end_result(&mut self) -> Result<()> {
        Ok(())
    }

    fn job_ended(&mut self, finished: &Finished, purpose: Purpose) {
        if purpose == Purpose::Statement {
            send(
                &Event::Report {
                    text: &finished.report,
                },
                &[],
            );
        }
    }
}

fn as_stream(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}
