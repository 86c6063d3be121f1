//! What a table asks of its readers and writers that redeal does not do.
//!
//! delta_kernel refuses the reader features that it does not know. Everything else that a table's
//! protocol, properties and column metadata can ask for is either done, or found here.

use arrow::datatypes::DataType;
use redeal_common::Result;
use redeal_formats::columns::{DECLARED_TEXT_TYPE, widens};
use serde_json::{Value, json};

use super::properties::COLUMN_MAPPING;
use super::protocol::Protocol;
use super::row_rules::GENERATION;
use super::schema;
use crate::interface::Definition;

/// What a statement does with a table. Each activity includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    Read,
    Commit,
    /// The statement writes data files, but only with values that the table has already.
    RewriteFiles,
    AddValues,
}

/// The start of the keys in the metadata of an identity column.
const IDENTITY: &str = "delta.identity.";
/// The key of column metadata under which Spark notes collations.
const COLLATIONS: &str = "__COLLATIONS";

/// The things in one version of a table that redeal does not uphold.
#[derive(Default)]
pub(super) struct Obstacles {
    /// Each thing's name, with the first activity that it rules out.
    found: Vec<(Activity, String)>,
    /// How the rows that redeal reads differ from those of an engine that knows more.
    pub caveats: Vec<String>,
}

impl Obstacles {
    /// Looks through a table. `format` is that of its data files, and `schema` is the log's JSON.
    pub fn of(protocol: &Protocol, table: &Definition, format: &str, schema: &Value) -> Self {
        let mut obstacles = Self::default();
        if !format.eq_ignore_ascii_case("parquet") {
            obstacles.add(Activity::Read, format!("data files in the format {format}"));
        }
        if let Some(name) = protocol.unknown_to_writer() {
            obstacles.add(Activity::Commit, name);
        }
        for (key, value) in &table.properties {
            if let Some(activity) = ruled_out_by(key, value, protocol) {
                obstacles.add(activity, format!("the property {key}"));
            }
        }
        for column in schema["fields"].as_array().into_iter().flatten() {
            obstacles.look_at_field(column, None, protocol);
        }
        obstacles.look_at_stored_columns(table);
        obstacles
    }

    /// Notes a table whose files would have no column, since they hold none that is VOID.
    fn look_at_stored_columns(&mut self, table: &Definition) {
        let keys = table.partition_positions();
        let mut columns = table.schema.fields().iter().enumerate();
        if columns.all(|(at, column)| keys.contains(&at) || column.data_type().is_null()) {
            let name = "only VOID columns and partition columns".into();
            self.add(Activity::RewriteFiles, name);
        }
    }

    /// Names something that rules out an activity.
    pub fn to(&self, activity: Activity) -> Option<&str> {
        let (_, name) = self.found.iter().find(|(first, _)| *first <= activity)?;
        Some(name)
    }

    fn add(&mut self, activity: Activity, name: String) {
        self.found.push((activity, name));
    }

    fn look_at_field(&mut self, field: &Value, parent: Option<&str>, protocol: &Protocol) {
        let name = field["name"].as_str().unwrap_or("?");
        let path = parent.map_or_else(|| name.to_owned(), |parent| format!("{parent}.{name}"));
        let metadata = &field["metadata"];
        let mut keys = metadata.as_object().into_iter().flat_map(|all| all.keys());
        if keys.any(|key| key.starts_with(IDENTITY)) {
            self.add(Activity::Commit, format!("identity columns (in `{path}`)"));
        }
        if parent.is_some() && metadata.get(GENERATION).is_some() {
            let name = format!("a generated field of a struct (in `{path}`)");
            self.add(Activity::AddValues, name);
        }
        if metadata.get(COLLATIONS).is_some() {
            self.add(Activity::Commit, format!("a collation (in `{path}`)"));
            self.caveats.push(format!(
                "`{path}` has a collation, but redeal compares text byte by byte"
            ));
        }
        let is_flat_column = parent.is_none() && field["type"].is_string();
        if metadata.get(DECLARED_TEXT_TYPE).is_some() && !is_flat_column {
            let name = format!("CHAR or VARCHAR inside a nested type (in `{path}`)");
            self.add(Activity::AddValues, name);
        }
        let changes = metadata["delta.typeChanges"].as_array();
        for change in changes.into_iter().flatten() {
            let from = &change["fromType"];
            let to = &change["toType"];
            if !is_widening(from, to) {
                let name = format!("a change of type from {from} to {to} (in `{path}`)");
                self.add(Activity::Read, name);
            }
        }
        // Writers leave a whole column of this type out of their files.
        if !(is_flat_column && field["type"] == "void") {
            self.look_at_type(&field["type"], &path, protocol);
        }
    }

    fn look_at_type(&mut self, data_type: &Value, path: &str, protocol: &Protocol) {
        match data_type.as_str() {
            Some("void") => {
                let name = format!("VOID inside a nested type (in `{path}`)");
                self.add(Activity::RewriteFiles, name);
            }
            // Part of a shredded value lies in further Parquet columns.
            Some("variant") if protocol.has("variantShredding") => {
                self.add(Activity::Read, format!("a shredded VARIANT (in `{path}`)"));
            }
            Some(name) if name == "variant" || name.starts_with("interval") => {
                let name = name.to_uppercase();
                self.add(Activity::Commit, format!("the type {name} (in `{path}`)"));
                self.caveats.push(format!(
                    "`{path}` holds {name}, which redeal reads as it is encoded"
                ));
            }
            Some(_) => {}
            None => {
                for key in ["elementType", "keyType", "valueType"] {
                    if let Some(part) = data_type.get(key) {
                        self.look_at_type(part, path, protocol);
                    }
                }
                for field in data_type["fields"].as_array().into_iter().flatten() {
                    self.look_at_field(field, Some(path), protocol);
                }
            }
        }
    }
}

/// Returns the first activity that a property rules out.
fn ruled_out_by(key: &str, value: &str, protocol: &Protocol) -> Option<Activity> {
    let is = |name: &str| key.eq_ignore_ascii_case(name);
    if is(COLUMN_MAPPING) {
        return match value.to_lowercase().as_str() {
            "none" => None,
            // Without the feature, engines disagree on which names new files should have.
            "name" | "id" => (!protocol.maps_columns()).then_some(Activity::Commit),
            _ => Some(Activity::Read),
        };
    }
    // A commit coordinator may hold versions that are not in the log yet.
    if is("delta.coordinatedCommits.commitCoordinator-preview") {
        return Some(Activity::Read);
    }
    let binds_writers = if is("delta.enableChangeDataCapture") {
        !value.eq_ignore_ascii_case("false")
    } else {
        is("delta.universalFormat.enabledFormats") && !value.is_empty()
    };
    binds_writers.then_some(Activity::Commit)
}

/// Says whether files that hold the flat type `from` can be read as the type `to`.
fn is_widening(from: &Value, to: &Value) -> bool {
    let is_text = |name: &Value| {
        name.as_str()
            .is_some_and(|name| name == "string" || name.contains("char("))
    };
    (is_text(from) && is_text(to))
        || matches!((flat_type(from), flat_type(to)), (Ok(from), Ok(to)) if widens(&from, &to))
}

fn flat_type(name: &Value) -> Result<DataType> {
    let field = json!({"name": "_", "type": name, "nullable": true, "metadata": {}});
    let fields = schema::from_json(json!({"type": "struct", "fields": [field]}))?;
    Ok(fields[0].data_type().clone())
}
