//! Finds out from its first lines how a delimited file is laid out. What is not clear is an error
//! or gets a notice.

use std::cmp::Reverse;
use std::collections::HashSet;

use arrow::datatypes::Fields;

use super::cells::{Cell, Dialect};
use super::set_aside::{Recovery, end_of_line};
use super::shape::Shape;
use super::values::{Number, Spelling};
use super::{BOM, Flaw};
use crate::columns::position_of;
use crate::file::Options;

const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];
const HIVE_DELIMITER: u8 = 1;
const MAX_RECORDS: usize = 200;
/// The most records above a header.
const MAX_PREAMBLE: usize = 20;

#[derive(Debug)]
pub(super) struct Layout {
    pub dialect: Dialect,
    pub is_hive: bool,
    /// Where the first row starts.
    pub start: u64,
    pub header: Option<Vec<String>>,
    /// The number of cells in every row.
    pub width: usize,
    pub spelling: Spelling,
    pub null_value: Option<String>,
    /// Whether every cell is in quotes, so that `""` is the only way to leave one empty.
    pub all_quoted: bool,
    /// Whether a space follows every delimiter.
    pub spaced: bool,
    pub notices: Vec<String>,
}

struct Record {
    start: usize,
    end: usize,
    cells: Vec<String>,
    all_quoted: bool,
    follows_gap: bool,
}

/// The records in the head of a file, as one dialect reads them. Empty ones are left out.
struct Trial {
    dialect: Dialect,
    records: Vec<Record>,
    /// The first flaw. It ends the records, unless flawed lines are set aside.
    flaw: Option<Flaw>,
    flawed_lines: usize,
    recovery: Recovery,
    spelling: Spelling,
}

/// How well a dialect fits a file. Scores compare field by field, and the greater one is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// Whether the delimiter cuts records into several cells.
    has_columns: bool,
    /// Whether all rows have the same number of cells, and the text has no flaw.
    is_regular: bool,
    /// The number of records above the header.
    preamble: Reverse<usize>,
    /// The number of rows that have the most common number of cells.
    regular_rows: usize,
}

/// What one record's cells say about whether it is a header.
struct Evidence {
    /// Whether the record has text above a column of numbers or times.
    labels: bool,
    /// Whether the record has such values itself.
    values: bool,
}

impl Layout {
    /// Finds the layout of a file from its first bytes. `None` asks for a longer `head`, unless the
    /// file has `ended`.
    pub fn of(
        head: &[u8],
        ended: bool,
        is_hive: bool,
        options: &Options,
        declared: Option<&Fields>,
    ) -> Result<Option<Self>, Flaw> {
        let line_at = |at: usize| {
            head[at..]
                .split(|byte| b"\r\n".contains(byte))
                .next()
                .unwrap_or_default()
        };
        let after_line = |at: usize| {
            let end = at + line_at(at).len();
            (end + 1 + usize::from(head[end..].starts_with(b"\r\n"))).min(head.len())
        };
        let mut start = if head.starts_with(BOM) { BOM.len() } else { 0 };
        let mut delimiter = options.delimiter.clone();
        if !is_hive && let [b's', b'e', b'p', b'=', told @ ..=127] = line_at(start) {
            start = after_line(start);
            delimiter = delimiter.or(Some(char::from(*told).into()));
        }
        for _ in 0..options.skip_rows.unwrap_or(0).min(head.len()) {
            start = after_line(start);
        }
        let is_hive = is_hive || (delimiter.is_none() && line_at(start).contains(&HIVE_DELIMITER));
        let delimiters = match delimiter {
            None if is_hive => vec![char::from(HIVE_DELIMITER).into()],
            None => DELIMITERS.map(String::from).into(),
            Some(delimiter) => vec![delimiter],
        };

        let trial = |delimiter: String| {
            let quote = options.quote.unwrap_or((!is_hive).then_some(b'"'));
            let escape = options
                .escape
                .flatten()
                .filter(|escape| Some(*escape) != quote);
            let dialect = Dialect {
                delimiter,
                quote,
                escape,
                comment: options.comment,
            };
            let plain = Trial::new(dialect.clone(), head, start, ended, options);
            if plain.flaw.is_some() && options.escape.is_none() {
                // Spark writes a quote inside quotes as \".
                let dialect = Dialect {
                    escape: Some(b'\\'),
                    ..dialect
                };
                let escaped = Trial::new(dialect, head, start, ended, options);
                if escaped.flawed_lines < plain.flawed_lines {
                    return escaped;
                }
            }
            plain
        };
        let mut trials: Vec<_> = delimiters.into_iter().map(trial).collect();
        if !ended
            && head.len() < super::MAX_RECORD_BYTES
            && trials
                .iter()
                .all(|trial| trial.records.len() < 2 || trial.flaw.is_some())
            && trials.iter().any(|trial| trial.flaw.is_none())
        {
            return Ok(None);
        }
        let may_have_title =
            !is_hive && options.skip_rows.is_none() && options.header != Some(false);
        let preamble = |trial: &Trial| {
            if may_have_title {
                trial.preamble(declared)
            } else {
                0
            }
        };
        trials.sort_by_cached_key(|trial| Reverse(trial.score(preamble(trial))));
        if let [best, next, ..] = &trials[..]
            && let score = best.score(preamble(best))
            && score.has_columns
            && score.is_regular
            && score == next.score(preamble(next))
        {
            let one = best.dialect.delimiter.escape_debug();
            let other = next.dialect.delimiter.escape_debug();
            return Err(Flaw::at(
                start as u64,
                format!("the delimiter could be '{one}' or '{other}'"),
            )
            .hint(format!("say which, as in OPTIONS (delimiter '{other}')")));
        }
        let best = trials.swap_remove(0);
        let preamble = preamble(&best);
        best.into_layout(start, preamble, is_hive, options, declared)
            .map(Some)
    }
}

impl Record {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(|cell| cell.trim())
            .filter(|cell| !cell.is_empty())
    }

    fn may_be_either(&self) -> Flaw {
        Flaw::at(self.start as u64, "this line could be a header or a row")
            .hint("say which, with OPTIONS (header true) or OPTIONS (header false)")
    }

    fn count_names(&self, declared: &Fields) -> usize {
        let is_name = |name: &&str| position_of(declared, name).is_some();
        self.filled().filter(is_name).count()
    }

    fn names_columns_of(&self, declared: &Fields) -> bool {
        let known = self.count_names(declared);
        known > 0 && known * 2 >= self.cells.len().min(declared.len())
    }
}

impl Trial {
    fn new(dialect: Dialect, head: &[u8], mut at: usize, ended: bool, options: &Options) -> Self {
        let mut records = Vec::new();
        let mut cells = Vec::new();
        let mut follows_gap = false;
        let mut flaw = None;
        let mut flawed_lines = 0;
        let recovery = Recovery::of(options);
        loop {
            let length = match dialect.record(&head[at..], ended, &mut cells) {
                Ok(Some(length)) if records.len() < MAX_RECORDS => length,
                Ok(_) => break,
                Err(found) => {
                    flaw.get_or_insert(found.after(at as u64));
                    flawed_lines += 1;
                    if recovery != Recovery::Lines || flawed_lines == MAX_RECORDS {
                        break;
                    }
                    at = end_of_line(head, at);
                    continue;
                }
            };
            let text = &head[at..at + length];
            let value =
                |cell: &Cell| String::from_utf8_lossy(&text[cell.range.clone()]).into_owned();
            let values = match str::from_utf8(text) {
                Ok(text) => cells
                    .iter()
                    .map(|cell| dialect.value(text, cell).into_owned())
                    .collect(),
                Err(_) => cells.iter().map(value).collect(),
            };
            let all_quoted = cells.iter().all(|cell| cell.quoted);
            let record = Record {
                start: at,
                end: at + length,
                cells: values,
                all_quoted,
                follows_gap,
            };
            follows_gap = record.filled().next().is_none();
            if !follows_gap {
                records.push(record);
            }
            at += length;
        }

        let mut spelling = Spelling::new(options);
        if dialect.delimiter == ";" && options.decimal.is_none() && options.thousands.is_none() {
            // Three digits after a mark may be a group of thousands.
            let has_fraction = |mark: &str| {
                let numbers = records
                    .iter()
                    .flat_map(Record::filled)
                    .filter(|cell| cell.contains(mark));
                numbers.map(|cell| cell.replace(mark, ".")).any(|text| {
                    Number::parse(&text).is_some_and(|number| {
                        number.fraction.is_some_and(|digits| digits.len() != 3)
                    })
                })
            };
            spelling.point_is_doubtful = !has_fraction(".");
            spelling.decimal_comma = spelling.point_is_doubtful && has_fraction(",");
        }
        Self {
            dialect,
            records,
            flaw,
            flawed_lines,
            recovery,
            spelling,
        }
    }

    /// Returns the most common number of cells. Of equally common numbers, the greatest wins.
    fn width(&self) -> usize {
        self.most_common_width(|_| true).unwrap_or(0)
    }

    fn most_common_width(&self, is_possible: impl Fn(&usize) -> bool) -> Option<usize> {
        let widths = || self.records.iter().map(|record| record.cells.len());
        widths()
            .filter(is_possible)
            .max_by_key(|width| (widths().filter(|other| other == width).count(), *width))
    }

    /// Returns the number of cells that a row must have, where no header says so and the first row
    /// may be a bad record.
    fn width_of_good_rows(&self, is_hive: bool, declared: Option<&Fields>) -> usize {
        match declared.map(|declared| declared.len()) {
            Some(columns) if is_hive => {
                let is_possible = |width: &usize| (2..=columns).contains(width);
                self.most_common_width(is_possible).unwrap_or(columns)
            }
            Some(columns) => columns,
            None => self.width(),
        }
    }

    fn score(&self, preamble: usize) -> Score {
        let width = self.width();
        let table = &self.records[preamble..];
        if width <= 1 && table.first().is_none_or(|first| first.cells.len() <= 1) {
            return Score::default();
        }
        let regular = table
            .iter()
            .filter(|record| record.cells.len() == width)
            .count();
        Score {
            has_columns: true,
            is_regular: regular == table.len() && self.flaw.is_none() && width > 1,
            preamble: Reverse(preamble),
            // A delimiter that only a bad record has must not win by the rows that lack it.
            regular_rows: if width <= 1 && self.recovery != Recovery::Off {
                0
            } else {
                regular
            },
        }
    }

    /// Compares the cells of the record at a position with the cells below them.
    fn evidence(&self, at: usize) -> Evidence {
        let mut labels = false;
        let mut values = false;
        for (column, cell) in self.records[at].cells.iter().enumerate() {
            let own = Shape::of_cell(cell, &self.spelling);
            let mut below = Shape::default();
            let cells = self.records[at + 1..]
                .iter()
                .filter_map(|record| record.cells.get(column));
            for cell in cells {
                below.see_cell(cell, &self.spelling);
            }
            let is_value = own.is_typed() || Number::parse(cell.trim()).is_some();
            labels |= !own.is_blank() && !is_value && below.is_typed();
            values |= is_value;
        }
        Evidence { labels, values }
    }

    /// Counts the records above the header: a title, notes, or names for groups of columns.
    fn preamble(&self, declared: Option<&Fields>) -> usize {
        let width = self.width();
        let is_header = |at: &usize| {
            let header = &self.records[*at];
            let above = &self.records[..*at];
            let names = header.filled().count();
            let Evidence { labels, values } = self.evidence(*at);
            let is_note = |(position, record): (usize, &Record)| {
                let filled = record.filled().count();
                let is_padded = record.cells.len() == width;
                let is_apart = header.follows_gap || record.cells[0].starts_with('#');
                if !is_padded {
                    is_apart || (filled == 1 && (labels || width > 2))
                } else if is_apart {
                    filled * 2 <= names
                } else {
                    filled * 2 <= names && labels && !self.evidence(position).values
                }
            };
            let has_names = declared.map_or(names > 1 && !values, |declared| {
                header.names_columns_of(declared)
            });
            header.cells.len() == width && has_names && above.iter().enumerate().all(is_note)
        };
        (1..self.records.len().min(MAX_PREAMBLE + 1))
            .find(is_header)
            .unwrap_or(0)
    }

    /// Decides from its cells whether a record is the header. A guess gets a notice.
    fn is_header(&self, at: usize, notices: &mut Vec<String>) -> Result<bool, Flaw> {
        let record = &self.records[at];
        let Evidence { labels, values } = self.evidence(at);
        if labels && values {
            return Err(record.may_be_either());
        }
        if labels {
            return Ok(true);
        }
        notices.push(self.guess(record, !values));
        Ok(!values)
    }

    /// Decides from the declared columns whether a record is the header. A value may happen to be
    /// the name of a column, so a record that has only some of the names is a guess.
    fn is_header_of(
        &self,
        declared: &Fields,
        at: usize,
        notices: &mut Vec<String>,
    ) -> Result<bool, Flaw> {
        let record = &self.records[at];
        if !record.names_columns_of(declared) {
            return Ok(false);
        }
        let names = record.count_names(declared);
        let Evidence { labels, values } = self.evidence(at);
        if labels || names == record.cells.len() || names >= declared.len() {
            return Ok(true);
        }
        if values {
            return Err(record.may_be_either());
        }
        notices.push(self.guess(record, true));
        Ok(true)
    }

    fn guess(&self, record: &Record, is_header: bool) -> String {
        let taken = if is_header { "the header" } else { "a row" };
        let other = !is_header;
        let line = record.cells.join(&self.dialect.delimiter);
        let line: String = line.chars().take(60).collect();
        format!("'{line}' is taken for {taken}; otherwise give OPTIONS (header {other})")
    }

    fn into_layout(
        self,
        start: usize,
        preamble: usize,
        is_hive: bool,
        options: &Options,
        declared: Option<&Fields>,
    ) -> Result<Layout, Flaw> {
        let table = &self.records[preamble..];
        let mut notices = Vec::new();
        if table.is_empty()
            && self.recovery != Recovery::Lines
            && let Some(flaw) = &self.flaw
        {
            return Err(flaw.clone());
        }
        if preamble > 0
            && let Some(title) = self.records.first().and_then(|first| first.filled().next())
        {
            notices.push(format!(
                "the lines above the header are left out, from '{title}' on"
            ));
        }
        let has_header = match (table.first(), options.header, declared) {
            (None, ..) => false,
            (_, Some(told), _) => told,
            _ if is_hive => false,
            (Some(_), _, Some(declared)) => self.is_header_of(declared, preamble, &mut notices)?,
            (Some(_), _, None) => self.is_header(preamble, &mut notices)?,
        };
        let header = table.first().filter(|_| has_header);
        // The flawed line may be the real header, and in any case no task would come to it.
        if let Some((header, flaw)) = header.zip(self.flaw.as_ref())
            && flaw.position < header.end as u64
        {
            return Err(flaw.clone());
        }
        let width = match table.first() {
            _ if header.is_none() && self.recovery != Recovery::Off => {
                // Where short rows are padded, any row may have all columns.
                self.width_of_good_rows(is_hive && options.salvages_as.is_none(), declared)
            }
            Some(first) => first.cells.len(),
            None => declared.map_or(0, |declared| declared.len()),
        };
        let names = header.map(|header| {
            header
                .cells
                .iter()
                .map(|name| name.trim().to_owned())
                .collect::<Vec<_>>()
        });
        let mut seen = HashSet::new();
        let repeated = names
            .iter()
            .flatten()
            .position(|name| !name.is_empty() && !seen.insert(name.to_lowercase()));
        if let Some((header, cell)) = header.zip(repeated) {
            let cause = format!("the header names `{}` twice", header.cells[cell].trim());
            return Err(Flaw::at(header.start as u64, cause).in_cell(cell).hint(
                "if the line is a row, give OPTIONS (header false); \
                 to leave it out, OPTIONS (skipRows 1, header false)",
            ));
        }
        if let Some(header) =
            header.filter(|header| header.cells.iter().any(|name| name.contains('\u{fffd}')))
        {
            return Err(Flaw::not_utf8(header.start as u64));
        }
        let is_spaced = |record: &Record| {
            record
                .cells
                .iter()
                .skip(1)
                .all(|cell| cell.starts_with(' '))
        };
        Ok(Layout {
            start: header.map_or(start, |header| header.end) as u64,
            width,
            header: names,
            all_quoted: table.first().is_some_and(|first| first.cells.len() > 1)
                && table.iter().all(|record| record.all_quoted),
            spaced: header.is_some_and(|header| header.cells.len() > 1 && is_spaced(header)),
            null_value: options
                .null_value
                .clone()
                .or_else(|| is_hive.then(|| "\\N".into())),
            dialect: self.dialect,
            spelling: self.spelling,
            is_hive,
            notices,
        })
    }
}
