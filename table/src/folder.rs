//! Plain Parquet files, folders and globs as a table.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use redeal_common::{Error, Result};

use crate::log::LOG_FOLDER;
use crate::partition::parse_folder;
use crate::tree::{Node, Tree};
use crate::types::{common_type, position_of, sql_name};
use crate::{Access, DataFile, Location, Partitioning, Source, read_footers};

/// Deeper than any real layout. It ends the walk through a cycle of symbolic links.
const MAX_DEPTH: usize = 32;

type Keys = Vec<(String, Option<String>)>;

/// Lists the data files at a path. Columns are merged by name, and `key=value` folders become partition columns.
pub fn open_parquet(location: &Location, access: &Access) -> Result<Source> {
    let mut listing = Listing { access, tree: Tree::default(), found: Vec::new() };
    listing.add_matches(location)?;
    listing.found.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    if listing.found.is_empty() {
        return Err(Error::data(format!("there are no Parquet files at {location}")));
    }

    let partitioning = infer_partitioning(&listing.found)?;
    let mut columns = Vec::new();
    let mut files = Vec::new();
    let listed: Vec<_> = listing.found.iter().map(|(file, _)| file).collect();
    let footers = read_footers(&listed, |parquet| (parquet.footer.schema().fields().clone(), parquet.rows()))?;
    for ((mut file, keys), (fields, rows)) in listing.found.into_iter().zip(footers) {
        merge_columns(&mut columns, &fields).map_err(|error| error.at(&file.path))?;
        file.rows = Some(rows);
        file.partition = partitioning.respell(|name| value_of(&keys, name))?;
        files.push(file);
    }
    // Where a file also stores a partition column, its folder decides, as in Hive.
    let keys = Fields::from(partitioning.columns.clone());
    let stored = columns.into_iter().filter(|column| position_of(&keys, column.name()).is_none()).map(Arc::new);
    let schema = Arc::new(Schema::new(stored.chain(keys.iter().cloned()).collect::<Fields>()));
    Ok(Source { location: location.to_owned(), version: None, schema, partitioning, files })
}

struct Listing<'a> {
    access: &'a Access,
    tree: Tree,
    found: Vec<(DataFile, Keys)>,
}

impl Listing<'_> {
    fn add_matches(&mut self, location: &Location) -> Result<()> {
        let is_pattern =
            |tree: &Tree, path: &Location| path.to_string().contains(['*', '?', '[']) && tree.node(path).is_err();
        let base_in =
            |tree: &Tree| location.ancestors().find(|path| !is_pattern(tree, path)).unwrap_or(location.clone());
        // Only the listing of a bucket can tell a name that holds such characters from a pattern.
        let top = base_in(&self.tree);
        self.access.check(&top)?;
        self.tree = Tree::at(&top)?;
        let base = base_in(&self.tree);
        if base == *location {
            return self.add(location, &Keys::new(), 0);
        }

        let pattern = location.below(&base).unwrap_or_default().join("/");
        let mut matches = self.tree.matches(&base, &pattern).map_err(|error| error.at(location))?;
        // A match inside a matched folder is found through that folder.
        matches.dedup_by(|inner, outer| inner.below(outer).is_some());
        for path in matches {
            let names = path.below(&base).unwrap_or_default();
            if names.iter().any(|name| name != ".." && is_hidden(name)) {
                continue;
            }
            let mut above = path.ancestors().skip(1).take(names.len());
            above.try_for_each(|folder| refuse_table_formats(&self.tree, &folder, &[]))?;
            let folders = &names[..names.len().saturating_sub(usize::from(!self.tree.is_folder(&path)))];
            let keys = folders.iter().try_fold(Keys::new(), |keys, name| with_folder(&keys, name, &path))?;
            self.add(&path, &keys, 0)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Location, keys: &Keys, depth: usize) -> Result<()> {
        self.access.check(path)?;
        if let Node::File { size, version } = self.tree.node(path)? {
            // Hive leaves empty files for reducers that got no rows.
            if size > 0 {
                let file =
                    DataFile { path: path.text()?, size, version, rows: None, partition: Vec::new(), entry: None };
                self.found.push((file, keys.clone()));
            }
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(Error::data(format!("{path} is more than {MAX_DEPTH} folders deep")));
        }

        let names = self.tree.names_in(path)?;
        refuse_table_formats(&self.tree, path, &names)?;
        for name in names.iter().filter(|name| !is_hidden(name)) {
            let child = path.join(name);
            let keys = if self.tree.is_folder(&child) { with_folder(keys, name, &child)? } else { keys.clone() };
            self.add(&child, &keys, depth + 1)?;
        }
        Ok(())
    }
}

/// Markers, checksums and unfinished copies that other tools leave beside data.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

/// Reading such a folder as plain files would bring deleted rows back.
fn refuse_table_formats(tree: &Tree, folder: &Location, names: &[String]) -> Result<()> {
    let refused = |what| Error::invalid(format!("{folder} is {what}, not a folder of plain files"));
    let has_folder = |name: &str| tree.is_folder(&folder.join(name));
    let is_acid = |name: &String| {
        let number = ["base_", "delta_", "delete_delta_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit())) && has_folder(name)
    };
    let is_iceberg = |names: Vec<String>| names.iter().any(|name| name.ends_with(".metadata.json"));
    if has_folder(LOG_FOLDER) {
        Err(refused("a Delta table").with_hint(format!("read it as delta.`{folder}`")))
    } else if has_folder(".hoodie") {
        Err(refused("a Hudi table"))
    } else if tree.names_in(&folder.join("metadata")).is_ok_and(is_iceberg) {
        Err(refused("an Iceberg table"))
    } else if names.iter().any(is_acid) {
        Err(refused("a Hive ACID table"))
    } else {
        Ok(())
    }
}

fn with_folder(keys: &Keys, name: &str, path: &Location) -> Result<Keys> {
    let mut keys = keys.clone();
    if let Some((key, value)) = parse_folder(name) {
        match keys.iter().find(|(known, _)| known.to_lowercase() == key.to_lowercase()) {
            None => keys.push((key, value)),
            Some((_, known)) if *known == value => tracing::warn!("{path} repeats the folder {name}"),
            Some(_) => return Err(Error::data(format!("{path} gives `{key}` two different values"))),
        }
    }
    Ok(keys)
}

fn value_of<'a>(keys: &'a Keys, name: &str) -> Option<&'a str> {
    keys.iter().find(|(key, _)| key.to_lowercase() == name.to_lowercase())?.1.as_deref()
}

/// A column is typed only if that loses nothing of any folder's spelling, so `007` stays text.
fn infer_partitioning(found: &[(DataFile, Keys)]) -> Result<Partitioning> {
    let names = |keys: &Keys| keys.iter().map(|(key, _)| key.to_lowercase()).collect::<Vec<_>>();
    let Some((first, layout)) = found.first() else { return Ok(Partitioning::default()) };
    if let Some((other, _)) = found.iter().find(|(_, keys)| names(keys) != names(layout)) {
        return Err(Error::data(format!("{} and {} lie under different partition columns", first.path, other.path)));
    }
    let column = |(name, _): &(String, Option<String>)| {
        let values = || found.iter().filter_map(|(_, keys)| value_of(keys, name));
        let data_type = match values().next() {
            Some(_) if values().all(spells::<i32>) => DataType::Int32,
            Some(_) if values().all(spells::<i64>) => DataType::Int64,
            Some(_) if values().all(spells::<chrono::NaiveDate>) => DataType::Date32,
            _ => DataType::Utf8,
        };
        Arc::new(Field::new(name, data_type, true))
    };
    Ok(Partitioning { columns: layout.iter().map(column).collect() })
}

fn spells<T: std::str::FromStr + ToString>(text: &str) -> bool {
    text.parse::<T>().is_ok_and(|value| value.to_string() == text)
}

fn merge_columns(columns: &mut Vec<Field>, more: &Fields) -> Result<()> {
    let known = Fields::from(columns.clone());
    for field in more {
        let Some(at) = position_of(&known, field.name()) else {
            columns.push(field.as_ref().clone());
            continue;
        };
        let (earlier, here) = (known[at].data_type(), field.data_type());
        columns[at].set_data_type(common_type(earlier, here).ok_or_else(|| {
            let (name, earlier, here) = (field.name(), sql_name(earlier), sql_name(here));
            Error::data(format!("type mismatch: column `{name}` is {here} here, but {earlier} in the files before"))
        })?);
    }
    Ok(())
}
