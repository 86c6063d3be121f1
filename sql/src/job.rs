//! What the planner gives the coordinator.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use redeal_common::{Digest, StageId};
use redeal_proto::{ReadSet, Split, sink};
use redeal_table::{Partition, Target};
use serde::{Deserialize, Serialize};

pub enum Plan {
    /// The statement was answered without running anything.
    Answer(Option<RecordBatch>),
    /// A job with this one's key has committed to the table already.
    Skipped {
        table: String,
        version: u64,
    },
    Job(Box<JobPlan>),
}

pub struct JobPlan {
    /// Each after the stages that it reads. A plain `CREATE TABLE` has none.
    pub stages: Vec<Stage>,
    /// Mixes the user's seed, the statement's ordinal and the target's version. Task seeds derive from it.
    pub key: Digest,
    pub inputs: Vec<InputSnapshot>,
    pub action: Action,
}

pub enum Action {
    /// The last stage's blocks are the result, with these column names.
    Query(SchemaRef),
    /// The last stage writes files.
    Write(Box<WritePlan>),
}

pub struct WritePlan {
    /// The table as the statement names it.
    pub table: String,
    pub target: Target,
    pub overwrite: Option<Overwrite>,
    /// The partitions of the target that the query reads.
    pub read: Vec<ReadSet>,
    pub row_count_guard: bool,
    /// See [`Request::transaction`](crate::Request::transaction).
    pub transaction: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// This partition, or the whole of an unpartitioned table, is replaced even by no rows.
    Static(Partition),
    /// The partitions that receive rows are replaced.
    Dynamic,
}

pub struct Stage {
    /// A stage has several where it runs the arms of a union. Its tasks are those of each branch in turn.
    pub branches: Vec<Branch>,
    pub sink: sink::Kind,
}

pub struct Branch {
    /// For [`decode_plan`](crate::decode_plan).
    pub plan: Bytes,
    /// The plan as `EXPLAIN` shows it.
    pub text: String,
    pub tasks: Tasks,
    /// Stages whose whole output every task reads.
    pub broadcasts: Vec<StageId>,
}

#[derive(Clone, Debug)]
pub enum Tasks {
    /// One task for each list of splits. A plan without a scan has one empty list.
    Splits(Vec<Vec<Split>>),
    /// One task for each range of these stages' buckets, chosen once their sizes are known.
    Buckets(Vec<StageId>),
}

impl Stage {
    pub fn inputs(&self) -> Vec<StageId> {
        let mut inputs = Vec::new();
        for branch in &self.branches {
            inputs.extend(&branch.broadcasts);
            if let Tasks::Buckets(stages) = &branch.tasks {
                inputs.extend(stages);
            }
        }
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}

/// What one scan reads, as the receipt records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputSnapshot {
    pub location: String,
    /// The version, for a Delta table.
    pub version: Option<u64>,
    pub files_read: usize,
    pub files_pruned: usize,
    pub bytes: u64,
    /// Of the paths, sizes and versions of the files read.
    pub listing_digest: String,
}
