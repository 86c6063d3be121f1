//! Keeps results from the `GetFlightInfo` that offers them to the `DoGet` that takes them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arrow::array::{Array, RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow_flight::FlightData;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::Status;

/// A result waits this long to be taken.
const RESULT_WAIT: Duration = Duration::from_secs(60);
const MAX_WAITING_RESULTS: usize = 1024;
/// With its headers, a batch of this size is within the 4 MiB that gRPC clients take by default.
const MAX_BATCH_BYTES: usize = 3 << 20;

/// The rows of a result. Dropping them cancels their query.
pub(super) struct Rows {
    pub columns: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch, Status>>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self {
            columns: batch.schema(),
            batches: stream::iter([Ok(batch)]).boxed(),
        }
    }
}

impl Rows {
    /// Encodes the rows as the messages of a `DoGet`.
    pub fn into_messages(self) -> BoxStream<'static, Result<FlightData, Status>> {
        let batches = self
            .batches
            .map(|batch| Ok::<_, FlightError>(cut(batch?)?))
            .map_ok(|parts| stream::iter(parts).map(Ok))
            .try_flatten();
        // The encoder would cut batches by the size of their allocations. All columns of a block
        // share one, which it would count once for each of their buffers.
        FlightDataEncoderBuilder::new()
            .with_max_flight_data_size(usize::MAX)
            .with_schema(self.columns)
            .build(batches)
            .map_err(Status::from)
            .boxed()
    }
}

/// Returns the bytes of a batch's values, whatever allocations they lie in.
pub(super) fn bytes_of(batch: &RecordBatch) -> Result<usize, ArrowError> {
    let columns = batch.columns().iter();
    columns
        .map(|column| column.to_data().get_slice_memory_size())
        .sum()
}

/// Halves a batch until each part is small enough or has one row. The halves are copies, since the
/// size of a sliced list includes the items outside the slice.
fn cut(batch: RecordBatch) -> Result<Vec<RecordBatch>, ArrowError> {
    let rows = batch.num_rows() as u64;
    if rows <= 1 || bytes_of(&batch)? <= MAX_BATCH_BYTES {
        return Ok(vec![batch]);
    }
    let mut parts = Vec::new();
    for half in [0..rows / 2, rows / 2..rows] {
        let half = take_record_batch(&batch, &UInt64Array::from_iter_values(half))?;
        parts.extend(cut(half)?);
    }
    Ok(parts)
}

/// The results that no client has asked for yet, by their handles and oldest first.
#[derive(Clone, Default)]
pub(super) struct WaitingResults(Arc<Mutex<VecDeque<(Bytes, Rows)>>>);

impl WaitingResults {
    fn queue(&self) -> MutexGuard<'_, VecDeque<(Bytes, Rows)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a result, and returns its handle. If too many wait, the oldest is dropped, so that a
    /// client which never fetches its results keeps no other client out.
    pub fn keep(&self, rows: Rows) -> Bytes {
        let handle = Bytes::copy_from_slice(uuid::Uuid::new_v4().as_bytes());
        let mut queue = self.queue();
        if queue.len() >= MAX_WAITING_RESULTS {
            queue.pop_front();
        }
        queue.push_back((handle.clone(), rows));
        let results = self.clone();
        let expiring = handle.clone();
        tokio::spawn(async move {
            tokio::time::sleep(RESULT_WAIT).await;
            results.take(&expiring);
        });
        handle
    }

    /// Gives a result away, unless it has been taken or dropped.
    pub fn take(&self, handle: &Bytes) -> Option<Rows> {
        let mut queue = self.queue();
        let position = queue.iter().position(|(own, _)| own == handle)?;
        queue.remove(position).map(|(_, rows)| rows)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;

    use super::*;

    #[tokio::test]
    async fn results_that_are_never_fetched_make_room_for_new_ones() {
        let results = WaitingResults::default();
        let keep = |_| results.keep(RecordBatch::new_empty(Arc::new(Schema::empty())).into());
        let handles: Vec<_> = (0..=MAX_WAITING_RESULTS).map(keep).collect();
        assert!(results.take(&handles[0]).is_none());
        assert!(handles[1..].iter().all(|own| results.take(own).is_some()));
    }
}
