//! What a commit's entry says.

use bytes::Bytes;
use redeal_common::{Error, Result};
use serde_json::{Value, json};

use super::Commit;
use super::files::Files;
use super::row_ids::PRESERVED;
use crate::delta::history::Version;
use crate::delta::log::{Action, FileAction, Transaction};
use crate::delta::protocol::Protocol;
use crate::delta::schema;
use crate::interface::NewFile;

impl Commit {
    pub(super) fn entry(&self, version: u64, files: &Files) -> Result<Bytes> {
        let mut text = Vec::new();
        for action in self.actions(version, files)? {
            serde_json::to_writer(&mut text, &action).map_err(Error::internal)?;
            text.push(b'\n');
        }
        Ok(text.into())
    }

    fn actions(&self, version: u64, files: &Files) -> Result<Vec<Action>> {
        let now = chrono::Utc::now().timestamp_millis();
        let names = self.target.definition.partitioning.names();
        let mut info = self.commit_info(now, &names);
        if let Some(base) = &self.target.base {
            if base.has_commit_timestamps() {
                let before = Version::read(base.root(), version - 1)?.time;
                info["inCommitTimestamp"] = now.max(before.saturating_add(1)).into();
            }
            if base.assigns_row_ids() {
                info["tags"] = json!({PRESERVED: self.preserves_row_ids().to_string()});
            }
        }
        // A table with in-commit timestamps needs this action first.
        let mut actions = vec![Action {
            commit_info: Some(info),
            ..Action::default()
        }];
        if self.target.is_redefined() || self.edit.replaces_table {
            actions.extend(self.definition(now, &names)?);
        }
        if let Some(restored) = &self.edit.metadata
            && let Some(base) = &self.target.base
            && base.metadata != *restored
        {
            actions.push(Action {
                meta_data: Some(restored.clone()),
                ..Action::default()
            });
        }
        if let Some(app_id) = self.transaction.clone() {
            actions.push(Action {
                txn: Some(Transaction {
                    app_id,
                    version: version as i64,
                    last_updated: Some(now),
                }),
                ..Action::default()
            });
        }
        let data_change = !self.edit.keeps_rows;
        for old in files.removed.iter().cloned() {
            let remove = FileAction {
                deletion_timestamp: Some(now),
                extended_file_metadata: Some(true),
                data_change,
                ..old
            };
            actions.push(Action {
                remove: Some(remove),
                ..Action::default()
            });
        }
        let mut added = files.added.clone();
        actions.extend(self.assign_row_ids(version, &mut added)?);
        for new in added {
            let add = FileAction {
                modification_time: Some(now),
                data_change,
                ..new
            };
            actions.push(Action {
                add: Some(add),
                ..Action::default()
            });
        }
        for file in files.change_data.iter().cloned() {
            actions.push(Action {
                cdc: Some(file),
                ..Action::default()
            });
        }
        Ok(actions)
    }

    /// Returns the `metaData` action of a new or redefined table, after a `protocol` action if the
    /// table needs another protocol.
    fn definition(&self, now: i64, partition_columns: &[String]) -> Result<Vec<Action>> {
        let definition = &self.target.definition;
        let base = self.target.base.as_deref();
        let new = || {
            json!({
                "id": uuid::Uuid::new_v4().to_string(),
                "description": definition.comment,
                "format": {"provider": "parquet", "options": {}},
                "partitionColumns": partition_columns,
                "createdTime": now,
            })
        };
        let mut metadata = base.map_or_else(new, |base| base.metadata.clone());
        let old_schema = metadata["schemaString"]
            .as_str()
            .filter(|_| !self.edit.replaces_table)
            .map(serde_json::from_str)
            .transpose()
            .map_err(Error::data)?;
        let schema = schema::to_json(definition.schema.fields(), old_schema.as_ref())?;
        metadata["schemaString"] = schema.to_string().into();
        metadata["partitionColumns"] = json!(partition_columns);
        metadata["description"] = json!(definition.comment);
        metadata["configuration"] = json!(definition.properties);

        let old_protocol = base.map(|base| &base.protocol);
        let protocol = old_protocol
            .unwrap_or(&Protocol::LOWEST)
            .upgraded_for(definition);
        let mut actions = Vec::new();
        if old_protocol != Some(&protocol) {
            actions.push(Action {
                protocol: Some(protocol),
                ..Action::default()
            });
        }
        actions.push(Action {
            meta_data: Some(metadata),
            ..Action::default()
        });
        Ok(actions)
    }

    /// Returns the counts of changed rows, under the names that Delta on Spark gives them.
    fn change_metrics(&self) -> Option<Value> {
        let rows = self.row_changes?;
        let [inserted, updated, deleted] =
            [rows.inserted, rows.updated, rows.deleted].map(|count| count.to_string());
        match self.operation.as_deref()? {
            "MERGE" => Some(json!({
                "numTargetRowsInserted": inserted,
                "numTargetRowsUpdated": updated,
                "numTargetRowsDeleted": deleted,
            })),
            "UPDATE" => Some(json!({"numUpdatedRows": updated})),
            "DELETE" => Some(json!({"numDeletedRows": deleted})),
            _ => None,
        }
    }

    /// Trino opens a table only if every operation parameter is a string.
    fn commit_info(&self, now: i64, partition_columns: &[String]) -> Value {
        let (operation, mode) = match (&self.target.base, &self.replaced) {
            (None, _) if self.added.is_empty() => ("CREATE TABLE", "ErrorIfExists"),
            (None, _) => ("CREATE TABLE AS SELECT", "ErrorIfExists"),
            (Some(_), None) => ("WRITE", "Append"),
            (Some(_), Some(_)) => ("WRITE", "Overwrite"),
        };
        let partition_by = json!(partition_columns).to_string();
        let is_blind_append =
            self.replaced.is_none() && self.read.is_empty() && self.operation.is_none();
        let mut info = json!({
            "timestamp": now,
            "operation": self.operation.as_deref().unwrap_or(operation),
            "operationParameters": {"mode": mode, "partitionBy": partition_by},
            "isolationLevel": "Serializable",
            "isBlindAppend": is_blind_append,
            "engineInfo": concat!("redeal/", env!("CARGO_PKG_VERSION")),
            "redeal": self.receipt,
        });
        // Delta counts in other ways for the operations that remove rows.
        if !self.added.is_empty() && (self.operation.is_none() || self.edit.replaces_table) {
            let total =
                |of: fn(&NewFile) -> u64| self.added.iter().map(of).sum::<u64>().to_string();
            info["operationMetrics"] = json!({
                "numFiles": total(|_| 1),
                "numOutputRows": total(|file| file.rows),
                "numOutputBytes": total(|file| file.size),
            });
        }
        if let Some(metrics) = self.change_metrics() {
            info["operationMetrics"] = metrics;
        }
        if let Some(retention) = self.edit.vacuum {
            info["operationParameters"] =
                json!({"specifiedRetentionMillis": retention.to_string()});
        }
        if let Some(base) = &self.target.base {
            info["readVersion"] = base.version.into();
        }
        info
    }
}
