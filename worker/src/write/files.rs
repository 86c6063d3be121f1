//! The data files of one task: written under hidden names, and then synced and renamed, or
//! uploaded.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use redeal_common::{Error, Hasher, Phase, Result};
use redeal_formats::columns::position_of;
use redeal_formats::{EncodedFile, FileStats, PinnedFile, decode_schema, footer_of, rows_in_orc};
use redeal_proto::{
    Compression, FooterMarks, OrcFiles, PartitionValue, RowLayout, Split, TaskOutput, TextFiles,
    WriteSink, WrittenFile,
};
use redeal_shuffle::packed::Packed;
use redeal_storage::{Access, CHANGE_DATA_FOLDER, Location, StagedFile, Staging};
use redeal_table::{Partition, Partitioning};
use tempfile::TempPath;
use tokio::task::JoinHandle;

use crate::task::{Finished, Task};
use crate::write::checks::{check_length, check_no_old_time};
use crate::write::orc::StripeWriter;
use crate::write::parquet::{FileEncoder, Forms, codec_of, copy};
use crate::write::sizes::Limits;
use crate::write::text::LineEncoder;

/// A file is synced or uploaded while the next ones are written. These constants bound how many
/// files are open for that.
const MAX_SYNCS: usize = 8;
const MAX_UPLOADS: usize = 2;
/// A long file is synced in steps of this size, so that little is left to wait for at its end.
const SYNC_STEP: u64 = 8 << 20;
/// The parquet crate writes 8 KB at a time, which costs the kernel more than the copy does.
const WRITE_BYTES: usize = 512 << 10;
/// A stub is a file of less than a full one divided by this.
const STUB_SHARE: u64 = 3;

/// The files of one write task, of which one is open at a time.
pub(super) struct Files {
    task: Arc<Task>,
    staging: Staging,
    access: Access,
    pub partitioning: Partitioning,
    /// The columns of the rows that are given.
    schema: SchemaRef,
    /// See [`WriteSink::file_schema`].
    file_schema: Option<SchemaRef>,
    partition_columns: Vec<usize>,
    /// The table's other columns, which are the ones in its files. No file holds a VOID column.
    stored_columns: Vec<usize>,
    /// See [`WriteSink::has_change_data`].
    has_change_data: bool,
    /// The target size of the files that are started from now on.
    pub target_size: u64,
    compression: Compression,
    /// How lines are written, if the files are text.
    text: Option<TextFiles>,
    /// How rows are written, if the files are ORC.
    orc: Option<OrcFiles>,
    legacy_encoding: bool,
    footer_marks: BTreeMap<String, FooterMarks>,
    marks_utc: bool,
    refuses_old_times: bool,
    /// The position of each column whose length is limited, with the most characters that it takes.
    max_lengths: Vec<(usize, u32)>,
    rows_given: u64,
    /// The value that `rows_settled` will have at the end of the unit.
    horizon: u64,
    open: Option<OpenFile>,
    written: Vec<WrittenFile>,
    securing: VecDeque<JoinHandle<Result<Option<StagedFile>>>>,
    secured: Vec<StagedFile>,
}

struct OpenFile {
    staged: TempPath,
    partition: Partition,
    /// The columns as the file names them.
    schema: SchemaRef,
    writer: Encoder,
    stats: FileStats,
    rows: u64,
    synced: u64,
}

enum Encoder {
    Parquet(Box<FileEncoder<Digesting>>),
    Orc(Box<StripeWriter<Digesting>>),
    Text(Box<LineEncoder<Digesting>>),
}

impl Encoder {
    fn output(&self) -> &Digesting {
        match self {
            Self::Parquet(encoder) => encoder.output(),
            Self::Orc(encoder) => encoder.output(),
            Self::Text(encoder) => encoder.output(),
        }
    }
}

/// A file that hashes and counts the bytes which are written to it.
struct Digesting {
    file: BufWriter<File>,
    digest: Hasher,
    size: u64,
}

impl Write for Digesting {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.digest.raw(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Files {
    pub fn new(
        task: &Arc<Task>,
        sink: &WriteSink,
        layout: &RowLayout,
        schema: &SchemaRef,
    ) -> Result<Self> {
        let partition_columns: Vec<_> = layout
            .partition_columns
            .iter()
            .map(|at| *at as usize)
            .collect();
        let mut staging = Staging::new(&Location::from_text(&sink.table_root)?, task.id.task.job);
        staging.is_dry_run = sink.is_dry_run;
        Ok(Self {
            task: Arc::clone(task),
            staging,
            access: Access::from_texts(&sink.allowed_paths)?,
            partitioning: Partitioning {
                columns: partition_columns
                    .iter()
                    .map(|at| Arc::clone(&schema.fields()[*at]))
                    .collect(),
            },
            stored_columns: layout
                .stored_columns()
                .into_iter()
                .filter(|at| !schema.field(*at).data_type().is_null())
                .collect(),
            schema: Arc::clone(schema),
            file_schema: (!sink.file_schema.is_empty())
                .then(|| decode_schema(&sink.file_schema))
                .transpose()?,
            partition_columns,
            has_change_data: sink.has_change_data,
            target_size: sink.target_file_size,
            compression: sink.compression(),
            text: sink.text.clone(),
            orc: sink.orc.clone(),
            legacy_encoding: sink.legacy_encoding,
            footer_marks: sink.footer_marks.clone(),
            marks_utc: sink.marks_utc,
            refuses_old_times: sink.refuses_old_times,
            max_lengths: sink
                .max_lengths
                .iter()
                .filter_map(|(name, most)| Some((position_of(schema.fields(), name)?, *most)))
                .collect(),
            rows_given: 0,
            horizon: 0,
            open: None,
            written: Vec::new(),
            securing: VecDeque::new(),
            secured: Vec::new(),
        })
    }

    /// Announces the rows of the next unit, duplicates included.
    pub fn expect(&mut self, rows: u64) {
        self.horizon = self.rows_settled() + rows;
    }

    /// Announces that the rows of some splits come too. Of a split that does not say how many it has,
    /// more rows are always expected.
    pub fn expect_rows_of<'s>(&mut self, splits: impl IntoIterator<Item = &'s Split>) {
        for split in splits {
            let rows = split.rows.map(|rows| rows.end - rows.start);
            let rows = rows.or(split.rows_in_file).unwrap_or(u32::MAX.into());
            self.horizon = self.horizon.max(self.rows_settled()) + rows;
        }
    }

    fn rows_settled(&self) -> u64 {
        self.rows_given
            + self
                .task
                .tally(|tally| tally.counts.rows_dropped_as_duplicates)
    }

    /// Adds rows of the current group.
    pub async fn write(&mut self, batch: &Packed) -> Result<()> {
        if batch.rows == 0 {
            return Ok(());
        }
        for (at, most) in &self.max_lengths {
            check_length(batch, *at, *most)?;
        }
        let mut columns = &self.stored_columns[..];
        if self.has_change_data && !self.is_change_data(&self.partition_of(batch)?) {
            columns = &columns[..columns.len() - 1];
        }
        let stored = batch.project(columns).map_err(Error::internal)?;
        if self.refuses_old_times {
            check_no_old_time(&stored)?;
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.start_file(self.partition_of(batch)?, &stored.schema)?,
        };
        match &mut open.writer {
            Encoder::Parquet(encoder) => {
                open.stats
                    .observe(stored.columns.iter().map(|column| column.array()));
                encoder
                    .write(stored)
                    .map_err(|error| failed(&self.staging, error))?;
            }
            Encoder::Orc(encoder) => encoder.write(&stored)?,
            Encoder::Text(encoder) => encoder.write(&stored)?,
        }
        self.go_on_with(open, batch.rows as u64).await
    }

    /// Says whether the row groups of a file with this footer can be copied into the task's files.
    pub fn can_copy_from(&self, footer: &ParquetMetaData) -> Result<bool> {
        let is_plain = self.text.is_none()
            && self.orc.is_none()
            && !self.legacy_encoding
            && !self.refuses_old_times
            && self.footer_marks.is_empty();
        let schema = self.as_in_files(&self.stored_schema()?)?;
        Ok(is_plain && copy::fits(footer, &schema, codec_of(self.compression)))
    }

    /// Adds a row group to the current group, which is in this partition, without decoding it.
    pub async fn copy(
        &mut self,
        partition: &Partition,
        source: &mut EncodedFile,
        group: &RowGroupMetaData,
    ) -> Result<()> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.start_file(partition.clone(), &self.stored_schema()?)?,
        };
        let Encoder::Parquet(encoder) = &mut open.writer else {
            return Err(Error::internal(
                "a row group was copied into another format",
            ));
        };
        let chunks = group.columns().iter().map(|chunk| source.take(chunk));
        encoder
            .copy(group, &chunks.collect::<Result<Vec<_>>>()?)
            .map_err(|error| failed(&self.staging, error))?;
        for leaf in copy::leaves_that_hide_nan(group) {
            open.stats.assume_nan(leaf);
        }
        self.go_on_with(open, group.num_rows() as u64).await
    }

    /// Counts the rows that a file has just taken, and ends it if it is full.
    async fn go_on_with(&mut self, open: OpenFile, rows: u64) -> Result<()> {
        self.rows_given += rows;
        let rows_to_come = self.horizon.saturating_sub(self.rows_settled());
        let open = self.open.insert(open);
        open.rows += rows;
        let size = open.writer.output().size;
        let is_full = match &open.writer {
            Encoder::Parquet(encoder) => encoder.is_full(),
            Encoder::Orc(encoder) => encoder.is_full(),
            Encoder::Text(_) => size >= self.target_size,
        };
        // A full file takes the last rows too, if they would make only a stub.
        if is_full && rows_to_come > open.rows / STUB_SHARE {
            return self.end_group().await;
        }
        if size >= open.synced + SYNC_STEP && self.staging.folder().is_some() {
            open.synced = size;
            let file = open.writer.output().file.get_ref().try_clone();
            let staging = self.staging.clone();
            let sync = move || {
                file.and_then(|file| file.sync_data())
                    .map_err(|error| staging.failed("sync a file", &error))
            };
            self.securing
                .push_back(tokio::task::spawn_blocking(|| sync().map(|()| None)));
            self.wait_for_files(MAX_SYNCS).await?;
        }
        Ok(())
    }

    fn stored_schema(&self) -> Result<SchemaRef> {
        let stored = self.schema.project(&self.stored_columns);
        stored.map(Arc::new).map_err(Error::internal)
    }

    /// Returns some or all of the stored columns, from the first on, as the files name them.
    fn as_in_files(&self, stored: &SchemaRef) -> Result<SchemaRef> {
        let Some(all) = &self.file_schema else {
            return Ok(Arc::clone(stored));
        };
        let named = all.project(&self.stored_columns[..stored.fields().len()]);
        named.map(Arc::new).map_err(Error::internal)
    }

    /// Writes a file without rows.
    pub async fn write_empty(&mut self) -> Result<()> {
        self.open = Some(self.start_file(Partition::new(), &self.stored_schema()?)?);
        self.end_group().await
    }

    /// Returns the partition of a batch's first row.
    pub fn partition_of(&self, batch: &Packed) -> Result<Partition> {
        let values = batch
            .project(&self.partition_columns)
            .and_then(|values| values.first_row());
        self.partitioning
            .of_row(values.map_err(Error::internal)?.columns(), 0)
    }

    fn is_change_data(&self, partition: &Partition) -> bool {
        self.has_change_data && partition.last().is_some_and(Option::is_some)
    }

    /// Returns the folder of a group's files, and the partition that they have in their table.
    fn place_of(&self, mut partition: Partition) -> (String, Vec<PartitionValue>) {
        let mut folder = String::new();
        if self.is_change_data(&partition) {
            folder = format!("{CHANGE_DATA_FOLDER}/");
        }
        let mut partitioning = self.partitioning.clone();
        if self.has_change_data {
            partitioning.columns.pop();
            partition.pop();
        }
        folder += &if self.marks_utc {
            partitioning.folder_marking_utc(&partition)
        } else {
            partitioning.folder(&partition)
        };
        let named = |(column, value)| PartitionValue { column, value };
        let values = partitioning.names().into_iter().zip(partition).map(named);
        (folder, values.collect())
    }

    fn start_file(&self, partition: Partition, schema: &SchemaRef) -> Result<OpenFile> {
        let (file, staged) = self
            .staging
            .create_file(self.task.services.scratch.folder())?;
        let output = Digesting {
            file: BufWriter::with_capacity(WRITE_BYTES, file),
            digest: Hasher::default(),
            size: 0,
        };
        Ok(OpenFile {
            staged,
            writer: self.encoder(output, &partition, schema)?,
            partition,
            schema: self.as_in_files(schema)?,
            stats: FileStats::default(),
            rows: 0,
            synced: 0,
        })
    }

    fn encoder(
        &self,
        output: Digesting,
        partition: &Partition,
        schema: &SchemaRef,
    ) -> Result<Encoder> {
        if let Some(text) = &self.text {
            let encoder = LineEncoder::new(output, text, &self.staging)?;
            return Ok(Encoder::Text(Box::new(encoder)));
        }
        let limits = Limits {
            file_bytes: self.target_size,
            held_bytes: self.task.spec.memory / 8,
        };
        if let Some(style) = &self.orc {
            let writer = StripeWriter::new(
                output,
                schema,
                style,
                self.compression,
                limits,
                &self.staging,
            )?;
            return Ok(Encoder::Orc(Box::new(writer)));
        }
        let own_marks = self.footer_marks.get(&self.partitioning.folder(partition));
        let writer = FileEncoder::with_forms(
            output,
            Arc::clone(schema),
            codec_of(self.compression),
            limits,
            Forms {
                legacy_encoding: self.legacy_encoding,
                marks: own_marks.or(self.footer_marks.get("")),
                names: Some(self.as_in_files(schema)?),
            },
        );
        let writer = writer.map_err(|error| failed(&self.staging, error))?;
        Ok(Encoder::Parquet(Box::new(writer)))
    }

    /// Ends the open file if it is in another partition than this.
    pub async fn end_group_unless_in(&mut self, partition: &Partition) -> Result<()> {
        match &self.open {
            Some(open) if open.partition != *partition => self.end_group().await,
            _ => Ok(()),
        }
    }

    /// Ends the open file, so that the next rows start another.
    pub async fn end_group(&mut self) -> Result<()> {
        let Some(OpenFile {
            staged,
            partition,
            schema,
            writer,
            stats,
            rows,
            ..
        }) = self.open.take()
        else {
            return Ok(());
        };
        let (output, lines) = match writer {
            Encoder::Parquet(encoder) => {
                let output = encoder.finish();
                (output.map_err(|error| failed(&self.staging, error))?, None)
            }
            Encoder::Orc(encoder) => (encoder.finish()?, None),
            Encoder::Text(encoder) => {
                let lines = encoder.lines;
                (encoder.finish()?, Some(lines))
            }
        };
        let Digesting { file, digest, size } = output;
        let file = file
            .into_inner()
            .map_err(|error| self.staging.failed("write a file", error.error()))?;
        let digest = digest.finish();
        let mut file_stats = format!(r#"{{"numRecords":{rows}}}"#);
        // A footer is read back from its file, so that the ledger checks what a reader will find.
        // Text has none, so its encoder's own count stands in.
        let path = &staged.to_string_lossy();
        let unreadable =
            |error| (self.staging).failed("read a file back", &io::Error::other(error));
        let rows_in_file = match lines {
            Some(lines) => lines,
            None if self.orc.is_some() => {
                let version = None;
                rows_in_orc(PinnedFile {
                    path,
                    size,
                    version,
                })
                .map_err(unreadable)?
            }
            None => {
                let reread = footer_of(path, size).map_err(unreadable)?;
                if !self.legacy_encoding {
                    file_stats = stats.to_json(&schema, &reread);
                }
                let groups = reread.row_groups().iter();
                groups.map(|group| group.num_rows() as u64).sum()
            }
        };
        self.task.tally(|tally| {
            tally.counts.rows_written += rows;
            tally.counts.rows_in_footers += rows_in_file;
        });

        let (folder, partition) = self.place_of(partition);
        let extension = match (&self.text, &self.orc) {
            (Some(text), _) => &text.extension,
            (None, Some(_)) => ".orc",
            (None, None) => ".parquet",
        };
        let path = self.staging.final_name(
            &folder,
            self.task.id.task,
            self.written.len(),
            digest,
            extension,
        );
        let staged = StagedFile {
            temporary: staged,
            name: path.clone(),
            size,
            digest,
        };
        self.written.push(WrittenFile {
            path,
            partition,
            size,
            rows,
            digest: digest.0.to_vec().into(),
            stats: file_stats,
        });

        self.task.pass(Phase::Write).await;
        let staging = self.staging.clone();
        let task = Arc::clone(&self.task);
        self.securing
            .push_back(tokio::task::spawn_blocking(move || {
                staging.secure(file, staged, || task.check_wanted())
            }));
        let allowed = if self.staging.folder().is_some() {
            MAX_SYNCS
        } else {
            MAX_UPLOADS
        };
        self.wait_for_files(allowed).await
    }

    async fn wait_for_files(&mut self, allowed: usize) -> Result<()> {
        while self.securing.len() > allowed
            && let Some(file) = self.securing.pop_front()
        {
            let secured = file.await.map_err(Error::internal)?;
            self.secured.extend(secured?);
        }
        Ok(())
    }

    /// Waits for all files and puts them in place. The task's digest covers their names, which hold
    /// the digests of their bytes.
    pub async fn publish(mut self) -> Result<Finished> {
        self.wait_for_files(0).await?;
        self.task.check_wanted()?;
        self.staging.publish(self.secured, &self.access)?;

        let mut digest = Hasher::default();
        for file in &self.written {
            digest.field(&file.path);
        }
        let output = TaskOutput {
            digest: digest.finish().0.to_vec().into(),
            files: self.written,
            ..TaskOutput::default()
        };
        Ok(Finished {
            output,
            blocks: None,
        })
    }
}

fn failed(staging: &Staging, error: ParquetError) -> Error {
    match &error {
        ParquetError::External(cause) if let Some(cause) = cause.downcast_ref::<io::Error>() => {
            staging.failed("write a file", cause)
        }
        _ => Error::data(format!("cannot write a Parquet file: {error}")),
    }
}
