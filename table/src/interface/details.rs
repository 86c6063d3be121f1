//! What `DESCRIBE DETAIL` says of a table, beyond its definition and its files.

/// The facts about a table that only its format knows.
#[derive(Debug, Default)]
pub struct Details {
    /// The name of the table's format, such as `delta`.
    pub format: Option<String>,
}
