//! The rows of one part of a file, with its columns matched to the table's by name.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, RecordBatch, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use redeal_common::{Error, Result};

use super::naming::{VALUE_IF_ABSENT, relabel};
use super::{Columnar, Columns, Opened, Reading};
use crate::avro::{AvroFile, AvroRows};
use crate::columns::position_of;
use crate::file::{BatchSize, Format, Input, Nanoseconds, OpenFile, Options, PinnedFile};
use crate::orc::OrcRows;
use crate::parquet::ParquetRows;
use crate::stored::{Leaf, Restoring, WriterZone, as_counted};
use crate::text::{SplitRejects, TextRows};

/// A reader of the rows in one part of a file.
pub struct FileRows {
    input: Input,
    reader: Reader,
    wanted: Fields,
    matched: Matched,
    drops_nanoseconds: bool,
    columns: Columns,
    /// The part's place in its file, if the file has a footer.
    pub span: Option<Span>,
}

/// The columns that are read from a file.
struct Matched {
    /// Their positions in the file, ascending.
    roots: Vec<usize>,
    /// The columns under the table's names.
    read: Fields,
    /// The leaves of each column in `read`. A text file has none.
    leaves: Vec<Vec<Leaf>>,
    /// For each wanted column, its position in `read`, or `None` if the file lacks it.
    positions: Vec<Option<usize>>,
    /// For each wanted column that the file lacks, the one value that it has, unless that is NULL.
    constants: Vec<Option<ArrayRef>>,
}

impl Matched {
    /// The reader of text gives just the wanted columns.
    fn of_text(wanted: &Fields) -> Self {
        Self {
            roots: (0..wanted.len()).collect(),
            read: wanted.clone(),
            leaves: vec![Vec::new(); wanted.len()],
            positions: (0..wanted.len()).map(Some).collect(),
            constants: vec![None; wanted.len()],
        }
    }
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
    Parquet(Box<ParquetRows>),
    Orc(Box<OrcRows>),
    Avro(Box<AvroRows>),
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
        self.rows_of(file.open_for_rows()?, extent, wanted, batch)
    }

    /// Does as [`Self::rows`] does, with a file that is open already.
    pub fn rows_of(
        &self,
        OpenFile(input): OpenFile,
        extent: Option<Range<u64>>,
        wanted: &Fields,
        batch: BatchSize,
    ) -> Result<FileRows> {
        let is_cut = (extent.as_ref()).is_some_and(|extent| extent.end < input.size());
        let opened = self.open(&input, is_cut)?;
        self.rows_of_opened(input, opened, extent, wanted, batch)
    }

    /// Opens Avro records that each follow their length, as those in a Hudi log do.
    pub(crate) fn rows_of_bare_avro(
        &self,
        input: Input,
        schema: &[u8],
        records: u64,
        wanted: &Fields,
        batch: BatchSize,
    ) -> Result<FileRows> {
        let avro = AvroFile::of_bare_records(input.clone(), schema, records)?;
        let rows = self.rows_of_opened(input, Opened::Avro(Box::new(avro)), None, wanted, batch)?;
        let span = Span {
            rows: 0..records,
            rows_in_file: records,
        };
        Ok(FileRows {
            span: Some(span),
            ..rows
        })
    }

    fn rows_of_opened(
        &self,
        input: Input,
        opened: Opened,
        extent: Option<Range<u64>>,
        wanted: &Fields,
        batch: BatchSize,
    ) -> Result<FileRows> {
        let path = input.path();
        let size = input.size();
        let match_in = |in_file: &Fields, leaves: &[Vec<Leaf>]| {
            let matched = self.match_columns(in_file, leaves, wanted);
            matched.map_err(|error| error.at(path))
        };
        let mut span = None;
        let (reader, matched) = match opened {
            Opened::Text(text) => {
                let rows = text.rows(extent.unwrap_or(0..size), wanted, &self.fields, batch)?;
                (Reader::Text(Box::new(rows)), Matched::of_text(wanted))
            }
            Opened::Avro(avro) => {
                let matched = match_in(&avro.fields, &avro.leaves)?;
                let rows = avro.reader(extent.unwrap_or(0..size), &matched.roots, batch)?;
                (Reader::Avro(Box::new(rows)), matched)
            }
            Opened::Columnar(columnar) => {
                let matched = match_in(columnar.fields(), columnar.leaves())?;
                let (reader, own) = open_groups(&columnar, path, extent, &matched.roots, batch)?;
                span = Some(own);
                (reader, matched)
            }
        };
        Ok(FileRows {
            input,
            reader,
            wanted: wanted.clone(),
            matched,
            drops_nanoseconds: self.options.nanoseconds == Nanoseconds::Drop,
            columns: self.columns,
            span,
        })
    }

    fn value_if_absent(&self, wanted: &Field) -> Result<Option<ArrayRef>> {
        let known = position_of(&self.fields, wanted.name()).map(|at| &self.fields[at]);
        let Some(text) = known.and_then(|known| known.metadata().get(VALUE_IF_ABSENT)) else {
            return Ok(None);
        };
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let text = StringArray::from(vec![text.as_str()]);
        let value = cast_with_options(&text, wanted.data_type(), &strictly);
        let in_column = |error| Error::data(error).at(format!("column `{}`", wanted.name()));
        value.map(Some).map_err(in_column)
    }

    /// Finds the wanted columns among those of a file, and fails unless they can be read.
    fn match_columns(
        &self,
        in_file: &Fields,
        leaves: &[Vec<Leaf>],
        wanted: &Fields,
    ) -> Result<Matched> {
        let fields = self.as_in_table(in_file)?;
        let found: Vec<_> = wanted
            .iter()
            .map(|field| position_of(&fields, field.name()))
            .collect();
        for (field, at) in wanted.iter().zip(&found) {
            if let Some(at) = *at {
                check_column(&fields[at], &leaves[at], field, self.columns)?;
            }
        }
        let mut roots: Vec<_> = found.iter().flatten().copied().collect();
        roots.sort_unstable();
        let constant = |(field, at): (&FieldRef, &Option<usize>)| match at {
            Some(_) => Ok(None),
            None => self.value_if_absent(field),
        };
        Ok(Matched {
            constants: wanted
                .iter()
                .zip(&found)
                .map(constant)
                .collect::<Result<_>>()?,
            read: roots.iter().map(|at| fields[*at].clone()).collect(),
            leaves: roots.iter().map(|at| leaves[*at].clone()).collect(),
            positions: found
                .iter()
                .map(|at| at.map(|at| roots.partition_point(|root| *root < at)))
                .collect(),
            roots,
        })
    }
}

/// Calls `visit` with the records of an Avro file in their own types, a batch at a time.
pub fn for_each_avro_batch(
    file: PinnedFile,
    mut visit: impl FnMut(StructArray) -> Result<()>,
) -> Result<()> {
    let OpenFile(input) = file.open_for_rows()?;
    let avro = AvroFile::open(input.clone(), &Options::default())?;
    let reading = Reading {
        format: Some(Format::Avro),
        options: Options::default(),
        columns: Columns::Logged,
        fields: avro.fields.clone(),
    };
    let batch = BatchSize::default();
    let opened = Opened::Avro(Box::new(avro));
    let mut rows = reading.rows_of_opened(input, opened, None, &reading.fields, batch)?;
    while let Some(columns) = rows.next_columns()? {
        let records = StructArray::try_new(reading.fields.clone(), columns, None);
        visit(records.map_err(|error| Error::data(error).at(file.path))?)?;
    }
    Ok(())
}

/// Opens some columns of the row groups or stripes in an extent.
fn open_groups(
    columnar: &Columnar,
    path: &str,
    extent: Option<Range<u64>>,
    roots: &[usize],
    batch: BatchSize,
) -> Result<(Reader, Span)> {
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
    let reader = match columnar {
        Columnar::Parquet(file) => {
            let batch = BatchSize {
                rows: batch_rows,
                ..batch
            };
            Reader::Parquet(Box::new(file.reader(chosen, roots.to_vec(), batch)?))
        }
        Columnar::Orc(file) => Reader::Orc(Box::new(file.reader(chosen, roots, batch_rows)?)),
    };
    let span = Span {
        rows: first..first + rows,
        rows_in_file: columnar.rows(),
    };
    Ok((reader, span))
}

/// Fails unless a file's column can be read as the wanted one.
fn check_column(in_file: &Field, leaves: &[Leaf], wanted: &Field, columns: Columns) -> Result<()> {
    for leaf in leaves {
        leaf.check_readable(wanted.name(), columns != Columns::Inferred)?;
    }
    let check = |from: &Field| {
        columns
            .conversion()
            .check(from.data_type(), wanted.data_type(), wanted.name())
    };
    // A table may declare the integers in which Spark stores an interval or a TIMESTAMP_NTZ.
    check(in_file).or_else(|mismatch| check(&as_counted(in_file, leaves)).map_err(|_| mismatch))
}

impl FileRows {
    /// Returns the path of the rows' file.
    pub fn path(&self) -> &str {
        self.input.path()
    }

    /// Returns the next rows as the file has them, or `None` at the end of the part.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = match &mut self.reader {
            Reader::Text(rows) => rows.next()?,
            Reader::Parquet(rows) => rows.next_batch()?,
            Reader::Orc(rows) => rows.next_batch()?,
            Reader::Avro(rows) => rows.next_batch()?,
        };
        if batch.is_none() {
            // The rows that were read do not count if the file was replaced under the reader.
            self.input.check()?;
        }
        Ok(batch)
    }

    /// Returns the wanted columns of the next rows, or `None` at the end of the part.
    pub fn next_columns(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        let Some(batch) = self.next_batch()? else {
            return Ok(None);
        };
        let expand = |column: &ArrayRef| match column.data_type() {
            DataType::Dictionary(_, values) => cast(column, values).map_err(Error::data),
            _ => Ok(column.clone()),
        };
        self.columns(&batch, expand).map(Some)
    }

    /// Returns what the user should know about the rows that were read so far.
    pub fn notice(&self) -> Option<String> {
        match &self.reader {
            Reader::Text(rows) => Some(format!("{}: {}", self.input.path(), rows.notice()?)),
            Reader::Parquet(_) | Reader::Orc(_) | Reader::Avro(_) => None,
        }
    }

    /// Returns the bad records that have been set aside, once the part has been read to its end.
    pub fn take_rejects(&mut self) -> SplitRejects {
        match &mut self.reader {
            Reader::Text(rows) => rows.take_rejects(),
            Reader::Parquet(_) | Reader::Orc(_) | Reader::Avro(_) => SplitRejects::default(),
        }
    }

    /// Returns the wanted columns of the latest batch from [`Self::next_batch`], in the table's
    /// types. Text may come as a dictionary, which `expand` turns into plain text.
    pub fn columns(
        &self,
        batch: &RecordBatch,
        expand: impl Fn(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let matched = &self.matched;
        let rows = batch.num_rows();
        let column = |(wanted, field): (usize, &FieldRef)| match matched.positions[wanted] {
            Some(at) => {
                let values = self.restore(&expand(batch.column(at))?, at, field)?;
                self.columns.conversion().apply(&values, field)
            }
            None => match &matched.constants[wanted] {
                Some(value) => {
                    take(value, &UInt32Array::from(vec![0; rows]), None).map_err(Error::data)
                }
                None => Ok(new_null_array(field.data_type(), rows)),
            },
        };
        self.wanted
            .iter()
            .enumerate()
            .map(column)
            .collect::<Result<_>>()
            .map_err(|error| error.at(self.input.path()))
    }

    /// Returns the true values of the column at this position among those read, under the table's names.
    fn restore(&self, values: &ArrayRef, at: usize, wanted: &Field) -> Result<ArrayRef> {
        let named = self.matched.read[at].data_type();
        let leaves = &self.matched.leaves[at];
        if leaves.iter().all(|leaf| matches!(leaf, Leaf::Plain)) {
            return relabel(values, named).map_err(Error::data);
        }
        let mut restoring = Restoring {
            column: wanted.name(),
            leaves: leaves.iter(),
            stripe_zone: match &self.reader {
                Reader::Orc(rows) => &rows.zone,
                Reader::Parquet(_) | Reader::Avro(_) | Reader::Text(_) => &WriterZone::default(),
            },
            drops_nanoseconds: self.drops_nanoseconds,
            is_declared: self.columns != Columns::Inferred,
        };
        restoring.restore(values, named, Some(wanted.data_type()))
    }
}
