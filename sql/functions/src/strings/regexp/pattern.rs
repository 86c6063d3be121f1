//! A compiled regular expression, which finds, splits and replaces as Java's `Matcher` does.

use std::ops::Range;
use std::sync::OnceLock;

use redeal_common::{Error, Result, check_cancelled};
use regex::{CaptureLocations, Regex};

use super::translate::{Engine, Features, Group, translate};
use crate::rows::check_batch_bytes;
use crate::strings::arguments::shown;

/// The most steps back that a search may take. It stops a pattern whose cost is exponential within
/// a few seconds.
const BACKTRACK_LIMIT: usize = 100_000_000;

/// The most bytes that a compiled pattern may take.
const SIZE_LIMIT: usize = 32 << 20;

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
    backtracker: OnceLock<Result<fancy_regex::Regex>>,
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

    fn backtracker(&self) -> Result<&fancy_regex::Regex> {
        self.backtracker
            .get_or_init(|| compile_backtracker(&self.source))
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
            None => {
                check_cancelled()?;
                let found = self.backtracker()?.is_match(text);
                found.map_err(|_| self.too_costly(text))
            }
        }
    }

    fn too_costly(&self, text: &str) -> Error {
        Error::data(format!(
            "the regular expression {} takes too many steps on {}",
            shown(&self.source),
            shown(text)
        ))
    }

    /// Starts a search for whole matches.
    pub fn search<'t>(&self, text: &'t str) -> Result<Search<'_, 't>> {
        let state = match self
            .automaton_for(text)
            .filter(|_| !self.features.repeats_empty_match)
        {
            Some(automaton) => State::Automaton(automaton),
            None => State::Backtracker(self.backtracker()?, None),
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

fn compile_backtracker(source: &str) -> Result<fancy_regex::Regex> {
    let translation =
        translate(source, Engine::Backtracker).map_err(|reason| unusable(source, &reason))?;
    let mut builder = fancy_regex::RegexBuilder::new(&translation.source);
    builder
        .backtrack_limit(BACKTRACK_LIMIT)
        .delegate_size_limit(SIZE_LIMIT);
    builder.backref_fold(Some(|letter| letter.to_ascii_lowercase()));
    builder.build().map_err(|error| {
        use fancy_regex::CompileError::{
            FeatureNotYetSupported, InvalidBackref, LookBehindNotConst,
        };
        let reason = match error {
            fancy_regex::Error::CompileError(cause) => match *cause {
                LookBehindNotConst | FeatureNotYetSupported(_) => {
                    "such a look-behind is not supported"
                }
                InvalidBackref(_) => "it refers back to a group that it lacks",
                _ => "it is too large",
            },
            _ => "it is too complex",
        };
        unusable(source, reason)
    })
}

fn unusable(source: &str, reason: &str) -> Error {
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
    state: State<'p, 't>,
}

/// The engine of a search, with the groups of the latest match.
enum State<'p, 't> {
    Automaton(&'p Regex),
    AutomatonWithGroups(&'p Regex, CaptureLocations),
    Backtracker(
        &'p fancy_regex::Regex,
        Option<fancy_regex::Captures<'t, str>>,
    ),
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
                check_cancelled()?;
                *groups = regex
                    .captures_from_pos(text, start)
                    .map_err(|_| self.pattern.too_costly(text))?;
                groups
                    .as_ref()
                    .and_then(|groups| groups.get(0))
                    .map(|found| found.range())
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
            State::Backtracker(_, groups) => groups
                .as_ref()
                .and_then(|all| all.get(index))
                .map(|group| group.as_str()),
        })
    }
}
