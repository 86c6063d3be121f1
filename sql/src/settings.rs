//! Settings, checked when they are given.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::timezone::Tz;
use chrono::{DateTime, SecondsFormat, Utc};
use redeal_common::{
    Error, Result, nearest, parse_duration, parse_flag, parse_size, unsupported, with_near_name,
};
use redeal_formats::Zone;
use redeal_formats::time::parse_timestamp;
use redeal_proto::Compression;
use redeal_table::check_database_name;
use redeal_table::properties::{ROW_COUNT_GUARD, flag, property};

/// The default memory budget of a task, in bytes. Two such tasks fit a worker of 1 GB, which keeps
/// a quarter of its memory for shuffle blocks.
pub const DEFAULT_TASK_MEMORY: u64 = 384 << 20;
const MIN_TASK_MEMORY: u64 = 16 << 20;
const DEFAULT_INPUT_SIZE: u64 = 64 << 20;
const MIN_INPUT_SIZE: u64 = 1 << 10;
const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_SPECULATION: Duration = Duration::from_secs(10);
const DEFAULT_WORKER_WAIT: Duration = Duration::from_secs(600);
/// The shortest allowed timeout. A worker reports only once a second which tasks advance.
const MIN_TASK_TIMEOUT: Duration = Duration::from_secs(3);

/// Settings of other engines that would change a result, each with the one value that redeal
/// behaves as.
const FIXED: [(&str, &str); 12] = [
    ("spark.sql.sources.partitionoverwritemode", "dynamic"),
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.casesensitive", "false"),
    ("spark.sql.ansi.doublequotedidentifiers", "false"),
    ("spark.sql.decimaloperations.allowprecisionloss", "true"),
    ("spark.sql.groupbyordinal", "true"),
    ("spark.sql.orderbyordinal", "true"),
    ("spark.sql.legacy.castcomplextypestostring.enabled", "false"),
    ("spark.sql.legacy.statisticalaggregate", "false"),
    ("spark.sql.parser.escapedstringliterals", "false"),
    ("spark.sql.timestamptype", "TIMESTAMP_LTZ"),
    (
        "hive.exec.default.partition.name",
        "__HIVE_DEFAULT_PARTITION__",
    ),
];

/// Spark's names for settings of redeal's own.
const ALIASES: [(&str, &str); 4] = [
    ("spark.sql.session.timezone", "redeal.timezone"),
    (
        "spark.databricks.delta.schema.automerge.enabled",
        "redeal.schema.merge",
    ),
    (
        "spark.sql.parquet.compression.codec",
        "redeal.parquet.compression",
    ),
    ("parquet.compression", "redeal.parquet.compression"),
];

/// The setting that compresses the exports which a SerDe of Hive writes.
pub(crate) const COMPRESS_HIVE_TEXT: &str = "hive.exec.compress.output";
/// The setting that compresses all other exports of text.
pub(crate) const COMPRESS_TEXT: &str = "mapreduce.output.fileoutputformat.compress";
/// The setting that names the codec for either.
pub(crate) const TEXT_CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
/// Each name of those settings, with the setting that it stands for.
const TEXT_COMPRESSION: [(&str, &str); 5] = [
    (COMPRESS_HIVE_TEXT, COMPRESS_HIVE_TEXT),
    (COMPRESS_TEXT, COMPRESS_TEXT),
    ("mapred.output.compress", COMPRESS_TEXT),
    (TEXT_CODEC, TEXT_CODEC),
    ("mapred.output.compression.codec", TEXT_CODEC),
];

/// What `INSERT INTO` does with a row whose key is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteMode {
    Upsert,
    Insert,
    InsertCombined,
    InsertIfAbsent,
}

const WRITE_MODES: [(&str, WriteMode); 5] = [
    ("upsert", WriteMode::Upsert),
    ("insert", WriteMode::Insert),
    ("bulk_insert", WriteMode::Insert),
    ("insert_combined", WriteMode::InsertCombined),
    ("insert_if_absent", WriteMode::InsertIfAbsent),
];

/// The settings of a session, which `SET` changes and each job carries.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The codec of the Parquet files that a job writes.
    pub compression: Compression,
    /// The memory budget of each task, in bytes. It decides where tasks spill.
    pub task_memory: u64,
    /// About the most input that a map task reads, in bytes. Other stages are sized in proportion.
    pub input_size: u64,
    /// The most tasks that a job runs at once, or `None` for no limit.
    pub max_slots: Option<u32>,
    /// How long a task may go without reading or writing a row before it counts as stuck.
    pub task_timeout: Duration,
    /// The least time that a task runs before it may get a speculative attempt, or `None` if
    /// speculation is off.
    pub speculation: Option<Duration>,
    /// How long a job waits while no worker has room for its tasks.
    pub worker_wait: Duration,
    /// The session's zone, as [`Zone::name`] gives it.
    pub timezone: String,
    /// The database of a table whose name has none.
    pub(crate) database: String,
    /// The catalog of a name that has none, or `None` for the warehouse.
    pub(crate) catalog: Option<String>,
    pub(crate) merge_schema: bool,
    pub(crate) drop_nanoseconds: bool,
    /// The folder for the bad records of all text that does not say what becomes of them.
    pub(crate) bad_records_path: Option<String>,
    /// Whether such records otherwise become rows, as in Hive and Spark.
    pub(crate) permissive: bool,
    /// Whether filters are moved and joins reordered.
    pub(crate) optimizer: bool,
    pub(crate) write_mode: WriteMode,
    /// Whether a rerun refuses to go on once another writer has changed what its script wrote.
    pub(crate) rerun_guard: bool,
    /// Hadoop's settings for the compression of text. Only an export checks their values, since a
    /// script may set a codec that it never uses.
    pub(crate) text_compression: BTreeMap<&'static str, String>,
    row_count_guard: Option<bool>,
    /// The setting `redeal.now` as it was written, since its meaning depends on the time zone.
    now: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            compression: Compression::Snappy,
            task_memory: DEFAULT_TASK_MEMORY,
            input_size: DEFAULT_INPUT_SIZE,
            max_slots: None,
            task_timeout: DEFAULT_TASK_TIMEOUT,
            speculation: Some(DEFAULT_SPECULATION),
            worker_wait: DEFAULT_WORKER_WAIT,
            timezone: "UTC".into(),
            database: redeal_table::DEFAULT_DATABASE.into(),
            catalog: None,
            merge_schema: false,
            drop_nanoseconds: false,
            bad_records_path: None,
            permissive: false,
            optimizer: true,
            write_mode: WriteMode::Upsert,
            rerun_guard: true,
            text_compression: BTreeMap::new(),
            row_count_guard: None,
            now: None,
        }
    }
}

pub(crate) fn codec_named(name: &str) -> Option<Compression> {
    Compression::from_str_name(&name.to_uppercase().replace("UNCOMPRESSED", "NONE"))
}

/// ORC's name for the compression of gzip is ZLIB.
pub(crate) fn orc_codec_named(name: &str) -> Option<Compression> {
    codec_named(&name.to_uppercase().replace("ZLIB", "GZIP"))
}

impl Settings {
    /// Says whether `SET` with this key means a setting, and not a variable of the script's own.
    /// A key that is nearly one of redeal's is a setting, so that the slip is reported.
    pub fn is_setting(key: &str) -> bool {
        let own = Self::default().set(key, "");
        let is_unknown = own.is_err_and(|error| error.message.starts_with("there is no setting"));
        let prefix = key.split_once('.').map(|(prefix, _)| prefix);
        !is_unknown || prefix.is_some_and(|prefix| nearest(prefix, ["redeal"]).is_some())
    }

    /// Makes settings from keys and values. This is the inverse of [`Self::values`].
    pub fn of<'a>(values: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in values {
            settings.set(key, value)?;
        }
        Ok(settings)
    }

    /// Applies one setting. Returns a notice if the setting belongs to another engine and is
    /// ignored.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        let bad =
            |expected: &str| Error::invalid(format!("{key} must be {expected}, not '{value}'"));
        match key.to_lowercase().as_str() {
            "redeal.parquet.compression" => {
                self.compression =
                    codec_named(value).ok_or_else(|| bad("snappy, zstd, gzip or none"))?;
            }
            "spark.sql.parquet.compression.codec" | "parquet.compression" => {
                let Some(codec) = codec_named(value) else {
                    return Ok(Some(format!("{key}={value} has no effect in redeal")));
                };
                self.compression = codec;
            }
            "redeal.task.memory" => {
                let bytes = parse_size(value)
                    .ok()
                    .filter(|bytes| *bytes >= MIN_TASK_MEMORY);
                self.task_memory = bytes.ok_or_else(|| bad("a size of at least 16MB"))?;
            }
            "redeal.task.inputsize" => {
                let bytes = parse_size(value)
                    .ok()
                    .filter(|bytes| *bytes >= MIN_INPUT_SIZE);
                self.input_size = bytes.ok_or_else(|| bad("a size of at least 1KB"))?;
            }
            "redeal.job.maxslots" => {
                let slots = value.parse().ok().filter(|slots| *slots > 0);
                self.max_slots = Some(slots.ok_or_else(|| bad("a positive number"))?);
            }
            "redeal.task.timeout" => {
                let timeout = parse_duration(value)
                    .ok()
                    .filter(|timeout| *timeout >= MIN_TASK_TIMEOUT);
                self.task_timeout = timeout.ok_or_else(|| bad("a time of at least 3s"))?;
            }
            "redeal.task.speculation" if value.eq_ignore_ascii_case("off") => {
                self.speculation = None
            }
            "redeal.task.speculation" => {
                self.speculation = Some(parse_duration(value).map_err(|_| bad("a time, or off"))?)
            }
            "redeal.job.workerwait" => {
                self.worker_wait = parse_duration(value).map_err(|error| error.at(key))?
            }
            "redeal.timezone" | "spark.sql.session.timezone" => {
                // The types of results name the zone, so Arrow must know it too.
                let zone = Zone::new(value)
                    .ok()
                    .filter(|zone| zone.name().parse::<Tz>().is_ok());
                let zone =
                    zone.ok_or_else(|| bad("a time zone such as Europe/Berlin or +02:00"))?;
                self.timezone = zone.name().to_string();
            }
            "redeal.now" => {
                parse_timestamp(value, Zone::utc())
                    .ok_or_else(|| bad("a time such as 2026-01-31 23:00:00"))?;
                self.now = Some(value.to_owned());
            }
            "redeal.write.mode" => {
                let known = WRITE_MODES
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(value));
                self.write_mode = known
                    .ok_or_else(|| bad("upsert, insert, insert_combined or insert_if_absent"))?
                    .1;
            }
            "redeal.database" => {
                let name = value.to_lowercase();
                self.database = check_database_name(&name).map(|()| name)?;
            }
            "redeal.catalog" => {
                self.catalog = match value.to_lowercase().as_str() {
                    "warehouse" => None,
                    name if !name.contains('.') && check_database_name(name).is_ok() => {
                        Some(name.into())
                    }
                    _ => return Err(bad("warehouse or the name of a catalog")),
                }
            }
            "redeal.schema.merge" | "spark.databricks.delta.schema.automerge.enabled" => {
                self.merge_schema = parse_flag(key, value)?
            }
            "redeal.dropnanoseconds" => self.drop_nanoseconds = parse_flag(key, value)?,
            "redeal.badrecordspath" => {
                self.bad_records_path = (!value.is_empty()).then(|| value.to_owned())
            }
            "redeal.permissive" => self.permissive = parse_flag(key, value)?,
            "redeal.optimizer" => self.optimizer = parse_flag(key, value)?,
            "redeal.rerunguard" => self.rerun_guard = parse_flag(key, value)?,
            "redeal.rowcountguard" => self.row_count_guard = Some(parse_flag(key, value)?),
            lower
                if let Some((_, own)) =
                    TEXT_COMPRESSION.iter().find(|(name, _)| *name == lower) =>
            {
                self.text_compression.insert(*own, value.to_owned());
            }
            lower if let Some((_, fixed)) = FIXED.iter().find(|(fixed, _)| *fixed == lower) => {
                if !value.eq_ignore_ascii_case(fixed) {
                    return Err(unsupported(format!("{key}={value}"))
                        .with_hint(format!("redeal always works as with {fixed}")));
                }
            }
            lower
                if ["hive.", "mapred", "spark.", "tez."]
                    .iter()
                    .any(|prefix| lower.starts_with(prefix)) =>
            {
                return Ok(Some(format!("{key} has no effect in redeal")));
            }
            _ => {
                let known = Self::default().values().into_keys().chain([
                    "redeal.badRecordsPath",
                    "redeal.catalog",
                    "redeal.dropNanoseconds",
                    "redeal.job.maxSlots",
                    "redeal.now",
                    "redeal.optimizer",
                    "redeal.permissive",
                    "redeal.rerunGuard",
                    "redeal.task.inputSize",
                    ROW_COUNT_GUARD,
                ]);
                let known: Vec<_> = known.collect();
                let error = Error::invalid(format!("there is no setting {key}"));
                return Err(with_near_name(
                    error.with_hint(format!("the settings are {}", known.join(", "))),
                    nearest(key, known),
                ));
            }
        }
        Ok(None)
    }

    /// Lists every setting that has a value. Applying them all gives the same settings again.
    pub fn values(&self) -> BTreeMap<&'static str, String> {
        let seconds = |time: Duration| format!("{}s", time.as_secs_f64());
        let values = [
            (
                "redeal.parquet.compression",
                Some(self.compression.as_str_name().to_lowercase()),
            ),
            ("redeal.task.memory", Some(self.task_memory.to_string())),
            (
                "redeal.task.inputSize",
                (self.input_size != DEFAULT_INPUT_SIZE).then(|| self.input_size.to_string()),
            ),
            (
                "redeal.job.maxSlots",
                self.max_slots.map(|slots| slots.to_string()),
            ),
            ("redeal.task.timeout", Some(seconds(self.task_timeout))),
            (
                "redeal.task.speculation",
                Some(self.speculation.map_or("off".into(), seconds)),
            ),
            ("redeal.job.workerWait", Some(seconds(self.worker_wait))),
            ("redeal.timezone", Some(self.timezone.clone())),
            ("redeal.database", Some(self.database.clone())),
            ("redeal.catalog", self.catalog.clone()),
            ("redeal.schema.merge", Some(self.merge_schema.to_string())),
            (
                "redeal.write.mode",
                WRITE_MODES
                    .iter()
                    .find(|(_, mode)| *mode == self.write_mode)
                    .map(|(name, _)| name.to_string()),
            ),
            (
                "redeal.optimizer",
                (!self.optimizer).then(|| "false".into()),
            ),
            (
                "redeal.rerunGuard",
                (!self.rerun_guard).then(|| "false".into()),
            ),
            (
                "redeal.dropNanoseconds",
                self.drop_nanoseconds.then(|| "true".into()),
            ),
            ("redeal.badRecordsPath", self.bad_records_path.clone()),
            ("redeal.permissive", self.permissive.then(|| "true".into())),
            ("redeal.now", self.now.clone()),
            (
                ROW_COUNT_GUARD,
                self.row_count_guard.map(|on| on.to_string()),
            ),
        ];
        values
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .chain(self.text_compression.clone())
            .collect()
    }

    /// Returns these settings with one of them, or all if `key` is empty, as it is in `initial`.
    pub fn reset(&self, key: &str, initial: &Self) -> Result<Self> {
        let key = key.to_lowercase();
        let alias = ALIASES
            .iter()
            .chain(&TEXT_COMPRESSION)
            .find(|(alias, _)| *alias == key);
        let key = alias.map_or(key.as_str(), |(_, own)| own);
        let is_reset = |own: &str| key.is_empty() || own.eq_ignore_ascii_case(key);
        let kept = self.values().into_iter().filter(|(own, _)| !is_reset(own));
        let restored = initial
            .values()
            .into_iter()
            .filter(|(own, _)| is_reset(own));
        let mut settings = Self::default();
        for (key, value) in kept.chain(restored) {
            settings.set(key, &value)?;
        }
        Ok(settings)
    }

    /// Gives the job its one reading of the clock, unless the user has chosen one.
    pub fn pin_now(values: &mut BTreeMap<String, String>) {
        if property(values, "redeal.now").is_none() {
            values.insert(
                "redeal.now".into(),
                Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            );
        }
    }

    /// Returns the database that is in use, with its catalog's prefix.
    pub(crate) fn current_database(&self) -> String {
        match &self.catalog {
            Some(catalog) if !self.database.contains('.') => format!("{catalog}.{}", self.database),
            _ => self.database.clone(),
        }
    }

    pub(crate) fn now(&self) -> Result<DateTime<Utc>> {
        let text = self
            .now
            .as_deref()
            .ok_or_else(|| Error::internal("the job's time is not pinned"))?;
        self.time_of(text).map_err(|error| error.at("redeal.now"))
    }

    pub(crate) fn time_of(&self, text: &str) -> Result<DateTime<Utc>> {
        let time = parse_timestamp(text, &Zone::new(&self.timezone)?)
            .and_then(DateTime::from_timestamp_micros);
        time.ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is not a time such as 2026-01-31 23:00:00"
            ))
        })
    }

    /// Returns the codec that a table's properties name, or else the session's. A codec that redeal
    /// lacks changes no row, so the session's stands in for it.
    pub(crate) fn compression_for(&self, properties: &BTreeMap<String, String>) -> Compression {
        let keys = ["delta.parquet.compression.codec", "parquet.compression"];
        let named = keys.into_iter().find_map(|key| property(properties, key));
        named.and_then(codec_named).unwrap_or(self.compression)
    }

    pub(crate) fn row_count_guard(&self, properties: &BTreeMap<String, String>) -> Result<bool> {
        self.row_count_guard
            .map_or_else(|| flag(properties, ROW_COUNT_GUARD), Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_a_unit_and_survive_being_set_again() {
        for (text, millis) in [
            ("500ms", 500),
            ("0", 0),
            ("1.5 S", 1500),
            ("10m", 600_000),
            ("2h", 7_200_000),
        ] {
            let mut first = Settings::default();
            let mut second = Settings::default();
            first.set("redeal.job.workerWait", text).unwrap();
            for (key, value) in &first.values() {
                assert_eq!(second.set(key, value), Ok(None));
            }
            assert_eq!(second.worker_wait, Duration::from_millis(millis));
        }
        assert!(
            ["", "-1s", "soon", "3 weeks", "9999999999h"]
                .iter()
                .all(|text| parse_duration(text).is_err())
        );
    }

    #[test]
    fn foreign_settings_are_ignored_unless_they_would_change_a_result() {
        let mut settings = Settings::default();
        assert!(
            settings
                .set("hive.exec.dynamic.partition.mode", "nonstrict")
                .unwrap()
                .is_some()
        );
        assert_eq!(
            settings.set("spark.sql.sources.partitionOverwriteMode", "DYNAMIC"),
            Ok(None)
        );
        assert!(
            settings
                .set("spark.sql.sources.partitionOverwriteMode", "static")
                .is_err()
        );
        assert!(settings.set("redeal.nonsense", "1").is_err());
    }
}
