//! Splits a script into statements without parsing them, so that those before a broken one still
//! run.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use redeal_formats::IntervalField::{Hour, Minute, Second};
use redeal_formats::interval::{UnitList, parse_day_time};
use redeal_formats::time::{SECOND, offset_name};

use crate::parse::{Question, Statement, parse};
use crate::settings::Settings;

/// One statement of a script, without its semicolon or the comments before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The SQL text of the statement.
    pub text: String,
    /// The line of the script on which the statement starts, counting from 1.
    pub line: u32,
    /// The column at which the statement starts, counting characters from 1.
    pub column: u32,
    /// Which of its statement's jobs the piece is, if the statement has several.
    pub part: Option<u32>,
}

impl Piece {
    /// Makes a piece of a statement that stands in no script.
    pub fn new(text: String) -> Self {
        Self {
            text,
            line: 1,
            column: 1,
            part: None,
        }
    }

    /// Returns a piece for each job of the statement. Only `FROM … INSERT … INSERT` has several:
    /// one that copies the source, one for each insert, and one that drops the copy.
    pub fn into_jobs(self) -> Vec<Self> {
        let Ok(Statement::MultiInsert(multi)) = parse(&self.text) else {
            return vec![self];
        };
        let job = |part| Self {
            part: Some(part),
            ..self.clone()
        };
        (0..multi.inserts.len() as u32 + 2).map(job).collect()
    }

    /// Gives the text after the keyword, if this is a `RESET` statement.
    pub fn reset(&self) -> Option<&str> {
        after_keyword(&self.text, "reset")
    }

    /// Gives the text after the keyword, if this is a `SET` statement. A setting's value is free
    /// text, not SQL.
    ///
    /// `SET TIME ZONE` is given as the setting that it stands for.
    pub fn setting(&self) -> Option<Cow<'_, str>> {
        let setting = after_keyword(&self.text, "set")?;
        let assignment = after_keyword(setting, "var").or(after_keyword(setting, "variable"));
        if assignment.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('=')) {
            return None;
        }
        Some(
            match after_keyword(setting, "time").and_then(|rest| after_keyword(rest, "zone")) {
                Some(zone) => format!("redeal.timezone={}", zone_id(zone)).into(),
                None => setting.into(),
            },
        )
    }

    /// Makes the message that submits this statement with these settings. The message has no
    /// position among the script's jobs, no seed and no key.
    pub fn into_statement(
        self,
        settings: &Settings,
        working_directory: &Path,
    ) -> redeal_proto::Statement {
        redeal_proto::Statement {
            sql: self.text,
            line: self.line,
            column: self.column,
            settings: settings
                .values()
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            working_directory: working_directory.to_string_lossy().into_owned(),
            ..Default::default()
        }
    }

    /// Whether the statement parses as a query.
    pub fn is_query(&self) -> bool {
        matches!(
            parse(&self.text),
            Ok(Statement::Query(_) | Statement::Show(Question::Diff(_)))
        )
    }

    /// Gives the database that a `USE` statement names. Once the statement has succeeded, that
    /// database is the setting `redeal.database`.
    pub fn database(&self) -> Option<String> {
        let statement = self
            .text
            .get(..3)
            .filter(|start| start.eq_ignore_ascii_case("use"))
            .and_then(|_| parse(&self.text).ok());
        if let Some(Statement::Use(database)) = statement {
            Some(database)
        } else {
            None
        }
    }
}

/// The rest of a text that starts with the keyword.
fn after_keyword<'a>(text: &'a str, keyword: &str) -> Option<&'a str> {
    let (word, rest) = text.split_at(
        text.find(|c: char| c.is_whitespace() || "'\"".contains(c))
            .unwrap_or(text.len()),
    );
    word.eq_ignore_ascii_case(keyword).then(|| rest.trim())
}

/// The zone that follows `SET TIME ZONE`. Text that is not a zone stays as it is, for the setting
/// to refuse.
fn zone_id(written: &str) -> String {
    // Results must not depend on the machine, so its zone is never used.
    if written.eq_ignore_ascii_case("local") {
        return Settings::default().timezone;
    }
    let offset = after_keyword(written, "interval").and_then(|units| {
        let with_fields = [(Hour, Minute), (Hour, Second), (Minute, Second)];
        let with_fields = with_fields
            .into_iter()
            .find_map(|(start, end)| parse_day_time(written, start, end));
        with_fields.or_else(|| {
            UnitList::parse(&units.replace('\'', " "))
                .filter(|list| list.months == 0)?
                .day_time()
        })
    });
    offset
        .filter(|offset| offset % SECOND == 0)
        .map_or_else(|| written.to_owned(), offset_name)
}

/// A script that has been split into its statements.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Script {
    /// The statements, in the order of the script.
    pub pieces: Vec<Piece>,
    /// Whether the last statement lacks its semicolon.
    pub open_ended: bool,
}

impl Script {
    /// Splits a script at each semicolon outside quotes and comments. Empty statements are dropped.
    pub fn split(script: &str) -> Self {
        let script = script.trim_start_matches('\u{feff}');
        let mut split = Self::default();
        let mut current: Option<(usize, u32, u32)> = None;
        let mut at = 0;
        let mut end = 0;
        let mut line = 1;
        let mut column = 1;
        while at < script.len() {
            let (length, is_code) = next_token(&script[at..]);
            let token = &script[at..at + length];
            if token == ";" {
                split.push(script, current.take(), end);
            } else if is_code {
                current.get_or_insert((at, line, column));
                end = at + length;
            }
            for c in token.chars() {
                if c == '\n' {
                    line += 1;
                    column = 1;
                } else {
                    column += 1;
                }
            }
            at += length;
        }
        split.open_ended = current.is_some();
        split.push(script, current, end);
        split
    }

    fn push(&mut self, script: &str, start: Option<(usize, u32, u32)>, end: usize) {
        self.pieces.extend(start.map(|(start, line, column)| Piece {
            text: script[start..end].into(),
            line,
            column,
            part: None,
        }));
    }
}

/// Each quoted text or single character that is neither space nor comment, with its offset.
pub(crate) fn code_tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let code = all_tokens(text).filter(|(_, is_code)| *is_code);
    code.map(|(range, _)| (range.start, &text[range]))
}

/// The place of each quoted text, comment or single character, and whether it is code.
pub(crate) fn all_tokens(text: &str) -> impl Iterator<Item = (Range<usize>, bool)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at;
        let (length, is_code) = next_token(&text[at..]);
        at += length;
        (length > 0).then_some((start..at, is_code))
    })
}

/// The length of the quoted text, comment or single character that comes next, and whether it is
/// code. An unclosed comment counts as code, so that the parser reports it.
fn next_token(text: &str) -> (usize, bool) {
    let bytes = text.as_bytes();
    match bytes {
        [b'-', b'-', ..] => (text.find('\n').unwrap_or(text.len()), false),
        [b'/', b'*', ..] => {
            let mut at = 2;
            let mut depth = 1;
            while at < bytes.len() && depth > 0 {
                match &bytes[at..] {
                    [b'/', b'*', ..] => {
                        at += 2;
                        depth += 1;
                    }
                    [b'*', b'/', ..] => {
                        at += 2;
                        depth -= 1;
                    }
                    _ => at += 1,
                }
            }
            (at, depth > 0)
        }
        [quote @ (b'\'' | b'"' | b'`'), ..] => {
            let mut at = 1;
            while at < bytes.len() && bytes[at] != *quote {
                at += if bytes[at] == b'\\' && *quote != b'`' {
                    2
                } else {
                    1
                };
            }
            ((at + 1).min(bytes.len()), true)
        }
        _ => text
            .chars()
            .next()
            .map_or((0, false), |c| (c.len_utf8(), !c.is_whitespace())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_and_comments_do_not_split() {
        let script =
            Script::split("-- a;\n select ';\\';', `é;` /* ; /* ; */ ; */ + 1 -- b;\n;; SET x = 1");
        let pieces: Vec<_> = script
            .pieces
            .iter()
            .map(|piece| (piece.text.as_str(), piece.line, piece.column))
            .collect();
        assert_eq!(
            pieces,
            [
                ("select ';\\';', `é;` /* ; /* ; */ ; */ + 1", 2, 2),
                ("SET x = 1", 3, 4)
            ]
        );
        assert!(script.open_ended);
        assert_eq!(script.pieces[1].setting().as_deref(), Some("x = 1"));
    }

    #[test]
    fn set_time_zone_is_a_setting() {
        let cases = [
            ("'Asia/Tokyo'", "'Asia/Tokyo'"),
            ("local", "UTC"),
            ("INTERVAL -8 HOURS", "-08:00"),
            ("INTERVAL '5' HOUR '45' MINUTE", "+05:45"),
            ("INTERVAL '-03:30' HOUR TO MINUTE", "-03:30"),
            ("INTERVAL 1 MONTH", "INTERVAL 1 MONTH"),
        ];
        for (written, zone) in cases {
            let piece = Piece::new(format!("set time  zone {written}"));
            assert_eq!(piece.setting().unwrap(), format!("redeal.timezone={zone}"));
        }
    }

    #[test]
    fn unclosed_text_reaches_the_parser() {
        for script in ["select 'a; b\\", "/* a; b"] {
            assert_eq!(Script::split(script).pieces[0].text, script);
        }
    }
}
