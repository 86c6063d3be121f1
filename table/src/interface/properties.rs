//! The table properties that mean the same in every format. Keys match in any letter case.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result, parse_flag, parse_size};
use redeal_formats::columns::position_of;

use super::Definition;

/// A table's properties by their keys.
pub type Properties = BTreeMap<String, String>;

/// The key of the property, and of the setting, that turns the row count guard on.
pub const ROW_COUNT_GUARD: &str = "redeal.rowCountGuard";
pub(crate) const TARGET_FILE_SIZE: &str = "delta.targetFileSize";
pub(crate) const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub(crate) const PRIMARY_KEY: &str = "primaryKey";
pub(crate) const ORDERING_FIELD: &str = "preCombineField";
pub(crate) const KEY_SCOPE: &str = "redeal.keyScope";

pub(crate) const DAY_MS: i64 = 86_400_000;
const DEFAULT_TARGET_FILE_SIZE: u64 = 256 << 20;
const DEFAULT_FILE_RETENTION_MS: i64 = 7 * DAY_MS;

/// Looks up a property.
pub fn property<'a>(properties: &'a Properties, key: &str) -> Option<&'a str> {
    properties
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(key))
        .map(|(_, value)| value.as_str())
}

/// Reads a property that is `true` or `false`, and false if it is absent.
pub fn flag(properties: &Properties, key: &str) -> Result<bool> {
    property(properties, key).map_or(Ok(false), |value| parse_flag(key, value))
}

/// Returns the size in bytes at which a writer ends a file.
pub fn target_file_size(properties: &Properties) -> Result<u64> {
    property(properties, TARGET_FILE_SIZE)
        .map_or(Ok(DEFAULT_TARGET_FILE_SIZE), parse_size)
        .map_err(|error| error.at(TARGET_FILE_SIZE))
}

/// Returns how long `VACUUM` keeps a file after it has left the table.
pub fn file_retention_ms(properties: &Properties) -> Result<i64> {
    Ok(duration_ms(properties, FILE_RETENTION)?.unwrap_or(DEFAULT_FILE_RETENTION_MS))
}

/// Reads a property such as `interval 7 days` or `1 day 12 hours`.
pub(crate) fn duration_ms(properties: &Properties, key: &str) -> Result<Option<i64>> {
    let Some(text) = property(properties, key) else {
        return Ok(None);
    };
    match parse_interval_ms(&text.to_lowercase()) {
        Some(millis) => Ok(Some(millis)),
        None => Err(Error::invalid(format!(
            "{key} must be a time such as 'interval 7 days', not '{text}'"
        ))),
    }
}

/// Reads the intervals that Delta's Spark connector takes. Months and years have no fixed length.
fn parse_interval_ms(text: &str) -> Option<i64> {
    const MILLISECOND: i128 = 1_000_000;
    const SECOND: i128 = 1000 * MILLISECOND;
    let text = text.trim_start();
    let mut words = text
        .strip_prefix("interval")
        .unwrap_or(text)
        .split_whitespace()
        .peekable();
    words.peek()?;
    let mut total_ns = 0_i128;
    while let Some(number) = words.next() {
        let unit = words.next()?;
        let unit_ns = match unit.strip_suffix('s').unwrap_or(unit) {
            "nanosecond" => 1,
            "microsecond" => 1000,
            "millisecond" => MILLISECOND,
            "second" => SECOND,
            "minute" => 60 * SECOND,
            "hour" => 3600 * SECOND,
            "day" => 86_400 * SECOND,
            "week" => 7 * 86_400 * SECOND,
            _ => return None,
        };
        // Only seconds may have a fraction.
        let (whole, fraction) = match number.split_once('.') {
            Some(parts @ (_, fraction)) if unit_ns == SECOND && fraction.len() <= 9 => parts,
            Some(_) => return None,
            None => (number, ""),
        };
        let digits: i64 = format!("{whole}{fraction}").parse().ok()?;
        let part_ns = i128::from(digits) * unit_ns / 10_i128.pow(fraction.len() as u32);
        total_ns = total_ns.checked_add(part_ns)?;
    }
    i64::try_from(total_ns / MILLISECOND)
        .ok()
        .filter(|_| total_ns >= 0)
}

/// A table's primary key, which makes its inserts upserts.
pub struct PrimaryKey {
    /// The positions of the columns in which two rows with one key are equal. The partition columns
    /// are among them unless the key `is_table_wide`.
    pub columns: Vec<usize>,
    /// The position of the column whose greatest value wins among rows with one key.
    pub order: Option<usize>,
    /// Whether the key is unique across partitions, and not only within each.
    pub is_table_wide: bool,
}

impl PrimaryKey {
    /// Reads the key from a table's properties. Returns `None` if the table has no key.
    pub fn of(table: &Definition) -> Result<Option<Self>> {
        let position = |property: &str, name: &str| {
            let name = name.trim();
            position_of(table.schema.fields(), name).ok_or_else(|| {
                Error::invalid(format!(
                    "{property} names `{name}`, which is not a column of the table"
                ))
            })
        };
        let order = table
            .property(ORDERING_FIELD)
            .map(|name| position(ORDERING_FIELD, name))
            .transpose()?;
        let Some(names) = table.property(PRIMARY_KEY) else {
            return match order {
                None => Ok(None),
                Some(_) => Err(Error::invalid(format!(
                    "{ORDERING_FIELD} needs a {PRIMARY_KEY}"
                ))),
            };
        };
        let is_table_wide = table
            .property(KEY_SCOPE)
            .is_some_and(|scope| scope.eq_ignore_ascii_case("table"));
        let scope = if is_table_wide {
            Vec::new()
        } else {
            table.key_names()
        };
        let mut columns = Vec::new();
        for name in names.split(',').chain(scope.iter().map(String::as_str)) {
            let at = position(PRIMARY_KEY, name)?;
            if !columns.contains(&at) {
                columns.push(at);
            }
        }
        Ok(Some(Self {
            columns,
            order,
            is_table_wide,
        }))
    }

    /// Says whether a table names this column as part of its key, so that it cannot be NULL.
    pub fn names(table: &Definition, column: &str) -> bool {
        table.property(PRIMARY_KEY).is_some_and(|names| {
            names
                .split(',')
                .any(|name| name.trim().to_lowercase() == column.to_lowercase())
        })
    }
}

/// The property in which an external table lists the partitions that it no longer reads.
pub const DROPPED_PARTITIONS: &str = "redeal.droppedPartitions";

/// Returns the folders that [`DROPPED_PARTITIONS`] lists.
pub fn dropped_partitions(properties: &Properties) -> Result<BTreeSet<String>> {
    let Some(list) = properties.get(DROPPED_PARTITIONS) else {
        return Ok(BTreeSet::new());
    };
    serde_json::from_str(list).map_err(|_| {
        Error::invalid(format!(
            "{DROPPED_PARTITIONS} must be a JSON array of folders"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_read_whole_or_not_at_all() {
        let cases = [
            ("interval 7 days", Some(7 * DAY_MS)),
            ("  2   weeks ", Some(14 * DAY_MS)),
            ("interval 1 day 12 hours", Some(DAY_MS * 3 / 2)),
            ("1 week -1 day", Some(6 * DAY_MS)),
            ("1 minute 1.5 seconds 2 milliseconds", Some(61_502)),
            ("interval 2500 microseconds", Some(2)),
            ("interval 0 hours", Some(0)),
            ("interval", None),
            ("interval 1 month", None),
            ("interval 1.5 days", None),
            ("interval -1 day", None),
            ("interval 1 day 12", None),
            ("interval 1 day and more", None),
            ("9223372036854775807 weeks", None),
        ];
        for (text, millis) in cases {
            assert_eq!(parse_interval_ms(text), millis, "{text}");
        }
    }
}
