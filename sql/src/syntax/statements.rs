//! Tells statements apart, and reads those that move rows or ask a question.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Expr, Query, Value, With};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::{Failure, Reader, Result, refuse};
use super::{Alteration, Check, Insert, Question, Statement};
use crate::errors::{nearest, with_near_name};

const VERBS: &str = "alter analyze convert copy create deduplicate delete describe drop explain generate insert merge \
    optimize reorg restore select show truncate update vacuum values verify with";

/// Statements of Hive, Spark and Delta that are refused by name, not as syntax errors.
const OTHER_STATEMENTS: &[&str] = &["add", "cache", "export", "grant", "import", "load", "uncache"];

impl Reader {
    pub(super) fn whole_statement(&mut self) -> Result<Statement> {
        if self.eat("explain analyze") {
            return Ok(Statement::ExplainAnalyze(Box::new(self.statement()?)));
        }
        if self.eat("explain") { Ok(Statement::Explain(Box::new(self.statement()?))) } else { self.statement() }
    }

    fn statement(&mut self) -> Result<Statement> {
        let word = self.next_word().unwrap_or_default();
        let read: fn(&mut Self) -> Result<Statement> = match word.as_str() {
            "insert" => |reader| reader.insert(None),
            "delete" => Self::delete,
            "update" => Self::update,
            "merge" => Self::merge,
            "deduplicate" | "optimize" | "reorg" | "vacuum" | "restore" | "convert" | "generate" => {
                self.parser.advance_token();
                return self.chore(&word);
            }
            "verify" => Self::verify,
            "copy" => Self::copy,
            "create" => Self::create,
            "alter" => Self::alter,
            "drop" => Self::drop,
            "truncate" => Self::truncate,
            "msck" | "refresh" => Self::refresh,
            "use" => |reader| Ok(Statement::Use(reader.database_name()?)),
            "show" => |reader| reader.show().map(Statement::Show),
            "describe" | "desc" => |reader| reader.describe().map(Statement::Show),
            "analyze" => |reader| reader.analyze().map(Statement::Show),
            word if OTHER_STATEMENTS.contains(&word) => {
                return refuse(format!("the statement {}", word.to_uppercase()));
            }
            word => {
                let near = nearest(word, VERBS.split(' ')).filter(|verb| *verb != word);
                let hinted = |Failure(error)| Failure(with_near_name(error, near.map(str::to_uppercase)));
                return self.query_or_insert().map_err(hinted);
            }
        };
        self.parser.advance_token();
        read(self)
    }

    fn query_or_insert(&mut self) -> Result<Statement> {
        let with_before_insert = self.parser.maybe_parse(|parser| {
            let with_token = AttachedToken(parser.expect_keyword(Keyword::WITH)?);
            let cte_tables = parser.parse_comma_separated(Parser::parse_cte)?;
            parser.expect_keyword(Keyword::INSERT).map(|_| With { with_token, recursive: false, cte_tables })
        })?;
        match with_before_insert {
            Some(with) => self.insert(Some(with)),
            None if self.eat("from") => refuse("a statement that starts with FROM"),
            None => Ok(Statement::Query(self.parser.parse_query()?)),
        }
    }

    fn insert(&mut self, outer: Option<With>) -> Result<Statement> {
        let overwrite = self.parser.expect_one_of_keywords(&[Keyword::INTO, Keyword::OVERWRITE])? == Keyword::OVERWRITE;
        if self.eat_any(&["directory", "local directory"]) {
            return refuse("INSERT OVERWRITE DIRECTORY, in place of COPY … TO,");
        }
        self.eat("table");
        let table = self.table_name()?;
        let mut partition = Vec::new();
        if self.eat("partition") {
            partition = self.list(|reader| {
                let column = reader.name()?;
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
        let columns: Vec<_> = columns.iter().flatten().map(|column| self.spellings.of(column)).collect();
        let by_name = columns.is_empty() && self.eat("by name");
        let replace_where = (!overwrite && self.eat("replace where")).then(|| self.parser.parse_expr()).transpose()?;
        let by_name = by_name || (columns.is_empty() && self.eat("by name"));
        self.refuse_next(&["if not exists"])?;

        let mut query: Box<Query> = self.parser.parse_query()?;
        if let Some(mut outer) = outer {
            outer.cte_tables.extend(query.with.take().into_iter().flat_map(|inner| inner.cte_tables));
            query.with = Some(outer);
        }
        Ok(Statement::Insert(Box::new(Insert { table, overwrite, partition, columns, by_name, replace_where, query })))
    }

    fn verify(&mut self) -> Result<Statement> {
        let checks = [("files", Check::Files), ("keys", Check::Keys), ("replay", Check::Replay)];
        match checks.into_iter().find(|(word, _)| self.eat(word)) {
            Some((_, check)) => Ok(Statement::Verify(self.table_name()?, check)),
            None => Ok(self.parser.expected("FILES, KEYS or REPLAY", self.parser.peek_token())?),
        }
    }

    fn copy(&mut self) -> Result<Statement> {
        self.parser.expect_token(&Token::LParen)?;
        let query = self.parser.parse_query()?;
        self.parser.expect_token(&Token::RParen)?;
        self.expect("to")?;
        let folder = self.string()?;
        self.eat("stored as parquet");
        let partition_columns = self.eat("partitioned by").then(|| self.list(Self::column_name)).transpose()?;
        if !self.eat("stored as parquet") && self.eat_any(&["stored as", "options"]) {
            return refuse("COPY … TO with options, or in another format than Parquet,");
        }
        Ok(Statement::Copy { query, folder, partition_columns: partition_columns.unwrap_or_default() })
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.eat("table");
        let (table, condition) = (self.table_name()?, self.partition_condition()?);
        let conditions = vec![condition.unwrap_or(Expr::value(Value::Boolean(true)))];
        Ok(Statement::AlterTable(table, Alteration::DropPartitions { conditions, if_exists: true }))
    }

    fn refresh(&mut self) -> Result<Statement> {
        self.eat_any(&["repair table", "table"]);
        Ok(Statement::AlterTable(self.table_name()?, Alteration::Refresh))
    }

    fn show(&mut self) -> Result<Question> {
        let like = |reader: &mut Self| {
            let has_pattern = reader.eat("like") || !reader.is_next(&Token::EOF);
            has_pattern.then(|| reader.string()).transpose()
        };
        Ok(if self.eat_any(&["databases", "schemas", "namespaces"]) {
            Question::Databases { like: like(self)? }
        } else if self.eat("tables") {
            Question::Tables {
                database: self.eat_any(&["in", "from"]).then(|| self.database_name()).transpose()?,
                like: like(self)?,
            }
        } else if self.eat("partitions") {
            Question::Partitions(self.table_name()?, self.partition_condition()?.map(Box::new))
        } else if self.eat("create table") {
            Question::CreateTable(self.table_name()?)
        } else if self.eat("tblproperties") {
            Question::Properties(self.table_name()?)
        } else if self.eat_any(&["columns in", "columns from"]) {
            Question::Columns(self.table_name()?)
        } else {
            return refuse(format!("SHOW {}", self.next_word().unwrap_or_default().to_uppercase()));
        })
    }

    fn describe(&mut self) -> Result<Question> {
        let is_query = self.eat("query") || matches!(self.next_word().as_deref(), Some("select" | "with" | "values"));
        if is_query {
            return Ok(Question::QueryColumns(self.parser.parse_query()?));
        }
        self.eat("table");
        let table = self.table_name()?;
        match table.name.as_str() {
            "history" if self.next_word().is_some() => Ok(Question::History(
                self.table_name()?,
                self.eat("limit").then(|| self.parser.parse_literal_uint()).transpose()?,
            )),
            "extended" | "formatted" if self.next_word().is_some() => Ok(Question::Columns(self.table_name()?)),
            word if self.next_word().is_some() && table.qualifier.is_none() => {
                refuse(format!("DESCRIBE {} …", word.to_uppercase()))
            }
            _ => Ok(Question::Columns(table)),
        }
    }

    fn analyze(&mut self) -> Result<Question> {
        self.expect("table")?;
        let question = Question::Statistics(self.table_name()?, self.partition_condition()?.map(Box::new));
        self.expect("compute statistics")?;
        self.eat("noscan");
        self.refuse_next(&["for columns", "for all columns"]).map(|()| question)
    }
}
