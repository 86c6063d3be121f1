//! The instants that `key=value` folders stand for.

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDateTime};
use redeal_formats::Zone;
use redeal_formats::time::parse_timestamp;
use redeal_storage::digest_in_name;

use super::listing::Keys;
use crate::interface::Partitioning;

/// How redeal spells an instant, which is then in UTC.
const OWN_SPELLING: &str = "%Y-%m-%d %H:%M:%S%.6f";

/// Spells the values of TIMESTAMP columns in the folders above a file in UTC.
///
/// A time without a zone is local to the session, as it is for Spark. The exception is a folder
/// that redeal has named itself, which is known by its spelling and by the name of its file.
pub(super) fn spell_in_utc(keys: &mut Keys, file: &str, partitioning: &Partitioning, zone: &Zone) {
    for column in &partitioning.columns {
        if !matches!(column.data_type(), DataType::Timestamp(_, Some(_))) {
            continue;
        }
        let name = column.name().to_lowercase();
        let key = keys.iter_mut().find(|(key, _)| key.to_lowercase() == name);
        let Some((_, Some(text))) = key else {
            continue;
        };
        let is_own = digest_in_name(file).is_some() && has_own_spelling(text);
        // Text that is no time stays, and is refused with the other values that do not fit.
        if !is_own && let Some(time) = instant_of(text, zone) {
            *text = time.format(OWN_SPELLING).to_string();
        }
    }
}

fn has_own_spelling(text: &str) -> bool {
    NaiveDateTime::parse_from_str(text, OWN_SPELLING)
        .is_ok_and(|time| time.format(OWN_SPELLING).to_string() == text)
}

/// Arrow is the fallback, since it reads a few spellings that `CAST` does not.
fn instant_of(text: &str, zone: &Zone) -> Option<NaiveDateTime> {
    let micros = parse_timestamp(text, zone).or_else(|| {
        let zone: Tz = zone.name().parse().ok()?;
        Some(string_to_datetime(&zone, text).ok()?.timestamp_micros())
    })?;
    Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
}
