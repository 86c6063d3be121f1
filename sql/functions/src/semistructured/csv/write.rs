//! `to_csv`, and the lines of an export to CSV.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use itertools::Itertools;
use redeal_common::Result;
use redeal_formats::{StructField, Type, Zone};

use super::dialect::Dialect;
use crate::collections::lists::Lists;
use crate::rows::{Parameter, Text, check_batch_bytes};
use crate::semistructured::flat::texts;
use crate::semistructured::options::Options;
use crate::semistructured::times::TimeFormats;
use crate::{Call, Inputs, Scalar, Value};

pub(crate) fn to_csv(call: &Call) -> Result<Scalar> {
    let mut options = Options::at(call, 1)?;
    Writer::new(&mut options)?.into_function(&options)
}

/// Does as [`to_csv`] does, with the further options of a file.
pub(crate) fn csv_line(call: &Call) -> Result<Scalar> {
    let mut options = Options::at(call, 1)?;
    let mut writer = Writer::new(&mut options)?;
    writer.dialect = writer.dialect.for_file(&mut options)?;
    if !writer.dialect.is_empty_in_quotes(&writer.empty_text) {
        let mut field = String::new();
        writer.write_text(writer.dialect.trim_start(&writer.empty_text), 1, &mut field);
        writer.empty_text = field;
    }
    writer.into_function(&options)
}

struct Writer {
    fields: Vec<StructField>,
    dialect: Dialect,
    quotes_all: bool,
    /// What is written for the empty string.
    empty_text: String,
    times: TimeFormats,
    zone: Zone,
}

impl Writer {
    fn new(options: &mut Options) -> Result<Self> {
        let call = options.call;
        let Type::Struct(fields) = &call.arguments[0].data_type else {
            return Err(call.mismatch());
        };
        Ok(Self {
            fields: fields.to_vec(),
            dialect: Dialect::read(options, true)?,
            quotes_all: options.flag("quoteAll", false)?,
            empty_text: options
                .text("emptyValue")
                .unwrap_or_else(|| "\"\"".to_owned()),
            times: TimeFormats::for_writing(options)?,
            zone: call.zone()?,
        })
    }

    fn into_function(self, options: &Options) -> Result<Scalar> {
        options.finish()?;
        let row = options.call.arguments[0].data_type.clone();
        Ok(Scalar::new(
            options.parameters(vec![row]),
            Type::String,
            move |inputs| self.write_rows(inputs),
        ))
    }

    fn write_rows(&self, inputs: &Inputs) -> Result<ArrayRef> {
        let rows = inputs.array(0)?;
        let columns = self.field_texts(&rows, &self.fields)?;
        let mut lines = StringBuilder::with_capacity(inputs.rows, 0);
        let mut line = String::new();
        for row in 0..inputs.rows {
            line.clear();
            for (place, column) in columns.iter().enumerate() {
                if place > 0 {
                    self.dialect.write_separator(&mut line);
                }
                self.write_field(Text::get(column, row), place, &mut line);
            }
            check_batch_bytes(lines.values_slice().len() + line.len())?;
            // Spark gives NULL for a line with nothing in it.
            lines.append_option((rows.is_valid(row) && !line.is_empty()).then_some(&line));
        }
        Ok(Arc::new(lines.finish()))
    }

    fn field_texts(&self, structs: &ArrayRef, fields: &[StructField]) -> Result<Vec<StringArray>> {
        let columns = structs.as_struct().columns().iter().zip(fields);
        columns
            .map(|(values, field)| self.texts(values, &field.data_type))
            .collect()
    }

    /// The text of each value, before any quoting.
    fn texts(&self, values: &ArrayRef, data_type: &Type) -> Result<StringArray> {
        let lists = || Lists::of(&Value::column(Arc::clone(values)));
        match data_type {
            Type::Binary => bracketed(values, ['[', ']'], |index, out| {
                let bytes = values.as_binary::<i32>().value(index);
                out.push_str(&bytes.iter().map(|byte| format!("{byte:02X}")).join(" "));
            }),
            Type::Array(item) => {
                let lists = lists();
                let items = self.texts(&lists.items, item)?;
                bracketed(values, ['[', ']'], |index, out| {
                    self.write_parts(
                        lists
                            .range(index)
                            .unwrap_or_default()
                            .map(|item| Text::get(&items, item)),
                        out,
                    );
                })
            }
            Type::Struct(fields) => {
                let columns = self.field_texts(values, fields)?;
                bracketed(values, ['{', '}'], |index, out| {
                    self.write_parts(columns.iter().map(|column| Text::get(column, index)), out);
                })
            }
            Type::Map(key, value) => {
                let maps = lists();
                let keys = self.texts(maps.keys(), key)?;
                let map_values = self.texts(maps.values(), value)?;
                bracketed(values, ['{', '}'], |index, out| {
                    for (place, entry) in maps.range(index).unwrap_or_default().enumerate() {
                        out.extend([if place > 0 { ", " } else { "" }, keys.value(entry), " ->"]);
                        self.write_part(Text::get(&map_values, entry), " ", out);
                    }
                })
            }
            _ => texts(values, data_type, &self.times, &self.zone),
        }
    }

    fn write_parts<'a>(&self, parts: impl Iterator<Item = Option<&'a str>>, out: &mut String) {
        for (place, part) in parts.enumerate() {
            if place > 0 {
                out.push(',');
            }
            self.write_part(part, if place > 0 { " " } else { "" }, out);
        }
    }

    /// Appends a part of a nested value after the gap. A NULL is nothing at all, or else its text
    /// after a space.
    fn write_part(&self, part: Option<&str>, gap: &str, out: &mut String) {
        match part {
            Some(text) => out.extend([gap, text]),
            None if self.dialect.null_text.is_empty() => {}
            None => out.extend([" ", &self.dialect.null_text]),
        }
    }

    fn write_field(&self, field: Option<&str>, place: usize, line: &mut String) {
        let untrimmed = match field.map(|field| self.dialect.trim_start(field)) {
            Some(text) if self.dialect.trim_end(text).is_empty() => {
                return line.push_str(&self.empty_text);
            }
            Some(text) => text,
            None => &self.dialect.null_text,
        };
        self.write_text(untrimmed, place, line);
    }

    /// Appends a text whose end has yet to be trimmed, in quotes if it needs them.
    fn write_text(&self, untrimmed: &str, place: usize, line: &mut String) {
        let text = self.dialect.trim_end(untrimmed);
        let looks_like_a_comment = place == 0 && text.starts_with('#');
        if self.quotes_all || looks_like_a_comment || self.dialect.needs_quotes(untrimmed) {
            self.dialect.write_quoted(text, line);
        } else {
            line.push_str(text);
        }
    }
}

/// A text for each value that is not NULL: what `write` appends for its index, in brackets.
fn bracketed(
    values: &ArrayRef,
    [open, close]: [char; 2],
    write: impl Fn(usize, &mut String),
) -> Result<StringArray> {
    let mut texts = StringBuilder::with_capacity(values.len(), 0);
    let mut text = String::new();
    for index in 0..values.len() {
        text.clear();
        text.push(open);
        write(index, &mut text);
        text.push(close);
        check_batch_bytes(texts.values_slice().len() + text.len())?;
        texts.append_option(values.is_valid(index).then_some(&text));
    }
    Ok(texts.finish())
}
