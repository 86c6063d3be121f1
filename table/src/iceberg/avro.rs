//! Writes the Avro files of a table's metadata.
//!
//! Iceberg keeps ids and logical types in attributes of the schema, so the schema is given as JSON
//! and the caller writes the values in its order.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use redeal_common::{Error, Result};
use serde_json::{Value, json};

/// Values in Avro's binary encoding.
#[derive(Default)]
pub(super) struct Encoder(Vec<u8>);

impl Encoder {
    /// Writes an `int` or a `long`.
    pub fn number(&mut self, number: i64) {
        let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    /// Writes a `fixed`, a `boolean` or a floating-point number.
    pub fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn truth(&mut self, truth: bool) {
        self.raw(&[truth.into()]);
    }

    /// Writes `bytes` or a `string`.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.number(bytes.as_ref().len() as i64);
        self.raw(bytes.as_ref());
    }

    /// Writes a field that [`optional`] has declared.
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.number(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// Writes an `array` or a `map`.
    pub fn items<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        if !items.is_empty() {
            self.number(items.len() as i64);
        }
        for item in items {
            write(self, item);
        }
        self.number(0);
    }
}

/// Declares a field of a record.
pub(super) fn required(id: i64, name: &str, data_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": data_type.into(), "field-id": id})
}

/// Declares a field that may be NULL.
pub(super) fn optional(id: i64, name: &str, data_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", data_type.into()], "default": null, "field-id": id})
}

pub(super) fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn list(element_id: i64, element: impl Into<Value>) -> Value {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

/// Declares a map by the ids of columns. The id of its values follows that of its keys.
pub(super) fn map_by_ids(key_id: i64, value_type: &str) -> Value {
    let value_id = key_id + 1;
    let pair = vec![
        required(key_id, "key", "int"),
        required(value_id, "value", value_type),
    ];
    let items = record(&format!("k{key_id}_v{value_id}"), pair);
    json!({"type": "array", "logicalType": "map", "items": items})
}

/// Returns a name that Avro allows, in the spelling of Iceberg's own library.
pub(super) fn allowed_name(name: &str) -> String {
    let mut allowed = String::new();
    for (at, character) in name.chars().enumerate() {
        if character.is_ascii_digit() && at == 0 {
            allowed += &format!("_{character}");
        } else if character.is_ascii_alphanumeric() || character == '_' {
            allowed.push(character);
        } else {
            allowed += &format!("_x{:X}", u32::from(character));
        }
    }
    allowed
}

/// Returns a whole file, which has one block.
pub(super) fn file_of<T>(
    schema: &Value,
    mut header: Vec<(&str, String)>,
    records: &[T],
    write: impl Fn(&mut Encoder, &T),
) -> Result<Vec<u8>> {
    header.push(("avro.schema", schema.to_string()));
    header.push(("avro.codec", "deflate".into()));
    let marker = uuid::Uuid::new_v4().into_bytes();
    let mut file = Encoder::default();
    file.raw(b"Obj\x01");
    file.items(&header, |file, (key, value)| {
        file.bytes(key);
        file.bytes(value);
    });
    file.raw(&marker);
    if records.is_empty() {
        return Ok(file.0);
    }
    let mut block = Encoder::default();
    for record in records {
        write(&mut block, record);
    }
    let mut deflater = DeflateEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(&block.0).map_err(Error::internal)?;
    file.number(records.len() as i64);
    file.bytes(deflater.finish().map_err(Error::internal)?);
    file.raw(&marker);
    Ok(file.0)
}
