//! The outputs that a worker holds, and their ways to the shuffle store and from draining peers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use redeal_common::{AttemptId, Cancellation, Error, Phase, Result};
use redeal_proto::worker_message::Kind as Message;
use redeal_proto::{
    Attempt, BlockRequest, CopyOrder, CopyReport, TaskOutput, TaskReport, required, task_report,
};
use redeal_shuffle::{BlockSet, upload};
use redeal_storage::ShuffleStore;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::resources::Resources;
use crate::task::pass;

const UPLOADS_AT_ONCE: usize = 2;
const COPIES_AT_ONCE: usize = 4;
const UPLOAD_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// The finished attempts of a worker. They outlive a link, so that the next leader can take them
/// over.
pub(crate) struct Outputs<'a> {
    worker: &'a Resources,
    held: HashMap<AttemptId, Held>,
    /// The copies that are being made. Dropping a guard stops its copy.
    copying: HashMap<AttemptId, DropGuard>,
    /// A transfer that is stopped gives `None`.
    transfers: JoinSet<Option<Transfer>>,
    uploader: Arc<Uploader>,
    copy_turns: Arc<Semaphore>,
}

struct Held {
    /// What the attempt has reported. Once the journal has that, only the digest is kept.
    output: Box<TaskOutput>,
    is_stored: bool,
    /// Dropping this stops the upload.
    _upload: DropGuard,
}

/// The end of an upload or a copy.
enum Transfer {
    Uploaded(AttemptId),
    Copied(AttemptId, Box<CopyOrder>, Result<BlockSet>),
}

impl<'a> Outputs<'a> {
    pub fn new(worker: &'a Resources) -> Self {
        Self {
            worker,
            held: HashMap::new(),
            copying: HashMap::new(),
            transfers: JoinSet::new(),
            uploader: Arc::new(Uploader {
                turns: Semaphore::new(UPLOADS_AT_ONCE),
                is_failing: AtomicBool::new(false),
            }),
            copy_turns: Arc::new(Semaphore::new(COPIES_AT_ONCE)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Keeps a finished attempt, serves its blocks, and starts to upload them if there is a store.
    pub fn keep(
        &mut self,
        attempt: AttemptId,
        output: TaskOutput,
        blocks: Option<BlockSet>,
        store: Option<ShuffleStore>,
    ) {
        let stop = CancellationToken::new();
        if let Some(blocks) = blocks.map(Arc::new) {
            self.worker.store.insert(attempt, Arc::clone(&blocks));
            if let Some(store) = store.filter(|_| blocks.is_whole()) {
                let upload = Arc::clone(&self.uploader).run(attempt, blocks, store, stop.clone());
                self.transfers
                    .spawn(stop.clone().run_until_cancelled_owned(upload));
            }
        }
        let held = Held {
            output: Box::new(output),
            is_stored: false,
            _upload: stop.drop_guard(),
        };
        self.held.insert(attempt, held);
    }

    /// Starts to copy an output from a draining worker.
    pub fn copy(&mut self, mut order: CopyOrder) -> Result<()> {
        let copy = AttemptId::from(required(order.copy, "copy")?);
        let request = BlockRequest {
            maps: vec![required(order.source, "source")?],
            end_bucket: u32::MAX,
            is_for_copy: true,
            spent_buckets: std::mem::take(&mut order.spent_buckets),
            ..BlockRequest::default()
        };
        let services = self.worker.services.clone();
        let turns = Arc::clone(&self.copy_turns);
        let fetch = async move {
            let _turn = turns.acquire().await;
            pass(Phase::HandOver, copy.task).await;
            let blocks = services.fetcher.peers.fetch(&order.address, request);
            let blocks = BlockSet::copy_of(blocks, services.scratch).await;
            Transfer::Copied(copy, Box::new(order), blocks)
        };
        let stop = CancellationToken::new();
        self.transfers
            .spawn(stop.clone().run_until_cancelled_owned(fetch));
        self.copying.insert(copy, stop.drop_guard());
        Ok(())
    }

    /// Stops the copies that are being made, since the leader that wanted them is gone.
    pub fn stop_copying(&mut self) {
        self.copying.clear();
    }

    /// Drops one attempt's output.
    pub fn remove(&mut self, attempt: AttemptId) {
        self.copying.remove(&attempt);
        self.held.remove(&attempt);
        self.worker.store.remove(&[attempt]);
    }

    /// Drops the outputs of the attempts that are chosen.
    pub fn remove_all(&mut self, is_chosen: impl Fn(&AttemptId) -> bool) {
        self.copying.retain(|attempt, _| !is_chosen(attempt));
        let removed = self.held.extract_if(|attempt, _| is_chosen(attempt));
        let removed: Vec<_> = removed.map(|(attempt, _)| attempt).collect();
        self.worker.store.remove(&removed);
    }

    /// Waits for a transfer that the leader must hear of, or returns `None` once none is left.
    pub async fn next_message(&mut self) -> Option<Message> {
        loop {
            match self.transfers.join_next().await? {
                Ok(Some(Transfer::Uploaded(attempt)))
                    if let Some(held) = self.held.get_mut(&attempt) =>
                {
                    held.is_stored = true;
                    return Some(Message::Stored(attempt.into()));
                }
                Ok(Some(Transfer::Copied(copy, order, blocks)))
                    if self.copying.contains_key(&copy) =>
                {
                    self.copying.remove(&copy);
                    let kept = blocks.and_then(|blocks| self.keep_copy(copy, *order, blocks));
                    if let Err(error) = &kept {
                        tracing::info!("cannot take over the output of {}: {error}", copy.task);
                    }
                    return Some(Message::Copied(CopyReport {
                        copy: Some(copy.into()),
                        is_whole: kept.is_ok(),
                    }));
                }
                _ => {}
            }
        }
    }

    fn keep_copy(&mut self, copy: AttemptId, order: CopyOrder, blocks: BlockSet) -> Result<()> {
        if blocks.digest().prefix() != order.blocks_digest {
            return Err(Error::transient("its blocks do not match their digest"));
        }
        let store = ShuffleStore::from_text(&order.shuffle_store)?;
        self.keep(copy, only_digest(order.digest), Some(blocks), store);
        Ok(())
    }

    /// Returns the report of each output, for a new link.
    pub fn reports(&self) -> Vec<TaskReport> {
        let report = |(attempt, held): (&AttemptId, &Held)| TaskReport {
            attempt: Some((*attempt).into()),
            outcome: Some(task_report::Outcome::Output(TaskOutput::clone(
                &held.output,
            ))),
        };
        self.held.iter().map(report).collect()
    }

    /// Keeps only the digests of these attempts' reports.
    pub fn shorten_reports(&mut self, attempts: Vec<Attempt>) {
        for attempt in attempts {
            if let Some(held) = self.held.get_mut(&attempt.into()) {
                *held.output = only_digest(held.output.digest.clone());
            }
        }
    }

    /// Returns the attempts whose output has been uploaded.
    pub fn stored(&self) -> impl Iterator<Item = AttemptId> {
        let stored = self.held.iter().filter(|(_, held)| held.is_stored);
        stored.map(|(attempt, _)| *attempt)
    }
}

fn only_digest(digest: Bytes) -> TaskOutput {
    TaskOutput {
        digest,
        ..TaskOutput::default()
    }
}

/// Uploads outputs in the background, a few at a time.
struct Uploader {
    turns: Semaphore,
    /// Only the first of a run of failures is logged.
    is_failing: AtomicBool,
}

impl Uploader {
    /// Tries until the upload succeeds. Nothing waits for it, so a store that is away costs only
    /// what it would have saved.
    async fn run(
        self: Arc<Self>,
        attempt: AttemptId,
        blocks: Arc<BlockSet>,
        store: ShuffleStore,
        stop: CancellationToken,
    ) -> Transfer {
        loop {
            let _turn = self.turns.acquire().await;
            pass(Phase::Upload, attempt.task).await;
            let blocks = Arc::clone(&blocks);
            let store = store.clone();
            let token = stop.clone();
            let cancellation = Cancellation::when(move || token.is_cancelled());
            let send = move || cancellation.run(|| upload(&blocks, attempt.task, &store));
            let sent = tokio::task::spawn_blocking(send).await;
            let Err(error) = sent.map_err(Error::internal).flatten() else {
                self.is_failing.store(false, Ordering::Relaxed);
                return Transfer::Uploaded(attempt);
            };
            if !stop.is_cancelled() && !self.is_failing.swap(true, Ordering::Relaxed) {
                tracing::warn!("the shuffle store takes no output for now: {error}");
            }
            tokio::time::sleep(UPLOAD_RETRY_PAUSE).await;
        }
    }
}
