use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, displayable};
use redeal_common::{StageId, check_cancelled};

use super::buckets::MIN_BUCKETS;
use super::operators::operators_of;
use super::{Key, Plan};
use crate::codec::encode_plan;
use crate::errors::to_datafusion;
use crate::input::InputExec;
use crate::job::random_functions_in;
use crate::stage::{Branch, Tasks};

/// The part of a stage that has been planned so far. It has one branch for each arm of the unions
/// below it.
pub(super) struct Fragment {
    branches: Vec<OpenBranch>,
    /// The number of buckets that the fragment's rows were hashed into, if each task still holds
    /// the buckets that it was dealt.
    pub buckets: Option<u32>,
}

struct OpenBranch {
    plan: Plan,
    tasks: Tasks,
    broadcasts: Vec<StageId>,
    /// See [`Branch::divisible`].
    divisible: Vec<StageId>,
}

impl Fragment {
    pub fn new(plan: Plan, tasks: Tasks, broadcasts: Vec<StageId>) -> Self {
        Self {
            branches: vec![OpenBranch {
                plan,
                tasks,
                broadcasts,
                divisible: Vec::new(),
            }],
            buckets: None,
        }
    }

    /// Reads a stage whose rows may be divided among tasks in any way.
    pub fn of_rows(plan: Plan, stage: StageId) -> Self {
        let mut fragment = Self::new(plan, Tasks::Buckets(vec![stage]), Vec::new());
        fragment.branches[0].divisible.push(stage);
        fragment
    }

    /// Reads a stage that has hashed its rows into so many buckets.
    pub fn of_buckets(leaf: Plan, stage: StageId, buckets: u32) -> Self {
        Self {
            buckets: Some(buckets),
            ..Self::of_rows(leaf, stage)
        }
    }

    /// Keeps each bucket in one task, for an operator that needs rows with equal keys to meet.
    pub fn undivided(mut self) -> Self {
        for branch in &mut self.branches {
            branch.divisible.clear();
        }
        self
    }

    /// Returns whether the fragment gives the rows of a stage as they are. Only such rows are sure
    /// to be the same in several tasks, since each task has random numbers of its own.
    pub fn is_leaf(&self) -> bool {
        let is_leaf = |branch: &OpenBranch| branch.plan.is::<InputExec>();
        self.branches.iter().all(is_leaf)
    }

    /// For each key that the fragment's rows were dealt by, gives its position among the given
    /// keys. Gives `None` unless all are among them.
    pub fn dealt_by(&self, keys: &[Key]) -> Option<Vec<usize>> {
        let plan = &self.buckets.and(self.branches.first())?.plan;
        let Partitioning::Hash(dealt, _) = plan.output_partitioning() else {
            return None;
        };
        let equals = plan.equivalence_properties().eq_group();
        dealt
            .iter()
            .map(|dealt| keys.iter().position(|key| equals.exprs_equal(dealt, key)))
            .collect()
    }

    /// Runs a join in tasks that hold the same buckets of both sides.
    pub fn zip(join: &Plan, left: Self, right: Self) -> Result<Self> {
        let buckets = left.buckets;
        let mut inputs = Vec::new();
        let mut stages = Vec::new();
        let mut broadcasts = Vec::new();
        let mut divisible = Vec::new();
        for side in left.branches.into_iter().chain(right.branches) {
            let Tasks::Buckets(own) = side.tasks else {
                return internal_err!("a side of a join was not dealt");
            };
            inputs.push(side.plan);
            stages.extend(own);
            broadcasts.extend(side.broadcasts);
            divisible.extend(side.divisible);
        }
        let branch = OpenBranch {
            plan: attach(join, inputs)?,
            tasks: Tasks::Buckets(stages),
            broadcasts,
            divisible,
        };
        Ok(Self {
            branches: vec![branch],
            buckets,
        })
    }

    /// Makes every task of the fragment fetch all rows of a stage.
    pub fn receiving(mut self, stage: StageId) -> Self {
        for branch in &mut self.branches {
            branch.broadcasts.push(stage);
        }
        self
    }

    pub fn tasks(&self) -> usize {
        let count = |branch: &OpenBranch| {
            if let Tasks::Splits(tasks) = &branch.tasks {
                tasks.len()
            } else {
                self.buckets.unwrap_or(MIN_BUCKETS) as usize
            }
        };
        self.branches.iter().map(count).sum()
    }

    pub fn leaf(plan: &Plan) -> Self {
        let scan = plan
            .downcast_ref::<InputExec>()
            .and_then(|input| input.scan.as_ref());
        let plan = Arc::clone(plan);
        match scan.map(|scan| &scan.tasks) {
            Some(Tasks::Buckets(stages)) if let [stage] = stages[..] => Self::of_rows(plan, stage),
            Some(tasks) => Self::new(plan, tasks.clone(), Vec::new()),
            None => Self::new(plan, Tasks::Splits(vec![Vec::new()]), Vec::new()),
        }
    }

    pub fn union(arms: Vec<Self>) -> Self {
        Self {
            branches: arms.into_iter().flat_map(|arm| arm.branches).collect(),
            buckets: None,
        }
    }

    pub fn is_one_task(&self) -> bool {
        let [branch] = self.branches.as_slice() else {
            return false;
        };
        matches!(&branch.tasks, Tasks::Splits(tasks) if tasks.len() == 1)
    }

    /// The schema for a reader of the rows. Branches may differ in which columns can be NULL, so
    /// here all can.
    pub fn schema(&self) -> SchemaRef {
        let schema = self.branches[0].plan.schema();
        Arc::new(Schema::new(
            schema
                .fields()
                .iter()
                .map(|field| field.as_ref().clone().with_nullable(true))
                .collect::<Fields>(),
        ))
    }

    /// Gives the columns the names of a union's result.
    pub fn named_as(self, names: &Schema) -> Result<Self> {
        self.map(|plan| {
            let schema = plan.schema();
            let pairs = schema
                .fields()
                .iter()
                .zip(names.fields())
                .map(|(own, wanted)| (own.name(), wanted.name()));
            if pairs.clone().all(|(own, wanted)| own == wanted) {
                return Ok(plan);
            }
            let columns = pairs
                .enumerate()
                .map(|(at, (own, wanted))| (Arc::new(Column::new(own, at)) as Key, wanted.clone()));
            Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
        })
    }

    pub fn map(mut self, extend: impl Fn(Plan) -> Result<Plan>) -> Result<Self> {
        for branch in &mut self.branches {
            branch.plan = extend(Arc::clone(&branch.plan))?;
        }
        Ok(self)
    }

    /// Drops the tasks of a `range()` whose rows all come after the first so many.
    pub fn without_numbers_after(mut self, wanted: u64) -> Self {
        for branch in &mut self.branches {
            if let Tasks::Splits(tasks) = &mut branch.tasks
                && only_projects(&branch.plan)
            {
                let mut rows = 0_u64;
                let last = tasks.iter().position(|splits| {
                    let numbers = splits.iter().filter_map(|split| split.numbers);
                    rows = rows.saturating_add(numbers.map(|numbers| numbers.count).sum());
                    rows >= wanted.max(1)
                });
                tasks.truncate(last.map_or(tasks.len(), |last| last + 1));
            }
        }
        self
    }

    /// Adds a last column.
    pub fn with_column(self, value: Key, name: &str) -> Result<Self> {
        let mut columns = columns_of(&self.schema());
        columns.push((value, name.to_owned()));
        self.map(|rows| Ok(Arc::new(ProjectionExec::try_new(columns.clone(), rows)?)))
    }

    /// Runs an operator with one input in each task.
    pub fn under(self, operator: &Plan) -> Result<Self> {
        self.map(|input| attach(operator, vec![input]))
    }

    /// Runs a join in each task, with all rows of a stage as its left input.
    pub fn joined_with(self, join: &Plan, (stage, left): (StageId, Plan)) -> Result<Self> {
        self.receiving(stage)
            .map(|right| attach(join, vec![Arc::clone(&left), right]))
    }

    pub fn encode(self) -> Result<Vec<Branch>> {
        let encode = |OpenBranch {
                          plan,
                          tasks,
                          broadcasts,
                          divisible,
                      }| {
            let text = displayable(plan.as_ref()).indent(false).to_string();
            Ok(Branch {
                operators: operators_of(&plan),
                random_functions: random_functions_in(&text),
                plan: encode_plan(plan)?,
                tasks,
                broadcasts,
                divisible,
            })
        };
        self.branches.into_iter().map(encode).collect()
    }
}

/// Returns whether a plan gives one row for each row of its leaf.
fn only_projects(plan: &Plan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => only_projects(projection.input()),
        None => plan.is::<InputExec>(),
    }
}

/// The columns of a schema, each with its name, as a projection takes them.
pub(super) fn columns_of(schema: &Schema) -> Vec<(Key, String)> {
    schema
        .fields()
        .iter()
        .enumerate()
        .map(|(at, field)| {
            (
                Arc::new(Column::new(field.name(), at)) as Key,
                field.name().clone(),
            )
        })
        .collect()
}

/// Gives an operator new inputs, sorted where it needs them to be.
pub(super) fn attach(operator: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    check_cancelled().map_err(to_datafusion)?;
    // What an aggregate needs depends on the order that its input has, so it is asked only once it
    // has that input.
    let operator = replace_children_if_necessary(Arc::clone(operator), inputs.clone())?;
    let mut sorted = Vec::new();
    for (input, needed) in inputs.into_iter().zip(operator.required_input_ordering()) {
        sorted.push(match needed.map(|needed| needed.into_single()) {
            Some(order)
                if !input
                    .equivalence_properties()
                    .ordering_satisfy_requirement(order.clone())? =>
            {
                Arc::new(SortExec::new(LexOrdering::from(order), input))
            }
            _ => input,
        });
    }
    replace_children_if_necessary(operator, sorted)
}
