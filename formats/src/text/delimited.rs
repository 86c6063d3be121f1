//! The rows of a CSV, TSV or Hive text file.

use std::borrow::Cow;
use std::collections::HashSet;

use arrow::datatypes::Fields;

use super::builder::{Builder, Members, Values};
use super::cells::Cell;
use super::layout::Layout;
use super::set_aside::{self, Outputs, Recovery};
use super::shape::Shape;
use super::stream::Text;
use super::{BEYOND_SAMPLE, Flaw, Records, Sample};
use crate::columns::position_of;
use crate::file::Options;

/// Hive's separators for each level of nesting below a row.
const HIVE_SEPARATORS: [u8; 7] = [2, 3, 4, 5, 6, 7, 8];
const SPELLING_HINT: &str =
    "OPTIONS (…) takes header, nullValue, decimal, thousands, dateFormat and timestampFormat";
const EMPTY_ROWS_NOTICE: &str = "rows without any value are left out; \
                                 to read them as NULLs, give OPTIONS (skipEmptyRows false)";

pub(super) struct Delimited {
    layout: Layout,
    skips_empty_rows: bool,
    separators: [u8; 7],
    /// The name of each cell's column.
    names: Vec<String>,
    targets: Vec<Target>,
    inferred: bool,
    cells: Vec<Cell>,
    has_skipped_rows: bool,
    recovery: Recovery,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Column(usize),
    Unwanted,
    /// The sample had no value in the column, and so the table lacks it.
    Unknown,
}

impl Delimited {
    pub fn new(layout: Layout, options: &Options, declared: Option<&Fields>) -> Result<Self, Flaw> {
        let mut separators = HIVE_SEPARATORS;
        separators[0] = options.collection_delimiter.unwrap_or(separators[0]);
        separators[1] = options.key_delimiter.unwrap_or(separators[1]);
        let names = match declared {
            Some(declared) => declared_names(&layout, declared)?,
            None => own_names(&layout),
        };
        let skips_empty_rows = options.skip_empty_rows.unwrap_or(!layout.is_hive);
        let targets = Vec::new();
        let cells = Vec::new();
        let inferred = declared.is_none();
        Ok(Self {
            layout,
            skips_empty_rows,
            separators,
            names,
            targets,
            inferred,
            cells,
            has_skipped_rows: false,
            recovery: Recovery::of(options),
        })
    }

    /// Finds the next row's cells, and returns the row's length. The row stays in the window.
    fn next_row(&mut self, text: &mut Text) -> Result<Option<usize>, Flaw> {
        loop {
            let found = self
                .layout
                .dialect
                .record(text.window(), text.ended, &mut self.cells);
            let Some(length) = found.map_err(|flaw| flaw.after(text.position()))? else {
                if text.ended {
                    return Ok(None);
                }
                text.extend()?;
                continue;
            };
            let is_empty = |cell: &Cell| {
                (!cell.quoted || self.layout.all_quoted)
                    && text.window()[cell.range.clone()].trim_ascii().is_empty()
            };
            let is_empty = self.cells.iter().all(is_empty);
            let cells = self.cells.len();
            let width = self.layout.width;
            // To Hive every line is a row, and the fields that it lacks are NULL.
            let is_padded = is_empty && self.layout.is_hive && !self.inferred && cells <= width;
            // Elsewhere a comment is no row, and an empty line is one only in a single column.
            let is_row = cells > 1 || (cells == 1 && (!is_empty || is_padded || width == 1));
            if is_row && !(is_empty && self.skips_empty_rows) {
                if cells == width || is_padded {
                    return Ok(Some(length));
                }
                return Err(self.wrong_width(text.position()));
            }
            self.has_skipped_rows |= is_row;
            text.consume(length);
        }
    }

    fn wrong_width(&self, position: u64) -> Flaw {
        let cells = self.cells.len();
        let width = self.layout.width;
        let first = if self.layout.header.is_some() {
            "header"
        } else {
            "first row"
        };
        let cause = format!("the row has {cells} fields, but the {first} has {width}");
        let hint = format!(
            "the delimiter is '{}'; OPTIONS (…) takes another delimiter, \
             or skipRows for lines above the header",
            self.layout.dialect.delimiter.escape_debug()
        );
        Flaw::at(position, cause)
            .in_cell(cells.min(width))
            .hint(hint)
    }

    fn record<'a>(&self, text: &'a Text, length: usize) -> Result<&'a str, Flaw> {
        let record = str::from_utf8(&text.window()[..length]).map_err(|error| {
            let cell = self
                .cells
                .partition_point(|cell| cell.range.end <= error.valid_up_to());
            Flaw::not_utf8(text.position() + error.valid_up_to() as u64).in_cell(cell)
        })?;
        let value = |cell: &Cell| {
            record[cell.range.clone()]
                .trim_start_matches('\u{feff}')
                .trim_ascii()
        };
        let is_name = |(name, cell): (&String, &Cell)| name == value(cell);
        if let Some(header) = &self.layout.header
            && header.len() > 1
            && header.iter().zip(&self.cells).all(is_name)
        {
            return Err(Flaw::at(text.position(), "the header is repeated")
                .hint("keep joined files apart, in one folder"));
        }
        Ok(record)
    }

    fn value<'a>(&self, record: &'a str, cell: &Cell) -> Option<Cow<'a, str>> {
        let Layout {
            dialect,
            null_value,
            all_quoted,
            spaced,
            is_hive,
            ..
        } = &self.layout;
        let mut cell = cell.clone();
        cell.range.start +=
            usize::from(*spaced && !cell.quoted && record[cell.range.clone()].starts_with(' '));
        let raw = &record[cell.range.clone()];
        let is_null = (raw.is_empty() && !is_hive) || null_value.as_deref() == Some(raw);
        (!is_null || (cell.quoted && !all_quoted)).then(|| dialect.value(record, &cell))
    }

    /// Adds the cells of the record that starts at a position to those selected columns that are given.
    fn fill(&self, columns: &mut Members, record: &str, start: u64) -> Result<(), Flaw> {
        let mut filled = 0;
        for (at, (cell, target)) in self.cells.iter().zip(&self.targets).enumerate() {
            let added = match *target {
                Target::Unwanted => continue,
                Target::Column(column) if column >= columns.builders.len() => continue,
                Target::Unknown if record[cell.range.clone()].trim_ascii().is_empty() => continue,
                Target::Unknown => {
                    Err("the column has no name, and was empty in the sample".into())
                }
                Target::Column(column) => self.add(&mut columns.builders[column], record, cell),
            };
            if let Err(cause) = added {
                let position = start + cell.range.start as u64;
                let flaw = Flaw::at(position, format!("`{}`: {cause}", self.names[at]));
                let hint = if self.inferred {
                    BEYOND_SAMPLE
                } else {
                    SPELLING_HINT
                };
                return Err(flaw.in_cell(at).hint(hint));
            }
            filled += 1;
        }
        if filled < columns.builders.len() {
            let reached = &self.targets[..self.cells.len().min(self.targets.len())];
            for (at, builder) in columns.builders.iter_mut().enumerate() {
                if !reached.contains(&Target::Column(at)) {
                    builder.null();
                }
            }
        }
        Ok(())
    }

    fn add(&self, builder: &mut Builder, record: &str, cell: &Cell) -> Result<(), String> {
        if self.layout.is_hive {
            return self.nested(builder, &record[cell.range.clone()], 0);
        }
        match self.value(record, cell) {
            Some(value) => builder.text(&value, &self.layout.spelling, self.inferred),
            None => {
                builder.null();
                Ok(())
            }
        }
    }

    /// Adds a value of Hive's text format, which writes the parts of a nested value between the
    /// separators of their level.
    fn nested(&self, builder: &mut Builder, raw: &str, level: usize) -> Result<(), String> {
        let Layout {
            dialect,
            null_value,
            spelling,
            ..
        } = &self.layout;
        if null_value.as_deref() == Some(raw) {
            builder.null();
            return Ok(());
        }
        let split = |raw, level: usize| match self.separators.get(level) {
            Some(separator) => Ok(split(raw, *separator, dialect.escape)),
            None => Err(format!(
                "Hive text holds {} levels of nesting",
                self.separators.len()
            )),
        };
        match &mut builder.values {
            Values::List(runs, items) => {
                let parts = if raw.is_empty() {
                    Vec::new()
                } else {
                    split(raw, level)?
                };
                runs.push(Some(parts.len()));
                for part in parts {
                    self.nested(items, part, level + 1)?;
                }
                Ok(())
            }
            Values::Map(runs, keys, values) => {
                let entries = if raw.is_empty() {
                    Vec::new()
                } else {
                    split(raw, level)?
                };
                let mut seen = HashSet::new();
                for entry in entries {
                    let key = split(entry, level + 1)?[0];
                    // Hive keeps the first value of a key.
                    if !seen.insert(dialect.unescape(key)) {
                        continue;
                    }
                    if null_value.as_deref() == Some(key) {
                        return Err("a map has a NULL key".into());
                    }
                    self.nested(keys, key, level + 2)?;
                    let value = entry.get(key.len() + 1..).or(null_value.as_deref());
                    self.nested(values, value.unwrap_or_default(), level + 2)?;
                }
                runs.push(Some(seen.len()));
                Ok(())
            }
            Values::Struct(nulls, Members { builders, .. }) => {
                let parts = split(raw, level)?;
                if parts.len() > builders.len() {
                    return Err(format!(
                        "a struct of {} fields has {} values",
                        builders.len(),
                        parts.len()
                    ));
                }
                nulls.append_non_null();
                for field in builders.iter_mut().skip(parts.len()) {
                    field.null();
                }
                for (field, part) in builders.iter_mut().zip(parts) {
                    self.nested(field, part, level + 1)?;
                }
                Ok(())
            }
            _ if dialect.escape.is_some() => {
                builder.text(&dialect.unescape(raw), spelling, self.inferred)
            }
            _ => builder.text(raw, spelling, self.inferred),
        }
    }
}

impl Records for Delimited {
    fn select(&mut self, wanted: &Fields, all: &Fields) {
        let target = |name: &String| match position_of(wanted, name) {
            Some(column) => Target::Column(column),
            None if self.inferred && position_of(all, name).is_none() => Target::Unknown,
            None => Target::Unwanted,
        };
        self.targets = self.names.iter().map(target).collect();
    }

    fn read(&mut self, text: &mut Text, outputs: &mut Outputs) -> Result<bool, Flaw> {
        let Some(length) = self.next_row(text)? else {
            return Ok(false);
        };
        let record = self.record(text, length)?;
        for columns in outputs.in_turn() {
            self.fill(columns, record, text.position())?;
        }
        text.consume(length);
        Ok(true)
    }

    fn sample(&mut self, text: &mut Text, end: u64) -> Result<Sample, Flaw> {
        let mut shapes: Vec<_> = self.names.iter().map(|_| Shape::default()).collect();
        let mut is_total = false;
        while text.position() < end {
            let Some(length) = self.next_row(text).transpose() else {
                break;
            };
            let record = match length.and_then(|length| self.record(text, length)) {
                Ok(record) => record,
                Err(flaw) => {
                    set_aside::skip(self, text, &flaw)?;
                    continue;
                }
            };
            let length = record.len();
            for (cell, shape) in self.cells.iter().zip(&mut shapes) {
                if let Some(value) = self.value(record, cell) {
                    shape.see_cell(&value, &self.layout.spelling);
                }
            }
            let first = self
                .cells
                .iter()
                .map(|cell| record[cell.range.clone()].trim())
                .find(|cell| !cell.is_empty());
            is_total = ["total", "totals", "grand total", "sum"]
                .iter()
                .any(|word| first.is_some_and(|first| word.eq_ignore_ascii_case(first)));
            text.consume(length);
        }
        let mut sample = Sample {
            shape: Shape::default(),
            notices: self.layout.notices.clone(),
        };
        for (at, (name, shape)) in self.names.iter().zip(shapes).enumerate() {
            // Spreadsheets save the empty columns around a table.
            let header = self.layout.header.as_ref();
            let is_margin = shape.is_blank() && header.is_some_and(|header| header[at].is_empty());
            if !is_margin {
                sample.shape.member(name).0.merge(shape);
            }
        }
        if is_total {
            let notice = "the last row looks like a total, and is read as a row";
            sample.notices.push(notice.into());
        }
        Ok(sample)
    }

    fn salvage(&mut self, record: &str, columns: &mut Members) {
        let dialect = &self.layout.dialect;
        let found = dialect.record(record.as_bytes(), true, &mut self.cells);
        if !matches!(found, Ok(Some(_))) {
            self.cells.clear();
        }
        for (column, builder) in columns.builders.iter_mut().enumerate() {
            let mut cells = self.cells.iter().zip(&self.targets);
            let cell = cells.find(|(_, target)| **target == Target::Column(column));
            let is_added = cell.is_some_and(|(cell, _)| {
                let add = |builder: &mut Builder| self.add(builder, record, cell);
                builder.would_take(add) && add(builder).is_ok()
            });
            if !is_added {
                builder.null();
            }
        }
    }

    fn recovery(&self) -> Recovery {
        self.recovery
    }

    fn bad_length(&mut self, text: &mut Text) -> Result<Option<usize>, Flaw> {
        let dialect = &self.layout.dialect;
        match dialect.record(text.window(), text.ended, &mut self.cells) {
            Ok(Some(length)) => Ok(Some(length)),
            _ if self.recovery == Recovery::Lines => set_aside::after_line(text, 0).map(Some),
            _ => Ok(None),
        }
    }

    fn needs_flaws_to_check_cuts(&self) -> bool {
        self.layout.dialect.quote.is_some()
    }

    fn start(&self) -> u64 {
        self.layout.start
    }

    fn notices(&self) -> &[String] {
        &self.layout.notices
    }

    fn notice_about_rows(&self) -> Option<&'static str> {
        self.has_skipped_rows.then_some(EMPTY_ROWS_NOTICE)
    }

    /// Tries the start of each line. From inside quotes, the text would soon have a stray quote or
    /// a row of another width.
    fn boundary(&self, window: &[u8], ended: bool) -> Option<usize> {
        let Layout { dialect, width, .. } = &self.layout;
        let starts_rows = |start: &usize| {
            let mut at = *start;
            let mut cells = Vec::new();
            loop {
                let length = match dialect.record(&window[at..], ended, &mut cells) {
                    Ok(Some(length)) => length,
                    Ok(None) => return at > *start && !may_be_inside_out(&window[at..], window),
                    Err(_) => return false,
                };
                let ends_in_quote = |cell: &Cell| {
                    !cell.quoted
                        && window[at..][cell.range.clone()].last()
                            == dialect.quote.as_ref().or(Some(&0))
                };
                let is_odd = cells.len() != *width && !cells.is_empty() && length > 2;
                if is_odd || cells.iter().any(ends_in_quote) {
                    return false;
                }
                at += length;
            }
        };
        let line_ends = memchr::memchr_iter(b'\n', window)
            .filter(|end| *end > 0 && Some(window[end - 1]) != dialect.escape);
        line_ends
            .map(|end| end + 1)
            .take(super::MAX_CANDIDATES)
            .find(starts_rows)
    }
}

/// Says whether the unfinished record at the end of a window may start at a closing quote that was
/// taken for an opening one. It would then hold all the lines that follow.
fn may_be_inside_out(unfinished: &[u8], window: &[u8]) -> bool {
    unfinished.len() > window.len() / 2 && unfinished.contains(&b'\n')
}

fn own_names(layout: &Layout) -> Vec<String> {
    let name = |at: usize| {
        layout
            .header
            .as_ref()
            .map(|header| header[at].clone())
            .filter(|name| !name.is_empty())
    };
    (0..layout.width)
        .map(|at| name(at).unwrap_or_else(|| format!("_c{at}")))
        .collect()
}

/// Returns the declared column that each cell fills. Cells match by name if the names of the header
/// or of the table are all among the other's. Otherwise they match by position, unless that
/// contradicts a name.
fn declared_names(layout: &Layout, declared: &Fields) -> Result<Vec<String>, Flaw> {
    let header = layout.header.as_deref().unwrap_or_default();
    let positions: Vec<_> = header
        .iter()
        .map(|name| position_of(declared, name))
        .collect();
    let known = positions.iter().flatten().count();
    let named = header.iter().filter(|name| !name.is_empty()).count();
    // In a file as wide as the table, a column without a name may be one that the header lacks.
    let may_be_unnamed = named < header.len() && header.len() == declared.len();
    if known > 0 && (known == declared.len() || (known == named && !may_be_unnamed)) {
        return Ok(own_names(layout));
    }
    let names: Vec<_> = declared
        .iter()
        .take(layout.width)
        .map(|field| field.name().clone())
        .collect();
    if positions
        .iter()
        .enumerate()
        .any(|(at, position)| position.is_some_and(|position| position != at))
    {
        let cause = format!(
            "the header ({}) and the table's columns match neither by name nor by position",
            header.join(", ")
        );
        return Err(Flaw::at(0, cause).hint("if the line is a row, give OPTIONS (header false)"));
    }
    // Hive adds columns at the end, so older files have fewer. But one field is what a wrong
    // delimiter gives.
    if layout.width == declared.len()
        || (layout.is_hive && (2..declared.len()).contains(&layout.width))
    {
        return Ok(names);
    }
    let width = layout.width;
    let columns = declared.len();
    let delimiter = layout.dialect.delimiter.escape_debug();
    let cause = format!("the rows have {width} fields, but the table has {columns} columns");
    Err(Flaw::at(layout.start, cause).hint(format!(
        "the delimiter is '{delimiter}'; \
         ROW FORMAT DELIMITED or OPTIONS (delimiter '…') gives another"
    )))
}

fn split(text: &str, separator: u8, escape: Option<u8>) -> Vec<&str> {
    let mut escaped = false;
    let is_separator = |c: char| {
        let separates = !escaped && c == char::from(separator);
        escaped = !escaped && escape.map(char::from) == Some(c);
        separates
    };
    text.split(is_separator).collect()
}
