//! The row ledger, which proves before a commit that no row was lost or doubled.

use std::ops::{AddAssign, Range};

use serde::Serialize;

use crate::{Error, Result, StageId};

/// Where the rows of one task, or the sum of several, came from and went.
///
/// The first four counts cover only inputs that were read to their end: a `LIMIT` may stop early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(default)]
pub struct TaskCounts {
    /// Rows that the row groups' metadata promise, less deleted ones, or the records of text.
    pub rows_in_splits: u64,
    /// Rows read from splits.
    pub rows_read: u64,
    /// Rows that the accepted map attempts reported for the buckets that were fetched.
    pub rows_addressed: u64,
    /// Rows fetched from the shuffle.
    pub rows_received: u64,
    /// Rows taken from inputs that were left before their end.
    pub rows_read_in_part: u64,
    /// Rows given to the shuffle for the next stage.
    pub rows_sent: u64,
    /// Rows that a writer fetched and left to another. Only the receipts of the first release have
    /// any.
    pub rows_left_to_others: u64,
    /// Rows that a writer dropped because they equal an earlier row.
    pub rows_dropped_as_duplicates: u64,
    /// Rows given to the Parquet encoder, or copied with their row groups.
    pub rows_written: u64,
    /// Rows that the written files' footers state when they are read back.
    pub rows_in_footers: u64,
    /// Records of text files that were set aside, and gave no row.
    pub bad_records: u64,
}

impl TaskCounts {
    /// Returns the rows that the task took in, less those that it left to other writers.
    pub fn rows_in(&self) -> u64 {
        self.rows_read + self.rows_received + self.rows_read_in_part - self.rows_left_to_others
    }

    /// Returns the rows that the task sent to the next stage or wrote to files.
    pub fn rows_out(&self) -> u64 {
        self.rows_sent + self.rows_written
    }
}

impl AddAssign for TaskCounts {
    fn add_assign(&mut self, other: Self) {
        self.rows_in_splits += other.rows_in_splits;
        self.rows_read += other.rows_read;
        self.rows_addressed += other.rows_addressed;
        self.rows_received += other.rows_received;
        self.rows_read_in_part += other.rows_read_in_part;
        self.rows_sent += other.rows_sent;
        self.rows_left_to_others += other.rows_left_to_others;
        self.rows_dropped_as_duplicates += other.rows_dropped_as_duplicates;
        self.rows_written += other.rows_written;
        self.rows_in_footers += other.rows_in_footers;
        self.bad_records += other.bad_records;
    }
}

/// One reading of all of a stage's output: by the tasks of one branch together, or by one task to
/// which it is broadcast.
#[derive(Clone, Copy, Debug)]
pub struct Shuffle {
    /// The stage that sent the rows.
    pub feeder: StageId,
    /// The stage that read them.
    pub reader: StageId,
    /// The rows that the reading tasks received. A task that stopped early counts with all the rows
    /// of its buckets.
    pub rows_received: u64,
}

/// What a table's own records say of the files that a job removes rows from, or compacts.
#[derive(Clone, Copy, Debug, Default)]
pub struct RemovedFiles {
    /// The rows that the table has in those files before the commit.
    pub rows: u64,
    /// The rows that it still has in them afterwards, where it marks the others as deleted.
    pub rows_kept_in_place: u64,
}

/// The pieces of one file that a scan has accounted for, by reading them or by ruling them out.
#[derive(Debug)]
pub struct FileCover<'a> {
    /// The file's path.
    pub path: &'a str,
    /// What `length` and `pieces` count, in the plural.
    pub unit: &'static str,
    /// The size of the whole file.
    pub length: u64,
    /// The pieces, in any order.
    pub pieces: Vec<Range<u64>>,
}

impl FileCover<'_> {
    /// Checks that the pieces hold all of the file, and none of it twice.
    pub fn check(mut self) -> Result<()> {
        self.pieces.retain(|piece| !piece.is_empty());
        self.pieces.sort_unstable_by_key(|piece| piece.start);
        self.pieces.push(self.length..self.length);
        let mut covered = 0;
        for piece in &self.pieces {
            if piece.start != covered {
                let (from, to, fault) = if piece.start > covered {
                    (covered, piece.start, "are in no split")
                } else {
                    (piece.start, covered, "are in a split too many")
                };
                let unit = self.unit;
                return Err(unbalanced(
                    self.path,
                    &format!("the {unit} from {from} to {to} {fault}"),
                ));
            }
            covered = piece.end;
        }
        Ok(())
    }
}

/// The row counts of a job's accepted attempts. No job commits unless they balance.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    stages: Vec<Vec<TaskCounts>>,
}

impl Ledger {
    /// Takes the counts of each task of each stage.
    pub fn new(stages: Vec<Vec<TaskCounts>>) -> Self {
        Self { stages }
    }

    /// Returns the sum over the tasks of each stage.
    pub fn totals(&self) -> Vec<TaskCounts> {
        self.stages.iter().map(|tasks| total(tasks)).collect()
    }

    /// Checks that every task got exactly the rows of each input that it read to the end.
    pub fn check_inputs(&self) -> Result<()> {
        for (stage, tasks) in self.stages.iter().enumerate() {
            for (index, task) in tasks.iter().enumerate() {
                let place = || format!("task {index} of stage {stage}");
                balance(
                    place,
                    Side {
                        label: "read",
                        rows: task.rows_read + task.bad_records,
                    },
                    Side {
                        label: "in its splits",
                        rows: task.rows_in_splits,
                    },
                )?;
                balance(
                    place,
                    Side {
                        label: "received",
                        rows: task.rows_received,
                    },
                    Side {
                        label: "sent to it",
                        rows: task.rows_addressed,
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Checks that a shuffle's readers got as many rows as were sent into it.
    pub fn check_shuffle(&self, shuffle: Shuffle) -> Result<()> {
        let Shuffle { feeder, reader, .. } = shuffle;
        balance(
            || format!("the shuffle from stage {feeder} to stage {reader}"),
            Side {
                label: "received",
                rows: shuffle.rows_received,
            },
            Side {
                label: "sent",
                rows: total(self.tasks_of(feeder)).rows_sent,
            },
        )
    }

    /// Checks that every row of the files that a job removes was either removed itself or survives.
    ///
    /// `finder` is the stage that found the changes, which a compaction lacks. The rows that it sent
    /// are new, and all other rows that the job wrote are survivors.
    pub fn check_removal(
        &self,
        files: RemovedFiles,
        rows_removed: u64,
        finder: Option<StageId>,
    ) -> Result<()> {
        let new = finder.map_or(0, |finder| total(self.tasks_of(finder)).rows_sent);
        let written = total(&self.totals()).rows_written;
        balance(
            || "the files that the job removes".into(),
            Side {
                label: "in them or new",
                rows: files.rows + new,
            },
            Side {
                label: "removed, kept in place or written",
                rows: rows_removed + files.rows_kept_in_place + written,
            },
        )
    }

    /// Does the same for a job that has written `rows_in_feed` of its rows as change data. The feed
    /// has each new row and each removed row once, so it says how many rows are new.
    pub fn check_removal_with_feed(
        &self,
        files: RemovedFiles,
        rows_removed: u64,
        rows_in_feed: u64,
    ) -> Result<()> {
        // The feed's rows and the removed ones stand on both sides, so that nothing is subtracted.
        let written = total(&self.totals()).rows_written;
        balance(
            || "the files that the job removes, and its change data".into(),
            Side {
                label: "in them, and twice in the feed",
                rows: files.rows + 2 * rows_in_feed,
            },
            Side {
                label: "twice removed, kept in place or written",
                rows: 2 * rows_removed + files.rows_kept_in_place + written,
            },
        )
    }

    /// Checks that the files of a stage hold the rows that its tasks wrote.
    pub fn check_footers(&self, writer: StageId) -> Result<()> {
        for (index, task) in self.tasks_of(writer).iter().enumerate() {
            balance(
                || format!("task {index} of stage {writer}"),
                Side {
                    label: "written",
                    rows: task.rows_written,
                },
                Side {
                    label: "in the files' footers",
                    rows: task.rows_in_footers,
                },
            )?;
        }
        Ok(())
    }

    fn tasks_of(&self, stage: StageId) -> &[TaskCounts] {
        self.stages.get(stage as usize).map_or(&[], Vec::as_slice)
    }

    /// Checks that every row that `feeder` sent was written by `writer`, or dropped there as a
    /// duplicate. The stages between them each pass some of the rows on.
    pub fn check_write(&self, feeder: StageId, writer: StageId) -> Result<()> {
        for pass in feeder + 1..writer {
            for (index, task) in self.tasks_of(pass).iter().enumerate() {
                balance(
                    || format!("task {index} of stage {pass}"),
                    Side {
                        label: "received",
                        rows: task.rows_received,
                    },
                    Side {
                        label: "sent on",
                        rows: task.rows_sent,
                    },
                )?;
            }
        }
        for (index, task) in self.tasks_of(writer).iter().enumerate() {
            let settled =
                task.rows_written + task.rows_dropped_as_duplicates + task.rows_left_to_others;
            // A writer reads the files whose rows it keeps.
            balance(
                || format!("task {index} of stage {writer}"),
                Side {
                    label: "received",
                    rows: task.rows_received + task.rows_read,
                },
                Side {
                    label: "written or dropped as duplicates",
                    rows: settled,
                },
            )?;
        }
        self.check_footers(writer)?;
        let sent = total(self.tasks_of(feeder)).rows_sent;
        let writers = total(self.tasks_of(writer));
        let received = writers.rows_received - writers.rows_left_to_others;
        balance(
            || format!("stage {writer}"),
            Side {
                label: "received",
                rows: received,
            },
            Side {
                label: "sent to it",
                rows: sent,
            },
        )
    }
}

fn total(tasks: &[TaskCounts]) -> TaskCounts {
    let mut sum = TaskCounts::default();
    for task in tasks {
        sum += *task;
    }
    sum
}

/// One side of an equation of the ledger.
struct Side {
    /// The words that follow the number in an error.
    label: &'static str,
    rows: u64,
}

fn balance(place: impl Fn() -> String, left: Side, right: Side) -> Result<()> {
    if left.rows == right.rows {
        return Ok(());
    }
    let difference = format!(
        "{} rows {}, but {} {}",
        left.rows, left.label, right.rows, right.label
    );
    Err(unbalanced(&place(), &difference))
}

fn unbalanced(place: &str, difference: &str) -> Error {
    Error::internal(format!(
        "the row ledger does not balance in {place}: {difference}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(spoil: impl Fn(&mut TaskCounts, &mut TaskCounts)) -> Result<()> {
        let mut map = TaskCounts {
            rows_in_splits: 10,
            rows_read: 10,
            rows_sent: 10,
            ..Default::default()
        };
        let mut write = TaskCounts {
            rows_addressed: 10,
            rows_received: 10,
            rows_dropped_as_duplicates: 3,
            rows_written: 7,
            rows_in_footers: 7,
            ..Default::default()
        };
        spoil(&mut map, &mut write);
        let ledger = Ledger::new(vec![vec![map], vec![write]]);
        ledger.check_inputs().and(ledger.check_write(0, 1))
    }

    #[test]
    fn the_pieces_of_a_file_must_cover_it_exactly_once() {
        let cases = [
            (vec![4..10, 4..4, 0..4], None),
            (vec![], Some("from 0 to 10 are in no split")),
            (vec![1..4, 4..10], Some("from 0 to 1 are in no split")),
            (vec![0..4, 5..10], Some("from 4 to 5 are in no split")),
            (vec![0..4, 4..9], Some("from 9 to 10 are in no split")),
            (
                vec![0..5, 4..10],
                Some("from 4 to 5 are in a split too many"),
            ),
            (
                vec![0..4, 4..11],
                Some("from 10 to 11 are in a split too many"),
            ),
            // The lengths add up, but the pieces are not the file's.
            (
                vec![0..5, 0..5],
                Some("from 0 to 5 are in a split too many"),
            ),
        ];
        for (pieces, fault) in cases {
            let cover = FileCover {
                path: "f",
                unit: "rows",
                length: 10,
                pieces: pieces.clone(),
            };
            let expected = fault.map(|fault| unbalanced("f", &format!("the rows {fault}")));
            assert_eq!(cover.check().err(), expected, "{pieces:?}");
        }
    }

    #[test]
    fn one_row_astray_anywhere_is_found() {
        assert_eq!(check(|_, _| ()), Ok(()));
        let message = |result: Result<()>| result.unwrap_err().message;
        assert!(
            message(check(|map, _| map.rows_read -= 1))
                .contains("9 rows read, but 10 in its splits")
        );
        assert!(
            message(check(|map, _| map.rows_sent += 1)).contains("10 rows received, but 11 sent")
        );
        assert!(message(check(|_, write| write.rows_addressed += 1)).contains("task 0 of stage 1"));
        assert!(
            message(check(|_, write| write.rows_dropped_as_duplicates += 1))
                .contains("11 written or dropped")
        );
        let disowned = |_: &mut _, write: &mut TaskCounts| {
            write.rows_left_to_others = 1;
            write.rows_dropped_as_duplicates = 2;
        };
        assert!(message(check(disowned)).contains("9 rows received, but 10 sent"));
        assert!(
            message(check(|_, write| write.rows_in_footers -= 1))
                .contains("6 in the files' footers")
        );
    }
}
