//! The log in which a Spark stream lists the files that it has committed to a folder.
//!
//! A batch that fails leaves its files behind and is written again, so the folder alone would give
//! some rows twice. The log has one file for each batch, named by its number. A file whose name
//! ends in `.compact` repeats all batches before it, which Spark may then delete.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location, for_each_file, unescape};
use serde::Deserialize;

/// The name of the log's folder.
pub(super) const STREAM_LOG: &str = "_spark_metadata";
const VERSION: &str = "v1";

#[derive(Deserialize)]
struct Line {
    path: String,
    size: u64,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    Delete,
}

/// The files that a stream has committed.
pub(super) struct StreamLog {
    /// The folder that the stream writes to.
    pub root: Location,
    /// The paths that no file has been found for yet, by their last names. The paths are absolute,
    /// but only their ends count, since the folder may have been moved or mounted elsewhere.
    unclaimed: BTreeMap<String, BTreeSet<String>>,
}

impl StreamLog {
    /// Reads the log of the stream that writes to `root`, given the names in the log's folder.
    pub fn read(root: &Location, names: &[String], access: &Access) -> Result<Self> {
        let folder = root.join(STREAM_LOG);
        let batches = batches_in_force(names).map_err(|error| error.at(&folder))?;
        let read = |name: &String| {
            let file = folder.join(name);
            access.check(&file)?;
            let text = file.read()?.ok_or_else(|| {
                Error::transient(format!("{file} was removed while it was being read"))
            })?;
            lines_of(&text).map_err(|error| error.at(&file))
        };
        let mut unclaimed = BTreeMap::<_, BTreeSet<_>>::new();
        for line in for_each_file(&batches, read)?.into_iter().flatten() {
            let path = unescape(&line.path)?;
            let name = path.rsplit('/').next().unwrap_or_default();
            let paths = unclaimed.entry(name.to_owned()).or_default();
            match line.action {
                // A listing leaves empty files out.
                Action::Add if line.size == 0 => false,
                Action::Add => paths.insert(path),
                Action::Delete => paths.remove(&path),
            };
        }
        Ok(Self {
            root: root.clone(),
            unclaimed,
        })
    }

    /// Says whether the log lists the file that these names lead to from the root. A path in the
    /// log stands for one file at most.
    pub fn claim(&mut self, names: &[String]) -> bool {
        let Some(paths) = names.last().and_then(|name| self.unclaimed.get_mut(name)) else {
            return false;
        };
        let end = format!("/{}", names.join("/"));
        let path = paths.iter().find(|path| path.ends_with(&end)).cloned();
        path.is_some_and(|path| paths.remove(&path))
    }

    /// Fails unless a file has claimed each path in the log.
    pub fn check_all_claimed(&self) -> Result<()> {
        let Some(missing) = self.unclaimed.values().flatten().next() else {
            return Ok(());
        };
        let root = &self.root;
        Err(Error::data(format!(
            "{} lists {missing}, which is not in {root}",
            root.join(STREAM_LOG)
        ))
        .with_hint(format!(
            "to read the listed files that are left, name them by the glob {root}/*"
        )))
    }
}

/// Returns the names of the latest compact file and of the batches after it, in order.
fn batches_in_force(names: &[String]) -> Result<Vec<String>> {
    let mut batches: Vec<(u64, bool, &String)> = Vec::new();
    for name in names {
        let compacted = name.strip_suffix(".compact");
        // Any other name is that of a checksum or of an unfinished file.
        if let Ok(number) = compacted.unwrap_or(name).parse() {
            batches.push((number, compacted.is_some(), name));
        }
    }
    batches.sort();
    let latest_compact = batches.iter().rposition(|(_, is_compact, _)| *is_compact);
    let first = latest_compact.map_or(0, |at| batches[at].0);
    let in_force = &batches[latest_compact.unwrap_or(0)..];
    for ((number, ..), expected) in in_force.iter().zip(first..=u64::MAX) {
        if *number != expected {
            return Err(Error::data(format!("batch {expected} is missing")));
        }
    }
    Ok(in_force.iter().map(|(.., name)| (*name).clone()).collect())
}

fn lines_of(text: &[u8]) -> Result<Vec<Line>> {
    let mut lines = str::from_utf8(text).map_err(Error::data)?.lines();
    let version = lines.next().unwrap_or_default();
    if version != VERSION {
        return Err(Error::data(format!(
            "its first line is '{version}', but redeal reads only version {VERSION} of Spark's log"
        )));
    }
    let parse = |(line, number): (&str, u64)| {
        serde_json::from_str(line).map_err(|error| Error::data(format!("line {number}: {error}")))
    };
    lines.zip(2..).map(parse).collect()
}
