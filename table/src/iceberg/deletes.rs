//! Finds the deleted rows of a split, on a worker.
//!
//! Positions are kept in a bitmap. The keys of equality deletes are held in a set, and whenever that
//! fills the memory that it may have, the split's own keys are looked up in it and it is emptied.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ops::Range;

use ahash::RandomState;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use base64::prelude::{BASE64_STANDARD, Engine};
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::nested::hide;
use redeal_formats::{
    BatchSize, Bound, Column, Columns, Condition, FileRows, Format, Options, PinnedFile, Reading,
    decode_schema,
};
use redeal_proto::StoredWrite;
use redeal_storage::{Access, Location, Node};
use serde::{Deserialize, Serialize};

use super::NAME;
use super::commit::IcebergCommit;
use crate::interface::{
    CommitHandle, Layer, Layers, RowPositions, ScanFile, SplitToRead, TableFormat,
};

/// About what a key takes in the set, beside its own bytes.
const BYTES_PER_KEY: u64 = 64;

type Keys = HashSet<Box<[u8]>, RandomState>;

pub(crate) struct Iceberg;

/// What a scan tells a task of a data file.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reference {
    /// The path by which position deletes name the file.
    pub data_file: String,
    pub vector: Option<Vector>,
    pub positions: Vec<DeleteFile>,
    pub equalities: Vec<Equalities>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteFile {
    pub path: String,
    pub rows: u64,
}

/// A deletion vector in a Puffin file.
#[derive(Serialize, Deserialize)]
pub(super) struct Vector {
    pub file: DeleteFile,
    pub start: u64,
    pub length: u64,
}

/// The files of equality deletes that have the same key.
#[derive(Serialize, Deserialize)]
pub(super) struct Equalities {
    /// The columns that hold the key, as an encoded schema in Base64.
    pub columns: String,
    /// The names that lead to each field of the key.
    pub keys: Vec<Vec<String>>,
    pub files: Vec<DeleteFile>,
}

impl Reference {
    pub fn is_empty(&self) -> bool {
        self.vector.is_none() && self.positions.is_empty() && self.equalities.is_empty()
    }
}

impl TableFormat for Iceberg {
    fn name(&self) -> &'static str {
        NAME
    }

    fn restore_commit(
        &self,
        stored: &StoredWrite,
        access: &Access,
    ) -> Result<Box<dyn CommitHandle>> {
        Ok(Box::new(IcebergCommit::restore(stored, access)?))
    }

    fn open_layers(&self, reference: &str, split: &SplitToRead) -> Result<Layers> {
        Ok(Box::new(std::iter::once(Ok(open_layer(reference, split)?))))
    }
}

/// Counts the rows that a data file's overlay deletes.
pub(super) fn count_deleted(file: &ScanFile, reading: &Reading) -> Result<u64> {
    const MEMORY: u64 = 32 << 20;
    let Some(overlay) = &file.overlay else {
        return Ok(0);
    };
    let whole = SplitToRead {
        file: file.pinned().open_for_rows()?,
        extent: None,
        reading,
        wanted: &Fields::empty(),
        batch: BatchSize::default(),
        memory: MEMORY,
        check_wanted: &check_cancelled,
    };
    let mut deleted = open_layer(&overlay.reference, &whole)?.deleted;
    deleted.keep_within(0..file.rows.unwrap_or(u64::MAX));
    Ok(deleted.count())
}

fn open_layer(reference: &str, split: &SplitToRead) -> Result<Layer> {
    let reference: Reference = serde_json::from_str(reference).map_err(Error::internal)?;
    let rows = split.rows(split.wanted)?;
    let span = rows.span.clone().map(|span| span.rows).unwrap_or_default();
    let vector = reference.vector.as_ref().map(Vector::read);
    let mut deleted = vector.transpose()?.unwrap_or_default();
    for file in &reference.positions {
        deleted.add(file.positions_in(&reference.data_file, &span, split)?);
    }
    for equalities in &reference.equalities {
        deleted.add(Matcher::new(equalities, split)?.find(span.start)?);
    }
    Ok(Layer { rows, deleted })
}

fn parquet(columns: Columns, fields: Fields) -> Reading {
    Reading {
        format: Some(Format::Parquet),
        options: Options::default(),
        columns,
        fields,
    }
}

impl Vector {
    fn read(&self) -> Result<RowPositions> {
        let place = self.start..self.start.saturating_add(self.length);
        let rows = RowPositions::of_deletion_vector(&self.file.pinned()?.bytes(place)?);
        rows.filter(|rows| rows.count() == self.file.rows)
            .ok_or_else(|| {
                Error::data(format!(
                    "the deletion vector at byte {} of {} is damaged",
                    self.start, self.file.path
                ))
            })
    }
}

impl DeleteFile {
    /// Iceberg's own reader never heeds the size that a manifest states for a delete file, so there
    /// are tables in which it is wrong.
    fn pinned(&self) -> Result<PinnedFile<'_>> {
        let missing = || Error::data(format!("the delete file {} does not exist", self.path));
        let (size, _) = Node::of_file(&Location::from_text(&self.path)?)?.ok_or_else(missing)?;
        Ok(PinnedFile {
            path: &self.path,
            size,
            version: None,
        })
    }

    /// Reads the positions within a range that the file deletes from one data file.
    fn positions_in(
        &self,
        data_file: &str,
        span: &Range<u64>,
        split: &SplitToRead,
    ) -> Result<RowPositions> {
        let fields = Fields::from(vec![
            Field::new("file_path", DataType::Utf8, true),
            Field::new("pos", DataType::Int64, true),
        ]);
        let reading = parquet(Columns::Logged, fields);
        let paths = Column {
            path: vec!["file_path".into()],
            data_type: DataType::Utf8,
        };
        let is_of_file =
            Condition::Compares(paths, vec![Ordering::Equal], Bound::Text(data_file.into()));
        let mut deleted = RowPositions::default();
        let file = self.pinned()?;
        let parts = reading.parts(file, u64::MAX, &is_of_file)?;
        for part in parts.into_iter().filter(|part| !part.is_pruned) {
            let extent = Some(part.extent);
            let mut rows = reading.rows(file, extent, &reading.fields, split.batch)?;
            while let Some(columns) = rows.next_columns()? {
                (split.check_wanted)()?;
                let positions = columns[1].as_primitive::<Int64Type>();
                for delete in columns[0].as_string::<i32>().iter().zip(positions) {
                    let (Some(path), Some(position @ 0..)) = delete else {
                        let cause = "a position delete lacks its path or its position";
                        return Err(Error::data(cause).at(&self.path));
                    };
                    if span.contains(&position.cast_unsigned()) && path == data_file {
                        deleted.0.insert(position.cast_unsigned());
                    }
                }
            }
        }
        Ok(deleted)
    }
}

/// Finds the rows of a split whose keys some files delete. NULL equals NULL here.
struct Matcher<'a> {
    equalities: &'a Equalities,
    split: &'a SplitToRead<'a>,
    reading: Reading,
}

impl<'a> Matcher<'a> {
    fn new(equalities: &'a Equalities, split: &'a SplitToRead) -> Result<Self> {
        let encoded = BASE64_STANDARD.decode(&equalities.columns);
        let columns = decode_schema(&encoded.map_err(Error::internal)?)?;
        Ok(Self {
            equalities,
            split,
            reading: Reading {
                fields: columns.fields().clone(),
                ..split.reading.clone()
            },
        })
    }

    /// `start` is the position of the split's first row.
    fn find(&self, start: u64) -> Result<RowPositions> {
        let reading = &self.reading;
        let split = self.split;
        let mut deleted = RowPositions::default();
        let mut keys = Keys::default();
        let mut held = 0;
        for file in &self.equalities.files {
            let mut rows = reading.rows(file.pinned()?, None, &reading.fields, split.batch)?;
            while let Some(batch) = self.next_keys(&mut rows)? {
                for key in &batch {
                    held += key.data().len() as u64 + BYTES_PER_KEY;
                    keys.insert(key.data().into());
                }
                if held > split.memory {
                    deleted.add(self.rows_with(&keys, start)?);
                    keys.clear();
                    held = 0;
                }
            }
        }
        if !keys.is_empty() {
            deleted.add(self.rows_with(&keys, start)?);
        }
        Ok(deleted)
    }

    fn rows_with(&self, keys: &Keys, mut position: u64) -> Result<RowPositions> {
        let reading = &self.reading;
        let split = self.split;
        let extent = split.extent.clone();
        let mut rows = reading.rows_of(split.file.clone(), extent, &reading.fields, split.batch)?;
        let mut found = RowPositions::default();
        while let Some(batch) = self.next_keys(&mut rows)? {
            for key in &batch {
                if keys.contains(key.data()) {
                    found.0.insert(position);
                }
                position += 1;
            }
        }
        Ok(found)
    }

    /// Returns the keys of the next rows, as bytes that are equal if the keys are.
    fn next_keys(&self, rows: &mut FileRows) -> Result<Option<Rows>> {
        (self.split.check_wanted)()?;
        let Some(columns) = rows.next_columns()? else {
            return Ok(None);
        };
        let keys = self.equalities.keys.iter();
        let keys = keys.map(|path| field_at(&self.reading.fields, &columns, path));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let types = keys
            .iter()
            .map(|own| SortField::new(own.data_type().clone()));
        let converter = RowConverter::new(types.collect()).map_err(Error::data)?;
        let keys = converter.convert_columns(&keys).map_err(Error::data)?;
        Ok(Some(keys))
    }
}

/// Returns the values of a column, or of a field inside it, which is NULL where its struct is.
fn field_at(fields: &Fields, columns: &[ArrayRef], path: &[String]) -> Result<ArrayRef> {
    let lacking = || Error::data("the fields of an equality delete are in no one schema");
    let (name, rest) = path.split_first().ok_or_else(lacking)?;
    let (at, _) = fields.find(name).ok_or_else(lacking)?;
    let values = &columns[at];
    if rest.is_empty() {
        return Ok(values.clone());
    }
    let parent = values.as_struct_opt().ok_or_else(lacking)?;
    let inner = field_at(parent.fields(), parent.columns(), rest)?;
    hide(&inner, parent.nulls()).map_err(Error::data)
}
