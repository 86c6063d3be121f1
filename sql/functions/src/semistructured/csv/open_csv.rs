//! The lines of an export with Hive's `OpenCSVSerde`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringBuilder};
use redeal_common::{Error, Result};
use redeal_formats::Type;

use crate::rows::{Parameter, Text, check_batch_bytes};
use crate::semistructured::flat::excerpt;
use crate::semistructured::options::Options;
use crate::{Call, Inputs, Scalar};

pub(crate) fn open_csv_line(call: &Call) -> Result<Scalar> {
    let mut options = Options::at(call, 1)?;
    let row @ Type::Struct(fields) = &call.arguments[0].data_type else {
        return Err(call.mismatch());
    };
    let mut character = |name, default| {
        let given = options.character(name, default)?;
        given.ok_or_else(|| options.wrong(name, "one character", ""))
    };
    let writer = Writer {
        separator: character("separatorChar", ',')?,
        quote: character("quoteChar", '"')?,
        escape: character("escapeChar", '"')?,
    };
    options.finish()?;
    let strings = Type::structure(fields.iter().map(|field| (&field.name, Type::String)));
    if *row != strings {
        return Err(call.mismatch());
    }
    Ok(Scalar::new(
        options.parameters(vec![strings]),
        Type::String,
        move |inputs| writer.write_rows(inputs),
    ))
}

struct Writer {
    separator: char,
    quote: char,
    escape: char,
}

impl Writer {
    fn write_rows(&self, inputs: &Inputs) -> Result<ArrayRef> {
        let rows = inputs.array(0)?;
        let mut lines = StringBuilder::with_capacity(inputs.rows, 0);
        let mut line = String::new();
        for row in 0..inputs.rows {
            line.clear();
            for (place, column) in rows.as_struct().columns().iter().enumerate() {
                if place > 0 {
                    line.push(self.separator);
                }
                if let Some(text) = Text::get(column.as_string(), row) {
                    self.write_field(text, &mut line)?;
                }
            }
            check_batch_bytes(lines.values_slice().len() + line.len())?;
            lines.append_value(&line);
        }
        Ok(Arc::new(lines.finish()))
    }

    fn write_field(&self, text: &str, line: &mut String) -> Result<()> {
        if text.contains(['\n', '\r']) {
            let value = excerpt(&text.escape_debug().to_string());
            return Err(Error::data(format!(
                "{value} holds a line break, at which OpenCSVSerde would cut its row in two"
            ))
            .with_hint("export USING csv, or replace the line breaks in the query"));
        }
        line.push(self.quote);
        for character in text.chars() {
            if character == self.quote || character == self.escape {
                line.push(self.escape);
            }
            line.push(character);
        }
        line.push(self.quote);
        Ok(())
    }
}
