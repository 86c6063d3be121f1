//! What a session does that runs many scripts, as those of Python and Flight SQL do.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};

use redeal_common::{Error, Hasher, Result};
use redeal_sql::{Piece, Script, SessionState};

use super::keyed_calls::{KeyedCalls, KeyedStatement};
use super::{Session, id_for};
use crate::{EndState, Report};

/// The options of one among a session's several scripts.
#[derive(Debug, Default)]
pub struct ScriptOptions {
    /// See [`SessionOptions::seed`](super::SessionOptions::seed).
    pub seed: Option<u64>,
    /// See [`SessionOptions::job_key`](super::SessionOptions::job_key).
    pub job_key: Option<String>,
    /// Values of `${NAME}` that last until the script ends.
    pub variables: BTreeMap<String, String>,
}

impl Session {
    /// Starts another script, whose jobs are counted from 0. A rerun under its key then finds the
    /// same jobs, whatever the session has run before.
    pub fn begin_script(&mut self, script: ScriptOptions) {
        self.ordinal = 0;
        if !self.state.has_tables() {
            self.state
                .start_tables_anew(id_for(script.job_key.as_deref()));
            self.has_keyed_tables = script.job_key.is_some();
        }
        self.options.seed = script.seed;
        self.options.job_key = script.job_key;
        if let Some(variables) = &mut self.options.variables {
            for (name, value) in script.variables {
                let before = variables.insert(name.clone(), value);
                self.hidden_variables.insert(name, before);
            }
        }
    }

    /// Says which texts the script that has begun consists of, so that a retry can be told from
    /// another script under the same key.
    pub fn announce<'a>(&self, texts: impl IntoIterator<Item = &'a str>) {
        let Some(key) = &self.options.job_key else {
            return;
        };
        let mut digest = Hasher::default();
        let mut trial = self.clone();
        for mut piece in texts
            .into_iter()
            .flat_map(|text| Script::split(text).pieces)
        {
            // A mistake is reported when the statement runs.
            let _ = trial.replace_variables(&mut piece);
            digest.field(&piece.text);
            if piece.setting().is_some() {
                let _ = trial.interpret(piece);
            }
        }
        self.keyed_calls().begin(key, digest.finish());
    }

    fn keyed_calls(&self) -> MutexGuard<'_, KeyedCalls> {
        let calls = self.keyed_calls.lock();
        calls.unwrap_or_else(PoisonError::into_inner)
    }

    fn as_keyed(&self, piece: &Piece) -> Result<Option<KeyedStatement<'_>>> {
        let Some(key) = &self.options.job_key else {
            return Ok(None);
        };
        let mut identity = Hasher::default();
        identity.number(self.ordinal.into()).field(&piece.text);
        let mut surroundings = Hasher::default();
        let mut settings = self.settings();
        for name in ["redeal.database", "redeal.timezone"] {
            surroundings.field(settings.remove(name).unwrap_or_default());
        }
        // A statement that sets variables finds their earlier values when it is tried again.
        if !SessionState::sets_variables(piece) {
            surroundings.raw(&self.state.digest_of_use(piece)?.0);
        }
        Ok(Some(KeyedStatement {
            key,
            identity: identity.finish(),
            surroundings: surroundings.finish(),
        }))
    }

    /// Takes note of a piece's job that has succeeded, before [`Self::complete`] does.
    pub fn remember(&self, piece: &Piece, report: &Report) -> Result<()> {
        if let Some(statement) = self.as_keyed(piece)?
            && (report.state != EndState::Succeeded || SessionState::sets_variables(piece))
        {
            self.keyed_calls().note_finished(&statement);
        }
        Ok(())
    }

    /// Returns the pieces that drop the temporary tables which are not to outlast the script. Those
    /// of a script with a job key never do.
    pub fn script_closing_pieces(&self, has_failed: bool) -> Vec<Piece> {
        if self.has_keyed_tables {
            return self.closing_pieces(has_failed);
        }
        let statements = self.state.tidying_statements(self.ordinal);
        statements.into_iter().map(Piece::new).collect()
    }

    /// Forgets the script's key, its variables and the temporary tables that were its own.
    pub fn end_script(&mut self) {
        self.options.job_key = None;
        if self.has_keyed_tables {
            self.forget_temporary_tables();
        }
        let hidden = std::mem::take(&mut self.hidden_variables);
        if let Some(variables) = &mut self.options.variables {
            for (name, before) in hidden {
                match before {
                    Some(value) => variables.insert(name, value),
                    None => variables.remove(&name),
                };
            }
        }
    }

    /// Forgets the temporary tables without dropping them.
    pub fn forget_temporary_tables(&mut self) {
        self.state.start_tables_anew(id_for(None));
        self.has_keyed_tables = false;
    }

    /// Takes over the settings of another session.
    pub fn adopt_settings(&mut self, other: &Self) {
        self.settings = other.settings.clone();
    }

    /// Says whether both sessions have the same settings and temporary definitions.
    pub fn is_like(&self, other: &Self) -> bool {
        self.settings() == other.settings() && self.state.defines_as(&other.state)
    }

    /// Returns the value of each setting.
    pub fn settings(&self) -> BTreeMap<&'static str, String> {
        self.settings.values()
    }

    /// Refuses a keyed piece that the session's earlier scripts would make unsafe.
    pub(super) fn check_among_scripts(&self, piece: &Piece) -> Result<()> {
        if self.options.job_key.is_some()
            && !self.has_keyed_tables
            && (piece.part == Some(0) || SessionState::creates_table(piece))
        {
            return Err(Error::invalid(
                "a script with a job key cannot create a temporary table while its session has \
                 others, since a rerun would not find it",
            )
            .with_hint("drop the session's temporary tables first, or use a new session"));
        }
        if let Some(statement) = self.as_keyed(piece)? {
            self.keyed_calls().check(&statement)?;
        }
        Ok(())
    }
}
