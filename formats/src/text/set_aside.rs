//! Sets bad records aside, and goes on behind them.
//!
//! Each record is first read into all columns of its table, on trial. Whether it is bad thus does not
//! depend on the columns that a query reads, and a bad record leaves nothing in those.

use arrow::datatypes::Fields;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memchr2;
use redeal_common::{BadRecord, Result, check_bad_record_bytes};

use super::builder::Members;
use super::stream::Text;
use super::{Flaw, Records};
use crate::columns::position_of;
use crate::file::Options;

/// How far a reader gets past a bad record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Recovery {
    /// Every bad record is an error.
    Off,
    /// A record is passed if its syntax shows where it ends.
    WholeRecords,
    /// Any other record is taken to end with its line.
    Lines,
}

impl Recovery {
    pub fn of(options: &Options) -> Self {
        match (options.sets_aside(), options.multi_line) {
            (false, _) => Self::Off,
            (true, true) => Self::WholeRecords,
            (true, false) => Self::Lines,
        }
    }
}

/// The columns that a reader fills with each record.
pub(super) struct Outputs {
    /// The wanted columns and then all others, if bad records are set aside. Nothing is made of them.
    pub trial: Option<Members>,
    pub wanted: Members,
}

impl Outputs {
    /// Returns the columns in the order in which they are filled.
    pub fn in_turn(&mut self) -> impl Iterator<Item = &mut Members> {
        self.trial.iter_mut().chain([&mut self.wanted])
    }
}

/// What has been set aside of one part of a text file.
#[derive(Default)]
pub struct SplitRejects {
    /// The bad records, in their order.
    pub records: Vec<BadRecord>,
    /// The number of line breaks in the whole part.
    pub line_breaks: u64,
    /// The sum of the records' [`BadRecord::bytes`].
    pub bytes: u64,
}

impl SplitRejects {
    /// Keeps the record of this length at the start of the window, and moves past it.
    pub(super) fn take(&mut self, text: &mut Text, length: usize, reason: String) -> Result<()> {
        let mut bytes = &text.window()[..length];
        while let [rest @ .., b'\r' | b'\n'] = bytes {
            bytes = rest;
        }
        let record = BadRecord {
            offset: text.position(),
            line_breaks: text.line_breaks(),
            reason,
            text: String::from_utf8_lossy(bytes).into_owned(),
            base64: str::from_utf8(bytes)
                .is_err()
                .then(|| BASE64_STANDARD.encode(bytes)),
        };
        self.bytes += record.bytes();
        self.records.push(record);
        text.consume(length);
        check_bad_record_bytes(self.bytes)
    }
}

/// Returns the columns of a trial.
pub(super) fn with_others(wanted: &Fields, all: &Fields) -> Fields {
    let others = all
        .iter()
        .filter(|field| position_of(wanted, field.name()).is_none());
    wanted.iter().chain(others).cloned().collect()
}

/// Returns the length of the bad record at the start of the window, or the flaw if the reader cannot
/// go on behind it.
pub(super) fn measure(
    records: &mut dyn Records,
    text: &mut Text,
    flaw: &Flaw,
) -> Result<usize, Flaw> {
    if records.recovery() == Recovery::Off || flaw.is_of_file {
        return Err(flaw.clone());
    }
    records.bad_length(text)?.ok_or_else(|| {
        flaw.clone()
            .hint("the record cannot be set aside, since it is not clear where the next one starts")
    })
}

/// Moves past a bad record in a sample. The task that reads the record sets it aside.
pub(super) fn skip(records: &mut dyn Records, text: &mut Text, flaw: &Flaw) -> Result<(), Flaw> {
    let length = measure(records, text, flaw)?;
    text.consume(length);
    Ok(())
}

/// Returns the position in the window after the line break that follows `from`, or its end if the
/// text has none. The window then holds the next byte too, if there is one.
pub(super) fn after_line(text: &mut Text, from: usize) -> Result<usize, Flaw> {
    loop {
        let end = end_of_line(text.window(), from);
        if end < text.window().len() || text.ended {
            return Ok(end);
        }
        text.extend()?;
    }
}

/// Returns the position after the line break that follows `from`, or the end of the bytes.
pub(super) fn end_of_line(bytes: &[u8], from: usize) -> usize {
    match memchr2(b'\n', b'\r', &bytes[from..]).map(|length| from + length) {
        Some(at) if bytes[at..].starts_with(b"\r\n") => at + 2,
        Some(at) => at + 1,
        None => bytes.len(),
    }
}
