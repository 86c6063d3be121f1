//! Gives a data file a second name, at the least cost that its store allows.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;

use object_store::ObjectStoreExt;
use object_store::path::Path as Key;
use redeal_common::{Error, Result};
use redeal_storage::store::{Object, client, failed};
use redeal_storage::{Location, SharedRuntime, create_folder, draft_in, sync_folder};

/// The largest object that S3 copies in one request.
const MAX_COPY_BYTES: u64 = 5 << 30;
/// An object that cannot be copied in its store is fetched in pieces of this size.
const PIECE_BYTES: u64 = 32 << 20;

static RUNTIME: SharedRuntime = SharedRuntime::new("copy");

/// Copies a file of a known size. The copy appears whole or not at all, and is durable on return.
pub(super) fn copy_file(from: &Location, size: u64, to: &Location) -> Result<()> {
    let io_failure = |error| Error::io(format!("copy {from} to {to}"), &error);
    match (from, to) {
        (_, Location::Local(path)) => {
            let folder = path.parent().unwrap_or(path);
            create_folder(folder).map_err(io_failure)?;
            if !is_linked(from, path) {
                let mut draft = draft_in(folder, &[]).map_err(io_failure)?;
                fetch(from, size, draft.as_file_mut())?;
                draft.as_file().sync_all().map_err(io_failure)?;
                let persisted = draft.persist(path);
                persisted.map_err(|failure| io_failure(failure.error))?;
            }
            sync_folder(folder).map_err(io_failure)
        }
        (
            Location::Object {
                bucket: own,
                key: old,
            },
            Location::Object { bucket, key },
        ) if own == bucket && size <= MAX_COPY_BYTES => copy_in_bucket(bucket, old, key),
        (_, Location::Object { bucket, key }) => {
            let mut scratch = tempfile::tempfile().map_err(io_failure)?;
            fetch(from, size, &mut scratch)?;
            scratch.rewind().map_err(io_failure)?;
            Object::new(bucket, key)?.upload(scratch, size, |_| Ok(()))
        }
    }
}

/// Tries a hard link, which fails between file systems and may fail for another user's file.
fn is_linked(from: &Location, to: &Path) -> bool {
    let Location::Local(from) = from.resolved() else {
        return false;
    };
    match fs::hard_link(from, to) {
        Ok(()) => true,
        Err(error) => error.kind() == io::ErrorKind::AlreadyExists,
    }
}

fn copy_in_bucket(bucket: &str, from: &str, to: &str) -> Result<()> {
    let action = format!("copy {bucket}/{from} to {bucket}/{to}");
    let store = client(bucket)?;
    let from = Key::parse(from).map_err(Error::data)?;
    let to = Key::parse(to).map_err(Error::data)?;
    let copying = RUNTIME
        .get()?
        .spawn(async move { store.copy(&from, &to).await });
    let copied = futures::executor::block_on(copying).map_err(Error::internal)?;
    copied.map_err(|error| failed(action, &error))
}

/// Writes a file's bytes to a local file.
fn fetch(from: &Location, size: u64, to: &mut File) -> Result<()> {
    let io_failure = |error| Error::io(format!("copy {from}"), &error);
    match from {
        Location::Local(path) => {
            let mut file = File::open(path).map_err(io_failure)?;
            io::copy(&mut file, to).map_err(io_failure)?;
        }
        Location::Object { bucket, key } => {
            let object = Object::new(bucket, key)?;
            for start in (0..size).step_by(PIECE_BYTES as usize) {
                let piece = object.read_range(start..size.min(start + PIECE_BYTES))?;
                to.write_all(&piece).map_err(io_failure)?;
            }
        }
    }
    Ok(())
}
