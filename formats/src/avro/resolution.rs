//! Decides how the values of a file's schema become those of the reader's schema, by Avro's rules
//! of resolution.
//!
//! Avro ignores logical types when it resolves. Here two that differ are an error, since a change
//! of scale or of unit would change every value.

use std::mem::discriminant;

use redeal_common::{Error, Result};

use super::defaults;
use super::schema::{AvroType, Flat, Kind, Meaning, RecordField, Schema, TypeId};
use super::types::MAX_TYPES;

/// How one value is read into its column.
pub(super) enum Step {
    /// The column decides which type the value is promoted to.
    Flat(Flat),
    /// The text for each of the file's symbols, or why it has none.
    Enum(Vec<Result<String>>),
    Record(Vec<FieldStep>),
    Array(Box<Step>),
    Map(Box<Step>),
    /// The step for each branch of the file's union. One that cannot be read is an error only if a
    /// value has it.
    Branches(Vec<Result<Step>>),
    /// The value fills one field of the struct that stands for the reader's union.
    Member(usize, Box<Step>),
}

pub(super) enum FieldStep {
    /// The file has a field of this type that is not read.
    Skip(TypeId),
    Read {
        name: String,
        /// The field's position in its struct.
        position: usize,
        /// The encoded value of a field that the file lacks.
        default: Option<Vec<u8>>,
        step: Step,
    },
}

/// Returns the steps that read some of the reader's columns from each record of a file. None of
/// those columns may hold itself.
pub(super) fn resolve(writer: &Schema, reader: &Schema, roots: &[usize]) -> Result<Vec<FieldStep>> {
    let wanted = roots.iter().map(|at| &reader.columns()[*at]);
    Resolver::new(writer, reader).fields(writer.columns(), wanted)
}

struct Resolver<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    visited: usize,
}

impl<'a> Resolver<'a> {
    fn new(writer: &'a Schema, reader: &'a Schema) -> Self {
        Self {
            writer,
            reader,
            visited: 0,
        }
    }

    fn step(&mut self, written: TypeId, wanted: TypeId) -> Result<Step> {
        self.visited += 1;
        if self.visited > MAX_TYPES {
            return Err(Error::data("the Avro schema is too large"));
        }
        let from = &self.writer[written];
        let to = &self.reader[wanted];
        Ok(match (&from.kind, &to.kind) {
            (Kind::Union(branches), _) => {
                let has_choice = self.writer.members(branches).len() > 1;
                let step = |branch: &TypeId| {
                    if has_choice {
                        self.check_name(*branch, wanted)?;
                    }
                    self.step(*branch, wanted)
                };
                Step::Branches(branches.iter().map(step).collect())
            }
            (_, Kind::Union(branches)) => self.step_into_union(written, branches)?,
            (Kind::Flat(flat), _) if is_promotable(from, to) => Step::Flat(*flat),
            (Kind::Enum { symbols: own, .. }, Kind::Enum { symbols, default }) => {
                let text = |symbol: &String| match default {
                    _ if symbols.contains(symbol) => Ok(symbol.clone()),
                    Some(default) => Ok(default.clone()),
                    None => Err(Error::data(format!(
                        "the avroSchema has neither the symbol {symbol} nor a default for it"
                    ))),
                };
                Step::Enum(own.iter().map(text).collect())
            }
            (Kind::Record(own), Kind::Record(fields)) => {
                Step::Record(self.fields(own, fields.iter())?)
            }
            (Kind::Array(own), Kind::Array(items)) => Step::Array(self.step(*own, *items)?.into()),
            (Kind::Map(own), Kind::Map(values)) => Step::Map(self.step(*own, *values)?.into()),
            _ => return Err(mismatch(from, &describe(to))),
        })
    }

    /// A record may be renamed without an alias, but not where only its name tells it from the
    /// other members of its union.
    fn check_name(&self, written: TypeId, wanted: TypeId) -> Result<()> {
        let from = &self.writer[written];
        let candidates = match &self.reader[wanted].kind {
            Kind::Union(branches) => branches,
            _ => std::slice::from_ref(&wanted),
        };
        let fits = |id: &TypeId| distance(from, &self.reader[*id]).is_some();
        match from.names.first() {
            Some(name) if !candidates.iter().any(fits) => Err(Error::data(format!(
                "a value has the type `{name}`, which the avroSchema does not have there"
            ))),
            _ => Ok(()),
        }
    }

    fn step_into_union(&mut self, written: TypeId, branches: &[TypeId]) -> Result<Step> {
        let reader = self.reader;
        if self.writer.is_null(written) && branches.iter().any(|own| reader.is_null(*own)) {
            return Ok(Step::Flat(Flat::Null));
        }
        let members = reader.members(branches);
        if let [only] = members[..] {
            return self.step(written, only);
        }
        let from = &self.writer[written];
        let ranked = |(at, id): (usize, &TypeId)| Some((distance(from, &reader[*id])?, at));
        let nearest = members.iter().enumerate().filter_map(ranked).min();
        let (_, at) = nearest.ok_or_else(|| mismatch(from, "a union without that"))?;
        let step = self.step(written, members[at])?;
        if reader.widest(&members).is_some() {
            return Ok(step);
        }
        Ok(Step::Member(at, step.into()))
    }

    fn fields(
        &mut self,
        written: &[RecordField],
        wanted: impl Iterator<Item = &'a RecordField>,
    ) -> Result<Vec<FieldStep>> {
        let skipped = |field: &RecordField| FieldStep::Skip(field.data_type);
        let mut steps: Vec<_> = written.iter().map(skipped).collect();
        for (position, field) in wanted.enumerate() {
            let name = field.name.clone();
            let in_field = |error: Error| error.at(format!("`{}`", field.name));
            let found = [&field.name]
                .into_iter()
                .chain(&field.aliases)
                .find_map(|name| written.iter().position(|own| own.name == *name));
            let Some(at) = found else {
                steps.push(self.default_of(field, position).map_err(in_field)?);
                continue;
            };
            if !matches!(steps[at], FieldStep::Skip(_)) {
                let taken = &written[at].name;
                return Err(Error::data(format!(
                    "two fields of the avroSchema read the file's `{taken}`"
                )));
            }
            let step = self.step(written[at].data_type, field.data_type);
            steps[at] = FieldStep::Read {
                name,
                position,
                default: None,
                step: step.map_err(in_field)?,
            };
        }
        Ok(steps)
    }

    fn default_of(&self, field: &RecordField, position: usize) -> Result<FieldStep> {
        let value = field.default.as_ref().ok_or_else(|| {
            Error::data("the file lacks this field, and the avroSchema gives it no default")
        })?;
        let encoded = defaults::encode(self.reader, field.data_type, value).ok_or_else(|| {
            Error::data(format!(
                "its default in the avroSchema, {value}, does not fit its type"
            ))
        })?;
        Ok(FieldStep::Read {
            name: field.name.clone(),
            position,
            default: Some(encoded),
            step: Self::new(self.reader, self.reader).step(field.data_type, field.data_type)?,
        })
    }
}

/// Says whether the values of one flat type can be read as those of another.
fn is_promotable(from: &AvroType, to: &AvroType) -> bool {
    use Flat::*;
    let (Kind::Flat(stored), Kind::Flat(wanted)) = (&from.kind, &to.kind) else {
        return false;
    };
    let widens = stored == wanted
        || matches!(
            (stored, wanted),
            (Int, Long | Float | Double)
                | (Long, Float | Double)
                | (Float, Double)
                | (String, Bytes)
                | (Bytes, String)
        );
    let keeps_meaning = match (&from.meaning, &to.meaning) {
        (Meaning::Decimal { scale: own, .. }, Meaning::Decimal { scale, .. }) => own == scale,
        (Meaning::Plain, _) | (_, Meaning::Plain) => true,
        (own, meaning) => own == meaning,
    };
    widens && keeps_meaning
}

/// Ranks the members of a reader's union for a value. The least is the best, and `None` does not
/// fit at all.
fn distance(from: &AvroType, to: &AvroType) -> Option<u8> {
    let is_same_kind = match (&from.kind, &to.kind) {
        (Kind::Flat(_), _) if !is_promotable(from, to) => return None,
        (Kind::Flat(stored), Kind::Flat(wanted)) => stored == wanted,
        (stored, wanted) if discriminant(stored) == discriminant(wanted) => true,
        _ => return None,
    };
    let Some(name) = from.names.first() else {
        return Some(2 * u8::from(!is_same_kind) + u8::from(from.meaning != to.meaning));
    };
    if to.names.first() == Some(name) {
        return Some(0);
    }
    let is_namesake = |own: &String| own.rsplit('.').next() == name.rsplit('.').next();
    to.names.iter().any(is_namesake).then_some(1)
}

fn mismatch(in_file: &AvroType, wanted: &str) -> Error {
    Error::data(format!(
        "the file has {}, where the avroSchema has {wanted}",
        describe(in_file)
    ))
}

fn describe(data_type: &AvroType) -> String {
    match (&data_type.meaning, &data_type.kind) {
        (Meaning::Decimal { precision, scale }, kind) => {
            let is_fixed = matches!(kind, Kind::Flat(Flat::Fixed(_)));
            let stored = if is_fixed { "a fixed" } else { "bytes" };
            format!("decimal({precision}, {scale}) in {stored}")
        }
        (Meaning::Date, _) => "a date".into(),
        (Meaning::Instant(unit), _) => format!("a timestamp in {unit:?}s").to_lowercase(),
        (Meaning::LocalTime(unit), _) => format!("a local timestamp in {unit:?}s").to_lowercase(),
        (Meaning::OfSpark(name) | Meaning::Lacking(name), _) => name.clone(),
        (_, Kind::Flat(flat)) => format!("{flat:?}").to_lowercase(),
        (_, Kind::Enum { .. }) => "an enum".into(),
        (_, Kind::Record(_)) => "a record".into(),
        (_, Kind::Array(_)) => "an array".into(),
        (_, Kind::Map(_)) => "a map".into(),
        (_, Kind::Union(_)) => "a union".into(),
    }
}
