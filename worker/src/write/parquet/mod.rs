//! Writes one Parquet file, a row group at a time and a column at a time.
//!
//! Encoding is the largest cost of a write, so flat columns of the common types are encoded here,
//! from a whole row group's values at once. The parquet crate encodes all others, and writes page
//! headers and the footer. Only what every reader knows is used: version 1 pages, with plain or
//! dictionary values.

mod chunk;
pub(crate) mod copy;
mod dictionary;
mod gather;
mod hive;
mod runs;
mod values;
mod words;

use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{
    ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use redeal_proto::FooterMarks;
use redeal_shuffle::BLOCK_ROWS;
use redeal_shuffle::packed::{Column, Packed};

use super::sizes::{Fill, Limits};
use chunk::ChunkEncoder;

const MAX_GROUP_ROWS: usize = 256 << 10;
/// Longer text is cut in statistics, to a wider bound.
const MAX_BOUND_BYTES: usize = 64;

/// Returns the parquet crate's codec for a job's setting.
pub(crate) fn codec_of(compression: redeal_proto::Compression) -> Compression {
    match compression {
        redeal_proto::Compression::Snappy => Compression::SNAPPY,
        redeal_proto::Compression::Zstd => Compression::ZSTD(Default::default()),
        redeal_proto::Compression::Gzip => Compression::GZIP(Default::default()),
        redeal_proto::Compression::None => Compression::UNCOMPRESSED,
    }
}

/// Encodes the batches on trial, and returns the bytes that they take in a file without its footer.
pub(crate) fn encoded_size(
    batches: &[Packed],
    compression: redeal_proto::Compression,
) -> Result<u64> {
    let Some(first) = batches.first() else {
        return Ok(0);
    };
    let limits = Limits {
        file_bytes: u64::MAX,
        held_bytes: u64::MAX,
    };
    let schema = Arc::clone(&first.schema);
    let mut trial = FileEncoder::new(std::io::sink(), schema, codec_of(compression), limits)?;
    for batch in batches {
        trial.write(batch.clone())?;
    }
    trial.end_row_group()?;
    Ok(trial.bytes_written())
}

/// Encodes rows as one Snappy file, as a writer with the default memory does, and returns its size.
/// It is there for the benchmark of the encoder.
#[doc(hidden)]
pub fn encode_for_benchmark(schema: SchemaRef, batches: Vec<Packed>) -> Result<usize> {
    let limits = Limits {
        file_bytes: u64::MAX,
        held_bytes: redeal_sql::DEFAULT_TASK_MEMORY / 8,
    };
    let mut encoder = FileEncoder::new(Vec::new(), schema, Compression::SNAPPY, limits)?;
    for batch in batches {
        encoder.write(batch)?;
    }
    Ok(encoder.finish()?.len())
}

/// How a file differs from an ordinary one.
#[derive(Default)]
pub(crate) struct Forms<'a> {
    /// Whether timestamps and decimals are stored as Hive reads them.
    pub legacy_encoding: bool,
    /// What the footer says. Without marks, it names the Parquet library as the file's writer.
    pub marks: Option<&'a FooterMarks>,
    /// The columns with the names and the ids that the file gives them, if it is not for Hive.
    pub names: Option<SchemaRef>,
}

/// Encodes packed batches as one Parquet file.
pub(crate) struct FileEncoder<W: Write + Send> {
    file: SerializedFileWriter<W>,
    library: ArrowRowGroupWriterFactory,
    own: Option<ChunkEncoder>,
    schema: SchemaRef,
    /// The columns as the library gets them.
    encoded: SchemaRef,
    fill: Fill,
    held: Vec<Packed>,
}

impl<W: Write + Send> FileEncoder<W> {
    pub fn new(
        output: W,
        schema: SchemaRef,
        compression: Compression,
        limits: Limits,
    ) -> Result<Self> {
        Self::with_forms(output, schema, compression, limits, Forms::default())
    }

    pub fn with_forms(
        output: W,
        schema: SchemaRef,
        compression: Compression,
        limits: Limits,
        forms: Forms,
    ) -> Result<Self> {
        let Forms {
            legacy_encoding,
            marks,
            names,
        } = forms;
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_statistics_truncate_length(Some(MAX_BOUND_BYTES))
            .set_offset_index_disabled(true)
            .set_write_batch_size(BLOCK_ROWS);
        let properties = match marks {
            Some(marks) => hive::with_marks(properties, marks).build(),
            None => properties.build(),
        };
        let encoded = if legacy_encoding {
            hive::with_bytes(&schema)
        } else {
            Arc::clone(&schema)
        };
        let (file, library) = if legacy_encoding {
            let properties = Arc::new(properties);
            let bytes = hive::layout(&schema, Type::FIXED_LEN_BYTE_ARRAY)?;
            let pattern =
                SerializedFileWriter::new(std::io::sink(), bytes, Arc::clone(&properties))?;
            let library = ArrowRowGroupWriterFactory::new(&pattern, Arc::clone(&encoded));
            (
                SerializedFileWriter::new(output, hive::layout(&schema, Type::INT96)?, properties)?,
                library,
            )
        } else {
            let layout = ArrowSchemaConverter::new().convert(names.as_ref().unwrap_or(&schema))?;
            let options = ArrowWriterOptions::new()
                .with_parquet_schema(layout)
                .with_properties(properties)
                .with_skip_arrow_metadata(true);
            ArrowWriter::try_new_with_options(output, Arc::clone(&schema), options)?
                .into_serialized_writer()?
        };
        let own = ChunkEncoder::new(compression)?;
        Ok(Self {
            file,
            library,
            own,
            schema,
            encoded,
            fill: Fill::new(limits, MAX_GROUP_ROWS),
            held: Vec::new(),
        })
    }

    pub fn write(&mut self, batch: Packed) -> Result<()> {
        self.fill.hold(&batch);
        self.held.push(batch);
        if self.fill.is_time_to_encode(self.bytes_written()) {
            self.end_row_group()?;
        }
        Ok(())
    }

    pub fn bytes_written(&self) -> u64 {
        self.file.bytes_written() as u64
    }

    pub fn output(&self) -> &W {
        self.file.inner()
    }

    pub fn is_full(&self) -> bool {
        self.fill.is_full(self.bytes_written())
    }

    pub fn finish(mut self) -> Result<W> {
        if !self.held.is_empty() {
            self.end_row_group()?;
        }
        self.file.into_inner()
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.fill.note_encoded();

        let layout = self.file.schema_descr().clone();
        let writers = self
            .library
            .create_column_writers(self.file.flushed_row_groups().len())?;
        let mut leaves = writers.into_iter().enumerate().peekable();
        let mut group = self.file.next_row_group()?;
        for (column, field) in self.schema.fields().iter().enumerate() {
            let parts: Vec<&Column> = held.iter().map(|batch| &batch.columns[column]).collect();
            let in_column =
                || leaves.next_if(|(leaf, _)| layout.get_column_root_idx(*leaf) == column);
            let mut writers: Vec<_> = std::iter::from_fn(in_column).collect();
            if let (Some(own), [(leaf, _)]) = (&mut self.own, writers.as_slice())
                && let Some((bytes, summary)) =
                    own.encode(&parts, field.data_type(), &layout.column(*leaf))?
            {
                group.append_column(&bytes, summary)?;
                own.recycle(bytes);
                continue;
            }
            for part in parts {
                let encoded = self.encoded.field(column);
                let values = compute_leaves(
                    encoded,
                    &hive::as_bytes(part.unpack(field.data_type())?, encoded.data_type())?,
                )?;
                for ((_, writer), values) in writers.iter_mut().zip(&values) {
                    writer.write(values)?;
                }
            }
            for (leaf, writer) in writers {
                let mut chunk = writer.close()?;
                if layout.column(leaf).physical_type() == Type::INT96 {
                    hive::relabel(chunk.close_mut(), layout.column(leaf))?;
                }
                chunk.append_to_row_group(&mut group)?;
            }
        }
        group.close()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
