//! What the planner is given.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use redeal_common::{Digest, Error, Hasher, JobId, Result, unsupported};
use redeal_formats::Type;
use redeal_proto::Statement;
use redeal_storage::{Access, Location};
use redeal_table::{CatalogServers, Imagined, PastVersions, Syntax};

use crate::bind::{Scope, bind_row_value};
use crate::columns::declared_columns;
use crate::context::Context;
use crate::logical::evaluate::evaluate_constant;
use crate::parse::{is_delete, parse_columns, parse_expression, without_literals};
use crate::script::Piece;
use crate::session::SessionState;
use crate::settings::Settings;
use crate::stage::Stage;

/// A statement with all that its plan depends on, apart from the tables themselves.
#[derive(Clone, Debug)]
pub struct Request {
    /// The statement's text.
    pub sql: String,
    /// The session's settings, with the job's time pinned.
    pub settings: Settings,
    /// What the session has defined for itself.
    pub session: SessionState,
    /// The seed of the statement's random functions.
    pub seed: u64,
    /// The statement's position in its script.
    pub ordinal: u32,
    /// The key under which the statement commits at most once.
    pub job_key: Option<String>,
    /// The warehouse's folder.
    pub warehouse: Location,
    /// The folder from which the statement's relative paths start.
    pub working_directory: PathBuf,
    /// The folders that the statement may reach.
    pub access: Access,
    /// The catalogs besides the warehouse.
    pub catalogs: CatalogServers,
    /// The job's id. It may name the folder of a write, but no byte of output may depend on it.
    pub job: JobId,
    /// How often the job may have been started before, by earlier leaders.
    pub restarts: u32,
    /// For a check, what the statements before this one would have changed.
    pub imagined: Option<Arc<Imagined>>,
    /// Runs the statement's key queries. Without it the plan gives the same rows, and may read more.
    pub runner: Option<Arc<dyn QueryRunner>>,
}

/// Runs a small query on the workers while a statement is being planned.
pub trait QueryRunner: Debug + Send + Sync {
    /// Runs some stages, and returns the rows of the last. This call blocks.
    fn run(&self, stages: Vec<Stage>, settings: &Settings) -> Result<Vec<RecordBatch>>;
}

impl Syntax for Request {
    fn parse_columns(&self, text: &str) -> Result<Fields> {
        declared_columns(&parse_columns(text)?, true)
    }

    fn parse_time_ms(&self, text: &str) -> Result<i64> {
        Ok(self.settings.time_of(text)?.timestamp_millis())
    }

    fn compute(&self, expression: &str) -> Result<String> {
        self.constant_text(expression)
            .map_err(|error| error.at(format!("in AS OF {expression}")))
    }
}

impl Request {
    /// Makes the request for a client's statement. The caller sets the job's id.
    pub fn new(
        statement: Statement,
        warehouse: Location,
        access: Access,
        catalogs: CatalogServers,
    ) -> Result<Self> {
        let Statement {
            sql,
            line,
            column,
            ordinal,
            seed,
            settings,
            working_directory,
            job_key,
            session,
        } = statement;
        // Padding makes the parser's positions those of the script.
        let before =
            |position: u32, filler: &str| filler.repeat(position.clamp(1, 1 << 20) as usize - 1);
        Ok(Self {
            sql: before(line, "\n") + &before(column, " ") + &sql,
            settings: Settings::of(&settings)?,
            session: SessionState::from_text(&session)?,
            seed: seed.unwrap_or_default(),
            ordinal,
            job_key,
            warehouse,
            working_directory: working_directory.into(),
            access,
            catalogs,
            job: JobId(0),
            restarts: 0,
            imagined: None,
            runner: None,
        })
    }

    /// Makes a request that can compute constants, and can reach no file.
    pub(crate) fn without_tables(settings: &Settings, session: &SessionState) -> Result<Self> {
        let mut statement = Piece::new(String::new()).into_statement(settings, Path::new("/"));
        Settings::pin_now(&mut statement.settings);
        statement.session = session.to_text()?;
        let nowhere = Location::Local("/nonexistent".into());
        Self::new(
            statement,
            nowhere,
            Access::within([]),
            CatalogServers::default(),
        )
    }

    /// Computes an expression that reads no table, and returns its value as text.
    pub(crate) fn constant_text(&self, expression: &str) -> Result<String> {
        let context = Context::new(self, PastVersions::new())?;
        let builder = &context.builder;
        let mut value = bind_row_value(Scope::new(&context), &parse_expression(expression)?, "it")?;
        if value.has_subquery || value.is_volatile {
            return Err(unsupported("a subquery or a random function here")
                .with_hint("compute the value with SET VARIABLE first"));
        }
        // A wall-clock time alone would be ambiguous when the clocks go back.
        if value.data_type == Type::Timestamp {
            let pattern = builder.string("yyyy-MM-dd HH:mm:ss.SSSSSSXXX");
            value = builder.call("date_format", vec![value, pattern])?;
        }
        let text = evaluate_constant(&builder.cast(value, &Type::String)?, &builder.zone)?;
        let text = text.as_str().map(str::to_owned);
        text.ok_or_else(|| Error::invalid("the value is NULL"))
    }

    /// Returns the id of the transaction that stands for the job's key. Stored tables hold this id,
    /// so the way to compute it never changes.
    pub fn transaction(&self) -> Option<String> {
        let mut digest = Hasher::default();
        digest
            .field(self.job_key.as_ref()?)
            .number(self.ordinal.into())
            .field(self.sql.trim());
        Some(format!("redeal-job-key-{}", digest.finish()))
    }

    /// Returns the line of its script in which the statement starts, which its padding tells.
    pub(crate) fn line(&self) -> usize {
        1 + self.sql.chars().take_while(|c| *c == '\n').count()
    }

    /// Returns the key of the statement's random generators. Two statements of a script, or two
    /// runs on successive versions of a table, draw different numbers.
    pub(crate) fn key(&self, target_version: Option<u64>) -> Digest {
        let version = target_version.map_or(0, |version| version + 1);
        Hasher::default()
            .number(self.seed)
            .number(self.ordinal.into())
            .number(version)
            .finish()
    }
}

/// Returns a statement as it may be kept and shown. A `DELETE` loses its literals, since it may be
/// there to erase the very values that it names.
pub fn recorded(sql: &str) -> String {
    let sql = sql.trim_start();
    if is_delete(sql) {
        without_literals(sql)
    } else {
        sql.to_owned()
    }
}
