//! The properties of a Delta table. They are checked when they are given, and again before each
//! commit, since another engine may have set them.

use redeal_common::{Error, Result, parse_flag, unsupported};
use redeal_formats::columns::position_of;

use super::column_mapping::{HIGHEST_ID, is_mapped};
use crate::interface::properties::{
    DAY_MS, FILE_RETENTION, KEY_SCOPE, ORDERING_FIELD, PRIMARY_KEY, PrimaryKey, Properties,
    ROW_COUNT_GUARD, TARGET_FILE_SIZE, duration_ms, file_retention_ms, flag, property,
    target_file_size,
};
use crate::interface::{Definition, Notices, mentions};

pub(super) const APPEND_ONLY: &str = "delta.appendOnly";
pub(super) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
/// Hudi's name for the choice between rewriting files (`cow`) and marking rows (`mor`).
const TABLE_TYPE: &str = "type";
pub(super) const VECTORS: &str = "delta.enableDeletionVectors";
pub(super) const MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
pub(super) const TRANSACTION_RETENTION: &str = "delta.setTransactionRetentionDuration";
pub(super) const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
/// The columns that a change data feed has after those of its table.
pub(super) const FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];
const STATISTICS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
pub(super) const COLUMN_MAPPING: &str = "delta.columnMapping.mode";
pub(super) const COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
pub(super) const ROW_TRACKING_SUSPENDED: &str = "delta.rowTrackingSuspended";
/// The starts of the properties of in-commit timestamps and of row tracking, in lower case.
const LOG_PROPERTIES: [&str; 4] = [
    "delta.enableincommittimestamps",
    "delta.incommittimestamp",
    "delta.enablerowtracking",
    "delta.rowtracking",
];
/// The flags that say in which forms a checkpoint holds statistics. redeal does not set them.
pub(super) const CHECKPOINT_FLAGS: [&str; 2] = [
    "delta.checkpoint.writeStatsAsJson",
    "delta.checkpoint.writeStatsAsStruct",
];

const FLAGS: [&str; 7] = [
    CHANGE_DATA_FEED,
    ROW_COUNT_GUARD,
    APPEND_ONLY,
    TYPE_WIDENING,
    VECTORS,
    MANIFESTS,
    LOG_CLEANUP,
];
const OTHERS: [&str; 11] = [
    COLUMN_MAPPING,
    AUTO_COMPACT,
    TRANSACTION_RETENTION,
    TARGET_FILE_SIZE,
    LOG_RETENTION,
    FILE_RETENTION,
    CHECKPOINT_INTERVAL,
    PRIMARY_KEY,
    ORDERING_FIELD,
    KEY_SCOPE,
    TABLE_TYPE,
];

/// These only tune how other engines write, or redeal heeds them in choosing a codec.
const TUNING: [&str; 6] = [
    "delta.autoOptimize.optimizeWrite",
    "delta.dataSkippingNumIndexedCols",
    STATISTICS_COLUMNS,
    "delta.isolationLevel",
    "delta.parquet.compression.codec",
    "delta.tuneFileSizesForRewrites",
];

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;
const DEFAULT_LOG_RETENTION_MS: i64 = 30 * DAY_MS;

/// Says whether changes to the table write deletion vectors, and do not rewrite files. The protocol
/// forbids new vectors unless their own property allows them, whatever the table's type.
pub(super) fn uses_vectors(table: &Definition) -> bool {
    table.is_set(VECTORS) && table.property(TABLE_TYPE).is_none_or(is_merge_on_read)
}

fn is_merge_on_read(kind: &str) -> bool {
    kind.eq_ignore_ascii_case("mor")
}

pub(super) fn has_manifests(properties: &Properties) -> Result<bool> {
    flag(properties, MANIFESTS)
}

/// Databricks has two more words for `true`, which differ in the size of file that they aim at.
fn compacts_itself(properties: &Properties) -> Result<bool> {
    let value = property(properties, AUTO_COMPACT).unwrap_or("false");
    match value.to_lowercase().as_str() {
        "true" | "auto" | "legacy" => Ok(true),
        "false" => Ok(false),
        _ => Err(Error::invalid(format!(
            "{AUTO_COMPACT} must be true, false, auto or legacy, not '{value}'"
        ))),
    }
}

/// Fails if a property that bears on writers cannot be parsed.
pub(super) fn check_values(properties: &Properties) -> Result<()> {
    for key in FLAGS.into_iter().chain(CHECKPOINT_FLAGS) {
        flag(properties, key)?;
    }
    target_file_size(properties)?;
    file_retention_ms(properties)?;
    duration_ms(properties, TRANSACTION_RETENTION)?;
    PostCommitSettings::of(properties)?;
    Ok(())
}

/// Refuses a column that a reader of the table's change data feed could not tell from its own.
pub(super) fn check_feed_columns(table: &Definition) -> Result<()> {
    let is_taken = |name: &&str| position_of(table.schema.fields(), name).is_some();
    match FEED_COLUMNS.into_iter().find(is_taken) {
        Some(name) if table.is_set(CHANGE_DATA_FEED) => Err(Error::invalid(format!(
            "a table with {CHANGE_DATA_FEED} cannot have a column `{name}`"
        ))),
        _ => Ok(()),
    }
}

/// Refuses a column whose name the table's files use for their row ids or commit versions.
pub(super) fn check_row_id_columns(table: &Definition) -> Result<()> {
    let keys = [
        "delta.rowTracking.materializedRowIdColumnName",
        "delta.rowTracking.materializedRowCommitVersionColumnName",
    ];
    let mut reserved = keys.into_iter().filter_map(|key| table.property(key));
    match reserved.find(|name| position_of(table.schema.fields(), name).is_some()) {
        Some(name) => Err(Error::invalid(format!(
            "the table's row tracking uses the name `{name}`, so no column can have it"
        ))),
        None => Ok(()),
    }
}

/// Says whether a property describes the entries of the log, and not the table that they hold.
pub(super) fn describes_log(key: &str) -> bool {
    let key = key.to_lowercase();
    LOG_PROPERTIES.iter().any(|start| key.starts_with(start))
}

/// The log goes on when its table is replaced or restored, so the properties that describe it stay.
pub(super) fn keep_log_properties(now: &Properties, next: &mut Properties) {
    next.retain(|key, _| !describes_log(key));
    let kept = now.iter().filter(|(key, _)| describes_log(key));
    next.extend(kept.map(|(key, value)| (key.clone(), value.clone())));
}

/// Says how to get past an error of [`check_values`] in the properties that a table has.
pub(super) fn with_remedy(error: Error) -> Error {
    error.with_hint("mend the table's property with ALTER TABLE … SET or UNSET TBLPROPERTIES")
}

/// What a table asks for after each commit.
pub(super) struct PostCommitSettings {
    pub checkpoint_interval: u64,
    pub has_manifests: bool,
    /// The target size of files, if small ones are to be joined.
    pub compact_to: Option<u64>,
    /// How long the log is kept, or `None` if `VACUUM` must leave it alone.
    pub log_retention_ms: Option<i64>,
}

impl PostCommitSettings {
    pub fn of(properties: &Properties) -> Result<Self> {
        let checkpoint_interval = match property(properties, CHECKPOINT_INTERVAL).map(str::parse) {
            None => DEFAULT_CHECKPOINT_INTERVAL,
            Some(Ok(interval @ 1..)) => interval,
            Some(_) => {
                return Err(Error::invalid(format!(
                    "{CHECKPOINT_INTERVAL} must be a positive number"
                )));
            }
        };
        let log_retention_ms =
            duration_ms(properties, LOG_RETENTION)?.unwrap_or(DEFAULT_LOG_RETENTION_MS);
        let cleans_log =
            property(properties, LOG_CLEANUP).is_none() || flag(properties, LOG_CLEANUP)?;
        Ok(Self {
            checkpoint_interval,
            has_manifests: has_manifests(properties)?,
            compact_to: compacts_itself(properties)?
                .then(|| target_file_size(properties))
                .transpose()?,
            log_retention_ms: cleans_log.then_some(log_retention_ms),
        })
    }
}

/// Gives a table properties, and checks them all together. A property that promises what redeal
/// would not do is refused.
pub(super) fn set_properties(
    table: &mut Definition,
    given: &[(String, String)],
    notices: &Notices,
) -> Result<()> {
    let allowed_vectors = table.is_set(VECTORS);
    let names_vectors = given
        .iter()
        .any(|(key, _)| key.eq_ignore_ascii_case(VECTORS));
    let names_mapping = given
        .iter()
        .any(|(key, _)| key.eq_ignore_ascii_case(COLUMN_MAPPING));
    for (key, value) in given {
        if names_mapping && follows_from_mapping(key, value) {
            continue;
        }
        let known = check_property(key, value)?;
        let value = match known {
            Some(COLUMN_MAPPING) => &value.to_lowercase(),
            _ => value,
        };
        table
            .properties
            .retain(|old, _| !old.eq_ignore_ascii_case(key));
        table
            .properties
            .insert(known.unwrap_or(key).to_owned(), value.clone());
        // The type decides about vectors, unless the statement itself does.
        let wants_vectors = is_merge_on_read(value);
        if known == Some(TABLE_TYPE)
            && !names_vectors
            && (wants_vectors || table.property(VECTORS).is_some())
        {
            table
                .properties
                .insert(VECTORS.into(), wants_vectors.to_string());
        }
    }
    if table.is_set(VECTORS) && !allowed_vectors {
        notices.push("warning: readers that do not know deletion vectors cannot open a mor table");
    }
    check_values(&table.properties)?;
    if has_manifests(&table.properties)? && uses_vectors(table) {
        return Err(Error::invalid(
            "a manifest cannot show deletion vectors, so a mor table can have none",
        ));
    }
    if has_manifests(&table.properties)? && is_mapped(table) {
        return Err(Error::invalid(
            "a manifest cannot show column mapping, so a table that has it can have none",
        ));
    }
    PrimaryKey::of(table)?;
    Ok(())
}

/// Says whether scripts for Spark give a property beside the mode of column mapping, although it
/// follows from that mode and from the table's columns.
fn follows_from_mapping(key: &str, value: &str) -> bool {
    let is = |name: &str| key.eq_ignore_ascii_case(name);
    is(HIGHEST_ID)
        || (is("delta.minReaderVersion") && value == "2")
        || (is("delta.minWriterVersion") && value == "5")
}

/// Returns a property that names a column, and so would be wrong if the column lost that name.
pub(super) fn property_naming(table: &Definition, column: &str) -> Option<&'static str> {
    let names_it = |key: &&str| {
        table
            .property(key)
            .is_some_and(|list| mentions(list, column))
    };
    [PRIMARY_KEY, ORDERING_FIELD, STATISTICS_COLUMNS]
        .into_iter()
        .find(names_it)
}

/// Checks those properties of plain files that take on a meaning once the files are a Delta table.
pub(super) fn adopt_properties(table: &mut Definition, notices: &Notices) -> Result<()> {
    if is_mapped(table) {
        return Err(
            unsupported("column mapping in the files that are converted")
                .with_hint("set the property after CONVERT TO DELTA"),
        );
    }
    let has_meaning = |(key, value): &(String, String)| {
        key.to_lowercase().starts_with("delta.")
            || (key.eq_ignore_ascii_case(TABLE_TYPE) && is_merge_on_read(value))
    };
    let all = table.properties.clone().into_iter();
    let given: Vec<_> = all.filter(has_meaning).collect();
    set_properties(table, &given, notices)
}

/// Checks one property by itself. Returns the usual spelling of its key, unless it is a user's own.
fn check_property(key: &str, value: &str) -> Result<Option<&'static str>> {
    let known = FLAGS
        .into_iter()
        .chain(OTHERS)
        .chain(TUNING)
        .find(|known| known.eq_ignore_ascii_case(key));
    let is_one_of = |choices: &[&str]| {
        choices
            .iter()
            .any(|choice| choice.eq_ignore_ascii_case(value))
    };
    let is_reserved = ["delta.", "redeal."]
        .iter()
        .any(|prefix| key.to_lowercase().starts_with(prefix));
    match known {
        Some(name) if FLAGS.contains(&name) => parse_flag(key, value).map(|_| known),
        Some(TABLE_TYPE) if !is_one_of(&["cow", "mor"]) => Err(Error::invalid(format!(
            "type must be cow or mor, not '{value}'"
        ))),
        Some(KEY_SCOPE) if !is_one_of(&["partition", "table"]) => Err(Error::invalid(format!(
            "{KEY_SCOPE} must be partition or table, not '{value}'"
        ))),
        Some(COLUMN_MAPPING) if !is_one_of(&["none", "name", "id"]) => Err(Error::invalid(
            format!("{COLUMN_MAPPING} must be none, name or id, not '{value}'"),
        )),
        None if is_reserved => Err(unsupported(format!("the table property '{key}'='{value}'"))),
        _ => Ok(known),
    }
}
