//! Where Spark's meaning of types and operators differs from DataFusion's.

mod distinct;
mod operators;
mod relations;
mod rules;
mod subqueries;
mod types;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::optimizer::analyzer::Analyzer;
use datafusion::prelude::SessionConfig;
use datafusion_spark::planner::SparkFunctionPlanner;

pub(crate) use distinct::count_first_rows;
pub(crate) use relations::{Relations, reconcile_unions};
pub(crate) use rules::{normalize_keys, normalized};
pub(crate) use types::{SparkTypes, data_type};

/// The same in the planner and in every task. Nothing in it depends on the machine.
pub(crate) fn session_config(timezone: &str) -> SessionConfig {
    let mut config = SessionConfig::new().with_target_partitions(1);
    let options = config.options_mut();
    options.execution.time_zone = Some(timezone.to_owned());
    options.execution.enable_ansi_mode = true;
    options.execution.enable_recursive_ctes = false;
    // The default reserve would be most of the smallest task budget.
    options.execution.sort_spill_reservation_bytes = 2 << 20;
    // Merging the batches of a full small pool would need room for their keys once more.
    options.execution.sort_in_place_threshold_bytes = 16 << 20;
    // A subquery must become a join, whose inputs are stages.
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.collect_spans = true;
    options.sql_parser.default_null_ordering = "nulls_min".into();
    // A sort in a subquery may stand for DISTRIBUTE BY.
    options.sql_parser.enable_subquery_sort_elimination = false;
    config
}

/// It has no physical optimizer, which is where DataFusion adds the operators that interleave rows by timing.
pub(crate) fn session_state(timezone: &str) -> SessionState {
    let mut planners: Vec<Arc<dyn datafusion::logical_expr::planner::ExprPlanner>> =
        vec![Arc::new(operators::SparkOperators), Arc::new(SparkFunctionPlanner)];
    planners.extend(SessionStateDefaults::default_expr_planners());
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(subqueries::Subqueries));
    rules.push(Arc::new(rules::SparkSemantics));
    SessionStateBuilder::new()
        .with_config(session_config(timezone))
        .with_expr_planners(planners)
        .with_analyzer_rules(rules)
        .with_physical_optimizer_rules(Vec::new())
        .build()
}
