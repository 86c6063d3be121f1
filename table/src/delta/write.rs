//! A write to a Delta table while it is being planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::max_length;

use super::column_mapping::{
    HIGHEST_ID, Lost, as_in_files, follow_mode, is_mapped, keep_highest_id, lost_fields,
    map_new_table, mode_of, set_columns,
};
use super::edit::Edit;
use super::handle::DeltaCommit;
use super::obstacles::Activity;
use super::properties::{
    APPEND_ONLY, CHANGE_DATA_FEED, TYPE_WIDENING, adopt_properties, check_feed_columns,
    check_row_id_columns, check_values, describes_log, keep_log_properties, property_naming,
    set_properties, uses_vectors, with_remedy,
};
use super::protocol::CLUSTERING;
use super::row_rules::{check_types_stay, rules_of};
use super::snapshot::Snapshot;
use crate::interface::properties::{Properties, file_retention_ms, flag};
use crate::interface::{
    ColumnRules, CommitHandle, Definition, Evolution, FileSpec, Notices, Partition, PendingWrite,
    Redefinition, RowRules, ScanFiles, Table, Target, WriteIntent,
};

struct DeltaWrite {
    /// The version that the job plans against, or `None` if the job creates the table.
    base: Option<Arc<Snapshot>>,
    /// For `CONVERT TO DELTA`, the edit that adds the files which are there already.
    conversion: Option<Edit>,
    /// Whether the job takes the place of all that the base version has.
    replaces_table: bool,
    notices: Notices,
}

/// Starts a write on top of a version.
pub(super) fn begin_change(
    table: Arc<dyn Table>,
    snapshot: Arc<Snapshot>,
    notices: Notices,
) -> Result<Target> {
    snapshot.check_writable()?;
    let definition = snapshot.definition.clone();
    let mut files = FileSpec::plain(&definition.root);
    for column in definition.schema.fields() {
        if let Some(length) = max_length(column) {
            files.max_lengths.insert(column.name().clone(), length);
        }
    }
    let write = DeltaWrite {
        base: Some(snapshot),
        conversion: None,
        replaces_table: false,
        notices,
    };
    Ok(Target::new(definition, Some(table), files, write))
}

/// Starts the write that creates a table with these properties.
pub(crate) fn begin_creation(
    mut definition: Definition,
    properties: &[(String, String)],
    notices: &Notices,
) -> Result<Target> {
    set_properties(&mut definition, properties, notices)?;
    map_new_table(&mut definition)?;
    let files = FileSpec::plain(&definition.root);
    let write = DeltaWrite {
        base: None,
        conversion: None,
        replaces_table: false,
        notices: notices.clone(),
    };
    Ok(Target::new(definition, None, files, write))
}

/// Starts the write of `CREATE OR REPLACE TABLE`. Its rows are planned as those of a new table are.
pub(super) fn begin_replacement(
    old: Arc<Snapshot>,
    mut definition: Definition,
    properties: &[(String, String)],
    notices: &Notices,
) -> Result<Target> {
    old.check_writable()?;
    check_may_remove(&old.definition)?;
    if old.protocol.has(CLUSTERING) {
        return Err(unsupported("replacing a table that has clustering")
            .with_hint("use INSERT OVERWRITE, or DROP TABLE and CREATE TABLE"));
    }
    set_properties(&mut definition, properties, notices)?;
    keep_log_properties(&old.definition.properties, &mut definition.properties);
    keep_highest_id(&old.definition.properties, &mut definition.properties);
    map_new_table(&mut definition)?;
    let files = FileSpec::plain(&definition.root);
    let write = DeltaWrite {
        base: Some(old),
        conversion: None,
        replaces_table: true,
        notices: notices.clone(),
    };
    Ok(Target::new(definition, None, files, write))
}

fn check_may_remove(definition: &Definition) -> Result<()> {
    if flag(&definition.properties, APPEND_ONLY)? {
        return Err(Error::invalid(
            "the table has delta.appendOnly set, so no rows can be removed from it",
        ));
    }
    Ok(())
}

/// Starts the write that makes a folder of Parquet files the first version of a table.
pub(crate) fn begin_conversion(
    source: &ScanFiles,
    properties: Properties,
    notices: &Notices,
) -> Result<Target> {
    let (mut definition, edit) = Edit::adopting(source, properties)?;
    adopt_properties(&mut definition, notices)?;
    let files = FileSpec::plain(&definition.root);
    let write = DeltaWrite {
        base: None,
        conversion: Some(edit),
        replaces_table: false,
        notices: notices.clone(),
    };
    Ok(Target::new(definition, None, files, write))
}

impl DeltaWrite {
    /// Returns the version whose definition the job keeps or alters.
    fn continued(&self) -> Option<&Snapshot> {
        self.base.as_deref().filter(|_| !self.replaces_table)
    }

    /// Refuses to rename or drop a column to which something else in the table refers.
    fn check_may_lose(&self, definition: &Definition, lost: &Lost) -> Result<()> {
        let (verb, name) = match *lost {
            Lost::Renamed(name) => ("renamed", name),
            Lost::Dropped(name) => ("dropped", name),
        };
        let is_clustered = (self.base.as_ref()).is_some_and(|base| base.protocol.has(CLUSTERING));
        let cause = if self.row_rules()?.may_use(name) {
            "a constraint or a generated column uses it".into()
        } else if let Some(key) = property_naming(definition, name) {
            format!("the property {key} names it")
        } else if is_clustered && matches!(lost, Lost::Dropped(_)) {
            "the table's clustering may use it".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "`{name}` cannot be {verb}: {cause}"
        )))
    }

    fn restoring(&self, version: u64, partitions: Option<&BTreeSet<Partition>>) -> Result<Edit> {
        // Only the stand-in of a check has no version of its own.
        let Some(now) = &self.base else {
            return Ok(Edit::default());
        };
        let old = Snapshot::open(now.root(), Some(version), &now.access)?
            .ok_or_else(|| Error::data(format!("{} has been dropped", now.root())))?;
        Edit::restoring(now, &old, partitions)
    }
}

fn activity_of(intent: &WriteIntent) -> Activity {
    match intent {
        WriteIntent::Create
        | WriteIntent::Alter { .. }
        | WriteIntent::Vacuum { .. }
        | WriteIntent::Restore { .. } => Activity::Commit,
        WriteIntent::Compact { .. }
        | WriteIntent::ChangeRows {
            operation: Some("DELETE" | "DEDUPLICATE"),
            ..
        } => Activity::RewriteFiles,
        WriteIntent::Insert { .. } | WriteIntent::ChangeRows { .. } => Activity::AddValues,
    }
}

impl PendingWrite for DeltaWrite {
    fn into_commit(
        mut self: Box<Self>,
        definition: Definition,
        intent: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>> {
        if let Some(base) = &self.base {
            base.check_allows(activity_of(&intent))?;
        }
        if let Some(base) = self.continued() {
            check_types_stay(base, &definition)?;
        }
        let mut edit = Edit::default();
        let operation = match intent {
            _ if self.replaces_table => {
                edit.replaces_table = true;
                Some(match intent {
                    WriteIntent::Create => "CREATE OR REPLACE TABLE",
                    _ => "CREATE OR REPLACE TABLE AS SELECT",
                })
            }
            WriteIntent::Create if let Some(conversion) = self.conversion.take() => {
                edit = conversion;
                Some("CONVERT")
            }
            WriteIntent::Create | WriteIntent::Insert { .. } => None,
            WriteIntent::ChangeRows {
                operation,
                reads_own_partitions,
            } => {
                edit.by_vectors = self.records_deletes(&definition);
                edit.reads_own_partitions = reads_own_partitions;
                operation
            }
            WriteIntent::Alter { operation } => Some(operation),
            WriteIntent::Compact { files, operation } => {
                edit.removed = files;
                edit.keeps_rows = true;
                Some(operation)
            }
            WriteIntent::Vacuum { retention_ms } => {
                if retention_ms < file_retention_ms(&definition.properties)? {
                    self.notices.push(
                        "jobs that began before the retention will fail, \
                         and older versions can no longer be read",
                    );
                }
                edit.vacuum = Some(retention_ms);
                Some("VACUUM START")
            }
            WriteIntent::Restore {
                version,
                partitions,
            } => {
                edit = self.restoring(version, partitions.as_ref())?;
                Some("RESTORE")
            }
        };
        check_feed_columns(&definition)?;
        check_row_id_columns(&definition)?;
        check_values(&edit.properties_after(&definition)?).map_err(with_remedy)?;
        Ok(Box::new(DeltaCommit {
            definition,
            base: self.base,
            operation: operation.map(str::to_owned),
            edit,
        }))
    }

    fn as_in_files(&self, definition: &Definition, columns: &Fields) -> Option<Fields> {
        is_mapped(definition).then(|| as_in_files(columns, definition.schema.fields()))
    }

    fn records_deletes(&self, definition: &Definition) -> bool {
        uses_vectors(definition) && self.base.as_ref().is_some_and(|base| base.allows_vectors())
    }

    fn has_change_feed(&self, definition: &Definition) -> bool {
        definition.is_set(CHANGE_DATA_FEED)
    }

    fn fits_text(&self) -> bool {
        true
    }

    fn row_rules(&self) -> Result<RowRules> {
        self.continued()
            .map_or(Ok(RowRules::default()), |base| rules_of(base))
    }

    fn check_may_remove(&self, definition: &Definition) -> Result<()> {
        check_may_remove(definition)
    }

    fn redefine(&self, definition: &mut Definition, change: &Redefinition) -> Result<()> {
        change.apply_to_comment(&mut definition.comment);
        let mode = mode_of(&definition.properties);
        match change {
            Redefinition::SetProperties(given) => {
                set_properties(definition, given, &self.notices)?;
                follow_mode(definition, mode)
            }
            Redefinition::UnsetProperties(keys) => {
                if let Some(base) = &self.base
                    && base.has_log_features()
                    && let Some(key) = keys.iter().find(|key| describes_log(key))
                {
                    return Err(unsupported(format!("unsetting the property {key}")));
                }
                if is_mapped(definition)
                    && keys.iter().any(|key| key.eq_ignore_ascii_case(HIGHEST_ID))
                {
                    return Err(unsupported(format!("unsetting the property {HIGHEST_ID}")));
                }
                let is_unset =
                    |known: &String| keys.iter().any(|key| known.eq_ignore_ascii_case(key));
                definition.properties.retain(|known, _| !is_unset(known));
                set_properties(definition, &[], &self.notices)?;
                follow_mode(definition, mode)
            }
            Redefinition::SortOrder(_) => Err(Redefinition::no_sort_order()),
            Redefinition::Columns(alter) => {
                let columns = alter(&ColumnRules {
                    columns: definition.schema.fields(),
                    partition_columns: &definition.partitioning.names(),
                    evolution: Evolution {
                        may_widen: definition.is_set(TYPE_WIDENING),
                        by_position: false,
                    },
                    pads_chars: false,
                    is_mapped: is_mapped(definition),
                })?;
                if is_mapped(definition) {
                    for lost in lost_fields(definition.schema.fields(), &columns) {
                        self.check_may_lose(definition, &lost)?;
                    }
                }
                set_columns(definition, columns)
            }
        }
    }
}
