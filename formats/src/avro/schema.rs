//! An Avro schema, read from its JSON.
//!
//! The parser accepts whatever tells how values are encoded. It checks neither names nor defaults,
//! since many writers do not.

use std::collections::HashMap;

use arrow::datatypes::TimeUnit;
use redeal_common::{Error, Result};
use serde_json::Value;

/// The attribute in which Spark names a type that Avro lacks.
const SPARK_TYPE: &str = "spark.sql.catalyst.type";

/// The position of a type in its [`Schema`].
pub(crate) type TypeId = usize;

/// The types of a schema. They refer to each other by position, so a type may hold itself.
#[derive(Debug)]
pub(crate) struct Schema {
    types: Vec<AvroType>,
    root: TypeId,
}

#[derive(Debug)]
pub(crate) struct AvroType {
    pub kind: Kind,
    pub meaning: Meaning,
    /// The full name of a record, an enum or a fixed, and then its aliases.
    pub names: Vec<String>,
}

/// How values are encoded.
#[derive(Debug)]
pub(crate) enum Kind {
    Flat(Flat),
    Enum {
        symbols: Vec<String>,
        default: Option<String>,
    },
    Record(Vec<RecordField>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flat {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
}

/// What a logical type, or Spark's note, says of the encoded values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Plain,
    Decimal {
        precision: u64,
        scale: u64,
    },
    Date,
    Instant(TimeUnit),
    LocalTime(TimeUnit),
    /// Numbers that stand for the type that Spark has this name for.
    OfSpark(String),
    /// A type that redeal lacks, by its name.
    Lacking(String),
}

#[derive(Debug)]
pub(crate) struct RecordField {
    pub name: String,
    pub aliases: Vec<String>,
    pub data_type: TypeId,
    pub default: Option<Value>,
}

impl Schema {
    /// Reads the schema of a file's rows, which must be records.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let json = serde_json::from_slice(json)
            .map_err(|error| Error::data(format!("the Avro schema is not JSON: {error}")))?;
        let mut parser = Parser::default();
        let root = parser.parse(&json, "")?;
        if !matches!(parser.types[root].kind, Kind::Record(_)) {
            return Err(Error::data(
                "the Avro schema is not that of a record, so it has no columns",
            ));
        }
        Ok(Self {
            types: parser.types,
            root,
        })
    }

    pub fn columns(&self) -> &[RecordField] {
        match &self[self.root].kind {
            Kind::Record(fields) => fields,
            _ => &[],
        }
    }

    pub fn is_null(&self, id: TypeId) -> bool {
        matches!(self[id].kind, Kind::Flat(Flat::Null))
    }

    /// Returns the branches of a union that are not `null`.
    pub fn members(&self, branches: &[TypeId]) -> Vec<TypeId> {
        let branches = branches.iter().copied();
        branches.filter(|id| !self.is_null(*id)).collect()
    }

    /// Returns the member of a union whose type holds the values of all. Spark reads any other
    /// union of several members as a struct.
    pub fn widest(&self, members: &[TypeId]) -> Option<TypeId> {
        let plain = |id: TypeId| match self[id].kind {
            Kind::Flat(flat) if self[id].meaning == Meaning::Plain => Some(flat),
            _ => None,
        };
        match *members {
            [only] => Some(only),
            [first, second] => match (plain(first)?, plain(second)?) {
                (Flat::Long, Flat::Int) | (Flat::Double, Flat::Float) => Some(first),
                (Flat::Int, Flat::Long) | (Flat::Float, Flat::Double) => Some(second),
                _ => None,
            },
            _ => None,
        }
    }
}

impl std::ops::Index<TypeId> for Schema {
    type Output = AvroType;

    fn index(&self, id: TypeId) -> &AvroType {
        &self.types[id]
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<AvroType>,
    named: HashMap<String, TypeId>,
}

impl Parser {
    fn parse(&mut self, json: &Value, namespace: &str) -> Result<TypeId> {
        if let Value::Array(branches) = json {
            return self.parse_union(branches, namespace);
        }
        let name = match json.as_str() {
            Some(name) => name,
            None if json["type"].is_object() || json["type"].is_array() => {
                return self.parse(&json["type"], namespace);
            }
            None => text(json, "type")?,
        };
        let kind = match name {
            "null" => Kind::Flat(Flat::Null),
            "boolean" => Kind::Flat(Flat::Boolean),
            "int" => Kind::Flat(Flat::Int),
            "long" => Kind::Flat(Flat::Long),
            "float" => Kind::Flat(Flat::Float),
            "double" => Kind::Flat(Flat::Double),
            "bytes" => Kind::Flat(Flat::Bytes),
            "string" => Kind::Flat(Flat::String),
            _ if json.is_string() => return self.find(name, namespace),
            "array" => Kind::Array(self.parse(&json["items"], namespace)?),
            "map" => Kind::Map(self.parse(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" => return self.parse_named(json, namespace),
            _ => return self.find(name, namespace),
        };
        Ok(self.add(kind, json))
    }

    fn add(&mut self, kind: Kind, json: &Value) -> TypeId {
        self.types.push(AvroType {
            meaning: meaning_of(&kind, json),
            kind,
            names: Vec::new(),
        });
        self.types.len() - 1
    }

    fn find(&self, name: &str, namespace: &str) -> Result<TypeId> {
        let found = self.named.get(&full_name(name, namespace));
        let found = found.or(self.named.get(name)).copied();
        found.ok_or_else(|| Error::data(format!("the Avro schema has no type `{name}`")))
    }

    fn parse_union(&mut self, branches: &[Value], namespace: &str) -> Result<TypeId> {
        let branches = branches.iter().map(|json| self.parse(json, namespace));
        let branches: Vec<_> = branches.collect::<Result<_>>()?;
        let is_union = |id: &TypeId| matches!(self.types[*id].kind, Kind::Union(_));
        if branches.iter().any(is_union) {
            return Err(Error::data("the Avro schema has a union within a union"));
        }
        Ok(self.add(Kind::Union(branches), &Value::Null))
    }

    fn parse_named(&mut self, json: &Value, enclosing: &str) -> Result<TypeId> {
        let namespace = json["namespace"].as_str().unwrap_or(enclosing);
        let name = full_name(text(json, "name")?, namespace);
        let (namespace, _) = name.rsplit_once('.').unwrap_or_default();
        // A record's fields may name the record, so it is known before they are read.
        let id = self.add(Kind::Record(Vec::new()), json);
        self.named.insert(name.clone(), id);
        let kind = match text(json, "type")? {
            "enum" => {
                let symbols = serde_json::from_value(json["symbols"].clone());
                Kind::Enum {
                    symbols: symbols.map_err(|_| lacks("symbols"))?,
                    default: json["default"].as_str().map(str::to_owned),
                }
            }
            "fixed" => {
                let size = json["size"].as_u64().ok_or_else(|| lacks("size"))?;
                Kind::Flat(Flat::Fixed(size as usize))
            }
            _ => {
                let fields = json["fields"].as_array().ok_or_else(|| lacks("fields"))?;
                let fields = fields.iter().map(|own| self.parse_field(own, namespace));
                Kind::Record(fields.collect::<Result<_>>()?)
            }
        };
        let aliases = aliases_of(json).map(|alias| full_name(alias, namespace));
        self.types[id] = AvroType {
            meaning: meaning_of(&kind, json),
            kind,
            names: [name.clone()].into_iter().chain(aliases).collect(),
        };
        Ok(id)
    }

    fn parse_field(&mut self, json: &Value, namespace: &str) -> Result<RecordField> {
        Ok(RecordField {
            name: text(json, "name")?.to_owned(),
            aliases: aliases_of(json).map(str::to_owned).collect(),
            data_type: self.parse(&json["type"], namespace)?,
            default: json.get("default").cloned(),
        })
    }
}

fn lacks(attribute: &str) -> Error {
    Error::data(format!(
        "a part of the Avro schema has no valid \"{attribute}\""
    ))
}

fn text<'a>(json: &'a Value, attribute: &str) -> Result<&'a str> {
    json[attribute].as_str().ok_or_else(|| lacks(attribute))
}

fn aliases_of(json: &Value) -> impl Iterator<Item = &str> {
    let aliases = json["aliases"].as_array().into_iter().flatten();
    aliases.filter_map(Value::as_str)
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        return name.to_owned();
    }
    format!("{namespace}.{name}")
}

/// Avro's readers must ignore a logical type that they do not know, or that does not fit its type.
fn meaning_of(kind: &Kind, json: &Value) -> Meaning {
    use Flat::*;
    use TimeUnit::*;
    let logical = json["logicalType"].as_str().unwrap_or_default();
    let flat = match kind {
        Kind::Flat(flat) => *flat,
        Kind::Record(_) if logical == "variant" => return Meaning::Lacking("VARIANT".into()),
        _ => return Meaning::Plain,
    };
    match (flat, logical) {
        (Bytes | Fixed(_), "decimal") => decimal_of(json).unwrap_or(Meaning::Plain),
        (Int, "date") => Meaning::Date,
        (Long, "timestamp-millis") => Meaning::Instant(Millisecond),
        (Long, "timestamp-micros") => Meaning::Instant(Microsecond),
        (Long, "timestamp-nanos") => Meaning::Instant(Nanosecond),
        (Long, "local-timestamp-millis") => Meaning::LocalTime(Millisecond),
        (Long, "local-timestamp-micros") => Meaning::LocalTime(Microsecond),
        (Long, "local-timestamp-nanos") => Meaning::LocalTime(Nanosecond),
        (Int, "time-millis")
        | (Long, "time-micros")
        | (Fixed(12), "duration")
        | (Bytes, "big-decimal") => Meaning::Lacking(logical.into()),
        _ => match (flat, json[SPARK_TYPE].as_str()) {
            (Int | Long, Some(name))
                if name.starts_with("interval ") || name == "timestamp_ntz" =>
            {
                Meaning::OfSpark(name.into())
            }
            (String, Some(name)) if name.contains("collate") => Meaning::Lacking(name.into()),
            _ => Meaning::Plain,
        },
    }
}

fn decimal_of(json: &Value) -> Option<Meaning> {
    let precision = json["precision"].as_u64()?;
    let scale = json.get("scale").map_or(Some(0), Value::as_u64)?;
    (precision > 0 && scale <= precision).then_some(Meaning::Decimal { precision, scale })
}
