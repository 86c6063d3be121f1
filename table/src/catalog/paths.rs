//! Tables that a statement names by a format and a path.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::{Format, Options, Zone};
use redeal_storage::{Location, Node, Tree, digest_in_name};

use super::change::CatalogChange;
use super::iceberg::create_iceberg;
use super::interface::{Catalog, Creation, Identity, NewTable, Syntax};
use super::name::{TableId, TableName, names_files};
use super::pins::Pins;
use crate::files::{FilesTable, PlainFiles};
use crate::hudi::{self, View};
use crate::iceberg::{self, IcebergTable, Pointer};
use crate::interface::{PathFormat, Table};
use crate::registry::{DEFAULT_FORMAT, path_format, table_around};

pub(super) struct Paths<'a> {
    pub syntax: &'a dyn Syntax,
}

impl Paths<'_> {
    fn plain_files(&self, id: &TableId, pins: &Pins) -> Result<PlainFiles> {
        let (schemas, options): (Vec<_>, Vec<_>) = id
            .name
            .options
            .iter()
            .partition(|(key, _)| key.eq_ignore_ascii_case("schema"));
        let declared = |text| {
            self.syntax
                .parse_columns(text)
                .map_err(|error| error.at("the option schema"))
        };
        let mut options = Options::new(options.iter().map(|(key, value)| (key, value)))?;
        options.resolve_paths(&pins.working_directory)?;
        Ok(PlainFiles {
            location: pins.location(id.table())?,
            is_manifest: id.database == "manifest",
            format: Format::named(&id.database),
            options,
            declared: schemas.last().map(|(_, text)| declared(text)).transpose()?,
            partition_columns: Vec::new(),
            zone: Zone::utc().clone(),
        })
    }
}

impl Catalog for Paths<'_> {
    fn databases(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    fn tables(&self, _: &str) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    fn check_database(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        if id.database == hudi::NAME {
            return pins.open_hudi(&pins.location(id.table())?, View::Snapshot);
        }
        if id.database == iceberg::NAME {
            return open_iceberg(&pins.location(id.table())?, pins);
        }
        if !names_files(&id.database) {
            return pins.open(&pins.location(id.table())?);
        }
        let files = pins.with_settings(self.plain_files(id, pins)?);
        Ok(Some(Arc::new(FilesTable::new(
            files,
            None,
            &pins.access,
            &pins.notices,
        ))))
    }

    fn identify(&self, id: &TableId, pins: &Pins) -> Result<Identity> {
        Ok(Identity::of_path(&pins.location(id.table())?))
    }

    fn missing(&self, id: &TableId, pins: &Pins) -> Result<Error> {
        let root = pins.location(id.table())?;
        if id.database == hudi::NAME {
            return Ok(no_hudi_table_at(id.name, &root));
        }
        if id.database == iceberg::NAME {
            return Ok(Error::invalid(format!(
                "the table {} does not exist: there is no Iceberg metadata in {root}",
                id.name
            )));
        }
        Ok(no_table_at(id.name, &root))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if names_files(&id.database) {
            return Err(needs_name_and_location());
        }
        if id.database == hudi::NAME {
            return Err(unsupported("creating a Hudi table"));
        }
        if id.database == iceberg::NAME {
            return create_iceberg_at(&pins.location(id.table())?, new, pins);
        }
        let root = pins.location(id.table())?;
        if let Some(table) = pins.open(&root)? {
            return Ok(Creation::Exists(Some(table)));
        }
        if new.is_external || new.location.is_some() {
            return Err(needs_name_and_location());
        }
        create_at(root, id.name, new, None, pins)
    }

    fn drop_table(&self, id: &TableId, _: &Pins) -> Result<Option<CatalogChange>> {
        Err(Error::invalid(format!(
            "{} is a path, and DROP TABLE takes a table's name",
            id.name
        )))
    }
}

fn open_iceberg(path: &Location, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
    let table = pins.pin_iceberg(IcebergTable::at(path, &pins.access)?)?;
    if let Some(table) = &table {
        let root = table.definition()?.root.resolved();
        if path.resolved().below(&root).is_none() {
            pins.notices.push(format!(
                "warning: {path} has the metadata of a table at {root}, whose files are read"
            ));
        }
    }
    Ok(table)
}

fn create_iceberg_at<'a>(
    path: &Location,
    new: &'a NewTable,
    pins: &'a Pins,
) -> Result<Creation<'a>> {
    if let Some(table) = open_iceberg(path, pins)? {
        return Ok(Creation::Exists(Some(table)));
    }
    if !new.is_iceberg() || new.location.is_some() {
        return Err(Error::invalid(
            "a table at an Iceberg path takes neither another format nor a LOCATION",
        ));
    }
    let root = path.resolved();
    if let Some(table) = table_around(&root, &pins.access)? {
        return Err(Error::invalid(format!(
            "cannot create a table at {root}: the VACUUM of the table at {table} would delete it"
        )));
    }
    let folder = root.text()?;
    create_iceberg(Pointer::Folder(folder.clone()), Some(folder), new, pins)
}

pub(super) fn no_table_at(name: &TableName, root: &Location) -> Error {
    Error::invalid(format!(
        "the table {name} does not exist: there is no Delta log in {root}"
    ))
}

pub(super) fn no_hudi_table_at(name: &TableName, root: &Location) -> Error {
    Error::invalid(format!(
        "the table {name} does not exist: there is no .hoodie/hoodie.properties in {root}"
    ))
}

pub(super) fn needs_name_and_location() -> Error {
    Error::invalid("a table outside the warehouse needs a name and a LOCATION")
}

/// Creates a table that holds its own definition at a location.
pub(super) fn create_at<'a>(
    root: Location,
    name: &TableName,
    new: &'a NewTable,
    naming: Option<CatalogChange>,
    pins: &'a Pins,
) -> Result<Creation<'a>> {
    let format = format_for(name, new, pins)?;
    let begin = move |columns: Fields| {
        let root = root.resolved();
        let definition = new.definition(root.clone(), columns)?;
        let target = format.begin_creation(definition, &new.properties, &pins.notices)?;
        // In a replay the folder holds what the job wrote the first time.
        if !pins.is_yet_to_come(&root) {
            check_holds_no_other_files(&root)?;
        }
        Ok(target)
    };
    Ok(Creation::Write {
        begin: Box::new(begin),
        naming,
    })
}

/// Returns the format of a new table that holds its own definition.
pub(super) fn format_for(
    name: &TableName,
    new: &NewTable,
    pins: &Pins,
) -> Result<&'static dyn PathFormat> {
    let format = match new.format.as_deref() {
        None | Some("parquet") => name
            .format()
            .and_then(path_format)
            .unwrap_or(DEFAULT_FORMAT),
        Some("orc") => {
            pins.notices.push(format!(
                "{name} will hold Parquet files, as every table that redeal writes does"
            ));
            DEFAULT_FORMAT
        }
        Some(iceberg::NAME) => {
            return Err(unsupported("an Iceberg table in the warehouse").with_hint(
                "name it in a catalog that --catalog gives, or by a path, as in iceberg.`folder`",
            ));
        }
        Some(other) => path_format(other).ok_or_else(|| {
            unsupported(format!(
                "writing a table stored as {}",
                other.to_uppercase()
            ))
            .with_hint("to read such files, use CREATE EXTERNAL TABLE … LOCATION")
        })?,
    };
    if !new.options.is_empty() {
        return Err(Error::invalid("a Delta table takes no options"));
    }
    Ok(format)
}

/// Refuses a folder of plain files as the place of a new table. A table there would hide them from
/// every engine that reads its format.
pub(super) fn check_holds_no_other_files(root: &Location) -> Result<()> {
    if holds_other_files(root)? {
        return Err(Error::invalid(format!(
            "cannot create a table at {root}: the folder holds other files"
        ))
        .with_hint("to read them as a table, use CREATE EXTERNAL TABLE"));
    }
    Ok(())
}

/// Returns whether a folder holds files that are not the remains of a table.
pub(super) fn holds_other_files(root: &Location) -> Result<bool> {
    let tree = Tree::at(root)?;
    if !tree.is_folder(root) {
        return Ok(false);
    }
    let names = tree.names_in(root)?;
    // An export's files have the same kind of name as a table's.
    let is_export = names.iter().any(|name| name == "_SUCCESS");
    let is_foreign = |name: &String| {
        !name.starts_with(['.', '_']) && (is_export || holds_foreign_file(&tree, &root.join(name)))
    };
    Ok(names.iter().any(is_foreign))
}

/// Files that redeal named do not count: without a log, they are what a killed job left behind.
fn holds_foreign_file(tree: &Tree, location: &Location) -> bool {
    match tree.node(location) {
        Ok(Node::Folder) => {
            let is_foreign = |name: &String| holds_foreign_file(tree, &location.join(name));
            tree.names_in(location)
                .map_or(true, |names| names.iter().any(is_foreign))
        }
        // Some tools mark a folder in a bucket with an empty object.
        Ok(Node::File { size: 0, .. }) if matches!(location, Location::Object { .. }) => false,
        _ => digest_in_name(&location.to_string()).is_none(),
    }
}
