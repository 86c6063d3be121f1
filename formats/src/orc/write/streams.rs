//! The streams of a column, their compression, and the index that points into them.

use std::io::{self, Write};
use std::ops::Range;

use flate2::write::DeflateEncoder;
use orc_prost::Message;
use orc_rust::proto::stream::Kind;
use orc_rust::proto::{CompressionKind, RowIndex, RowIndexEntry, Type};

use super::columns::Encoded;
use super::runs::{Sign, put_bytes, put_integers};

/// A stream is compressed in chunks of this many bytes.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

/// For each group of rows, which values of a column belong to it.
pub(super) type Groups = [Range<usize>];

/// A stream before its compression.
pub(super) struct Stream {
    kind: Kind,
    bytes: Vec<u8>,
    /// Where each group of rows starts. A dictionary's streams have no such places.
    starts: Vec<Start>,
}

struct Start {
    offset: usize,
    /// What a reader skips from there on: values of a run, and then bits of a byte.
    skips: Vec<u64>,
}

impl Stream {
    /// Makes a stream in which `put` encodes one group after the other.
    pub fn plain(
        kind: Kind,
        groups: &Groups,
        mut put: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) -> Self {
        let mut bytes = Vec::new();
        let mut starts = Vec::new();
        for group in groups {
            starts.push(Start {
                offset: bytes.len(),
                skips: Vec::new(),
            });
            put(group.clone(), &mut bytes);
        }
        Self {
            kind,
            bytes,
            starts,
        }
    }

    /// No run spans two groups, so a reader never skips any of a run's values.
    fn of_runs(kind: Kind, groups: &Groups, put: impl FnMut(Range<usize>, &mut Vec<u8>)) -> Self {
        let mut stream = Self::plain(kind, groups, put);
        for start in &mut stream.starts {
            start.skips.push(0);
        }
        stream
    }

    pub fn of_integers(kind: Kind, groups: &Groups, values: &[i64], sign: Sign) -> Self {
        Self::of_runs(kind, groups, |own, out| {
            put_integers(&values[own], sign, out)
        })
    }

    pub fn of_bytes(kind: Kind, groups: &Groups, values: &[u8]) -> Self {
        Self::of_runs(kind, groups, |own, out| put_bytes(&values[own], out))
    }

    pub fn of_bits(kind: Kind, groups: &Groups, bits: impl Iterator<Item = bool>) -> Self {
        let mut bytes = vec![0; groups.last().map_or(0, |last| last.end.div_ceil(8))];
        for (at, bit) in bits.enumerate() {
            bytes[at / 8] |= u8::from(bit) << (7 - at % 8);
        }
        // A byte that two groups share is stored with the later one.
        let mut in_bytes = Vec::from_iter(groups.iter().map(|own| own.start / 8..own.end / 8));
        if let Some(last) = in_bytes.last_mut() {
            last.end = bytes.len();
        }
        let mut stream = Self::of_bytes(kind, &in_bytes, &bytes);
        for (start, group) in stream.starts.iter_mut().zip(groups) {
            start.skips.push(group.start as u64 % 8);
        }
        stream
    }

    /// Returns the stream as one that is always read whole.
    pub fn without_index(mut self) -> Self {
        self.starts.clear();
        self
    }
}

/// A stream as its file holds it.
pub(super) struct StoredStream {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

pub(super) struct StoredColumn {
    pub index: StoredStream,
    pub streams: Vec<StoredStream>,
}

/// Compresses the streams of a column, and makes their index.
pub(super) fn store(
    column: &Encoded,
    own_type: &Type,
    codec: OrcCodec,
) -> io::Result<StoredColumn> {
    let entries = column.statistics.iter().map(|group| RowIndexEntry {
        positions: Vec::new(),
        statistics: Some(group.to_message(own_type)),
    });
    let mut index = RowIndex {
        entry: entries.collect(),
    };
    let mut streams = Vec::new();
    for stream in &column.streams {
        let chunks = codec.compress(&stream.bytes)?;
        for (entry, start) in index.entry.iter_mut().zip(&stream.starts) {
            if codec == OrcCodec::None {
                entry.positions.push(start.offset as u64);
            } else {
                entry
                    .positions
                    .push(chunks.offsets[start.offset / CHUNK_BYTES]);
                entry.positions.push((start.offset % CHUNK_BYTES) as u64);
            }
            entry.positions.extend(&start.skips);
        }
        streams.push(StoredStream {
            kind: stream.kind,
            bytes: chunks.bytes,
        });
    }
    let index = StoredStream {
        kind: Kind::RowIndex,
        bytes: codec.compress(&index.encode_to_vec())?.bytes,
    };
    Ok(StoredColumn { index, streams })
}

/// A compression of ORC files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrcCodec {
    /// The file is not compressed.
    None,
    /// Deflate, which ORC calls ZLIB.
    Zlib,
    /// Snappy.
    Snappy,
    /// Zstandard.
    Zstd,
}

#[derive(Default)]
pub(super) struct Chunks {
    pub bytes: Vec<u8>,
    /// Where each chunk starts, and where the last one ends.
    offsets: Vec<u64>,
}

impl OrcCodec {
    pub(super) fn kind(self) -> CompressionKind {
        match self {
            Self::None => CompressionKind::None,
            Self::Zlib => CompressionKind::Zlib,
            Self::Snappy => CompressionKind::Snappy,
            Self::Zstd => CompressionKind::Zstd,
        }
    }

    pub(super) fn compress(self, plain: &[u8]) -> io::Result<Chunks> {
        let mut chunks = Chunks::default();
        for chunk in plain.chunks(CHUNK_BYTES) {
            let compressed = match self {
                Self::None => {
                    chunks.bytes.extend(chunk);
                    continue;
                }
                Self::Zlib => {
                    let mut encoder = DeflateEncoder::new(Vec::new(), Default::default());
                    encoder.write_all(chunk)?;
                    encoder.finish()?
                }
                Self::Snappy => snap::raw::Encoder::new().compress_vec(chunk)?,
                Self::Zstd => zstd::bulk::compress(chunk, 1)?,
            };
            let is_original = compressed.len() >= chunk.len();
            let stored = if is_original { chunk } else { &compressed };
            let header = stored.len() << 1 | usize::from(is_original);
            chunks.offsets.push(chunks.bytes.len() as u64);
            chunks.bytes.extend(&header.to_le_bytes()[..3]);
            chunks.bytes.extend(stored);
        }
        chunks.offsets.push(chunks.bytes.len() as u64);
        Ok(chunks)
    }
}
