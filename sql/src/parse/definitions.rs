//! Reads `CREATE` and `DROP`.

use redeal_common::{Error, Result, unsupported};

use super::ast::{Query, Relation};
use super::parser::{Parser, refuse};
use super::{CreateTable, IfExists, Statement, TableName};

/// A word in the name of a Hive class, and the format that it reads.
const SERDES: [(&str, &str); 6] = [
    ("LazySimple", "textfile"),
    ("CSV", "csv"),
    ("Json", "json"),
    ("Parquet", "parquet"),
    ("Orc", "orc"),
    ("Avro", "avro"),
];

/// The table or view that a statement creates.
pub(crate) struct CreatedName {
    pub name: TableName,
    pub is_temporary: bool,
}

/// Reads the start of a statement that creates something, even if its rest cannot be read.
pub(crate) fn created_name(sql: &str) -> Option<CreatedName> {
    let read = |parser: &mut Parser| {
        let mut is_temporary = parser.eat_any(&["cache lazy", "cache"]);
        if !is_temporary {
            parser.expect("create")?;
            parser.eat("or replace");
            is_temporary = parser.eat_any(&["temporary", "temp"]);
            parser.eat_any(&["external", "materialized"]);
        }
        if !parser.eat("view") {
            parser.expect("table")?;
        }
        parser.eat("if not exists");
        let name = parser.table_name()?;
        parser.skip_rest();
        Ok(CreatedName { name, is_temporary })
    };
    Parser::read_all(sql, read).ok()
}

impl Parser {
    pub(super) fn create(&mut self) -> Result<Statement> {
        if self.eat_any(&["database", "schema", "namespace"]) {
            return self.create_database();
        }
        let or_replace = self.eat("or replace");
        let is_global = self.eat_any(&["global temporary", "global temp"]);
        let is_temporary = is_global || self.eat_any(&["temporary", "temp"]);
        if self.eat("view") {
            return self.create_view(or_replace, is_temporary, is_global);
        }
        if self.eat("function") {
            return self.create_function(or_replace, is_temporary);
        }
        // As in Hive, a macro takes the place of an earlier one.
        if is_temporary && self.eat("macro") {
            return self.create_function(true, true);
        }
        let external = self.eat("external");
        if !self.eat("table") {
            let what = self.next_word().unwrap_or_default().to_uppercase();
            return Err(unsupported(format!("CREATE {what} …"))
                .with_hint("tables, views, functions and databases can be created"));
        }
        let if_exists = self.if_exists(or_replace)?;
        let table = if is_temporary {
            self.temporary_name()?
        } else {
            self.table_name()?
        };
        self.table_definition(CreateTable {
            external,
            is_temporary,
            if_exists,
            table,
            ..CreateTable::default()
        })
    }

    fn create_database(&mut self) -> Result<Statement> {
        let if_not_exists = self.eat("if not exists");
        let name = self.database_name()?;
        let mut location = None;
        loop {
            if let Some(path) = self.string_after("location")? {
                location = Some(path);
            } else if self.eat_any(&["with dbproperties", "with properties"]) {
                // Neither the properties of a database nor its comment bear on any table.
                self.pairs()?;
            } else if self.string_after("comment")?.is_none() {
                break;
            }
        }
        self.refuse_next(&["managedlocation", "managed location"])?;
        Ok(Statement::CreateDatabase {
            name,
            if_not_exists,
            location,
        })
    }

    /// Reads what follows `REPLACE`.
    pub(super) fn replace_table(&mut self) -> Result<Statement> {
        self.expect("table")?;
        let table = self.table_name()?;
        self.table_definition(CreateTable {
            if_exists: IfExists::MustReplace,
            table,
            ..CreateTable::default()
        })
    }

    /// Refuses a table's constraint. A column may be named `constraint`, and then has a type.
    fn refuse_constraint(&mut self) -> Result<()> {
        self.refuse_next(&["primary key", "foreign key", "check ("])?;
        let start = self.at;
        let is_constraint = self.eat("constraint")
            && self.name().is_ok()
            && self.eat_any(&["primary key", "foreign key", "check", "unique"]);
        self.at = start;
        if is_constraint {
            return Err(unsupported("CONSTRAINT"));
        }
        Ok(())
    }

    /// Reads what follows the name of a new table.
    fn table_definition(&mut self, mut create: CreateTable) -> Result<Statement> {
        if self.eat("like") {
            create.like = Some(self.table_name()?);
        } else if self.eat_any(&["deep clone", "clone"]) {
            let first = self.at;
            let source = self.table_name()?;
            let rows = Relation::Table(source.clone(), self.span_from(first));
            create.query = Some(Query::all_of(rows, self.span_from(first)));
            create.cloned = Some(source);
        } else if self.is_next("(") {
            create.columns = self.list(|parser| {
                parser.refuse_constraint()?;
                parser.column()
            })?;
        }
        let mut row_format = None;
        loop {
            if self.eat("partitioned by") {
                self.list(|parser| parser.partition_item(&mut create))?;
            } else if let Some(input) = self.string_after("stored as inputformat")? {
                self.string_after("outputformat")?;
                create.format = Some(if input.ends_with(".TextInputFormat") {
                    "textfile".into()
                } else {
                    format_of(&input)?
                });
            } else if self.eat("using") {
                let format = self.name()?;
                create.has_keys_last = !["delta", "iceberg"].contains(&format.as_str());
                create.format = Some(format);
            } else if self.eat("stored as") {
                create.format = Some(self.name()?);
            } else if self.eat("row format") {
                row_format = Some(self.row_format(&mut create)?);
            } else if self.eat("tblproperties") {
                create.properties.extend(self.pairs()?);
            } else if self.eat_any(&["options", "with serdeproperties"]) {
                create.options.extend(self.pairs()?);
            } else if let Some(comment) = self.string_after("comment")? {
                create.comment = Some(comment);
            } else if let Some(location) = self.string_after("location")? {
                create.location = Some(location);
            } else if let Some(clause) = self.layout()? {
                create.layout = Some(clause);
            } else {
                break;
            }
        }
        // To Hive, CSV and JSON are text files with another SerDe.
        create.format = create
            .format
            .filter(|format| format != "textfile" || row_format.is_none())
            .or(row_format);
        let path = create
            .options
            .extract_if(.., |(key, _)| key.eq_ignore_ascii_case("path"))
            .last();
        create.location = create.location.or(path.map(|(_, path)| path));
        self.refuse_next(&["stored by", "shallow clone", "deep clone", "clone"])?;
        let has_query = self.eat("as") || self.is_next("select") || self.is_at_subquery();
        if has_query && create.like.is_some() {
            return Err(Error::invalid("CREATE TABLE … LIKE takes no query"));
        }
        if has_query && create.cloned.is_some() {
            return Err(Error::invalid("CREATE TABLE … DEEP CLONE takes no query"));
        }
        if has_query {
            create.query = Some(self.query()?);
        }
        Ok(Statement::CreateTable(Box::new(create)))
    }

    /// Reads a clause that only says which rows share a file, if one comes next. Returns its name.
    fn layout(&mut self) -> Result<Option<&'static str>> {
        if self.eat("clustered by") {
            self.list(Self::name)?;
            self.after("sorted by", |parser| parser.list(Self::sort_key))?;
            self.expect("into")?;
            self.whole_number::<u32>()?;
            self.expect("buckets")?;
            return Ok(Some("CLUSTERED BY"));
        }
        if self.eat("skewed by") {
            self.list(Self::name)?;
            self.expect("on")?;
            self.list(Self::expression)?;
            self.eat("stored as directories");
            return Ok(Some("SKEWED BY"));
        }
        let columns = self.after("cluster by", |parser| parser.list(Self::dotted_name))?;
        Ok(columns.map(|_| "CLUSTER BY"))
    }

    /// Reads a `ROW FORMAT` clause. Returns the format, and adds the clause's settings to the
    /// options.
    pub(super) fn row_format(&mut self, create: &mut CreateTable) -> Result<String> {
        if let Some(serde) = self.string_after("serde")? {
            if serde.ends_with("OpenCSVSerde") {
                create.options.push(("serde".into(), "OpenCSVSerde".into()));
            }
            return format_of(create.serde.insert(serde));
        }
        self.expect("delimited")?;
        let clauses = [
            ("fields terminated by", "delimiter"),
            ("escaped by", "escape"),
            ("collection items terminated by", "collection.delim"),
            ("map keys terminated by", "mapkey.delim"),
            ("lines terminated by", ""),
            ("null defined as", "nullValue"),
        ];
        for (words, option) in clauses {
            match self.string_after(words)? {
                Some(end) if option.is_empty() && end != "\n" => {
                    return refuse("LINES TERMINATED BY anything but '\\n'");
                }
                value => create.options.extend(
                    value
                        .filter(|_| !option.is_empty())
                        .map(|value| (option.to_owned(), value)),
                ),
            }
        }
        Ok("textfile".into())
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        if self.eat_any(&["database", "schema", "namespace"]) {
            return Ok(Statement::DropDatabase {
                if_exists: self.eat("if exists"),
                name: self.database_name()?,
                cascades: !self.eat("restrict") && self.eat("cascade"),
            });
        }
        if let Some(change) = self.drop_object()? {
            return Ok(change.into());
        }
        if !self.eat("table") {
            return refuse(format!(
                "DROP {} …",
                self.next_word().unwrap_or_default().to_uppercase()
            ));
        }
        let statement = Statement::DropTable {
            if_exists: self.eat("if exists"),
            table: self.table_name()?,
        };
        self.eat("purge");
        Ok(statement)
    }
}

fn format_of(class: &str) -> Result<String> {
    let known = SERDES.iter().find(|(word, _)| {
        class
            .rsplit('.')
            .next()
            .is_some_and(|name| name.contains(word))
    });
    known.map_or_else(
        || refuse(format!("the class {class}")),
        |(_, format)| Ok((*format).into()),
    )
}
