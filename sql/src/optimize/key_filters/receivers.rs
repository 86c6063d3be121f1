//! Finds the scans whose rows may be left out, if a join above them would match none of them.

use redeal_common::Result;

use crate::logical::*;
use crate::optimize::conditions::equated_columns;
use crate::optimize::filters::partition_columns;

/// A key is followed through at most this many operators, and this many columns that equal it.
const MAX_DEPTH: usize = 48;
const MAX_EQUALS: usize = 8;

/// A scan, with a join's key in terms of the scan's columns.
pub(super) struct Receiver<'p> {
    pub scan: &'p mut Plan,
    pub key: Expr,
    /// Whether the key follows from the scan's partition columns alone.
    pub is_by_partition: bool,
    /// Whether the scan's rows are likely to be shuffled before the join can drop them.
    pub is_shuffled: bool,
    /// Whether an aggregate or a window lies between. It must get all rows of a group or none, since
    /// an expression above it might fail on the value of a part.
    pub is_grouped: bool,
    /// Whether a filter on the key could skip files or row groups. The caller finds that out.
    pub is_clustered: bool,
}

impl Receiver<'_> {
    pub fn is_target(&self) -> bool {
        matches!(&*self.scan, Plan::Scan { source, .. } if source.is_target())
    }

    /// Returns the key's position among the source's columns, if it is one or a cast of one.
    pub fn position(&self) -> Option<usize> {
        let Plan::Scan { columns, .. } = &*self.scan else {
            return None;
        };
        let key = match (&self.key.kind, &self.key.arguments[..]) {
            (Kind::Cast(_), [value]) if value.data_type.is_integral() => value,
            _ => &self.key,
        };
        let found = columns.iter().find(|(own, _)| key.as_column() == Some(own));
        found.map(|(_, position)| *position)
    }

    /// Lets the scan prune by a condition and, with `tests_rows`, drop the rows that fail it.
    pub fn add(self, condition: Option<Expr>, tests_rows: bool) {
        if let Plan::Scan { filters, .. } = self.scan {
            filters.extend(condition.clone());
        }
        if tests_rows {
            *self.scan = std::mem::take(self.scan).filter(condition);
        }
    }
}

/// One form of the join's key at some operator.
#[derive(Clone)]
struct Key {
    value: Expr,
    is_shuffled: bool,
    is_grouped: bool,
}

/// Lists the scans from whose columns the key of a join's side is computed.
pub(super) fn receivers_in<'p>(side: &'p mut Plan, key: &Expr) -> Result<Vec<Receiver<'p>>> {
    let key = Key {
        value: key.clone(),
        is_shuffled: false,
        is_grouped: false,
    };
    let mut found = Vec::new();
    follow(side, vec![key], MAX_DEPTH, &mut found)?;
    Ok(found)
}

/// `keys` are equal in each row of the plan. Those that use columns of other plans lead nowhere.
fn follow<'p>(
    plan: &'p mut Plan,
    mut keys: Vec<Key>,
    depth: usize,
    found: &mut Vec<Receiver<'p>>,
) -> Result<()> {
    // A row that is left out would change the random values of the rows after it.
    let is_random = plan.expressions().iter().any(|own| own.is_volatile);
    if depth == 0 || keys.is_empty() || is_random {
        return Ok(());
    }
    let made: Columns = plan.own_columns().into_iter().cloned().collect();
    if let Plan::Scan { .. } = plan {
        keys.retain(|key| key.value.uses_only(&made) && key.value.uses_any(&made));
        // A filter that can fail keeps the rows of some batches untested.
        keys.retain(|key| !(key.is_grouped && key.value.can_fail));
        found.extend(receiver_of(plan, keys)?);
        return Ok(());
    }
    let depth = depth - 1;
    match plan {
        Plan::Filter { input, .. } => follow(input, keys, depth, found),
        Plan::Sort { input, .. } | Plan::Distribute { input, .. } => {
            follow(input, shuffled(keys), depth, found)
        }
        Plan::Extend { input, columns } => follow(input, replaced(&keys, columns), depth, found),
        Plan::Generate { input, item, .. } => {
            keys.retain(|key| key.value.columns().all(|column| column != item));
            follow(input, keys, depth, found)
        }
        Plan::Aggregate {
            input,
            keys: groups,
            aggregates,
        } => {
            let known = groups.iter().map(|(column, _)| column.clone()).collect();
            keys.retain(|key| !groups.is_empty() && key.value.uses_only(&known));
            keys = shuffled(replaced(&keys, groups));
            if !aggregates.is_empty() {
                keys = grouped(keys);
            }
            follow(input, keys, depth, found)
        }
        Plan::Window { input, functions } => {
            for (_, function) in functions {
                keys.retain(|key| key.value.uses_only(&partition_columns(function)));
            }
            follow(input, grouped(shuffled(keys)), depth, found)
        }
        Plan::Union { arms, columns } => {
            // A group may have rows of several arms, and not every arm need get the filter.
            keys.retain(|key| key.value.uses_only(&made) && (arms.len() == 1 || !key.is_grouped));
            for arm in arms {
                let values = columns.iter().cloned().zip(arm.values()).collect();
                follow(&mut arm.plan, replaced(&keys, &values), depth, found)?;
            }
            Ok(())
        }
        Plan::Join(join) => follow_join(join, keys, depth, found),
        Plan::OneRow
        | Plan::Scan { .. }
        | Plan::Shared { .. }
        | Plan::Project { .. }
        | Plan::Limit { .. } => Ok(()),
    }
}

/// A side whose missing rows the join replaces with NULLs must keep all of its rows.
fn follow_join<'p>(
    join: &'p mut Join,
    mut keys: Vec<Key>,
    depth: usize,
    found: &mut Vec<Receiver<'p>>,
) -> Result<()> {
    match join.kind {
        JoinKind::Full => Ok(()),
        JoinKind::Inner => {
            let equal = equals(&keys, &join.conditions);
            keys.extend(equal);
            keys.truncate(MAX_EQUALS);
            follow(&mut join.left, keys.clone(), depth, found)?;
            follow(&mut join.right, keys, depth, found)
        }
        _ => follow(&mut join.left, shuffled(keys), depth, found),
    }
}

/// Returns the keys that follow where conditions equate one of their columns with another.
fn equals(keys: &[Key], conditions: &[Expr]) -> Vec<Key> {
    let pairs = conditions.iter().filter_map(equated_columns);
    let mut equal = Vec::new();
    for (one, other) in pairs.flat_map(|(left, right)| [(left, right), (right, left)]) {
        let uses_one = |key: &&Key| key.value.columns().any(|column| column == one);
        if one.data_type == other.data_type {
            let affected: Vec<_> = keys.iter().filter(uses_one).cloned().collect();
            equal.extend(replaced(&affected, &vec![(one.clone(), other.expr())]));
        }
    }
    shuffled(equal)
}

fn replaced(keys: &[Key], columns: &Definitions) -> Vec<Key> {
    let values = columns.iter().cloned().collect();
    let replace = |key: &Key| Key {
        value: key.value.substitute(&values),
        ..*key
    };
    let is_small = |key: &Key| key.value.size <= MAX_INLINED_NODES;
    keys.iter().map(replace).filter(is_small).collect()
}

fn shuffled(mut keys: Vec<Key>) -> Vec<Key> {
    for key in &mut keys {
        key.is_shuffled = true;
    }
    keys
}

fn grouped(mut keys: Vec<Key>) -> Vec<Key> {
    for key in &mut keys {
        key.is_grouped = true;
    }
    keys
}

/// Chooses among a scan's keys, and prefers one that prunes partitions.
fn receiver_of(scan: &mut Plan, keys: Vec<Key>) -> Result<Option<Receiver<'_>>> {
    let Plan::Scan {
        source, columns, ..
    } = &*scan
    else {
        return Ok(None);
    };
    let positions = source.partition_positions()?;
    let by_partition: Columns = columns
        .iter()
        .filter(|(_, position)| positions.contains(position))
        .map(|(column, _)| column.clone())
        .collect();
    let is_by_partition = |key: &Key| key.value.uses_only(&by_partition);
    let best = keys.iter().find(|key| is_by_partition(key));
    Ok(best.or(keys.first()).map(|key| Receiver {
        scan,
        key: key.value.clone(),
        is_by_partition: is_by_partition(key),
        is_shuffled: key.is_shuffled,
        is_grouped: key.is_grouped,
        is_clustered: false,
    }))
}
