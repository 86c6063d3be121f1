//! Merges a slice's logs with its base file, on a worker.
//!
//! The merge looks only at keys and ordering values. It finds the rows that lose, by their positions
//! in the base file and in each block. The task then reads the base file and the blocks in their
//! order, without those rows.
//!
//! If the keys of the logs do not fit in memory, they are divided by their hashes, and merged in
//! several rounds. The positions are the same either way.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_formats::hudi_log::{Effect, OrderingValue};
use redeal_formats::nested::hide;
use redeal_formats::{FileRows, Reading};
use serde::{Deserialize, Serialize};

use super::NAME;
use super::log_blocks::{Changes, Logs};
use super::merge_rules::{MergeRules, Mode};
use super::round::{OrderingValues, Round, Share, Version, replaces};
use crate::interface::{Layer, Layers, RowPositions, SplitToRead, TableFormat};

/// A record of a log deletes its key if it is true in this column.
const IS_DELETED: &str = "_hoodie_is_deleted";
/// It also does if it has one of the values in [`DELETING_OPERATIONS`] in this column.
const OPERATION: &str = "_hoodie_operation";
const DELETING_OPERATIONS: [&str; 2] = ["D", "-U"];

pub(crate) struct Hudi;

/// What a scan tells a task of a slice.
#[derive(Serialize, Deserialize)]
pub(super) struct Reference {
    /// Whether the split's own file is a base file. Otherwise it is one of the logs.
    pub has_base: bool,
    pub logs: Logs,
    pub rules: MergeRules,
}

impl TableFormat for Hudi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn open_layers(&self, reference: &str, split: &SplitToRead) -> Result<Layers> {
        let slice: Reference = serde_json::from_str(reference).map_err(Error::internal)?;
        let changes = slice.logs.changes(split.check_wanted)?;
        let losers = Merge::new(&slice, &changes, split)?.find_losers()?;

        let base = slice.has_base.then(|| {
            Ok(Layer {
                rows: split.rows(split.wanted)?,
                deleted: losers.in_base,
            })
        });
        let mut blocks = Vec::new();
        let mut lost_in_blocks = losers.in_blocks.into_iter();
        for (log, changes) in slice.logs.files.into_iter().zip(changes) {
            let log = Arc::new(log);
            for (block, _) in changes.into_iter().filter(|own| own.1 == Effect::Records) {
                let deleted = lost_in_blocks.next().unwrap_or_default();
                blocks.push((Arc::clone(&log), block, deleted));
            }
        }
        let reading = split.reading.clone();
        let wanted = split.wanted.clone();
        let batch = split.batch;
        let blocks = blocks.into_iter().map(move |(log, block, deleted)| {
            let rows = log.open()?.records(&block, &reading, &wanted, batch)?;
            Ok(Layer { rows, deleted })
        });
        Ok(Box::new(base.into_iter().chain(blocks)))
    }
}

/// The positions of the rows that a slice no longer holds.
struct Losers {
    in_base: RowPositions,
    /// One set for each block of records.
    in_blocks: Vec<RowPositions>,
}

/// The columns of one batch that a merge looks at.
struct Keys {
    keys: StringArray,
    ordering: Vec<ArrayRef>,
    is_deleted: BooleanArray,
    operations: StringArray,
}

impl Keys {
    fn ordering_at(&self, row: usize) -> Result<Option<OrderingValues>> {
        if self.ordering.is_empty() {
            return Ok(None);
        }
        let values = self.ordering.iter().map(|own| OrderingValue::at(own, row));
        values.collect::<Result<_>>().map(Some)
    }

    fn deletes_at(&self, row: usize) -> bool {
        let is_marked = self.is_deleted.is_valid(row) && self.is_deleted.value(row);
        let operations = &self.operations;
        is_marked
            || (operations.is_valid(row) && DELETING_OPERATIONS.contains(&operations.value(row)))
    }
}

struct Merge<'a> {
    slice: &'a Reference,
    changes: &'a [Changes],
    split: &'a SplitToRead<'a>,
    /// The columns that [`Keys`] are made from.
    columns: Fields,
}

impl<'a> Merge<'a> {
    fn new(slice: &'a Reference, changes: &'a [Changes], split: &'a SplitToRead) -> Result<Self> {
        Ok(Self {
            columns: columns_for_keys(&slice.rules, split.reading)?,
            slice,
            changes,
            split,
        })
    }

    fn find_losers(&self) -> Result<Losers> {
        let mut in_base = RowPositions::default();
        let mut block_rows = Vec::new();
        let mut winners = Vec::<RowPositions>::new();
        let mut shares = vec![Share::ALL];
        while let Some(share) = shares.pop() {
            let mut round = Round::new(share, self.split.memory);
            block_rows = self.read_logs(&mut round)?;
            if round.has_overflowed() {
                shares.extend(share.halves());
                continue;
            }
            if self.slice.has_base && !round.is_empty() {
                self.meet_base(&mut round, &mut in_base)?;
            }
            winners.resize_with(block_rows.len(), RowPositions::default);
            for (block, row) in round.places() {
                winners[block as usize].0.insert(row.into());
            }
        }
        let others =
            |(rows, won): (u64, RowPositions)| RowPositions(RowPositions::first(rows).0 - won.0);
        Ok(Losers {
            in_base,
            in_blocks: block_rows.into_iter().zip(winners).map(others).collect(),
        })
    }

    /// Finds the winners among the logs, until the round has no more room. Returns the number of
    /// rows in each block of records.
    fn read_logs(&self, round: &mut Round) -> Result<Vec<u64>> {
        let mut block_rows = Vec::new();
        for (log, changes) in self.slice.logs.files.iter().zip(self.changes) {
            if changes.is_empty() || round.has_overflowed() {
                continue;
            }
            let file = log.open()?;
            for (block, effect) in changes {
                (self.split.check_wanted)()?;
                if *effect == Effect::Deletes {
                    file.for_each_delete(block, |key, value| {
                        self.add_delete(round, key, value)
                            .map_err(|error| error.at(&log.path))
                    })?;
                    continue;
                }
                let rows =
                    file.records(block, self.split.reading, &self.columns, self.split.batch)?;
                block_rows.push(self.add_records(round, rows, block_rows.len() as u32)?);
            }
        }
        Ok(block_rows)
    }

    fn add_delete(&self, round: &mut Round, key: &str, value: Option<OrderingValue>) -> Result<()> {
        if !round.share.holds(key) {
            return Ok(());
        }
        let rules = &self.slice.rules;
        let in_column_type = |value| match (value, rules.timestamp_unit) {
            (OrderingValue::Integer(count), Some(unit)) => {
                OrderingValue::Timestamp(count.saturating_mul(unit))
            }
            (value, _) => value,
        };
        let value = value.filter(|_| rules.mode != Mode::CommitTime);
        let version = Version {
            ordering: value.map(|value| [in_column_type(value)].into()),
            place: None,
        };
        round.add(key, version)
    }

    /// Returns the number of the block's rows.
    fn add_records(&self, round: &mut Round, rows: FileRows, block: u32) -> Result<u64> {
        self.for_each_key(rows, |key, batch, row, position| {
            if !round.share.holds(key) {
                return Ok(());
            }
            let position = u32::try_from(position).map_err(Error::data)?;
            let version = Version {
                ordering: batch.ordering_at(row)?,
                place: (!batch.deletes_at(row)).then_some((block, position)),
            };
            round.add(key, version)
        })
    }

    /// Decides between each row of the base file and the logs' version of its key.
    fn meet_base(&self, round: &mut Round, lost: &mut RowPositions) -> Result<()> {
        let rows = self.split.rows(&self.columns)?;
        self.for_each_key(rows, |key, batch, row, position| {
            let Some(version) = round.version_of(key) else {
                return Ok(());
            };
            if self.slice.rules.mode != Mode::EventTime
                || replaces(
                    version.ordering.as_deref(),
                    batch.ordering_at(row)?.as_deref(),
                )?
            {
                lost.0.insert(position);
            } else {
                version.place = None;
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Calls `visit` with each row's key, its batch, its row in that, and its position among all.
    /// Returns the number of rows.
    fn for_each_key(
        &self,
        mut rows: FileRows,
        mut visit: impl FnMut(&str, &Keys, usize, u64) -> Result<()>,
    ) -> Result<u64> {
        let mut position = 0;
        while let Some(columns) = rows.next_columns()? {
            (self.split.check_wanted)()?;
            let mut visit_all = || {
                let batch = self.keys_of(&columns)?;
                for (row, key) in batch.keys.iter().enumerate() {
                    let key = key.ok_or_else(|| Error::data("a Hudi record has no key"))?;
                    visit(key, &batch, row, position)?;
                    position += 1;
                }
                Ok(())
            };
            visit_all().map_err(|error: Error| error.at(rows.path()))?;
        }
        Ok(position)
    }

    fn keys_of(&self, columns: &[ArrayRef]) -> Result<Keys> {
        let column = |name: &str| column_named(&self.columns, columns, name);
        let field_at = |path: &Vec<String>| {
            let mut values = column(&path[0])?;
            for name in &path[1..] {
                let outer = values.as_struct();
                let inner = column_named(outer.fields(), outer.columns(), name)?;
                values = hide(&inner, outer.nulls()).map_err(Error::internal)?;
            }
            Ok(values)
        };
        let rules = &self.slice.rules;
        let keys = cast(&column(&rules.key)?, &DataType::Utf8).map_err(Error::data)?;
        // Hudi heeds the column only if it is a BOOLEAN.
        let is_deleted = column(IS_DELETED)?.as_boolean_opt().cloned();
        Ok(Keys {
            ordering: rules.ordering.iter().map(field_at).collect::<Result<_>>()?,
            is_deleted: is_deleted.unwrap_or_else(|| BooleanArray::new_null(keys.len())),
            operations: column(OPERATION)?.as_string().clone(),
            keys: keys.as_string().clone(),
        })
    }
}

fn column_named(fields: &Fields, columns: &[ArrayRef], name: &str) -> Result<ArrayRef> {
    let at = position_of(fields, name).ok_or_else(|| lacks(name))?;
    Ok(Arc::clone(&columns[at]))
}

fn lacks(name: &str) -> Error {
    Error::data(format!(
        "the files of the Hudi table lack `{name}`, which a merge needs"
    ))
}

/// Returns the columns that a merge reads. A file that lacks one gives NULL for it.
fn columns_for_keys(rules: &MergeRules, reading: &Reading) -> Result<Fields> {
    let stored = |name: &str| Some(reading.fields[position_of(&reading.fields, name)?].clone());
    let is_deleted = Field::new(IS_DELETED, DataType::Boolean, true);
    let mut columns = vec![
        stored(IS_DELETED).unwrap_or(is_deleted.into()),
        Field::new(OPERATION, DataType::Utf8, true).into(),
    ];
    for name in rules
        .ordering
        .iter()
        .map(|path| &path[0])
        .chain([&rules.key])
    {
        let column = stored(name).ok_or_else(|| lacks(name))?;
        if !columns.contains(&column) {
            columns.push(column);
        }
    }
    Ok(columns.into())
}
