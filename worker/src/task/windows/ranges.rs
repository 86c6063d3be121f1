//! Aggregates over frames of `RANGE`, for one partition of any size.
//!
//! Each end of a frame is a reader of the partition that only moves forward, so the time is linear
//! and no rows are held for the frame. Rows with equal sort keys, which are called peers, share one
//! result.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, partition, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::{compare_rows, get_row_at_idx};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::WindowExpr;

use super::{aggregate_of, extended};
use crate::task::Task;
use crate::task::spool::{BatchIterator, Spooled};

type Function = Arc<dyn WindowExpr>;

/// Returns whether [`over_ranges`] can compute a function.
pub(super) fn is_over_range(function: &Function) -> bool {
    function.get_window_frame().units == WindowFrameUnits::Range
        && !function.order_by().is_empty()
        && aggregate_of(function).is_ok()
}

/// Returns the rows of a partition with a column for each function. All functions must have the
/// same sort keys.
pub(super) fn over_ranges(
    task: &Arc<Task>,
    rows: &Spooled,
    functions: &[Function],
    schema: &SchemaRef,
) -> Result<BatchIterator> {
    let frames = functions
        .iter()
        .map(|function| Frame::new(task, rows, function));
    let mut output = Output {
        input: rows.read(task)?,
        frames: frames.collect::<Result<_>>()?,
        schema: Arc::clone(schema),
        most_bytes: task.batch_size().bytes,
        batch: RecordBatch::new_empty(Arc::clone(schema)),
        keys: Vec::new(),
        peer_groups: VecDeque::new(),
    };
    Ok(Box::new(std::iter::from_fn(move || {
        output.next_batch().transpose()
    })))
}

fn sort_keys(function: &Function, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let keys = function.order_by_columns(batch)?;
    Ok(keys.into_iter().map(|key| key.values).collect())
}

struct Output {
    input: BatchIterator,
    frames: Vec<Frame>,
    schema: SchemaRef,
    most_bytes: usize,
    /// The latest batch of the input.
    batch: RecordBatch,
    keys: Vec<ArrayRef>,
    /// The rows of that batch that have no results yet.
    peer_groups: VecDeque<Range<usize>>,
}

impl Output {
    /// A result may be as large as its frame, so the batches are cut to fit.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.peer_groups.is_empty() {
            let Some(batch) = self.input.next() else {
                return Ok(None);
            };
            self.batch = batch?;
            self.keys = sort_keys(&self.frames[0].function, &self.batch)?;
            self.peer_groups = partition(&self.keys)?.ranges().into();
        }
        let start = self.peer_groups[0].start;
        let mut results = vec![Vec::new(); self.frames.len()];
        let mut result_of_row = Vec::new();
        let mut bytes = 0;
        while bytes < self.most_bytes
            && let Some(peers) = self.peer_groups.pop_front()
        {
            let key = get_row_at_idx(&self.keys, peers.start)?;
            let position = results[0].len() as u32;
            let mut row_bytes = 0;
            for (frame, results) in self.frames.iter_mut().zip(&mut results) {
                let result = frame.result_for(&key)?;
                row_bytes += result.size() - size_of::<ScalarValue>() + size_of::<u64>();
                results.push(result);
            }
            let rows = (self.most_bytes - bytes).div_ceil(row_bytes);
            let rows = rows.min(peers.len());
            result_of_row.extend(std::iter::repeat_n(position, rows));
            bytes += rows * row_bytes;
            if rows < peers.len() {
                self.peer_groups.push_front(peers.start + rows..peers.end);
            }
        }
        let rows = self.batch.slice(start, result_of_row.len());
        let result_of_row = UInt32Array::from(result_of_row);
        let column = |results: Vec<ScalarValue>| {
            let results = ScalarValue::iter_to_array(results)?;
            Ok(take(&results, &result_of_row, None)?)
        };
        extended(&self.schema, &rows, results.into_iter().map(column)).map(Some)
    }
}

/// The frame of one function, as it moves through the partition.
struct Frame {
    function: Function,
    directions: Vec<SortOptions>,
    accumulator: Box<dyn Accumulator>,
    /// A frame that starts with its partition needs no reader for its start.
    start: Option<Edge>,
    end: Edge,
    of_no_rows: ScalarValue,
    /// The aggregate of the rows between the edges.
    result: ScalarValue,
}

/// Where a bound of a frame lies.
enum Target {
    /// The bound is at the rows with these sort keys.
    Key(Vec<ScalarValue>),
    BeforeAll,
    AfterAll,
}

impl Frame {
    fn new(task: &Arc<Task>, rows: &Spooled, function: &Function) -> Result<Self> {
        let aggregate = aggregate_of(function)?;
        let edge = || rows.read(task).map(Edge::new);
        let (accumulator, start) = if function.get_window_frame().start_bound.is_unbounded() {
            (aggregate.create_accumulator()?, None)
        } else {
            (aggregate.create_sliding_accumulator()?, Some(edge()?))
        };
        let of_no_rows = aggregate.default_value(aggregate.field().data_type())?;
        Ok(Self {
            function: Arc::clone(function),
            directions: function.order_by().iter().map(|key| key.options).collect(),
            accumulator,
            start,
            end: edge()?,
            result: of_no_rows.clone(),
            of_no_rows,
        })
    }

    /// Moves the frame to a row with these sort keys, and returns its aggregate.
    fn result_for(&mut self, key: &[ScalarValue]) -> Result<ScalarValue> {
        let before = self.rows();
        let bounds = self.function.get_window_frame();
        let first = self.target(&bounds.start_bound, key);
        let last = self.target(&bounds.end_bound, key);
        let directions = &self.directions;
        let enters = |row: &[ScalarValue]| match &last {
            Target::Key(last) => Ok(compare_rows(row, last, directions)?.is_le()),
            Target::BeforeAll => Ok(false),
            Target::AfterAll => Ok(true),
        };
        let leaves = |row: &[ScalarValue]| match &first {
            Target::Key(first) => Ok(compare_rows(row, first, directions)?.is_lt()),
            Target::BeforeAll => Ok(false),
            Target::AfterAll => Ok(true),
        };
        while let Some(arguments) = self.end.pass(&self.function, enters, usize::MAX)? {
            self.accumulator.update_batch(&arguments)?;
        }
        while let Some(start) = &mut self.start
            && let Some(arguments) = start.pass(&self.function, leaves, self.end.position)?
        {
            self.accumulator.retract_batch(&arguments)?;
        }

        if self.rows().is_empty() {
            return Ok(self.of_no_rows.clone());
        }
        if self.rows() != before {
            self.result = self.accumulator.evaluate()?;
        }
        Ok(self.result.clone())
    }

    /// Returns the positions of the frame's rows in the partition.
    fn rows(&self) -> Range<usize> {
        self.start.as_ref().map_or(0, |start| start.position)..self.end.position
    }

    /// A bound with a distance has one sort key. If it overflows, it lies beyond all rows.
    fn target(&self, bound: &WindowFrameBound, key: &[ScalarValue]) -> Target {
        let (distance, beyond) = match bound {
            WindowFrameBound::CurrentRow => return Target::Key(key.to_vec()),
            WindowFrameBound::Preceding(distance) => (distance, Target::BeforeAll),
            WindowFrameBound::Following(distance) => (distance, Target::AfterAll),
        };
        if bound.is_unbounded() {
            return beyond;
        }
        if key[0].is_null() {
            return Target::Key(key.to_vec());
        }
        let is_preceding = matches!(bound, WindowFrameBound::Preceding(_));
        let moved = if is_preceding == self.directions[0].descending {
            key[0].add_checked(distance)
        } else {
            key[0].sub_checked(distance)
        };
        moved.map_or(beyond, |moved| Target::Key(vec![moved]))
    }
}

/// One end of a frame.
struct Edge {
    input: std::iter::Fuse<BatchIterator>,
    /// The sort keys and the function's arguments in the latest batch.
    keys: Vec<ArrayRef>,
    arguments: Vec<ArrayRef>,
    /// The rows of that batch that the edge has not passed.
    ahead: Range<usize>,
    /// The number of the partition's rows that the edge has passed.
    position: usize,
}

impl Edge {
    fn new(input: BatchIterator) -> Self {
        Self {
            input: input.fuse(),
            keys: Vec::new(),
            arguments: Vec::new(),
            ahead: 0..0,
            position: 0,
        }
    }

    /// Moves over the next rows of one batch whose keys pass a test, but not beyond the position
    /// `limit`. Returns their arguments, or `None` if the edge stays.
    fn pass(
        &mut self,
        function: &Function,
        passes: impl Fn(&[ScalarValue]) -> Result<bool>,
        limit: usize,
    ) -> Result<Option<Vec<ArrayRef>>> {
        while self.ahead.is_empty() {
            let Some(batch) = self.input.next().transpose()? else {
                return Ok(None);
            };
            self.keys = sort_keys(function, &batch)?;
            self.arguments = function.evaluate_args(&batch)?;
            self.ahead = 0..batch.num_rows();
        }
        let first = self.ahead.start;
        let most = self.ahead.len().min(limit - self.position);
        let mut rows = 0;
        while rows < most && passes(&get_row_at_idx(&self.keys, first + rows)?)? {
            rows += 1;
        }
        self.ahead.start += rows;
        self.position += rows;
        let passed = self.arguments.iter().map(|all| all.slice(first, rows));
        Ok((rows > 0).then(|| passed.collect()))
    }
}
