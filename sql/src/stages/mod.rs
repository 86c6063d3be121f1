//! Cuts a physical plan into stages.
//!
//! The plan comes from DataFusion for a single partition. Going up from its leaves, each operator
//! either runs in the tasks that hold its input, or first has that input dealt anew through a stage
//! boundary. An operator that is not known here gets all of its input in one task, which is always
//! right.

mod buckets;
mod estimate;
mod files;
mod fragment;
mod joins;
mod operators;
mod sort;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::physical_expr::expressions::{CaseExpr, Column, is_null, lit};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use redeal_common::StageId;
use redeal_proto::{GatherSink, HashSink, sink};

use crate::errors::to_datafusion;
use crate::input::InputExec;
use crate::input::PlannedScan;
use crate::logical::evaluate::Evaluated;
use crate::stage::{Stage, Tasks};
use buckets::{MAX_BUCKETS_IN_ONE_PASS, buckets_for, coarse_buckets};
pub(crate) use buckets::{SAMPLES_PER_RANGE, ranges_for};
pub use buckets::{WriteBuckets, WriteEstimate};
pub(crate) use estimate::{Estimated, scanned_bytes, scanning_tasks};
pub(crate) use files::suit_writers;
pub use files::{bytes_per_writer, even_runs};
use fragment::Fragment;

type Plan = Arc<dyn ExecutionPlan>;
type Key = Arc<dyn PhysicalExpr>;

/// What a shuffle does with a row that has a NULL among its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NullKeys {
    /// Such rows meet, as those of any other key do.
    Meet,
    /// The row matches nothing in its join, which emits it all the same. It may go to any task.
    Spread,
    /// The row matches nothing in its join, which would drop it.
    Drop,
}

/// Cuts a plan into stages, which follow the stages that exist already. The last stage runs the
/// plan's root, and writes to `sink`.
pub(crate) fn split(
    plan: &Plan,
    sink: sink::Kind,
    stages: Vec<Stage>,
    input_size: u64,
) -> Result<Vec<Stage>> {
    let mut splitter = Splitter { stages, input_size };
    let root = splitter.visit(&Arc::clone(plan).transform_up(narrow)?.data)?;
    splitter.close(root, sink)?;
    Ok(splitter.stages)
}

/// Lets a join or a filter copy only the columns that are used above it.
fn narrow(plan: Plan) -> Result<Transformed<Plan>> {
    let narrowed = match plan
        .downcast_ref::<ProjectionExec>()
        .map(|projection| (projection, projection.input()))
    {
        Some((projection, input)) if let Some(join) = input.downcast_ref::<HashJoinExec>() => {
            try_embed_projection(projection, join)?
        }
        Some((projection, input)) if let Some(filter) = input.downcast_ref::<FilterExec>() => {
            try_embed_projection(projection, filter)?
        }
        _ => None,
    };
    // Serializing an operator forgets that it has no columns, so none is narrowed that far.
    Ok(narrowed
        .filter(|plan| {
            plan.children()
                .iter()
                .chain([&plan])
                .all(|node| !node.schema().fields().is_empty())
        })
        .map_or(Transformed::no(plan), Transformed::yes))
}

fn row_hash(keys: Vec<Key>) -> Result<Key> {
    Evaluated::row_hash(keys).map_err(to_datafusion)
}

/// Hashes the keys as [`row_hash`] does, but gives NULL where any of them is NULL.
fn hash_unless_null(keys: Vec<Key>) -> Result<Key> {
    let null = lit(ScalarValue::UInt64(None));
    let cases = keys
        .iter()
        .map(|key| Ok((is_null(Arc::clone(key))?, Arc::clone(&null))));
    let cases = cases.collect::<Result<_>>()?;
    Ok(Arc::new(CaseExpr::try_new(
        None,
        cases,
        Some(row_hash(keys)?),
    )?))
}

/// A stage whose rows several plans read.
pub(crate) struct SharedStage {
    stage: StageId,
    schema: SchemaRef,
    bytes: u64,
}

impl SharedStage {
    /// A leaf that reads each of the stage's rows once.
    pub fn read(&self) -> InputExec {
        let name = format!("the rows of stage {}", self.stage);
        let scan = PlannedScan {
            name,
            tasks: Tasks::Buckets(vec![self.stage]),
            bytes: self.bytes,
        };
        let mut leaf = InputExec::scan(Arc::clone(&self.schema), scan);
        leaf.stage = Some(self.stage);
        leaf
    }
}

/// Adds the stages of a plan whose rows several others read.
pub(crate) fn share(plan: &Plan, stages: &mut Vec<Stage>, input_size: u64) -> Result<SharedStage> {
    let mut splitter = Splitter {
        input_size,
        stages: std::mem::take(stages),
    };
    let rows = splitter.visit(&Arc::clone(plan).transform_up(narrow)?.data)?;
    let schema = rows.schema();
    let bytes = if estimate::is_one_row(plan) {
        0
    } else {
        scanned_bytes(plan)
    };
    let (stage, _) = splitter.collect(rows)?;
    *stages = splitter.stages;
    Ok(SharedStage {
        stage,
        schema,
        bytes,
    })
}

struct Splitter {
    stages: Vec<Stage>,
    /// The most input that a map task reads.
    input_size: u64,
}

impl Splitter {
    fn buckets_for(&self, plan: &Plan) -> u32 {
        buckets_for(scanned_bytes(plan), self.input_size)
    }

    fn visit(&mut self, plan: &Plan) -> Result<Fragment> {
        if let Some(marked) = plan.downcast_ref::<Estimated>() {
            return self.visit(&marked.input);
        }
        if plan.is::<UnionExec>() {
            let arms = plan
                .children()
                .into_iter()
                .map(|arm| self.visit(arm)?.named_as(&plan.schema()));
            return Ok(Fragment::union(arms.collect::<Result<_>>()?));
        }
        match plan.children().as_slice() {
            [] => Ok(Fragment::leaf(plan)),
            [input] => self.unary(plan, input),
            [left, right] => self.join(plan, left, right),
            _ => not_impl_err!("the operator {}", plan.name()),
        }
    }

    fn unary(&mut self, plan: &Plan, child: &Plan) -> Result<Fragment> {
        let buckets = self.buckets_for(plan);
        let mut input = self.visit(child)?;
        if let Some(sort) = plan.downcast_ref::<SortExec>() {
            return self.sort(sort, input, buckets);
        }
        if let Some(Partitioning::Hash(keys, _)) = plan
            .downcast_ref::<RepartitionExec>()
            .map(RepartitionExec::partitioning)
        {
            let is_dealt = input
                .dealt_by(keys)
                .is_some_and(|dealt| dealt.len() == keys.len());
            if !is_dealt {
                input = self.shuffle(input, keys.clone(), buckets, NullKeys::Meet)?;
            }
            return Ok(input.undivided());
        }
        if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            if *aggregate.mode() == AggregateMode::Final {
                input = self.group(input, aggregate.group_expr().input_exprs(), buckets)?;
            }
        } else if let Some(keys) = window_keys(plan) {
            input = self.group(input, keys, buckets)?;
        } else if let Some(limit) = plan.downcast_ref::<GlobalLimitExec>() {
            if let Some(fetch) = limit.fetch() {
                let wanted = limit.skip().saturating_add(fetch);
                input = input
                    .without_numbers_after(wanted as u64)
                    .map(|rows| Ok(Arc::new(LocalLimitExec::new(rows, wanted))))?;
            }
            input = self.gather(input)?;
        } else if !(plan.is::<ProjectionExec>()
            || plan.is::<FilterExec>()
            || plan.is::<UnnestExec>()
            || plan.is::<LocalLimitExec>())
        {
            input = self.gather(input)?;
        }
        // Unnesting changes values in a column that DataFusion may still take for one that the rows
        // were dealt by.
        input.buckets.take_if(|_| plan.is::<UnnestExec>());
        input.under(plan)
    }

    /// Brings rows with equal keys into one task.
    fn group(&mut self, input: Fragment, keys: Vec<Key>, buckets: u32) -> Result<Fragment> {
        let grouped = match input.dealt_by(&keys) {
            Some(_) => input,
            None if keys.is_empty() || input.is_one_task() => self.gather(input)?,
            None => self.shuffle(input, keys, buckets, NullKeys::Meet)?,
        };
        Ok(grouped.undivided())
    }

    /// Ends a stage that hashes its rows into buckets, and reads those. Where the buckets are too
    /// many for one pass, a stage between divides each of a few coarse ones. Both passes keep the
    /// order of a bucket's rows.
    fn shuffle(
        &mut self,
        mut input: Fragment,
        keys: Vec<Key>,
        buckets: u32,
        nulls: NullKeys,
    ) -> Result<Fragment> {
        let schema = input.schema();
        let hash = match nulls {
            NullKeys::Meet => row_hash(keys.clone())?,
            NullKeys::Spread | NullKeys::Drop => hash_unless_null(keys.clone())?,
        };
        let sink = |buckets| {
            sink::Kind::Hash(HashSink {
                buckets,
                drops_unmatchable: nulls == NullKeys::Drop,
                keys: keys.iter().map(operators::shuffle_key).collect(),
            })
        };
        input = input.with_column(hash, "#hash")?;
        if buckets > MAX_BUCKETS_IN_ONE_PASS {
            let hashed = input.schema();
            // The sink drops the last column, and the second pass needs the hash again.
            let hash = Arc::new(Column::new("#hash", schema.fields().len()));
            let twice = input.with_column(hash, "#coarse_hash")?;
            let coarse = self.close(twice, sink(coarse_buckets(buckets)))?;
            input = Fragment::of_rows(Arc::new(InputExec::new(Some(coarse), hashed)), coarse);
        }
        let stage = self.close(input, sink(buckets))?;
        let leaf = InputExec::new(Some(stage), schema).dealt_by(keys);
        Ok(Fragment::of_buckets(Arc::new(leaf), stage, buckets))
    }

    /// Brings all rows into one task, in the order of the tasks that they come from.
    fn gather(&mut self, input: Fragment) -> Result<Fragment> {
        if input.is_one_task() {
            return Ok(input);
        }
        let (stage, leaf) = self.collect(input)?;
        Ok(Fragment::new(
            leaf,
            Tasks::Splits(vec![Vec::new()]),
            vec![stage],
        ))
    }

    /// Ends a stage that keeps its rows in one bucket. Returns the stage with the leaf that reads
    /// it.
    fn collect(&mut self, input: Fragment) -> Result<(StageId, Plan)> {
        let schema = input.schema();
        let stage = self.close(input, sink::Kind::Gather(GatherSink { plain: false }))?;
        Ok((stage, Arc::new(InputExec::new(Some(stage), schema))))
    }

    fn close(&mut self, fragment: Fragment, sink: sink::Kind) -> Result<StageId> {
        self.stages.push(Stage {
            branches: fragment.encode()?,
            sink,
            kept: None,
        });
        Ok(self.stages.len() as StageId - 1)
    }
}

/// For a window operator, its functions.
fn window_functions(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = plan
        .downcast_ref::<BoundedWindowAggExec>()
        .map(BoundedWindowAggExec::window_expr);
    bounded.or(plan
        .downcast_ref::<WindowAggExec>()
        .map(WindowAggExec::window_expr))
}

/// For a window operator, the keys that all of its functions partition by.
fn window_keys(plan: &Plan) -> Option<Vec<Key>> {
    let functions = window_functions(plan)?;
    let shared = |key: &&Key| {
        functions
            .iter()
            .all(|function| function.partition_by().contains(key))
    };
    Some(
        functions
            .first()?
            .partition_by()
            .iter()
            .filter(shared)
            .cloned()
            .collect(),
    )
}
