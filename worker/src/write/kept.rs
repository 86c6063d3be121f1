//! Takes over the rows of the files that a job replaces.
//!
//! A row group that loses no row is copied as it is stored, if the new file would store it alike.
//! Any other is decoded and encoded again. Either way its rows count in the ledger as read and as
//! written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use redeal_common::Result;
use redeal_formats::{EncodedFile, Reading, decode_schema};
use redeal_proto::{Extent, RowLayout, Split, WriteSink, WriterStep, required};
use redeal_sql::decode_reading;
use redeal_table::{Partition, RowPositions};

use super::files::Files;
use super::packed_as_stored;
use crate::task::Task;
use crate::task::prefetch::{Fetched, Prefetcher, file_of};
use crate::task::scan::{check_rows_in_file, deleted_rows, read_split, reading_of};

/// A row group with fewer rows and fewer bytes than these is joined with its neighbours, since it
/// would slow every reader of the new file.
const MIN_COPIED_ROWS: i64 = 32 << 10;
const MIN_COPIED_BYTES: i64 = 4 << 20;

/// The kept files of one writer, which are the splits of its task.
pub(super) struct KeptFiles<'a> {
    task: &'a Arc<Task>,
    sink: &'a WriteSink,
    layout: &'a RowLayout,
    schema: &'a SchemaRef,
    /// The positions of the files that have yet to be written, by their partitions.
    waiting: BTreeMap<Partition, Vec<usize>>,
    prefetcher: Prefetcher,
}

/// Some neighbouring row groups of a file that are all copied, or all decoded.
struct Run {
    groups: Range<usize>,
    is_copied: bool,
}

impl<'a> KeptFiles<'a> {
    pub fn new(
        task: &'a Arc<Task>,
        sink: &'a WriteSink,
        layout: &'a RowLayout,
        schema: &'a SchemaRef,
        files: &Files,
    ) -> Result<Self> {
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for (at, split) in task.spec.splits.iter().enumerate() {
            let partition = files.partitioning.respell(|name| {
                let key = split.partition.iter().find(|key| key.column == name)?;
                key.value.as_deref()
            })?;
            waiting.entry(partition).or_default().push(at);
        }
        Ok(Self {
            task,
            sink,
            layout,
            schema,
            waiting,
            prefetcher: Prefetcher::new(Arc::clone(task)),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Adds the kept rows of a partition to the current group, unless they have been written.
    pub async fn write(&mut self, partition: &Partition, files: &mut Files) -> Result<()> {
        let positions = self.waiting.remove(partition).unwrap_or_default();
        files.expect_rows_of(positions.iter().map(|at| &self.task.spec.splits[*at]));
        for at in positions {
            self.write_file(at, partition, files).await?;
        }
        Ok(())
    }

    /// Writes the partitions that have had no new rows, each as a group of its own.
    pub async fn write_rest(&mut self, files: &mut Files) -> Result<()> {
        let mut rest = Vec::from_iter(self.waiting.clone());
        rest.sort_by_key(|(_, positions)| positions[0]);
        for (partition, _) in rest {
            files.expect(0);
            files.target_size = self.sink.target_file_size;
            self.write(&partition, files).await?;
            files.end_group().await?;
        }
        Ok(())
    }

    async fn write_file(
        &mut self,
        at: usize,
        partition: &Partition,
        files: &mut Files,
    ) -> Result<()> {
        let split = &self.task.spec.splits[at];
        let fetched = self.prefetcher.take(at)?;
        let Some((mut source, runs)) = plan_copies(split, &fetched, files)? else {
            return self.decode(split.clone(), fetched, files).await;
        };
        let footer = source.footer();
        for Run { groups, is_copied } in runs {
            if is_copied {
                for group in &footer.row_groups()[groups] {
                    self.task.check_wanted()?;
                    files.copy(partition, &mut source, group).await?;
                    self.count_copy(group.num_rows() as u64);
                }
                continue;
            }
            let extent = Extent {
                start: groups.start as u64,
                end: groups.end as u64,
            };
            let part = Split {
                extent: Some(extent),
                ..split.clone()
            };
            // An open file serves only one reader.
            let own = Fetched {
                file: file_of(split).open_for_rows()?,
                deleted: fetched.deleted.clone(),
            };
            self.decode(part, own, files).await?;
        }
        source.finish()
    }

    fn count_copy(&self, rows: u64) {
        self.task.profile.count(WriterStep::Copy as usize, rows);
        self.task.tally(|tally| {
            tally.counts.rows_in_splits += rows;
            tally.counts.rows_read += rows;
        });
    }

    async fn decode(&self, split: Split, fetched: Fetched, files: &mut Files) -> Result<()> {
        let task = self.task;
        let (usual, columns) = self.source()?;
        let reading = reading_of(&split, Some(&usual))?;
        let rows = read_split(task, split, fetched, reading, &columns)?;
        let step = WriterStep::Decode as usize;
        let mut rows = task.profile.measure(step, rows, RecordBatch::num_rows);
        while let Some(batch) = rows.try_next().await? {
            let stored = packed_as_stored(task, &batch, self.layout, self.schema)?;
            files.write(&stored).await?;
        }
        Ok(())
    }

    /// Returns how the files are read, and the columns that they give.
    fn source(&self) -> Result<(Arc<Reading>, SchemaRef)> {
        let source = required(self.sink.kept_source.as_ref(), "source")?;
        let reading = decode_reading(required(source.reading.clone(), "reading")?)?;
        Ok((Arc::new(reading), decode_schema(&source.schema)?))
    }
}

/// Opens a file for copying and cuts it into runs, if any of its row groups can be copied.
fn plan_copies(
    split: &Split,
    fetched: &Fetched,
    files: &Files,
) -> Result<Option<(EncodedFile, Vec<Run>)>> {
    let is_tiny = split.size < MIN_COPIED_BYTES as u64
        && split
            .rows_in_file
            .is_some_and(|rows| rows < MIN_COPIED_ROWS as u64);
    // Only a reader of rows learns which of them an overlay deletes.
    if is_tiny || split.overlay.is_some() {
        return Ok(None);
    }
    let Some(source) = EncodedFile::open(&fetched.file)? else {
        return Ok(None);
    };
    let footer = source.footer();
    let rows = footer
        .row_groups()
        .iter()
        .map(|own| own.num_rows() as u64)
        .sum();
    check_rows_in_file(split, rows)?;
    let runs = runs_of(
        &footer,
        &deleted_rows(split, fetched.deleted.clone()?, 0..rows)?,
    );
    let is_worth_it = runs.iter().any(|run| run.is_copied) && files.can_copy_from(&footer)?;
    Ok(is_worth_it.then_some((source, runs)))
}

fn runs_of(footer: &ParquetMetaData, deleted: &RowPositions) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let mut start = 0;
    for (at, group) in footer.row_groups().iter().enumerate() {
        let end = start + group.num_rows() as u64;
        let is_copied = is_large(group) && deleted.within(start..end).next().is_none();
        match runs.last_mut() {
            Some(run) if run.is_copied == is_copied => run.groups.end += 1,
            _ => runs.push(Run {
                groups: at..at + 1,
                is_copied,
            }),
        }
        start = end;
    }
    runs
}

fn is_large(group: &RowGroupMetaData) -> bool {
    group.num_rows() >= MIN_COPIED_ROWS || group.compressed_size() >= MIN_COPIED_BYTES
}
