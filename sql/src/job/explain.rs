//! A job's stages as text, one line a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_proto::{Operator, RouteSink, WriteSink, sink};
use serde::{Deserialize, Serialize};

use super::{Action, JobPlan, Overwrite, WritePlan};
use crate::stage::{SCAN, Stage, Tasks};

const FROM_TASK: &str = "drawn row by row from the task's seeded generator";
const FROM_CONTENT: &str =
    "rand() drawn from the seeded hash of the row's content, so that equal rows meet in one writer";
const RANDOM_RULES: [(&str, &str); 4] = [
    ("rand_from_content", FROM_CONTENT),
    ("rand", FROM_TASK),
    ("randn", FROM_TASK),
    ("uuid", FROM_TASK),
];

pub(crate) fn explain(job: &JobPlan) -> Result<RecordBatch> {
    let stages = job.stages.iter().enumerate();
    let stages = stages.map(|(id, stage)| describe_stage(id, stage));
    Explanation::of(job).into_rows(stages, "Commit")
}

/// What `EXPLAIN` says of a job beside its stages' operators.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    /// For each planned stage, how its random functions get their values.
    #[serde(default)]
    random_rules: Vec<Vec<String>>,
    #[serde(default)]
    key_queries: Vec<String>,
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
            random_rules: job.stages.iter().map(random_rules).collect(),
            key_queries: job.key_queries.clone(),
            commit,
        }
    }

    /// Returns the rows of `EXPLAIN ANALYZE`, given the lines of each stage that has run.
    pub fn with_figures(self, stages: impl Iterator<Item = Vec<String>>) -> Result<RecordBatch> {
        self.into_rows(stages, "Not committed")
    }

    fn into_rows(
        self,
        stages: impl Iterator<Item = Vec<String>>,
        commit_heading: &str,
    ) -> Result<RecordBatch> {
        let mut rules = self.random_rules.into_iter();
        let key_queries = self.key_queries.iter();
        let mut lines = Vec::from_iter(key_queries.map(|text| format!("Key query: {text}")));
        for stage in stages {
            lines.extend(stage);
            // A pass that was not planned moves only the writers, which have no rules.
            lines.extend(rules.next().unwrap_or_default());
        }
        lines.extend(self.commit.map(|text| format!("{commit_heading}: {text}")));
        let column: ArrayRef = Arc::new(StringArray::from(lines));
        RecordBatch::try_from_iter([("plan", column)]).map_err(Error::internal)
    }
}

/// Returns what an operator does, or `None` if it is not shown.
pub fn operator_text(operator: &Operator) -> Option<String> {
    let text = format!("{} {}", operator.action, operator.detail);
    Some(text.trim_end().to_owned()).filter(|text| !text.is_empty())
}

impl Stage {
    /// Describes what the stage does with its rows: its main operators in their order, and its sink.
    pub fn purpose(&self) -> String {
        const MAIN_ACTIONS: [&str; 5] = ["join", "aggregate", "distinct", "window", "sort"];
        let planned = self
            .branches
            .iter()
            .filter(|branch| !branch.plan.is_empty());
        let operators = planned.flat_map(|branch| branch.operators.iter().rev());
        let complete = operators.filter(|operator| !operator.action.starts_with("partial"));
        let main = complete.filter_map(|operator| {
            let mut actions = MAIN_ACTIONS.into_iter();
            actions.find(|action| operator.action.contains(action))
        });
        main.unique()
            .chain([self.sink_purpose().as_str()])
            .join(", ")
    }

    fn sink_purpose(&self) -> String {
        match &self.sink {
            sink::Kind::Hash(hash) => {
                let keys = by(hash.keys.iter().map(|key| key.name.as_str()));
                format!("shuffle{keys} into {} buckets", hash.buckets)
            }
            sink::Kind::Range(range) => format!(
                "shuffle{} into {} ranges, cut by the sample of stage {}",
                by(range.order.iter().map(|key| key.name.as_str())),
                range.buckets,
                range.sample
            ),
            sink::Kind::Change(_) => "keep the new rows, and note the rows that go".into(),
            sink::Kind::Gather(gather) if gather.plain => "return the rows".into(),
            sink::Kind::Gather(_) => "keep the rows together, in order".into(),
            sink::Kind::Route(route) => describe_route(route),
            sink::Kind::Refine(_) => {
                "shuffle the buckets that are too large for a writer into finer ones".into()
            }
            sink::Kind::Write(write) => describe_writers(write),
        }
    }

    /// Names the work of the stage's tasks that is none of their operators'.
    pub fn sink_action(&self) -> &'static str {
        match &self.sink {
            sink::Kind::Write(write) => write_action(write),
            sink::Kind::Gather(_) | sink::Kind::Change(_) => "keep the rows",
            _ => "shuffle",
        }
    }

    /// Returns the names of the tables that the stage reads.
    pub fn scans(&self) -> Vec<String> {
        let operators = self.branches.iter().flat_map(|branch| &branch.operators);
        let scans = operators.filter(|operator| operator.action == SCAN);
        scans.map(|scan| scan.detail.clone()).collect()
    }
}

/// Returns ` by` and the names of some keys, or nothing if they have no names.
fn by<'a>(keys: impl Iterator<Item = &'a str>) -> String {
    match keys.filter(|name| !name.is_empty()).join(", ") {
        names if names.is_empty() => names,
        names => format!(" by {names}"),
    }
}

fn describe_route(route: &RouteSink) -> String {
    let layout = route.layout.as_ref();
    if let Some((layout, sample)) = layout.zip(route.sample) {
        let keys = by(layout.order.iter().map(|key| key.name.as_str()));
        let ranges = format!(
            "{} ranges, cut by the sample of stage {sample}",
            layout.lanes
        );
        return format!("shuffle{keys} to the writers in {ranges}");
    }
    let by_row = layout.is_some_and(|layout| layout.distinct && !layout.keyed);
    let keys = route.keys.iter().map(|key| key.name.as_str());
    let keys = by(keys.chain(by_row.then_some("the whole row")));
    format!("shuffle{keys} to the writers")
}

fn describe_writers(write: &WriteSink) -> String {
    let layout = write.layout.clone().unwrap_or_default();
    let mut steps = Vec::new();
    if layout.distinct {
        steps.push("drop duplicate rows");
    }
    if !layout.order.is_empty() {
        steps.push("sort");
    }
    steps.push(write_action(write));
    steps.join(", ")
}

fn write_action(write: &WriteSink) -> &'static str {
    match write.text {
        Some(_) => "write text files",
        None if write.orc.is_some() => "write ORC files",
        None => "write Parquet files",
    }
}

fn describe_stage(id: usize, stage: &Stage) -> Vec<String> {
    let mut lines = vec![format!("Stage {id}: {}", stage.purpose())];
    for branch in &stage.branches {
        lines.push(match &branch.tasks {
            Tasks::Splits(_) if stage.kept.is_some() => {
                "  tasks: by the size of each partition's files".into()
            }
            Tasks::Splits(tasks) => format!("  tasks: {}", tasks.len()),
            Tasks::Survivors(stage, _) => {
                format!("  tasks: by the files from which stage {stage} removes rows")
            }
            Tasks::Buckets(inputs) => format!(
                "  tasks: by the size of the buckets of stage {}",
                inputs.iter().join(" and stage ")
            ),
        });
        for operator in &branch.operators {
            let indent = "  ".repeat(2 + operator.depth as usize);
            lines.extend(operator_text(operator).map(|text| indent + &text));
        }
    }
    lines
}

fn random_rules(stage: &Stage) -> Vec<String> {
    let is_called = |name| {
        let mut branches = stage.branches.iter();
        branches.any(|branch| branch.random_functions.contains(name))
    };
    let rules = RANDOM_RULES.iter().filter(|(name, _)| is_called(name));
    rules
        .map(|(name, rule)| format!("  {name}(): {rule}"))
        .collect()
}

/// Lists the random functions that DataFusion's text of a plan calls.
pub(crate) fn random_functions_in(text: &str) -> Vec<&'static str> {
    let names = RANDOM_RULES.into_iter().map(|(name, _)| name);
    names.filter(|name| has_call(text, name)).collect()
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
