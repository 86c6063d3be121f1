//! The files of one snapshot.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::check_distinct_names;
use redeal_formats::{Columns, Condition, Format, Options, Reading, VALUE_IF_ABSENT};
use redeal_storage::{Access, digest_in_name, for_each_file};

use super::delete_index::DeleteIndex;
use super::deletes::count_deleted;
use super::manifest_writer::Status;
use super::manifests::{Content, Entry, Manifest, PartitionKey};
use super::metadata::{Metadata, Snapshot, location_of};
use super::metrics::Metrics;
use super::name_mapping::NameMapping;
use super::partitions::Partitions;
use super::schema::{id_of, path_to};
use super::spec::Spec;
use super::values::Value;
use crate::interface::{FileMetadata, ScanFile, ScanFiles};

/// A snapshot in the columns of one schema. Its manifests are read when they are first needed.
pub(super) struct Listing {
    pub metadata: Arc<Metadata>,
    /// A table that has never had rows has none.
    pub snapshot: Option<Snapshot>,
    pub schema_id: i32,
    /// The schema's columns as they are declared.
    pub columns: Fields,
    /// The partitions of the default spec, unless redeal cannot compute them.
    pub partitions: Result<Partitions>,
    /// The table without any files.
    pub source: ScanFiles,
    pub access: Access,
    mapping: NameMapping,
    specs: Vec<Arc<Spec>>,
    manifests: OnceLock<Result<Vec<Listed>>>,
    whole: OnceLock<Result<Arc<ScanFiles>>>,
}

/// A manifest, with its entries once they have been wanted.
pub(super) struct Listed {
    pub manifest: Manifest,
    entries: OnceLock<Result<Vec<Arc<Entry>>>>,
}

/// Returns the entry of a file that a [`Listing`] has given.
pub(super) fn entry_of(file: &ScanFile) -> Result<&Arc<Entry>> {
    let metadata = file.metadata.as_deref().map(|own| own as &dyn Any);
    let metrics = metadata.and_then(|own| own.downcast_ref::<Metrics>());
    let lacking = || Error::internal("a file has no manifest");
    Ok(&metrics.ok_or_else(lacking)?.entry)
}

impl Listing {
    /// Lists the current snapshot in the current columns.
    pub fn latest(metadata: Arc<Metadata>, access: &Access) -> Result<Self> {
        let snapshot = metadata.current_snapshot()?.cloned();
        Self::new(metadata, snapshot, None, access)
    }

    /// Without a `schema_id`, the table has its current columns.
    pub fn new(
        metadata: Arc<Metadata>,
        snapshot: Option<Snapshot>,
        schema_id: Option<i32>,
        access: &Access,
    ) -> Result<Self> {
        let location = location_of(&metadata.location)?;
        let in_table = |error: Error| error.at(&location);
        let mapping = NameMapping::of(&metadata.properties).map_err(in_table)?;
        let schema = metadata.schema(schema_id)?;
        let stored = schema.columns(&mapping).map_err(in_table)?;
        check_distinct_names(&DataType::Struct(stored.clone()))
            .map_err(|cause| in_table(Error::invalid(cause)))?;
        let columns = schema.declared()?;
        Ok(Self {
            schema_id: schema.id,
            partitions: Partitions::of(&metadata, &columns),
            columns,
            source: ScanFiles {
                location,
                version: Some(snapshot.as_ref().map_or(0, Snapshot::version)),
                schema: Arc::new(Schema::new(stored.clone())),
                partitioning: Default::default(),
                reading: Reading {
                    format: Some(Format::Parquet),
                    options: Options::default(),
                    columns: Columns::MappedById,
                    fields: stored,
                },
                files: Vec::new(),
            },
            specs: (metadata.partition_specs.iter().cloned().map(Arc::new)).collect(),
            metadata,
            mapping,
            snapshot,
            manifests: OnceLock::new(),
            whole: OnceLock::new(),
            access: access.clone(),
        })
    }

    /// Lists another of the table's snapshots in the same columns.
    pub fn of_other(&self, snapshot: &Snapshot) -> Result<Self> {
        let metadata = Arc::clone(&self.metadata);
        let snapshot = Some(snapshot.clone());
        Self::new(metadata, snapshot, Some(self.schema_id), &self.access)
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id)
    }

    pub fn partitions(&self) -> Result<&Partitions> {
        self.partitions.as_ref().map_err(Error::clone)
    }

    pub fn manifests(&self) -> Result<&[Listed]> {
        let read = || {
            let Some(snapshot) = &self.snapshot else {
                return Ok(Vec::new());
            };
            let listed = |manifest| Listed {
                manifest,
                entries: OnceLock::new(),
            };
            let manifests = manifests_of(snapshot, &self.access)?;
            Ok(manifests.into_iter().map(listed).collect())
        };
        let manifests = self.manifests.get_or_init(read);
        manifests.as_deref().map_err(Error::clone)
    }

    /// Returns the live entries of each of some manifests.
    pub fn entries_of<'a>(&self, manifests: &[&'a Listed]) -> Result<Vec<&'a [Arc<Entry>]>> {
        for_each_file(manifests, |listed| {
            let entries = listed.entries.get_or_init(|| {
                let entries = listed.manifest.live_entries(&self.access)?;
                Ok(entries.into_iter().map(Arc::new).collect())
            });
            entries.as_deref().map_err(Error::clone)
        })
    }

    /// Returns the entries of the files that the snapshot itself has added or removed.
    pub fn changes(&self) -> Result<Vec<Arc<Entry>>> {
        let manifests = self.manifests()?.iter().map(|listed| &listed.manifest);
        let own = Vec::from_iter(manifests.filter(|own| own.added_by == self.snapshot_id()));
        let entries = for_each_file(&own, |manifest| manifest.entries(&self.access))?;
        let is_change = |entry: &Entry| {
            entry.status != Status::Existing && entry.snapshot_id == self.snapshot_id()
        };
        let changes = entries.into_iter().flatten().filter(is_change);
        Ok(changes.map(Arc::new).collect())
    }

    /// Returns false only if a file can neither hold nor delete a row that meets a condition.
    pub fn may_meet(&self, entry: &Arc<Entry>, condition: &Condition) -> Result<bool> {
        let metrics = self.metrics_of(entry)?;
        Ok(metrics.may_meet(condition, &self.source.reading, Some(entry.rows)))
    }

    /// Returns the values that all rows of a partition have in the default spec, if they are known.
    pub fn place(&self, partition: &PartitionKey) -> Result<Option<Vec<Value>>> {
        let spec = self.metadata.spec(partition.spec_id)?;
        Ok(self.partitions()?.place(spec, &partition.values))
    }

    /// Lists the data files that may have rows which meet a condition, and counts the others. The
    /// files are not told their partitions.
    pub fn select(&self, condition: &Condition) -> Result<(ScanFiles, usize)> {
        let columns = self.source.schema.fields();
        let mut left_out = 0;
        let mut opened = Vec::new();
        for listed in self.manifests()? {
            let manifest = &listed.manifest;
            let spread_of = |at, data_type: &DataType| manifest.spread(at, data_type);
            if (self.metadata.spec(manifest.spec_id)?).may_meet(condition, columns, &spread_of) {
                opened.push(listed);
            } else if !manifest.holds_deletes {
                left_out += manifest.live_files.unwrap_or(0) as usize;
            }
        }
        let mut deletes = DeleteIndex::default();
        let mut data = Vec::new();
        for (listed, entries) in opened.iter().zip(self.entries_of(&opened)?) {
            for entry in entries {
                if listed.manifest.holds_deletes || entry.content != Content::Data {
                    deletes.add(entry, &self.metadata)?;
                } else if self.may_meet(entry, condition)? {
                    data.push(entry);
                } else {
                    left_out += 1;
                }
            }
        }
        // A name holds its job's id, so it decides only among files with the same bytes.
        data.sort_by_cached_key(|entry| {
            let digest = digest_in_name(&entry.path);
            (entry.sequence, &entry.partition, digest, &entry.path)
        });
        let mut readings = HashMap::new();
        let mut files = Vec::new();
        for entry in data {
            if !readings.contains_key(&entry.partition) {
                readings.insert(&entry.partition, self.reading_in(&entry.partition)?);
            }
            files.push(self.scan_file(entry, readings[&entry.partition].clone(), &deletes)?);
        }
        let selected = ScanFiles {
            files,
            ..self.source.clone()
        };
        Ok((selected, left_out))
    }

    /// Lists all data files, with their partitions in the default spec.
    pub fn whole(&self) -> Result<&Arc<ScanFiles>> {
        let list = || {
            let (mut all, _) = self.select(&Condition::All(Vec::new()))?;
            let Ok(partitions) = &self.partitions else {
                return Ok(Arc::new(all));
            };
            all.partitioning = partitions.hidden.clone();
            let mut spelled = HashMap::new();
            for file in &mut all.files {
                let key = entry_of(file)?.partition.clone();
                if !spelled.contains_key(&key) {
                    let own = self.place(&key)?.map(|values| partitions.spell(&values));
                    spelled.insert(key.clone(), own.transpose()?.unwrap_or_default());
                }
                file.partition = spelled[&key].clone();
            }
            Ok(Arc::new(all))
        };
        self.whole.get_or_init(list).as_ref().map_err(Error::clone)
    }

    /// Returns the entries of all of the snapshot's data files.
    pub fn data_entries(&self) -> Result<Vec<Arc<Entry>>> {
        let all = self.manifests()?.iter();
        let manifests = Vec::from_iter(all.filter(|listed| !listed.manifest.holds_deletes));
        Ok(self.entries_of(&manifests)?.concat())
    }

    /// Returns the index of all of the snapshot's delete files.
    pub fn deletes(&self) -> Result<DeleteIndex<'_>> {
        let all = self.manifests()?.iter();
        let manifests = Vec::from_iter(all.filter(|listed| listed.manifest.holds_deletes));
        let mut deletes = DeleteIndex::default();
        for entry in self.entries_of(&manifests)?.into_iter().flatten() {
            deletes.add(entry, &self.metadata)?;
        }
        Ok(deletes)
    }

    /// Counts the rows that no delete has removed from each of some data files.
    pub fn live_rows(&self, files: &[Arc<Entry>]) -> Result<Vec<u64>> {
        let deletes = self.deletes()?;
        for_each_file(files, |entry| {
            if deletes.applying_to(entry).next().is_none() {
                return Ok(entry.rows);
            }
            let file = self.scan_file(entry, self.reading_in(&entry.partition)?, &deletes)?;
            let deleted = count_deleted(&file, self.source.reading_of(&file))?;
            Ok(entry.rows.saturating_sub(deleted))
        })
    }

    fn metrics_of(&self, entry: &Arc<Entry>) -> Result<Metrics> {
        let id = self.metadata.spec(entry.partition.spec_id)?.spec_id;
        let spec = self.specs.iter().find(|spec| spec.spec_id == id);
        Ok(Metrics {
            entry: Arc::clone(entry),
            spec: Arc::clone(spec.ok_or_else(|| Error::internal("a spec is lost"))?),
            may_be_imported: self.mapping.has_imports(),
        })
    }

    fn scan_file(
        &self,
        entry: &Arc<Entry>,
        reading: Option<Arc<Reading>>,
        deletes: &DeleteIndex,
    ) -> Result<ScanFile> {
        entry.check_is_parquet()?;
        let columns = &reading.as_deref().unwrap_or(&self.source.reading).fields;
        let overlay = deletes.overlay(entry, |id| self.path_of_key(columns, id), &self.access)?;
        Ok(ScanFile {
            rows: Some(entry.rows),
            overlay: overlay.map(Arc::new),
            reading,
            metadata: Some(Arc::new(self.metrics_of(entry)?)),
            ..ScanFile::plain(entry.location(&self.access)?, entry.size, None)
        })
    }

    /// Finds a field of an equality delete, which applies even if the field has been dropped since.
    fn path_of_key(&self, columns: &Fields, id: i64) -> Result<Vec<FieldRef>> {
        if let Some(path) = path_to(columns, id) {
            return Ok(path);
        }
        for schema in self.metadata.schemas.iter().rev() {
            if let Some(path) = path_to(&schema.columns(&self.mapping)?, id) {
                return Ok(path);
            }
        }
        Err(Error::data(format!(
            "{} has an equality delete by the field {id}, which no schema has",
            self.source.location
        )))
    }

    /// Returns how a partition's files are read, if they may lack a column that it gives a value.
    /// Files that were imported from a Hive table lack its partition columns.
    fn reading_in(&self, partition: &PartitionKey) -> Result<Option<Arc<Reading>>> {
        let spec = self.metadata.spec(partition.spec_id)?;
        let constants = spec.fields.iter().zip(&partition.values);
        let constants = Vec::from_iter(constants.filter(|(field, _)| field.is_identity()));
        if constants.is_empty() || !self.mapping.has_imports() {
            return Ok(None);
        }
        let mut columns = Vec::new();
        for column in self.source.schema.fields() {
            let mut column = Field::clone(column);
            let id = id_of(&column);
            match constants.iter().find(|(field, _)| field.source_id == id) {
                None => {}
                Some((_, Value::Null)) => {
                    column.metadata_mut().remove(VALUE_IF_ABSENT);
                }
                Some((_, value)) => {
                    let text = value.to_text(&column).ok_or_else(|| {
                        let name = column.name();
                        unsupported(format!("imported files that are partitioned by `{name}`"))
                    })?;
                    column.metadata_mut().insert(VALUE_IF_ABSENT.into(), text);
                }
            }
            columns.push(column);
        }
        Ok(Some(Arc::new(Reading {
            fields: columns.into(),
            ..self.source.reading.clone()
        })))
    }
}

pub(super) fn manifests_of(snapshot: &Snapshot, access: &Access) -> Result<Vec<Manifest>> {
    if snapshot.key_id.is_some() {
        return Err(unsupported("an encrypted Iceberg table"));
    }
    let Some(list) = &snapshot.manifest_list else {
        return Err(unsupported("an Iceberg snapshot without a manifest list"));
    };
    let manifests = Manifest::all_in(list, access)?;
    check_is_whole(list, &manifests, snapshot)?;
    Ok(manifests)
}

/// An Avro file that is cut between its blocks looks whole. A snapshot's totals are too often a
/// little off to be compared exactly, but they tell whether it has any files of a kind.
fn check_is_whole(list: &str, manifests: &[Manifest], snapshot: &Snapshot) -> Result<()> {
    for (total, are_deletes) in [("total-data-files", false), ("total-delete-files", true)] {
        if let Some(count) = snapshot.summary.get(total).filter(|count| *count != "0")
            && !manifests.iter().any(|own| own.holds_deletes == are_deletes)
        {
            return Err(Error::data(format!(
                "{list} may be truncated: its snapshot has {total} = {count}, but it lists none"
            )));
        }
    }
    Ok(())
}
