//! How near two strings are, how a name sounds, and whether a check digit is right.

use redeal_common::{Result, check_cancelled};

use super::arguments::{Omitted, map_with_defaults};
use super::characters::digit_value;
use crate::rows::{self, Boolean, Double, Int, Text};
use crate::{Binding, Call, Function, Scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["levenshtein"],
        parameters: "left, right [, threshold]",
        description: "The fewest characters to insert, delete or replace so that the strings are \
            equal, or -1 if that is over the threshold. A NULL threshold gives NULL.",
        binding: Binding::Scalar(levenshtein),
    },
    Function {
        names: &["jaro_winkler_similarity"],
        parameters: "left, right",
        description: "The Jaro-Winkler similarity of two strings, from 0 to 1.",
        binding: Binding::Scalar(jaro_winkler_similarity),
    },
    Function {
        names: &["soundex"],
        parameters: "text",
        description: "The Soundex code of an English name. Text that does not start with an ASCII \
            letter stays as it is.",
        binding: Binding::Scalar(soundex),
    },
    Function {
        names: &["luhn_check"],
        parameters: "text",
        description: "Whether the text is all digits, and ends in the right Luhn check digit.",
        binding: Binding::Scalar(luhn_check),
    },
];

fn levenshtein(call: &Call) -> Result<Scalar> {
    let scalar = map_with_defaults::<(Text, Text, Int), Int>(
        call,
        &[Omitted::Int(i32::MAX)],
        |(left, right, most)| Ok(Some(edit_distance(left, right, most)?.unwrap_or(-1))),
    );
    scalar.map(Scalar::infallible)
}

fn edit_distance(left: &str, right: &str, most: i32) -> Result<Option<i32>> {
    // The distance from the part of `left` that has been read to each prefix of `right`.
    let mut distances: Vec<i32> = (0..=right.chars().count() as i32).collect();
    for character in left.chars() {
        check_cancelled_if_long(right.len())?;
        let mut diagonal = distances[0];
        distances[0] += 1;
        for (index, other) in right.chars().enumerate() {
            let replaced = diagonal + i32::from(character != other);
            diagonal = distances[index + 1];
            distances[index + 1] = replaced.min(diagonal + 1).min(distances[index] + 1);
        }
        if distances.iter().all(|distance| *distance > most) {
            return Ok(None);
        }
    }
    Ok(distances.pop().filter(|distance| *distance <= most))
}

/// Looks for a cancellation before each pass over a long text, as their cost adds up to a square.
fn check_cancelled_if_long(length: usize) -> Result<()> {
    const LONG: usize = 256;
    if length >= LONG {
        return check_cancelled();
    }
    Ok(())
}

fn jaro_winkler_similarity(call: &Call) -> Result<Scalar> {
    let scalar = rows::map::<(Text, Text), Double>(call, |(left, right)| {
        if left == right {
            return Ok(Some(1.0));
        }
        let left: Vec<_> = left.encode_utf16().collect();
        let right: Vec<_> = right.encode_utf16().collect();
        let jaro = if left.len() > right.len() {
            jaro(&right, &left)?
        } else {
            jaro(&left, &right)?
        };
        let prefix = left
            .iter()
            .zip(&right)
            .take(4)
            .take_while(|(left, right)| left == right)
            .count();
        Ok(Some(jaro + 0.1 * prefix as f64 * (1.0 - jaro)))
    });
    scalar.map(Scalar::infallible)
}

fn jaro(shorter: &[u16], longer: &[u16]) -> Result<f64> {
    let reach = (longer.len() / 2).saturating_sub(1);
    let mut is_taken = vec![false; longer.len()];
    let mut matched = Vec::new();
    for (index, unit) in shorter.iter().enumerate() {
        check_cancelled_if_long(longer.len())?;
        let mut window = index.saturating_sub(reach)..longer.len().min(index + reach + 1);
        if let Some(partner) = window.find(|other| !is_taken[*other] && longer[*other] == *unit) {
            is_taken[partner] = true;
            matched.push(unit);
        }
    }
    if matched.is_empty() {
        return Ok(0.0);
    }
    let partners = longer
        .iter()
        .zip(is_taken)
        .filter_map(|(unit, is_taken)| is_taken.then_some(unit));
    let transpositions = partners
        .zip(&matched)
        .filter(|(partner, unit)| partner != *unit)
        .count() as f64
        / 2.0;
    let matches = matched.len() as f64;
    let sum = matches / shorter.len() as f64
        + matches / longer.len() as f64
        + (matches - transpositions) / matches;
    Ok(sum / 3.0)
}

fn soundex(call: &Call) -> Result<Scalar> {
    let scalar = rows::text::<(Text,)>(call, |(text,), result| {
        let mut letters = text.chars().map(|letter| letter.to_ascii_uppercase());
        let Some(first) = letters.next().filter(char::is_ascii_alphabetic) else {
            result.push_str(text);
            return Ok(Some(()));
        };
        result.push(first);
        let mut previous = sound(first);
        for current in letters
            .filter(|letter| !matches!(letter, 'H' | 'W'))
            .map(sound)
        {
            if current != previous {
                result.extend(current);
            }
            previous = current;
        }
        result.push_str("000");
        result.truncate(4);
        Ok(Some(()))
    });
    scalar.map(Scalar::infallible)
}

fn sound(letter: char) -> Option<char> {
    match letter {
        'B' | 'F' | 'P' | 'V' => Some('1'),
        'C' | 'G' | 'J' | 'K' | 'Q' | 'S' | 'X' | 'Z' => Some('2'),
        'D' | 'T' => Some('3'),
        'L' => Some('4'),
        'M' | 'N' => Some('5'),
        'R' => Some('6'),
        _ => None,
    }
}

fn luhn_check(call: &Call) -> Result<Scalar> {
    let scalar = rows::map::<(Text,), Boolean>(call, |(text,)| {
        let remainder = text
            .chars()
            .rev()
            .enumerate()
            .try_fold(0, |sum, (index, digit)| {
                let weighted = digit_value(digit)? << (index % 2);
                Some((sum + weighted / 10 + weighted) % 10)
            });
        Ok(Some(!text.is_empty() && remainder == Some(0)))
    });
    scalar.map(Scalar::infallible)
}
