//! What `DESCRIBE DETAIL` says of a table, beyond its definition and its files.

/// The facts about a table that only its format knows.
#[derive(Debug, Default)]
pub struct Details {
    /// The name of the table's format, such as `delta`.
    pub format: Option<String>,
    /// The id that tells the table from an earlier or later one in its place.
    pub id: Option<String>,
    /// When the table was created, in milliseconds since 1970.
    pub created_ms: Option<i64>,
    /// The versions of the format's protocol that a reader and a writer need.
    pub protocol: Option<(u32, u32)>,
    /// The features that a writer must know.
    pub features: Vec<String>,
    /// Whether the table holds the full path of its own folder, so that the folder cannot move.
    pub knows_its_location: bool,
}
