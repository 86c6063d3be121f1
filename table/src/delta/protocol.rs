//! The Delta protocol versions and features that redeal writes.

use arrow::datatypes::DataType;
use redeal_formats::columns::contains_type;
use serde::{Deserialize, Serialize};

use super::column_mapping::is_mapped;
use super::properties::{APPEND_ONLY, CHANGE_DATA_FEED, TYPE_WIDENING, VECTORS};
use crate::interface::Definition;

/// It asks for the statistics of some columns, and redeal records those of all.
pub(super) const CLUSTERING: &str = "clustering";
pub(super) const IN_COMMIT_TIMESTAMP: &str = "inCommitTimestamp";
const MAPPING: &str = "columnMapping";
pub(super) const ROW_TRACKING: &str = "rowTracking";

/// Features that ask nothing of a writer that only adds and removes whole files, or that redeal
/// upholds, or that `obstacles.rs` looks for in the table's schema and properties.
const HANDLED_FEATURES: [&str; 18] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    CLUSTERING,
    MAPPING,
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    IN_COMMIT_TIMESTAMP,
    "invariants",
    ROW_TRACKING,
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

/// What each writer version stands for, from before features had names.
const IMPLIED_FEATURES: [(u32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, MAPPING),
    (6, "identityColumns"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The protocol of a table that needs no feature, so that the most readers can open it.
    pub const LOWEST: Self = Self {
        min_reader_version: 1,
        min_writer_version: 2,
        reader_features: None,
        writer_features: None,
    };

    /// Returns the least versions of a reader and a writer.
    pub fn versions(&self) -> (u32, u32) {
        (self.min_reader_version, self.min_writer_version)
    }

    /// Returns the writer features, whether the protocol lists them or its version implies them.
    pub fn features(&self) -> Vec<String> {
        let implied = IMPLIED_FEATURES.iter();
        let implied = implied.filter(|(since, _)| *since <= self.min_writer_version);
        let implied = implied.map(|(_, feature)| feature.to_string());
        self.writer_features
            .clone()
            .unwrap_or_else(|| implied.collect())
    }

    /// Says whether the protocol lists a writer feature, or its preview.
    pub fn has(&self, feature: &str) -> bool {
        self.writer_features
            .iter()
            .flatten()
            .any(|known| known.starts_with(feature))
    }

    /// Returns this protocol, plus the features that it lacks for a table of this definition.
    pub fn upgraded_for(&self, definition: &Definition) -> Self {
        let mut protocol = self.with_reader_features_for(definition);
        // Other writers heed a property only if the protocol has its feature.
        let switches = [
            (APPEND_ONLY, "appendOnly", 2),
            (CHANGE_DATA_FEED, "changeDataFeed", 4),
        ];
        for (property, feature, since) in switches {
            if !definition.is_set(property) || protocol.has(feature) {
                continue;
            }
            match &mut protocol.writer_features {
                Some(features) => features.push(feature.into()),
                None => protocol.min_writer_version = protocol.min_writer_version.max(since),
            }
        }
        if is_mapped(definition) && !protocol.maps_columns() {
            protocol.add_column_mapping();
        }
        protocol
    }

    /// Says whether both readers and writers must know column mapping.
    pub fn maps_columns(&self) -> bool {
        let lists_it = |features: &[String]| features.iter().any(|own| own == MAPPING);
        let binds_readers = match &self.reader_features {
            Some(features) => lists_it(features),
            None => self.min_reader_version >= 2,
        };
        binds_readers && lists_it(&self.features())
    }

    fn add_column_mapping(&mut self) {
        self.min_reader_version = self.min_reader_version.max(2);
        self.min_writer_version = self.min_writer_version.max(5);
        let lists = [&mut self.reader_features, &mut self.writer_features];
        for features in lists.into_iter().flatten() {
            if !features.iter().any(|own| own == MAPPING) {
                features.push(MAPPING.into());
            }
        }
    }

    fn with_reader_features_for(&self, definition: &Definition) -> Self {
        let columns = DataType::Struct(definition.schema.fields().clone());
        let is_local_time = |inner: &DataType| matches!(inner, DataType::Timestamp(_, None));
        let needs = [
            ("timestampNtz", contains_type(&columns, &is_local_time)),
            ("deletionVectors", definition.is_set(VECTORS)),
            ("typeWidening", definition.is_set(TYPE_WIDENING)),
        ];
        let lacking: Vec<_> = needs
            .iter()
            .filter(|(feature, needed)| *needed && !self.has(feature))
            .map(|(feature, _)| *feature)
            .collect();
        if lacking.is_empty() {
            return self.clone();
        }
        let features = |listed: &Option<Vec<String>>, implied: &[(u32, &str)], version: u32| {
            let implied = implied
                .iter()
                .filter(|(since, _)| *since <= version)
                .map(|(_, feature)| feature.to_string());
            let mut features = listed.clone().unwrap_or_else(|| implied.collect());
            features.extend(lacking.iter().map(ToString::to_string));
            Some(features)
        };
        Self {
            min_reader_version: 3,
            min_writer_version: 7,
            reader_features: features(
                &self.reader_features,
                &[(2, MAPPING)],
                self.min_reader_version,
            ),
            writer_features: features(
                &self.writer_features,
                &IMPLIED_FEATURES,
                self.min_writer_version,
            ),
        }
    }

    /// Returns the protocol without the features that check or compute new rows, if it has any.
    pub fn without_rules_for_rows(&self) -> Option<Self> {
        let is_rule = |feature: &String| {
            let rules = [
                "checkConstraints",
                "generatedColumns",
                "identityColumns",
                "invariants",
            ];
            rules.contains(&feature.as_str())
        };
        let (rules, others): (Vec<_>, _) = self.features().into_iter().partition(is_rule);
        (!rules.is_empty()).then(|| Self {
            min_writer_version: 7,
            writer_features: Some(others),
            ..self.clone()
        })
    }

    /// Names a reader feature of an `older` protocol that this one lacks.
    pub fn dropped_since<'a>(&self, older: &'a Self) -> Option<&'a str> {
        let mut features = older.reader_features.iter().flatten();
        let dropped = features.find(|feature| !self.has(feature.trim_end_matches("-preview")));
        dropped.map(String::as_str)
    }

    /// Names a writer version or a writer feature that redeal does not have.
    pub fn unknown_to_writer(&self) -> Option<String> {
        if self.min_writer_version > 7 {
            return Some(format!("writer version {}", self.min_writer_version));
        }
        let mut features = self.writer_features.iter().flatten();
        let unknown = features.find(|feature| !HANDLED_FEATURES.contains(&feature.as_str()));
        unknown.map(|feature| format!("the feature {feature}"))
    }
}
