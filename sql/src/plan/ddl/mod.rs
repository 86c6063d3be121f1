//! The statements that create, alter and drop tables and databases.

mod alter;
mod clauses;
mod clone;
mod columns;
mod create;
mod drop;
mod external_partitions;
mod partitions;

pub(super) use alter::plan_alter_table;
pub(super) use create::{plan_create_database, plan_create_table};
pub(super) use drop::{plan_drop_database, plan_drop_table, plan_missing};
