//! The layout of an Avro file: a header, and blocks of records. The header and each block end with
//! the file's sync marker.
//!
//! A file is cut into parts at any bytes. A block belongs to the part in which the marker before it
//! starts.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use memchr::memmem;
use redeal_common::{Error, Result};

use super::binary::read_long;
use crate::file::Input;

pub(super) const KIND: &str = "an Avro";
const MAGIC: &[u8; 4] = b"Obj\x01";
const SCHEMA: &str = "avro.schema";
const MARKER_BYTES: u64 = 16;
const SEARCH_BYTES: u64 = 64 << 10;
const MAX_HEADER_BYTES: u64 = 64 << 20;
/// A block is decoded from memory. Writers end one after about 64 KB.
const MAX_BLOCK_BYTES: u64 = 512 << 20;

type Marker = [u8; MARKER_BYTES as usize];

pub(super) struct Header {
    metadata: BTreeMap<String, Vec<u8>>,
    marker: Marker,
    /// Where the header's own marker starts.
    marker_at: u64,
}

impl Header {
    pub fn read(input: &Input) -> io::Result<Self> {
        let mut stream = Stream::new(input, 0..input.size().min(MAX_HEADER_BYTES));
        if stream.bytes(MAGIC.len() as u64)? != MAGIC {
            return Err(io::Error::other("it does not start as one"));
        }
        let mut metadata = BTreeMap::new();
        loop {
            let count = stream.long()?;
            if count == 0 {
                break;
            }
            if count < 0 {
                let _size_of_run = stream.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let key = String::from_utf8(stream.counted_bytes()?).map_err(io::Error::other)?;
                metadata.insert(key, stream.counted_bytes()?);
            }
        }
        if !metadata.contains_key(SCHEMA) {
            return Err(io::Error::other("its header has no schema"));
        }
        Ok(Self {
            metadata,
            marker_at: stream.position,
            marker: stream.marker()?,
        })
    }

    pub fn schema(&self) -> &[u8] {
        &self.metadata[SCHEMA]
    }

    /// Returns a value of the header's metadata, if it is text.
    pub fn mark(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.metadata.get(key)?).ok()
    }

    pub fn codec(&self) -> Result<Codec> {
        let name = self.metadata.get("avro.codec");
        Ok(match name.map_or(&b"null"[..], Vec::as_slice) {
            b"null" => Codec::None,
            b"deflate" => Codec::Deflate,
            b"snappy" => Codec::Snappy,
            b"zstandard" => Codec::Zstd,
            b"bzip2" => Codec::Bzip2,
            other => {
                let name = other.escape_ascii();
                return Err(
                    Error::data(format!("the Avro codec '{name}' is not supported"))
                        .with_hint("the codecs are deflate, snappy, zstandard and bzip2"),
                );
            }
        })
    }

    /// Finds the first marker that starts within a range.
    fn find_marker(&self, input: &Input, starts: Range<u64>) -> io::Result<Option<u64>> {
        for start in starts.clone().step_by(SEARCH_BYTES as usize) {
            let end = starts.end.min(start + SEARCH_BYTES) + MARKER_BYTES - 1;
            let mut bytes = Vec::new();
            input
                .stream(start..end.min(input.size()))
                .read_to_end(&mut bytes)?;
            if let Some(at) = memmem::find(&bytes, &self.marker) {
                return Ok(Some(start + at as u64));
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Codec {
    None,
    Deflate,
    Snappy,
    Zstd,
    Bzip2,
}

impl Codec {
    fn decompress(self, stored: Vec<u8>) -> io::Result<Vec<u8>> {
        let decoder: Box<dyn Read> = match self {
            Self::None => return Ok(stored),
            Self::Snappy => return unsnap(&stored),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(&stored[..])),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(&stored[..])?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(&stored[..])),
        };
        let mut plain = Vec::new();
        decoder.take(MAX_BLOCK_BYTES + 1).read_to_end(&mut plain)?;
        check_size(plain.len() as u64)?;
        Ok(plain)
    }
}

/// A Snappy block ends with the CRC-32 of its plain bytes.
fn unsnap(stored: &[u8]) -> io::Result<Vec<u8>> {
    let (compressed, checksum) = stored
        .split_last_chunk()
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    check_size(snap::raw::decompress_len(compressed)? as u64)?;
    let plain = snap::raw::Decoder::new().decompress_vec(compressed)?;
    let mut crc = flate2::Crc::new();
    crc.update(&plain);
    if crc.sum() != u32::from_be_bytes(*checksum) {
        return Err(io::Error::other("a block does not match its checksum"));
    }
    Ok(plain)
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_BLOCK_BYTES {
        return Err(io::Error::other("a block has more than 512 MB"));
    }
    Ok(())
}

/// Some records, decompressed.
#[derive(Default)]
pub(super) struct Block {
    pub records: u64,
    pub bytes: Vec<u8>,
}

/// The blocks of one part of a file.
pub(super) struct Blocks {
    input: Input,
    header: Header,
    codec: Codec,
    end_of_part: u64,
    /// The bytes after the latest marker, while that marker lies within the part.
    stream: Option<Stream>,
}

impl Blocks {
    pub fn open(input: &Input, header: Header, codec: Codec, part: Range<u64>) -> Result<Self> {
        input.expect_run(part.clone());
        let first = if part.start <= header.marker_at {
            Some(header.marker_at).filter(|at| *at < part.end)
        } else {
            input.guard(KIND, || header.find_marker(input, part.clone()))?
        };
        Ok(Self {
            input: input.clone(),
            header,
            codec,
            end_of_part: part.end,
            stream: first.map(|at| Stream::new(input, at + MARKER_BYTES..input.size())),
        })
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let size = self.input.size();
        let Some(mut stream) = self.stream.take().filter(|own| own.position < size) else {
            return Ok(None);
        };
        let block = self.input.guard(KIND, || self.read_block(&mut stream))?;
        let marker_at = stream.position - MARKER_BYTES;
        if marker_at < self.end_of_part {
            self.stream = Some(stream);
        } else {
            self.check_start_of_next_part(marker_at)?;
        }
        Ok(Some(block))
    }

    fn read_block(&self, stream: &mut Stream) -> io::Result<Block> {
        let records = stream.length()?;
        let stored = stream.counted_bytes()?;
        if stream.marker()? != self.header.marker {
            return Err(io::Error::other("a block lacks its sync marker"));
        }
        Ok(Block {
            records,
            bytes: self.codec.decompress(stored)?,
        })
    }

    /// Fails if the bytes of the part's last block look like a marker to the readers after it.
    fn check_start_of_next_part(&self, marker_at: u64) -> Result<()> {
        let search = || (self.header).find_marker(&self.input, self.end_of_part..marker_at);
        if self.input.guard(KIND, search)?.is_none() {
            return Ok(());
        }
        Err(Error::data(format!(
            "{} holds its sync marker inside a block, so it cannot be cut into parts",
            self.input.path()
        ))
        .with_hint("rewrite the file with a random marker"))
    }
}

/// Reads a file's bytes in order.
struct Stream {
    reader: Box<dyn BufRead + Send>,
    position: u64,
}

impl Stream {
    fn new(input: &Input, range: Range<u64>) -> Self {
        Self {
            position: range.start,
            reader: Box::new(BufReader::new(input.stream(range))),
        }
    }

    /// The buffer grows as bytes arrive, since a damaged length may exceed the file.
    fn bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        check_size(length)?;
        let mut bytes = Vec::with_capacity(length.min(SEARCH_BYTES) as usize);
        (&mut self.reader).take(length).read_to_end(&mut bytes)?;
        if (bytes.len() as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.position += length;
        Ok(bytes)
    }

    fn long(&mut self) -> io::Result<i64> {
        let number = read_long(|| {
            self.position += 1;
            (&mut self.reader).bytes().next()?.ok()
        });
        number.ok_or_else(|| io::Error::other("a number has no end"))
    }

    fn length(&mut self) -> io::Result<u64> {
        u64::try_from(self.long()?).map_err(|_| io::Error::other("a length is negative"))
    }

    fn counted_bytes(&mut self) -> io::Result<Vec<u8>> {
        let length = self.length()?;
        self.bytes(length)
    }

    fn marker(&mut self) -> io::Result<Marker> {
        let mut marker = Marker::default();
        self.reader.read_exact(&mut marker)?;
        self.position += MARKER_BYTES;
        Ok(marker)
    }
}
