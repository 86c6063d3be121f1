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
    /// The script of the key's latest call, and the number of other scripts before it.
    script: Digest,
    earlier_scripts: u64,
    finished: HashMap<Digest, Finished>,
}

/// The circumstances in which a statement has finished.
#[derive(Debug, PartialEq, Eq)]
struct Finished {
    earlier_scripts: u64,
    definitions: Digest,
}

/// One statement of a keyed call.
pub(crate) struct KeyedStatement<'a> {
    pub key: &'a str,
    /// Its position, its text and its database, by which a rerun knows it.
    pub identity: Digest,
    /// The temporary things that it uses.
    pub definitions: Digest,
}

impl KeyedCalls {
    pub fn begin(&mut self, key: &str, script: Digest) {
        let position = self.0.iter().position(|own| own.key == key);
        let known = position.and_then(|position| self.0.remove(position));
        let mut own = known.unwrap_or_else(|| KeyUse {
            key: key.into(),
            script,
            earlier_scripts: 0,
            finished: HashMap::new(),
        });
        own.earlier_scripts += u64::from(own.script != script);
        own.script = script;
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
            own.finished.insert(statement.identity, own.now(statement));
        }
    }

    /// Refuses a statement that its key would skip, although it is no retry.
    pub fn check(&mut self, statement: &KeyedStatement) -> Result<()> {
        let Some(own) = self.use_of(statement.key) else {
            return Ok(());
        };
        match own.finished.get(&statement.identity) {
            Some(earlier) if *earlier != own.now(statement) => Err(Error::invalid(format!(
                "this session has run the statement under the job key {}, in another script or \
                 with other variables or views, so the key would skip it",
                statement.key
            ))
            .with_hint(
                "give each script a key of its own; \
                 to rerun an edited script or an earlier one, use a new session",
            )),
            _ => Ok(()),
        }
    }
}

impl KeyUse {
    fn now(&self, statement: &KeyedStatement) -> Finished {
        Finished {
            earlier_scripts: self.earlier_scripts,
            definitions: statement.definitions,
        }
    }
}
