//! Reads what the last leader left, and writes this one's journal in batches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::TryFutureExt;
use prost::Message;
use redeal_client::random_bits;
use redeal_common::{Error, ErrorKind, Fault, Hasher, JobId, Result};
use redeal_proto::stored_value::Kind;
use redeal_proto::{ClusterRecord, EndedJob, Records, StoredValue, required};
use redeal_storage::Location;
use tokio::sync::watch;

use super::etcd::{CLUSTER, Lease, Mutation};
use crate::blocking::blocking;
use crate::job::{History, JournalItem, JournalReader, Stall};

const FORMAT: u32 = 1;
/// etcd takes 1.5 MiB and 128 operations a request, and 2 GB in all. What is over these goes to the
/// warehouse.
const MAX_VALUE_BYTES: usize = 128 << 10;
const MAX_JOB_BYTES: usize = 2 << 20;
const MAX_WRITE_BYTES: usize = 1 << 20;
const MAX_WRITE_MUTATIONS: usize = 100;
const MAX_BATCH_ITEMS: usize = 4096;
const BULK_FOLDER: &str = ".redeal-state";
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Fewer failures in a row are no news, as when one member of etcd is restarted.
const FAILURES_OF_A_STALL: u32 = 3;
/// A leader with nothing to store asks this often whether etcd would take a write.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// The state that earlier leaders have left.
#[derive(Default)]
pub(crate) struct Inherited {
    pub cluster: ClusterRecord,
    /// A job whose records are damaged has that error in place of its history.
    pub jobs: BTreeMap<JobId, Result<History>>,
    pub ended: Vec<(JobId, EndedJob)>,
}

/// A store writes the journal of one term to etcd, and large values to the warehouse.
pub(crate) struct Store {
    lease: Lease,
    bulk: Location,
    cluster: ClusterRecord,
    version: i64,
    usage: BTreeMap<JobId, Usage>,
    /// The groups of keys that have files in the warehouse.
    with_bulk: BTreeSet<String>,
    stall: watch::Sender<Option<Stall>>,
}

/// The room that a job's records take in etcd.
#[derive(Clone, Copy, Default)]
struct Usage {
    values: u64,
    bytes: usize,
}

impl Usage {
    fn add(&mut self, value: &[u8]) {
        self.values += 1;
        self.bytes += value.len();
    }
}

fn group(kind: &str, job: JobId) -> String {
    format!("{kind}/{job}")
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the stored state is damaged: {cause}"))
}

impl Store {
    /// Starts a term, and returns once that is stored.
    pub async fn open(lease: Lease, warehouse: &Location) -> Result<(Self, Inherited)> {
        let cluster = ClusterRecord {
            format: FORMAT,
            id: random_bits(),
            ..ClusterRecord::default()
        };
        let mut store = Self {
            lease,
            bulk: warehouse.join(BULK_FOLDER),
            cluster,
            version: 0,
            usage: BTreeMap::new(),
            with_bulk: BTreeSet::new(),
            stall: watch::Sender::default(),
        };
        let mut inherited = Inherited::default();
        for (key, entry) in store.lease.etcd.read_all().await? {
            if key == CLUSTER {
                store.cluster = ClusterRecord::decode(entry.value()).map_err(damaged)?;
                store.version = entry.version();
                if store.cluster.format > FORMAT {
                    return Err(Error::invalid(format!(
                        "etcd holds state of format {}, from a newer redeal",
                        store.cluster.format
                    )));
                }
            }
            store.load(&key, entry.value(), &mut inherited).await?;
        }
        store.cluster.term += 1;
        // This write is tried once. After a failure the coordinator says why it cannot lead, and
        // campaigns again.
        let cluster = store.cluster.encode_to_vec();
        let is_stored = store.lease.write(store.version, &cluster, &[]).await?;
        store.advance(is_stored)?;
        inherited.cluster = store.cluster;
        Ok((store, inherited))
    }

    async fn load(&mut self, key: &str, value: &[u8], inherited: &mut Inherited) -> Result<()> {
        let mut names = key.split('/');
        let (Some(kind), Some(Ok(job))) = (names.next(), names.next().map(str::parse::<JobId>))
        else {
            return Ok(());
        };
        let bytes = match self.fetch(group(kind, job), value).await {
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            other => other,
        };
        if kind == "ended" {
            match bytes.and_then(|bytes| EndedJob::decode(bytes).map_err(damaged)) {
                Ok(ended) => inherited.ended.push((job, ended)),
                Err(error) => {
                    inherited.jobs.insert(job, Err(error));
                }
            }
            return Ok(());
        }
        self.usage.entry(job).or_default().add(value);
        let history = inherited
            .jobs
            .entry(job)
            .or_insert_with(|| Ok(History::default()));
        match bytes.and_then(|bytes| Records::decode(bytes).map_err(damaged)) {
            Ok(batch) => {
                if let Ok(history) = history {
                    for record in batch.records {
                        history.add(record);
                    }
                }
            }
            Err(error) => *history = Err(error),
        }
        Ok(())
    }

    async fn fetch(&mut self, group: String, value: &[u8]) -> Result<Bytes> {
        let name = match required(StoredValue::decode(value).map_err(damaged)?.kind, "value")? {
            Kind::Inline(bytes) => return Ok(bytes),
            Kind::Pointer(name) => name,
        };
        let file = self.folder(&group).join(&name);
        self.with_bulk.insert(group);
        blocking(move || {
            let bytes = file
                .read()?
                .filter(|bytes| Hasher::default().raw(bytes).finish().to_string() == name);
            bytes.ok_or_else(|| damaged(format!("{file} is missing or has changed")))
        })
        .await
    }

    fn folder(&self, group: &str) -> Location {
        self.bulk.join(&group.replace('/', "-"))
    }

    /// Stores items until this leader is fenced off. While etcd or the warehouse is away or full,
    /// it says so to the journal, and waits.
    pub async fn run(mut self, reader: JournalReader) -> Error {
        let JournalReader { mut items, stall } = reader;
        self.stall = stall;
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                count = items.recv_many(&mut batch, MAX_BATCH_ITEMS) => if count == 0 {
                    return Error::internal("the journal was closed");
                },
                () = self.probe() => continue,
            }
            if let Err(error) = self.store(batch.drain(..)).await {
                return error;
            }
        }
    }

    /// Finds out, before a job has to, that etcd takes no writes.
    async fn probe(&self) {
        tokio::time::sleep(PROBE_INTERVAL).await;
        self.retry_until_done(|| self.lease.probe()).await;
    }

    async fn store(&mut self, items: impl Iterator<Item = JournalItem>) -> Result<()> {
        let mut records = BTreeMap::<JobId, Records>::new();
        // A job that is to be forgotten has `None`.
        let mut ended = BTreeMap::new();
        let mut actions = Vec::new();
        let before = self.cluster;
        for item in items {
            match item {
                JournalItem::Records(job, more) => {
                    records.entry(job).or_default().records.extend(more)
                }
                JournalItem::Archive(job, summary) => {
                    records.remove(&job);
                    ended.insert(job, Some(summary));
                }
                JournalItem::Forget(job, number) => {
                    self.cluster.forgotten = self.cluster.forgotten.max(number);
                    ended.insert(job, None);
                }
                JournalItem::Roster {
                    workers,
                    last_worker,
                } => {
                    self.cluster.workers = workers;
                    self.cluster.last_worker = last_worker;
                }
                JournalItem::Then(act) => actions.push(act),
            }
        }

        // The mutations of one unit are never split between writes.
        let mut units = Vec::new();
        let mut dropped = Vec::new();
        for (job, records) in records {
            let usage = self.usage.get(&job).copied().unwrap_or_default();
            let key = format!("{}/{:016x}", group("jobs", job), usage.values);
            let room = MAX_JOB_BYTES.saturating_sub(usage.bytes);
            let value = self.value(group("jobs", job), records, room).await;
            self.usage.entry(job).or_default().add(&value);
            units.push(vec![Mutation::Put(key, value)]);
        }
        for (job, summary) in ended {
            self.usage.remove(&job);
            dropped.push(group("jobs", job));
            if summary.is_none() {
                dropped.push(group("ended", job));
            }
            let mutation = match summary {
                Some(summary) => Mutation::Put(
                    group("ended", job),
                    self.value(group("ended", job), summary, usize::MAX).await,
                ),
                None => Mutation::Delete(group("ended", job)),
            };
            units.push(vec![
                mutation,
                Mutation::DeleteBelow(group("jobs", job) + "/"),
            ]);
        }
        if !units.is_empty() || self.cluster != before {
            self.write_units(units).await?;
        }
        for act in actions {
            act();
        }
        for group in dropped {
            if let Some(folder) = self.with_bulk.take(&group).map(|group| self.folder(&group)) {
                tokio::task::spawn_blocking(move || {
                    if let Err(error) = folder.remove_all() {
                        tracing::warn!("{error}");
                    }
                });
            }
        }
        Ok(())
    }

    /// Returns the value that etcd holds for a message: the message itself, or the name of a file
    /// in the warehouse. That name is the file's digest, so a file that a deposed leader writes
    /// replaces nothing that matters.
    async fn value(&mut self, group: String, message: impl Message, room: usize) -> Vec<u8> {
        let bytes = Bytes::from(message.encode_to_vec());
        let most = Fault::SmallValues
            .planted()
            .and_then(|most| most.parse().ok())
            .unwrap_or(MAX_VALUE_BYTES);
        if bytes.len() <= most.min(room) {
            return StoredValue {
                kind: Some(Kind::Inline(bytes)),
            }
            .encode_to_vec();
        }
        let name = Hasher::default().raw(&bytes).finish().to_string();
        let file = self.folder(&group).join(&name);
        self.with_bulk.insert(group);
        self.retry_until_done(|| {
            let file = file.clone();
            let bytes = bytes.clone();
            blocking(move || file.write(bytes)).map_err(Stall::from)
        })
        .await;
        StoredValue {
            kind: Some(Kind::Pointer(name)),
        }
        .encode_to_vec()
    }

    async fn write_units(&mut self, units: Vec<Vec<Mutation>>) -> Result<()> {
        let mut mutations = Vec::new();
        let mut bytes = 0;
        for unit in units {
            if bytes > MAX_WRITE_BYTES || mutations.len() > MAX_WRITE_MUTATIONS {
                self.write(&std::mem::take(&mut mutations)).await?;
                bytes = 0;
            }
            for mutation in &unit {
                if let Mutation::Put(_, value) = mutation {
                    bytes += value.len();
                }
            }
            mutations.extend(unit);
        }
        self.write(&mutations).await
    }

    async fn write(&mut self, mutations: &[Mutation]) -> Result<()> {
        let cluster = self.cluster.encode_to_vec();
        let write = || self.lease.write(self.version, &cluster, mutations);
        let is_stored = self.retry_until_done(write).await;
        self.advance(is_stored)
    }

    fn advance(&mut self, is_stored: bool) -> Result<()> {
        if !is_stored {
            return Err(Error::transient("a write to etcd was fenced off"));
        }
        self.version += 1;
        Ok(())
    }

    /// Repeats a request until it succeeds. The journal is stalled for as long as that fails.
    async fn retry_until_done<T, F>(&self, request: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, Stall>>,
    {
        let mut failures = 0_u32;
        loop {
            match request().await {
                Ok(answer) => {
                    if self.stall.send_replace(None).is_some() {
                        tracing::info!("the state of jobs can be stored again");
                    }
                    return answer;
                }
                Err(stall) => {
                    failures = failures.saturating_add(1);
                    if stall.is_full || failures >= FAILURES_OF_A_STALL {
                        self.report_stall(stall);
                    }
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Keeps the first cause of a stall, since each member of etcd may fail in its own words.
    fn report_stall(&self, stall: Stall) {
        let known = self.stall.borrow().as_ref().map(|known| known.is_full);
        if known != Some(stall.is_full) {
            let Error { message, hint, .. } = stall.as_error();
            tracing::warn!(hint, "{message}");
            self.stall.send_replace(Some(stall));
        }
    }
}
