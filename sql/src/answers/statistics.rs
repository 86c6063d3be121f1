//! `SHOW PARTITIONS` and `ANALYZE TABLE`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_table::{Partition, Table, TableName, only_partitions};

use super::{Columns, texts};
use crate::context::Context;
use crate::parse::Expr;
use crate::partitions::choose_partitions;

fn partitions_where(
    context: &Context,
    table: &dyn Table,
    condition: Option<&Expr>,
) -> Result<BTreeSet<Partition>> {
    match condition {
        Some(condition) => Ok(choose_partitions(context, table, condition)?.partitions),
        None => table.partitions(),
    }
}

pub(super) fn partitions(
    context: &Context,
    name: &TableName,
    condition: Option<&Expr>,
) -> Result<Columns> {
    let table = context.catalogs.table(name)?;
    let partitioning = table.definition()?.file_partitioning()?;
    if partitioning.columns.is_empty() {
        return Err(Error::invalid(format!("{name} is not partitioned")));
    }
    let partitions = partitions_where(context, table.as_ref(), condition)?;
    Ok(vec![(
        "partition",
        texts(
            partitions
                .iter()
                .map(|partition| partitioning.describe(partition)),
        ),
    )])
}

/// The size of a partition, or of a whole table.
#[derive(Clone, Copy)]
struct Totals {
    files: i64,
    /// The number of rows, unless some file does not state its own.
    rows: Option<i64>,
    bytes: i64,
}

/// Answers `ANALYZE TABLE`, with a line for each chosen partition or else one for the table.
///
/// redeal plans from the bounds in logs and footers, so it computes nothing for `columns`.
pub(super) fn statistics(
    context: &Context,
    name: &TableName,
    condition: Option<&Expr>,
    columns: &[String],
) -> Result<Columns> {
    let table = context.catalogs.table(name)?;
    for column in columns {
        if position_of(table.definition()?.schema.fields(), column).is_none() {
            return Err(Error::invalid(format!("there is no column `{column}`")));
        }
    }
    let by_partition = condition.is_some();
    let chosen = partitions_where(context, table.as_ref(), condition)?;
    let groups = if by_partition {
        chosen.clone()
    } else {
        [Partition::new()].into()
    };
    let nothing = Totals {
        files: 0,
        rows: Some(0),
        bytes: 0,
    };
    let mut totals: BTreeMap<_, _> = groups.into_iter().map(|group| (group, nothing)).collect();

    let source = table.scan(&only_partitions(chosen))?;
    for file in &source.files {
        let group = if by_partition {
            &file.partition[..]
        } else {
            &[]
        };
        if let Some(total) = totals.get_mut(group) {
            total.files += 1;
            total.bytes += (file.size + file.added_bytes()) as i64;
            total.rows = total
                .rows
                .zip(source.live_rows(file)?)
                .map(|(rows, more)| rows + more as i64);
        }
    }
    let names = totals
        .keys()
        .map(|partition| by_partition.then(|| source.partitioning.describe(partition)));
    let numbers = |value: fn(&Totals) -> Option<i64>| {
        Arc::new(totals.values().map(value).collect::<Int64Array>())
    };
    Ok(vec![
        ("partition", Arc::new(names.collect::<StringArray>())),
        ("numFiles", numbers(|total| Some(total.files))),
        ("numRows", numbers(|total| total.rows)),
        ("totalSize", numbers(|total| Some(total.bytes))),
    ])
}
