//! Chooses the folders of a partition that make up its rows.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location, Node, Tree};

use crate::files::is_hidden;
use crate::hive::Snapshot;
use crate::interface::ScanFile;

/// Deeper than any real layout. It ends the walk through a cycle of symbolic links.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Originals,
    Base,
    Delta,
    DeleteDelta,
}

/// What the name of a folder says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub text: String,
    pub kind: Kind,
    /// The ids of the writes whose changes the folder holds. Original files count as the write 0.
    pub writes: RangeInclusive<i64>,
    /// The statement's number within its write. A compaction's folder has none.
    pub statement: Option<i64>,
    /// The transaction of the compaction that made the folder, in later versions of Hive.
    transaction: Option<i64>,
}

/// A folder that counts, with its data files in the order of their paths.
pub(super) struct Folder {
    pub name: Name,
    pub files: Vec<ScanFile>,
}

impl Name {
    /// Returns `None` for a name that is not like that of a base or a delta.
    fn parse(text: &str) -> Option<Result<Self>> {
        let prefixes = [
            ("base_", Kind::Base),
            ("delta_", Kind::Delta),
            ("delete_delta_", Kind::DeleteDelta),
        ];
        let (rest, kind) = prefixes
            .into_iter()
            .find_map(|(prefix, kind)| Some((text.strip_prefix(prefix)?, kind)))?;
        let unknown = || Error::data(format!("{text} is not named as Hive names its folders"));
        Some(Self::of_numbers(text, kind, rest).ok_or_else(unknown))
    }

    fn of_numbers(text: &str, kind: Kind, numbers: &str) -> Option<Self> {
        let (numbers, transaction) = match numbers.split_once("_v") {
            Some((numbers, transaction)) => (numbers, Some(transaction.parse().ok()?)),
            None => (numbers, None),
        };
        let numbers = numbers.split('_').map(|number| number.parse().ok());
        let (writes, statement) = match (kind, &numbers.collect::<Option<Vec<i64>>>()?[..]) {
            // The base that a compaction of original files alone makes has a negative id.
            (Kind::Base, &[last]) => (0..=last.max(0), None),
            (Kind::Base, _) => return None,
            (_, &[first, last]) => (first..=last, None),
            (_, &[first, last, statement]) => (first..=last, Some(statement)),
            _ => return None,
        };
        (!writes.is_empty()).then(|| Self {
            text: text.into(),
            kind,
            writes,
            statement,
            transaction,
        })
    }

    fn last_write(&self) -> i64 {
        *self.writes.end()
    }
}

/// The folders of one partition, as a snapshot sees them.
pub(super) struct Chooser<'a> {
    pub partition: &'a Location,
    pub snapshot: &'a Snapshot,
    pub access: &'a Access,
}

/// What a partition's folder holds for a snapshot.
pub(super) struct Chosen {
    pub folders: Vec<Folder>,
    /// The name of a folder whose writes the metastore had not begun.
    pub ahead: Option<String>,
}

impl Chooser<'_> {
    pub fn choose(&self) -> Result<Chosen> {
        self.access.check(self.partition)?;
        let tree = Tree::at(self.partition)?;
        let mut names = Vec::new();
        let mut originals = Vec::new();
        for text in tree.names_in(self.partition)? {
            match Name::parse(&text).filter(|_| !is_hidden(&text)) {
                Some(name) => names.push(name?),
                None => originals.push(text),
            }
        }
        let transactions = &self.snapshot.transactions;
        names.retain(|name| name.transaction.is_none_or(|id| transactions.has(id)));
        let is_ahead = |name: &&Name| name.last_write() > self.snapshot.writes.highest;
        let ahead = names
            .iter()
            .filter(is_ahead)
            .map(|name| &name.text)
            .min()
            .cloned();

        let (bases, deltas) = names.into_iter().partition(|name| name.kind == Kind::Base);
        let base = self.best_base(bases)?;
        let deltas = self.current_deltas(deltas, base.as_ref().map_or(0, Name::last_write))?;
        let mut folders = Vec::new();
        if base.is_none() {
            let name = Name {
                text: String::new(),
                kind: Kind::Originals,
                writes: 0..=0,
                statement: None,
                transaction: None,
            };
            folders.push(self.with_files(&tree, name, &originals)?);
        }
        for name in base.into_iter().chain(deltas) {
            let only = [name.text.clone()];
            folders.push(self.with_files(&tree, name, &only)?);
        }
        Ok(Chosen { folders, ahead })
    }

    /// Returns the latest base that the snapshot may see.
    fn best_base(&self, mut bases: Vec<Name>) -> Result<Option<Name>> {
        let writes = &self.snapshot.writes;
        bases.sort_by_key(|base| Reverse((base.last_write(), base.transaction)));
        for base in bases {
            let has_committed = writes.has(base.last_write());
            let is_settled = writes.are_settled(&base.writes);
            if has_committed && is_settled {
                return Ok(Some(base));
            }
            // An overwrite's base holds its own write alone, and a compaction's all up to its id.
            match (self.is_compacted(&base)?, has_committed, is_settled) {
                (true, _, true) | (false, true, _) => return Ok(Some(base)),
                (true, _, false) => return Err(too_new(&base)),
                (false, false, _) => {}
            }
        }
        Ok(None)
    }

    fn is_compacted(&self, base: &Name) -> Result<bool> {
        if base.transaction.is_some() {
            return Ok(true);
        }
        let file = self.partition.join(&base.text).join("_metadata_acid");
        let Some(bytes) = file.read()? else {
            return Ok(false);
        };
        let metadata: serde_json::Value = serde_json::from_slice(&bytes)
            .map_err(|error| Error::data(format!("{file} is damaged: {error}")))?;
        Ok(metadata["dataFormat"] == "compacted")
    }

    /// Returns the deltas with committed writes that neither the base nor a wider delta holds.
    fn current_deltas(&self, mut deltas: Vec<Name>, last_in_base: i64) -> Result<Vec<Name>> {
        let writes = &self.snapshot.writes;
        deltas.retain(|delta| delta.last_write() > last_in_base && writes.has_any(&delta.writes));
        deltas.sort_by_key(|own| {
            let range = (*own.writes.start(), Reverse(own.last_write()));
            (own.kind, range, own.statement, Reverse(own.transaction))
        });
        let mut current: Vec<Name> = Vec::new();
        for delta in deltas {
            let before = current.last().filter(|before| before.kind == delta.kind);
            let covered = before.map_or(last_in_base, Name::last_write);
            let is_next_statement = before.is_some_and(|before| {
                let are_apart = before.statement.is_some() && before.statement != delta.statement;
                before.writes == delta.writes && are_apart
            });
            if *delta.writes.start() > covered || is_next_statement {
                current.push(delta);
            } else if delta.last_write() > covered {
                return Err(Error::data(format!(
                    "{} holds some writes of another folder, but not all",
                    delta.text
                )));
            }
        }
        Ok(current)
    }

    /// Lists the files at or below some of the partition's entries.
    fn with_files(&self, tree: &Tree, name: Name, entries: &[String]) -> Result<Folder> {
        let mut files = Vec::new();
        self.add_files(tree, self.partition, entries, 0, &mut files)?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Folder { name, files })
    }

    fn add_files(
        &self,
        tree: &Tree,
        folder: &Location,
        entries: &[String],
        depth: usize,
        files: &mut Vec<ScanFile>,
    ) -> Result<()> {
        for entry in entries.iter().filter(|entry| !is_hidden(entry)) {
            let location = folder.join(entry);
            self.access.check(&location)?;
            if entry.ends_with("_flush_length") {
                return Err(Error::data(format!(
                    "{location} shows that streaming ingest has a file open, which is not supported"
                ))
                .with_hint(
                    "wait until the stream has closed it, or compact the partition with Hive",
                ));
            }
            match tree.node(&location)? {
                // Hive leaves empty files for buckets that got no rows.
                Node::File { size: 0, .. } => {}
                Node::File { size, version } => {
                    files.push(ScanFile::plain(location.text()?, size, version));
                }
                Node::Folder
                    if depth == MAX_DEPTH || (depth > 0 && Name::parse(entry).is_some()) =>
                {
                    return Err(Error::data(format!(
                        "{location} lies too deep in its partition"
                    )));
                }
                Node::Folder => {
                    let inside = tree.names_in(&location)?;
                    self.add_files(tree, &location, &inside, depth + 1, files)?;
                }
            }
        }
        Ok(())
    }
}

/// The folders that such a compaction replaces may be partly deleted, so they cannot stand in.
pub(super) fn too_new(folder: &Name) -> Error {
    Error::transient(format!(
        "the compaction in {} holds writes that had not committed when the table was opened",
        folder.text
    ))
    .with_hint("run the statement again; if that fails too, the folder is not this table's own")
}
