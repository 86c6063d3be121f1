//! Functions of one line of CSV.

mod dialect;
mod open_csv;
mod read;
mod write;

pub(super) use open_csv::open_csv_line;
pub(super) use read::{from_csv, schema_of_csv};
pub(super) use write::{csv_line, to_csv};
