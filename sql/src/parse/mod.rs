//! From text to statements, by recursive descent over Spark's grammar.
//!
//! The tree has a place for every clause that the parser takes, and a clause that has none is
//! refused by name.

mod alterations;
mod ast;
mod changes;
mod definitions;
mod exports;
mod identifiers;
mod inserts;
mod lexer;
mod maintenance;
mod objects;
mod operators;
mod parser;
mod queries;
mod questions;
mod relations;
mod statements;
mod terms;
mod types;
mod values;

use redeal_common::Result;
use redeal_formats::Type;
pub(crate) use redeal_table::TableName;

pub(crate) use alterations::*;
pub(crate) use ast::*;
pub(crate) use definitions::created_name;
pub(crate) use exports::*;
pub(crate) use identifiers::identifier_clauses;
pub(crate) use inserts::*;
pub(crate) use lexer::without_literals;
pub(crate) use maintenance::*;
pub(crate) use objects::*;
pub(crate) use questions::*;
pub(crate) use types::{parse_columns, parse_schema};

/// Reads the name of a table that is given as a string.
pub(crate) fn parse_table_name(text: &str) -> Result<TableName> {
    parser::Parser::read_all(text, parser::Parser::table_name)
}

pub(crate) fn parse(sql: &str) -> Result<Statement> {
    parser::Parser::read_all(sql, parser::Parser::whole_statement)
}

/// Says whether a statement is a `DELETE`, or starts as one.
pub(crate) fn is_delete(sql: &str) -> bool {
    let starts_with = |verb: &str| {
        let start = sql.trim_start().get(..verb.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(verb))
    };
    let deletes = |change: &RowChange| {
        let mut clauses = change.clauses.iter();
        change.source.is_none() && clauses.all(|clause| matches!(clause.effect, Effect::Delete))
    };
    starts_with("delete")
        || (starts_with("with")
            && matches!(parse(sql), Ok(Statement::ChangeRows(change)) if deletes(&change)))
}

pub(crate) type Pairs = Vec<(String, String)>;

/// A parsed statement. The names of tables and databases in it are in lower case, apart from paths.
#[derive(Debug)]
pub(crate) enum Statement {
    Query(Box<Query>),
    Insert(Box<Insert>),
    MultiInsert(Box<MultiInsert>),
    Export(Box<Export>),
    Object(Box<ObjectChange>),
    /// Gives a table or a view another name.
    Rename(TableName, TableName),
    CreateTable(Box<CreateTable>),
    AlterTable(TableName, Alteration),
    DropTable {
        table: TableName,
        if_exists: bool,
    },
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        location: Option<String>,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        cascades: bool,
    },
    ChangeRows(Box<RowChange>),
    Maintenance(TableName, Box<Maintenance>),
    Use(String),
    Show(Question),
    Explain(Box<Statement>),
    ExplainAnalyze(Box<Statement>),
    Verify(TableName, Check),
}

impl Statement {
    /// Returns the query whose rows the statement writes.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Insert(insert) => Some(&insert.query),
            Self::Export(export) => Some(&export.query),
            Self::CreateTable(create) => create.query.as_ref(),
            _ => None,
        }
    }

    /// Returns the statement with a `WITH` clause before it, or `None` if it can use none.
    fn after(mut self, ctes: Vec<Cte>) -> Option<Self> {
        if ctes.is_empty() {
            return Some(self);
        }
        let query = match &mut self {
            Self::ChangeRows(change) => {
                change.ctes = ctes;
                return Some(self);
            }
            Self::Export(export) => &mut export.query,
            Self::CreateTable(create) => create.query.as_mut()?,
            _ => return None,
        };
        *query = query.clone().after(ctes);
        Some(self)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Check {
    Files,
    Keys,
    Replay,
}

#[derive(Debug, Default)]
pub(crate) struct CreateTable {
    pub table: TableName,
    pub external: bool,
    pub is_temporary: bool,
    pub if_exists: IfExists,
    /// The table whose definition is copied.
    pub like: Option<TableName>,
    /// The table after `DEEP CLONE`. The query is then that of all its rows.
    pub cloned: Option<TableName>,
    /// The name of a clause that asks for a layout of files, such as `CLUSTERED BY`.
    pub layout: Option<&'static str>,
    pub columns: Vec<ColumnDefinition>,
    /// Hive declares partition columns here with their types. Spark names columns of the table or
    /// the query.
    pub partition_columns: Vec<ColumnDefinition>,
    /// All that `PARTITIONED BY` lists, the partition columns among it.
    pub partition_terms: Vec<redeal_table::Term>,
    pub properties: Pairs,
    pub comment: Option<String>,
    /// The format after `STORED AS` or `USING`, or that of the `ROW FORMAT`.
    pub format: Option<String>,
    /// Whether the partition columns move to the end, as in Spark's own formats.
    pub has_keys_last: bool,
    /// The class after `ROW FORMAT SERDE`.
    pub serde: Option<String>,
    pub location: Option<String>,
    pub options: Pairs,
    pub query: Option<Query>,
}

#[derive(Clone, Debug)]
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
    /// Where `ALTER TABLE` puts the column, if it says so.
    pub place: Option<ColumnPlace>,
}

#[derive(Clone, Debug)]
pub(crate) enum ColumnPlace {
    First,
    After(String),
}

/// `MERGE`, or `DELETE` or `UPDATE` as one clause without a source.
#[derive(Debug)]
pub(crate) struct RowChange {
    /// The `WITH` clause before the statement.
    pub ctes: Vec<Cte>,
    /// Whether the statement says `WITH SCHEMA EVOLUTION`.
    pub evolves_schema: bool,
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
