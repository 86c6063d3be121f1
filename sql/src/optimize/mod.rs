//! The optimizer. [`optimize`] is the whole list of its rules.
//!
//! Every rule keeps one promise: an expression that can fail never comes to be evaluated on a row
//! that an earlier condition, join, CTE or subquery excluded.

mod columns;
mod conditions;
mod distinct;
mod filters;
mod joins;
mod sharing;

use std::collections::BTreeMap;

use redeal_common::Result;

use crate::logical::{Builder, Query};
pub(crate) use sharing::inline_shared;

/// A query with the shared queries that it reads, by their positions among the builder's.
pub(crate) struct Optimized {
    pub root: Query,
    pub shared: BTreeMap<usize, Query>,
}

/// Optimizes a query. Without `all_rules` no filter is moved and no join is reordered, which gives
/// the same rows more slowly.
pub(crate) fn optimize(builder: &Builder, query: Query, all_rules: bool) -> Result<Optimized> {
    let mut plans = inline_shared(builder, query)?;
    if all_rules {
        plans = filters::push_down(builder, plans)?;
    }
    columns::prune(builder, plans)
}
