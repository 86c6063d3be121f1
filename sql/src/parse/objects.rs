//! Reads the statements that define views, functions and variables.

use redeal_common::{Error, Result, unsupported};
use redeal_formats::Type;

use super::parser::{Parser, refuse};
use super::{ColumnDefinition, Expr, ExprKind, Pairs, Query, Statement, TableName};

/// The database in which Spark names the views that `GLOBAL TEMPORARY` creates.
pub(crate) const GLOBAL_VIEWS: &str = "global_temp";

/// A statement about something that holds no rows of its own.
#[derive(Debug)]
pub(crate) enum ObjectChange {
    CreateView(CreateView),
    /// `CREATE TEMPORARY VIEW … USING`.
    CreateFileView {
        name: TableName,
        if_exists: IfExists,
        /// The files, as a statement would name them by their path.
        files: TableName,
    },
    DropView {
        name: TableName,
        if_exists: bool,
    },
    CreateFunction(CreateFunction),
    DropFunction {
        name: TableName,
        is_temporary: bool,
        if_exists: bool,
    },
    Declare(Declare),
    Assign(Assignment),
    DropVariable {
        name: String,
        if_exists: bool,
    },
    /// `CACHE TABLE` or `UNCACHE TABLE`, of a table that must exist.
    Cache(TableName),
    /// A statement that can change no result, with a notice if it deserves one.
    Nothing(Option<&'static str>),
}

/// What a statement does about the name that it defines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum IfExists {
    #[default]
    Fail,
    /// `IF NOT EXISTS`.
    Keep,
    /// `OR REPLACE`.
    Replace,
    /// The name must be in use, as for `ALTER VIEW … AS` and `REPLACE TABLE`.
    MustReplace,
}

#[derive(Debug)]
pub(crate) struct CreateView {
    pub name: TableName,
    pub is_temporary: bool,
    /// Whether `CACHE TABLE … AS` defines the view, so that every read must see the same rows.
    pub is_cached: bool,
    pub if_exists: IfExists,
    /// The names and comments that replace those of the query's columns.
    pub columns: Vec<ColumnDefinition>,
    pub comment: Option<String>,
    pub properties: Pairs,
    pub query: Query,
    /// The query as it was written.
    pub text: String,
}

#[derive(Debug)]
pub(crate) struct CreateFunction {
    pub name: TableName,
    pub is_temporary: bool,
    pub if_exists: IfExists,
    pub function: Function,
    /// The function as it was written, from its parameters on.
    pub text: String,
}

/// A function that is written in SQL.
#[derive(Debug)]
pub(crate) struct Function {
    pub parameters: Vec<Parameter>,
    pub body: Body,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: String,
    pub data_type: Type,
    pub default: Option<Expr>,
}

#[derive(Debug)]
pub(crate) enum Body {
    /// A value, which is converted to the type after `RETURNS` if there is one.
    Value(Expr, Option<Type>),
    /// Rows, with the columns after `RETURNS TABLE` if there are any.
    Rows(Box<Query>, Vec<ColumnDefinition>),
}

#[derive(Debug)]
pub(crate) struct Declare {
    pub names: Vec<String>,
    pub or_replace: bool,
    pub data_type: Option<Type>,
    pub default: Option<Expr>,
}

/// `SET VARIABLE`.
#[derive(Debug)]
pub(crate) struct Assignment {
    pub names: Vec<String>,
    pub values: Assigned,
}

#[derive(Debug)]
pub(crate) enum Assigned {
    /// A value for each variable, or `None` for its default.
    Each(Vec<Option<Expr>>),
    Row(Box<Query>),
}

/// Reads the text of a view.
pub(crate) fn parse_query(text: &str) -> Result<Query> {
    Parser::read_all(text, Parser::query)
}

/// Reads [`CreateFunction::text`].
pub(crate) fn parse_function(text: &str) -> Result<Function> {
    Parser::read_all(text, Parser::function)
}

pub(crate) fn parse_expression(text: &str) -> Result<Expr> {
    Parser::read_all(text, Parser::expression)
}

/// Reads names with dots between them.
pub(crate) fn parse_name(text: &str) -> Result<Vec<String>> {
    Parser::read_all(text, Parser::dotted_name)
}

pub(super) fn refuse_java<T>(what: &str) -> Result<T> {
    Err(unsupported(what).with_hint(
        "redeal runs no code but SQL; \
         write CREATE TEMPORARY FUNCTION name(x TYPE) RETURNS TYPE RETURN expression",
    ))
}

impl From<ObjectChange> for Statement {
    fn from(change: ObjectChange) -> Self {
        Self::Object(Box::new(change))
    }
}

impl Parser {
    /// Reads `IF NOT EXISTS`, if it comes next.
    pub(super) fn if_exists(&mut self, or_replace: bool) -> Result<IfExists> {
        match (or_replace, self.eat("if not exists")) {
            (false, false) => Ok(IfExists::Fail),
            (false, true) => Ok(IfExists::Keep),
            (true, false) => Ok(IfExists::Replace),
            (true, true) => Err(Error::invalid(
                "OR REPLACE and IF NOT EXISTS cannot be combined",
            )),
        }
    }

    /// Reads the name of something temporary, which is in no database.
    pub(super) fn temporary_name(&mut self) -> Result<TableName> {
        let name = self.table_name()?;
        if name.qualifier.is_some() || !name.options.is_empty() {
            return Err(Error::invalid(format!(
                "{name} is temporary, so its name cannot have a database"
            )));
        }
        Ok(name)
    }

    /// Reads the name of a stored view or function.
    fn stored_name(&mut self) -> Result<TableName> {
        let name = self.table_name()?;
        if name.format().is_some() || !name.options.is_empty() {
            return Err(Error::invalid(format!(
                "{name} cannot name a view or a function"
            )));
        }
        Ok(name)
    }

    /// Reads what follows `CREATE … VIEW`.
    pub(super) fn create_view(
        &mut self,
        or_replace: bool,
        is_temporary: bool,
        is_global: bool,
    ) -> Result<Statement> {
        let if_exists = self.if_exists(or_replace)?;
        let mut name = if is_temporary {
            self.temporary_name()?
        } else {
            self.stored_name()?
        };
        if is_global {
            name.qualifier = Some(GLOBAL_VIEWS.into());
        }
        let mut columns = Vec::new();
        let mut schema = None;
        if self.eat("(") {
            let start = self.at;
            columns = self.items(Self::column)?;
            schema = Some(self.span_from(start).text().to_owned());
            self.expect(")")?;
        }
        if is_temporary && self.eat("using") {
            let files = self.files_of_view(schema)?;
            return Ok(ObjectChange::CreateFileView {
                name,
                if_exists,
                files,
            }
            .into());
        }
        if let Some(typed) = columns.iter().find(|column| column.data_type.is_some()) {
            return Err(Error::invalid(format!(
                "the column `{}` of a view takes its type from the query",
                typed.name
            )));
        }
        let mut comment = None;
        let mut properties = Vec::new();
        loop {
            if let Some(text) = self.string_after("comment")? {
                comment = Some(text);
            } else if self.eat("tblproperties") {
                properties.extend(self.pairs()?);
            } else if !self.eat("with schema compensation") {
                break;
            }
        }
        self.refuse_next(&["with schema", "partitioned on"])?;
        self.expect("as")?;
        Ok(ObjectChange::CreateView(CreateView {
            is_temporary,
            columns,
            comment,
            properties,
            ..self.view_query(name, if_exists)?
        })
        .into())
    }

    fn view_query(&mut self, name: TableName, if_exists: IfExists) -> Result<CreateView> {
        let start = self.at;
        let query = self.query()?;
        Ok(CreateView {
            name,
            is_temporary: false,
            is_cached: false,
            if_exists,
            columns: Vec::new(),
            comment: None,
            properties: Vec::new(),
            query,
            text: self.span_from(start).text().to_owned(),
        })
    }

    /// Reads the format and the options of a view over files.
    fn files_of_view(&mut self, schema: Option<String>) -> Result<TableName> {
        // A format may be named by its package, as in `org.apache.spark.sql.json`.
        let format = self.dotted_name()?.pop().unwrap_or_default().to_lowercase();
        if !TableName::is_format(&format) {
            return refuse(format!("a view USING {format}"));
        }
        let mut options = self.after("options", Self::pairs)?.unwrap_or_default();
        let path = options
            .extract_if(.., |(key, _)| key.eq_ignore_ascii_case("path"))
            .last();
        let Some((_, path)) = path else {
            return Err(Error::invalid("a view over files needs the option path"));
        };
        for (key, _) in &mut options {
            let mut spellings = ["versionAsOf", "timestampAsOf"].into_iter();
            if let Some(usual) = spellings.find(|own| own.eq_ignore_ascii_case(key)) {
                usual.clone_into(key);
            }
        }
        options.extend(schema.map(|text| ("schema".to_owned(), text)));
        Ok(TableName {
            options,
            ..TableName::of_format(&format, &path)
        })
    }

    /// Reads what follows `ALTER VIEW`.
    pub(super) fn alter_view(&mut self) -> Result<Statement> {
        let name = self.stored_name()?;
        if self.eat("rename to") {
            return Ok(Statement::Rename(name, self.stored_name()?));
        }
        if !self.eat("as") {
            let word = self.next_word().unwrap_or_default().to_uppercase();
            return Err(
                unsupported(format!("ALTER VIEW … {word}")).with_hint("use CREATE OR REPLACE VIEW")
            );
        }
        Ok(ObjectChange::CreateView(self.view_query(name, IfExists::MustReplace)?).into())
    }

    pub(super) fn cache(&mut self) -> Result<Statement> {
        self.eat("lazy");
        self.expect("table")?;
        let name = self.table_name()?;
        // The only option is Spark's storage level.
        self.after("options", Self::pairs)?;
        if self.is_at_end() {
            return Ok(ObjectChange::Cache(name).into());
        }
        if name.qualifier.is_some() {
            return Err(Error::invalid(
                "CACHE TABLE … AS creates a temporary view, so its name cannot have a database",
            ));
        }
        self.eat("as");
        Ok(ObjectChange::CreateView(CreateView {
            is_temporary: true,
            is_cached: true,
            ..self.view_query(name, IfExists::Fail)?
        })
        .into())
    }

    pub(super) fn uncache(&mut self) -> Result<Statement> {
        self.expect("table")?;
        let if_exists = self.eat("if exists");
        let name = self.table_name()?;
        let change = if if_exists {
            ObjectChange::Nothing(None)
        } else {
            ObjectChange::Cache(name)
        };
        Ok(change.into())
    }

    /// Reads what follows `CREATE … FUNCTION`, or Hive's `CREATE TEMPORARY MACRO`.
    pub(super) fn create_function(
        &mut self,
        or_replace: bool,
        is_temporary: bool,
    ) -> Result<Statement> {
        let if_exists = self.if_exists(or_replace)?;
        let name = if is_temporary {
            self.temporary_name()?
        } else {
            self.stored_name()?
        };
        if self.is_next("as") {
            return refuse_java("a function that is written in Java");
        }
        let start = self.at;
        let function = self.function()?;
        Ok(ObjectChange::CreateFunction(CreateFunction {
            name,
            is_temporary,
            if_exists,
            function,
            text: self.span_from(start).text().to_owned(),
        })
        .into())
    }

    fn function(&mut self) -> Result<Function> {
        let parameters = if self.eat("( )") {
            Vec::new()
        } else {
            self.list(Self::parameter)?
        };
        let mut data_type = None;
        let mut columns = None;
        if self.eat("returns table") {
            let listed = self.is_next("(").then(|| self.list(Self::column));
            columns = Some(listed.transpose()?.unwrap_or_default());
        } else if self.eat("returns") {
            data_type = Some(self.data_type()?);
        }
        let remarks = [
            "language sql",
            "deterministic",
            "not deterministic",
            "contains sql",
            "reads sql data",
            "called on null input",
        ];
        while self.eat_any(&remarks) || self.string_after("comment")?.is_some() {}
        if self.is_next("language") {
            return refuse_java("a function in another language than SQL");
        }
        self.refuse_next(&["returns null on null input"])?;
        // The body of Hive's macro follows its parameters at once.
        if !self.eat("return") && (data_type.is_some() || columns.is_some()) {
            return Err(self.expected("RETURN"));
        }
        let start = self.at;
        let body = match columns {
            Some(columns) => Body::Rows(Box::new(self.query()?), columns),
            None if self.is_next("select") || self.is_next("with") => {
                let query = self.query()?;
                Body::Value(self.expr_from(start, ExprKind::Subquery(query)), data_type)
            }
            None => Body::Value(self.expression()?, data_type),
        };
        Ok(Function { parameters, body })
    }

    fn parameter(&mut self) -> Result<Parameter> {
        let name = self.name()?;
        let data_type = self.data_type()?;
        let default = self.after("default", Self::expression)?;
        self.string_after("comment")?;
        Ok(Parameter {
            name,
            data_type,
            default,
        })
    }

    /// Reads what follows `DROP`, if that is a view, a function or a variable.
    pub(super) fn drop_object(&mut self) -> Result<Option<ObjectChange>> {
        if self.eat("view") {
            return Ok(Some(ObjectChange::DropView {
                if_exists: self.eat("if exists"),
                name: self.stored_name()?,
            }));
        }
        if self.eat_any(&["temporary variable", "temporary var"]) {
            return Ok(Some(ObjectChange::DropVariable {
                if_exists: self.eat("if exists"),
                name: self.variable_name()?,
            }));
        }
        let is_temporary = self.eat_any(&["temporary function", "temporary macro"]);
        if !is_temporary && !self.eat("function") {
            return Ok(None);
        }
        Ok(Some(ObjectChange::DropFunction {
            is_temporary,
            if_exists: self.eat("if exists"),
            name: self.stored_name()?,
        }))
    }

    pub(super) fn declare(&mut self) -> Result<Statement> {
        let or_replace = self.eat("or replace");
        self.eat_any(&["variable", "var"]);
        let names = self.items(Self::variable_name)?;
        let has_type = self.next_word().is_some_and(|word| word != "default");
        let data_type = has_type.then(|| self.data_type()).transpose()?;
        let has_default = self.eat_any(&["default", "="]);
        if !has_type && !has_default {
            return Err(self.expected("a type or DEFAULT"));
        }
        Ok(ObjectChange::Declare(Declare {
            names,
            or_replace,
            data_type,
            default: has_default.then(|| self.expression()).transpose()?,
        })
        .into())
    }

    /// Reads what follows `SET`. A setting never gets here, since its session applies it.
    pub(super) fn assign(&mut self) -> Result<Statement> {
        if !self.eat_any(&["variable", "var"]) {
            return Err(self.expected("VARIABLE"));
        }
        if self.is_next("(") {
            let names = self.list(Self::variable_name)?;
            self.expect("=")?;
            let values = Assigned::Row(Box::new(self.in_parentheses(Self::query)?));
            return Ok(ObjectChange::Assign(Assignment { names, values }).into());
        }
        let pairs = self.items(|parser| {
            let name = parser.variable_name()?;
            parser.expect("=")?;
            let has_value = !parser.eat("default");
            Ok((name, has_value.then(|| parser.expression()).transpose()?))
        })?;
        let (names, values) = pairs.into_iter().unzip();
        let values = Assigned::Each(values);
        Ok(ObjectChange::Assign(Assignment { names, values }).into())
    }

    fn variable_name(&mut self) -> Result<String> {
        self.eat_any(&["system . session .", "session ."]);
        self.name()
    }

    /// Reads what follows `ADD`. Nothing can use such a resource, so it changes no result.
    pub(super) fn add_resource(&mut self) -> Result<Statement> {
        if !self.eat_any(&["jar", "jars", "file", "files", "archive", "archives"]) {
            return Err(self.expected("JAR, FILE or ARCHIVE"));
        }
        self.skip_rest();
        Ok(ObjectChange::Nothing(Some("redeal loads no JAR or other resource")).into())
    }
}
