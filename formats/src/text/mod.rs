//! CSV, TSV, Hive text and JSON. Each file's compression, encoding and layout are found from its
//! first bytes, by the planner and again by every task that reads a part of it.
//!
//! A plain file is cut where the text that follows reads as rows. That is a guess, but a checked
//! one: the reader of each part fails unless its last record ends just where the part does, so by
//! induction every part starts at a record.

#[cfg(test)]
mod boundary_tests;
mod builder;
mod cells;
mod codec;
mod corrupt;
mod delimited;
mod hadoop_blocks;
mod json;
mod json_syntax;
mod layout;
mod open_csv;
mod set_aside;
mod shape;
mod stream;
mod values;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use redeal_common::{Error, ErrorKind, Result, check_bad_record_count};

use crate::file::{BatchSize, Engine, Format, Input, Options};
use builder::{Builder, Members};
use corrupt::CorruptTexts;
use delimited::Delimited;
use json::Json;
use layout::Layout;
use open_csv::OpenCsv;
pub use set_aside::SplitRejects;
use set_aside::{Outputs, Recovery};
pub(crate) use shape::Shape;
use stream::{NotInEncoding, Text, Wrapping};

const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_FIELDS: usize = 10_000;
/// How much text must read as rows for a file to be cut before it, and how many places in it are
/// tried.
const BOUNDARY_BYTES: u64 = 128 << 10;
const MAX_CANDIDATES: usize = 200;
const BOM: &[u8] = b"\xef\xbb\xbf";
const BEYOND_SAMPLE: &str =
    "the types come from a sample; declare them, or give OPTIONS (inferSchema 'all')";
const PERMISSIVE_NOTICE: &str =
    "warning: some records are malformed, and are read with NULL for what does not fit";

/// One kind of text, as rows.
trait Records: Send {
    /// Returns the position at which the first row starts.
    fn start(&self) -> u64;

    /// Returns what was assumed about the file.
    fn notices(&self) -> &[String] {
        &[]
    }

    /// Looks at the rows up to a position.
    fn sample(&mut self, text: &mut Text, end: u64) -> Result<Sample, Flaw>;

    /// Returns the position at which a row seems to start, in text from the middle of the file.
    /// `ended` says that the window reaches the end of the file.
    fn boundary(&self, window: &[u8], ended: bool) -> Option<usize>;

    /// Returns what the user should know about the rows that were read so far.
    fn notice_about_rows(&self) -> Option<&'static str> {
        None
    }

    /// Says which of `all` columns are read.
    fn select(&mut self, wanted: &Fields, all: &Fields);

    /// Adds a row, if there is one more. After a flaw, the window starts with the flawed record.
    fn read(&mut self, text: &mut Text, outputs: &mut Outputs) -> Result<bool, Flaw>;

    /// Returns how far the reader gets past a bad record.
    fn recovery(&self) -> Recovery;

    /// Returns the length of the record in which a flaw was just found, if it is clear where the next
    /// one starts. The caller must consume it.
    fn bad_length(&mut self, text: &mut Text) -> Result<Option<usize>, Flaw>;

    /// Adds a row that has those values of a bad record that can be read, and NULL for the others.
    fn salvage(&mut self, _record: &str, columns: &mut Members) {
        columns.builders.iter_mut().for_each(Builder::null);
    }

    /// Says whether only a flaw would show that the file was cut inside a record.
    fn needs_flaws_to_check_cuts(&self) -> bool {
        false
    }
}

pub(crate) struct Sample {
    pub shape: Shape,
    pub notices: Vec<String>,
}

/// Something wrong at a position in the text.
#[derive(Clone, Debug)]
struct Flaw {
    position: u64,
    cell: Option<usize>,
    error: Error,
    /// Whether the text cannot be read on, so that it is no use to set a record aside.
    is_of_file: bool,
}

impl Flaw {
    fn at(position: u64, cause: impl std::fmt::Display) -> Self {
        Self {
            position,
            cell: None,
            error: Error::data(cause),
            is_of_file: false,
        }
    }

    fn not_utf8(position: u64) -> Self {
        Self::not_in_encoding(position, &NotInEncoding(encoding_rs::UTF_8))
    }

    fn not_in_encoding(position: u64, cause: &NotInEncoding) -> Self {
        Self::at(position, cause).hint("name its encoding, as in OPTIONS (encoding 'windows-1252')")
    }

    fn unreadable(position: u64, error: std::io::Error) -> Self {
        if let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
            return Self::not_in_encoding(position, cause);
        }
        match error.raw_os_error() {
            Some(_) => Self {
                position,
                cell: None,
                error: Error::io("read on", &error),
                is_of_file: true,
            },
            None => Self::at(
                position,
                format!("the file is truncated or damaged: {error}"),
            ),
        }
    }

    fn of_file(self) -> Self {
        Self {
            is_of_file: true,
            ..self
        }
    }

    fn after(self, bytes: u64) -> Self {
        Self {
            position: self.position + bytes,
            ..self
        }
    }

    fn in_cell(self, cell: usize) -> Self {
        Self {
            cell: Some(cell),
            ..self
        }
    }

    fn hint(self, hint: impl std::fmt::Display) -> Self {
        Self {
            error: self.error.with_hint(hint),
            ..self
        }
    }
}

#[derive(Clone)]
struct Origin {
    input: Input,
    wrapping: Wrapping,
}

impl Origin {
    fn whole(&self) -> Result<Text> {
        self.wrapping.open(&self.input, 0..self.input.size())
    }

    fn explain(&self, flaw: Flaw) -> Error {
        let text = match self.input.check().and_then(|()| self.whole()) {
            Ok(text) => text,
            Err(error) => return error,
        };
        let (line, column) = text.place_of(flaw.position);
        let column = flaw.cell.map_or(column, |cell| cell as u64 + 1);
        flaw.error.at(format!(
            "{}, line {line}, column {column}",
            self.input.path()
        ))
    }
}

pub(crate) struct TextFile {
    origin: Origin,
    records: Box<dyn Records>,
    may_be_cut: bool,
    max_bad_records: Option<u64>,
    /// The declared column that takes the text of bad records.
    corrupt_column: Option<String>,
    /// Whether bad records become rows.
    salvages: bool,
}

impl TextFile {
    /// Opens a text file and finds its layout. Without a format, a file that starts like JSON is
    /// JSON. `is_cut` says that the file's reader will stop before the end.
    pub fn open(
        input: Input,
        format: Option<Format>,
        options: &Options,
        declared: Option<&Fields>,
        is_cut: bool,
    ) -> Result<Self> {
        let origin = Origin {
            wrapping: Wrapping::of(&input, options.encoding)?,
            input,
        };
        let is_hives = format == Some(Format::HiveText) || OpenCsv::is_chosen_by(options);
        let corrupt_column = corrupt::column_name(options, declared.filter(|_| !is_hives))?;
        let declared =
            declared.map(|declared| corrupt::without_column(declared, corrupt_column.as_deref()));
        let declared = declared.as_ref();
        let mut options = options.clone();
        options.salvages_as = match format {
            _ if OpenCsv::is_chosen_by(&options) => None,
            _ if corrupt_column.is_none() && !options.is_permissive => None,
            Some(Format::HiveText) => Some(Engine::Hive),
            _ => Some(Engine::Spark),
        };
        let options = &options;
        let mut head = origin.whole()?;
        let mut open = || -> Result<Box<dyn Records>, Flaw> {
            loop {
                head.extend()?;
                if let Some(declared) = declared.filter(|_| OpenCsv::is_chosen_by(options)) {
                    match OpenCsv::new(head.window(), head.ended, options, declared)? {
                        Some(records) => return Ok(Box::new(records)),
                        None => continue,
                    }
                }
                let text = head
                    .window()
                    .strip_prefix(BOM)
                    .unwrap_or(head.window())
                    .trim_ascii_start();
                if text.is_empty() && !head.ended && matches!(format, None | Some(Format::Json)) {
                    continue;
                }
                let is_json = format.map_or(matches!(text, [b'{' | b'[', ..]), |format| {
                    format == Format::Json
                });
                if is_json {
                    let mut json = Json::new(head.window(), options, declared.is_some());
                    json.is_cut = is_cut;
                    return Ok(Box::new(json));
                }
                let is_hive = format == Some(Format::HiveText);
                if let Some(layout) =
                    Layout::of(head.window(), head.ended, is_hive, options, declared)?
                {
                    return Ok(Box::new(Delimited::new(layout, options, declared)?));
                }
            }
        };
        let records = open().map_err(|flaw| origin.explain(flaw))?;
        let hides_bad_cuts = options.passes_bad_records() && records.needs_flaws_to_check_cuts();
        Ok(Self {
            may_be_cut: origin.wrapping.is_plain() && !options.multi_line && !hides_bad_cuts,
            max_bad_records: options.max_bad_records,
            corrupt_column,
            salvages: options.salvages_as.is_some(),
            origin,
            records,
        })
    }

    pub fn notices(&self) -> &[String] {
        self.records.notices()
    }

    /// Finds the shape of the rows in about so many bytes of text.
    pub fn sample(mut self, bytes: u64) -> Result<Sample> {
        self.origin.input.expect_run(0..bytes);
        let mut text = self.origin.whole()?;
        let end = self.records.start().saturating_add(bytes);
        let sample = text
            .skip_to(self.records.start())
            .and_then(|()| self.records.sample(&mut text, end));
        sample.map_err(|flaw| self.origin.explain(flaw))
    }

    /// Cuts the file into ranges of about `target` bytes, which together cover all of it.
    pub fn cut(&self, target: u64) -> Result<Vec<Range<u64>>> {
        let input = &self.origin.input;
        let mut starts = vec![0];
        let size = input.size();
        let parts = if self.may_be_cut {
            size.div_ceil(target)
        } else {
            1
        };
        for near in (1..parts)
            .map(|part| size / parts * part)
            .filter(|near| *near > self.records.start())
        {
            let mut window = Vec::new();
            let read = input
                .stream(near..size.min(near + BOUNDARY_BYTES))
                .read_to_end(&mut window);
            read.map_err(|error| input.unreadable(&error))?;
            let ended = near + BOUNDARY_BYTES >= size;
            let start = self
                .records
                .boundary(&window, ended)
                .map(|at| near + at as u64);
            if let Some(start) = start
                && Some(&start) > starts.last()
            {
                starts.push(start);
            }
        }
        let ends = starts.iter().skip(1).chain([&size]);
        let ranges = starts.iter().zip(ends).map(|(start, end)| *start..*end);
        Ok(ranges.collect())
    }

    pub fn rows(
        mut self,
        range: Range<u64>,
        wanted: &Fields,
        all: &Fields,
        batch: BatchSize,
    ) -> Result<TextRows> {
        let schema = Arc::new(Schema::new(wanted.clone()));
        let corrupt_column = self.corrupt_column.as_deref();
        let corrupt = corrupt_column.and_then(|name| CorruptTexts::new(wanted, name));
        let wanted = &corrupt::without_column(wanted, corrupt_column);
        let all = &corrupt::without_column(all, corrupt_column);
        let sets_aside = self.records.recovery() != Recovery::Off;
        let tried = sets_aside.then(|| set_aside::with_others(wanted, all));
        self.records.select(tried.as_ref().unwrap_or(wanted), all);
        self.origin.input.expect_run(range.clone());
        let mut text = self
            .origin
            .wrapping
            .open(&self.origin.input, range.clone())?;
        if sets_aside {
            text.count_lines();
        }
        text.skip_to(self.records.start())
            .map_err(|flaw| self.origin.explain(flaw))?;
        let outputs = Outputs {
            trial: None,
            wanted: Members::new(wanted)?,
        };
        Ok(TextRows {
            is_cut: range.end < self.origin.input.size(),
            file: self,
            text,
            outputs,
            tried,
            corrupt,
            has_unmarked_rows: false,
            rejects: SplitRejects::default(),
            schema,
            batch,
        })
    }
}

pub(crate) struct TextRows {
    file: TextFile,
    text: Text,
    is_cut: bool,
    outputs: Outputs,
    /// The columns into which each record is read on trial, if bad records are set aside.
    tried: Option<Fields>,
    corrupt: Option<CorruptTexts>,
    /// Whether a bad record has become a row that no column marks.
    has_unmarked_rows: bool,
    rejects: SplitRejects,
    schema: Arc<Schema>,
    batch: BatchSize,
}

impl TextRows {
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = 0;
        let end = self.text.position() + self.batch.bytes as u64;
        self.outputs.trial = self.tried.as_ref().map(Members::new).transpose()?;
        while rows == 0 || (rows < self.batch.rows && self.text.position() < end) {
            match self.file.records.read(&mut self.text, &mut self.outputs) {
                Ok(true) => {
                    if let Some(corrupt) = &mut self.corrupt {
                        corrupt.texts.append_null();
                    }
                    rows += 1;
                }
                Ok(false) => break,
                Err(flaw) if self.file.salvages => {
                    self.add_corrupt_row(&flaw)?;
                    rows += 1;
                }
                Err(flaw) => self.set_aside(flaw)?,
            }
        }
        if rows == 0 {
            return Ok(None);
        }
        let unfit = |error| Error::data(error).at(self.file.origin.input.path());
        let mut columns = self.outputs.wanted.finish().map_err(unfit)?;
        if let Some(corrupt) = &mut self.corrupt {
            corrupt.finish_into(&mut columns);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options);
        batch.map(Some).map_err(Error::internal)
    }

    /// Makes a row of the record that has a flaw.
    fn add_corrupt_row(&mut self, flaw: &Flaw) -> Result<()> {
        let length = set_aside::measure(self.file.records.as_mut(), &mut self.text, flaw);
        let length = length.map_err(|flaw| self.explain(flaw))?;
        let record = set_aside::without_line_break(&self.text.window()[..length]);
        let record = String::from_utf8_lossy(record);
        self.file.records.salvage(&record, &mut self.outputs.wanted);
        if let Some(corrupt) = &mut self.corrupt {
            corrupt.texts.append_value(&record);
        }
        self.has_unmarked_rows |= self.file.corrupt_column.is_none();
        self.text.consume(length);
        Ok(())
    }

    /// Keeps the record that has a flaw, or fails if it may not be set aside.
    fn set_aside(&mut self, mut flaw: Flaw) -> Result<()> {
        let length = set_aside::measure(self.file.records.as_mut(), &mut self.text, &flaw);
        let length = length.map_err(|flaw| self.explain(flaw))?;
        let start = self.text.position();
        // What lies behind a record that is cut short depends on where its split ends.
        if flaw.position >= start + length as u64 {
            flaw = Flaw::at(start, "the record never ends");
        }
        let reason = flaw.error.message.clone();
        self.rejects.take(&mut self.text, length, reason)?;
        let count = self.rejects.records.len() as u64;
        check_bad_record_count(count, self.file.max_bad_records, || {
            self.file.origin.explain(flaw).message
        })
    }

    /// Returns what has been set aside, once the part has been read to its end.
    pub fn take_rejects(&mut self) -> SplitRejects {
        self.rejects.line_breaks = self.text.line_breaks();
        std::mem::take(&mut self.rejects)
    }

    pub fn notice(&self) -> Option<&'static str> {
        let unmarked = self.has_unmarked_rows.then_some(PERMISSIVE_NOTICE);
        unmarked.or(self.file.records.notice_about_rows())
    }

    fn explain(&self, flaw: Flaw) -> Error {
        let error = self.file.origin.explain(flaw);
        if self.is_cut
            && self.text.ended
            && error.kind == ErrorKind::Data
            && error.message.contains(" never ")
        {
            return error.with_hint(
                "if the record is whole, the file was cut inside it: give OPTIONS (multiLine true)",
            );
        }
        error
    }
}
