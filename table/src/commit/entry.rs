//! What a commit's entry says.

use bytes::Bytes;
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use delta_kernel::schema::StructType;
use redeal_common::{Error, Result};
use serde_json::{Value, json};

use super::Commit;
use crate::Partition;
use crate::log::{self, Action, FileAction, Transaction};
use crate::protocol::Protocol;

impl Commit {
    pub(super) fn entry(&self, version: u64) -> Result<Bytes> {
        let mut text = Vec::new();
        for action in self.actions(version)? {
            serde_json::to_writer(&mut text, &action).map_err(Error::internal)?;
            text.push(b'\n');
        }
        Ok(text.into())
    }

    fn actions(&self, version: u64) -> Result<Vec<Action>> {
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
        if let Some(app_id) = self.transaction.clone() {
            actions.push(Action { txn: Some(Transaction { app_id, version: version as i64 }), ..Action::default() });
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
