//! redeal's SQL: the Hive and Spark dialect, and the planner that turns a statement into stages.
//!
//! [`plan()`] takes a statement through these steps, and changes nothing that is stored:
//!
//! 1. `parse` reads it into a syntax tree.
//! 2. `plan` has a module for each kind of statement. For a query, `bind` makes a `logical` plan by
//!    Spark's rules, and `context` pins its tables.
//! 3. For a write, `plan::write` shapes the plan's output for the table, and takes over a final
//!    `DISTINCT`.
//! 4. `optimize` rewrites the plan, and `physical` turns it into DataFusion's operators. Their
//!    leaves come from `scan`, and their expressions are those of `logical::evaluate`. The optimizer
//!    may have a [`QueryRunner`] find the keys of a join's small side.
//! 5. `stages` cuts the operators at every point where rows must move between tasks.
//!
//! The result is a [`JobPlan`]. A worker turns a stage's plan back into operators with
//! [`decode_plan`].

#![warn(missing_docs)]

mod answers;
mod bind;
mod codec;
mod columns;
mod context;
mod errors;
#[cfg(test)]
mod fuzz;
mod input;
mod job;
mod logical;
mod names;
mod optimize;
mod parameters;
mod parse;
mod partitions;
mod physical;
mod plan;
mod request;
mod row_hash;
mod scan;
mod script;
mod session;
mod settings;
mod stage;
mod stages;
mod substitution;

pub use codec::{decode_plan, decode_reading, task_context};
pub use errors::{from_datafusion, to_datafusion};
pub use input::{FILE_NAME, InputExec, Inputs, ROW_ID};
pub use job::{
    Action, DryRun, Explanation, JobPlan, Overwrite, Plan, Replay, WritePlan, operator_text,
    vacuumed_files,
};
pub use logical::evaluate::is_from_expression;
pub use parameters::{bind, count_parameters};
pub use plan::{
    Checker, Description, Planned, Repairs, ResultColumns, TableDescription, describe,
    describe_table, plan,
};
pub use request::{QueryRunner, Request, recorded};
pub use row_hash::{ROW_HASH_VERSION, bucket_of_hash, hash_rows};
pub use scan::partition_filter;
pub use script::{Piece, Script};
pub use session::SessionState;
pub use settings::{DEFAULT_TASK_MEMORY, Settings};
pub use stage::{Branch, Stage, Tasks};
pub use stages::{WriteBuckets, WriteEstimate, bytes_per_writer, even_runs};
pub use substitution::{substitute, variable_name};
