use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{ArrayElemTypeDef, DataType as Sql, ExactNumberInfo, StructField, TimezoneInfo};
use redeal_common::{Error, Result};
use redeal_table::{map_of, timestamp_type};

use crate::errors::{to_datafusion, unsupported};

/// The Arrow type of a type in a cast or a column definition.
pub(crate) fn data_type(sql: &Sql, timezone: &str) -> Result<DataType> {
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) => DataType::Int32,
        Sql::BigInt(_) => DataType::Int64,
        Sql::Float(_) | Sql::Real => DataType::Float32,
        Sql::Double(_) | Sql::DoublePrecision => DataType::Float64,
        Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) => {
            let (digits, scale) = match *size {
                ExactNumberInfo::None => (10, 0),
                ExactNumberInfo::Precision(digits) => (digits, 0),
                ExactNumberInfo::PrecisionAndScale(digits, scale) => (digits, scale),
            };
            if !(1..=38).contains(&digits) || !(0..=digits as i64).contains(&scale) {
                return Err(Error::invalid(format!("{sql} needs 1 to 38 digits, and a scale from 0 to that number")));
            }
            DataType::Decimal128(digits as u8, scale as i8)
        }
        Sql::String(_) | Sql::Varchar(_) | Sql::Char(_) | Sql::Character(_) | Sql::Text => DataType::Utf8,
        Sql::Binary(None) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::TimestampNtz(_) | Sql::Timestamp(_, TimezoneInfo::WithoutTimeZone) => timestamp_type(None),
        Sql::Timestamp(..) => timestamp_type(Some(timezone)),
        Sql::Array(ArrayElemTypeDef::AngleBracket(item)) => DataType::new_list(data_type(item, timezone)?, true),
        Sql::Map(key, value) => map_of(data_type(key, timezone)?, data_type(value, timezone)?),
        Sql::Struct(fields, _) => {
            let field = |field: &StructField| {
                let name =
                    field.field_name.as_ref().ok_or_else(|| Error::invalid(format!("a field of {sql} has no name")))?;
                Ok(Field::new(&name.value, data_type(&field.field_type, timezone)?, true))
            };
            DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
        }
        other => match other.to_string().as_str() {
            "byte" => DataType::Int8,
            "short" => DataType::Int16,
            "timestamp_ltz" => timestamp_type(Some(timezone)),
            name => return Err(unsupported(format!("the type {}", name.to_uppercase()))),
        },
    })
}

#[derive(Debug)]
pub(crate) struct SparkTypes {
    pub timezone: String,
}

impl TypePlanner for SparkTypes {
    fn plan_type_field(&self, sql: &Sql) -> datafusion::common::Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", data_type(sql, &self.timezone).map_err(to_datafusion)?, true))))
    }
}
