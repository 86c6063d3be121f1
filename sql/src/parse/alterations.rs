//! Reads `ALTER TABLE`, and the statements that stand for a form of it.

use redeal_common::{Error, Result};
use redeal_table::SortTerm;

use super::parser::{Parser, refuse};
use super::{ColumnDefinition, Expr, ExprKind, Literal, Maintenance, Pairs, Statement};

#[derive(Debug)]
pub(crate) enum Alteration {
    AddColumns {
        columns: Vec<ColumnDefinition>,
        /// Whether the statement says `CASCADE`.
        cascades: bool,
    },
    ChangeColumn(Box<ColumnDefinition>),
    RenameColumn {
        column: Box<ColumnDefinition>,
        new_name: String,
    },
    DropColumns {
        columns: Vec<ColumnDefinition>,
        if_exists: bool,
    },
    SetProperties(Pairs),
    UnsetProperties(Vec<String>),
    /// Sets the order of the rows in new files. `WRITE UNORDERED` has no keys.
    SortOrder(Vec<SortTerm>),
    /// Drops the partitions that meet any of the conditions.
    DropPartitions {
        conditions: Vec<Expr>,
        if_exists: bool,
        /// Whether the statement is a `TRUNCATE`, after which a catalog still lists the partitions.
        is_truncation: bool,
    },
    AddPartitions {
        partitions: Vec<AddedPartition>,
        if_not_exists: bool,
    },
    /// Makes the partitions that a catalog lists agree with the table's folders.
    SyncPartitions {
        adds: bool,
        drops: bool,
    },
    /// Makes Spark forget what it has cached. redeal caches nothing.
    Refresh,
}

/// A partition after `ALTER TABLE … ADD`.
#[derive(Debug)]
pub(crate) struct AddedPartition {
    /// The value of each partition column, by the column's name.
    pub values: Vec<(String, Expr)>,
    pub location: Option<String>,
}

impl Parser {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("table")?;
        let table = self.table_name()?;
        if self.eat("rename to") {
            return Ok(Statement::Rename(table, self.table_name()?));
        }
        if let Some(condition) = self.attempt(Self::concatenate) {
            let compaction = Maintenance::Compact {
                condition,
                only_deletes: false,
                zorder: Vec::new(),
            };
            return Ok(Statement::Maintenance(table, Box::new(compaction)));
        }
        let alteration = if self.eat_any(&["add columns", "add column"]) {
            let columns = if self.is_next("(") {
                self.list(Self::added_column)
            } else {
                self.items(Self::added_column)
            }?;
            let cascades = self.is_next("cascade");
            Alteration::AddColumns { columns, cascades }
        } else if self.eat_any(&["change column", "change", "alter column"]) {
            Alteration::ChangeColumn(Box::new(self.changed_column()?))
        } else if self.eat("set tblproperties") {
            Alteration::SetProperties(self.pairs()?)
        } else if self.eat_any(&["unset tblproperties if exists", "unset tblproperties"]) {
            Alteration::UnsetProperties(self.list(Self::property_text)?)
        } else if self.eat("rename column") {
            let column = Box::new(self.column_name()?);
            self.expect("to")?;
            let new_name = self.identifier()?;
            Alteration::RenameColumn { column, new_name }
        } else if self.eat_any(&["drop columns", "drop column"]) {
            let if_exists = self.eat("if exists");
            let columns = if self.is_next("(") {
                self.list(Self::column_name)
            } else {
                self.items(Self::column_name)
            }?;
            Alteration::DropColumns { columns, if_exists }
        } else if self.eat_any(&["write ordered by", "write locally ordered by"]) {
            Alteration::SortOrder(self.sort_terms()?)
        } else if self.eat("write unordered") {
            Alteration::SortOrder(Vec::new())
        } else if self.eat("write distributed") {
            return refuse("WRITE DISTRIBUTED BY, unlike WRITE ORDERED BY,");
        } else if self.eat_any(&["add partition field", "drop partition field"]) {
            return refuse("changing a table's partition spec");
        } else if self.eat("replace columns") {
            return Err(cannot_rename());
        } else if self.eat("drop") {
            let if_exists = self.eat("if exists");
            let conditions = self.items(|parser| match parser.partition_condition()? {
                Some(condition) => Ok(condition),
                None => Err(parser.expected("PARTITION")),
            })?;
            // redeal has no trash, so files that go are always purged.
            self.eat("ignore protection");
            self.eat("purge");
            Alteration::DropPartitions {
                conditions,
                if_exists,
                is_truncation: false,
            }
        } else if self.eat("recover partitions") {
            Alteration::SyncPartitions {
                adds: true,
                drops: false,
            }
        } else if self.eat("add") {
            self.refuse_next(&["constraint"])?;
            self.added_partitions()?
        } else {
            return refuse(format!(
                "ALTER TABLE … {}",
                self.next_word().unwrap_or_default().to_uppercase()
            ));
        };
        // redeal reads the files of every partition by the table's columns.
        self.eat_any(&["cascade", "restrict"]);
        Ok(Statement::AlterTable(table, alteration))
    }

    /// Reads `[PARTITION (…)] CONCATENATE`, and returns the condition on partitions.
    fn concatenate(&mut self) -> Result<Option<Expr>> {
        let condition = self.partition_condition()?;
        self.expect("concatenate")?;
        Ok(condition)
    }

    /// Reads what follows `COMMENT`.
    pub(super) fn comment_on(&mut self) -> Result<Statement> {
        if self.eat("on column") {
            let mut path = self.dotted_name()?;
            let name = path.pop().unwrap_or_default();
            let table = Self::table_named(&path)?;
            self.expect("is")?;
            let column = ColumnDefinition {
                comment: Some(self.one_string()?),
                ..ColumnDefinition::named(name)
            };
            let alteration = Alteration::ChangeColumn(Box::new(column));
            return Ok(Statement::AlterTable(table, alteration));
        }
        self.expect("on table")?;
        let table = self.table_name()?;
        self.expect("is")?;
        let key = "comment".to_owned();
        let alteration = if self.eat("null") {
            Alteration::UnsetProperties(vec![key])
        } else {
            Alteration::SetProperties(vec![(key, self.one_string()?)])
        };
        Ok(Statement::AlterTable(table, alteration))
    }

    /// Hive's `old new type`, or Spark's `name TYPE type` and `name COMMENT '…'`.
    fn changed_column(&mut self) -> Result<ColumnDefinition> {
        let mut column = self.column_name()?;
        if let Some(comment) = self.string_after("comment")? {
            return Ok(ColumnDefinition {
                comment: Some(comment),
                ..column
            });
        }
        column.place = self.column_place()?;
        if column.place.is_some() {
            return Ok(column);
        }
        self.refuse_next(&["set not null", "drop not null", "set default"])?;
        if !self.eat("type") && self.name()? != column.name.to_lowercase() {
            return Err(cannot_rename());
        }
        self.column_type(&mut column)?;
        column.comment = self.string_after("comment")?;
        column.place = self.column_place()?;
        self.refuse_next(&["not null"]).map(|()| column)
    }

    pub(super) fn truncate(&mut self) -> Result<Statement> {
        self.eat("table");
        let table = self.table_name()?;
        let condition = self.partition_condition()?;
        let conditions =
            vec![condition.unwrap_or_else(|| {
                self.expr_from(self.at, ExprKind::Literal(Literal::Boolean(true)))
            })];
        Ok(Statement::AlterTable(
            table,
            Alteration::DropPartitions {
                conditions,
                if_exists: true,
                is_truncation: true,
            },
        ))
    }

    /// Reads what follows `ALTER TABLE … ADD`.
    fn added_partitions(&mut self) -> Result<Alteration> {
        let if_not_exists = self.eat("if not exists");
        let mut partitions = Vec::new();
        while partitions.is_empty() || self.eat(",") || self.is_next("partition") {
            self.expect("partition")?;
            let values = self.list(|parser| {
                let column = parser.name()?;
                parser.expect("=")?;
                Ok((column, parser.expression()?))
            })?;
            let location = self.string_after("location")?;
            partitions.push(AddedPartition { values, location });
        }
        Ok(Alteration::AddPartitions {
            partitions,
            if_not_exists,
        })
    }

    /// Reads what follows `MSCK`. Without `REPAIR`, Hive only checks the table.
    pub(super) fn msck(&mut self) -> Result<Statement> {
        if self.eat("repair") {
            return self.repair();
        }
        self.expect("table")?;
        let table = self.table_name()?;
        self.eat_any(&["add partitions", "drop partitions", "sync partitions"]);
        Ok(Statement::AlterTable(table, Alteration::Refresh))
    }

    /// Reads what follows `REPAIR`.
    pub(super) fn repair(&mut self) -> Result<Statement> {
        self.expect("table")?;
        let table = self.table_name()?;
        let only_drops = self.eat("drop partitions");
        let drops = only_drops || self.eat("sync partitions");
        if !drops {
            self.eat("add partitions");
        }
        let adds = !only_drops;
        Ok(Statement::AlterTable(
            table,
            Alteration::SyncPartitions { adds, drops },
        ))
    }

    pub(super) fn refresh(&mut self) -> Result<Statement> {
        self.eat("table");
        Ok(Statement::AlterTable(
            self.table_name()?,
            Alteration::Refresh,
        ))
    }
}

fn cannot_rename() -> Error {
    Error::invalid("a column cannot be renamed or dropped by this statement").with_hint(
        "use RENAME COLUMN or DROP COLUMN in a Delta table with column mapping, or rewrite the \
         rows with CREATE TABLE … AS SELECT",
    )
}
