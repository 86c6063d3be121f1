//! What a commit does to its table's files, besides adding the job's own and replacing whole
//! partitions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use redeal_common::{Error, Result};
use redeal_formats::columns::{TypeStyle, contains_type, position_of, storable_type};
use redeal_storage::{Location, Node, for_each_file, path_to_uri};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::column_mapping::{is_stored_alike, keep_highest_id, mode_of};
use super::history::{Version, vacuum_cutoff, versions};
use super::log::{FileAction, action_of, vector_of};
use super::partition_values::Speller;
use super::properties::{TYPE_WIDENING, keep_log_properties};
use super::protocol::{CLUSTERING, ROW_TRACKING};
use super::row_rules::rules_of;
use super::snapshot::Snapshot;
use super::tombstones::stored_files;
use crate::interface::properties::Properties;
use crate::interface::{Definition, Evolution, Partition, Relisted, ScanFile, ScanFiles};

/// A commit's changes to files that the job did not write. Leaders store this type as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    /// The files that are removed, as positions among those of the version that the job planned
    /// against.
    pub removed: Vec<u32>,
    /// Whether the rows that the job removes go into deletion vectors. Otherwise it has rewritten
    /// their files without them.
    pub by_vectors: bool,
    /// Whether the table has the same rows afterwards.
    pub keeps_rows: bool,
    /// Whether the job has read the partitions in which it adds or removes rows.
    pub reads_own_partitions: bool,
    /// Whether the commit removes all files, and gives the table a definition that owes nothing to
    /// its old one.
    pub replaces_table: bool,
    /// The retention in milliseconds, if the commit announces a `VACUUM`.
    pub vacuum: Option<i64>,
    /// The files that are added although the job did not write them.
    pub(crate) adopted: Vec<FileAction>,
    /// The `metaData` action of the version that is restored.
    pub(crate) metadata: Option<Value>,
    /// The counts that the job's report gives for a conversion or a restore.
    pub relisted: Relisted,
}

impl Edit {
    /// Returns the properties that a table has after the commit. A restore brings its own.
    pub fn properties_after(&self, table: &Definition) -> Result<Properties> {
        match &self.metadata {
            Some(restored) => {
                serde_json::from_value(restored["configuration"].clone()).map_err(Error::data)
            }
            None => Ok(table.properties.clone()),
        }
    }

    /// Returns the edit that makes a table what it was in an older version. With some
    /// `partitions`, it does so for those alone, and leaves the table's definition as it is.
    pub fn restoring(
        now: &Snapshot,
        old: &Snapshot,
        partitions: Option<&BTreeSet<Partition>>,
    ) -> Result<Self> {
        let root = &now.source.location;
        let version = old.version;
        let refused = |cause: String| {
            Error::data(format!(
                "cannot restore version {version} of {root}: {cause}"
            ))
        };
        if partitions.is_some() {
            check_files_fit(&old.definition, &now.definition).map_err(refused)?;
            if !rules_of(old)?.imply(&rules_of(now)?) {
                let cause = "its rows were not checked by the table's present constraints";
                return Err(refused(cause.into()));
            }
            if now.protocol.has(ROW_TRACKING) {
                let cause = "a row that has moved to another partition would share its row id";
                return Err(refused(cause.into()));
            }
        }
        let has_same_columns = old.definition.schema == now.definition.schema
            && old.definition.partitioning.names() == now.definition.partitioning.names();
        if now.protocol.has(CLUSTERING) && !has_same_columns {
            let cause = "it has other columns, which the table's clustering may not fit";
            return Err(refused(cause.into()));
        }
        let mut metadata = old.metadata.clone();
        let mut properties = old.definition.properties.clone();
        keep_log_properties(&now.definition.properties, &mut properties);
        keep_highest_id(&now.definition.properties, &mut properties);
        metadata["configuration"] = json!(properties);
        let is_chosen =
            |file: &ScanFile| partitions.is_none_or(|chosen| chosen.contains(&file.partition));
        // A restore leaves the protocol as it is.
        if let Some(feature) = now.protocol.dropped_since(&old.protocol) {
            return Err(refused(format!("the feature {feature} has been dropped")));
        }
        old.check_writable()?;
        let identity = |file: &ScanFile| (file.path.clone(), vector_of(file).cloned());
        let identities = |snapshot: &Snapshot| {
            snapshot
                .source
                .files
                .iter()
                .map(identity)
                .collect::<HashSet<_>>()
        };
        let current = identities(now);
        let wanted = identities(old);
        let back: Vec<_> = old
            .source
            .files
            .iter()
            .filter(|file| is_chosen(file) && !current.contains(&identity(file)))
            .collect();

        let due = due_for_vacuum_since(version, now)?;
        let rows_added = for_each_file(&back, |file| {
            let path = Location::from_text(&file.path)?;
            for stored in stored_files(root, path, vector_of(file))? {
                now.access.check(&stored)?;
                if due.contains(&stored) || Node::of_file(&stored)?.is_none() {
                    return Err(refused(format!("{stored} has been vacuumed")));
                }
            }
            old.deleted_rows(file)?;
            old.live_rows(file)
        })?;
        let gone: Vec<_> = (0..)
            .zip(&now.source.files)
            .filter(|(_, file)| is_chosen(file) && !wanted.contains(&identity(file)))
            .collect();
        // These files are not opened, since a restore is the way to get rid of a damaged one.
        let counted = gone.iter().filter(|(_, file)| file.rows.is_some());
        let rows_removed = counted.map(|(_, file)| now.live_rows(file));
        Ok(Self {
            relisted: Relisted {
                files_added: back.len(),
                rows_added: rows_added.into_iter().sum(),
                rows_removed: rows_removed.sum::<Result<_>>()?,
            },
            removed: gone.iter().map(|(at, _)| *at).collect(),
            adopted: back
                .into_iter()
                .map(|file| action_of(file, &old.definition))
                .collect::<Result<_>>()?,
            metadata: partitions.is_none().then_some(metadata),
            ..Self::default()
        })
    }

    /// Returns the definition and the edit that make a folder of Parquet files the first version of
    /// a table.
    pub fn adopting(source: &ScanFiles, properties: Properties) -> Result<(Definition, Self)> {
        let style = TypeStyle {
            stored: true,
            zone: "UTC",
        };
        let stored = |field: &FieldRef| {
            let data_type = style.apply(&storable_type(field.data_type(), field.name())?);
            Ok(field
                .as_ref()
                .clone()
                .with_data_type(data_type)
                .with_nullable(true))
        };
        let columns: Fields = source
            .schema
            .fields()
            .iter()
            .map(stored)
            .collect::<Result<_>>()?;
        let (adopted, rows): (Vec<_>, Vec<_>) =
            for_each_file(&source.files, |file| adopt(source, file))?
                .into_iter()
                .unzip();
        let definition = Definition {
            root: source.location.resolved(),
            schema: Arc::new(Schema::new(columns)),
            properties,
            ..Definition::of_files(source)
        };
        definition.check()?;
        let edit = Self {
            relisted: Relisted {
                files_added: adopted.len(),
                rows_added: rows.into_iter().sum(),
                rows_removed: 0,
            },
            adopted,
            ..Self::default()
        };
        Ok((definition, edit))
    }
}

/// Says why the files of an older definition cannot stand beside those of the present one.
pub(super) fn check_files_fit(old: &Definition, now: &Definition) -> Result<(), String> {
    if old.partitioning.names() != now.partitioning.names() {
        return Err("it had other partition columns".into());
    }
    for column in old.schema.fields() {
        let present = position_of(now.schema.fields(), column.name());
        let evolution = Evolution {
            may_widen: now.is_set(TYPE_WIDENING),
            by_position: false,
        };
        let fits = present.is_some_and(|at| {
            let present = now.schema.field(at);
            let evolved = evolution.apply(column, present.data_type(), column.name());
            evolved.is_ok()
                && is_stored_alike(
                    column,
                    mode_of(&old.properties),
                    present,
                    mode_of(&now.properties),
                )
        });
        if !fits {
            return Err(format!(
                "its column `{}` has been dropped or changed",
                column.name()
            ));
        }
    }
    for column in now.schema.fields() {
        let then = position_of(old.schema.fields(), column.name());
        if !column.is_nullable() && then.is_none_or(|at| old.schema.field(at).is_nullable()) {
            return Err(format!("`{}` has become NOT NULL", column.name()));
        }
    }
    Ok(())
}

/// Returns the files that a `VACUUM` since some version was free to delete. It may still be at it.
///
/// A data file outlives the removal of any one of its deletion vectors, and the file of a vector
/// holds those of other data files too. So only the last use of a file counts.
fn due_for_vacuum_since(version: u64, now: &Snapshot) -> Result<HashSet<Location>> {
    let root = now.root();
    let mut last_used = HashMap::new();
    let mut cutoff = None;
    for number in versions(root)? {
        if number <= version {
            continue;
        }
        let entry = Version::read(root, number)?;
        for tombstone in entry.tombstones() {
            for file in tombstone.files(root)? {
                let time = last_used.entry(file).or_insert(i64::MIN);
                *time = tombstone.removed_at.max(*time);
            }
        }
        cutoff = cutoff.max(vacuum_cutoff(&entry.info));
    }
    last_used.retain(|_, time| Some(*time) < cutoff);
    for live in &now.source.files {
        for file in stored_files(root, Location::from_text(&live.path)?, vector_of(live))? {
            last_used.remove(&file);
        }
    }
    Ok(last_used.into_keys().collect())
}

/// Returns the action that adds an existing Parquet file, and the file's number of rows. Fails
/// unless Delta has all of the file's types.
fn adopt(source: &ScanFiles, file: &ScanFile) -> Result<(FileAction, u64)> {
    let (fields, rows) = source.reading.parquet_columns(file.pinned())?;
    let is_foreign = |data_type: &DataType| {
        data_type.is_unsigned_integer()
            || matches!(
                data_type,
                DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Float16
            )
    };
    for field in &fields {
        if contains_type(field.data_type(), &is_foreign) {
            return Err(Error::data(format!(
                "{}: column `{}` has a type that Delta lacks",
                file.path,
                field.name()
            )));
        }
    }
    let names = Location::from_text(&file.path)?
        .below(&source.location)
        .filter(|names| !names.is_empty())
        .ok_or_else(|| Error::invalid(format!("{} is not a folder", source.location)))?;
    let path = path_to_uri(&names.join("/"));
    let values = Speller::joining(&source.partitioning, &[]).spell(&file.partition);
    let action = FileAction {
        stats: Some(json!({"numRecords": rows}).to_string()),
        ..FileAction::new(path, values, file.size)
    };
    Ok((action, rows))
}
