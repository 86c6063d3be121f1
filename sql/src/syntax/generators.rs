//! `LATERAL VIEW`, and `explode()` and its kin in a select list, as tables that DataFusion leaves to the dialect.

use datafusion::sql::sqlparser::ast::*;
use redeal_common::Result;

use super::Spellings;
use super::terms::{arguments, derived, parsed};
use crate::errors::unsupported;

const GENERATORS: [&str; 3] = ["explode", "posexplode", "inline"];

/// The rows of `input`, each once for every item of `argument`.
pub(crate) struct LateralView {
    pub input: TableFactor,
    pub filter: Option<Expr>,
    pub generator: String,
    pub argument: Expr,
    /// A row without items stays, with NULLs.
    pub outer: bool,
    pub name: String,
    pub columns: Vec<String>,
}

impl LateralView {
    /// It travels as a `PIVOT`, which holds a table and an expression, and which no statement gets through.
    pub fn from_factor(factor: TableFactor) -> Result<Self, Box<TableFactor>> {
        match factor {
            TableFactor::Pivot {
                table,
                ref aggregate_functions,
                mut value_column,
                default_on_null,
                alias: Some(alias),
                ..
            } if let [ExprWithAlias { expr, alias: Some(generator) }] = &aggregate_functions[..] => Ok(Self {
                input: *table,
                filter: value_column.pop(),
                generator: generator.value.clone(),
                argument: expr.clone(),
                outer: default_on_null.is_some(),
                name: alias.name.value,
                columns: alias.columns.into_iter().map(|column| column.name.value).collect(),
            }),
            other => Err(Box::new(other)),
        }
    }

    fn into_factor(self) -> TableFactor {
        let columns = self.columns.into_iter().map(TableAliasColumnDef::from_name).collect();
        TableFactor::Pivot {
            table: Box::new(self.input),
            aggregate_functions: vec![ExprWithAlias { expr: self.argument, alias: Some(Ident::new(self.generator)) }],
            value_column: self.filter.into_iter().collect(),
            value_source: PivotValueSource::List(Vec::new()),
            default_on_null: self.outer.then(|| Expr::value(Value::Null)),
            alias: Some(TableAlias { explicit: true, name: Ident::new(self.name), columns, at: None }),
        }
    }
}

pub(super) fn is_generator(name: &str) -> bool {
    GENERATORS.contains(&name.trim_end_matches("_outer"))
}

/// Moves the select's lateral views, and a generator in its list, into its `FROM`.
pub(super) fn move_generators(select: &mut Select, spellings: &mut Spellings) -> Result<()> {
    for ast_view in std::mem::take(&mut select.lateral_views) {
        let columns =
            ast_view.lateral_col_alias.iter().map(|column| spellings.note_alias(&spellings.of(column))).collect();
        let name =
            ast_view.lateral_view_name.0.last().and_then(ObjectNamePart::as_ident).map(|name| name.value.clone());
        add_view(select, ast_view.lateral_view, ast_view.outer, (name.unwrap_or_default(), columns), None)?;
    }
    let is_call = |expr: &Expr| matches!(expr, Expr::Function(function) if is_generator(&function.name.to_string()));
    for at in 0..select.projection.len() {
        let (call, aliases) = match select.projection[at].clone() {
            SelectItem::UnnamedExpr(expr) if is_call(&expr) => (expr, Vec::new()),
            SelectItem::ExprWithAlias { expr, alias } if is_call(&expr) => (expr, vec![alias]),
            SelectItem::ExprWithAliases { expr, aliases } if is_call(&expr) => (expr, aliases),
            _ => continue,
        };
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
        if is_grouped || (has_star && at + 1 < select.projection.len()) {
            return Err(unsupported(format!("{call} here")).with_hint("write it as a LATERAL VIEW"));
        }
        let (name, columns) =
            (format!("#generated_{at}"), aliases.iter().map(|alias| spellings.note_alias(&spellings.of(alias))));
        // Its WHERE is about the rows before they multiply.
        let filter = select.selection.take();
        add_view(select, call, false, (name.clone(), columns.collect()), filter)?;
        select.projection[at] = parsed(&format!("`{name}`.*"), |parser| parser.parse_select_item())?;
        if has_star {
            select.projection.pop();
        }
    }
    Ok(())
}

fn add_view(
    select: &mut Select,
    mut call: Expr,
    outer: bool,
    (name, columns): (String, Vec<String>),
    filter: Option<Expr>,
) -> Result<()> {
    let refused =
        unsupported(format!("LATERAL VIEW {call}")).with_hint("the generators are explode, posexplode and inline");
    let Expr::Function(function) = &mut call else { return Err(refused) };
    let generator = function.name.to_string();
    let ([argument], true) = (&arguments(function)[..], is_generator(&generator)) else { return Err(refused) };

    let mut tables = std::mem::take(&mut select.from).into_iter();
    let nested = |table| TableFactor::NestedJoin { table_with_joins: Box::new(table), alias: None };
    let input = match tables.next() {
        None => {
            derived(SetExpr::Select(Box::new(parsed("SELECT 1 AS `#one`", |parser| parser.parse_select())?)), None)?
        }
        Some(mut first) => {
            let cross = |table| Join {
                relation: nested(table),
                global: false,
                join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
            };
            first.joins.extend(tables.map(cross));
            nested(first)
        }
    };
    let (outer, generator) = (outer || generator.ends_with("_outer"), generator.trim_end_matches("_outer").to_owned());
    let view = LateralView { input, generator, argument: (**argument).clone(), outer, name, columns, filter };
    select.from.push(TableWithJoins { relation: view.into_factor(), joins: Vec::new() });
    Ok(())
}
