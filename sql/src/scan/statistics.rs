//! Estimates the rows and the values of a scan from its table's log and a few footers.

use std::collections::{BTreeSet, HashMap};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use redeal_common::Result;
use redeal_formats::columns::position_of;
use redeal_formats::decimal::power_of_ten;
use redeal_formats::{Bound, Column, FileSummary};
use redeal_storage::for_each_file;
use redeal_table::{ScanFile, ScanFiles, parse_partition_values};

use super::prune::bound;
use crate::logical::{BYTES_PER_ROW, ColumnStatistics, Statistics};

const SAMPLED_FOOTERS: usize = 4;
const SAMPLED_LOG_ENTRIES: usize = 32;
/// A file of up to this size has one row group, of which its table's log says all.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// The bounds of a table's further columns would cost more to read than they are likely to save.
const MAX_COLUMNS: usize = 256;

/// Describes the columns of `schema` at these `positions`, in some files of a source.
pub(super) fn describe(
    source: &ScanFiles,
    files: &[&ScanFile],
    schema: &Schema,
    positions: &[usize],
) -> Result<Statistics> {
    let mut columns = HashMap::new();
    let mut stored = Vec::new();
    for &position in positions.iter().take(MAX_COLUMNS) {
        let field = schema.field(position);
        let keys = source.partitioning.columns.iter().cloned().collect();
        match position_of(&keys, field.name()) {
            Some(key) => {
                columns.insert(position, of_partition_column(field, files, key));
            }
            None if field.data_type().is_nested() => {}
            None => stored.push(position),
        }
    }
    let column_at = |position: &usize| Column {
        path: vec![schema.field(*position).name().clone()],
        data_type: schema.field(*position).data_type().clone(),
    };
    let wanted: Vec<_> = stored.iter().map(column_at).collect();

    let footers = read_footers(source, files, &wanted)?;
    let rows = count_rows(files, &footers);
    let mut ranges = vec![Vec::new(); wanted.len()];
    for file in evenly_spaced(files, SAMPLED_LOG_ENTRIES) {
        for (all, own) in ranges.iter_mut().zip(source.ranges(file, &wanted)) {
            all.extend(own);
        }
    }
    for (_, footer) in footers {
        for (all, own) in ranges.iter_mut().zip(footer.ranges) {
            all.extend(own);
        }
    }
    for (position, ranges) in stored.into_iter().zip(ranges) {
        let data_type = schema.field(position).data_type();
        columns.insert(position, of_ranges(&ranges, data_type, rows));
    }
    Ok(Statistics {
        rows,
        columns,
        is_repeatable: false,
    })
}

/// Returns up to `count` of the files, the first and the last among them.
fn evenly_spaced<'a>(files: &[&'a ScanFile], count: usize) -> Vec<&'a ScanFile> {
    let last = files.len().saturating_sub(1);
    let positions = (0..count).map(|step| step * last / (count - 1)).dedup();
    positions.filter_map(|at| files.get(at).copied()).collect()
}

/// Returns the size and the summary of a few of the files that their table says too little of.
fn read_footers(
    source: &ScanFiles,
    files: &[&ScanFile],
    columns: &[Column],
) -> Result<Vec<(u64, FileSummary)>> {
    let tells_more = |file: &&ScanFile| {
        !source.reading_of(file).lacks_footers()
            && (file.size > SMALL_FILE_BYTES || !file.has_bounds())
    };
    let candidates: Vec<_> = files.iter().copied().filter(tells_more).collect();
    let footers = for_each_file(&evenly_spaced(&candidates, SAMPLED_FOOTERS), |file| {
        let summary = source.reading_of(file).summary(file.pinned(), columns)?;
        Ok(summary.map(|summary| (file.size, summary)))
    })?;
    Ok(footers.into_iter().flatten().collect())
}

fn count_rows(files: &[&ScanFile], footers: &[(u64, FileSummary)]) -> f64 {
    let sampled_bytes: f64 = footers.iter().map(|(size, _)| *size as f64).sum();
    let sampled_rows: f64 = footers.iter().map(|(_, own)| own.rows as f64).sum();
    let rows_per_byte = if sampled_rows > 0.0 {
        sampled_rows / sampled_bytes
    } else {
        1.0 / BYTES_PER_ROW
    };
    let rows_of = |file: &&ScanFile| match file.rows {
        Some(rows) => rows as f64,
        None => (file.size + file.added_bytes()) as f64 * rows_per_byte,
    };
    files.iter().map(rows_of).sum()
}

/// `key` is the column's position among the partition columns.
fn of_partition_column(field: &Field, files: &[&ScanFile], key: usize) -> ColumnStatistics {
    let texts = files.iter().map(|file| file.partition[key].as_deref());
    let texts = BTreeSet::from_iter(texts);
    // A value that cannot be parsed is reported by the task that reads it.
    let values = parse_partition_values(field, texts.iter().copied());
    let range = values.ok().and_then(|values| {
        let numbers = (0..texts.len()).filter_map(|row| as_number(&values, row));
        numbers.minmax().into_option()
    });
    ColumnStatistics {
        range,
        distinct: Some(texts.len() as f64),
        is_clustered: texts.len() > 1,
    }
}

fn of_ranges(ranges: &[(Bound, Bound)], data_type: &DataType, rows: f64) -> ColumnStatistics {
    let ends = ranges.iter().flat_map(|(min, max)| [min, max]);
    let numbers = ends.filter_map(|end| number_of(end, data_type));
    let range = numbers.minmax().into_option();
    // Whole numbers that lie close are taken to fill their range.
    let is_whole = data_type.is_integer() || matches!(data_type, DataType::Date32);
    let distinct = range
        .map(|(least, greatest)| greatest - least + 1.0)
        .filter(|span| is_whole && *span <= rows.round());
    let is_before = |(_, end): &(Bound, Bound)| ranges.iter().any(|(start, _)| end < start);
    ColumnStatistics {
        range,
        distinct,
        is_clustered: ranges.iter().any(is_before),
    }
}

/// Returns a value in the unit of [`ColumnStatistics::range`], unless it is NULL or text.
pub(crate) fn as_number(values: &ArrayRef, row: usize) -> Option<f64> {
    number_of(&bound(values, row)?, values.data_type())
}

fn number_of(bound: &Bound, data_type: &DataType) -> Option<f64> {
    match (bound, data_type) {
        (Bound::Integer(unscaled), DataType::Decimal128(_, scale)) => {
            Some(*unscaled as f64 / power_of_ten(*scale as u8) as f64)
        }
        (Bound::Integer(value), _) => Some(*value as f64),
        (Bound::Float(value), _) => Some(*value).filter(|value| value.is_finite()),
        (Bound::Text(_), _) => None,
    }
}
