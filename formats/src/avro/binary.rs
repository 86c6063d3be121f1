//! Avro's binary encoding of flat values, and of the lengths of arrays and maps.

use redeal_common::{Error, Result};

use super::schema::{Flat, Kind, Schema, TypeId};

/// A `null` takes no bytes, so only this bounds how many values a damaged count can promise.
const MAX_EMPTY_VALUES: usize = 1 << 20;
/// How deep the values of a record that holds itself may lie.
const MAX_DEPTH: usize = 1000;

#[cold]
pub(super) fn damaged(cause: &str) -> Error {
    Error::data(format!("the Avro file is damaged: {cause}"))
}

/// The bytes of a block that are yet to be decoded.
pub(crate) struct Encoded<'a>(pub &'a [u8]);

impl<'a> Encoded<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..length);
        taken.ok_or_else(|| damaged("a value reaches beyond its block"))
    }

    pub fn array<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH]> {
        self.take(LENGTH)?.try_into().map_err(Error::internal)
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64> {
        // The index of a branch and the length of a short text take one byte.
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(i64::from(byte >> 1) ^ -i64::from(byte & 1));
        }
        let number = read_long(|| self.0.split_off_first().copied());
        number.ok_or_else(|| damaged("a number has no end"))
    }

    pub fn int(&mut self) -> Result<i32> {
        i32::try_from(self.long()?).map_err(|_| damaged("an int has more than 32 bits"))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.long()?).map_err(|_| damaged("a length is negative"))?;
        self.take(length)
    }

    /// Reads which branch of a union or which symbol of an enum a value has.
    #[inline]
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let chosen = usize::try_from(self.long()?).ok();
        let chosen = chosen.and_then(|at| choices.get(at));
        chosen.ok_or_else(|| damaged("a union or an enum has no such index"))
    }

    /// Checks a count of the values that follow.
    pub fn count(&self, count: u64) -> Result<usize> {
        if count > (self.0.len() + MAX_EMPTY_VALUES) as u64 {
            return Err(damaged("a count is larger than its block"));
        }
        Ok(count as usize)
    }

    /// Calls `read` for each item of an array or entry of a map, which come in runs.
    pub fn each_item(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                let _size_of_run = self.long()?;
            }
            for _ in 0..self.count(count.unsigned_abs())? {
                read(self)?;
            }
        }
    }

    /// Passes over a value that lies within `depth` others.
    #[inline]
    pub fn skip(&mut self, schema: &Schema, mut id: TypeId, mut depth: usize) -> Result<()> {
        // Most values are flat or optional, and those take no call.
        if let Kind::Union(branches) = &schema[id].kind {
            id = *self.choice(branches)?;
            depth += 1;
        }
        match &schema[id].kind {
            Kind::Flat(Flat::Null) => Ok(()),
            Kind::Flat(Flat::Boolean) => self.take(1).map(drop),
            Kind::Flat(Flat::Int | Flat::Long) | Kind::Enum { .. } => self.long().map(drop),
            Kind::Flat(Flat::Float) => self.take(4).map(drop),
            Kind::Flat(Flat::Double) => self.take(8).map(drop),
            Kind::Flat(Flat::Bytes | Flat::String) => self.bytes().map(drop),
            Kind::Flat(Flat::Fixed(size)) => self.take(*size).map(drop),
            _ => self.skip_parts(schema, id, depth),
        }
    }

    fn skip_parts(&mut self, schema: &Schema, id: TypeId, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::data(format!(
                "a value is nested more than {MAX_DEPTH} levels deep"
            )));
        }
        let skip_part = |rest: &mut Self, part: TypeId| rest.skip(schema, part, depth + 1);
        match &schema[id].kind {
            Kind::Record(fields) => fields
                .iter()
                .try_for_each(|field| skip_part(self, field.data_type)),
            Kind::Array(items) => self.each_item(|rest| skip_part(rest, *items)),
            Kind::Map(values) => self.each_item(|rest| {
                rest.bytes()?;
                skip_part(rest, *values)
            }),
            Kind::Flat(_) | Kind::Enum { .. } | Kind::Union(_) => skip_part(self, id),
        }
    }
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Error::data("a string is not valid UTF-8"))
}

/// Reads a number, which has 7 bits in each byte and its sign in the lowest of all.
pub(super) fn read_long(mut next_byte: impl FnMut() -> Option<u8>) -> Option<i64> {
    let mut zigzag = 0_u64;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = next_byte()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}

pub(super) fn write_long(number: i64, bytes: &mut Vec<u8>) {
    let zigzag = (number << 1) ^ (number >> 63);
    prost::encoding::encode_varint(zigzag.cast_unsigned(), bytes);
}
