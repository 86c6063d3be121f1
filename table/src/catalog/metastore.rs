//! The names in a Hive Metastore.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, nearest, unsupported, with_near_name};

use super::change::CatalogChange;
use super::interface::{Catalog, Creation, Identity, NewTable};
use super::name::{METASTORE_PREFIX, TableId};
use super::paths::no_table_at;
use super::pins::Pins;
use crate::hive::{self, HiveTable, Metastore, Statement};
use crate::interface::{Notices, Table};

/// The metastore that the coordinator was given, if it was given one.
pub(super) struct MetastoreCatalog {
    metastore: Option<Metastore>,
    statement: Statement,
}

impl MetastoreCatalog {
    /// Opens the catalog for one statement, whose job may have been started `restarts` times before.
    pub fn new(metastore: Option<Metastore>, restarts: u32, notices: &Notices) -> Self {
        Self {
            metastore,
            statement: Statement::new(restarts, notices.clone()),
        }
    }

    fn client(&self) -> Result<&Metastore> {
        self.metastore.as_ref().ok_or_else(|| {
            Error::invalid("a name that starts with hive. needs a metastore")
                .with_hint("pass --metastore thrift://HOST:PORT; on a cluster, to the coordinator")
        })
    }

    /// Fetches a table's entry. In a replay, the table is as it was when the job ran.
    fn entry(&self, id: &TableId, pins: &Pins) -> Result<Option<HiveTable>> {
        let Some(now) = HiveTable::open(self.client()?, &id.database, id.table(), &pins.access)?
        else {
            return Ok(None);
        };
        let now = now.within(&self.statement);
        match pins.past.get(&now.definition.root) {
            Some(version) if !now.is_delta => {
                version.map(|version| now.at_version(version)).transpose()
            }
            _ => Ok(Some(now)),
        }
    }
}

/// Returns the table that an entry stands for. For some formats the entry gives only the location.
fn table_of(entry: HiveTable, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
    if entry.is_delta {
        return pins.open(&entry.definition.root);
    }
    Ok(Some(Arc::new(entry)))
}

impl Catalog for MetastoreCatalog {
    fn databases(&self) -> Result<BTreeSet<String>> {
        match &self.metastore {
            Some(client) => Ok(client.databases()?.into_iter().collect()),
            None => Ok(BTreeSet::new()),
        }
    }

    fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        Ok(self.client()?.tables(database)?.into_iter().collect())
    }

    fn check_database(&self, database: &str) -> Result<()> {
        match self.client()?.folder_of(database)? {
            Some(_) => Ok(()),
            None => Err(Error::invalid(format!(
                "the database {METASTORE_PREFIX}{database} does not exist"
            ))),
        }
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        match self.entry(id, pins)? {
            Some(entry) => table_of(entry, pins),
            None => Ok(None),
        }
    }

    fn identify(&self, id: &TableId, _: &Pins) -> Result<Identity> {
        let full_name = format!(
            "{METASTORE_PREFIX}{}.{} at {}",
            id.database,
            id.table(),
            self.client()?.addresses().join(",")
        );
        Ok(Identity {
            place: full_name.clone(),
            full_name,
            is_in_warehouse: false,
        })
    }

    fn missing(&self, id: &TableId, pins: &Pins) -> Result<Error> {
        if let Some(entry) = self.entry(id, pins)? {
            return Ok(no_table_at(id.name, &entry.definition.root));
        }
        self.check_database(&id.database)?;
        let error = Error::invalid(format!(
            "the table {METASTORE_PREFIX}{}.{} does not exist",
            id.database,
            id.table()
        ));
        Ok(with_near_name(
            error,
            nearest(id.table(), self.client()?.tables(&id.database)?),
        ))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if let Some(entry) = self.entry(id, pins)? {
            // Only a table of plain files can be the work of an earlier run of this statement.
            let own = (!entry.is_delta).then(|| Arc::new(entry) as Arc<dyn Table>);
            return Ok(Creation::Exists(own));
        }
        self.check_database(&id.database)?;
        if new
            .format
            .as_ref()
            .is_some_and(|format| format != "parquet")
            || !new.options.is_empty()
        {
            return Err(unsupported(
                "creating a table in a metastore with options, or in another format than Parquet,",
            ));
        }
        let client = self.client()?.clone();
        let statement = self.statement.clone();
        let database = id.database.clone();
        let table = id.table().to_owned();
        let begin = move |columns: Fields| {
            let location = new.location.as_deref();
            let root = pins.location(location.unwrap_or("."))?.resolved();
            let mut definition = new.definition(root, columns)?;
            hive::set_properties(&mut definition, &new.properties)?;
            let planned = HiveTable::planned(
                &client,
                &database,
                &table,
                location,
                &definition,
                &pins.access,
            )?;
            hive::begin_creation(planned.within(&statement), pins.job)
        };
        Ok(Creation::Write {
            begin: Box::new(begin),
            naming: None,
        })
    }

    fn drop_table(&self, _: &TableId, _: &Pins) -> Result<Option<CatalogChange>> {
        Err(unsupported("dropping a table from a metastore")
            .with_hint("drop it with Hive or Spark"))
    }
}
