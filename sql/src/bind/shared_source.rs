//! The source of a `FROM … INSERT … INSERT`, which one job copies into a temporary table for the
//! others.
//!
//! The copy's columns are named by the positions and the names of the source's. Each insert binds
//! the source again to learn what its names mean, and then reads the copy in its place.

use redeal_common::{Hasher, Result};
use redeal_formats::Type;

use super::expressions::bind_condition;
use super::relations::{BoundRelation, bind_relation};
use super::scope::{Attribute, Names, Scope};
use crate::input::FILE_NAME;
use crate::logical::{Column, Expr, Query};
use crate::parse::{self, Needed, Relation};

/// Binds the rows and the columns that the copy holds.
pub(super) fn bind_needed(scope: Scope, needed: &Needed) -> Result<Query> {
    let Needed {
        source,
        filters,
        words,
    } = needed;
    let BoundRelation { plan, names } = bind_relation(scope, source)?;
    let mut alternatives = Vec::new();
    for filter in filters {
        alternatives.push(necessary_part(scope.over(&names), filter.as_ref())?);
    }
    let is_named = |attribute: &Attribute| {
        let name = attribute.column.name.to_lowercase();
        if attribute.qualifier == [FILE_NAME] {
            return scope
                .context
                .request
                .sql
                .to_lowercase()
                .contains("input_file_name");
        }
        let wanted = |word: &String| *word == name || word.replacen("column", "col", 1) == name;
        words.as_ref().is_none_or(|words| words.iter().any(wanted))
    };
    // A table needs a column, even if the inserts only count rows.
    let mut values = vec![("present".to_owned(), Expr::boolean(true))];
    for (at, attribute) in names.attributes().iter().enumerate() {
        if is_named(attribute) && attribute.column.data_type != Type::Null {
            values.push((name_in_copy(at, &attribute.column), attribute.column.expr()));
        }
    }
    let builder = scope.builder();
    let condition = builder.fold(Expr::or(alternatives));
    Ok(builder.select(plan.filter([condition]), values))
}

/// Returns a condition that every row meets which passes a filter, and that can be tested twice.
fn necessary_part(scope: Scope, filter: Option<&parse::Expr>) -> Result<Expr> {
    let Some(filter) = filter else {
        return Ok(Expr::boolean(true));
    };
    let mut parts = Vec::new();
    let mut has_lost_a_guard = false;
    for part in bind_condition(scope, filter, "WHERE")?.conjuncts() {
        if part.is_volatile || part.has_subquery || (has_lost_a_guard && part.can_fail) {
            has_lost_a_guard = true;
        } else {
            parts.push(part);
        }
    }
    Ok(Expr::all(parts))
}

/// Binds the source for one insert. It reads the copy, if the statement has made one.
pub(super) fn bind_shared(scope: Scope, source: &Relation) -> Result<BoundRelation> {
    let original = bind_relation(scope, source)?;
    let Some(copy) = scope.context.source_copy.borrow().clone() else {
        return Ok(original);
    };
    let builder = scope.builder();
    let Query { plan, columns } = scope.context.scan(&copy)?;
    let mut definitions = Vec::new();
    let mut names = Names::default();
    for (at, attribute) in original.names.attributes().iter().enumerate() {
        let column = &attribute.column;
        let name = name_in_copy(at, column);
        let value = match columns.iter().find(|own| *own.name == name) {
            Some(stored) => builder.cast(stored.expr(), &column.data_type.native())?,
            None if column.data_type == Type::Null => builder.null(&Type::Null),
            None => continue,
        };
        let column = Column {
            name: column.name.clone(),
            char_length: column.char_length,
            ..builder.column_for(value, &column.name, &mut definitions)
        };
        // A column that has two names must stay one, or its bare name would be ambiguous.
        let mut pairs = original.names.attributes().iter().zip(0..at);
        let first = pairs.find(|(own, _)| own.column == attribute.column);
        let earlier = first.and_then(|(own, _)| {
            let mut known = names.with_name(&own.column.name);
            known
                .find(|known| known.qualifier == own.qualifier)
                .cloned()
        });
        let column = match earlier {
            Some(earlier) if earlier.column.name == column.name => earlier.column,
            _ => column,
        };
        names.push(Attribute {
            column,
            ..attribute.clone()
        });
    }
    Ok(BoundRelation {
        plan: plan.extend(definitions),
        names,
    })
}

/// A column's own name may hold characters that a table's cannot, so a digest stands for it.
fn name_in_copy(position: usize, column: &Column) -> String {
    let digest = Hasher::default().field(&*column.name).finish().to_string();
    format!("c{position}_{}", &digest[..8])
}
