//! Hands the pages of some row groups to the Parquet library's decoders.
//!
//! Hadoop's LZ4 codec cuts a large page into several pieces under one length, which the library
//! cannot read. Those pages are decompressed here.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::file::Input;

/// LZ4 never expands its input by more than this factor.
const MAX_EXPANSION: usize = 255;
/// A smaller column chunk holds no text that is long enough to swell a batch by much.
const LARGE_DICTIONARY_BYTES: i64 = 16 << 10;

/// Some row groups of a file.
#[derive(Clone)]
pub(super) struct Groups {
    pub input: Arc<Input>,
    pub footer: Arc<ParquetMetaData>,
    pub chosen: Range<usize>,
}

impl Groups {
    /// Estimates how many bytes of text a row has in the widest of the groups. The size of a group
    /// does not tell, since a dictionary holds a text once for any number of rows.
    pub fn text_bytes_per_row(&self, mask: &ProjectionMask) -> Result<usize> {
        let mut widest = 0;
        for at in self.chosen.clone() {
            let group = self.footer.row_group(at);
            let mut bytes = 0_usize;
            for leaf in (0..group.num_columns()).filter(|leaf| mask.leaf_included(*leaf)) {
                bytes = bytes.saturating_add(self.text_bytes(at, leaf)?);
            }
            widest = widest.max(bytes / group.num_rows().max(1) as usize);
        }
        Ok(widest)
    }

    /// Gives zero for a chunk that is about as large in the file as it is once it is decoded.
    fn text_bytes(&self, group: usize, leaf: usize) -> Result<usize> {
        let chunk = self.footer.row_group(group).column(leaf);
        if let Some(stated) = chunk.unencoded_byte_array_data_bytes() {
            return Ok(stated.max(0) as usize);
        }
        // Some writers state no offset of the dictionary, which then lies at that of the data.
        let start = chunk.dictionary_page_offset();
        let stored_dictionary = start.map(|start| chunk.data_page_offset().saturating_sub(start));
        let stored_values = chunk
            .compressed_size()
            .saturating_sub(stored_dictionary.unwrap_or(0));
        let may_repeat_long_texts = chunk.column_type() == Type::BYTE_ARRAY
            && (start.is_none() || stored_values < chunk.num_values().saturating_mul(2))
            && chunk.uncompressed_size() > LARGE_DICTIONARY_BYTES
            && chunk.encodings().any(|encoding| {
                matches!(
                    encoding,
                    Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY
                )
            });
        if !may_repeat_long_texts {
            return Ok(0);
        }
        let chunks = Chunks {
            groups: self.clone(),
            leaf,
        };
        Ok(match chunks.pages(group)?.get_next_page()? {
            Some(Page::DictionaryPage {
                buf, num_values, ..
            }) => {
                let mean = buf.len() / num_values.max(1) as usize;
                mean.saturating_mul(chunk.num_values().max(0) as usize)
            }
            _ => 0,
        })
    }
}

impl RowGroups for Groups {
    fn num_rows(&self) -> usize {
        self.row_groups()
            .map(|group| group.num_rows() as usize)
            .sum()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Chunks {
            groups: self.clone(),
            leaf,
        }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.footer.row_groups()[self.chosen.clone()].iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.footer
    }
}

/// The chunks of one leaf column that are yet to be read.
struct Chunks {
    groups: Groups,
    leaf: usize,
}

impl Chunks {
    fn pages(&self, group: usize) -> Result<Box<dyn PageReader>> {
        let Groups { input, footer, .. } = &self.groups;
        let group = footer.row_group(group);
        let chunk = group.column(self.leaf);
        let rows = group.num_rows() as usize;
        let open = |chunk| SerializedPageReader::new(Arc::clone(input), chunk, rows, None);
        let writer = footer.file_metadata().created_by().unwrap_or_default();
        if chunk.compression() != Compression::LZ4 || !writer.starts_with("parquet-mr") {
            return Ok(Box::new(open(chunk)?));
        }
        let as_stored = chunk.clone().into_builder();
        let as_stored = as_stored
            .set_compression(Compression::UNCOMPRESSED)
            .build()?;
        Ok(Box::new(Lz4Pages {
            stored: open(&as_stored)?,
            chunk_bytes: chunk.uncompressed_size() as usize,
        }))
    }
}

impl Iterator for Chunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = self.groups.chosen.next()?;
        Some(self.pages(group))
    }
}

impl PageIterator for Chunks {}

struct Lz4Pages {
    stored: SerializedPageReader<Input>,
    /// The size of all of the chunk's pages once they are decompressed.
    chunk_bytes: usize,
}

impl Lz4Pages {
    /// Decompresses a page, whose first `plain_bytes` are stored as they are.
    fn decompress(&self, page: &[u8], plain_bytes: usize) -> Result<Bytes> {
        let damaged = || ParquetError::General("a page is not valid LZ4".into());
        let (plain, compressed) = page.split_at_checked(plain_bytes).ok_or_else(damaged)?;
        // Some writers that bear parquet-mr's name leave Hadoop's lengths out.
        let bare = || {
            let most = self.chunk_bytes.min(compressed.len() * MAX_EXPANSION);
            lz4_flex::block::decompress(compressed, most).ok()
        };
        let values = hadoop_blocks(compressed)
            .or_else(bare)
            .ok_or_else(damaged)?;
        if plain.is_empty() {
            return Ok(values.into());
        }
        Ok([plain, &values].concat().into())
    }
}

/// Decompresses blocks that each have their length, and then one or more compressed pieces that
/// each have theirs. Returns `None` for any other bytes.
fn hadoop_blocks(mut rest: &[u8]) -> Option<Vec<u8>> {
    fn length(rest: &mut &[u8]) -> Option<usize> {
        let (length, after) = rest.split_first_chunk()?;
        *rest = after;
        Some(u32::from_be_bytes(*length) as usize)
    }
    let mut output = Vec::new();
    while !rest.is_empty() {
        let block = length(&mut rest)?;
        if block > rest.len() * MAX_EXPANSION {
            return None;
        }
        let mut filled = output.len();
        output.resize(filled + block, 0);
        while filled < output.len() {
            let piece = length(&mut rest)?;
            let piece = rest.split_off(..piece)?;
            filled += lz4_flex::block::decompress_into(piece, &mut output[filled..]).ok()?;
        }
        // One writer compresses even an empty block, to a piece of one zero.
        if block == 0 && rest == [0, 0, 0, 1, 0] {
            break;
        }
    }
    Some(output)
}

impl PageReader for Lz4Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        match &mut page {
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => {
                *buf = self.decompress(buf, 0)?;
            }
            Some(Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed: true,
                ..
            }) => {
                let levels = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                *buf = self.decompress(buf, levels)?;
            }
            Some(Page::DataPageV2 { .. }) | None => {}
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for Lz4Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
