//! How much of a file some of its columns take, as its footers state it.

use arrow::datatypes::Fields;
use redeal_common::Result;

use super::{Columnar, Opened, Reading};
use crate::columns::position_of;
use crate::file::PinnedFile;

/// What a scan of some columns reads of a file.
pub struct ColumnShare {
    /// The share that the columns have of the bytes of all columns, from 0 to 1.
    pub share: f64,
    /// The number of rows in the file.
    pub rows: u64,
}

impl Reading {
    /// Measures the `wanted` columns of a file. Returns `None` for text and Avro, which are read whole.
    pub fn column_share(&self, file: PinnedFile, wanted: &Fields) -> Result<Option<ColumnShare>> {
        let Opened::Columnar(columnar) = self.open_whole(file)? else {
            return Ok(None);
        };
        let sizes = match &columnar {
            Columnar::Parquet(file) => file.column_bytes(),
            Columnar::Orc(file) => file.column_bytes_in_first_stripe()?,
        };
        let fields = self
            .as_in_table(columnar.fields())
            .map_err(|error| error.at(file.path))?;
        let read: f64 = wanted
            .iter()
            .filter_map(|field| sizes.get(position_of(&fields, field.name())?))
            .map(|bytes| *bytes as f64)
            .sum();
        let all: f64 = sizes.iter().map(|bytes| *bytes as f64).sum();
        Ok(Some(ColumnShare {
            share: if all > 0.0 { read / all } else { 1.0 },
            rows: columnar.rows(),
        }))
    }
}
