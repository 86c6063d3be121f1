//! `redeal verify`: runs each of the `VERIFY` statements on one version, and prints their findings
//! together.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use redeal_client::{Client, Follower, standalone_statement};
use redeal_common::{Error, Result};
use redeal_table::TableName;
use tokio_util::sync::CancellationToken;

use crate::args::{TlsArgs, VerifyArgs};
use crate::connect;
use crate::output::{Printer, note, notice};
use crate::progress::watcher;

pub(crate) async fn run(args: VerifyArgs, tls: &TlsArgs, stop: &CancellationToken) -> Result<()> {
    let VerifyArgs {
        table,
        version,
        replay,
        format,
        engine,
    } = args;
    let is_path = table.contains('/') && !table.contains('`');
    let table = if is_path {
        TableName::at_path(&table).to_string()
    } else {
        table
    };
    let mut verifier = Verifier {
        client: connect::to_engine(engine, tls, |text| notice(text)).await?,
        stop,
        printer: Printer::new(format),
    };
    let outcome = verifier.verify(&table, version, replay).await;
    verifier.client.close().await;
    let printed = verifier.printer.finish();
    let verified = outcome?;
    printed?;
    note(format_args!("{verified} passed"));
    Ok(())
}

struct Verifier<'a> {
    client: Client,
    stop: &'a CancellationToken,
    printer: Printer,
}

impl Verifier<'_> {
    /// Runs the checks, and returns the name of the table and version that passed them.
    async fn verify(&mut self, table: &str, version: Option<u64>, replay: bool) -> Result<String> {
        let version = match version {
            Some(version) => Some(version),
            None => self.latest_version(table).await?,
        };
        let pinned = version.map_or(table.to_owned(), |version| {
            format!("{table} VERSION AS OF {version}")
        });
        let name = version.map_or(table.to_owned(), |version| {
            format!("{table} version {version}")
        });
        let mut failures = Vec::new();
        for check in ["FILES", "KEYS"]
            .into_iter()
            .chain(replay.then_some("REPLAY"))
        {
            for batch in self.rows(format!("VERIFY {check} {pinned}")).await? {
                self.printer.print(&batch)?;
                let text = |at| batch.column(at).as_string::<i32>().iter();
                let lines = text(1).flatten().zip(text(2).zip(text(3)));
                let bad = lines.filter(|(result, _)| !["ok", "skipped", "stray"].contains(result));
                failures.extend(bad.map(|(result, (path, detail))| {
                    format!("{result}: {}", path.or(detail).unwrap_or_default())
                }));
            }
            // The other checks would stumble over the same files.
            if check == "FILES" && !failures.is_empty() {
                break;
            }
        }
        let Some(first) = failures.first() else {
            return Ok(name);
        };
        let more = if failures.len() > 1 {
            format!(", and {} more", failures.len() - 1)
        } else {
            String::new()
        };
        Err(Error::data(format!("{name} did not pass; {first}{more}")))
    }

    async fn latest_version(&mut self, table: &str) -> Result<Option<u64>> {
        let history = self
            .rows(format!("DESCRIBE HISTORY {table} LIMIT 1"))
            .await?;
        let mut versions = history
            .iter()
            .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>());
        Ok(versions.next().flatten().map(|version| version as u64))
    }

    async fn rows(&mut self, sql: String) -> Result<Vec<RecordBatch>> {
        let mut follower = Follower::of_statement(standalone_statement(sql)?);
        let mut rows = Vec::new();
        let keep = |batch| {
            rows.push(batch);
            Ok(())
        };
        let finished = follower
            .run(&mut self.client, self.stop, watcher(keep))
            .await?;
        match finished.failure {
            Some(failure) => Err(failure.into()),
            None => Ok(rows),
        }
    }
}
