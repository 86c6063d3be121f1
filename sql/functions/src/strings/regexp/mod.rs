//! Functions that take one of Java's regular expressions.

mod backtracker;
mod classes;
mod cursor;
mod pattern;
mod translate;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, StringBuilder, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Int32Type};
use redeal_common::{Error, Result};
use redeal_formats::Type;

pub(super) use self::pattern::Pattern;
use super::arguments::{
    Omitted, constant_text, map_with_defaults, shown, text_with_defaults, with_defaults,
};
use super::characters;
use super::compiled::Compiled;
use crate::rows::{self, Boolean, Int, Parameters, Text, check_batch_bytes};
use crate::{Binding, Call, Function, Scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["rlike", "regexp", "regexp_like"],
        parameters: "text, pattern [, flags]",
        description: "Whether one of Java's regular expressions matches anywhere in the text. Also \
            `text RLIKE pattern`. All these functions refuse `\\G`, `\\X`, `\\N`, `\\b{g}`, the \
            flag `c` and Unicode blocks, and never match between the halves of a surrogate pair. \
            The flags, which Spark lacks, are any of `i`, `m`, `s` and `x`.",
        binding: Binding::Scalar(rlike),
    },
    Function {
        names: &["regexp_count"],
        parameters: "text, pattern",
        description: "The number of matches.",
        binding: Binding::Scalar(regexp_count),
    },
    Function {
        names: &["regexp_instr"],
        parameters: "text, pattern [, group]",
        description: "The position, from 1, of the first match, or 0. The group changes nothing.",
        binding: Binding::Scalar(regexp_instr),
    },
    Function {
        names: &["regexp_substr"],
        parameters: "text, pattern",
        description: "The first match, or NULL if there is none or it is empty.",
        binding: Binding::Scalar(regexp_substr),
    },
    Function {
        names: &["regexp_extract"],
        parameters: "text, pattern [, group]",
        description: "A group of the first match, or an empty string. The default is group 1, and \
            0 is the whole match. A group in a look-behind or a negative look-ahead cannot be \
            read.",
        binding: Binding::Scalar(regexp_extract),
    },
    Function {
        names: &["regexp_extract_all"],
        parameters: "text, pattern [, group]",
        description: "An array with that group of each match.",
        binding: Binding::Scalar(regexp_extract_all),
    },
    Function {
        names: &["regexp_replace"],
        parameters: "text, pattern, replacement [, start]",
        description: "The text with each match from a constant position on replaced. In the \
            replacement, `$1` and `${name}` are groups, and a backslash keeps the next character \
            as it is.",
        binding: Binding::Scalar(regexp_replace),
    },
    Function {
        names: &["split"],
        parameters: "text, pattern [, limit]",
        description: "An array of the parts between matches. With a positive limit, the last part \
            is all the rest.",
        binding: Binding::Scalar(split),
    },
    Function {
        names: &["str_to_map"],
        parameters: "text [, pairDelim [, keyValueDelim]]",
        description: "A map from text such as `a:1,b:2`. Both delimiters are patterns. A repeated \
            key is an error.",
        binding: Binding::Scalar(str_to_map),
    },
];

/// Compiles the second argument.
fn patterns(call: &Call) -> Result<Compiled<Pattern>> {
    Compiled::new(call, 1, Pattern::new)
}

fn rlike(call: &Call) -> Result<Scalar> {
    let prefix = if call.arity(2..=3)? == 3 {
        inline_flags(call)?
    } else {
        String::new()
    };
    let patterns = Compiled::new(call, 1, move |source| {
        Pattern::new(&format!("{prefix}{source}"))
    })?;
    let can_fail = patterns.constant().is_none_or(Pattern::can_fail);
    let scalar = map_with_defaults::<(Text, Text, Text), Boolean>(
        call,
        &[Omitted::Text("")],
        move |(text, source, _)| patterns.with(source, |pattern| pattern.is_match(text).map(Some)),
    )?;
    Ok(Scalar { can_fail, ..scalar })
}

/// The flags argument as the start of a pattern.
fn inline_flags(call: &Call) -> Result<String> {
    let flags = constant_text(call, 2)?.unwrap_or_default();
    match flags.chars().find(|flag| !"imsx".contains(*flag)) {
        Some(flag) => Err(call.refusal(format!("the flag '{flag}' is not supported"))),
        None => Ok(format!("(?u{flags})")),
    }
}

fn regexp_count(call: &Call) -> Result<Scalar> {
    let patterns = patterns(call)?;
    rows::map::<(Text, Text), Int>(call, move |(text, source)| {
        patterns.with(source, |pattern| {
            let mut search = pattern.search(text)?;
            let mut count = 0;
            while search.advance()?.is_some() {
                count += 1;
            }
            Ok(Some(count))
        })
    })
}

fn regexp_instr(call: &Call) -> Result<Scalar> {
    let patterns = patterns(call)?;
    map_with_defaults::<(Text, Text, Int), Int>(
        call,
        &[Omitted::Int(0)],
        move |(text, source, _)| {
            let found = patterns.with(source, |pattern| pattern.search(text)?.advance())?;
            Ok(Some(found.map_or(0, |found| {
                characters::count(&text[..found.start]) as i32 + 1
            })))
        },
    )
}

fn regexp_substr(call: &Call) -> Result<Scalar> {
    let patterns = patterns(call)?;
    rows::text::<(Text, Text)>(call, move |(text, source), result| {
        let found = patterns.with(source, |pattern| pattern.search(text)?.advance())?;
        Ok(found
            .filter(|found| !found.is_empty())
            .map(|found| result.push_str(&text[found])))
    })
}

fn regexp_extract(call: &Call) -> Result<Scalar> {
    let patterns = patterns(call)?;
    text_with_defaults::<(Text, Text, Int)>(
        call,
        &[Omitted::Int(1)],
        move |(text, source, group), result| {
            patterns.with(source, |pattern| {
                let mut search = pattern.search_with_groups(text)?;
                if search.advance()?.is_some() {
                    result.push_str(
                        search
                            .group(pattern.group_index(group)?)?
                            .unwrap_or_default(),
                    );
                }
                Ok(Some(()))
            })
        },
    )
}

fn regexp_extract_all(call: &Call) -> Result<Scalar> {
    lists(call, 1, |pattern, text, group, items| {
        let mut search = pattern.search_with_groups(text)?;
        while search.advance()?.is_some() {
            items.push(
                search
                    .group(pattern.group_index(group)?)?
                    .unwrap_or_default(),
            );
        }
        Ok(())
    })
}

fn split(call: &Call) -> Result<Scalar> {
    lists(call, -1, |pattern, text, limit, items| {
        pattern.split(text, limit, items)
    })
}

/// Takes a pattern, a text and a number, and adds the items of the row's result to an empty list.
type ListItems = for<'t> fn(&Pattern, &'t str, i32, &mut Vec<&'t str>) -> Result<()>;

/// Binds a function of a text, a pattern and an optional number that gives an array of parts of the
/// text.
fn lists(call: &Call, default: i32, list_items: ListItems) -> Result<Scalar> {
    type Arguments = (Text, Text, Int);
    with_defaults(
        call,
        Arguments::sql_types(),
        &[Omitted::Int(default)],
        |call| {
            let patterns = patterns(call)?;
            Ok(Scalar::new(
                Arguments::sql_types(),
                Type::array(Type::String),
                move |inputs| {
                    let mut strings = StringBuilder::new();
                    let mut lengths = Vec::with_capacity(inputs.rows);
                    let mut items = Vec::new();
                    for row in Arguments::rows(&inputs.values, inputs.rows) {
                        items.clear();
                        if let Some((text, source, number)) = row {
                            patterns.with(source, |pattern| {
                                list_items(pattern, text, number, &mut items)
                            })?;
                        }
                        for item in &items {
                            check_batch_bytes(strings.values_slice().len() + item.len())?;
                            strings.append_value(item);
                        }
                        lengths.push(row.map(|_| items.len()));
                    }
                    let (offsets, nulls) = offsets_and_nulls(&lengths)?;
                    let field = Arc::new(Field::new_list_field(DataType::Utf8, true));
                    Ok(Arc::new(
                        ListArray::try_new(field, offsets, Arc::new(strings.finish()), nulls)
                            .map_err(Error::internal)?,
                    ))
                },
            ))
        },
    )
}

/// The layout of lists or maps with these lengths, where a NULL has none.
fn offsets_and_nulls(lengths: &[Option<usize>]) -> Result<(OffsetBuffer<i32>, Option<NullBuffer>)> {
    check_batch_bytes(lengths.iter().flatten().sum())?;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths
        .contains(&None)
        .then(|| lengths.iter().map(Option::is_some).collect());
    Ok((offsets, nulls))
}

fn regexp_replace(call: &Call) -> Result<Scalar> {
    if call.arity(3..=4)? == 4 {
        let start = call.constant(3, &Type::Int)?;
        if let Some(start) = start
            .as_primitive::<Int32Type>()
            .iter()
            .flatten()
            .find(|start| *start < 1)
        {
            return Err(call.refusal(format!("the start must be at least 1, and is {start}")));
        }
    }
    let patterns = patterns(call)?;
    text_with_defaults::<(Text, Text, Text, Int)>(call, &[Omitted::Int(1)], move |row, result| {
        let (text, source, replacement, start) = row;
        let (kept, rest) = text.split_at(characters::offset(text, start as usize - 1));
        result.push_str(kept);
        if start == 1 || !rest.is_empty() {
            patterns.with(source, |pattern| {
                pattern.replace_all(rest, replacement, result)
            })?;
        }
        Ok(Some(()))
    })
}

fn str_to_map(call: &Call) -> Result<Scalar> {
    type Arguments = (Text, Text, Text);
    with_defaults(
        call,
        Arguments::sql_types(),
        &[Omitted::Text(","), Omitted::Text(":")],
        |call| {
            let between_pairs = patterns(call)?;
            let inside_pairs = Compiled::new(call, 2, Pattern::new)?;
            Ok(Scalar::new(
                Arguments::sql_types(),
                Type::map(Type::String, Type::String),
                move |inputs| {
                    let mut maps = Maps::default();
                    let mut pairs = Vec::new();
                    for row in Arguments::rows(&inputs.values, inputs.rows) {
                        let Some((text, between, inside)) = row else {
                            maps.lengths.push(None);
                            continue;
                        };
                        pairs.clear();
                        between_pairs
                            .with(between, |pattern| pattern.split(text, -1, &mut pairs))?;
                        inside_pairs.with(inside, |pattern| maps.push(&pairs, pattern))?;
                    }
                    maps.finish(inputs.result)
                },
            ))
        },
    )
}

/// The results of `str_to_map` for a batch.
#[derive(Default)]
struct Maps<'t> {
    keys: StringBuilder,
    values: StringBuilder,
    lengths: Vec<Option<usize>>,
    keys_of_row: HashSet<&'t str>,
}

impl<'t> Maps<'t> {
    fn push(&mut self, pairs: &[&'t str], delimiter: &Pattern) -> Result<()> {
        let mut parts = Vec::new();
        self.keys_of_row.clear();
        for pair in pairs {
            parts.clear();
            delimiter.split(pair, 2, &mut parts)?;
            if !self.keys_of_row.insert(parts[0]) {
                return Err(Error::data(format!(
                    "the map has the key {} twice",
                    shown(parts[0])
                )));
            }
            check_batch_bytes(
                self.keys
                    .values_slice()
                    .len()
                    .max(self.values.values_slice().len())
                    + pair.len(),
            )?;
            self.keys.append_value(parts[0]);
            self.values.append_option(parts.get(1));
        }
        self.lengths.push(Some(pairs.len()));
        Ok(())
    }

    fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let (field, fields) = match data_type {
            DataType::Map(field, _) if let DataType::Struct(fields) = field.data_type() => {
                (field, fields)
            }
            other => return Err(Error::internal(format!("{other} is not a map"))),
        };
        let columns: Vec<ArrayRef> =
            vec![Arc::new(self.keys.finish()), Arc::new(self.values.finish())];
        let entries =
            StructArray::try_new(fields.clone(), columns, None).map_err(Error::internal)?;
        let (offsets, nulls) = offsets_and_nulls(&self.lengths)?;
        Ok(Arc::new(
            MapArray::try_new(Arc::clone(field), offsets, entries, nulls, false)
                .map_err(Error::internal)?,
        ))
    }
}
