//! Tells apart the groups of a unit by their values, and numbers them as they first appear.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{not, partition};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use redeal_common::{Error, Result};
use redeal_proto::RowLayout;
use redeal_shuffle::packed::{Column, Packed};

/// The rows that are not in the first group, with the group of each.
type Others = Option<(Packed, Vec<u32>)>;

pub(super) struct Groups {
    columns: Vec<usize>,
    converter: RowConverter,
    /// The first group's value in each of the columns.
    first: Option<Vec<ArrayRef>>,
    numbers: HashMap<Box<[u8]>, u32>,
}

/// Cuts a batch wherever its partition changes. A batch without rows has no run.
pub(super) fn runs_of_partitions(batch: &Packed, layout: &RowLayout) -> Result<Vec<Packed>> {
    let positions = Vec::from_iter(layout.partition_columns.iter().map(|at| *at as usize));
    let cut = || -> Result<_, ArrowError> {
        let keys = batch.project(&positions)?;
        if keys.columns.iter().all(Column::is_constant) {
            return Ok(Vec::from_iter((batch.rows > 0).then(|| batch.clone())));
        }
        let runs = partition(keys.unpack()?.columns())?.ranges();
        Ok(runs.into_iter().map(|run| batch.slice(run)).collect())
    };
    cut().map_err(Error::internal)
}

impl Groups {
    pub fn new(layout: &RowLayout, schema: &Schema, by_key: bool) -> Result<Self> {
        let partition_columns = layout.partition_columns.iter().map(|at| *at as usize);
        let columns: Vec<_> = partition_columns
            .chain(by_key.then(|| layout.key_hash_column()))
            .collect();
        let fields = columns
            .iter()
            .map(|at| SortField::new(schema.field(*at).data_type().clone()))
            .collect();
        Ok(Self {
            columns,
            converter: RowConverter::new(fields).map_err(Error::internal)?,
            first: None,
            numbers: HashMap::new(),
        })
    }

    /// Splits a batch into the rows of the unit's first group, and all others.
    pub fn split(&mut self, batch: Packed) -> Result<(Packed, Others)> {
        let split = || -> Result<_, ArrowError> {
            let Some(in_first) = self.in_first(&batch)? else {
                return Ok((batch, None));
            };
            let others = batch.filter(&not(&in_first)?)?;
            let numbers = self.number(&others)?;
            Ok((batch.filter(&in_first)?, Some((others, numbers))))
        };
        split().map_err(Error::internal)
    }

    /// Returns which rows are in the first group, or `None` if all are.
    fn in_first(&mut self, batch: &Packed) -> Result<Option<BooleanArray>, ArrowError> {
        if batch.rows == 0 {
            return Ok(None);
        }
        let keys = batch.project(&self.columns)?;
        let head = keys.first_row()?;
        let first = self.first.get_or_insert_with(|| head.columns().to_vec());
        if keys.columns.iter().all(Column::is_constant) && head.columns() == first {
            return Ok(None);
        }
        let mut all: Option<BooleanArray> = None;
        for (column, value) in keys.unpack()?.columns().iter().zip(first) {
            let same = arrow::compute::kernels::cmp::not_distinct(
                column,
                &arrow::array::Scalar::new(Arc::clone(value)),
            )?;
            all = Some(all.map_or(Ok(same.clone()), |all| arrow::compute::and(&all, &same))?);
        }
        Ok(all.filter(|all| all.false_count() > 0))
    }

    fn number(&mut self, batch: &Packed) -> Result<Vec<u32>, ArrowError> {
        let rows = self
            .converter
            .convert_columns(batch.project(&self.columns)?.unpack()?.columns())?;
        let mut last = None;
        let mut number = |row: arrow::row::Row<'_>| -> u32 {
            let next = self.numbers.len() as u32;
            self.numbers
                .get(row.data())
                .copied()
                .unwrap_or_else(|| *self.numbers.entry(row.data().into()).or_insert(next))
        };
        let numbers = rows.iter().map(|row| match last {
            Some((known, group)) if known == row => group,
            _ => last.insert((row, number(row))).1,
        });
        Ok(numbers.collect())
    }
}
