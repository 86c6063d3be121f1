//! What `ALTER TABLE` makes of a table's entry.

use arrow::datatypes::{FieldRef, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Format;

use super::change::MetastoreChange;
use super::clock::{CALENDAR, Clock, TIMESTAMPS, allows_gregorian};
use super::entry::{MetastoreEntry, column_record};
use super::field_ids::{COLUMN_COMMENT, COLUMNS};
use super::serde_properties::check_property;
use super::spark_schema::SparkSchema;
use super::table::{HEEDED_PROPERTIES, HiveTable};
use super::wire::Value;
use crate::interface::properties::{
    Properties, ROW_COUNT_GUARD, file_retention_ms, flag, target_file_size,
};
use crate::interface::{ColumnRules, Evolution, Redefinition};

/// The starts of the keys of properties that promise what a table of plain files cannot do, or that
/// say what kind of table it is.
const RESERVED_KEYS: [&str; 8] = [
    "delta.",
    "redeal.",
    "primarykey",
    "precombinefield",
    "transactional",
    "spark.sql.sources.",
    "storage_handler",
    "table_type",
];

fn check_is_free(key: &str) -> Result<()> {
    let lower = key.to_lowercase();
    let is_reserved = RESERVED_KEYS.iter().any(|start| lower.starts_with(start));
    let is_heeded = HEEDED_PROPERTIES.contains(&key) || [TIMESTAMPS, CALENDAR].contains(&key);
    // Parts of the metastore know this key only in capitals, and other parts in any letter case.
    if (is_reserved && !is_heeded) || (lower == "external" && key != "EXTERNAL") {
        return Err(unsupported(format!("the property '{key}' in a metastore")));
    }
    Ok(())
}

/// Refuses properties that a table with files of this format could not uphold.
pub(crate) fn check_properties(format: Option<Format>, given: &Properties) -> Result<()> {
    for (key, value) in given {
        if key != "transactional" || !value.eq_ignore_ascii_case("false") {
            check_is_free(key)?;
        }
        check_property(format, key, value)?;
    }
    flag(given, "EXTERNAL")?;
    flag(given, ROW_COUNT_GUARD)?;
    target_file_size(given)?;
    file_retention_ms(given)?;
    Clock::chosen_by(given)?;
    allows_gregorian(given)?;
    Ok(())
}

impl HiveTable {
    /// Returns the change that an `ALTER TABLE` makes to the table's entry.
    pub fn redefinition(&self, change: &Redefinition) -> Result<MetastoreChange> {
        let mut parameters = self.entry.parameters();
        let new = match change {
            Redefinition::SetProperties(given) => {
                let given = Properties::from_iter(given.iter().cloned());
                check_properties(self.entry.format(), &given)?;
                parameters.extend(given);
                self.with_properties(&parameters)?
            }
            Redefinition::UnsetProperties(keys) => {
                for key in *keys {
                    check_is_free(key)?;
                    parameters.remove(key);
                }
                self.with_properties(&parameters)?
            }
            Redefinition::SortOrder(_) => return Err(Redefinition::no_sort_order()),
            Redefinition::Columns(alter) => self.with_columns(&alter(&ColumnRules {
                columns: self.source.schema.fields(),
                partition_columns: &self.source.partitioning.names(),
                evolution: Evolution {
                    may_widen: true,
                    by_position: true,
                },
                pads_chars: true,
                is_mapped: false,
            })?)?,
        };
        let old = self.entry.clone();
        Ok(MetastoreChange::alter(&self.handle, old, new, &self.access))
    }

    /// Returns the entry with other parameters. The parameter `EXTERNAL` decides its type.
    fn with_properties(&self, parameters: &Properties) -> Result<MetastoreEntry> {
        let entry = self.entry.clone().with_parameters(parameters);
        if entry.parameter("EXTERNAL") == self.entry.parameter("EXTERNAL") {
            return Ok(entry);
        }
        let is_external = flag(parameters, "EXTERNAL")?;
        Ok(entry.with_ownership(!is_external))
    }

    /// Returns the entry with these columns. They may differ from the present ones only by more
    /// columns at the end and by comments, since engines disagree on what other changes mean.
    fn with_columns(&self, all: &Fields) -> Result<MetastoreEntry> {
        let old = &self.source.reading.fields;
        let keys = &self.source.partitioning.columns;
        let (stored, new_keys) = all.split_at(all.len().saturating_sub(keys.len()));
        let is_kept = |(old, new): (&_, &_)| is_same_column(old, new);
        if new_keys != keys || stored.len() < old.len() || !old.iter().zip(stored).all(is_kept) {
            return Err(Error::invalid(format!(
                "{} is plain files in a metastore, where a column can only be added at the end \
                 or get a comment",
                self.handle
            ))
            .with_hint("change its columns with Hive or Spark"));
        }
        let added = Fields::from(stored[old.len()..].to_vec());

        let mut parameters = self.entry.parameters();
        let mut spark_schema = SparkSchema::of(&parameters)?;
        let mut records = self.entry.storage().records(COLUMNS);
        let has_records = self.entry.spark_text_format().is_none();
        for (at, (old, new)) in old.iter().zip(stored).enumerate() {
            let comment = new.metadata().get("comment");
            let Some(comment) = comment.filter(|_| comment != old.metadata().get("comment")) else {
                continue;
            };
            if let Some(schema) = &mut spark_schema {
                schema.set_comment(new.name(), comment);
            }
            if has_records {
                records[at]
                    .0
                    .insert(COLUMN_COMMENT, comment.as_str().into());
            }
        }
        if has_records {
            for column in &added {
                records.push(column_record(column)?);
            }
        }
        if let Some(mut schema) = spark_schema {
            schema.add(&added, keys.len())?;
            schema.store_in(&mut parameters);
        }
        let storage = self.entry.storage().with(COLUMNS, Value::records(records));
        Ok(self
            .entry
            .clone()
            .with_storage(storage)
            .with_parameters(&parameters))
    }
}

fn is_same_column(old: &FieldRef, new: &FieldRef) -> bool {
    old.name() == new.name() && old.data_type() == new.data_type() && new.is_nullable()
}
