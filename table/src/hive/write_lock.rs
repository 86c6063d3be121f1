//! The exclusive lock on a table that Iceberg's writers take in a Hive Metastore.

use std::time::{Duration, Instant};

use redeal_common::{Error, JobId, Result};

use super::client::{Handle, RESULT};
use super::mutation::Call;
use super::read_lock::{ACQUIRED, CLIENT, TABLE_LEVEL, WAITING};
use super::wire::{Record, Value};

const POLL: Duration = Duration::from_millis(50);

// The values of the metastore's enums.
const EXCLUSIVE: Value = Value::I32(3);
const NO_TRANSACTION: Value = Value::I32(6);

/// A lock that is held until it is released, or until the metastore times it out.
pub(super) struct WriteLock<'a> {
    table: &'a Handle,
    id: i64,
    /// What `SHOW LOCKS` says of the lock's owner.
    agent: String,
}

impl<'a> WriteLock<'a> {
    /// Waits for the lock for as long as a call to the metastore may take, or twice that if an
    /// earlier try of the same job holds it.
    pub fn take(table: &'a Handle, job: JobId) -> Result<Self> {
        let agent = format!("{CLIENT} job {job}");
        let component = Record::default()
            .with(1, EXCLUSIVE)
            .with(2, TABLE_LEVEL)
            .with(3, &*table.database)
            .with(4, &*table.table)
            .with(6, NO_TRANSACTION);
        let request = Record::default()
            .with(1, Value::records([component]))
            .with(3, CLIENT)
            .with(4, CLIENT)
            .with(5, &*agent);
        let reply = (table.metastore).fetch("lock", Record::default().with(1, request));
        let reply = reply.map_err(|error| {
            error.with_hint(
                "a metastore needs its transaction tables to lock; if all writers of the table go \
                 without, on Hive 2.3.10, 4.0 or later, set 'engine.hive.lock-enabled'='false'",
            )
        })?;
        let reply = reply.record(RESULT);
        let id = reply.long(1);
        let id = id.ok_or_else(|| Error::data("the metastore has given no lock"))?;
        let lock = Self { table, id, agent };
        let acquire = || -> Result<bool> {
            Ok(reply.number(2) == ACQUIRED
                || lock.wait()?
                || (lock.release_earlier_tries()? && lock.wait()?))
        };
        match acquire() {
            Ok(true) => Ok(lock),
            outcome => {
                lock.release();
                outcome?;
                Err(Error::data(format!("another writer has locked {table}"))
                    .with_hint("run the statement again, or wait longer with --metastore-timeout"))
            }
        }
    }

    fn request(id: i64) -> Record {
        Record::default().with(1, Record::default().with(1, Value::I64(id)))
    }

    /// Says whether the lock has been granted in time.
    fn wait(&self) -> Result<bool> {
        let metastore = &self.table.metastore;
        let deadline = Instant::now() + metastore.timeout();
        loop {
            let reply = metastore.fetch("check_lock", Self::request(self.id))?;
            let state = reply.record(RESULT).number(2);
            if state != WAITING || Instant::now() >= deadline {
                return Ok(state == ACQUIRED);
            }
            std::thread::sleep(POLL);
        }
    }

    /// Releases the job's earlier locks, whose calls have timed out by now. A leader that is still
    /// alive fails to renew its lock, and so makes no call. Says whether there were any.
    fn release_earlier_tries(&self) -> Result<bool> {
        const AGENT: i16 = 13;
        let request = Record::default().with(1, self.table.arguments());
        let reply = self.table.metastore.fetch("show_locks", request)?;
        let locks = reply.record(RESULT).records(1);
        let own = locks.iter().filter(|lock| lock.text(AGENT) == self.agent);
        let ids = own.filter_map(|lock| lock.long(1));
        let earlier = Vec::from_iter(ids.filter(|id| *id < self.id));
        for id in &earlier {
            self.send("unlock", *id)?;
        }
        Ok(!earlier.is_empty())
    }

    fn send(&self, method: &'static str, id: i64) -> Result<()> {
        let metastore = &self.table.metastore;
        let arguments = Self::request(id);
        metastore.send(metastore.last_turn(), &Call { method, arguments })
    }

    /// Fails if the lock has been lost.
    pub fn renew(&self) -> Result<()> {
        self.send("heartbeat", self.id)
    }

    pub fn release(self) {
        // The metastore ends the lock by itself in time.
        if let Err(error) = self.send("unlock", self.id) {
            tracing::warn!("cannot release the lock on {}: {error}", self.table);
        }
    }
}
