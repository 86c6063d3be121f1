//! A query whose rows go to the client.

use std::sync::Arc;

use arrow::datatypes::Schema;
use redeal_common::Result;
use redeal_proto::{GatherSink, sink};

use super::planner::Planner;
use super::stage_list::StageList;
use crate::job::{Action, Plan};
use crate::logical::Query;

pub(super) fn plan_query(planner: &Planner, query: Query) -> Result<Plan> {
    let schema = Arc::new(Schema::new(planner.context.fields_of(&query.columns)));
    let mut stages = StageList::default();
    let operators = stages.operators(&planner.context, query)?;
    stages.add(
        &planner.context,
        &operators,
        sink::Kind::Gather(GatherSink { plain: true }),
    )?;
    Ok(planner.job(stages, Action::Query(schema)))
}
