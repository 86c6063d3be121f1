//! The statistics that a manifest holds of a data file's columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::Result;
use redeal_formats::columns::position_of;
use redeal_formats::{Bound, Bounds, Column, Condition, Reading};
use redeal_proto::Deletes;
use redeal_storage::{Access, Location};

use super::manifests::{Content, Entry};
use super::pruning::Spread;
use super::schema::id_of;
use super::spec::Spec;
use crate::interface::FileMetadata;

/// Returns the column, or the field of a struct, to which some names lead.
pub(super) fn field_at<'a>(columns: &'a Fields, path: &[String]) -> Option<&'a Field> {
    let (name, inner) = path.split_first()?;
    let mut field = &columns[position_of(columns, name)?];
    for name in inner {
        let DataType::Struct(fields) = field.data_type() else {
            return None;
        };
        field = &fields[position_of(fields, name)?];
    }
    Some(field)
}

/// What a manifest says of the columns of a data file.
#[derive(Debug)]
pub(super) struct Metrics {
    pub entry: Arc<Entry>,
    /// The spec of the file's partition.
    pub spec: Arc<Spec>,
    /// The bounds of an imported file's timestamps may be in another unit.
    pub may_be_imported: bool,
}

impl Metrics {
    fn bounds(&self, column: &Column, reading: &Reading) -> Option<Bounds> {
        let field = field_at(&reading.fields, &column.path)?;
        let id = id_of(field)?;
        let is_in_doubt =
            self.may_be_imported && matches!(field.data_type(), DataType::Timestamp(..));
        let range = self.entry.range(id, field.data_type());
        let range = range
            .filter(|_| !is_in_doubt)
            .and_then(|(least, greatest)| least.into_bound(field).zip(greatest.into_bound(field)));
        // Writers disagree on whether the NULLs of a field include those of its struct.
        let is_flat_column = column.path.len() == 1 && !field.data_type().is_nested();
        let nulls = self.entry.nulls(id).filter(|_| is_flat_column);
        Some(Bounds::new(range, nulls, Some(self.entry.rows)))
    }
}

impl FileMetadata for Metrics {
    fn has_bounds(&self) -> bool {
        self.entry.has_bounds()
    }

    fn may_meet(&self, condition: &Condition, reading: &Reading, _: Option<u64>) -> bool {
        let values = &self.entry.partition.values;
        let spread_of = |at, _: &DataType| values.get(at).map(Spread::of_one);
        // The bounds of a delete file are those of its keys, and not of the rows that it deletes.
        let has_bounds = self.entry.content == Content::Data;
        self.spec.may_meet(condition, &reading.fields, &spread_of)
            && (!has_bounds || condition.may_hold(&|column| self.bounds(column, reading)))
    }

    fn ranges(&self, columns: &[Column], reading: &Reading) -> Vec<Option<(Bound, Bound)>> {
        let range_of = |column| self.bounds(column, reading)?.range;
        columns.iter().map(range_of).collect()
    }

    fn deleted_rows(&self) -> Option<u64> {
        None
    }

    fn deletes(&self, _: &str, _: &Location, _: &Access) -> Result<Option<Deletes>> {
        Ok(None)
    }
}
