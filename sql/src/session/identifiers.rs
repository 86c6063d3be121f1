//! `IDENTIFIER(…)`, which makes a name of a text that a statement computes.
//!
//! The client replaces the clause by the name. The leader, the job key and the receipt thus all see
//! the statement as it runs.

use itertools::Itertools;
use redeal_common::{Error, Result};

use super::SessionState;
use crate::parse::{identifier_clauses, parse_name};
use crate::request::Request;
use crate::settings::Settings;

impl SessionState {
    /// Returns a statement with a name in the place of each `IDENTIFIER(…)`.
    pub fn with_identifiers(&self, text: &str, settings: &Settings) -> Result<String> {
        let mut replaced = String::new();
        let mut done = 0;
        for clause in identifier_clauses(text) {
            let argument = &text[clause.argument];
            // A table may itself be called `identifier`, and have a list of columns after it.
            if !argument.contains(['\'', '"']) && self.needed_by(argument).variables.is_empty() {
                continue;
            }
            let request = Request::without_tables(settings, self)?;
            let name = request
                .constant_text(argument)
                .and_then(|name| parse_name(&name).map_err(|_| not_a_name(&name)))
                .map_err(|error| error.at(format!("in IDENTIFIER({argument})")))?;
            let in_backticks = |part: &String| format!("`{}`", part.replace('`', "``"));
            replaced += &text[done..clause.whole.start];
            replaced += &name.iter().map(in_backticks).join(".");
            done = clause.whole.end;
        }
        Ok(replaced + &text[done..])
    }
}

fn not_a_name(text: &str) -> Error {
    Error::invalid(format!("'{text}' is not a name"))
}
