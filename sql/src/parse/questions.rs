//! Reads the statements that ask about tables and change nothing.

use redeal_common::Result;

use super::lexer::TokenKind;
use super::parser::{Parser, refuse};
use super::{Expr, Query, TableName};

/// A statement that is answered from names and logs, without a job.
#[derive(Debug)]
pub(crate) enum Question {
    Databases {
        like: Option<String>,
    },
    Tables {
        database: Option<String>,
        like: Option<String>,
    },
    Partitions(TableName, Option<Box<Expr>>),
    Functions {
        like: Option<String>,
    },
    Function(String),
    CreateTable(TableName),
    Properties(TableName),
    Columns(TableName),
    /// Lists the table's latest versions, up to the given number.
    History(TableName, Option<u64>),
    QueryColumns(Box<Query>),
    /// Gives statistics for each partition that meets the condition, or for the whole table.
    Statistics(TableName, Option<Box<Expr>>),
}

impl Parser {
    pub(super) fn show(&mut self) -> Result<Question> {
        let like = |parser: &mut Self| {
            let has_pattern = parser.eat("like") || !parser.is_at_end();
            has_pattern.then(|| parser.one_string()).transpose()
        };
        Ok(if self.eat_any(&["databases", "schemas", "namespaces"]) {
            Question::Databases { like: like(self)? }
        } else if self.eat("tables") {
            Question::Tables {
                database: self
                    .eat_any(&["in", "from"])
                    .then(|| self.database_name())
                    .transpose()?,
                like: like(self)?,
            }
        } else if self.eat_any(&["functions", "all functions", "system functions"]) {
            let has_name = self.next_word().is_some() && !self.is_next("like");
            Question::Functions {
                like: if has_name {
                    Some(self.name()?)
                } else {
                    like(self)?
                },
            }
        } else if self.eat("partitions") {
            Question::Partitions(
                self.table_name()?,
                self.partition_condition()?.map(Box::new),
            )
        } else if self.eat("create table") {
            Question::CreateTable(self.table_name()?)
        } else if self.eat("tblproperties") {
            Question::Properties(self.table_name()?)
        } else if self.eat_any(&["columns in", "columns from"]) {
            Question::Columns(self.table_name()?)
        } else {
            return refuse(format!(
                "SHOW {}",
                self.next_word().unwrap_or_default().to_uppercase()
            ));
        })
    }

    pub(super) fn describe(&mut self) -> Result<Question> {
        let is_query = self.eat("query")
            || matches!(
                self.next_word().as_deref(),
                Some("select" | "with" | "values")
            );
        if is_query {
            return Ok(Question::QueryColumns(Box::new(self.query()?)));
        }
        if self.is_next("function") && *self.peek(1) != TokenKind::End {
            self.advance();
            self.eat("extended");
            return Ok(Question::Function(self.function_name()?));
        }
        self.eat("table");
        let table = self.table_name()?;
        match table.name.as_str() {
            "history" if self.next_word().is_some() => Ok(Question::History(
                self.table_name()?,
                self.eat("limit").then(|| self.whole_number()).transpose()?,
            )),
            "extended" | "formatted" if self.next_word().is_some() => {
                Ok(Question::Columns(self.table_name()?))
            }
            word if self.next_word().is_some() && table.qualifier.is_none() => {
                refuse(format!("DESCRIBE {} …", word.to_uppercase()))
            }
            _ => Ok(Question::Columns(table)),
        }
    }

    /// A function's name, or an operator's symbol.
    fn function_name(&mut self) -> Result<String> {
        if let TokenKind::Symbol(symbol) = *self.peek(0) {
            self.advance();
            return Ok(symbol.into());
        }
        Ok(self.property_text()?.to_lowercase())
    }

    pub(super) fn analyze(&mut self) -> Result<Question> {
        self.expect("table")?;
        let question = Question::Statistics(
            self.table_name()?,
            self.partition_condition()?.map(Box::new),
        );
        self.expect("compute statistics")?;
        self.eat("noscan");
        self.refuse_next(&["for columns", "for all columns"])
            .map(|()| question)
    }
}
