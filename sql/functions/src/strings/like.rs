//! `LIKE` and `ILIKE`.

use std::cell::RefCell;

use itertools::Itertools;
use memchr::memmem::Finder;
use redeal_common::{Error, Result, check_cancelled};

use super::arguments::{Omitted, constant_text, map_with_defaults, shown};
use super::changing::push_lower;
use super::compiled::Compiled;
use crate::rows::{Boolean, Text};
use crate::{Binding, Call, Function, Scalar};

pub(super) const FUNCTIONS: &[Function] = &[
    Function {
        names: &["like"],
        parameters: "text, pattern [, escape]",
        description: "Whether the whole text fits a pattern, in which `_` is any character and `%` \
            is any run of them. The escape character, by default a backslash, may stand only \
            before those and itself. Also `text LIKE pattern ESCAPE escape`.",
        binding: Binding::Scalar(|call| like(call, Case::Heeded)),
    },
    Function {
        names: &["ilike"],
        parameters: "text, pattern [, escape]",
        description: "Like `like`, in any letter case.",
        binding: Binding::Scalar(|call| like(call, Case::Ignored)),
    },
];

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Heeded,
    Ignored,
}

fn like(call: &Call, case: Case) -> Result<Scalar> {
    thread_local! {
        /// The text of a row in lower case.
        static LOWER: RefCell<String> = RefCell::default();
    }
    let escape = if call.arity(2..=3)? == 3 {
        escape_character(call)?
    } else {
        '\\'
    };
    let patterns = Compiled::new(call, 1, move |pattern| match case {
        Case::Heeded => Pattern::new(pattern, escape),
        Case::Ignored => Pattern::new(&pattern.to_lowercase(), escape),
    })?;
    let can_fail = patterns.constant().is_none();
    let scalar = map_with_defaults::<(Text, Text, Text), Boolean>(
        call,
        &[Omitted::Text("\\")],
        move |(text, source, _)| {
            patterns.with(source, |pattern| {
                Ok(Some(match case {
                    Case::Heeded => pattern.matches(text)?,
                    Case::Ignored => LOWER.with_borrow_mut(|lower| {
                        lower.clear();
                        push_lower(text, lower);
                        pattern.matches(lower)
                    })?,
                }))
            })
        },
    )?;
    Ok(Scalar { can_fail, ..scalar })
}

fn escape_character(call: &Call) -> Result<char> {
    let escape = constant_text(call, 2)?.unwrap_or_default();
    escape.chars().exactly_one().map_err(|_| {
        call.refusal(format!(
            "the escape {} is not one character",
            shown(&escape)
        ))
    })
}

/// A pattern, cut at each `%`.
struct Pattern {
    first: Segment,
    middle: Vec<Needle>,
    /// The segment after the last `%`, or `None` if the pattern has no `%`.
    last: Option<Segment>,
}

/// A part of a pattern that has no `%`.
#[derive(Default)]
struct Segment(Vec<Piece>);

enum Piece {
    Literal(String),
    AnyCharacter,
}

/// A segment that may be anywhere in the text.
enum Needle {
    Literal(Box<Finder<'static>>),
    WithWildcards(Segment),
}

impl Pattern {
    fn new(source: &str, escape: char) -> Result<Self> {
        let mut segments = Vec::new();
        let mut current = Segment::default();
        let mut characters = source.chars();
        while let Some(character) = characters.next() {
            match character {
                _ if character == escape => match characters.next() {
                    Some(next) if [escape, '_', '%'].contains(&next) => current.push(next),
                    _ => {
                        return Err(Error::data(format!(
                            "in the pattern {}, the escape character {escape} is not followed by \
                             _, % or itself",
                            shown(source)
                        )));
                    }
                },
                '%' => segments.push(std::mem::take(&mut current)),
                '_' => current.0.push(Piece::AnyCharacter),
                _ => current.push(character),
            }
        }
        let mut segments = segments.into_iter();
        Ok(match segments.next() {
            Some(first) => Self {
                first,
                middle: segments.map(Needle::new).collect(),
                last: Some(current),
            },
            None => Self {
                first: current,
                middle: Vec::new(),
                last: None,
            },
        })
    }

    fn matches(&self, text: &str) -> Result<bool> {
        let Some(rest) = self.first.strip_from_start(text) else {
            return Ok(false);
        };
        let Some(last) = &self.last else {
            return Ok(rest.is_empty());
        };
        let Some(mut rest) = last.strip_from_end(rest) else {
            return Ok(false);
        };
        // The earliest place of each segment leaves the most text for those after it.
        for needle in &self.middle {
            match needle.skip_past(rest)? {
                Some(after) => rest = after,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Segment {
    fn push(&mut self, character: char) {
        match self.0.last_mut() {
            Some(Piece::Literal(literal)) => literal.push(character),
            _ => self.0.push(Piece::Literal(character.into())),
        }
    }

    fn strip_from_start<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_fold(text, |rest, piece| match piece {
            Piece::Literal(literal) => rest.strip_prefix(literal.as_str()),
            Piece::AnyCharacter => rest.strip_prefix(|_| true),
        })
    }

    fn strip_from_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_rfold(text, |rest, piece| match piece {
            Piece::Literal(literal) => rest.strip_suffix(literal.as_str()),
            Piece::AnyCharacter => rest.strip_suffix(|_| true),
        })
    }
}

impl Needle {
    fn new(segment: Segment) -> Self {
        match &segment.0[..] {
            [] => Self::Literal(Box::new(Finder::new(""))),
            [Piece::Literal(literal)] => Self::Literal(Box::new(Finder::new(literal).into_owned())),
            _ => Self::WithWildcards(segment),
        }
    }

    /// What follows the first occurrence in the text.
    fn skip_past<'a>(&self, text: &'a str) -> Result<Option<&'a str>> {
        const TRIES_BETWEEN_CHECKS: usize = 1024;
        let segment = match self {
            Self::Literal(finder) => {
                let found = finder.find(text.as_bytes());
                return Ok(found.map(|start| &text[start + finder.needle().len()..]));
            }
            Self::WithWildcards(segment) => segment,
        };
        for (tries, (start, _)) in (1_usize..).zip(text.char_indices()) {
            if let Some(rest) = segment.strip_from_start(&text[start..]) {
                return Ok(Some(rest));
            }
            // The cost is the text's length times the segment's.
            if tries.is_multiple_of(TRIES_BETWEEN_CHECKS) {
                check_cancelled()?;
            }
        }
        Ok(None)
    }
}
