//! The rows of a JSON file: objects one after another, on a line each or not, or in an array.

use std::borrow::Cow;
use std::collections::HashSet;

use arrow::datatypes::Fields;

use super::builder::{Builder, Members, Values};
use super::json_syntax::{self, NON_FINITE, Object, SyntaxError};
use super::set_aside::{self, Outputs, Recovery};
use super::shape::Shape;
use super::stream::Text;
use super::values::{Number, Spelling};
use super::{BEYOND_SAMPLE, BOM, Flaw, MAX_CANDIDATES, MAX_FIELDS, Records, Sample};
use crate::file::Options;

const MAX_NESTING: usize = 32;
const NOT_AN_OBJECT: &str = "expected `{`, since each row is a JSON object";

pub(super) struct Json {
    start: u64,
    next: Expected,
    /// Whether the file starts with an array. It is then cut only between items, and otherwise only
    /// between lines.
    in_array: bool,
    /// Whether the part ends before its file does, and so before the file's array is closed.
    pub is_cut: bool,
    first_key: Option<String>,
    spelling: Spelling,
    inferred: bool,
    /// The table's columns, whether they are wanted or not.
    known: Vec<String>,
    recovery: Recovery,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Anything,
    FirstItem,
    Item,
    Comma,
}

/// What is wrong with a value, which is a slice of its record.
type Misfit<'a> = (&'a str, String);

impl Json {
    pub fn new(head: &[u8], options: &Options, declared: bool) -> Self {
        let start = if head.starts_with(BOM) { BOM.len() } else { 0 };
        let text = head[start..].trim_ascii_start();
        let (in_array, first) = text
            .strip_prefix(b"[")
            .map_or((false, text), |items| (true, items));
        Self {
            start: start as u64,
            next: if in_array {
                Expected::Item
            } else {
                Expected::Anything
            },
            in_array,
            is_cut: false,
            first_key: first_key(first),
            spelling: Spelling::new(options),
            inferred: !declared,
            known: Vec::new(),
            recovery: Recovery::of(options),
        }
    }

    /// Moves to the next record and hands it over.
    fn with_record(
        &mut self,
        text: &mut Text,
        take: impl for<'a> FnOnce(&Self, Object<'a>) -> Result<(), Misfit<'a>>,
    ) -> Result<bool, Flaw> {
        use Expected::*;
        if text.position() == self.start {
            self.next = Anything;
        }
        loop {
            text.consume(text.window().len() - text.window().trim_ascii_start().len());
            let flaw = |cause: &str| Flaw::at(text.position(), cause);
            self.next = match (text.window().first(), self.next) {
                (None, _) if !text.ended => {
                    text.extend()?;
                    continue;
                }
                (None, Anything) => return Ok(false),
                (None, Item) if self.is_cut && self.in_array => return Ok(false),
                (None, _) => return Err(flaw("the array is never closed")),
                // A line such as `[INFO] …` is one bad record, and no array of rows.
                (Some(b'['), Anything) if self.recovery == Recovery::Lines => {
                    match text.window()[1..].trim_ascii_start().first() {
                        Some(b'{' | b']') => FirstItem,
                        None if !text.ended => {
                            text.extend()?;
                            continue;
                        }
                        _ => return Err(flaw(NOT_AN_OBJECT)),
                    }
                }
                (Some(b'['), Anything) => FirstItem,
                (Some(b']'), FirstItem | Comma) => Anything,
                (Some(b','), Comma) => Item,
                (_, Comma) => return Err(flaw("expected `,` or `]`")),
                (Some(b'{'), _) => {
                    match Object::at_start_of(text.window()) {
                        Ok((_, length))
                            if self.reads_lines()
                                && !text.ended
                                && after_record(text.window(), length).is_empty() =>
                        {
                            text.extend()?
                        }
                        Ok((_, length)) if self.is_followed_by_junk(text.window(), length) => {
                            return Err(flaw(
                                "text that is no record follows the record in its line",
                            ));
                        }
                        Ok((object, length)) => {
                            let place =
                                |value: &str| value.as_ptr() as u64 - text.window().as_ptr() as u64;
                            take(self, object).map_err(|(value, cause)| {
                                let flaw = Flaw::at(text.position() + place(value), cause);
                                if self.inferred && !self.known.is_empty() {
                                    flaw.hint(BEYOND_SAMPLE)
                                } else {
                                    flaw
                                }
                            })?;
                            text.consume(length);
                            self.end_record();
                            return Ok(true);
                        }
                        Err(error) if text.ended || !error.may_be_cut_short(text.window()) => {
                            return Err(syntax_error(&error, text));
                        }
                        Err(_) => text.extend()?,
                    }
                    continue;
                }
                _ => return Err(flaw(NOT_AN_OBJECT)),
            };
            text.consume(1);
        }
    }

    /// Says whether the reader is between records that are in no array, and may pass over a line.
    fn reads_lines(&self) -> bool {
        self.recovery == Recovery::Lines && self.next == Expected::Anything
    }

    /// Says whether the record of this length is only the start of a broken line.
    fn is_followed_by_junk(&self, window: &[u8], length: usize) -> bool {
        let next = after_record(window, length).first();
        self.reads_lines() && !matches!(next, None | Some(b'\n' | b'\r' | b'{' | b'['))
    }

    fn end_record(&mut self) {
        if self.next != Expected::Anything {
            self.next = Expected::Comma;
        }
    }

    fn fill<'a>(
        &self,
        members: &mut Members,
        Object(pairs): &Object<'a>,
        others: &[String],
    ) -> Result<(), Misfit<'a>> {
        let mut filled = vec![false; members.builders.len()];
        for (key, value) in pairs {
            let value = *value;
            let named = |(value, cause): Misfit<'a>| (value, format!("`{key}`: {cause}"));
            match members.position(key) {
                Some(at) if std::mem::replace(&mut filled[at], true) => {
                    return Err(named((
                        value,
                        "the object has this key twice, in some letter case".into(),
                    )));
                }
                Some(at) => self
                    .value(&mut members.builders[at], value)
                    .map_err(named)?,
                None if !self.inferred
                    || others
                        .iter()
                        .any(|other| other == key || *other == key.to_lowercase()) => {}
                None => return Err(named((value, "the sample had no such key".into()))),
            }
        }
        for (builder, is_filled) in members.builders.iter_mut().zip(filled) {
            if !is_filled {
                builder.null();
            }
        }
        Ok(())
    }

    fn value<'a>(&self, builder: &mut Builder, raw: &'a str) -> Result<(), Misfit<'a>> {
        let here = |cause| (raw, cause);
        match (raw.as_bytes()[0], &mut builder.values) {
            (b'n', _) => builder.null(),
            (_, values) if self.spelling.engine.is_some() && is_of_another_kind(raw, values) => {
                return Err(here(builder.misfit(raw)));
            }
            (_, Values::Timestamp(times, Some(_)))
                if self.spelling.engine.is_some()
                    && let Ok(seconds) = raw.parse::<i64>()
                    && let Some(micros) = seconds.checked_mul(1_000_000) =>
            {
                times.append_value(micros)
            }
            (b'"', Values::Text(texts)) => texts.append_value(string(raw)?),
            (_, Values::Text(texts)) => texts.append_value(raw),
            (b'[', Values::List(runs, items)) => {
                let values = array(raw)?;
                runs.push(Some(values.len()));
                for value in values {
                    self.value(items, value)?;
                }
            }
            (b'{', Values::Struct(nulls, members)) => {
                nulls.append_non_null();
                self.fill(members, &object(raw)?, &[])?;
            }
            (b'{', Values::Map(runs, keys, values)) => {
                let Object(pairs) = object(raw)?;
                let mut seen = HashSet::new();
                runs.push(Some(pairs.len()));
                for (key, value) in &pairs {
                    if !seen.insert(key) {
                        return Err((value, format!("the map has the key '{key}' twice")));
                    }
                    if key.trim_ascii().is_empty() && !matches!(keys.values, Values::Text(_)) {
                        return Err((value, format!("the map cannot take the key '{key}' here")));
                    }
                    keys.text(key, &self.spelling, false).map_err(here)?;
                    self.value(values, value)?;
                }
            }
            (b'"', _)
                if !self.inferred
                    && let text = string(raw)?
                    && !text.trim_ascii().is_empty() =>
            {
                builder.text(&text, &self.spelling, false).map_err(here)?
            }
            (b'"', Values::Binary(values)) if raw.len() == 2 => values.append_value([]),
            (b'"' | b'[' | b'{', _) | (_, Values::Binary(_)) => {
                return Err(here(builder.misfit(raw)));
            }
            _ => builder
                .text(raw, &self.spelling.plain(), self.inferred)
                .map_err(here)?,
        }
        Ok(())
    }
}

/// What can be read of a record in which some value does not fit.
impl Json {
    fn salvage_members(&self, members: &mut Members, Object(pairs): &Object) {
        let mut values = vec![None; members.builders.len()];
        for (key, value) in pairs {
            if let Some(at) = members.position(key) {
                values[at] = Some(*value);
            }
        }
        for (builder, value) in members.builders.iter_mut().zip(values) {
            self.salvage_value(builder, value.unwrap_or("null"));
        }
    }

    fn salvage_value(&self, builder: &mut Builder, raw: &str) {
        if builder.would_take(|trial| self.value(trial, raw)) && self.value(builder, raw).is_ok() {
            return;
        }
        let is_struct = |item: &&str| item.starts_with(['{', 'n']);
        match &mut builder.values {
            Values::Struct(nulls, members)
                if raw.starts_with('{')
                    && let Ok(object) = object(raw) =>
            {
                nulls.append_non_null();
                self.salvage_members(members, &object);
            }
            Values::List(runs, items)
                if raw.starts_with('[')
                    && matches!(items.values, Values::Struct(..))
                    && let Ok(values) = array(raw)
                    && values.iter().all(is_struct) =>
            {
                runs.push(Some(values.len()));
                for value in values {
                    self.salvage_value(items, value);
                }
            }
            _ => builder.null(),
        }
    }
}

/// Says whether a value is not written as JSON writes the numbers or booleans of a column.
fn is_of_another_kind(raw: &str, values: &Values) -> bool {
    match values {
        Values::Integer(..) => raw.starts_with('"'),
        Values::Boolean(_) => !matches!(raw, "true" | "false"),
        Values::Float(_) | Values::Double(_) => {
            raw.starts_with('"') && !NON_FINITE.contains(&raw.trim_matches('"'))
        }
        _ => false,
    }
}

impl Records for Json {
    fn salvage(&mut self, record: &str, columns: &mut Members) {
        let object = record.starts_with('{').then(|| object(record).ok());
        self.salvage_members(columns, &object.flatten().unwrap_or(Object(Vec::new())));
    }

    fn select(&mut self, _: &Fields, all: &Fields) {
        self.known = all
            .iter()
            .map(|field| field.name().to_lowercase())
            .collect();
    }

    fn read(&mut self, text: &mut Text, outputs: &mut Outputs) -> Result<bool, Flaw> {
        self.with_record(text, |json, object| {
            outputs
                .in_turn()
                .try_for_each(|columns| json.fill(columns, &object, &json.known))
        })
    }

    fn recovery(&self) -> Recovery {
        self.recovery
    }

    fn bad_length(&mut self, text: &mut Text) -> Result<Option<usize>, Flaw> {
        if self.next != Expected::Comma
            && text.window().starts_with(b"{")
            && let Ok((_, length)) = Object::at_start_of(text.window())
        {
            if self.is_followed_by_junk(text.window(), length) {
                return set_aside::after_line(text, length).map(Some);
            }
            self.end_record();
            return Ok(Some(length));
        }
        if !self.reads_lines() {
            return Ok(None);
        }
        // The later lines of a record that is spread over several must not be taken for records.
        let mut end = set_aside::after_line(text, 0)?;
        let first_line = text.window()[..end].trim_ascii_end();
        let goes_on = matches!(first_line.last(), Some(b'{' | b'[' | b','));
        while goes_on
            && matches!(
                text.window().get(end),
                Some(b' ' | b'\t' | b'"' | b'}' | b']')
            )
        {
            end = set_aside::after_line(text, end)?;
        }
        Ok(Some(end))
    }

    fn sample(&mut self, text: &mut Text, end: u64) -> Result<Sample, Flaw> {
        let mut shape = Shape::default();
        let mut fields = 0;
        while text.position() < end {
            let seen = self.with_record(text, |_, object| {
                see_object(&mut shape, object, 1, &mut fields)
            });
            match seen {
                Ok(true) => {}
                Ok(false) => break,
                Err(flaw) if fields > MAX_FIELDS => return Err(flaw),
                Err(flaw) => set_aside::skip(self, text, &flaw)?,
            }
        }
        Ok(Sample {
            shape,
            notices: Vec::new(),
        })
    }

    fn start(&self) -> u64 {
        self.start
    }

    /// Tries each `{` that may follow a record. From inside a record, the text would soon close a
    /// bracket that it has not opened.
    fn boundary(&self, window: &[u8], ended: bool) -> Option<usize> {
        let starts_records = |start: &usize| {
            let mut rest = &window[*start..];
            let mut records = 0;
            loop {
                match Object::at_start_of(rest) {
                    Ok((_, length)) => {
                        rest = rest[length..].trim_ascii_start();
                        records += 1;
                    }
                    Err(error) => {
                        let is_unfinished =
                            !ended && rest.starts_with(b"{") && error.may_be_cut_short(rest);
                        return records > 0 && (rest.is_empty() || is_unfinished);
                    }
                }
                if self.in_array {
                    let Some(items) = rest.strip_prefix(b",") else {
                        return rest.is_empty() || (ended && rest.trim_ascii_end() == b"]");
                    };
                    rest = items.trim_ascii_start();
                }
            }
        };
        let follows_record = |start: &usize| {
            let (before, record) = window.split_at(*start);
            if self.in_array {
                before.trim_ascii_end().ends_with(b",") && first_key(record) == self.first_key
            } else {
                before.ends_with(b"\n")
            }
        };
        memchr::memchr_iter(b'{', window)
            .filter(follows_record)
            .take(MAX_CANDIDATES)
            .find(starts_records)
    }
}

fn see_object<'a>(
    shape: &mut Shape,
    Object(pairs): Object<'a>,
    depth: usize,
    fields: &mut usize,
) -> Result<(), Misfit<'a>> {
    shape.see_object();
    for (key, value) in pairs {
        let (member, is_new) = shape.member(&key);
        *fields += usize::from(is_new);
        if *fields > MAX_FIELDS {
            let cause = format!(
                "there are over {MAX_FIELDS} different keys; declare such an object as a MAP"
            );
            return Err((value, cause));
        }
        see(member, value, depth, fields)?;
    }
    Ok(())
}

fn see<'a>(
    shape: &mut Shape,
    raw: &'a str,
    depth: usize,
    fields: &mut usize,
) -> Result<(), Misfit<'a>> {
    match raw.as_bytes()[0] {
        b'n' => {}
        b't' | b'f' => shape.see_boolean(),
        b'[' | b'{' if depth == MAX_NESTING => {
            return Err((raw, format!("values are nested over {MAX_NESTING} deep")));
        }
        b'[' => {
            let items = shape.see_array();
            for value in array(raw)? {
                see(items, value, depth + 1, fields)?;
            }
        }
        b'{' => see_object(shape, object(raw)?, depth + 1, fields)?,
        _ if NON_FINITE.contains(&raw) => shape.see_non_finite(),
        _ => match Number::parse(raw) {
            Some(number) => shape.see_number(&number),
            None => shape.see_text(raw),
        },
    }
    Ok(())
}

/// Returns what follows a record of this length and the spaces behind it.
fn after_record(window: &[u8], length: usize) -> &[u8] {
    let mut rest = &window[length..];
    while let [b' ' | b'\t', later @ ..] = rest {
        rest = later;
    }
    rest
}

/// Returns the first key of the object that starts a text, if the text holds that much.
fn first_key(text: &[u8]) -> Option<String> {
    let members = text.trim_ascii_start().strip_prefix(b"{")?;
    json_syntax::string(members).ok().map(Cow::into_owned)
}

fn object(raw: &str) -> Result<Object<'_>, Misfit<'_>> {
    let (object, _) = Object::at_start_of(raw.as_bytes()).map_err(|error| (raw, error.cause))?;
    Ok(object)
}

fn array(raw: &str) -> Result<Vec<&str>, Misfit<'_>> {
    json_syntax::items(raw).map_err(|error| (raw, error.cause))
}

fn string(raw: &str) -> Result<Cow<'_, str>, Misfit<'_>> {
    json_syntax::string(raw.as_bytes()).map_err(|error| (raw, error.cause))
}

fn syntax_error(error: &SyntaxError, text: &Text) -> Flaw {
    let Some(at) = error.offset else {
        return Flaw::at(text.position(), "the record never ends");
    };
    match str::from_utf8(&text.window()[..text.window().len().min(at + 1)]) {
        Err(invalid) if invalid.error_len().is_some() => {
            Flaw::not_utf8(text.position() + invalid.valid_up_to() as u64)
        }
        _ => Flaw::at(
            text.position() + at as u64,
            format!("this is not JSON: {}", error.cause),
        ),
    }
}
