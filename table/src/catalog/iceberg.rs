//! What every catalog does about an Iceberg table.

use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};

use super::interface::{Creation, NewTable};
use super::pins::Pins;
use crate::iceberg::{Birthplace, IcebergTable, Pointer, begin_creation};
use crate::interface::Table;

impl Pins {
    /// Returns a table as the statement sees it. In a replay, that is as it was when the job ran.
    pub(super) fn pin_iceberg(
        &self,
        found: Option<IcebergTable>,
    ) -> Result<Option<Arc<dyn Table>>> {
        let Some(table) = found else {
            return Ok(None);
        };
        Ok(match self.past.get(&table.definition()?.root) {
            None => Some(Arc::new(table)),
            Some(None) => None,
            Some(Some(version)) => Some(Arc::new(table.as_planned_against(*version)?)),
        })
    }

    pub(super) fn open_iceberg(&self, pointer: Pointer) -> Result<Option<Arc<dyn Table>>> {
        self.pin_iceberg(IcebergTable::open(pointer, &self.access)?)
    }
}

/// Creates a table under a name that is free. Only a REST catalog does without a location.
pub(super) fn create_iceberg<'a>(
    pointer: Pointer,
    location: Option<String>,
    new: &'a NewTable,
    pins: &'a Pins,
) -> Result<Creation<'a>> {
    if !new.options.is_empty() {
        return Err(Error::invalid("an Iceberg table takes no options")
            .with_hint("give its properties in TBLPROPERTIES"));
    }
    let begin = move |columns: Fields| {
        if columns.is_empty() {
            return Err(
                Error::invalid("a new Iceberg table needs columns or a query").with_hint(
                    "redeal cannot give a name to an Iceberg table that is there already",
                ),
            );
        }
        let place = Birthplace {
            pointer,
            location,
            gets_files: new.has_query && !new.is_dry_run,
        };
        let definition = new.definition(pins.location("/")?, columns)?;
        begin_creation(place, &definition, &new.properties, &pins.access)
    };
    Ok(Creation::Write {
        begin: Box::new(begin),
        naming: None,
    })
}

/// Tells the user that the files of a dropped table stay.
pub(super) fn note_files_stay(table: &dyn std::fmt::Display, pins: &Pins) {
    pins.notices.push(format!(
        "{table} is an Iceberg table, so redeal drops its name and deletes none of its files"
    ));
}
