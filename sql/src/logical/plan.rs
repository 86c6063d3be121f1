//! The operators of a logical plan.

use std::sync::Arc;

use redeal_common::Result;
use redeal_functions::SortOrder;

use super::{Column, Columns, Expr, Statistics};
use crate::input::InputExec;

/// Columns with the expressions that give their values.
pub(crate) type Definitions = Vec<(Column, Expr)>;

/// A plan with the columns that are wanted of it, in their order. It may give others too.
#[derive(Clone)]
pub(crate) struct Query {
    pub plan: Plan,
    pub columns: Vec<Column>,
}

/// An operator of a logical plan. The columns of an operator's input pass through it, unless its
/// variant says otherwise.
#[derive(Clone, Default)]
pub(crate) enum Plan {
    /// One row without columns.
    #[default]
    OneRow,
    /// Gives the source's columns at these positions. The filters only tell the source what it may
    /// skip.
    Scan {
        source: Arc<dyn RowSource>,
        columns: Vec<(Column, usize)>,
        filters: Vec<Expr>,
    },
    /// Gives the columns at these positions of one of the builder's shared queries.
    Shared {
        query: usize,
        columns: Vec<(Column, usize)>,
    },
    /// Keeps the rows that meet all conditions. A condition sees only the rows that met all those
    /// before it.
    Filter {
        input: Box<Plan>,
        conditions: Vec<Expr>,
    },
    /// Adds columns.
    Extend {
        input: Box<Plan>,
        columns: Definitions,
    },
    /// Gives these columns and no others. Only the last rule of the optimizer makes it.
    Project {
        input: Box<Plan>,
        columns: Definitions,
    },
    /// Gives only its keys and aggregates. Without keys it gives one row.
    Aggregate {
        input: Box<Plan>,
        keys: Definitions,
        aggregates: Definitions,
    },
    /// Adds window functions that have the same partition keys and sort keys.
    Window {
        input: Box<Plan>,
        functions: Definitions,
    },
    /// Repeats each row for each item of an array. If it is outer, a row without items stays with a
    /// NULL item.
    Generate {
        input: Box<Plan>,
        items: Expr,
        item: Column,
        is_outer: bool,
    },
    Join(Box<Join>),
    /// Gives only its own columns, which each arm fills by position. With one arm it renames and
    /// hides columns.
    Union {
        arms: Vec<Query>,
        columns: Vec<Column>,
    },
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
    },
    /// `DISTRIBUTE BY` and `SORT BY`: brings rows with equal keys into one task, and sorts the rows
    /// of each task.
    Distribute {
        input: Box<Plan>,
        keys: Vec<Expr>,
        order: Vec<SortKey>,
    },
    Limit {
        input: Box<Plan>,
        skip: usize,
        fetch: Option<usize>,
    },
}

#[derive(Clone)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub left: Plan,
    pub right: Plan,
    pub conditions: Vec<Expr>,
}

/// A right join is a left join with its sides exchanged.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Full,
    /// Gives the left rows that have a match.
    Semi,
    /// Gives the left rows that have no match.
    Anti,
    /// Gives the left rows, with a column that says whether each has a match.
    Mark(Column),
}

#[derive(Clone, PartialEq)]
pub(crate) struct SortKey {
    pub value: Expr,
    pub order: SortOrder,
}

/// A table or another source of rows that a plan starts from.
pub(crate) trait RowSource: Send + Sync {
    /// Makes the leaf operator that reads these columns. The leaf may give more columns, so the
    /// result also lists the position in the source of each column that it gives.
    fn scan(
        &self,
        columns: &[(Column, usize)],
        filters: &[Expr],
    ) -> Result<(InputExec, Vec<usize>)>;

    /// Describes what such a scan would read.
    fn statistics(&self, columns: &[(Column, usize)], filters: &[Expr]) -> Result<Statistics>;

    /// Returns the positions of the source's partition columns.
    fn partition_positions(&self) -> Result<Vec<usize>> {
        Ok(Vec::new())
    }

    /// Says whether the source is the table that the statement changes.
    fn is_target(&self) -> bool {
        false
    }
}

impl JoinKind {
    /// Whether the right side's columns are among the join's.
    pub fn gives_right(&self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Full)
    }
}

impl SortKey {
    /// Keys for this order under which NULL is the least value inside an array or a struct,
    /// wherever a NULL key goes.
    pub fn with_nulls_apart(self) -> Vec<Self> {
        let SortOrder {
            descending,
            nulls_first,
        } = self.order;
        if !self.value.data_type.is_nested() || nulls_first != descending {
            return vec![self];
        }
        let nulls = Self {
            value: self.value.clone().null_test(),
            order: SortOrder {
                descending,
                nulls_first,
            },
        };
        vec![
            nulls,
            Self {
                value: self.value,
                order: SortOrder {
                    descending,
                    nulls_first: !descending,
                },
            },
        ]
    }

    pub fn ascending(value: Expr) -> Self {
        Self {
            value: value.normalized(),
            order: SortOrder {
                descending: false,
                nulls_first: true,
            },
        }
    }

    pub fn descending(value: Expr) -> Self {
        Self {
            value: value.normalized(),
            order: SortOrder {
                descending: true,
                nulls_first: false,
            },
        }
    }
}

impl Query {
    pub fn values(&self) -> Vec<Expr> {
        self.columns.iter().map(Column::expr).collect()
    }

    /// A plan that gives just the query's columns, renamed to the given columns.
    pub fn renamed(self, columns: Vec<Column>) -> Plan {
        Plan::Union {
            arms: vec![self],
            columns,
        }
    }
}

impl Plan {
    pub fn filter(self, conditions: impl IntoIterator<Item = Expr>) -> Self {
        let conditions: Vec<_> = conditions
            .into_iter()
            .flat_map(|condition| condition.conjuncts())
            .collect();
        if conditions.is_empty() {
            self
        } else {
            Self::Filter {
                input: Box::new(self),
                conditions,
            }
        }
    }

    pub fn extend(self, columns: Definitions) -> Self {
        if columns.is_empty() {
            self
        } else {
            Self::Extend {
                input: Box::new(self),
                columns,
            }
        }
    }

    /// Adds columns below a final `DISTRIBUTE BY` and `SORT BY`, which a write takes over.
    pub fn extend_below_layout(self, columns: Definitions) -> Self {
        match self {
            Self::Distribute { input, keys, order } => Self::Distribute {
                input: Box::new(input.extend(columns)),
                keys,
                order,
            },
            other => other.extend(columns),
        }
    }

    pub fn join(
        self,
        kind: JoinKind,
        right: Self,
        conditions: impl IntoIterator<Item = Expr>,
    ) -> Self {
        let conditions = conditions
            .into_iter()
            .flat_map(|condition| condition.conjuncts())
            .collect();
        Self::Join(Box::new(Join {
            kind,
            left: self,
            right,
            conditions,
        }))
    }

    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::OneRow | Self::Scan { .. } | Self::Shared { .. } => Vec::new(),
            Self::Join(join) => vec![&join.left, &join.right],
            Self::Union { arms, .. } => arms.iter().map(|arm| &arm.plan).collect(),
            Self::Filter { input, .. }
            | Self::Extend { input, .. }
            | Self::Project { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Generate { input, .. }
            | Self::Sort { input, .. }
            | Self::Distribute { input, .. }
            | Self::Limit { input, .. } => vec![input],
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::OneRow | Self::Scan { .. } | Self::Shared { .. } => Vec::new(),
            Self::Join(join) => vec![&mut join.left, &mut join.right],
            Self::Union { arms, .. } => arms.iter_mut().map(|arm| &mut arm.plan).collect(),
            Self::Filter { input, .. }
            | Self::Extend { input, .. }
            | Self::Project { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Generate { input, .. }
            | Self::Sort { input, .. }
            | Self::Distribute { input, .. }
            | Self::Limit { input, .. } => vec![input],
        }
    }

    /// The same operator over changed inputs.
    pub fn map_inputs(mut self, mut change: impl FnMut(Self) -> Result<Self>) -> Result<Self> {
        for input in self.inputs_mut() {
            *input = change(std::mem::take(input))?;
        }
        Ok(self)
    }

    /// The operator and all those below it, without those of shared queries.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.inputs());
            Some(next)
        })
    }

    /// The expressions that this operator evaluates.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::OneRow
            | Self::Scan { .. }
            | Self::Shared { .. }
            | Self::Union { .. }
            | Self::Limit { .. } => Vec::new(),
            Self::Filter { conditions, .. } => conditions.iter().collect(),
            Self::Join(join) => join.conditions.iter().collect(),
            Self::Extend { columns, .. }
            | Self::Project { columns, .. }
            | Self::Window {
                functions: columns, ..
            } => columns.iter().map(|(_, value)| value).collect(),
            Self::Aggregate {
                keys, aggregates, ..
            } => keys
                .iter()
                .chain(aggregates)
                .map(|(_, value)| value)
                .collect(),
            Self::Generate { items, .. } => vec![items],
            Self::Sort { keys, .. } => keys.iter().map(|key| &key.value).collect(),
            Self::Distribute { keys, order, .. } => keys
                .iter()
                .chain(order.iter().map(|key| &key.value))
                .collect(),
        }
    }

    /// Whether this operator or one below it has an expression that passes the test.
    pub fn has_expression(&self, test: impl Fn(&Expr) -> bool) -> bool {
        self.nodes()
            .any(|node| node.expressions().into_iter().any(&test))
    }

    /// The columns that this operator makes, as against those that pass through it.
    pub fn own_columns(&self) -> Vec<&Column> {
        match self {
            Self::Scan { columns, .. } | Self::Shared { columns, .. } => {
                columns.iter().map(|(own, _)| own).collect()
            }
            Self::Extend { columns, .. }
            | Self::Project { columns, .. }
            | Self::Window {
                functions: columns, ..
            } => columns.iter().map(|(own, _)| own).collect(),
            Self::Aggregate {
                keys, aggregates, ..
            } => keys.iter().chain(aggregates).map(|(own, _)| own).collect(),
            Self::Generate { item, .. } => vec![item],
            Self::Union { columns, .. } => columns.iter().collect(),
            Self::Join(join) if let JoinKind::Mark(mark) = &join.kind => vec![mark],
            _ => Vec::new(),
        }
    }

    /// All columns that the plan gives.
    pub fn columns(&self) -> Columns {
        let mut columns = Columns::new();
        let mut pending = vec![self];
        while let Some(node) = pending.pop() {
            columns.extend(node.own_columns().into_iter().cloned());
            match node {
                Self::Project { .. } | Self::Aggregate { .. } | Self::Union { .. } => {}
                Self::Join(join) if !join.kind.gives_right() => pending.push(&join.left),
                other => pending.extend(other.inputs()),
            }
        }
        columns
    }

    /// Whether the plan uses a column that it does not make, as a correlated subquery does.
    pub fn has_parameters(&self) -> bool {
        let made: Columns = self.nodes().flat_map(Self::own_columns).cloned().collect();
        self.has_expression(|expr| !expr.uses_only(&made))
    }
}
