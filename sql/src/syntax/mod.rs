//! From text to statements. sqlparser reads queries and expressions; the statements around them are read here.

mod grammar;
mod lexer;
mod names;
mod rewrite;
mod statements;

use datafusion::sql::sqlparser::ast::{DataType, Expr, Query};

pub(crate) use lexer::Spellings;
pub(crate) use names::visible_name;
pub(crate) use rewrite::{Marker, Rewriter};
pub(crate) use statements::parse;

/// Every name in a statement is in lower case, apart from paths. [`Spellings`] knows how each was written.
#[derive(Debug)]
pub(crate) enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    CreateTable(Box<CreateTable>),
    Explain(Box<Statement>),
}

#[derive(Debug)]
pub(crate) struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    /// The `PARTITION` clause. A column without a value is dynamic.
    pub partition: Vec<(String, Option<Expr>)>,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub query: Box<Query>,
}

#[derive(Debug)]
pub(crate) struct CreateTable {
    pub table: TableName,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    /// Hive declares partition columns here with their types. Spark names columns of the table or the query.
    pub partition_columns: Vec<ColumnDefinition>,
    pub properties: Vec<(String, String)>,
    pub comment: Option<String>,
    /// The format after `STORED AS` or `USING`.
    pub format: Option<String>,
    pub query: Option<Box<Query>>,
}

#[derive(Debug)]
pub(crate) struct ColumnDefinition {
    /// As it was written.
    pub name: String,
    pub data_type: Option<DataType>,
    pub nullable: bool,
    pub comment: Option<String>,
}

/// `t`, `db.t`, or a format and a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableName {
    pub qualifier: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn is_format(qualifier: &str) -> bool {
        ["parquet", "delta", "orc", "csv", "json", "manifest"].contains(&qualifier)
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.qualifier {
            Some(format) if Self::is_format(format) => write!(f, "{format}.`{}`", self.name),
            Some(database) => write!(f, "{database}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
