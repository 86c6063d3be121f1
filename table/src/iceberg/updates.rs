//! The changes of a commit to a table's metadata, in the form that a REST catalog takes. For any
//! other catalog, redeal applies them itself.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::metadata::{LogEntry, MAIN, Metadata, Reference, STATISTICS, Snapshot};
use super::schema::Schema;
use super::spec::{SortOrder, Spec};
use crate::interface::properties::Properties;

/// The id that stands for the schema, the spec or the order which the same commit has added.
const LAST_ADDED: i32 = -1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(
    tag = "action",
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case"
)]
pub(super) enum Update {
    AssignUuid {
        uuid: String,
    },
    UpgradeFormatVersion {
        format_version: u32,
    },
    SetLocation {
        location: String,
    },
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSpec {
        spec: Spec,
    },
    SetDefaultSpec {
        spec_id: i64,
    },
    AddSortOrder {
        sort_order: SortOrder,
    },
    SetDefaultSortOrder {
        sort_order_id: i64,
    },
    SetProperties {
        updates: Properties,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
    AddSnapshot {
        snapshot: Snapshot,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshots {
        snapshot_ids: Vec<i64>,
    },
}

impl Metadata {
    /// Returns the updates that make this table out of nothing.
    pub fn as_updates(&self) -> Vec<Update> {
        let mut updates = vec![
            Update::AssignUuid {
                uuid: self.table_uuid.clone().unwrap_or_default(),
            },
            Update::UpgradeFormatVersion {
                format_version: self.format_version,
            },
            Update::SetLocation {
                location: self.location.clone(),
            },
            Update::SetProperties {
                updates: self.properties.clone(),
            },
        ];
        if let Ok(schema) = self.schema(None) {
            updates.push(Update::AddSchema {
                schema: schema.clone(),
                last_column_id: self.last_column_id,
            });
            let schema_id = LAST_ADDED;
            updates.push(Update::SetCurrentSchema { schema_id });
        }
        if let Ok(spec) = self.default_spec() {
            updates.push(Update::AddSpec { spec: spec.clone() });
            let spec_id = LAST_ADDED.into();
            updates.push(Update::SetDefaultSpec { spec_id });
        }
        let sort_order = self.default_sort_order().cloned().unwrap_or_default();
        updates.push(Update::AddSortOrder { sort_order });
        let sort_order_id = LAST_ADDED.into();
        updates.push(Update::SetDefaultSortOrder { sort_order_id });
        updates
    }

    /// Returns the updates that make a schema the current one. An equal earlier one keeps its id.
    pub fn switch_schema(&self, mut schema: Schema, last_column_id: i32) -> Vec<Update> {
        let is_equal = |own: &&Schema| {
            own.fields == schema.fields && own.identifier_field_ids == schema.identifier_field_ids
        };
        if self.schema(None).is_ok_and(|current| is_equal(&current)) {
            return Vec::new();
        }
        if let Some(known) = self.schemas.iter().find(is_equal) {
            let schema_id = known.id;
            return vec![Update::SetCurrentSchema { schema_id }];
        }
        let schema_id = self.schemas.iter().map(|own| own.id + 1).max();
        let schema_id = schema_id.unwrap_or(0);
        schema.id = schema_id;
        let add = Update::AddSchema {
            schema,
            last_column_id,
        };
        vec![add, Update::SetCurrentSchema { schema_id }]
    }

    /// Does the same for the default spec.
    pub fn switch_spec(&self, mut spec: Spec) -> Vec<Update> {
        let specs = &self.partition_specs;
        let known = specs.iter().find(|own| own.fields == spec.fields);
        match known.map(|known| known.spec_id) {
            Some(spec_id) if spec_id == self.default_spec_id => Vec::new(),
            Some(spec_id) => vec![Update::SetDefaultSpec { spec_id }],
            None => {
                let spec_id = specs.iter().map(|own| own.spec_id + 1).max().unwrap_or(0);
                spec.spec_id = spec_id;
                vec![Update::AddSpec { spec }, Update::SetDefaultSpec { spec_id }]
            }
        }
    }

    /// Does the same for the default sort order. The order without keys has the id 0.
    pub fn switch_sort_order(&self, mut sort_order: SortOrder) -> Vec<Update> {
        let orders = &self.sort_orders;
        let known = orders.iter().find(|own| own.fields == sort_order.fields);
        match known.map(|known| known.order_id) {
            Some(id) if id == self.default_sort_order_id => Vec::new(),
            Some(sort_order_id) => vec![Update::SetDefaultSortOrder { sort_order_id }],
            None => {
                if !sort_order.fields.is_empty() {
                    let last_id = orders.iter().map(|own| own.order_id).max();
                    sort_order.order_id = last_id.unwrap_or(0) + 1;
                }
                let sort_order_id = sort_order.order_id;
                vec![
                    Update::AddSortOrder { sort_order },
                    Update::SetDefaultSortOrder { sort_order_id },
                ]
            }
        }
    }

    /// Returns the updates that make a new snapshot the current one.
    pub fn switch_snapshot(&self, snapshot: Snapshot) -> Vec<Update> {
        let reference = Reference {
            snapshot_id: snapshot.snapshot_id,
            kind: "branch".into(),
            ..self.refs.get(MAIN).cloned().unwrap_or_default()
        };
        let point = Update::SetSnapshotRef {
            ref_name: MAIN.into(),
            reference,
        };
        vec![Update::AddSnapshot { snapshot }, point]
    }

    /// Returns the metadata after some updates, none of which comes from [`Self::as_updates`].
    pub fn updated(&self, updates: &[Update]) -> Self {
        let mut next = self.clone();
        for update in updates {
            next.apply(update.clone());
        }
        next
    }

    fn apply(&mut self, update: Update) {
        match update {
            Update::AssignUuid { uuid } => self.table_uuid = Some(uuid),
            Update::UpgradeFormatVersion { format_version } => self.format_version = format_version,
            Update::SetLocation { location } => self.location = location,
            Update::AddSchema {
                schema,
                last_column_id,
            } => {
                self.schemas.push(schema);
                self.last_column_id = last_column_id;
            }
            Update::SetCurrentSchema { schema_id } => self.current_schema_id = Some(schema_id),
            Update::AddSpec { spec } => {
                let ids = spec.fields.iter().filter_map(|field| field.field_id);
                self.last_partition_id = ids.fold(self.last_partition_id, i64::max);
                self.partition_specs.push(spec);
            }
            Update::SetDefaultSpec { spec_id } => self.default_spec_id = spec_id,
            Update::AddSortOrder { sort_order } => self.sort_orders.push(sort_order),
            Update::SetDefaultSortOrder { sort_order_id } => {
                self.default_sort_order_id = sort_order_id;
            }
            Update::SetProperties { updates } => self.properties.extend(updates),
            Update::RemoveProperties { removals } => {
                self.properties.retain(|key, _| !removals.contains(key));
            }
            Update::AddSnapshot { snapshot } => {
                self.last_sequence_number = snapshot.sequence_number;
                self.last_updated_ms = snapshot.timestamp_ms;
                self.snapshots.push(snapshot);
            }
            Update::SetSnapshotRef {
                ref_name,
                reference,
            } => {
                if ref_name == MAIN {
                    self.current_snapshot_id = Some(reference.snapshot_id);
                    self.snapshot_log.push(LogEntry {
                        snapshot_id: reference.snapshot_id,
                        timestamp_ms: self.last_updated_ms,
                    });
                }
                self.refs.insert(ref_name, reference);
            }
            Update::RemoveSnapshots { snapshot_ids } => {
                self.remove_snapshots(&HashSet::from_iter(snapshot_ids));
            }
        }
    }

    fn remove_snapshots(&mut self, ids: &HashSet<i64>) {
        self.snapshots.retain(|own| !ids.contains(&own.snapshot_id));
        // A log with a gap would give a time within the gap to the wrong snapshot.
        let log = &mut self.snapshot_log;
        if let Some(last) = log.iter().rposition(|own| ids.contains(&own.snapshot_id)) {
            log.drain(..=last);
        }
        for key in STATISTICS {
            if let Some(files) = self.others.get_mut(key).and_then(|own| own.as_array_mut()) {
                files.retain(|file| {
                    !file["snapshot-id"]
                        .as_i64()
                        .is_some_and(|id| ids.contains(&id))
                });
            }
        }
    }
}
