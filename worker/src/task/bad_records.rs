//! Reports the records that a task's readers have set aside.
//!
//! A task whose source sets records aside reads all of its splits to their ends, even if its plan
//! stops early. What a job sets aside thus follows from its files alone.

use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::physical_plan::ExecutionPlan;
use redeal_common::{Result, check_bad_record_bytes};
use redeal_formats::{FileRows, PinnedFile, Reading};
use redeal_proto::{SetAside, Split};
use redeal_sql::InputExec;

use crate::task::Task;

/// Returns how a plan reads the task's splits, if it sets bad records aside.
pub(super) fn tolerant_reading(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<Reading>> {
    match plan.downcast_ref::<InputExec>() {
        Some(leaf) => leaf
            .reading
            .clone()
            .filter(|reading| reading.options.sets_aside()),
        None => plan.children().into_iter().find_map(tolerant_reading),
    }
}

/// Takes the bad records from a reader that has reached the end of the task's next split.
pub(super) fn finish_split(
    task: &Task,
    split: &Split,
    reading: &Reading,
    rows: &mut FileRows,
) -> Result<()> {
    task.tally(|tally| tally.splits_finished += 1);
    let Some(folder) = reading.options.bad_records_folder()? else {
        return Ok(());
    };
    let rejects = rows.take_rejects();
    let count = rejects.records.len() as u64;
    let extent = split
        .extent
        .map_or(0..split.size, |extent| extent.start..extent.end);
    if count == 0 && extent.end == split.size {
        return Ok(());
    }
    let report = SetAside {
        folder: folder.text()?,
        most: reading.options.max_bad_records,
        file: split.path.clone(),
        start: extent.start,
        end: extent.end,
        line_breaks: rejects.line_breaks,
        records: rejects.records.into_iter().map(Into::into).collect(),
    };
    task.tally(|tally| {
        tally.counts.rows_in_splits += count;
        tally.counts.bad_records += count;
        tally.set_aside.push(report);
        tally.set_aside_bytes += rejects.bytes;
        check_bad_record_bytes(tally.set_aside_bytes)
    })
}

/// Looks for bad records in the splits that the task's plan has not read to their ends.
pub(super) fn check_unread(task: &Task, reading: &Reading) -> Result<()> {
    let finished = task.tally(|tally| tally.splits_finished);
    for split in task.spec.splits.iter().skip(finished) {
        let file = PinnedFile {
            path: &split.path,
            size: split.size,
            version: split.version.as_deref(),
        };
        let extent = split.extent.map(|extent| extent.start..extent.end);
        let mut rows = reading.rows(file, extent, &Fields::empty(), task.batch_size())?;
        while rows.next_batch()?.is_some() {
            task.check_wanted()?;
        }
        finish_split(task, split, reading, &mut rows)?;
    }
    Ok(())
}
