//! A job's stages as text, one line a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use redeal_common::{Error, Result};
use redeal_proto::{RowLayout, sink};
use serde::{Deserialize, Serialize};

use super::{Action, JobPlan, Overwrite, WritePlan};
use crate::stage::{Stage, Tasks};

const REFINE: &str = "shuffle the buckets that are too large for a writer into finer ones";

pub(crate) fn explain(job: &JobPlan) -> Result<RecordBatch> {
    let Explanation { stages, commit } = Explanation::of(job);
    let mut lines: Vec<_> = stages.into_iter().flatten().collect();
    if let Some(commit) = commit {
        lines.push(format!("Commit: {commit}"));
    }
    as_rows(lines)
}

fn as_rows(lines: Vec<String>) -> Result<RecordBatch> {
    let column: ArrayRef = Arc::new(StringArray::from(lines));
    RecordBatch::try_from_iter([("plan", column)]).map_err(Error::internal)
}

/// The lines of `EXPLAIN` for each stage of a job, and for its commit.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    stages: Vec<Vec<String>>,
    commit: Option<String>,
}

impl Explanation {
    pub(crate) fn of(job: &JobPlan) -> Self {
        let commit = match &job.action {
            Action::Write(write) => Some(describe_commit(write)),
            Action::Change(change) => Some(change.to_string()),
            Action::Query(_) | Action::DryRun(_) => None,
        };
        Self {
            stages: job
                .stages
                .iter()
                .enumerate()
                .map(|(id, stage)| describe_stage(id, stage))
                .collect(),
            commit,
        }
    }

    /// Returns the rows of `EXPLAIN ANALYZE`, which has a line of figures under each stage's
    /// heading. Figures beyond the plan's stages are of the passes that came before its writers.
    pub fn with_figures(
        mut self,
        figures: impl ExactSizeIterator<Item = String>,
    ) -> Result<RecordBatch> {
        if figures.len() > self.stages.len()
            && let Some(mut writers) = self.stages.pop()
        {
            let planned = format!("Stage {}:", self.stages.len());
            let last = figures.len() - 1;
            let pass = |id| vec![format!("Stage {id}: {REFINE}")];
            self.stages.extend((self.stages.len()..last).map(pass));
            writers[0] = writers[0].replacen(&planned, &format!("Stage {last}:"), 1);
            self.stages.push(writers);
        }
        let mut lines = Vec::new();
        for (mut stage, figures) in self.stages.into_iter().zip(figures) {
            stage.insert(1, format!("  ran: {figures}"));
            lines.extend(stage);
        }
        if let Some(commit) = self.commit {
            lines.push(format!("Not committed: {commit}"));
        }
        as_rows(lines)
    }
}

impl Stage {
    /// Describes what the stage does with its rows.
    pub fn purpose(&self) -> String {
        describe_sink(&self.sink)
    }

    /// Returns the names of the tables that the stage reads. A stage that was stored no longer
    /// knows them.
    pub fn scans(&self) -> Vec<String> {
        let lines = self.branches.iter().flat_map(|branch| branch.text.lines());
        lines
            .filter_map(|line| line.trim_start().strip_prefix("Scan: ").map(str::to_owned))
            .collect()
    }
}

fn describe_stage(id: usize, stage: &Stage) -> Vec<String> {
    let mut lines = vec![format!("Stage {id}: {}", stage.purpose())];
    for branch in &stage.branches {
        lines.push(match &branch.tasks {
            Tasks::Splits(tasks) => format!("  tasks: {}", tasks.len()),
            Tasks::Survivors(stage, _) => {
                format!("  tasks: by the files from which stage {stage} removes rows")
            }
            Tasks::Buckets(inputs) => {
                let inputs: Vec<_> = inputs
                    .iter()
                    .map(|input| format!("stage {input}"))
                    .collect();
                format!(
                    "  tasks: by the size of the buckets of {}",
                    inputs.join(" and ")
                )
            }
        });
        lines.extend(branch.text.lines().map(|line| format!("    {line}")));
    }
    lines.extend(random_rules(stage));
    lines
}

fn describe_sink(sink: &sink::Kind) -> String {
    let layout = |layout: &Option<RowLayout>| layout.clone().unwrap_or_default();
    match sink {
        sink::Kind::Hash(hash) => format!("shuffle by #hash into {} buckets", hash.buckets),
        sink::Kind::Range(range) => {
            format!(
                "shuffle into {} ranges, cut by the sample of stage {}",
                range.buckets, range.sample
            )
        }
        sink::Kind::Change(_) => "keep the new rows, and note the rows that go".into(),
        sink::Kind::Gather(gather) if gather.plain => "return the rows".into(),
        sink::Kind::Gather(_) => "keep the rows together, in order".into(),
        sink::Kind::Route(route) => match layout(&route.layout) {
            RowLayout { keyed: true, .. } => "shuffle by table partition and #key_hash".into(),
            RowLayout { distinct: true, .. } => "shuffle by table partition and #row_hash".into(),
            _ => "shuffle by table partition".into(),
        },
        sink::Kind::Refine(_) => REFINE.into(),
        sink::Kind::Write(write) => {
            let layout = layout(&write.layout);
            let mut steps = Vec::new();
            if layout.distinct {
                steps.push("drop duplicate rows");
            }
            if !layout.order.is_empty() {
                steps.push("sort");
            }
            steps.push(match write.text {
                Some(_) => "write text files",
                None => "write Parquet files",
            });
            steps.join(", ")
        }
    }
}

fn random_rules(stage: &Stage) -> impl Iterator<Item = String> {
    let from_task = "drawn row by row from the task's seeded generator";
    let from_content = "rand() drawn from the seeded hash of the row's content, \
                        so that equal rows meet in one writer";
    let rules = [
        ("rand_from_content", from_content),
        ("rand", from_task),
        ("randn", from_task),
        ("uuid", from_task),
    ];
    let calls = |name: &str| {
        stage
            .branches
            .iter()
            .any(|branch| has_call(&branch.text, name))
    };
    rules
        .into_iter()
        .filter(move |(name, _)| calls(name))
        .map(|(name, rule)| format!("  {name}(): {rule}"))
}

/// Says whether a plan's text calls the function of this name.
fn has_call(text: &str, name: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(&format!("{name}("))
        .any(|(at, _)| !text[..at].ends_with(is_in_word))
}

fn describe_commit(write: &WritePlan) -> String {
    let table = &write.table;
    let replaced = write.overwrite.as_ref().map(|overwrite| match overwrite {
        Overwrite::Dynamic => format!("the partitions of {table} that receive rows"),
        Overwrite::Static(partition) => format!(
            "{} of {table}",
            write.commit.partitioning().describe(partition)
        ),
        Overwrite::Where(_, partitions) => format!(
            "the partitions of {table} that meet the condition, of which {} have files",
            partitions.len()
        ),
    });
    write.commit.describe(table, replaced.as_deref())
}
