//! The entry of an Iceberg table, which points to the table's current metadata file.
//!
//! A Hive Metastore replaces an entry whatever it holds, so Iceberg's writers take an exclusive
//! lock, look at the entry, and only then replace it. Glue needs no lock, since it refuses an entry
//! that was read before its latest change.

use arrow::datatypes::Fields;
use redeal_common::{Error, ErrorKind, JobId, Result};

use super::client::Handle;
use super::entry::{CREATOR, MetastoreEntry};
use super::field_ids::*;
use super::mutation::Mutation;
use super::new_entry::Layout;
use super::types;
use super::wire::{Record, Value};
use super::write_lock::WriteLock;
use crate::interface::Offer;

pub(super) const METADATA_LOCATION: &str = "metadata_location";

/// A change of the metadata file to which an entry points.
pub(crate) struct Repointing<'a> {
    pub job: JobId,
    /// The file to which the entry must still point, or `None` if the entry is created.
    pub old: Option<&'a str>,
    pub new: &'a str,
    /// Writes the new file. It is called last, so that a lost race leaves no such file.
    pub write_new: &'a dyn Fn() -> Result<()>,
    /// The table's location and columns, which the entry shows to engines that know no Iceberg.
    pub folder: &'a str,
    pub columns: &'a Fields,
    pub uses_lock: bool,
}

impl Handle {
    /// Returns the path of the current metadata file, or `None` if the name is no Iceberg table's.
    pub fn metadata_location(&self) -> Result<Option<String>> {
        let Some(entry) = self.entry()?.filter(MetastoreEntry::is_iceberg) else {
            return Ok(None);
        };
        let file = entry.parameters().remove(METADATA_LOCATION);
        file.map(Some).ok_or_else(|| {
            Error::invalid(format!(
                "{self} is an Iceberg table whose entry has no {METADATA_LOCATION}"
            ))
            .with_hint("name the table by its path, as in iceberg.`path`")
        })
    }

    pub fn repoint(&self, change: &Repointing) -> Offer {
        let needs_lock = change.uses_lock && change.old.is_some() && !self.metastore.is_glue();
        let lock = needs_lock.then(|| WriteLock::take(self, change.job));
        let lock = match lock.transpose() {
            Ok(lock) => lock,
            Err(error) => return Offer::Refused(error),
        };
        let prepared = self.mutation_for(change).and_then(|mutation| {
            (change.write_new)()?;
            lock.as_ref().map(WriteLock::renew).transpose()?;
            Ok(mutation)
        });
        let turn = self.metastore.last_turn();
        let offer = match prepared.map(|mutation| self.mutate(turn, mutation)) {
            Ok(Ok(())) => Offer::Accepted,
            Ok(Err(error)) if error.kind == ErrorKind::Transient => {
                let now = self.metadata_location().ok().flatten();
                if now.as_deref() != Some(change.new) {
                    // The lock stays, to keep others out for as long as the call may take effect.
                    return Offer::Unanswered(error);
                }
                Offer::Accepted
            }
            Ok(Err(error)) | Err(error) => Offer::Refused(error),
        };
        if let Some(lock) = lock {
            lock.release();
        }
        offer
    }

    fn mutation_for(&self, change: &Repointing) -> Result<Mutation> {
        let overtaken = || Error::new(ErrorKind::Conflict, format!("{self} has changed"));
        let columns = Value::records(change.columns.iter().map(|column| {
            let data_type = types::spell(column.data_type()).unwrap_or("string".into());
            Record::default()
                .with(COLUMN_NAME, &*column.name().to_lowercase())
                .with(COLUMN_TYPE, &*data_type)
        }));
        let (entry, old) = match (self.entry()?, change.old) {
            (Some(entry), Some(old)) => (entry, old),
            (None, None) => {
                let storage = Layout::iceberg().storage(&[], change.folder)?;
                let entry = MetastoreEntry::named(self, "")?
                    .with_storage(storage.with(COLUMNS, columns))
                    .with_ownership(false)
                    .with_parameter("table_type", "ICEBERG")
                    .with_parameter(METADATA_LOCATION, change.new)
                    .with_parameter(CREATOR, &change.job.to_string());
                return Ok(Mutation::Create(entry));
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{self} was created or dropped meanwhile"
                )));
            }
        };
        if entry
            .parameters()
            .get(METADATA_LOCATION)
            .map(String::as_str)
            != Some(old)
        {
            return Err(overtaken());
        }
        // A metastore refuses columns whose types differ by position, as after a column is dropped.
        let known = entry.declared();
        let given = Record::default()
            .with(COLUMNS, columns.clone())
            .records(COLUMNS);
        let mut pairs = known.iter().zip(&given);
        let types_stay = pairs.all(|((_, known), given)| *known == given.text(COLUMN_TYPE));
        let has_same_names = (known.iter().map(|(name, _)| name.clone()))
            .eq(given.iter().map(|column| column.text(COLUMN_NAME)));
        let mut storage = entry.storage();
        if !(types_stay && has_same_names) && (types_stay || self.metastore.is_glue()) {
            storage = storage.with(COLUMNS, columns);
        }
        let entry = entry
            .with_storage(storage)
            .with_parameter(METADATA_LOCATION, change.new)
            .with_parameter("previous_metadata_location", old);
        Ok(Mutation::Repoint(entry, old.into()))
    }
}
