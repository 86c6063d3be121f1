//! One snapshot of an Iceberg table behind the table interface.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::check_distinct_names;
use redeal_formats::{Columns, Condition, Format, Options, Reading, VALUE_IF_ABSENT};
use redeal_storage::{Access, Location, for_each_file};

use super::NAME;
use super::delete_index::DeleteIndex;
use super::manifests::{Content, Entry, Manifest, PartitionKey};
use super::metadata::{Metadata, Snapshot, location_of};
use super::metrics::{Metrics, field_of};
use super::partitions::Spread;
use super::schema::{NameMapping, id_of, path_to};
use super::values::Value;
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Declaration, Definition, Details, FileMetadata, PartitionFilter, Revision,
    ScanFile, ScanFiles, Selection, Table,
};

pub(crate) struct IcebergTable {
    metadata: Arc<Metadata>,
    mapping: NameMapping,
    /// A table that has never had rows has none.
    snapshot: Option<Snapshot>,
    /// The table without any files.
    source: ScanFiles,
    definition: Definition,
    manifests: OnceLock<Result<Vec<Listed>>>,
    access: Access,
}

/// A manifest, with its entries once a scan has wanted them.
struct Listed {
    manifest: Manifest,
    entries: OnceLock<Result<Vec<Arc<Entry>>>>,
}

impl IcebergTable {
    /// Pins the current snapshot of a metadata file.
    pub fn open(file: &Location, access: &Access) -> Result<Self> {
        let metadata = Arc::new(Metadata::read(file, access)?);
        let snapshot = metadata.current_snapshot()?.cloned();
        Self::pinned(metadata, snapshot, None, access)
    }

    /// Returns the error for a statement that would change a table.
    pub fn only_reads(name: &str) -> Error {
        Error::invalid(format!(
            "{name} is an Iceberg table, whose rows redeal can only read"
        ))
        .with_hint("copy it to a Delta table with CREATE TABLE … AS SELECT")
    }

    /// Without a `schema_id`, the table has its current columns.
    fn pinned(
        metadata: Arc<Metadata>,
        snapshot: Option<Snapshot>,
        schema_id: Option<i32>,
        access: &Access,
    ) -> Result<Self> {
        let location = location_of(&metadata.location)?;
        let in_table = |error: Error| error.at(&location);
        let mapping = NameMapping::of(&metadata.properties).map_err(in_table)?;
        let columns = metadata.schema(schema_id)?.columns(&mapping);
        let columns = columns.map_err(in_table)?;
        check_distinct_names(&DataType::Struct(columns.clone()))
            .map_err(|cause| in_table(Error::invalid(cause)))?;
        let source = ScanFiles {
            location,
            version: None,
            schema: Arc::new(Schema::new(columns.clone())),
            partitioning: Default::default(),
            reading: Reading {
                format: Some(Format::Parquet),
                options: Options::default(),
                columns: Columns::MappedById,
                fields: columns,
            },
            files: Vec::new(),
        };
        Ok(Self {
            definition: Definition {
                comment: metadata.properties.get("comment").cloned(),
                ..Definition::of_files(&source)
            },
            metadata,
            mapping,
            snapshot,
            source,
            manifests: OnceLock::new(),
            access: access.clone(),
        })
    }

    fn manifests(&self) -> Result<&[Listed]> {
        let read = || {
            let Some(snapshot) = &self.snapshot else {
                return Ok(Vec::new());
            };
            let list = match &snapshot.manifest_list {
                _ if snapshot.key_id.is_some() => Err("an encrypted Iceberg table"),
                Some(list) => Ok(list),
                None => Err("an Iceberg snapshot without a manifest list"),
            };
            let list = list.map_err(|what| unsupported(what).at(&self.source.location))?;
            let listed = |manifest| Listed {
                manifest,
                entries: OnceLock::new(),
            };
            let manifests = Manifest::all_in(list, &self.access)?;
            check_is_whole(list, &manifests, snapshot)?;
            Ok(manifests.into_iter().map(listed).collect())
        };
        let manifests = self.manifests.get_or_init(read);
        manifests.as_deref().map_err(Error::clone)
    }

    fn entries_of<'a>(&self, listed: &'a Listed) -> Result<&'a [Arc<Entry>]> {
        let entries = listed.entries.get_or_init(|| {
            let entries = listed.manifest.live_entries(&self.access)?;
            Ok(entries.into_iter().map(Arc::new).collect())
        });
        entries.as_deref().map_err(Error::clone)
    }

    /// Says whether a row could meet a condition, given what is known of some files' partitions.
    fn partitions_may_meet(
        &self,
        condition: &Condition,
        spec_id: i64,
        spread_of: impl Fn(usize, &DataType) -> Option<Spread>,
    ) -> Result<bool> {
        let spec = self.metadata.spec(spec_id)?;
        let columns = self.source.schema.fields();
        Ok(condition.may_hold(&|column| spec.bounds(field_of(columns, column)?, &spread_of)))
    }

    /// Lists the data files that may have rows which meet a condition, and counts the others.
    fn files(&self, condition: &Condition) -> Result<(Vec<ScanFile>, usize)> {
        let mut left_out = 0;
        let mut opened = Vec::new();
        for listed in self.manifests()? {
            let manifest = &listed.manifest;
            let spread_of = |at, data_type: &DataType| manifest.spread(at, data_type);
            if self.partitions_may_meet(condition, manifest.spec_id, spread_of)? {
                opened.push(listed);
            } else if !manifest.holds_deletes {
                left_out += manifest.live_files.unwrap_or(0) as usize;
            }
        }
        let mut deletes = DeleteIndex::default();
        let mut data = Vec::new();
        let entries = for_each_file(&opened, |listed| self.entries_of(listed))?;
        for (listed, entries) in opened.iter().zip(entries) {
            for entry in entries {
                if listed.manifest.holds_deletes || entry.content != Content::Data {
                    deletes.add(entry, &self.metadata)?;
                    continue;
                }
                let PartitionKey { spec_id, values } = &entry.partition;
                let spread_of = |at, _: &DataType| values.get(at).map(Spread::of_one);
                let metrics = self.metrics_of(entry);
                if self.partitions_may_meet(condition, *spec_id, spread_of)?
                    && metrics.may_meet(condition, &self.source.reading, Some(entry.rows))
                {
                    data.push(entry);
                } else {
                    left_out += 1;
                }
            }
        }
        data.sort_by_key(|entry| (entry.sequence, &entry.path));
        let mut readings = HashMap::new();
        let mut files = Vec::new();
        for entry in data {
            if !readings.contains_key(&entry.partition) {
                readings.insert(&entry.partition, self.reading_in(&entry.partition)?);
            }
            files.push(self.scan_file(entry, readings[&entry.partition].clone(), &deletes)?);
        }
        Ok((files, left_out))
    }

    fn metrics_of(&self, entry: &Arc<Entry>) -> Metrics {
        Metrics {
            entry: Arc::clone(entry),
            may_be_imported: self.mapping.has_imports(),
        }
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
            metadata: Some(Arc::new(self.metrics_of(entry))),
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

    fn with_files(&self, files: Vec<ScanFile>) -> Arc<ScanFiles> {
        Arc::new(ScanFiles {
            files,
            ..self.source.clone()
        })
    }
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

impl Table for IcebergTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        match capability {
            Capability::ShowProperties | Capability::Refresh | Capability::History => Ok(()),
            _ => Err(Self::only_reads(name)),
        }
    }

    fn scan(&self, _: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        let (files, _) = self.files(&Condition::All(Vec::new()))?;
        Ok(self.with_files(files))
    }

    fn select(&self, filter: &PartitionFilter, condition: &Condition) -> Result<Selection> {
        let (files, left_out) = self.files(condition)?;
        let all = Condition::All(Vec::new());
        Ok(Selection {
            left_out,
            ..Selection::among(self.with_files(files), filter, &all)
        })
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn as_of(&self, as_of: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        let metadata = &self.metadata;
        let mut is_branch = false;
        let (id, asked) = match as_of {
            AsOf::Version(text) => {
                let named = metadata.refs.get(text);
                is_branch = named.is_some_and(|named| named.kind == "branch");
                let id = named.map(|named| named.snapshot_id).or(text.parse().ok());
                (id, format!("snapshot, branch or tag {text}"))
            }
            AsOf::Time { text, time_ms } => {
                let mut log = metadata.snapshot_log.iter();
                let then = log.rfind(|entry| entry.timestamp_ms <= *time_ms);
                let id = then.map(|entry| entry.snapshot_id);
                (id, format!("snapshot from {text} or before"))
            }
        };
        let snapshot = id.and_then(|id| metadata.snapshot(id)).ok_or_else(|| {
            Error::invalid(format!("{name} has no {asked}"))
                .with_hint(format!("DESCRIBE HISTORY {name} lists its snapshots"))
        })?;
        // A branch takes writes in the table's current columns, so it is read in those.
        let schema_id = snapshot.schema_id.filter(|_| !is_branch);
        let snapshot = Some(snapshot.clone());
        let table = Self::pinned(Arc::clone(metadata), snapshot, schema_id, &self.access)?;
        Ok(Arc::new(table))
    }

    fn properties(&self) -> Properties {
        self.metadata.properties.clone()
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(self.definition.declaration())
    }

    fn details(&self) -> Result<Details> {
        Ok(Details {
            format: Some(NAME.into()),
            id: self.metadata.table_uuid.clone(),
            ..Details::default()
        })
    }

    fn history(&self, limit: usize) -> Result<Vec<Revision>> {
        let log = self.metadata.snapshot_log.iter().rev();
        let revisions = log.filter_map(|entry| {
            let snapshot = self.metadata.snapshot(entry.snapshot_id)?;
            let mut summary = snapshot.summary.clone();
            Some(Revision {
                version: entry.snapshot_id.cast_unsigned(),
                time_ms: Some(entry.timestamp_ms),
                operation: summary.remove("operation"),
                parameters: None,
                engine: summary.remove("engine-name"),
                metrics: serde_json::to_string(&summary).ok(),
                base: snapshot.parent_snapshot_id.map(i64::cast_unsigned),
                receipt: None,
            })
        });
        Ok(revisions.take(limit).collect())
    }
}
