//! Partition values: as typed columns, as text in the log, and as folder names.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use redeal_common::{Error, Result};
use redeal_formats::cast::{OnFailure, cast};
use redeal_formats::columns::{position_of, sql_name};
use redeal_formats::time::parse_timestamp;
use redeal_formats::{Type, Zone};

use super::derived::shown_value;
use super::{normalize_partition_column, shown_name};

pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// One value for each partition column, in the single spelling that [`Partitioning`] gives to it.
pub type Partition = Vec<Option<String>>;

/// Says which of some partitions belong to a set, which may hold partitions that have no files yet.
pub type PartitionFilter = Arc<dyn Fn(&[Partition]) -> Vec<bool> + Send + Sync>;

/// Returns the filter that every partition passes.
pub fn all_partitions() -> PartitionFilter {
    Arc::new(|partitions| vec![true; partitions.len()])
}

/// Returns the filter that only the chosen partitions pass.
pub fn only_partitions(chosen: BTreeSet<Partition>) -> PartitionFilter {
    Arc::new(move |partitions| {
        partitions
            .iter()
            .map(|partition| chosen.contains(partition))
            .collect()
    })
}

/// The partition columns of a table.
#[derive(Clone, Debug, Default)]
pub struct Partitioning {
    /// The columns, from the outermost folder to the innermost.
    pub columns: Vec<FieldRef>,
}

impl Partitioning {
    /// Picks the partition columns from a table's columns by their names.
    pub(crate) fn named(columns: &Fields, names: &[String]) -> Result<Self> {
        let column = |name: &String| match position_of(columns, name) {
            Some(at) => Ok(Arc::clone(&columns[at])),
            None => Err(Error::invalid(format!(
                "the partition column `{name}` is not a column of the table"
            ))),
        };
        Ok(Self {
            columns: names.iter().map(column).collect::<Result<_>>()?,
        })
    }

    /// Returns the names of the partition columns.
    pub fn names(&self) -> Vec<String> {
        self.columns
            .iter()
            .map(|column| column.name().clone())
            .collect()
    }

    /// Returns the partition of one row of the partition columns.
    pub fn of_row(&self, columns: &[ArrayRef], row: usize) -> Result<Partition> {
        let value = |(field, array): (&FieldRef, &ArrayRef)| {
            spell(&array.slice(row, 1))
                .map_err(|error| error.at(format!("partition column `{}`", field.name())))
        };
        self.columns.iter().zip(columns).map(value).collect()
    }

    /// Returns the partition whose values another writer spelled in its own way. `value_of` takes a
    /// column's name.
    pub fn respell<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> Result<Partition> {
        let typed = self
            .columns
            .iter()
            .map(|field| parse_partition_values(field, [value_of(field.name())]));
        self.of_row(&typed.collect::<Result<Vec<_>>>()?, 0)
    }

    /// Returns the partition's folder below the table's root, with a final slash unless it is the
    /// root itself.
    pub fn folder(&self, partition: &Partition) -> String {
        let level = |(field, value): (&FieldRef, &Option<String>)| {
            let name = field.name();
            let value = match value {
                Some(value) => escape(shown_value(name, value)),
                None => NULL_FOLDER.to_owned(),
            };
            format!("{}={value}/", escape(shown_name(name)))
        };
        self.columns.iter().zip(partition).map(level).collect()
    }

    /// Returns what [`Self::folder`] does, with a `Z` after each instant.
    pub fn folder_marking_utc(&self, partition: &Partition) -> String {
        let mut marked = partition.clone();
        for (column, value) in self.columns.iter().zip(&mut marked) {
            if let (DataType::Timestamp(_, Some(_)), Some(time)) = (column.data_type(), value) {
                time.push('Z');
            }
        }
        self.folder(&marked)
    }

    /// Returns the partition as a message shows it.
    pub fn describe(&self, partition: &Partition) -> String {
        let folder = self.folder(partition);
        folder
            .strip_suffix('/')
            .unwrap_or("the whole table")
            .to_owned()
    }
}

/// Turns partition values back into a column.
pub fn parse_partition_values<'a>(
    field: &Field,
    values: impl IntoIterator<Item = Option<&'a str>>,
) -> Result<ArrayRef> {
    let text: StringArray = values
        .into_iter()
        .map(|value| value.filter(|value| !value.is_empty()))
        .collect();
    let to = Type::from_arrow(field.data_type());
    if to.is_numeric() || to == Type::Boolean {
        let text: ArrayRef = Arc::new(text);
        let typed = cast(&text, &Type::String, &to, Zone::utc(), OnFailure::Error);
        return typed.map_err(|error| {
            Error::data(format!(
                "a value of partition column `{}` is not {to}: {error}",
                field.name()
            ))
        });
    }
    let typed = match field.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let times = text.iter().map(|text| text.map(parse_time).transpose());
            let times = times.collect::<Result<TimestampMicrosecondArray, _>>();
            times.map(|times| Arc::new(times.with_timezone_opt(zone.clone())) as ArrayRef)
        }
        other => cast_with_options(
            &text,
            other,
            &CastOptions {
                safe: false,
                ..CastOptions::default()
            },
        ),
    };
    typed.map_err(|error| {
        let name = field.name();
        let data_type = sql_name(field.data_type());
        Error::data(format!(
            "a value of partition column `{name}` is not {data_type}: {error}"
        ))
    })
}

/// Reads a timestamp as microseconds since 1970. An instant is spelled in UTC, whatever zone it is
/// shown in, so the last hours of 9999 may be in the year +10000, which Arrow does not read. Arrow
/// is the fallback, since it reads a few spellings that `CAST` does not.
fn parse_time(text: &str) -> Result<i64, ArrowError> {
    match parse_timestamp(text, Zone::utc()) {
        Some(time) => Ok(time),
        None => string_to_datetime(&chrono::Utc, text).map(|time| time.timestamp_micros()),
    }
}

/// Returns the one spelling of the value in an array of one row, or `None` for NULL.
fn spell(value: &ArrayRef) -> Result<Option<String>> {
    let value = normalize_partition_column(value).map_err(Error::data)?;
    if value.logical_null_count() > 0 {
        return Ok(None);
    }
    let text = match value.data_type() {
        DataType::Timestamp(..)
            if let Some(micros) = value.as_primitive_opt::<TimestampMicrosecondType>() =>
        {
            let time = chrono::DateTime::from_timestamp_micros(micros.value(0));
            let time = time.ok_or_else(|| Error::data("the timestamp is out of range"))?;
            time.format("%Y-%m-%d %H:%M:%S%.6f").to_string()
        }
        DataType::Binary => {
            String::from_utf8(value.as_binary::<i32>().value(0).to_vec()).map_err(Error::data)?
        }
        data_type => {
            let formatter =
                ArrayFormatter::try_new(&value, &FormatOptions::new()).map_err(Error::data)?;
            let text = formatter.value(0).try_to_string().map_err(Error::data)?;
            if data_type.is_floating() {
                text.replace("inf", "Infinity")
            } else {
                text
            }
        }
    };
    Ok(Some(text))
}

/// Escapes the characters that Hive does, and no others.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", c as u32);
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Reads a folder name of the form `key=value`.
pub(crate) fn parse_folder(name: &str) -> Option<(String, Option<String>)> {
    let unescape = |text: &str| {
        let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
        decoded.map_or_else(|_| text.to_owned(), |decoded| decoded.into_owned())
    };
    let (key, value) = name.split_once('=').filter(|(key, _)| !key.is_empty())?;
    Some((
        unescape(key),
        (!value.is_empty() && value != NULL_FOLDER).then(|| unescape(value)),
    ))
}

#[cfg(test)]
mod tests {
    use redeal_formats::columns::timestamp_type;

    use super::*;

    fn by(data_type: DataType) -> Partitioning {
        Partitioning {
            columns: vec![Arc::new(Field::new("p", data_type, true))],
        }
    }

    #[test]
    fn folder_names_follow_hive_and_read_back() {
        let cases = [
            ("a/", "a%2F"),
            ("x:y", "x%3Ay"),
            ("a%2Fb", "a%252Fb"),
            ("a b+é", "a b+é"),
            ("k=v\n", "k%3Dv%0A"),
        ];
        for (value, folder) in cases {
            assert_eq!(
                by(DataType::Utf8).folder(&vec![Some(value.into())]),
                format!("p={folder}/")
            );
            assert_eq!(
                parse_folder(&format!("p={folder}")),
                Some(("p".into(), Some(value.into())))
            );
        }
        assert_eq!(
            by(DataType::Int32).folder(&vec![None]),
            "p=__HIVE_DEFAULT_PARTITION__/"
        );
    }

    #[test]
    fn equal_values_get_one_spelling() {
        let cases = [
            (DataType::Int32, "007", Some("7")),
            (DataType::Utf8, "", None),
            (DataType::Decimal128(5, 2), "1.5", Some("1.50")),
            (DataType::Decimal128(9, 8), "1E-8", Some("0.00000001")),
            (DataType::Float64, "-0.0", Some("0.0")),
            (DataType::Float64, "-Infinity", Some("-Infinity")),
            (
                timestamp_type(Some("Asia/Tokyo")),
                "2026-01-02T03:04:05Z",
                Some("2026-01-02 03:04:05.000000"),
            ),
            (
                timestamp_type(Some("Asia/Tokyo")),
                "2026-01-02 03:04:05",
                Some("2026-01-02 03:04:05.000000"),
            ),
            (
                timestamp_type(Some("-08:00")),
                "+10000-01-01 07:59:59",
                Some("+10000-01-01 07:59:59.000000"),
            ),
        ];
        for (data_type, spelled, canonical) in cases {
            assert_eq!(
                by(data_type).respell(|_| Some(spelled)).unwrap(),
                [canonical.map(String::from)]
            );
        }
    }

    #[test]
    fn fuzzed_folder_names_give_an_error_or_a_value_that_reads_back() {
        let names = [
            "p=a%2Fb c%25",
            "p=-12.50",
            "p=2026-03-01",
            "p=2026-03-01 01%3A02%3A03.5",
            "p=true",
            "p=1e300",
            "p=__HIVE_DEFAULT_PARTITION__",
        ];
        let types = [
            DataType::Utf8,
            DataType::Int8,
            DataType::Float64,
            DataType::Boolean,
            DataType::Date32,
        ];
        let all = types
            .into_iter()
            .chain([DataType::Decimal128(5, 2), timestamp_type(Some("UTC"))])
            .map(by)
            .collect::<Vec<_>>();
        for name in redeal_common::fuzz::mutant_bytes(names.map(Vec::from).into(), 2000) {
            let name = String::from_utf8_lossy(&name);
            for partitioning in &all {
                let read = |name: &str| {
                    parse_folder(name)
                        .and_then(|(_, value)| partitioning.respell(|_| value.as_deref()).ok())
                };
                // No escape tells this text from NULL, in Hive either.
                let Some(partition) =
                    read(&name).filter(|partition| partition[0].as_deref() != Some(NULL_FOLDER))
                else {
                    continue;
                };
                let folder = partitioning.describe(&partition);
                assert!(
                    !folder.contains(['/', '\0']) && read(&folder) == Some(partition),
                    "{name:?} became {folder:?}"
                );
            }
        }
    }
}
