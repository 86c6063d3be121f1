//! The records of text files that a job sets aside, and the limits on them.

use crate::{Error, Result};

/// The most that a job's bad records may take. They pass through the coordinator's memory.
const MAX_BYTES: u64 = 128 << 20;
/// About what a record takes beside its texts.
const OVERHEAD_BYTES: u64 = 64;

/// A record that gives no row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BadRecord {
    /// The record's position in the text of its file, in bytes.
    pub offset: u64,
    /// The number of line breaks between the start of its split and the record.
    pub line_breaks: u64,
    /// What is wrong with the record.
    pub reason: String,
    /// The record, with U+FFFD for bytes that are not UTF-8.
    pub text: String,
    /// The record's bytes in Base64, if some are not UTF-8.
    pub base64: Option<String>,
}

impl BadRecord {
    /// Returns about how many bytes the record takes in memory.
    pub fn bytes(&self) -> u64 {
        let texts =
            self.reason.len() + self.text.len() + self.base64.as_ref().map_or(0, String::len);
        texts as u64 + OVERHEAD_BYTES
    }
}

/// Fails if there are more bad records than `maxBadRecords` allows. `example` describes one of them.
pub fn check_bad_record_count(
    count: u64,
    most: Option<u64>,
    example: impl FnOnce() -> String,
) -> Result<()> {
    match most.filter(|most| count > *most) {
        Some(most) => Err(Error::data(format!(
            "there are more bad records than the {most} that maxBadRecords allows, such as {}",
            example()
        ))
        .with_hint("to have them all set aside, raise maxBadRecords")),
        None => Ok(()),
    }
}

/// Fails if bad records take more bytes than a job can set aside.
pub fn check_bad_record_bytes(bytes: u64) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(Error::data(format!(
        "the bad records take more than the {} MB that a job can set aside",
        MAX_BYTES >> 20
    ))
    .with_hint("to see what is wrong with the first, leave out badRecordsPath"))
}
