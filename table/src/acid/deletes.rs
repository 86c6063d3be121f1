//! Finds the rows of a split that are deleted or have not committed, on a worker.
//!
//! Only the deletes within the split's own range of ids are kept, in bitmaps. So the memory that
//! this takes is bounded by the split's rows, however many deletes the table has.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use redeal_formats::{AcidEvent, PinnedFile, for_each_acid_event};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::NAME;
use crate::hive::ValidIds;
use crate::interface::{Layer, Layers, RowPositions, SplitToRead, TableFormat};

const INSERT: i64 = 0;
const DELETE: i64 = 2;

pub(crate) struct Acid;

/// What a scan tells a task of a data file.
#[derive(Serialize, Deserialize)]
pub(super) struct Reference {
    pub ids: Ids,
    pub deletes: Vec<DeleteFile>,
}

/// Where the ids of a file's rows come from.
#[derive(Serialize, Deserialize)]
pub(super) enum Ids {
    /// The file holds events. Those of a delta count only if their writes are `valid`.
    Stored { valid: Option<ValidIds> },
    /// The file is plain, and its rows are numbered from `first_row` on.
    Counted { writer: Writer, first_row: u64 },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DeleteFile {
    pub path: String,
    pub size: u64,
    pub version: Option<String>,
    /// The writes whose deletes count.
    pub valid: ValidIds,
}

/// A row's id is its writer and its number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Writer {
    pub write: i64,
    pub bucket: i64,
    pub statement: i64,
}

impl Writer {
    /// The top three of a bucket's 32 bits give its version. Version 0 is the bare number, and
    /// version 1 has twelve bits for that number and twelve for the statement.
    fn of(event: &AcidEvent) -> Result<Self> {
        let (bucket, statement) = match event.bucket >> 29 {
            0 => (event.bucket, 0),
            1 => (event.bucket >> 16 & 0xfff, event.bucket & 0xfff),
            _ => {
                return Err(Error::data(format!(
                    "a row has the bucket {}, whose encoding is not known",
                    event.bucket
                )));
            }
        };
        Ok(Self {
            write: event.original_write,
            bucket,
            statement,
        })
    }
}

/// Cuts events into runs that each have one writer.
fn runs(events: &[AcidEvent]) -> impl Iterator<Item = &[AcidEvent]> {
    events.chunk_by(|a, b| (a.original_write, a.bucket) == (b.original_write, b.bucket))
}

/// The rows of one writer in a split.
struct Rows {
    numbers: RangeInclusive<i64>,
    deleted: RoaringTreemap,
}

type Writers = BTreeMap<Writer, Rows>;

impl TableFormat for Acid {
    fn name(&self) -> &'static str {
        NAME
    }

    fn open_layers(&self, reference: &str, split: &SplitToRead) -> Result<Layers> {
        let Reference { ids, deletes } =
            serde_json::from_str(reference).map_err(Error::internal)?;
        let span = split.rows(&Fields::empty())?.span;
        let span = span
            .ok_or_else(|| Error::internal("an ORC file has no footer"))?
            .rows;
        let deleted = match ids {
            Ids::Stored { valid } => {
                let mut writers = Writers::new();
                if !deletes.is_empty() {
                    writers = writers_in(split)?;
                    mark_deleted(&mut writers, &deletes, split)?;
                }
                dead_events(split, span.start, &writers, valid.as_ref())?
            }
            Ids::Counted { writer, first_row } => {
                let number = |position: u64| (first_row + position).cast_signed();
                let rows = Rows {
                    numbers: number(span.start)..=number(span.end) - 1,
                    deleted: RoaringTreemap::new(),
                };
                let mut writers = Writers::from([(writer, rows)]);
                mark_deleted(&mut writers, &deletes, split)?;
                let numbers = writers.into_values().flat_map(|rows| rows.deleted);
                numbers.map(|number| number - first_row).collect()
            }
        };
        let rows = split.rows(split.wanted)?;
        Ok(Box::new([Ok(Layer { rows, deleted })].into_iter()))
    }
}

/// Returns the range of the row numbers of each writer in a split.
fn writers_in(split: &SplitToRead) -> Result<Writers> {
    let mut writers = Writers::new();
    for_each_acid_event(split.file.clone(), split.extent.clone(), |events| {
        for run in runs(events) {
            let rows = writers.entry(Writer::of(&run[0])?).or_insert(Rows {
                numbers: run[0].row..=run[0].row,
                deleted: RoaringTreemap::new(),
            });
            let numbers = || run.iter().map(|event| event.row);
            let least = numbers().fold(*rows.numbers.start(), i64::min);
            rows.numbers = least..=numbers().fold(*rows.numbers.end(), i64::max);
        }
        (split.check_wanted)()
    })?;
    Ok(writers)
}

fn mark_deleted(writers: &mut Writers, deletes: &[DeleteFile], split: &SplitToRead) -> Result<()> {
    for file in deletes {
        let pinned = PinnedFile {
            path: &file.path,
            size: file.size,
            version: file.version.as_deref(),
        };
        for_each_acid_event(pinned.open_for_rows()?, None, |events| {
            if events.iter().any(|event| event.operation != DELETE) {
                return Err(Error::data("a file of deletes holds another kind of event"));
            }
            for run in runs(events) {
                let Some(rows) = writers.get_mut(&Writer::of(&run[0])?) else {
                    continue;
                };
                for event in run {
                    if rows.numbers.contains(&event.row) && file.valid.has(event.write) {
                        rows.deleted.insert(event.row.cast_unsigned());
                    }
                }
            }
            (split.check_wanted)()
        })?;
    }
    Ok(())
}

/// Returns the positions of the split's events that give no row. Its first is at `position`.
fn dead_events(
    split: &SplitToRead,
    mut position: u64,
    writers: &Writers,
    valid: Option<&ValidIds>,
) -> Result<RowPositions> {
    let mut dead = RowPositions::default();
    for_each_acid_event(split.file.clone(), split.extent.clone(), |events| {
        for run in runs(events) {
            let deleted = writers.get(&Writer::of(&run[0])?).map(|rows| &rows.deleted);
            for event in run {
                if event.operation == DELETE || (valid.is_some() && event.operation != INSERT) {
                    return Err(
                        Error::data("it holds updates or deletes as Hive 2 wrote them")
                            .with_hint("run a major compaction with Hive 2, as its upgrade asks"),
                    );
                }
                let is_deleted =
                    deleted.is_some_and(|rows| rows.contains(event.row.cast_unsigned()));
                if is_deleted || valid.is_some_and(|valid| !valid.has(event.write)) {
                    dead.0.insert(position);
                }
                position += 1;
            }
        }
        (split.check_wanted)()
    })?;
    Ok(dead)
}
