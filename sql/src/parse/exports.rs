//! Reads the statements that write plain files.

use redeal_common::{Error, Result, unsupported};

use super::lexer::head_hints;
use super::parser::{Parser, refuse};
use super::{ColumnDefinition, CreateTable, Cte, Pairs, Query, Relation, Statement};

/// The starts of the hints that ask for one file.
const ONE_FILE_HINTS: [&str; 3] = ["COALESCE(1)", "REPARTITION(1)", "REPARTITION(1,"];

/// `COPY … TO` or `INSERT OVERWRITE DIRECTORY`.
#[derive(Debug)]
pub(crate) struct Export {
    pub query: Query,
    /// The folder, as the statement wrote it.
    pub folder: String,
    /// Whether the export takes the place of what the folder holds.
    pub overwrites: bool,
    /// Whether a hint asks for one file.
    pub wants_one_file: bool,
    pub files: ExportFiles,
}

/// What the clauses of an export say of its files.
#[derive(Debug, Default)]
pub(crate) struct ExportFiles {
    /// The format in lower case, if a clause names one. It is `opencsv` for `OpenCSVSerde`.
    pub format: Option<String>,
    pub options: Pairs,
    pub partition_columns: Vec<ColumnDefinition>,
}

impl ExportFiles {
    /// Removes an option under any of its names, and returns the value that was given last.
    pub fn take_option(options: &mut Pairs, names: &[&str]) -> Option<String> {
        let is_named = |key: &str| names.iter().any(|name| name.eq_ignore_ascii_case(key));
        let (_, value) = options.extract_if(.., |(key, _)| is_named(key)).last()?;
        Some(value)
    }
}

impl Parser {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let first = self.at;
        if self.is_next("into") && !self.is_next("into to") {
            return Err(
                unsupported("COPY INTO").with_hint("use INSERT INTO … SELECT from the files")
            );
        }
        let query = if self.is_next("(") {
            self.in_parentheses(Self::query)?
        } else {
            self.copied_table()?
        };
        let wants_one_file = self.has_one_file_hint(first);
        self.expect("to")?;
        let folder = self.one_string()?;
        let mut files = self.export_files()?;
        if self.is_next("(") {
            files.options.extend(self.list(Self::bare_option)?);
        }
        if let Some(named) = ExportFiles::take_option(&mut files.options, &["format"]) {
            set_format(&mut files, named.to_lowercase())?;
        }
        files.format.get_or_insert_with(|| "parquet".into());
        Ok(Statement::Export(Box::new(Export {
            query,
            folder,
            overwrites: false,
            wants_one_file,
            files,
        })))
    }

    /// Reads the table of a `COPY`, as the query of all its rows.
    fn copied_table(&mut self) -> Result<Query> {
        let first = self.at;
        let table = Relation::Table(self.table_name()?, self.span_from(first));
        Ok(Query::all_of(table, self.span_from(first)))
    }

    /// Reads an option that is true if it has no value, as in `(FORMAT csv, HEADER)`.
    fn bare_option(&mut self) -> Result<(String, String)> {
        let key = self.property_text()?;
        if self.is_next(",") || self.is_next(")") {
            return Ok((key, "true".into()));
        }
        self.eat("=");
        Ok((key, self.property_text()?))
    }

    /// Reads what follows `INSERT OVERWRITE`, if that is `[LOCAL] DIRECTORY`.
    pub(super) fn insert_into_directory(&mut self, ctes: Vec<Cte>) -> Result<Statement> {
        let (folder, files) = self.directory()?;
        let first = self.at;
        let query = self.query()?.after(ctes);
        Ok(Statement::Export(Box::new(Export {
            query,
            folder,
            overwrites: true,
            wants_one_file: self.has_one_file_hint(first),
            files,
        })))
    }

    /// Reads `[LOCAL] DIRECTORY` and its clauses, up to the query.
    fn directory(&mut self) -> Result<(String, ExportFiles)> {
        let is_local = self.eat("local");
        self.expect("directory")?;
        let named = self.is_at_string().then(|| self.one_string()).transpose()?;
        let mut files = self.export_files()?;
        if !files.partition_columns.is_empty() {
            return refuse("INSERT OVERWRITE DIRECTORY with PARTITIONED BY");
        }
        let option = ExportFiles::take_option(&mut files.options, &["path"]);
        let ((Some(folder), None) | (None, Some(folder))) = (named, option) else {
            return Err(Error::invalid(
                "INSERT OVERWRITE DIRECTORY needs one path, after DIRECTORY or as the option path",
            ));
        };
        if is_local && folder.contains("://") && !folder.starts_with("file:") {
            return Err(Error::invalid("a LOCAL DIRECTORY must be on a file system"));
        }
        Ok((folder, files))
    }

    fn export_files(&mut self) -> Result<ExportFiles> {
        let mut files = ExportFiles::default();
        let mut row_format = None;
        loop {
            self.refuse_next(&["stored as inputformat", "stored by"])?;
            if self.eat("partitioned by") {
                files
                    .partition_columns
                    .extend(self.list(Self::column_name)?);
            } else if self.eat_any(&["stored as", "using"]) {
                set_format(&mut files, self.name()?)?;
            } else if self.eat("row format") {
                row_format = Some(self.exported_row_format(&mut files.options)?);
            } else if self.eat_any(&["options", "with serdeproperties"]) {
                files.options.extend(self.pairs()?);
            } else {
                break;
            }
        }
        if let Some(format) = row_format {
            // To Hive, CSV is a text file with another SerDe.
            files
                .format
                .take_if(|stored| stored == "textfile" && format == "opencsv");
            set_format(&mut files, format)?;
        }
        Ok(files)
    }

    /// Reads a `ROW FORMAT` clause. Returns the format, and adds the clause's settings to the options.
    fn exported_row_format(&mut self, options: &mut Pairs) -> Result<String> {
        let mut table = CreateTable::default();
        let format = self.row_format(&mut table)?;
        let is_open_csv = ExportFiles::take_option(&mut table.options, &["serde"]).is_some();
        options.extend(table.options);
        match format.as_str() {
            _ if is_open_csv => Ok("opencsv".into()),
            "csv" => refuse("an export with another SerDe of CSV than OpenCSVSerde"),
            "json" => refuse("an export with JsonSerDe, in place of USING json,"),
            _ => Ok(format),
        }
    }

    /// Says whether the query that was read last, from the token with this index on, asks for one file.
    fn has_one_file_hint(&self, first: usize) -> bool {
        let query = self.span_from(first);
        let hints = head_hints(&query.sql[query.start..query.end]);
        ONE_FILE_HINTS.iter().any(|hint| hints.contains(hint))
    }
}

fn set_format(files: &mut ExportFiles, format: String) -> Result<()> {
    match files.format.replace(format.clone()) {
        Some(other) if other != format => Err(Error::invalid(format!(
            "the export names two formats, {other} and {format}"
        ))),
        _ => Ok(()),
    }
}
