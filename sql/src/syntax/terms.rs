//! Makes the pieces of syntax that rewrites put into a query.

use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use redeal_common::{Error, Result};

use super::grammar::Grammar;

/// Operators that no statement can spell. They ask the dialect for what takes the types of their operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    /// The left operand, a whole number, as an INT. A cast would do as much, but some functions need a literal.
    IntLiteral,
    /// The left operand as `sum` or `avg` should take it.
    SumInput,
    AvgInput,
    /// The left operand is that aggregate of the right one, and is given its proper type.
    SumResult,
    AvgResult,
    /// The item of an array, counting from 1, or the value of a map.
    ElementAt,
    /// The left operand, an array, with items of the right one's type.
    ArrayOf,
    /// The left operand is a call of `concat`, which joins arrays if the right one is an array.
    Concat,
}

impl Marker {
    pub fn of(operator: &BinaryOperator) -> Option<Self> {
        use Marker::*;
        let BinaryOperator::Custom(name) = operator else { return None };
        let all = [IntLiteral, SumInput, AvgInput, SumResult, AvgResult, ElementAt, ArrayOf, Concat];
        all.into_iter().find(|marker| format!("{marker:?}") == *name)
    }

    pub(super) fn on(self, left: Expr, right: Option<Expr>) -> Expr {
        let (left, right) = (Box::new(left), Box::new(right.unwrap_or(Expr::value(Value::Null))));
        Expr::BinaryOp { left, op: BinaryOperator::Custom(format!("{self:?}")), right }
    }
}

pub(super) fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

pub(super) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub(super) fn function_name(name: &str) -> ObjectName {
    ObjectName::from(vec![Ident::with_quote('`', name)])
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))).collect();
    Expr::Function(Function {
        name: function_name(name),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The arguments that are plain expressions.
pub(super) fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

/// Reads SQL of redeal's own, whose names keep their letter case.
pub(super) fn parsed<T>(sql: &str, read: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
    Parser::new(&Grammar).try_with_sql(sql).and_then(|mut parser| read(&mut parser)).map_err(Error::invalid)
}

/// A query in parentheses, as a table.
pub(crate) fn derived(body: SetExpr, alias: Option<&str>) -> Result<TableFactor> {
    let subquery = Box::new(Query { body: Box::new(body), ..*parsed("SELECT 1", Parser::parse_query)? });
    let alias = alias.map(|name| TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None });
    Ok(TableFactor::Derived { lateral: false, subquery, alias, sample: None })
}

pub(crate) fn select_all(relation: TableFactor) -> Result<SetExpr> {
    let from = vec![TableWithJoins { relation, joins: Vec::new() }];
    Ok(SetExpr::Select(Box::new(Select { from, ..parsed("SELECT *", Parser::parse_select)? })))
}
