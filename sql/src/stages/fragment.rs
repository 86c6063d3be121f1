use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, displayable};
use redeal_common::StageId;

use super::{Key, Plan};
use crate::codec::encode_plan;
use crate::{Branch, InputExec, Tasks};

/// The part of a stage that has been planned so far. It has one branch for each arm of the unions below it.
pub(super) struct Fragment {
    branches: Vec<OpenBranch>,
}

struct OpenBranch {
    plan: Plan,
    tasks: Tasks,
    broadcasts: Vec<StageId>,
}

impl Fragment {
    pub fn new(plan: Plan, tasks: Tasks, broadcasts: Vec<StageId>) -> Self {
        Self { branches: vec![OpenBranch { plan, tasks, broadcasts }] }
    }

    pub fn leaf(plan: &Plan) -> Self {
        let scan = plan.downcast_ref::<InputExec>().and_then(|input| input.scan.as_ref());
        Self::new(Arc::clone(plan), Tasks::Splits(scan.map_or(vec![Vec::new()], |scan| scan.tasks.clone())), Vec::new())
    }

    pub fn union(arms: Vec<Self>) -> Self {
        Self { branches: arms.into_iter().flat_map(|arm| arm.branches).collect() }
    }

    pub fn is_one_task(&self) -> bool {
        matches!(self.branches.as_slice(), [OpenBranch { tasks: Tasks::Splits(tasks), .. }] if tasks.len() == 1)
    }

    /// The schema for a reader of the rows. Branches may differ in which columns can be NULL, so here all can.
    pub fn schema(&self) -> SchemaRef {
        let schema = self.branches[0].plan.schema();
        Arc::new(Schema::new(
            schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect::<Fields>(),
        ))
    }

    /// Gives the columns the names of a union's result.
    pub fn named_as(self, names: &Schema) -> Result<Self> {
        self.map(|plan| {
            let schema = plan.schema();
            let pairs = schema.fields().iter().zip(names.fields()).map(|(own, wanted)| (own.name(), wanted.name()));
            if pairs.clone().all(|(own, wanted)| own == wanted) {
                return Ok(plan);
            }
            let columns =
                pairs.enumerate().map(|(at, (own, wanted))| (Arc::new(Column::new(own, at)) as Key, wanted.clone()));
            Ok(Arc::new(ProjectionExec::try_new(columns, plan)?))
        })
    }

    pub fn map(mut self, extend: impl Fn(Plan) -> Result<Plan>) -> Result<Self> {
        for branch in &mut self.branches {
            branch.plan = extend(Arc::clone(&branch.plan))?;
        }
        Ok(self)
    }

    /// Runs an operator with one input in each task.
    pub fn under(self, operator: &Plan) -> Result<Self> {
        self.map(|input| attach(operator, vec![input]))
    }

    /// Runs a join in each task, with all rows of a stage as its left input.
    pub fn joined_with(mut self, join: &Plan, (stage, left): (StageId, Plan)) -> Result<Self> {
        self.branches.iter_mut().for_each(|branch| branch.broadcasts.push(stage));
        self.map(|right| attach(join, vec![Arc::clone(&left), right]))
    }

    pub fn encode(self) -> Result<Vec<Branch>> {
        let encode = |OpenBranch { plan, tasks, broadcasts }| {
            let text = displayable(plan.as_ref()).indent(false).to_string();
            Ok(Branch { plan: encode_plan(plan)?, text, tasks, broadcasts })
        };
        self.branches.into_iter().map(encode).collect()
    }
}

/// Gives an operator new inputs, sorted where it needs them to be.
pub(super) fn attach(operator: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    // What an aggregate needs depends on the order that its input has, so it is asked only once it has that input.
    let operator = replace_children_if_necessary(Arc::clone(operator), inputs.clone())?;
    let mut sorted = Vec::new();
    for (input, needed) in inputs.into_iter().zip(operator.required_input_ordering()) {
        sorted.push(match needed.map(|needed| needed.into_single()) {
            Some(order) if !input.equivalence_properties().ordering_satisfy_requirement(order.clone())? => {
                Arc::new(SortExec::new(LexOrdering::from(order), input))
            }
            _ => input,
        });
    }
    replace_children_if_necessary(operator, sorted)
}
