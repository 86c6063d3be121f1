//! The Arrow types of an Avro schema's columns, which are those that Spark gives them.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields};

use super::schema::{Flat, Kind, Meaning, RecordField, Schema, TypeId};
use crate::columns::map_of;
use crate::stored::{Hybrid, Leaf};

/// A named type may be used many times, so a short schema can describe a vast one.
pub(super) const MAX_TYPES: usize = 200_000;
const MAX_DEPTH: usize = 100;

/// Returns the columns as they are decoded, and the leaves of each. A column that no Arrow type can
/// hold has one leaf, which says why.
pub(super) fn columns_of(schema: &Schema, hybrid: &Hybrid) -> (Fields, Vec<Vec<Leaf>>) {
    let mut walk = Walk {
        schema,
        hybrid,
        enclosing: Vec::new(),
        leaves: Vec::new(),
        visited: 0,
    };
    let mut fields = Vec::new();
    let mut leaves = Vec::new();
    for column in schema.columns() {
        let data_type = walk.type_of(column.data_type).unwrap_or_else(|cause| {
            walk.leaves = vec![Leaf::Unreadable(cause)];
            DataType::Null
        });
        fields.push(Field::new(&column.name, data_type, true));
        leaves.push(std::mem::take(&mut walk.leaves));
    }
    (fields.into(), leaves)
}

struct Walk<'a> {
    schema: &'a Schema,
    hybrid: &'a Hybrid,
    /// The types that hold the current one.
    enclosing: Vec<TypeId>,
    /// The leaves of the current column.
    leaves: Vec<Leaf>,
    visited: usize,
}

/// The error completes "column `x` …".
type Typed<T> = Result<T, &'static str>;

impl Walk<'_> {
    fn type_of(&mut self, id: TypeId) -> Typed<DataType> {
        if self.enclosing.contains(&id) {
            return Err("is an Avro record that holds itself");
        }
        self.visited += 1;
        if self.visited > MAX_TYPES || self.enclosing.len() > MAX_DEPTH {
            return Err("has an Avro type that is too large or too deep");
        }
        let first_leaf = self.leaves.len();
        self.enclosing.push(id);
        let data_type = self.type_of_parts(id);
        self.enclosing.pop();
        if let Meaning::Lacking(name) = &self.schema[id].meaning {
            self.leaves[first_leaf..].fill(Leaf::Lacking(name.clone()));
        }
        data_type
    }

    fn type_of_parts(&mut self, id: TypeId) -> Typed<DataType> {
        let schema = self.schema;
        Ok(match &schema[id].kind {
            Kind::Flat(flat) => self.flat_type(*flat, &schema[id].meaning)?,
            Kind::Enum { .. } => self.flat_type(Flat::String, &Meaning::Plain)?,
            Kind::Record(fields) => {
                let field = |own: &RecordField| self.field(&own.name, own.data_type);
                DataType::Struct(fields.iter().map(field).collect::<Typed<_>>()?)
            }
            Kind::Array(items) => DataType::new_list(self.type_of(*items)?, true),
            Kind::Map(values) => {
                let key = self.flat_type(Flat::String, &Meaning::Plain)?;
                map_of(key, self.type_of(*values)?)
            }
            Kind::Union(branches) => self.union_type(&schema.members(branches))?,
        })
    }

    fn field(&mut self, name: &str, id: TypeId) -> Typed<Field> {
        Ok(Field::new(name, self.type_of(id)?, true))
    }

    fn union_type(&mut self, members: &[TypeId]) -> Typed<DataType> {
        if members.is_empty() {
            return self.flat_type(Flat::Null, &Meaning::Plain);
        }
        if let Some(widest) = self.schema.widest(members) {
            return self.type_of(widest);
        }
        let field = |(at, id): (usize, &TypeId)| self.field(&format!("member{at}"), *id);
        let fields = members.iter().enumerate().map(field);
        Ok(DataType::Struct(fields.collect::<Typed<_>>()?))
    }

    fn flat_type(&mut self, flat: Flat, meaning: &Meaning) -> Typed<DataType> {
        let data_type = match (meaning, flat) {
            (Meaning::Decimal { precision, .. }, _)
                if *precision > DECIMAL128_MAX_PRECISION.into() =>
            {
                return Err("is a decimal of more than 38 digits");
            }
            (Meaning::Decimal { precision, scale }, _) => {
                DataType::Decimal128(*precision as u8, *scale as i8)
            }
            (Meaning::Date, _) => DataType::Date32,
            (Meaning::Instant(unit), _) => DataType::Timestamp(*unit, Some("UTC".into())),
            (Meaning::LocalTime(unit), _) => DataType::Timestamp(*unit, None),
            (_, Flat::Null) => DataType::Null,
            (_, Flat::Boolean) => DataType::Boolean,
            (_, Flat::Int) => DataType::Int32,
            (_, Flat::Long) => DataType::Int64,
            (_, Flat::Float) => DataType::Float32,
            (_, Flat::Double) => DataType::Float64,
            (_, Flat::Bytes | Flat::Fixed(_)) => DataType::Binary,
            (_, Flat::String) => DataType::Utf8,
        };
        self.leaves.push(match meaning {
            Meaning::OfSpark(name) => Leaf::of_spark_type(name, &data_type)
                .unwrap_or_else(|| Leaf::Lacking(name.to_uppercase())),
            _ => self.hybrid.leaf(&data_type),
        });
        Ok(data_type)
    }
}
