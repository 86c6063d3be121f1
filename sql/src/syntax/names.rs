//! Names the columns of a select list as Spark does, where DataFusion would use its own notation or refuse a repeat.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, TableFactor, Value};

use super::Spellings;

/// DataFusion needs the columns of a select list to have distinct names. What follows this character makes them so.
const HIDDEN_SUFFIX: char = '\u{200b}';

pub(crate) fn visible_name(name: &str) -> &str {
    name.split(HIDDEN_SUFFIX).next().unwrap_or(name)
}

/// These are functions that need no parentheses.
pub(super) fn is_clock(name: &str) -> bool {
    name == "current_date" || name == "current_timestamp"
}

/// The name of a column or of a struct's field.
pub(super) fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(path) => path.last().map(|name| name.value.as_str()),
        _ => None,
    }
}

pub(super) fn name_columns(select: &mut Select, spellings: &mut Spellings) {
    let joined =
        select.from.iter().flat_map(|from| from.joins.iter().map(|join| &join.relation).chain([&from.relation]));
    let relations: HashSet<&str> = joined.flat_map(relation_names).collect();
    let is_star = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.opt_except.is_none());
    let has_every_column = select.projection.iter().any(is_star);

    let mut taken = HashMap::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let (expr, name, is_column) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (&*expr, spellings.note_alias(&spellings.of(alias)), false),
            SelectItem::UnnamedExpr(expr) => (&*expr, implied_name(expr), is_column(expr, &relations)),
            _ => continue,
        };
        // A column keeps its table's name, by which `a.id` differs from `b.id`.
        let table = match expr {
            Expr::CompoundIdentifier(path) if is_column => Some(path[0].value.clone()),
            _ => None,
        };
        let tables: &mut Vec<Option<String>> = taken.entry(name.clone()).or_default();
        let repeated = tables.iter().any(|known| known.is_none() || table.is_none() || *known == table)
            || (is_column && has_every_column);
        tables.push(table);
        if repeated || !is_column {
            let alias = if repeated { format!("{name}{HIDDEN_SUFFIX}{position}") } else { name };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(alias) };
        }
    }
}

fn implied_name(expr: &Expr) -> String {
    match expr {
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => text.clone(),
        other => column_name(other).map_or_else(|| other.to_string(), str::to_owned),
    }
}

fn is_column(expr: &Expr, relations: &HashSet<&str>) -> bool {
    match expr {
        Expr::Identifier(name) => !is_clock(&name.value),
        Expr::CompoundIdentifier(path) => path.len() == 2 && relations.contains(path[0].value.as_str()),
        _ => false,
    }
}

pub(super) fn relation_names(relation: &TableFactor) -> Vec<&str> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            vec![&alias.name.value]
        }
        TableFactor::Table { name, .. } => {
            name.0.last().and_then(|name| name.as_ident()).map(|name| name.value.as_str()).into_iter().collect()
        }
        TableFactor::Pivot { table, alias: Some(alias), .. } => {
            [relation_names(table), vec![&alias.name.value]].concat()
        }
        TableFactor::NestedJoin { table_with_joins: from, .. } => {
            from.joins.iter().map(|join| &join.relation).chain([&from.relation]).flat_map(relation_names).collect()
        }
        _ => Vec::new(),
    }
}
