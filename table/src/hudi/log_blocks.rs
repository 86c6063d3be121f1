//! Finds the blocks of a slice's logs that complete writes have made.

use std::collections::BTreeSet;

use redeal_common::{Error, Result};
use redeal_formats::PinnedFile;
use redeal_formats::hudi_log::{Block, Effect, Entry, LogFile};
use serde::{Deserialize, Serialize};

use super::timeline::Archive;

/// The logs of one slice, and what the timeline said of them when the job was planned.
#[derive(Serialize, Deserialize)]
pub(super) struct Logs {
    pub files: Vec<Log>,
    /// The instants of the timeline's complete writes to the slice's group.
    pub complete: BTreeSet<String>,
    pub archive: Archive,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Log {
    pub path: String,
    pub size: u64,
    /// Whether a complete write has made the file, or an archived one may have.
    pub may_be_committed: bool,
}

impl Log {
    /// A log is only ever appended to, so its size pins it.
    pub fn open(&self) -> Result<LogFile> {
        LogFile::open(PinnedFile {
            path: &self.path,
            size: self.size,
            version: None,
        })
    }
}

/// The blocks of one log that count, each with its effect.
pub(super) type Changes = Vec<(Block, Effect)>;

impl Logs {
    fn is_complete(&self, instant: &str) -> bool {
        self.complete.contains(instant) || self.archive.holds(instant)
    }

    /// Returns for each log its blocks of records and of deletes that count.
    pub fn changes(&self, check_wanted: &dyn Fn() -> Result<()>) -> Result<Vec<Changes>> {
        let mut entries = Vec::new();
        for log in &self.files {
            check_wanted()?;
            entries.push(log.open()?.entries()?);
        }
        self.drop_rolled_back(&mut entries)?;

        let mut all = Vec::new();
        let mut seen = BTreeSet::new();
        for (log, entries) in self.files.iter().zip(entries) {
            let changes = self.changes_in(log, entries, &mut seen);
            all.push(changes.map_err(|error| error.at(&log.path))?);
        }
        Ok(all)
    }

    /// Removes the commands, and the earlier entries that they undo.
    fn drop_rolled_back(&self, entries: &mut [Vec<Entry>]) -> Result<()> {
        let mut undone = BTreeSet::new();
        for (log, entries) in self.files.iter().zip(entries).rev() {
            for entry in std::mem::take(entries).into_iter().rev() {
                let instant = match &entry {
                    Entry::Block(block) if block.is_command() => {
                        let effect = block.effect().map_err(|error| error.at(&log.path))?;
                        if let Effect::Rollback(target) = effect {
                            undone.insert(target);
                        }
                        continue;
                    }
                    Entry::Block(block) => Some(block.instant()),
                    Entry::Damage { instant, .. } => instant.as_deref(),
                };
                if instant.is_none_or(|instant| !undone.contains(instant)) {
                    entries.push(entry);
                }
            }
            entries.reverse();
        }
        Ok(())
    }

    /// `seen` has the instants of the blocks that came before.
    fn changes_in(
        &self,
        log: &Log,
        entries: Vec<Entry>,
        seen: &mut BTreeSet<String>,
    ) -> Result<Changes> {
        let mut changes = Changes::new();
        for entry in entries {
            let block = match entry {
                Entry::Block(block) if self.is_complete(block.instant()) => block,
                Entry::Damage { offset, instant }
                    if log.may_be_committed
                        && instant.as_ref().is_none_or(|own| self.is_complete(own)) =>
                {
                    return Err(Error::data(format!(
                        "the Hudi log is truncated or damaged from byte {offset} on"
                    )));
                }
                _ => continue,
            };
            seen.insert(block.instant().to_owned());
            match block.effect()? {
                effect @ (Effect::Records | Effect::Deletes) => changes.push((block, effect)),
                // The blocks that a summary repeats stay for as long as their slice does.
                Effect::Summary(instants) => {
                    if let Some(lost) = instants.iter().find(|own| !seen.contains(*own)) {
                        return Err(Error::data(format!(
                            "it sums up the blocks of the write {lost}, which are missing"
                        )));
                    }
                }
                Effect::Rollback(_) | Effect::None => {}
            }
        }
        Ok(changes)
    }
}
