//! One round of a merge, which holds the version of each key that wins among the logs.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashTable};
use redeal_common::{Error, Result};
use redeal_formats::hudi_log::OrderingValue;
use smallvec::SmallVec;

/// About what a key takes in a round, beside its text and its ordering values.
const BYTES_PER_KEY: usize = 176;

/// Most tables have one ordering field.
pub(super) type OrderingValues = SmallVec<[OrderingValue; 1]>;

/// The version of a record that wins among the logs read so far.
pub(super) struct Version {
    /// Its ordering values. A deletion without any holds whatever it meets, and yields to whatever
    /// follows it.
    pub ordering: Option<OrderingValues>,
    /// Its block among the blocks of records and its row in that, unless it is a deletion.
    pub place: Option<(u32, u32)>,
}

/// Says whether a later version of a record replaces an earlier one.
pub(super) fn replaces(
    later: Option<&[OrderingValue]>,
    earlier: Option<&[OrderingValue]>,
) -> Result<bool> {
    let Some((later, earlier)) = later.zip(earlier) else {
        return Ok(true);
    };
    let mismatch =
        || Error::data("a Hudi delete has an ordering value of another type than its table");
    if later.len() != earlier.len() {
        return Err(mismatch());
    }
    for (later, earlier) in later.iter().zip(earlier) {
        let order = later.compare(earlier).ok_or_else(mismatch)?;
        if order.is_ne() {
            return Ok(order.is_gt());
        }
    }
    Ok(true)
}

/// The keys whose hashes leave one remainder.
#[derive(Clone, Copy)]
pub(super) struct Share {
    remainder: u64,
    divisor: u64,
}

impl Share {
    pub const ALL: Self = Self {
        remainder: 0,
        divisor: 1,
    };

    pub fn holds(self, key: &str) -> bool {
        self.divisor == 1
            || u64::from(crc32fast::hash(key.as_bytes())) % self.divisor == self.remainder
    }

    pub fn halves(self) -> [Self; 2] {
        [self.remainder, self.remainder + self.divisor].map(|remainder| Self {
            remainder,
            divisor: 2 * self.divisor,
        })
    }
}

/// The winning versions of one share of the keys.
///
/// Every row of the base file is looked up here, and most are not found. So the hash table holds
/// only hashes and positions, which keeps it within the processor's cache.
pub(super) struct Round {
    pub share: Share,
    hasher: DefaultHashBuilder,
    index: HashTable<Slot>,
    /// The bytes of all keys, one after the other.
    keys: Vec<u8>,
    versions: Vec<(Range<usize>, Version)>,
    /// The bytes that more keys may take, or `None` once they have run out.
    room: Option<usize>,
}

#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    position: u32,
}

/// The table takes both the highest and the lowest bits of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Round {
    pub fn new(share: Share, memory: u64) -> Self {
        let is_divisible = share.divisor <= u32::MAX.into();
        Self {
            share,
            hasher: DefaultHashBuilder::default(),
            index: HashTable::new(),
            keys: Vec::new(),
            versions: Vec::new(),
            room: Some(if is_divisible {
                memory as usize
            } else {
                usize::MAX
            }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// Says whether the round has had to leave keys out.
    pub fn has_overflowed(&self) -> bool {
        self.room.is_none()
    }

    /// Returns the places of the records that win.
    pub fn places(&self) -> impl Iterator<Item = (u32, u32)> {
        self.versions.iter().filter_map(|(_, own)| own.place)
    }

    #[inline]
    pub fn version_of(&mut self, key: &str) -> Option<&mut Version> {
        let hash = self.hasher.hash_one(key) as u32;
        let is_same = |slot: &Slot| {
            let place = || self.versions[slot.position as usize].0.clone();
            slot.hash == hash && self.keys[place()] == *key.as_bytes()
        };
        let slot = self.index.find(spread(hash), is_same)?;
        Some(&mut self.versions[slot.position as usize].1)
    }

    pub fn add(&mut self, key: &str, version: Version) -> Result<()> {
        if let Some(known) = self.version_of(key) {
            // A deletion without a value is not weakened by a later one that has one.
            let is_weaker =
                version.place.is_none() && known.ordering.is_none() && known.place.is_none();
            if replaces(version.ordering.as_deref(), known.ordering.as_deref())? && !is_weaker {
                *known = version;
            }
        } else if let Some(room) = self.room {
            let values = version.ordering.iter().flatten().map(OrderingValue::size);
            let bytes = BYTES_PER_KEY + 2 * key.len() + values.sum::<usize>();
            // One key always fits, so that dividing a share ends.
            self.room = room.checked_sub(bytes).or(self.is_empty().then_some(0));
            let slot = Slot {
                hash: self.hasher.hash_one(key) as u32,
                position: u32::try_from(self.versions.len()).map_err(Error::data)?,
            };
            let hash_of = |slot: &Slot| spread(slot.hash);
            self.index.insert_unique(hash_of(&slot), slot, hash_of);
            let start = self.keys.len();
            self.keys.extend_from_slice(key.as_bytes());
            self.versions.push((start..self.keys.len(), version));
        }
        Ok(())
    }
}
