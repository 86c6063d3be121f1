//! The rows of a file as Hive's `OpenCSVSerde` reads them.
//!
//! Nothing is detected. Each line is a row, an empty field is the empty string, and the fields that
//! a line lacks are NULL. The SerDe makes up values for a line with a stray or unclosed quote, and
//! such a line is an error here.

use arrow::datatypes::Fields;
use memchr::{memchr, memchr2};

use super::builder::Members;
use super::set_aside::{self, Outputs, Recovery};
use super::stream::Text;
use super::values::Spelling;
use super::{BOM, Flaw, Records, Sample};
use crate::columns::position_of;
use crate::file::Options;

const STRAY_QUOTE: &str = "a quote stands inside a field, where OpenCSVSerde garbles the value";

pub(super) struct OpenCsv {
    dialect: Dialect,
    start: u64,
    null_value: Option<String>,
    spelling: Spelling,
    declared: Fields,
    /// For each declared column, its position among those that are read.
    targets: Vec<Option<usize>>,
    recovery: Recovery,
}

struct Dialect {
    delimiter: String,
    quote: Option<char>,
    escape: Option<char>,
}

impl OpenCsv {
    /// Says whether the options name the SerDe, and ask for nothing that only a CSV reader does.
    pub fn is_chosen_by(options: &Options) -> bool {
        options.is_open_csv
            && options.header != Some(true)
            && options.comment.is_none()
            && !options.multi_line
    }

    /// Finds the first row. `None` asks for a longer `head`, unless the file has `ended`.
    pub fn new(
        head: &[u8],
        ended: bool,
        options: &Options,
        declared: &Fields,
    ) -> Result<Option<Self>, Flaw> {
        let mut start = if head.starts_with(BOM) { BOM.len() } else { 0 };
        if !ended && head.len() < BOM.len() {
            return Ok(None);
        }
        for _ in 0..options.skip_rows.unwrap_or(0) {
            match line(&head[start..], ended) {
                Some(line) => start += line.with_break,
                None if ended => break,
                None => return Ok(None),
            }
        }
        Ok(Some(Self {
            dialect: Dialect::new(options)?,
            start: start as u64,
            null_value: options.null_value.clone(),
            spelling: Spelling::new(options),
            declared: declared.clone(),
            targets: Vec::new(),
            recovery: Recovery::of(options),
        }))
    }

    /// Adds the values of the line at a position to those selected columns that are given.
    fn fill(&self, columns: &mut Members, values: &[String], position: u64) -> Result<(), Flaw> {
        for (at, target) in self.targets.iter().enumerate() {
            let Some(builder) = target.and_then(|target| columns.builders.get_mut(target)) else {
                continue;
            };
            match values.get(at) {
                Some(value) if Some(value) != self.null_value.as_ref() => {
                    let name = self.declared[at].name();
                    let misfit = |cause| Flaw::at(position, format!("`{name}`: {cause}"));
                    let added = builder.text(value, &self.spelling, false);
                    added.map_err(|cause| misfit(cause).in_cell(at))?;
                }
                _ => builder.null(),
            }
        }
        Ok(())
    }
}

impl Records for OpenCsv {
    fn start(&self) -> u64 {
        self.start
    }

    fn sample(&mut self, text: &mut Text, _: u64) -> Result<Sample, Flaw> {
        let cause = "the columns of an OpenCSVSerde table must be declared";
        Err(Flaw::at(text.position(), cause))
    }

    fn recovery(&self) -> Recovery {
        self.recovery
    }

    fn bad_length(&mut self, text: &mut Text) -> Result<Option<usize>, Flaw> {
        set_aside::after_line(text, 0).map(Some)
    }

    fn boundary(&self, window: &[u8], _: bool) -> Option<usize> {
        let start = memchr(b'\n', window)? + 1;
        (start < window.len()).then_some(start)
    }

    fn select(&mut self, wanted: &Fields, _: &Fields) {
        let declared = self.declared.iter();
        self.targets = declared
            .map(|column| position_of(wanted, column.name()))
            .collect();
    }

    fn read(&mut self, text: &mut Text, outputs: &mut Outputs) -> Result<bool, Flaw> {
        let Line { length, with_break } = loop {
            match line(text.window(), text.ended) {
                Some(line) => break line,
                None if text.ended => return Ok(false),
                None => text.extend()?,
            }
        };
        let position = text.position();
        let record = str::from_utf8(&text.window()[..length])
            .map_err(|error| Flaw::not_utf8(position + error.valid_up_to() as u64))?;
        let values = self.dialect.values(record);
        let values = values.map_err(|flaw| flaw.after(position))?;
        let width = self.declared.len();
        if values.len() > width {
            let fields = values.len();
            let cause = format!("the row has {fields} fields, but the table has {width} columns");
            return Err(Flaw::at(position, cause).in_cell(width));
        }
        for columns in outputs.in_turn() {
            self.fill(columns, &values, position)?;
        }
        text.consume(with_break);
        Ok(true)
    }
}

impl Dialect {
    fn new(options: &Options) -> Result<Self, Flaw> {
        let delimiter = options.delimiter.clone().unwrap_or(",".into());
        let quote = options.quote.unwrap_or(Some(b'"')).map(char::from);
        // The SerDe takes `"` to mean its usual escape character.
        let escape = match options.escape {
            None | Some(Some(b'"')) => Some('\\'),
            Some(given) => given.map(char::from),
        };
        let first = delimiter.chars().next();
        if first == quote || first == escape || (quote.is_some() && quote == escape) {
            let cause = "separatorChar, quoteChar and escapeChar must differ";
            return Err(Flaw::at(0, cause));
        }
        Ok(Self {
            delimiter,
            quote,
            escape,
        })
    }

    /// Returns the values in a line. An empty line has none.
    fn values(&self, line: &str) -> Result<Vec<String>, Flaw> {
        let mut values = Vec::new();
        let mut rest = Some(line).filter(|line| !line.is_empty());
        while let Some(field) = rest {
            let offset = line.len() - field.len();
            let flaw = |cause| Flaw::at(offset as u64, cause).in_cell(values.len());
            let column = |text: &str| line[..line.len() - text.len()].chars().count();
            let (value, after) = match self.after_opening_quote(field, column) {
                Some(inside) => self.quoted_value(inside).map_err(flaw)?,
                None => self.plain_value(field).map_err(flaw)?,
            };
            rest = after.strip_prefix(&self.delimiter);
            if rest.is_none() && !after.is_empty() {
                return Err(flaw(STRAY_QUOTE));
            }
            values.push(value);
        }
        Ok(values)
    }

    /// Returns the text after the quote that opens a field, if one does. `column` counts the
    /// characters of the line before some rest of it.
    fn after_opening_quote<'a>(
        &self,
        field: &'a str,
        column: impl Fn(&str) -> usize,
    ) -> Option<&'a str> {
        let quote = self.quote?;
        if let Some(inside) = field.strip_prefix(quote) {
            return Some(inside);
        }
        // The SerDe drops spaces before a quote, but not among the first three characters of a
        // line, nor if a quote or a delimiter comes next.
        let unpadded = field.trim_start_matches(' ');
        let inside = unpadded.strip_prefix(quote)?;
        let drops_spaces = !self.delimiter.starts_with(' ')
            && column(unpadded) > 2
            && !inside.starts_with(quote)
            && !inside.starts_with(&self.delimiter);
        drops_spaces.then_some(inside)
    }

    /// Reads a value up to its closing quote, and returns it with the text after that quote.
    fn quoted_value<'a>(&self, inside: &'a str) -> Result<(String, &'a str), &'static str> {
        let mut value = String::new();
        let mut chars = inside.chars();
        while let Some(c) = chars.next() {
            let next = chars.clone().next();
            let is_quote = Some(c) == self.quote;
            let is_escape = Some(c) == self.escape;
            if (is_quote && next == Some(c)) || (is_escape && self.is_escapable(next)) {
                value.extend(chars.next());
            } else if is_quote {
                return Ok((value, chars.as_str()));
            } else if !is_escape {
                value.push(c);
            }
        }
        Err("a quote is not closed in its line, and OpenCSVSerde reads each line by itself")
    }

    /// Reads a value without quotes, and returns it with the text from its delimiter on.
    fn plain_value<'a>(&self, field: &'a str) -> Result<(String, &'a str), &'static str> {
        let (raw, after) = field.split_at(field.find(&self.delimiter).unwrap_or(field.len()));
        let mut value = String::with_capacity(raw.len());
        let mut chars = raw.chars().peekable();
        while let Some(c) = chars.next() {
            if Some(c) == self.quote {
                return Err(STRAY_QUOTE);
            } else if Some(c) != self.escape {
                value.push(c);
            } else if !value.is_empty() {
                // An escape character is always dropped, and escapes nothing at a field's start.
                value.extend(chars.next_if(|next| self.is_escapable(Some(*next))));
            }
        }
        Ok((value, after))
    }

    fn is_escapable(&self, next: Option<char>) -> bool {
        next.is_some() && (next == self.quote || next == self.escape)
    }
}

/// The lengths of a line in bytes.
struct Line {
    length: usize,
    with_break: usize,
}

/// Measures the line at the start of `text`. `None` asks for more text, unless it has `ended`.
fn line(text: &[u8], ended: bool) -> Option<Line> {
    let length = memchr2(b'\n', b'\r', text).unwrap_or(text.len());
    let with_break = match text[length..] {
        [b'\r', b'\n', ..] => length + 2,
        [] | [b'\r'] => (ended && !text.is_empty()).then_some(text.len())?,
        _ => length + 1,
    };
    Some(Line { length, with_break })
}
