//! Lists, creates and drops the databases of all catalogs.

use std::collections::BTreeSet;

use redeal_common::{Error, Result};

use super::catalogs::{Catalogs, with_prefix};
use super::change::CatalogChange;
use super::interface::Catalog;
use super::name::{
    DEFAULT_DATABASE, METASTORE_PREFIX, TableName, WAREHOUSE_PREFIX, check_database_name,
    without_catalog,
};

impl Catalogs<'_> {
    /// Returns the databases of all catalogs, by the names that a statement uses.
    pub fn databases(&self) -> Result<BTreeSet<String>> {
        let in_metastore = self.metastore.databases()?;
        if self.prefers_metastore {
            return Ok(in_metastore);
        }
        let mut all = self.warehouse.databases()?;
        all.extend(
            in_metastore
                .iter()
                .map(|name| format!("{METASTORE_PREFIX}{name}")),
        );
        Ok(all)
    }

    /// Returns the name that a statement gives to a database, with its catalog's prefix.
    pub fn full_database(&self, database: &str) -> String {
        with_prefix(database, self.prefers_metastore)
    }

    /// Fails unless the database exists.
    pub fn check_database(&self, database: &str) -> Result<()> {
        if let Some(imagined) = self
            .imagined
            .filter(|all| all.databases.contains_key(database))
        {
            return imagined.check_database(database);
        }
        let (catalog, name) = self.route_database(database)?;
        catalog.check_database(name)
    }

    /// Returns the names of the tables in a database, which must exist.
    pub fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        let (catalog, name) = self.route_database(database)?;
        catalog.check_database(name)?;
        if !database.starts_with(METASTORE_PREFIX) {
            let folder = self.warehouse.tables_folder(name)?;
            self.pins.access.check(&folder)?;
        }
        catalog.tables(name)
    }

    fn has_database(&self, name: &str) -> Result<bool> {
        match self.imagined.and_then(|all| all.databases.get(name)) {
            Some(exists) => Ok(*exists),
            None => match name.strip_prefix(METASTORE_PREFIX) {
                Some(own) => self.metastore.has_database(own),
                None => self.warehouse.has_database(name),
            },
        }
    }

    /// Says whether the database of a table's name exists.
    pub fn has_database_of(&self, name: &TableName) -> Result<bool> {
        self.has_database(&self.full_qualifier(name))
    }

    /// Returns the change that creates a database, or `None` if it exists.
    pub fn create_database(
        &self,
        name: &str,
        location: Option<&str>,
    ) -> Result<Option<CatalogChange>> {
        check_database_name(name)?;
        if TableName::is_reserved(without_catalog(name)) {
            return Err(Error::invalid(format!(
                "{name} names a format, and cannot name a database"
            )));
        }
        if self.has_database(name)? {
            return Ok(None);
        }
        self.imagine_database(name, true);
        if let Some(own) = name.strip_prefix(METASTORE_PREFIX) {
            return self
                .metastore
                .create_database(own, location, &self.pins)
                .map(Some);
        }
        let Some(location) = location else {
            return Ok(Some(CatalogChange::CreateDatabase(name.into())));
        };
        let location = self.pins.location(location)?.resolved();
        self.pins.access.check(&location)?;
        if self
            .imagined
            .is_some_and(|all| all.databases.contains_key(name))
        {
            // The folder may still hold the tables that the script would have dropped.
            return Ok(Some(CatalogChange::Nothing));
        }
        self.warehouse.create_database_at(name, &location).map(Some)
    }

    /// Returns the change that drops a database, or `None` if there is none. It
    /// must be empty unless the drop `cascades`.
    pub fn drop_database(&self, name: &str, cascades: bool) -> Result<Option<CatalogChange>> {
        check_database_name(name)?;
        if !self.has_database(name)? {
            return Ok(None);
        }
        let (catalog, own_name) = self.route_database(name)?;
        if own_name == DEFAULT_DATABASE {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        let is_in_metastore = name.starts_with(METASTORE_PREFIX);
        let prefix = if is_in_metastore {
            ""
        } else {
            WAREHOUSE_PREFIX
        };
        let named = |own: String| TableName {
            qualifier: Some(format!("{prefix}{name}")),
            name: own,
            ..TableName::default()
        };
        let mut changes = Vec::new();
        let mut drop = |what: &str, own: &TableName, change: Option<CatalogChange>| {
            if change.is_some() && !cascades {
                let cause = format!("the database {name} still holds the {what} {}", own.name);
                return Err(
                    Error::invalid(cause).with_hint("to drop all that it holds, add CASCADE")
                );
            }
            changes.extend(change);
            Ok(())
        };
        for own in catalog.tables(own_name)?.into_iter().map(named) {
            match self.view(&own)? {
                Some(view) => drop(
                    "view",
                    &own,
                    Some(self.change_view(&own, Some(view), None)?),
                )?,
                None => drop("table", &own, self.drop_table(&own)?)?,
            }
        }
        for own in self.warehouse.functions(name)?.into_iter().map(named) {
            if let Some(old) = self.function(&own)? {
                drop(
                    "function",
                    &own,
                    Some(self.change_function(&own, Some(old), None)?),
                )?;
            }
        }
        if !is_in_metastore && self.imagined.is_none() {
            let folders = changes.iter().filter_map(|change| match change {
                CatalogChange::DropTable { table, .. } => Some(table.as_str()),
                _ => None,
            });
            self.warehouse.check_holds_only(name, &folders.collect())?;
        }
        self.imagine_database(name, false);
        let last = if is_in_metastore {
            self.metastore.drop_database(own_name)?
        } else {
            CatalogChange::DropDatabase(name.into())
        };
        if changes.is_empty() {
            return Ok(Some(last));
        }
        changes.push(last);
        Ok(Some(CatalogChange::Several(changes)))
    }
}
