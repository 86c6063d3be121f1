//! Reads the statements that look after a table's files and versions.

use redeal_common::{Error, Result};

use super::parser::{Parser, refuse};
use super::{ColumnDefinition, Expr, Statement};

#[derive(Debug)]
pub(crate) enum Maintenance {
    Deduplicate {
        condition: Option<Expr>,
        dry_run: bool,
    },
    Compact {
        condition: Option<Expr>,
        only_deletes: bool,
        /// The columns after `ZORDER BY`, each as a path.
        zorder: Vec<Vec<String>>,
    },
    Vacuum {
        hours: Option<f64>,
        dry_run: bool,
    },
    /// Restores the table to the version that the options of its name give. With a condition, it
    /// restores only the partitions that meet it.
    Restore(Option<Expr>),
    Convert {
        partition_columns: Vec<ColumnDefinition>,
        dry_run: bool,
    },
    WriteManifests,
}

impl Parser {
    pub(super) fn maintenance(&mut self, verb: &str) -> Result<Statement> {
        match verb {
            "convert" => self.expect("to delta")?,
            "generate" => self.expect("symlink_format_manifest for table")?,
            _ => drop(self.eat("table")),
        }
        let table = self.table_name()?;
        let maintenance = match verb {
            "deduplicate" => Maintenance::Deduplicate {
                condition: self.condition("where")?,
                dry_run: self.eat("dry run"),
            },
            "optimize" => Maintenance::Compact {
                condition: self.condition("where")?,
                only_deletes: false,
                zorder: self
                    .after("zorder by", Self::zorder_columns)?
                    .unwrap_or_default(),
            },
            "reorg" => {
                let condition = self.condition("where")?;
                self.expect("apply")?;
                self.list(|parser| parser.expect("purge"))?;
                Maintenance::Compact {
                    condition,
                    only_deletes: true,
                    zorder: Vec::new(),
                }
            }
            "vacuum" => Maintenance::Vacuum {
                hours: self.eat("retain").then(|| self.hours()).transpose()?,
                dry_run: self.eat("dry run"),
            },
            "convert" => {
                let partition_columns = self
                    .eat("partitioned by")
                    .then(|| self.list(Self::column))
                    .transpose()?;
                Maintenance::Convert {
                    partition_columns: partition_columns.unwrap_or_default(),
                    dry_run: self.eat("dry run"),
                }
            }
            "restore" if table.options.is_empty() => {
                return refuse("RESTORE without TO VERSION AS OF or TO TIMESTAMP AS OF");
            }
            "restore" => Maintenance::Restore(self.condition("where")?),
            _ => Maintenance::WriteManifests,
        };
        Ok(Statement::Maintenance(table, Box::new(maintenance)))
    }

    fn zorder_columns(&mut self) -> Result<Vec<Vec<String>>> {
        if self.is_next("(") {
            self.list(Self::dotted_name)
        } else {
            self.items(Self::dotted_name)
        }
    }

    fn hours(&mut self) -> Result<f64> {
        let hours = self
            .property_text()?
            .parse()
            .ok()
            .filter(|hours| (0.0..1e9).contains(hours));
        let hours = hours.ok_or_else(|| Error::invalid("RETAIN takes a number of hours"))?;
        self.expect("hours").map(|()| hours)
    }
}
