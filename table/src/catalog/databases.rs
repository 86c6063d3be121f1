//! Lists, creates and drops the databases of all catalogs.

use std::collections::BTreeSet;

use redeal_common::{Error, Result};

use super::catalogs::{Catalogs, with_prefix};
use super::change::CatalogChange;
use super::interface::Catalog;
use super::metastore_creation::spell_location;
use super::name::{
    DEFAULT_DATABASE, TableName, WAREHOUSE_PREFIX, catalog_of, check_database_name, without_catalog,
};
use super::servers::no_such_catalog;

impl Catalogs<'_> {
    /// Returns the databases of all catalogs, by the names that a statement uses.
    pub fn databases(&self) -> Result<BTreeSet<String>> {
        if let Some(usual) = &self.usual_catalog {
            let catalog = self.by_prefix.get(usual);
            return catalog.ok_or_else(|| no_such_catalog(usual))?.databases();
        }
        let mut all = self.warehouse.databases()?;
        for (prefix, catalog) in &self.by_prefix {
            let own = catalog.databases()?.into_iter();
            all.extend(own.map(|name| format!("{prefix}.{name}")));
        }
        Ok(all)
    }

    /// Returns the name that a statement gives to a database, with its catalog's prefix.
    pub fn full_database(&self, database: &str) -> String {
        with_prefix(database, self.usual_catalog.as_deref())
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
        if catalog_of(database).is_none() {
            let folder = self.warehouse.tables_folder(name)?;
            self.pins.access.check(&folder)?;
        }
        catalog.tables(name)
    }

    fn has_database(&self, name: &str) -> Result<bool> {
        match self.imagined.and_then(|all| all.databases.get(name)) {
            Some(exists) => Ok(*exists),
            None => match self.named_catalog_of(name)? {
                Some(catalog) => catalog.has_database(without_catalog(name)),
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
        if let Some(catalog) = self.named_catalog_of(name)? {
            let spelled = location.map(|given| spell_location(given, &self.pins));
            if let Some(given) = location {
                self.pins
                    .access
                    .check(&self.pins.location(given)?.resolved())?;
            }
            let own_name = without_catalog(name);
            return Ok(Some(
                catalog.create_database(own_name, spelled.transpose()?),
            ));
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
        let named_catalog = self.named_catalog_of(name)?;
        let prefix = if named_catalog.is_some() {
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
        if named_catalog.is_none() && self.imagined.is_none() {
            let folders = changes.iter().filter_map(|change| match change {
                CatalogChange::DropTable { table, .. } => Some(table.as_str()),
                _ => None,
            });
            self.warehouse.check_holds_only(name, &folders.collect())?;
        }
        self.imagine_database(name, false);
        let last = match named_catalog {
            Some(catalog) => catalog.drop_database(own_name),
            None => CatalogChange::DropDatabase(name.into()),
        };
        if changes.is_empty() {
            return Ok(Some(last));
        }
        changes.push(last);
        Ok(Some(CatalogChange::Several(changes)))
    }
}
