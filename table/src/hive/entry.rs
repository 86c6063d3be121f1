//! What a metastore says of a table or a partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use redeal_common::{Error, Result};
use redeal_formats::columns::{
    char_length, position_of, storable_type, timestamp_type, with_char_length,
};
use redeal_formats::{Format, Options};
use redeal_storage::Location;
use serde::{Deserialize, Serialize};
use thrift::protocol::{TBinaryInputProtocol, TBinaryOutputProtocol};

use super::client::Handle;
use super::field_ids::*;
use super::serde_properties::{HEADER_LINES, Storage, avro_options};
use super::spark_files::format_of_provider;
use super::spark_schema::SparkSchema;
use super::types;
use super::wire::{Pairs, Record, Value};

const SPARK: &str = "spark.sql.sources";
/// The parameter that names the job which created a table.
pub(super) const CREATOR: &str = "redeal.creator";
/// The parameter that lists the names under which an external table's log has earlier versions.
pub(super) const FORMER_NAMES: &str = "redeal.formerNames";

/// What tells a table from an earlier or a later one of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Birth {
    /// When the metastore created the table, in whole seconds.
    created: i32,
    /// The job that created the table, if it was one of redeal's.
    creator: Option<String>,
}

/// A table or a partition as the metastore sent it, with the fields that redeal does not know.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MetastoreEntry {
    Table(#[serde(with = "as_base64")] Record),
    Partition(#[serde(with = "as_base64")] Record),
}

mod as_base64 {
    use serde::{Deserializer, Serializer, de, ser};

    use super::*;

    pub fn serialize<S: Serializer>(record: &Record, serializer: S) -> Result<S::Ok, S::Error> {
        let mut output = TBinaryOutputProtocol::new(Vec::new(), true);
        record.write(&mut output).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(output.transport))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Record, D::Error> {
        let bytes = BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(de::Error::custom)?;
        Record::read(&mut TBinaryInputProtocol::new(&bytes[..], true), 0).map_err(de::Error::custom)
    }
}

/// Reads a location as Hadoop writes it: the path follows its scheme letter for letter, with no URL
/// escapes.
pub(crate) fn parse_location(text: &str) -> Result<Location> {
    let path = text.strip_prefix("file://").or(text.strip_prefix("file:"));
    match path.unwrap_or(text) {
        text if text.starts_with('/') || (path.is_none() && text.contains("://")) => {
            Location::from_text(text)
        }
        _ => Err(Error::data(format!(
            "the location '{text}' is not supported"
        ))),
    }
}

impl MetastoreEntry {
    /// Returns the entry of a new partition of this table, which is stored as the table is.
    pub fn new_partition(&self, name: &Handle, values: &[String]) -> Self {
        let record = Record::default()
            .with(PARTITION_VALUES, Value::texts(values))
            .with(DATABASE, &*name.database)
            .with(PARTITION_TABLE, &*name.table);
        Self::Partition(record).with_storage(self.storage())
    }

    pub fn into_record(self) -> Record {
        let (Self::Table(record) | Self::Partition(record)) = self;
        record
    }

    pub fn record(&self) -> &Record {
        let (Self::Table(record) | Self::Partition(record)) = self;
        record
    }

    fn storage_id(&self) -> i16 {
        match self {
            Self::Table(_) => TABLE_STORAGE,
            Self::Partition(_) => PARTITION_STORAGE,
        }
    }

    fn parameters_id(&self) -> i16 {
        match self {
            Self::Table(_) => TABLE_PARAMETERS,
            Self::Partition(_) => PARTITION_PARAMETERS,
        }
    }

    pub fn with(self, id: i16, value: impl Into<Value>) -> Self {
        match self {
            Self::Table(record) => Self::Table(record.with(id, value)),
            Self::Partition(record) => Self::Partition(record.with(id, value)),
        }
    }

    pub fn storage(&self) -> Record {
        self.record().record(self.storage_id())
    }

    pub fn with_storage(self, storage: Record) -> Self {
        let id = self.storage_id();
        self.with(id, storage)
    }

    pub fn parameters(&self) -> Pairs {
        self.record().pairs(self.parameters_id())
    }

    pub fn with_parameters(self, parameters: &Pairs) -> Self {
        let id = self.parameters_id();
        self.with(id, parameters)
    }

    /// Returns this entry with one more parameter, or with another value for it.
    pub fn with_parameter(self, key: &str, value: &str) -> Self {
        let mut parameters = self.parameters();
        parameters.insert(key.into(), value.into());
        self.with_parameters(&parameters)
    }

    /// Returns a parameter's value in lower case. The key matches in any letter case.
    pub fn parameter(&self, key: &str) -> Option<String> {
        self.parameters()
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.to_lowercase())
    }

    /// Returns when the metastore created the entry, in seconds since 1970.
    pub fn created(&self) -> i32 {
        self.record().number(CREATE_TIME)
    }

    pub(super) fn birth(&self) -> Birth {
        Birth {
            created: self.created(),
            creator: self.parameter(CREATOR),
        }
    }

    /// Returns a table's name within its database.
    pub fn table_name(&self) -> String {
        self.record().text(TABLE_NAME)
    }

    pub fn is_partitioned(&self) -> bool {
        !self.record().records(PARTITION_KEYS).is_empty()
    }

    /// Says whether the entry is a view that holds no rows of its own.
    pub fn is_view(&self) -> bool {
        self.record().text(TABLE_TYPE) == "VIRTUAL_VIEW"
    }

    /// Says whether the table is managed, so that its folder follows its name.
    pub fn is_managed(&self) -> bool {
        self.record().text(TABLE_TYPE) == "MANAGED_TABLE"
            && self.parameter("EXTERNAL").as_deref() != Some("true")
    }

    /// Says whether Hive deletes the table's files when it drops the table or a partition.
    pub fn owns_files(&self) -> bool {
        self.is_managed() || self.parameter("external.table.purge").as_deref() == Some("true")
    }

    /// Says whether Spark has put its one stand-in column in place of the table's real ones.
    pub fn has_stand_in_column(&self) -> bool {
        self.declared() == [("col".into(), "array<string>".into())]
    }

    /// Returns the format of a table that Spark has created `USING csv` or `USING json`.
    pub fn spark_text_format(&self) -> Option<Format> {
        format_of_provider(&self.provider()?)
    }

    pub fn serde_parameters(&self) -> Pairs {
        self.storage().record(SERDE).pairs(SERDE_PARAMETERS)
    }

    /// Returns a partition's values. A table has none.
    pub fn values(&self) -> Vec<String> {
        self.record().texts(PARTITION_VALUES)
    }

    /// Returns the data source of a table that Spark keeps in its own way.
    pub fn provider(&self) -> Option<String> {
        self.parameter(&format!("{SPARK}.provider"))
            .filter(|provider| provider != "hive")
    }

    /// Returns the location as the metastore spells it. Spark keeps that of its own tables in the
    /// parameter `path`.
    pub fn location_text(&self) -> String {
        let own = self.serde_parameters().remove("path");
        own.filter(|_| self.provider().is_some())
            .unwrap_or_else(|| self.storage().text(LOCATION))
    }

    pub fn location(&self) -> Result<Location> {
        parse_location(&self.location_text())
    }

    /// Returns this entry with another location.
    pub fn at(self, location: &str) -> Self {
        let storage = self.storage();
        let serde = self.storage().record(SERDE);
        let mut parameters = serde.pairs(SERDE_PARAMETERS);
        if parameters.remove("path").is_some() && matches!(self, Self::Table(_)) {
            parameters.insert("path".into(), location.into());
        }
        self.with_storage(
            storage
                .with(LOCATION, location)
                .with(SERDE, serde.with(SERDE_PARAMETERS, &parameters)),
        )
    }

    /// Returns this entry with the location and the statistics of another. A partition takes the
    /// other's format and columns too.
    pub fn pointing_as(self, other: &Self) -> Self {
        let is_of_data = |key: &String| {
            [
                "numRows",
                "numFiles",
                "totalSize",
                "rawDataSize",
                "COLUMN_STATS_ACCURATE",
            ]
            .contains(&key.as_str())
                || key.starts_with("spark.sql.statistics.")
        };
        let mut parameters = self.parameters();
        // The metastore sets the time if there is none.
        parameters.retain(|key, _| !is_of_data(key) && key != "transient_lastDdlTime");
        parameters.extend(
            other
                .parameters()
                .into_iter()
                .filter(|(key, _)| is_of_data(key)),
        );
        let entry = match self {
            Self::Table(_) => self.at(&other.location_text()),
            Self::Partition(_) => self.with_storage(other.storage()),
        };
        entry.with_parameters(&parameters)
    }

    /// Returns the names and types of the columns in the entry's files.
    pub fn declared(&self) -> Vec<(String, String)> {
        self.storage()
            .records(COLUMNS)
            .iter()
            .map(|column| (column.text(COLUMN_NAME), column.text(COLUMN_TYPE)))
            .collect()
    }

    /// Returns the columns in a table's files, and then its partition columns.
    pub fn columns(&self) -> Result<(Vec<FieldRef>, Vec<FieldRef>)> {
        let keys = self.record().records(PARTITION_KEYS);
        let keys: Vec<_> = keys.iter().map(partition_column).collect::<Result<_>>()?;
        if self.spark_text_format().is_some() {
            let schema = SparkSchema::of(&self.parameters())?;
            let schema = schema.ok_or_else(|| Error::invalid("Spark has stored no columns"))?;
            return Ok((schema.columns_besides(&keys)?, keys));
        }
        if let Some(columns) = self.avro_columns()? {
            let keys_by_name = Fields::from(keys.clone());
            let is_stored = |own: &&FieldRef| position_of(&keys_by_name, own.name()).is_none();
            let stored = columns.iter().filter(is_stored).map(column_of_avro);
            return Ok((stored.collect::<Result<_>>()?, keys));
        }
        let stored = self.storage().records(COLUMNS);
        let stored = stored.iter().map(stored_column).collect::<Result<_>>()?;
        Ok((stored, keys))
    }

    /// Returns the columns of an Avro table's own schema, if it has one. Hive prefers them to those
    /// of the entry, which need not follow a change of the schema.
    pub fn avro_columns(&self) -> Result<Option<Fields>> {
        if self.format() != Some(Format::Avro) {
            return Ok(None);
        }
        Ok(Options::new(&avro_options(&self.properties()))?.avro_columns())
    }

    /// Returns the greatest length of each `varchar` and `char` column of a table, by its name.
    pub fn max_lengths(&self) -> BTreeMap<String, u32> {
        let columns = self
            .storage()
            .records(COLUMNS)
            .into_iter()
            .chain(self.record().records(PARTITION_KEYS));
        columns
            .filter_map(|column| {
                Some((
                    column.text(COLUMN_NAME),
                    types::max_length(&column.text(COLUMN_TYPE))?,
                ))
            })
            .collect()
    }

    pub fn is_delta(&self) -> bool {
        [self.provider(), self.parameter("table_type")].contains(&Some("delta".into()))
    }

    pub fn is_acid(&self) -> bool {
        self.parameter("transactional").as_deref() == Some("true")
            && self.record().text(TABLE_TYPE) != "MATERIALIZED_VIEW"
    }

    pub fn is_iceberg(&self) -> bool {
        self.mentions("iceberg") || self.input_format().contains("iceberg")
    }

    pub fn is_hudi(&self) -> bool {
        self.mentions("hudi") || self.input_format().contains("hoodie")
    }

    /// Says whether the entry of a Hudi table stands for its base files alone, as Hudi's `_ro`
    /// tables do.
    pub fn is_read_optimized(&self) -> bool {
        match self.properties().get("hoodie.query.as.ro.table") {
            Some(flag) => flag.eq_ignore_ascii_case("true"),
            None => {
                self.provider().is_none()
                    && self.input_format().ends_with("hoodieparquetinputformat")
            }
        }
    }

    fn input_format(&self) -> String {
        self.storage().text(INPUT_FORMAT).to_lowercase()
    }

    /// Says whether one of the parameters that name a table's kind holds a word.
    fn mentions(&self, word: &str) -> bool {
        let said = [
            self.provider(),
            self.parameter("table_type"),
            self.parameter("storage_handler"),
        ];
        said.iter().flatten().any(|value| value.contains(word))
    }

    /// Names the kind of a table that is neither Delta nor folders of plain files that the
    /// metastore lists.
    pub fn foreign_kind(&self) -> Option<String> {
        let class = self.input_format();
        let partition_provider = self.parameter("spark.sql.partitionProvider");
        if self.is_view() {
            Some("a view".into())
        } else if self.record().text(TABLE_TYPE) == "MATERIALIZED_VIEW" {
            Some("a materialized view".into())
        } else if self.is_acid() {
            Some("a Hive ACID table".into())
        } else if self.is_iceberg() {
            Some("an Iceberg table".into())
        } else if self.is_hudi() {
            Some("a Hudi table".into())
        } else if self.is_delta() {
            None
        } else if let Some(handler) = self.parameter("storage_handler") {
            Some(format!("a table of the handler {handler}"))
        } else if let Some(provider) = self.provider()
            && class.contains("sequencefile")
            && self.spark_text_format().is_none()
        {
            Some(format!(
                "a table that only Spark can read, USING {provider}"
            ))
        } else if self.provider().is_some()
            && self.is_partitioned()
            && partition_provider.as_deref() != Some("catalog")
        {
            Some("a table whose partitions Spark does not keep in the metastore".into())
        } else if self.parameter("projection.enabled").as_deref() == Some("true") {
            Some("a table whose partitions come from the property 'projection.enabled'".into())
        } else {
            None
        }
    }

    pub fn is_orc(&self) -> bool {
        self.format() == Some(Format::Orc)
    }

    /// Says whether redeal writes files of the entry's format.
    pub fn has_writable_format(&self) -> bool {
        matches!(self.format(), Some(Format::Parquet | Format::Orc))
    }

    /// Returns the reason why redeal must not overwrite a table, if there is one.
    pub fn write_obstacle(&self) -> Option<&'static str> {
        let is_limited =
            |(_, kind): &(String, String)| kind.contains('<') && kind.contains("char(");
        let storage = self.storage();
        let spark_buckets = self.parameter(&format!("{SPARK}.schema.numBuckets"));
        let is_encrypted = self.properties().into_keys().any(|key| {
            key.starts_with("parquet.encryption.") || key == "parquet.crypto.factory.class"
        });
        let spark_schema = SparkSchema::of(&self.parameters());
        let is_void = |(_, kind): &(String, String)| kind == "void";
        if !self.has_writable_format() {
            Some("it is not stored as Parquet or ORC")
        } else if self.is_orc() && self.properties().contains_key("orc.encrypt") {
            Some("its properties ask for ORC encryption")
        } else if self.is_orc() && self.declared().iter().any(is_void) {
            Some("it has a VOID column, which ORC cannot hold")
        } else if storage.number(BUCKETS) > 0 || spark_buckets.is_some() {
            Some("it is bucketed")
        } else if !storage.record(SKEW).texts(SKEWED_COLUMNS).is_empty() {
            Some("it is skewed")
        } else if self.declared().iter().any(is_limited) {
            Some("it has a CHAR or VARCHAR inside a nested type")
        } else if is_encrypted {
            Some("its properties ask for Parquet encryption")
        } else if matches!(spark_schema, Ok(Some(schema)) if schema.has_write_default()) {
            Some("it has a column with a DEFAULT")
        } else {
            None
        }
    }

    /// Refuses a table of which Spark knows more than its columns say. Returns the columns for which
    /// Spark reads a default value from a file that lacks them.
    pub fn check_spark_schema(&self) -> Result<Vec<String>> {
        let Some(schema) = SparkSchema::of(&self.parameters())? else {
            return Ok(Vec::new());
        };
        // Spark stores this one column in place of those that the metastore refuses. For a Hive
        // table with any others, it prefers the metastore's columns to its own.
        let prefers_own = self.has_stand_in_column() || self.provider().is_some();
        let must_agree = prefers_own && self.spark_text_format().is_none();
        let stored = self.storage().records(COLUMNS).into_iter();
        let columns = stored.chain(self.record().records(PARTITION_KEYS));
        let names = columns.map(|column| column.text(COLUMN_NAME)).collect();
        schema.check(must_agree.then_some(names))?;
        Ok(schema.read_defaults())
    }

    /// Returns the entry's parameters, and those of its SerDe that they do not override.
    fn properties(&self) -> Pairs {
        let mut properties = self.serde_parameters();
        properties.extend(self.parameters());
        properties
    }

    /// Returns the format of the entry's files, if redeal knows it.
    pub fn format(&self) -> Option<Format> {
        self.spark_text_format()
            .or_else(|| self.own_storage().format().ok())
    }

    fn own_storage(&self) -> Storage {
        let storage = self.storage();
        Storage {
            input_format: storage.text(INPUT_FORMAT),
            serde: storage.record(SERDE).text(SERDE_CLASS),
            properties: self.properties(),
        }
    }

    /// Returns how Hive reads the entry's files. A partition's properties override its table's.
    pub(super) fn storage_in(&self, table: &Self) -> Result<Storage> {
        let mut storage = self.own_storage();
        let mut properties = table.properties();
        // Hive skips as many lines as the table says, and Trino as many as the partition does.
        if let Some(own) = storage.properties.get(HEADER_LINES)
            && own != properties.get(HEADER_LINES).map_or("0", String::as_str)
            && storage.format()?.is_text()
        {
            return Err(Error::invalid(format!(
                "its property '{HEADER_LINES}'='{own}' is not that of its table, \
                 and engines read that differently"
            )));
        }
        // Hive reads every partition of an Avro table with the table's schema.
        if table.format() == Some(Format::Avro) {
            let is_schema = |key: &str| Options::name_of(key) == Some(Options::AVRO_SCHEMA);
            storage.properties.retain(|key, _| !is_schema(key));
        }
        properties.append(&mut storage.properties);
        Ok(Storage {
            properties,
            ..storage
        })
    }
}

/// Refuses a `NOT NULL` column, which no other engine would uphold.
pub(super) fn check_is_nullable(field: &Field) -> Result<()> {
    if field.is_nullable() {
        return Ok(());
    }
    let name = field.name();
    Err(Error::invalid(format!(
        "`{name}` cannot be NOT NULL in a metastore"
    )))
}

/// Returns the `FieldSchema` that declares a column.
pub(super) fn column_record(field: &FieldRef) -> Result<Record> {
    check_is_nullable(field)?;
    let data_type = match char_length(field) {
        Some(length) => format!("char({length})"),
        None => types::spell(field.data_type())?,
    };
    let column = Record::default()
        .with(COLUMN_NAME, &*types::plain(field.name())?)
        .with(COLUMN_TYPE, &*data_type);
    Ok(match field.metadata().get("comment") {
        Some(comment) => column.with(COLUMN_COMMENT, comment.as_str()),
        None => column,
    })
}

/// Reads the name, the type and the comment of a `FieldSchema`.
fn parse_column(column: &Record) -> Result<Field> {
    let name = column.text(COLUMN_NAME);
    let data_type = types::parse(&column.text(COLUMN_TYPE)).map_err(|error| error.at(&name))?;
    let mut field = Field::new(name, data_type, true);
    let comment = column.text(COLUMN_COMMENT);
    if !comment.is_empty() {
        field.metadata_mut().insert("comment".to_owned(), comment);
    }
    Ok(field)
}

fn stored_column(column: &Record) -> Result<FieldRef> {
    let field = parse_column(column)?;
    let declared = column.text(COLUMN_TYPE);
    let char_length = types::max_length(&declared).filter(|_| declared.starts_with("char"));
    Ok(Arc::new(with_char_length(field, char_length)))
}

fn column_of_avro(field: &FieldRef) -> Result<FieldRef> {
    let data_type = storable_type(field.data_type(), field.name())?;
    Ok(Arc::new(Field::new(field.name(), data_type, true)))
}

fn partition_column(column: &Record) -> Result<FieldRef> {
    let mut field = parse_column(column)?;
    // A partition's timestamp is text without a zone.
    if matches!(field.data_type(), DataType::Timestamp(..)) {
        field.set_data_type(timestamp_type(None));
    }
    Ok(Arc::new(field))
}
