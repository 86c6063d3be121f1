//! Some rows of one file, such as its deleted rows.

use std::ops::Range;

use bytes::Bytes;
use redeal_common::{Error, Result};
use roaring::RoaringTreemap;

/// A set of the positions of rows in one file, held as a Roaring bitmap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowPositions(pub(crate) RoaringTreemap);

impl RowPositions {
    /// The first bytes of a deletion vector, in Delta and in Iceberg.
    pub(crate) const VECTOR_MAGIC: u32 = 1_681_511_377;

    /// Decodes a deletion vector that lies between its size and its checksum, if it is sound.
    pub(crate) fn of_deletion_vector(framed: &[u8]) -> Option<Self> {
        let (size, rest) = framed.split_first_chunk()?;
        let (vector, checksum) = rest.split_last_chunk()?;
        let is_whole = vector.len() == u32::from_be_bytes(*size) as usize
            && crc32fast::hash(vector) == u32::from_be_bytes(*checksum);
        let bitmap = vector.strip_prefix(&Self::VECTOR_MAGIC.to_le_bytes());
        let rows = RoaringTreemap::deserialize_from(bitmap.filter(|_| is_whole)?);
        rows.ok().map(Self)
    }

    /// Returns the positions of a file's first rows.
    pub(crate) fn first(rows: u64) -> Self {
        let mut positions = RoaringTreemap::new();
        positions.insert_range(0..rows);
        Self(positions)
    }

    /// Returns the number of rows in the set.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// Returns the positions in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter()
    }

    /// Returns the positions within a range, in ascending order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let mut positions = self.0.iter();
        positions.advance_to(range.start);
        positions.take_while(move |position| *position < range.end)
    }

    /// Adds the rows of another set.
    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    /// Removes the positions outside a range.
    pub fn keep_within(&mut self, range: Range<u64>) {
        self.0.remove_range(..range.start);
        self.0.remove_range(range.end..);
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

    /// Reads a set that [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let positions = RoaringTreemap::deserialize_from(bytes).map_err(Error::internal)?;
        Ok(Self(positions))
    }
}

impl FromIterator<u64> for RowPositions {
    fn from_iter<I: IntoIterator<Item = u64>>(positions: I) -> Self {
        Self(positions.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_the_same_positions_as_in_a_list() {
        let dense = (60_000..140_000).step_by(3);
        let list: Vec<u64> = [0, 5]
            .into_iter()
            .chain(dense)
            .chain([400_000, 3 << 32])
            .collect();
        let set = RowPositions::from_iter(list.iter().copied());
        let ends = [
            0,
            1,
            5,
            6,
            65_535,
            65_536,
            131_073,
            200_000,
            400_001,
            1 << 32,
            4 << 32,
        ];
        for start in ends {
            for end in ends.into_iter().filter(|end| *end >= start) {
                let mut expected = list.clone();
                expected.retain(|position| (start..end).contains(position));
                assert!(
                    set.within(start..end).eq(expected.clone()),
                    "{start}..{end}"
                );
                let mut kept = set.clone();
                kept.keep_within(start..end);
                assert!(kept.iter().eq(expected), "{start}..{end}");
                assert_eq!(RowPositions::decode(&kept.encode()), Ok(kept));
            }
        }
    }
}
