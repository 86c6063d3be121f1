//! What a session has defined for itself: temporary views, tables and functions, and variables.
//!
//! A leader keeps no sessions. The client holds a [`SessionState`] and sends it with each statement.
//! A statement that defines something runs as a job like any other, so that the leader checks it
//! against the tables. Its rows say what it found, and the client then applies it to the state.

mod apply;
mod identifiers;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_table::{StoredFunction, TableName, View};
use serde::{Deserialize, Serialize};

use crate::parse::GLOBAL_VIEWS;
pub(crate) use variables::{Variable, pin_of, rows_of_variables};

/// The things that a statement may name, apart from tables. Receipts hold this type, so no field is
/// ever renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionState {
    /// The name of the folder of the session's temporary tables.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) id: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) tables: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) views: BTreeMap<String, TemporaryView>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) functions: BTreeMap<String, Temporary<StoredFunction>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) variables: BTreeMap<String, Variable>,
    /// Which of the jobs of a `FROM … INSERT … INSERT` the statement is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) part: Option<u32>,
    /// Whether a receipt leaves out the temporary things that its job used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_withheld: bool,
    /// In a receipt, the stored views that the job read, by their names in full.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) stored_views: BTreeMap<String, View>,
    /// In a receipt, the stored functions that the job called, by their names in full.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) stored_functions: BTreeMap<String, StoredFunction>,
}

/// A temporary definition whose text names other things.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Temporary<T> {
    pub definition: T,
    /// The temporary views and tables that the text could name when it was defined. One that is
    /// created later does not hide a table from it.
    pub sees: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TemporaryView {
    Query(Temporary<View>),
    Files {
        format: String,
        path: String,
        options: Vec<(String, String)>,
    },
    /// In a check, whatever a refused statement was to create.
    Unknown,
}

fn drop_statement(table: &str) -> String {
    format!("DROP TABLE IF EXISTS `{table}`")
}

impl SessionState {
    /// Starts a session. Sessions with the same id share their temporary tables.
    pub fn new(id: String) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    /// Returns the state as a statement carries it.
    pub fn to_text(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    /// Reads what [`Self::to_text`] returned. A client of the first release sends no text.
    pub fn from_text(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str(text)
            .map_err(|error| Error::invalid(format!("the session's state is damaged: {error}")))
    }

    /// Returns the statements that drop the session's temporary tables.
    pub fn closing_statements(&self) -> Vec<String> {
        self.tables
            .iter()
            .map(|name| drop_statement(name))
            .collect()
    }

    /// Returns the statements that drop the copies which a failed `FROM … INSERT … INSERT` among the
    /// session's first `jobs` has left.
    pub fn tidying_statements(&self, jobs: u32) -> Vec<String> {
        let left = (0..jobs).map(source_table);
        let left = left.filter(|name| self.tables.contains(name));
        left.map(|name| drop_statement(&name)).collect()
    }

    /// Says whether the session has temporary tables.
    pub fn has_tables(&self) -> bool {
        !self.tables.is_empty()
    }

    /// Forgets the temporary tables. New ones are shared with the sessions that have this id.
    pub fn start_tables_anew(&mut self, id: String) {
        self.tables.clear();
        self.id = id;
    }

    /// Says whether both have the same temporary views, functions and variables.
    pub fn defines_as(&self, other: &Self) -> bool {
        self.views == other.views
            && self.functions == other.functions
            && self.variables == other.variables
    }

    /// Returns the name under which a table would be among the temporary ones.
    pub(crate) fn key_of(name: &TableName) -> Option<String> {
        match name.qualifier.as_deref() {
            None => Some(name.name.clone()),
            Some(GLOBAL_VIEWS) => Some(format!("{GLOBAL_VIEWS}.{}", name.name)),
            Some(_) => None,
        }
    }

    pub(crate) fn view(&self, name: &TableName) -> Option<&TemporaryView> {
        self.views.get(&Self::key_of(name)?)
    }

    pub(crate) fn has_table(&self, name: &TableName) -> bool {
        name.qualifier.is_none() && self.tables.contains(&name.name)
    }

    /// Returns the temporary views and tables that a text may name.
    pub(crate) fn relations_in(&self, text: &str) -> BTreeSet<String> {
        let text = text.to_lowercase();
        let all = self.views.keys().chain(&self.tables);
        all.filter(|key| mentions(&text, key)).cloned().collect()
    }

    /// Returns the part of the state that a statement may use, directly or through other parts.
    pub(crate) fn needed_by(&self, sql: &str) -> Self {
        let mut needed = Self {
            part: self.part,
            ..Self::default()
        };
        let mut texts = vec![sql];
        while let Some(text) = texts.pop() {
            let text = text.to_lowercase();
            for view in copy_mentioned(&text, &self.views, &mut needed.views) {
                if let TemporaryView::Query(view) = view {
                    texts.push(&view.definition.text);
                }
            }
            for function in copy_mentioned(&text, &self.functions, &mut needed.functions) {
                texts.push(&function.definition.text);
            }
            copy_mentioned(&text, &self.variables, &mut needed.variables);
            let tables = self.tables.iter().filter(|name| mentions(&text, name));
            needed.tables.extend(tables.cloned());
        }
        if !needed.tables.is_empty() || needed.part.is_some() {
            needed.id.clone_from(&self.id);
        }
        needed
    }
}

/// Returns the name of the temporary table that holds the source of a `FROM … INSERT … INSERT`,
/// given the ordinal of its first job.
pub(crate) fn source_table(ordinal: u32) -> String {
    format!("_source_of_job_{}", ordinal + 1)
}

/// Says whether a text in lower case has the last part of a name as a word.
fn mentions(text: &str, name: &str) -> bool {
    let word = name.rsplit(['.', '`']).next().unwrap_or(name);
    let is_word_part = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(is_word_part) && !text[at + word.len()..].starts_with(is_word_part)
    })
}

/// Copies the definitions whose names a text mentions, and returns those that are new.
fn copy_mentioned<'a, T: Clone>(
    text: &str,
    all: &'a BTreeMap<String, T>,
    copies: &mut BTreeMap<String, T>,
) -> Vec<&'a T> {
    let mut new = Vec::new();
    for (name, definition) in all {
        if !copies.contains_key(name) && mentions(text, name) {
            copies.insert(name.clone(), definition.clone());
            new.push(definition);
        }
    }
    new
}
