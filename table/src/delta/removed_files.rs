//! The table's side of the ledger: the rows in the files that a commit removes, counted from the
//! log and not from anything that a task has read.

use std::collections::BTreeSet;

use redeal_common::{Error, RemovedFiles, Result};
use redeal_storage::for_each_file;

use super::edit::Edit;
use super::snapshot::Snapshot;
use crate::interface::RowIdSet;

/// Counts the rows of the files that a job compacts or removes rows from.
pub(super) fn count(base: &Snapshot, edit: &Edit, removed_rows: &RowIdSet) -> Result<RemovedFiles> {
    let mut positions: BTreeSet<u32> = removed_rows.files().map(|(at, _)| at).collect();
    // A `RESTORE` removes files too, but means to lose their rows.
    if edit.keeps_rows {
        positions.extend(&edit.removed);
    }
    let counts = for_each_file(&Vec::from_iter(positions), |at| {
        let file = base.source.files.get(*at as usize);
        let file =
            file.ok_or_else(|| Error::internal("a job removes a file that its table lacks"))?;
        let rows = base.source.live_rows(file)?;
        let rows = rows.ok_or_else(|| Error::data(format!("{} is not Parquet", file.path)))?;
        let mut rows_kept_in_place = 0;
        if edit.by_vectors {
            let deleted = base.deleted_rows(file)?;
            let rows_in_file = rows + deleted.count();
            let mut marked = removed_rows.positions_in(*at);
            marked.add(deleted);
            marked.keep_within(0..rows_in_file);
            rows_kept_in_place = rows_in_file - marked.count();
        }
        Ok(RemovedFiles {
            rows,
            rows_kept_in_place,
        })
    })?;
    Ok(RemovedFiles {
        rows: counts.iter().map(|file| file.rows).sum(),
        rows_kept_in_place: counts.iter().map(|file| file.rows_kept_in_place).sum(),
    })
}
