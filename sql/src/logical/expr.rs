//! Typed expressions.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::util::display::array_value_to_string;
use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition};
use itertools::Itertools;
use redeal_common::Result;
use redeal_formats::Type;
use redeal_formats::cast::{OnFailure, can_fail};
use redeal_functions::aggregates::Aggregate;
use redeal_functions::{Call, Constant, Scalar, SortOrder};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::logical::evaluate::{Builtin, Draw, ValueSet};

/// The variable that [`Kind::Let`] binds. An inner `Let` hides the variable of an outer one.
pub(crate) const LET_VARIABLE: u32 = u32::MAX;

/// An expression replaces its column inside another expression only while the result has at most
/// this many nodes.
pub(crate) const MAX_INLINED_NODES: usize = 400;

pub(crate) type Columns = BTreeSet<Column>;
pub(crate) type Substitution = HashMap<Column, Expr>;

/// A column of a plan. Its number alone tells it from others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Column {
    pub id: u32,
    /// The name is used only by `EXPLAIN` and by messages.
    pub name: Arc<str>,
    pub data_type: Type,
    /// The length to which the values of a `CHAR(n)` column are padded.
    pub char_length: Option<u32>,
}

/// An expression. Clones share their nodes.
#[derive(Clone)]
pub(crate) struct Expr(Arc<Node>);

#[derive(Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    pub arguments: Vec<Expr>,
    pub data_type: Type,
    /// The statement's text for the expression, which an error quotes.
    pub origin: Option<Arc<str>>,
    /// Whether the expression is a constant that was written as a literal.
    pub is_literal: bool,
    /// Whether some row can make the expression, or an expression inside it, fail.
    pub can_fail: bool,
    /// Whether the expression may give different values for equal rows.
    pub is_volatile: bool,
    pub has_subquery: bool,
    /// The number of nodes in the expression.
    pub size: usize,
    hash: u64,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Column(Column),
    /// A parameter of a lambda, or [`LET_VARIABLE`].
    Variable(u32),
    Constant(Constant),
    Call(Arc<Bound<Scalar>>),
    Cast(OnFailure),
    /// `AND` and `OR` evaluate an operand only for the rows that those before it left undecided.
    And,
    Or,
    /// The conditions of a filter. It is `AND`, except that NULL decides a row as false does.
    All,
    Not,
    IsNull,
    /// `CASE`. Its arguments are pairs of a condition and a value, and then the value for all other
    /// rows.
    Case,
    Coalesce,
    InSet(Arc<ValueSet>),
    Field(usize),
    /// Evaluates its first argument once, for the second to use.
    Let,
    /// A lambda. Its argument is the body, in which these variables are the parameters.
    Lambda(Range<u32>),
    /// A condition that holds for every row of a batch in which its argument fails. So it may run
    /// before the guards.
    Lenient,
    Builtin(Builtin),
    Draw(Arc<Draw>),
    /// A call of an aggregate. Its arguments are those of the call, and then the filter if there is
    /// one.
    Aggregate(Arc<AggregateCall>),
    /// A call over a window. Its arguments are those of the call, the partition keys and the sort
    /// keys.
    Window(Arc<WindowCall>),
    /// `grouping_id` of its arguments, or of all keys. The binder replaces it.
    Grouping,
    /// A subquery, which the binder turns into a join. Its arguments are the values of the
    /// subquery's parameters.
    Subquery(Arc<Subquery>),
}

/// A call with what the registry bound it to.
pub(crate) struct Bound<F> {
    pub call: Call,
    pub function: F,
}

#[derive(Clone, PartialEq)]
pub(crate) struct AggregateCall {
    pub bound: Arc<Bound<Aggregate>>,
    pub is_distinct: bool,
    pub has_filter: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct WindowCall {
    pub function: WindowFunction,
    pub partition_keys: usize,
    pub order: Vec<SortOrder>,
    pub frame: WindowFrame,
}

#[derive(Clone)]
pub(crate) struct WindowFunction {
    pub call: Call,
    pub definition: WindowFunctionDefinition,
}

/// A query inside an expression.
pub(crate) struct Subquery {
    pub plan: Plan,
    /// The columns that stand in the plan for values of the query around it.
    pub parameters: Vec<Column>,
    pub usage: Usage,
}

/// What an expression wants of a subquery.
#[derive(Clone)]
pub(crate) enum Usage {
    /// The value of this column in the subquery's only row.
    Value(Column),
    Exists,
    /// Whether all of these comparisons hold for any row. Each compares a parameter with a column.
    Any(Vec<Expr>),
}

impl Kind {
    /// Whether the order of the operands makes no difference, so that `a + b` is the key `b + a` of
    /// a group.
    fn is_commutative(&self) -> bool {
        let Self::Call(bound) = self else {
            return false;
        };
        ["+", "*"].contains(&bound.call.name.as_str()) && bound.function.result.is_numeric()
    }
}

impl Column {
    pub fn expr(&self) -> Expr {
        Expr::new(
            Kind::Column(self.clone()),
            Vec::new(),
            self.data_type.clone(),
        )
    }
}

impl Expr {
    pub fn new(kind: Kind, arguments: Vec<Expr>, data_type: Type) -> Self {
        let fails_itself = match &kind {
            Kind::Call(bound) => bound.function.can_fail,
            Kind::Cast(on_failure) => {
                *on_failure == OnFailure::Error && can_fail(&arguments[0].data_type, &data_type)
            }
            Kind::Builtin(builtin) => builtin.can_fail(),
            _ => false,
        };
        let mut hasher = DefaultHasher::new();
        std::mem::discriminant(&kind).hash(&mut hasher);
        match &kind {
            Kind::Column(column) => column.hash(&mut hasher),
            Kind::Constant(value) => value.hash(&mut hasher),
            Kind::Call(bound) => bound.call.name.hash(&mut hasher),
            Kind::Field(position) => position.hash(&mut hasher),
            _ => {}
        }
        if kind.is_commutative() {
            arguments
                .iter()
                .fold(0, |sum: u64, argument| sum.wrapping_add(argument.0.hash))
                .hash(&mut hasher);
        } else {
            arguments.hash(&mut hasher);
        }
        let any = |test: fn(&Expr) -> bool| arguments.iter().any(test);
        Self(Arc::new(Node {
            can_fail: !matches!(kind, Kind::Lenient)
                && (fails_itself || any(|argument| argument.can_fail)),
            is_volatile: matches!(kind, Kind::Draw(_)) || any(|argument| argument.is_volatile),
            has_subquery: matches!(kind, Kind::Subquery(_))
                || any(|argument| argument.has_subquery),
            size: arguments.iter().fold(1, |size: usize, argument| {
                size.saturating_add(argument.size)
            }),
            hash: hasher.finish(),
            origin: None,
            is_literal: false,
            kind,
            arguments,
            data_type,
        }))
    }

    pub fn constant(value: Constant, data_type: Type) -> Self {
        Self::new(Kind::Constant(value), Vec::new(), data_type)
    }

    pub fn boolean(value: bool) -> Self {
        Self::constant(
            Constant(Arc::new(BooleanArray::from(vec![value]))),
            Type::Boolean,
        )
    }

    pub fn and(operands: Vec<Self>) -> Self {
        Self::connect(Kind::And, operands, false)
    }

    pub fn or(operands: Vec<Self>) -> Self {
        Self::connect(Kind::Or, operands, true)
    }

    /// Makes a condition that is true if all of these conditions are, and otherwise false or NULL.
    pub fn all(conditions: Vec<Self>) -> Self {
        Self::connect(Kind::All, conditions, false)
    }

    fn connect(kind: Kind, mut operands: Vec<Self>, decisive: bool) -> Self {
        if operands
            .iter()
            .any(|operand| operand.as_bool() == Some(decisive))
        {
            return Self::boolean(decisive);
        }
        operands.retain(|operand| operand.as_bool().is_none());
        match operands.len() {
            0 => Self::boolean(!decisive),
            1 => operands.remove(0),
            _ => Self::new(kind, operands, Type::Boolean),
        }
    }

    pub fn negated(self) -> Self {
        match &self.kind {
            Kind::Not => self.arguments[0].clone(),
            _ if let Some(value) = self.as_bool() => Self::boolean(!value),
            _ => Self::new(Kind::Not, vec![self], Type::Boolean),
        }
    }

    pub fn null_test(self) -> Self {
        match self.as_constant() {
            Some(value) => Self::boolean(value.is_null()),
            None => Self::new(Kind::IsNull, vec![self], Type::Boolean),
        }
    }

    pub fn not_null_test(self) -> Self {
        self.null_test().negated()
    }

    /// The condition's truth, with this value in place of NULL.
    pub fn or_if_null(self, value: bool) -> Self {
        Self::new(
            Kind::Coalesce,
            vec![self, Self::boolean(value)],
            Type::Boolean,
        )
    }

    /// Makes a `CASE`, whose values must all have one type.
    pub fn case(branches: Vec<(Self, Self)>, mut otherwise: Self) -> Self {
        let mut arguments = Vec::new();
        for (condition, value) in branches {
            match condition.as_constant().map(Constant::as_bool) {
                Some(Some(true)) => {
                    otherwise = value;
                    break;
                }
                Some(_) => {}
                None => arguments.extend([condition, value]),
            }
        }
        if arguments.is_empty() {
            return otherwise.with_literal_mark(false);
        }
        let data_type = otherwise.data_type.clone();
        arguments.push(otherwise);
        Self::new(Kind::Case, arguments, data_type)
    }

    /// The fields of a struct. A value of another type has none.
    pub fn fields(&self) -> Vec<(String, Self)> {
        let Type::Struct(fields) = &self.data_type else {
            return Vec::new();
        };
        let field = |position, data_type: &Type| {
            Self::new(Kind::Field(position), vec![self.clone()], data_type.clone())
        };
        fields
            .iter()
            .enumerate()
            .map(|(position, own)| (own.name.clone(), field(position, &own.data_type)))
            .collect()
    }

    /// The expression with one representation for values that are equal.
    pub fn normalized(self) -> Self {
        let varies = self
            .data_type
            .contains(&|inner| inner.is_floating() || matches!(inner, Type::Map(..)));
        if !varies || self.kind == Kind::Builtin(Builtin::Normalize) {
            return self;
        }
        Builtin::Normalize.of(self)
    }

    /// Returns a name for a column that holds this value, from which a reader of a plan can tell it.
    pub fn label(&self) -> String {
        const MAX_NODES: usize = 40;
        const MAX_BYTES: usize = 120;
        if self.size > MAX_NODES {
            return "(a long expression)".into();
        }
        let text = self.to_string();
        if text.len() <= MAX_BYTES {
            return text;
        }
        format!("{}…", &text[..text.floor_char_boundary(MAX_BYTES)])
    }

    /// Builds an expression that uses this one several times, and evaluates it once.
    pub fn reused(self, body: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let mut root = &self;
        while matches!(root.kind, Kind::Field(_)) {
            root = &root.arguments[0];
        }
        if matches!(root.kind, Kind::Column(_) | Kind::Constant(_)) {
            return body(self);
        }
        let body = body(Self::new(
            Kind::Variable(LET_VARIABLE),
            Vec::new(),
            self.data_type.clone(),
        ))?;
        let data_type = body.data_type.clone();
        Ok(Self::new(Kind::Let, vec![self, body], data_type))
    }

    pub fn with_literal_mark(mut self, is_literal: bool) -> Self {
        if self.is_literal != is_literal {
            Arc::make_mut(&mut self.0).is_literal = is_literal;
        }
        self
    }

    /// Gives the expression a text for its errors, unless it has one or needs none.
    pub fn with_origin(mut self, origin: impl FnOnce() -> Option<Arc<str>>) -> Self {
        if self.can_fail && self.origin.is_none() {
            Arc::make_mut(&mut self.0).origin = origin();
        }
        self
    }

    pub fn as_column(&self) -> Option<&Column> {
        if let Kind::Column(column) = &self.kind {
            Some(column)
        } else {
            None
        }
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        if let Kind::Constant(value) = &self.kind {
            Some(value)
        } else {
            None
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        self.as_constant()?.as_bool()
    }

    /// The name of the function or operator, if the expression calls one of two arguments, and
    /// those arguments.
    pub fn as_binary(&self) -> Option<(&str, &Self, &Self)> {
        match (&self.kind, &self.arguments[..]) {
            (Kind::Call(bound), [left, right]) => Some((&bound.call.name, left, right)),
            _ => None,
        }
    }

    /// The conditions that must all hold for this one to hold, in their order.
    pub fn conjuncts(&self) -> Vec<Self> {
        match &self.kind {
            Kind::And | Kind::All => self.arguments.iter().flat_map(Self::conjuncts).collect(),
            _ if self.as_bool() == Some(true) => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// The expression and all those inside it, each before its arguments.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let next = pending.pop()?;
            pending.extend(next.arguments.iter().rev());
            Some(next)
        })
    }

    pub fn contains(&self, test: impl Fn(&Kind) -> bool) -> bool {
        self.nodes().any(|node| test(&node.kind))
    }

    /// The columns that the expression uses, once for each use.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.nodes().filter_map(Self::as_column)
    }

    pub fn uses_any(&self, columns: &Columns) -> bool {
        self.columns().any(|column| columns.contains(column))
    }

    pub fn uses_only(&self, columns: &Columns) -> bool {
        self.columns().all(|column| columns.contains(column))
    }

    /// The same operation on other arguments of the same types.
    pub fn with_arguments(&self, arguments: Vec<Self>) -> Self {
        if arguments
            .iter()
            .zip(&self.arguments)
            .all(|(new, old)| Arc::ptr_eq(&new.0, &old.0))
        {
            return self.clone();
        }
        Self::new(self.kind.clone(), arguments, self.data_type.clone())
            .with_origin(|| self.origin.clone())
    }

    /// Replaces each outermost expression for which `replace` gives another.
    #[recursive::recursive]
    pub fn try_rewrite(
        &self,
        replace: &mut dyn FnMut(&Self) -> Result<Option<Self>>,
    ) -> Result<Self> {
        if let Some(replacement) = replace(self)? {
            return Ok(replacement);
        }
        let arguments = self
            .arguments
            .iter()
            .map(|argument| argument.try_rewrite(replace));
        Ok(self.with_arguments(arguments.collect::<Result<_>>()?))
    }

    /// Does what [`Self::try_rewrite`] does, with a `replace` that cannot fail.
    #[recursive::recursive]
    pub fn rewrite(&self, replace: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        replace(self).unwrap_or_else(|| {
            self.with_arguments(
                self.arguments
                    .iter()
                    .map(|argument| argument.rewrite(replace))
                    .collect(),
            )
        })
    }

    pub fn substitute(&self, values: &Substitution) -> Self {
        self.rewrite(&mut |node| values.get(node.as_column()?).cloned())
    }
}

impl WindowCall {
    /// Splits the arguments of a window expression into those of the call, the partition keys and
    /// the sort keys.
    pub fn parts<'a, T>(&self, arguments: &'a [T]) -> [&'a [T]; 3] {
        let (rest, order) = arguments.split_at(arguments.len() - self.order.len());
        let (own, partition) = rest.split_at(rest.len() - self.partition_keys);
        [own, partition, order]
    }
}

impl Deref for Expr {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl PartialEq for Expr {
    #[recursive::recursive]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash
                && self.kind == other.kind
                && self.data_type == other.data_type
                && (self.arguments == other.arguments
                    || (self.kind.is_commutative()
                        && self.arguments.iter().eq(other.arguments.iter().rev()))))
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash.hash(state);
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Column {}

impl Hash for Column {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Ord for Column {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Column {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// The arguments are compared with the expression, so only the rest of a call is compared here.
impl<F> PartialEq for Bound<F> {
    fn eq(&self, other: &Self) -> bool {
        self.call.name == other.call.name && self.call.modifiers == other.call.modifiers
    }
}

impl PartialEq for WindowFunction {
    fn eq(&self, other: &Self) -> bool {
        self.call.name == other.call.name && self.call.modifiers == other.call.modifiers
    }
}

impl PartialEq for Subquery {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Shows the expression as `EXPLAIN` does.
impl fmt::Display for Expr {
    #[recursive::recursive]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |separator| self.arguments.iter().format(separator);
        match (&self.kind, &self.arguments[..]) {
            (Kind::Column(column), _) => f.write_str(&column.name),
            (Kind::Variable(LET_VARIABLE), _) => f.write_str("it"),
            (Kind::Variable(number), _) => write!(f, "x{number}"),
            (Kind::Constant(value), _) if value.is_null() => f.write_str("NULL"),
            (Kind::Constant(value), _) if let Some(text) = value.as_str() => {
                write!(f, "'{}'", text.escape_debug())
            }
            (Kind::Constant(value), _) => {
                f.write_str(&array_value_to_string(&value.0, 0).unwrap_or("?".into()))
            }
            (Kind::Call(bound), [left, right])
                if !bound.call.name.starts_with(char::is_alphabetic) =>
            {
                write!(f, "({left} {} {right})", bound.call.name)
            }
            (Kind::Call(bound), _) => write!(f, "{}({})", bound.call.name, joined(", ")),
            (Kind::Cast(OnFailure::Error), _) => {
                write!(f, "CAST({} AS {})", joined(""), self.data_type)
            }
            (Kind::Cast(OnFailure::Null), _) => {
                write!(f, "TRY_CAST({} AS {})", joined(""), self.data_type)
            }
            (Kind::And | Kind::All, _) => write!(f, "({})", joined(" AND ")),
            (Kind::Or, _) => write!(f, "({})", joined(" OR ")),
            (Kind::Not, _) => write!(f, "NOT {}", joined("")),
            (Kind::IsNull, _) => write!(f, "({} IS NULL)", joined("")),
            (Kind::Case, all) => {
                f.write_str("CASE")?;
                for branch in all.chunks(2) {
                    match branch {
                        [condition, value] => write!(f, " WHEN {condition} THEN {value}")?,
                        otherwise => write!(f, " ELSE {}", otherwise[0])?,
                    }
                }
                f.write_str(" END")
            }
            (Kind::Coalesce, _) => write!(f, "coalesce({})", joined(", ")),
            (Kind::InSet(set), _) => write!(f, "({} IN {} values)", joined(""), set.values.len()),
            (Kind::Field(position), [value]) if let Type::Struct(fields) = &value.data_type => {
                write!(f, "{value}.{}", fields[*position].name)
            }
            (Kind::Field(position), _) => write!(f, "{}.{position}", joined("")),
            (Kind::Let, _) => write!(f, "(with it = {})", joined(": ")),
            (Kind::Lambda(parameters), _) => write!(
                f,
                "(x{}) -> {}",
                parameters.clone().format(", x"),
                joined("")
            ),
            (Kind::Lenient, _) => write!(f, "unless_it_fails({})", joined("")),
            (Kind::Builtin(Builtin::Normalize | Builtin::NormalizePartition), [value]) => {
                value.fmt(f)
            }
            (Kind::Builtin(builtin), _) => write!(f, "{}({})", builtin.name(), joined(", ")),
            (Kind::Draw(draw), _) => write!(f, "{}({})", draw.name(), joined(", ")),
            (Kind::Aggregate(call), all) => write_aggregate(f, &call.bound.call.name, all),
            (Kind::Window(call), all) => {
                write_aggregate(f, &call.function.call.name, call.parts(all)[0])
            }
            (Kind::Grouping, _) => write!(f, "grouping_id({})", joined(", ")),
            (Kind::Subquery(_), _) => f.write_str("(subquery)"),
        }
    }
}

/// The binder has turned `count(*)` into a count of `true`.
fn write_aggregate(f: &mut fmt::Formatter<'_>, name: &str, arguments: &[Expr]) -> fmt::Result {
    if name == "count" && arguments == [Expr::boolean(true)] {
        return f.write_str("count(*)");
    }
    write!(f, "{name}({})", arguments.iter().format(", "))
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
