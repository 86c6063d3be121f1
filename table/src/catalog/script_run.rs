//! The warehouse's record of the statements that have finished under one job key.
//!
//! A table's log says whether a keyed write has committed, but only while the table exists, and a
//! statement that finds nothing to do commits nothing. These records outlast tables and cover every
//! statement that may change something. Each is written after its statement's commit, so the log
//! decides if a process dies between the two.
//!
//! A key has one folder, which holds:
//!
//! | File | Says that |
//! |---|---|
//! | `<step>.json` | the statement has finished. It holds a [`StepRecord`]. |
//! | `<step>.begun` | the statement was about to make this [`CatalogChange`]. |
//! | `<step>.refilled` | another writer has put back rows of the kind that the statement removed. |
//! | `<pin>.value` | the script has gone on with this value of a variable. |
//! | `rerun` | a statement has been skipped, so other work may have run in the script's midst. |

use std::collections::BTreeSet;

use redeal_common::{Error, ErrorKind, Hasher, Result};
use redeal_storage::{Location, for_each_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::change::CatalogChange;
use super::interface::Identity;
use crate::interface::{InputSnapshot, Repair};

/// The version of the records that this build writes, and the latest that it reads.
const RECORD_VERSION: u32 = 1;
const FINISHED: &str = ".json";
const BEGUN: &str = ".begun";
const REFILLED: &str = ".refilled";
const VALUE: &str = ".value";
const RERUN: &str = "rerun";

/// What later statements of a script may rely on, once a statement has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepEffect {
    /// The table or the database exists. The statement says nothing about any rows.
    Defines,
    /// The rows that the statement added are in the table.
    AddsRows,
    /// The partitions that the statement replaced hold its rows and no others.
    ReplacesPartitions,
    /// The whole table is as the statement left it.
    DecidesRows,
    /// The folder holds the statement's export.
    Exports,
    /// The table or the database does not exist.
    Drops,
}

/// What is kept of a statement that has finished. No field is ever renamed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRecord {
    version: u32,
    /// How many statements had finished under the key before this one.
    sequence: usize,
    /// The statement's transaction id.
    pub transaction: String,
    /// The statement's position in its script.
    pub ordinal: u32,
    /// The line of its script in which the statement starts.
    pub line: usize,
    /// The full name of what the statement changes.
    pub subject: String,
    /// Where that is after the statement.
    pub place: String,
    /// What later statements may rely on.
    pub effect: StepEffect,
    /// The version that the statement committed, if it committed to a table.
    pub table_version: Option<u64>,
    /// What the statement read.
    pub inputs: Vec<InputSnapshot>,
    /// The name that the statement gave its table, if it renamed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_name: Option<NewName>,
}

/// What a table is called after `RENAME TO`, and where it is then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewName {
    /// See [`StepRecord::subject`].
    pub subject: String,
    /// See [`StepRecord::place`].
    pub place: String,
}

/// A keyed statement that may change something. A leader stores it with the job's plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// The folder of the job key.
    folder: String,
    /// The name of the step's files, without their endings.
    id: String,
    /// Whether a script can drop the statement's table. If not, the table's log is record enough.
    pub needs_record: bool,
    /// Whether rows of the kind that the statement has removed are found to be back.
    #[serde(default)]
    pub is_refilled: bool,
    /// What is kept once the statement has finished.
    pub record: StepRecord,
}

/// One listing of a job key's folder.
pub struct ScriptRun {
    folder: Location,
    names: BTreeSet<String>,
}

impl ScriptRun {
    /// Lists the folder of a key, below the folder of all keys.
    pub(super) fn open(keys: &Location, job_key: &str) -> Result<Self> {
        let digest = Hasher::default().field(job_key).finish();
        let folder = keys.join(&digest.to_string());
        let names = folder.names()?.into_iter().collect();
        Ok(Self { folder, names })
    }

    /// Says whether a statement has been skipped under this key.
    pub fn is_rerun(&self) -> bool {
        self.names.contains(RERUN)
    }

    /// Describes a statement that is about to be planned.
    ///
    /// One text is another statement once `USE` or the working directory gives it another subject,
    /// so the subject is part of the step's id.
    pub fn step(
        &self,
        transaction: &str,
        ordinal: u32,
        line: usize,
        subject: Identity,
        effect: StepEffect,
    ) -> Result<Step> {
        let id = Hasher::default()
            .field(transaction)
            .field(&subject.full_name)
            .finish();
        Ok(Step {
            folder: self.folder.text()?,
            id: id.to_string(),
            needs_record: subject.is_in_warehouse,
            is_refilled: false,
            record: StepRecord {
                version: RECORD_VERSION,
                sequence: self.finished_names().count(),
                transaction: transaction.to_owned(),
                ordinal,
                line,
                subject: subject.full_name,
                place: subject.place,
                effect,
                table_version: None,
                inputs: Vec::new(),
                new_name: None,
            },
        })
    }

    /// Returns the record of a step that has finished.
    pub fn record_of(&self, step: &Step) -> Result<Option<StepRecord>> {
        self.read(&format!("{}{FINISHED}", step.id))
    }

    /// Returns the change that an earlier run of this step was about to make, if it died then.
    pub fn begun_change(&self, step: &Step) -> Result<Option<CatalogChange>> {
        self.read(&format!("{}{BEGUN}", step.id))
    }

    /// Returns the records of all finished steps, in the order in which they finished.
    pub fn records(&self) -> Result<Vec<StepRecord>> {
        let names: Vec<_> = self.finished_names().collect();
        let found = for_each_file(&names, |name| self.read::<StepRecord>(name))?;
        let mut records: Vec<_> = found.into_iter().flatten().collect();
        records.sort_by_key(|record| (record.sequence, record.ordinal));
        Ok(following_renames(records))
    }

    /// Returns the value that a variable has been pinned to.
    pub fn pinned<T: DeserializeOwned>(&self, pin: &str) -> Result<Option<T>> {
        self.read(&format!("{pin}{VALUE}"))
    }

    /// Returns the work that pins variables to their values.
    pub fn pin(&self, values: &[(String, impl Serialize)]) -> Result<Repair> {
        let mut files = Vec::new();
        for (pin, value) in values {
            if !pin.chars().all(|c| c.is_ascii_hexdigit()) {
                return Err(Error::invalid("the session's state is damaged"));
            }
            files.push((self.folder.join(&format!("{pin}{VALUE}")), to_json(value)?));
        }
        Ok(Repair::new(move || {
            for (file, text) in files {
                if !file.create(text.clone())? && file.read()? != Some(text) {
                    return Err(Error::new(
                        ErrorKind::Conflict,
                        "another run with this job key has other values for its variables",
                    ));
                }
            }
            Ok(None)
        }))
    }

    /// Returns the records of the steps whose removed rows a rerun has found to be back.
    pub fn refilled(&self) -> Result<Vec<StepRecord>> {
        let mut records = Vec::new();
        for id in self
            .names
            .iter()
            .filter_map(|name| name.strip_suffix(REFILLED))
        {
            records.extend(self.read(&format!("{id}{FINISHED}"))?);
        }
        Ok(records)
    }

    fn finished_names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| name.ends_with(FINISHED))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        if !self.names.contains(name) {
            return Ok(None);
        }
        let path = self.folder.join(name);
        let Some(text) = path.read()? else {
            return Ok(None);
        };
        let damaged = |error| Error::data(format!("{path} is damaged: {error}"));
        let json: Value = serde_json::from_slice(&text).map_err(damaged)?;
        if json["version"].as_u64() > Some(RECORD_VERSION.into()) {
            return Err(Error::data(format!("{path} was written by a later redeal")));
        }
        serde_json::from_value(json).map(Some).map_err(damaged)
    }
}

impl Step {
    /// Notes that the step is about to change the catalog. A change and its record cannot be made
    /// in one write, so a rerun needs this to tell its own change from another's.
    pub fn begin(&self, change: &CatalogChange) -> Result<()> {
        self.file(BEGUN)?.write(to_json(change)?)
    }

    /// Withdraws [`Self::begin`], after the change was refused.
    pub fn abandon(&self) -> Result<()> {
        self.file(BEGUN)?.remove()
    }

    /// Says whether any run has finished the step by now.
    pub fn is_finished(&self) -> Result<bool> {
        Ok(self.file(FINISHED)?.read()?.is_some())
    }

    /// Records that the step has finished, unless another run has.
    pub fn finish(&self) -> Result<()> {
        if self.is_finished()? {
            return Ok(());
        }
        self.file(FINISHED)?.write(to_json(&self.record)?)?;
        match self.record.table_version {
            Some(_) => Ok(()),
            None => self.abandon(),
        }
    }

    /// Records that the step was skipped, which makes its script a rerun.
    pub fn mark_rerun(&self) -> Result<()> {
        if self.is_refilled {
            self.file(REFILLED)?.write("".into())?;
        }
        let marker = Location::from_text(&self.folder)?.join(RERUN);
        marker.write("".into())
    }

    fn file(&self, ending: &str) -> Result<Location> {
        Ok(Location::from_text(&self.folder)?.join(&format!("{}{ending}", self.id)))
    }
}

/// A rename drops the old name. After it, the list gets what the script had done to that table
/// once more, as if it had done it under the new name.
fn following_renames(stored: Vec<StepRecord>) -> Vec<StepRecord> {
    let mut records: Vec<StepRecord> = Vec::new();
    for record in stored {
        let mut moved = Vec::new();
        if let Some(new) = &record.new_name {
            let of_table = records
                .iter()
                .rev()
                .filter(|own| own.subject == record.subject);
            let earlier = of_table.take_while(|own| own.effect != StepEffect::Drops);
            let arrival = StepRecord {
                effect: StepEffect::Defines,
                ..record.clone()
            };
            for own in [&arrival].into_iter().chain(earlier) {
                moved.push(StepRecord {
                    subject: new.subject.clone(),
                    place: new.place.clone(),
                    new_name: None,
                    ..own.clone()
                });
            }
        }
        records.push(record);
        records.extend(moved.into_iter().rev());
    }
    records
}

fn to_json(value: &impl Serialize) -> Result<bytes::Bytes> {
    let text = serde_json::to_vec_pretty(value).map_err(Error::internal)?;
    Ok(text.into())
}
