//! The active timeline, which tells the complete writes from the others.
//!
//! Hudi archives old writes, and only complete ones. So an instant from before the timeline's start
//! counts as complete.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location, for_each_file};
use serde::{Deserialize, Serialize};

use super::commit::Commit;
use super::config::Config;
use super::file_names::{FileName, is_number};

const WRITE_ACTIONS: [&str; 3] = ["commit", "deltacommit", "replacecommit"];

pub(super) struct Timeline {
    /// The complete writes, in the order in which they were completed.
    pub writes: Vec<Write>,
    pub archive: Archive,
    /// What those writes have done to each file group, by its partition and then by its id.
    pub groups: BTreeMap<String, BTreeMap<String, GroupRecord>>,
}

pub(super) struct Write {
    pub instant: String,
    /// The completion time, which before version 8 is taken to be the instant.
    pub completion: String,
    pub commit: Commit,
}

/// Says which instants have left the timeline as complete writes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Archive {
    /// The timeline's first complete write that no savepoint keeps there.
    start: String,
    /// The earlier instants that are still in the timeline.
    exceptions: BTreeSet<String>,
}

impl Archive {
    pub fn holds(&self, instant: &str) -> bool {
        *instant < *self.start && !self.exceptions.contains(instant)
    }
}

/// What the timeline's complete writes say of one file group.
#[derive(Default)]
pub(super) struct GroupRecord {
    pub is_replaced: bool,
    /// The completion time of each write to the group, by its instant.
    pub completions: BTreeMap<String, String>,
    /// The files of those writes by their names, each with the greatest size that a write gives.
    pub files: BTreeMap<String, u64>,
}

/// A file of the timeline, named `instant[_completion].action[.state]`.
struct TimelineFile {
    name: String,
    instant: String,
    completion: String,
    /// The action and its state. A complete action has no state.
    suffix: String,
}

impl TimelineFile {
    fn parse(name: String) -> Option<Self> {
        let (times, suffix) = name.split_once('.')?;
        let (instant, completion) = times.split_once('_').unwrap_or((times, times));
        (is_number(instant) && is_number(completion)).then(|| Self {
            instant: instant.into(),
            completion: completion.into(),
            suffix: suffix.into(),
            name: name.clone(),
        })
    }
}

impl Timeline {
    pub fn read(root: &Location, config: &Config, access: &Access) -> Result<Self> {
        let folder = config.timeline_folder(root);
        access.check(&folder)?;
        let names = folder.names()?.into_iter();
        let files = Vec::from_iter(names.filter_map(TimelineFile::parse));
        let is_write = |file: &&TimelineFile| WRITE_ACTIONS.contains(&file.suffix.as_str());
        let mut complete = Vec::from_iter(files.iter().filter(is_write));
        complete.sort_by_key(|file| (&file.completion, &file.instant));
        let writes = for_each_file(&complete, |file| {
            let location = folder.join(&file.name);
            access.check(&location)?;
            Ok(Write {
                instant: file.instant.clone(),
                completion: file.completion.clone(),
                commit: Commit::read(&location, config.has_completion_times())?,
            })
        })?;
        let mut timeline = Self {
            archive: archive_of(&files, &complete),
            writes: Vec::new(),
            groups: BTreeMap::new(),
        };
        for write in &writes {
            timeline.note(write).map_err(|error| error.at(root))?;
        }
        timeline.writes = writes;
        Ok(timeline)
    }

    fn note(&mut self, write: &Write) -> Result<()> {
        for (path, size) in write.commit.files() {
            let (partition, name) = path.rsplit_once('/').unwrap_or(("", path));
            let parsed = FileName::parse(name).ok_or_else(|| {
                Error::data(format!(
                    "the commit {} has written {path}, which is not named as Hudi names its files",
                    write.instant
                ))
            })?;
            let group = self.group(partition, &parsed.group);
            (group.completions).insert(write.instant.clone(), write.completion.clone());
            let known = group.files.entry(name.into()).or_default();
            *known = size.max(*known);
        }
        for (partition, id) in write.commit.replaced_groups() {
            self.group(partition, id).is_replaced = true;
        }
        Ok(())
    }

    fn group(&mut self, partition: &str, id: &str) -> &mut GroupRecord {
        let groups = self.groups.entry(partition.into()).or_default();
        groups.entry(id.into()).or_default()
    }
}

fn archive_of(all: &[TimelineFile], complete: &[&TimelineFile]) -> Archive {
    let savepoints = all.iter().filter(|file| file.suffix == "savepoint");
    let savepoints = BTreeSet::from_iter(savepoints.map(|file| &file.instant));
    let instants = || complete.iter().map(|file| &file.instant);
    let unsaved = instants().filter(|instant| !savepoints.contains(instant));
    let start = unsaved.min().or(instants().min());
    let start = start.cloned().unwrap_or_default();
    let earlier = all.iter().filter(|file| file.instant < start);
    Archive {
        exceptions: earlier.map(|file| file.instant.clone()).collect(),
        start,
    }
}
