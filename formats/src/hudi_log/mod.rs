//! Reads the log files of Hudi's merge-on-read tables.
//!
//! A log file is a row of blocks. Each has these parts, with every number big-endian:
//!
//! | Bytes | Part |
//! |---|---|
//! | 6 | `#HUDI#` |
//! | 8 | The length of all that follows in the block |
//! | 4 and 4 | The version of this layout, and the block's type |
//! | | The header: a count, and that many numbered texts |
//! | 8 and more | The content, behind its length |
//! | | A footer like the header |
//! | 8 | The length of all that came before in the block |

mod deletes;
mod ordering;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};

use crate::file::{BatchSize, Format, Input, OpenFile, PinnedFile};
use crate::read::{FileRows, Reading};
pub use ordering::OrderingValue;

const MAGIC: &[u8; 6] = b"#HUDI#";
const LAYOUT_VERSION: u32 = 1;
/// The magic and the length that follows it.
const PREFIX_BYTES: u64 = 14;
const TRAILER_BYTES: u64 = 8;
const SEARCH_BYTES: u64 = 1 << 20;

// The types of blocks.
const COMMAND: u32 = 0;
const DELETES: u32 = 1;
const AVRO_DATA: u32 = 3;
const HFILE_DATA: u32 = 4;
const PARQUET_DATA: u32 = 5;
const CHANGE_DATA: u32 = 6;

// The entries of a header.
const INSTANT: u32 = 0;
const TARGET_INSTANT: u32 = 1;
const SCHEMA: u32 = 2;
const COMMAND_TYPE: u32 = 3;
const COMPACTED_INSTANTS: u32 = 4;
const IS_PARTIAL: u32 = 7;

const ROLLBACK_COMMAND: &str = "0";

/// An open log file.
pub struct LogFile(Input);

/// What a log file holds at one place.
pub enum Entry {
    /// A whole block.
    Block(Block),
    /// Bytes that are no whole block, as a writer leaves them if it dies.
    Damage {
        /// The position of the first of those bytes.
        offset: u64,
        /// The instant that their header names, if that much of it is there.
        instant: Option<String>,
    },
}

/// One block of a log file.
pub struct Block {
    kind: u32,
    header: BTreeMap<u32, String>,
    content: Range<u64>,
}

/// What a block does to its file slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It adds or replaces records.
    Records,
    /// It deletes keys.
    Deletes,
    /// It undoes the earlier blocks of this instant.
    Rollback(String),
    /// It repeats the outcome of the earlier blocks of these instants.
    Summary(Vec<String>),
    /// It only serves queries for changes.
    None,
}

impl Block {
    /// Returns the instant of the write that made the block.
    pub fn instant(&self) -> &str {
        self.header.get(&INSTANT).map_or("", String::as_str)
    }

    /// Says whether the block is a command, which holds whatever became of its own instant.
    pub fn is_command(&self) -> bool {
        self.kind == COMMAND
    }

    /// Returns what the block does. Refuses a block that redeal cannot apply.
    pub fn effect(&self) -> Result<Effect> {
        let refuse = |what: &str| Err(refusal(what));
        let entry = |key| self.header.get(&key).map(String::as_str);
        if let Some(instants) = entry(COMPACTED_INSTANTS) {
            let instants = instants.split(',').map(str::to_owned);
            return Ok(Effect::Summary(instants.collect()));
        }
        match self.kind {
            AVRO_DATA | PARQUET_DATA if entry(IS_PARTIAL) == Some("true") => {
                refuse("a block of partial updates")
            }
            AVRO_DATA | PARQUET_DATA => Ok(Effect::Records),
            DELETES => Ok(Effect::Deletes),
            CHANGE_DATA => Ok(Effect::None),
            COMMAND => match (entry(COMMAND_TYPE), entry(TARGET_INSTANT)) {
                (Some(ROLLBACK_COMMAND), Some(target)) => Ok(Effect::Rollback(target.into())),
                (command, _) => refuse(&format!("a command of type {}", command.unwrap_or("?"))),
            },
            HFILE_DATA => refuse("an HFile block"),
            other => refuse(&format!("a block of type {other}")),
        }
    }
}

fn refusal(what: &str) -> Error {
    Error::data(format!("it has {what}, which is not supported"))
        .with_hint("compact the table with Hudi, which merges its logs into base files")
}

impl LogFile {
    /// Opens a log file.
    pub fn open(file: PinnedFile) -> Result<Self> {
        Ok(Self(file.open_for_rows()?.0))
    }

    /// Reads the headers of all blocks, in their order.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let input = &self.0;
        let mut entries = Vec::new();
        let mut offset = 0;
        while offset < input.size() {
            let mut header = BTreeMap::new();
            if let Ok((kind, content, end)) = self.read_block(offset, &mut header) {
                entries.push(Entry::Block(Block {
                    kind,
                    header,
                    content,
                }));
                offset = end;
                continue;
            }
            // A failure of the store is no damage.
            input.check()?;
            let instant = header.remove(&INSTANT);
            entries.push(Entry::Damage { offset, instant });
            let next = self.find_magic(offset + 1);
            offset = next.map_err(|error| input.unreadable(&error))?;
        }
        Ok(entries)
    }

    /// Returns the type, the content and the end of the block at an offset. `header` takes as many
    /// entries as can be read, even of a block that is cut short.
    fn read_block(
        &self,
        offset: u64,
        header: &mut BTreeMap<u32, String>,
    ) -> io::Result<(u32, Range<u64>, u64)> {
        let size = self.0.size();
        let damaged = || io::Error::from(io::ErrorKind::InvalidData);
        let mut stream = BufReader::new(self.0.stream(offset..size)).take(size - offset);
        if read_array(&mut stream)? != *MAGIC {
            return Err(damaged());
        }
        let end = (offset + PREFIX_BYTES).saturating_add(read_u64(&mut stream)?);
        if read_u32(&mut stream)? != LAYOUT_VERSION {
            return Err(damaged());
        }
        let kind = read_u32(&mut stream)?;
        for _ in 0..read_u32(&mut stream)? {
            let key = read_u32(&mut stream)?;
            let length = read_u32(&mut stream)?;
            if u64::from(length) > stream.limit() {
                return Err(damaged());
            }
            let mut text = vec![0; length as usize];
            stream.read_exact(&mut text)?;
            header.insert(key, String::from_utf8(text).map_err(|_| damaged())?);
        }
        let length = read_u64(&mut stream)?;
        let start = size - stream.limit();
        let content = start..start.saturating_add(length);
        if end > size || content.end > end - TRAILER_BYTES || !header.contains_key(&INSTANT) {
            return Err(damaged());
        }
        let trailer = end - TRAILER_BYTES;
        if read_u64(&mut self.0.stream(trailer..end))? != trailer - offset {
            return Err(damaged());
        }
        Ok((kind, content, end))
    }

    /// Returns where the next block may start, or else the end of the file.
    fn find_magic(&self, from: u64) -> io::Result<u64> {
        let size = self.0.size();
        for start in (from..size).step_by(SEARCH_BYTES as usize) {
            let end = size.min(start + SEARCH_BYTES + MAGIC.len() as u64);
            let mut bytes = Vec::new();
            self.0.stream(start..end).read_to_end(&mut bytes)?;
            if let Some(at) = memchr::memmem::find(&bytes, MAGIC) {
                return Ok(start + at as u64);
            }
        }
        Ok(size)
    }

    /// Opens the `wanted` columns of a block whose effect is [`Effect::Records`].
    pub fn records(
        &self,
        block: &Block,
        reading: &Reading,
        wanted: &Fields,
        batch: BatchSize,
    ) -> Result<FileRows> {
        let content = self.0.window(block.content.clone());
        if block.kind == PARQUET_DATA {
            let as_parquet = Reading {
                format: Some(Format::Parquet),
                ..reading.clone()
            };
            return as_parquet.rows_of(OpenFile(content), None, wanted, batch);
        }
        let (_version, records, rest) = split_content(&content)?;
        let schema = block.header.get(&SCHEMA).map_or("", String::as_str);
        reading.rows_of_bare_avro(rest, schema.as_bytes(), records.into(), wanted, batch)
    }

    /// Calls `visit` with each key of a block whose effect is [`Effect::Deletes`], and with the
    /// ordering value of its deletion, if it has one.
    pub fn for_each_delete(
        &self,
        block: &Block,
        visit: impl FnMut(&str, Option<OrderingValue>) -> Result<()>,
    ) -> Result<()> {
        let (version, _length, rest) = split_content(&self.0.window(block.content.clone()))?;
        deletes::for_each(&rest, version, visit)
    }
}

/// Returns the two numbers with which a block's content starts, and the bytes after them.
fn split_content(content: &Input) -> Result<(u32, u32, Input)> {
    let mut stream = content.stream(0..content.size());
    let mut number = || read_u32(&mut stream).map_err(|error| content.unreadable(&error));
    Ok((number()?, number()?, content.window(8..content.size())))
}

fn read_array<const LENGTH: usize>(stream: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_u32(stream: &mut impl Read) -> io::Result<u32> {
    read_array(stream).map(u32::from_be_bytes)
}

fn read_u64(stream: &mut impl Read) -> io::Result<u64> {
    read_array(stream).map(u64::from_be_bytes)
}
