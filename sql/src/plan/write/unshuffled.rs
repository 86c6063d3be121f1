//! A write whose rows need not meet, and whose size is known from the files that it reads.
//!
//! That is a copy of whole Parquet files, perhaps with further columns, in which each file's rows
//! stay in one partition. The tasks that read the files then write the new ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use redeal_formats::Format;
use redeal_proto::{RowLayout, Split};

use crate::input::InputExec;
use crate::stage::Tasks;
use crate::stages::{bytes_per_writer, even_runs, suit_writers};

/// Small partitions share tasks, of which the job aims at this many.
const TASKS: u64 = 16;

/// Where the values of a plan's column come from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Constant,
    /// The scan's partition column of this name.
    Partition(String),
    /// The scan's column of this name, which its files hold.
    Stored(String),
    Computed,
}

/// Returns the splits of each writer, if the plan's rows need no shuffle.
pub(super) fn tasks_for(
    plan: &Arc<dyn ExecutionPlan>,
    layout: &RowLayout,
    target_file_size: u64,
    input_size: u64,
) -> Option<Vec<Vec<Split>>> {
    if layout.keyed || layout.distinct || !layout.order.is_empty() {
        return None;
    }
    let (scan, origins) = trace(plan)?;
    let reading = scan.reading.as_ref()?;
    let Tasks::Splits(tasks) = &scan.scan.as_ref()?.tasks else {
        return None;
    };
    let splits: Vec<_> = tasks.iter().flatten().collect();
    let source_keys = partition_names(scan);
    let written: BTreeSet<_> = layout
        .stored_columns()
        .into_iter()
        .map(|at| &origins[at])
        .collect();
    let mut names = reading
        .fields
        .iter()
        .map(|field| field.name().to_lowercase());
    let is_copy = reading.format == Some(Format::Parquet)
        && splits.iter().all(|split| split.reading.is_none())
        && names.all(|name| source_keys.contains(&name) || written.contains(&Origin::Stored(name)));
    if !is_copy || splits.is_empty() {
        return None;
    }
    let mut keys = Vec::new();
    for at in &layout.partition_columns {
        match &origins[*at as usize] {
            Origin::Constant => {}
            Origin::Partition(name) => keys.push(name.as_str()),
            Origin::Stored(_) | Origin::Computed => return None,
        }
    }
    deal(&splits, &keys, target_file_size, input_size)
}

fn partition_names(scan: &InputExec) -> Vec<String> {
    let names = scan.record.iter().flat_map(|own| own.partitioning.names());
    names.map(|name| name.to_lowercase()).collect()
}

/// Returns a plan's scan and the origin of each of its columns, if it only computes columns and
/// chooses partitions.
#[recursive::recursive]
fn trace(plan: &Arc<dyn ExecutionPlan>) -> Option<(&InputExec, Vec<Origin>)> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let (scan, below) = trace(projection.input())?;
        let origins = projection
            .expr()
            .iter()
            .map(|own| origin_of(&own.expr, &below));
        return Some((scan, origins.collect()));
    }
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        let (scan, origins) = trace(filter.input())?;
        let is_key = |column: &Column| matches!(origins[column.index()], Origin::Partition(_));
        let chooses_partitions = collect_columns(filter.predicate()).iter().all(is_key)
            && !is_volatile(filter.predicate());
        return chooses_partitions.then_some((scan, origins));
    }
    let scan = plan.downcast_ref::<InputExec>()?;
    let keys = partition_names(scan);
    let origin = |name: &String| {
        if keys.contains(name) {
            Origin::Partition(name.clone())
        } else {
            Origin::Stored(name.clone())
        }
    };
    let schema = scan.schema();
    let origins = schema.fields().iter().map(|field| origin(field.name()));
    Some((scan, origins.collect()))
}

fn origin_of(value: &Arc<dyn PhysicalExpr>, below: &[Origin]) -> Origin {
    match value.downcast_ref::<Column>() {
        Some(column) => below[column.index()].clone(),
        None if value.children().is_empty() && !is_volatile(value) => Origin::Constant,
        None => Origin::Computed,
    }
}

/// Gives each writer a file's worth of one partition, or some small partitions. `keys` name the
/// source's partition columns that the new files are partitioned by.
fn deal(
    splits: &[&Split],
    keys: &[&str],
    target_file_size: u64,
    input_size: u64,
) -> Option<Vec<Vec<Split>>> {
    let sizes = live_bytes(splits);
    let mut partitions = BTreeMap::<Vec<_>, Vec<usize>>::new();
    for (at, split) in splits.iter().enumerate() {
        let values = split.partition.iter();
        let values = values.filter(|own| keys.contains(&own.column.to_lowercase().as_str()));
        let partition = values.map(|own| &own.value).collect();
        partitions.entry(partition).or_default().push(at);
    }
    let total = sizes.iter().sum();
    let limit = bytes_per_writer(total, target_file_size);
    let shared_bytes = (total / TASKS).min(input_size);

    let mut tasks: Vec<Vec<Split>> = Vec::new();
    let mut filled = u64::MAX;
    for positions in partitions.values() {
        let own_sizes: Vec<_> = positions.iter().map(|at| sizes[*at]).collect();
        if !suit_writers(&own_sizes, limit) {
            return None;
        }
        for run in even_runs(&own_sizes, limit) {
            let bytes = own_sizes[run.clone()].iter().sum();
            let run = positions[run].iter().map(|at| splits[*at].clone());
            match tasks.last_mut() {
                Some(last) if filled.saturating_add(bytes) <= shared_bytes => {
                    last.extend(run);
                    filled += bytes;
                }
                _ => {
                    tasks.push(run.collect());
                    filled = bytes;
                }
            }
        }
    }
    Some(tasks)
}

/// Estimates the bytes that each split's rows take in their file, without the deleted ones.
fn live_bytes(splits: &[&Split]) -> Vec<u64> {
    let mut rows_in_files = HashMap::new();
    for split in splits {
        let rows = split.rows_in_file.or(split.rows.map(|rows| rows.end));
        rows_in_files.insert(split.file_number, rows.unwrap_or(1).max(1) as f64);
    }
    let bytes_of = |split: &&Split| {
        let all = rows_in_files[&split.file_number];
        let own = split
            .rows
            .map_or(all, |rows| (rows.end - rows.start) as f64);
        let deleted = split.deletes.as_ref().map_or(0, |deletes| deletes.rows) as f64;
        (split.size as f64 * own / all * (1.0 - deleted / all).max(0.0)) as u64
    };
    splits.iter().map(bytes_of).collect()
}
