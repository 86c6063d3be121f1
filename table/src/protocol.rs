//! The Delta protocol versions and features that redeal writes.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Schema};
use serde::{Deserialize, Serialize};

use crate::types::contains_type;

/// Features that ask nothing of a writer that only adds and removes whole files, or that redeal upholds, or that
/// [`Protocol::obstacle`] looks for in the table's schema and properties.
const HANDLED_FEATURES: [&str; 12] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Protocol {
    /// The lowest protocol for a new table, so that the most readers can open it.
    pub fn lowest_for(schema: &Schema) -> Self {
        let columns = DataType::Struct(schema.fields().clone());
        if !contains_type(&columns, &|inner| matches!(inner, DataType::Timestamp(_, None))) {
            return Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None };
        }
        Self {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: Some(vec!["timestampNtz".into()]),
            writer_features: Some(["appendOnly", "invariants", "timestampNtz"].map(String::from).into()),
        }
    }

    /// Names something that the table asks of its writers and redeal does not do.
    pub fn obstacle(&self, schema_json: &str, properties: &BTreeMap<String, String>) -> Option<String> {
        if self.min_writer_version > 7 {
            return Some(format!("writer version {}", self.min_writer_version));
        }
        let mut features = self.writer_features.iter().flatten();
        if let Some(feature) = features.find(|feature| !HANDLED_FEATURES.contains(&feature.as_str())) {
            return Some(format!("the feature {feature}"));
        }
        let column_rules = [
            ("\"delta.invariants\"", "column invariants"),
            ("\"delta.generationExpression\"", "generated columns"),
            ("\"delta.identity.", "identity columns"),
        ];
        if let Some((_, name)) = column_rules.iter().find(|(key, _)| schema_json.contains(key)) {
            return Some((*name).to_owned());
        }
        let binding = properties.iter().find(|(key, value)| match key.as_str() {
            "delta.enableChangeDataFeed" | "delta.compatibility.symlinkFormatManifest.enabled" => {
                value.eq_ignore_ascii_case("true")
            }
            "primaryKey" => true,
            key => key.starts_with("delta.constraints."),
        });
        binding.map(|(key, _)| format!("the property {key}"))
    }
}
