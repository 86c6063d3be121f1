//! Functions of text, as Spark has them from Java.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::Int64Type;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use regex::{Captures, Regex};

use super::own::Compiled;

/// Calls `each` with the text, the pattern and the third argument of every row that has all three.
fn rows<'a, A, T>(
    columns: &'a [ArrayRef],
    third: impl Iterator<Item = Option<A>>,
    mut each: impl FnMut(&'a str, &Regex, A) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    let mut compiled = Compiled::new();
    let row = |((text, pattern), third): ((Option<&'a str>, Option<&'a str>), Option<A>)| {
        let Some(((text, pattern), third)) = text.zip(pattern).zip(third) else { return Ok(None) };
        each(text, compiled.get(pattern, compile)?, third).map(Some)
    };
    columns[0].as_string::<i32>().iter().zip(columns[1].as_string::<i32>()).zip(third).map(row).collect()
}

/// In Java the classes of digits, spaces and word characters hold only ASCII.
fn compile(pattern: &str) -> Result<Regex> {
    let (mut ascii, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some(class)
                if let Some((_, name)) = [('d', "digit"), ('s', "space"), ('w', "word")]
                    .iter()
                    .find(|(known, _)| class.eq_ignore_ascii_case(known)) =>
            {
                ascii += &format!("[[:{}{name}:]]", if class.is_uppercase() { "^" } else { "" });
            }
            Some(bracket @ ('<' | '>')) => ascii.push(bracket),
            escaped => ascii.extend([c].into_iter().chain(escaped)),
        }
    }
    Regex::new(&ascii).map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        exec_datafusion_err!("the regular expression '{pattern}' cannot be used: {cause}")
    })
}

fn lists(rows: Vec<Option<Vec<&str>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    rows.into_iter().for_each(|row| lists.append_option(row.map(|items| items.into_iter().map(Some))));
    Arc::new(lists.finish())
}

fn numbers(column: &ArrayRef) -> impl Iterator<Item = Option<i64>> {
    column.as_primitive::<Int64Type>().iter()
}

pub(super) fn split(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let split = rows(columns, numbers(&columns[2]), |text, pattern, limit| {
        let (mut parts, mut start) = (Vec::new(), 0);
        let is_cut =
            |found: &regex::Match| found.end() > 0 && !(pattern.as_str().is_empty() && found.start() == text.len());
        for found in pattern.find_iter(text).filter(is_cut).take(usize::try_from(limit - 1).unwrap_or(usize::MAX)) {
            parts.push(&text[std::mem::replace(&mut start, found.end())..found.start()]);
        }
        parts.push(&text[start..]);
        Ok(parts)
    });
    split.map(lists)
}

fn group<'a>(found: &Captures<'a>, number: i64) -> Result<&'a str> {
    if !(0..found.len() as i64).contains(&number) {
        return exec_err!("the regular expression has no group {number}");
    }
    Ok(found.get(number as usize).map_or("", |group| group.as_str()))
}

pub(super) fn extract(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let first = |text, pattern: &Regex, number| pattern.captures(text).map_or(Ok(""), |found| group(&found, number));
    Ok(Arc::new(StringArray::from(rows(columns, numbers(&columns[2]), first)?)))
}

pub(super) fn extract_all(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let all = |text, pattern: &Regex, number| pattern.captures_iter(text).map(|found| group(&found, number)).collect();
    rows(columns, numbers(&columns[2]), all).map(lists)
}

/// In the replacement, `$1` is a group and a backslash keeps the next character as it is.
pub(super) fn replace(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let replaced = rows(columns, columns[2].as_string::<i32>().iter(), |text, pattern, replacement| {
        let (mut result, mut start) = (String::new(), 0);
        for found in pattern.captures_iter(text) {
            let (whole, mut chars) = (found.get_match(), replacement.chars().peekable());
            result += &text[std::mem::replace(&mut start, whole.end())..whole.start()];
            while let Some(c) = chars.next() {
                match c {
                    '\\' => result.extend(chars.next()),
                    '$' => {
                        let digit = |c: &char| c.to_digit(10).map(i64::from);
                        let Some(mut number) = chars.next().as_ref().and_then(digit) else {
                            return exec_err!("in '{replacement}', `$` is not followed by the number of a group");
                        };
                        while let Some(longer) = chars
                            .peek()
                            .and_then(digit)
                            .map(|next| number * 10 + next)
                            .filter(|longer| *longer < found.len() as i64)
                        {
                            (number, _) = (longer, chars.next());
                        }
                        result += group(&found, number)?;
                    }
                    _ => result.push(c),
                }
            }
        }
        Ok(result + &text[start..])
    });
    Ok(Arc::new(StringArray::from(replaced?)))
}

/// Only a space ends a word.
pub(super) fn initcap(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let word = |word: &str| {
        let mut chars = word.chars();
        chars.next().into_iter().flat_map(char::to_uppercase).collect::<String>() + &chars.as_str().to_lowercase()
    };
    let texts = columns[0].as_string::<i32>().iter();
    Ok(Arc::new(
        texts.map(|text| Some(text?.split_inclusive(' ').map(word).collect::<String>())).collect::<StringArray>(),
    ))
}
