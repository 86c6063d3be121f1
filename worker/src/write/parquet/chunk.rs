//! One flat column of one row group, as pages.

use arrow::array::{Array, BooleanBufferBuilder};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use redeal_shuffle::packed::Column;

use super::dictionary::Dictionary;
use super::gather::{self, Values};
use super::values::{Bits, Value};
use super::{runs, words};

/// A page ends after the batch that takes it past either of these.
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 512 << 10;

enum Compressor {
    None,
    Snappy(Box<snap::raw::Encoder>),
    Zstd(zstd::bulk::Compressor<'static>),
}

pub(super) struct ChunkEncoder {
    codec: Compression,
    compressor: Compressor,
    /// The page being built, and room to compress it into.
    page: Vec<u8>,
    compressed: Vec<u8>,
    /// Room for the pages of the next chunk. A new buffer would be copied each time that it grows.
    spare: Vec<u8>,
}

/// The pages so far, and what the footer says of them.
struct Pages {
    bytes: TrackedWrite<Vec<u8>>,
    uncompressed_size: usize,
    data_pages: i32,
    /// Where the values start, if the page being built holds plain 64-bit numbers.
    words_from: Option<usize>,
    /// Whether such pages are compressed without a search. The first one decides.
    skips_search: Option<bool>,
}

impl ChunkEncoder {
    /// Returns `None` for a codec that is left to the parquet crate.
    pub fn new(codec: Compression) -> Result<Option<Self>> {
        let compressor = match codec {
            Compression::UNCOMPRESSED => Compressor::None,
            Compression::SNAPPY => Compressor::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::ZSTD(level) => {
                Compressor::Zstd(zstd::bulk::Compressor::new(level.compression_level())?)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self {
            codec,
            compressor,
            page: Vec::new(),
            compressed: Vec::new(),
            spare: Vec::new(),
        }))
    }

    /// Takes back the bytes of a chunk that has been written, to use their room again.
    pub fn recycle(&mut self, chunk: Bytes) {
        self.spare = chunk.into();
        self.spare.clear();
    }

    /// Encodes one column chunk, or returns `None` for a type that is left to the parquet crate.
    /// Decimals must be within their precision.
    pub fn encode(
        &mut self,
        parts: &[&Column],
        data_type: &DataType,
        column: &ColumnDescPtr,
    ) -> Result<Option<(Bytes, ColumnCloseResult)>> {
        let numbers = Column::all_numbers(parts).filter(|_| !data_type.is_unsigned_integer());
        let chunk = match (data_type, column.physical_type(), numbers) {
            (_, Type::INT32, Some(numbers)) => {
                self.chunk(gather::numbers(&numbers, |low| low as i32), parts, column)
            }
            (_, Type::INT64, Some(numbers)) => {
                self.chunk(gather::numbers(&numbers, |low| low as i64), parts, column)
            }
            (DataType::Float32, Type::FLOAT, _) => self.chunk(
                gather::floats::<Float32Type, _>(parts, |value| Bits(value.to_bits())),
                parts,
                column,
            ),
            (DataType::Float64, Type::DOUBLE, _) => self.chunk(
                gather::floats::<Float64Type, _>(parts, |value| Bits(value.to_bits())),
                parts,
                column,
            ),
            (DataType::Utf8, Type::BYTE_ARRAY, _) => {
                self.chunk(gather::strings(parts), parts, column)
            }
            _ => return Ok(None),
        };
        chunk.map(Some)
    }

    /// Writes the pages of one chunk. `values` are the values of `parts` that are not NULL.
    fn chunk<V: Value>(
        &mut self,
        values: Values<V>,
        parts: &[&Column],
        column: &ColumnDescPtr,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let (dictionary, values) = match values {
            Values::Plain(values) => (None, values),
            Values::Indexed(dictionary) => (Some(dictionary), Vec::new()),
        };
        let encoding = if dictionary.is_some() {
            Encoding::RLE_DICTIONARY
        } else {
            Encoding::PLAIN
        };
        let mut pages = Pages {
            bytes: TrackedWrite::new(std::mem::take(&mut self.spare)),
            uncompressed_size: 0,
            data_pages: 0,
            words_from: None,
            skips_search: None,
        };
        if let Some(Dictionary { entries, .. }) = &dictionary {
            V::write_plain(entries, &mut self.page);
            let num_values = entries.len() as u32;
            self.end_page(&mut pages, |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
        }
        let first_data_page = pages.bytes.bytes_written();

        let mut start = 0;
        for parts in split_into_pages(
            parts,
            dictionary.is_none() && column.physical_type() == Type::BYTE_ARRAY,
        ) {
            let (rows, present) = count(parts);
            if column.max_def_level() > 0 {
                self.mark_nulls(parts);
            }
            match &dictionary {
                Some(dictionary) => {
                    self.page.push(dictionary.width() as u8);
                    runs::encode(
                        &dictionary.positions[start..start + present],
                        dictionary.width(),
                        &mut self.page,
                    );
                }
                None => {
                    pages.words_from = (column.physical_type() == Type::INT64 && present > 0)
                        .then_some(self.page.len());
                    V::write_plain(&values[start..start + present], &mut self.page);
                }
            }
            start += present;
            pages.data_pages += 1;
            self.end_page(&mut pages, |buf| Page::DataPage {
                buf,
                num_values: rows as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }

        let (rows, present) = count(parts);
        let distinct = dictionary
            .as_ref()
            .map(|dictionary| dictionary.entries.as_slice());
        let dictionary_page = PageEncodingStats {
            page_type: PageType::DICTIONARY_PAGE,
            encoding: Encoding::PLAIN,
            count: 1,
        };
        let data_pages = PageEncodingStats {
            page_type: PageType::DATA_PAGE,
            encoding,
            count: pages.data_pages,
        };
        let bytes = Bytes::from(pages.bytes.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression(self.codec)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_page_encoding_stats(
                distinct
                    .map(|_| dictionary_page)
                    .into_iter()
                    .chain([data_pages])
                    .collect(),
            )
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(pages.uncompressed_size as i64)
            .set_dictionary_page_offset(distinct.map(|_| 0))
            .set_data_page_offset(first_data_page as i64)
            .set_statistics(V::statistics(
                distinct.unwrap_or(&values),
                (rows - present) as u64,
            ))
            .build()?;
        let bytes_written = bytes.len() as u64;
        let rows_written = rows as u64;
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }

    /// Starts a page with its definition levels, after their length: 0 for a NULL and 1 for a
    /// value.
    fn mark_nulls(&mut self, parts: &[&Column]) {
        self.page.extend([0; 4]);
        match count(parts) {
            (rows, present) if rows == present => runs::repeat(1, rows, 1, &mut self.page),
            (rows, 0) => runs::repeat(0, rows, 1, &mut self.page),
            (rows, _) => {
                let mut is_present = BooleanBufferBuilder::new(rows);
                for array in parts.iter().map(|part| part.array()) {
                    match array.nulls() {
                        Some(nulls) => is_present.append_buffer(nulls.inner()),
                        None => is_present.append_n(array.len(), true),
                    }
                }
                runs::encode_bits(is_present.as_slice(), rows, &mut self.page);
            }
        }
        let length = self.page.len() as u32 - 4;
        self.page[..4].copy_from_slice(&length.to_le_bytes());
    }

    fn end_page(&mut self, pages: &mut Pages, describe: impl FnOnce(Bytes) -> Page) -> Result<()> {
        // The Snappy buffer is lent to the page, which saves a copy.
        let mut lent = None;
        let body = match &mut self.compressor {
            Compressor::None => Bytes::copy_from_slice(&self.page),
            Compressor::Zstd(zstd) => zstd.compress(&self.page)?.into(),
            Compressor::Snappy(snappy) => {
                let page = &self.page;
                let out = &mut self.compressed;
                let quick = pages
                    .words_from
                    .filter(|_| pages.skips_search != Some(false));
                let length = match (
                    quick.map(|start| words::compress(page, start, out)),
                    pages.skips_search,
                ) {
                    (Some(length), Some(true)) => length,
                    (quick, _) => {
                        out.resize(out.len().max(snap::raw::max_compress_len(page.len())), 0);
                        let length = snappy.compress(page, out)?;
                        pages.skips_search = pages
                            .skips_search
                            .or(quick.map(|quick| quick <= length + length / 8));
                        length
                    }
                };
                lent.insert(Bytes::from(std::mem::take(out)))
                    .slice(..length)
            }
        };
        let written = SerializedPageWriter::new(&mut pages.bytes)
            .write_page(CompressedPage::new(describe(body), self.page.len()))?;
        pages.uncompressed_size += written.uncompressed_size;
        self.page.clear();
        self.compressed = lent.map(Vec::from).unwrap_or_default();
        Ok(())
    }
}

/// Counts all rows, and the rows that are not NULL.
fn count(parts: &[&Column]) -> (usize, usize) {
    let arrays = parts.iter().map(|part| part.array());
    arrays.fold((0, 0), |(rows, present), array| {
        (
            rows + array.len(),
            present + array.len() - array.null_count(),
        )
    })
}

fn split_into_pages<'a>(
    parts: &'a [&'a Column],
    is_plain_text: bool,
) -> impl Iterator<Item = &'a [&'a Column]> {
    let mut rows = 0;
    let mut bytes = 0;
    parts.split_inclusive(move |part| {
        rows += part.array().len();
        bytes += if is_plain_text {
            part.logical_bytes(&DataType::Utf8)
        } else {
            0
        };
        let ends_page = rows >= PAGE_ROWS || bytes >= PAGE_BYTES;
        if ends_page {
            rows = 0;
            bytes = 0;
        }
        ends_page
    })
}
