//! Fetches one piece of a shuffle input from wherever its outputs are, and waits for those that are
//! lost. Every copy of an output has the same blocks, so a piece may mix them freely.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use redeal_common::{Cancellation, Error, ErrorKind, JobId, Result, StageId, TaskId};
use redeal_proto::{Attempt, Block, BlockRequest, Peers, Piece};
use redeal_storage::ShuffleStore;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::directory::{Directory, Sources, Table};
use crate::stored::StoreReader;

/// A piece is given up after so many tries in which a worker failed. The fault may then be this
/// worker's own, and the task had better run elsewhere.
const MAX_FAILED_TRIES: u32 = 3;
/// The store is taken to be away if it has not served an output in this time.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);
/// A store that was away is not asked again for this long.
const STORE_REST: Duration = Duration::from_secs(60);
const STORE_READS_AT_ONCE: usize = 16;

/// What all readers of one worker share.
pub struct Fetcher {
    /// The links to other workers.
    pub peers: Arc<Peers>,
    /// The places of the outputs that the worker's tasks read.
    pub directory: Directory,
    /// Fetches run here, where computing cannot starve them.
    pub(crate) io: Handle,
    store_reader: StoreReader,
    /// When the store last failed as a whole, and how.
    store_failure: Mutex<Option<(Instant, Error)>>,
}

impl Fetcher {
    /// Creates a fetcher whose work runs on `io`.
    pub fn new(peers: Arc<Peers>, io: Handle) -> Self {
        Self {
            peers,
            directory: Directory::default(),
            io,
            store_reader: StoreReader::default(),
            store_failure: Mutex::default(),
        }
    }

    /// Reads one output from the store, or fails at once if the store has just been away.
    async fn read_stored(
        self: Arc<Self>,
        store: ShuffleStore,
        task: TaskId,
        digest: u64,
        request: BlockRequest,
    ) -> Result<Vec<Block>> {
        let failure = || {
            self.store_failure
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some((since, error)) = &*failure()
            && since.elapsed() < STORE_REST
        {
            return Err(error.clone());
        }
        let fetcher = Arc::clone(&self);
        let deadline = Instant::now() + STORE_TIMEOUT;
        let read = move || {
            Cancellation::when(move || Instant::now() > deadline)
                .run(|| fetcher.store_reader.read(&store, task, digest, &request))
        };
        // A read of a mounted folder may hang, and heeds no cancellation.
        let answer = tokio::time::timeout(STORE_TIMEOUT, tokio::task::spawn_blocking(read)).await;
        let error = match answer {
            Ok(Ok(Ok(blocks))) => return Ok(blocks),
            Ok(Ok(Err(error))) if error.kind == ErrorKind::Data => return Err(error),
            Ok(Ok(Err(error))) if error.kind != ErrorKind::Cancelled => error,
            _ => Error::transient("the shuffle store does not answer"),
        };
        *failure() = Some((Instant::now(), error.clone()));
        Err(error)
    }
}

/// What holds up the fetches of one attempt, and how many requests they have made.
#[derive(Default)]
pub struct FetchState {
    waiting: AtomicU32,
    reading_store: AtomicU32,
    requests: AtomicU64,
}

impl FetchState {
    /// Returns how often a worker or the shuffle store has been asked for blocks.
    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// Returns whether a fetch waits to be told where a lost output is.
    pub fn is_waiting(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Returns whether a fetch waits for the shuffle store, which it does for a bounded time.
    pub fn is_reading_store(&self) -> bool {
        self.reading_store.load(Ordering::Relaxed) > 0
    }
}

/// Counts a fetch for as long as it lives.
struct Counted<'a>(&'a AtomicU32);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One stage's output, as one attempt reads it.
pub(crate) struct Source {
    pub fetcher: Arc<Fetcher>,
    pub state: Arc<FetchState>,
    pub job: JobId,
    pub stage: StageId,
    pub table: watch::Sender<Table>,
}

/// What has come of a piece so far.
#[derive(Default)]
struct Fetched {
    blocks: Vec<Block>,
    /// The tasks whose blocks are still to be fetched.
    missing: Vec<u32>,
}

impl Source {
    /// Returns the blocks of a piece, bucket by bucket and then in the order of their tasks.
    pub async fn fetch(self: Arc<Self>, piece: Piece) -> Result<Vec<Block>> {
        let request = BlockRequest {
            first_bucket: piece.first_bucket,
            end_bucket: piece.end_bucket,
            from: piece.from,
            to: piece.to,
            ..BlockRequest::default()
        };
        let mut fetched = Fetched {
            missing: piece.places().tasks().collect(),
            ..Fetched::default()
        };
        let mut table = self.table.subscribe();
        let mut failed_tries = 0;
        while !fetched.missing.is_empty() {
            let Sources {
                held,
                stored,
                store,
                unknown,
            } = (table.borrow_and_update()).sources(self.job, self.stage, &fetched.missing);
            fetched.missing = unknown;
            if held.is_empty() && stored.is_empty() {
                self.wait_for_change(&mut table).await?;
                continue;
            }
            let requests = (held.len() + stored.len()) as u64;
            self.state.requests.fetch_add(requests, Ordering::Relaxed);
            if let Err(error) = self.ask_workers(held, &request, &mut fetched).await {
                failed_tries += 1;
                if failed_tries == MAX_FAILED_TRIES {
                    return Err(error);
                }
            }
            if !stored.is_empty() {
                let store = store.ok_or_else(|| Error::internal("an output is in no store"))?;
                self.ask_store(store, stored, &request, &mut fetched).await;
            }
        }
        // The sort is stable, and each source gives a task's blocks in their order.
        let mut blocks = fetched.blocks;
        blocks.sort_by_key(|block| (block.header.bucket, block.header.map));
        Ok(blocks)
    }

    async fn wait_for_change(&self, table: &mut watch::Receiver<Table>) -> Result<()> {
        let _waiting = Counted::new(&self.state.waiting);
        self.fetcher.directory.announce();
        let changed = table.changed().await;
        self.fetcher.directory.announce();
        changed.map_err(Error::internal)
    }

    /// Sends one request to each worker, and reads each to its end. Returns the last failure.
    async fn ask_workers(
        &self,
        held: impl IntoIterator<Item = (String, Vec<Attempt>)>,
        request: &BlockRequest,
        fetched: &mut Fetched,
    ) -> Result<()> {
        let ask = async |(address, maps): (String, Vec<Attempt>)| {
            let tasks: Vec<_> = maps.iter().map(|map| map.task).collect();
            let request = BlockRequest {
                maps,
                ..request.clone()
            };
            let blocks = self.fetcher.peers.fetch(&address, request);
            (tasks, blocks.try_collect::<Vec<_>>().await)
        };
        let mut outcome = Ok(());
        for (tasks, answer) in futures::future::join_all(held.into_iter().map(ask)).await {
            match answer {
                Ok(blocks) => fetched.blocks.extend(blocks),
                Err(error) => {
                    if let ErrorKind::InputLost(lost) = &error.kind {
                        let directory = &self.fetcher.directory;
                        directory.note_not_held(&self.table, lost, &error.message);
                    }
                    fetched.missing.extend(tasks);
                    outcome = Err(error);
                }
            }
        }
        outcome
    }

    async fn ask_store(
        &self,
        store: ShuffleStore,
        stored: Vec<(TaskId, u64)>,
        request: &BlockRequest,
        fetched: &mut Fetched,
    ) {
        let _reading = Counted::new(&self.state.reading_store);
        let read = |(task, digest): (TaskId, u64)| {
            let fetcher = Arc::clone(&self.fetcher);
            let answer = fetcher.read_stored(store.clone(), task, digest, request.clone());
            answer.map(move |answer| (task, answer))
        };
        let mut answers = stream::iter(stored)
            .map(read)
            .buffer_unordered(STORE_READS_AT_ONCE);
        while let Some((task, answer)) = answers.next().await {
            match answer {
                Ok(blocks) => fetched.blocks.extend(blocks),
                Err(error) => {
                    let directory = &self.fetcher.directory;
                    directory.note_not_stored(&self.table, task, &error);
                    fetched.missing.push(task.index);
                }
            }
        }
    }
}
