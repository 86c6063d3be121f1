//! Tokens as Spark reads them: names in any letter case, strings in either quotes, and backslash escapes.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{DataType, Ident};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};
use redeal_common::{Error, Result};

use super::grammar::Grammar;
use super::{Pairs, TableName};
use crate::errors::unsupported;

const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// Each operator of a chain, as in `a + b + c` or a long union, adds a level to a tree that is walked by recursion,
/// many times over. The parser's own limit counts only parentheses.
const MAX_CHAINED_OPERATORS: usize = 1000;

/// Remembers letter case, which the plan does not have, for the names of results and new columns.
#[derive(Debug, Default)]
pub(crate) struct Spellings {
    by_place: HashMap<Location, String>,
    /// By the name in lower case, with the rank of where it came from. A lower rank wins.
    by_name: HashMap<String, (u8, String)>,
    /// The options that follow a path, by its place.
    pub(super) options: HashMap<Location, Pairs>,
}

impl Spellings {
    /// The identifier as it was written.
    pub fn of(&self, ident: &Ident) -> String {
        self.by_place.get(&ident.span.start).unwrap_or(&ident.value).clone()
    }

    pub(super) fn table_name(&self, parts: &[Ident]) -> Result<TableName> {
        let (qualifier, name) = match parts {
            [name] => (None, name),
            [qualifier, name] => (Some(qualifier.value.clone()), name),
            [hive, database, name] if hive.value == "hive" => (Some(format!("hive.{}", database.value)), name),
            _ => return Err(unsupported("a table name of three parts").with_hint("only hive.<db>.<table> is")),
        };
        let options = self.options.get(&name.span.start).cloned().unwrap_or_default();
        let is_path = qualifier.as_deref().is_some_and(TableName::is_format);
        Ok(TableName { qualifier, name: if is_path { self.of(name) } else { name.value.clone() }, options })
    }

    /// A path's options pass through DataFusion as the name of a catalog, which says where the path stands.
    pub fn options_named(&self, catalog: Option<&str>) -> Pairs {
        let named = self.options.iter().find(|(place, _)| catalog == Some(&place.to_string()));
        named.map(|(_, options)| options.clone()).unwrap_or_default()
    }

    /// Reads a type, or the fields of a struct as in `a int, b string`, and notes how their names are written.
    pub(super) fn parse_type(&mut self, text: &str) -> Result<DataType> {
        let is_type =
            ["struct<", "array<", "map<"].iter().any(|start| text.replace(' ', "").to_lowercase().starts_with(start));
        let (tokens, inner) = tokenize(&if is_type { text.to_owned() } else { format!("struct<{text}>") })?;
        inner.by_name.into_values().for_each(|(_, spelling)| drop(self.note_column(&spelling)));
        Parser::new(&Grammar).with_tokens_with_locations(tokens).parse_data_type().map_err(Error::invalid)
    }

    pub fn restore(&self, name: &str) -> String {
        self.by_name.get(name).map_or(name, |(_, spelling)| spelling).to_owned()
    }

    /// Notes a name that the query gives to a result, and returns it in lower case.
    pub fn note_alias(&mut self, spelling: &str) -> String {
        self.note(0, spelling)
    }

    /// Notes the name of a source's column or field, and returns it in lower case.
    pub fn note_column(&mut self, spelling: &str) -> String {
        self.note(1, spelling)
    }

    fn note(&mut self, rank: u8, spelling: &str) -> String {
        let name = spelling.to_lowercase();
        if self.by_name.get(&name).is_none_or(|(known, _)| rank < *known) {
            self.by_name.insert(name.clone(), (rank, spelling.to_owned()));
        }
        name
    }
}

pub(super) fn tokenize(sql: &str) -> Result<(Vec<TokenWithSpan>, Spellings)> {
    if sql.len() > MAX_STATEMENT_BYTES {
        return Err(Error::invalid(format!("the statement is longer than {} MB", MAX_STATEMENT_BYTES >> 20)));
    }
    let raw = Tokenizer::new(&Grammar, sql).with_unescape(false).tokenize_with_location();
    let mut spellings = Spellings::default();
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for mut token in raw.map_err(|error| Error::invalid(format!("syntax error: {error}")))? {
        match &mut token.token {
            Token::Word(word) => {
                // `1.5D` or `10BD` would otherwise be read as a number with an alias.
                if let Some(TokenWithSpan { token: Token::Number(digits, _), span }) = tokens.last() {
                    let (value, place) = (&word.value, span.start);
                    return Err(Error::invalid(format!("syntax error: '{digits}{value}' is not a number{place}"))
                        .with_hint("write CAST(… AS type) for a typed number, and backticks around such a name"));
                }
                let spelling = word.value.replace("``", "`");
                word.value = spellings.note(2, &spelling);
                spellings.by_place.insert(token.span.start, spelling);
            }
            Token::SingleQuotedString(text) => *text = unescape(text, '\''),
            Token::DoubleQuotedString(text) => token.token = Token::SingleQuotedString(unescape(text, '"')),
            _ => {}
        }
        tokens.push(token);
    }
    check_chains(&tokens)?;
    Ok((tokens, spellings))
}

/// The statement with `?` for each string and number, and without its comments.
pub(crate) fn without_literals(sql: &str) -> String {
    let tokens = Tokenizer::new(&Grammar, sql).with_unescape(false).tokenize().unwrap_or_default();
    let shown = |token: Token| match token {
        Token::Whitespace(Whitespace::SingleLineComment { .. } | Whitespace::MultiLineComment(_)) => " ".into(),
        Token::Word(_) => token.to_string(),
        _ if token.to_string().contains(|c: char| c.is_alphanumeric() || c == '\'' || c == '"') => "?".into(),
        _ => token.to_string(),
    };
    tokens.into_iter().map(shown).collect()
}

fn check_chains(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    /// Within one pair of parentheses. A comma or a branch of a CASE ends a chain of expressions, but not of queries.
    #[derive(Default)]
    struct Level {
        expressions: usize,
        queries: usize,
        /// The greatest depth of the parentheses inside, and of this level with them.
        inside: usize,
        depth: usize,
    }
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::LParen => outer.push(std::mem::take(&mut level)),
            Token::RParen => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inside = level.inside.max(closed.depth);
            }
            Token::Comma => level.expressions = 0,
            Token::Word(word) => match word.keyword {
                UNION | EXCEPT | INTERSECT | JOIN => {
                    level = Level { expressions: 0, queries: level.queries + 1, ..level }
                }
                WHEN => level.expressions = 0,
                AND | OR | XOR | DIV | IS | IN | LIKE | ILIKE | RLIKE | REGEXP | AT | COLLATE => level.expressions += 1,
                _ => {}
            },
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => level.expressions += 1,
        }
        level.depth = level.depth.max(level.expressions + level.queries + level.inside);
        if level.depth > MAX_CHAINED_OPERATORS {
            return Err(Error::invalid(format!(
                "more than {MAX_CHAINED_OPERATORS} operators are chained{}",
                span.start
            ))
            .with_hint("write IN (…) for a list of values, or VALUES for a list of rows"));
        }
    }
    Ok(())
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
            let digits = digits.filter(|digits| digits.chars().all(|digit| digit.is_digit(radix)))?;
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
            // These keep their backslash, for LIKE.
            Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
            other => text.extend(other),
        }
    }
    text
}
