//! The framing that Hadoop's Snappy, LZ4 and LZO codecs share.
//!
//! A file is a row of blocks. A block is the length of its text, and then chunks until they have
//! given that much. A chunk is its own length, and then bytes that are compressed by themselves.
//! Lengths are 32-bit and big-endian. There is no checksum, and no mark at the end.

use std::io::{self, BufRead, Read};

use crate::file::Input;

/// The most bytes of a chunk, compressed or not. Hadoop's default is 256 KB.
const MAX_CHUNK_BYTES: usize = 64 << 20;
/// The most bytes of a first chunk, in a file whose extension names no codec. Any two characters of
/// UTF-16 make a greater number, unless the first is a control character.
const MAX_TRIED_BYTES: usize = 512 << 10;
/// No byte of LZ4 gives more bytes than this.
const MAX_LZ4_RATIO: usize = 255;
/// The last instruction of all LZO data.
const LZO_END: &[u8] = b"\x11\0\0";

/// The compression of each chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockCodec {
    Snappy,
    Lz4,
}

impl BlockCodec {
    pub const ALL: [Self; 2] = [Self::Snappy, Self::Lz4];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
        }
    }

    /// Decompresses a chunk, which may give up to `most` bytes.
    fn decompress(self, chunk: &[u8], most: usize) -> io::Result<Vec<u8>> {
        let most = most.min(MAX_CHUNK_BYTES);
        match self {
            Self::Snappy if snap::raw::decompress_len(chunk)? > most => {
                Err(io::Error::other("a chunk is longer than its block"))
            }
            Self::Snappy => Ok(snap::raw::Decoder::new().decompress_vec(chunk)?),
            Self::Lz4 => {
                let mut text = vec![0; most.min(chunk.len() * MAX_LZ4_RATIO)];
                let length =
                    lz4_flex::block::decompress_into(chunk, &mut text).map_err(io::Error::other)?;
                text.truncate(length);
                Ok(text)
            }
        }
    }
}

/// What the start of a file says about whether it holds such blocks.
pub(super) enum FirstChunk {
    /// The file does not start with the lengths of a block and a chunk.
    Absent,
    Decodes(BlockCodec),
    Lzo,
    /// The lengths are plausible, but no codec decodes the chunk.
    Unknown,
}

impl FirstChunk {
    /// Tries each codec on a file that starts with `head`, beginning with the one that its
    /// extension has `named`.
    pub fn of(input: &Input, head: &[u8], named: Option<BlockCodec>) -> io::Result<Self> {
        // A writer that got no rows leaves one empty block.
        if head == [0; 4] {
            return Ok(Self::Decodes(BlockCodec::Snappy));
        }
        let ([block, chunk, ..], _) = head.as_chunks::<4>() else {
            return Ok(Self::Absent);
        };
        let block_bytes = u32::from_be_bytes(*block) as usize;
        let chunk_bytes = u32::from_be_bytes(*chunk) as usize;
        let most = named.map_or(MAX_TRIED_BYTES, |_| MAX_CHUNK_BYTES);
        if block_bytes == 0 && named.is_some() {
            return Ok(Self::Unknown);
        }
        if block_bytes == 0 || !(1..=most).contains(&chunk_bytes) {
            return Ok(Self::Absent);
        }

        let mut chunk = Vec::new();
        let end = input.size().min(8 + chunk_bytes as u64);
        input.stream(8..end).read_to_end(&mut chunk)?;
        if named.is_none() && chunk.ends_with(LZO_END) {
            return Ok(Self::Lzo);
        }
        let decodes = |codec: &BlockCodec| {
            let text = codec.decompress(&chunk, block_bytes);
            text.is_ok_and(|text| !text.is_empty())
        };
        let codec = named.into_iter().chain(BlockCodec::ALL).find(decodes);
        Ok(codec.map_or(Self::Unknown, Self::Decodes))
    }
}

/// A reader of the text in a file's blocks.
pub(super) struct Blocks<R> {
    stored: R,
    codec: BlockCodec,
    /// How many bytes the present block's later chunks must give.
    left_in_block: usize,
    text: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Blocks<R> {
    pub fn new(stored: R, codec: BlockCodec) -> Self {
        Self {
            stored,
            codec,
            left_in_block: 0,
            text: io::Cursor::default(),
        }
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.stored.read_exact(&mut bytes)?;
        Ok(u32::from_be_bytes(bytes) as usize)
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let length = self.length()?;
        if length > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("a chunk claims {length} bytes")));
        }
        let mut chunk = vec![0; length];
        self.stored.read_exact(&mut chunk)?;
        let text = self.codec.decompress(&chunk, self.left_in_block)?;
        self.left_in_block -= text.len();
        self.text = io::Cursor::new(text);
        Ok(())
    }
}

impl<R: BufRead> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            if self.left_in_block > 0 {
                self.next_chunk()?;
            } else if self.stored.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.left_in_block = self.length()?;
            }
        }
        self.text.read(buffer)
    }
}
