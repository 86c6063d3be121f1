//! Decides which column of a query, or which constant, fills each column of a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::datatypes::{Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::Conversion;

use crate::logical::{Builder, Expr};

#[derive(Clone, Debug)]
pub(crate) enum Fill {
    /// The column is filled from the query's column at this position.
    Query(usize),
    /// The column is filled with a constant, given as an array of one row.
    Constant(ArrayRef),
}

impl Fill {
    /// A column that the statement leaves out is filled with an untyped NULL.
    pub fn is_omitted(&self) -> bool {
        matches!(self, Self::Constant(value) if value.data_type().is_null())
    }

    /// Returns the expression that fills the column, for a query that gives these `outputs`.
    pub fn value(&self, builder: &Builder, outputs: &[Expr]) -> Expr {
        match self {
            Self::Query(at) => outputs[*at].clone(),
            Self::Constant(value) => builder.literal(Arc::clone(value)),
        }
    }
}

/// How an `INSERT` names the table's columns.
#[derive(Default)]
pub(crate) struct Naming {
    /// The `PARTITION` clause, with a value for each static column.
    pub partition: Vec<(String, Option<ArrayRef>)>,
    pub columns: Vec<String>,
    pub by_name: bool,
}

impl Naming {
    pub fn all(columns: &Fields) -> Self {
        Self {
            columns: columns.iter().map(|field| field.name().clone()).collect(),
            ..Self::default()
        }
    }
}

/// Finds a table's columns by name. An exact name wins over one in another letter case.
struct Positions<'a> {
    exact: HashMap<&'a str, usize>,
    in_lower_case: HashMap<String, usize>,
}

impl<'a> Positions<'a> {
    fn of(table: &'a Fields) -> Self {
        let mut exact = HashMap::new();
        let mut in_lower_case = HashMap::new();
        for (at, field) in table.iter().enumerate() {
            exact.entry(field.name().as_str()).or_insert(at);
            in_lower_case
                .entry(field.name().to_lowercase())
                .or_insert(at);
        }
        Self {
            exact,
            in_lower_case,
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        let exact = self.exact.get(name);
        exact
            .or_else(|| self.in_lower_case.get(&name.to_lowercase()))
            .copied()
    }
}

/// Returns what fills each of the table's columns. `keys` are the positions of the table's
/// partition columns.
pub(crate) fn fill_columns(
    table: &Fields,
    keys: &[usize],
    query: &Fields,
    naming: &Naming,
    notices: &mut Vec<String>,
) -> Result<Vec<Fill>> {
    let positions = Positions::of(table);
    let position = |name: &str| {
        let hint = "to have a write add columns, run it after SET redeal.schema.merge=true";
        positions.find(name).ok_or_else(|| {
            Error::invalid(format!("the table has no column `{name}`")).with_hint(hint)
        })
    };
    let mut fills: Vec<Option<Fill>> = vec![None; table.len()];
    let mut fill = |at: usize, with: Fill| match fills[at].replace(with) {
        Some(_) => Err(Error::invalid(format!(
            "column `{}` is given twice",
            table[at].name()
        ))),
        None => Ok(()),
    };

    let mut open: Vec<usize> = (0..table.len()).collect();
    for (name, value) in &naming.partition {
        let at = position(name).ok().filter(|at| keys.contains(at));
        let at = at.ok_or_else(|| {
            Error::invalid(format!("`{name}` is not a partition column of the table"))
        })?;
        if let Some(value) = value {
            fill(at, Fill::Constant(constant(value, &table[at])?))?;
            open.retain(|other| *other != at);
        }
    }

    let query_names = || query.iter().map(|field| field.name().as_str());
    let targets = if naming.by_name {
        query_names().map(position).collect::<Result<_>>()?
    } else if naming.columns.is_empty() {
        let named = query_names().map(|name| positions.find(name)).collect();
        by_position(open, keys, named, notices)
    } else {
        naming
            .columns
            .iter()
            .map(|name| position(name))
            .collect::<Result<Vec<_>>>()?
    };
    if targets.len() != query.len() {
        let names: Vec<_> = targets
            .iter()
            .map(|at| table[*at].name().as_str())
            .collect();
        let given = query.len();
        let wanted = targets.len();
        return Err(Error::invalid(format!(
            "the query gives {given} columns, but {wanted} are needed: {}",
            names.join(", ")
        )));
    }
    for (from, at) in targets.into_iter().enumerate() {
        Conversion::Store.check(
            query[from].data_type(),
            table[at].data_type(),
            table[at].name(),
        )?;
        fill(at, Fill::Query(from))?;
    }
    Ok(fills
        .into_iter()
        .map(|fill| fill.unwrap_or_else(|| Fill::Constant(Arc::new(NullArray::new(1)))))
        .collect())
}

/// Returns the table column that each query column fills, which goes by the table's order. Hive
/// puts partition columns last wherever the table has them, so a query whose last columns bear
/// their names is taken that way. `named` is the table column that each query column is named like.
fn by_position(
    open: Vec<usize>,
    keys: &[usize],
    named: Vec<Option<usize>>,
    notices: &mut Vec<String>,
) -> Vec<usize> {
    let dynamic: Vec<_> = keys
        .iter()
        .copied()
        .filter(|key| open.contains(key))
        .collect();
    let keys_last = named.ends_with(&dynamic.iter().copied().map(Some).collect::<Vec<_>>());
    let targets: Vec<_> = if keys_last {
        open.iter()
            .filter(|at| !dynamic.contains(at))
            .chain(&dynamic)
            .copied()
            .collect()
    } else {
        open
    };
    let all_named: HashSet<_> = named.iter().flatten().collect();
    let same_names =
        targets.len() == named.len() && targets.iter().all(|at| all_named.contains(at));
    if same_names
        && targets
            .iter()
            .zip(&named)
            .any(|(at, name)| Some(*at) != *name)
    {
        notices.push(
            "the query has the table's column names in another order; \
             columns match by position unless you write BY NAME"
                .into(),
        );
    }
    targets
}

fn constant(value: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    Conversion::Store.check(value.data_type(), column.data_type(), column.name())?;
    Conversion::Store
        .apply(value, column)
        .map_err(Error::invalid)
}
