//! What redeal hands to delta_kernel, and the kernel's errors in redeal's terms.

use std::io;
use std::num::NonZero;
use std::sync::Arc;

use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{KernelError, SnapshotRef, actions};
use delta_kernel_default_engine::{DefaultEngine, DefaultEngineBuilder};
use object_store::local::LocalFileSystem;
use redeal_common::{Error, Result, is_out_of_descriptors};
use redeal_storage::{Location, store};

use super::executor::SharedExecutor;
use super::log::LOG_FOLDER;
use super::properties::{CHECKPOINT_FLAGS, COLUMN_MAPPING, TRANSACTION_RETENTION};
use super::protocol::Protocol;
use super::row_rules::constraint_name;
use crate::interface::properties::{FILE_RETENTION, Properties, duration_ms, flag, property};

/// The kernel would open up to 1,000 files of a log at once, each with a file descriptor.
const FILES_AT_ONCE: NonZero<usize> = NonZero::new(16).unwrap();

/// An error of the kernel's, of a library's or of redeal's own, until [`explain`] classes it.
pub(super) type Failure = Box<dyn std::error::Error>;

pub(super) fn store_of(root: &Location) -> Result<Arc<dyn object_store::ObjectStore>> {
    match root {
        Location::Local(_) => Ok(Arc::new(LocalFileSystem::new())),
        Location::Object { bucket, .. } => store::client(bucket),
    }
}

/// Returns the engine through which the kernel reaches a store.
pub(super) fn engine_for(
    store: Arc<dyn object_store::ObjectStore>,
) -> Result<DefaultEngine<SharedExecutor>> {
    Ok(DefaultEngineBuilder::new(store)
        .with_task_executor(Arc::new(SharedExecutor::new()?))
        .with_buffer_size(FILES_AT_ONCE)
        .build())
}

/// Returns the snapshot as the kernel would see it with other properties. The log stays as it is.
///
/// The kernel passes over any value that it cannot parse, and it parses less than other engines
/// write. It takes `1 day 12 hours` for no interval, and `interval 1 day 12 hours` for one day.
fn with_properties(
    snapshot: SnapshotRef,
    change: impl FnOnce(&mut Properties) -> Result<()>,
) -> Result<SnapshotRef, Failure> {
    let table = snapshot.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata())?;
    let stated: Properties = serde_json::from_value(metadata["configuration"].take())?;
    let mut properties = stated.clone();
    change(&mut properties)?;
    if properties == stated {
        return Ok(snapshot);
    }
    metadata["configuration"] = serde_json::to_value(properties)?;
    let metadata = serde_json::from_value(metadata)?;
    redefined(&snapshot, metadata, table.protocol().clone())
}

/// Returns a snapshot of the same log, with other metadata and another protocol.
fn redefined(
    snapshot: &SnapshotRef,
    metadata: actions::Metadata,
    protocol: actions::Protocol,
) -> Result<SnapshotRef, Failure> {
    let root = snapshot.table_root().clone();
    let table = TableConfiguration::try_new(metadata, protocol, root, snapshot.version())?;
    let segment = snapshot.log_segment().clone();
    Ok(Arc::new(delta_kernel::Snapshot::new(segment, table)?))
}

/// Hides the features from the kernel for which it would refuse a checkpoint, although they concern
/// only new rows. The checkpoint takes its protocol from the log.
fn without_rules_for_rows(snapshot: SnapshotRef) -> Result<SnapshotRef, Failure> {
    let table = snapshot.table_configuration();
    let stated: Protocol = serde_json::from_value(serde_json::to_value(table.protocol())?)?;
    let Some(protocol) = stated.without_rules_for_rows() else {
        return Ok(snapshot);
    };
    let protocol = serde_json::from_value(serde_json::to_value(protocol)?)?;
    redefined(&snapshot, table.metadata().clone(), protocol)
}

/// Prepares a snapshot for reading. A job key counts for as long as the log holds it.
pub(super) fn for_reading(snapshot: SnapshotRef) -> Result<SnapshotRef, Failure> {
    with_properties(snapshot, |properties| {
        properties.remove(TRANSACTION_RETENTION);
        if let Some(mode) = properties.get_mut(COLUMN_MAPPING) {
            mode.make_ascii_lowercase();
        }
        Ok(())
    })
}

/// Prepares a snapshot for a checkpoint, which leaves out the tombstones and the job keys that have
/// expired.
fn for_checkpoint(snapshot: SnapshotRef) -> Result<SnapshotRef, Failure> {
    with_properties(without_rules_for_rows(snapshot)?, |properties| {
        properties.retain(|key, _| constraint_name(key).is_none());
        for key in [FILE_RETENTION, TRANSACTION_RETENTION] {
            if let Some(millis) = duration_ms(properties, key)? {
                properties.insert(key.into(), format!("interval {millis} milliseconds"));
            }
        }
        for key in CHECKPOINT_FLAGS {
            if property(properties, key).is_some() {
                properties.insert(key.into(), flag(properties, key)?.to_string());
            }
        }
        Ok(())
    })
}

/// Lets readers start from this version instead of replaying the log before it.
pub(super) fn write_checkpoint(root: &Location, version: u64) -> Result<()> {
    let engine = engine_for(store_of(root)?)?;
    let write = || -> Result<(), Failure> {
        let builder =
            delta_kernel::Snapshot::builder_for(root.folder_url()?.as_str()).at_version(version);
        for_checkpoint(builder.build(&engine)?)?.checkpoint(&engine, None)?;
        if let Location::Local(folder) = root.join(LOG_FOLDER) {
            let written = [
                format!("{version:020}.checkpoint.parquet"),
                "_last_checkpoint".into(),
                ".".into(),
            ];
            for name in written {
                match std::fs::File::open(folder.join(name)) {
                    // The kernel may have found that the checkpoint exists under another name.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    opened => opened?.sync_all()?,
                }
            }
            // Hadoop checks a local file against the checksum that it left beside it.
            Location::Local(folder.join("._last_checkpoint.crc")).remove()?;
        }
        Ok(())
    };
    write().map_err(|failure| explain(format!("write a checkpoint of {root}"), failure))
}

/// Classes a failure. `action` completes the words "cannot …".
pub(super) fn explain(action: String, failure: Failure) -> Error {
    if let Some(error) = failure.downcast_ref::<Error>() {
        return error.clone();
    }
    let of_kernel = failure.downcast_ref().map(KernelError::without_backtrace);
    if let Some(KernelError::Cancelled) = of_kernel {
        return Error::cancelled();
    }
    // A lack of file descriptors says nothing about the table, whichever library wraps the error.
    let outermost = of_kernel.map_or(failure.as_ref(), |error| error as &dyn std::error::Error);
    let mut causes = std::iter::successors(Some(outermost), |cause| cause.source());
    let lack = causes.find_map(|cause| {
        let cause = cause.downcast_ref::<io::Error>()?;
        is_out_of_descriptors(cause).then_some(cause)
    });
    if let Some(cause) = lack {
        return Error::io(action, cause);
    }
    if let Some(KernelError::ObjectStore(cause)) = of_kernel {
        return store::failed(action, cause);
    }
    // The kernel's errors may end in a backtrace.
    Error::data(format!(
        "cannot {action}: {}",
        store::redact(failure.to_string().lines().next().unwrap_or_default())
    ))
}
