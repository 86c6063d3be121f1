//! Takes JSON apart one level at a time. Values stay text until their type is known, so that no
//! number passes through a double.
//!
//! Python writes `NaN`, `Infinity` and `-Infinity` as bare words, which serde_json refuses. A value
//! that holds one is parsed from a masked copy, whose offsets are those of the original.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) const NON_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Why a text does not start with a whole JSON value.
pub(super) struct SyntaxError {
    pub cause: String,
    /// The offset of the byte that does not fit, or `None` if the text ends first.
    pub offset: Option<usize>,
}

impl SyntaxError {
    fn new(error: &serde_json::Error, text: &[u8]) -> Self {
        let lines_before = text
            .split_inclusive(|byte| *byte == b'\n')
            .take(error.line().saturating_sub(1));
        let line_start: usize = lines_before.map(<[u8]>::len).sum();
        let mut cause = error.to_string();
        cause.truncate(cause.rfind(" at line ").unwrap_or(cause.len()));
        Self {
            cause,
            offset: (!error.is_eof()).then(|| (line_start + error.column()).saturating_sub(1)),
        }
    }

    /// Says whether more text could mend the error. A number that is cut, such as `-1.`, is invalid
    /// and not just incomplete, and so is the start of a bare word.
    pub fn may_be_cut_short(&self, text: &[u8]) -> bool {
        self.offset
            .is_none_or(|offset| offset + "-Infinity".len() >= text.len())
    }
}

/// The members of a JSON object, each as its key and the text of its value.
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Object<'a> {
    /// Reads the object at the start of a text, and returns it with its length.
    pub fn at_start_of(text: &'a [u8]) -> Result<(Self, usize), SyntaxError> {
        let error = match first_value(text) {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        let masked = Masked::new(text).ok_or(error)?;
        let (Object(pairs), length) = first_value(&masked.copy)?;
        let mut members = Vec::with_capacity(pairs.len());
        for (key, value) in pairs {
            members.push((key.into_owned().into(), masked.original_of(value)?));
        }
        Ok((Self(members), length))
    }
}

/// Returns the text of each item of an array.
pub(super) fn items(array: &str) -> Result<Vec<&str>, SyntaxError> {
    let error = match first_value::<Vec<&RawValue>>(array.as_bytes()) {
        Ok((items, _)) => return Ok(items.into_iter().map(RawValue::get).collect()),
        Err(error) => error,
    };
    let masked = Masked::new(array.as_bytes()).ok_or(error)?;
    let (items, _) = first_value::<Vec<&RawValue>>(&masked.copy)?;
    let originals = items.iter().map(|item| masked.original_of(item.get()));
    originals.collect()
}

/// Returns the string at the start of a text, without its quotes and escapes.
pub(super) fn string(text: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    first_value(text).map(|(Key(string), _)| string)
}

fn first_value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<(T, usize), SyntaxError> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, values.byte_offset())),
        Some(Err(error)) => Err(SyntaxError::new(&error, text)),
        None => Err(SyntaxError {
            cause: "there is no value".into(),
            offset: None,
        }),
    }
}

/// An object or array in which each non-finite number is replaced by an empty array of the same
/// length. Unlike digits or a string, an array can be neither part of a number nor a key.
struct Masked<'a> {
    original: &'a [u8],
    copy: Vec<u8>,
}

impl<'a> Masked<'a> {
    /// Masks the value at the start of a text. Returns `None` if there is nothing to mask.
    fn new(original: &'a [u8]) -> Option<Self> {
        let mut copy = Vec::new();
        let mut depth = 0_usize;
        let mut in_string = false;
        let mut at = 0;
        while let Some(byte) = original.get(at) {
            let is_here = |word: &&&str| original[at..].starts_with(word.as_bytes());
            match byte {
                b'\\' if in_string => at += 1,
                b'"' => in_string = !in_string,
                _ if in_string => {}
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth <= 1 => break,
                b'}' | b']' => depth -= 1,
                b'N' | b'I' | b'-' if let Some(word) = NON_FINITE.iter().find(is_here) => {
                    copy.extend_from_slice(&original[copy.len()..at]);
                    copy.push(b'[');
                    at += word.len() - 1;
                    copy.resize(at, b' ');
                    copy.push(b']');
                }
                _ => {}
            }
            at += 1;
        }
        if copy.is_empty() {
            return None;
        }
        copy.extend_from_slice(&original[copy.len()..original.len().min(at + 1)]);
        Some(Self { original, copy })
    }

    /// Returns the text that was masked to give a slice of the copy.
    fn original_of(&self, masked: &str) -> Result<&'a str, SyntaxError> {
        let start = masked.as_ptr().addr() - self.copy.as_ptr().addr();
        str::from_utf8(&self.original[start..][..masked.len()]).map_err(|error| SyntaxError {
            cause: error.to_string(),
            offset: Some(start + error.valid_up_to()),
        })
    }
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}
