//! The metadata of columns, from which the JDBC driver takes what an Arrow type does not tell it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use redeal_formats::Type;

const TYPE_NAME: &str = "ARROW:FLIGHT:SQL:TYPE_NAME";
const PRECISION: &str = "ARROW:FLIGHT:SQL:PRECISION";
const SCALE: &str = "ARROW:FLIGHT:SQL:SCALE";
const REMARKS: &str = "ARROW:FLIGHT:SQL:REMARKS";

/// Returns the schema of a result with these columns. Every column is nullable.
pub(super) fn result_schema(columns: &Fields) -> Schema {
    let column = |field: &Field| {
        Field::new(field.name(), field.data_type().clone(), true).with_metadata(digits_of(field))
    };
    Schema::new(Fields::from_iter(columns.iter().map(|own| column(own))))
}

/// Returns the schema under which a table with these columns is listed.
pub(super) fn table_schema(columns: &Fields) -> Schema {
    let column = |field: &Field| {
        let type_name = match Type::from_arrow(field.data_type()) {
            Type::Decimal(..) => "DECIMAL".to_owned(),
            other => other.to_string(),
        };
        let mut metadata = digits_of(field);
        metadata.insert(TYPE_NAME.into(), type_name);
        if let Some(comment) = field.metadata().get("comment") {
            metadata.insert(REMARKS.into(), comment.clone());
        }
        field.clone().with_metadata(metadata)
    };
    Schema::new(Fields::from_iter(columns.iter().map(|own| column(own))))
}

fn digits_of(field: &Field) -> HashMap<String, String> {
    match field.data_type() {
        DataType::Decimal128(precision, scale) => HashMap::from([
            (PRECISION.into(), precision.to_string()),
            (SCALE.into(), scale.to_string()),
        ]),
        _ => HashMap::new(),
    }
}
