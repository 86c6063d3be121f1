//! Places in a bucket, by which a task names a part of it without knowing any block.

use std::ops::Range;

use crate::{BlockRequest, Piece};

/// The number of places that each task's blocks have.
pub const PLACES_PER_TASK: u64 = 1 << 16;

/// A run of a bucket's blocks, in the order of the tasks that sent them.
///
/// Each task has [`PLACES_PER_TASK`] places, over which its blocks are spread evenly. Two runs that
/// meet at a place therefore share no block, and leave none out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Places {
    /// The first place of the run.
    pub from: u64,
    /// The place after the last.
    pub to: u64,
}

impl Places {
    /// Returns all places of the tasks from `first` to `last`.
    pub fn of_tasks(first: u32, last: u32) -> Self {
        Self {
            from: u64::from(first) * PLACES_PER_TASK,
            to: (u64::from(last) + 1) * PLACES_PER_TASK,
        }
    }

    /// Returns the tasks that have some of these places.
    pub fn tasks(self) -> Range<u32> {
        (self.from / PLACES_PER_TASK) as u32..self.to.div_ceil(PLACES_PER_TASK) as u32
    }

    /// Returns the positions of the run's blocks among the `count` that a task has sent.
    pub fn among(self, task: u32, count: usize) -> Range<usize> {
        let position = |place: u64| {
            let own = place.saturating_sub(u64::from(task) * PLACES_PER_TASK);
            (count as u64 * own.min(PLACES_PER_TASK) / PLACES_PER_TASK) as usize
        };
        position(self.from.min(self.to))..position(self.to)
    }
}

impl Piece {
    /// Returns the places that the piece covers.
    pub fn places(&self) -> Places {
        Places {
            from: self.from,
            to: self.to,
        }
    }
}

impl BlockRequest {
    /// Returns the places that the request asks for.
    pub fn places(&self) -> Places {
        Places {
            from: self.from,
            to: if self.to == 0 { u64::MAX } else { self.to },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_meet_hold_each_block_once() {
        let end = 3 * PLACES_PER_TASK;
        let cuts = [0, 1, 40_000, PLACES_PER_TASK, 70_000, 190_000, end];
        for count in [0, 1, 2, 7, 100_000] {
            let mut blocks = Vec::new();
            for pair in cuts.windows(2) {
                let run = Places {
                    from: pair[0],
                    to: pair[1],
                };
                for task in run.tasks() {
                    blocks.extend(run.among(task, count).map(|at| task as usize * count + at));
                }
            }
            assert!(blocks.into_iter().eq(0..3 * count), "{count} blocks");
        }
    }
}
