//! The rows that a job removes from its table.

use bytes::Bytes;
use redeal_common::{Error, Result};
use roaring::RoaringTreemap;

/// A set of row ids.
///
/// The upper half of an id is the position of a file among those of its table's version. The lower
/// half is the position of the row in that file.
#[derive(Clone, Debug, Default)]
pub struct RowIdSet(RoaringTreemap);

impl RowIdSet {
    /// Returns the id of the first row of a file, unless the file has too many rows for ids.
    pub fn first_id(file: u32, rows: u64) -> Result<i64> {
        if i32::try_from(file).is_err() || u32::try_from(rows).is_err() {
            return Err(Error::data("a file has over four billion rows"));
        }
        Ok(i64::from(file) << 32)
    }

    /// Returns the id of the same row, with its file's position replaced by what `renumber` gives.
    pub fn renumbered(id: i64, renumber: impl FnOnce(u32) -> u32) -> i64 {
        let file = renumber((id >> 32) as u32);
        (i64::from(file) << 32) | (id & i64::from(u32::MAX))
    }

    /// Adds a row. Returns false if the set held it already.
    pub fn insert(&mut self, id: i64) -> bool {
        self.0.insert(id as u64)
    }

    /// Returns the number of rows in the set.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// Returns the position of each file that has rows in the set, with the number of those rows.
    pub fn files(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.bitmaps().map(|(file, rows)| (file, rows.len()))
    }

    /// Returns the positions of the set's rows in one file.
    pub fn positions_in(&self, file: u32) -> RoaringTreemap {
        let own = self.0.bitmaps().find(|(known, _)| *known == file);
        RoaringTreemap::from_bitmaps(own.map(|(_, rows)| (0, rows.clone())))
    }

    /// Returns the set as bytes, of which an empty set has none.
    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        if !self.0.is_empty() {
            // Writing to memory cannot fail.
            let _ = self.0.serialize_into(&mut bytes);
        }
        bytes.into()
    }

    /// Adds the rows of a set that [`Self::encode`] wrote.
    pub fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.0 |= RoaringTreemap::deserialize_from(bytes).map_err(Error::internal)?;
        }
        Ok(())
    }
}
