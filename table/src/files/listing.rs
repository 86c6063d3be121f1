//! Plain files, folders and globs as a table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::columns::position_of;
use redeal_formats::{Columns, Format, Options, Reading, Zone, infer_columns};
use redeal_storage::{Access, Location, Node, Tree};

use super::folder_times::spell_in_utc;
use super::manifest;
use super::overwrite::names_to_leave_out;
use super::stream_log::{STREAM_LOG, StreamLog};
use crate::delta::{self, LOG_FOLDER};
use crate::interface::{Partitioning, ScanFile, ScanFiles, parse_folder};

/// Deeper than any real layout. It ends the walk through a cycle of symbolic links.
pub(super) const GLOB_MARKS: [char; 3] = ['*', '?', '['];
const MAX_DEPTH: usize = 32;

/// The keys and values of the `key=value` folders above a file, from the outermost on.
pub(crate) type Keys = Vec<(String, Option<String>)>;
/// A file, with the `key=value` folders that it lies in.
pub(crate) type Listed = (ScanFile, Keys);

/// Where the files of a table without a log are, and how they are read.
#[derive(Clone, Debug)]
pub(crate) struct PlainFiles {
    pub location: Location,
    /// Whether the files at `location` are manifests, which list the data files.
    pub is_manifest: bool,
    pub format: Option<Format>,
    pub options: Options,
    /// The table's columns, or `None` if they are inferred from the files.
    pub declared: Option<Fields>,
    pub partition_columns: Vec<String>,
    /// The zone of the times in the names of folders.
    pub zone: Zone,
}

impl PlainFiles {
    /// Lists the data files. Columns are merged by name, and `key=value` folders become partition
    /// columns.
    pub fn open(&self, access: &Access, notices: &mut Vec<String>) -> Result<ScanFiles> {
        let Self {
            location,
            format,
            options,
            declared,
            ..
        } = self.clone();
        let mut listing = Listing::new(access, Tree::default());
        listing.add_matches(&location)?;
        notices.extend(listing.keep_committed()?);
        notices.extend(listing.repeats);
        let mut found = if self.is_manifest {
            manifest::listed_in(&listing.found, access)?
        } else {
            listing.found
        };
        found.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        if let Some(folder) = self.bad_records_folder(access)? {
            for (file, _) in &found {
                if Location::from_text(&file.path)?
                    .resolved()
                    .below(&folder)
                    .is_some()
                {
                    return Err(among_input(&folder));
                }
            }
        }

        let partitioning = match &declared {
            Some(columns) => self.declared_partitioning(columns, &found)?,
            None => infer_partitioning(&found)?,
        };
        let with_partition = |(file, mut keys): Listed| {
            spell_in_utc(&mut keys, &file.path, &partitioning, &self.zone);
            let partition = partitioning
                .respell(|name| value_of(&keys, name))
                .map_err(|error| error.at(&file.path))?;
            Ok(ScanFile { partition, ..file })
        };
        let mut files = found
            .into_iter()
            .map(with_partition)
            .collect::<Result<Vec<_>>>()?;

        // Where a file also stores a partition column, its folder decides, as in Hive.
        let keys = Fields::from(partitioning.columns.clone());
        let stored = |columns: &Fields| -> Fields {
            columns
                .iter()
                .filter(|column| position_of(&keys, column.name()).is_none())
                .cloned()
                .collect()
        };
        let mut reading = Reading {
            format,
            options,
            columns: Columns::Inferred,
            fields: Fields::empty(),
        };
        let columns = match declared {
            Some(columns) => {
                reading.columns = Columns::Declared;
                reading.fields = stored(&columns);
                if matches!(format, None | Some(Format::Csv))
                    && let Some(first) = files.first()
                {
                    // A file that the job reads reports its own faults.
                    notices.extend(reading.notices(first.pinned()).unwrap_or_default());
                }
                columns
            }
            None => {
                let pinned: Vec<_> = files.iter().map(ScanFile::pinned).collect();
                let inferred = infer_columns(&reading, &pinned, notices)?;
                for (file, rows) in files.iter_mut().zip(inferred.rows) {
                    file.rows = rows;
                }
                reading.fields = inferred.columns;
                if reading.fields.is_empty() {
                    let kind = format.map_or("data", Format::name);
                    return Err(Error::data(format!(
                        "there are no {kind} files with any columns at {location}"
                    )));
                }
                stored(&reading.fields)
                    .iter()
                    .chain(&keys)
                    .cloned()
                    .collect()
            }
        };
        Ok(ScanFiles {
            location,
            version: None,
            schema: Arc::new(Schema::new(columns)),
            partitioning,
            reading,
            files,
        })
    }

    /// Checks the options for bad records, and returns the folder in which those are kept.
    pub fn bad_records_folder(&self, access: &Access) -> Result<Option<Location>> {
        let Some(folder) = self.options.bad_records_folder()? else {
            if self.options.max_bad_records.is_some() {
                return Err(Error::invalid(
                    "the option maxBadRecords needs the option badRecordsPath",
                ));
            }
            return Ok(None);
        };
        access.check(&folder)?;
        if let Some(format) = self.format.filter(|format| !format.is_text()) {
            return Err(Error::invalid(format!(
                "the option badRecordsPath is for text, and {} files have no records to set aside",
                format.name()
            )));
        }
        if matches!(&folder, Location::Local(path) if path.is_file()) {
            return Err(Error::invalid(format!(
                "the badRecordsPath {folder} is a file"
            )));
        }
        let names = folder.below(&self.location.resolved());
        if names.is_some_and(|names| !names.iter().any(|name| is_hidden(name))) {
            return Err(among_input(&folder));
        }
        Ok(Some(folder))
    }

    /// A column that folders are named after is a partition column, even if it was not declared as
    /// one.
    fn declared_partitioning(&self, columns: &Fields, found: &[Listed]) -> Result<Partitioning> {
        let has_key = |keys: &Keys, name: &str| {
            keys.iter()
                .any(|(key, _)| key.to_lowercase() == name.to_lowercase())
        };
        let named = self
            .partition_columns
            .iter()
            .filter_map(|name| position_of(columns, name));
        let others = (0..columns.len()).filter(|at| {
            !named.clone().any(|named| named == *at)
                && found
                    .iter()
                    .any(|(_, keys)| has_key(keys, columns[*at].name()))
        });
        let columns: Vec<_> = named
            .clone()
            .chain(others)
            .map(|at| Arc::clone(&columns[at]))
            .collect();
        for (file, keys) in found {
            if let Some(column) = columns.iter().find(|column| !has_key(keys, column.name())) {
                return Err(Error::data(format!(
                    "{} lies in no folder {}=…",
                    file.path,
                    column.name()
                )));
            }
        }
        Ok(Partitioning { columns })
    }
}

fn among_input(bad_records: &Location) -> Error {
    Error::invalid(format!(
        "the badRecordsPath {bad_records} overlaps the files that are read, so bad records would be taken for data"
    ))
    .with_hint("name another folder, or one inside the source whose name starts with _")
}

/// Returns the data files in one partition's folder, at any depth. The folder's name is never taken
/// for a glob.
pub(crate) fn files_in(folder: &Location, access: &Access) -> Result<Vec<ScanFile>> {
    access.check(folder)?;
    let mut listing = Listing::new(access, Tree::at(folder)?);
    // A bucket has no empty folders. On a file system, one that is missing may be a disk that is
    // not mounted.
    if matches!(folder, Location::Local(_)) || listing.tree.node(folder).is_ok() {
        listing.add(folder, &Keys::new(), 0)?;
    }
    listing.keep_committed()?;
    Ok(listing.found.into_iter().map(|(file, _)| file).collect())
}

struct Listing<'a> {
    access: &'a Access,
    tree: Tree,
    found: Vec<Listed>,
    /// A notice of the first folder that repeats one above it.
    repeats: Option<String>,
    /// The logs of the Spark streams whose folders have been listed whole.
    whole_streams: Vec<StreamLog>,
    /// The logs of the Spark streams of which only some folders or files have been listed.
    partial_streams: Vec<StreamLog>,
}

impl<'a> Listing<'a> {
    fn new(access: &'a Access, tree: Tree) -> Self {
        Self {
            access,
            tree,
            found: Vec::new(),
            repeats: None,
            whole_streams: Vec::new(),
            partial_streams: Vec::new(),
        }
    }

    fn add_matches(&mut self, location: &Location) -> Result<()> {
        let is_pattern = |tree: &Tree, path: &Location| {
            path.to_string().contains(GLOB_MARKS) && tree.node(path).is_err()
        };
        let base_in = |tree: &Tree| {
            location
                .ancestors()
                .find(|path| !is_pattern(tree, path))
                .unwrap_or(location.clone())
        };
        // Only the listing of a bucket can tell a name that holds such characters from a pattern.
        let top = base_in(&self.tree);
        self.access.check(&top)?;
        self.tree = Tree::at(&top)?;
        let base = base_in(&self.tree);
        if self.tree.is_folder(&base) {
            self.refuse_iceberg_data(&base)?;
        }
        if base == *location {
            self.refuse_delta_partition(location)?;
            if self.tree.is_folder(location) {
                self.find_streams_above(location)?;
            }
            return self.add(location, &Keys::new(), 0);
        }

        let pattern = location.below(&base).unwrap_or_default().join("/");
        let mut matches = self
            .tree
            .matches(&base, &pattern)
            .map_err(|error| error.at(location))?;
        // A match inside a matched folder is found through that folder.
        matches.dedup_by(|inner, outer| inner.below(outer).is_some());
        self.find_streams_above(&base)?;
        let mut above_matches = BTreeSet::new();
        let mut left_out = BTreeSet::new();
        for path in matches {
            let names = path.below(&base).unwrap_or_default();
            if names.iter().any(|name| name != ".." && is_hidden(name)) {
                continue;
            }
            for folder in path.ancestors().skip(1).take(names.len()) {
                if above_matches.insert(folder.clone()) {
                    refuse_table_formats(&self.tree, &folder, &[])?;
                    self.partial_streams.extend(self.stream_in(&folder)?);
                    // A glob may lead through a folder that cannot be listed.
                    let inside = if_permitted(self.tree.names_in(&folder))?.unwrap_or_default();
                    let names = names_to_leave_out(&folder, &inside)?;
                    left_out.extend(names.iter().map(|name| folder.join(name)));
                }
            }
            if path.ancestors().any(|outer| left_out.contains(&outer)) {
                continue;
            }
            let is_file = !self.tree.is_folder(&path);
            let folders = &names[..names.len().saturating_sub(usize::from(is_file))];
            let mut keys = Keys::new();
            for name in folders {
                keys = with_folder(&keys, name, &path)?;
            }
            self.add(&path, &keys, 0)?;
        }
        Ok(())
    }

    /// Refuses a partition folder of a Delta table, which is no more a folder of plain files than
    /// the whole table is.
    fn refuse_delta_partition(&self, location: &Location) -> Result<()> {
        let mut above = location.ancestors().skip(1);
        if is_partition(location)
            && let Some(root) = above.find(|folder| !is_partition(folder))
            && self.access.check(&root).is_ok()
            && if_permitted(delta::exists(&root))?.unwrap_or(false)
        {
            return Err(Error::invalid(format!(
                "{location} is part of a Delta table, not a folder of plain files"
            ))
            .with_hint(format!("read delta.`{root}` with a WHERE")));
        }
        Ok(())
    }

    /// Refuses the folder of an Iceberg table's data files, and its partition folders.
    fn refuse_iceberg_data(&self, folder: &Location) -> Result<()> {
        let mut above = folder.ancestors().skip_while(is_partition);
        if above.next().is_some_and(|data| data.name() == "data")
            && let Some(root) = above.next()
            && self.access.check(&root).is_ok()
            && if_permitted(root.join("metadata").names())?.is_some_and(is_iceberg)
        {
            return Err(Error::invalid(format!(
                "{folder} is part of an Iceberg table, not a folder of plain files"
            ))
            .with_hint(format!("read iceberg.`{root}`")));
        }
        Ok(())
    }

    /// Reads the log of the Spark stream that writes to a folder of the tree, if one does.
    fn stream_in(&self, folder: &Location) -> Result<Option<StreamLog>> {
        let log = folder.join(STREAM_LOG);
        if !self.tree.is_folder(&log) {
            return Ok(None);
        }
        StreamLog::read(folder, &self.tree.names_in(&log)?, self.access).map(Some)
    }

    /// Reads the log of any Spark stream of which a folder is a partition.
    fn find_streams_above(&mut self, folder: &Location) -> Result<()> {
        let partitions = folder.ancestors().take_while(is_partition);
        for (_, above) in partitions.zip(folder.ancestors().skip(1)) {
            if self.access.check(&above).is_ok()
                && let Some(names) = if_permitted(above.join(STREAM_LOG).names())?
                && !names.is_empty()
            {
                let log = StreamLog::read(&above, &names, self.access)?;
                self.partial_streams.push(log);
            }
        }
        Ok(())
    }

    /// Leaves out the files that their Spark streams have not committed, and returns a notice for
    /// each stream that has any.
    fn keep_committed(&mut self) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for log in self
            .whole_streams
            .iter_mut()
            .chain(&mut self.partial_streams)
        {
            let all = self.found.len();
            for (file, keys) in std::mem::take(&mut self.found) {
                let names = Location::from_text(&file.path)?.below(&log.root);
                if names.is_none_or(|names| log.claim(&names)) {
                    self.found.push((file, keys));
                }
            }
            if self.found.len() < all {
                notices.push(format!(
                    "{} does not list {} of the files, whose rows are left out",
                    log.root.join(STREAM_LOG),
                    all - self.found.len()
                ));
            }
        }
        for log in &self.whole_streams {
            log.check_all_claimed()?;
        }
        Ok(notices)
    }

    fn add(&mut self, path: &Location, keys: &Keys, depth: usize) -> Result<()> {
        self.access.check(path)?;
        if let Node::File { size, version } = self.tree.node(path)? {
            // Hive leaves empty files for reducers that got no rows.
            if size > 0 {
                self.found
                    .push((ScanFile::plain(path.text()?, size, version), keys.clone()));
            }
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(Error::data(format!(
                "{path} is more than {MAX_DEPTH} folders deep"
            )));
        }

        // A stream writes its files before it lists them, so its log is read first.
        self.whole_streams.extend(self.stream_in(path)?);
        let mut names = self.tree.names_in(path)?;
        let left_out = names_to_leave_out(path, &names)?;
        names.retain(|name| !left_out.contains(name));
        refuse_table_formats(&self.tree, path, &names)?;
        for name in names.iter().filter(|name| !is_hidden(name)) {
            let child = path.join(name);
            let is_folder = self.tree.is_folder(&child);
            let inner = if is_folder {
                with_folder(keys, name, &child)?
            } else {
                keys.clone()
            };
            if is_folder && inner == *keys && parse_folder(name).is_some() {
                self.repeats.get_or_insert_with(|| {
                    format!("warning: {child} repeats the folder {name}, which counts once")
                });
            }
            self.add(&child, &inner, depth + 1)?;
        }
        Ok(())
    }
}

fn is_partition(folder: &Location) -> bool {
    let path = folder.to_string();
    path.rsplit('/').next().and_then(parse_folder).is_some()
}

/// Returns `None` for a lasting failure to look above the folder that a statement names, where its
/// user may have no rights. A failure that may pass stays one.
pub(super) fn if_permitted<T>(look: Result<T>) -> Result<Option<T>> {
    match look {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.kind == ErrorKind::Transient => Err(error),
        Err(_) => Ok(None),
    }
}

/// Says whether a name is that of a marker, a checksum or an unfinished copy, which other tools
/// leave beside data.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

/// Refuses the folder of a Delta, Hudi, Iceberg or Hive ACID table. Reading it as plain files would
/// bring deleted rows back.
pub(super) fn refuse_table_formats(tree: &Tree, folder: &Location, names: &[String]) -> Result<()> {
    let refused = |what| Error::invalid(format!("{folder} is {what}, not a folder of plain files"));
    let has_folder = |name: &str| tree.is_folder(&folder.join(name));
    let is_acid = |name: &String| {
        let number = ["base_", "delta_", "delete_delta_"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
            && has_folder(name)
    };
    // A `CONVERT TO DELTA` that was killed may have left a log without any version.
    if has_folder(LOG_FOLDER) && delta::exists(folder)? {
        Err(refused("a Delta table").with_hint(format!("read it as delta.`{folder}`")))
    } else if has_folder(".hoodie") {
        Err(refused("a Hudi table").with_hint(format!("read it as hudi.`{folder}`")))
    } else if holds_versions_of_hudi_files(names) {
        Err(refused("a partition of a Hudi table").with_hint("read the table as hudi.`path`"))
    } else if has_folder("metadata") && is_iceberg(tree.names_in(&folder.join("metadata"))?) {
        Err(refused("an Iceberg table").with_hint(format!("read it as iceberg.`{folder}`")))
    } else if names.iter().any(is_acid) {
        Err(refused("a Hive ACID table").with_hint("read it by its name in its metastore"))
    } else {
        Ok(())
    }
}

/// Says whether a folder named `metadata` with these files is an Iceberg table's.
pub(super) fn is_iceberg(names: Vec<String>) -> bool {
    names.iter().any(|name| name.ends_with(".metadata.json"))
}

/// Says whether a folder is a Hudi partition in which a file group has logs, or several base files.
fn holds_versions_of_hudi_files(names: &[String]) -> bool {
    if !(names.iter()).any(|name| name.starts_with(".hoodie_partition_metadata")) {
        return false;
    }
    let mut groups = HashSet::new();
    let mut bases = names.iter().filter(|name| !is_hidden(name));
    names.iter().any(|name| name.contains(".log."))
        || !bases.all(|name| groups.insert(name.rsplitn(3, '_').last()))
}

/// Returns the keys inside the folder `name`, given those above it. `path` is for messages.
pub(crate) fn with_folder(keys: &Keys, name: &str, path: &Location) -> Result<Keys> {
    let mut keys = keys.clone();
    if let Some((key, value)) = parse_folder(name) {
        match keys
            .iter()
            .find(|(known, _)| known.to_lowercase() == key.to_lowercase())
        {
            None => keys.push((key, value)),
            Some((_, known)) if *known == value => {}
            Some(_) => {
                return Err(Error::data(format!(
                    "{path} gives `{key}` two different values"
                )));
            }
        }
    }
    Ok(keys)
}

fn value_of<'a>(keys: &'a Keys, name: &str) -> Option<&'a str> {
    let (_, value) = keys
        .iter()
        .find(|(key, _)| key.to_lowercase() == name.to_lowercase())?;
    value.as_deref()
}

/// A column is typed only if that loses nothing of any folder's spelling, so `007` stays text.
fn infer_partitioning(found: &[Listed]) -> Result<Partitioning> {
    let names = |keys: &Keys| {
        keys.iter()
            .map(|(key, _)| key.to_lowercase())
            .collect::<Vec<_>>()
    };
    let Some((first, layout)) = found.first() else {
        return Ok(Partitioning::default());
    };
    if let Some((other, _)) = found.iter().find(|(_, keys)| names(keys) != names(layout)) {
        return Err(Error::data(format!(
            "{} and {} lie under different partition columns",
            first.path, other.path
        )));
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
    Ok(Partitioning {
        columns: layout.iter().map(column).collect(),
    })
}

/// Says whether the text is exactly how some value of the type is written.
fn spells<T: std::str::FromStr + ToString>(text: &str) -> bool {
    text.parse::<T>()
        .is_ok_and(|value| value.to_string() == text)
}
