//! Encodes lines as one text file.

use std::io::Write;

use arrow::array::AsArray;
use redeal_common::{Error, Result};
use redeal_formats::{Charset, Compressor, TextCodec};
use redeal_proto::TextFiles;
use redeal_shuffle::packed::Packed;
use redeal_storage::Staging;

/// Writes batches whose one column holds the lines of a file. A NULL is an empty line.
pub(super) struct LineEncoder<W: Write> {
    file: Compressor<W>,
    charset: Charset,
    line_separator: String,
    staging: Staging,
    has_text: bool,
    /// The number of lines that have been encoded, without the header.
    pub lines: u64,
}

impl<W: Write> LineEncoder<W> {
    /// Starts a file, and writes its header. `staging` classes the errors of `output`.
    pub fn new(output: W, style: &TextFiles, staging: &Staging) -> Result<Self> {
        let file = Compressor::new(output, TextCodec::named(&style.codec)?);
        let mut encoder = Self {
            file: file.map_err(|error| staging.failed("write a file", &error))?,
            charset: Charset::named(&style.charset)?,
            line_separator: style.line_separator.clone(),
            staging: staging.clone(),
            has_text: false,
            lines: 0,
        };
        if let Some(header) = &style.header {
            encoder.write_text(&format!("{header}{}", style.line_separator))?;
        }
        Ok(encoder)
    }

    pub fn write(&mut self, batch: &Packed) -> Result<()> {
        let column = batch.unpack_column(0).map_err(Error::internal)?;
        let lines = column.as_string_opt::<i32>();
        let mut text = String::new();
        for line in lines.ok_or_else(|| Error::internal("a text file was given no lines"))? {
            text.push_str(line.unwrap_or_default());
            text.push_str(&self.line_separator);
            self.lines += 1;
        }
        self.write_text(&text)
    }

    fn write_text(&mut self, text: &str) -> Result<()> {
        let mark = if self.has_text {
            &[]
        } else {
            self.charset.byte_order_mark()
        };
        self.has_text = true;
        let bytes = self.charset.encode(text)?;
        let written = self.file.write(mark).and_then(|()| self.file.write(&bytes));
        written.map_err(|error| self.staging.failed("write a file", &error))
    }

    pub fn output(&self) -> &W {
        self.file.output()
    }

    pub fn finish(self) -> Result<W> {
        let output = self.file.finish();
        output.map_err(|error| self.staging.failed("write a file", &error))
    }
}
