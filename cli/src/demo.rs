//! `redeal demo`: the same restate twice on worker processes, once while workers are killed.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use redeal_client::{Client, Follower, JobUpdate, Report};
use redeal_common::{Error, Result};
use redeal_coordinator::{Config, Coordinator, serve};
use redeal_proto::{Inspection, Peers, Progress, Security, Statement, listen};
use redeal_storage::Location;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::args::DemoArgs;
use crate::connect;
use crate::version::build;

const WORKERS: usize = 3;
/// A worker is killed as soon as this many writers have finished, for each of these numbers.
const KILL_AFTER: [u32; 2] = [2, 6];
const JOIN_POLLS: u32 = 3000;

const RESTATE: &str = "INSERT OVERWRITE TABLE bookings PARTITION (`local_date`, `brand`)
  SELECT * FROM bookings UNION DISTINCT SELECT * FROM arrivals
  DISTRIBUTE BY local_date, brand, cast(round(rand()*10) as INT)";

macro_rules! say {
    ($($text:tt)*) => {
        let _ = writeln!(std::io::stdout(), $($text)*);
    };
}

pub(crate) async fn run(args: DemoArgs, stop: &CancellationToken) -> Result<()> {
    let folder = tempfile::Builder::new()
        .prefix("redeal-demo-")
        .tempdir()
        .map_err(|error| Error::io("make a folder", &error))?;
    let seed = args
        .seed
        .unwrap_or_else(|| uuid::Uuid::new_v4().as_fields().0.into());
    let rows = args.rows;
    say!("Of {rows} generated bookings, 80% are in the table and 40% arrive, so 20% are in both.");
    say!("The job, with seed {seed}, on {WORKERS} worker processes:\n\n{RESTATE};");

    let mut reports = Vec::new();
    for (title, kills) in [
        ("Run 1: undisturbed", &[][..]),
        ("Run 2: workers are killed while they write", &KILL_AFTER),
    ] {
        say!("\n{title}");
        let mut cluster =
            Cluster::start(folder.path().join(reports.len().to_string()), seed, stop).await?;
        let report = cluster.restate(rows, kills).await;
        cluster.stop().await;
        let report = report?;
        show(&report);
        reports.push(report);
    }

    let quiet = &reports[0];
    let faulted = &reports[1];
    say!(
        "\nDigests of the files written\n  run 1  {}\n  run 2  {}",
        quiet.output_digest.as_deref().unwrap_or_default(),
        faulted.output_digest.as_deref().unwrap_or_default()
    );
    if faulted.retries.is_empty() {
        return Err(Error::data("the job ended before a worker could be killed")
            .with_hint("pass a larger --rows"));
    }
    if quiet.output_digest != faulted.output_digest || faulted.rows_written != rows {
        return Err(Error::internal(format!(
            "the two runs did not both write the same {rows} rows"
        )));
    }
    say!("The digests are equal: the same {rows} rows, in the same files, byte for byte.");
    Ok(())
}

fn show(report: &Report) {
    for retry in &report.retries {
        let kind = if retry.stage == 0 { "map" } else { "write" };
        say!(
            "  ran {kind} task {} again: {} ({})",
            retry.task,
            retry.cause,
            retry.worker
        );
    }
    let map = report.ledger.first().copied().unwrap_or_default();
    let write = report.ledger.last().copied().unwrap_or_default();
    say!(
        "  ledger: {} rows in the inputs = {} read",
        map.rows_in_splits,
        map.rows_read
    );
    say!(
        "          {} sent = {} received",
        map.rows_sent,
        write.rows_received
    );
    say!(
        "          {} received = {} written + {} duplicates",
        write.rows_received,
        write.rows_written,
        write.rows_dropped_as_duplicates
    );
    say!(
        "          {} written = {} in the footers",
        write.rows_written,
        write.rows_in_footers
    );
    say!(
        "  committed version {}: {} files in {} ms",
        report.version.unwrap_or_default(),
        report.files_written,
        report.wall_ms
    );
}

/// A coordinator in this process, and its workers.
struct Cluster {
    client: Client,
    workers: Workers,
    seed: u64,
    interrupt: CancellationToken,
    serving: CancellationToken,
}

struct Workers {
    coordinator: String,
    secret: String,
    scratch: PathBuf,
    /// The worker processes are listed oldest first. Each is killed when it is dropped.
    running: Vec<Child>,
}

impl Workers {
    fn add(&mut self) -> Result<()> {
        let start = || {
            Command::new(std::env::current_exe()?)
                .args([
                    "worker",
                    "--slots",
                    "1",
                    "--memory",
                    "1GB",
                    "--listen",
                    "127.0.0.1:0",
                    "--coordinator",
                    &self.coordinator,
                ])
                .arg("--scratch")
                .arg(&self.scratch)
                .env("REDEAL_TOKEN", &self.secret)
                .env_remove("REDEAL_ADVERTISE")
                .stdin(Stdio::null())
                .stderr(Stdio::null())
                .kill_on_drop(true)
                .spawn()
        };
        let worker = start().map_err(|error| Error::io("start a worker", &error))?;
        self.running.push(worker);
        Ok(())
    }

    /// Kills the oldest worker, whose map output dies with it, and starts another. Returns the
    /// process id of the killed worker.
    fn replace_oldest(&mut self) -> Result<Option<u32>> {
        let pid = self.running.remove(0).id();
        self.add()?;
        Ok(pid)
    }
}

impl Cluster {
    async fn start(folder: PathBuf, seed: u64, interrupt: &CancellationToken) -> Result<Self> {
        let secret = uuid::Uuid::new_v4().to_string();
        let security = Security::new(Some(&secret), Default::default())?;
        let (listener, address) = listen("127.0.0.1:0", &security, false).await?;
        let warehouse = Location::Local(folder.join("warehouse"));
        let config = Config {
            allowed_paths: Some(Vec::new()),
            wait_for_workers: true,
            ..Config::private(warehouse, build())
        };
        let coordinator = Arc::new(Coordinator::in_memory(
            config,
            Arc::new(Peers::new(security.clone(), None)),
        ));
        let url = format!("http://{address}");
        let serving = CancellationToken::new();
        let client = connect::to_cluster(std::slice::from_ref(&url), security.clone())?;
        let stop = serving.clone();
        tokio::spawn(async move { serve(coordinator, listener, None, &security, &stop).await });

        let workers = Workers {
            coordinator: url,
            secret,
            scratch: folder.join("scratch"),
            running: Vec::new(),
        };
        Ok(Self {
            client,
            workers,
            seed,
            interrupt: interrupt.clone(),
            serving,
        })
    }

    async fn restate(&mut self, rows: u64, mut kills: &[u32]) -> Result<Report> {
        for _ in 0..WORKERS {
            self.workers.add()?;
        }
        self.wait_for_workers().await?;
        for (table, filter) in [("bookings", "id % 10 < 8"), ("arrivals", "id % 10 >= 6")] {
            let load = format!(
                "CREATE TABLE {table} PARTITIONED BY (local_date, brand) AS
                 SELECT id AS booking_id, \
                        concat('guest-', CAST(abs(hash(id)) % 50000 AS STRING)) AS guest,
                        CAST(1 + abs(hash(id, 1)) % 14 AS INT) AS nights,
                        CAST(abs(hash(id, 2)) % 90000 / 100 AS DECIMAL(8, 2)) AS price,
                        date_add(DATE '2026-03-01', CAST(id DIV 10 % 4 AS INT)) AS local_date,
                        elt(CAST(1 + id DIV 40 % 3 AS INT), 'hotels', 'flights', 'cars') AS brand
                 FROM range({rows}) WHERE {filter}"
            );
            self.run(load, |_, _| Ok(())).await?;
        }
        let kill_on_time = |workers: &mut Workers, progress: Progress| {
            if let ([maps, writers], [after, later @ ..]) = (progress.stages.as_slice(), kills)
                && Some(maps.done) == maps.tasks
                && writers.done >= *after
            {
                kills = later;
                let pid = workers.replace_oldest()?.unwrap_or_default();
                let all = writers.tasks.unwrap_or_default();
                say!(
                    "  SIGKILL to worker process {pid} with {} of {all} write tasks done; \
                     a new worker starts",
                    writers.done
                );
            }
            Ok(())
        };
        self.run(RESTATE.into(), kill_on_time).await
    }

    async fn wait_for_workers(&mut self) -> Result<()> {
        for _ in 0..JOIN_POLLS {
            let cluster = self.client.inspect(Inspection::default()).await?;
            if cluster.workers.len() == WORKERS {
                return Ok(());
            }
            let pause = tokio::time::sleep(Duration::from_millis(10));
            self.interrupt
                .run_until_cancelled(pause)
                .await
                .ok_or_else(Error::cancelled)?;
        }
        Err(Error::transient("the demo's worker processes did not join"))
    }

    async fn run(
        &mut self,
        sql: String,
        mut watch: impl FnMut(&mut Workers, Progress) -> Result<()>,
    ) -> Result<Report> {
        let statement = Statement {
            sql,
            seed: Some(self.seed),
            working_directory: "/".into(),
            ..Statement::default()
        };
        let watch = |update| match update {
            JobUpdate::Progress(progress) => watch(&mut self.workers, progress),
            JobUpdate::Started(_) | JobUpdate::Notice(_) | JobUpdate::Rows(_) => Ok(()),
        };
        let finished = Follower::of_statement(statement)
            .run(&mut self.client, &self.interrupt, watch)
            .await?;
        match finished.failure {
            Some(failure) => Err(failure.into()),
            None => Report::of(&finished),
        }
    }

    async fn stop(mut self) {
        for worker in &mut self.workers.running {
            let _ = worker.kill().await;
        }
        self.serving.cancel();
    }
}
