//! Tells statements apart, and reads `INSERT`.

use redeal_common::{Result, nearest, with_near_name};

use super::parser::{Parser, refuse};
use super::{Arrangement, Check, Cte, Insert, Query, QueryBody, Statement};

const VERBS: &str = "alter analyze convert copy create deduplicate delete describe drop explain \
    generate insert merge optimize reorg restore select show truncate update vacuum values verify \
    with";

/// Statements of Hive, Spark and Delta that are refused by name, not as syntax errors.
const OTHER_STATEMENTS: &[&str] = &[
    "add", "cache", "export", "grant", "import", "load", "uncache",
];

impl Parser {
    pub(super) fn whole_statement(&mut self) -> Result<Statement> {
        if self.eat("explain analyze") {
            return Ok(Statement::ExplainAnalyze(Box::new(self.statement()?)));
        }
        if self.eat("explain") {
            Ok(Statement::Explain(Box::new(self.statement()?)))
        } else {
            self.statement()
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        let word = self.next_word().unwrap_or_default();
        let read: fn(&mut Self) -> Result<Statement> = match word.as_str() {
            "insert" => |parser| parser.insert(Vec::new()),
            "delete" => Self::delete,
            "update" => Self::update,
            "merge" => Self::merge,
            "deduplicate" | "optimize" | "reorg" | "vacuum" | "restore" | "convert"
            | "generate" => {
                self.advance();
                return self.maintenance(&word);
            }
            "verify" => Self::verify,
            "copy" => Self::copy,
            "create" => Self::create,
            "alter" => Self::alter,
            "drop" => Self::drop,
            "truncate" => Self::truncate,
            "msck" | "refresh" => Self::refresh,
            "use" => |parser| Ok(Statement::Use(parser.database_name()?)),
            "show" => |parser| parser.show().map(Statement::Show),
            "describe" | "desc" => |parser| parser.describe().map(Statement::Show),
            "analyze" => |parser| parser.analyze().map(Statement::Show),
            word if OTHER_STATEMENTS.contains(&word) => {
                return refuse(format!("the statement {}", word.to_uppercase()));
            }
            word => {
                let near = nearest(word, VERBS.split(' ')).filter(|verb| *verb != word);
                let hinted = |error| with_near_name(error, near.map(str::to_uppercase));
                return self.query_or_insert().map_err(hinted);
            }
        };
        self.advance();
        read(self)
    }

    fn query_or_insert(&mut self) -> Result<Statement> {
        let ctes = self.ctes()?;
        if self.eat("insert") {
            return self.insert(ctes);
        }
        self.query_after(ctes)
            .map(|query| Statement::Query(Box::new(query)))
    }

    fn insert(&mut self, ctes: Vec<Cte>) -> Result<Statement> {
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
        self.refuse_next(&["if not exists"])?;

        let body = QueryBody::Nested(Box::new(self.query()?));
        let query = Query {
            ctes,
            body,
            arrangement: Arrangement::None,
            limit: None,
            offset: None,
        };
        Ok(Statement::Insert(Box::new(Insert {
            table,
            overwrite,
            partition,
            columns,
            by_name,
            replace_where,
            query,
        })))
    }

    fn verify(&mut self) -> Result<Statement> {
        let checks = [
            ("files", Check::Files),
            ("keys", Check::Keys),
            ("replay", Check::Replay),
        ];
        match checks.into_iter().find(|(word, _)| self.eat(word)) {
            Some((_, check)) => Ok(Statement::Verify(self.table_name()?, check)),
            None => Err(self.expected("FILES, KEYS or REPLAY")),
        }
    }
}
