//! What the planner is given.

use std::path::PathBuf;

use arrow::datatypes::Fields;
use redeal_common::{Digest, Hasher, JobId, Result};
use redeal_storage::{Access, Location};
use redeal_table::{Metastore, Syntax};

use crate::columns::declared_columns;
use crate::parse::{parse_columns, without_literals};
use crate::settings::Settings;

/// A statement with all that its plan depends on, apart from the tables themselves.
#[derive(Clone, Debug)]
pub struct Request {
    /// The statement's text.
    pub sql: String,
    /// The session's settings, with the job's time pinned.
    pub settings: Settings,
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
    /// The Hive Metastore, if there is one.
    pub metastore: Option<Metastore>,
    /// The job's id. It may name the folder of a write, but no byte of output may depend on it.
    pub job: JobId,
    /// How often the job may have been started before, by earlier leaders.
    pub restarts: u32,
}

impl Syntax for Request {
    fn parse_columns(&self, text: &str) -> Result<Fields> {
        declared_columns(&parse_columns(text)?, true)
    }

    fn parse_time_ms(&self, text: &str) -> Result<i64> {
        Ok(self.settings.time_of(text)?.timestamp_millis())
    }
}

impl Request {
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
    if sql
        .get(..6)
        .is_some_and(|verb| verb.eq_ignore_ascii_case("delete"))
    {
        without_literals(sql)
    } else {
        sql.to_owned()
    }
}
