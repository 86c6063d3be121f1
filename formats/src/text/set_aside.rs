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
        match (options.passes_bad_records(), options.multi_line) {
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
        let bytes = without_line_break(&text.window()[..length]);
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

pub(super) fn without_line_break(mut record: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = record {
        record = rest;
    }
    record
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use arrow::datatypes::{DataType, Field};

    use super::super::TextFile;
    use super::*;
    use crate::file::{BatchSize, Format, Input};

    /// Returns the number of a file's rows, and its bad records.
    fn read(
        path: &str,
        format: Format,
        wanted: usize,
        read_bytes: usize,
    ) -> Result<(usize, Vec<BadRecord>)> {
        let all: Fields = [
            ("id", DataType::Int32),
            ("a", DataType::Utf8),
            ("n", DataType::Int32),
        ]
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .into_iter()
        .collect();
        let options = BTreeMap::from([("badRecordsPath".to_owned(), "/rejects".to_owned())]);
        let size = std::fs::metadata(path).unwrap().len();
        let input = Input::open(path, size, None)?;
        let mut file = TextFile::open(
            input,
            Some(format),
            &Options::new(&options)?,
            Some(&all),
            false,
        )?;
        file.origin.wrapping.read_bytes = read_bytes;
        let batch = BatchSize { rows: 2, bytes: 16 };
        let mut reader = file.rows(0..size, &all[..wanted].into(), &all, batch)?;
        let mut rows = 0;
        while let Some(batch) = reader.next()? {
            rows += batch.num_rows();
        }
        Ok((rows, reader.take_rejects().records))
    }

    #[test]
    fn fuzzed_text_gives_the_same_records_whatever_the_columns_and_the_buffers() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        for (format, sample) in [
            (
                Format::Json,
                "{\"id\":1,\"a\":\"x\"}\r\n{\"n\":2} \n{\n \"id\": 3\n}\n[{\"id\":4}]\n",
            ),
            (
                Format::Csv,
                "id,a,n\n1,\"x\ny\",2\r\n3,\"a\"\"b\",4\n5,,6\n",
            ),
            (
                Format::HiveText,
                "1\u{1}x\u{1}2\n3\u{1}\\N\u{1}4\n5\u{1}\u{1}6\n",
            ),
        ] {
            let mut files_with_bad_records = 0;
            for bytes in redeal_common::fuzz::mutant_bytes(vec![sample.into()], 500) {
                std::fs::write(path, &bytes).unwrap();
                let whole = read(path, format, 3, 1 << 16).ok();
                let text = String::from_utf8_lossy(&bytes);
                assert_eq!(read(path, format, 0, 3).ok(), whole, "{text:?}");
                files_with_bad_records +=
                    usize::from(whole.is_some_and(|(_, bad)| !bad.is_empty()));
            }
            assert!(files_with_bad_records > 50, "{format:?}");
        }
    }
}
