//! The layout that `OPTIMIZE … ZORDER BY` gives a partition's rows.
//!
//! Each column's value is replaced by its rank in the partition, so that skew makes no difference.
//! The ranks' bits are interleaved, and each file gets a run of the rows in the order of that number.

use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_table::{Definition, ScanFiles};

use crate::bind::{Scope, bind_over};
use crate::columns::identifier;
use crate::context::Context;
use crate::logical::Query;

/// The interleaved ranks fit this many bits of a BIGINT.
const ALL_BITS: usize = 60;
const MAX_BITS_OF_A_RANK: usize = 15;
const MAX_COLUMNS: usize = 8;
/// Files are planned this much smaller than their target, since one that outgrows it is split by
/// chance.
const FILL: f64 = 0.8;

/// Returns how many rows of some files fit one of the target size.
pub(super) fn rows_per_file(files: &ScanFiles, target_size: u64) -> Result<u64> {
    let mut rows = 0;
    let mut bytes = 0;
    for file in &files.files {
        rows += files.live_rows(file)?.unwrap_or_default();
        bytes += file.size;
    }
    let fitting = rows as f64 * target_size as f64 * FILL / bytes.max(1) as f64;
    Ok((fitting as u64).clamp(1, i64::MAX as u64))
}

/// Returns a table's rows, distributed and sorted for their files.
pub(super) fn in_z_order(
    context: &Context,
    table: &Definition,
    rows: Query,
    paths: &[Vec<String>],
    rows_per_file: u64,
) -> Result<Query> {
    let keys: Vec<_> = paths.iter().map(|path| key_of(table, path)).try_collect()?;
    if keys.len() > MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "ZORDER BY takes at most {MAX_COLUMNS} columns"
        )));
    }
    let partition_columns = table.partition_positions();
    let partition = match &partition_columns[..] {
        [] => String::new(),
        all => format!(
            "PARTITION BY {}",
            all.iter().map(|at| format!("c{at}")).format(", ")
        ),
    };
    let numbered = match &keys[..] {
        [only] => format!("SELECT *, {only} AS z FROM stored"),
        _ => interleaved(&keys, &partition),
    };
    let names = || (0..rows.columns.len()).map(|at| format!("c{at}"));
    let sql = format!(
        "SELECT {} FROM (
           SELECT *, (row_number() OVER ({partition} ORDER BY z) - 1L) DIV {rows_per_file}L AS run
           FROM ({numbered}))
         DISTRIBUTE BY run SORT BY z",
        names().format(", ")
    );
    let values: Vec<_> = names().zip(rows.values()).collect();
    let stored = context.builder.select(rows.plan, values);
    let mut ordered =
        bind_over(Scope::new(context), [("stored", stored)], &sql).map_err(|error| {
            // The position would be one in the text above.
            let cause = error.message.split_once(": ").map(|(_, cause)| cause);
            Error::invalid(format!("in ZORDER BY: {}", cause.unwrap_or(&error.message)))
        })?;
    for (column, own) in ordered.columns.iter_mut().zip(rows.columns) {
        column.name = own.name;
    }
    Ok(ordered)
}

/// Returns a column or a struct's field as the query of [`in_z_order`] names it.
fn key_of(table: &Definition, path: &[String]) -> Result<String> {
    let name = &path[0];
    let at = position_of(table.schema.fields(), name)
        .ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))?;
    if table.partition_positions().contains(&at) {
        return Err(Error::invalid(format!(
            "`{name}` is a partition column, and ZORDER BY orders the rows within a partition"
        )));
    }
    let fields = path[1..].iter().map(|field| identifier(field));
    Ok([format!("c{at}")].into_iter().chain(fields).join("."))
}

fn interleaved(keys: &[String], partition: &str) -> String {
    let bits = (ALL_BITS / keys.len()).min(MAX_BITS_OF_A_RANK);
    let highest = (1 << bits) - 1;
    let ranks = keys.iter().enumerate().map(|(number, key)| {
        let rank = format!("percent_rank() OVER ({partition} ORDER BY {key})");
        format!("cast({rank} * {highest} AS bigint) AS r{number}")
    });
    let terms = (0..bits)
        .cartesian_product(0..keys.len())
        .map(|(bit, number)| {
            let place = bit * keys.len() + (keys.len() - 1 - number);
            format!("shiftleft(r{number} & {}L, {})", 1 << bit, place - bit)
        });
    format!(
        "SELECT *, {} AS z FROM (SELECT *, {} FROM stored)",
        terms.format(" | "),
        ranks.format(", ")
    )
}
