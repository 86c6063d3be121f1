//! Views in a Hive Metastore.
//!
//! Hive keeps a view's query with every name in full. Spark keeps the query as it was written, and
//! notes in the parameters `view.*` what the session knew that created it.

use std::collections::BTreeMap;

use redeal_common::{Error, Result, unsupported};

use super::view::{View, ViewColumn};
use crate::hive::{DeclaredColumn, Handle, MetastoreEntry};

const NAMESPACE: &str = "view.catalogAndNamespace";
const OUTPUT: &str = "view.query.out";
const SETTING: &str = "view.sqlConfig.";
const TIME_ZONE: &str = "view.sqlConfig.spark.sql.session.timeZone";
const SCHEMA_MODE: &str = "view.schemaMode";
const SPARK_CATALOG: &str = "spark_catalog";
/// The starts of the keys of the parameters that are no `TBLPROPERTIES`.
const INTERNAL_KEYS: [&str; 4] = [
    "view.",
    "spark.sql.",
    "transient_lastDdlTime",
    "redeal.creator",
];

/// Spark's settings that change what a query gives, each with the values that redeal behaves as. A
/// key that ends in a dot stands for all that start with it, unless an earlier line names them.
const DECIDING_SETTINGS: [(&str, &[&str]); 25] = [
    ("spark.sql.ansi.enabled", &["true"]),
    ("spark.sql.ansi.doublequotedidentifiers", &["false"]),
    ("spark.sql.ansi.relationprecedence", &["false"]),
    ("spark.sql.binaryoutputstyle", &[]),
    ("spark.sql.casesensitive", &["false"]),
    ("spark.sql.decimaloperations.allowprecisionloss", &["true"]),
    ("spark.sql.files.ignorecorruptfiles", &["false"]),
    ("spark.sql.files.ignoremissingfiles", &["false"]),
    ("spark.sql.function.", &["false"]),
    ("spark.sql.groupbyaliases", &["true"]),
    ("spark.sql.groupbyordinal", &["true"]),
    (
        "spark.sql.legacy.createhivetablebydefault",
        &["true", "false"],
    ),
    (
        "spark.sql.legacy.allownonemptylocationinctas",
        &["true", "false"],
    ),
    (
        "spark.sql.legacy.parquet.datetimerebasemodeinwrite",
        &["legacy", "corrected", "exception"],
    ),
    (
        "spark.sql.legacy.parquet.int96rebasemodeinwrite",
        &["legacy", "corrected", "exception"],
    ),
    ("spark.sql.legacy.", &["false", "corrected", "exception"]),
    ("spark.sql.mapkeydeduppolicy", &["exception"]),
    ("spark.sql.orderbyordinal", &["true"]),
    ("spark.sql.parquet.binaryasstring", &["false"]),
    (
        "spark.sql.parquet.datetimerebasemodeinread",
        &["corrected", "exception"],
    ),
    (
        "spark.sql.parquet.int96rebasemodeinread",
        &["corrected", "exception"],
    ),
    ("spark.sql.parquet.int96timestampconversion", &["false"]),
    ("spark.sql.parser.escapedstringliterals", &["false"]),
    ("spark.sql.parser.quotedregexcolumnnames", &["false"]),
    ("spark.sql.timestamptype", &["timestamp_ltz"]),
];

type Parameters = BTreeMap<String, String>;

/// Reads the view in an entry. One that redeal cannot use can still be replaced or dropped.
pub(super) fn read_view(handle: &Handle, entry: &MetastoreEntry) -> View {
    read_usable_view(handle, entry).unwrap_or_else(|error| View {
        text: entry.view_text(),
        obstacle: Some(error.message),
        ..View::default()
    })
}

fn read_usable_view(handle: &Handle, entry: &MetastoreEntry) -> Result<View> {
    let parameters = entry.parameters();
    check_is_readable(&parameters)?;
    let sources = numbered(&parameters, &format!("{OUTPUT}.col"));
    let mut columns = Vec::new();
    for (at, declared) in entry.view_columns()?.into_iter().enumerate() {
        columns.push(ViewColumn {
            name: declared.name,
            source: sources.get(at).map(|&name| name.to_owned()),
            data_type: declared.data_type,
            comment: declared.comment,
        });
    }
    let database = match numbered(&parameters, &format!("{NAMESPACE}.part"))[..] {
        // Spark 2 knew no catalogs.
        [] | [SPARK_CATALOG] => parameters
            .get("view.default.database")
            .unwrap_or(&handle.database),
        [SPARK_CATALOG, database] => database,
        [catalog, ..] => {
            return Err(unsupported(format!(
                "a query whose names are those of the catalog {catalog}"
            )));
        }
    };
    let mut properties = parameters.clone();
    properties.retain(|key, _| !is_internal(key));
    Ok(View {
        text: entry.view_text(),
        database: format!("{}.{}", handle.metastore.name, database.to_lowercase()),
        columns,
        timezone: parameters.get(TIME_ZONE).cloned(),
        comment: properties.remove("comment"),
        properties,
        obstacle: None,
    })
}

fn is_internal(key: &str) -> bool {
    INTERNAL_KEYS.iter().any(|start| key.starts_with(start))
}

/// Returns the values of the parameters `<prefix>.0`, `<prefix>.1` and so on.
fn numbered<'a>(parameters: &'a Parameters, prefix: &str) -> Vec<&'a str> {
    let values = (0..).map_while(|at| parameters.get(&format!("{prefix}.{at}")));
    values.map(String::as_str).collect()
}

/// Refuses a view that its own engine reads otherwise than redeal would.
fn check_is_readable(parameters: &Parameters) -> Result<()> {
    if parameters.contains_key("presto_view") {
        return Err(unsupported("a view of Trino or Presto"));
    }
    if let Some(mode) = parameters
        .get(SCHEMA_MODE)
        .filter(|mode| mode.contains("EVOLUTION"))
    {
        return Err(unsupported(format!("a view WITH SCHEMA {mode}")));
    }
    for (key, value) in parameters {
        let Some(setting) = key.strip_prefix(SETTING) else {
            continue;
        };
        let lower = setting.to_lowercase();
        let names_it =
            |known: &str| lower == known || (known.ends_with('.') && lower.starts_with(known));
        if let Some((_, usual)) = DECIDING_SETTINGS.iter().find(|(known, _)| names_it(known))
            && !usual.contains(&value.to_lowercase().as_str())
        {
            return Err(unsupported(format!(
                "a view that was created under {setting}={value}"
            )));
        }
    }
    Ok(())
}

/// Returns the entry of a view as Spark would write it, in place of the `old` one if there is one.
pub(super) fn entry_of_view(
    handle: &Handle,
    old: Option<&MetastoreEntry>,
    view: &View,
) -> Result<MetastoreEntry> {
    if let Some(key) = view.properties.keys().find(|key| is_internal(key)) {
        return Err(unsupported(format!(
            "the property '{key}' of a view in a metastore"
        )));
    }
    let mut parameters = old.map(MetastoreEntry::parameters).unwrap_or_default();
    parameters.retain(|key, _| is_internal(key) && !key.starts_with("view."));
    parameters.extend(view.properties.clone());
    let mut put = |key: &str, value: &str| parameters.insert(key.into(), value.into());

    let database = (view.database).strip_prefix(&format!("{}.", handle.metastore.name));
    put(&format!("{NAMESPACE}.numParts"), "2");
    put(&format!("{NAMESPACE}.part.0"), SPARK_CATALOG);
    put(
        &format!("{NAMESPACE}.part.1"),
        database.unwrap_or(&handle.database),
    );
    put(
        &format!("{OUTPUT}.numCols"),
        &view.columns.len().to_string(),
    );
    let mut columns = Vec::new();
    for (at, column) in view.columns.iter().enumerate() {
        let source = column.source.as_ref().unwrap_or(&column.name);
        // Spark finds each column by the name that it would itself give to the expression.
        if source.contains('(') {
            return Err(Error::invalid(format!(
                "a view in a metastore needs an alias for {source}"
            )));
        }
        put(&format!("{OUTPUT}.col.{at}"), source);
        columns.push(DeclaredColumn {
            name: column.name.clone(),
            data_type: column.data_type.clone(),
            comment: column.comment.clone(),
        });
    }
    put(SCHEMA_MODE, "COMPENSATION");
    put(&format!("{SETTING}spark.sql.ansi.enabled"), "true");
    if let Some(zone) = &view.timezone {
        put(TIME_ZONE, zone);
    }
    if let Some(comment) = &view.comment {
        put("comment", comment);
    }
    let entry = match old {
        Some(old) => old.clone(),
        None => MetastoreEntry::new_view(handle)?,
    };
    entry.with_query(&view.text, &columns, parameters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_captured_setting_that_changes_results_is_refused() {
        for (setting, value, is_refused) in [
            ("spark.sql.ansi.enabled", "true", false),
            ("spark.sql.ansi.enabled", "false", true),
            ("spark.sql.sources.partitionOverwriteMode", "dynamic", false),
            ("spark.sql.legacy.createHiveTableByDefault", "true", false),
            ("spark.sql.legacy.timeParserPolicy", "CORRECTED", false),
            ("spark.sql.legacy.timeParserPolicy", "LEGACY", true),
            ("spark.sql.mapKeyDedupPolicy", "LAST_WIN", true),
        ] {
            let parameters = Parameters::from([(format!("{SETTING}{setting}"), value.into())]);
            let refusal = check_is_readable(&parameters).err();
            let names_it = refusal.is_some_and(|error| error.message.contains(setting));
            assert_eq!(names_it, is_refused, "{setting}={value}");
        }
    }
}
