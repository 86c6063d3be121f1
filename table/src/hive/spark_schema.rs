//! The schema that Spark keeps among a table's properties. It can say more than the metastore's own
//! columns do, and Spark believes it.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::{DECLARED_TEXT_TYPE, TypeStyle, position_of};
use serde_json::{Value, json};

use super::wire::Pairs;
use crate::delta::schema::{from_json, to_json};

const KEY: &str = "spark.sql.sources.schema";
/// The most characters that some metastores keep of a parameter's value.
const PART_LENGTH: usize = 4000;

/// The columns in Spark's schema of a table, with the partition columns among them.
pub(super) struct SparkSchema(Vec<Value>);

impl SparkSchema {
    /// Reads the schema, which may be cut into parts. Returns `None` if the table has none.
    pub fn of(parameters: &Pairs) -> Result<Option<Self>> {
        let parts = (0..).map_while(|part| parameters.get(&format!("{KEY}.part.{part}")));
        let text = match parameters.get(KEY) {
            Some(whole) => whole.clone(),
            None => parts.map(String::as_str).collect(),
        };
        if text.is_empty() {
            return Ok(None);
        }
        let damaged = |error| Error::data(format!("the property '{KEY}' is damaged: {error}"));
        let mut schema: Value = serde_json::from_str(&text).map_err(damaged)?;
        let fields = schema.get_mut("fields").map(Value::take);
        let fields = serde_json::from_value(fields.unwrap_or(Value::Null)).map_err(damaged)?;
        Ok(Some(Self(fields)))
    }

    /// Returns the schema that has these columns.
    pub fn new(columns: &Fields) -> Result<Self> {
        let mut schema = to_json(columns, None)?;
        let fields = serde_json::from_value(schema["fields"].take());
        Ok(Self(fields.map_err(Error::internal)?))
    }

    /// Puts the schema among a table's parameters, in place of any other. Every version of Spark
    /// reads a schema in parts.
    pub fn store_in(&self, parameters: &mut Pairs) {
        let part_prefix = format!("{KEY}.part.");
        parameters.retain(|key, _| key != KEY && !key.starts_with(&part_prefix));
        let text = json!({"type": "struct", "fields": self.0}).to_string();
        let characters = Vec::from_iter(text.chars());
        let parts = characters.chunks(PART_LENGTH);
        parameters.insert(format!("{KEY}.numParts"), parts.len().to_string());
        for (at, part) in parts.enumerate() {
            parameters.insert(format!("{part_prefix}{at}"), String::from_iter(part));
        }
    }

    /// Adds columns before the last `keys` columns, which are the partition columns.
    pub fn add(&mut self, added: &Fields, keys: usize) -> Result<()> {
        let at = self.0.len().saturating_sub(keys);
        self.0.splice(at..at, Self::new(added)?.0);
        Ok(())
    }

    /// Gives the column of this name a comment.
    pub fn set_comment(&mut self, name: &str, comment: &str) {
        for column in &mut self.0 {
            if name_of(column).eq_ignore_ascii_case(name) && column["metadata"].is_object() {
                column["metadata"]["comment"] = comment.into();
            }
        }
    }

    /// Returns each column on its own, as Spark spells it.
    pub fn columns(&self) -> &[Value] {
        &self.0
    }

    /// Returns the columns that are not among the partition columns `keys`.
    pub fn columns_besides(&self, keys: &[FieldRef]) -> Result<Vec<FieldRef>> {
        let style = TypeStyle {
            stored: true,
            zone: "UTC",
        };
        let keys = Fields::from(keys.to_vec());
        let mut columns = Vec::new();
        for column in &self.0 {
            let name = name_of(column);
            if position_of(&keys, name).is_some() {
                continue;
            }
            let schema = json!({"type": "struct", "fields": [column]});
            for field in &from_json(schema).map_err(|error| error.at(name))? {
                let mut metadata = field.metadata().clone();
                metadata.retain(|key, _| key == "comment" || key == DECLARED_TEXT_TYPE);
                let field = style.field(field).with_nullable(true);
                columns.push(Arc::new(field.with_metadata(metadata)));
            }
        }
        Ok(columns)
    }

    /// Refuses a schema with which Spark reads other values than the metastore's columns give.
    /// `deciding` has the names of those columns, if Spark prefers its own schema to them.
    pub fn check(&self, deciding: Option<Vec<String>>) -> Result<()> {
        let refusal = |what: String| {
            Error::invalid(format!(
                "the property '{KEY}' gives {what}, which is not supported"
            ))
        };
        if let Some(names) = deciding {
            let sorted = |names: Vec<&str>| {
                let mut names = Vec::from_iter(names.into_iter().map(str::to_lowercase));
                names.sort();
                names
            };
            let own = sorted(self.0.iter().map(name_of).collect());
            if own != sorted(names.iter().map(String::as_str).collect()) {
                return Err(refusal("other columns than the metastore has".into()));
            }
        }
        let is_collated = |field: &Value| field["metadata"].get("__COLLATIONS").is_some();
        let is_local_time = |part: &Value| {
            let types = ["type", "elementType", "keyType", "valueType"];
            types.iter().any(|key| part[key] == "timestamp_ntz")
        };
        for column in &self.0 {
            let name = name_of(column);
            if has_part(column, &is_collated) {
                return Err(refusal(format!("`{name}` a collation")));
            }
            if has_part(column, &is_local_time) {
                return Err(refusal(format!("`{name}` the type TIMESTAMP_NTZ")));
            }
        }
        Ok(())
    }

    /// Returns the columns for which Spark reads a default value from a file that lacks them.
    pub fn read_defaults(&self) -> Vec<String> {
        self.with_default("EXISTS_DEFAULT")
    }

    /// Says whether Spark writes a default value to some column that an `INSERT` leaves out.
    pub fn has_write_default(&self) -> bool {
        !self.with_default("CURRENT_DEFAULT").is_empty()
    }

    fn with_default(&self, key: &str) -> Vec<String> {
        let has_default = |column: &&Value| {
            let default = column["metadata"][key].as_str().map(str::to_uppercase);
            default.is_some_and(|sql| sql != "NULL" && !sql.starts_with("CAST(NULL AS"))
        };
        let columns = self.0.iter().filter(has_default);
        columns.map(|column| name_of(column).to_owned()).collect()
    }
}

fn name_of(column: &Value) -> &str {
    column["name"].as_str().unwrap_or_default()
}

/// Says whether a value, or any value inside it, passes the test.
fn has_part(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    test(value)
        || match value {
            Value::Array(items) => items.iter().any(|item| has_part(item, test)),
            Value::Object(members) => members.values().any(|member| has_part(member, test)),
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A schema of one column, in two parts.
    fn schema(column: Value) -> SparkSchema {
        let text = json!({"type": "struct", "fields": [column]}).to_string();
        let (first, second) = text.split_at(20);
        let parameters = Pairs::from([
            (format!("{KEY}.part.0"), first.into()),
            (format!("{KEY}.part.1"), second.into()),
        ]);
        SparkSchema::of(&parameters).unwrap().unwrap()
    }

    #[test]
    fn what_the_metastores_columns_cannot_say_is_refused() {
        let plain = schema(json!({"name": "Id", "type": "integer", "metadata": {}}));
        assert_eq!(plain.check(Some(vec!["id".into()])), Ok(()));
        let times = json!({"type": "array", "elementType": "timestamp_ntz"});
        let collation = json!({"__COLLATIONS": {"id": "spark.UTF8_LCASE"}});
        for (column, cause) in [
            (json!({"name": "other", "type": "integer"}), "other columns"),
            (json!({"name": "id", "type": times}), "TIMESTAMP_NTZ"),
            (
                json!({"name": "id", "type": "string", "metadata": collation}),
                "`id` a collation",
            ),
        ] {
            let error = schema(column).check(Some(vec!["id".into()])).unwrap_err();
            assert!(error.message.contains(cause), "{error}");
        }
        assert!(SparkSchema::of(&Pairs::from([(KEY.into(), "[1]".into())])).is_err());
    }
}
