//! Reads the statements that ask about tables and change nothing.

use redeal_common::Result;

use super::lexer::TokenKind;
use super::parser::{Parser, refuse};
use super::{Expr, Query, TableName};

/// A statement that asks about tables. All but `DIFF` are answered from names and logs.
#[derive(Clone, Debug)]
pub(crate) enum Question {
    Databases {
        like: Option<String>,
    },
    Tables {
        database: Option<String>,
        like: Option<String>,
    },
    Views {
        database: Option<String>,
        like: Option<String>,
    },
    Partitions(TableName, Option<Box<Expr>>),
    Functions {
        like: Option<String>,
        only_users: bool,
    },
    Function(String),
    CreateTable(TableName),
    /// Lists the table's properties, or the one with this key.
    Properties(TableName, Option<String>),
    Columns(TableName),
    ColumnNames(TableName),
    /// `DESCRIBE FORMATTED` or `DESCRIBE EXTENDED`.
    Formatted(TableName),
    Detail(TableName),
    /// Lists the table's latest versions, up to the given number.
    History(TableName, Option<u64>),
    QueryColumns(Box<Query>),
    /// Gives statistics for each partition that meets the condition, or for the whole table.
    Statistics {
        table: TableName,
        condition: Option<Box<Expr>>,
        /// The names after `FOR COLUMNS`.
        columns: Vec<String>,
    },
    Diff(Box<Diff>),
}

#[derive(Clone, Debug)]
pub(crate) struct Diff {
    pub left: TableName,
    pub right: TableName,
    pub condition: Option<Expr>,
    pub is_summary: bool,
}

impl Parser {
    pub(super) fn show(&mut self) -> Result<Question> {
        Ok(if self.eat_any(&["databases", "schemas", "namespaces"]) {
            Question::Databases {
                like: self.pattern()?,
            }
        } else if self.eat("tables") {
            Question::Tables {
                database: self.in_database()?,
                like: self.pattern()?,
            }
        } else if self.eat("views") {
            Question::Views {
                database: self.in_database()?,
                like: self.pattern()?,
            }
        } else if self.eat_any(&["functions", "all functions", "system functions"]) {
            self.show_functions(false)?
        } else if self.eat("user functions") {
            self.show_functions(true)?
        } else if self.eat("partitions") {
            Question::Partitions(
                self.table_name()?,
                self.partition_condition()?.map(Box::new),
            )
        } else if self.eat("create table") {
            Question::CreateTable(self.table_name()?)
        } else if self.eat("tblproperties") {
            let table = self.table_name()?;
            let key = self
                .is_next("(")
                .then(|| self.in_parentheses(Self::property_text));
            Question::Properties(table, key.transpose()?)
        } else if self.eat_any(&["columns in", "columns from"]) {
            let mut table = self.table_name()?;
            table.qualifier = table.qualifier.or(self.in_database()?);
            Question::ColumnNames(table)
        } else {
            return refuse(format!(
                "SHOW {}",
                self.next_word().unwrap_or_default().to_uppercase()
            ));
        })
    }

    fn in_database(&mut self) -> Result<Option<String>> {
        let has_database = self.eat_any(&["in", "from"]);
        has_database.then(|| self.database_name()).transpose()
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        let has_pattern = self.eat("like") || self.is_at_string();
        has_pattern.then(|| self.one_string()).transpose()
    }

    fn show_functions(&mut self, only_users: bool) -> Result<Question> {
        let has_name = self.next_word().is_some() && !self.is_next("like");
        let like = if has_name {
            Some(self.name()?)
        } else {
            self.pattern()?
        };
        Ok(Question::Functions { like, only_users })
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
        if self.next_word().is_none() || table.qualifier.is_some() {
            return Ok(Question::Columns(table));
        }
        match table.name.as_str() {
            "history" => Ok(Question::History(
                self.table_name()?,
                self.after("limit", Self::whole_number)?,
            )),
            "detail" => Ok(Question::Detail(self.table_name()?)),
            "extended" | "formatted" => {
                let table = self.table_name()?;
                if self.next_word().is_some() {
                    return refuse("DESCRIBE of a partition or a column");
                }
                Ok(Question::Formatted(table))
            }
            word => refuse(format!("DESCRIBE {} …", word.to_uppercase())),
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
        let table = self.table_name()?;
        let condition = self.partition_condition()?.map(Box::new);
        self.expect("compute")?;
        self.eat("delta");
        self.expect("statistics")?;
        let mut columns = Vec::new();
        // Hive's `FOR COLUMNS` may name none, and then means all.
        if !self.eat_any(&["noscan", "for all columns"])
            && self.eat("for columns")
            && !self.is_at_end()
        {
            columns = self.items(Self::name)?;
        }
        Ok(Question::Statistics {
            table,
            condition,
            columns,
        })
    }

    /// Reads what follows `DIFF`.
    pub(super) fn diff(&mut self) -> Result<Diff> {
        self.expect("table")?;
        let left = self.table_name()?;
        self.expect("with")?;
        if self.is_word_ahead(1) {
            self.eat("table");
        }
        Ok(Diff {
            left,
            right: self.table_name()?,
            condition: self.condition("where")?,
            is_summary: self.eat("summary"),
        })
    }
}
