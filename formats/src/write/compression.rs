//! The compressions in which text is written. They are those of Hadoop's codecs.

use std::io::{self, Write};

use bzip2::write::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};
use redeal_common::{Result, unsupported};

/// The text in one of Hadoop's blocks. Its readers have a buffer of 256 KB by default.
const BLOCK_BYTES: usize = 128 << 10;

/// A compression of whole text files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextCodec {
    /// The text is not compressed.
    None,
    /// gzip.
    Gzip,
    /// bzip2.
    Bzip2,
    /// Zstandard.
    Zstd,
    /// The zlib format.
    Deflate,
    /// Snappy, in Hadoop's blocks.
    Snappy,
    /// LZ4, in Hadoop's blocks.
    Lz4,
}

impl TextCodec {
    /// Returns the codec that has this name in Spark, or this class in Hadoop.
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.trim().to_lowercase();
        let short = lower.trim_start_matches("org.apache.hadoop.io.compress.");
        Ok(match short.trim_end_matches("codec") {
            "none" | "uncompressed" => Self::None,
            "gzip" => Self::Gzip,
            "bzip2" => Self::Bzip2,
            "zstd" | "zstandard" => Self::Zstd,
            "deflate" | "default" => Self::Deflate,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            _ => {
                return Err(unsupported(format!("the compression '{name}'"))
                    .with_hint("text takes gzip, bzip2, zstd, deflate, snappy, lz4 or none"));
            }
        })
    }

    /// Returns the name from which [`Self::named`] makes the codec again.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the extension by which Hadoop knows the codec.
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Zstd => ".zst",
            Self::Deflate => ".deflate",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
        }
    }
}

/// Compresses one file. The same calls always give the same bytes.
pub struct Compressor<W: Write>(Stream<W>);

enum Stream<W: Write> {
    Plain(W),
    Gzip(GzEncoder<W>),
    Bzip2(BzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Deflate(ZlibEncoder<W>),
    Blocks(Blocks<W>),
}

impl<W: Write> Compressor<W> {
    /// Starts a file.
    pub fn new(output: W, codec: TextCodec) -> io::Result<Self> {
        Ok(Self(match codec {
            TextCodec::None => Stream::Plain(output),
            TextCodec::Gzip => Stream::Gzip(GzEncoder::new(output, Default::default())),
            TextCodec::Bzip2 => Stream::Bzip2(BzEncoder::new(output, Default::default())),
            TextCodec::Deflate => Stream::Deflate(ZlibEncoder::new(output, Default::default())),
            TextCodec::Zstd => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Stream::Zstd(encoder)
            }
            TextCodec::Snappy => Stream::Blocks(Blocks::new(output, |text| {
                Ok(snap::raw::Encoder::new().compress_vec(text)?)
            })),
            TextCodec::Lz4 => Stream::Blocks(Blocks::new(output, |text| {
                Ok(lz4_flex::block::compress(text))
            })),
        }))
    }

    /// Adds bytes to the file.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            Stream::Plain(output) => output.write_all(bytes),
            Stream::Gzip(encoder) => encoder.write_all(bytes),
            Stream::Bzip2(encoder) => encoder.write_all(bytes),
            Stream::Zstd(encoder) => encoder.write_all(bytes),
            Stream::Deflate(encoder) => encoder.write_all(bytes),
            Stream::Blocks(blocks) => blocks.write(bytes),
        }
    }

    /// Returns the output, which lacks the bytes that are still held back.
    pub fn output(&self) -> &W {
        match &self.0 {
            Stream::Plain(output) => output,
            Stream::Gzip(encoder) => encoder.get_ref(),
            Stream::Bzip2(encoder) => encoder.get_ref(),
            Stream::Zstd(encoder) => encoder.get_ref(),
            Stream::Deflate(encoder) => encoder.get_ref(),
            Stream::Blocks(blocks) => &blocks.output,
        }
    }

    /// Ends the file.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            Stream::Plain(output) => Ok(output),
            Stream::Gzip(encoder) => encoder.finish(),
            Stream::Bzip2(encoder) => encoder.finish(),
            Stream::Zstd(encoder) => encoder.finish(),
            Stream::Deflate(encoder) => encoder.finish(),
            Stream::Blocks(blocks) => blocks.finish(),
        }
    }
}

/// A writer of the framing that `text/hadoop_blocks.rs` describes. Each block has one chunk.
struct Blocks<W> {
    output: W,
    compress: fn(&[u8]) -> io::Result<Vec<u8>>,
    is_empty: bool,
}

impl<W: Write> Blocks<W> {
    fn new(output: W, compress: fn(&[u8]) -> io::Result<Vec<u8>>) -> Self {
        Self {
            output,
            compress,
            is_empty: true,
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for text in bytes.chunks(BLOCK_BYTES) {
            let chunk = (self.compress)(text)?;
            self.output.write_all(&(text.len() as u32).to_be_bytes())?;
            self.output.write_all(&(chunk.len() as u32).to_be_bytes())?;
            self.output.write_all(&chunk)?;
            self.is_empty = false;
        }
        Ok(())
    }

    /// A file without text has one empty block.
    fn finish(mut self) -> io::Result<W> {
        if self.is_empty {
            self.output.write_all(&[0; 4])?;
        }
        Ok(self.output)
    }
}
