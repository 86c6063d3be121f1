//! The warehouse's entry for a table that lies outside it.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::{Format, Options, Zone};
use redeal_storage::Location;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::interface::NewTable;
use super::pins::Pins;
use crate::delta::schema;
use crate::files::{Described, FilesTable, PlainFiles};
use crate::hive::{check_property, has_no_effect, position_option, with_hive_delimiters};
use crate::interface::properties::Properties;
use crate::interface::{ColumnRules, Evolution, Partitioning, Redefinition};

/// The version of the entries that this build writes, and the latest that it reads.
pub(super) const ENTRY_VERSION: u32 = 1;

/// Where a table outside the warehouse is, and how its files are read.
///
/// If the location holds a table with a definition of its own, nothing else here counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExternalTable {
    version: u32,
    pub(super) location: String,
    /// Whether it was a Delta table when it got its name. Then it is never read as plain files.
    pub(super) is_delta: bool,
    /// Whether the table was created along with the name, and so never had another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) was_created_here: bool,
    format: Option<Format>,
    /// The declared columns, spelled as in a Delta log.
    schema: Option<Value>,
    partition_columns: Vec<String>,
    options: BTreeMap<String, String>,
    properties: Properties,
    comment: Option<String>,
}

impl ExternalTable {
    /// Returns the entry of a table that holds its own definition.
    pub(super) fn pointing_to(location: &Location, was_created_here: bool) -> Result<Self> {
        Ok(Self {
            version: ENTRY_VERSION,
            location: location.text()?,
            is_delta: true,
            was_created_here,
            ..Self::default()
        })
    }

    /// Returns the entry of the plain files that a `CREATE EXTERNAL TABLE` describes.
    pub(super) fn describing(location: &Location, new: &NewTable, pins: &Pins) -> Result<Self> {
        if new.has_query {
            return Err(unsupported("an external table AS SELECT")
                .with_hint("to write plain files, use COPY … TO"));
        }
        let format = |name: &String| {
            Format::named(name)
                .ok_or_else(|| unsupported(format!("the format {}", name.to_uppercase())))
        };
        let format = new.format.as_ref().map(format).transpose()?;
        let is_open_csv = new.options.iter().any(|(key, _)| key == "serde");
        let mut entry = Self {
            version: ENTRY_VERSION,
            location: location.text()?,
            format,
            options: checked_options(format, is_open_csv, &new.options)?,
            comment: new.comment.clone(),
            ..Self::default()
        };
        entry.set_properties(&new.properties)?;
        let mut options = Options::new(&entry.options)?;
        options.resolve_paths(&pins.working_directory)?;
        entry.options.clone_from(options.given());
        entry.files()?.bad_records_folder(&pins.access)?;
        if (is_open_csv || format == Some(Format::HiveText))
            && let Some(delimiter) = entry.options.get("delimiter")
            && delimiter.replace("\\t", "\t").chars().count() > 1
        {
            pins.notices.push(format!(
                "warning: fields are separated by the whole of '{delimiter}', \
                 but Hive would take only its first character"
            ));
        }
        let columns = new.declared.clone()?;
        entry.partition_columns = Partitioning::named(&columns, &new.partition_columns)?.names();
        if columns.is_empty() {
            // The files must give the columns, so a fault in them is reported at once.
            entry.files()?.open(&pins.access, &mut Vec::new())?;
            return Ok(entry);
        }
        entry.declare(&columns)?;
        new.definition(location.clone(), columns)?;
        if location.names()?.is_empty()
            && matches!(location, Location::Local(path) if !path.exists())
        {
            pins.notices
                .push(format!("there is nothing at {location} yet"));
        }
        Ok(entry)
    }

    /// Returns the entry's plain files as a table.
    pub(super) fn table(&self, pins: &Pins) -> Result<FilesTable> {
        let described = Described {
            options: self.options.clone(),
            properties: self.properties.clone(),
            comment: self.comment.clone(),
        };
        Ok(FilesTable::new(
            pins.with_settings(self.files()?),
            Some(described),
            &pins.access,
            &pins.notices,
        ))
    }

    /// Returns the entry after an `ALTER TABLE` on the table that the statement calls `name`.
    pub(super) fn redefined(&self, change: &Redefinition, name: &str) -> Result<Self> {
        let mut new = self.clone();
        change.apply_to_comment(&mut new.comment);
        match change {
            Redefinition::SetProperties(properties) => new.set_properties(properties)?,
            Redefinition::UnsetProperties(keys) => {
                for key in *keys {
                    new.properties.remove(key);
                    if let Some(option) = Options::name_of(key) {
                        new.options.remove(option);
                    }
                }
            }
            Redefinition::SortOrder(_) => return Err(Redefinition::no_sort_order()),
            Redefinition::Columns(alter) => {
                let Some(declared) = self.files()?.declared else {
                    return Err(Error::invalid(format!(
                        "{name} takes its columns from its files"
                    )));
                };
                new.declare(&alter(&ColumnRules {
                    columns: &declared,
                    partition_columns: &self.partition_columns,
                    evolution: Evolution {
                        may_widen: true,
                        by_position: matches!(self.format, None | Some(Format::HiveText)),
                    },
                    pads_chars: true,
                    is_mapped: false,
                })?)?;
            }
        }
        new.files()?.options.bad_records_folder()?;
        Ok(new)
    }

    fn declare(&mut self, columns: &Fields) -> Result<()> {
        self.schema = Some(schema::to_json(columns, None)?);
        Ok(())
    }

    fn files(&self) -> Result<PlainFiles> {
        let mut options = self.options.clone();
        options.extend(position_option(self.format, &self.properties));
        Ok(PlainFiles {
            location: Location::from_text(&self.location)?,
            is_manifest: false,
            format: self.format,
            options: Options::new(&options)?,
            declared: self.schema.clone().map(schema::from_json).transpose()?,
            partition_columns: self.partition_columns.clone(),
            zone: Zone::utc().clone(),
        })
    }

    /// Hive keeps some options among a table's properties, so those become options here.
    fn set_properties(&mut self, properties: &[(String, String)]) -> Result<()> {
        for pair @ (key, value) in properties {
            let changes_rows =
                ["skip.footer.line.count", "transactional", "primaryKey"].contains(&key.as_str());
            if changes_rows && !["0", "false"].contains(&value.as_str()) {
                return Err(unsupported(format!("the property '{key}'='{value}'")));
            }
            check_property(self.format, key, value)?;
            let is_delimiter = key == "serialization.format"
                && self.format == Some(Format::HiveText)
                && !self.options.contains_key("delimiter");
            let is_option = match Options::name_of(key) {
                // Tools such as Sqoop note an Avro schema in tables of other formats too.
                Some(Options::AVRO_SCHEMA) => self.format == Some(Format::Avro),
                name => name.is_some() && key != "comment",
            };
            if is_delimiter || is_option {
                let is_open_csv = self.options.contains_key("serde");
                let given = std::slice::from_ref(pair);
                self.options
                    .extend(checked_options(self.format, is_open_csv, given)?);
            } else {
                self.properties.insert(key.clone(), value.clone());
            }
        }
        Ok(())
    }
}

fn checked_options(
    format: Option<Format>,
    is_open_csv: bool,
    given: &[(String, String)],
) -> Result<BTreeMap<String, String>> {
    let mut given = given.to_vec();
    given.retain(|(key, _)| !has_no_effect(format, is_open_csv, key));
    if format == Some(Format::HiveText) {
        given = with_hive_delimiters(&given)?;
    }
    for (key, value) in &given {
        check_property(format, key, value)?;
    }
    // Hive repeats the delimiter under this name, and has only one way to end a line.
    given.retain(|(key, _)| !["serialization.format", "line.delim"].contains(&key.as_str()));
    let options = Options::new(given.iter().map(|(key, value)| (key, value)))?;
    Ok(options.given().clone())
}
