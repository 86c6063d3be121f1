//! Reads one sorted side of a merge join in pieces that end where keys do.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalSortExpr;
use futures::TryStreamExt;

use super::keyed::{KeyEncoder, Keyed};
use crate::task::Task;
use crate::task::spool::{Spool, Spooled};

/// Neighbouring rows of a sorted batch.
#[derive(Clone)]
pub(super) struct Piece {
    pub keyed: Arc<Keyed>,
    pub rows: Range<usize>,
}

impl Piece {
    fn whole(keyed: Keyed) -> Self {
        Self {
            rows: 0..keyed.batch.num_rows(),
            keyed: Arc::new(keyed),
        }
    }

    /// Returns the first row whose key fails a test that only the least keys pass.
    pub fn partition_point(&self, passes: impl Fn(&[u8]) -> bool) -> usize {
        let Range { mut start, mut end } = self.rows;
        while start < end {
            let middle = start.midpoint(end);
            if passes(self.keyed.key(middle)) {
                start = middle + 1;
            } else {
                end = middle;
            }
        }
        start
    }

    /// Returns the rows from `start` on that have its key.
    pub fn run_from(&self, start: usize) -> Range<usize> {
        let key = self.keyed.key(start);
        let other = (start + 1..self.rows.end).find(|row| self.keyed.key(*row) != key);
        start..other.unwrap_or(self.rows.end)
    }
}

/// All rows of a side whose keys lie in some range.
pub(super) struct Chunk {
    pub first_key: Vec<u8>,
    pub last_key: Vec<u8>,
    pub row_count: usize,
    /// Whether the chunk is known to hold only keys with a NULL in them.
    pub has_only_null_keys: bool,
    rows: ChunkRows,
}

enum ChunkRows {
    InOneBatch(Piece),
    /// The rows of one key may fill any number of batches.
    OfOneKey(Spooled, Arc<KeyEncoder>),
}

impl Chunk {
    /// Reads the chunk's rows, which may be done any number of times.
    pub fn pieces(
        &self,
        task: &Arc<Task>,
    ) -> Result<Box<dyn Iterator<Item = Result<Piece>> + Send>> {
        Ok(match &self.rows {
            ChunkRows::InOneBatch(piece) => Box::new(std::iter::once(Ok(piece.clone()))),
            ChunkRows::OfOneKey(spooled, encoder) => {
                let encoder = Arc::clone(encoder);
                let batches = spooled.read(task)?;
                Box::new(batches.map(move |batch| encoder.encode(batch?).map(Piece::whole)))
            }
        })
    }
}

/// The rows of a side that the join has not taken yet.
pub(super) struct SortedSide {
    input: SendableRecordBatchStream,
    encoder: Arc<KeyEncoder>,
    /// The rows that are left of the latest batch.
    rest: Option<Piece>,
    has_ended: bool,
}

impl SortedSide {
    pub fn new(input: SendableRecordBatchStream, order: &[PhysicalSortExpr]) -> Result<Self> {
        Ok(Self {
            encoder: Arc::new(KeyEncoder::new(order, &input.schema())?),
            input,
            rest: None,
            has_ended: false,
        })
    }

    /// Returns the rows that are left of a batch, without taking them.
    async fn peek(&mut self) -> Result<Option<Piece>> {
        while !self.has_ended && self.rest.as_ref().is_none_or(|rest| rest.rows.is_empty()) {
            let batch = self.input.try_next().await?;
            self.has_ended = batch.is_none();
            let keyed = batch.map(|batch| self.encoder.encode(batch)).transpose()?;
            self.rest = keyed.map(Piece::whole);
        }
        Ok(self.rest.clone())
    }

    /// Takes rows of one batch whose keys pass a test that only the least keys pass. Returns `None`
    /// if no such row is left.
    pub async fn take_while(&mut self, passes: impl Fn(&[u8]) -> bool) -> Result<Option<Piece>> {
        let Some(mut piece) = self.peek().await? else {
            return Ok(None);
        };
        let end = piece.partition_point(passes);
        self.rest = Some(Piece {
            keyed: Arc::clone(&piece.keyed),
            rows: end..piece.rows.end,
        });
        piece.rows.end = end;
        Ok((!piece.rows.is_empty()).then_some(piece))
    }

    /// Takes the next chunk. The rows of a key that reaches the end of a batch are a chunk of their
    /// own, which goes through `spool`.
    pub async fn take_chunk(&mut self, spool: &mut Spool) -> Result<Option<Chunk>> {
        let Some(Piece { keyed, rows }) = self.peek().await? else {
            return Ok(None);
        };
        let first_key = keyed.key(rows.start).to_vec();
        let open_key = keyed.key(rows.end - 1);
        if let Some(piece) = self.take_while(|key| key < open_key).await? {
            return Ok(Some(Chunk {
                first_key,
                last_key: keyed.key(piece.rows.end - 1).to_vec(),
                row_count: piece.rows.len(),
                has_only_null_keys: false,
                rows: ChunkRows::InOneBatch(piece),
            }));
        }
        let mut row_count = 0;
        while let Some(piece) = self.take_while(|key| key == open_key).await? {
            row_count += piece.rows.len();
            spool.push(piece.keyed.batch.slice(piece.rows.start, piece.rows.len()))?;
        }
        Ok(Some(Chunk {
            last_key: first_key.clone(),
            first_key,
            row_count,
            has_only_null_keys: keyed.has_null_key(rows.start),
            rows: ChunkRows::OfOneKey(spool.take()?, Arc::clone(&self.encoder)),
        }))
    }
}
