//! Opens the files of a task's next splits while the task reads the present one.
//!
//! Opening a file in a bucket costs a request, and so does its deletion vector. That one request
//! brings all of a small file, and the footer of a larger one. Fetching ahead changes no row and no
//! batch, and a failure is reported only when the task reaches the split that it belongs to.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use redeal_common::{Cancellation, Error, Result};
use redeal_formats::{OpenFile, PinnedFile};
use redeal_proto::Split;
use redeal_storage::Location;
use redeal_table::{RowPositions, read_deletes};
use tokio_util::sync::CancellationToken;

use crate::task::Task;

const MAX_SPLITS_AHEAD: usize = 64;
/// The splits ahead hold at most the task's memory divided by this number.
const MEMORY_DIVISOR: u64 = 16;
/// About the most that a deleted row takes in a Roaring bitmap.
const BYTES_PER_DELETED_ROW: u64 = 2;

/// What a split needs from storage before its rows can be read.
pub(crate) struct Fetched {
    pub file: OpenFile,
    /// The rows of the file that its table has deleted. A damaged file is reported before a failure
    /// to read these.
    pub deleted: Result<RowPositions>,
}

/// Hands out what a task's splits need, in their order. Dropping it stops the fetches.
pub(crate) struct Prefetcher {
    task: Arc<Task>,
    /// The fetches that have been started and not taken, in the order of their splits.
    ahead: VecDeque<Fetch>,
    stop: CancellationToken,
}

struct Fetch {
    /// The position of the split among the task's.
    split: usize,
    bytes: u64,
    thread: JoinHandle<Result<Fetched>>,
}

impl Prefetcher {
    pub fn new(task: Arc<Task>) -> Self {
        Self {
            stop: task.handle.cancel.child_token(),
            task,
            ahead: VecDeque::new(),
        }
    }

    /// Returns what the split at this position needs, and starts to fetch for those after it.
    pub fn take(&mut self, at: usize) -> Result<Fetched> {
        // A writer may pass over some of its splits, and come back to them later.
        self.ahead.retain(|fetch| fetch.split >= at);
        let started = self.ahead.pop_front_if(|fetch| fetch.split == at);
        self.fetch_after(at);
        match started.map(|fetch| fetch.thread.join()) {
            Some(Ok(fetched)) => fetched,
            Some(Err(panic)) => Err(Error::from_panic(panic.as_ref())),
            None => fetch(&self.task.spec.splits[at]),
        }
    }

    /// Starts as many of the fetches after a split as the bounds allow.
    fn fetch_after(&mut self, current: usize) {
        let held: u64 = self.ahead.iter().map(|fetch| fetch.bytes).sum();
        let mut room = (self.task.spec.memory / MEMORY_DIVISOR).saturating_sub(held);
        let first = self.ahead.back().map_or(current, |fetch| fetch.split) + 1;
        let splits = self.task.spec.splits.iter().enumerate();
        for (at, split) in splits.skip(first).take(MAX_SPLITS_AHEAD - self.ahead.len()) {
            let bytes = bytes_held_by(split);
            if bytes > room || !is_in_bucket(split) {
                return;
            }
            // Without a thread, the task fetches for the split when it gets there.
            let Ok(thread) = self.spawn(split.clone()) else {
                return;
            };
            room -= bytes;
            self.ahead.push_back(Fetch {
                split: at,
                bytes,
                thread,
            });
        }
    }

    /// Fetches on a thread of its own, since the calls to storage block.
    fn spawn(&self, split: Split) -> std::io::Result<JoinHandle<Result<Fetched>>> {
        let stop = self.stop.clone();
        let cancellation = Cancellation::when(move || stop.is_cancelled());
        std::thread::Builder::new()
            .name("prefetch".into())
            .spawn(move || cancellation.run(|| fetch(&split)))
    }
}

impl Drop for Prefetcher {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

fn fetch(split: &Split) -> Result<Fetched> {
    let file = file_of(split).open_for_rows()?;
    let deleted = match &split.deletes {
        Some(deletes) => read_deletes(deletes),
        None => Ok(RowPositions::default()),
    };
    Ok(Fetched { file, deleted })
}

pub(crate) fn file_of(split: &Split) -> PinnedFile<'_> {
    PinnedFile {
        path: &split.path,
        size: split.size,
        version: split.version.as_deref(),
    }
}

fn is_in_bucket(split: &Split) -> bool {
    matches!(
        Location::from_text(&split.path),
        Ok(Location::Object { .. })
    )
}

/// Returns about how much memory a split's [`Fetched`] takes.
fn bytes_held_by(split: &Split) -> u64 {
    let deleted = split.deletes.as_ref().map_or(0, |deletes| deletes.rows);
    let vector = deleted.saturating_mul(BYTES_PER_DELETED_ROW);
    vector.saturating_add(file_of(split).bytes_fetched_for_rows())
}
