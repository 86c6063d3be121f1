//! Reads `INSERT`, and Hive's `FROM … INSERT … INSERT`.

use redeal_common::Result;

use super::parser::Parser;
use super::{Cte, Expr, Query, Relation, Statement, TableName};

#[derive(Debug)]
pub(crate) struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    /// The `PARTITION` clause. A column without a value is dynamic.
    pub partition: Vec<(String, Option<Expr>)>,
    /// Whether the statement does nothing if the partition that it names has rows.
    pub if_not_exists: bool,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub replace_where: Option<Expr>,
    pub query: Query,
}

/// A source with two or more inserts.
#[derive(Debug)]
pub(crate) struct MultiInsert {
    pub ctes: Vec<Cte>,
    pub source: Relation,
    /// The inserts and exports, each with the whole source in its query.
    pub inserts: Vec<Statement>,
    /// The `WHERE` of each insert, unless the insert has none or has a `LATERAL VIEW`.
    pub filters: Vec<Option<Expr>>,
    /// The words and names in the inserts, in lower case. It is `None` if one of them has a `*`.
    pub words: Option<Vec<String>>,
}

impl Parser {
    /// Reads what follows `INSERT`.
    pub(super) fn insert(&mut self, ctes: Vec<Cte>) -> Result<Statement> {
        let overwrite = self.eat("overwrite");
        if !overwrite && !self.eat("into") {
            return Err(self.expected("INTO or OVERWRITE"));
        }
        if overwrite && (self.is_next("directory") || self.is_next("local directory")) {
            return self.insert_into_directory(ctes);
        }
        self.eat("table");
        let table = self.table_name()?;
        let mut partition = Vec::new();
        if self.eat("partition") {
            partition = self.list(|parser| {
                let column = parser.name()?;
                let has_value = parser.eat("=");
                Ok((column, has_value.then(|| parser.expression()).transpose()?))
            })?;
        }
        let if_not_exists = overwrite && !partition.is_empty() && self.eat("if not exists");
        // A parenthesis here opens either a column list or the query.
        let has_columns = self.is_next("(") && !self.is_at_subquery();
        let columns = if has_columns {
            self.list(Self::identifier)?
        } else {
            Vec::new()
        };
        let by_name = columns.is_empty() && self.eat("by name");
        let replace_where = (!overwrite && self.eat("replace where"))
            .then(|| self.expression())
            .transpose()?;
        let by_name = by_name || (columns.is_empty() && self.eat("by name"));
        Ok(Statement::Insert(Box::new(Insert {
            table,
            overwrite,
            partition,
            if_not_exists,
            columns,
            by_name,
            replace_where,
            query: self.query()?.after(ctes),
        })))
    }

    /// Reads a statement that starts with `FROM`, which is a query or one or more inserts.
    pub(super) fn starting_with_from(&mut self, ctes: Vec<Cte>) -> Result<Statement> {
        self.expect("from")?;
        let source = self.relations()?;
        if !self.is_next("insert") {
            self.pending_source = Some(source);
            return Ok(Statement::Query(Box::new(self.query_after(ctes)?)));
        }
        let start = self.at;
        let mut inserts = Vec::new();
        let mut filters = Vec::new();
        while self.eat("insert") {
            let first = self.at;
            self.pending_source = Some(Relation::Shared(Box::new(source.clone())));
            let insert = self.insert(ctes.clone())?;
            let select = insert.query().and_then(Query::only_select);
            let Some(select) = select.filter(|select| select.has_shared_source()) else {
                self.at = first;
                return Err(self.expected("an INSERT with one SELECT that has no FROM"));
            };
            let is_direct = matches!(select.from, Some(Relation::Shared(_)));
            filters.push(select.filter.clone().filter(|_| is_direct));
            inserts.push(insert);
        }
        if inserts.len() == 1 {
            return Ok(inserts.remove(0));
        }
        Ok(Statement::MultiInsert(Box::new(MultiInsert {
            ctes,
            source,
            inserts,
            filters,
            words: self.words_from(start),
        })))
    }
}
