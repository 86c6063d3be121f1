//! Reads `CREATE` and `DROP`.

use redeal_common::{Result, unsupported};

use super::parser::{Parser, refuse};
use super::{CreateTable, Statement};

/// A word in the name of a Hive class, and the format that it reads.
const SERDES: [(&str, &str); 5] = [
    ("LazySimple", "textfile"),
    ("CSV", "csv"),
    ("Json", "json"),
    ("Parquet", "parquet"),
    ("Orc", "orc"),
];

impl Parser {
    pub(super) fn create(&mut self) -> Result<Statement> {
        if self.eat_any(&["database", "schema", "namespace"]) {
            let statement = Statement::CreateDatabase {
                if_not_exists: self.eat("if not exists"),
                name: self.name()?,
            };
            return self
                .refuse_next(&["comment", "location", "with dbproperties"])
                .map(|()| statement);
        }
        let external = self.eat("external");
        if !self.eat("table") {
            let what = self
                .next_word()
                .map_or(String::new(), |word| word.to_uppercase());
            return Err(unsupported(format!("CREATE {what} …"))
                .with_hint("only CREATE TABLE and CREATE DATABASE are"));
        }
        let mut create = CreateTable {
            external,
            if_not_exists: self.eat("if not exists"),
            table: self.table_name()?,
            ..CreateTable::default()
        };
        if self.is_next("(") {
            create.columns = self.list(Self::column)?;
        }
        let mut row_format = None;
        loop {
            if self.eat("partitioned by") {
                create.partition_columns.extend(self.list(Self::column)?);
            } else if let Some(input) = self.string_after("stored as inputformat")? {
                self.string_after("outputformat")?;
                create.format = Some(if input.ends_with(".TextInputFormat") {
                    "textfile".into()
                } else {
                    format_of(&input)?
                });
            } else if self.eat_any(&["stored as", "using"]) {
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
        self.refuse_next(&[
            "clustered by",
            "cluster by",
            "skewed by",
            "stored by",
            "like",
        ])?;
        if self.eat("as") || self.next_word().is_some_and(|word| word == "select") {
            create.query = Some(self.query()?);
        }
        Ok(Statement::CreateTable(Box::new(create)))
    }

    /// Reads a `ROW FORMAT` clause. Returns the format, and adds the clause's settings to the
    /// options.
    pub(super) fn row_format(&mut self, create: &mut CreateTable) -> Result<String> {
        if let Some(serde) = self.string_after("serde")? {
            if serde.ends_with("OpenCSVSerde") {
                create.options.push(("serde".into(), "OpenCSVSerde".into()));
            }
            return format_of(&serde);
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
            let statement = Statement::DropDatabase {
                if_exists: self.eat("if exists"),
                name: self.name()?,
            };
            self.eat("restrict");
            return self.refuse_next(&["cascade"]).map(|()| statement);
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
