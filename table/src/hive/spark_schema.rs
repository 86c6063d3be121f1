//! The schema that Spark keeps among a table's properties. It can say more than the metastore's own
//! columns do, and Spark believes it.

use redeal_common::{Error, Result};
use serde_json::Value;

use super::wire::Pairs;

const KEY: &str = "spark.sql.sources.schema";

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
    use serde_json::json;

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
