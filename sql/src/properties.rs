//! Table properties, checked when they are given.

use std::collections::BTreeMap;

use redeal_common::{Error, Result};

use crate::errors::unsupported;
use crate::parse_size;

const DEFAULT_TARGET_FILE_SIZE: u64 = 256 << 20;
pub(crate) const ROW_COUNT_GUARD: &str = "redeal.rowCountGuard";

pub(crate) fn property<'a>(properties: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    properties.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

pub(crate) fn flag(properties: &BTreeMap<String, String>, key: &str) -> Result<bool> {
    property(properties, key).map_or(Ok(false), |value| parse_flag(key, value))
}

pub(crate) fn target_file_size(properties: &BTreeMap<String, String>) -> Result<u64> {
    let size = property(properties, "delta.targetFileSize").map_or(Ok(DEFAULT_TARGET_FILE_SIZE), parse_size);
    size.map_err(|error| error.at("delta.targetFileSize"))
}

/// Checks a property of a table and returns its key as it is stored. One that promises what redeal would not do
/// is refused.
pub(crate) fn check_property(key: &str, value: &str) -> Result<String> {
    let canonical = [ROW_COUNT_GUARD, "delta.appendOnly", "delta.enableTypeWidening", "delta.targetFileSize"];
    let harmless = ["delta.logRetentionDuration", "delta.deletedFileRetentionDuration", "delta.checkpointInterval"];
    match canonical.iter().chain(&harmless).find(|known| known.eq_ignore_ascii_case(key)).copied() {
        Some(known @ "delta.targetFileSize") => parse_size(value).map(|_| known.into()).map_err(|error| error.at(key)),
        Some(known) if canonical.contains(&known) => parse_flag(key, value).map(|_| known.into()),
        Some(known) => Ok(known.into()),
        None => match key.to_lowercase().as_str() {
            "type" if value.eq_ignore_ascii_case("cow") => Ok(key.into()),
            lower
                if ["type", "primarykey", "precombinefield"].contains(&lower)
                    || lower.starts_with("delta.")
                    || lower.starts_with("redeal.") =>
            {
                Err(unsupported(format!("the table property '{key}'='{value}'")))
            }
            _ => Ok(key.into()),
        },
    }
}

pub(crate) fn parse_flag(key: &str, value: &str) -> Result<bool> {
    value.to_lowercase().parse().map_err(|_| Error::invalid(format!("{key} must be true or false, not '{value}'")))
}
