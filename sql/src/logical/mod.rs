//! The typed logical plan that the binder makes, the optimizer rewrites, and `physical` turns into
//! operators.
//!
//! A [`Column`] is known by a number and never by its name or position. Every cast is explicit, and
//! every call is bound.

mod builder;
pub(crate) mod evaluate;
mod expr;
mod grouping;
mod placeholders;
mod plan;
mod statistics;

pub(crate) use builder::{Builder, SharedQuery, bind_scalar};
pub(crate) use expr::*;
pub(crate) use plan::*;
pub(crate) use statistics::{BYTES_PER_ROW, ColumnStatistics, Statistics};
