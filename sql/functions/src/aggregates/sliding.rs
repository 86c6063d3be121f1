//! Aggregates over a frame whose start moves.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use datafusion_common::ScalarValue;
use itertools::Itertools;
use redeal_common::{Error, Result};

use super::fold::{Fold, Targets, row_count};

/// An aggregate of a frame. Rows leave it in the order in which they entered.
pub(crate) trait Sliding: Send + Sync {
    /// Adds rows at the frame's end.
    fn enter(&mut self, arguments: &[ArrayRef]) -> Result<()>;
    /// Removes rows from the frame's start.
    fn leave(&mut self, arguments: &[ArrayRef]) -> Result<()>;
    /// The aggregate of the rows that are in the frame.
    fn result(&mut self) -> Result<ScalarValue>;
    /// The bytes that are held.
    fn size(&self) -> usize;
}

/// Keeps the frame's rows, and folds them afresh for each result. Taking a float back out of a sum
/// would change how the sum is rounded.
pub(super) struct Recomputed<F> {
    fold: Arc<F>,
    /// The columns of each run of rows.
    runs: VecDeque<Vec<ArrayRef>>,
    /// The result, until the frame changes.
    result: Option<ScalarValue>,
}

impl<F> Recomputed<F> {
    pub fn new(fold: Arc<F>) -> Self {
        Self {
            fold,
            runs: VecDeque::new(),
            result: None,
        }
    }

    /// Joins the short runs at the end into one if they are many, since each costs as much as
    /// dozens of rows. Long runs stay, so that a large frame is not copied again and again.
    fn join_runs(&mut self) -> Result<()> {
        const MOST_SHORT_RUNS: usize = 8;
        const LONG_RUN_ROWS: usize = 1024;
        let is_short = |run: &&Vec<ArrayRef>| row_count(run) < LONG_RUN_ROWS;
        let short_runs = self.runs.iter().rev().take_while(is_short).count();
        if short_runs <= MOST_SHORT_RUNS {
            return Ok(());
        }
        let short = self.runs.split_off(self.runs.len() - short_runs);
        let join =
            |column: usize| concat(&short.iter().map(|run| run[column].as_ref()).collect_vec());
        let joined = (0..short[0].len())
            .map(join)
            .try_collect()
            .map_err(Error::data)?;
        self.runs.push_back(joined);
        Ok(())
    }
}

impl<F: Fold> Sliding for Recomputed<F> {
    fn enter(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.result = None;
        self.runs.push_back(arguments.to_vec());
        self.join_runs()
    }

    fn leave(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.result = None;
        let mut leaving = row_count(arguments);
        while let Some(run) = self.runs.front_mut() {
            let rows = row_count(run);
            if leaving < rows {
                for column in run {
                    *column = column.slice(leaving, rows - leaving);
                }
                break;
            }
            leaving -= rows;
            self.runs.pop_front();
        }
        Ok(())
    }

    fn result(&mut self) -> Result<ScalarValue> {
        if let Some(result) = &self.result {
            return Ok(result.clone());
        }
        let mut state = F::State::default();
        for run in &self.runs {
            self.fold.update(Targets::one(&mut state, run), run)?;
        }
        Ok(self.result.insert(self.fold.result(&mut state)?).clone())
    }

    fn size(&self) -> usize {
        let columns = self.runs.iter().flatten();
        columns
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
            .sum()
    }
}
