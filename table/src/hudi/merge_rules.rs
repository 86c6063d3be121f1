//! How a table decides between the versions of a record.

use arrow::datatypes::{DataType, Fields, TimeUnit};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::schema::RECORD_KEY;

const PAYLOAD_PACKAGE: &str = "org.apache.hudi.common.model.";
/// The ids of Hudi's own mergers: by event time, by commit time, and by the payload class.
const MERGERS: [&str; 3] = [
    "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5",
    "ce9acb64-bde0-424c-9b91-f6ebba25356d",
    "00000000-0000-0000-0000-000000000000",
];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Mode {
    /// The last write wins.
    CommitTime,
    /// The greatest ordering value wins, and on a tie the last write.
    EventTime,
    /// The logs decide among themselves by event time, and then always beat the base file. This is
    /// what `OverwriteWithLatestAvroPayload` does in a table that states no merge mode.
    EventTimeAmongLogs,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MergeRules {
    pub mode: Mode,
    /// The column whose values, as text, are the keys of records.
    pub key: String,
    /// The path of each ordering field, from its column inwards.
    pub ordering: Vec<Vec<String>>,
    /// For a timestamp as the one ordering field, the microseconds in its stored unit.
    pub timestamp_unit: Option<i64>,
}

impl MergeRules {
    /// Reads the rules of a table with these columns. Refuses rules that only Java code knows.
    pub fn of(config: &Config, written: &Fields) -> Result<Self> {
        let with_hint = |error: Error| {
            error.with_hint("compact the table with Hudi, which merges its logs into base files")
        };
        let mut rules = Self {
            mode: mode_of(config).map_err(with_hint)?,
            key: key_of(config, written).map_err(with_hint)?,
            ordering: Vec::new(),
            timestamp_unit: None,
        };
        if rules.mode != Mode::CommitTime {
            for field in config.ordering_fields() {
                rules
                    .add_ordering_field(&field, written)
                    .map_err(with_hint)?;
            }
        }
        if rules.ordering.is_empty() {
            rules.mode = Mode::CommitTime;
        }
        Ok(rules)
    }

    fn add_ordering_field(&mut self, field: &str, written: &Fields) -> Result<()> {
        let path = Vec::from_iter(field.split('.').map(str::to_owned));
        let Some(data_type) = type_at(written, &path) else {
            // Hudi gives a table this ordering field unless it is told another.
            if field == "ts" {
                return Ok(());
            }
            return Err(Error::data(format!(
                "the ordering field `{field}` is no column"
            )));
        };
        self.timestamp_unit = match data_type {
            DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1000),
            DataType::Timestamp(TimeUnit::Microsecond, _) => Some(1),
            _ => None,
        };
        self.ordering.push(path);
        Ok(())
    }
}

fn type_at<'a>(fields: &'a Fields, path: &[String]) -> Option<&'a DataType> {
    let (name, rest) = path.split_first()?;
    match fields[position_of(fields, name)?].data_type() {
        data_type if rest.is_empty() => Some(data_type),
        DataType::Struct(inner) => type_at(inner, rest),
        _ => None,
    }
}

fn mode_of(config: &Config) -> Result<Mode> {
    config.check_among("hoodie.record.merge.strategy.id", &MERGERS)?;
    config.check_among("hoodie.compaction.record.merger.strategy", &MERGERS)?;
    config.check_among("hoodie.table.partial.update.mode", &["NONE"])?;
    for key in config.properties.keys() {
        if key.starts_with("hoodie.record.merge.property.") {
            config.check_among(key, &[])?;
        }
    }
    let by_payload = match config.get("hoodie.compaction.payload.class") {
        None => None,
        Some(class) => Some(match class.strip_prefix(PAYLOAD_PACKAGE) {
            Some("DefaultHoodieRecordPayload" | "EventTimeAvroPayload") => Mode::EventTime,
            Some("OverwriteWithLatestAvroPayload") => Mode::EventTimeAmongLogs,
            _ => {
                return Err(Error::invalid(format!(
                    "the Hudi payload class {class} is not supported"
                )));
            }
        }),
    };
    match (config.get("hoodie.record.merge.mode"), by_payload) {
        (Some("COMMIT_TIME_ORDERING"), _) => Ok(Mode::CommitTime),
        (Some("EVENT_TIME_ORDERING"), _) => Ok(Mode::EventTime),
        (None | Some("CUSTOM"), Some(mode)) => Ok(mode),
        (None, None) if config.has_completion_times() => Ok(Mode::EventTime),
        (None, None) => Ok(Mode::EventTimeAmongLogs),
        (Some(mode), _) => Err(Error::invalid(format!(
            "the Hudi merge mode {mode} is not supported"
        ))),
    }
}

fn key_of(config: &Config, written: &Fields) -> Result<String> {
    if config.has_meta_columns() {
        return Ok(RECORD_KEY.into());
    }
    let fields = config.key_fields();
    match (&fields[..], type_at(written, &fields)) {
        ([key], Some(DataType::Utf8 | DataType::Int32 | DataType::Int64)) => Ok(key.clone()),
        _ => Err(Error::invalid(format!(
            "without Hudi's meta columns, merging logs by the key '{}' is not supported",
            fields.join(",")
        ))),
    }
}
