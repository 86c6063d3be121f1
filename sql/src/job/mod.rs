//! What the planner gives the coordinator.

mod answers;
mod explain;
mod replay;
mod stored;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use redeal_common::{Digest, Error, Result};
use redeal_proto::{ReadSet, sink};
use redeal_table::{CatalogChange, CommitHandle, InputSnapshot, Partition, Repair};
use serde::{Deserialize, Serialize};

use crate::input::ScanRecord;
use crate::scan::meets;
use crate::stage::Stage;
pub use answers::vacuumed_files;
pub(crate) use answers::{CheckResult, check_results};
pub use explain::{Explanation, operator_text};
pub(crate) use explain::{explain, random_functions_in};
pub use replay::Replay;

/// What a statement comes to.
pub enum Plan {
    /// The statement is answered, with these rows or with none, and nothing needs to run.
    Answer(Option<RecordBatch>),
    /// A job with this one's key has done the statement's work already.
    Skipped {
        /// The table that the job changed, as the statement names it.
        table: Option<String>,
        /// The version that the job committed.
        version: Option<u64>,
    },
    /// The statement is this work on a table, and needs neither tasks nor a commit.
    Repair(Repair),
    /// This work on a table must be done first, and then the statement must be planned again.
    RepairFirst(Repair),
    /// The statement is a job with stages, a commit, or both.
    Job(Box<JobPlan>),
}

/// A job's stages, and what is done when they are complete.
pub struct JobPlan {
    /// The stages, each after those that it reads. A plain `CREATE TABLE` has none.
    pub stages: Vec<Stage>,
    /// The key from which the tasks' seeds derive. It mixes the user's seed, the statement's
    /// ordinal and the target's version.
    pub key: Digest,
    /// What each scan of a table reads.
    pub inputs: Vec<InputSnapshot>,
    /// The views, functions and variables that a replay needs, as JSON.
    pub definitions: Option<String>,
    /// The scans themselves, which only the planner needs.
    pub(crate) scans: Vec<Arc<ScanRecord>>,
    /// What `EXPLAIN` says of the key queries that come before the stages.
    pub(crate) key_queries: Vec<String>,
    /// What is done when the stages are complete.
    pub action: Action,
}

/// What a job does when its stages are complete.
pub enum Action {
    /// The last stage's blocks are the result, with these column names.
    Query(SchemaRef),
    /// The files that the last stage has written, if any, are committed.
    Write(Box<WritePlan>),
    /// The catalog is changed. The job has no stages.
    Change(CatalogChange),
    /// What the stages have written is thrown away.
    DryRun(DryRun),
}

/// The purpose of a job that commits nothing.
#[derive(Serialize, Deserialize)]
pub enum DryRun {
    /// `EXPLAIN ANALYZE` shows the plan with the figures of its run.
    Analysis(Explanation),
    /// `VERIFY` compares the job's output with an earlier job's receipt.
    Replay(Replay),
}

impl JobPlan {
    pub(crate) fn into_dry_run(mut self: Box<Self>, purpose: DryRun) -> Plan {
        for stage in &mut self.stages {
            if let sink::Kind::Write(write) = &mut stage.sink {
                write.is_dry_run = true;
            }
        }
        self.action = Action::DryRun(purpose);
        Plan::Job(self)
    }
}

/// The commit of a job, as far as it is known before the tasks run.
pub struct WritePlan {
    /// The table as the statement names it.
    pub table: String,
    /// The part of the commit that belongs to the table's format.
    pub commit: Arc<dyn CommitHandle>,
    /// The partitions that are replaced, unless the job only adds and removes rows.
    pub overwrite: Option<Overwrite>,
    /// The partitions of the table that the job's scans read.
    pub read: Vec<ReadSet>,
    /// Whether an overwrite is refused if it leaves a partition with fewer rows.
    pub row_count_guard: bool,
    /// See [`Request::transaction`](crate::Request::transaction).
    pub transaction: Option<String>,
    /// The change that gives a new table its name, once the table exists.
    pub naming: Option<CatalogChange>,
}

impl WritePlan {
    /// Refuses rows outside the partitions that `REPLACE WHERE` has chosen.
    pub fn check_written(&self, partitions: &[Partition], timezone: &str) -> Result<()> {
        let Some(Overwrite::Where(condition, _)) = &self.overwrite else {
            return Ok(());
        };
        let verdicts = meets(condition, timezone, partitions)?;
        match verdicts.iter().position(|meets| !meets) {
            Some(at) => Err(Error::data(format!(
                "the query gives rows for {}, which does not meet the condition of REPLACE WHERE",
                self.commit.partitioning().describe(&partitions[at])
            ))),
            None => Ok(()),
        }
    }
}

/// The partitions that an overwrite replaces.
#[derive(Clone, Debug)]
pub enum Overwrite {
    /// This partition, or the whole of an unpartitioned table, is replaced even by no rows.
    Static(Partition),
    /// The partitions that receive rows are replaced.
    Dynamic,
    /// The partitions that meet a condition are replaced, even by no rows. The list has those that
    /// had files when the job was planned.
    Where(ReadSet, Vec<Partition>),
}
