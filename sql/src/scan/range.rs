//! Spark's table function `range([start,] end [, step])`, whose one column is `id`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use redeal_common::{Error, Result};
use redeal_proto::{Numbers, Split};

use crate::input::InputExec;
use crate::input::PlannedScan;
use crate::logical::{Column, ColumnStatistics, Expr, RowSource, Statistics};
use crate::stage::Tasks;

/// The size that a number is assumed to have as input.
const BYTES_PER_NUMBER: u64 = 4;
/// A range aims at this many tasks of at least so many rows, as far as the input size allows.
const TASKS_PER_RANGE: u64 = 64;
const MIN_TASK_ROWS: u64 = 50_000;
/// The tasks of a range that would need more than this many exceed the input size.
const MAX_TASKS: u64 = 1_000_000;

#[derive(Debug)]
pub(crate) struct Range {
    numbers: Numbers,
    /// The most bytes that a task should read.
    input_size: u64,
}

impl Range {
    pub fn new(bounds: &[Option<i64>], input_size: u64) -> Result<Self> {
        let (first, end, step) = match *bounds {
            [Some(end)] => (0, end, 1),
            [Some(first), Some(end)] => (first, end, 1),
            [Some(first), Some(end), Some(step)]
            | [Some(first), Some(end), Some(step), Some(1..)]
                if step != 0 =>
            {
                (first, end, step)
            }
            _ => {
                return Err(Error::invalid(
                    "range() takes an end, or a start, an end and perhaps a step other than 0",
                ));
            }
        };
        let count = if (first < end) == (step > 0) {
            end.abs_diff(first).div_ceil(step.unsigned_abs())
        } else {
            0
        };
        Ok(Self {
            numbers: Numbers { first, step, count },
            input_size,
        })
    }

    /// Returns the number of rows in each task but the last.
    fn task_rows(&self) -> u64 {
        let count = self.numbers.count;
        let preferred = count.div_ceil(TASKS_PER_RANGE).max(MIN_TASK_ROWS);
        let allowed = (self.input_size / BYTES_PER_NUMBER).max(1);
        preferred.min(allowed).max(count.div_ceil(MAX_TASKS))
    }
}

impl RowSource for Range {
    fn scan(&self, _: &[(Column, usize)], _: &[Expr]) -> Result<(InputExec, Vec<usize>)> {
        let all = self.numbers;
        let task_rows = self.task_rows();
        let task = |skipped: u64| {
            let numbers = Numbers {
                first: all.at(skipped),
                count: task_rows.min(all.count - skipped),
                ..all
            };
            vec![Split {
                numbers: Some(numbers),
                ..Split::default()
            }]
        };
        let tasks = Tasks::Splits(
            (0..all.count.max(1))
                .step_by(task_rows as usize)
                .map(task)
                .collect(),
        );
        let scan = PlannedScan {
            name: format!("range of {} numbers", all.count),
            tasks,
            bytes: all.count.min(1 << 50) * BYTES_PER_NUMBER,
        };
        let schema = Schema::new(vec![Field::new("id", DataType::Int64, true)]);
        Ok((InputExec::scan(Arc::new(schema), scan), vec![0]))
    }

    fn statistics(&self, _: &[(Column, usize)], _: &[Expr]) -> Result<Statistics> {
        let first = self.numbers.first as f64;
        let last = self.numbers.at(self.numbers.count.saturating_sub(1)) as f64;
        let rows = self.numbers.count as f64;
        let id = ColumnStatistics {
            range: Some((first.min(last), first.max(last))),
            distinct: Some(rows),
            is_clustered: false,
        };
        Ok(Statistics {
            rows,
            columns: [(0, id)].into(),
            is_repeatable: true,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_the_tasks_that_the_input_size_needs() -> Result<()> {
        const DEFAULT: u64 = 64 << 20;
        for (count, input_size, tasks) in [
            (50_000, DEFAULT, 1),
            (1_000_000, DEFAULT, 20),
            (1 << 28, DEFAULT, 64),
            (1 << 38, DEFAULT, 16_384),
            (25 << 40, DEFAULT, MAX_TASKS),
            (i64::MAX, DEFAULT, MAX_TASKS),
            (25_600, 1 << 10, 100),
            (1 << 38, u64::MAX, 64),
        ] {
            let rows = Range::new(&[Some(count)], input_size)?.task_rows();
            assert_eq!((count as u64).div_ceil(rows), tasks, "{count} numbers");
        }
        Ok(())
    }
}
