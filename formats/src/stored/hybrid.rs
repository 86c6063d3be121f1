//! Reads the marks with which Spark and Hive say which calendar a Parquet or Avro file counts in.

use arrow::datatypes::{DataType, TimeUnit};
use redeal_common::{Error, Result};

use super::{Leaf, WriterZone};

const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_HYBRID_DATES: &str = "org.apache.spark.legacyDateTime";
const SPARK_HYBRID_INT96: &str = "org.apache.spark.legacyINT96";
const SPARK_ZONE: &str = "org.apache.spark.timeZone";
const HIVE_GREGORIAN_PARQUET: &str = "writer.date.proleptic";
const HIVE_GREGORIAN_AVRO: &str = "writer.proleptic";
const HIVE_OLD_ZONES: &str = "writer.zone.conversion.legacy";
const HIVE_ZONE: &str = "writer.time.zone";

/// Finds the value of a key in a file's metadata.
type Marks<'a, 'v> = &'a dyn Fn(&str) -> Option<&'v str>;

/// Which values of a file count in the hybrid calendar. Instants have the zone of their writer.
#[derive(Default)]
pub(crate) struct Hybrid {
    pub dates: bool,
    int64: Option<WriterZone>,
    pub int96: Option<WriterZone>,
}

impl Hybrid {
    pub fn of_parquet(mark: Marks) -> Result<Self> {
        if let Some(version) = mark(SPARK_VERSION) {
            return Self::of_spark(version, mark);
        }
        let Some(gregorian) = mark(HIVE_GREGORIAN_PARQUET) else {
            return Ok(Self::default());
        };
        // Hive's mark speaks only of dates. It numbers the day of every INT96 in the hybrid
        // calendar.
        Ok(Self {
            dates: !is_true(gregorian),
            int64: None,
            int96: Some(zone_of_hive(mark)),
        })
    }

    pub fn of_avro(mark: Marks) -> Result<Self> {
        if let Some(version) = mark(SPARK_VERSION) {
            return Self::of_spark(version, mark);
        }
        if mark(HIVE_GREGORIAN_AVRO).is_none_or(is_true) {
            return Ok(Self::default());
        }
        Ok(Self {
            dates: true,
            int64: Some(zone_of_hive(mark)),
            int96: None,
        })
    }

    fn of_spark(version: &str, mark: Marks) -> Result<Self> {
        let release = release_of(version).ok_or_else(|| {
            Error::data(format!(
                "its {SPARK_VERSION}, '{version}', is not a version"
            ))
        })?;
        let zone = WriterZone::named(mark(SPARK_ZONE));
        let dates = release < (3, 0) || mark(SPARK_HYBRID_DATES).is_some();
        let int96 = release < (3, 1) || mark(SPARK_HYBRID_INT96).is_some();
        Ok(Self {
            dates,
            int64: dates.then(|| zone.clone()),
            int96: int96.then_some(zone),
        })
    }

    /// Returns the leaf of values that are decoded in this type, and are not INT96.
    pub fn leaf(&self, stored: &DataType) -> Leaf {
        match (stored, &self.int64) {
            (DataType::Date32, _) if self.dates => Leaf::HybridDate,
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => Leaf::Nanoseconds,
            (DataType::Timestamp(_, Some(_)), Some(zone)) => Leaf::HybridInstant(zone.clone()),
            _ => Leaf::Plain,
        }
    }
}

fn is_true(value: &str) -> bool {
    value.eq_ignore_ascii_case("true")
}

/// Hive moves a time to UTC by Java's older or newer rules, and only the older ones need undoing.
fn zone_of_hive(mark: Marks) -> WriterZone {
    if mark(HIVE_OLD_ZONES).is_some_and(is_true) {
        return WriterZone::named(mark(HIVE_ZONE));
    }
    WriterZone::named(Some("UTC"))
}

/// Returns the major and the minor number of a version such as `2.4.0-cdh6.3.2`.
fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
