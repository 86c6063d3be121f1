//! Starts the process, runs its command, and turns the outcome into an exit status.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use redeal_common::{Error, Result};
use tracing_subscriber::EnvFilter;

use crate::args::{Cli, Command, LogFormat};
use crate::outcome::exit_status;
use crate::signals::Signals;
use crate::{check, demo, inspect, output, ping, pipe, servers, sql, verify};

/// Batches are allocated and freed at a high rate, and the system's allocator gives their pages
/// back each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the command that the process's arguments name, and returns its exit status.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(match &cli.command {
        Command::Coordinator(args) => Some(args.server.log_format),
        Command::Worker(args) => Some(args.server.log_format),
        _ => None,
    });
    // The usual soft limit of 1,024 exists only for programs that call `select`.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let run = || {
        // A commit evaluates the statement's partition filters, by recursion.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(32 << 20)
            .build();
        let runtime = runtime.map_err(|error| Error::io("start", &error))?;
        let outcome = runtime.block_on(dispatch(cli));
        // A cancelled planner or a read of the terminal may still be blocking a thread, so the
        // threads cannot be joined. Nor may they be detached while they end: glibc can then read a
        // stack that it has unmapped, and a job that has committed would die of a signal.
        std::mem::forget(runtime);
        outcome
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    match outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(exit_status(&error))
        }
    }
}

async fn dispatch(Cli { command, tls }: Cli) -> Result<()> {
    match command {
        Command::Sql(args) => sql::run(args, &tls, &Signals::listen()?).await,
        Command::Check(args) => tokio::task::block_in_place(|| check::run(&args)),
        Command::Coordinator(args) => {
            servers::coordinator(args, &tls, &Signals::listen()?.stop).await
        }
        Command::Worker(args) => servers::worker(args, &tls, &Signals::listen()?.stop).await,
        Command::Workers(args) => inspect::workers(args, tls.security()?).await,
        Command::Jobs(args) => inspect::jobs(args, tls.security()?).await,
        Command::Verify(args) => verify::run(args, &tls, &Signals::listen()?.stop).await,
        Command::Demo(args) => demo::run(args, &Signals::listen()?.stop).await,
        Command::Ping(args) => ping::run(args, &tls.security()?).await,
        Command::Pipe => pipe::run(&Signals::listen()?.stop).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redeal", &mut script);
            output::print_bytes(&script)
        }
    }
}

/// Sends the log to stderr. Only a server has a `format`, and a server logs more by default.
fn start_logging(format: Option<LogFormat>) {
    let level = if format.is_some() { "info" } else { "warn" };
    let default = [
        "",
        "_coordinator",
        "_embedded",
        "_proto",
        "_table",
        "_worker",
    ]
    .map(|part| format!("redeal{part}={level}"))
    .join(",");
    let wanted = std::env::var("REDEAL_LOG").map(EnvFilter::try_new);
    let mistake = match &wanted {
        Ok(Err(error)) => Some(error.to_string()),
        _ => None,
    };
    let filter = match wanted {
        Ok(Ok(filter)) => filter,
        _ => EnvFilter::new(default),
    };
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    match format {
        Some(LogFormat::Json) => log.json().flatten_event(true).init(),
        _ => log.with_ansi(colour).init(),
    }
    if let Some(mistake) = mistake {
        tracing::warn!("REDEAL_LOG is ignored: {mistake}");
    }
    // Libraries may panic on damaged input. Tasks and the planner catch that and report it as an
    // error.
    std::panic::set_hook(Box::new(|panic| match std::thread::current().name() {
        Some("task" | "planner" | "delta") => tracing::debug!("{panic}"),
        _ => tracing::error!("{panic}"),
    }));
}
