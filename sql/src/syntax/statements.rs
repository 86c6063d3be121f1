use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Ident, Query, With};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use redeal_common::Error;

use super::grammar::Grammar;
use super::lexer::tokenize;
use super::{ColumnDefinition, CreateTable, Insert, Spellings, Statement, TableName};
use crate::errors::unsupported;

/// Statements of Hive, Spark and Delta that are refused by name, not as syntax errors.
const OTHER_STATEMENTS: &[&str] = &[
    "alter",
    "analyze",
    "cache",
    "convert",
    "copy",
    "deduplicate",
    "delete",
    "desc",
    "describe",
    "drop",
    "generate",
    "load",
    "merge",
    "msck",
    "optimize",
    "refresh",
    "reorg",
    "restore",
    "show",
    "truncate",
    "update",
    "use",
    "vacuum",
];

/// An error from either parser.
struct Failure(Error);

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

type Result<T> = std::result::Result<T, Failure>;

pub(crate) fn parse(sql: &str) -> redeal_common::Result<(Statement, Spellings)> {
    let (tokens, spellings) = tokenize(sql)?;
    let parser = Parser::new(&Grammar).with_tokens_with_locations(tokens);
    let statement = Reader { parser, spellings: &spellings }.whole_statement().map_err(|Failure(error)| error)?;
    Ok((statement, spellings))
}

struct Reader<'a> {
    parser: Parser<'a>,
    spellings: &'a Spellings,
}

impl Reader<'_> {
    fn whole_statement(&mut self) -> Result<Statement> {
        let explain = self.parser.parse_keyword(Keyword::EXPLAIN);
        if explain && self.parser.parse_keyword(Keyword::ANALYZE) {
            return Err(Failure(unsupported("EXPLAIN ANALYZE")));
        }
        let statement = self.statement()?;
        if self.parser.peek_token().token != Token::EOF {
            self.parser.expected("the end of the statement", self.parser.peek_token())?;
        }
        Ok(if explain { Statement::Explain(Box::new(statement)) } else { statement })
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.parser.parse_keyword(Keyword::INSERT) {
            return self.insert(None);
        }
        if self.parser.parse_keyword(Keyword::CREATE) {
            return self.create_table();
        }
        if let Some(word) = self.next_word().filter(|word| OTHER_STATEMENTS.contains(&word.as_str())) {
            return Err(Failure(unsupported(format!("the statement {}", word.to_uppercase()))));
        }
        let with_before_insert = self.parser.maybe_parse(|parser| {
            let with_token = AttachedToken(parser.expect_keyword(Keyword::WITH)?);
            let cte_tables = parser.parse_comma_separated(Parser::parse_cte)?;
            parser.expect_keyword(Keyword::INSERT).map(|_| With { with_token, recursive: false, cte_tables })
        })?;
        match with_before_insert {
            Some(with) => self.insert(Some(with)),
            None => Ok(Statement::Query(self.parser.parse_query()?)),
        }
    }

    fn insert(&mut self, outer: Option<With>) -> Result<Statement> {
        let overwrite = self.parser.expect_one_of_keywords(&[Keyword::INTO, Keyword::OVERWRITE])? == Keyword::OVERWRITE;
        if self.parser.peek_keyword(Keyword::DIRECTORY)
            || self.parser.parse_keywords(&[Keyword::LOCAL, Keyword::DIRECTORY])
        {
            return Err(Failure(unsupported("INSERT OVERWRITE DIRECTORY")));
        }
        let _ = self.parser.parse_keyword(Keyword::TABLE);
        let table = self.table_name()?;
        let mut partition = Vec::new();
        if self.parser.parse_keyword(Keyword::PARTITION) {
            partition = self.list(|reader| {
                let column = reader.parser.parse_identifier()?.value;
                let has_value = reader.parser.consume_token(&Token::Eq);
                Ok((column, has_value.then(|| reader.parser.parse_expr()).transpose()?))
            })?;
        }
        // A parenthesis here opens either a column list or the query.
        let columns = self.parser.maybe_parse(|parser| {
            parser.expect_token(&Token::LParen)?;
            let columns = parser.parse_comma_separated(Parser::parse_identifier)?;
            parser.expect_token(&Token::RParen).map(|_| columns)
        })?;
        let columns: Vec<_> = columns.into_iter().flatten().map(|column| column.value).collect();
        let by_name = columns.is_empty() && self.parser.parse_keywords(&[Keyword::BY, Keyword::NAME]);
        self.refuse_clauses(&[("replace", "INSERT … REPLACE WHERE"), ("if", "INSERT … IF NOT EXISTS")])?;

        let mut query: Box<Query> = self.parser.parse_query()?;
        if let Some(mut outer) = outer {
            outer.cte_tables.extend(query.with.take().into_iter().flat_map(|inner| inner.cte_tables));
            query.with = Some(outer);
        }
        Ok(Statement::Insert(Box::new(Insert { table, overwrite, partition, columns, by_name, query })))
    }

    fn create_table(&mut self) -> Result<Statement> {
        if !self.parser.parse_keyword(Keyword::TABLE) {
            let what = self.next_word().map_or(String::new(), |word| word.to_uppercase());
            return Err(Failure(unsupported(format!("CREATE {what} …")).with_hint("only CREATE TABLE is")));
        }
        let mut create = CreateTable {
            if_not_exists: self.parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]),
            table: self.table_name()?,
            columns: Vec::new(),
            partition_columns: Vec::new(),
            properties: Vec::new(),
            comment: None,
            format: None,
            query: None,
        };
        if self.parser.peek_token().token == Token::LParen {
            create.columns = self.list(Self::column)?;
        }
        loop {
            if self.parser.parse_keywords(&[Keyword::PARTITIONED, Keyword::BY]) {
                create.partition_columns.extend(self.list(Self::column)?);
            } else if self.parser.parse_keywords(&[Keyword::STORED, Keyword::AS])
                || self.parser.parse_keyword(Keyword::USING)
            {
                create.format = Some(self.parser.parse_identifier()?.value);
            } else if self.parser.parse_keyword(Keyword::TBLPROPERTIES) {
                create.properties.extend(self.list(Self::property)?);
            } else if self.parser.parse_keyword(Keyword::COMMENT) {
                create.comment = Some(self.parser.parse_literal_string()?);
            } else {
                break;
            }
        }
        self.refuse_clauses(&[
            ("location", "LOCATION"),
            ("clustered", "CLUSTERED BY"),
            ("row", "ROW FORMAT"),
            ("options", "OPTIONS"),
            ("like", "CREATE TABLE … LIKE"),
        ])?;
        if self.parser.parse_keyword(Keyword::AS) || self.parser.peek_keyword(Keyword::SELECT) {
            create.query = Some(self.parser.parse_query()?);
        }
        Ok(Statement::CreateTable(Box::new(create)))
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        let name = self.spellings.of(&self.parser.parse_identifier()?);
        let typed = matches!(self.parser.peek_token().token, Token::Word(_));
        Ok(ColumnDefinition {
            name,
            data_type: typed.then(|| self.parser.parse_data_type()).transpose()?,
            nullable: !self.parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]),
            comment: self
                .parser
                .parse_keyword(Keyword::COMMENT)
                .then(|| self.parser.parse_literal_string())
                .transpose()?,
        })
    }

    fn property(&mut self) -> Result<(String, String)> {
        let key = self.property_text()?;
        self.parser.expect_token(&Token::Eq)?;
        Ok((key, self.property_text()?))
    }

    /// A string, a number, or bare words with dots between them.
    fn property_text(&mut self) -> Result<String> {
        if let Token::SingleQuotedString(text) | Token::Number(text, _) = self.parser.peek_token().token {
            self.parser.advance_token();
            return Ok(text);
        }
        Ok(self.dotted_name()?.iter().map(|word| self.spellings.of(word)).collect::<Vec<_>>().join("."))
    }

    fn table_name(&mut self) -> Result<TableName> {
        match self.dotted_name()?.as_slice() {
            [name] => Ok(TableName { qualifier: None, name: name.value.clone() }),
            [qualifier, name] => {
                let name =
                    if TableName::is_format(&qualifier.value) { self.spellings.of(name) } else { name.value.clone() };
                Ok(TableName { qualifier: Some(qualifier.value.clone()), name })
            }
            _ => Err(Failure(unsupported("a table name of three parts"))),
        }
    }

    fn dotted_name(&mut self) -> Result<Vec<Ident>> {
        let mut parts = vec![self.parser.parse_identifier()?];
        while self.parser.consume_token(&Token::Period) {
            parts.push(self.parser.parse_identifier()?);
        }
        Ok(parts)
    }

    /// One or more items in parentheses.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn next_word(&self) -> Option<String> {
        match self.parser.peek_token().token {
            Token::Word(word) => Some(word.value),
            _ => None,
        }
    }

    /// Takes the first word of each clause, and its name.
    fn refuse_clauses(&self, clauses: &[(&str, &str)]) -> Result<()> {
        let next = self.next_word();
        let clause = clauses.iter().find(|(word, _)| next.as_deref() == Some(word));
        clause.map_or(Ok(()), |(_, name)| Err(Failure(unsupported(name))))
    }
}
