//! One flat column of one row group, as pages.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::runs;
use super::values::{Bits, Value};

/// A page ends after the array that takes it past either of these.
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
}

/// The pages so far, and what the footer says of them.
struct Pages {
    bytes: TrackedWrite<Vec<u8>>,
    uncompressed_size: usize,
    data_pages: i32,
}

impl ChunkEncoder {
    /// `None` for a codec that is left to the parquet crate.
    pub fn new(codec: Compression) -> Result<Option<Self>> {
        let compressor = match codec {
            Compression::UNCOMPRESSED => Compressor::None,
            Compression::SNAPPY => Compressor::Snappy(Box::new(snap::raw::Encoder::new())),
            Compression::ZSTD(level) => Compressor::Zstd(zstd::bulk::Compressor::new(level.compression_level())?),
            _ => return Ok(None),
        };
        Ok(Some(Self { codec, compressor, page: Vec::new(), compressed: Vec::new() }))
    }

    /// `None` for a type that is left to the parquet crate. Decimals must be within their precision.
    pub fn encode(
        &mut self,
        arrays: &[&ArrayRef],
        column: &ColumnDescPtr,
    ) -> Result<Option<(Bytes, ColumnCloseResult)>> {
        macro_rules! as_numbers {
            ($arrow:ty, $convert:expr) => {
                self.chunk(&numbers::<$arrow, _>(arrays, $convert), arrays, column)
            };
        }
        let chunk = match (arrays[0].data_type(), column.physical_type()) {
            (DataType::Int8, Type::INT32) => as_numbers!(Int8Type, i32::from),
            (DataType::Int16, Type::INT32) => as_numbers!(Int16Type, i32::from),
            (DataType::Int32, Type::INT32) => as_numbers!(Int32Type, i32::from),
            (DataType::Date32, Type::INT32) => as_numbers!(Date32Type, i32::from),
            (DataType::Decimal128(..), Type::INT32) => as_numbers!(Decimal128Type, |value| value as i32),
            (DataType::Decimal128(..), Type::INT64) => as_numbers!(Decimal128Type, |value| value as i64),
            (DataType::Int64, Type::INT64) => as_numbers!(Int64Type, i64::from),
            (DataType::Timestamp(TimeUnit::Microsecond, _), Type::INT64) => {
                as_numbers!(TimestampMicrosecondType, i64::from)
            }
            (DataType::Float32, Type::FLOAT) => as_numbers!(Float32Type, |value| Bits(value.to_bits())),
            (DataType::Float64, Type::DOUBLE) => as_numbers!(Float64Type, |value| Bits(value.to_bits())),
            (DataType::Utf8, Type::BYTE_ARRAY) => self.chunk(&strings(arrays), arrays, column),
            _ => return Ok(None),
        };
        chunk.map(Some)
    }

    /// `values` are those of `arrays` that are not NULL.
    fn chunk<V: Value>(
        &mut self,
        values: &[V],
        arrays: &[&ArrayRef],
        column: &ColumnDescPtr,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let dictionary = Dictionary::of(values);
        let encoding = if dictionary.is_some() { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let mut pages = Pages { bytes: TrackedWrite::new(Vec::new()), uncompressed_size: 0, data_pages: 0 };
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
        for arrays in split_into_pages(arrays) {
            let (rows, present) = count(arrays);
            if column.max_def_level() > 0 {
                self.mark_nulls(arrays);
            }
            match &dictionary {
                Some(dictionary) => {
                    self.page.push(dictionary.width() as u8);
                    runs::encode(&dictionary.positions[start..start + present], dictionary.width(), &mut self.page);
                }
                None => V::write_plain(&values[start..start + present], &mut self.page),
            }
            start += present;
            pages.data_pages += 1;
            let (num_values, def_level_encoding, rep_level_encoding) = (rows as u32, Encoding::RLE, Encoding::RLE);
            self.end_page(&mut pages, |buf| Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding,
                rep_level_encoding,
                statistics: None,
            })?;
        }

        let rows = count(arrays).0;
        let distinct = dictionary.as_ref().map(|dictionary| dictionary.entries.as_slice());
        let dictionary_page =
            PageEncodingStats { page_type: PageType::DICTIONARY_PAGE, encoding: Encoding::PLAIN, count: 1 };
        let data_pages = PageEncodingStats { page_type: PageType::DATA_PAGE, encoding, count: pages.data_pages };
        let bytes = Bytes::from(pages.bytes.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression(self.codec)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_page_encoding_stats(distinct.map(|_| dictionary_page).into_iter().chain([data_pages]).collect())
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(pages.uncompressed_size as i64)
            .set_dictionary_page_offset(distinct.map(|_| 0))
            .set_data_page_offset(first_data_page as i64)
            .set_statistics(V::statistics(distinct.unwrap_or(values), (rows - values.len()) as u64))
            .build()?;
        let (bytes_written, rows_written) = (bytes.len() as u64, rows as u64);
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

    /// Starts a page with its definition levels, after their length: 0 for a NULL and 1 for a value.
    fn mark_nulls(&mut self, arrays: &[&ArrayRef]) {
        self.page.extend([0; 4]);
        match count(arrays) {
            (rows, present) if rows == present => runs::repeat(1, rows, 1, &mut self.page),
            (rows, _) => {
                let mut levels = Vec::with_capacity(rows);
                for array in arrays {
                    match array.nulls() {
                        Some(nulls) => levels.extend(nulls.iter().map(u16::from)),
                        None => levels.resize(levels.len() + array.len(), 1),
                    }
                }
                runs::encode(&levels, 1, &mut self.page);
            }
        }
        let length = self.page.len() as u32 - 4;
        self.page[..4].copy_from_slice(&length.to_le_bytes());
    }

    fn end_page(&mut self, pages: &mut Pages, describe: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let body = match &mut self.compressor {
            Compressor::None => Bytes::copy_from_slice(&self.page),
            Compressor::Zstd(zstd) => zstd.compress(&self.page)?.into(),
            Compressor::Snappy(snappy) => {
                self.compressed.resize(self.compressed.len().max(snap::raw::max_compress_len(self.page.len())), 0);
                let length = snappy.compress(&self.page, &mut self.compressed)?;
                Bytes::copy_from_slice(&self.compressed[..length])
            }
        };
        let written = SerializedPageWriter::new(&mut pages.bytes)
            .write_page(CompressedPage::new(describe(body), self.page.len()))?;
        pages.uncompressed_size += written.uncompressed_size;
        self.page.clear();
        Ok(())
    }
}

/// All rows, and those that are not NULL.
fn count(arrays: &[&ArrayRef]) -> (usize, usize) {
    arrays
        .iter()
        .fold((0, 0), |(rows, present), array| (rows + array.len(), present + array.len() - array.null_count()))
}

fn split_into_pages<'a>(arrays: &'a [&'a ArrayRef]) -> impl Iterator<Item = &'a [&'a ArrayRef]> {
    let (mut rows, mut bytes) = (0, 0);
    arrays.split_inclusive(move |array| {
        rows += array.len();
        bytes += array.as_string_opt::<i32>().map_or(0, |text| text.offsets()[text.len()] - text.offsets()[0]) as usize;
        let ends_page = rows >= PAGE_ROWS || bytes >= PAGE_BYTES;
        if ends_page {
            (rows, bytes) = (0, 0);
        }
        ends_page
    })
}

fn numbers<T: ArrowPrimitiveType, V>(arrays: &[&ArrayRef], convert: impl Fn(T::Native) -> V + Copy) -> Vec<V> {
    let mut all = Vec::with_capacity(count(arrays).1);
    for array in arrays {
        let values = array.as_primitive::<T>().values();
        match array.nulls() {
            Some(nulls) => all.extend(nulls.valid_indices().map(|row| convert(values[row]))),
            None => all.extend(values.iter().copied().map(convert)),
        }
    }
    all
}

fn strings<'a>(arrays: &[&'a ArrayRef]) -> Vec<&'a str> {
    let mut all = Vec::with_capacity(count(arrays).1);
    for array in arrays {
        let values = array.as_string::<i32>();
        match array.nulls() {
            Some(nulls) => all.extend(nulls.valid_indices().map(|row| values.value(row))),
            None => all.extend((0..values.len()).map(|row| values.value(row))),
        }
    }
    all
}
