//! The entry of a new table, as Hive or Spark would write it.

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::{Format, Options};

use super::client::Handle;
use super::entry::{MetastoreEntry, check_is_nullable, column_record};
use super::field_ids::*;
use super::spark_schema::SparkSchema;
use super::types;
use super::wire::{Pairs, Record, Value};
use crate::interface::Definition;

const HIVE_IO: &str = "org.apache.hadoop.hive.ql.io";
const HIVE_SERDES: &str = "org.apache.hadoop.hive.serde2";

/// Where a new table is, and whether its files are its own.
pub(crate) struct Placement {
    /// The table's folder, as the metastore is told of it.
    pub location: String,
    pub is_managed: bool,
}

/// How a table's files are stored, in the terms of its entry.
pub(crate) struct Layout {
    input_format: String,
    output_format: String,
    serde: String,
    serde_parameters: Pairs,
    /// Spark's data source, if only Spark's own properties describe the table.
    provider: Option<String>,
}

impl Layout {
    fn new(input_format: String, output_format: String, serde: String) -> Self {
        Self {
            input_format,
            output_format,
            serde,
            serde_parameters: Pairs::from([("serialization.format".into(), "1".into())]),
            provider: None,
        }
    }

    pub fn parquet() -> Self {
        Self::new(
            format!("{HIVE_IO}.parquet.MapredParquetInputFormat"),
            format!("{HIVE_IO}.parquet.MapredParquetOutputFormat"),
            format!("{HIVE_IO}.parquet.serde.ParquetHiveSerDe"),
        )
    }

    pub fn orc() -> Self {
        Self::new(
            format!("{HIVE_IO}.orc.OrcInputFormat"),
            format!("{HIVE_IO}.orc.OrcOutputFormat"),
            format!("{HIVE_IO}.orc.OrcSerde"),
        )
    }

    pub fn avro() -> Self {
        Self::new(
            format!("{HIVE_IO}.avro.AvroContainerInputFormat"),
            format!("{HIVE_IO}.avro.AvroContainerOutputFormat"),
            format!("{HIVE_SERDES}.avro.AvroSerDe"),
        )
    }

    /// Hive's own classes are stand-ins in the entry of an Iceberg table.
    pub(super) fn iceberg() -> Self {
        Self::new(
            "org.apache.hadoop.mapred.FileInputFormat".into(),
            "org.apache.hadoop.mapred.FileOutputFormat".into(),
            format!("{HIVE_SERDES}.lazy.LazySimpleSerDe"),
        )
    }

    /// Describes text files with a SerDe's class, or else with Hive's usual one for the format.
    /// `options` are those of `ROW FORMAT` and `SERDEPROPERTIES`.
    pub fn text(format: Format, serde: Option<&str>, options: &[(String, String)]) -> Result<Self> {
        let usual_serde = match format {
            Format::Json => "JsonSerDe",
            Format::Csv => "OpenCSVSerde",
            _ => "lazy.LazySimpleSerDe",
        };
        let mut layout = Self::new(
            "org.apache.hadoop.mapred.TextInputFormat".into(),
            format!("{HIVE_IO}.HiveIgnoreKeyTextOutputFormat"),
            serde.map_or_else(|| format!("{HIVE_SERDES}.{usual_serde}"), str::to_owned),
        );
        for (key, value) in options {
            let keys: &[&str] = match (format, key.as_str()) {
                (Format::Csv, "serde") => &[],
                (Format::HiveText, "delimiter") => &["field.delim", "serialization.format"],
                (Format::HiveText, "escape") => &["escape.delim"],
                (Format::HiveText, "nullValue") => &["serialization.null.format"],
                // Hive 2 knows only the misspelled name, and Hive 3 only the right one.
                (_, "collection.delim") => &["collection.delim", "colelction.delim"],
                (_, key) if !key.contains('.') && Options::name_of(key) == Some(key) => {
                    return Err(unsupported(format!("the option {key} of a Hive table"))
                        .with_hint("write USING csv for a table of Spark's, which takes options"));
                }
                (_, key) => &[key],
            };
            for key in keys {
                layout.serde_parameters.insert((*key).into(), value.clone());
            }
        }
        Ok(layout)
    }

    /// Describes a table of one of Spark's data sources. Hive's own classes are stand-ins there.
    pub fn of_spark(provider: &str, options: &[(String, String)]) -> Self {
        let mut layout = Self::new(
            "org.apache.hadoop.mapred.SequenceFileInputFormat".into(),
            format!("{HIVE_IO}.HiveSequenceFileOutputFormat"),
            format!("{HIVE_SERDES}.lazy.LazySimpleSerDe"),
        );
        layout.serde_parameters.extend(options.iter().cloned());
        layout.provider = Some(provider.into());
        layout
    }

    /// Returns the `StorageDescriptor` of files with these columns.
    pub(super) fn storage(&self, columns: &[FieldRef], location: &str) -> Result<Record> {
        let mut serde_parameters = self.serde_parameters.clone();
        let mut columns = columns.to_vec();
        if self.provider.is_some() {
            serde_parameters.insert("path".into(), location.into());
            let stand_in = Field::new("col", DataType::new_list(DataType::Utf8, true), true);
            columns = vec![stand_in.into()];
        }
        let serde = Record::default()
            .with(SERDE_CLASS, &*self.serde)
            .with(SERDE_PARAMETERS, &serde_parameters);
        Ok(Record::default()
            .with(COLUMNS, column_records(&columns)?)
            .with(LOCATION, location)
            .with(INPUT_FORMAT, &*self.input_format)
            .with(OUTPUT_FORMAT, &*self.output_format)
            .with(BUCKETS, Value::I32(-1))
            .with(SERDE, serde)
            .with(STORAGE_PARAMETERS, &Pairs::new()))
    }
}

fn column_records(columns: &[FieldRef]) -> Result<Value> {
    let records = columns.iter().map(column_record);
    Ok(Value::records(records.collect::<Result<Vec<_>>>()?))
}

/// Returns the parameters by which Spark knows one of its own tables.
fn spark_parameters(provider: &str, stored: &[FieldRef], keys: &[FieldRef]) -> Result<Pairs> {
    const SCHEMA: &str = "spark.sql.sources.schema";
    let mut parameters = Pairs::from([
        ("spark.sql.sources.provider".into(), provider.into()),
        ("spark.sql.partitionProvider".into(), "catalog".into()),
    ]);
    SparkSchema::new(&Fields::from([stored, keys].concat()))?.store_in(&mut parameters);
    if !keys.is_empty() {
        parameters.insert(format!("{SCHEMA}.numPartCols"), keys.len().to_string());
    }
    for (at, key) in keys.iter().enumerate() {
        parameters.insert(format!("{SCHEMA}.partCol.{at}"), key.name().clone());
    }
    Ok(parameters)
}

impl MetastoreEntry {
    /// Returns an entry that has a name and a type, and nothing else as yet.
    pub(super) fn named(name: &Handle, table_type: &str) -> Result<Self> {
        let owner = std::env::var("USER").unwrap_or("redeal".into());
        let record = Record::default()
            .with(TABLE_NAME, &*types::plain(&name.table)?)
            .with(DATABASE, &*name.database)
            .with(OWNER, &*owner)
            .with(PARTITION_KEYS, Value::records([]))
            .with(TABLE_TYPE, table_type);
        Ok(Self::Table(record))
    }

    /// Returns this table as a managed or as an external one.
    pub(super) fn with_ownership(self, is_managed: bool) -> Self {
        let mut parameters = self.parameters();
        parameters.remove("EXTERNAL");
        let table = self.with_parameters(&parameters);
        if is_managed {
            return table.with(TABLE_TYPE, "MANAGED_TABLE");
        }
        table
            .with(TABLE_TYPE, "EXTERNAL_TABLE")
            .with_parameter("EXTERNAL", "TRUE")
    }

    /// Returns the entry of a new table of plain files.
    pub fn new_table(
        name: &Handle,
        table: &Definition,
        layout: &Layout,
        placement: &Placement,
    ) -> Result<Self> {
        let keys = &table.partitioning.columns;
        let all = table.schema.fields().iter();
        let stored = Vec::from_iter(all.filter(|field| !keys.contains(field)).cloned());
        for column in &stored {
            check_is_nullable(column)?;
        }
        let mut parameters = table.properties.clone();
        if let Some(comment) = &table.comment {
            parameters.insert("comment".into(), comment.clone());
        }
        if let Some(provider) = &layout.provider {
            parameters.extend(spark_parameters(provider, &stored, keys)?);
        }
        Ok(Self::named(name, "")?
            .with(PARTITION_KEYS, column_records(keys)?)
            .with_storage(layout.storage(&stored, &placement.location)?)
            .with_parameters(&parameters)
            .with_ownership(placement.is_managed))
    }

    /// Returns the entry that Delta on Spark gives to a table. Only the table's log has its
    /// columns.
    pub fn new_delta_table(name: &Handle, placement: &Placement) -> Result<Self> {
        let layout = Layout::of_spark("delta", &[]);
        Ok(Self::named(name, "")?
            .with_storage(layout.storage(&[], &placement.location)?)
            .with_parameters(&spark_parameters("delta", &[], &[])?)
            .with_ownership(placement.is_managed))
    }

    /// Returns this entry as that of the Delta table at a location.
    ///
    /// A metastore lets no table lose its partition columns, so the entry keeps all of its columns,
    /// as it does when Delta on Spark converts a table.
    pub(super) fn as_delta_table(&self, location: &str) -> Result<Self> {
        let mut parameters = self.parameters();
        if SparkSchema::of(&parameters)?.is_some() {
            parameters.insert("spark.sql.sources.provider".into(), "delta".into());
        } else {
            let (stored, keys) = self.columns()?;
            parameters.extend(spark_parameters("delta", &stored, &keys)?);
        }
        let columns = self.storage().0.remove(&COLUMNS);
        let columns = columns.ok_or_else(|| Error::data("the entry has no columns"))?;
        let storage = Layout::of_spark("delta", &[]).storage(&[], location)?;
        let converted = self.clone().with_storage(storage.with(COLUMNS, columns));
        Ok(converted.with_parameters(&parameters))
    }
}
