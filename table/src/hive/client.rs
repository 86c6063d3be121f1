//! The calls to a metastore. Each has a connection of its own and a deadline.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use redeal_common::{Error, Result};
use serde::{Deserialize, Serialize};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol, TType,
};

use super::entry::MetastoreEntry;
use super::glue::{self, Glue};
use super::mutation::Call;
use super::wire::{Record, Value};

/// The pauses between the tries of a call.
pub(super) const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
/// The most partitions or tables that one call fetches, and the most that one call of `MSCK`
/// changes.
pub(super) const PAGE: usize = 300;
/// The field of a reply that holds its result. Any other holds an exception.
pub(super) const RESULT: i16 = 0;
/// The kind of Thrift exception with which a server answers a method that it does not have.
const UNKNOWN_METHOD: i32 = 1;

/// What a call that changes nothing has come to.
pub(super) enum Answer {
    /// The reply, which holds a result.
    Reply(Record),
    /// The metastore has nothing of the name that was asked for.
    Absent,
    /// The metastore's version does not have the method.
    UnknownMethod,
}

impl Answer {
    /// Returns the reply, or `None` if the name is absent.
    fn reply(self, method: &str) -> Result<Option<Record>> {
        match self {
            Self::Reply(reply) => Ok(Some(reply)),
            Self::Absent => Ok(None),
            Self::UnknownMethod => Err(unknown_method(method)),
        }
    }
}

/// Hive 3 shows an insert-only table only to a client that says it knows of them.
fn capabilities() -> Record {
    const INSERT_ONLY_TABLES: Value = Value::I32(2);
    Record::default().with(1, Value::List(TType::I32, vec![INSERT_ONLY_TABLES]))
}

fn unknown_method(method: &str) -> Error {
    Error::data(format!("the metastore does not have the method {method}"))
}

/// The name of the catalog that `--metastore` gives.
pub(crate) const DEFAULT_NAME: &str = "hive";

/// The addresses of one Hive Metastore, and how long a call to it may take. Glue counts as a
/// metastore whose one address is `glue://REGION`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Metastore {
    /// The name by which statements know the catalog. The first release stored none.
    #[serde(default = "default_name")]
    pub name: String,
    addresses: Vec<String>,
    timeout: Duration,
    /// The turn of the address that has answered last. Clones share it.
    #[serde(skip)]
    last_turn: Arc<AtomicUsize>,
}

fn default_name() -> String {
    DEFAULT_NAME.into()
}

/// A table's name, and where to ask for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub metastore: Metastore,
    pub database: String,
    pub table: String,
}

/// A connection whose reads fail once a deadline has passed.
struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        // A socket refuses a timeout of zero.
        let timeout = left.max(Duration::from_nanos(1));
        self.stream.set_read_timeout(Some(timeout))?;
        self.stream.read(buffer)
    }
}

/// Returns the `HOST:PORT` of a `thrift://` URL.
fn parse_address(url: &str) -> Result<String> {
    let address = url
        .strip_prefix("thrift://")
        .map(|address| address.trim_end_matches('/'));
    if let Some(address) = address
        && let Some((host, port)) = address.rsplit_once(':')
        && !host.contains('@')
        && port.parse::<u16>().is_ok()
    {
        return Ok(address.to_owned());
    }
    Err(Error::invalid(format!(
        "'{}' is not of the form thrift://HOST:PORT",
        redeal_storage::redact(url)
    )))
}

impl Metastore {
    pub(crate) fn addresses(&self) -> &[String] {
        &self.addresses
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Describes a metastore, without connecting to it. The URLs all lead to that one metastore,
    /// and are tried in turn.
    pub fn new(name: &str, urls: &[String], timeout: Duration) -> Result<Self> {
        let addresses = match urls {
            [url] if url.starts_with(glue::SCHEME) => vec![glue::parse_address(url)?],
            _ => (urls.iter().map(|url| parse_address(url))).collect::<Result<_>>()?,
        };
        Ok(Self {
            name: name.into(),
            addresses,
            timeout,
            last_turn: Arc::default(),
        })
    }

    fn glue(&self) -> Option<Glue> {
        Glue::at(self.addresses.first()?, self.timeout)
    }

    pub fn is_glue(&self) -> bool {
        self.glue().is_some()
    }

    /// Returns the turn of an address that is likely to answer.
    pub(super) fn last_turn(&self) -> usize {
        self.last_turn.load(Ordering::Relaxed)
    }

    /// Sends one call to the address whose `turn` it is. After a transient error the call may have
    /// had its effect, or may yet. After any other error it has had none. Returns `None` if the
    /// metastore does not have the method.
    fn call(&self, turn: usize, method: &str, arguments: &Record) -> Result<Option<Record>> {
        if let Some(glue) = self.glue() {
            return glue.call(method, arguments);
        }
        let address = self
            .addresses
            .get(turn % self.addresses.len().max(1))
            .cloned()
            .unwrap_or_default();
        let deadline = Instant::now() + self.timeout;
        let cause = match self.exchange(&address, deadline, method, arguments) {
            Ok((TMessageType::Reply, reply)) => {
                self.last_turn.store(turn, Ordering::Relaxed);
                return Ok(Some(reply));
            }
            Ok((_, exception)) if exception.number(2) == UNKNOWN_METHOD => return Ok(None),
            Ok((_, exception)) => {
                return Err(Error::data(format!(
                    "the metastore refused {method}: {}",
                    exception.text(1)
                )));
            }
            Err(_) if Instant::now() >= deadline => {
                format!("it did not answer {method} in {:?}", self.timeout)
            }
            Err(thrift::Error::Transport(cause)) => cause.message,
            Err(_) => "its answer is not plain Thrift".into(),
        };
        Err(
            Error::transient(format!("the metastore at thrift://{address}: {cause}")).with_hint(
                "see that it runs, without SASL or TLS; if it is slow, raise --metastore-timeout",
            ),
        )
    }

    /// Connects, sends one request and reads the answer.
    fn exchange(
        &self,
        address: &str,
        deadline: Instant,
        method: &str,
        arguments: &Record,
    ) -> thrift::Result<(TMessageType, Record)> {
        let mut request = TBinaryOutputProtocol::new(Vec::new(), true);
        request.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        arguments.write(&mut request)?;
        let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
        for resolved in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&resolved, self.timeout));
        }
        let mut stream = stream?;
        stream.set_write_timeout(Some(self.timeout))?;
        stream.write_all(&request.transport)?;
        let mut reply = TBinaryInputProtocol::new(BufReader::new(Timed { stream, deadline }), true);
        let kind = reply.read_message_begin()?.message_type;
        Ok((kind, Record::read(&mut reply, 0)?))
    }

    /// Makes a call that changes nothing, and so is tried again after a failure. `absent` is the
    /// field of the reply that holds the call's exception for an unknown name.
    pub(super) fn ask(
        &self,
        method: &str,
        arguments: Record,
        absent: Option<i16>,
    ) -> Result<Answer> {
        let mut tries = 0;
        loop {
            let failure = match self.call(tries, method, &arguments) {
                Ok(None) => return Ok(Answer::UnknownMethod),
                Ok(Some(reply)) if absent.is_some_and(|absent| reply.0.contains_key(&absent)) => {
                    return Ok(Answer::Absent);
                }
                Ok(Some(reply)) => match exception(method, &reply) {
                    Some(failure) => failure,
                    None if reply.0.contains_key(&RESULT) => return Ok(Answer::Reply(reply)),
                    None => Error::data(format!("the metastore gave no result for {method}")),
                },
                Err(failure) => failure,
            };
            let Some(pause) = PAUSES.get(tries) else {
                return Err(failure.at(format!("after {} tries", tries + 1)));
            };
            std::thread::sleep(*pause);
            tries += 1;
        }
    }

    /// Makes a call that changes nothing, and to which no name may be unknown.
    pub(super) fn fetch(&self, method: &str, arguments: Record) -> Result<Record> {
        let reply = self.ask(method, arguments, None)?.reply(method)?;
        reply.ok_or_else(|| Error::internal(format!("{method} found nothing")))
    }

    fn names(&self, method: &str, arguments: Record) -> Result<Vec<String>> {
        Ok(self.fetch(method, arguments)?.texts(RESULT))
    }

    /// Returns the names of all databases.
    pub fn databases(&self) -> Result<Vec<String>> {
        self.names("get_all_databases", Record::default())
    }

    /// Returns the names of a database's tables.
    pub fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.names("get_all_tables", Record::default().with(1, database))
    }

    /// Returns the names of a database's views.
    pub fn views(&self, database: &str) -> Result<Vec<String>> {
        let arguments = Record::default()
            .with(1, database)
            .with(2, "*")
            .with(3, "VIRTUAL_VIEW");
        let method = "get_tables_by_type";
        match self.ask(method, arguments, None)? {
            Answer::Reply(reply) => Ok(reply.texts(RESULT)),
            Answer::Absent | Answer::UnknownMethod => {
                let mut entries = self.entries(database, &self.tables(database)?)?;
                entries.retain(MetastoreEntry::is_view);
                Ok(entries.iter().map(MetastoreEntry::table_name).collect())
            }
        }
    }

    /// Returns the entries of the named tables that exist, in any order.
    pub(super) fn entries(&self, database: &str, names: &[String]) -> Result<Vec<MetastoreEntry>> {
        const NO_SUCH_DATABASE: Option<i16> = Some(3);
        const TABLES: i16 = 1;
        let mut found = Vec::new();
        for page in names.chunks(PAGE) {
            let request = Record::default()
                .with(1, database)
                .with(2, Value::texts(page))
                .with(3, capabilities());
            let arguments = Record::default().with(1, request);
            match self.ask("get_table_objects_by_name_req", arguments, NO_SUCH_DATABASE)? {
                Answer::Reply(reply) => {
                    let tables = reply.record(RESULT).records(TABLES);
                    found.extend(tables.into_iter().map(MetastoreEntry::Table));
                }
                Answer::Absent => {}
                Answer::UnknownMethod => {
                    for name in page {
                        found.extend(self.handle(database, name).entry()?);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Names one of the metastore's tables, which need not exist.
    pub(crate) fn handle(&self, database: &str, table: &str) -> Handle {
        Handle {
            metastore: self.clone(),
            database: database.into(),
            table: table.into(),
        }
    }

    /// Sends a call that changes something once, to the address whose `turn` it is.
    pub(super) fn send(&self, turn: usize, call: &Call) -> Result<()> {
        let reply = self.call(turn, call.method, &call.arguments)?;
        let reply = reply.ok_or_else(|| unknown_method(call.method))?;
        match exception(call.method, &reply) {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }

    /// Returns a database's location, or `None` if there is no such database.
    pub fn folder_of(&self, database: &str) -> Result<Option<String>> {
        const NO_SUCH_DATABASE: i16 = 1;
        const LOCATION: i16 = 3;
        let arguments = Record::default().with(1, database);
        let answer = self.ask("get_database", arguments, Some(NO_SUCH_DATABASE))?;
        let reply = answer.reply("get_database")?;
        Ok(reply.map(|reply| reply.record(RESULT).text(LOCATION)))
    }
}

fn exception(method: &str, reply: &Record) -> Option<Error> {
    let id = reply.0.keys().find(|id| **id != RESULT)?;
    let message = reply.record(*id).text(1);
    Some(Error::data(format!(
        "the metastore refused {method}: {}",
        message.lines().next().unwrap_or_default()
    )))
}

impl Handle {
    pub(super) fn arguments(&self) -> Record {
        Record::default()
            .with(1, &*self.database)
            .with(2, &*self.table)
    }

    /// Returns the name by which the table's log knows it, whatever its catalog is called.
    pub fn logged_name(&self) -> String {
        format!("{DEFAULT_NAME}.{}.{}", self.database, self.table)
    }

    /// Returns the table's entry, or `None` if there is no such table.
    pub fn entry(&self) -> Result<Option<MetastoreEntry>> {
        const NO_SUCH_TABLE: Option<i16> = Some(2);
        const TABLE: i16 = 1;
        let metastore = &self.metastore;
        // Hive 2.3 added this method, and Hive 4.0.1 removed the one before it.
        let request = Record::default().with(1, self.arguments().with(3, capabilities()));
        let table = match metastore.ask("get_table_req", request, NO_SUCH_TABLE)? {
            Answer::Reply(reply) => Some(reply.record(RESULT).record(TABLE)),
            Answer::Absent => None,
            Answer::UnknownMethod => {
                let answer = metastore.ask("get_table", self.arguments(), NO_SUCH_TABLE)?;
                answer.reply("get_table")?.map(|reply| reply.record(RESULT))
            }
        };
        Ok(table.map(MetastoreEntry::Table))
    }

    /// Returns the names of all partitions in one call, since the metastore cannot page them.
    pub fn partition_names(&self) -> Result<Vec<String>> {
        self.first_partition_names(-1)
    }

    /// Returns the names of up to `most` partitions, or of all if that number is negative.
    pub fn first_partition_names(&self, most: i16) -> Result<Vec<String>> {
        let arguments = self.arguments().with(3, Value::I16(most));
        self.metastore.names("get_partition_names", arguments)
    }

    /// Returns the entries of the named partitions that exist, in any order.
    pub fn partitions(&self, names: &[&str]) -> Result<Vec<MetastoreEntry>> {
        let mut found = Vec::new();
        for page in names.chunks(PAGE) {
            let reply = self.metastore.fetch(
                "get_partitions_by_names",
                self.arguments().with(3, Value::texts(page)),
            )?;
            let records = reply.records(RESULT);
            found.extend(records.into_iter().map(MetastoreEntry::Partition));
        }
        Ok(found)
    }

    /// Returns the folder that Hive gives to a table of this name that has no `LOCATION`.
    pub fn default_folder(&self) -> Result<Option<String>> {
        let folder = self.metastore.folder_of(&self.database)?;
        let folder = folder.filter(|folder| !folder.is_empty());
        Ok(folder.map(|folder| format!("{}/{}", folder.trim_end_matches('/'), self.table)))
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}.{}.{}",
            self.metastore.name, self.database, self.table
        )
    }
}
