//! A compiled regular expression, which finds, splits and replaces as Java's `Matcher` does.

use std::ops::Range;
use std::sync::OnceLock;

use redeal_common::{Error, Result};
use regex::{CaptureLocations, Regex};

use super::backtracker::{Backtracker, GroupRanges};
use super::translate::{Engine, Features, Group, translate};
use crate::rows::check_batch_bytes;
use crate::strings::arguments::shown;

/// The most bytes that a compiled pattern may take.
pub(super) const SIZE_LIMIT: usize = 32 << 20;

/// One of Java's regular expressions.
///
/// The `regex` crate runs in linear time, but lacks look-around, and so cannot spell Java's `$` and
/// `\b`. It is used for each text on which its own anchors mean the same, which is nearly all. The
/// other texts go to `fancy-regex`.
pub(in crate::strings) struct Pattern {
    source: String,
    features: Features,
    /// The capturing groups, from the first.
    groups: Vec<Group>,
    automaton: Option<Regex>,
    backtracker: OnceLock<Result<Backtracker>>,
}

impl Pattern {
    /// Compiles a pattern, or says what is wrong with it or not supported.
    pub fn new(source: &str) -> Result<Self> {
        let translation =
            translate(source, Engine::Automaton).map_err(|reason| unusable(source, &reason))?;
        let mut pattern = Self {
            source: source.into(),
            features: translation.features,
            groups: translation.groups,
            automaton: None,
            backtracker: OnceLock::new(),
        };
        if pattern.features.needs_backtracking {
            pattern.backtracker()?;
        } else {
            let automaton = regex::RegexBuilder::new(&translation.source)
                .size_limit(SIZE_LIMIT)
                .build();
            pattern.automaton = Some(automaton.map_err(|_| unusable(source, "it is too large"))?);
        }
        Ok(pattern)
    }

    fn backtracker(&self) -> Result<&Backtracker> {
        self.backtracker
            .get_or_init(|| Backtracker::new(&self.source))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The automaton, if its anchors mean what Java's do in this text.
    fn automaton_for(&self, text: &str) -> Option<&Regex> {
        let is_line_break =
            |character| matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}');
        let differs = (self.features.has_word_boundary && !text.is_ascii())
            || (self.features.has_end_anchor && text.ends_with(is_line_break))
            || (self.features.has_line_anchor && (text.is_empty() || text.contains(is_line_break)));
        self.automaton.as_ref().filter(|_| !differs)
    }

    /// Whether some text can make a search give up.
    pub fn can_fail(&self) -> bool {
        self.features != Features::default()
    }

    /// Whether the pattern matches anywhere in the text.
    pub fn is_match(&self, text: &str) -> Result<bool> {
        match self.automaton_for(text) {
            Some(automaton) => Ok(automaton.is_match(text)),
            None => self.backtracker()?.is_match(text),
        }
    }

    /// Starts a search for whole matches.
    pub fn search<'t>(&self, text: &'t str) -> Result<Search<'_, 't>> {
        let state = match self
            .automaton_for(text)
            .filter(|_| !self.features.repeats_empty_match)
        {
            Some(automaton) => State::Automaton(automaton),
            None => State::Backtracker(self.backtracker()?, Vec::new()),
        };
        Ok(Search {
            pattern: self,
            text,
            next_start: Some(0),
            state,
        })
    }

    /// Starts a search that also finds the groups of each match.
    pub fn search_with_groups<'t>(&self, text: &'t str) -> Result<Search<'_, 't>> {
        let mut search = self.search(text)?;
        if let State::Automaton(automaton) = search.state {
            search.state = State::AutomatonWithGroups(automaton, automaton.capture_locations());
        }
        Ok(search)
    }

    /// Checks that the pattern has a group with this number.
    pub fn group_index(&self, number: i32) -> Result<usize> {
        usize::try_from(number)
            .ok()
            .filter(|index| *index <= self.groups.len())
            .ok_or_else(|| {
                Error::data(format!(
                    "the regular expression {} has no group {number}",
                    shown(&self.source)
                ))
            })
    }

    /// Adds the parts between matches to an empty list. There is at least one, and at most `limit`
    /// if that is positive.
    pub fn split<'t>(&self, text: &'t str, limit: i32, parts: &mut Vec<&'t str>) -> Result<()> {
        let mut search = self.search(text)?;
        let mut start = 0;
        while parts.len() + 1 != limit.max(0) as usize
            && let Some(found) = search.advance()?
        {
            // The empty pattern gives the characters, with no empty part after them.
            let is_past_last_character = self.source.is_empty() && found.start == text.len();
            if found.end > 0 && !is_past_last_character {
                parts.push(&text[start..found.start]);
                start = found.end;
            }
        }
        parts.push(&text[start..]);
        Ok(())
    }

    /// Appends the text with each match replaced.
    pub fn replace_all(&self, text: &str, replacement: &str, result: &mut String) -> Result<()> {
        let mut search = if replacement.contains('$') {
            self.search_with_groups(text)?
        } else {
            self.search(text)?
        };
        let mut copied = 0;
        while let Some(found) = search.advance()? {
            result.push_str(&text[copied..found.start]);
            self.expand(replacement, &search, result)?;
            check_batch_bytes(result.len())?;
            copied = found.end;
        }
        result.push_str(&text[copied..]);
        Ok(())
    }

    fn expand(&self, replacement: &str, search: &Search, result: &mut String) -> Result<()> {
        let malformed = |reason: &str| {
            Error::data(format!(
                "in the replacement {}, {reason}",
                shown(replacement)
            ))
        };
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => result.push(
                    characters
                        .next()
                        .ok_or_else(|| malformed("nothing follows the last backslash"))?,
                ),
                '$' => {
                    let Some((group, rest)) = self.group_reference(characters.as_str()) else {
                        let error = malformed("a $ is not followed by one of the pattern's groups");
                        return Err(
                            error.with_hint("put a backslash before a $ that stands for itself")
                        );
                    };
                    result.push_str(search.group(group)?.unwrap_or_default());
                    characters = rest.chars();
                }
                _ => result.push(character),
            }
        }
        Ok(())
    }

    /// Reads what follows a `$`: a name in braces, or as many digits as still name a group. Gives
    /// the rest too.
    fn group_reference<'r>(&self, text: &'r str) -> Option<(usize, &'r str)> {
        if let Some(braced) = text.strip_prefix('{') {
            let (name, rest) = braced.split_once('}')?;
            return Some((
                self.groups
                    .iter()
                    .position(|group| group.name.as_deref() == Some(name))?
                    + 1,
                rest,
            ));
        }
        let mut reference = None;
        let mut number = 0;
        for (offset, digit) in text.bytes().take_while(u8::is_ascii_digit).enumerate() {
            number = number * 10 + usize::from(digit - b'0');
            if number > self.groups.len() {
                break;
            }
            reference = Some((number, &text[offset + 1..]));
        }
        reference
    }
}

pub(super) fn unusable(source: &str, reason: &str) -> Error {
    Error::data(format!(
        "the regular expression {} cannot be used: {reason}",
        shown(source)
    ))
}

/// The matches of a pattern in one text, from left to right.
pub(in crate::strings) struct Search<'p, 't> {
    pattern: &'p Pattern,
    text: &'t str,
    /// The offset at which the next match is sought, or `None` once the text is used up.
    next_start: Option<usize>,
    state: State<'p>,
}

/// The engine of a search, with the groups of the latest match.
enum State<'p> {
    Automaton(&'p Regex),
    AutomatonWithGroups(&'p Regex, CaptureLocations),
    Backtracker(&'p Backtracker, GroupRanges),
}

impl<'t> Search<'_, 't> {
    /// Finds the next match. As in Java, an empty match may directly follow one that is not empty.
    pub fn advance(&mut self) -> Result<Option<Range<usize>>> {
        let Some(start) = self.next_start else {
            return Ok(None);
        };
        let text = self.text;
        let found = match &mut self.state {
            State::Automaton(regex) => regex.find_at(text, start).map(|found| found.range()),
            State::AutomatonWithGroups(regex, groups) => regex
                .captures_read_at(groups, text, start)
                .map(|found| found.range()),
            State::Backtracker(regex, groups) => {
                *groups = regex.find_at(text, start)?;
                groups.first().cloned().flatten()
            }
        };
        self.next_start = match &found {
            Some(found) if found.is_empty() => text[found.end..]
                .chars()
                .next()
                .map(|next| found.end + next.len_utf8()),
            Some(found) => Some(found.end),
            None => None,
        };
        Ok(found)
    }

    /// A group of the latest match of [`Pattern::search_with_groups`], unless the group took no
    /// part in it.
    pub fn group(&self, index: usize) -> Result<Option<&'t str>> {
        if index > 0
            && self
                .pattern
                .groups
                .get(index - 1)
                .is_some_and(|group| group.is_inexact)
        {
            let reason = format!(
                "group {index} cannot be read, since it is in a look-behind or a negative \
                 look-ahead"
            );
            return Err(unusable(&self.pattern.source, &reason));
        }
        Ok(match &self.state {
            State::Automaton(_) => None,
            State::AutomatonWithGroups(_, groups) => {
                groups.get(index).map(|(start, end)| &self.text[start..end])
            }
            State::Backtracker(_, groups) => {
                let group = groups.get(index).cloned().flatten();
                group.map(|range| &self.text[range])
            }
        })
    }
}
