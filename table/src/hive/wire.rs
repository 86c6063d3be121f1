//! Thrift values of any shape. An entry thus goes back with the fields that only a later metastore
//! knows.

use std::collections::BTreeMap;

use thrift::protocol::{
    TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier, TOutputProtocol,
    TSetIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

const MAX_DEPTH: usize = 32;

pub(crate) type Pairs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Record(Record),
    List(TType, Vec<Value>),
    Set(TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

/// A Thrift struct, by the ids of its fields. A field that is absent or of another type reads as
/// empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record(pub BTreeMap<i16, Value>);

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Self::Record(record)
    }
}

impl From<&Pairs> for Value {
    fn from(pairs: &Pairs) -> Self {
        let pairs = pairs
            .iter()
            .map(|(key, value)| (key.as_str().into(), value.as_str().into()));
        Self::Map(TType::String, TType::String, pairs.collect())
    }
}

impl Value {
    pub fn texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::List(
            TType::String,
            texts.into_iter().map(|text| text.as_ref().into()).collect(),
        )
    }

    pub fn records(records: impl IntoIterator<Item = Record>) -> Self {
        Self::List(
            TType::Struct,
            records.into_iter().map(Self::Record).collect(),
        )
    }

    fn text(&self) -> String {
        if let Self::Bytes(bytes) = self {
            String::from_utf8_lossy(bytes).into_owned()
        } else {
            String::new()
        }
    }

    fn long(&self) -> Option<i64> {
        if let Self::I64(number) = self {
            Some(*number)
        } else {
            None
        }
    }

    fn record(&self) -> Record {
        if let Self::Record(record) = self {
            record.clone()
        } else {
            Record::default()
        }
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Record(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Set(..) => TType::Set,
            Self::Map(..) => TType::Map,
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let items = |input: &mut dyn TInputProtocol, kind, count| {
            (0..count)
                .map(|_| Self::read(input, kind, depth + 1))
                .collect::<thrift::Result<Vec<_>>>()
        };
        if depth > MAX_DEPTH {
            return Err(new_protocol_error(
                ProtocolErrorKind::DepthLimit,
                "nested too deeply",
            ));
        }
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I8(input.read_i8()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => Self::Record(Record::read(input, depth + 1)?),
            TType::List => {
                let TListIdentifier { element_type, size } = input.read_list_begin()?;
                Self::List(element_type, items(input, element_type, size)?)
            }
            TType::Set => {
                let TSetIdentifier { element_type, size } = input.read_set_begin()?;
                Self::Set(element_type, items(input, element_type, size)?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let key = map.key_type.unwrap_or(TType::Stop);
                let value = map.value_type.unwrap_or(TType::Stop);
                let pair = |_| {
                    Ok((
                        Self::read(input, key, depth + 1)?,
                        Self::read(input, value, depth + 1)?,
                    ))
                };
                Self::Map(
                    key,
                    value,
                    (0..map.size).map(pair).collect::<thrift::Result<_>>()?,
                )
            }
            other => {
                return Err(new_protocol_error(
                    ProtocolErrorKind::InvalidData,
                    format!("a value of type {other}"),
                ));
            }
        })
    }

    /// In the binary protocol nothing marks the end of a field or a container, nor the start of a
    /// struct.
    fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => output.write_bool(*value),
            Self::I8(value) => output.write_i8(*value),
            Self::I16(value) => output.write_i16(*value),
            Self::I32(value) => output.write_i32(*value),
            Self::I64(value) => output.write_i64(*value),
            Self::Double(value) => output.write_double(*value),
            Self::Bytes(value) => output.write_bytes(value),
            Self::Record(record) => record.write(output),
            Self::List(kind, items) => {
                output.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Set(kind, items) => {
                output.write_set_begin(&TSetIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(output))
            }
            Self::Map(key, value, pairs) => {
                output.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                for (key, value) in pairs {
                    key.write(output)?;
                    value.write(output)?;
                }
                Ok(())
            }
        }
    }
}

impl Record {
    #[must_use]
    pub fn with(mut self, id: i16, value: impl Into<Value>) -> Self {
        self.0.insert(id, value.into());
        self
    }

    pub fn text(&self, id: i16) -> String {
        self.0.get(&id).map(Value::text).unwrap_or_default()
    }

    pub fn number(&self, id: i16) -> i32 {
        if let Some(Value::I32(number)) = self.0.get(&id) {
            *number
        } else {
            0
        }
    }

    pub fn long(&self, id: i16) -> Option<i64> {
        self.0.get(&id).and_then(Value::long)
    }

    pub fn longs(&self, id: i16) -> Vec<i64> {
        self.items(id).iter().filter_map(Value::long).collect()
    }

    pub fn bytes(&self, id: i16) -> &[u8] {
        if let Some(Value::Bytes(bytes)) = self.0.get(&id) {
            bytes
        } else {
            &[]
        }
    }

    pub fn record(&self, id: i16) -> Self {
        self.0.get(&id).map(Value::record).unwrap_or_default()
    }

    fn items(&self, id: i16) -> &[Value] {
        if let Some(Value::List(_, items) | Value::Set(_, items)) = self.0.get(&id) {
            items
        } else {
            &[]
        }
    }

    pub fn texts(&self, id: i16) -> Vec<String> {
        self.items(id).iter().map(Value::text).collect()
    }

    pub fn records(&self, id: i16) -> Vec<Self> {
        self.items(id).iter().map(Value::record).collect()
    }

    pub fn pairs(&self, id: i16) -> Pairs {
        let Some(Value::Map(_, _, pairs)) = self.0.get(&id) else {
            return Pairs::new();
        };
        pairs
            .iter()
            .map(|(key, value)| (key.text(), value.text()))
            .collect()
    }

    /// Makes in this record the changes that lead from `old` to `new`, and keeps all else. Returns
    /// `None` if one of the changed values is neither the old nor the new one here.
    pub fn merged(mut self, old: &Self, new: &Self) -> Option<Self> {
        for (id, value) in &new.0 {
            if old.0.get(id) == Some(value) {
                continue;
            }
            let merged = match value {
                Value::Record(inner) => self.record(*id).merged(&old.record(*id), inner)?.into(),
                Value::Map(..) => {
                    let pairs = merged_pairs(self.pairs(*id), &old.pairs(*id), &new.pairs(*id))?;
                    if pairs == self.pairs(*id) {
                        continue;
                    }
                    Value::from(&pairs)
                }
                _ if [old.0.get(id), Some(value)].contains(&self.0.get(id)) => value.clone(),
                _ => return None,
            };
            self.0.insert(*id, merged);
        }
        Some(self)
    }

    pub fn read(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Self> {
        let mut record = Self::default();
        loop {
            let field = input.read_field_begin()?;
            if field.field_type == TType::Stop {
                return Ok(record);
            }
            let value = Value::read(input, field.field_type, depth)?;
            record.0.insert(field.id.unwrap_or_default(), value);
        }
    }

    pub fn write(&self, output: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        for (id, value) in &self.0 {
            output.write_field_begin(&TFieldIdentifier {
                name: None,
                field_type: value.kind(),
                id: Some(*id),
            })?;
            value.write(output)?;
        }
        output.write_field_stop()
    }
}

/// Does for a map of texts what [`Record::merged`] does for a record.
fn merged_pairs(mut own: Pairs, old: &Pairs, new: &Pairs) -> Option<Pairs> {
    for key in old.keys().chain(new.keys()) {
        if old.get(key) == new.get(key) {
            continue;
        }
        if ![old.get(key), new.get(key)].contains(&own.get(key)) {
            return None;
        }
        match new.get(key) {
            Some(value) => own.insert(key.clone(), value.clone()),
            None => own.remove(key),
        };
    }
    Some(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(location: &str, pairs: &[(&str, &str)]) -> Record {
        let pairs: Pairs = pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        let storage = Record::default().with(2, location);
        Record::default().with(7, storage).with(9, &pairs)
    }

    #[test]
    fn a_merge_keeps_what_others_changed_and_refuses_what_both_changed() {
        let old = entry("here", &[("a", "1"), ("b", "1")]);
        let new = entry("here", &[("a", "2")]);
        let moved = entry("there", &[("a", "1"), ("b", "1"), ("c", "1")]);
        let both = entry("there", &[("a", "2"), ("c", "1")]);
        assert_eq!(moved.merged(&old, &new), Some(both.clone()));
        assert_eq!(both.clone().merged(&old, &new), Some(both));
        assert_eq!(entry("here", &[("a", "3")]).merged(&old, &new), None);
        let elsewhere = entry("elsewhere", &[("a", "1"), ("b", "1")]);
        assert_eq!(entry("there", &[]).merged(&old, &elsewhere), None);
    }
}
