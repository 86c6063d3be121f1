//! Avro records without a container, each behind four bytes that give its length.

use std::io::{self, BufRead, BufReader, Read};

use redeal_common::Result;

use super::container::Block;
use crate::file::Input;

/// Records are gathered until they take this many bytes.
const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct BareRecords {
    input: Input,
    stream: Box<dyn BufRead + Send>,
    /// The number of records that are yet to be read.
    left: u64,
}

impl BareRecords {
    pub fn open(input: &Input, records: u64) -> Self {
        input.expect_run(0..input.size());
        let stream = BufReader::with_capacity(BLOCK_BYTES, input.stream(0..input.size()));
        Self {
            input: input.clone(),
            stream: Box::new(stream),
            left: records,
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let block = self.read_block();
        let block = block.map_err(|error| self.input.unreadable(&error))?;
        Ok((block.records > 0).then_some(block))
    }

    fn read_block(&mut self) -> io::Result<Block> {
        let mut block = Block::default();
        while self.left > 0 && block.bytes.len() < BLOCK_BYTES {
            let mut length = [0; 4];
            self.stream.read_exact(&mut length)?;
            let length = u32::from_be_bytes(length);
            if u64::from(length) > self.input.size() {
                return Err(io::Error::other("a record is longer than its block"));
            }
            let start = block.bytes.len();
            block.bytes.resize(start + length as usize, 0);
            self.stream.read_exact(&mut block.bytes[start..])?;
            block.records += 1;
            self.left -= 1;
        }
        if self.left == 0 && !self.stream.fill_buf()?.is_empty() {
            return Err(io::Error::other("a block has bytes after its last record"));
        }
        Ok(block)
    }
}
