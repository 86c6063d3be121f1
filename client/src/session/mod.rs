//! The state that lasts from one statement of a script to the next.
//!
//! A session runs nothing, so every way of reaching a leader can use it. For each piece of a
//! script, the caller:
//!
//! 1. calls [`Session::interpret`], and is done with the piece unless that gives [`Step::Run`];
//! 2. runs the [`Session::statement`] of each piece that this gives as a job, and after each job:
//! 3. runs the [`Session::follow_up`] of the job's report, if there is one;
//! 4. calls [`Session::complete`], unless the piece's job has failed.
//!
//! When the script has ended, the caller runs the [`Session::closing_pieces`] in the same way.
//!
//! A session of Python or Flight SQL runs many scripts, and starts each with
//! [`Session::begin_script`]. Python's also ends each with [`Session::end_script`].

mod keyed_calls;
mod scripts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use redeal_common::{Error, Hasher, Result};
use redeal_proto::Statement;
use redeal_sql::{Piece, SessionState, Settings, substitute, variable_name};

use crate::{Report, random_bits};
use keyed_calls::KeyedCalls;
pub use scripts::ScriptOptions;

/// The options that a session starts with.
#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// The seed of every job. Without one, the leader draws a seed for each job.
    pub seed: Option<u64>,
    /// The key under which a write that has committed is skipped when the script runs again.
    pub job_key: Option<String>,
    /// The first values of `${NAME}`. With `None` the session has no variables: `${NAME}` stays as
    /// it is written, and `SET hivevar:NAME` is taken for a setting.
    pub variables: Option<BTreeMap<String, String>>,
    /// The ordinal that follow-up statements get.
    pub follow_up_ordinal: FollowUpOrdinal,
}

/// The ordinal of a follow-up statement, which goes into its task seeds and its receipt. A
/// follow-up never moves the ordinals of the script's own statements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FollowUpOrdinal {
    /// A follow-up has the ordinal of the statement that caused it, as on the command line.
    #[default]
    Same,
    /// A follow-up has the ordinal of the statement after it, as in Flight SQL.
    Next,
}

/// A step says what is left for the caller to do with one piece of a script.
#[derive(Debug)]
pub enum Step {
    /// The piece was a `SET` with a value, and the session has applied it.
    Applied {
        /// A remark about the setting, for the user.
        notice: Option<String>,
    },
    /// The piece was a `SET` without a value. These rows hold the settings that it asks for.
    Show(RecordBatch),
    /// These pieces, whose variables have been replaced, must run as jobs in their order.
    Run(Vec<Piece>),
}

/// A session holds the settings, the variables and the count of jobs of one script or prompt.
#[derive(Clone, Debug)]
pub struct Session {
    options: SessionOptions,
    settings: Settings,
    /// The settings that `RESET` goes back to.
    initial: Settings,
    state: SessionState,
    /// The number of the script's statements that have completed as jobs.
    ordinal: u32,
    /// The temporary tables are in the folder of the job key, where a rerun finds them.
    has_keyed_tables: bool,
    /// What each variable of the running script had as its value before.
    hidden_variables: BTreeMap<String, Option<String>>,
    /// The copies of a session share this.
    keyed_calls: Arc<Mutex<KeyedCalls>>,
}

/// A rerun goes on with the temporary tables that its first run has filled.
fn id_for(job_key: Option<&str>) -> String {
    match job_key {
        Some(key) => Hasher::default().field(key).finish().to_string(),
        None => format!("{:016x}", random_bits()),
    }
}

impl Session {
    /// Starts a session with the default settings.
    pub fn new(options: SessionOptions) -> Self {
        Self {
            settings: Settings::default(),
            initial: Settings::default(),
            state: SessionState::new(id_for(options.job_key.as_deref())),
            ordinal: 0,
            has_keyed_tables: options.job_key.is_some(),
            hidden_variables: BTreeMap::new(),
            keyed_calls: Arc::default(),
            options,
        }
    }

    /// Gives the session a setting to start with, and returns a notice for the user if there is one.
    pub fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        self.initial.set(key, value)?;
        self.settings.set(key, value)
    }

    /// Replaces the piece's variables, and carries the piece out if it is a `SET`, a
    /// `SET TIME ZONE` or a `RESET`.
    pub fn interpret(&mut self, mut piece: Piece) -> Result<Step> {
        self.replace_variables(&mut piece)?;
        if let Some(key) = piece.reset() {
            self.reset(key)?;
            return Ok(Step::Applied { notice: None });
        }
        let Some(setting) = piece.setting() else {
            piece.text = self.state.with_identifiers(&piece.text, &self.settings)?;
            return Ok(Step::Run(piece.into_jobs()));
        };
        let Some((key, value)) = setting.split_once('=') else {
            return self.show_settings(&setting).map(Step::Show);
        };
        let notice = self.assign(key.trim(), value.trim())?;
        Ok(Step::Applied { notice })
    }

    fn replace_variables(&self, piece: &mut Piece) -> Result<()> {
        if self.options.variables.is_some() {
            piece.text = substitute(&piece.text, |name| self.value_of(name))?;
        }
        Ok(())
    }

    /// Returns what `${name}` stands for.
    fn value_of(&self, name: &str) -> Option<String> {
        let variable = || self.options.variables.as_ref()?.get(name).cloned();
        self.settings.values().remove(name).or_else(variable)
    }

    /// Does what `SET key=value` does. A variable keeps the quotes around its value, and a setting
    /// loses them.
    pub fn assign(&mut self, written: &str, value: &str) -> Result<Option<String>> {
        let bare_value = value.trim_matches(['\'', '"']);
        let Some(variables) = &mut self.options.variables else {
            return self.settings.set(written, bare_value);
        };
        let key = variable_name(written);
        if key.is_empty() || key.starts_with("env:") || key.contains(char::is_whitespace) {
            return Err(Error::invalid(format!("`{written}` cannot be set")));
        }
        let mut notice = None;
        if !written.starts_with("hivevar:") && Settings::is_setting(key) {
            notice = self.settings.set(key, bare_value)?;
        }
        variables.insert(key.to_owned(), value.to_owned());
        Ok(notice)
    }

    /// Gives one setting, or all of them, the value that the session started with.
    fn reset(&mut self, key: &str) -> Result<()> {
        let database = self.settings.values().remove("redeal.database");
        self.settings = self.settings.reset(key, &self.initial)?;
        if let Some(variables) = &mut self.options.variables {
            variables.retain(|name, _| name != key && !(key.is_empty() && name.contains('.')));
        }
        // `USE` chooses the database, and `RESET` alone does not undo that.
        match database.filter(|_| key.is_empty()) {
            Some(database) => self.use_database(&database),
            None => Ok(()),
        }
    }

    /// Lists the setting that is named `wanted`, or every setting if that is empty.
    fn show_settings(&self, wanted: &str) -> Result<RecordBatch> {
        let lists_all = ["", "-v"].contains(&wanted);
        let mut listed: Vec<_> = self.settings.values().into_iter().collect();
        listed.retain(|(key, _)| lists_all || key.eq_ignore_ascii_case(wanted));
        if listed.is_empty() {
            listed.extend(
                self.value_of(variable_name(wanted))
                    .map(|value| (wanted, value)),
            );
        }
        let (keys, values): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
        let columns: [(_, ArrayRef); 2] = [
            ("key", Arc::new(StringArray::from(keys))),
            ("value", Arc::new(StringArray::from(values))),
        ];
        RecordBatch::try_from_iter(columns).map_err(Error::internal)
    }

    /// Returns the statement that runs the piece as the session's next job. The leader that admits
    /// the job pins `now()`, and draws a seed if the session has none.
    pub fn statement(&self, piece: &Piece) -> Result<Statement> {
        self.check_among_scripts(piece)?;
        let statement = piece
            .clone()
            .into_statement(&self.settings, &working_directory()?);
        Ok(Statement {
            ordinal: self.ordinal,
            session: self.state.for_piece(piece).to_text()?,
            seed: self.options.seed,
            job_key: self.options.job_key.clone(),
            ..statement
        })
    }

    /// Returns the piece's statement with `now()` pinned, for planning it without a job.
    pub fn statement_for_planning(&self, piece: &Piece) -> Result<Statement> {
        let mut statement = self.statement(piece)?;
        Settings::pin_now(&mut statement.settings);
        Ok(statement)
    }

    /// Returns the statement that the table of a job wants run next, if there is one. It has no
    /// job key, since it is no part of the script.
    pub fn follow_up(&self, report: &Report) -> Result<Option<Statement>> {
        let Some(text) = report.follow_up.clone() else {
            return Ok(None);
        };
        let ordinal = match self.options.follow_up_ordinal {
            FollowUpOrdinal::Same => self.ordinal,
            FollowUpOrdinal::Next => self.ordinal + 1,
        };
        let statement = self.statement(&Piece::new(text))?;
        Ok(Some(Statement {
            ordinal,
            job_key: None,
            ..statement
        }))
    }

    /// Says whether the rows of a piece's job are for [`Self::complete`], and not for the user.
    pub fn takes_rows(piece: &Piece) -> bool {
        SessionState::takes_rows(piece)
    }

    /// Returns the pieces that drop the session's temporary tables. After a failure under a job key
    /// there are none, since a rerun needs those tables.
    pub fn closing_pieces(&self, has_failed: bool) -> Vec<Piece> {
        if has_failed && self.options.job_key.is_some() {
            return Vec::new();
        }
        let statements = self.state.closing_statements();
        statements.into_iter().map(Piece::new).collect()
    }

    /// Counts the piece's job, and keeps what it has defined. If the piece is a `USE`, its database
    /// becomes the current one.
    pub fn complete(&mut self, piece: &Piece, rows: &[RecordBatch]) -> Result<()> {
        self.state
            .apply(piece, self.ordinal, &self.settings, rows)?;
        self.ordinal += 1;
        match piece.database() {
            Some(database) => self.use_database(&database),
            None => Ok(()),
        }
    }

    /// Notes that a check has refused a piece, so that the statements which need it are not blamed.
    pub fn refuse(&mut self, piece: &Piece) {
        self.state.refuse(piece);
    }

    /// Makes a database the current one, without checking that it exists.
    pub fn use_database(&mut self, database: &str) -> Result<()> {
        self.settings.set("redeal.database", database)?;
        Ok(())
    }
}

/// Returns a statement that belongs to no session, and so has the leader's default settings.
pub fn standalone_statement(sql: String) -> Result<Statement> {
    Ok(Statement {
        sql,
        working_directory: working_directory()?.to_string_lossy().into_owned(),
        ..Statement::default()
    })
}

/// Returns the folder against which the relative paths of this process's statements are resolved.
pub fn working_directory() -> Result<PathBuf> {
    std::env::current_dir().map_err(|error| Error::io("find the current folder", &error))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(text: &str) -> Piece {
        Piece::new(text.into())
    }

    fn text_to_run(session: &mut Session, text: &str) -> String {
        match session.interpret(piece(text)).unwrap() {
            Step::Run(mut pieces) => pieces.remove(0).text,
            other => panic!("{text} gave {other:?}"),
        }
    }

    #[test]
    fn a_variable_keeps_its_quotes() {
        let mut session = Session::new(SessionOptions {
            variables: Some(BTreeMap::new()),
            ..SessionOptions::default()
        });
        session.interpret(piece("SET hivevar:x = 'a'")).unwrap();
        assert_eq!(text_to_run(&mut session, "SELECT ${x}"), "SELECT 'a'");
    }

    #[test]
    fn a_session_without_variables_replaces_nothing() {
        let mut session = Session::new(SessionOptions::default());
        assert_eq!(text_to_run(&mut session, "SELECT '${x}'"), "SELECT '${x}'");
    }

    #[test]
    fn a_follow_up_has_no_key_and_moves_no_ordinal() {
        let report = Report {
            follow_up: Some("OPTIMIZE t".into()),
            ..Report::default()
        };
        for (follow_up_ordinal, expected) in
            [(FollowUpOrdinal::Same, 0), (FollowUpOrdinal::Next, 1)]
        {
            let mut session = Session::new(SessionOptions {
                job_key: Some("key".into()),
                follow_up_ordinal,
                ..SessionOptions::default()
            });
            let follow_up = session.follow_up(&report).unwrap().unwrap();
            assert_eq!(follow_up.ordinal, expected, "{follow_up_ordinal:?}");
            assert_eq!(follow_up.job_key, None, "{follow_up_ordinal:?}");
            session.complete(&piece("SELECT 1"), &[]).unwrap();
            let next = session.statement(&piece("SELECT 2")).unwrap();
            assert_eq!(next.ordinal, 1, "{follow_up_ordinal:?}");
        }
    }
}
