//! Encodes the rows of some Parquet files with redeal's encoder and with the parquet crate's, in
//! memory and on one thread. For each file it prints both encoders' seconds and bytes.
//!
//! Both start from packed rows, which is how a writer gets them from the shuffle.

use std::error::Error;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use redeal_shuffle::BLOCK_ROWS;
use redeal_shuffle::packed::Packed;
use redeal_worker::encode_for_benchmark;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The most rows of a row group that redeal writes.
const GROUP_ROWS: usize = 256 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    for path in std::env::args().skip(1) {
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
        let schema = Arc::clone(reader.schema());
        let mut batches = Vec::new();
        for batch in reader.with_batch_size(BLOCK_ROWS).build()? {
            batches.push(Packed::of(&batch?));
        }

        let started = Instant::now();
        let own_bytes = encode_for_benchmark(Arc::clone(&schema), batches.clone())?;
        let own_seconds = started.elapsed().as_secs_f64();
        let started = Instant::now();
        let crate_bytes = encode_with_crate(schema, &batches)?;
        let crate_seconds = started.elapsed().as_secs_f64();
        println!("{own_seconds} {own_bytes} {crate_seconds} {crate_bytes}");
    }
    Ok(())
}

/// Encodes the rows with the settings that redeal gives the crate, and returns the file's size.
fn encode_with_crate(schema: SchemaRef, batches: &[Packed]) -> Result<usize, Box<dyn Error>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(BLOCK_ROWS)
        .set_max_row_group_row_count(Some(GROUP_ROWS));
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build()))?;
    for batch in batches {
        writer.write(&batch.unpack()?)?;
    }
    Ok(writer.into_inner()?.len())
}
