//! Reads the statements that write plain files.

use redeal_common::Result;

use super::parser::{Parser, refuse};
use super::{ColumnDefinition, Cte, Query, Statement};

/// `COPY … TO` or `INSERT OVERWRITE DIRECTORY`.
#[derive(Debug)]
pub(crate) struct Export {
    pub query: Query,
    /// The folder, as the statement wrote it.
    pub folder: String,
    pub partition_columns: Vec<ColumnDefinition>,
}

impl Parser {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        self.expect("(")?;
        let query = self.query()?;
        self.expect(")")?;
        self.expect("to")?;
        let folder = self.one_string()?;
        self.eat("stored as parquet");
        let partition_columns = self
            .eat("partitioned by")
            .then(|| self.list(Self::column_name))
            .transpose()?;
        if !self.eat("stored as parquet") && self.eat_any(&["stored as", "options"]) {
            return refuse("COPY … TO with options, or in another format than Parquet,");
        }
        Ok(Statement::Export(Box::new(Export {
            query,
            folder,
            partition_columns: partition_columns.unwrap_or_default(),
        })))
    }

    /// Reads what follows `INSERT OVERWRITE`, if that is `[LOCAL] DIRECTORY`.
    pub(super) fn insert_into_directory(&mut self, _ctes: Vec<Cte>) -> Result<Statement> {
        refuse("INSERT OVERWRITE DIRECTORY, in place of COPY … TO,")
    }
}
