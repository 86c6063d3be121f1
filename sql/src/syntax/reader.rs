//! The pieces that statements are made of.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, Value};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use redeal_common::Error;

use super::grammar::Grammar;
use super::lexer::tokenize;
use super::terms::text;
use super::{ColumnDefinition, Pairs, Spellings, Statement, TableName};
use crate::errors::unsupported;

/// An error from either parser.
pub(super) struct Failure(pub Error);

impl From<ParserError> for Failure {
    fn from(error: ParserError) -> Self {
        Self(match error {
            ParserError::RecursionLimitExceeded => Error::invalid("the statement is nested too deeply"),
            ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
                Error::invalid(format!("syntax error: {cause}"))
            }
        })
    }
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

pub(super) fn refuse<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(Failure(unsupported(what)))
}

pub(crate) fn parse(sql: &str) -> redeal_common::Result<(Statement, Spellings)> {
    read_all(sql, Reader::whole_statement)
}

/// Reads columns as in `id int, name string`.
pub(crate) fn parse_columns(text: &str) -> redeal_common::Result<(Vec<ColumnDefinition>, Spellings)> {
    read_all(&format!("({text})"), |reader| reader.list(Reader::column))
}

fn read_all<T>(sql: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> redeal_common::Result<(T, Spellings)> {
    let (tokens, spellings) = tokenize(sql)?;
    let mut reader = Reader { parser: Parser::new(&Grammar), spellings };
    let all = || {
        let tokens = reader.without_options(tokens)?;
        reader.parser = Parser::new(&Grammar).with_tokens_with_locations(tokens);
        let value = read(&mut reader)?;
        if reader.parser.peek_token().token != Token::EOF {
            reader.parser.expected("the end of the statement", reader.parser.peek_token())?;
        }
        Ok(value)
    };
    Ok((all().map_err(|Failure(error)| error)?, reader.spellings))
}

pub(super) struct Reader {
    pub parser: Parser<'static>,
    pub spellings: Spellings,
}

impl Reader {
    /// Takes out the `OPTIONS (…)` or `WITH (…)` after each path, where sqlparser expects none, and notes them.
    fn without_options(&mut self, mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        self.take_versions(&mut tokens);
        let mut at = 0;
        while let Some([format, dot, path, word, open]) = tokens.get(at..at + 5) {
            if let (Token::Word(format), Token::Period, Token::Word(word), Token::LParen) =
                (&format.token, &dot.token, &word.token, &open.token)
                && TableName::is_format(&format.value)
                && matches!(word.keyword, Keyword::OPTIONS | Keyword::WITH)
            {
                let (place, end) =
                    (path.span.start, tokens[at..].iter().position(|token| token.token == Token::RParen));
                let list = tokens.drain(at + 3..end.map_or(tokens.len(), |end| at + end + 1)).skip(1).collect();
                self.parser = Parser::new(&Grammar).with_tokens_with_locations(list);
                let options = self.pairs()?;
                self.spellings.options.insert(place, options);
            }
            at += 1;
        }
        Ok(tokens)
    }

    /// Does the same for `[FOR | TO] VERSION AS OF 3` and `TIMESTAMP AS OF '…'` after a table, as Delta's options.
    fn take_versions(&mut self, tokens: &mut Vec<TokenWithSpan>) {
        let word = |token: Option<&TokenWithSpan>| match token.map(|token| &token.token) {
            Some(Token::Word(word)) if word.quote_style.is_none() => word.value.clone(),
            _ => String::new(),
        };
        for at in (1..tokens.len()).rev() {
            let option =
                match (&*word(tokens.get(at)), word(tokens.get(at + 1)) == "as" && word(tokens.get(at + 2)) == "of") {
                    ("version" | "system_version", true) => "versionAsOf",
                    ("timestamp" | "system_time", true) => "timestampAsOf",
                    _ => continue,
                };
            let start = at - usize::from(at > 1 && ["for", "to"].contains(&&*word(tokens.get(at - 1))));
            let end = at + 3 + usize::from(["timestamp", "date"].contains(&&*word(tokens.get(at + 3))));
            if let Some(Token::SingleQuotedString(value) | Token::Number(value, _)) =
                tokens.get(end).map(|token| token.token.clone())
            {
                self.spellings.options.insert(tokens[start - 1].span.start, vec![(option.into(), value)]);
                tokens.drain(start..=end);
            }
        }
    }

    /// Takes these words if they come next. They need not be among sqlparser's keywords.
    pub fn eat(&mut self, words: &str) -> bool {
        let is_next = |(at, word)| matches!(&self.parser.peek_nth_token_ref(at).token, Token::Word(next) if next.value == word && next.quote_style.is_none());
        let found = words.split(' ').enumerate().all(is_next);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.eat(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) {
            Ok(())
        } else {
            Ok(self.parser.expected(&words.to_uppercase(), self.parser.peek_token())?)
        }
    }

    /// Refuses a clause by its name, if it comes next.
    pub fn refuse_next(&mut self, clauses: &[&str]) -> Result<()> {
        clauses.iter().find(|words| self.eat(words)).map_or(Ok(()), |words| refuse(words.to_uppercase()))
    }

    pub fn next_word(&self) -> Option<String> {
        match self.parser.peek_token().token {
            Token::Word(word) => Some(word.value),
            _ => None,
        }
    }

    pub fn is_next(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    pub fn name(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value)
    }

    pub fn string(&mut self) -> Result<String> {
        match self.parser.next_token() {
            TokenWithSpan { token: Token::SingleQuotedString(text), .. } => Ok(text),
            other => Ok(self.parser.expected("a string in quotes", other)?),
        }
    }

    pub fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        self.eat(words).then(|| self.string()).transpose()
    }

    pub fn column(&mut self) -> Result<ColumnDefinition> {
        let mut column = self.column_name()?;
        let is_typed = self.next_word().is_some_and(|word| word != "comment");
        column.data_type = is_typed.then(|| self.parser.parse_data_type()).transpose()?;
        column.nullable = !self.eat("not null");
        column.comment = self.string_after("comment")?;
        self.refuse_next(&["first", "after", "default", "generated"]).map(|()| column)
    }

    pub fn column_name(&mut self) -> Result<ColumnDefinition> {
        let mut parents: Vec<_> = self.dotted_name()?.iter().map(|name| self.spellings.of(name)).collect();
        let name = parents.pop().unwrap_or_default();
        Ok(ColumnDefinition { parents, name, data_type: None, nullable: true, comment: None })
    }

    /// Keys and values in parentheses, with or without `=` between them.
    pub fn pairs(&mut self) -> Result<Pairs> {
        self.list(|reader| {
            let key = reader.property_text()?;
            let _ = reader.parser.consume_token(&Token::Eq);
            Ok((key, reader.property_text()?))
        })
    }

    /// A string, a number, or bare words with dots between them.
    pub fn property_text(&mut self) -> Result<String> {
        if let Token::SingleQuotedString(text) | Token::Number(text, _) = self.parser.peek_token().token {
            self.parser.advance_token();
            return Ok(text);
        }
        Ok(self.dotted_name()?.iter().map(|word| self.spellings.of(word)).collect::<Vec<_>>().join("."))
    }

    /// The condition that a `PARTITION (…)` stands for, if one comes next. A column without a value may have any.
    pub fn partition_condition(&mut self) -> Result<Option<Expr>> {
        if !self.eat("partition") {
            return Ok(None);
        }
        let condition = |mut term| {
            match &mut term {
                Expr::Identifier(_) => return Expr::value(Value::Boolean(true)),
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    match if let Expr::Value(value) = right.as_ref() { Some(value.value.clone()) } else { None } {
                        Some(Value::Null) => return Expr::IsNull(left.clone()),
                        Some(Value::SingleQuotedString(text))
                            if text.is_empty() || text == "__HIVE_DEFAULT_PARTITION__" =>
                        {
                            return Expr::IsNull(left.clone());
                        }
                        // As text it meets a column of any type.
                        Some(Value::Number(digits, _)) => **right = text(&digits),
                        _ => {}
                    }
                }
                _ => {}
            }
            term
        };
        let terms = self.list(|reader| Ok(reader.parser.parse_expr()?))?.into_iter().map(condition);
        Ok(terms.reduce(|left, right| Expr::BinaryOp {
            left: Box::new(left),
            op: BinaryOperator::And,
            right: Box::new(right),
        }))
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        let parts = self.dotted_name()?;
        self.spellings.table_name(&parts).map_err(Failure)
    }

    pub fn database_name(&mut self) -> Result<String> {
        Ok(self.dotted_name()?.into_iter().map(|part| part.value).collect::<Vec<_>>().join("."))
    }

    fn dotted_name(&mut self) -> Result<Vec<Ident>> {
        let mut parts = vec![self.parser.parse_identifier()?];
        while self.parser.consume_token(&Token::Period) {
            parts.push(self.parser.parse_identifier()?);
        }
        Ok(parts)
    }

    /// One or more items with commas between them.
    pub fn items<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The same in parentheses.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let items = self.items(item)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }
}
