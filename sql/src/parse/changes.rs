//! Reads the statements that change a table's rows in place.

use redeal_common::{Error, Result};

use super::parser::Parser;
use super::{Clause, Effect, Expr, RowChange, Statement, TableName, When};

impl Parser {
    pub(super) fn delete(&mut self) -> Result<Statement> {
        self.expect("from")?;
        let (table, alias) = self.target()?;
        let clause = Clause {
            when: When::Matched,
            condition: self.condition("where")?,
            effect: Effect::Delete,
        };
        Ok(Statement::ChangeRows(Box::new(RowChange {
            ctes: Vec::new(),
            evolves_schema: false,
            table,
            alias,
            source: None,
            clauses: vec![clause],
        })))
    }

    pub(super) fn update(&mut self) -> Result<Statement> {
        let (table, alias) = self.target()?;
        let clause = Clause {
            when: When::Matched,
            effect: self.assignments()?,
            condition: self.condition("where")?,
        };
        Ok(Statement::ChangeRows(Box::new(RowChange {
            ctes: Vec::new(),
            evolves_schema: false,
            table,
            alias,
            source: None,
            clauses: vec![clause],
        })))
    }

    pub(super) fn merge(&mut self) -> Result<Statement> {
        let evolves_schema = self.eat("with schema evolution");
        self.expect("into")?;
        let (table, alias) = self.target()?;
        self.expect("using")?;
        let source = self.table_factor()?;
        self.expect("on")?;
        let source = Some((source, self.expression()?));
        self.expect("when")?;
        let mut clauses = vec![self.clause()?];
        while self.eat("when") {
            let clause = self.clause()?;
            if clauses
                .iter()
                .any(|earlier| earlier.when == clause.when && earlier.condition.is_none())
            {
                return Err(Error::invalid(
                    "only the last WHEN clause of its kind may be without a condition",
                ));
            }
            clauses.push(clause);
        }
        Ok(Statement::ChangeRows(Box::new(RowChange {
            ctes: Vec::new(),
            evolves_schema,
            table,
            alias,
            source,
            clauses,
        })))
    }

    fn clause(&mut self) -> Result<Clause> {
        let when = if self.eat("not matched by source") {
            When::NotMatchedBySource
        } else if self.eat_any(&["not matched by target", "not matched"]) {
            When::NotMatched
        } else {
            self.expect("matched").map(|()| When::Matched)?
        };
        let condition = self.condition("and")?;
        self.expect("then")?;
        let effect = match when {
            When::NotMatched => self.expect("insert").and_then(|()| self.values())?,
            _ if self.eat("delete") => Effect::Delete,
            _ => self.expect("update").and_then(|()| self.assignments())?,
        };
        Ok(Clause {
            when,
            condition,
            effect,
        })
    }

    fn values(&mut self) -> Result<Effect> {
        if self.eat("*") {
            return Ok(Effect::CopySource);
        }
        let columns = self
            .is_next("(")
            .then(|| self.list(Self::path))
            .transpose()?;
        self.expect("values")?;
        Ok(Effect::Insert(columns, self.list(Self::expression)?))
    }

    fn assignments(&mut self) -> Result<Effect> {
        self.expect("set")?;
        if self.eat("*") {
            return Ok(Effect::CopySource);
        }
        let assignment = |parser: &mut Self| {
            let path = parser.path()?;
            parser.expect("=")?;
            Ok((path, parser.expression()?))
        };
        self.items(assignment).map(Effect::Update)
    }

    fn path(&mut self) -> Result<Vec<String>> {
        let column = self.column_name()?;
        Ok(column
            .parents
            .iter()
            .chain([&column.name])
            .map(|name| name.to_lowercase())
            .collect())
    }

    fn target(&mut self) -> Result<(TableName, Option<String>)> {
        let table = self.table_name()?;
        let has_alias = self.eat("as")
            || self
                .next_word()
                .is_some_and(|word| !["where", "set", "using"].contains(&&*word));
        Ok((table, has_alias.then(|| self.name()).transpose()?))
    }

    pub(super) fn condition(&mut self, word: &str) -> Result<Option<Expr>> {
        self.after(word, Self::expression)
    }
}
