//! Faults and gates that tests plant through the environment.

use std::path::Path;

/// A fault that a test can plant, to steer a job or to show that a check is what stops a wrong
/// result.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every attempt's `rand()` draws other values.
    UnseededRand,
    /// A repeated task's digest is not compared with that of the accepted attempt.
    NoDigestCheck,
    /// A job commits even if its row ledger does not balance.
    NoLedgerCheck,
    /// The planner leaves the last split of each scan out of its tasks.
    SplitLost,
    /// A task reads its part of a file without the last row group.
    RowGroupLost,
    /// No task gets the first buckets of a shuffle that does not lead to the writers.
    BucketsLost,
    /// No task reads the other rows of the files from which a job removes some.
    SurvivorsLost,
    /// A task reads the rows that a deletion vector has removed.
    DeletesIgnored,
    /// The value is a folder of gates. See [`Phase::is_held`].
    Gates,
    /// No shuffle block stays in memory.
    BlocksOnDisk,
    /// The process takes the value for its build's id.
    OtherBuild,
    /// The value is the most bytes that a value in etcd may have.
    SmallValues,
    /// A leader keeps its lease through any stall of etcd or of the machine.
    LongLease,
    /// A leader panics under the scheduler's lock when a task is reported.
    SchedulerPanic,
    /// The driver of a job whose statement contains the value panics once the job's tasks are done.
    DriverPanic,
}

impl Fault {
    /// Returns the value of the variable `REDEAL_FAULT_<name>`.
    #[cfg(feature = "faults")]
    pub fn planted(self) -> Option<String> {
        std::env::var(format!("REDEAL_FAULT_{self:?}")).ok()
    }

    /// Returns `None`, so that without the `faults` feature the compiler drops each fault's code.
    #[cfg(not(feature = "faults"))]
    #[inline(always)]
    pub fn planted(self) -> Option<String> {
        None
    }
}

/// A point at which a test can hold a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A task is about to read its splits.
    Map,
    /// A task is about to fetch shuffle blocks.
    Fetch,
    /// A task that has spilled to scratch passes on its first rows.
    Spill,
    /// A writer has staged a file.
    Write,
    /// A commit has listed the log, and has yet to check that its listing is still fresh.
    Listed,
    /// The log entry is about to be put.
    Commit,
    /// A commit to a metastore has made so many changes there.
    Swap,
    /// A table has been dropped, and its data files are about to be deleted.
    Drop,
    /// The keyed statement with this ordinal has done its work, and is about to be recorded.
    Record,
    /// A task's output is about to be uploaded to the shuffle store.
    Upload,
    /// A worker is about to copy a task's output from one that is draining.
    HandOver,
    /// A task is about to deal the rows of a write for a second time.
    Refine,
}

impl Phase {
    /// Returns whether a test holds this task here. A gate is a file with the phase's name, which
    /// contains the index of the first task to stop. A process that waits at a gate says so with a
    /// file `<phase>.<pid>`.
    #[inline]
    pub fn is_held(self, task: u32) -> bool {
        let Some(gate) = Fault::Gates
            .planted()
            .map(|gates| Path::new(&gates).join(format!("{self:?}")))
        else {
            return false;
        };
        std::fs::read_to_string(&gate)
            .is_ok_and(|first| first.parse().is_ok_and(|first: u32| task >= first))
            && std::fs::write(gate.with_extension(std::process::id().to_string()), "").is_ok()
    }
}
