//! A table's log: for each version what a job is about to do, and then how that ended. Both are
//! create-only files.

use std::collections::BTreeMap;

use redeal_common::{Error, Result};
use redeal_storage::{JOBS_FOLDER, Location, for_each_file};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::deletion::Deletion;
use super::entry::{Birth, MetastoreEntry};

pub(super) const FORMAT: u32 = 1;
/// The operation that takes partitions out of a table, and lets `MSCK` find their files again.
pub(super) const DROP_PARTITION: &str = "DROP PARTITION";

/// A partition at one moment: where it points, and which files are there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub location: String,
    /// A digest of the paths, sizes and times of the partition's files.
    pub listing: String,
    pub entry: MetastoreEntry,
}

/// One partition before and after a swap. `None` says that the partition does not exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Exchange {
    pub name: String,
    pub old: Option<State>,
    pub new: Option<State>,
    /// The files that the job wrote, each as its path, its size and its number of rows.
    pub files: Vec<(String, u64, u64)>,
    /// Whether the partition keeps all of its rows.
    #[serde(default)]
    pub is_append: bool,
}

/// What a job is about to do to the metastore. Once the intent is in the log, anyone may carry it
/// out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Intent {
    pub format: u32,
    pub table: String,
    /// When the metastore created the table, which tells the table from a later one of its name. It
    /// is 0 if this job creates the table.
    pub created: i32,
    /// Tells the table from one that was created in the same second. The first release left it out,
    /// and so does a job that creates the table.
    #[serde(default)]
    pub birth: Option<Birth>,
    /// The entry of the table, if this job creates it.
    pub create: Option<MetastoreEntry>,
    pub operation: String,
    pub timestamp: i64,
    pub read_version: u64,
    pub transaction: Option<String>,
    pub receipt: Value,
    pub exchanges: Vec<Exchange>,
    /// The cutoff of a `VACUUM`. Jobs that began before the cutoff must not commit.
    pub cutoff: Option<i64>,
    /// The folders of redeal's that a `VACUUM` has found out of use, where no entry says since
    /// when.
    pub released: Vec<String>,
    /// The files that are deleted once a partition's exchange is made, by the partition's name.
    #[serde(default)]
    pub deletions: BTreeMap<String, Vec<Deletion>>,
}

/// How much of an intent was carried out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ending {
    pub has_changed_table: bool,
    /// Why not all of the intent was carried out.
    pub failure: Option<String>,
    pub is_conflict: bool,
    /// The partitions that were left as they were.
    pub left: Vec<String>,
    /// Why some of the files that the intent deletes may remain.
    #[serde(default)]
    pub deletion_failure: Option<String>,
}

impl Intent {
    /// Says whether a partition that the intent drops keeps its files for a later `ADD PARTITION`.
    pub fn keeps_files_of(&self, name: &str) -> bool {
        self.operation == DROP_PARTITION && !self.deletions.contains_key(name)
    }
}

pub(super) struct Version {
    pub number: u64,
    pub intent: Intent,
    /// The ending, or `None` while the swap is under way or if its job has died.
    pub ending: Option<Ending>,
}

impl Version {
    pub fn job(&self) -> &str {
        self.intent.receipt["job_id"].as_str().unwrap_or_default()
    }

    /// Says whether the version has ended with all of its intent carried out.
    pub fn is_whole(&self) -> bool {
        self.ending
            .as_ref()
            .is_some_and(|ending| ending.failure.is_none())
    }

    /// Returns the exchanges that are known to have been made.
    pub fn exchanges(&self) -> impl Iterator<Item = &Exchange> {
        let is_made = |name| {
            self.ending
                .as_ref()
                .is_some_and(|ending| ending.has_changed_table && !ending.left.contains(name))
        };
        self.intent
            .exchanges
            .iter()
            .filter(move |exchange| is_made(&exchange.name))
    }
}

pub(super) struct Log(Location);

impl Log {
    pub fn new(root: &Location) -> Self {
        Self(root.join(JOBS_FOLDER).join("log"))
    }

    pub fn folder(&self) -> &Location {
        &self.0
    }

    /// Returns the folder of the table whose log this is.
    pub fn table_folder(&self) -> Location {
        self.0.ancestors().nth(2).unwrap_or(self.0.clone())
    }

    fn path(&self, version: u64, kind: &str) -> Location {
        self.0.join(&format!("{version:020}.{kind}"))
    }

    /// Returns the number of the latest version. 0 stands for the table as redeal found it.
    pub fn latest(&self) -> Result<u64> {
        let names = self.0.names()?;
        let numbers = names
            .iter()
            .filter_map(|name| name.strip_suffix(".json")?.parse().ok());
        Ok(numbers.max().unwrap_or(0))
    }

    fn load<T: DeserializeOwned>(path: &Location) -> Result<Option<T>> {
        let damaged = |error| Error::data(format!("{path} is damaged: {error}"));
        let Some(text) = path.read()? else {
            return Ok(None);
        };
        let json: Value = serde_json::from_slice(&text).map_err(damaged)?;
        if json["format"].as_u64() > Some(FORMAT.into()) {
            return Err(Error::data(format!("{path} was written by a later redeal")));
        }
        serde_json::from_value(json).map(Some).map_err(damaged)
    }

    pub fn version(&self, number: u64) -> Result<Option<Version>> {
        let Some(intent) = Self::load(&self.path(number, "json"))? else {
            return Ok(None);
        };
        Ok(Some(Version {
            number,
            intent,
            ending: self.ending(number)?,
        }))
    }

    pub fn ending(&self, number: u64) -> Result<Option<Ending>> {
        Self::load(&self.path(number, "end"))
    }

    /// Returns all versions, in ascending order.
    pub fn versions(&self) -> Result<Vec<Version>> {
        let numbers = Vec::from_iter(1..=self.latest()?);
        let versions = for_each_file(&numbers, |number| self.version(*number))?;
        Ok(versions.into_iter().flatten().collect())
    }

    /// Tries to take a version for an intent. Only reading the version can tell whether this put or
    /// another took it.
    pub fn put(&self, number: u64, intent: &Intent) -> Result<()> {
        let text = serde_json::to_vec(intent).map_err(Error::internal)?;
        self.path(number, "json").create(text.into())?;
        Ok(())
    }

    /// Tries to end a version, and returns the ending that was put first.
    pub fn end(&self, number: u64, ending: &Ending) -> Result<Ending> {
        let path = self.path(number, "end");
        let text = serde_json::to_vec(ending).map_err(Error::internal)?;
        path.create(text.into())?;
        self.ending(number)?
            .ok_or_else(|| Error::transient(format!("{path} was refused, but is not there")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixture never changes: a new format adds another.
    #[test]
    fn a_log_of_format_1_opens_whole() {
        let log = Log::new(&Location::Local(
            concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/1").into(),
        ));
        let versions = log.versions().unwrap();
        assert!(
            versions
                .iter()
                .all(|version| version.is_whole() && version.intent.transaction.is_some())
        );
        let [create, write, vacuum] = &versions[..] else {
            panic!("{} versions", versions.len())
        };
        assert_eq!(
            create.intent.create.as_ref().unwrap().declared(),
            [("id".into(), "int".into())]
        );

        let first = create.exchanges().next().unwrap();
        let second = write.exchanges().next().unwrap();
        let old = second.old.as_ref().unwrap();
        let new = second.new.as_ref().unwrap();
        assert_eq!(first.new.as_ref().unwrap().fingerprint(), old.fingerprint());
        assert_eq!(
            new.entry.location_text(),
            format!("file:/mnt/warehouse/t/_redeal/{}/p=a", write.job())
        );
        assert_eq!(
            (new.entry.values(), second.files[0].1, second.files[0].2),
            (vec!["a".into()], 186, 1)
        );
        assert_eq!(vacuum.intent.cutoff, Some(vacuum.intent.timestamp));
    }
}
