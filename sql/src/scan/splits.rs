//! Cuts a scan's files into splits, packs those into tasks, and proves that they cover the files.

use std::collections::HashMap;
use std::ops::Range;

use redeal_common::{Fault, FileCover, Result};
use redeal_formats::{Columns, Condition, Part};
use redeal_proto::{Extent, PartitionValue, Split};
use redeal_storage::for_each_footer;
use redeal_table::{ScanFile, ScanFiles};

use super::order::RankedFile;
use super::table::TableScan;
use super::weights::Weights;
use crate::codec::encode_reading;

/// A scan aims at this many tasks, so that a small job still fills a few cores.
const TASKS_PER_SCAN: u64 = 16;
/// A smaller task is not worth its start, unless the input size asks for it.
const MIN_TASK_BYTES: u64 = 256 << 10;
/// What opening a file costs, in bytes read.
const FILE_COST: u64 = 16 << 10;
/// The cost of a file is lowered until this many of them fit into the input size.
const MIN_FILES_PER_TASK: u64 = 16;

/// Files, or parts of them, packed into tasks.
#[derive(Default)]
pub(super) struct Dealt<'a> {
    /// The files of which any part is read.
    pub files: Vec<&'a ScanFile>,
    pub tasks: Vec<Vec<Split>>,
    /// The size of the files and parts that are read, with all of their columns.
    pub bytes: u64,
    /// The weight of those files and parts.
    pub weight: u64,
}

/// The parts of the files that the planner has opened, by the files' numbers. Any other file is
/// read whole.
type Cuts = HashMap<u32, Vec<Part>>;

/// Packs files, or parts of them, into tasks in their order. The result depends on the files and
/// the settings alone.
pub(super) fn deal<'a>(
    source: &ScanFiles,
    files: &[RankedFile<'a>],
    condition: &Condition,
    weights: &Weights,
    scan: &TableScan,
) -> Result<Dealt<'a>> {
    let file_cost = FILE_COST.min(scan.input_size / MIN_FILES_PER_TASK);
    let cost = |own: &RankedFile| {
        weights.weigh(own.file, own.file.size) + own.file.added_bytes() + file_cost
    };
    let total: u64 = files.iter().map(cost).sum();
    let target = (total / TASKS_PER_SCAN)
        .max(MIN_TASK_BYTES)
        .min(scan.input_size);
    let cuts = cut(source, files, target, condition, weights)?;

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
            let weight = weights.weigh(ranked.file, bytes) + ranked.file.added_bytes();
            if filled > 0 && filled + weight / 2 > target {
                dealt.tasks.push(std::mem::take(&mut task));
                filled = 0;
            }
            let span = part.and_then(|part| part.span.as_ref());
            task.push(Split {
                extent: part.map(|part| extent_of(&part.extent)),
                rows: span.map(|span| extent_of(&span.rows)),
                ..whole.clone()
            });
            filled += weight + file_cost;
            dealt.weight += weight;
            dealt.bytes += bytes + ranked.file.added_bytes();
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
    weights: &Weights,
) -> Result<Cuts> {
    let may_be_pruned = |file: &ScanFile| {
        !condition.is_trivial() && (file.size > MIN_TASK_BYTES || !file.has_bounds())
    };
    let is_too_large = |file: &ScanFile| weights.weigh(file, file.size) > target + target / 2;
    let opened: Vec<_> = files
        .iter()
        .filter(|own| own.file.added_bytes() == 0)
        .filter(|own| is_too_large(own.file) || may_be_pruned(own.file))
        .collect();
    let cuts = for_each_footer(&opened, |own| {
        let part_bytes = weights.bytes_weighing(own.file, target);
        let reading = source.reading_of(own.file);
        let parts = reading.parts(own.file.pinned(), part_bytes, condition)?;
        Ok((own.number, parts))
    })?;
    Ok(cuts.into_iter().collect())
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
    let usual = &source.reading;
    let own_reading = file.reading.as_deref().filter(|own| {
        own.format != usual.format
            || own.options.given() != usual.options.given()
            || own.columns != Columns::Declared
    });
    Ok(Split {
        path: file.path.clone(),
        size: file.size,
        version: file.version.clone(),
        rows_in_file: file.rows,
        reading: own_reading.map(|own| encode_reading(&scan.with_settings(own, &source.reading))),
        file_number: ranked.number,
        file_rank: ranked.rank,
        deletes: source.deletes(file, &scan.access)?,
        overlay: file.overlay.as_deref().cloned(),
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
