//! Chooses the waiting readers that give up their slots, so that their lost inputs can be made.
//!
//! A reader that waits keeps all that it has done, but its slot is idle. Stopping it loses as much
//! time as it has run, and gains the time for which it would still have waited.

use crate::Millis;

/// The tasks that a job must run before its waiting readers can go on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    /// The tasks that have no slot.
    pub idle: u32,
    /// The tasks that have one.
    pub running: u32,
    /// How long the idle tasks should take on one slot, as far as that is known.
    pub time: Millis,
}

impl Backlog {
    /// Returns how many readers to stop. `ages` says how long each has run, the shortest first.
    /// `freed` counts the slots of those that were stopped before, and have yet to end.
    pub fn readers_to_stop(&self, ages: impl Iterator<Item = Millis>, freed: u32) -> usize {
        let is_worth_it = |(freed, age): &(u32, Millis)| {
            let slots = Millis::from(self.running + freed);
            *freed < self.idle && (slots == 0 || *age < self.time / slots)
        };
        (freed..).zip(ages).take_while(is_worth_it).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_stopped_if_it_would_wait_for_longer_than_it_has_run() {
        let ages = [100, 2000, 4000, 60_000];
        // The idle tasks, the running ones, their time, the slots being freed, and those to stop.
        let cases = [
            (0, 0, 0, 0, 0),
            (10, 0, 0, 0, 1),
            (10, 0, 0, 1, 0),
            (10, 0, 5000, 0, 2),
            (10, 0, 9000, 0, 3),
            (10, 90, 9000, 0, 0),
            (2, 0, 900_000, 0, 2),
            (10, 0, 900_000, 0, 4),
        ];
        for (idle, running, time, freed, expected) in cases {
            let backlog = Backlog {
                idle,
                running,
                time,
            };
            let stopped = backlog.readers_to_stop(ages.into_iter(), freed);
            assert_eq!(stopped, expected, "{backlog:?}, {freed} freed");
        }
    }
}
