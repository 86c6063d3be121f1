//! From text to statements, by recursive descent over Spark's grammar.
//!
//! The tree has a place for every clause that the parser takes, and a clause that has none is
//! refused by name.

mod alterations;
mod ast;
mod changes;
mod definitions;
mod exports;
mod lexer;
mod maintenance;
mod operators;
mod parser;
mod queries;
mod questions;
mod relations;
mod statements;
mod types;
mod values;

use redeal_common::Result;
use redeal_formats::Type;
pub(crate) use redeal_table::TableName;

pub(crate) use alterations::*;
pub(crate) use ast::*;
pub(crate) use exports::*;
pub(crate) use lexer::without_literals;
pub(crate) use maintenance::*;
pub(crate) use questions::*;
pub(crate) use types::{parse_columns, parse_schema};

pub(crate) fn parse(sql: &str) -> Result<Statement> {
    parser::Parser::read_all(sql, parser::Parser::whole_statement)
}

pub(crate) type Pairs = Vec<(String, String)>;

/// A parsed statement. The names of tables and databases in it are in lower case, apart from paths.
#[derive(Debug)]
pub(crate) enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    Export(Box<Export>),
    CreateTable(Box<CreateTable>),
    AlterTable(TableName, Alteration),
    DropTable { table: TableName, if_exists: bool },
    CreateDatabase { name: String, if_not_exists: bool },
    DropDatabase { name: String, if_exists: bool },
    ChangeRows(Box<RowChange>),
    Maintenance(TableName, Box<Maintenance>),
    Use(String),
    Show(Question),
    Explain(Box<Statement>),
    ExplainAnalyze(Box<Statement>),
    Verify(TableName, Check),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Check {
    Files,
    Keys,
    Replay,
}

#[derive(Debug)]
pub(crate) struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    /// The `PARTITION` clause. A column without a value is dynamic.
    pub partition: Vec<(String, Option<Expr>)>,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub replace_where: Option<Expr>,
    pub query: Query,
}

#[derive(Debug, Default)]
pub(crate) struct CreateTable {
    pub table: TableName,
    pub external: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    /// Hive declares partition columns here with their types. Spark names columns of the table or
    /// the query.
    pub partition_columns: Vec<ColumnDefinition>,
    pub properties: Pairs,
    pub comment: Option<String>,
    /// The format after `STORED AS` or `USING`, or that of the `ROW FORMAT`.
    pub format: Option<String>,
    pub location: Option<String>,
    pub options: Pairs,
    pub query: Option<Query>,
}

#[derive(Debug)]
pub(crate) struct ColumnDefinition {
    /// The column and the fields that lead to it, if it is a struct's field.
    pub parents: Vec<String>,
    /// The column's name, as it was written.
    pub name: String,
    pub data_type: Option<Type>,
    /// The length of a `CHAR(n)` column, whose type is STRING.
    pub char_length: Option<u32>,
    pub nullable: bool,
    pub comment: Option<String>,
}

/// `MERGE`, or `DELETE` or `UPDATE` as one clause without a source.
#[derive(Debug)]
pub(crate) struct RowChange {
    pub table: TableName,
    pub alias: Option<String>,
    /// The source of a `MERGE`, with the condition after `ON`.
    pub source: Option<(Relation, Expr)>,
    pub clauses: Vec<Clause>,
}

#[derive(Debug)]
pub(crate) struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

/// What a clause does to a row. A column or a struct's field is named by a path.
#[derive(Debug)]
pub(crate) enum Effect {
    Delete,
    Update(Vec<(Vec<String>, Expr)>),
    Insert(Option<Vec<Vec<String>>>, Vec<Expr>),
    /// `UPDATE SET *` or `INSERT *`.
    CopySource,
}
