//! What the properties of a Hive table, of a partition and of their SerDes say about reading files.
//!
//! A property that changes what Hive reads either becomes one of the reader's options, or is
//! refused by its name.

use redeal_common::{Error, Result, unsupported};
use redeal_formats::{Format, Options};

use super::wire::Pairs;

pub(super) const HEADER_LINES: &str = "skip.header.line.count";
/// Hive takes the delimiter of fields from here if `field.delim` is absent.
const FALLBACK_DELIMITER: &str = "serialization.format";
/// The properties that only matter to a table with timestamps.
const OF_TIMESTAMPS: [&str; 3] = [
    "timestamp.formats",
    "parquet.mr.int96.write.zone",
    "int96rebasemode",
];

/// The classes with which Hive reads a partition's files, and the properties that it gives them.
pub(super) struct Storage {
    pub input_format: String,
    pub serde: String,
    pub properties: Pairs,
}

impl Storage {
    pub fn format(&self) -> Result<Format> {
        match (short_name(&self.input_format), short_name(&self.serde)) {
            ("MapredParquetInputFormat" | "DeprecatedParquetInputFormat", _) => Ok(Format::Parquet),
            ("OrcInputFormat", _) => Ok(Format::Orc),
            ("AvroContainerInputFormat", "AvroSerDe") => Ok(Format::Avro),
            ("TextInputFormat", "JsonSerDe") => Ok(Format::Json),
            ("TextInputFormat", "LazySimpleSerDe") => Ok(Format::HiveText),
            ("TextInputFormat", "OpenCSVSerde") => Ok(Format::Csv),
            _ => Err(Error::invalid(format!(
                "files of {} with {} are not supported",
                self.input_format, self.serde
            ))),
        }
    }

    /// Returns the options with which redeal reads the same values as Hive.
    pub fn options(&self, has_timestamps: bool) -> Result<Options> {
        let format = self.format()?;
        let given = &self.properties;
        for (key, value) in given {
            if has_timestamps || !OF_TIMESTAMPS.contains(&key.to_lowercase().as_str()) {
                check_property(Some(format), key, value)?;
            }
        }
        let mut options = match format {
            Format::HiveText => lazy_simple_options(given)?,
            Format::Csv => open_csv_options(given)?,
            Format::Avro => avro_options(given),
            _ => Pairs::new(),
        };
        let passed_on: &[&str] = match format {
            Format::HiveText => &[
                HEADER_LINES,
                "serialization.encoding",
                "serialization.null.format",
            ],
            Format::Csv => &[HEADER_LINES, "serialization.encoding"],
            Format::Json => &["serialization.encoding"],
            Format::Parquet | Format::Orc | Format::AcidOrc | Format::Avro => &[],
        };
        for key in passed_on {
            if let Some(value) = given.get(*key) {
                options.insert((*key).into(), value.clone());
            }
        }
        options.extend(position_option(Some(format), given));
        Options::new(&options)
    }
}

fn short_name(class: &str) -> &str {
    class.rsplit_once('.').map_or(class, |(_, name)| name)
}

/// Refuses a property with which Hive or Spark reads files of this format otherwise than redeal
/// can. Without a format, the files may have any.
pub(crate) fn check_property(format: Option<Format>, key: &str, value: &str) -> Result<()> {
    use Format::*;
    let is = |usual: &str| value.trim().eq_ignore_ascii_case(usual);
    let (formats, is_harmless): (&[Format], bool) = match key.to_lowercase().as_str() {
        "skip.footer.line.count" => (&[HiveText, Csv, Json], is("0")),
        "textinputformat.record.delimiter" => (&[HiveText, Csv, Json], value == "\n"),
        "timestamp.formats" => (&[HiveText, Csv, Json], false),
        "serialization.last.column.takes.rest" => (&[HiveText], !is("true")),
        "hive.serialization.decode.binary.as.base64" => (&[HiveText], is("true")),
        HEADER_LINES if format.is_some() => (&[Json], is("0")),
        "dots.in.keys" | "text.null.empty.line" => (&[Json], !is("true")),
        "case.insensitive" => (&[Json], is("true")),
        "json.binary.format" => (&[Json], is("base64")),
        key if let Some(column) = key.strip_prefix("mapping.") => (&[Json], is(column)),
        "parquet.mr.int96.write.zone" => (&[Parquet], false),
        "orc.force.positional.evolution.level" => (&[Orc], is("1")),
        "avro.schema.url" if format.is_some() => (&[Avro], is("none")),
        // These are options of Spark's own tables, which keep them among the SerDe's properties.
        "datetimerebasemode" | "int96rebasemode" => (&[Parquet, Avro], !is("legacy")),
        "avroschemaurl" => (&[Avro], false),
        "positionalfieldmatching" | "enablestableidentifiersforuniontype" => (&[Avro], is("false")),
        "pathglobfilter" | "modifiedbefore" | "modifiedafter" => (&[Parquet, Orc, Avro], false),
        _ => return Ok(()),
    };
    if is_harmless || format.is_some_and(|format| !formats.contains(&format)) {
        return Ok(());
    }
    Err(unsupported(format!("the property '{key}'='{value}'")))
}

/// Returns the option that matches columns by position, if a property asks for that.
pub(crate) fn position_option(format: Option<Format>, given: &Pairs) -> Option<(String, String)> {
    let asks = |(of_format, key): &(Format, &str)| {
        let value = given.get(*key);
        format.is_none_or(|format| format == *of_format)
            && value.is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    };
    let keys = [
        (Format::Parquet, "parquet.column.index.access"),
        (Format::Orc, "orc.force.positional.evolution"),
        (Format::Orc, "orc.column.index.access"),
    ];
    let is_asked = keys.iter().any(asks);
    is_asked.then(|| ("byPosition".into(), "true".into()))
}

/// Says whether a property of a `CREATE TABLE` changes nothing that its SerDe gives to redeal.
/// Tables that were copied or converted often carry the properties of another SerDe.
pub(crate) fn has_no_effect(format: Option<Format>, is_open_csv: bool, key: &str) -> bool {
    match key {
        "ignore.malformed.json" | "quote.delim" | "serialization.escape.crlf" => true,
        "separatorChar" | "quoteChar" | "escapeChar" => format == Some(Format::HiveText),
        "field.delim" | "escape.delim" | "serialization.null.format" => is_open_csv,
        _ => false,
    }
}

/// Returns the options of a `CREATE TABLE` for Hive text, with its delimiters as Hive reads them.
/// A delimiter that is no number stays whole, since a statement may give one of any length.
pub(crate) fn with_hive_delimiters(given: &[(String, String)]) -> Result<Vec<(String, String)>> {
    let has_delimiter = given
        .iter()
        .any(|(key, _)| Options::name_of(key) == Some("delimiter"));
    let respell = |(key, value): &(String, String)| {
        let name = match Options::name_of(key) {
            Some(name @ ("delimiter" | "escape" | "collection.delim" | "mapkey.delim")) => name,
            None if key == FALLBACK_DELIMITER && !has_delimiter => "delimiter",
            _ => return Ok((key.clone(), value.clone())),
        };
        if key == "escape.delim" && value.is_empty() {
            return Ok((name.to_owned(), "\\".into()));
        }
        if value.parse::<i8>().is_ok() {
            return Ok((name.to_owned(), delimiter(key, value)?.into()));
        }
        Ok((name.to_owned(), value.clone()))
    };
    given.iter().map(respell).collect()
}

/// Reads a delimiter as Hive does: as the number of a byte if it is one, and otherwise as its first
/// character. Hive cuts text at that one byte, so a byte beyond ASCII would cut characters apart.
fn delimiter(key: &str, value: &str) -> Result<char> {
    let byte = match value.parse::<i8>() {
        Ok(number) => Some(number.cast_unsigned()),
        Err(_) => value.bytes().next(),
    };
    let takes_zero = key == FALLBACK_DELIMITER || Options::name_of(key) == Some("delimiter");
    match byte {
        Some(byte) if byte.is_ascii() && (byte > 0 || takes_zero) => Ok(byte.into()),
        _ => Err(unsupported(format!("the property '{key}'='{value}'"))
            .with_hint("a delimiter of Hive text must be an ASCII character")),
    }
}

/// Returns the reader's schema, under Hive's name or under Spark's.
pub(super) fn avro_options(given: &Pairs) -> Pairs {
    let mut options = given.clone();
    options.retain(|key, _| Options::name_of(key) == Some(Options::AVRO_SCHEMA));
    options
}

fn lazy_simple_options(given: &Pairs) -> Result<Pairs> {
    // Hive 2 knows the delimiter of collections only by a misspelled name, and Hive 3 only by the
    // right one.
    if let (Some(old), Some(new)) = (given.get("colelction.delim"), given.get("collection.delim"))
        && old != new
    {
        return Err(Error::invalid(format!(
            "the properties 'colelction.delim'='{old}' and 'collection.delim'='{new}' disagree"
        )));
    }
    let mut options = Pairs::new();
    for (name, keys, usual) in [
        (
            "delimiter",
            &["field.delim", FALLBACK_DELIMITER][..],
            '\x01',
        ),
        ("escape", &["escape.delim"], '\\'),
        (
            "collection.delim",
            &["collection.delim", "colelction.delim"],
            '\x02',
        ),
        ("mapkey.delim", &["mapkey.delim"], '\x03'),
    ] {
        let character = match keys.iter().find_map(|key| given.get_key_value(*key)) {
            None => continue,
            Some((_, value)) if value.is_empty() => usual,
            Some((key, value)) => delimiter(key, value)?,
        };
        options.insert(name.into(), character.into());
    }
    Ok(options)
}

/// `OpenCSVSerde` takes the first character of each of its properties.
fn open_csv_options(given: &Pairs) -> Result<Pairs> {
    let mut options = Pairs::from([("serde".into(), "OpenCSVSerde".into())]);
    for key in ["separatorChar", "quoteChar", "escapeChar"] {
        let Some(value) = given.get(key) else {
            continue;
        };
        let first = value.chars().next();
        let first =
            first.ok_or_else(|| Error::invalid(format!("the property '{key}' is empty")))?;
        options.insert(key.into(), first.into());
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the options as `key=value` words, or the error.
    fn options_of(serde: &str, properties: &[(&str, &str)]) -> String {
        let input_format = match serde {
            "ParquetHiveSerDe" => "MapredParquetInputFormat",
            "OrcSerde" => "OrcInputFormat",
            _ => "TextInputFormat",
        };
        let properties = properties.iter();
        let storage = Storage {
            input_format: input_format.into(),
            serde: serde.into(),
            properties: properties.map(|&(k, v)| (k.into(), v.into())).collect(),
        };
        match storage.options(true) {
            Ok(options) => {
                let words = options.given().iter().map(|(k, v)| format!("{k}={v}"));
                Vec::from_iter(words).join(" ")
            }
            Err(error) => error.message,
        }
    }

    #[test]
    fn properties_become_the_options_that_read_as_hive_does() {
        const LAZY: &str = "LazySimpleSerDe";
        for (serde, key, value, expected) in [
            (LAZY, "field.delim", "9", "delimiter=\t"),
            (LAZY, "field.delim", "200", "delimiter=2"),
            (LAZY, "field.delim", "||", "delimiter=|"),
            (LAZY, "field.delim", "", "delimiter=\x01"),
            (LAZY, "serialization.format", ",", "delimiter=,"),
            (LAZY, "escape.delim", "", "escape=\\"),
            (LAZY, "colelction.delim", "124", "collection.delim=|"),
            (LAZY, "serialization.last.column.takes.rest", "false", ""),
            (LAZY, "parquet.column.index.access", "true", ""),
            (
                "OpenCSVSerde",
                "separatorChar",
                ";;",
                "delimiter=; serde=OpenCSVSerde",
            ),
            (
                "OpenCSVSerde",
                "serialization.null.format",
                "",
                "serde=OpenCSVSerde",
            ),
            ("JsonSerDe", "mapping.userid", "userId", ""),
            (
                "OrcSerde",
                "orc.force.positional.evolution",
                "TRUE",
                "byPosition=true",
            ),
            ("ParquetHiveSerDe", "skip.footer.line.count", "1", ""),
        ] {
            assert_eq!(options_of(serde, &[(key, value)]), expected, "{key}");
        }
    }

    #[test]
    fn a_property_that_cannot_be_heeded_is_refused_by_name() {
        for (serde, key, value) in [
            ("LazySimpleSerDe", "field.delim", "-2"),
            ("LazySimpleSerDe", "field.delim", "þ"),
            ("LazySimpleSerDe", "mapkey.delim", "0"),
            ("LazySimpleSerDe", "skip.footer.line.count", "1"),
            ("LazySimpleSerDe", "textinputformat.record.delimiter", "|"),
            (
                "LazySimpleSerDe",
                "serialization.last.column.takes.rest",
                "true",
            ),
            (
                "LazySimpleSerDe",
                "hive.serialization.decode.binary.as.base64",
                "false",
            ),
            ("OpenCSVSerde", "quoteChar", ""),
            ("JsonSerDe", "skip.header.line.count", "1"),
            ("JsonSerDe", "timestamp.formats", "millis"),
            ("JsonSerDe", "mapping.ts", "timestamp"),
            ("JsonSerDe", "dots.in.keys", "true"),
            ("JsonSerDe", "case.insensitive", "false"),
            ("JsonSerDe", "json.binary.format", "rawstring"),
            ("JsonSerDe", "text.null.empty.line", "true"),
            ("OrcSerde", "orc.force.positional.evolution.level", "2"),
            ("ParquetHiveSerDe", "parquet.mr.int96.write.zone", "PST"),
            ("ParquetHiveSerDe", "datetimeRebaseMode", "LEGACY"),
            ("ParquetHiveSerDe", "pathGlobFilter", "a*"),
        ] {
            let error = options_of(serde, &[(key, value)]);
            assert!(error.contains(&format!("the property '{key}'")), "{error}");
        }
    }
}
