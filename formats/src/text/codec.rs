//! Tells how a text file is compressed, and decompresses it.
//!
//! Most formats start with magic bytes. Hadoop's Snappy and LZ4 have none, and its Deflate has two
//! that text may also start with. These three are known by their extension, as in Hadoop, or else
//! by a trial with the start of the file.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;
use flate2::{Decompress, FlushDecompress, Status};
use redeal_common::{Error, Result};

use super::hadoop_blocks::{BlockCodec, Blocks, FirstChunk};
use crate::file::Input;

/// How many of a file's first bytes tell its kind.
pub(super) const HEAD_BYTES: u64 = 512;
/// How much text must come out of a trial of Deflate.
const TRIAL_BYTES: u64 = 16 << 10;
/// The largest window that zstd's own tool writes, with `--long=31`.
const ZSTD_WINDOW_LOG: u32 = 31;
const LZO: &str = "compressed with LZO";

/// The first bytes of what is often taken for text.
const OTHER_MAGIC: [(&[u8], &str); 12] = [
    (b"PAR1\x15", "a Parquet file"),
    (b"PK\x03\x04", "a ZIP archive or a workbook"),
    (b"\xd0\xcf\x11\xe0", "a workbook"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"\x89LZO\0", LZO),
    (b"\x1f\x9d", "compressed with Unix's compress"),
    (b"\x04\x22\x4d\x18", "in the frame format of the lz4 tool"),
    (b"\x82SNAPPY\0", "in the stream format of snappy-java"),
    (b"SEQ\x06", "a SequenceFile"),
    (b"\xff\xfe\0\0", "in UTF-32"),
    (b"\0\0\xfe\xff", "in UTF-32"),
];

/// The extensions of the formats that have no magic bytes, and are not read.
const OTHER_EXTENSIONS: [(&str, &str); 3] = [
    (".lzo_deflate", LZO),
    (".br", "compressed with Brotli"),
    (".lzma", "compressed with LZMA"),
];

pub(super) type Bytes = Box<dyn Read + Send>;

/// A compression of whole files. A file may hold several compressed streams in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    /// The zlib format, which Hadoop's DefaultCodec and DeflateCodec write.
    Deflate,
    /// Snappy's own framing format.
    SnappyFrames,
    Hadoop(BlockCodec),
}

impl Codec {
    /// Returns the codec of a file that starts with `head`, or `None` if it is not compressed.
    pub fn of(input: &Input, head: &[u8]) -> Result<Option<Self>> {
        if let Some(codec) = Self::by_magic(head) {
            return Ok(Some(codec));
        }
        refuse_other_kinds(input, head)?;
        let is_named = |extension: &str| input.path().ends_with(extension);
        if let Some((_, kind)) = OTHER_EXTENSIONS.iter().find(|(end, _)| is_named(end)) {
            return Err(not_text(input, kind));
        }
        if has_zlib_header(head) && (is_named(".deflate") || is_binary(head) || inflates(input)) {
            return Ok(Some(Self::Deflate));
        }

        let named = BlockCodec::ALL
            .into_iter()
            .find(|codec| is_named(codec.extension()));
        let first = FirstChunk::of(input, head, named).map_err(|error| input.unreadable(&error))?;
        match (first, named) {
            (FirstChunk::Decodes(codec), _) | (FirstChunk::Unknown, Some(codec)) => {
                Ok(Some(Self::Hadoop(codec)))
            }
            (FirstChunk::Lzo, _) => Err(not_text(input, LZO)),
            (FirstChunk::Unknown, None) if is_binary(head) => Err(not_text(
                input,
                "in Hadoop's block format, with an unknown codec or a damaged first block",
            )),
            _ if named.is_some() || is_named(".deflate") => Err(not_text(
                input,
                "not in the format of the Hadoop codec that its extension names",
            )),
            _ => Ok(None),
        }
    }

    fn by_magic(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            // The size of blocks is followed by the mark of a block, or of the stream's end.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
            {
                Some(Self::Bzip2)
            }
            _ if head.starts_with(b"\xff\x06\0\0sNaPpY") => Some(Self::SnappyFrames),
            _ => None,
        }
    }

    /// Returns a reader of the bytes that `stored` holds in compressed form.
    pub fn decoder(self, stored: impl BufRead + Send + 'static) -> io::Result<Bytes> {
        Ok(match self {
            Self::Gzip => Box::new(GzipStreams(Some(GzDecoder::new(stored)))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(stored)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            Self::Deflate => Box::new(ZlibStreams {
                stored,
                stream: None,
            }),
            Self::SnappyFrames => Box::new(snap::read::FrameDecoder::new(stored)),
            Self::Hadoop(codec) => Box::new(Blocks::new(stored, codec)),
        })
    }
}

/// Fails if a file's bytes, or the bytes that it decompresses to, are known not to be text.
pub(super) fn refuse_other_kinds(input: &Input, head: &[u8]) -> Result<()> {
    let by_magic = OTHER_MAGIC
        .iter()
        .find(|(magic, _)| head.starts_with(magic));
    let kind = if let Some((_, kind)) = by_magic {
        *kind
    } else if Codec::by_magic(head).is_some() {
        "compressed twice"
    } else if head.starts_with(b"Obj\x01") && memchr::memmem::find(head, b"avro.").is_some() {
        // Hive text whose first value is `Obj` has the same magic bytes.
        "an Avro file"
    } else if matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head.contains(&0) {
        "a tar archive"
    } else {
        return Ok(());
    };
    Err(not_text(input, kind))
}

fn not_text(input: &Input, kind: &str) -> Error {
    let path = input.path();
    Error::data(format!("{path} is {kind}, and cannot be read as text")).with_hint(
        "text may be plain, or compressed with gzip, zstd, bzip2, \
         or Hadoop's Snappy, LZ4 or Deflate",
    )
}

/// Says whether bytes are not UTF-8, not UTF-16 with its many zeros, and not text in an encoding of
/// one byte a character. Hive's separators count as text.
fn is_binary(head: &[u8]) -> bool {
    str::from_utf8(head).is_err_and(|error| error.error_len().is_some())
        && memchr::memchr_iter(0, head).count() < head.len() / 4
        && head.iter().any(|byte| matches!(byte, 0 | 0x0e..=0x1f))
}

/// Says whether the bytes start as zlib starts a stream. So do `x^`, and `x` before Hive's delimiter.
fn has_zlib_header(head: &[u8]) -> bool {
    matches!(head, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..])
}

/// Says whether the start of a file decodes as zlib streams. If its bytes cannot be read at all,
/// the next read reports that.
fn inflates(input: &Input) -> bool {
    let streams = ZlibStreams {
        stored: io::BufReader::new(input.stream(0..input.size())),
        stream: None,
    };
    io::copy(&mut streams.take(TRIAL_BYTES), &mut io::sink()).is_ok()
}

/// A reader of gzip streams in a row. Like the `gzip` tool and unlike flate2's own reader, it
/// accepts the zeros with which a file may be padded to a block's size.
struct GzipStreams<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut stream) = self.0.take() {
            let length = stream.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                self.0 = Some(stream);
                return Ok(length);
            }
            let mut rest = stream.into_inner();
            if rest.fill_buf()?.first().is_some_and(|byte| *byte != 0) {
                self.0 = Some(GzDecoder::new(rest));
                continue;
            }
            for byte in rest.bytes() {
                if byte? != 0 {
                    let cause = "zeros stand between its gzip streams";
                    return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
                }
            }
        }
        Ok(0)
    }
}

/// A reader of zlib streams in a row. flate2's own readers stop after the first.
struct ZlibStreams<R> {
    stored: R,
    /// The stream that has begun and not yet ended.
    stream: Option<Decompress>,
}

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let stored = self.stored.fill_buf()?;
            let is_at_end = stored.is_empty();
            if buffer.is_empty() || (is_at_end && self.stream.is_none()) {
                return Ok(0);
            }
            let stream = self.stream.get_or_insert_with(|| Decompress::new(true));
            let read_before = stream.total_in();
            let written_before = stream.total_out();
            let status = stream.decompress(stored, buffer, FlushDecompress::None)?;
            let written = (stream.total_out() - written_before) as usize;
            self.stored
                .consume((stream.total_in() - read_before) as usize);
            if status == Status::StreamEnd {
                self.stream = None;
            } else if is_at_end && written == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}
