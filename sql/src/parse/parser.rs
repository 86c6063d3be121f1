//! The parser's place among the tokens, and the small pieces that every kind of statement is made
//! of.

use std::sync::Arc;

use redeal_common::{Error, Result, unsupported};
use redeal_table::COMPUTED;

use super::lexer::{Token, TokenKind, syntax_error, tokenize};
use super::{Expr, ExprKind, Literal, Pairs, Position, Relation, Span, TableName};

/// The deepest that a statement may nest. Trees are walked by recursion, so their depth is bounded.
const MAX_NESTING: usize = 200;
const MAX_CHAINED_OPERATORS: usize = 1000;
/// Spark's name for the catalog of the names that have none.
const SPARK_CATALOG: &str = "spark_catalog";

pub(super) fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(unsupported(what))
}

/// What a token was taken as, which decides how it is shown in the name of a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Other,
    Keyword,
    /// A sign, or a keyword that is called like a function. No space follows it.
    Prefix,
    /// Punctuation inside a type's name, with no space around it.
    Tight,
}

pub(super) struct Parser {
    sql: Arc<str>,
    tokens: Vec<Token>,
    roles: Vec<Role>,
    /// The index of the next token.
    pub at: usize,
    nesting: usize,
    /// How many operators are chained on the longest path down from what was read last.
    height: usize,
    /// The `FROM` that has been read for the next `SELECT`.
    pub pending_source: Option<Relation>,
}

impl Parser {
    /// Reads the whole of a text.
    pub fn read_all<T>(sql: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let tokens = tokenize(sql)?;
        let roles = vec![Role::Other; tokens.len()];
        let mut parser = Self {
            sql: sql.into(),
            tokens,
            roles,
            at: 0,
            nesting: 0,
            height: 0,
            pending_source: None,
        };
        let value = read(&mut parser)?;
        if parser.is_next("|>") {
            return refuse("the pipe operator |>");
        }
        if !parser.is_at_end() {
            return Err(parser.expected("the end of the statement"));
        }
        Ok(value)
    }

    /// The token that is the given number of tokens after the next one.
    pub fn peek(&self, ahead: usize) -> &TokenKind {
        self.tokens
            .get(self.at + ahead)
            .map_or(&TokenKind::End, |token| &token.kind)
    }

    pub fn advance(&mut self) {
        self.at = (self.at + 1).min(self.tokens.len() - 1);
    }

    pub fn skip_rest(&mut self) {
        self.at = self.tokens.len() - 1;
    }

    pub fn is_at_end(&self) -> bool {
        *self.peek(0) == TokenKind::End
    }

    /// Whether a token is this symbol, or this word without backticks.
    pub fn is_ahead(&self, ahead: usize, wanted: &str) -> bool {
        match self.peek(ahead) {
            TokenKind::Word(word) => word.eq_ignore_ascii_case(wanted),
            TokenKind::Symbol(symbol) => *symbol == wanted,
            _ => false,
        }
    }

    /// Whether a token is a word, or a name in backticks.
    pub fn is_word_ahead(&self, ahead: usize) -> bool {
        matches!(
            self.peek(ahead),
            TokenKind::Word(_) | TokenKind::QuotedName(_)
        )
    }

    /// The words and names from the token with this index on, in lower case. Returns `None` if a
    /// `*` among them may stand for columns.
    pub fn words_from(&self, first: usize) -> Option<Vec<String>> {
        let mut words = Vec::new();
        for at in first..self.at {
            match &self.tokens[at].kind {
                TokenKind::Word(word) | TokenKind::QuotedName(word) => {
                    words.push(word.to_lowercase());
                }
                TokenKind::Symbol("*") => {
                    let is_counted = self.tokens[at - 1].kind == TokenKind::Symbol("(")
                        && words.last().is_some_and(|word| word == "count");
                    let is_product = matches!(self.tokens[at + 1].kind, TokenKind::Number(_))
                        || matches!(self.tokens[at - 1].kind, TokenKind::Number(_));
                    if !is_counted && !is_product {
                        return None;
                    }
                }
                _ => {}
            }
        }
        Some(words)
    }

    /// Whether these words and symbols come next. They are given with spaces between them.
    pub fn is_next(&self, wanted: &str) -> bool {
        wanted
            .split(' ')
            .enumerate()
            .all(|(ahead, word)| self.is_ahead(ahead, word))
    }

    /// Takes these words and symbols if they come next.
    pub fn eat(&mut self, wanted: &str) -> bool {
        let is_found = self.is_next(wanted);
        if is_found {
            for _ in wanted.split(' ') {
                self.roles[self.at] = Role::Keyword;
                self.advance();
            }
        }
        is_found
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    /// Takes `>` the given number of times, if they come next with nothing between them.
    pub fn eat_shift(&mut self, count: usize) -> bool {
        let is_adjacent =
            |ahead: usize| self.tokens[self.at + ahead].start == self.tokens[self.at].start + ahead;
        let is_found = (0..count).all(|ahead| self.is_ahead(ahead, ">") && is_adjacent(ahead));
        if is_found {
            self.roles[self.at..self.at + count - 1].fill(Role::Prefix);
            self.at += count;
        }
        is_found
    }

    /// Gives a role to the token that was taken last.
    pub fn mark(&mut self, role: Role) {
        self.roles[self.at - 1] = role;
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        if self.eat(wanted) {
            Ok(())
        } else {
            Err(self.expected(&wanted.to_uppercase()))
        }
    }

    /// The error for a next token that is not what the grammar needs.
    pub fn expected(&self, what: &str) -> Error {
        let token = &self.tokens[self.at];
        let span = Span {
            sql: Arc::clone(&self.sql),
            start: token.start,
            end: token.end,
        };
        let found = if self.is_at_end() {
            "the end".into()
        } else {
            span.to_string()
        };
        syntax_error(
            format!("Expected: {what}, found: {found}"),
            Position::of(&self.sql, token.start),
        )
    }

    /// Refuses a clause by its name, if it comes next.
    pub fn refuse_next(&mut self, clauses: &[&str]) -> Result<()> {
        clauses
            .iter()
            .find(|words| self.is_next(words))
            .map_or(Ok(()), |words| {
                refuse(words.trim_end_matches(" (").to_uppercase())
            })
    }

    /// Reads something if these words come next.
    pub fn after<T>(
        &mut self,
        words: &str,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(words).then(|| read(self)).transpose()
    }

    /// Reads something, or else takes no token. It is for short phrases, which cannot make the
    /// parser slow.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let start = self.at;
        let value = read(self).ok();
        if value.is_none() {
            self.roles[start..=self.at].fill(Role::Other);
            self.at = start;
        }
        value
    }

    /// Reads something that may contain more of its kind.
    #[recursive::recursive]
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(Error::invalid("the statement is nested too deeply"));
        }
        self.nesting += 1;
        let height_beside = std::mem::take(&mut self.height);
        let value = read(self);
        self.height = self.height.max(height_beside);
        self.nesting -= 1;
        value
    }

    /// Counts an operator that takes all that the current level has read so far as its operand.
    pub fn count_operator(&mut self) -> Result<()> {
        self.height += 1;
        if self.height <= MAX_CHAINED_OPERATORS {
            return Ok(());
        }
        let error = Error::invalid(format!(
            "more than {MAX_CHAINED_OPERATORS} operators are chained"
        ));
        Err(self
            .span_from(self.at - 1)
            .locate(error)
            .with_hint("write VALUES for a list of rows"))
    }

    /// The text from the token with this index to the last that was taken.
    pub fn span_from(&self, first: usize) -> Span {
        let end = self.tokens[self.at.saturating_sub(1).max(first)].end;
        Span {
            sql: Arc::clone(&self.sql),
            start: self.tokens[first].start,
            end,
        }
    }

    pub fn expr_from(&self, first: usize, kind: ExprKind) -> Expr {
        Expr {
            kind: Box::new(kind),
            span: self.span_from(first),
        }
    }

    /// The text of a run of tokens, with keywords in upper case, names in lower case, and the usual
    /// spaces.
    pub fn standard_text(&self, first: usize) -> String {
        let mut text = String::new();
        for at in first..self.at {
            if at > first && self.has_space_before(at) {
                text.push(' ');
            }
            let token = &self.tokens[at];
            let written = &self.sql[token.start..token.end];
            text += &match (&token.kind, self.roles[at]) {
                (TokenKind::Word(_) | TokenKind::QuotedName(_), Role::Other) => {
                    written.to_lowercase()
                }
                (TokenKind::Word(_), _) => written.to_uppercase(),
                (TokenKind::String(value), _) => format!("'{}'", value.replace('\'', "''")),
                (TokenKind::Symbol("!="), _) => "<>".into(),
                (TokenKind::Symbol("=="), _) => "=".into(),
                _ => written.to_owned(),
            };
        }
        text
    }

    fn has_space_before(&self, at: usize) -> bool {
        use TokenKind::*;
        match (&self.tokens[at - 1].kind, &self.tokens[at].kind) {
            _ if matches!(self.roles[at - 1], Role::Prefix | Role::Tight)
                || self.roles[at] == Role::Tight =>
            {
                false
            }
            (Symbol("(" | "[" | "." | "::"), _)
            | (_, Symbol(")" | "]" | "," | "." | "::" | ":")) => false,
            (Word(_) | QuotedName(_), Symbol("(" | "[")) => self.roles[at - 1] != Role::Other,
            (Symbol(")" | "]"), Symbol("[")) => false,
            _ => true,
        }
    }

    /// The next token in lower case, if it is a word or a name in backticks.
    pub fn next_word(&self) -> Option<String> {
        match self.peek(0) {
            TokenKind::Word(word) | TokenKind::QuotedName(word) => Some(word.to_lowercase()),
            _ => None,
        }
    }

    /// A name as it was written.
    pub fn identifier(&mut self) -> Result<String> {
        let (TokenKind::Word(name) | TokenKind::QuotedName(name)) = self.peek(0).clone() else {
            return Err(self.expected("a name"));
        };
        self.advance();
        Ok(name)
    }

    /// A name in lower case.
    pub fn name(&mut self) -> Result<String> {
        Ok(self.identifier()?.to_lowercase())
    }

    /// Names with dots between them, as they were written.
    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts = vec![self.identifier()?];
        while self.is_next(".") && !self.is_ahead(1, "*") {
            self.advance();
            // A path may be in quotes, as in parquet.'folder'.
            parts.push(if self.is_at_string() {
                self.one_string()?
            } else {
                self.identifier()?
            });
        }
        Ok(parts)
    }

    pub fn is_at_string(&self) -> bool {
        matches!(self.peek(0), TokenKind::String(_))
    }

    /// One string, without those that follow it.
    pub fn one_string(&mut self) -> Result<String> {
        let TokenKind::String(text) = self.peek(0).clone() else {
            return Err(self.expected("a string in quotes"));
        };
        self.advance();
        Ok(text)
    }

    pub fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        self.after(words, Self::one_string)
    }

    pub fn whole_number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let number = if let TokenKind::Number(digits) = self.peek(0) {
            digits.parse().ok()
        } else {
            None
        };
        let number = number.ok_or_else(|| self.expected("a whole number"))?;
        self.advance();
        Ok(number)
    }

    /// Keys and values in parentheses, with or without `=` between them.
    pub fn pairs(&mut self) -> Result<Pairs> {
        self.list(|parser| {
            let key = parser.property_text()?;
            parser.eat("=");
            Ok((key, parser.property_text()?))
        })
    }

    /// A string, a number, or bare words with dots between them.
    pub fn property_text(&mut self) -> Result<String> {
        if let TokenKind::String(text) | TokenKind::Number(text) = self.peek(0).clone() {
            self.advance();
            return Ok(text);
        }
        Ok(self.dotted_name()?.join("."))
    }

    /// The table that a name with dots stands for.
    pub fn table_named(parts: &[String]) -> Result<TableName> {
        let lower: Vec<_> = parts.iter().map(|part| part.to_lowercase()).collect();
        let (qualifier, name) = match &lower[..] {
            [name] => (None, name),
            [qualifier, _] => return Ok(TableName::qualified(qualifier, &parts[1])),
            [spark, database, name]
                if spark == SPARK_CATALOG && !TableName::is_reserved(database) =>
            {
                (Some(database.clone()), name)
            }
            [catalog, database, name] if catalog != SPARK_CATALOG => {
                (Some(format!("{catalog}.{database}")), name)
            }
            _ => {
                return Err(unsupported(format!("the table name {}", parts.join(".")))
                    .with_hint("a name has at most a catalog, a database and a table; for an Iceberg table's snapshots, use DESCRIBE HISTORY"));
            }
        };
        Ok(TableName {
            qualifier,
            name: name.clone(),
            ..TableName::default()
        })
    }

    /// A table's name, with the options that follow a path or the version that follows a table.
    pub fn table_name(&mut self) -> Result<TableName> {
        let mut table = Self::table_named(&self.dotted_name()?)?;
        table.options = self.version()?;
        if table.format().is_some() {
            table.options.extend(self.options_of_files()?);
        }
        Ok(table)
    }

    /// The name of a table that a query reads. Only files take options there.
    pub fn source_name(&mut self) -> Result<TableName> {
        let table = self.table_name()?;
        let Some(mut files) = table.as_files() else {
            return Ok(table);
        };
        let options = self.options_of_files()?;
        if options.is_empty() {
            return Ok(table);
        }
        files.options.extend(options);
        Ok(files)
    }

    fn options_of_files(&mut self) -> Result<Pairs> {
        if !self.is_next("options (") && !self.is_next("with (") {
            return Ok(Vec::new());
        }
        self.advance();
        self.pairs()
    }

    /// `[FOR | TO] VERSION AS OF 3` or `TIMESTAMP AS OF '…'`, as the option that Delta has for it.
    fn version(&mut self) -> Result<Pairs> {
        let forms = [
            ("version", "versionAsOf"),
            ("system_version", "versionAsOf"),
            ("timestamp", "timestampAsOf"),
            ("system_time", "timestampAsOf"),
        ];
        let lead = usize::from(self.is_next("for") || self.is_next("to"));
        if !self.is_ahead(lead + 1, "as") || !self.is_ahead(lead + 2, "of") {
            return Ok(Vec::new());
        }
        let Some((_, option)) = forms
            .into_iter()
            .find(|(word, _)| self.is_ahead(lead, word))
        else {
            return Ok(Vec::new());
        };
        self.at += lead + 3;
        let value = self.expression()?;
        Ok(vec![match *value.kind {
            ExprKind::Literal(
                Literal::Number(text) | Literal::String(text) | Literal::Typed(_, text),
            ) => (option.into(), text),
            ExprKind::Literal(Literal::Parameter(_)) => {
                return refuse("a version that is a parameter");
            }
            _ => (format!("{option}{COMPUTED}"), value.span.text().to_owned()),
        }])
    }

    pub fn database_name(&mut self) -> Result<String> {
        let name = self.dotted_name()?.join(".").to_lowercase();
        match name.split_once('.') {
            Some((SPARK_CATALOG, database)) => Ok(database.to_owned()),
            _ => Ok(name),
        }
    }

    /// One or more items with commas between them.
    pub fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads one or more items with commas between them, in parentheses.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.in_parentheses(|parser| parser.items(item))
    }

    pub fn in_parentheses<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let value = read(self)?;
        self.expect(")")?;
        Ok(value)
    }
}
