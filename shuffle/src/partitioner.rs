//! Sorts rows into the blocks of their buckets. The caller chooses each row's bucket.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, NullBufferBuilder};
use arrow::buffer::NullBuffer;
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use redeal_common::{Error, Result};
use redeal_proto::Block;

use crate::codec::{Density, encode};
use crate::packed::{Column, FewStrings, Numbers, Packed};
use crate::scratch::Scratch;
use crate::{BLOCK_ROWS, BlockSet};

/// Sorting by bucket takes this many bytes for each row.
const INDEX_BYTES: usize = 24;
/// A column of a batch takes about this many bytes besides its values.
const COLUMN_BYTES: usize = 256;

/// What a partitioner needs to know of the task that it works for.
pub struct PartitionerConfig {
    /// The task's index in its stage, which goes into the header of each block.
    pub map: u32,
    /// This many bytes of rows are gathered first, since a block of a few rows costs more in headers
    /// than in data.
    pub buffer_bytes: u64,
    /// About how many bytes the rows of one block take when they are unpacked.
    pub block_bytes: usize,
    /// How hard the blocks are packed.
    pub density: Density,
    /// The room in which the finished blocks are kept.
    pub scratch: Arc<Scratch>,
}

/// A partitioner buffers rows, sorts them by bucket and encodes them as blocks. Within a bucket,
/// rows keep the order in which they were pushed.
pub struct Partitioner {
    map: u32,
    /// The buffered rows are flushed once they take this many bytes.
    limit: usize,
    block_bytes: usize,
    density: Density,
    gathered: Vec<Packed>,
    /// The bucket of each gathered row.
    buckets: Vec<u32>,
    gathered_bytes: usize,
    blocks: BlockSet,
}

/// Where each gathered row goes, once they are sorted by bucket.
struct Order<'a> {
    gathered: &'a [Packed],
    places: &'a [u32],
    /// For each place, the batch and the row in it.
    sources: OnceCell<Vec<(usize, usize)>>,
}

impl Partitioner {
    /// Creates a partitioner that holds no rows.
    pub fn new(config: PartitionerConfig) -> Self {
        Self {
            map: config.map,
            limit: config.buffer_bytes as usize,
            block_bytes: config.block_bytes,
            density: config.density,
            gathered: Vec::new(),
            buckets: Vec::new(),
            gathered_bytes: 0,
            blocks: BlockSet::new(config.scratch),
        }
    }

    /// Adds rows, with the bucket of each. A column that is plain in every batch is plain in the
    /// blocks.
    pub fn push(&mut self, batch: Packed, buckets: &[u32]) -> Result<()> {
        if batch.rows > 0 {
            self.gathered_bytes += batch.logical_bytes()
                + INDEX_BYTES * batch.rows
                + COLUMN_BYTES * batch.columns.len();
            self.gathered.push(batch);
            self.buckets.extend_from_slice(buckets);
        }
        if self.gathered_bytes >= self.limit {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Flushes the buffered rows, and returns all blocks in the order of their buckets.
    pub fn finish(mut self) -> Result<BlockSet> {
        self.flush()?;
        self.blocks.seal();
        Ok(self.blocks)
    }

    fn flush(&mut self) -> Result<()> {
        let gathered = std::mem::take(&mut self.gathered);
        let bytes = std::mem::take(&mut self.gathered_bytes);
        let Some(Packed { schema, .. }) = gathered.first() else {
            return Ok(());
        };
        let block_rows = (self.block_bytes * self.buckets.len() / bytes).clamp(1, BLOCK_ROWS);
        let mut buckets = Vec::new();
        let mut ranges = Vec::new();
        let mut start = 0;
        let lowest = self.buckets.iter().copied().min().unwrap_or(0);
        for (bucket, end) in (lowest..).zip(sort_by_bucket(&mut self.buckets, lowest)) {
            ranges.extend(
                (start..end)
                    .step_by(block_rows)
                    .map(|first| first..end.min(first + block_rows)),
            );
            buckets.resize(ranges.len(), bucket);
            start = end;
        }

        // A column at a time, so that the column stays in the cache while every block takes its
        // rows from it.
        let order = Order {
            gathered: &gathered,
            places: &self.buckets,
            sources: OnceCell::new(),
        };
        let mut blocks = vec![Vec::new(); ranges.len()];
        for (at, field) in schema.fields().iter().enumerate() {
            let columns = order
                .column_of_blocks(at, field.data_type(), &ranges)
                .map_err(Error::data)?;
            for (block, column) in blocks.iter_mut().zip(columns) {
                block.push(column);
            }
        }
        for ((bucket, range), columns) in buckets.into_iter().zip(ranges).zip(blocks) {
            let body = encode(&columns, range.len(), self.density).map_err(Error::data)?;
            self.blocks
                .append(Block::new(self.map, bucket, range.len() as u64, body))?;
        }
        self.buckets.clear();
        Ok(())
    }
}

impl Order<'_> {
    /// Returns column `at` of each block. A block is given as a range of places.
    fn column_of_blocks(
        &self,
        at: usize,
        data_type: &DataType,
        blocks: &[Range<usize>],
    ) -> Result<Vec<Column>, ArrowError> {
        let parts: Vec<&Column> = self
            .gathered
            .iter()
            .map(|batch| &batch.columns[at])
            .collect();
        if let Some(sorted) = self.scatter(&parts) {
            return Ok(blocks
                .iter()
                .map(|block| sorted.slice(block.start, block.len()))
                .collect());
        }
        let arrays = parts
            .iter()
            .map(|part| part.unpack(data_type))
            .collect::<Result<Vec<_>, _>>()?;
        let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
        let was_plain = parts.iter().all(|part| matches!(part, Column::Plain(_)));
        let block = |block: &Range<usize>| {
            let array = interleave(&arrays, &self.sources()[block.clone()])?;
            Ok(if was_plain {
                Column::Plain(array)
            } else {
                Column::pack(&array)
            })
        };
        blocks.iter().map(block).collect()
    }

    /// Puts a column's rows in their places without unpacking them, if all parts are packed alike.
    fn scatter(&self, parts: &[&Column]) -> Option<Column> {
        if let Some(numbers) = Column::all_numbers(parts) {
            let nulls = self.scatter_nulls(parts);
            return Numbers::scatter(&numbers, self.places, nulls).map(Column::Numbers);
        }
        let text = Column::all_text(parts)?;
        FewStrings::scatter(&text, self.places, self.scatter_nulls(parts)).map(Column::Text)
    }

    fn scatter_nulls(&self, parts: &[&Column]) -> Option<NullBuffer> {
        let mut is_valid = NullBufferBuilder::new(self.places.len());
        is_valid.append_n_non_nulls(self.places.len());
        let mut places = self.places;
        for array in parts.iter().map(|part| part.array()) {
            if let Some(nulls) = array.nulls() {
                for row in (!nulls.inner()).set_indices() {
                    is_valid.set_bit(places[row] as usize, false);
                }
            }
            places = &places[array.len()..];
        }
        is_valid.finish()
    }

    fn sources(&self) -> &[(usize, usize)] {
        self.sources.get_or_init(|| {
            let mut sources = vec![(0, 0); self.places.len()];
            let mut places = self.places.iter();
            for (batch, Packed { rows, .. }) in self.gathered.iter().enumerate() {
                (0..*rows)
                    .zip(&mut places)
                    .for_each(|(row, place)| sources[*place as usize] = (batch, row));
            }
            sources
        })
    }
}

/// A stable counting sort. It replaces each row's bucket with its place, and returns where each
/// bucket's rows end, from the `lowest` on.
fn sort_by_bucket(rows: &mut [u32], lowest: u32) -> Vec<usize> {
    let highest = rows.iter().copied().max().unwrap_or(lowest);
    let mut next = vec![0; (highest - lowest) as usize + 1];
    for bucket in rows.iter() {
        next[(bucket - lowest) as usize] += 1;
    }
    let mut total = 0;
    for count in &mut next {
        total += std::mem::replace(count, total);
    }
    for row in rows {
        let place = &mut next[(*row - lowest) as usize];
        *row = *place as u32;
        *place += 1;
    }
    next
}

#[cfg(test)]
mod tests {
    use arrow::array::{
        ArrayRef, Decimal128Array, Int16Array, Int64Array, RecordBatch, StringArray, UInt32Array,
        UInt64Array,
    };
    use arrow::compute::{concat_batches, take_record_batch};
    use futures::TryStreamExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn as_columns(values: &[Option<i128>]) -> RecordBatch {
        let each = || values.iter().copied();
        // Long strings that differ only in the middle, and short ones that differ only in their
        // length.
        let text = |value: i128| match value % 3 {
            0 => format!("12345678{}é2345678", value as u16),
            1 => "\0".repeat(value as usize % 20),
            _ => (value as u16).to_string(),
        };
        let columns: [ArrayRef; 5] = [
            Arc::new(each().collect::<Decimal128Array>()),
            Arc::new(
                each()
                    .map(|value| value.map(|value| value as i64))
                    .collect::<Int64Array>(),
            ),
            Arc::new(
                each()
                    .map(|value| value.map(|value| value as u64))
                    .collect::<UInt64Array>(),
            ),
            Arc::new(
                each()
                    .map(|value| value.map(|value| value as i16))
                    .collect::<Int16Array>(),
            ),
            Arc::new(each().map(|value| value.map(text)).collect::<StringArray>()),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("7", column, true))).unwrap()
    }

    fn batch() -> impl Strategy<Value = Vec<Option<i128>>> {
        let base = prop_oneof![
            4 => Just(0),
            1 => Just(i128::from(i64::MAX)),
            1 => Just(i128::MIN),
            1 => any::<i128>(),
        ];
        let offsets = prop::sample::select(vec![(0.001, 3), (0.9, 9), (0.999, 9), (0.999, 600)])
            .prop_flat_map(|(present, most)| {
                prop::collection::vec(prop::option::weighted(present, any::<u128>()), 1..most)
            });
        (base, prop_oneof![0..128_u32, 110..128_u32], offsets).prop_map(|(base, shift, offsets)| {
            offsets
                .into_iter()
                .map(|offset| {
                    offset.map(|offset| base.wrapping_add((offset >> shift >> 1) as i128))
                })
                .collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 600,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn values_of_any_range_reach_their_buckets_in_order(
            batches in prop::collection::vec(batch(), 1..4),
            buckets in 1..4_u32,
            density in prop::sample::select(vec![Density::Arrow, Density::Dense]),
        ) {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let _inside = runtime.enter();
            let all = as_columns(&batches.concat());
            let bucket_of: Vec<u32> = (0..all.num_rows() as u32)
                .map(|row| row * row / 7 % buckets)
                .collect();
            let mut partitioner = Partitioner::new(PartitionerConfig {
                map: 0,
                buffer_bytes: 1 << 30,
                block_bytes: crate::BLOCK_BYTES,
                density,
                scratch: Scratch::for_test(),
            });
            let mut start = 0;
            for rows in batches.iter().map(Vec::len) {
                let packed = Packed::of(&all.slice(start, rows));
                partitioner.push(packed, &bucket_of[start..start + rows]).unwrap();
                start += rows;
            }
            let blocks = Arc::new(partitioner.finish().unwrap());
            for bucket in 0..buckets {
                let received = blocks.rows(bucket, all.schema_ref());
                let received: Vec<_> = runtime.block_on(received.try_collect()).unwrap();
                let received: Vec<_> =
                    received.iter().map(|block| block.unpack().unwrap()).collect();
                let rows: UInt32Array = (0..)
                    .zip(&bucket_of)
                    .filter(|(_, of)| **of == bucket)
                    .map(|(row, _)| row)
                    .collect::<Vec<_>>()
                    .into();
                prop_assert_eq!(
                    concat_batches(all.schema_ref(), &received).unwrap(),
                    take_record_batch(&all, &rows).unwrap()
                );
            }
        }
    }
}
