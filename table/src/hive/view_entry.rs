//! The entries of views, as Spark and Hive keep them.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use redeal_common::{Error, Result};
use serde_json::Value as Json;

use super::client::Handle;
use super::entry::MetastoreEntry;
use super::field_ids::*;
use super::spark_schema::SparkSchema;
use super::types;
use super::wire::{Pairs, Record, Value};

/// A column of a view, as its entry declares it.
pub(crate) struct DeclaredColumn {
    pub name: String,
    /// The column's type in SQL.
    pub data_type: String,
    pub comment: Option<String>,
}

impl MetastoreEntry {
    /// Returns the entry of a view that has no query as yet.
    pub fn new_view(name: &Handle) -> Result<Self> {
        let serde = Record::default().with(SERDE_PARAMETERS, &Pairs::new());
        let storage = Record::default()
            .with(
                INPUT_FORMAT,
                "org.apache.hadoop.mapred.SequenceFileInputFormat",
            )
            .with(
                OUTPUT_FORMAT,
                "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat",
            )
            .with(BUCKETS, Value::I32(-1))
            .with(SERDE, serde)
            .with(STORAGE_PARAMETERS, &Pairs::new());
        Ok(Self::named(name, "VIRTUAL_VIEW")?.with_storage(storage))
    }

    /// Returns this view with another query, other columns and other parameters.
    pub fn with_query(
        self,
        text: &str,
        columns: &[DeclaredColumn],
        mut parameters: Pairs,
    ) -> Result<Self> {
        let mut records = Vec::new();
        let mut fields = Vec::new();
        for column in columns {
            let at_column = |error: Error| {
                error.at(format!(
                    "the column `{}` of a view in a metastore",
                    column.name
                ))
            };
            let data_type = types::parse(&column.data_type).map_err(at_column)?;
            let mut record = Record::default()
                .with(COLUMN_NAME, &*column.name.to_lowercase())
                .with(COLUMN_TYPE, &*types::spell(&data_type).map_err(at_column)?);
            let mut field = Field::new(&column.name, data_type, true);
            if let Some(comment) = &column.comment {
                record = record.with(COLUMN_COMMENT, comment.as_str());
                field
                    .metadata_mut()
                    .insert("comment".into(), comment.clone());
            }
            records.push(record);
            fields.push(Arc::new(field));
        }
        SparkSchema::new(&Fields::from(fields))?.store_in(&mut parameters);
        let storage = self.storage().with(COLUMNS, Value::records(records));
        let view = self.with(ORIGINAL_TEXT, text).with(EXPANDED_TEXT, text);
        Ok(view.with_storage(storage).with_parameters(&parameters))
    }

    /// Returns a view's query. Hive names every table and column in full in the expanded text.
    pub fn view_text(&self) -> String {
        let expanded = self.record().text(EXPANDED_TEXT);
        if expanded.is_empty() {
            return self.record().text(ORIGINAL_TEXT);
        }
        expanded
    }

    /// Returns a view's columns. Spark's own schema keeps their letter case, and has more types.
    pub fn view_columns(&self) -> Result<Vec<DeclaredColumn>> {
        if let Some(schema) = SparkSchema::of(&self.parameters())? {
            return schema.columns().iter().map(column_of_spark).collect();
        }
        let stored = self.storage().records(COLUMNS).into_iter();
        let column = |record: Record| DeclaredColumn {
            name: record.text(COLUMN_NAME),
            data_type: record.text(COLUMN_TYPE),
            comment: Some(record.text(COLUMN_COMMENT)).filter(|text| !text.is_empty()),
        };
        Ok(stored
            .chain(self.record().records(PARTITION_KEYS))
            .map(column)
            .collect())
    }
}

fn column_of_spark(column: &Json) -> Result<DeclaredColumn> {
    let name = column["name"].as_str().unwrap_or_default();
    let data_type = type_of_spark(column).ok_or_else(|| {
        Error::invalid(format!(
            "the column `{name}` has a type that is not supported"
        ))
    })?;
    Ok(DeclaredColumn {
        name: name.into(),
        data_type,
        comment: column["metadata"]["comment"].as_str().map(str::to_owned),
    })
}

/// Spells the type of a field of Spark's schema in SQL.
fn type_of_spark(field: &Json) -> Option<String> {
    if field["metadata"].get("__COLLATIONS").is_some() {
        return None;
    }
    spell(&field["type"])
}

fn spell(data_type: &Json) -> Option<String> {
    if let Some(flat) = data_type.as_str() {
        let name = match flat {
            "byte" => "tinyint",
            "short" => "smallint",
            "long" => "bigint",
            other => other,
        };
        return Some(name.into());
    }
    match data_type["type"].as_str()? {
        "array" => Some(format!("array<{}>", spell(&data_type["elementType"])?)),
        "map" => {
            let key = spell(&data_type["keyType"])?;
            Some(format!("map<{key},{}>", spell(&data_type["valueType"])?))
        }
        "struct" => {
            let mut fields = Vec::new();
            for field in data_type["fields"].as_array()? {
                let name = field["name"].as_str()?.replace('`', "``");
                fields.push(format!("`{name}`:{}", type_of_spark(field)?));
            }
            Some(format!("struct<{}>", fields.join(",")))
        }
        _ => None,
    }
}
