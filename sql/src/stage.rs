//! The stages of a job, as the coordinator runs them.

use bytes::Bytes;
use redeal_common::StageId;
use redeal_proto::{Split, sink};

/// A part of a job's plan whose tasks run side by side.
pub struct Stage {
    /// The stage's plans. It has several where it runs the arms of a union, and its tasks are those
    /// of each branch in turn.
    pub branches: Vec<Branch>,
    /// What each task does with the rows of its plan.
    pub sink: sink::Kind,
}

/// One plan of a stage, with the tasks that run it.
pub struct Branch {
    /// The plan, for [`decode_plan`](crate::decode_plan).
    pub plan: Bytes,
    /// The plan as `EXPLAIN` shows it.
    pub text: String,
    /// How the branch's input is divided among its tasks.
    pub tasks: Tasks,
    /// The stages whose whole output every task reads.
    pub broadcasts: Vec<StageId>,
    /// Of the stages in [`Tasks::Buckets`], those of which a bucket may be divided among several
    /// tasks, if each of them reads that bucket of all others whole.
    pub divisible: Vec<StageId>,
}

/// How the input of a branch is divided among its tasks.
#[derive(Clone, Debug)]
pub enum Tasks {
    /// One task for each list of splits. A plan without a scan has one empty list.
    Splits(Vec<Vec<Split>>),
    /// One task for each range of these stages' buckets, chosen once their sizes are known.
    Buckets(Vec<StageId>),
    /// Tasks for those of the files from which this stage removes rows. They read the other rows.
    Survivors(StageId, Vec<Split>),
}

impl Stage {
    /// Makes a stage that has no plan, and gives the rows of these stages straight to its sink.
    pub fn without_plan(inputs: Vec<StageId>, sink: sink::Kind) -> Self {
        let branch = Branch {
            plan: Bytes::new(),
            text: String::new(),
            tasks: Tasks::Buckets(inputs),
            broadcasts: Vec::new(),
            divisible: Vec::new(),
        };
        Self {
            branches: vec![branch],
            sink,
        }
    }

    /// Returns the stages whose output this one reads, ascending.
    pub fn inputs(&self) -> Vec<StageId> {
        let mut inputs = Vec::new();
        for branch in &self.branches {
            inputs.extend(&branch.broadcasts);
            match &branch.tasks {
                Tasks::Buckets(stages) => inputs.extend(stages),
                Tasks::Survivors(stage, _) => inputs.push(*stage),
                Tasks::Splits(_) => {}
            }
        }
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}
