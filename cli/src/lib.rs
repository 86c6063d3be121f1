//! The `redeal` command. Its interface is its flags, its SQL and its output, which the manual describes.
//!
//! It is a library only so that the integration tests can build a binary in which faults can be planted.

mod args;
mod client;
mod demo;
mod follow;
mod inspect;
mod outcome;
mod output;
mod progress;
mod servers;
mod sql;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use redeal_common::{Error, ErrorKind, Fault, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use args::{Cli, Command};

/// Batches are allocated and freed at a high rate, and the system's allocator gives their pages back each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BUILD: &str = env!("REDEAL_BUILD");

fn build() -> String {
    Fault::OtherBuild.planted().unwrap_or(BUILD.into())
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    start_logging(matches!(command, Command::Coordinator(_) | Command::Worker(_)));
    let run = || {
        // A commit evaluates the statement's partition filters, by recursion.
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(32 << 20).build();
        let runtime = runtime.map_err(|error| Error::io("start", &error))?;
        let outcome = runtime.block_on(dispatch(command));
        // A cancelled planner or a read of the terminal may still be blocking a thread.
        runtime.shutdown_background();
        outcome
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    match outcome.unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref()))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::print_error(&error);
            ExitCode::from(match error.kind {
                ErrorKind::Invalid => 2,
                ErrorKind::Conflict => 3,
                ErrorKind::CommitUnknown => 4,
                ErrorKind::Cancelled => 130,
                ErrorKind::Data
                | ErrorKind::Transient
                | ErrorKind::WorkerFault
                | ErrorKind::InputLost(_)
                | ErrorKind::Internal => 1,
            })
        }
    }
}

async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Sql(args) => sql::run(args, &stop_on_signal()?).await,
        Command::Coordinator(args) => servers::coordinator(args, &stop_on_signal()?).await,
        Command::Worker(args) => servers::worker(args, &stop_on_signal()?).await,
        Command::Workers(args) => inspect::workers(args).await,
        Command::Jobs(args) => inspect::jobs(args).await,
        Command::Demo(args) => demo::run(args, &stop_on_signal()?).await,
    }
}

/// Cancelled by the first SIGINT or SIGTERM. A second one ends the process at once.
fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|error| Error::io("listen for signals", &error));
    let (mut interrupts, mut terminations) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupts.recv() => {}
                _ = terminations.recv() => {}
            }
            if stopper.is_cancelled() {
                output::print_error(
                    &Error::cancelled().with_hint("a running write may still commit; see its table's log"),
                );
                std::process::exit(130);
            }
            stopper.cancel();
        }
    });
    Ok(stop)
}

fn start_logging(is_server: bool) {
    let level = if is_server { "info" } else { "warn" };
    let default = ["", "_coordinator", "_table", "_worker"].map(|part| format!("redeal{part}={level}")).join(",");
    let filter = EnvFilter::try_from_env("REDEAL_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(colour)
        .with_writer(std::io::stderr)
        .init();
    // Libraries may panic on damaged input. Tasks and the planner catch that and report it as an error.
    std::panic::set_hook(Box::new(|panic| match std::thread::current().name() {
        Some("task" | "planner") => tracing::debug!("{panic}"),
        _ => tracing::error!("{panic}"),
    }));
}
