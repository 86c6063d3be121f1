//! Remembers what the calls of one session have done under their job keys.
//!
//! Each call is a script whose jobs are counted from 0, so a statement that a later call repeats
//! under the same key would be skipped. That is right if the call is a retry. In a loop over days it
//! would lose or double rows, so it is refused unless the call is the key's latest, made again.

use std::collections::{HashMap, VecDeque};

use redeal_common::{Digest, Error, Result};

const MAX_KEYS: usize = 1000;

/// The keys that a session has used, the latest last.
#[derive(Debug, Default)]
pub(crate) struct KeyedCalls(VecDeque<KeyUse>);

#[derive(Debug)]
struct KeyUse {
    key: String,
    /// The script of the call that runs.
    running: Digest,
    /// The last script of which a statement has finished. One that only reads never is.
    latest: Digest,
    finished: HashMap<Digest, Finished>,
}

/// The circumstances in which a statement has finished.
#[derive(Debug, PartialEq, Eq)]
struct Finished {
    script: Digest,
    surroundings: Digest,
}

/// One statement of a keyed call.
pub(crate) struct KeyedStatement<'a> {
    pub key: &'a str,
    /// Its position and its text.
    pub identity: Digest,
    /// The database, the time zone and the temporary things that give its text a meaning.
    pub surroundings: Digest,
}

impl KeyedCalls {
    pub fn begin(&mut self, key: &str, script: Digest) {
        let position = self.0.iter().position(|own| own.key == key);
        let known = position.and_then(|position| self.0.remove(position));
        let mut own = known.unwrap_or_else(|| KeyUse {
            key: key.into(),
            running: script,
            latest: script,
            finished: HashMap::new(),
        });
        own.running = script;
        self.0.push_back(own);
        if self.0.len() > MAX_KEYS {
            self.0.pop_front();
        }
    }

    fn use_of(&mut self, key: &str) -> Option<&mut KeyUse> {
        self.0.iter_mut().rfind(|own| own.key == key)
    }

    pub fn note_finished(&mut self, statement: &KeyedStatement) {
        if let Some(own) = self.use_of(statement.key) {
            own.latest = own.running;
            own.finished.insert(statement.identity, own.now(statement));
        }
    }

    /// Refuses a statement that its key would skip, although it is no retry.
    pub fn check(&mut self, statement: &KeyedStatement) -> Result<()> {
        let Some(own) = self.use_of(statement.key) else {
            return Ok(());
        };
        let is_retry =
            |earlier: &Finished| own.latest == own.running && *earlier == own.now(statement);
        if own.finished.get(&statement.identity).is_none_or(is_retry) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "this session has run the statement under the job key {}, in another script or with \
             another database, time zone, variable or view, so the key would skip it or run it twice",
            statement.key
        ))
        .with_hint(
            "give each script a key of its own; \
             to rerun an edited script or an earlier one, use a new session",
        ))
    }
}

impl KeyUse {
    fn now(&self, statement: &KeyedStatement) -> Finished {
        Finished {
            script: self.running,
            surroundings: statement.surroundings,
        }
    }
}
