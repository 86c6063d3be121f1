//! The names in an Iceberg REST catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use redeal_common::{Error, Result, nearest, unsupported, with_near_name};

use super::change::CatalogChange;
use super::iceberg::{create_iceberg, note_files_stay};
use super::interface::{Catalog, Creation, Identity, NamedCatalog, NewTable};
use super::metastore_creation::spell_location;
use super::name::TableId;
use super::pins::Pins;
use crate::iceberg::{self, Pointer, RestChange, RestEndpoint, RestTable};
use crate::interface::Table;

pub(super) struct RestCatalog(pub RestEndpoint);

impl RestCatalog {
    fn table(&self, id: &TableId) -> RestTable {
        RestTable {
            endpoint: self.0.clone(),
            namespace: id.database.clone(),
            name: id.table().into(),
        }
    }
}

impl NamedCatalog for RestCatalog {
    fn has_database(&self, name: &str) -> Result<bool> {
        self.0.has_namespace(name)
    }

    fn create_database(&self, name: &str, location: Option<String>) -> CatalogChange {
        RestChange::create_namespace(&self.0, name, location).into()
    }

    fn drop_database(&self, name: &str) -> CatalogChange {
        RestChange::drop_namespace(&self.0, name).into()
    }

    fn usual_format(&self) -> Option<&'static str> {
        Some(iceberg::NAME)
    }
}

impl Catalog for RestCatalog {
    fn databases(&self) -> Result<BTreeSet<String>> {
        self.0.namespaces()
    }

    fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        self.0.tables(database)
    }

    fn check_database(&self, database: &str) -> Result<()> {
        if self.has_database(database)? {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the database {}.{database} does not exist",
            self.0.name
        )))
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        pins.open_iceberg(Pointer::Rest(self.table(id)))
    }

    fn identify(&self, id: &TableId, _: &Pins) -> Result<Identity> {
        let full_name = format!("{}.{} at {}", id.database, id.table(), self.0.address());
        Ok(Identity {
            place: full_name.clone(),
            full_name,
            is_in_warehouse: false,
        })
    }

    fn missing(&self, id: &TableId, _: &Pins) -> Result<Error> {
        self.check_database(&id.database)?;
        let error = Error::invalid(format!("the table {} does not exist", self.table(id)));
        let others = self.tables(&id.database)?;
        if let Some(other) = others.iter().find(|own| own.to_lowercase() == id.table()) {
            return Ok(error.with_hint(format!(
                "the catalog has {other}, but redeal asks for every name in lower case"
            )));
        }
        Ok(with_near_name(error, nearest(id.table(), others)))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if let Some(table) = self.load(id, pins)? {
            return Ok(Creation::Exists(Some(table)));
        }
        if !new.is_iceberg() {
            return Err(unsupported(
                "a table in a REST catalog that is not USING iceberg",
            ));
        }
        self.check_database(&id.database)?;
        let location = new.location.as_ref().map(|own| spell_location(own, pins));
        let pointer = Pointer::Rest(self.table(id));
        create_iceberg(pointer, location.transpose()?, new, pins)
    }

    fn drop_table(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>> {
        let table = self.table(id);
        let Some(id) = table.id()? else {
            return Ok(None);
        };
        note_files_stay(&table, pins);
        Ok(Some(RestChange::drop_table(table, id).into()))
    }

    fn rename(&self, from: &TableId, to: &TableId, pins: &Pins) -> Result<CatalogChange> {
        let Some(id) = self.table(from).id()? else {
            return Err(self.missing(from, pins)?);
        };
        Ok(RestChange::rename(self.table(from), self.table(to), id).into())
    }
}
