//! The syntax tree of queries and expressions. Names in it are as they were written.

use std::fmt;
use std::sync::Arc;

use redeal_common::Error;
use redeal_formats::{IntervalField, Type};
use redeal_functions::SortOrder;

use super::{Question, TableName};

/// A message quotes at most this many characters of an expression.
const MAX_QUOTED: usize = 160;

/// A place in a statement, counted from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub fn of(sql: &str, offset: usize) -> Self {
        let before = &sql[..offset];
        let last_line = before.rsplit('\n').next().unwrap_or_default();
        Self {
            line: before.matches('\n').count() + 1,
            column: last_line.chars().count() + 1,
        }
    }
}

/// A part of a statement's text.
#[derive(Clone, Default)]
pub(crate) struct Span {
    pub sql: Arc<str>,
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The text as it was written.
    pub fn text(&self) -> &str {
        &self.sql[self.start..self.end]
    }

    /// Gives an error this position in the statement, unless the error already has a position.
    pub fn locate(&self, error: Error) -> Error {
        if error.kind != redeal_common::ErrorKind::Invalid || error.message.starts_with("line ") {
            return error;
        }
        let Position { line, column } = Position::of(&self.sql, self.start);
        error.at(format!("line {line}, column {column}"))
    }
}

/// Shows the text on one line, cut short if it is long.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut chars = self.sql[self.start..self.end].chars();
        let shown: String = chars.by_ref().take(MAX_QUOTED).collect();
        f.write_str(&shown.split_whitespace().collect::<Vec<_>>().join(" "))?;
        f.write_str(if chars.next().is_some() { "…" } else { "" })
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: Box<ExprKind>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum ExprKind {
    Literal(Literal),
    /// A column, perhaps after its table's name and before those of its fields.
    Name(Vec<String>),
    Field(Expr, String),
    Star(Star),
    /// An operator or a special syntax that stands for a call of the function with this name.
    Operator(&'static str, Vec<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Expr),
    IsNull(Expr),
    /// `column = ''` in a `PARTITION` clause, where most tables take the empty string for NULL.
    IsEmptyPartition(Expr),
    Between {
        value: Expr,
        low: Expr,
        high: Expr,
    },
    InList(Expr, Vec<Expr>),
    /// `value = ANY (query)`, which `IN (query)` is too, or the same with another comparison.
    AnyOfQuery {
        value: Expr,
        comparison: &'static str,
        query: Query,
    },
    /// `LIKE ANY (…)` or `LIKE ALL (…)`, or the same with `ILIKE`.
    LikeList {
        function: &'static str,
        value: Expr,
        patterns: Vec<Expr>,
        needs_all: bool,
    },
    Exists(Query),
    Subquery(Query),
    Case {
        operand: Option<Expr>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Expr>,
    },
    Cast {
        value: Expr,
        to: Type,
        is_try: bool,
    },
    Call(Call),
    Lambda {
        parameters: Vec<String>,
        body: Expr,
    },
    /// `(a, b)`.
    Row(Vec<Expr>),
    /// `value AS name`, as a field of a row or a struct.
    Alias(Expr, String),
}

#[derive(Clone, Debug)]
pub(crate) enum Literal {
    Null,
    Boolean(bool),
    /// A number as it was written, with its sign and its suffix.
    Number(String),
    String(String),
    Hex(String),
    /// A `?` of a prepared statement, with the number of those before it.
    Parameter(usize),
    /// A string after `DATE`, `TIMESTAMP` or another type's name. Of `TIMESTAMP_NTZ`, the text may
    /// name no zone.
    Typed(Type, String),
    /// The text of an interval: a value for these fields, or else a list of numbers and units.
    Interval(String, Option<(IntervalField, IntervalField)>),
}

/// `*` or `t.*`, with the columns and fields after `EXCEPT`.
#[derive(Clone, Debug)]
pub(crate) struct Star {
    pub qualifier: Vec<String>,
    pub except: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    /// The function's name, in lower case.
    pub name: String,
    pub arguments: Vec<Expr>,
    /// The arguments that are written as `name => value`.
    pub named_arguments: Vec<(String, Expr)>,
    pub distinct: bool,
    pub within_group: Vec<SortKey>,
    pub filter: Option<Expr>,
    pub ignore_nulls: Option<bool>,
    pub over: Option<Window>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Window {
    /// The named window that this one is, or adds to.
    pub base: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub is_range: bool,
    pub start: FrameBound,
    pub end: FrameBound,
}

/// One end of a window's frame. A bound without a distance is `UNBOUNDED`.
#[derive(Clone, Debug)]
pub(crate) enum FrameBound {
    Preceding(Option<Expr>),
    CurrentRow,
    Following(Option<Expr>),
}

#[derive(Clone, Debug)]
pub(crate) struct SortKey {
    pub value: Expr,
    pub order: SortOrder,
}

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub ctes: Vec<Cte>,
    pub body: QueryBody,
    pub arrangement: Arrangement,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
}

/// The clause that orders a query's rows.
#[derive(Clone, Debug)]
pub(crate) enum Arrangement {
    None,
    OrderBy(Vec<SortKey>),
    /// `DISTRIBUTE BY`, `SORT BY` or both, which `CLUSTER BY` stands for.
    Distribute {
        keys: Vec<Expr>,
        sort_by: Vec<SortKey>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Cte {
    pub alias: Alias,
    pub query: Query,
}

#[derive(Clone, Debug)]
pub(crate) enum QueryBody {
    Select(Box<Select>),
    Nested(Box<Query>),
    /// The operations apply from left to right.
    SetOperations(Box<QueryBody>, Vec<(SetOperation, QueryBody)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SetOperation {
    pub operator: SetOperator,
    pub keeps_duplicates: bool,
    pub by_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetOperator {
    Union,
    Except,
    Intersect,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Select {
    pub distinct: bool,
    pub items: Vec<SelectItem>,
    pub from: Option<Relation>,
    pub filter: Option<Expr>,
    pub group_by: Option<Vec<Grouping>>,
    pub having: Option<Expr>,
    pub windows: Vec<(String, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct SelectItem {
    pub value: Expr,
    /// The item's aliases. Only a generator has several.
    pub aliases: Vec<String>,
    /// The name of the column if it has no alias, and is no column or field itself.
    pub implied_name: String,
}

/// An item of `GROUP BY`.
#[derive(Clone, Debug)]
pub(crate) enum Grouping {
    /// Keys that are in every set that this item gives.
    Keys(Vec<Expr>),
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    Sets(Vec<Grouping>),
    /// Hive's `GROUP BY a, b GROUPING SETS (…)`.
    SetsOf(Vec<Expr>, Vec<Grouping>),
}

#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub name: String,
    pub columns: Vec<String>,
}

/// What `FROM` reads.
#[derive(Clone, Debug)]
pub(crate) enum Relation {
    /// What a query without `FROM` reads.
    OneRow,
    Table(TableName, Span),
    Subquery(Box<Query>),
    /// `range(…)` or a generator.
    Function(Box<Call>, Span),
    /// A `VALUES` list, in which each row is a value or an [`ExprKind::Row`].
    Values(Vec<Expr>),
    Alias(Box<Relation>, Alias),
    Join(Box<Join>),
    LateralView(Box<LateralView>),
    Pivot(Box<Pivot>),
    Unpivot(Box<Unpivot>),
    /// The answer to a statement such as `DESCRIBE HISTORY`.
    Answer(Box<Question>, Span),
    /// The source of `FROM … INSERT`, as one of its inserts reads it.
    Shared(Box<Relation>),
    /// What the inserts of `FROM … INSERT … INSERT` need of its source.
    Needed(Box<Needed>),
}

/// The rows and the columns of a source that some inserts may use.
#[derive(Clone, Debug)]
pub(crate) struct Needed {
    pub source: Relation,
    /// See [`MultiInsert::filters`](super::MultiInsert::filters).
    pub filters: Vec<Option<Expr>>,
    /// See [`MultiInsert::words`](super::MultiInsert::words).
    pub words: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub left: Relation,
    pub right: Relation,
    pub is_lateral: bool,
    pub condition: JoinCondition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    LeftAnti,
    RightSemi,
    RightAnti,
}

#[derive(Clone, Debug)]
pub(crate) enum JoinCondition {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}

#[derive(Clone, Debug)]
pub(crate) struct LateralView {
    pub input: Relation,
    pub generator: Expr,
    pub is_outer: bool,
    pub alias: Alias,
}

#[derive(Clone, Debug)]
pub(crate) struct Pivot {
    pub input: Relation,
    pub aggregates: Vec<SelectItem>,
    pub columns: Vec<Expr>,
    pub values: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub(crate) struct Unpivot {
    pub input: Relation,
    pub includes_nulls: bool,
    pub value_columns: Vec<String>,
    pub name_column: String,
    /// The columns that make up each row, and what the row is called if not after them.
    pub groups: Vec<(Vec<Expr>, Option<String>)>,
}

impl Expr {
    /// Another expression that stands in the same place.
    pub fn beside(&self, kind: ExprKind) -> Self {
        Self {
            kind: Box::new(kind),
            span: self.span.clone(),
        }
    }
}

impl Select {
    /// Whether the select reads the source of `FROM … INSERT`.
    pub fn has_shared_source(&self) -> bool {
        let mut from = self.from.as_ref();
        while let Some(Relation::LateralView(view)) = from {
            from = Some(&view.input);
        }
        matches!(from, Some(Relation::Shared(_)))
    }
}

impl Query {
    /// The query with a `WITH` clause before it.
    pub fn after(self, ctes: Vec<Cte>) -> Self {
        Self {
            ctes,
            body: QueryBody::Nested(Box::new(self)),
            arrangement: Arrangement::None,
            limit: None,
            offset: None,
        }
    }

    /// The query's `SELECT`, unless it is a set operation.
    pub fn only_select(&self) -> Option<&Select> {
        match &self.body {
            QueryBody::Select(select) => Some(select),
            QueryBody::Nested(inner) => inner.only_select(),
            QueryBody::SetOperations(..) => None,
        }
    }

    /// `SELECT * FROM relation`.
    pub fn all_of(relation: Relation, span: Span) -> Self {
        let star = Expr {
            kind: Box::new(ExprKind::Star(Star {
                qualifier: Vec::new(),
                except: Vec::new(),
            })),
            span,
        };
        let items = vec![SelectItem {
            value: star,
            aliases: Vec::new(),
            implied_name: String::new(),
        }];
        let body = QueryBody::Select(Box::new(Select {
            items,
            from: Some(relation),
            ..Select::default()
        }));
        Self {
            ctes: Vec::new(),
            body,
            arrangement: Arrangement::None,
            limit: None,
            offset: None,
        }
    }
}
