//! The types in a file's footer.

use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{StringPair, Type};
use redeal_common::{Result, unsupported};

use crate::columns::sql_name;

/// Lists the struct of all columns and every type within it, each before those that it holds.
pub(super) fn of_columns(fields: &Fields) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    add(&DataType::Struct(fields.clone()), &mut types)?;
    Ok(types)
}

fn add(data_type: &DataType, types: &mut Vec<Type>) -> Result<()> {
    let at = types.len();
    types.push(without_children(data_type)?);
    for child in children(data_type) {
        let id = types.len() as u32;
        types[at].subtypes.push(id);
        add(child.data_type(), types)?;
    }
    Ok(())
}

/// A map's children are its keys and its values.
fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => &[],
    }
}

fn without_children(data_type: &DataType) -> Result<Type> {
    let mut own = Type::default();
    let kind = match data_type {
        DataType::Boolean => Kind::Boolean,
        DataType::Int8 => Kind::Byte,
        DataType::Int16 => Kind::Short,
        DataType::Int32 => Kind::Int,
        DataType::Int64 => Kind::Long,
        DataType::Float32 => Kind::Float,
        DataType::Float64 => Kind::Double,
        DataType::Utf8 => Kind::String,
        DataType::Binary => Kind::Binary,
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => Kind::Timestamp,
        // This is Spark's form: a count of microseconds, with a mark.
        DataType::Timestamp(TimeUnit::Microsecond, None) => {
            own.attributes.push(StringPair {
                key: Some("spark.sql.catalyst.type".into()),
                value: Some("timestamp_ntz".into()),
            });
            Kind::Long
        }
        DataType::Decimal128(digits, scale @ 0..) => {
            own.precision = Some((*digits).into());
            own.scale = Some(scale.unsigned_abs().into());
            Kind::Decimal
        }
        DataType::List(_) => Kind::List,
        DataType::Map(..) => Kind::Map,
        DataType::Struct(fields) => {
            own.field_names = fields.iter().map(|field| field.name().clone()).collect();
            Kind::Struct
        }
        other => {
            return Err(unsupported(format!(
                "writing the type {} as ORC",
                sql_name(other)
            )));
        }
    };
    own.set_kind(kind);
    Ok(own)
}
