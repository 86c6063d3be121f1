//! The rows of one part of a file, with its columns matched to the table's by name.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchReader, new_null_array};
use arrow::datatypes::{Field, Fields};
use redeal_common::{Error, Result};

use super::naming::relabel;
use super::{Columnar, Opened, Reading};
use crate::columns::position_of;
use crate::conform::Conversion;
use crate::file::{BatchSize, Input, PinnedFile};
use crate::text::TextRows;
use crate::{orc, parquet};

/// A reader of the rows in one part of a file.
pub struct FileRows {
    input: Input,
    reader: Reader,
    conversion: Conversion,
    wanted: Fields,
    /// The columns that are read from the file.
    read: Fields,
    /// For each wanted column, its position in `read`, or `None` if the file lacks it.
    positions: Vec<Option<usize>>,
    /// The part's place in its file. A text file does not say.
    pub span: Option<Span>,
}

/// The place of a part among the rows of its file.
#[derive(Clone, Debug)]
pub struct Span {
    /// The positions of the part's rows.
    pub rows: Range<u64>,
    /// The number of rows in the whole file.
    pub rows_in_file: u64,
}

enum Reader {
    Columnar(Box<dyn RecordBatchReader + Send>, &'static str),
    Text(Box<TextRows>),
}

impl Reading {
    /// Opens the `wanted` columns of a part of a file. Without an extent the file is read whole.
    pub fn rows(
        &self,
        file: PinnedFile,
        extent: Option<Range<u64>>,
        wanted: &Fields,
        batch: BatchSize,
    ) -> Result<FileRows> {
        let PinnedFile { path, size, .. } = file;
        let input = file.open()?;
        let wanted = wanted.clone();
        let is_cut = extent.as_ref().is_some_and(|extent| extent.end < size);
        let columnar = match self.open(&input, is_cut)? {
            Opened::Columnar(columnar) => columnar,
            Opened::Text(text) => {
                let rows = text.rows(extent.unwrap_or(0..size), &wanted, &self.fields, batch)?;
                let reader = Reader::Text(Box::new(rows));
                let read = wanted.clone();
                let positions = (0..wanted.len()).map(Some).collect();
                return Ok(FileRows {
                    input,
                    reader,
                    conversion: Conversion::Read,
                    wanted,
                    read,
                    positions,
                    span: None,
                });
            }
        };

        let groups = columnar.groups();
        let chosen = extent.map_or(0..groups.len(), |extent| {
            extent.start as usize..extent.end as usize
        });
        let own = groups
            .get(chosen.clone())
            .ok_or_else(|| Error::data(format!("{path} has changed")))?;
        let first: u64 = groups[..chosen.start].iter().map(|group| group.rows).sum();
        let rows: u64 = own.iter().map(|group| group.rows).sum();
        let bytes: u64 = own.iter().map(|group| group.plain_bytes).sum();
        let batch_rows = ((batch.bytes as u64).saturating_mul(rows) / bytes.max(1))
            .clamp(1, batch.rows as u64)
            .min(rows.max(1)) as usize;

        let fields = self
            .as_in_table(columnar.fields())
            .map_err(|error| error.at(path))?;
        let found: Vec<_> = wanted
            .iter()
            .map(|field| position_of(&fields, field.name()))
            .collect();
        let mut roots: Vec<_> = found.iter().flatten().copied().collect();
        roots.sort_unstable();
        let (reader, conversion) = match &columnar {
            Columnar::Parquet(file) => (
                Reader::Columnar(
                    Box::new(file.reader(chosen, roots.clone(), batch_rows)?),
                    parquet::KIND,
                ),
                Conversion::Read,
            ),
            Columnar::Orc(file) => (
                Reader::Columnar(
                    Box::new(file.reader(chosen, &roots, batch_rows)?),
                    orc::KIND,
                ),
                Conversion::ReadLocal,
            ),
        };
        for (field, at) in wanted.iter().zip(&found) {
            if let Some(at) = *at {
                conversion
                    .check(fields[at].data_type(), field.data_type(), field.name())
                    .map_err(|error| error.at(path))?;
            }
        }
        Ok(FileRows {
            input,
            reader,
            conversion,
            wanted,
            read: roots.iter().map(|at| fields[*at].clone()).collect(),
            positions: found
                .iter()
                .map(|at| at.map(|at| roots.partition_point(|root| *root < at)))
                .collect(),
            span: Some(Span {
                rows: first..first + rows,
                rows_in_file: columnar.rows(),
            }),
        })
    }
}

impl FileRows {
    /// Returns the next rows as the file has them, or `None` at the end of the part.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match &mut self.reader {
            Reader::Text(rows) => rows.next()?,
            Reader::Columnar(reader, kind) => self
                .input
                .guard(kind, || reader.next().transpose())
                .map_err(|error| orc::explain(self.input.path(), error))?,
        };
        if batch.is_none() {
            // The rows that were read do not count if the file was replaced under the reader.
            self.input.check()?;
        }
        Ok(batch)
    }

    /// Returns what the user should know about the rows that were read so far.
    pub fn notice(&self) -> Option<String> {
        match &self.reader {
            Reader::Text(rows) => Some(format!("{}: {}", self.input.path(), rows.notice()?)),
            Reader::Columnar(..) => None,
        }
    }

    /// Returns the wanted columns of a batch from [`Self::next_batch`], in the table's types. Text
    /// may come as a dictionary, which `expand` turns into plain text.
    pub fn columns(
        &self,
        batch: &RecordBatch,
        expand: impl Fn(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let column = |(position, field): (&Option<usize>, _)| match *position {
            Some(at) => {
                let named = relabel(&expand(batch.column(at))?, self.read[at].data_type())
                    .map_err(Error::data)?;
                self.conversion.apply(&named, field)
            }
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        };
        let fields = self.wanted.iter().map(AsRef::<Field>::as_ref);
        self.positions
            .iter()
            .zip(fields)
            .map(column)
            .collect::<Result<_>>()
            .map_err(|error| error.at(self.input.path()))
    }
}
