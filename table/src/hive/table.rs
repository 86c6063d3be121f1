//! A table as one statement sees it. Partitions are fetched when a scan wants them, and only once.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use redeal_common::{Error, Hasher, Result};
use redeal_formats::columns::{contains_type, position_of};
use redeal_formats::{Columns, Format, Options, Reading};
use redeal_storage::{Access, digest_in_name, for_each_file, table_root};

use super::client::Handle;
use super::clock::ScannedPartition;
use super::entry::{MetastoreEntry, parse_location};
use super::log::{Log, State};
use super::serde_properties::position_option;
use super::spark_files;
use super::statement::Statement;
use crate::delta;
use crate::files::files_in;
use crate::interface::properties::{FILE_RETENTION, ROW_COUNT_GUARD, TARGET_FILE_SIZE};
use crate::interface::{
    Definition, NULL_FOLDER, Partition, PartitionFilter, Partitioning, ScanFile, ScanFiles,
    only_reads, parse_folder,
};

/// The name under which a table without partition columns is its own one partition.
pub(crate) const WHOLE: &str = "";

/// The properties that a write to the table heeds.
pub(super) const HEEDED_PROPERTIES: [&str; 5] = [
    ROW_COUNT_GUARD,
    TARGET_FILE_SIZE,
    FILE_RETENTION,
    "parquet.compression",
    "orc.compress",
];

/// A metastore's table, with the partitions that one statement has fetched so far.
pub(crate) struct HiveTable {
    pub handle: Handle,
    pub entry: MetastoreEntry,
    pub access: Access,
    pub statement: Statement,
    /// The columns for which Spark reads a default value from a file that lacks them.
    with_defaults: Vec<String>,
    /// The table without any files. [`Self::files_in`] lists those.
    pub source: Arc<ScanFiles>,
    pub definition: Definition,
    /// Whether the entry stands for a Delta table. Then nothing here counts but the location.
    pub is_delta: bool,
    /// Whether the statement creates the table, so that the metastore lacks it.
    pub(super) is_new: bool,
    /// For an earlier version, the partitions that redeal has changed since.
    pub(super) past: BTreeMap<String, Option<State>>,
    pub(super) version: OnceLock<u64>,
    names: OnceLock<BTreeMap<String, Partition>>,
    /// The partitions that the statement's scans have listed, by their names.
    read: Mutex<BTreeMap<String, Arc<Listed>>>,
}

pub(super) struct Listed {
    pub state: State,
    pub files: Vec<ScanFile>,
}

impl HiveTable {
    /// Returns the table for an entry that the metastore does not have yet.
    pub fn unborn(handle: Handle, entry: MetastoreEntry, access: &Access) -> Result<Self> {
        Ok(Self {
            is_new: true,
            names: BTreeMap::new().into(),
            ..Self::of(handle, entry, access)?
        })
    }

    /// Returns the table that an entry describes. Refuses one that is neither plain files nor
    /// Delta.
    pub fn of(handle: Handle, entry: MetastoreEntry, access: &Access) -> Result<Self> {
        if let Some(kind) = entry.foreign_kind() {
            if entry.is_acid() || entry.is_hudi() {
                return Err(only_reads(&handle.to_string(), &kind));
            }
            let what = if entry.is_iceberg() {
                "whose rows redeal can only read"
            } else {
                "which is not supported"
            };
            return Err(Error::invalid(format!("{handle} is {kind}, {what}")));
        }
        Self::of_any_kind(handle, entry, access)
    }

    /// Returns the columns and the partitions that an entry describes, whatever its folders hold.
    pub fn of_any_kind(handle: Handle, entry: MetastoreEntry, access: &Access) -> Result<Self> {
        let location = table_root(&entry.location().map_err(|error| error.at(&handle))?);
        access.check(&location)?;
        let is_delta = entry.is_delta() || delta::exists(&location)?;
        let with_defaults = if is_delta {
            Vec::new()
        } else {
            entry
                .check_spark_schema()
                .map_err(|error| error.at(&handle))?
        };
        let (stored, keys) = if is_delta {
            Default::default()
        } else {
            entry.columns().map_err(|error| error.at(&handle))?
        };
        let source = ScanFiles {
            location,
            version: None,
            schema: Arc::new(Schema::new([&stored[..], &keys].concat())),
            partitioning: Partitioning { columns: keys },
            reading: Reading {
                format: Some(Format::Parquet),
                options: Options::default(),
                columns: Columns::Declared,
                fields: stored.into(),
            },
            files: Vec::new(),
        };
        let mut properties = entry.parameters();
        properties.retain(|key, _| {
            HEEDED_PROPERTIES
                .iter()
                .any(|known| known.eq_ignore_ascii_case(key))
        });
        Ok(Self {
            handle,
            entry,
            definition: Definition {
                properties,
                ..Definition::of_files(&source)
            },
            access: access.clone(),
            statement: Statement::default(),
            with_defaults,
            source: Arc::new(source),
            is_delta,
            is_new: false,
            past: BTreeMap::new(),
            version: OnceLock::new(),
            names: OnceLock::new(),
            read: Mutex::default(),
        })
    }

    /// Returns the table as one of a statement's.
    pub fn within(self, statement: &Statement) -> Self {
        Self {
            statement: statement.clone(),
            ..self
        }
    }

    /// Says whether the table's files hold timestamps, at any depth.
    pub(super) fn has_timestamps(&self) -> bool {
        let is_timestamp = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
        let mut stored = self.source.reading.fields.iter();
        stored.any(|field| contains_type(field.data_type(), &is_timestamp))
    }

    /// Says whether the table's files hold dates, at any depth.
    pub(super) fn has_dates(&self) -> bool {
        let mut stored = self.source.reading.fields.iter();
        stored.any(|field| contains_type(field.data_type(), &|part| *part == DataType::Date32))
    }

    pub(super) fn log(&self) -> Log {
        Log::new(&self.source.location)
    }

    pub(super) fn is_partitioned(&self) -> bool {
        !self.source.partitioning.columns.is_empty()
    }

    /// Returns every partition by its name in the metastore. Two names may spell the same values.
    pub(super) fn names(&self) -> Result<&BTreeMap<String, Partition>> {
        if let Some(names) = self.names.get() {
            return Ok(names);
        }
        let mut names = if self.is_partitioned() {
            self.handle.partition_names()?
        } else {
            vec![WHOLE.into()]
        };
        names.retain(|name| !self.past.contains_key(name));
        for (name, state) in &self.past {
            if state.is_some() {
                names.push(name.clone());
            }
        }
        let names = names
            .into_iter()
            .map(|name| self.values_in(&name).map(|values| (name, values)))
            .collect::<Result<_>>()?;
        Ok(self.names.get_or_init(|| names))
    }

    /// Reads the values in a partition's name.
    pub(super) fn values_in(&self, name: &str) -> Result<Partition> {
        let keys: Vec<_> = name.split('/').filter_map(parse_folder).collect();
        let value_of = |column: &str| {
            let (_, value) = keys
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(column))?;
            value.as_deref()
        };
        self.source
            .partitioning
            .respell(value_of)
            .map_err(|error| error.at(format!("{}, partition {name}", self.handle)))
    }

    /// Returns the values of a partition as Hive and Spark spell them.
    pub(super) fn spelled(&self, partition: &Partition) -> Vec<String> {
        let spell = |(value, column): (&Option<String>, &FieldRef)| match value {
            Some(time) if matches!(column.data_type(), DataType::Timestamp(..)) => {
                time.trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            Some(value) => value.clone(),
            None => NULL_FOLDER.into(),
        };
        partition
            .iter()
            .zip(&self.source.partitioning.columns)
            .map(spell)
            .collect()
    }

    pub(super) fn name_of(&self, values: &[String]) -> String {
        let folder = self
            .source
            .partitioning
            .folder(&values.iter().cloned().map(Some).collect());
        folder.trim_end_matches('/').to_owned()
    }

    /// Returns the entries of all partitions, by their names.
    pub(super) fn all_entries(&self) -> Result<BTreeMap<String, MetastoreEntry>> {
        self.entries(&Vec::from_iter(self.names()?.keys().map(String::as_str)))
    }

    pub(super) fn partition_values(&self) -> Result<Vec<Partition>> {
        Ok(self.names()?.values().cloned().collect())
    }

    pub fn names_in(&self, filter: &PartitionFilter) -> Result<Vec<&str>> {
        let chosen = self.names()?.keys().zip(filter(&self.partition_values()?));
        Ok(chosen
            .filter_map(|(name, is_chosen)| is_chosen.then_some(name.as_str()))
            .collect())
    }

    /// Returns the entries of the named partitions that exist. For a table without partition
    /// columns, that is the entry which it had when it was opened.
    pub fn entries(&self, names: &[&str]) -> Result<BTreeMap<String, MetastoreEntry>> {
        let (past, current): (Vec<&str>, Vec<&str>) = names
            .iter()
            .partition(|name| self.past.contains_key(**name));
        let current = if self.is_new {
            Vec::new()
        } else if self.is_partitioned() {
            self.handle.partitions(&current)?
        } else {
            current.iter().map(|_| self.entry.clone()).collect()
        };
        let named = current
            .into_iter()
            .map(|entry| (self.name_of(&entry.values()), entry));
        let past = past
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), self.past[name].clone()?.entry)));
        let found: BTreeMap<_, _> = named.chain(past).collect();
        // If the metastore spelled a name otherwise than redeal does, that partition would silently
        // be left out.
        let asked: HashSet<_> = names.iter().copied().collect();
        match found.keys().find(|name| !asked.contains(name.as_str())) {
            Some(name) => Err(Error::data(format!(
                "the metastore has another name for the partition {name} of {}",
                self.handle
            ))),
            None => Ok(found),
        }
    }

    /// Lists a partition's files. An error names the partition.
    pub(super) fn list(&self, name: &str, entry: &MetastoreEntry) -> Result<Listed> {
        self.list_folder(name, entry)
            .map_err(|error| error.at(self.describe(name)))
    }

    fn list_folder(&self, name: &str, entry: &MetastoreEntry) -> Result<Listed> {
        let location = parse_location(&entry.location_text())?;
        let mut files = files_in(&location, &self.access)?;
        // The names of redeal's own files hold a job id, which must not decide the order of rows.
        files.sort_by_cached_key(|file| {
            (
                digest_in_name(&file.path).map(str::to_owned),
                file.path.clone(),
            )
        });
        let mut digest = Hasher::default();
        for file in &mut files {
            // A late attempt of a writer may put the same bytes there again.
            if file.has_digest() {
                file.version = None;
            }
            digest
                .field(&file.path)
                .number(file.size)
                .field(file.version.as_deref().unwrap_or_default());
        }
        let state = State {
            location: location.text()?,
            listing: digest.finish().to_string(),
            entry: entry.clone(),
        };
        if let Some(Some(then)) = self.past.get(name)
            && then.listing != state.listing
        {
            return Err(Error::data(format!(
                "the files that {location} had have been vacuumed or changed"
            )));
        }
        Ok(Listed { state, files })
    }

    pub fn describe(&self, name: &str) -> String {
        if name == WHOLE {
            self.handle.to_string()
        } else {
            format!("partition {name} of {}", self.handle)
        }
    }

    pub(super) fn read(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Listed>>> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the files of the partitions that pass a filter. Each scan of a statement gets the
    /// same files.
    pub fn files_in(&self, filter: &PartitionFilter) -> Result<ScanFiles> {
        let names = self.names_in(filter)?;
        let mut read = self.read();
        let unread: Vec<_> = names
            .iter()
            .copied()
            .filter(|name| !read.contains_key(*name))
            .collect();
        let entries = Vec::from_iter(self.entries(&unread)?);
        read.extend(for_each_file(&entries, |(name, entry)| {
            Ok((name.clone(), Arc::new(self.list(name, entry)?)))
        })?);
        let mut files = Vec::new();
        for name in names {
            let Some(listed) = read.get(name) else {
                continue;
            };
            files.extend(self.as_scanned(name, &listed.state.entry, &listed.files)?);
        }
        Ok(ScanFiles {
            files,
            ..ScanFiles::clone(&self.source)
        })
    }

    /// Returns the files of a partition with its values and its way of reading.
    pub fn as_scanned(
        &self,
        name: &str,
        entry: &MetastoreEntry,
        files: &[ScanFile],
    ) -> Result<Vec<ScanFile>> {
        let in_partition = |error: Error| error.at(self.describe(name));
        let reading = self.reading(entry).map_err(in_partition)?;
        self.check_no_default_is_read(&reading, files)
            .map_err(in_partition)?;
        let partition = self.values_in(name)?;
        if self.has_dates() || self.has_timestamps() {
            let scanned = ScannedPartition {
                values: partition.clone(),
                format: reading.format,
                has_timestamps: self.has_timestamps(),
                files: files.to_vec(),
            };
            let key = (self.handle.to_string(), name.to_owned());
            self.statement.with_times().insert(key, scanned);
        }
        let reading = Some(Arc::new(reading));
        let scanned = files.iter().map(|file| ScanFile {
            partition: partition.clone(),
            reading: reading.clone(),
            ..file.clone()
        });
        Ok(scanned.collect())
    }

    /// Refuses files from which Spark would read a column's default value, and Hive a NULL.
    fn check_no_default_is_read(&self, reading: &Reading, files: &[ScanFile]) -> Result<()> {
        let stored = |name: &&String| position_of(&reading.fields, name).is_some();
        let with_defaults = Vec::from_iter(self.with_defaults.iter().filter(stored));
        if with_defaults.is_empty() {
            return Ok(());
        }
        for_each_file(files, |file| {
            let in_file = match reading.format {
                Some(Format::Parquet) => reading.parquet_columns(file.pinned())?.0,
                _ => Fields::empty(),
            };
            let is_lacking = |name: &&&String| position_of(&in_file, name).is_none();
            match with_defaults.iter().find(is_lacking) {
                Some(name) => Err(Error::invalid(format!(
                    "{} may lack the column `{name}`, for which Spark reads its DEFAULT and Hive \
                     reads NULL",
                    file.path
                ))
                .with_hint("rewrite the partition as Parquet with Spark")),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    /// Refuses a table whose own files could not be read, whatever they hold.
    pub fn check_readable(&self) -> Result<()> {
        self.reading(&self.entry).map(|_| ())
    }

    /// Counts a partition's rows. A file without a footer is read whole.
    pub(super) fn rows_in(&self, name: &str, entry: &MetastoreEntry) -> Result<u64> {
        let reading = self.reading(entry)?;
        let mut rows = 0;
        for file in &self.list(name, entry)?.files {
            rows += match reading.rows_in(file.pinned())? {
                Some(stated) => stated,
                None => reading.decode_all(file.pinned())?,
            };
        }
        Ok(rows)
    }

    /// Returns how a partition's files are read. A partition may lack columns and fields that its
    /// table has gained. Where a column has been renamed or moved, some engines go by its position
    /// and others by its name, so a partition on which they disagree is refused.
    pub(super) fn reading(&self, partition: &MetastoreEntry) -> Result<Reading> {
        if let Some(format) = self.entry.spark_text_format() {
            let width = self.source.reading.fields.len();
            return Ok(Reading {
                format: Some(format),
                options: spark_files::options(format, &self.entry.serde_parameters(), width)?,
                ..self.source.reading.clone()
            });
        }
        let storage = partition.storage_in(&self.entry)?;
        let format = storage.format()?;
        let options = storage.options(self.has_timestamps())?;
        let is_by_position = matches!(format, Format::HiveText | Format::Csv)
            || position_option(Some(format), &storage.properties).is_some();
        // An Avro schema says itself what has become of each column.
        if !options.given().contains_key(Options::AVRO_SCHEMA) {
            self.check_engines_agree(partition, is_by_position)?;
        }
        Ok(Reading {
            format: Some(format),
            options,
            ..self.source.reading.clone()
        })
    }

    /// Refuses a partition whose columns match its table's otherwise by name than by position.
    fn check_engines_agree(&self, partition: &MetastoreEntry, is_by_position: bool) -> Result<()> {
        let own = partition.declared();
        let table = self.entry.declared();
        let has = |columns: &[(String, String)], name: &str| {
            columns
                .iter()
                .any(|(known, _)| known.eq_ignore_ascii_case(name))
        };
        for ((old, _), (new, _)) in own.iter().zip(&table) {
            if old.eq_ignore_ascii_case(new) {
                continue;
            }
            let is_renamed = !has(&table, old) && !has(&own, new);
            if is_renamed != is_by_position {
                return Err(Error::data(format!(
                    "it has the column `{old}` where its table has `{new}`, \
                     and engines read that differently"
                ))
                .with_hint("give the partition the columns that its files should be read with"));
            }
        }
        Ok(())
    }
}
