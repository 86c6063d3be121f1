//! What a job's page shows beyond its report.

use redeal_common::StageId;
use redeal_storage::redact;
use redeal_table::Receipt;
use serde::Serialize;

use super::{HotValue, OperatorLine, Timeline};

/// This much is kept of an ended job's statement. A commit's receipt has all of it.
pub(crate) const MAX_ENDED_SQL_BYTES: usize = 4096;

/// The graph, the timeline and the receipt of a job. They are in the leader's memory alone.
#[derive(Clone, Default, Serialize)]
pub(crate) struct JobDetail {
    pub graph: Vec<StageNode>,
    #[serde(flatten)]
    pub timeline: Timeline,
    pub receipt: Option<Receipt>,
}

#[derive(Clone, Serialize)]
pub(crate) struct StageNode {
    pub purpose: String,
    pub inputs: Vec<StageId>,
    pub scans: Vec<String>,
    pub tasks: usize,
    pub done: usize,
    pub median_task_rows: u64,
    pub largest_task_rows: u64,
    pub operators: Vec<OperatorLine>,
    /// The hot values among the stage's input.
    pub hot_values: Vec<HotValue>,
}

/// Cuts a text after `bytes`, and marks the cut.
pub(crate) fn shortened(text: &str, bytes: usize) -> String {
    if text.len() > bytes {
        format!("{}…", &text[..text.floor_char_boundary(bytes)])
    } else {
        text.to_owned()
    }
}

impl JobDetail {
    pub fn is_empty(&self) -> bool {
        self.graph.is_empty() && self.receipt.is_none()
    }

    pub fn keep_receipt(&mut self, mut receipt: Receipt) {
        let statement = redact(&receipt.statement);
        receipt.statement = shortened(&statement, MAX_ENDED_SQL_BYTES);
        self.receipt = Some(receipt);
    }
}
