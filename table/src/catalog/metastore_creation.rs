//! What a `CREATE TABLE` comes to in a Hive Metastore.

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Format;
use redeal_storage::{JOBS_FOLDER, Location, files_below};

use super::change::CatalogChange;
use super::iceberg::create_iceberg;
use super::interface::{Creation, NewTable};
use super::name::TableName;
use super::paths::create_at;
use super::pins::Pins;
use super::warehouse::name_existing;
use crate::hive::{
    self, DropTrace, Handle, HiveTable, Layout, MetastoreChange, MetastoreEntry, Neighbours,
    Placement, Statement, parse_location,
};
use crate::iceberg::Pointer;
use crate::interface::Definition;
use crate::interface::properties::Properties;

/// Returns a statement's `LOCATION` as the metastore is told of it. A URL keeps its scheme, which
/// decides the driver of Hadoop's readers.
pub(super) fn spell_location(given: &str, pins: &Pins) -> Result<String> {
    Ok(match pins.location(given)?.resolved() {
        Location::Object { .. } => given.trim_end_matches('/').to_owned(),
        local => format!("file:{}", local.text()?),
    })
}

/// A table that is about to be created under a free name.
pub(super) struct Newcomer<'a> {
    handle: Handle,
    new: &'a NewTable,
    pins: &'a Pins,
    statement: Statement,
    /// The table's folder, as the metastore is told of it.
    location: String,
    root: Location,
}

impl<'a> Newcomer<'a> {
    /// Finds the table's folder. Without a `LOCATION`, that lies in its database's folder.
    pub fn new(
        handle: Handle,
        new: &'a NewTable,
        pins: &'a Pins,
        statement: Statement,
    ) -> Result<Self> {
        let location = match &new.location {
            Some(given) => spell_location(given, pins)?,
            None => handle.default_folder()?.ok_or_else(|| {
                Error::invalid(format!("the database of {handle} has no location"))
                    .with_hint("give the table a LOCATION")
            })?,
        };
        let root = parse_location(&location).map_err(|error| error.at(&handle))?;
        pins.access.check(&root)?;
        Ok(Self {
            handle,
            new,
            pins,
            statement,
            location,
            root,
        })
    }

    /// Decides what the statement comes to. `name` is the table's name as the statement gives it.
    pub fn creation(self, name: &TableName) -> Result<Creation<'a>> {
        let new = self.new;
        if new.is_iceberg() {
            let pointer = Pointer::Metastore(self.handle);
            return create_iceberg(pointer, Some(self.location), new, self.pins);
        }
        if let Some(repair) =
            DropTrace::repair(&self.root, &self.handle.metastore, &self.pins.access)?
        {
            // The table may have outlived that drop, and have become external before it was
            // dropped.
            if self.names_files() {
                let root = &self.root;
                return Err(Error::invalid(format!(
                    "{root} holds files that a killed DROP TABLE was to delete"
                ))
                .with_hint(
                    "delete the folder, or only its _redeal_dropped.json to keep the files",
                ));
            }
            return Ok(Creation::RepairFirst(repair));
        }
        let is_open_csv = new.options.iter().any(|(key, _)| key == "serde");
        let text = |format| Layout::text(format, new.serde.as_deref(), &new.options);
        let layout = match new.format.as_deref() {
            Some("delta") => return self.of_delta(name),
            None | Some("parquet") => return self.of_written_files(Layout::parquet()),
            Some("orc") if !self.names_files() => {
                self.pins.notices.push(format!(
                    "{name} will hold Parquet files, as every table that redeal writes does"
                ));
                return self.of_written_files(Layout::parquet());
            }
            Some("orc") if new.has_query => return self.of_written_files(Layout::orc()),
            Some("orc") => {
                self.check_has_no_options()?;
                Layout::orc()
            }
            Some("avro") => {
                self.check_has_no_options()?;
                Layout::avro()
            }
            Some("textfile") => text(Format::HiveText)?,
            Some("csv") if is_open_csv => text(Format::Csv)?,
            Some("json") if new.serde.is_some() => text(Format::Json)?,
            Some("jsonfile") => text(Format::Json)?,
            Some(provider @ ("csv" | "json")) => match &new.serde {
                Some(class) => {
                    return Err(unsupported(format!("the class {class} in a metastore")));
                }
                None => Layout::of_spark(provider, &new.options),
            },
            Some(other) => {
                return Err(unsupported(format!(
                    "the format {} in a metastore",
                    other.to_uppercase()
                )));
            }
        };
        self.of_landed_files(&layout)
    }

    /// Says whether the statement asks for an external table.
    fn names_files(&self) -> bool {
        let is_flag = |(key, value): &(String, String)| {
            key == "EXTERNAL" && value.eq_ignore_ascii_case("true")
        };
        self.new.is_external
            || self.new.location.is_some()
            || self.new.properties.iter().any(is_flag)
    }

    fn check_has_no_options(&self) -> Result<()> {
        match self.new.options.first() {
            Some((key, _)) => Err(unsupported(format!(
                "the option {key} of this table in a metastore"
            ))),
            None => Ok(()),
        }
    }

    fn placement(&self, is_managed: bool) -> Placement {
        Placement {
            location: self.location.clone(),
            is_managed,
        }
    }

    /// Says whether the table is managed. One that would own the files of another is not.
    fn is_managed(&self) -> Result<bool> {
        if self.names_files() {
            return Ok(false);
        }
        let root = &self.root;
        if self.pins.is_yet_to_come(root) || root.names()?.is_empty() {
            return Ok(true);
        }
        let neighbours = Neighbours::of(&self.handle)?;
        let cause = match neighbours.user_of(root) {
            Some(user) => format!("{user} uses its folder too"),
            None if self.has_foreign_files()? => "its folder holds files already".into(),
            None => return Ok(true),
        };
        let handle = &self.handle;
        let notice =
            format!("warning: {handle} will be an external table at {root}, since {cause}");
        self.pins.notices.push(notice);
        Ok(false)
    }

    /// Says whether the table's folder holds a file that is neither hidden nor in redeal's folder.
    fn has_foreign_files(&self) -> Result<bool> {
        let is_foreign = |(file, _): &(Location, i64)| {
            let names = file.below(&self.root).unwrap_or_default();
            names.first().is_some_and(|top| top != JOBS_FOLDER)
                && names
                    .last()
                    .is_some_and(|name| !name.starts_with(['.', '_']))
        };
        Ok(files_below(&self.root)?.iter().any(is_foreign))
    }

    /// Returns the table of plain files as it will be.
    fn table(&self, columns: Fields, layout: &Layout, is_managed: bool) -> Result<HiveTable> {
        let properties = Properties::from_iter(self.new.properties.iter().cloned());
        let definition = Definition {
            properties,
            ..self.new.definition(self.root.clone(), columns)?
        };
        let placement = self.placement(is_managed);
        let entry = MetastoreEntry::new_table(&self.handle, &definition, layout, &placement)?;
        hive::check_properties(entry.format(), &definition.properties)?;
        self.table_of(entry)
    }

    fn table_of(&self, entry: MetastoreEntry) -> Result<HiveTable> {
        let table = HiveTable::unborn(self.handle.clone(), entry, &self.pins.access)?;
        if table.is_delta {
            return Err(
                Error::invalid(format!("{} holds a Delta table", self.location))
                    .with_hint("to give that table a name, write USING delta"),
            );
        }
        Ok(table.within(&self.statement))
    }

    fn of_written_files(self, layout: Layout) -> Result<Creation<'a>> {
        self.check_has_no_options()?;
        let begin = move |columns: Fields| {
            let is_managed = self.is_managed()?;
            let mut table = self.table(columns, &layout, is_managed)?;
            if self.names_files() && !self.new.has_query && !self.pins.is_yet_to_come(&self.root) {
                table = self.table_of(table.entry_with_former_rows()?)?;
            }
            hive::begin_creation(table, self.pins.job)
        };
        Ok(Creation::Write {
            begin: Box::new(begin),
            naming: None,
        })
    }

    /// Names files that another program writes.
    fn of_landed_files(self, layout: &Layout) -> Result<Creation<'a>> {
        let format = self
            .new
            .format
            .as_deref()
            .unwrap_or_default()
            .to_uppercase();
        if self.new.has_query || !self.names_files() {
            return Err(unsupported(format!("writing a table stored as {format}"))
                .with_hint("to read such files, use CREATE EXTERNAL TABLE … LOCATION"));
        }
        let columns = self.new.declared.clone()?;
        if columns.is_empty() {
            return Err(Error::invalid(
                "a table in a metastore must declare its columns",
            ));
        }
        let mut table = self.table(columns, layout, false)?;
        if table.entry.has_writable_format() {
            table = self.table_of(table.entry_with_former_rows()?)?;
        }
        table.check_readable()?;
        Ok(Creation::Named {
            change: self.naming(table.entry),
            repair: None,
        })
    }

    fn of_delta(self, name: &TableName) -> Result<Creation<'a>> {
        let Self { new, pins, .. } = self;
        let is_managed = !self.names_files();
        let entry = MetastoreEntry::new_delta_table(&self.handle, &self.placement(is_managed))?;
        let naming = self.naming(entry);
        let Some(table) = pins.open(&self.root)? else {
            if is_managed && !pins.is_yet_to_come(&self.root) && !self.root.names()?.is_empty() {
                self.check_is_unused()?;
            }
            return create_at(self.root, name, new, Some(naming), pins);
        };
        let is_rerun = match &new.transaction {
            Some(transaction) => table.version_of_transaction(transaction)?.is_some(),
            None => false,
        };
        if is_managed && !is_rerun {
            return Err(
                Error::invalid(format!("{} already holds another table", self.root))
                    .with_hint("to give that table a name, write its LOCATION"),
            );
        }
        name_existing(table.as_ref(), &self.root, name, new, naming)
    }

    /// Refuses a folder that another table of the metastore uses.
    fn check_is_unused(&self) -> Result<()> {
        match Neighbours::of(&self.handle)?.user_of(&self.root) {
            Some(user) => Err(
                Error::invalid(format!("{user} uses the folder {}", self.root))
                    .with_hint("give the table another LOCATION"),
            ),
            None => Ok(()),
        }
    }

    fn naming(&self, entry: MetastoreEntry) -> CatalogChange {
        MetastoreChange::create(&self.handle, entry, self.pins.job, &self.pins.access).into()
    }
}
