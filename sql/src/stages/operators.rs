//! Names a plan's operators and their keys in the words of SQL, for `EXPLAIN` and a job's page.

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use itertools::Itertools;
use redeal_proto::{Operator, ShuffleKey};

use super::{Key, Plan, window_functions};
use crate::input::{InputExec, ROW_ID};
use crate::stage::SCAN;

/// Lists every node of a plan, each before its inputs. A task numbers them in the same order.
pub(super) fn operators_of(plan: &Plan) -> Vec<Operator> {
    let mut operators = Vec::new();
    let mut pending = vec![(plan, 0)];
    while let Some((node, depth)) = pending.pop() {
        let operator = describe(node);
        let below = depth + u32::from(operator.is_some());
        pending.extend(
            node.children()
                .into_iter()
                .rev()
                .map(|input| (input, below)),
        );
        operators.push(Operator {
            depth,
            ..operator.unwrap_or_default()
        });
    }
    operators
}

pub(super) fn shuffle_key(key: &Key) -> ShuffleKey {
    ShuffleKey {
        name: name_of(key),
        column: key.downcast_ref::<Column>().map(|own| own.index() as u32),
    }
}

pub(super) fn name_of(key: &Key) -> String {
    let name = match key.downcast_ref::<Column>() {
        Some(column) => without_number(column.name()).to_owned(),
        None => key.to_string(),
    };
    if name == "#hash" || name.contains("row_hash(") {
        return "a hash of the row".into();
    }
    name.replace(ROW_ID, "row id")
}

/// Removes the number that makes the name of an aggregate or of its key unique.
fn without_number(name: &str) -> &str {
    match name.rsplit_once('#') {
        Some((own, number)) if number.parse::<u32>().is_ok() => own,
        _ => name,
    }
}

fn shown(action: impl Into<String>, detail: impl Into<String>) -> Option<Operator> {
    Some(Operator {
        depth: 0,
        action: action.into(),
        detail: detail.into(),
    })
}

fn describe(node: &Plan) -> Option<Operator> {
    if let Some(input) = node.downcast_ref::<InputExec>() {
        match (input.stage, &input.scan) {
            (Some(stage), _) => shown(format!("read stage {stage}"), ""),
            (None, scan) => shown(SCAN, &scan.as_ref()?.name),
        }
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        shown("filter", name_of(filter.predicate()))
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        describe_projection(projection)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        describe_aggregate(aggregate)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let equality =
            |(left, right): &(Key, Key)| format!("{} = {}", name_of(left), name_of(right));
        let rest = join.filter().map(|filter| name_of(filter.expression()));
        let conditions = join.on().iter().map(equality).chain(rest).join(" AND ");
        shown(join_name(*join.join_type()), format!("on {conditions}"))
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        let condition = join.filter().map(|filter| name_of(filter.expression()));
        let action = format!("{} of every pair of rows", join_name(*join.join_type()));
        shown(action, format!("on {}", condition.unwrap_or("true".into())))
    } else if node.is::<CrossJoinExec>() {
        shown("cross join", "")
    } else if let Some(sort) = node.downcast_ref::<SortExec>() {
        let keys = format!("by {}", sort_keys(sort.expr()));
        match sort.fetch() {
            Some(rows) => shown(format!("keep the first {rows} rows"), keys),
            None => shown("sort", keys),
        }
    } else if let Some(functions) = window_functions(node) {
        let window = functions.first().map(|first| window_of(first.as_ref()))?;
        let mut names = functions.iter().map(|own| without_number(own.name()));
        shown("window", format!("{} over ({window})", names.join(", ")))
    } else if node.is::<GlobalLimitExec>() || node.is::<LocalLimitExec>() {
        shown("limit", node.fetch().iter().join(""))
    } else if node.is::<UnnestExec>() {
        shown("explode", "")
    } else {
        None
    }
}

/// The constants, hashes and sort keys that a projection adds count as the work of the stage's shuffle.
fn describe_projection(projection: &ProjectionExec) -> Option<Operator> {
    let is_computed = |value: &&Key| !value.children().is_empty() || value.is_volatile_node();
    let columns = projection.expr().iter();
    let named = columns.filter(|own| !own.alias.starts_with('#'));
    let computed = named.map(|own| &own.expr).filter(is_computed);
    let values = computed.map(name_of).join(", ");
    shown("compute", &values).filter(|_| !values.is_empty())
}

fn describe_aggregate(aggregate: &AggregateExec) -> Option<Operator> {
    let keys = aggregate.group_expr().expr().iter();
    let keys = keys.map(|(_, name)| without_number(name)).join(", ");
    let functions = aggregate.aggr_expr().iter();
    let functions = functions.map(|own| without_number(own.name())).join(", ");
    let (action, detail) = if functions.is_empty() {
        ("distinct", keys)
    } else if keys.is_empty() {
        ("aggregate", functions)
    } else {
        ("aggregate", format!("{functions} by {keys}"))
    };
    match aggregate.mode() {
        AggregateMode::Partial | AggregateMode::PartialReduce => {
            shown(format!("partial {action}"), detail)
        }
        _ => shown(action, detail),
    }
}

/// The sides of a join may have changed places, so its name has no left or right.
fn join_name(join_type: JoinType) -> &'static str {
    match join_type {
        JoinType::Inner => "join",
        JoinType::Left | JoinType::Right => "outer join",
        JoinType::Full => "full join",
        JoinType::LeftSemi | JoinType::RightSemi => "semi join",
        JoinType::LeftAnti | JoinType::RightAnti => "anti join",
        JoinType::LeftMark | JoinType::RightMark => "existence join",
    }
}

fn sort_keys(keys: &[PhysicalSortExpr]) -> String {
    let key = |key: &PhysicalSortExpr| {
        let direction = if key.options.descending { " DESC" } else { "" };
        format!("{}{direction}", name_of(&key.expr))
    };
    keys.iter().map(key).join(", ")
}

fn window_of(function: &dyn WindowExpr) -> String {
    let partitions = function.partition_by().iter().map(name_of).join(", ");
    let order = sort_keys(function.order_by());
    [("PARTITION BY", partitions), ("ORDER BY", order)]
        .into_iter()
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(clause, keys)| format!("{clause} {keys}"))
        .join(" ")
}
