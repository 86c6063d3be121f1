//! Serves a Parquet reader from an object, fetching the column chunks that it will want ahead of it
//! and in parallel.
//!
//! The reader is the one that local files get, so its batches are the same wherever a file lies.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use redeal_common::{Error, Result};

use super::{Object, PART_BYTES, Pending};

/// This much of a file's end is read at once, which covers the footer of most files.
const TAIL_BYTES: u64 = 64 << 10;
/// Fetching this many bytes takes about as long as a second request would.
const SMALL_OBJECT_BYTES: u64 = 1 << 20;
/// Chunks this close are fetched together, since a request costs more than the bytes between them.
const MAX_GAP: u64 = 256 << 10;
const READ_AHEAD: u64 = 32 << 20;

/// What an object is opened for, which decides how much of its end the first request fetches.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Little but the object's footer will be read.
    Footer,
    /// The object's content will be read, so a small object is fetched whole.
    Content,
}

impl Purpose {
    /// Returns how many bytes are fetched, and then kept, when an object of this size is opened.
    pub fn tail_bytes(self, size: u64) -> u64 {
        match self {
            Self::Content if size <= SMALL_OBJECT_BYTES => size,
            Self::Content | Self::Footer => size.min(TAIL_BYTES),
        }
    }
}

/// Neighbouring chunks that one request fetches. Their bytes are dropped once the reader has
/// reached each of them.
struct Run {
    range: Range<u64>,
    chunks_left: usize,
    pending: Option<Pending<Option<Bytes>>>,
    bytes: Option<Bytes>,
}

struct Chunk {
    range: Range<u64>,
    column: usize,
    run: usize,
}

/// An object that is read by ranges, with the announced ranges fetched ahead of the reader.
pub struct Ranged {
    object: Object,
    size: u64,
    etag: Option<String>,
    tail: Bytes,
    /// The announced chunks, in the order of the file.
    chunks: Vec<Chunk>,
    /// The runs that cover the chunks, in the order of the file.
    runs: Vec<Run>,
    started_runs: usize,
    /// The chunk that the reader is in, for each column.
    current: HashMap<usize, (usize, Bytes)>,
}

impl Ranged {
    /// Opens an object and fetches its tail. Every further request fails once the object has
    /// another size or ETag.
    pub fn open(object: Object, size: u64, etag: Option<&str>, purpose: Purpose) -> Result<Self> {
        let mut ranged = Self {
            object,
            size,
            etag: etag.map(str::to_owned),
            tail: Bytes::new(),
            chunks: Vec::new(),
            runs: Vec::new(),
            started_runs: 0,
            current: HashMap::new(),
        };
        match ranged.read_now(size - purpose.tail_bytes(size)..size) {
            Ok(tail) => ranged.tail = tail,
            // A range beyond the end of a shortened object is refused like any bad request.
            Err(_) if ranged.has_another_size() => return Err(ranged.changed()),
            Err(error) => return Err(error),
        }
        Ok(ranged)
    }

    /// Announces the chunks that will be read, each with its column.
    pub fn expect(&mut self, mut chunks: Vec<(Range<u64>, usize)>) {
        chunks.retain(|(range, _)| {
            !range.is_empty() && range.start < self.tail_start() && range.end <= self.size
        });
        chunks.sort_by_key(|(range, _)| range.start);
        for (range, column) in chunks {
            let near = |run: &&mut Run| {
                range.start <= run.range.end + MAX_GAP && range.end - run.range.start <= PART_BYTES
            };
            match self.runs.last_mut().filter(near) {
                Some(run) => {
                    run.range.end = run.range.end.max(range.end);
                    run.chunks_left += 1;
                }
                None => self.runs.push(Run {
                    range: range.clone(),
                    chunks_left: 1,
                    pending: None,
                    bytes: None,
                }),
            }
            self.chunks.push(Chunk {
                range,
                column,
                run: self.runs.len() - 1,
            });
        }
    }

    /// Returns at least `length` bytes from `start` on, or all bytes up to the end of the object.
    pub fn read(&mut self, start: u64, length: u64) -> Result<Bytes> {
        let end = start.saturating_add(length).min(self.size);
        let start = start.min(self.size);
        if start >= self.tail_start() {
            return Ok(self.tail.slice((start - self.tail_start()) as usize..));
        }
        let at = self
            .chunks
            .partition_point(|chunk| chunk.range.start <= start)
            .checked_sub(1);
        if let Some(at) = at.filter(|at| end <= self.chunks[*at].range.end)
            && let Some(chunk) = self.chunk(at)?
        {
            return Ok(chunk.slice((start - self.chunks[at].range.start) as usize..));
        }
        self.read_now(start..end.max(start + TAIL_BYTES).min(self.size))
    }

    fn tail_start(&self) -> u64 {
        self.size - self.tail.len() as u64
    }

    fn has_another_size(&self) -> bool {
        matches!(self.object.head(), Ok(Some(found)) if found.size != self.size)
    }

    /// Returns the bytes of a chunk, or `None` if they have been dropped.
    fn chunk(&mut self, at: usize) -> Result<Option<Bytes>> {
        let Chunk {
            ref range,
            column,
            run,
        } = self.chunks[at];
        if let Some((_, bytes)) = self
            .current
            .get(&column)
            .filter(|(current, _)| *current == at)
        {
            return Ok(Some(bytes.clone()));
        }
        let horizon = self.runs[run].range.end + READ_AHEAD;
        while let Some(next) = self
            .runs
            .get_mut(self.started_runs)
            .filter(|next| next.range.start < horizon)
        {
            next.pending = Some(self.object.fetch(
                next.range.clone(),
                self.size,
                self.etag.as_deref(),
            )?);
            self.started_runs += 1;
        }
        if let Some(pending) = self.runs[run].pending.take() {
            self.runs[run].bytes = Some(pending.wait()?.ok_or_else(|| self.changed())?);
        }
        let run = &mut self.runs[run];
        let Some(bytes) = &run.bytes else {
            return Ok(None);
        };
        let bytes = bytes.slice(
            (range.start - run.range.start) as usize..(range.end - run.range.start) as usize,
        );
        run.chunks_left -= 1;
        if run.chunks_left == 0 {
            run.bytes = None;
        }
        self.current.insert(column, (at, bytes.clone()));
        Ok(Some(bytes))
    }

    fn read_now(&self, range: Range<u64>) -> Result<Bytes> {
        self.object
            .fetch(range, self.size, self.etag.as_deref())?
            .wait()?
            .ok_or_else(|| self.changed())
    }

    fn changed(&self) -> Error {
        Error::data(format!(
            "{} is truncated, or changed while the job was reading it",
            self.object.url
        ))
    }
}
