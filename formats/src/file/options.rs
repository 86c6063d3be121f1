//! What `OPTIONS (…)` can say about files. Whatever it leaves open is detected, file by file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Fields;
use encoding_rs::Encoding;
use redeal_common::{Error, Result};
use redeal_storage::Location;

use super::Format;
use crate::avro;
use crate::columns::position_of;
use crate::time::Pattern;

const BAD_RECORDS_PATH: &str = "badRecordsPath";
const CORRUPT_RECORD_NAME: &str = "columnNameOfCorruptRecord";
const PERMISSIVE: &str = "permissive";
const MODE: &str = "mode";

/// Each option's name, and then the names that Spark and Hive have for it.
const NAMES: [&[&str]; 25] = [
    &["delimiter", "sep", "field.delim", "separatorChar"],
    &["quote", "quoteChar"],
    &["escape", "escape.delim", "escapeChar"],
    &["header"],
    &["skipRows", "skip.header.line.count"],
    &["comment"],
    &["encoding", "charset", "serialization.encoding"],
    &["nullValue", "serialization.null.format"],
    &["decimal"],
    &["thousands"],
    &["dateFormat"],
    &["timestampFormat"],
    &["inferSchema"],
    &["multiLine"],
    &["skipEmptyRows"],
    &["collection.delim", "colelction.delim"],
    &["mapkey.delim"],
    &["serde"],
    &["byPosition"],
    &["nanoseconds"],
    &[Options::AVRO_SCHEMA, "avro.schema.literal"],
    &[BAD_RECORDS_PATH],
    &["maxBadRecords"],
    &[CORRUPT_RECORD_NAME],
    &[PERMISSIVE],
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Inference {
    /// Every flat value is text.
    Off,
    #[default]
    Sample,
    All,
}

/// What becomes of the digits of a timestamp beyond its microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Nanoseconds {
    /// A value that would lose them is an error.
    #[default]
    Refuse,
    /// INT96 and ORC's timestamps get a type that holds them.
    Keep,
    Drop,
}

/// An engine that reads what it can of a malformed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    Spark,
    Hive,
}

/// What a session's settings say should become of bad records.
#[derive(Clone, Debug, Default)]
pub struct BadRecordSettings {
    /// The folder in which they are set aside.
    pub folder: Option<String>,
    /// Whether they otherwise become rows.
    pub is_permissive: bool,
}

/// The options with which a source's files are read.
#[derive(Clone, Debug, Default)]
pub struct Options {
    given: BTreeMap<String, String>,
    pub(crate) delimiter: Option<String>,
    /// The quote character. `Some(None)` says that there is none.
    pub(crate) quote: Option<Option<u8>>,
    /// The escape character. `Some(None)` says that there is none.
    pub(crate) escape: Option<Option<u8>>,
    pub(crate) header: Option<bool>,
    pub(crate) skip_rows: Option<usize>,
    pub(crate) comment: Option<u8>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) null_value: Option<String>,
    pub(crate) decimal: Option<u8>,
    pub(crate) thousands: Option<char>,
    pub(crate) date_format: Option<Pattern>,
    pub(crate) timestamp_format: Option<Pattern>,
    pub(crate) inference: Inference,
    pub(crate) multi_line: bool,
    pub(crate) skip_empty_rows: Option<bool>,
    pub(crate) collection_delimiter: Option<u8>,
    pub(crate) key_delimiter: Option<u8>,
    /// Whether CSV is read as Hive's `OpenCSVSerde` reads it.
    pub(crate) is_open_csv: bool,
    /// Whether the columns of Parquet, ORC and Avro files match the declared ones by their positions.
    pub(crate) by_position: bool,
    pub(crate) nanoseconds: Nanoseconds,
    /// The schema to which the records of Avro files are resolved.
    pub(crate) avro_schema: Option<Arc<avro::Schema>>,
    /// The most bad records that may be set aside.
    pub max_bad_records: Option<u64>,
    /// Whether a bad record becomes a row even without a column for corrupt records.
    pub(crate) is_permissive: bool,
    /// The engine by whose rules one file's bad records become rows, if they do.
    pub(crate) salvages_as: Option<Engine>,
}

impl Options {
    /// The name of the option that gives the reader's schema for Avro files.
    pub const AVRO_SCHEMA: &str = "avroSchema";

    /// Reads options from their keys and values. Refuses an unknown key and a bad value.
    pub fn new<'a>(given: impl IntoIterator<Item = (&'a String, &'a String)>) -> Result<Self> {
        let mut options = Self::default();
        let mut mode = None;
        for (key, value) in given {
            if key.eq_ignore_ascii_case(MODE) {
                mode = Some(value);
                continue;
            }
            let name = Self::name_of(key).ok_or_else(|| {
                let known = NAMES.map(|names| names[0]).join(", ");
                Error::invalid(format!("there is no option {key}"))
                    .with_hint(format!("the options are {known}"))
            })?;
            options
                .set(name, value)
                .map_err(|error| error.at(format!("the option {key}")))?;
            options.given.insert(name.to_owned(), value.clone());
        }
        if options.thousands == Some(options.decimal.unwrap_or(b'.').into()) {
            return Err(Error::invalid(
                "the options decimal and thousands must differ",
            ));
        }
        if let Some(mode) = mode {
            options.check_mode(mode)?;
            if mode.eq_ignore_ascii_case("FAILFAST") {
                options.given.insert(MODE.into(), "FAILFAST".into());
            }
        }
        if options.is_permissive && options.corrupt_record_name().is_none() {
            return Err(Error::invalid(
                "the option permissive contradicts badRecordsPath and the mode FAILFAST",
            ));
        }
        Ok(options)
    }

    /// Checks Spark's `mode`. No mode may lose a bad record, so it must agree with `badRecordsPath`.
    fn check_mode(&self, mode: &str) -> Result<()> {
        match (mode.to_uppercase().as_str(), self.sets_aside()) {
            ("PERMISSIVE", _) | ("FAILFAST", false) | ("DROPMALFORMED", true) => Ok(()),
            ("FAILFAST", true) => Err(Error::invalid(
                "the option mode is FAILFAST, but badRecordsPath sets bad records aside",
            )),
            ("DROPMALFORMED", false) => Err(Error::invalid(
                "the option mode is DROPMALFORMED, which would lose records without a trace",
            )
            .with_hint("add the option badRecordsPath, to keep them in a folder")),
            _ => Err(Error::invalid(format!(
                "the option mode must be FAILFAST, PERMISSIVE or DROPMALFORMED, not '{mode}'"
            ))),
        }
    }

    /// Says whether bad records are set aside. Otherwise the first is an error.
    pub fn sets_aside(&self) -> bool {
        self.given.contains_key(BAD_RECORDS_PATH)
    }

    /// Returns the name of the column that takes bad records if it is declared, unless the options
    /// say that something else becomes of them.
    pub(crate) fn corrupt_record_name(&self) -> Option<&str> {
        if self.sets_aside() || self.given.contains_key(MODE) {
            return None;
        }
        let named = self.given.get(CORRUPT_RECORD_NAME);
        Some(named.map_or("_corrupt_record", String::as_str))
    }

    /// Says whether a reader goes on behind a bad record.
    pub(crate) fn passes_bad_records(&self) -> bool {
        self.sets_aside() || self.salvages_as.is_some()
    }

    /// Says whether a reader of these columns would go on behind a bad record.
    pub(crate) fn may_tolerate(&self, columns: &Fields) -> bool {
        let has_column = |name| position_of(columns, name).is_some();
        self.passes_bad_records()
            || self.is_permissive
            || self.corrupt_record_name().is_some_and(has_column)
    }

    /// Makes text follow the settings, unless its options or its `declared` columns say what becomes
    /// of its bad records.
    pub fn follow(
        &mut self,
        settings: &BadRecordSettings,
        format: Option<Format>,
        declared: Option<&Fields>,
    ) {
        let is_text = format.is_some_and(Format::is_text);
        let is_left_open = self.corrupt_record_name().is_some_and(|name| {
            declared.is_none_or(|declared| position_of(declared, name).is_none())
        });
        if !is_text || !is_left_open || self.given.contains_key(PERMISSIVE) {
            return;
        }
        if let Some(folder) = &settings.folder {
            self.given.insert(BAD_RECORDS_PATH.into(), folder.clone());
        } else if settings.is_permissive {
            self.is_permissive = true;
            self.given.insert(PERMISSIVE.into(), "true".into());
        }
    }

    /// Makes a relative `badRecordsPath` start from a folder.
    pub fn resolve_paths(&mut self, working_directory: &Path) -> Result<()> {
        if let Some(path) = self.given.get_mut(BAD_RECORDS_PATH) {
            let folder = Location::parse(path, working_directory);
            let folder = folder.map_err(|error| error.at("the option badRecordsPath"))?;
            *path = folder.resolved().text()?;
        }
        Ok(())
    }

    /// Returns the folder in which bad records are kept, if they are set aside.
    pub fn bad_records_folder(&self) -> Result<Option<Location>> {
        let Some(path) = self.given.get(BAD_RECORDS_PATH) else {
            return Ok(None);
        };
        if !path.starts_with('/') && !path.contains(":/") {
            return Err(Error::invalid(format!(
                "as a table's property, badRecordsPath must be absolute, and '{path}' is not"
            )));
        }
        Ok(Some(Location::from_text(path)?.resolved()))
    }

    /// Returns redeal's name for an option that may be given under Spark's or Hive's name.
    pub fn name_of(key: &str) -> Option<&'static str> {
        NAMES
            .iter()
            .find(|names| names.iter().any(|name| name.eq_ignore_ascii_case(key)))
            .map(|names| names[0])
    }

    /// Returns the options that were given, under redeal's names. [`Self::new`] makes the same
    /// options of them again.
    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    /// Returns the columns of the option `avroSchema`, if it is given.
    pub fn avro_columns(&self) -> Option<Fields> {
        self.avro_schema.as_deref().map(avro::columns_of)
    }

    /// Makes the readers drop nanoseconds, unless an option says what becomes of them.
    pub fn drop_nanoseconds(&mut self) {
        if !self.given.contains_key("nanoseconds") {
            self.nanoseconds = Nanoseconds::Drop;
            self.given.insert("nanoseconds".into(), "drop".into());
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let bad = |expected: &str| {
            Error::invalid(format!(
                "it must be {expected}, not '{}'",
                value.escape_debug()
            ))
        };
        let flag = || {
            value
                .to_lowercase()
                .parse::<bool>()
                .map_err(|_| bad("true or false"))
        };
        let character = || match value.as_bytes() {
            [] | [0] => Ok(None),
            [byte] if !b"\r\n".contains(byte) => Ok(Some(*byte)),
            _ => Err(bad("one ASCII character")),
        };
        match name {
            "delimiter" if value.is_empty() || value.contains(['\r', '\n']) => {
                return Err(bad("some text without a line break"));
            }
            "delimiter" => self.delimiter = Some(value.replace("\\t", "\t")),
            "quote" => self.quote = Some(character()?),
            "escape" => self.escape = Some(character()?),
            "header" => self.header = Some(flag()?),
            "skipRows" => {
                self.skip_rows = Some(value.parse().map_err(|_| bad("a number of lines"))?)
            }
            "comment" => self.comment = character()?,
            "encoding" => {
                let encoding = Encoding::for_label_no_replacement(value.as_bytes());
                self.encoding = Some(
                    encoding.ok_or_else(|| bad("an encoding such as UTF-16LE or windows-1252"))?,
                );
            }
            "nullValue" => self.null_value = Some(value.to_owned()),
            "decimal" if value == "." || value == "," => self.decimal = character()?,
            "decimal" => return Err(bad("'.' or ','")),
            "thousands" => self.thousands = Some(value.parse().map_err(|_| bad("one character"))?),
            "dateFormat" => self.date_format = Some(Pattern::new(value)?.lenient()),
            "timestampFormat" => self.timestamp_format = Some(Pattern::new(value)?.lenient()),
            "inferSchema" if value.eq_ignore_ascii_case("all") => self.inference = Inference::All,
            "inferSchema" => {
                let on = flag().map_err(|_| bad("true, false or all"))?;
                self.inference = if on {
                    Inference::Sample
                } else {
                    Inference::Off
                };
            }
            "multiLine" => self.multi_line = flag()?,
            "skipEmptyRows" => self.skip_empty_rows = Some(flag()?),
            "collection.delim" => self.collection_delimiter = character()?,
            "mapkey.delim" => self.key_delimiter = character()?,
            "serde" if value == "OpenCSVSerde" => self.is_open_csv = true,
            "serde" => return Err(bad("OpenCSVSerde")),
            BAD_RECORDS_PATH | CORRUPT_RECORD_NAME => {}
            "maxBadRecords" => {
                self.max_bad_records = Some(value.parse().map_err(|_| bad("a number of records"))?)
            }
            PERMISSIVE => self.is_permissive = flag()?,
            // Hive writes `none` in place of a schema.
            Self::AVRO_SCHEMA if value == "none" => self.avro_schema = None,
            Self::AVRO_SCHEMA => {
                let schema = avro::Schema::parse(value.as_bytes());
                self.avro_schema = Some(
                    schema
                        .map_err(|error| Error::invalid(error.message))?
                        .into(),
                );
            }
            "byPosition" => self.by_position = flag()?,
            _ => {
                self.nanoseconds = match value.to_lowercase().as_str() {
                    "false" => Nanoseconds::Refuse,
                    "true" => Nanoseconds::Keep,
                    "drop" => Nanoseconds::Drop,
                    _ => return Err(bad("true, false or drop")),
                }
            }
        }
        Ok(())
    }
}
