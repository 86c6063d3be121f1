//! The properties by which a Delta table takes upserts as a Hudi table does.

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;

use super::config::Config;
use super::partitions::partition_fields;
use super::schema::META_COLUMNS;
use crate::interface::Cloning;

/// `is_partitioned` says whether the clone will have the table's partition fields as such.
pub(super) fn cloning(config: &Config, columns: &Fields, is_partitioned: bool) -> Result<Cloning> {
    let mut cloning = Cloning {
        left_out: META_COLUMNS.map(str::to_owned).into(),
        ..Cloning::default()
    };
    let mut set = |key: &str, value: &str| {
        cloning.properties.insert(key.into(), value.into());
    };
    let is_column = |field: &String| position_of(columns, field).is_some();
    let refusal = |what: &str, fields: &[String]| {
        Error::invalid(format!(
            "a Delta table cannot take Hudi's {what} '{}'",
            fields.join(",")
        ))
        .with_hint("use CREATE TABLE … AS SELECT, and choose the new table's properties there")
    };

    if config.is_merge_on_read() {
        set("type", "mor");
    }
    let key = config.key_fields();
    if !key.iter().all(is_column) {
        return Err(refusal("key", &key));
    }
    if !key.is_empty() {
        set("primaryKey", &key.join(","));
        let is_by_commit = config.get("hoodie.record.merge.mode") == Some("COMMIT_TIME_ORDERING");
        match &config.ordering_fields()[..] {
            [] => {}
            _ if is_by_commit => {}
            [field] if is_column(field) => set("preCombineField", field),
            // Hudi gives a table this ordering field unless it is told another.
            [field] if field == "ts" => {}
            fields => return Err(refusal("ordering field", fields)),
        }
    }

    let fields = partition_fields(config);
    if !is_partitioned && !fields.is_empty() {
        cloning.notices.push(format!(
            "warning: Hudi's folders are not named after the plain values of '{}', so the clone has \
             no partitions, and a key is unique in all of it",
            fields.join(",")
        ));
    }
    Ok(cloning)
}
