//! The command line. Every name here is a promise to users.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{FalseyValueParser, NonEmptyStringValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use redeal_client::{FollowUpOrdinal, Session, SessionOptions, working_directory};
use redeal_common::{Error, JobId, Result, WorkerId};
use redeal_proto::{Security, Tls};
use redeal_sql::Settings;
use redeal_storage::Location;
use redeal_table::CatalogServers;

/// Rewrites data-lake tables without losing or doubling a row.
#[derive(Parser)]
#[command(name = "redeal", version = crate::version::BUILD)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub tls: TlsArgs,
}

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsArgs {
    /// This process's certificate chain, as PEM. A server with one speaks only TLS
    #[arg(
        long,
        global = true,
        env = "REDEAL_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(
        long,
        global = true,
        env = "REDEAL_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    pub tls_key: Option<PathBuf>,
    /// The authorities to trust [default: the system's]
    #[arg(long, global = true, env = "REDEAL_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run SQL statements, in this process or on a cluster
    Sql(SqlArgs),
    /// Plan scripts without running them, and list the statements that would be refused
    Check(CheckArgs),
    /// Plan, schedule and commit the jobs of a cluster
    Coordinator(CoordinatorArgs),
    /// Run tasks for a coordinator
    Worker(WorkerArgs),
    /// List a cluster's live workers, or drain one
    Workers(WorkersArgs),
    /// List a cluster's jobs, or show, wait for or cancel one
    Jobs(JobsArgs),
    /// Check a table's files and keys, and run its job again to compare the bytes
    Verify(VerifyArgs),
    /// Print the script that completes redeal's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Restate a table twice, once while workers are killed, and compare the bytes
    Demo(DemoArgs),
    /// Exit with status 0 if a coordinator or a worker answers
    Ping(PingArgs),
    /// Run a session for the Python package, which alone knows the protocol
    #[command(hide = true)]
    Pipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct SqlArgs {
    /// The statements to run. With neither this nor -f they come from stdin
    #[arg(
        short = 'e',
        value_name = "SQL",
        allow_hyphen_values = true,
        conflicts_with = "file"
    )]
    pub execute: Option<String>,
    /// A file of statements
    #[arg(short = 'f', value_name = "FILE")]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub engine: Engine,
    /// The seed of rand() and its kin [default: drawn for each job, and recorded]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Makes a rerun safe: writes that committed under this key are skipped, and one that still
    /// runs is waited for
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub job_key: Option<String>,
    #[command(flatten)]
    pub session: SessionArgs,
    /// How results are printed
    #[arg(long, env = "REDEAL_FORMAT", default_value = "table")]
    pub format: Format,
    /// Append one JSON line for each job to this file
    #[arg(long, env = "REDEAL_REPORT", value_name = "FILE")]
    pub report: Option<PathBuf>,
}

/// What a script's session starts with.
#[derive(Args)]
pub(crate) struct SessionArgs {
    /// A setting, as SET gives it
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// The value of ${NAME} and ${hivevar:NAME} in the statements
    #[arg(long, short = 'd', alias = "define", value_name = "NAME=VALUE", value_parser = pair)]
    hivevar: Vec<(String, String)>,
    /// A setting or a variable, as Hive and spark-sql take it
    #[arg(long, alias = "conf", value_name = "NAME=VALUE", value_parser = pair)]
    hiveconf: Vec<(String, String)>,
    /// The database of tables whose names have none
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
}

impl SessionArgs {
    pub fn start(
        &self,
        seed: Option<u64>,
        job_key: Option<String>,
        on_notice: impl Fn(String),
    ) -> Result<Session> {
        let variables = self.hiveconf.iter().chain(&self.hivevar);
        let mut session = Session::new(SessionOptions {
            seed,
            job_key,
            variables: Some(variables.cloned().collect()),
            follow_up_ordinal: FollowUpOrdinal::Same,
        });
        let settings = self
            .hiveconf
            .iter()
            .filter(|(key, _)| Settings::is_setting(key));
        for (key, value) in settings.chain(&self.set) {
            if let Some(text) = session.set(key, value.trim())? {
                on_notice(text);
            }
        }
        if let Some(database) = &self.database {
            session.set("redeal.database", database)?;
        }
        Ok(session)
    }
}

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// The scripts, in the order in which they would run
    #[arg(short = 'f', value_name = "FILE", num_args = 1.., required = true)]
    pub file: Vec<PathBuf>,
    /// The folder of the tables
    #[arg(
        long,
        env = "REDEAL_WAREHOUSE",
        default_value = "./warehouse",
        value_name = "DIR|URL"
    )]
    pub warehouse: String,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    #[command(flatten)]
    pub session: SessionArgs,
}

#[derive(Args)]
pub(crate) struct VerifyArgs {
    /// A name, as in SQL, or the path of a Delta table
    pub table: String,
    /// The version to check [default: the latest]
    #[arg(long, value_name = "N")]
    pub version: Option<u64>,
    /// Also run that version's job again from its receipt, commit nothing, and compare the output
    #[arg(long)]
    pub replay: bool,
    /// How the findings are printed
    #[arg(long, env = "REDEAL_FORMAT", default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    pub engine: Engine,
}

/// Where statements run.
#[derive(Args)]
pub(crate) struct Engine {
    /// The folder of the tables. A cluster uses its coordinator's
    #[arg(
        long,
        env = "REDEAL_WAREHOUSE",
        default_value = "./warehouse",
        value_name = "DIR|URL"
    )]
    pub warehouse: String,
    /// Run on a cluster, not in this process
    #[arg(
        long,
        env = "REDEAL_COORDINATOR",
        value_delimiter = ',',
        value_name = "URL"
    )]
    pub coordinator: Vec<String>,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub(crate) struct CatalogArgs {
    /// A catalog, whose tables are NAME.<db>.<table>: thrift://HOST:PORT, glue://REGION, or an
    /// Iceberg REST endpoint as http(s)://…. A cluster uses its coordinator's
    #[arg(
        long,
        env = "REDEAL_CATALOG",
        hide_env_values = true,
        value_delimiter = ' ',
        value_name = "NAME=URL"
    )]
    catalog: Vec<String>,
    /// A Hive Metastore, whose tables are hive.<db>.<table>. It is short for --catalog hive=URL
    #[arg(
        long,
        env = "REDEAL_METASTORE",
        value_delimiter = ',',
        value_name = "thrift://HOST:PORT"
    )]
    metastore: Vec<String>,
    /// How long one call to a catalog may take
    #[arg(
        long,
        env = "REDEAL_METASTORE_TIMEOUT",
        default_value = "60s",
        value_name = "TIME",
        value_parser = redeal_common::parse_duration
    )]
    metastore_timeout: Duration,
}

impl CatalogArgs {
    pub fn servers(&self) -> Result<CatalogServers> {
        CatalogServers::new(&self.catalog, &self.metastore, self.metastore_timeout)
    }
}

#[derive(Args)]
pub(crate) struct Resources {
    /// Tasks that run at once [default: the number of cores]
    #[arg(
        long,
        env = "REDEAL_SLOTS",
        value_name = "N",
        value_parser = clap::value_parser!(u32).range(1..=4096)
    )]
    pub slots: Option<u32>,
    /// Memory for tasks and shuffle blocks [default: half of the machine's or the cgroup's]
    #[arg(
        long,
        env = "REDEAL_MEMORY",
        value_name = "SIZE",
        value_parser = redeal_common::parse_size
    )]
    pub memory: Option<u64>,
    /// The folder for shuffle blocks and spills [default: the system's temporary folder]
    #[arg(long, env = "REDEAL_SCRATCH", value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct ServerArgs {
    /// How lines of the log are written
    #[arg(long, env = "REDEAL_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Listen on an address other than loopback without REDEAL_TOKEN
    #[arg(long, env = "REDEAL_INSECURE", value_parser = FalseyValueParser::new())]
    pub insecure: bool,
}

#[derive(Args)]
pub(crate) struct CoordinatorArgs {
    /// The address for workers and clients
    #[arg(
        long,
        env = "REDEAL_LISTEN",
        default_value = "127.0.0.1:7450",
        value_name = "HOST:PORT"
    )]
    pub listen: String,
    /// The address for pages, the JSON API, /metrics, /health and /ready
    #[arg(long, env = "REDEAL_HTTP", value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// The folder of the tables. Every worker must see it at the same path
    #[arg(
        long,
        env = "REDEAL_WAREHOUSE",
        default_value = "./warehouse",
        value_name = "DIR|URL"
    )]
    pub warehouse: String,
    /// A folder that SQL may reach besides the warehouse
    #[arg(long, env = "REDEAL_ALLOW_PATH", value_name = "DIR|URL")]
    pub allow_path: Vec<String>,
    #[command(flatten)]
    pub catalogs: CatalogArgs,
    /// Keep the output of tasks here too, so that it outlives their workers
    #[arg(long, env = "REDEAL_SHUFFLE_STORE", value_name = "DIR|URL")]
    pub shuffle_store: Option<String>,
    /// Keep jobs in this etcd, and lead by turns with the other coordinators of the same warehouse
    #[arg(long, env = "REDEAL_ETCD", value_delimiter = ',', value_name = "URL")]
    pub etcd: Vec<String>,
    /// The authorities to trust for an etcd at https:// [default: as --tls-ca]
    #[arg(long, env = "REDEAL_ETCD_CA", value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// The certificate to show to etcd [default: as --tls-cert]
    #[arg(
        long,
        env = "REDEAL_ETCD_CERT",
        value_name = "FILE",
        requires = "etcd_key"
    )]
    pub etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(
        long,
        env = "REDEAL_ETCD_KEY",
        value_name = "FILE",
        requires = "etcd_cert"
    )]
    pub etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as, with the password in REDEAL_ETCD_PASSWORD
    #[arg(long, env = "REDEAL_ETCD_USER", value_name = "NAME")]
    pub etcd_user: Option<String>,
    /// The URL of the --listen address as others reach it
    #[arg(long, env = "REDEAL_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// The URL of the --http address as users reach it, for links to the pages of jobs
    #[arg(
        long,
        env = "REDEAL_ADVERTISE_HTTP",
        value_name = "URL",
        requires = "http"
    )]
    pub advertise_http: Option<url::Url>,
    /// The most jobs that wait or run at once. More are refused
    #[arg(
        long,
        env = "REDEAL_MAX_JOBS",
        default_value = "256",
        value_name = "N",
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    pub max_jobs: u32,
    /// The silence after which a worker is taken for lost
    #[arg(
        long,
        env = "REDEAL_WORKER_TIMEOUT",
        default_value = "20s",
        value_name = "TIME",
        value_parser = worker_timeout
    )]
    pub worker_timeout: Duration,
    #[command(flatten)]
    pub server: ServerArgs,
}

#[derive(Args)]
pub(crate) struct WorkerArgs {
    /// Each coordinator's --listen address, as http://HOST:PORT
    #[arg(
        long,
        env = "REDEAL_COORDINATOR",
        value_delimiter = ',',
        default_value = DEFAULT_COORDINATOR,
        value_name = "URL"
    )]
    pub coordinator: Vec<String>,
    /// The address where other workers fetch shuffle blocks. Port 0 takes a free one
    #[arg(
        long,
        env = "REDEAL_LISTEN",
        default_value = "127.0.0.1:0",
        value_name = "HOST:PORT"
    )]
    pub listen: String,
    /// The URL of that address as others reach it
    #[arg(long, env = "REDEAL_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,
    /// After SIGTERM, how long it goes on with its tasks and serves their output
    #[arg(
        long,
        env = "REDEAL_DRAIN_TIMEOUT",
        default_value = "25s",
        value_name = "TIME",
        value_parser = redeal_common::parse_duration
    )]
    pub drain_timeout: Duration,
    #[command(flatten)]
    pub resources: Resources,
    #[command(flatten)]
    pub server: ServerArgs,
}

#[derive(Args)]
pub(crate) struct InspectArgs {
    /// Each coordinator's --listen address, as http://HOST:PORT
    #[arg(
        long,
        global = true,
        env = "REDEAL_COORDINATOR",
        value_delimiter = ',',
        default_value = DEFAULT_COORDINATOR,
        value_name = "URL"
    )]
    pub coordinator: Vec<String>,
    /// How the answer is printed
    #[arg(long, global = true, env = "REDEAL_FORMAT", default_value = "table")]
    pub format: Format,
}

#[derive(Args)]
pub(crate) struct WorkersArgs {
    #[command(subcommand)]
    pub action: Option<WorkersAction>,
    #[command(flatten)]
    pub cluster: InspectArgs,
}

#[derive(Subcommand)]
pub(crate) enum WorkersAction {
    /// Give a worker no more tasks. It exits once it runs nothing and its output has been read
    Drain { id: WorkerId },
}

#[derive(Args)]
pub(crate) struct JobsArgs {
    #[command(subcommand)]
    pub action: Option<JobsAction>,
    /// List the latest jobs that have ended, too
    #[arg(long)]
    pub all: bool,
    /// List only the jobs whose id, key, state or SQL has each of these words
    #[arg(long, value_name = "WORDS")]
    pub filter: Option<String>,
    #[command(flatten)]
    pub cluster: InspectArgs,
}

#[derive(Clone, Copy, Subcommand)]
pub(crate) enum JobsAction {
    /// Print a job's progress, or its report if it has ended
    Show { id: JobId },
    /// Wait for a job to end, print its report, and exit with its status
    Wait { id: JobId },
    /// Cancel a job, and wait for it to end
    Cancel { id: JobId },
}

#[derive(Args)]
pub(crate) struct DemoArgs {
    /// How many bookings to generate
    #[arg(
        long,
        default_value = "300000",
        value_name = "N",
        value_parser = clap::value_parser!(u64).range(100_000..=1_000_000_000)
    )]
    pub rows: u64,
    /// The seed of both runs [default: drawn at random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub(crate) struct PingArgs {
    /// The server's --listen address
    #[arg(
        env = "REDEAL_LISTEN",
        default_value = "127.0.0.1:7450",
        value_name = "HOST:PORT"
    )]
    pub address: String,
    /// Fail for a standby that could not take over, as when etcd is away
    #[arg(long)]
    pub ready: bool,
}

const DEFAULT_COORDINATOR: &str = "http://127.0.0.1:7450";

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .ok_or("it has no '='")
}

fn worker_timeout(text: &str) -> Result<Duration> {
    let timeout = redeal_common::parse_duration(text)?;
    if timeout.as_secs() < 2 {
        return Err(Error::invalid(
            "it must be at least 2s, since heartbeats come twice a second",
        ));
    }
    Ok(timeout)
}

/// A secret has no flag, since other users can see a command line.
pub(crate) fn secret(variable: &str) -> Option<String> {
    std::env::var_os(variable).map(|secret| secret.to_string_lossy().into_owned())
}

impl TlsArgs {
    /// Returns the files of this process's certificate and its key.
    pub fn own(&self) -> Option<(&Path, &Path)> {
        self.tls_cert.as_deref().zip(self.tls_key.as_deref())
    }

    pub fn security(&self) -> Result<Security> {
        Security::new(
            secret("REDEAL_TOKEN").as_deref(),
            Tls::load(self.own(), self.tls_ca.as_deref())?,
        )
    }
}

pub(crate) fn absolute(location: &str) -> Result<Location> {
    Location::parse(location, &working_directory()?)
}

impl Resources {
    pub fn worker(
        self,
        address: String,
        security: Security,
        drain_timeout: Duration,
    ) -> redeal_worker::Config {
        redeal_worker::Config {
            build: crate::version::build(),
            drain_timeout,
            address,
            slots: self.slots.unwrap_or_else(|| {
                std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
            }),
            memory: self.memory.unwrap_or_else(crate::memory::default_budget),
            scratch: self.scratch.unwrap_or_else(std::env::temp_dir),
            security,
        }
    }
}
