//! Tokens as Spark reads them: strings in either quotes with backslash escapes, and names in
//! backticks.

use redeal_common::{Error, Result};

use super::Position;

const MAX_STATEMENT_BYTES: usize = 16 << 20;

/// Longer symbols come first. `>>` is two tokens, since it also ends nested types.
const SYMBOLS: [&str; 39] = [
    "<=>", "!~*", "<>", "!=", "<=", ">=", "==", "!>", "!<", "<<", "||", "->", "=>", "::", "|>",
    "!~", "~*", "(", ")", "[", "]", ",", ".", ";", ":", "+", "-", "*", "/", "%", "&", "|", "^",
    "~", "!", "=", "<", ">", "?",
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TokenKind {
    /// A keyword or a name, as it was written.
    Word(String),
    /// A name in backticks.
    QuotedName(String),
    /// A number as it was written, with its suffix, as in `1.5D`.
    Number(String),
    String(String),
    /// The digits of `X'1F'`.
    Hex(String),
    Symbol(&'static str),
    /// A `?`, with the number of those before it.
    Parameter(usize),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: TokenKind,
    /// Where the token starts and ends in the statement, in bytes.
    pub start: usize,
    pub end: usize,
}

/// The tokens of a statement, the last of which is [`TokenKind::End`].
pub(super) fn tokenize(sql: &str) -> Result<Vec<Token>> {
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(Error::invalid(format!(
            "the statement is longer than {} MB",
            MAX_STATEMENT_BYTES >> 20
        )));
    }
    let mut tokens = Vec::new();
    let mut start = 0;
    let mut parameters = 0;
    while start < sql.len() {
        let failed = |cause| syntax_error(cause, Position::of(sql, start));
        let (mut kind, length) = next_token(&sql[start..]).map_err(failed)?;
        if kind == Some(TokenKind::Symbol("?")) {
            kind = Some(TokenKind::Parameter(parameters));
            parameters += 1;
        }
        tokens.extend(kind.map(|kind| Token {
            kind,
            start,
            end: start + length,
        }));
        start += length;
    }
    tokens.push(Token {
        kind: TokenKind::End,
        start,
        end: start,
    });
    Ok(tokens)
}

pub(super) fn syntax_error(cause: String, Position { line, column }: Position) -> Error {
    Error::invalid(format!(
        "syntax error: {cause} at Line: {line}, Column: {column}"
    ))
}

/// The statement with `?` for each string and number, and without its comments.
pub(crate) fn without_literals(sql: &str) -> String {
    let mut shown = String::new();
    let mut rest = sql;
    while !rest.is_empty() {
        let Ok((kind, length)) = next_token(rest) else {
            return String::new();
        };
        let (text, after) = rest.split_at(length);
        shown.push_str(match kind {
            Some(TokenKind::Number(_) | TokenKind::String(_) | TokenKind::Hex(_)) => "?",
            None if !text.trim().is_empty() => " ",
            _ => text,
        });
        rest = after;
    }
    shown
}

/// Returns the hints after the first `SELECT` of a query itself, in capitals and without spaces. The
/// queries of its `WITH` do not count.
pub(super) fn head_hints(query: &str) -> String {
    let mut hints = String::new();
    let mut rest = query;
    let mut depth = 0;
    let mut has_begun = false;
    let mut follows_select = false;
    while !rest.is_empty()
        && let Ok((kind, length)) = next_token(rest)
    {
        let (text, after) = rest.split_at(length);
        rest = after;
        match kind {
            None if follows_select && text.starts_with("/*+") => {
                hints.extend(text.split_whitespace())
            }
            None => {}
            Some(_) if follows_select => break,
            // Parentheses around the whole query do not count.
            Some(TokenKind::Symbol("(")) => depth += i32::from(has_begun),
            Some(TokenKind::Symbol(")")) => depth -= 1,
            Some(_) => {
                has_begun = true;
                follows_select = depth == 0 && text.eq_ignore_ascii_case("select");
            }
        }
    }
    hints.to_uppercase()
}

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The token that the text starts with and its length. Space and comments are no token.
fn next_token(text: &str) -> Result<(Option<TokenKind>, usize), String> {
    let length_while = |test: fn(char) -> bool| text.find(|c| !test(c)).unwrap_or(text.len());
    let (kind, length) = match text.as_bytes() {
        [b'-', b'-', ..] => return Ok((None, text.find('\n').map_or(text.len(), |end| end + 1))),
        [b'/', b'*', ..] => return Ok((None, comment_length(text)?)),
        _ if text.starts_with(char::is_whitespace) => {
            return Ok((None, length_while(char::is_whitespace)));
        }
        [quote @ (b'\'' | b'"'), ..] => {
            let length = quoted_length(text, true).ok_or("Unterminated string literal")?;
            (
                TokenKind::String(unescape(&text[1..length - 1], char::from(*quote))),
                length,
            )
        }
        [b'`', ..] => {
            let length = quoted_length(text, false).ok_or("a name in backticks is never closed")?;
            (
                TokenKind::QuotedName(text[1..length - 1].replace("``", "`")),
                length,
            )
        }
        [
            prefix @ (b'r' | b'R' | b'x' | b'X'),
            quote @ (b'\'' | b'"'),
            ..,
        ] => {
            let (inner, _) = text[2..]
                .split_once(char::from(*quote))
                .ok_or("Unterminated string literal")?;
            let kind = if prefix.eq_ignore_ascii_case(&b'r') {
                TokenKind::String
            } else {
                TokenKind::Hex
            };
            (kind(inner.to_owned()), inner.len() + 3)
        }
        [b'0', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let length = length_while(is_word_part);
            (TokenKind::Hex(text[2..length].to_owned()), length)
        }
        _ if let Some(length) = number_length(text) => {
            (TokenKind::Number(text[..length].to_owned()), length)
        }
        _ if text.starts_with(is_word_part) => {
            let length = length_while(is_word_part);
            (TokenKind::Word(text[..length].to_owned()), length)
        }
        _ => match SYMBOLS.into_iter().find(|symbol| text.starts_with(symbol)) {
            Some(symbol) => (TokenKind::Symbol(symbol), symbol.len()),
            None => {
                return Err(format!(
                    "unexpected character {:?}",
                    text.chars().next().unwrap_or_default()
                ));
            }
        },
    };
    Ok((Some(kind), length))
}

/// The length of the comment that starts the text. Comments nest.
fn comment_length(text: &str) -> Result<usize, String> {
    let mut depth = 0;
    let mut at = 0;
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        match pair {
            b"/*" => depth += 1,
            b"*/" => depth -= 1,
            _ => {
                at += 1;
                continue;
            }
        }
        at += 2;
        if depth == 0 {
            return Ok(at);
        }
    }
    Err("a comment is never closed".into())
}

/// The length of quoted text with both of its quotes. A doubled quote does not end it.
fn quoted_length(text: &str, has_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = bytes[0];
    let mut at = 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte == quote && bytes.get(at + 1) == Some(&quote) => 2,
            byte if byte == quote => return Some(at + 1),
            _ => 1,
        };
    }
}

/// The length of the number that starts the text. Digits that run into other letters than a suffix,
/// as in `1st`, are a name.
fn number_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let after_digits = |from: usize| {
        from + bytes[from..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count()
    };
    let mut end = after_digits(0);
    if bytes.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    if !bytes[..end].iter().any(u8::is_ascii_digit) {
        return None;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let exponent = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
        if after_digits(exponent) > exponent {
            end = after_digits(exponent);
        }
    }
    let suffix = text[end..]
        .split(|c| !is_word_part(c))
        .next()
        .unwrap_or_default();
    let is_known = ["", "y", "s", "l", "f", "d", "bd"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(suffix));
    is_known.then_some(end + suffix.len())
}

fn unescape(raw: &str, quote: char) -> String {
    let mut text = String::with_capacity(raw.len());
    let mut chars = raw.chars();
    while let Some(c) = chars.next() {
        if c == quote {
            text.extend(chars.next());
            continue;
        }
        if c != '\\' {
            text.push(c);
            continue;
        }
        let rest = chars.as_str();
        let code = |digits: Option<&str>, radix| {
            let digits =
                digits.filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
            char::from_u32(u32::from_str_radix(digits, radix).ok()?)
        };
        let coded = match rest.chars().next() {
            Some('u') => code(rest.get(1..5), 16).zip(Some(5)),
            Some('U') => code(rest.get(1..9), 16).zip(Some(9)),
            Some('0' | '1') => code(rest.get(..3), 8).zip(Some(3)),
            _ => None,
        };
        if let Some((c, length)) = coded {
            text.push(c);
            chars = rest[length..].chars();
            continue;
        }
        match chars.next() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            // The wildcards keep their backslash, for LIKE.
            Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
            other => text.extend(other),
        }
    }
    text
}
