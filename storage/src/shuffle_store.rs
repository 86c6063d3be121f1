//! The folder in which the outputs of tasks outlive their workers.
//!
//! An output is the object `<root>/<shard>/<job>/<stage>-<task>-<digest>`. The shard comes first, so
//! that a bucket can spread the requests of every job over several of its servers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use redeal_common::{Error, Hasher, JobId, Result, TaskId, check_cancelled};

use crate::small_files::new_file_in;
use crate::store::Object;
use crate::{Location, for_each_file};

const SHARDS: u64 = 16;

/// The part of a shuffle store that belongs to the cluster of one warehouse.
#[derive(Clone, Debug)]
pub struct ShuffleStore {
    root: Location,
}

impl ShuffleStore {
    /// Names a warehouse's part of the store that the user has given. Nothing else in that folder
    /// is ever touched.
    pub fn new(folder: &Location, warehouse: &Location) -> Self {
        let owner = Hasher::default()
            .field(warehouse.resolved().to_string())
            .finish();
        Self {
            root: folder.join(&format!("redeal-shuffle-{:016x}", owner.prefix())),
        }
    }

    /// Reads what [`Self::text`] has written. The empty text stands for no store.
    pub fn from_text(text: &str) -> Result<Option<Self>> {
        if text.is_empty() {
            return Ok(None);
        }
        Location::from_text(text).map(|root| Some(Self { root }))
    }

    /// Returns the store as text, for a message.
    pub fn text(&self) -> String {
        self.root.to_string()
    }

    /// Names the output of a task, whose blocks have this digest.
    pub fn output(&self, task: TaskId, digest: u64) -> StoredOutput {
        let TaskId { job, stage, index } = task;
        let shard = digest % SHARDS;
        let name = format!("{shard:x}/{job}/{stage}-{index}-{digest:016x}");
        StoredOutput(self.root.join(&name))
    }

    /// Removes the outputs of every job that is not under way. `is_running` is asked only after a
    /// job's folder has been listed, so a job that starts meanwhile is safe.
    pub fn sweep(&self, is_running: impl Fn(JobId) -> bool + Sync) -> Result<()> {
        let shards = Vec::from_iter((0..SHARDS).map(|shard| self.root.join(&format!("{shard:x}"))));
        for_each_file(&shards, |shard| {
            for name in shard.names()? {
                if name.parse().is_ok_and(|job| !is_running(job)) {
                    shard.join(&name).remove_all()?;
                }
            }
            Ok(())
        })?;
        Ok(())
    }
}

/// The object of one task's output.
#[derive(Debug)]
pub struct StoredOutput(Location);

impl StoredOutput {
    /// Writes the object from pieces that have `size` bytes in all. It appears whole or not at all.
    /// A file is not synced, since its readers check it and can do without it.
    pub fn write(&self, pieces: impl Iterator<Item = Result<Bytes>>, size: u64) -> Result<()> {
        match &self.0 {
            Location::Local(path) => write_file(path, pieces)
                .map_err(|error| Error::io(format!("write {}", self.0), &error)),
            Location::Object { bucket, key } => {
                Object::self_checked(bucket, key)?.upload_pieces(pieces, size)
            }
        }
    }

    /// Reads a range of the object, or as much of it as there is. It fails with
    /// [`Data`](redeal_common::ErrorKind::Data) if there is no such object.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        match &self.0 {
            Location::Local(path) => read_file(path, range)
                .map_err(|error| Error::io(format!("read {}", self.0), &error)),
            Location::Object { bucket, key } => {
                Object::self_checked(bucket, key)?.read_range(range)
            }
        }
    }

    /// Returns the error for an object whose bytes are wrong.
    pub fn damaged(&self) -> Error {
        Error::data(format!("{} is damaged", self.0))
    }
}

fn write_file(path: &Path, pieces: impl Iterator<Item = Result<Bytes>>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = new_file_in(folder)?;
    for piece in pieces {
        let piece = check_cancelled().and(piece).map_err(io::Error::other)?;
        draft.write_all(&piece)?;
    }
    draft.persist(path)?;
    Ok(())
}

fn read_file(path: &Path, range: Range<u64>) -> io::Result<Bytes> {
    let file = File::open(path)?;
    let end = range.end.min(file.metadata()?.len());
    let mut bytes = vec![0; end.saturating_sub(range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes.into())
}
