//! The transaction in which a statement reads ACID tables.
//!
//! Hive's cleaner deletes the files that a compaction has replaced. It waits for the locks on their
//! partition, or in later versions for the transactions that were open. So a statement opens a
//! transaction, takes shared locks in it, and keeps it alive until its job has ended. If the
//! transaction is lost, the worst outcome is a job that fails because a file is gone.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use redeal_common::{Error, ErrorKind, JobId, Result, check_cancelled};
use serde::{Deserialize, Serialize};

use super::client::{Answer, Handle, Metastore, RESULT};
use super::mutation::Call;
use super::wire::{Record, Value};
use super::write_ids::{Snapshot, ValidIds};

/// Hive's default is to abort a transaction after five minutes without a heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(200);
pub(super) const CLIENT: &str = "redeal";

// The values of the metastore's enums.
const SHARED_READ: Value = Value::I32(1);
pub(super) const TABLE_LEVEL: Value = Value::I32(2);
const PARTITION_LEVEL: Value = Value::I32(3);
const SELECT: Value = Value::I32(1);
pub(super) const ACQUIRED: i32 = 1;
pub(super) const WAITING: i32 = 2;

#[derive(Clone, Serialize, Deserialize)]
struct Transaction {
    metastore: Metastore,
    id: i64,
    /// What `SHOW LOCKS` says of the transaction's owner.
    agent: String,
}

impl Transaction {
    /// Sends a request that names the transaction in one of its fields, to each address in turn
    /// until one answers.
    fn send(&self, method: &'static str, field: i16) -> Result<()> {
        let request = Record::default().with(field, Value::I64(self.id));
        let call = Call {
            method,
            arguments: Record::default().with(1, request),
        };
        let mut outcome = Ok(());
        for turn in 0..self.metastore.addresses().len() {
            outcome = self.metastore.send(turn, &call);
            if !matches!(&outcome, Err(error) if error.kind == ErrorKind::Transient) {
                break;
            }
        }
        outcome
    }

    /// Sends heartbeats until the other end of `stop` is dropped, or the transaction is gone.
    fn keep_alive(&self, stop: &mpsc::Receiver<()>, mut pause: Duration) {
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = HEARTBEAT;
            if let Err(error) = self.send("heartbeat", 2) {
                tracing::warn!(
                    "cannot renew the read lock of transaction {}: {error}",
                    self.id
                );
                if error.kind != ErrorKind::Transient {
                    return;
                }
            }
        }
    }
}

/// An open transaction with its locks, which a thread keeps alive. Dropping it ends the
/// transaction, and blocks while it does.
pub struct ReadLock {
    transaction: Transaction,
    /// Whether a later leader would take the transaction over, so that only a release ends it.
    is_stored: bool,
    _stop: mpsc::Sender<()>,
}

impl ReadLock {
    /// Opens a transaction. Returns `None` if the metastore is too old to have write ids.
    pub(super) fn open(metastore: &Metastore, job: JobId) -> Result<Option<Self>> {
        let probe = write_ids_request(&[], &ValidIds::default());
        if let Answer::UnknownMethod = metastore.ask("get_valid_write_ids", probe, None)? {
            return Ok(None);
        }
        let agent = format!("{CLIENT} job {job}");
        let request = Record::default()
            .with(1, Value::I32(1))
            .with(2, CLIENT)
            .with(3, CLIENT)
            .with(4, &*agent);
        let reply = metastore.fetch("open_txns", Record::default().with(1, request))?;
        let id = reply.record(RESULT).longs(1).pop();
        let transaction = Transaction {
            metastore: metastore.clone(),
            id: id.ok_or_else(|| Error::data("the metastore has opened no transaction"))?,
            agent,
        };
        Self::holding(transaction, HEARTBEAT).map(Some)
    }

    fn holding(transaction: Transaction, first_pause: Duration) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let beating = transaction.clone();
        std::thread::Builder::new()
            .name("read-lock".into())
            .spawn(move || beating.keep_alive(&stopped, first_pause))
            .map_err(|error| Error::io("start the heartbeats of a read lock", &error))?;
        Ok(Self {
            transaction,
            is_stored: false,
            _stop: stop,
        })
    }

    pub(super) fn is_in(&self, metastore: &Metastore) -> bool {
        self.transaction.metastore.addresses() == metastore.addresses()
    }

    /// Locks a table and some of its partitions. It waits for a writer's exclusive lock for as long
    /// as a call to the metastore may take.
    pub(crate) fn lock(&self, table: &Handle, partitions: &[&str]) -> Result<()> {
        let component = |level| {
            Record::default()
                .with(1, SHARED_READ)
                .with(2, level)
                .with(3, &*table.database)
                .with(4, &*table.table)
                .with(6, SELECT)
                .with(7, Value::Bool(true))
        };
        let partitions = partitions
            .iter()
            .map(|name| component(PARTITION_LEVEL).with(5, *name));
        let components = [component(TABLE_LEVEL)].into_iter().chain(partitions);
        let request = Record::default()
            .with(1, Value::records(components))
            .with(2, Value::I64(self.transaction.id))
            .with(3, CLIENT)
            .with(4, CLIENT)
            .with(5, &*self.transaction.agent);
        let metastore = &self.transaction.metastore;
        let call = |method, request| -> Result<Record> {
            Ok(metastore
                .fetch(method, Record::default().with(1, request))?
                .record(RESULT))
        };
        let mut reply = call("lock", request)?;
        let deadline = Instant::now() + metastore.timeout();
        while reply.number(2) == WAITING && Instant::now() < deadline {
            check_cancelled()?;
            std::thread::sleep(LOCK_POLL);
            let id = Value::I64(reply.long(1).unwrap_or_default());
            reply = call("check_lock", Record::default().with(1, id))?;
        }
        if reply.number(2) == ACQUIRED {
            return Ok(());
        }
        Err(
            Error::transient(format!("another writer has locked {table}"))
                .with_hint("run the statement again, or wait longer with --metastore-timeout"),
        )
    }

    /// Returns which transactions and which writes of a table have committed by now.
    pub(crate) fn snapshot(&self, table: &Handle) -> Result<Snapshot> {
        let metastore = &self.transaction.metastore;
        let incomplete = || Error::data("the metastore's list of transactions is incomplete");
        let open = metastore
            .fetch("get_open_txns", Record::default())?
            .record(RESULT);
        let highest = open.long(1).ok_or_else(incomplete)?;
        let transactions = ValidIds::new(highest, &open.longs(2), open.bytes(4));

        let name = format!("{}.{}", table.database, table.table).to_lowercase();
        let request = write_ids_request(&[name], &transactions);
        let reply = metastore.fetch("get_valid_write_ids", request)?;
        let own = reply
            .record(RESULT)
            .records(1)
            .pop()
            .ok_or_else(incomplete)?;
        let highest = own.long(2).ok_or_else(incomplete)?;
        Ok(Snapshot {
            transactions,
            writes: ValidIds::new(highest, &own.longs(3), own.bytes(5)),
        })
    }

    /// Returns the text from which a later leader takes the lock over. From now on, dropping the
    /// lock only stops its heartbeats.
    pub fn store(&mut self) -> Result<String> {
        self.is_stored = true;
        serde_json::to_string(&self.transaction).map_err(Error::internal)
    }

    /// Takes over a stored lock, and renews it at once. This call does not block.
    pub fn restore(stored: &str) -> Result<Self> {
        let transaction = serde_json::from_str(stored).map_err(Error::internal)?;
        let mut lock = Self::holding(transaction, Duration::ZERO)?;
        lock.is_stored = true;
        Ok(lock)
    }

    /// Ends the transaction, even if it has been stored.
    pub fn release(mut self) {
        self.is_stored = false;
    }
}

impl Drop for ReadLock {
    fn drop(&mut self) {
        // The metastore aborts the transaction by itself in time.
        if !self.is_stored
            && let Err(error) = self.transaction.send("commit_txn", 1)
        {
            let id = self.transaction.id;
            tracing::warn!("cannot release the read lock of transaction {id}: {error}");
        }
    }
}

fn write_ids_request(tables: &[String], transactions: &ValidIds) -> Record {
    let request = Record::default()
        .with(1, Value::texts(tables))
        .with(2, &*transactions.to_string());
    Record::default().with(1, request)
}
