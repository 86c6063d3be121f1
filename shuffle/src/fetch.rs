//! Fetches one piece of a shuffle input from wherever its outputs are, and waits for those that are
//! lost. Every copy of an output has the same blocks, so a piece may mix them freely.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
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
}

impl Fetcher {
    /// Creates a fetcher whose work runs on `io`.
    pub fn new(peers: Arc<Peers>, io: Handle) -> Self {
        Self {
            peers,
            directory: Directory::default(),
            io,
            store_reader: StoreReader::default(),
        }
    }
}

/// What holds up the fetches of one attempt.
#[derive(Default)]
pub struct FetchState {
    waiting: AtomicU32,
    reading_store: AtomicU32,
}

impl FetchState {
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
    /// The tasks that any of the attempt's pieces come from.
    pub tasks: Range<u32>,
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

    /// Reads each output's object. One that is missing or damaged is reported by itself. If the
    /// store is away, all of the attempt's outputs there are, so that they are made again together.
    async fn ask_store(
        &self,
        store: ShuffleStore,
        stored: Vec<(TaskId, u64)>,
        request: &BlockRequest,
        fetched: &mut Fetched,
    ) {
        let _reading = Counted::new(&self.state.reading_store);
        let read = |(task, digest)| self.read_object(store.clone(), task, digest, request.clone());
        let mut answers = stream::iter(stored.clone())
            .map(read)
            .buffered(STORE_READS_AT_ONCE);
        let mut tasks = stored.into_iter().map(|(task, _)| task);
        let directory = &self.fetcher.directory;
        while let Some((answer, task)) = answers.next().await.zip(tasks.next()) {
            let error = match answer {
                Ok(blocks) => {
                    fetched.blocks.extend(blocks);
                    continue;
                }
                Err(error) => error,
            };
            fetched.missing.push(task.index);
            if error.kind == ErrorKind::Data {
                directory.note_not_stored(&self.table, [task].into_iter(), &error.message);
                continue;
            }
            let all = self.tasks.clone().map(|index| TaskId { index, ..task });
            directory.note_not_stored(&self.table, all, &error.message);
            fetched.missing.extend(tasks.map(|task| task.index));
            break;
        }
    }

    async fn read_object(
        &self,
        store: ShuffleStore,
        task: TaskId,
        digest: u64,
        request: BlockRequest,
    ) -> Result<Vec<Block>> {
        let fetcher = Arc::clone(&self.fetcher);
        let deadline = Instant::now() + STORE_TIMEOUT;
        let read = move || {
            Cancellation::when(move || Instant::now() > deadline)
                .run(|| fetcher.store_reader.read(&store, task, digest, &request))
        };
        // A read of a mounted folder may hang, and heeds no cancellation.
        match tokio::time::timeout(STORE_TIMEOUT, tokio::task::spawn_blocking(read)).await {
            Ok(answer) => answer.map_err(Error::internal)?,
            Err(_) => Err(Error::transient("the shuffle store does not answer")),
        }
    }
}
