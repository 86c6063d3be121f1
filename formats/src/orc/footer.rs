//! Reads the parts of an ORC file's footers that orc-rust keeps to itself.

use std::collections::HashMap;
use std::io::{self, Read};

use bytes::Bytes;
use orc_rust::compression::{Compression, Decompressor};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use redeal_common::{Error, Result};

use super::KIND;
use super::write::SOFTWARE;
use crate::file::Input;
use crate::stored::{Calendar, WriterZone};

/// The numbers of the codecs that the library has run from 0 to this one.
const LAST_KNOWN_CODEC: u32 = 5;
const BROTLI: u32 = 6;
const JAVA_WRITER: u32 = 0;
const HYBRID_CALENDAR: u32 = 1;
const GREGORIAN_CALENDAR: u32 = 2;
/// The kind of stream that holds the nanoseconds of a timestamp.
const SECONDARY_STREAM: u32 = 5;
/// The field of a footer that lists its types.
const TYPES_TAG: u32 = 4;
const BLOCK_BYTES: usize = 1 << 16;

#[derive(Message)]
struct Postscript {
    #[prost(uint64, tag = "1")]
    footer_length: u64,
    #[prost(uint32, tag = "2")]
    codec: u32,
    #[prost(uint64, optional, tag = "5")]
    metadata_length: Option<u64>,
}

/// The marks in a file's footer.
#[derive(Message)]
pub(super) struct Marks {
    /// Each column's type, by the column's index.
    #[prost(message, repeated, tag = "4")]
    types: Vec<ColumnType>,
    #[prost(uint32, tag = "9")]
    writer: u32,
    #[prost(message, optional, tag = "10")]
    encryption: Option<Encryption>,
    #[prost(uint32, tag = "11")]
    calendar: u32,
    #[prost(string, tag = "12")]
    software: String,
}

#[derive(Message)]
struct ColumnType {
    #[prost(message, repeated, tag = "7")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Encryption {
    #[prost(message, repeated, tag = "3")]
    columns: Vec<EncryptedColumn>,
}

#[derive(Message)]
struct EncryptedColumn {
    #[prost(uint32, tag = "1")]
    index: u32,
}

#[derive(Message)]
struct StripeMarks {
    /// The stripe's streams, which follow each other from its start.
    #[prost(message, repeated, tag = "1")]
    streams: Vec<Stream>,
    #[prost(string, tag = "3")]
    zone: String,
}

#[derive(Clone, Message)]
struct Stream {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint32, tag = "2")]
    column: u32,
    #[prost(uint64, tag = "3")]
    length: u64,
}

impl Marks {
    /// Says whether Apache ORC's Java library wrote the file, as it does for Hive and Spark, or else
    /// redeal, which stores times as that library does.
    pub fn is_from_java(&self) -> bool {
        self.writer == JAVA_WRITER || self.software.starts_with(SOFTWARE)
    }

    /// The Java library used the hybrid calendar before it had a mark for it, and no other writer
    /// ever did.
    pub fn calendar(&self) -> Calendar {
        match self.calendar {
            HYBRID_CALENDAR => Calendar::Hybrid,
            GREGORIAN_CALENDAR => Calendar::Gregorian,
            _ if self.is_from_java() => Calendar::Hybrid,
            _ => Calendar::Gregorian,
        }
    }

    /// Returns the name that Spark has noted for a column's type.
    pub fn spark_type(&self, column: usize) -> Option<&str> {
        let mut attributes = self.types.get(column)?.attributes.iter();
        let found = attributes.find(|attribute| attribute.key == "spark.sql.catalyst.type")?;
        Some(&found.value)
    }

    /// Says whether a column is encrypted, and so are all columns inside it.
    pub fn is_encrypted(&self, column: usize) -> bool {
        let mut encrypted = self.encryption.iter().flat_map(|all| &all.columns);
        encrypted.any(|encrypted| encrypted.index as usize == column)
    }
}

/// Reads a file's footer, as the library sees it and for its marks. With a `root`, the library sees
/// the fields of the struct at that index as the file's columns.
pub(super) fn read_footer(input: &Input, root: Option<usize>) -> Result<(FileMetadata, Marks)> {
    let path = input.path();
    let mut stored = input.guard(KIND, || stored_postscript(input))?.to_vec();
    let end = input.size() - 1 - stored.len() as u64;
    let postscript = input.guard(KIND, || Postscript::decode(&stored[..]))?;
    if postscript.codec > LAST_KNOWN_CODEC && stored.ends_with(b"ORC") {
        let codec = match postscript.codec {
            BROTLI => "Brotli".to_owned(),
            other => format!("codec number {other}"),
        };
        return Err(Error::data(format!(
            "{path} is compressed with {codec}, which redeal cannot read in ORC files"
        )));
    }
    if postscript.metadata_length.is_none() {
        // Hive 0.11 wrote no statistics of stripes, but the library insists on their length.
        let length = Postscript {
            metadata_length: Some(0),
            ..Postscript::default()
        };
        stored.extend(length.encode_to_vec());
    }

    let metadata_length = postscript.metadata_length.unwrap_or(0);
    let length = postscript.footer_length.saturating_add(metadata_length);
    let footers = input.guard(KIND, || input.get_bytes(end.saturating_sub(length), length))?;
    let parse = |footers: &[u8], postscript: &[u8]| {
        let mut tail = Bytes::from([footers, postscript, &[postscript.len() as u8]].concat());
        let metadata = input.guard(KIND, || read_metadata(&mut tail));
        metadata.map_err(|error| explain(path, error))
    };
    let metadata = parse(&footers, &stored)?;
    let (statistics, footer) = footers.split_at(metadata_length as usize);
    let footer = footers.slice_ref(footer);
    let footer = input.guard(KIND, || decompress(footer, metadata.compression()))?;
    let marks = input.guard(KIND, || Marks::decode(&footer[..]))?;
    let Some(root) = root else {
        return Ok((metadata, marks));
    };
    let footer = as_stored(&input.guard(KIND, || with_root(&footer, root))?, &metadata);
    let length = Postscript {
        footer_length: footer.len() as u64,
        ..Postscript::default()
    };
    stored.extend(length.encode_to_vec());
    Ok((parse(&[statistics, &footer].concat(), &stored)?, marks))
}

/// Returns a footer whose first type, which is that of its rows, is a copy of a later one.
fn with_root(footer: &[u8], root: usize) -> io::Result<Vec<u8>> {
    let mut types = Vec::new();
    let mut rest = footer;
    while !rest.is_empty() {
        let start = footer.len() - rest.len();
        let (tag, wire_type) = decode_key(&mut rest)?;
        skip_field(wire_type, tag, &mut rest, DecodeContext::default())?;
        if tag == TYPES_TAG {
            types.push(start..footer.len() - rest.len());
        }
    }
    let first = types.first().ok_or(io::ErrorKind::InvalidData)?;
    let root = types.get(root).ok_or(io::ErrorKind::InvalidData)?;
    Ok([
        &footer[..first.start],
        &footer[root.clone()],
        &footer[first.end..],
    ]
    .concat())
}

/// The last byte of a file gives the length of the postscript before it.
fn stored_postscript(input: &Input) -> io::Result<Bytes> {
    let length = input.size().min(256);
    let last = input.get_bytes(input.size() - length, length)?;
    let start = last
        .split_last()
        .and_then(|(length, before)| before.len().checked_sub((*length).into()));
    let start = start.ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(last.slice(start..last.len() - 1))
}

/// Rewords the library's failed assertion that a file's type is a struct.
fn explain(path: &str, error: Error) -> Error {
    if !error.message.contains("Kind::Struct") {
        return error;
    }
    Error::data(format!(
        "{path} holds bare values, and not rows with named columns"
    ))
}

fn decompress(stored: Bytes, codec: Option<Compression>) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    Decompressor::new(stored, codec, Vec::new()).read_to_end(&mut plain)?;
    Ok(plain)
}

/// Returns the bytes as the file would store them without compressing them.
pub(super) fn as_stored(plain: &[u8], file: &FileMetadata) -> Vec<u8> {
    if file.compression().is_none() {
        return plain.to_vec();
    }
    let mut stored = Vec::new();
    for block in plain.chunks(BLOCK_BYTES) {
        // The header's lowest bit announces a block that is stored as it is.
        let header = (block.len() << 1) | 1;
        stored.extend(&header.to_le_bytes()[..3]);
        stored.extend(block);
    }
    stored
}

/// A file as the library sees it while it opens one stripe, whose footer then names UTC.
///
/// The library panics on a zone such as `GMT+08:00`, and applies the others by rules that differ
/// from Java's. The true zone is applied to the decoded values instead.
pub(super) struct StripeInUtc<'a> {
    input: &'a Input,
    start: u64,
    streams: Vec<Stream>,
    /// What the library gets in place of the bytes at an offset and of a length.
    replaced: HashMap<(u64, u64), Bytes>,
}

impl<'a> StripeInUtc<'a> {
    /// Reads the footer of a stripe, and also returns the zone that it really names.
    pub fn open(
        input: &'a Input,
        file: &FileMetadata,
        stripe: usize,
    ) -> io::Result<(Self, WriterZone)> {
        let stripe = &file.stripe_metadatas()[stripe];
        let place = (stripe.footer_offset(), stripe.footer_length());
        let stored = input.get_bytes(place.0, place.1)?;
        let marks = StripeMarks::decode(&decompress(stored.clone(), file.compression())?[..])?;

        // Of two values for one field, Protobuf takes the later.
        let utc = StripeMarks {
            zone: "UTC".into(),
            ..StripeMarks::default()
        };
        let footer = [stored.to_vec(), as_stored(&utc.encode_to_vec(), file)].concat();
        let in_utc = Self {
            input,
            start: stripe.offset(),
            streams: marks.streams,
            replaced: HashMap::from([(place, footer.into())]),
        };
        Ok((in_utc, WriterZone::named(Some(&marks.zone))))
    }

    /// Returns the index of each stream's column, with the stream's size.
    pub fn stream_sizes(&self) -> impl Iterator<Item = (usize, u64)> {
        let streams = self.streams.iter();
        streams.map(|stream| (stream.column as usize, stream.length))
    }

    /// Gives the library these bytes for the nanoseconds of a timestamp column.
    pub fn replace_nanoseconds(&mut self, column: usize, stored: Bytes) {
        let mut offset = self.start;
        for stream in &self.streams {
            if stream.kind == SECONDARY_STREAM && stream.column as usize == column {
                self.replaced.insert((offset, stream.length), stored);
                return;
            }
            offset += stream.length;
        }
    }
}

impl ChunkReader for StripeInUtc<'_> {
    type T = <Input as ChunkReader>::T;

    fn len(&self) -> u64 {
        self.input.size()
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        self.input.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        // An empty stream shares its offset with its neighbours.
        match self.replaced.get(&(start, length)).filter(|_| length > 0) {
            Some(bytes) => Ok(bytes.clone()),
            None => self.input.get_bytes(start, length),
        }
    }
}
