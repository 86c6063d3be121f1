//! The content of a block of deletes: one Avro array of a key, a partition and an ordering value.

use std::io::Read;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use redeal_common::{Error, Result};

use super::{OrderingValue, refusal};
use crate::avro::Encoded;
use crate::file::Input;

/// Earlier versions hold Java objects, as Kryo serializes them.
const AVRO_VERSION: u32 = 3;
const DECIMAL_SCALE: i64 = 15;
/// A block is decoded from a buffer that holds at least this many bytes, and so a whole delete.
const LOOKAHEAD_BYTES: usize = 1 << 20;

pub(super) fn for_each(
    content: &Input,
    version: u32,
    mut visit: impl FnMut(&str, Option<OrderingValue>) -> Result<()>,
) -> Result<()> {
    if version != AVRO_VERSION {
        return Err(refusal(&format!("a block of deletes of version {version}")).at(content.path()));
    }
    content.expect_run(0..content.size());
    let mut stream = content.stream(0..content.size());
    let mut buffer = Vec::new();
    let mut position = 0;
    let mut unread = content.size();
    let mut left_in_run = 0;
    loop {
        if unread > 0 && buffer.len() - position < LOOKAHEAD_BYTES {
            buffer.drain(..position);
            position = 0;
            let length = unread.min(2 * LOOKAHEAD_BYTES as u64);
            let read = (&mut stream).take(length).read_to_end(&mut buffer);
            read.map_err(|error| content.unreadable(&error))?;
            unread -= length;
        }
        let mut rest = Encoded(&buffer[position..]);
        let delete = read_next(&mut rest, &mut left_in_run);
        position = buffer.len() - rest.0.len();
        match delete.map_err(|error| error.at(content.path()))? {
            Some((key, ordering)) => visit(key, ordering)?,
            None if unread == 0 && position == buffer.len() => return content.check(),
            None => return Err(damaged("has bytes after its last key").at(content.path())),
        }
    }
}

fn damaged(cause: &str) -> Error {
    Error::data(format!("a block of deletes {cause}"))
}

/// Reads the next item of the array, whose items come in counted runs.
fn read_next<'a>(
    rest: &mut Encoded<'a>,
    left_in_run: &mut u64,
) -> Result<Option<(&'a str, Option<OrderingValue>)>> {
    if *left_in_run == 0 {
        let count = rest.long()?;
        if count == 0 {
            return Ok(None);
        }
        if count < 0 {
            let _size_of_run = rest.long()?;
        }
        *left_in_run = count.unsigned_abs();
    }
    *left_in_run -= 1;
    let key = read_optional_text(rest)?.ok_or_else(|| damaged("has a NULL key"))?;
    let _partition = read_optional_text(rest)?;
    Ok(Some((key, read_ordering(rest)?)))
}

fn read_optional_text<'a>(rest: &mut Encoded<'a>) -> Result<Option<&'a str>> {
    if !*rest.choice(&[false, true])? {
        return Ok(None);
    }
    let text = str::from_utf8(rest.bytes()?);
    text.map(Some)
        .map_err(|_| damaged("has a key that is not UTF-8"))
}

/// Reads the union of the types that an ordering value may have. Hudi writes the INT 0 for a
/// deletion that holds whatever the stored value is.
fn read_ordering(rest: &mut Encoded) -> Result<Option<OrderingValue>> {
    use OrderingValue::*;
    Ok(Some(match rest.long()? {
        0 => return Ok(None),
        1 => Integer(rest.array::<1>()?[0].into()),
        2 => match rest.long()? {
            0 => return Ok(None),
            int => Integer(int),
        },
        // A BIGINT, a date or a time of day.
        3 | 8 | 10 => Integer(rest.long()?),
        4 => Float(f32::from_le_bytes(rest.array()?).into()),
        5 => Float(f64::from_le_bytes(rest.array()?)),
        // Bytes or a string.
        6 | 7 => Bytes(rest.bytes()?.into()),
        9 => {
            let digits = BigInt::from_signed_bytes_be(rest.bytes()?);
            Decimal(Box::new(BigDecimal::new(digits, DECIMAL_SCALE)))
        }
        11 => Timestamp(rest.long()?),
        other => {
            return Err(refusal(&format!(
                "a delete whose ordering value is of type {other}"
            )));
        }
    }))
}
