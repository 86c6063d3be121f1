//! The lines of an export to Hive text, as `LazySimpleSerDe` writes them.
//!
//! The SerDe writes a value as it is even if it holds a delimiter or a line break, which shifts
//! columns and makes up rows. Here such a value is escaped, or else is an error.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StringBuilder};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use redeal_common::{Error, Result};
use redeal_formats::cast::{OnFailure, cast};
use redeal_formats::{Type, Zone};

use super::flat::excerpt;
use super::options::Options;
use crate::collections::lists::{Lists, Nulls};
use crate::rows::check_batch_bytes;
use crate::{Call, Inputs, Scalar, Value};

/// The separators of a row's fields, and of each level of nesting below them.
const SEPARATORS: [char; 8] = [
    '\x01', '\x02', '\x03', '\x04', '\x05', '\x06', '\x07', '\x08',
];
/// The names of the options for the first separators. An earlier name wins over a later one.
const SEPARATOR_OPTIONS: [&[&str]; 3] = [
    &["delimiter", "field.delim", "serialization.format"],
    &["collection.delim", "colelction.delim"],
    &["mapkey.delim"],
];

pub(crate) fn hive_line(call: &Call) -> Result<Scalar> {
    let mut options = Options::at(call, 1)?;
    let row = call.arguments[0].data_type.clone();
    if levels(&row) > SEPARATORS.len() {
        let most = SEPARATORS.len() - 1;
        return Err(call.refusal(format!("Hive text holds {most} levels of nesting")));
    }
    let mut separators = SEPARATORS;
    for (separator, names) in separators.iter_mut().zip(SEPARATOR_OPTIONS) {
        *separator = character(&mut options, names)?.unwrap_or(*separator);
    }
    let escape = character(&mut options, &["escape", "escape.delim"])?;
    let mut in_use: Vec<_> = separators[..levels(&row)]
        .iter()
        .copied()
        .chain(escape)
        .collect();
    in_use.extend(['\n', '\r']);
    if (1..in_use.len()).any(|at| in_use[..at].contains(&in_use[at])) {
        return Err(
            call.refusal("the delimiters, the escape character and the line break must differ")
        );
    }
    let null_text = options.text("serialization.null.format");
    let null_text = options
        .text("nullValue")
        .or(null_text)
        .unwrap_or("\\N".into());
    if null_text.contains([separators[0], '\n', '\r']) {
        return Err(options.wrong("nullValue", "free of delimiters", &null_text));
    }
    // Line breaks are escaped whenever there is an escape character.
    options.flag("serialization.escape.crlf", true)?;
    if let Some(end) = options.text("line.delim").filter(|end| end != "\n") {
        return Err(options.wrong("line.delim", "a line feed", &end));
    }
    options.finish()?;
    let parameters = options.parameters(vec![row.clone()]);
    let writer = Writer {
        row,
        separators,
        escape,
        null_text,
        zone: call.zone()?,
    };
    Ok(Scalar::new(parameters, Type::String, move |inputs| {
        writer.write_rows(inputs)
    }))
}

/// Counts the separators that the values of a type need.
fn levels(data_type: &Type) -> usize {
    match data_type {
        Type::Array(item) => 1 + levels(item),
        Type::Map(key, value) => 2 + levels(key).max(levels(value)),
        Type::Struct(fields) => {
            let inner = fields.iter().map(|field| levels(&field.data_type));
            1 + inner.max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// Reads an option as Hive does: as the number of a byte if it is one, and otherwise as its first
/// character.
fn character(options: &mut Options, names: &[&str]) -> Result<Option<char>> {
    let given: Vec<_> = names.iter().filter_map(|name| options.text(name)).collect();
    let Some(text) = given.first() else {
        return Ok(None);
    };
    let byte = text
        .parse::<i8>()
        .ok()
        .map(i8::cast_unsigned)
        .or(text.bytes().next());
    match byte.filter(u8::is_ascii) {
        Some(byte) => Ok(Some(byte.into())),
        None => Err(options.wrong(names[0], "an ASCII character", text)),
    }
}

/// A column whose flat values have been turned into text.
struct Prepared {
    nulls: Nulls,
    parts: Parts,
}

enum Parts {
    None(StringArray),
    Items(Lists, Box<Prepared>),
    Entries(Lists, Box<[Prepared; 2]>),
    Fields(Vec<Prepared>),
}

struct Writer {
    row: Type,
    separators: [char; 8],
    escape: Option<char>,
    null_text: String,
    zone: Zone,
}

impl Writer {
    fn write_rows(&self, inputs: &Inputs) -> Result<ArrayRef> {
        let rows = self.prepare(&inputs.array(0)?, &self.row)?;
        let mut lines = StringBuilder::with_capacity(inputs.rows, 0);
        let mut line = String::new();
        for row in 0..inputs.rows {
            line.clear();
            self.write(&rows, row, 0, &mut line)?;
            check_batch_bytes(lines.values_slice().len() + line.len())?;
            lines.append_value(&line);
        }
        Ok(Arc::new(lines.finish()))
    }

    fn prepare(&self, values: &ArrayRef, data_type: &Type) -> Result<Prepared> {
        let lists = || Lists::of(&Value::column(Arc::clone(values)));
        let parts = match data_type {
            Type::Array(item) => {
                let arrays = lists();
                let items = self.prepare(&arrays.items, item)?;
                Parts::Items(arrays, Box::new(items))
            }
            Type::Map(key, value) => {
                let maps = lists();
                let sides = [
                    self.prepare(maps.keys(), key)?,
                    self.prepare(maps.values(), value)?,
                ];
                Parts::Entries(maps, Box::new(sides))
            }
            Type::Struct(fields) => {
                let mut prepared = Vec::new();
                for (column, field) in values.as_struct().columns().iter().zip(fields.iter()) {
                    prepared.push(self.prepare(column, &field.data_type)?);
                }
                Parts::Fields(prepared)
            }
            Type::Binary => {
                let binary = values.as_binary::<i32>();
                check_batch_bytes(
                    binary
                        .iter()
                        .flatten()
                        .map(|bytes| bytes.len() * 4 / 3 + 4)
                        .sum(),
                )?;
                let encode = |bytes: Option<&[u8]>| Some(BASE64_STANDARD.encode(bytes?));
                Parts::None(binary.iter().map(encode).collect())
            }
            _ => {
                let texts = cast(
                    values,
                    data_type,
                    &Type::String,
                    &self.zone,
                    OnFailure::Error,
                )?;
                Parts::None(texts.as_string().clone())
            }
        };
        Ok(Prepared {
            nulls: Nulls::of(values),
            parts,
        })
    }

    /// Appends a value that lies between the separators of so many levels.
    fn write(
        &self,
        column: &Prepared,
        index: usize,
        level: usize,
        line: &mut String,
    ) -> Result<()> {
        let separate = |place: usize, line: &mut String| {
            if place > 0 {
                line.push(self.separators[level]);
            }
        };
        match &column.parts {
            _ if column.nulls.at(index) => line.push_str(&self.null_text),
            Parts::None(texts) => self.write_text(texts.value(index), level, line)?,
            Parts::Items(arrays, items) => {
                for (place, item) in arrays.range(index).unwrap_or_default().enumerate() {
                    separate(place, line);
                    self.write(items, item, level + 1, line)?;
                }
            }
            Parts::Entries(maps, sides) => {
                for (place, entry) in maps.range(index).unwrap_or_default().enumerate() {
                    separate(place, line);
                    self.write(&sides[0], entry, level + 2, line)?;
                    line.push(self.separators[level + 1]);
                    self.write(&sides[1], entry, level + 2, line)?;
                }
            }
            Parts::Fields(fields) => {
                for (place, field) in fields.iter().enumerate() {
                    separate(place, line);
                    self.write(field, index, level + 1, line)?;
                }
            }
        }
        Ok(())
    }

    fn write_text(&self, text: &str, level: usize, line: &mut String) -> Result<()> {
        let Some(escape) = self.escape else {
            self.check_is_plain(text, level)?;
            line.push_str(text);
            return Ok(());
        };
        for character in text.chars() {
            match character {
                '\n' => line.extend([escape, 'n']),
                '\r' => line.extend([escape, 'r']),
                _ if character == escape || self.separators.contains(&character) => {
                    line.extend([escape, character]);
                }
                _ => line.push(character),
            }
        }
        Ok(())
    }

    fn check_is_plain(&self, text: &str, level: usize) -> Result<()> {
        // Scripts put whole lines together in a query of one column, so that may hold delimiters.
        let is_whole_line =
            level == 1 && matches!(&self.row, Type::Struct(fields) if fields.len() == 1);
        let separators = if is_whole_line {
            &[]
        } else {
            &self.separators[..level]
        };
        let what = if text.contains(['\n', '\r']) {
            "a line break, which would cut its row in two"
        } else if text.contains(separators) {
            "a delimiter, which would cut the value in two"
        } else {
            return Ok(());
        };
        let value = excerpt(&text.escape_debug().to_string());
        Err(Error::data(format!("{value} holds {what}"))
            .with_hint("add ESCAPED BY '\\\\' after FIELDS TERMINATED BY, or export USING csv"))
    }
}
