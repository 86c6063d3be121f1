//! The optimizer. [`optimize`] is the whole list of its rules.
//!
//! Every rule keeps one promise: an expression that can fail never comes to be evaluated on a row
//! that an earlier condition, join, CTE or subquery excluded.

mod columns;
mod conditions;
mod distinct;
mod early_joins;
mod estimate;
mod filters;
mod join_order;
mod joins;
mod key_filters;
mod sharing;

use std::collections::BTreeMap;

use redeal_common::Result;

use crate::logical::{Builder, Plan, Query};
pub(crate) use estimate::Estimator;
use key_filters::KeyFilters;
pub(crate) use key_filters::KeyReader;
pub(crate) use sharing::{inline_shared, is_cheap};

/// A query with the shared queries that it reads, by their positions among the builder's.
pub(crate) struct Optimized {
    pub root: Query,
    pub shared: BTreeMap<usize, Query>,
}

/// Optimizes a query. Without a reader of keys no filter is moved or added and no join is
/// reordered, which gives the same rows more slowly.
pub(crate) fn optimize(
    builder: &Builder,
    estimator: &Estimator,
    query: Query,
    reader: Option<&mut dyn KeyReader>,
) -> Result<Optimized> {
    let plans = inline_shared(builder, query)?;
    let Some(reader) = reader else {
        for (position, query) in &plans.shared {
            estimator.share(*position, query)?;
        }
        return columns::prune(builder, plans);
    };
    let plans = filters::push_down(builder, plans)?;

    let mut key_filters = KeyFilters {
        builder,
        estimator,
        reader,
        queries: 0,
    };
    let mut with_best_joins = |mut query: Query, shared: &BTreeMap<usize, Query>| -> Result<_> {
        key_filters.add(&mut query.plan, shared)?;
        query.plan = order_joins(estimator, query.plan)?;
        Ok(query)
    };
    // A shared query reads only those before it.
    let mut shared = BTreeMap::new();
    for (position, query) in plans.shared {
        let query = with_best_joins(query, &shared)?;
        estimator.share(position, &query)?;
        shared.insert(position, query);
    }
    let root = with_best_joins(plans.root, &shared)?;
    columns::prune(builder, Optimized { root, shared })
}

/// Finishes a key query, which reads no shared query and whose filters are in place.
pub(crate) fn optimize_key_query(
    builder: &Builder,
    estimator: &Estimator,
    mut root: Query,
) -> Result<Optimized> {
    root.plan = order_joins(estimator, root.plan)?;
    let shared = BTreeMap::new();
    columns::prune(builder, Optimized { root, shared })
}

fn order_joins(estimator: &Estimator, plan: Plan) -> Result<Plan> {
    join_order::reorder(estimator, early_joins::move_down(estimator, plan)?)
}
