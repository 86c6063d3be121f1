//! Deletion vectors, which mark rows of a data file as deleted.

use delta_kernel::Engine;
use redeal_common::{Error, JobId, Result};
use redeal_proto::Deletes;
use redeal_storage::Location;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use url::Url;

use super::kernel::{Failure, engine_for, explain, store_of};
use super::log::DeletionVector;
use crate::interface::RowPositions;

/// The first byte of a file of deletion vectors.
const FILE_VERSION: u8 = 1;
/// The bytes of the size before each vector in a file, and of the checksum after it.
const FRAME_BYTES: u64 = 8;

/// All that a worker needs to read a vector.
#[derive(Serialize, Deserialize)]
struct Reference {
    root: String,
    data_file: String,
    vector: DeletionVector,
}

/// Returns the reference that a task gets to the vector of the data file at `path`.
pub(super) fn refer_to(vector: &DeletionVector, path: &str, root: &Location) -> Result<Deletes> {
    let reference = Reference {
        root: root.text()?,
        data_file: path.to_owned(),
        vector: vector.clone(),
    };
    Ok(Deletes {
        format: super::NAME.into(),
        reference: serde_json::to_string(&reference).map_err(Error::internal)?,
        rows: vector.cardinality as u64,
    })
}

/// Reads the vector that [`refer_to`] referred to.
pub(super) fn read_referred(reference: &str) -> Result<RowPositions> {
    let reference: Reference = serde_json::from_str(reference).map_err(Error::internal)?;
    let root = Location::from_text(&reference.root)?;
    let engine = engine_for(store_of(&root)?)?;
    read_vector(&reference.vector, &reference.data_file, &root, &engine)
}

/// Reads the positions of the deleted rows of the data file at `path`.
pub(super) fn read_vector(
    vector: &DeletionVector,
    path: &str,
    root: &Location,
    engine: &dyn Engine,
) -> Result<RowPositions> {
    let read = || -> Result<RowPositions, Failure> {
        let folder = root.folder_url()?;
        let rows = match read_own_bytes(vector, &folder, engine) {
            Some(rows) => rows,
            None => vector
                .descriptor()?
                .read(engine.storage_handler(), &folder)?,
        };
        if rows.len() as i64 != vector.cardinality {
            return Err(format!(
                "it has {} rows, but the log says {}",
                rows.len(),
                vector.cardinality
            )
            .into());
        }
        Ok(RowPositions(rows))
    };
    read().map_err(|cause| explain(format!("read the deletion vector of {path}"), cause))
}

/// Reads a vector without the rest of its file. The kernel fetches the whole file for each vector,
/// which is quadratic in the vectors of a commit.
///
/// Returns `None` for an inline vector, for the first one of a file, and if anything is amiss. The
/// kernel then reads the vector, checks the file's version, and says what is wrong.
fn read_own_bytes(
    vector: &DeletionVector,
    folder: &Url,
    engine: &dyn Engine,
) -> Option<RoaringTreemap> {
    let start = u64::try_from(vector.offset?)
        .ok()
        .filter(|start| *start > 1)?;
    let size = u32::try_from(vector.size_in_bytes).ok()?;
    let file = vector.descriptor().ok()?.absolute_path(folder).ok()??;
    let range = start..start + u64::from(size) + FRAME_BYTES;
    let mut reads = engine
        .storage_handler()
        .read_files(vec![(file, Some(range))])
        .ok()?;
    Some(RowPositions::of_deletion_vector(&reads.next()?.ok()?)?.0)
}

/// The deletion vectors of one commit. The file is named after the job, so that every leader writes
/// the same one.
pub(super) struct VectorFile {
    id: uuid::Uuid,
    pub bytes: Vec<u8>,
}

impl VectorFile {
    pub fn new(job: JobId) -> Self {
        let twice = u128::from(job.0) << 64 | u128::from(job.0);
        Self {
            id: uuid::Builder::from_custom_bytes(twice.to_be_bytes()).into_uuid(),
            bytes: vec![FILE_VERSION],
        }
    }

    pub fn name(&self) -> String {
        format!("deletion_vector_{}.bin", self.id)
    }

    /// Appends a vector of these row positions, and returns how the log refers to it.
    pub fn add(&mut self, rows: &RowPositions) -> Result<DeletionVector> {
        // A set that is built in order has one encoding, however its rows were gathered.
        let set = RoaringTreemap::from_sorted_iter(rows.iter()).map_err(Error::internal)?;
        let mut vector = Vec::from(RowPositions::VECTOR_MAGIC.to_le_bytes());
        set.serialize_into(&mut vector).map_err(Error::internal)?;
        let small = |number: usize| {
            i32::try_from(number).map_err(|_| Error::data("the deletion vectors take over 2 GB"))
        };
        let offset = small(self.bytes.len())?;
        let size = small(vector.len())?;
        self.bytes.extend(size.to_be_bytes());
        self.bytes.extend(&vector);
        self.bytes.extend(crc32fast::hash(&vector).to_be_bytes());
        Ok(DeletionVector {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset),
            size_in_bytes: size,
            cardinality: set.len() as i64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_read_by_itself_only_if_it_is_whole() -> Result<()> {
        let rows = RowPositions::from_iter([1, 70_000]);
        let mut file = VectorFile::new(JobId(1));
        file.add(&rows)?;
        let unframe = RowPositions::of_deletion_vector;
        let framed = &file.bytes[1..];
        assert_eq!(unframe(framed), Some(rows));
        for at in 0..framed.len() {
            let mut damaged = framed.to_vec();
            damaged[at] ^= 1;
            assert_eq!(unframe(&damaged), None, "a flip in byte {at}");
            assert_eq!(unframe(&framed[..at]), None, "a cut at byte {at}");
        }
        Ok(())
    }
}
