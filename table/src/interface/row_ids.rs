//! The rows that a job removes from its table.

use std::collections::BTreeMap;

use bytes::Bytes;
use redeal_common::{Error, Result};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::RowPositions;

/// A set of row ids.
///
/// The upper half of an id is the position of a file among those of its table's version. The lower
/// half is the position of the row in that file.
#[derive(Clone, Debug, Default)]
pub struct RowIdSet(BTreeMap<u32, RoaringBitmap>);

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
        self.0
            .entry((id >> 32) as u32)
            .or_default()
            .insert(id as u32)
    }

    /// Returns the number of rows in the set.
    pub fn count(&self) -> u64 {
        self.0.values().map(RoaringBitmap::len).sum()
    }

    /// Returns the position of each file that has rows in the set, with the number of those rows.
    pub fn files(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.iter().map(|(file, rows)| (*file, rows.len()))
    }

    /// Returns the positions of the set's rows in one file.
    pub fn positions_in(&self, file: u32) -> RowPositions {
        let own = self.0.get(&file).map(|rows| (0, rows.clone()));
        RowPositions(RoaringTreemap::from_bitmaps(own))
    }

    /// Returns the set as the bytes of a Roaring treemap. An empty set has no bytes.
    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        if !self.0.is_empty() {
            // Writing to memory cannot fail.
            let _ = RoaringTreemap::from_bitmaps(self.0.clone()).serialize_into(&mut bytes);
        }
        bytes.into()
    }

    /// Adds the rows of a set that [`Self::encode`] wrote.
    pub fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            let ids = RoaringTreemap::deserialize_from(bytes).map_err(Error::internal)?;
            for (file, rows) in ids.bitmaps() {
                *self.0.entry(file).or_default() |= rows;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_stored_as_the_treemap_of_its_ids() -> Result<()> {
        let ids = [3, (7 << 32) + 1, (7 << 32) + u64::from(u32::MAX)];
        let mut set = RowIdSet::default();
        assert!(ids.iter().all(|id| set.insert(*id as i64)));
        assert!(!set.insert(3));
        assert_eq!(set.encode(), RowPositions::from_iter(ids).encode());

        set.add_encoded(&RowPositions::from_iter([3, 4]).encode())?;
        assert_eq!(Vec::from_iter(set.files()), [(0, 2), (7, 2)]);
        assert!(set.positions_in(7).iter().eq([1, u64::from(u32::MAX)]));
        assert_eq!(set.positions_in(6).count(), 0);
        Ok(())
    }
}
