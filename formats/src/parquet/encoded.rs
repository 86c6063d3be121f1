//! The column chunks of one of redeal's own Parquet files, as they are stored.
//!
//! Nothing decodes such a chunk, so nothing would notice damage in it. The file is therefore read
//! from its first byte to its last, and compared with the digest in its name.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use redeal_common::{Error, Hasher, Result};
use redeal_storage::digest_in_name;

use super::read_footer;
use crate::file::{Input, OpenFile};

/// The bytes between the wanted chunks are read in pieces of this size.
const SKIP_BYTES: u64 = 1 << 20;

/// A Parquet file whose chunks are taken in their order.
pub struct EncodedFile {
    input: Input,
    footer: Arc<ParquetMetaData>,
    /// The digest that the file's name states, and that of the bytes before `position`.
    stated: String,
    digest: Hasher,
    position: u64,
}

impl EncodedFile {
    /// Reads a file's footer. Returns `None` unless redeal has written the file, and its footer has
    /// no mark that could change what a value means.
    pub fn open(OpenFile(input): &OpenFile) -> Result<Option<Self>> {
        let Some(stated) = digest_in_name(input.path()) else {
            return Ok(None);
        };
        let footer = read_footer(input)?;
        let marks = footer.file_metadata().key_value_metadata();
        if marks.is_some_and(|marks| !marks.is_empty()) {
            return Ok(None);
        }
        Ok(Some(Self {
            input: input.clone(),
            footer,
            stated: stated.to_owned(),
            digest: Hasher::default(),
            position: 0,
        }))
    }

    /// Returns the file's footer.
    pub fn footer(&self) -> Arc<ParquetMetaData> {
        Arc::clone(&self.footer)
    }

    /// Returns the bytes of a chunk, which must lie after those that have been taken.
    pub fn take(&mut self, chunk: &ColumnChunkMetaData) -> Result<Bytes> {
        let start = chunk.dictionary_page_offset();
        let start = start.unwrap_or(chunk.data_page_offset()) as u64;
        let end = start.saturating_add(chunk.compressed_size() as u64);
        if start < self.position || end > self.input.size() {
            return Err(self.damaged());
        }
        self.skip_to(start)?;
        self.read_to(end)
    }

    /// Fails unless the whole file has the digest that its name states.
    pub fn finish(mut self) -> Result<()> {
        self.skip_to(self.input.size())?;
        if std::mem::take(&mut self.digest).finish().to_string() != self.stated {
            return Err(self.damaged());
        }
        Ok(())
    }

    fn skip_to(&mut self, end: u64) -> Result<()> {
        while self.position < end {
            self.read_to(end.min(self.position + SKIP_BYTES))?;
        }
        Ok(())
    }

    fn read_to(&mut self, end: u64) -> Result<Bytes> {
        if self.position == 0 {
            self.input.expect_run(0..self.input.size());
        }
        let mut bytes = vec![0; (end - self.position) as usize];
        let read = self.input.stream(self.position..end).read_exact(&mut bytes);
        read.map_err(|error| self.input.unreadable(&error))?;
        self.digest.raw(&bytes);
        self.position = end;
        Ok(bytes.into())
    }

    fn damaged(&self) -> Error {
        Error::data(format!(
            "{} is damaged: its bytes do not have the digest in its name",
            self.input.path()
        ))
    }
}
