//! A join of any type that sorts both sides, and whose memory does not grow with the rows of a key.
//!
//! The *buffered* side is taken a chunk at a time, and the rows of a large key lie on scratch. The
//! *streamed* side passes each chunk in pieces of at most a batch. The join keeps one bit for each
//! row of the chunk, and promises no order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DataFusionError, JoinSide, JoinType, NullEquality, Result};
use datafusion::execution::{SendableRecordBatchStream, TryEmitter, async_try_stream};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use redeal_sql::to_datafusion;

use super::external_sort::sort;
use super::sorted_side::{Chunk, Piece, SortedSide};
use crate::task::Task;
use crate::task::spool::Spool;

/// Gives the rows that a hash join would give for these inputs. The sort of each side, and the
/// rows of one key, each take about `memory` bytes at most.
pub(super) fn merge_join(
    task: &Arc<Task>,
    join: &HashJoinExec,
    left: SendableRecordBatchStream,
    right: SendableRecordBatchStream,
    memory: usize,
) -> Result<SendableRecordBatchStream> {
    let ascending = |key| PhysicalSortExpr::new_default(Arc::clone(key));
    let left_order: Vec<_> = join.on().iter().map(|(key, _)| ascending(key)).collect();
    let right_order: Vec<_> = join.on().iter().map(|(_, key)| ascending(key)).collect();
    let left = SortedSide::new(sort(task, left, &left_order, memory)?, &left_order)?;
    let right = SortedSide::new(sort(task, right, &right_order, memory)?, &right_order)?;

    let shape = Shape::of(join);
    let (streamed, buffered, buffered_schema) = match shape.streamed {
        JoinSide::Left => (left, right, join.right().schema()),
        _ => (right, left, join.left().schema()),
    };
    let spool = Spool::new(task, &buffered_schema, memory);
    let task = Arc::clone(task);
    let batches = async_try_stream(move |output| {
        let join = Join {
            task,
            shape,
            output,
        };
        join.run(streamed, buffered, spool)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        join.schema(),
        batches,
    )))
}

/// The rows of a side that a join gives by themselves, as against in pairs.
#[derive(Clone, Copy, PartialEq)]
enum Singles {
    None,
    Matched,
    Unmatched,
    All,
}

impl Singles {
    fn include(self, is_matched: bool) -> bool {
        match self {
            Self::None => false,
            Self::Matched => is_matched,
            Self::Unmatched => !is_matched,
            Self::All => true,
        }
    }
}

/// What a join matches, and which rows and columns it gives.
struct Shape {
    /// A join that gives no pairs streams the side whose rows it gives.
    streamed: JoinSide,
    gives_pairs: bool,
    streamed_singles: Singles,
    buffered_singles: Singles,
    matches_null: bool,
    filter: Option<JoinFilter>,
    schema: SchemaRef,
    /// The origin of each column of the output. The mark is of neither side.
    columns: Vec<ColumnIndex>,
}

impl Shape {
    fn of(join: &HashJoinExec) -> Self {
        use JoinType::*;
        let join_type = *join.join_type();
        let gives_pairs = matches!(join_type, Inner | Left | Right | Full);
        let streamed = match join_type {
            RightSemi | RightAnti | RightMark => JoinSide::Right,
            _ => JoinSide::Left,
        };
        let streamed_width = match streamed {
            JoinSide::Left => join.left().schema().fields().len(),
            _ => join.right().schema().fields().len(),
        };
        let origin = |index: usize| match index.checked_sub(streamed_width) {
            None => ColumnIndex {
                index,
                side: streamed,
            },
            Some(index) if gives_pairs => ColumnIndex {
                index,
                side: JoinSide::Right,
            },
            Some(index) => ColumnIndex {
                index,
                side: JoinSide::None,
            },
        };
        let schema = join.schema();
        let columns = match &join.projection {
            Some(projection) => projection.iter().copied().map(origin).collect(),
            None => (0..schema.fields().len()).map(origin).collect(),
        };
        Self {
            streamed,
            gives_pairs,
            streamed_singles: match join_type {
                Inner | Right => Singles::None,
                LeftSemi | RightSemi => Singles::Matched,
                Left | Full | LeftAnti | RightAnti => Singles::Unmatched,
                LeftMark | RightMark => Singles::All,
            },
            buffered_singles: match join_type {
                Right | Full => Singles::Unmatched,
                _ => Singles::None,
            },
            matches_null: join.null_equality() == NullEquality::NullEqualsNull,
            filter: join.filter().cloned(),
            schema,
            columns,
        }
    }
}

/// A streamed piece and a buffered piece, with the pairs of their rows that wait for the filter.
struct Meeting<'a> {
    streamed: &'a Piece,
    buffered: &'a Piece,
    /// Whether each row of the streamed piece's batch has found a match.
    streamed_matches: &'a mut [bool],
    /// Whether each row of the chunk has found a match.
    chunk_matches: &'a mut BooleanBufferBuilder,
    /// The number of the chunk's rows before the buffered piece.
    offset: usize,
    pairs: Vec<(usize, usize)>,
    pair_bytes: usize,
}

struct Join {
    task: Arc<Task>,
    shape: Shape,
    output: TryEmitter<RecordBatch, DataFusionError>,
}

impl Join {
    async fn run(
        mut self,
        mut streamed: SortedSide,
        mut buffered: SortedSide,
        mut spool: Spool,
    ) -> Result<()> {
        while let Some(chunk) = buffered.take_chunk(&mut spool).await? {
            self.join_chunk(&mut streamed, &chunk).await?;
        }
        while let Some(piece) = streamed.take_while(|_| true).await? {
            self.emit_singles(self.shape.streamed, &piece, |_| false)
                .await?;
        }
        Ok(())
    }

    /// Joins a chunk with all streamed rows up to its last key.
    async fn join_chunk(&mut self, streamed: &mut SortedSide, chunk: &Chunk) -> Result<()> {
        let mut chunk_matches = BooleanBufferBuilder::new(chunk.row_count);
        chunk_matches.append_n(chunk.row_count, false);
        let last_key = chunk.last_key.as_slice();
        while let Some(piece) = streamed.take_while(|key| key <= last_key).await? {
            let matches = self.join_piece(&piece, chunk, &mut chunk_matches).await?;
            self.emit_singles(self.shape.streamed, &piece, |row| matches[row])
                .await?;
        }
        if self.shape.buffered_singles == Singles::None {
            return Ok(());
        }
        let mut offset = 0;
        for piece in chunk.pieces(&self.task)? {
            let piece = piece?;
            let is_matched = |row| chunk_matches.get_bit(offset + row - piece.rows.start);
            self.emit_singles(self.shape.streamed.negate(), &piece, is_matched)
                .await?;
            offset += piece.rows.len();
        }
        Ok(())
    }

    /// Joins a streamed piece with a chunk, and returns which rows of its batch found a match.
    async fn join_piece(
        &mut self,
        streamed: &Piece,
        chunk: &Chunk,
        chunk_matches: &mut BooleanBufferBuilder,
    ) -> Result<Vec<bool>> {
        let mut matches = vec![false; streamed.rows.end];
        let first_candidate = streamed.partition_point(|key| key < chunk.first_key.as_slice());
        if first_candidate == streamed.rows.end
            || (chunk.has_only_null_keys && !self.shape.matches_null)
        {
            return Ok(matches);
        }
        let mut offset = 0;
        for buffered in chunk.pieces(&self.task)? {
            let buffered = buffered?;
            let meeting = Meeting {
                streamed,
                buffered: &buffered,
                streamed_matches: &mut matches,
                chunk_matches,
                offset,
                pairs: Vec::new(),
                pair_bytes: 0,
            };
            self.pair_up(meeting).await?;
            offset += buffered.rows.len();
            if !self.shape.gives_pairs && !matches[first_candidate..].contains(&false) {
                break;
            }
        }
        Ok(matches)
    }

    /// Goes through the pairs with equal keys, a batch of them at a time.
    async fn pair_up(&mut self, mut meeting: Meeting<'_>) -> Result<()> {
        let Meeting {
            streamed, buffered, ..
        } = meeting;
        let most = self.task.batch_size();
        for (rows, partners) in equal_runs(streamed, buffered) {
            if !self.shape.matches_null && streamed.keyed.has_null_key(rows.start) {
                continue;
            }
            if !self.shape.gives_pairs && self.shape.filter.is_none() {
                meeting.streamed_matches[rows].fill(true);
                continue;
            }
            let mut rows = Vec::from_iter(rows);
            for partner in partners {
                if !self.shape.gives_pairs {
                    rows.retain(|row| !meeting.streamed_matches[*row]);
                }
                for &row in &rows {
                    meeting.pairs.push((row, partner));
                    meeting.pair_bytes += streamed.keyed.sizes[row] + buffered.keyed.sizes[partner];
                    if meeting.pairs.len() >= most.rows || meeting.pair_bytes >= most.bytes {
                        self.settle_pairs(&mut meeting).await?;
                    }
                }
            }
        }
        self.settle_pairs(&mut meeting).await
    }

    /// Filters the waiting pairs, notes their rows as matched, and emits them if the join gives
    /// pairs.
    async fn settle_pairs(&mut self, meeting: &mut Meeting<'_>) -> Result<()> {
        self.task.check_wanted().map_err(to_datafusion)?;
        if let Some(filter) = &self.shape.filter
            && !meeting.pairs.is_empty()
        {
            let batch = self.batch_of_pairs(meeting, filter.schema(), filter.column_indices())?;
            let verdicts = filter.expression().evaluate(&batch)?;
            let verdicts = verdicts.into_array(batch.num_rows())?;
            let mut verdicts = as_boolean_array(&verdicts)?.iter();
            meeting
                .pairs
                .retain(|_| verdicts.next() == Some(Some(true)));
        }
        for &(row, partner) in &meeting.pairs {
            meeting.streamed_matches[row] = true;
            let in_chunk = meeting.offset + partner - meeting.buffered.rows.start;
            meeting.chunk_matches.set_bit(in_chunk, true);
        }
        if self.shape.gives_pairs && !meeting.pairs.is_empty() {
            let batch = self.batch_of_pairs(meeting, &self.shape.schema, &self.shape.columns)?;
            self.output.emit(batch).await;
        }
        meeting.pairs.clear();
        meeting.pair_bytes = 0;
        Ok(())
    }

    fn batch_of_pairs(
        &self,
        meeting: &Meeting,
        schema: &SchemaRef,
        columns: &[ColumnIndex],
    ) -> Result<RecordBatch> {
        let pairs = &meeting.pairs;
        let rows = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.0 as u32));
        let partners = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1 as u32));
        let column = |origin: &ColumnIndex| {
            if origin.side == self.shape.streamed {
                take_column(meeting.streamed, origin, &rows)
            } else {
                take_column(meeting.buffered, origin, &partners)
            }
        };
        batch_of(schema, columns.iter().map(column), pairs.len())
    }

    /// Emits the rows of a piece that the join gives by themselves. The other side's columns are
    /// NULL.
    async fn emit_singles(
        &mut self,
        side: JoinSide,
        piece: &Piece,
        is_matched: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let singles = if side == self.shape.streamed {
            self.shape.streamed_singles
        } else {
            self.shape.buffered_singles
        };
        let rows = piece.rows.clone();
        let rows = rows.filter(|row| singles.include(is_matched(*row)));
        let rows = UInt32Array::from(Vec::from_iter(rows.map(|row| row as u32)));
        if rows.is_empty() {
            return Ok(());
        }
        let mut columns = Vec::new();
        for (origin, field) in self.shape.columns.iter().zip(self.shape.schema.fields()) {
            columns.push(if origin.side == side {
                take_column(piece, origin, &rows)
            } else if origin.side == JoinSide::None {
                let marks = BooleanArray::from_unary(&rows, |row| is_matched(row as usize));
                Ok(Arc::new(marks) as ArrayRef)
            } else {
                Ok(new_null_array(field.data_type(), rows.len()))
            });
        }
        let batch = batch_of(&self.shape.schema, columns, rows.len())?;
        self.output.emit(batch).await;
        Ok(())
    }
}

/// Returns the rows of both pieces for each key that they share.
fn equal_runs(streamed: &Piece, buffered: &Piece) -> Vec<(Range<usize>, Range<usize>)> {
    let mut runs = Vec::new();
    let mut row = streamed.rows.start;
    let mut partner = buffered.partition_point(|key| key < streamed.keyed.key(row));
    while row < streamed.rows.end && partner < buffered.rows.end {
        match streamed.keyed.key(row).cmp(buffered.keyed.key(partner)) {
            Ordering::Less => row += 1,
            Ordering::Greater => partner += 1,
            Ordering::Equal => {
                let rows = streamed.run_from(row);
                let partners = buffered.run_from(partner);
                row = rows.end;
                partner = partners.end;
                runs.push((rows, partners));
            }
        }
    }
    runs
}

fn take_column(piece: &Piece, origin: &ColumnIndex, rows: &UInt32Array) -> Result<ArrayRef> {
    Ok(take(piece.keyed.batch.column(origin.index), rows, None)?)
}

fn batch_of(
    schema: &SchemaRef,
    columns: impl IntoIterator<Item = Result<ArrayRef>>,
    rows: usize,
) -> Result<RecordBatch> {
    let columns = columns.into_iter().collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?;
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::datatypes::{DataType, Field, Schema};
    use arrow::util::display::array_value_to_string;
    use datafusion::datasource::memory::MemorySourceConfig;
    use datafusion::logical_expr::Operator;
    use datafusion::physical_expr::PhysicalExpr;
    use datafusion::physical_expr::expressions::{BinaryExpr, Column};
    use datafusion::physical_plan::joins::PartitionMode;
    use futures::TryStreamExt;
    use itertools::iproduct;

    use super::*;

    fn column(name: &str, at: usize) -> Arc<dyn PhysicalExpr> {
        Arc::new(Column::new(name, at))
    }

    /// A third of the keys are NULL, and a third are 20.
    fn side(rows: i64, step: i64) -> Arc<dyn ExecutionPlan> {
        let key = |id: i64| [None, Some(20), Some(id * step % 47)][id as usize % 3];
        let value = |id: i64| (id % 11 != 0).then_some(id * step % 90);
        let keys: ArrayRef = Arc::new(Int64Array::from_iter((0..rows).map(key)));
        let values: ArrayRef = Arc::new(Int64Array::from_iter((0..rows).map(value)));
        let columns = [("key", keys, true), ("value", values, true)];
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let schema = batch.schema();
        MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None).unwrap()
    }

    fn left_value_is_less() -> JoinFilter {
        let less = BinaryExpr::new(column("left", 0), Operator::Lt, column("right", 1));
        let fields = ["left", "right"].map(|name| Field::new(name, DataType::Int64, true));
        JoinFilter::new(
            Arc::new(less),
            JoinFilter::build_column_indices(vec![1], vec![1]),
            Arc::new(Schema::new(fields.to_vec())),
        )
    }

    async fn sorted_rows(batches: SendableRecordBatchStream) -> Vec<Vec<String>> {
        let mut rows: Vec<Vec<String>> = Vec::new();
        for batch in batches.try_collect::<Vec<_>>().await.unwrap() {
            for row in 0..batch.num_rows() {
                let text = |column: &ArrayRef| array_value_to_string(column, row).unwrap();
                rows.push(batch.columns().iter().map(text).collect());
            }
        }
        rows.sort();
        rows
    }

    #[tokio::test]
    async fn every_type_of_join_gives_the_rows_of_a_hash_join() {
        use JoinType::*;
        let types = [
            Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
        ];
        let nulls = [
            NullEquality::NullEqualsNothing,
            NullEquality::NullEqualsNull,
        ];
        let sizes = [(100, 70), (0, 9), (9, 0)];
        // The least memory puts each large key on scratch, and the most fits a side in one batch.
        let memories = [100, 5000, 1 << 20];
        let task = Task::for_test(16 << 20);
        for (join_type, nulls, has_filter, sizes, memory) in
            iproduct!(types, nulls, [false, true], sizes, memories)
        {
            let join = HashJoinExec::try_new(
                side(sizes.0, 5),
                side(sizes.1, 7),
                vec![(column("key", 0), column("key", 0))],
                has_filter.then(left_value_is_less),
                &join_type,
                None,
                PartitionMode::CollectLeft,
                nulls,
                false,
            )
            .unwrap();
            let run = |plan: &dyn ExecutionPlan| plan.execute(0, Arc::default()).unwrap();
            let left = run(join.left().as_ref());
            let right = run(join.right().as_ref());
            assert_eq!(
                sorted_rows(merge_join(&task, &join, left, right, memory).unwrap()).await,
                sorted_rows(run(&join)).await,
                "{join_type} of {sizes:?} rows, {nulls:?}, filter: {has_filter}, {memory} bytes"
            );
        }
    }
}
