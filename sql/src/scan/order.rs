//! The order in which a scan reads its files.
//!
//! A table lists its files by their content, which leaves files with the same bytes in the order of
//! their names, and so of the ids of the jobs that wrote them. If such files have different deleted
//! rows, that order would show in a job's output. The deleted rows therefore decide it.

use redeal_common::{Hasher, Result};
use redeal_storage::{Access, digest_in_name, for_each_file};
use redeal_table::{ScanFile, ScanFiles, read_deletes};

/// A file that a scan reads.
#[derive(Clone, Copy)]
pub(super) struct RankedFile<'a> {
    pub file: &'a ScanFile,
    /// The file's position in its table's list. In a scan without row ids, that list may lack files
    /// that the scan does not read.
    pub number: u32,
    /// The file's position among the files of that list in the order of reading. Every scan of one
    /// version that has row ids gives a file the same rank.
    pub rank: u32,
}

/// Returns the wanted files in an order that depends on the data alone.
pub(super) fn in_reading_order<'a>(
    source: &'a ScanFiles,
    is_wanted: &[bool],
    access: &Access,
) -> Result<Vec<RankedFile<'a>>> {
    let files = &source.files;
    let mut order = Vec::from_iter(0..files.len());
    for equals in order.chunk_by_mut(|a, b| have_same_bytes(&files[*a], &files[*b])) {
        let matters = equals.len() > 1
            && equals.iter().any(|at| is_wanted[*at])
            && equals.iter().any(|at| files[*at].has_deletes());
        if matters {
            let mut keyed = for_each_file(equals, |at| {
                Ok((digest_of_deletes(source, &files[*at], access)?, *at))
            })?;
            keyed.sort_unstable();
            for (place, (_, at)) in equals.iter_mut().zip(keyed) {
                *place = at;
            }
        }
    }
    let wanted = (0..).zip(order).filter(|(_, at)| is_wanted[*at]);
    let ranked = wanted.map(|(rank, at)| RankedFile {
        file: &files[at],
        number: at as u32,
        rank,
    });
    Ok(ranked.collect())
}

fn have_same_bytes(a: &ScanFile, b: &ScanFile) -> bool {
    let digest = digest_in_name(&a.path);
    digest.is_some() && digest == digest_in_name(&b.path) && a.partition == b.partition
}

/// Returns a digest of the positions of a file's deleted rows, or `None` if it has none.
fn digest_of_deletes(
    source: &ScanFiles,
    file: &ScanFile,
    access: &Access,
) -> Result<Option<[u8; 32]>> {
    let Some(deletes) = source.deletes(file, access)? else {
        return Ok(None);
    };
    let mut digest = Hasher::default();
    for position in read_deletes(&deletes)?.iter() {
        digest.number(position);
    }
    Ok(Some(digest.finish().0))
}
