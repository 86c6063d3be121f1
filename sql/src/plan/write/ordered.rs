//! A write whose query ends in `ORDER BY`.
//!
//! Planned plainly, the rows are held for a sample, shuffled into ranges, sorted, and shuffled again
//! to the writers. If they come straight from scans, reading the keys twice costs less than holding
//! the rows. The one shuffle to the writers then deals the ranges, and the writers sort them.

use redeal_common::{Result, StageId};
use redeal_formats::Type;
use redeal_proto::{GatherSink, RowLayout, sink};

use crate::context::Context;
use crate::logical::evaluate::DrawKind;
use crate::logical::{Builder, Plan, Query, SortKey};
use crate::optimize::{inline_shared, is_cheap};
use crate::plan::stage_list::StageList;
use crate::stages::{SAMPLES_PER_RANGE, ranges_for};

/// One writer sorts all rows if they come from at most this share of a map task's input.
const SHARE_FOR_ONE_RANGE: u64 = 4;

/// An `ORDER BY` that the writers serve.
pub(super) struct Order {
    /// A query of just the sort keys.
    keys: Query,
}

/// Turns a final `ORDER BY` into a `SORT BY`, if its rows are cheap to read twice.
pub(super) fn take_over(builder: &Builder, query: Query) -> Result<(Query, Option<Order>)> {
    let Plan::Sort { input, keys } = &query.plan else {
        return Ok((query, None));
    };
    let values = keys.iter().map(|key| ("#sort", key.value.clone()));
    let only_keys = builder.select(Plan::clone(input), values);
    let inlined = inline_shared(builder, only_keys.clone())?;
    if !inlined.shared.is_empty() || !is_cheap(&inlined.root.plan) {
        return Ok((query, None));
    }
    let plan = Plan::Distribute {
        input: input.clone(),
        keys: Vec::new(),
        order: keys.clone(),
    };
    let columns = query.columns;
    Ok((Query { plan, columns }, Some(Order { keys: only_keys })))
}

impl Order {
    /// Makes the layout's lanes the ranges for rows from so many bytes of input. Adds the stages of
    /// the sample that cuts them, and returns the last, unless there is only one range.
    pub fn plan_ranges(
        self,
        context: &Context,
        bytes: u64,
        layout: &mut RowLayout,
        stages: &mut StageList,
    ) -> Result<Option<StageId>> {
        let input_size = context.request.settings.input_size;
        layout.is_ranged = true;
        if bytes <= input_size / SHARE_FOR_ONE_RANGE {
            return Ok(None);
        }
        layout.lanes = ranges_for(bytes, input_size);
        let random = (context.builder).draw(DrawKind::Uniform, None, Vec::new(), Type::Double);
        let shuffled = Plan::Sort {
            input: Box::new(self.keys.plan),
            keys: vec![SortKey::ascending(random)],
        };
        let sample = Query {
            plan: Plan::Limit {
                input: Box::new(shuffled),
                skip: 0,
                fetch: Some(layout.lanes as usize * SAMPLES_PER_RANGE),
            },
            columns: self.keys.columns,
        };
        // The sample reads no file that the job does not read anyway.
        let scans = stages.scans.len();
        let operators = stages.operators(context, sample)?;
        stages.scans.truncate(scans);
        let sink = sink::Kind::Gather(GatherSink { plain: false });
        stages.add(context, &operators, sink).map(Some)
    }
}
