//! The table properties that bear on a write.

use std::str::FromStr;

use redeal_common::{Error, Result, unsupported};

use super::job_keys;
use super::metadata::{FOLDER, Metadata};
use crate::interface::properties::{
    FILE_RETENTION, Properties, ROW_COUNT_GUARD, TARGET_FILE_SIZE, flag,
};

pub(super) const FORMAT_VERSION: &str = "format-version";
const FILE_SIZE: &str = "write.target-file-size-bytes";
const CODEC: &str = "write.parquet.compression-codec";
const SNAPSHOT_AGE: &str = "history.expire.max-snapshot-age-ms";
const SNAPSHOTS_TO_KEEP: &str = "history.expire.min-snapshots-to-keep";
const EARLIER_FILES: &str = "write.metadata.previous-versions-max";
const MANIFESTS_TO_MERGE: &str = "commit.manifest.min-count-to-merge";
const METRICS: &str = "write.metadata.metrics.";
/// The properties that name the folder of data files. An earlier one wins.
const DATA_PATHS: [&str; 3] = [
    "write.data.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];
/// Iceberg's default for the characters of a bound.
const BOUND_LENGTH: usize = 16;

/// What a manifest says of a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MetricsMode {
    None,
    Counts,
    /// The counts, and bounds of at most this many characters.
    Bounds(usize),
}

/// Returns the properties that statements see and set.
pub(super) fn shown(metadata: &Metadata) -> Properties {
    let mut properties = metadata.properties.clone();
    properties.retain(|key, _| !job_keys::is_own_property(key));
    properties
}

/// Returns the shown properties, with Iceberg's settings under the keys that the planner heeds too.
pub(super) fn for_planner(metadata: &Metadata) -> Properties {
    let mut properties = shown(metadata);
    let translations = [
        (FILE_SIZE, TARGET_FILE_SIZE, ""),
        (CODEC, "parquet.compression", ""),
        (SNAPSHOT_AGE, FILE_RETENTION, " milliseconds"),
    ];
    for (own, heeded, unit) in translations {
        if let Some(value) = metadata.properties.get(own) {
            properties.insert(heeded.into(), format!("{value}{unit}"));
        }
    }
    properties
}

/// Refuses a property that a statement cannot give to an Iceberg table.
pub(super) fn check_may_set(key: &str, value: &str) -> Result<()> {
    let is_reserved = job_keys::is_own_property(key)
        || ["uuid", "current-snapshot-id", "metadata_location"].contains(&key);
    if key == FORMAT_VERSION && value != "2" {
        return Err(unwritable_version(value));
    }
    if is_reserved || key.to_lowercase().starts_with("delta.") {
        return Err(unsupported(format!(
            "the property {key} of an Iceberg table"
        )));
    }
    Ok(())
}

pub(super) fn unwritable_version(version: impl std::fmt::Display) -> Error {
    unsupported(format!("writing an Iceberg table of version {version}"))
        .with_hint("redeal writes tables with 'format-version'='2'")
}

/// Refuses the properties that ask for files which redeal does not write.
pub(super) fn check_allows_rows(properties: &Properties) -> Result<()> {
    for (key, value) in properties {
        let is_refused = match key.as_str() {
            "write.format.default" => !value.eq_ignore_ascii_case("parquet"),
            "write.wap.enabled" => value.eq_ignore_ascii_case("true"),
            "write.location-provider.impl" | "encryption.key-id" => true,
            _ => false,
        };
        if is_refused {
            return Err(unsupported(format!(
                "writing to a table with '{key}'='{value}'"
            )));
        }
    }
    Ok(())
}

/// Refuses a value that a commit would fail to read.
pub(super) fn check_values(properties: &Properties) -> Result<()> {
    for key in [FILE_SIZE, SNAPSHOT_AGE] {
        number(properties, key, 0_u64)?;
    }
    snapshots_to_keep(properties)?;
    earlier_files_to_list(properties)?;
    manifests_to_merge(properties)?;
    flag(properties, ROW_COUNT_GUARD)?;
    for (key, value) in properties {
        if key.starts_with(METRICS) && !key.ends_with("max-inferred-column-defaults") {
            parse_mode(key, value)?;
        }
    }
    Ok(())
}

fn number<T: FromStr>(properties: &Properties, key: &str, usual: T) -> Result<T> {
    properties.get(key).map_or(Ok(usual), |text| {
        let refusal = |_| Error::invalid(format!("{key} must be a whole number, not '{text}'"));
        text.parse().map_err(refusal)
    })
}

fn is_turned_off(properties: &Properties, key: &str) -> bool {
    (properties.get(key)).is_some_and(|value| !value.eq_ignore_ascii_case("true"))
}

pub(super) fn snapshots_to_keep(properties: &Properties) -> Result<u32> {
    number(properties, SNAPSHOTS_TO_KEEP, 1)
}

pub(super) fn earlier_files_to_list(properties: &Properties) -> Result<usize> {
    number(properties, EARLIER_FILES, 100)
}

/// Returns the number of small manifests at which a commit joins them.
pub(super) fn manifests_to_merge(properties: &Properties) -> Result<usize> {
    if is_turned_off(properties, "commit.manifest-merge.enabled") {
        return Ok(usize::MAX);
    }
    number(properties, MANIFESTS_TO_MERGE, 100)
}

/// Says whether a commit to a Hive Metastore takes a lock.
pub(super) fn uses_lock(properties: &Properties) -> bool {
    !is_turned_off(properties, "engine.hive.lock-enabled")
}

pub(super) fn check_allows_vacuum(properties: &Properties) -> Result<()> {
    if is_turned_off(properties, "gc.enabled") {
        return Err(Error::invalid(
            "the table has gc.enabled turned off, since other tables may use its files",
        ));
    }
    Ok(())
}

/// `column` has dots between the names that lead to a field.
pub(super) fn metrics_mode(properties: &Properties, column: &str) -> Result<MetricsMode> {
    let keys = [
        format!("{METRICS}column.{column}"),
        format!("{METRICS}default"),
    ];
    match keys.iter().find_map(|key| properties.get_key_value(key)) {
        Some((key, value)) => parse_mode(key, value),
        None => Ok(MetricsMode::Bounds(BOUND_LENGTH)),
    }
}

fn parse_mode(key: &str, value: &str) -> Result<MetricsMode> {
    let length = |text: &str| {
        text.strip_prefix("truncate(")?
            .strip_suffix(')')?
            .parse()
            .ok()
    };
    match value.to_lowercase().as_str() {
        "none" => Ok(MetricsMode::None),
        "counts" => Ok(MetricsMode::Counts),
        "full" => Ok(MetricsMode::Bounds(usize::MAX)),
        other => length(other).map(MetricsMode::Bounds).ok_or_else(|| {
            Error::invalid(format!(
                "{key} must be none, counts, truncate(n) or full, not '{value}'"
            ))
        }),
    }
}

/// Says whether a commit deletes the metadata files that its log no longer lists.
pub(super) fn deletes_earlier_files(properties: &Properties) -> bool {
    let value = properties.get("write.metadata.delete-after-commit.enabled");
    value.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// The folders of a table, as its metadata spells them.
impl Metadata {
    fn folder(&self, keys: &[&str], usual: &str) -> String {
        match keys.iter().find_map(|key| self.properties.get(*key)) {
            Some(folder) => folder.trim_end_matches('/').into(),
            None => format!("{}/{usual}", self.location.trim_end_matches('/')),
        }
    }

    pub fn metadata_folder(&self) -> String {
        self.folder(&["write.metadata.path"], FOLDER)
    }

    /// Returns the start of the names of redeal's folder and manifests.
    ///
    /// Tables may share a location, as they do after a rename. The table's id tells `VACUUM` which
    /// of the files that no snapshot holds are this table's own.
    pub fn own_prefix(&self) -> String {
        let id = self.table_uuid.iter().flat_map(|id| id.chars());
        let id: String = id.filter(char::is_ascii_hexdigit).collect();
        format!("redeal-{}", id.to_lowercase())
    }

    pub fn data_folder(&self) -> String {
        self.folder(&DATA_PATHS, "data")
    }

    /// Returns the folder below which redeal puts data files.
    pub fn own_data_folder(&self) -> String {
        format!("{}/{}", self.data_folder(), self.own_prefix())
    }
}
