//! Tells each data file of a full ACID table which deletes and which writes apply to it.

use std::collections::HashMap;
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_formats::{Columns, Format, Reading};
use redeal_proto::Overlay;
use redeal_storage::for_each_footer;

use super::NAME;
use super::deletes::{DeleteFile, Ids, Reference, Writer};
use super::folders::{Folder, Kind};
use crate::hive::ValidIds;
use crate::interface::ScanFile;

/// What the name of a data file says.
#[derive(Clone, Copy)]
struct FileName {
    /// Whether the file holds events, and not plain rows.
    has_events: bool,
    bucket: Option<i64>,
}

impl FileName {
    /// A file of events is named `bucket_00003`, and a plain file `000003_0` or `000003_0_copy_1`.
    fn of(file: &ScanFile) -> Self {
        let name = file.path.rsplit('/').next().unwrap_or_default();
        let of_events = name.strip_prefix("bucket_");
        let number = of_events.unwrap_or(name).split('_').next();
        Self {
            has_events: of_events.is_some(),
            bucket: number.and_then(|number| number.parse().ok()),
        }
    }

    fn bucket_of(file: &ScanFile) -> Result<i64> {
        Self::of(file).bucket.ok_or_else(|| {
            Error::data(format!(
                "the name of {} gives no bucket, so its deletes cannot be matched",
                file.path
            ))
        })
    }
}

/// Gives the files of a folder their overlays and their way of reading. They come as the plain
/// files of their partition. `all` has the partition's folders.
pub(super) fn lay_over(
    files: &mut [ScanFile],
    folder: &Folder,
    all: &[Folder],
    valid: &ValidIds,
) -> Result<()> {
    let name = &folder.name;
    let deletes = deletes_by_bucket(folder, all, valid)?;
    let Some(declared) = files.first().and_then(|file| file.reading.as_deref()) else {
        return Ok(());
    };
    // Hive renames a column in the metastore alone.
    let plain = Arc::new(Reading {
        columns: Columns::Positional,
        ..declared.clone()
    });
    let of_events = Arc::new(Reading {
        format: Some(Format::AcidOrc),
        ..Reading::clone(&plain)
    });
    // The ids of plain rows run on from file to file, so they need the rows of each.
    let rows_in_plain_files = for_each_footer(files, |file| {
        if deletes.is_empty() || FileName::of(file).has_events {
            return Ok(0);
        }
        Ok(plain.rows_in(file.pinned())?.unwrap_or_default())
    })?;

    let mut rows_in_buckets = HashMap::<i64, u64>::new();
    for (file, rows) in files.iter_mut().zip(rows_in_plain_files) {
        let has_events = FileName::of(file).has_events;
        file.reading = Some(Arc::clone(if has_events { &of_events } else { &plain }));
        let bucket = if deletes.is_empty() {
            0
        } else {
            FileName::bucket_of(file)?
        };
        let deletes = deletes.get(&bucket).cloned().unwrap_or_default();
        // A base holds only committed rows, but the events of a delta must be looked at.
        if deletes.is_empty() && (!has_events || name.kind == Kind::Base) {
            continue;
        }
        let ids = if has_events {
            Ids::Stored {
                valid: (name.kind != Kind::Base).then(|| valid.within(&name.writes)),
            }
        } else {
            let before = rows_in_buckets.entry(bucket).or_default();
            *before += rows;
            Ids::Counted {
                writer: Writer {
                    write: *name.writes.end(),
                    bucket,
                    statement: name.statement.unwrap_or(0),
                },
                first_row: *before - rows,
            }
        };
        let reference = serde_json::to_string(&Reference { ids, deletes });
        file.overlay = Some(Arc::new(Overlay {
            format: NAME.into(),
            reference: reference.map_err(Error::internal)?,
            added_bytes: 0,
        }));
    }
    Ok(())
}

/// Returns the files whose deletes may be of a folder's rows.
fn deletes_by_bucket(
    folder: &Folder,
    all: &[Folder],
    valid: &ValidIds,
) -> Result<HashMap<i64, Vec<DeleteFile>>> {
    let mut by_bucket = HashMap::<_, Vec<_>>::new();
    for Folder { name, files } in all {
        if name.kind != Kind::DeleteDelta || name.writes.end() < folder.name.writes.start() {
            continue;
        }
        for file in files {
            let own = by_bucket.entry(FileName::bucket_of(file)?).or_default();
            own.push(DeleteFile {
                path: file.path.clone(),
                size: file.size,
                version: file.version.clone(),
                valid: valid.within(&name.writes),
            });
        }
    }
    Ok(by_bucket)
}
