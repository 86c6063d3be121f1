//! Plain Parquet files, folders and globs as a table.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use redeal_common::{Error, Result};

use crate::access::path_text;
use crate::footer::version_of;
use crate::partition::parse_folder;
use crate::types::{common_type, position_of, sql_name};
use crate::{Access, DataFile, ParquetFile, Partitioning, Source};

/// Deeper than any real layout. It ends the walk through a cycle of symbolic links.
const MAX_DEPTH: usize = 32;

type Keys = Vec<(String, Option<String>)>;

/// Lists the data files at a path. Columns are merged by name, and `key=value` folders become partition columns.
pub fn open_parquet(location: &Path, access: &Access) -> Result<Source> {
    let mut listing = Listing { access, found: Vec::new() };
    listing.add_matches(location)?;
    listing.found.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    if listing.found.is_empty() {
        return Err(Error::data(format!("there are no Parquet files at {}", location.display())));
    }

    let partitioning = infer_partitioning(&listing.found)?;
    let mut columns = Vec::new();
    let mut files = Vec::new();
    for (mut file, keys) in listing.found {
        let parquet = ParquetFile::open(&file.path, file.size, file.version.as_deref())?;
        merge_columns(&mut columns, parquet.footer.schema().fields()).map_err(|error| error.at(&file.path))?;
        file.rows = Some(parquet.rows());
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
    found: Vec<(DataFile, Keys)>,
}

impl Listing<'_> {
    fn add_matches(&mut self, location: &Path) -> Result<()> {
        let is_pattern = |path: &Path| path.to_string_lossy().contains(['*', '?', '[']) && !path.exists();
        let base = location.ancestors().find(|path| !is_pattern(path)).unwrap_or(location);
        self.access.check(base)?;
        let pattern = location.strip_prefix(base).unwrap_or(location);
        if base == location {
            return self.add(location, &Keys::new(), 0);
        }

        let pattern = format!("{}/{}", glob::Pattern::escape(&path_text(base)?), path_text(pattern)?);
        let matches = glob::glob(&pattern).map_err(|error| Error::invalid(error).at(location.display()))?;
        let mut matches: Vec<PathBuf> = matches.collect::<Result<_, _>>().map_err(Error::data)?;
        // A match inside a matched folder is found through that folder.
        matches.sort();
        matches.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in matches {
            let names: Vec<_> =
                path.strip_prefix(base).unwrap_or(&path).iter().map(|name| name.to_string_lossy()).collect();
            if names.iter().any(|name| name != ".." && is_hidden(name)) {
                continue;
            }
            path.ancestors().skip(1).take(names.len()).try_for_each(|folder| refuse_table_formats(folder, &[]))?;
            let folders = &names[..names.len().saturating_sub(usize::from(!path.is_dir()))];
            let keys = folders.iter().try_fold(Keys::new(), |keys, name| with_folder(&keys, name, &path))?;
            self.add(&path, &keys, 0)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, keys: &Keys, depth: usize) -> Result<()> {
        self.access.check(path)?;
        let unreadable = |error| Error::io(format!("read {}", path.display()), &error);
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_dir() {
            if !metadata.is_file() {
                return Err(Error::data(format!("{} is not a regular file", path.display())));
            }
            // Hive leaves empty files for reducers that got no rows.
            if metadata.len() > 0 {
                let (path, size, version) = (path_text(path)?, metadata.len(), Some(version_of(&metadata)));
                let file = DataFile { path, size, version, rows: None, partition: Vec::new(), entry: None };
                self.found.push((file, keys.clone()));
            }
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(Error::data(format!("{} is more than {MAX_DEPTH} folders deep", path.display())));
        }

        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let entries: Vec<std::ffi::OsString> = entries.map_err(unreadable)?;
        let names: Vec<_> = entries.iter().map(|name| path_text(Path::new(name))).collect::<Result<_>>()?;
        refuse_table_formats(path, &names)?;
        for name in names.iter().filter(|name| !is_hidden(name)) {
            let child = path.join(name);
            let keys = if child.is_dir() { with_folder(keys, name, &child)? } else { keys.clone() };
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
fn refuse_table_formats(folder: &Path, names: &[String]) -> Result<()> {
    let refused = |what| Error::invalid(format!("{} is {what}, not a folder of plain files", folder.display()));
    let is_acid = |name: &String| {
        let number = ["base_", "delta_", "delete_delta_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit())) && folder.join(name).is_dir()
    };
    let is_iceberg = |entry: fs::DirEntry| entry.file_name().to_string_lossy().ends_with(".metadata.json");
    if folder.join("_delta_log").is_dir() {
        Err(refused("a Delta table").with_hint(format!("read it as delta.`{}`", folder.display())))
    } else if folder.join(".hoodie").is_dir() {
        Err(refused("a Hudi table"))
    } else if fs::read_dir(folder.join("metadata")).is_ok_and(|entries| entries.flatten().any(is_iceberg)) {
        Err(refused("an Iceberg table"))
    } else if names.iter().any(is_acid) {
        Err(refused("a Hive ACID table"))
    } else {
        Ok(())
    }
}

fn with_folder(keys: &Keys, name: &str, path: &Path) -> Result<Keys> {
    let mut keys = keys.clone();
    if let Some((key, value)) = parse_folder(name) {
        match keys.iter().find(|(known, _)| known.to_lowercase() == key.to_lowercase()) {
            None => keys.push((key, value)),
            Some((_, known)) if *known == value => tracing::warn!("{} repeats the folder {name}", path.display()),
            Some(_) => return Err(Error::data(format!("{} gives `{key}` two different values", path.display()))),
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
