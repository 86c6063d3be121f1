//! A table in a REST catalog: loading it, creating it and committing to it.

use std::fmt;

use redeal_common::{Error, Result};
use redeal_storage::store::WebReply;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::endpoint::{RestEndpoint, escaped, is_unauthorized};
use crate::iceberg::metadata::{MAIN, Metadata};
use crate::iceberg::pointer::{Current, Proposal};
use crate::iceberg::properties::FORMAT_VERSION;
use crate::iceberg::updates::Update;
use crate::interface::Offer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RestTable {
    pub endpoint: RestEndpoint,
    pub namespace: String,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded<'a> {
    metadata_location: Option<String>,
    #[serde(borrow)]
    metadata: &'a RawValue,
}

impl RestTable {
    fn siblings_path(&self) -> String {
        format!("namespaces/{}/tables", escaped(&self.namespace))
    }

    pub(super) fn path(&self) -> String {
        format!("{}/{}", self.siblings_path(), escaped(&self.name))
    }

    pub(super) fn identifier(&self) -> Value {
        json!({"namespace": [self.namespace], "name": self.name})
    }

    fn current_in(&self, reply: &WebReply) -> Result<Current> {
        let loaded: Loaded = self.endpoint.decode(reply)?;
        Ok(Current {
            metadata: Metadata::parse(loaded.metadata.get().as_bytes(), self)?,
            file: loaded.metadata_location,
        })
    }

    pub(in crate::iceberg) fn load(&self) -> Result<Option<Current>> {
        let reply = self.endpoint.fetch(&self.path())?;
        reply.map(|reply| self.current_in(&reply)).transpose()
    }

    /// Returns the id of the table that has the name, or `None` if the name is free.
    pub fn id(&self) -> Result<Option<String>> {
        let found = self.load()?;
        Ok(found.map(|own| own.metadata.table_uuid.unwrap_or_default()))
    }

    /// Returns the request that creates a table. Without a location, the catalog chooses one.
    fn creation(&self, table: &Metadata, is_staged: bool) -> Result<Value> {
        let mut properties = table.properties.clone();
        properties.insert(FORMAT_VERSION.into(), table.format_version.to_string());
        let mut request = json!({
            "name": self.name,
            "schema": table.schema(None)?,
            "partition-spec": table.default_spec()?,
            "write-order": table.default_sort_order(),
            "stage-create": is_staged,
            "properties": properties,
        });
        if !table.location.is_empty() {
            request["location"] = json!(table.location);
        }
        Ok(request)
    }

    /// Asks what a new table would be. The catalog gives it a location and ids, and keeps it hidden.
    pub(in crate::iceberg) fn stage(&self, table: &Metadata) -> Result<Metadata> {
        let body = self.creation(table, true)?;
        let reply = (self.endpoint).change("POST", &self.siblings_path(), Some(&body))?;
        if !reply.is_success() {
            return Err(self.endpoint.refusal(&reply).with_hint(
                "if the catalog cannot stage a table, use CREATE TABLE and then INSERT INTO",
            ));
        }
        Ok(self.current_in(&reply)?.metadata)
    }

    pub(in crate::iceberg) fn offer(&self, proposal: &Proposal) -> Offer {
        let prepared = (self.request_for(proposal))
            .and_then(|(path, body)| self.endpoint.prepare("POST", &path, Some(&body)));
        let reply = match prepared.map(|request| self.endpoint.send(request)) {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return Offer::Unanswered(error),
            Err(error) => return Offer::Refused(error),
        };
        if is_unauthorized(&reply) {
            // The next try has a new token.
            return Offer::Refused(Error::transient(self.endpoint.refusal(&reply).message));
        }
        if !reply.is_success() {
            return Offer::Refused(self.endpoint.refusal(&reply));
        }
        // A redirect would have turned the request into one that only reads.
        match self.current_in(&reply) {
            Ok(now) if now.metadata.version_of_job(proposal.job).is_some() => Offer::Accepted,
            Ok(_) => Offer::Unanswered(Error::data(format!(
                "{} has answered with a table that lacks the commit",
                self.endpoint
            ))),
            Err(error) => Offer::Unanswered(error),
        }
    }

    fn request_for(&self, proposal: &Proposal) -> Result<(String, Value)> {
        let base = &proposal.base.metadata;
        let adds_snapshot = |update: &Update| matches!(update, Update::AddSnapshot { .. });
        if proposal.is_new && !proposal.updates.iter().any(adds_snapshot) {
            let table = base.updated(proposal.updates);
            return Ok((self.siblings_path(), self.creation(&table, false)?));
        }
        let (requirements, mut updates) = if proposal.is_new {
            (vec![json!({"type": "assert-create"})], base.as_updates())
        } else {
            (requirements(base, proposal.updates), Vec::new())
        };
        updates.extend_from_slice(proposal.updates);
        let body = json!({
            "identifier": self.identifier(),
            "requirements": requirements,
            "updates": updates,
        });
        Ok((self.path(), body))
    }
}

/// Returns what must still hold of a table for some updates to mean what they did.
fn requirements(base: &Metadata, updates: &[Update]) -> Vec<Value> {
    let points_to = |name: &str, id: Option<i64>| json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": id});
    let is_still = |key: &str, value: Value| json!({"type": format!("assert-{key}"), key: value});
    let mut all = vec![
        json!({"type": "assert-table-uuid", "uuid": base.table_uuid}),
        points_to(MAIN, base.current_snapshot_id),
        is_still("current-schema-id", json!(base.current_schema_id)),
        is_still("default-spec-id", json!(base.default_spec_id)),
        is_still("default-sort-order-id", json!(base.default_sort_order_id)),
    ];
    let mut expires_snapshots = false;
    for update in updates {
        match update {
            Update::AddSchema { .. } => {
                all.push(is_still(
                    "last-assigned-field-id",
                    json!(base.last_column_id),
                ));
            }
            Update::AddSpec { .. } => {
                let id = json!(base.last_partition_id);
                all.push(is_still("last-assigned-partition-id", id));
            }
            Update::RemoveSnapshots { .. } => expires_snapshots = true,
            _ => {}
        }
    }
    if expires_snapshots {
        let others = base.refs.iter().filter(|(name, _)| *name != MAIN);
        all.extend(others.map(|(name, own)| points_to(name, Some(own.snapshot_id))));
    }
    all
}

impl fmt::Display for RestTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.endpoint.name, self.namespace, self.name)
    }
}
