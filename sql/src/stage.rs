//! The stages of a job, as the coordinator runs them.

use bytes::Bytes;
use itertools::Itertools;
use redeal_common::StageId;
use redeal_proto::{
    KeptFiles, Operator, RowLayout, SortKey, Source, Split, WriteSink, WriterStep, sink,
};

/// The action of an operator that reads a table or files.
pub(crate) const SCAN: &str = "scan";

/// A part of a job's plan whose tasks run side by side.
pub struct Stage {
    /// The stage's plans. It has several where it runs the arms of a union, and its tasks are those
    /// of each branch in turn.
    pub branches: Vec<Branch>,
    /// What each task does with the rows of its plan.
    pub sink: sink::Kind,
    /// For writers, the files whose rows they take over.
    pub kept: Option<KeptFiles>,
}

/// One plan of a stage, with the tasks that run it.
pub struct Branch {
    /// The plan, for [`decode_plan`](crate::decode_plan).
    pub plan: Bytes,
    /// The plan's nodes, as `EXPLAIN` and the job's page name them.
    pub operators: Vec<Operator>,
    /// The random functions that the plan calls. A branch that was stored no longer knows them.
    pub(crate) random_functions: Vec<&'static str>,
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
        let operators = match &sink {
            sink::Kind::Write(write) if let Some(layout) = &write.layout => {
                writer_operators(layout, &inputs)
            }
            _ => Vec::new(),
        };
        let branch = Branch {
            plan: Bytes::new(),
            operators,
            random_functions: Vec::new(),
            tasks: Tasks::Buckets(inputs),
            broadcasts: Vec::new(),
            divisible: Vec::new(),
        };
        Self {
            branches: vec![branch],
            sink,
            kept: None,
        }
    }

    /// Makes writers that get no shuffled rows. They wait for the stage that finds the job's changes,
    /// if it has one.
    pub(crate) fn of_kept_files(finder: Option<StageId>, sink: WriteSink) -> Self {
        let mut stage = Self::without_plan(Vec::new(), sink::Kind::Write(sink));
        let branch = &mut stage.branches[0];
        branch.operators.fill(Operator::default());
        branch.tasks = match finder {
            Some(finder) => Tasks::Survivors(finder, Vec::new()),
            None => Tasks::Splits(Vec::new()),
        };
        stage
    }

    /// Makes writers take over the rows of some files. `name` describes those to people.
    pub(crate) fn keep(&mut self, files: KeptFiles, source: Source, name: String) {
        if let sink::Kind::Write(write) = &mut self.sink {
            write.kept_source = Some(source);
        }
        let step = |action: &str, detail| Operator {
            depth: 0,
            action: action.into(),
            detail,
        };
        let steps = [
            step(SCAN, name),
            step("copy the untouched row groups", String::new()),
        ];
        self.branches[0].operators.extend(steps);
        self.kept = Some(files);
    }

    /// Makes writers read these passes, and no others.
    pub fn read_passes(&mut self, passes: Vec<StageId>) {
        let branch = &mut self.branches[0];
        branch.operators[WriterStep::Read as usize].action = read_action(&passes);
        branch.tasks = Tasks::Buckets(passes);
    }

    /// Removes all that could show a literal of the statement or a value of a row.
    pub(crate) fn withhold_values(&mut self) {
        let operators = self.branches.iter_mut().flat_map(|own| &mut own.operators);
        for operator in operators.filter(|operator| operator.action != SCAN) {
            operator.detail.clear();
        }
        match &mut self.sink {
            sink::Kind::Hash(hash) => hash.keys.clear(),
            sink::Kind::Route(route) => route.keys.clear(),
            sink::Kind::Range(range) => {
                for key in &mut range.order {
                    key.name.clear();
                }
            }
            _ => {}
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

/// Lists a writer's operators in the order of [`WriterStep`].
fn writer_operators(layout: &RowLayout, inputs: &[StageId]) -> Vec<Operator> {
    let mut sort = Operator::default();
    if !layout.order.is_empty() {
        sort.action = "sort".into();
        let key = |key: &SortKey| key.name.clone() + if key.descending { " DESC" } else { "" };
        sort.detail = format!("by {}", layout.order.iter().map(key).join(", "));
    }
    let mut duplicates = Operator {
        depth: u32::from(!layout.order.is_empty()),
        ..Operator::default()
    };
    if layout.distinct {
        duplicates.action = "drop duplicate rows".into();
    }
    let read = Operator {
        depth: duplicates.depth + u32::from(layout.distinct),
        action: read_action(inputs),
        detail: String::new(),
    };
    vec![sort, duplicates, read]
}

fn read_action(inputs: &[StageId]) -> String {
    format!("read stage {}", inputs.iter().join(" and stage "))
}
