//! Views and functions, which are texts with names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A view, as a catalog keeps it and as a receipt repeats it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The text of the query.
    pub text: String,
    /// The database of the query's names that have none, with its catalog's prefix.
    pub database: String,
    /// The view's columns, which stay as they were when the view was created.
    pub columns: Vec<ViewColumn>,
    /// The time zone of the session that created the view, in which its query is read.
    pub timezone: Option<String>,
    /// The view's comment.
    pub comment: Option<String>,
    /// The `TBLPROPERTIES`.
    pub properties: BTreeMap<String, String>,
    /// Why no query can use the view, if another engine has defined it in a way that redeal lacks.
    #[serde(skip)]
    pub obstacle: Option<String>,
}

/// One column of a view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewColumn {
    /// The column's name in the view.
    pub name: String,
    /// The name of the query's column that fills it. Without one, columns match by position.
    pub source: Option<String>,
    /// The column's type in SQL, such as `array<int>`.
    pub data_type: String,
    /// The column's comment.
    pub comment: Option<String>,
}

/// A function that is written in SQL, as the warehouse keeps it and as a receipt repeats it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFunction {
    /// The text of `CREATE FUNCTION`, from the parameters on.
    pub text: String,
    /// See [`View::database`].
    pub database: String,
    /// The time zone of the session that created the function.
    pub timezone: String,
}
