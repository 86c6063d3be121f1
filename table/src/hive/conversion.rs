//! What `CONVERT TO DELTA` needs of a metastore table, and what it changes in the table's entry.

use arrow::datatypes::{DataType, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Format;
use redeal_storage::Location;

use super::change::MetastoreChange;
use super::table::HiveTable;
use crate::interface::{ScanFiles, all_partitions};

impl HiveTable {
    /// Refuses a table whose definition a Delta table cannot keep.
    pub(super) fn check_convertible(&self) -> Result<()> {
        if self.entry.format() != Some(Format::Parquet) {
            return Err(Error::invalid(format!(
                "cannot convert {}: it is not stored as Parquet",
                self.handle
            ))
            .with_hint("copy its rows to a Delta table with CREATE TABLE … AS SELECT"));
        }
        self.check_writable()?;
        for key in &self.source.partitioning.columns {
            if matches!(key.data_type(), DataType::Timestamp(..)) {
                return Err(unsupported(format!(
                    "converting a table with the TIMESTAMP partition column `{}`",
                    key.name()
                )));
            }
        }
        Ok(())
    }

    /// Returns the files that the Delta table starts with. `keys` are the partition columns that
    /// the statement declares, if it declares any.
    pub fn files_to_convert(&self, keys: &Fields) -> Result<ScanFiles> {
        let handle = &self.handle;
        let own_keys = &self.source.partitioning.columns;
        let is_same = keys.len() == own_keys.len()
            && keys.iter().zip(own_keys).all(|(key, own)| {
                key.name().eq_ignore_ascii_case(own.name()) && key.data_type() == own.data_type()
            });
        if !keys.is_empty() && !is_same {
            return Err(
                Error::invalid(format!("{handle} has other partition columns"))
                    .with_hint("leave out PARTITIONED BY, since the metastore has them"),
            );
        }
        let files = self.files_in(&all_partitions())?;
        for file in &files.files {
            let reading = files.reading_of(file);
            let cause = if reading.format != Some(Format::Parquet) {
                "is not Parquet"
            } else if !reading.options.given().is_empty() {
                "is read by the positions of its columns"
            } else if Location::from_text(&file.path)?
                .below(&files.location)
                .is_none()
            {
                "is outside the table's folder"
            } else {
                continue;
            };
            let refusal = format!("cannot convert {handle}: {} {cause}", file.path);
            return Err(Error::invalid(refusal)
                .with_hint("first rewrite its partition with INSERT OVERWRITE"));
        }
        Ok(files)
    }

    /// Returns the change that tells Spark of the table's Delta log, unless the entry does that.
    pub fn registration_as_delta(&self) -> Result<Option<MetastoreChange>> {
        if self.entry.is_delta() {
            return Ok(None);
        }
        let location = self.spell_location(&self.source.location)?;
        let new = self.entry.as_delta_table(&location)?;
        let old = self.entry.clone();
        Ok(Some(MetastoreChange::alter(
            &self.handle,
            old,
            new,
            &self.access,
        )))
    }
}
