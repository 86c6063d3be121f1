//! Cuts a scan's files into splits, packs those into tasks, and proves that they cover the files.

use std::collections::HashMap;
use std::ops::Range;

use redeal_common::{Fault, FileCover, Result};
use redeal_formats::{Condition, Part};
use redeal_proto::{Extent, PartitionValue, Split};
use redeal_table::{ScanFile, ScanFiles};

use super::order::RankedFile;
use super::table::TableScan;
use crate::codec::encode_reading;

/// A scan aims at this many tasks, so that a small job still fills a few cores, within these bounds
/// on a task's bytes.
const TASKS_PER_SCAN: u64 = 16;
const MIN_TASK_BYTES: u64 = 256 << 10;
const MAX_TASK_BYTES: u64 = 64 << 20;
/// What opening a file costs, in bytes read.
const FILE_COST: u64 = 16 << 10;

/// Files, or parts of them, packed into tasks.
#[derive(Default)]
pub(super) struct Dealt<'a> {
    /// The files of which any part is read.
    pub files: Vec<&'a ScanFile>,
    pub tasks: Vec<Vec<Split>>,
    pub bytes: u64,
}

/// The parts of the files that the planner has opened, by the files' numbers. Any other file is
/// read whole.
type Cuts = HashMap<u32, Vec<Part>>;

/// Packs files, or parts of them, into tasks in their order. The result depends on the files alone.
pub(super) fn deal<'a>(
    source: &ScanFiles,
    files: &[RankedFile<'a>],
    condition: &Condition,
    scan: &TableScan,
) -> Result<Dealt<'a>> {
    let total: u64 = files.iter().map(|own| own.file.size + FILE_COST).sum();
    let target = (total / TASKS_PER_SCAN).clamp(MIN_TASK_BYTES, MAX_TASK_BYTES);
    let cuts = cut(source, files, target, condition)?;

    let mut dealt = Dealt::default();
    let mut task = Vec::new();
    let mut filled = 0;
    for ranked in files {
        // `None` stands for the whole file.
        let parts: Vec<Option<&Part>> = match cuts.get(&ranked.number) {
            Some(parts) => parts
                .iter()
                .filter(|part| !part.is_pruned)
                .map(Some)
                .collect(),
            None => vec![None],
        };
        if parts.is_empty() {
            continue;
        }
        let whole = whole_split(source, ranked, scan)?;
        dealt.files.push(ranked.file);
        for part in parts {
            let bytes = part.map_or(ranked.file.size, |part| part.bytes);
            if filled > 0 && filled + bytes / 2 > target {
                dealt.tasks.push(std::mem::take(&mut task));
                filled = 0;
            }
            let span = part.and_then(|part| part.span.as_ref());
            task.push(Split {
                extent: part.map(|part| extent_of(&part.extent)),
                rows: span.map(|span| extent_of(&span.rows)),
                ..whole.clone()
            });
            filled += bytes + FILE_COST;
            dealt.bytes += bytes;
        }
    }
    if Fault::SplitLost.planted().is_some() {
        task.pop();
    }
    dealt.tasks.push(task);
    if Fault::NoLedgerCheck.planted().is_none() {
        check_cover(files, &cuts, &dealt.tasks)?;
    }
    Ok(dealt)
}

/// Opens and cuts the files that are too large for one task, or whose own statistics may rule out
/// some of their rows.
fn cut(
    source: &ScanFiles,
    files: &[RankedFile],
    target: u64,
    condition: &Condition,
) -> Result<Cuts> {
    let may_be_pruned = |file: &ScanFile| {
        !condition.is_trivial() && (file.size > MIN_TASK_BYTES || !file.has_bounds())
    };
    let (numbers, opened): (Vec<_>, Vec<_>) = files
        .iter()
        .filter(|own| own.file.size > target + target / 2 || may_be_pruned(own.file))
        .map(|own| (own.number, own.file))
        .unzip();
    let parts = source.parts(&opened, target, condition)?;
    Ok(numbers.into_iter().zip(parts).collect())
}

fn extent_of(range: &Range<u64>) -> Extent {
    Extent {
        start: range.start,
        end: range.end,
    }
}

/// Describes the whole of one of the source's files to a task.
fn whole_split(source: &ScanFiles, ranked: &RankedFile, scan: &TableScan) -> Result<Split> {
    let file = ranked.file;
    let values = source
        .partitioning
        .names()
        .into_iter()
        .zip(file.partition.clone());
    let own_reading = file.reading.as_deref().filter(|own| {
        own.format != source.reading.format || own.options.given() != source.reading.options.given()
    });
    Ok(Split {
        path: file.path.clone(),
        size: file.size,
        version: file.version.clone(),
        rows_in_file: file.rows,
        reading: own_reading.map(|own| encode_reading(&scan.with_settings(own))),
        file_number: ranked.number,
        file_rank: ranked.rank,
        deletes: source.deletes(file, &scan.access)?,
        partition: values
            .map(|(column, value)| PartitionValue { column, value })
            .collect(),
        ..Split::default()
    })
}

/// Checks that the tasks' splits and the pruned parts together hold each file exactly once.
fn check_cover(files: &[RankedFile], cuts: &Cuts, tasks: &[Vec<Split>]) -> Result<()> {
    let mut dealt = HashMap::<u32, Vec<Range<u64>>>::new();
    for split in tasks.iter().flatten() {
        let piece = split.rows.or(split.extent);
        let piece = piece.map_or(0..split.size, |piece| piece.start..piece.end);
        dealt.entry(split.file_number).or_default().push(piece);
    }
    for &RankedFile { file, number, .. } in files {
        let mut cover = FileCover {
            path: &file.path,
            unit: "bytes",
            length: file.size,
            pieces: dealt.remove(&number).unwrap_or_default(),
        };
        if let Some(parts) = cuts.get(&number) {
            let rows_in_file = match parts.first() {
                Some(part) => part.span.as_ref().map(|span| span.rows_in_file),
                // A file without row groups has no parts.
                None => Some(file.rows.unwrap_or(0)),
            };
            if let Some(rows) = rows_in_file {
                cover.unit = "rows";
                cover.length = rows;
            }
            let pruned = parts.iter().filter(|part| part.is_pruned);
            let spans = pruned.filter_map(|part| part.span.as_ref());
            cover.pieces.extend(spans.map(|span| span.rows.clone()));
        }
        cover.check()?;
    }
    Ok(())
}
