//! Decides which shared queries run as stages of their own, and copies the others into the plans
//! that read them.

use std::collections::BTreeMap;

use redeal_common::{Error, Result, check_cancelled};

use super::Optimized;
use crate::logical::{Builder, Plan, Query};

/// A query of up to this many operators that only scans and filters costs less to run again than to
/// shuffle.
const MAX_COPIED_OPERATORS: usize = 32;

pub(crate) fn inline_shared(builder: &Builder, root: Query) -> Result<Optimized> {
    let all = builder.shared.borrow();
    let mut uses = BTreeMap::<usize, usize>::new();
    let mut pending = vec![&root.plan];
    while let Some(plan) = pending.pop() {
        for node in plan.nodes() {
            let Plan::Shared { query, .. } = node else {
                continue;
            };
            let count = uses.entry(*query).or_default();
            *count += 1;
            pending.extend((*count == 1).then(|| &all[*query].plan));
        }
    }
    let mut inliner = Inliner {
        uses: uses.clone(),
        copied: BTreeMap::new(),
    };
    let mut shared = BTreeMap::new();
    for (position, count) in uses {
        let Query { plan, columns } = all[position].clone();
        let query = Query {
            plan: inliner.inline(plan)?,
            columns,
        };
        let home = if count == 1 || is_cheap(&query.plan) {
            &mut inliner.copied
        } else {
            &mut shared
        };
        home.insert(position, query);
    }
    Ok(Optimized {
        root: Query {
            plan: inliner.inline(root.plan)?,
            columns: root.columns,
        },
        shared,
    })
}

/// Says whether a plan costs less to run again than to shuffle, and gives the same rows if it is.
pub(crate) fn is_cheap(plan: &Plan) -> bool {
    let is_streaming = |node: &Plan| {
        use Plan::*;
        matches!(
            node,
            OneRow
                | Scan { .. }
                | Shared { .. }
                | Filter { .. }
                | Extend { .. }
                | Generate { .. }
                | Union { .. }
        )
    };
    plan.nodes().nth(MAX_COPIED_OPERATORS).is_none()
        && plan.nodes().all(is_streaming)
        && !plan.has_expression(|expr| expr.is_volatile)
}

struct Inliner {
    /// How many reads of each query are still to come.
    uses: BTreeMap<usize, usize>,
    copied: BTreeMap<usize, Query>,
}

impl Inliner {
    #[recursive::recursive]
    fn inline(&mut self, plan: Plan) -> Result<Plan> {
        check_cancelled()?;
        let Plan::Shared { query, columns } = &plan else {
            return plan.map_inputs(|input| self.inline(input));
        };
        let left = self
            .uses
            .get_mut(query)
            .ok_or_else(|| Error::internal("a shared query was not counted"))?;
        *left -= 1;
        let copy = if *left == 0 {
            self.copied.remove(query)
        } else {
            self.copied.get(query).cloned()
        };
        let Some(Query {
            plan: copy,
            columns: all,
        }) = copy
        else {
            return Ok(plan);
        };
        let (outer, inner) = columns
            .iter()
            .map(|(column, position)| (column.clone(), all[*position].clone()))
            .unzip();
        Ok(Query {
            plan: copy,
            columns: inner,
        }
        .renamed(outer))
    }
}
