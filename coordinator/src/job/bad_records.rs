//! Gathers the records that a job's tasks have set aside, and writes them to their folders.
//!
//! Only accepted attempts count, and a record is known by its file and its position there. So neither
//! a retry nor a second scan of a file doubles one. The bad records of each input file go to one file,
//! which is named by its digest, so that a job which runs again replaces it with its equal.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use redeal_common::{
    BadRecord, Error, Hasher, Result, check_bad_record_bytes, check_bad_record_count,
};
use redeal_proto::SetAside;
use redeal_storage::{Access, Location, for_each_file};
use serde::Serialize;

/// The bad records of one job.
#[derive(Clone, Default)]
pub(crate) struct BadRecords {
    /// The records by their `badRecordsPath`.
    folders: BTreeMap<String, InFolder>,
    bytes: u64,
}

#[derive(Clone, Default)]
struct InFolder {
    /// The records by the paths of their input files.
    files: BTreeMap<String, OfFile>,
    count: u64,
    /// The lowest `maxBadRecords` of the sources that have any.
    most: Option<u64>,
}

#[derive(Clone, Default)]
struct OfFile {
    /// The line breaks in each split, by its start and its end.
    line_breaks: BTreeMap<(u64, u64), u64>,
    /// Each record by its offset, with the start of the split in which it was found.
    records: BTreeMap<u64, (u64, BadRecord)>,
}

/// One line of a file of bad records. No field is ever renamed.
#[derive(Serialize)]
struct Line<'a> {
    file: &'a str,
    line: u64,
    reason: &'a str,
    record: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    record_base64: Option<&'a str>,
}

impl BadRecords {
    /// Takes in what a task has set aside of one split. Fails if that passes a limit.
    pub fn add(&mut self, split: &SetAside) -> Result<()> {
        let folder = self.folders.entry(split.folder.clone()).or_default();
        let file = folder.files.entry(split.file.clone()).or_default();
        file.line_breaks
            .insert((split.start, split.end), split.line_breaks);
        for record in &split.records {
            let found = (split.start, BadRecord::from(record.clone()));
            match file.records.entry(record.offset) {
                Entry::Vacant(entry) => {
                    folder.count += 1;
                    self.bytes += entry.insert(found).1.bytes();
                }
                // Two scans may give different reasons, and timing must not choose between them.
                Entry::Occupied(mut entry) if found < *entry.get() => *entry.get_mut() = found,
                Entry::Occupied(_) => {}
            }
        }
        if let Some(last) = split.records.last() {
            folder.most = folder.most.into_iter().chain(split.most).min();
            let example = || format!("one in {}: {}", split.file, last.reason);
            check_bad_record_count(folder.count, folder.most, example)?;
        }
        check_bad_record_bytes(self.bytes)
    }

    pub fn count(&self) -> u64 {
        self.folders.values().map(|folder| folder.count).sum()
    }

    /// Writes the records, and returns a notice for each folder that gets any. This call blocks.
    pub fn write(&self, access: &Access) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for (path, InFolder { files, count, .. }) in &self.folders {
            if *count == 0 {
                continue;
            }
            let folder = Location::from_text(path)?;
            access.check(&folder)?;
            let files: Vec<_> = files
                .iter()
                .filter(|(_, file)| !file.records.is_empty())
                .collect();
            for_each_file(&files, |(input, file)| {
                let text = file.to_json_lines(input)?;
                let digest = Hasher::default().raw(&text).finish();
                folder
                    .join(&format!("bad-{digest}.json"))
                    .write(text.into())
            })?;
            let records = if *count == 1 {
                "record is"
            } else {
                "records are"
            };
            notices.push(format!(
                "warning: {count} bad {records} set aside in {folder}"
            ));
        }
        Ok(notices)
    }
}

impl OfFile {
    fn to_json_lines(&self, input: &str) -> Result<Vec<u8>> {
        let mut breaks_before = BTreeMap::from([(0, 0)]);
        for ((start, end), breaks) in &self.line_breaks {
            if let Some(before) = breaks_before.get(start).copied() {
                breaks_before.insert(*end, before + breaks);
            }
        }
        let mut text = Vec::new();
        for (start, record) in self.records.values() {
            let unknown = || Error::internal(format!("no task has counted some lines of {input}"));
            let line = Line {
                file: input,
                line: breaks_before.get(start).ok_or_else(unknown)? + record.line_breaks + 1,
                reason: &record.reason,
                record: &record.text,
                record_base64: record.base64.as_deref(),
            };
            serde_json::to_writer(&mut text, &line).map_err(Error::internal)?;
            text.push(b'\n');
        }
        Ok(text)
    }
}
