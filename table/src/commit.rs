//! The one way in which a table changes: a create-only put of its next log entry.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use delta_kernel::schema::StructType;
use redeal_common::{Error, ErrorKind, JobId, Result};
use serde_json::{Value, json};

use crate::access::resolve;
use crate::log::{self, Action, FileAction};
use crate::protocol::Protocol;
use crate::types::{check_distinct_names, position_of, sql_name};
use crate::{DataFile, Partition, PartitionFilter, Partitioning, Snapshot, Staging};

/// Puts that may lose their version to a commit that does not conflict, before the job gives up.
const MAX_PUTS: u32 = 100;

/// What a table is, apart from its rows.
#[derive(Clone, Debug)]
pub struct Definition {
    pub root: PathBuf,
    pub schema: SchemaRef,
    pub partitioning: Partitioning,
    pub properties: BTreeMap<String, String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub definition: Definition,
    /// The version that the job planned against, or `None` if the job creates the table.
    pub base: Option<Arc<Snapshot>>,
}

impl Target {
    pub fn existing(snapshot: Arc<Snapshot>) -> Result<Self> {
        snapshot.check_writable()?;
        let definition = Definition {
            root: snapshot.source.location.clone(),
            schema: Arc::clone(&snapshot.source.schema),
            partitioning: snapshot.source.partitioning.clone(),
            properties: snapshot.properties.clone(),
            comment: None,
        };
        Ok(Self { definition, base: Some(snapshot) })
    }

    /// A table to be created, whose columns have storable types.
    pub fn new(mut definition: Definition) -> Result<Self> {
        definition.root = resolve(&definition.root);
        let Definition { root, schema, partitioning, .. } = &definition;
        check_distinct_names(&DataType::Struct(schema.fields().clone())).map_err(Error::invalid)?;
        check_distinct_names(&DataType::Struct(partitioning.columns.clone().into())).map_err(Error::invalid)?;
        let unfit = |data_type: &DataType| data_type.is_nested() || *data_type == DataType::Binary;
        if let Some(column) = partitioning.columns.iter().find(|column| unfit(column.data_type())) {
            let (name, data_type) = (column.name(), sql_name(column.data_type()));
            return Err(Error::invalid(format!("`{name}` is {data_type}, and cannot be a partition column")));
        }
        if partitioning.columns.len() == schema.fields().len() {
            return Err(Error::invalid("a table needs a column that is not a partition column"));
        }
        // A log in a folder of plain files would hide them from every engine that reads Delta.
        let is_foreign = |entry: std::fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            !name.starts_with(['.', '_']) && holds_foreign_file(&entry.path())
        };
        if std::fs::read_dir(root).is_ok_and(|entries| entries.flatten().any(is_foreign)) {
            return Err(Error::invalid(format!(
                "cannot create a table at {}: the folder holds other files",
                root.display()
            )));
        }
        Ok(Self { definition, base: None })
    }

    /// The positions of the partition columns in the schema.
    pub fn partition_positions(&self) -> Vec<usize> {
        let Definition { schema, partitioning, .. } = &self.definition;
        partitioning.columns.iter().filter_map(|column| position_of(schema.fields(), column.name())).collect()
    }

    /// The live files in some partitions.
    pub fn files_in(&self, filter: &PartitionFilter) -> Vec<&DataFile> {
        let files = self.base.as_ref().map_or(&[][..], |base| &base.source.files);
        let partitions: Vec<_> = files.iter().map(|file| file.partition.clone()).collect();
        files.iter().zip(filter(&partitions)).filter_map(|(file, chosen)| chosen.then_some(file)).collect()
    }
}

/// Files that redeal named do not count: without a log, they are what a killed job left behind.
fn holds_foreign_file(path: &Path) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds_foreign_file(&entry.path())),
        Err(_) => crate::staging::digest_in_name(&path.to_string_lossy()).is_none(),
    }
}

#[derive(Clone, Debug)]
pub struct NewFile {
    /// Relative to the table's root.
    pub path: String,
    pub partition: Partition,
    pub size: u64,
    pub stats: String,
}

pub struct Commit {
    pub job: JobId,
    pub target: Target,
    pub added: Vec<NewFile>,
    /// The partitions whose files are removed.
    pub replaced: Option<PartitionFilter>,
    /// The partitions of the target that the job read.
    pub read: Vec<PartitionFilter>,
    /// Stored as `commitInfo.redeal`. Its `job_id` tells a job its own entry.
    pub receipt: Value,
}

impl Commit {
    /// Commits and returns the new version. The job's [`Staging`] must be open.
    ///
    /// After [`ErrorKind::CommitUnknown`] the files may be part of the table. After any other error they are not.
    pub fn run(&self) -> Result<u64> {
        self.run_with(log::put_draft)
    }

    fn run_with(&self, mut put: impl FnMut(&Path, &Path, u64) -> io::Result<()>) -> Result<u64> {
        let root = &self.target.definition.root;
        let draft = Staging::new(root, self.job).folder().join("entry.tmp");
        let actions = self.actions()?;
        std::fs::create_dir_all(log::log_folder(root))
            .and_then(|()| log::sync_folder(root))
            .and_then(|()| log::write_draft(&draft, &actions))
            .map_err(|error| Error::io(format!("write the log of {}", root.display()), &error))?;
        let latest = self.check_same_table()?;

        let mut version = self.target.base.as_ref().map_or(0, |base| base.version + 1);
        for _ in 0..MAX_PUTS {
            while let Some(entry) = log::read_entry(root, version)? {
                self.check_no_conflict(version, &entry)?;
                version += 1;
            }
            if latest.is_some_and(|latest| version <= latest) {
                return Err(
                    self.conflict(format!("version {version} has been cleaned from the log, and cannot be checked"))
                );
            }
            if let Err(error) = put(&draft, root, version) {
                // An error does not prove that the put failed. Only the entry can say whose it is.
                match log::read_entry(root, version).map_err(|cause| self.unknown(version, cause))? {
                    Some(entry) if self.is_own(&entry) => {}
                    Some(_) => continue,
                    None if error.kind() == io::ErrorKind::AlreadyExists => continue,
                    None => return Err(self.unknown(version, error)),
                }
            }
            log::sync_folder(&log::log_folder(root)).map_err(|cause| self.unknown(version, cause))?;
            return Ok(version);
        }
        Err(self.conflict(format!("other writers took the next version {MAX_PUTS} times")))
    }

    /// The table may have been deleted and created again since the job was planned. Returns its latest version.
    fn check_same_table(&self) -> Result<Option<u64>> {
        match (&self.target.base, Snapshot::identity(&self.target.definition.root)?) {
            (None, found) => Ok(found.map(|(_, version)| version)),
            (Some(base), Some((id, version))) if id == base.id && version >= base.version => Ok(Some(version)),
            _ => Err(self.conflict("it was dropped or replaced by another table")),
        }
    }

    fn is_own(&self, entry: &[Action]) -> bool {
        let mut receipts = entry.iter().filter_map(|action| action.commit_info.as_ref());
        receipts.any(|info| info["redeal"]["job_id"] == self.job.to_string())
    }

    fn check_no_conflict(&self, version: u64, entry: &[Action]) -> Result<()> {
        if self.target.base.is_none() {
            return Err(self.conflict("it was created in the meantime"));
        }
        if entry.iter().any(|action| action.meta_data.is_some() || action.protocol.is_some()) {
            return Err(self.conflict(format!("version {version} changed its schema, properties or protocol")));
        }
        let filters: Vec<_> = self.read.iter().chain(&self.replaced).collect();
        if filters.is_empty() {
            return Ok(());
        }
        let partitioning = &self.target.definition.partitioning;
        let mut touched = Vec::new();
        for file in entry.iter().filter_map(|action| action.add.as_ref().or(action.remove.as_ref())) {
            let Some(values) = &file.partition_values else {
                return Err(self.conflict(format!("version {version} removed {}", file.path)));
            };
            let value_of = |name: &str| values.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_deref();
            touched.push(partitioning.respell(value_of)?);
        }
        match filters.iter().find_map(|filter| filter(&touched).iter().position(|ours| *ours)) {
            Some(at) => Err(self.conflict(format!(
                "version {version} changed {}, which this job read or replaces",
                partitioning.describe(&touched[at])
            ))),
            None => Ok(()),
        }
    }

    fn conflict(&self, cause: impl std::fmt::Display) -> Error {
        let table = self.target.definition.root.display();
        Error::new(ErrorKind::Conflict, format!("conflict with another writer of {table}: {cause}"))
            .with_hint("run the statement again, to work on the table as it is now")
    }

    fn unknown(&self, version: u64, cause: impl std::fmt::Display) -> Error {
        let entry = log::entry_path(&self.target.definition.root, version);
        Error::new(ErrorKind::CommitUnknown, format!("the outcome of the commit is unknown: {cause}"))
            .with_hint(format!("the job committed if {} exists and names job {}", entry.display(), self.job))
    }

    fn actions(&self) -> Result<Vec<Action>> {
        let now = chrono::Utc::now().timestamp_millis();
        let columns = &self.target.definition.partitioning.columns;
        let names: Vec<&String> = columns.iter().map(|column| column.name()).collect();
        let file = |path: String, partition: &Partition, size| FileAction {
            path,
            partition_values: Some(names.iter().map(|name| (*name).clone()).zip(partition.clone()).collect()),
            size: Some(size),
            data_change: true,
            ..FileAction::default()
        };

        let mut actions = vec![Action { commit_info: Some(self.commit_info(now, &names)), ..Action::default() }];
        if self.target.base.is_none() {
            let definition = &self.target.definition;
            let schema: StructType = definition.schema.as_ref().try_into_kernel().map_err(Error::invalid)?;
            let metadata = json!({
                "id": uuid::Uuid::new_v4().to_string(),
                "description": definition.comment,
                "format": {"provider": "parquet", "options": {}},
                "schemaString": serde_json::to_string(&schema).map_err(Error::internal)?,
                "partitionColumns": names,
                "configuration": definition.properties,
                "createdTime": now,
            });
            actions.push(Action { protocol: Some(Protocol::lowest_for(&definition.schema)), ..Action::default() });
            actions.push(Action { meta_data: Some(metadata), ..Action::default() });
        }
        for old in self.replaced.iter().flat_map(|replaced| self.target.files_in(replaced)) {
            let entry = old.entry.clone().ok_or_else(|| Error::internal("a table's file is not in its log"))?;
            let remove = FileAction {
                deletion_timestamp: Some(now),
                extended_file_metadata: Some(true),
                deletion_vector: entry.deletion_vector,
                ..file(entry.path, &old.partition, old.size)
            };
            actions.push(Action { remove: Some(remove), ..Action::default() });
        }
        for new in &self.added {
            let add = FileAction {
                modification_time: Some(now),
                stats: Some(new.stats.clone()),
                ..file(log::path_to_uri(&new.path), &new.partition, new.size)
            };
            actions.push(Action { add: Some(add), ..Action::default() });
        }
        Ok(actions)
    }

    /// Trino opens a table only if every operation parameter is a string.
    fn commit_info(&self, now: i64, partition_columns: &[&String]) -> Value {
        let (operation, mode) = match (&self.target.base, &self.replaced) {
            (None, _) if self.added.is_empty() => ("CREATE TABLE", "ErrorIfExists"),
            (None, _) => ("CREATE TABLE AS SELECT", "ErrorIfExists"),
            (Some(_), None) => ("WRITE", "Append"),
            (Some(_), Some(_)) => ("WRITE", "Overwrite"),
        };
        let mut info = json!({
            "timestamp": now,
            "operation": operation,
            "operationParameters": {"mode": mode, "partitionBy": json!(partition_columns).to_string()},
            "isolationLevel": "Serializable",
            "isBlindAppend": self.replaced.is_none() && self.read.is_empty(),
            "engineInfo": concat!("redeal/", env!("CARGO_PKG_VERSION")),
            "redeal": self.receipt,
        });
        if let Some(base) = &self.target.base {
            info["readVersion"] = base.version.into();
        }
        info
    }
}

#[cfg(test)]
mod tests;
