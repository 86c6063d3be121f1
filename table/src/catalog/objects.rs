//! What [`Catalogs`] does about views, functions and new names.

use std::collections::BTreeSet;

use redeal_common::{Error, Result, unsupported};

use super::catalogs::Catalogs;
use super::change::CatalogChange;
use super::imagined::Thing;
use super::name::{TableName, check_name};
use super::view::{StoredFunction, View};

impl Catalogs<'_> {
    /// Reads a view. Returns `None` if the name is free, a table's or a path.
    pub fn view(&self, name: &TableName) -> Result<Option<View>> {
        let (catalog, id) = self.route(name)?;
        catalog.load_view(&id, &self.pins)
    }

    /// Returns the names of the views in a database, which must exist.
    pub fn views(&self, database: &str) -> Result<BTreeSet<String>> {
        let (catalog, name) = self.route_database(database)?;
        catalog.check_database(name)?;
        catalog.views(name)
    }

    /// See [`Catalog::change_view`](super::Catalog::change_view).
    pub fn change_view(
        &self,
        name: &TableName,
        old: Option<View>,
        new: Option<View>,
    ) -> Result<CatalogChange> {
        self.check_database(&self.full_qualifier(name))?;
        let (catalog, id) = self.route(name)?;
        let thing = new
            .clone()
            .map_or(Thing::Gone, |new| Thing::View(Box::new(new)));
        self.imagine(name, thing);
        catalog.change_view(&id, old, new, &self.pins)
    }

    /// Reads a function. Only the warehouse keeps functions.
    pub fn function(&self, name: &TableName) -> Result<Option<StoredFunction>> {
        let full_name = self.full_name(name);
        if let Some(imagined) = self.imagined.and_then(|all| all.functions.get(&full_name)) {
            return Ok(imagined.clone());
        }
        match self.database_of_function(name) {
            Ok(database) => self.warehouse().function(&database, &name.name),
            Err(_) => Ok(None),
        }
    }

    /// Returns the names of the functions in the database that is in use.
    pub fn functions(&self) -> Result<BTreeSet<String>> {
        let database = self.full_qualifier(&TableName::default());
        if check_name(&database).is_err() {
            return Ok(BTreeSet::new());
        }
        self.warehouse().functions(&database)
    }

    /// Returns the change that creates, replaces or drops a function.
    pub fn change_function(
        &self,
        name: &TableName,
        old: Option<StoredFunction>,
        new: Option<StoredFunction>,
    ) -> Result<CatalogChange> {
        let database = self.database_of_function(name)?;
        self.check_database(&self.full_qualifier(name))?;
        if let Some(next) = &mut *self.next_imagined.borrow_mut() {
            next.functions.insert(self.full_name(name), new.clone());
        }
        Ok(CatalogChange::Function {
            database,
            name: name.name.clone(),
            old,
            new,
        })
    }

    fn database_of_function(&self, name: &TableName) -> Result<String> {
        check_name(&name.name)?;
        let database = self.full_qualifier(name);
        if check_name(&database).is_err() {
            return Err(unsupported("storing a function in a metastore")
                .with_hint("use CREATE TEMPORARY FUNCTION"));
        }
        Ok(database)
    }

    /// Returns the change that gives a table or a view a name that is free.
    pub fn rename(&self, from: &TableName, to: &TableName) -> Result<CatalogChange> {
        if from.format().is_some() || to.format().is_some() {
            return Err(Error::invalid(
                "RENAME TO takes the names of tables, not paths",
            ));
        }
        let thing = match self.view(from)? {
            Some(view) => Thing::View(Box::new(view)),
            None => self.thing_of(from)?,
        };
        self.check_database(&self.full_qualifier(to))?;
        if self.view(to)?.is_some() || self.find(to)?.is_some() {
            return Err(Error::invalid(format!("{to} already exists")));
        }
        let (catalog, from_id) = self.real_route(from)?;
        let (other, to_id) = self.real_route(to)?;
        if !std::ptr::addr_eq(catalog, other) {
            return Err(unsupported("moving a table to another catalog"));
        }
        let is_imagined = self.is_imagined(from) || self.is_imagined(to);
        self.imagine(from, Thing::Gone);
        self.imagine(to, thing);
        if is_imagined {
            return Ok(CatalogChange::Nothing);
        }
        catalog.rename(&from_id, &to_id, &self.pins)
    }

    /// Fails unless a table exists. Only a check needs to know what it is, which may take a listing.
    fn thing_of(&self, name: &TableName) -> Result<Thing> {
        let table = self.latest(name)?;
        if self.imagined.is_none() {
            return Ok(Thing::Unknown);
        }
        let changes_rows = table.check_supports(crate::Capability::ChangeRows, "");
        Ok(Thing::Table {
            definition: Box::new(table.definition()?.clone()),
            is_plain: changes_rows.is_err(),
        })
    }
}
