//! `redeal sql`: runs a script or a prompt, and prints what it gives.

use std::fs::File;
use std::io::{IsTerminal, Write};

use arrow::array::RecordBatch;
use redeal_common::{Error, Result};
use redeal_proto::Finished;
use tokio_util::sync::CancellationToken;

use crate::args::{Format, SqlArgs, TlsArgs};
use crate::output::{Printer, note, notice, print_error};
use crate::prompt::Prompt;
use crate::runner::{Output, Purpose, Runner, interrupted};
use crate::signals::Signals;
use crate::{connect, history};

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
    let output = Streams {
        format: args.format,
        printer: Printer::new(args.format),
        report_file,
    };
    let client = connect::to_engine(args.engine, tls, |text| notice(text)).await?;
    let mut runner = Runner::new(client, session, stop, output);
    let outcome = match script {
        Some(script) => runner.run_script(&script).await,
        None => run_prompt(&mut runner, signals).await,
    };
    // It is no failure that nobody reads the last statement's result any more.
    let abandoned = runner.output.printer.abandoned;
    let closing = runner.session.closing_pieces(outcome.is_err());
    runner.drop_tables(closing).await;
    runner.client.close().await;
    if abandoned { Ok(()) } else { outcome }
}

async fn run_prompt(runner: &mut Runner<Streams>, signals: &Signals) -> Result<()> {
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
        runner.stop = signals.narrow();
        match runner.run_script(&typed).await {
            Err(error) if !signals.stop.is_cancelled() => print_error(&error),
            outcome => outcome?,
        }
    }
}

/// Sends rows to stdout, reports to their file, and all else to stderr.
struct Streams {
    format: Format,
    printer: Printer,
    report_file: Option<File>,
}

impl Output for Streams {
    fn notice(&mut self, text: &str) {
        notice(text);
    }

    fn news(&mut self, text: &str) {
        note(text);
    }

    fn begin_result(&mut self) {
        self.printer = Printer::new(self.format);
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let is_for_people = self.format == Format::Table && std::io::stdout().is_terminal();
        if is_for_people && history::is_history(batch) {
            return self.printer.print(&history::in_brief(batch)?);
        }
        self.printer.print(batch)
    }

    fn end_result(&mut self) -> Result<()> {
        self.printer.finish()
    }

    /// Copies the report's text, so that the fields of a newer coordinator are kept.
    fn job_ended(&mut self, finished: &Finished, _: Purpose) {
        if let Some(file) = &mut self.report_file
            && let Err(error) = file.write_all(format!("{}\n", finished.report).as_bytes())
        {
            // The exit status must say what became of the job, so this does not change it.
            note(format_args!("warning: cannot write the report: {error}"));
        }
    }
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
