//! Results on stdout, and messages on stderr.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::FormatOptions;
use comfy_table::{CellAlignment, ContentArrangement, Table};
use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::with_names;

use crate::args::Format;
use crate::timestamps::{Style, formatter, instant_cells};

/// A table's columns are as wide as their longest value, so its rows are held back, this many at a
/// time.
const TABLE_ROWS: usize = 10_000;
const MIN_COLUMN_WIDTH: usize = 12;
/// A table's widths are 16-bit numbers. It would wrap a longer line itself, but would measure the
/// line again for each word.
const MAX_LINE_CHARS: usize = 65_000;

pub(crate) fn note(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Prints a job's notice, under that word unless it calls itself a warning.
pub(crate) fn notice(text: impl std::fmt::Display) {
    let text = text.to_string();
    if text.starts_with("warning: ") {
        note(text);
    } else {
        note(format_args!("notice: {text}"));
    }
}

pub(crate) fn print_error(error: &Error) {
    note(format_args!("error: {error}"));
    if let Some(hint) = &error.hint {
        note(format_args!("hint: {hint}"));
    }
}

/// Writes to stdout. It is no error that the reader has gone, as `head` does.
pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write", &error)),
        _ => Ok(()),
    }
}

/// Prints one result as its batches come.
pub(crate) struct Printer {
    format: Format,
    /// The first batch gives the columns. Later batches are matched to them by position.
    columns: Option<SchemaRef>,
    held: Vec<RecordBatch>,
    rows: usize,
    /// The reader of stdout has gone, as `head` does.
    pub abandoned: bool,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            columns: None,
            held: Vec::new(),
            rows: 0,
            abandoned: false,
        }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let first = self.columns.is_none();
        let batch = with_names(batch, self.columns.get_or_insert_with(|| batch.schema()))?;
        let text = match self.format {
            Format::Table => {
                self.held.push(batch.clone());
                if self.held.iter().map(RecordBatch::num_rows).sum::<usize>() >= TABLE_ROWS {
                    self.table()
                } else {
                    Ok(Vec::new())
                }
            }
            Format::Csv => csv(&batch, first),
            Format::Json => json(
                &batch,
                |row| if self.rows + row == 0 { "[\n" } else { ",\n" },
                "",
            ),
            Format::Jsonl => json(&batch, |_| "", "\n"),
        };
        self.rows += batch.num_rows();
        self.write(&text.map_err(unprintable)?)
    }

    pub fn finish(&mut self) -> Result<()> {
        match self.format {
            Format::Table if !self.held.is_empty() => self
                .table()
                .map_err(unprintable)
                .and_then(|text| self.write(&text)),
            Format::Json if self.columns.is_some() => {
                self.write(if self.rows == 0 { b"[]\n" } else { b"\n]\n" })
            }
            _ => Ok(()),
        }
    }

    fn table(&mut self) -> Result<Vec<u8>, ArrowError> {
        Ok(format!("{}\n", table(&std::mem::take(&mut self.held))?).into_bytes())
    }

    fn write(&mut self, text: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        let Err(error) = stdout.write_all(text).and_then(|()| stdout.flush()) else {
            return Ok(());
        };
        self.abandoned = error.kind() == io::ErrorKind::BrokenPipe;
        Err(Error::new(
            ErrorKind::Data,
            format!("cannot write the result: {error}"),
        ))
    }
}

fn unprintable(error: ArrowError) -> Error {
    Error::data(format!("cannot print the result: {error}"))
}

fn display() -> FormatOptions<'static> {
    FormatOptions::new()
        .with_display_error(false)
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
}

/// Numbers stand to the right. On a terminal, long cells wrap and no value can give it orders.
fn table(batches: &[RecordBatch]) -> Result<String, ArrowError> {
    let mut table = Table::new();
    let terminal = console::Term::stdout().size_checked();
    let shown = |text: String| {
        let escape = |c: char| {
            if c.is_control() && c != '\n' {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        };
        wrap_long_lines(if terminal.is_some() {
            text.chars().map(escape).collect()
        } else {
            text
        })
    };
    let fields = batches
        .first()
        .map(|batch| batch.schema().fields().clone())
        .unwrap_or_default();
    table
        .load_preset("||--+-++|    ++++++")
        .set_header(fields.iter().map(|field| shown(field.name().clone())));
    for batch in batches {
        let options = display().with_null("NULL");
        let columns = batch
            .columns()
            .iter()
            .map(|column| formatter(column.as_ref(), &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let cells = columns
                .iter()
                .map(|column| column.value(row).try_to_string().map(shown));
            table.add_row(cells.collect::<Result<Vec<_>, _>>()?);
        }
    }
    for (column, _) in table
        .column_iter_mut()
        .zip(&fields)
        .filter(|(_, field)| field.data_type().is_numeric())
    {
        column.set_cell_alignment(CellAlignment::Right);
    }
    // Narrower columns would be no more readable than lines that are too long.
    if let Some((_, width)) =
        terminal.filter(|(_, width)| usize::from(*width) >= fields.len() * MIN_COLUMN_WIDTH)
    {
        table
            .set_width(width)
            .set_content_arrangement(ContentArrangement::Dynamic);
    }
    Ok(table.to_string())
}

/// Breaks each line that is too long for a table, after a space if there is one.
fn wrap_long_lines(text: String) -> String {
    if text.len() <= MAX_LINE_CHARS {
        return text;
    }
    let mut lines = Vec::new();
    for mut line in text.split('\n') {
        while let Some((limit, _)) = line.char_indices().nth(MAX_LINE_CHARS) {
            let end = line[..limit].rfind(' ').map_or(limit, |space| space + 1);
            lines.push(&line[..end]);
            line = &line[end..];
        }
        lines.push(line);
    }
    lines.join("\n")
}

/// NULL is an empty field and the empty string is `""`, which Arrow's own writer cannot tell apart.
/// Nested values are JSON.
fn csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>, ArrowError> {
    let quoted = |text: String| {
        if text.is_empty() || text.contains(['"', ',', '\n', '\r']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    };
    let mut lines = vec![Vec::new(); batch.num_rows()];
    for (column, field) in batch.columns().iter().zip(batch.schema_ref().fields()) {
        let cells = if field.data_type().is_nested() {
            json_cells(field, column)?
        } else {
            text_cells(column)?
        };
        let nulls = column.logical_nulls();
        for (row, (line, cell)) in lines.iter_mut().zip(cells).enumerate() {
            line.push(if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                String::new()
            } else {
                quoted(cell)
            });
        }
    }
    let names = header.then(|| {
        batch
            .schema_ref()
            .fields()
            .iter()
            .map(|field| quoted(field.name().clone()))
            .collect()
    });
    Ok(names
        .into_iter()
        .chain(lines)
        .flat_map(|line: Vec<String>| (line.join(",") + "\n").into_bytes())
        .collect())
}

fn text_cells(column: &dyn Array) -> Result<Vec<String>, ArrowError> {
    let formatter = formatter(column, &display())?;
    (0..column.len())
        .map(|row| formatter.value(row).try_to_string())
        .collect()
}

fn json_cells(field: &FieldRef, column: &dyn Array) -> Result<Vec<String>, ArrowError> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(WholeValues));
    let mut encoder = make_encoder(field, column, &options)?;
    let cell = |row| {
        let mut text = Vec::new();
        if encoder.is_null(row) {
            text.extend(b"null")
        } else {
            encoder.encode(row, &mut text)
        };
        String::from_utf8_lossy(&text).into_owned()
    };
    Ok((0..column.len()).map(cell).collect())
}

/// Writes one object for each row, with `before(row)` and `after` around it.
fn json(
    batch: &RecordBatch,
    before: impl Fn(usize) -> &'static str,
    after: &str,
) -> Result<Vec<u8>, ArrowError> {
    let rows = arrow::array::StructArray::from(batch.clone());
    let objects = json_cells(
        &Arc::new(Field::new("", rows.data_type().clone(), false)),
        &rows,
    )?;
    Ok(objects
        .iter()
        .enumerate()
        .flat_map(|(row, object)| [before(row), object, after].concat().into_bytes())
        .collect())
}

/// Prints what Arrow's JSON writer would lose or refuse: NaN and the infinities as strings, and
/// maps whose keys are not strings.
#[derive(Debug)]
struct WholeValues;

struct Cells(Vec<String>);

impl Encoder for Cells {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend(self.0[row].as_bytes());
    }
}

impl EncoderFactory for WholeValues {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let any = |array: &dyn Array| {
            json_cells(
                &Arc::new(Field::new("", array.data_type().clone(), true)),
                array,
            )
        };
        let cells = match array.data_type() {
            data_type if data_type.is_floating() => {
                let doubles = arrow::compute::cast(array, &DataType::Float64)?;
                let cell = |(text, value): (String, &f64)| {
                    if value.is_finite() {
                        text
                    } else {
                        format!("\"{}\"", text.replace("inf", "Infinity"))
                    }
                };
                text_cells(array)?
                    .into_iter()
                    .zip(doubles.as_primitive::<Float64Type>().values())
                    .map(cell)
                    .collect()
            }
            DataType::Timestamp(..)
                if let Some(times) = instant_cells(array, Style::WithOffset)? =>
            {
                times
                    .into_iter()
                    .map(|time| format!("\"{time}\""))
                    .collect()
            }
            // Arrow would print its error in the place of a value that is out of its range.
            DataType::Date32 | DataType::Timestamp(..) => {
                text_cells(array)?;
                return Ok(None);
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let keys = any(&StringArray::from(text_cells(map.keys())?))?;
                let values = any(map.values())?;
                let entry = |at: i32| format!("{}:{}", keys[at as usize], values[at as usize]);
                let object = |ends: &[i32]| {
                    format!(
                        "{{{}}}",
                        (ends[0]..ends[1]).map(entry).collect::<Vec<_>>().join(",")
                    )
                };
                map.offsets().windows(2).map(object).collect()
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(
            Box::new(Cells(cells)),
            array.nulls().cloned(),
        )))
    }
}
