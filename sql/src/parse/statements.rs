//! Tells statements apart.

use redeal_common::{Result, nearest, with_near_name};

use super::parser::{Parser, refuse};
use super::{Check, ObjectChange, Question, Statement};

const VERBS: &str = "alter analyze cache comment convert copy create declare deduplicate delete \
    describe diff drop explain generate insert merge optimize reorg replace restore select show \
    truncate uncache update vacuum values verify with";

/// Statements of Hive, Spark and Delta that are refused by name, not as syntax errors.
const OTHER_STATEMENTS: &[&str] = &[
    "begin", "call", "dfs", "execute", "export", "fsck", "grant", "import", "load", "lock",
    "revoke", "source", "unlock",
];

impl Parser {
    pub(super) fn whole_statement(&mut self) -> Result<Statement> {
        if self.eat("explain analyze") {
            return Ok(Statement::ExplainAnalyze(Box::new(self.statement()?)));
        }
        if !self.eat("explain") {
            return self.statement();
        }
        self.eat_any(&["extended", "formatted", "cost"]);
        Ok(Statement::Explain(Box::new(self.statement()?)))
    }

    /// Reads a statement with the `WITH` clause before it.
    fn statement(&mut self) -> Result<Statement> {
        let ctes = self.ctes()?;
        let word = self.next_word().unwrap_or_default();
        if self.eat("insert") {
            return self.insert(ctes);
        }
        if self.is_next("from") {
            return self.starting_with_from(ctes);
        }
        let start = self.at;
        let Some(statement) = self.statement_of_verb(&word)? else {
            let near = nearest(&word, VERBS.split(' ')).filter(|verb| *verb != word);
            let hinted = |error| with_near_name(error, near.map(str::to_uppercase));
            let query = self.query_after(ctes).map_err(hinted)?;
            return Ok(Statement::Query(Box::new(query)));
        };
        statement.after(ctes).ok_or_else(|| {
            self.at = start;
            self.expected("a statement with a query or a condition after WITH")
        })
    }

    /// Reads the statement that a verb starts. Returns `None` if the word is no such verb.
    fn statement_of_verb(&mut self, word: &str) -> Result<Option<Statement>> {
        let read: fn(&mut Self) -> Result<Statement> = match word {
            "delete" => Self::delete,
            "update" => Self::update,
            "merge" => Self::merge,
            "deduplicate" | "optimize" | "reorg" | "vacuum" | "restore" | "convert"
            | "generate" => {
                self.advance();
                return self.maintenance(word).map(Some);
            }
            "verify" => Self::verify,
            "diff" => |parser| Ok(Statement::Show(Question::Diff(Box::new(parser.diff()?)))),
            "copy" => Self::copy,
            "create" => Self::create,
            "replace" => Self::replace_table,
            "alter" if self.is_ahead(1, "view") => |parser| {
                parser.advance();
                parser.alter_view()
            },
            "alter" => Self::alter,
            "comment" => Self::comment_on,
            "drop" => Self::drop,
            "truncate" => Self::truncate,
            "msck" => Self::msck,
            "repair" => Self::repair,
            "refresh" => Self::refresh,
            "cache" => Self::cache,
            "uncache" => Self::uncache,
            "clear" => |parser| {
                parser.expect("cache")?;
                Ok(ObjectChange::Nothing(None).into())
            },
            "declare" => Self::declare,
            "set" => Self::assign,
            "add" => Self::add_resource,
            "use" => Self::use_database,
            "show" => |parser| parser.show().map(Statement::Show),
            "describe" | "desc" => |parser| parser.describe().map(Statement::Show),
            "analyze" => |parser| parser.analyze().map(Statement::Show),
            word if OTHER_STATEMENTS.contains(&word) => {
                return refuse(format!("the statement {}", word.to_uppercase()));
            }
            _ => return Ok(None),
        };
        self.advance();
        read(self).map(Some)
    }

    fn use_database(&mut self) -> Result<Statement> {
        if self.is_word_ahead(1) {
            self.eat_any(&["database", "schema", "namespace"]);
        }
        Ok(Statement::Use(self.database_name()?))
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
