//! A table's `hoodie.properties`.

use redeal_common::{Error, Result};
use redeal_formats::Format;
use redeal_storage::Location;

use super::METADATA_FOLDER;
use crate::interface::properties::Properties;

const VERSIONS: [u32; 3] = [6, 8, 9];

pub(super) struct Config {
    pub properties: Properties,
    pub version: u32,
    /// The format of base files, or `None` if each has its own.
    pub base_format: Option<Format>,
}

impl Config {
    /// Reads the properties of the table at a location, if one is there. Refuses a table whose
    /// layout redeal does not know.
    pub fn read(root: &Location) -> Result<Option<Self>> {
        let file = root.join(METADATA_FOLDER).join("hoodie.properties");
        let Some(bytes) = file.read()? else {
            return Ok(None);
        };
        let properties = java_properties::read(&bytes[..])
            .map_err(|error| Error::data(format!("{file} is damaged: {error}")))?;
        let config = Self::of(properties.into_iter().collect());
        config.map(Some).map_err(|error| error.at(root))
    }

    fn of(properties: Properties) -> Result<Self> {
        let mut config = Self {
            properties,
            version: 0,
            base_format: None,
        };
        let version = config.get("hoodie.table.version").unwrap_or("0");
        let known = version.parse().ok().filter(|own| VERSIONS.contains(own));
        config.version = known.ok_or_else(|| {
            Error::invalid(format!(
                "a Hudi table of version {version} is not supported"
            ))
            .with_hint("upgrade it with Hudi to version 6, 8 or 9")
        })?;
        config.check_among("hoodie.table.type", &["COPY_ON_WRITE", "MERGE_ON_READ"])?;
        config.check_among("hoodie.table.format", &["native"])?;
        config.check_among("hoodie.bootstrap.base.path", &[])?;
        const BASE_FORMAT: &str = "hoodie.table.base.file.format";
        config.check_among(BASE_FORMAT, &["PARQUET", "ORC"])?;
        if !config.is_set("hoodie.table.multiple.base.file.formats.enable") {
            let name = config.get(BASE_FORMAT).unwrap_or("parquet");
            config.base_format = Format::named(&name.to_lowercase());
        }
        Ok(config)
    }

    /// Returns a property, unless it is absent or empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.properties.get(key)?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        Some(self.get(key)?.eq_ignore_ascii_case("true"))
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    /// Refuses a property that is set to any but these values.
    pub fn check_among(&self, key: &str, known: &[&str]) -> Result<()> {
        match self.get(key) {
            Some(value) if !known.iter().any(|own| own.eq_ignore_ascii_case(value)) => Err(
                Error::invalid(format!("the Hudi property {key}={value} is not supported")),
            ),
            _ => Ok(()),
        }
    }

    /// Returns the items of a property that separates them by commas.
    pub fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        let items = items.filter(|item| !item.is_empty());
        items.map(str::to_owned).collect()
    }

    /// Says whether instants have completion times, and logs are named after their own instants.
    pub fn has_completion_times(&self) -> bool {
        self.version >= 8
    }

    pub fn is_merge_on_read(&self) -> bool {
        let kind = self.get("hoodie.table.type");
        kind.is_some_and(|kind| kind.eq_ignore_ascii_case("MERGE_ON_READ"))
    }

    pub fn has_meta_columns(&self) -> bool {
        self.flag("hoodie.populate.meta.fields") != Some(false)
    }

    pub fn key_fields(&self) -> Vec<String> {
        self.list("hoodie.table.recordkey.fields")
    }

    pub fn ordering_fields(&self) -> Vec<String> {
        match self.list("hoodie.table.ordering.fields") {
            none if none.is_empty() => self.list("hoodie.table.precombine.field"),
            fields => fields,
        }
    }

    pub fn timeline_folder(&self, root: &Location) -> Location {
        let metadata = root.join(METADATA_FOLDER);
        if !self.has_completion_times() {
            return metadata;
        }
        metadata.join(self.get("hoodie.timeline.path").unwrap_or("timeline"))
    }

    pub fn history_folder(&self, root: &Location) -> Location {
        let name = self.get("hoodie.timeline.history.path");
        self.timeline_folder(root).join(name.unwrap_or("history"))
    }
}
