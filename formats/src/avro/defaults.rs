//! Encodes the default of a field, so that it can be read as if the file held it.

use serde_json::Value;

use super::binary::write_long;
use super::schema::{Flat, Kind, Schema, TypeId};

/// Returns the encoding of a default, or `None` if it does not fit its type. The type must not
/// hold itself.
pub(super) fn encode(schema: &Schema, id: TypeId, value: &Value) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    match &schema[id].kind {
        Kind::Flat(flat) => write_flat(*flat, value, &mut bytes)?,
        Kind::Enum { symbols, .. } => {
            let position = symbols.iter().position(|symbol| value == symbol)?;
            write_long(position as i64, &mut bytes);
        }
        Kind::Record(fields) => {
            let given = value.as_object()?;
            for field in fields {
                let value = given.get(&field.name).or(field.default.as_ref())?;
                bytes.extend(encode(schema, field.data_type, value)?);
            }
        }
        Kind::Array(items) => {
            for item in value.as_array()? {
                write_long(1, &mut bytes);
                bytes.extend(encode(schema, *items, item)?);
            }
            write_long(0, &mut bytes);
        }
        Kind::Map(values) => {
            for (key, value) in value.as_object()? {
                write_long(1, &mut bytes);
                write_bytes(key.as_bytes(), &mut bytes);
                bytes.extend(encode(schema, *values, value)?);
            }
            write_long(0, &mut bytes);
        }
        Kind::Union(branches) => {
            for (position, branch) in branches.iter().enumerate() {
                if let Some(encoded) = encode(schema, *branch, value) {
                    write_long(position as i64, &mut bytes);
                    bytes.extend(encoded);
                    return Some(bytes);
                }
            }
            return None;
        }
    }
    Some(bytes)
}

fn write_flat(flat: Flat, value: &Value, bytes: &mut Vec<u8>) -> Option<()> {
    // JSON has a character for each byte.
    let binary = || -> Option<Vec<u8>> {
        let characters = value.as_str()?.chars();
        characters.map(|own| u8::try_from(own).ok()).collect()
    };
    match flat {
        Flat::Null => value.as_null()?,
        Flat::Boolean => bytes.push(value.as_bool()?.into()),
        Flat::Int => write_long(i32::try_from(value.as_i64()?).ok()?.into(), bytes),
        Flat::Long => write_long(value.as_i64()?, bytes),
        Flat::Float => bytes.extend((value.as_f64()? as f32).to_le_bytes()),
        Flat::Double => bytes.extend(value.as_f64()?.to_le_bytes()),
        Flat::Bytes => write_bytes(&binary()?, bytes),
        Flat::String => write_bytes(value.as_str()?.as_bytes(), bytes),
        Flat::Fixed(size) => bytes.extend(binary().filter(|own| own.len() == size)?),
    }
    Some(())
}

fn write_bytes(value: &[u8], bytes: &mut Vec<u8>) {
    write_long(value.len() as i64, bytes);
    bytes.extend(value);
}
