//! Spark's column for corrupt records. Where a table declares it, a bad record becomes a row that has
//! its text in that column, and in the others whatever can be read of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use arrow::datatypes::{DataType, Fields};
use redeal_common::{Error, Result};

use crate::columns::position_of;
use crate::file::Options;

/// Returns the name of the column for corrupt records, if one is declared and in use.
pub(super) fn column_name(options: &Options, declared: Option<&Fields>) -> Result<Option<String>> {
    let (Some(name), Some(declared)) = (options.corrupt_record_name(), declared) else {
        return Ok(None);
    };
    let Some(position) = position_of(declared, name) else {
        return Ok(None);
    };
    if *declared[position].data_type() != DataType::Utf8 {
        return Err(Error::invalid(format!(
            "the column {name} takes corrupt records, so it must be a STRING"
        )));
    }
    Ok(Some(name.to_owned()))
}

/// Returns the columns that hold a record's own values.
pub(super) fn without_column(fields: &Fields, name: Option<&str>) -> Fields {
    let position = name.and_then(|name| position_of(fields, name));
    let others = fields.iter().enumerate();
    let others = others.filter(|(at, _)| Some(*at) != position);
    others.map(|(_, field)| field.clone()).collect()
}

/// The values of the column, in a batch that is being read.
pub(super) struct CorruptTexts {
    /// The column's place among the wanted ones.
    position: usize,
    pub texts: StringBuilder,
}

impl CorruptTexts {
    /// Returns `None` if the column is not wanted.
    pub fn new(wanted: &Fields, name: &str) -> Option<Self> {
        Some(Self {
            position: position_of(wanted, name)?,
            texts: StringBuilder::new(),
        })
    }

    /// Puts the column among the batch's others.
    pub fn finish_into(&mut self, columns: &mut Vec<ArrayRef>) {
        columns.insert(self.position, Arc::new(self.texts.finish()));
    }
}
