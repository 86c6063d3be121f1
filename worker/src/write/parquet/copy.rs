//! Copies the row groups of one of redeal's files into another, without decoding them.

use std::io::Write;

use arrow::datatypes::Schema;
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::FileEncoder;

/// Says whether a file has the very columns and the codec that a new file of these rows would have.
pub(crate) fn fits(footer: &ParquetMetaData, schema: &Schema, compression: Compression) -> bool {
    let own = footer.file_metadata().schema_descr().root_schema();
    let wanted = ArrowSchemaConverter::new().convert(schema);
    let mut chunks = footer
        .row_groups()
        .iter()
        .flat_map(RowGroupMetaData::columns);
    wanted.is_ok_and(|wanted| wanted.root_schema().get_fields() == own.get_fields())
        && chunks.all(|chunk| chunk.compression() == compression)
}

/// Lists the leaf columns whose bounds would not show a NaN. redeal's encoder gives such a chunk no
/// bounds, but the parquet crate's, which nested columns and gzip get, leaves the NaN out of them.
pub(crate) fn leaves_that_hide_nan(group: &RowGroupMetaData) -> impl Iterator<Item = usize> {
    let hides_nan = |chunk: &ColumnChunkMetaData| {
        matches!(chunk.column_type(), Type::FLOAT | Type::DOUBLE)
            && (chunk.column_path().parts().len() > 1
                || matches!(chunk.compression(), Compression::GZIP(_)))
    };
    (0..group.num_columns()).filter(move |leaf| hides_nan(group.column(*leaf)))
}

impl<W: Write + Send> FileEncoder<W> {
    /// Adds a row group of a file that [`fits`], given the bytes of each of its chunks.
    pub fn copy(&mut self, group: &RowGroupMetaData, chunks: &[Bytes]) -> Result<()> {
        if !self.held.is_empty() {
            self.end_row_group()?;
        }
        let before = self.bytes_written();
        let mut copy = self.file.next_row_group()?;
        for (chunk, bytes) in group.columns().iter().zip(chunks) {
            let dictionary = chunk.dictionary_page_offset();
            let start = dictionary.unwrap_or(chunk.data_page_offset());
            let metadata = chunk
                .clone()
                .into_builder()
                .set_dictionary_page_offset(dictionary.map(|_| 0))
                .set_data_page_offset(chunk.data_page_offset() - start)
                .build()?;
            let summary = ColumnCloseResult {
                bytes_written: bytes.len() as u64,
                rows_written: group.num_rows() as u64,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            copy.append_column(bytes, summary)?;
        }
        copy.close()?;
        self.fill.copied_bytes += self.bytes_written() - before;
        Ok(())
    }
}
