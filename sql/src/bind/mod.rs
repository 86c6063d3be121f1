//! The binder, which turns a query's syntax into a typed logical plan by Spark's rules.
//!
//! It resolves every name and inserts every cast. It takes each node of the syntax tree apart
//! without `..`, so a clause that the parser learns cannot be ignored here: the code does not
//! compile until the clause is heeded or refused.

mod calls;
mod change_feed;
mod decorrelate;
mod expressions;
mod frames;
mod grouping;
mod joins;
mod literals;
mod queries;
mod relations;
mod reshape;
mod routines;
mod scope;
mod select;
mod set_operations;
mod shared_source;
mod special;
mod subqueries;
mod views;
mod windows;

pub(crate) use calls::function_named;
pub(crate) use expressions::{bind_condition, bind_row_value};
pub(crate) use joins::join_on;
pub(crate) use queries::{bind_over, bind_query, with_ctes};
pub(crate) use relations::{BoundRelation, bind_relation, bind_table, rows_of_batch};
pub(crate) use routines::check_function;
pub(crate) use scope::{Names, Scope};
pub(crate) use subqueries::{filter, lift_subqueries};
pub(crate) use views::with_sparks_defaults;
