//! Tables that were created with a `LOCATION` among a database's own tables.
//!
//! Any table in such a place would pass for one of the database's own, whose files a `DROP` deletes.
//! So the database gets a mark with the table's id. The mark outlasts the table's name, as the files do.

use redeal_common::Result;
use redeal_storage::Location;
use serde::{Deserialize, Serialize};

use super::external::ExternalTable;
use super::interface::Catalog;
use super::warehouse::Warehouse;
use super::{dropping, entries};

/// The ending of a mark, which is named as the folder.
pub(super) const GUEST: &str = ".guest";

#[derive(PartialEq, Serialize, Deserialize)]
struct Mark {
    table_id: String,
}

impl Warehouse {
    /// Marks the table that an entry names, if it lies among a database's tables.
    pub(super) fn mark_if_guest(&self, entry: &ExternalTable) -> Result<()> {
        let root = Location::from_text(&entry.location)?;
        let Some(parent) = root.ancestors().nth(1) else {
            return Ok(());
        };
        for database in self.databases()? {
            if self.tables_folder(&database)?.resolved() == parent
                && let Some(table_id) = dropping::id_of(&root)?
            {
                let path = self.entry_path(&database, &root.name(), GUEST);
                let old = entries::read(&path)?;
                entries::replace(&path, &root.name(), old.as_ref(), Some(&Mark { table_id }))?;
            }
        }
        Ok(())
    }

    /// Says whether the folder of this name, among a database's tables, holds a guest.
    pub(super) fn is_guest(&self, database: &str, name: &str) -> Result<bool> {
        let Some(Mark { table_id }) = entries::read(&self.entry_path(database, name, GUEST))?
        else {
            return Ok(false);
        };
        dropping::still_holds(&self.tables_folder(database)?.join(name), Some(&table_id))
    }
}
