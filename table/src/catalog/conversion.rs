//! `CONVERT TO DELTA`, for plain files and for a metastore's table.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;

use super::catalogs::Catalogs;
use super::change::CatalogChange;
use super::name::TableName;
use crate::delta;
use crate::files::{FilesTable, PlainFiles};
use crate::hive::HiveTable;
use crate::interface::properties::DROPPED_PARTITIONS;
use crate::interface::{Capability, ScanFiles, Table, Target, all_partitions};

/// What a `CONVERT TO DELTA` comes to.
pub enum Converted {
    /// The folder holds this table already.
    Already(Arc<dyn Table>),
    /// A commit makes the files a table.
    Planned {
        /// The write whose commit does so.
        target: Box<Target>,
        /// The files that the table will have.
        files: Arc<ScanFiles>,
    },
}

impl Catalogs<'_> {
    /// Decides what a `CONVERT TO DELTA` comes to. `keys` are the partition columns that it
    /// declares.
    pub fn convert(&self, name: &TableName, keys: &Fields) -> Result<Converted> {
        let table = self.latest(name)?;
        table.check_supports(Capability::Convert, &name.to_string())?;
        let as_any: &dyn Any = table.as_ref();
        if let Some(listed) = as_any.downcast_ref::<HiveTable>() {
            return self.convert_in_metastore(name, listed, keys);
        }
        let Some(FilesTable { files: plain, .. }) = as_any.downcast_ref() else {
            return Ok(Converted::Already(table));
        };
        if let Some(converted) = self.pins.open(&plain.location)? {
            return Ok(Converted::Already(converted));
        }
        if table.properties().contains_key(DROPPED_PARTITIONS) {
            return Err(Error::invalid(format!(
                "the folder of {name} holds dropped partitions, which a VACUUM would then delete"
            ))
            .with_hint("remove their folders, and run MSCK REPAIR TABLE"));
        }
        if plain.is_manifest {
            return Err(Error::invalid("only a folder can be converted"));
        }
        let mut files = table.scan(&all_partitions())?;
        if !keys.is_empty() {
            let others = files
                .schema
                .fields()
                .iter()
                .filter(|field| position_of(keys, field.name()).is_none());
            let with_keys = PlainFiles {
                partition_columns: keys.iter().map(|key| key.name().clone()).collect(),
                declared: Some(others.chain(keys).cloned().collect()),
                ..plain.clone()
            };
            files = Arc::new(with_keys.open(&self.pins.access, &mut Vec::new())?);
        }
        let target = delta::begin_conversion(&files, table.properties(), &self.pins.notices)
            .map_err(|error| error.with_hint(how_to_rewrite(name, &files)))?;
        self.pins.notices.push(format!(
            "warning: once {name} is converted and changed, \
             engines that list its folder will see replaced files too"
        ));
        Ok(Converted::Planned {
            target: Box::new(target),
            files,
        })
    }

    fn convert_in_metastore(
        &self,
        name: &TableName,
        table: &HiveTable,
        keys: &Fields,
    ) -> Result<Converted> {
        let files = Arc::new(table.files_to_convert(keys)?);
        let properties = table.definition.properties.clone();
        let target = delta::begin_conversion(&files, properties, &self.pins.notices)
            .map_err(|error| error.with_hint(how_to_rewrite(name, &files)))?;
        self.pins.notices.push(format!(
            "warning: once {name} is converted, only engines that know Delta read it rightly"
        ));
        Ok(Converted::Planned {
            target: Box::new(target),
            files,
        })
    }

    /// Returns the change that tells a table's catalog of its conversion, if the catalog needs one.
    pub fn registration_as_delta(&self, name: &TableName) -> Result<Option<CatalogChange>> {
        let Some(catalog) = self.named_catalog_of(&self.full_qualifier(name))? else {
            return Ok(None);
        };
        let (_, id) = self.route(name)?;
        catalog.registration_as_delta(&id, &self.pins)
    }
}

fn how_to_rewrite(name: &TableName, files: &ScanFiles) -> String {
    let keys = files.partitioning.names().join(", ");
    let partitioned = if keys.is_empty() {
        keys
    } else {
        format!(" PARTITIONED BY ({keys})")
    };
    format!("to rewrite the files, run CREATE TABLE new_table{partitioned} AS SELECT * FROM {name}")
}
