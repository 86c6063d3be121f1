//! Upholds a table's constraints, generated columns and defaults in the rows that a job adds.

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_formats::columns::{max_length, position_of};
use redeal_table::{RowCondition, Target};

use super::change_data::is_change_data;
use super::text::fitted;
use super::{Fill, stored};
use crate::bind::{Names, Scope, bind_condition, bind_row_value};
use crate::context::Context;
use crate::logical::evaluate::Builtin;
use crate::logical::{Builder, Column, Columns, Expr, Query, Substitution};
use crate::parse::{self, parse_expression};
use crate::script::code_tokens;

const PLACE: &str = "a table's rule";

/// A table's rules, as expressions over stand-ins for its columns. The default has none.
#[derive(Default)]
pub(crate) struct Rules {
    fields: Fields,
    /// The stand-in for each of those fields.
    columns: Vec<Column>,
    partition_columns: Vec<usize>,
    /// For each column, the expression that generates it.
    generated: Vec<Option<Expr>>,
    /// For each column, its default.
    defaults: Vec<Option<Expr>>,
    /// The constraints, and that each generated column equals its expression.
    checks: Vec<Check>,
}

struct Check {
    /// The rule as a message names it.
    name: String,
    condition: Expr,
}

impl Rules {
    pub fn of(context: &Context, target: &Target) -> Result<Self> {
        let stated = target.row_rules()?;
        if stated == Default::default() {
            return Ok(Self::default());
        }
        let builder = &context.builder;
        let fields = target.definition.schema.fields();
        let columns = context.columns_for(fields);
        let names = Names::of(&[], columns.clone());
        let over_row = Scope::new(context).over(&names);
        let mut rules = Self {
            fields: fields.clone(),
            partition_columns: target.definition.partition_positions(),
            ..Self::default()
        };
        for RowCondition { name, sql } in &stated.conditions {
            let name = format!("{name} ({sql})");
            let bound =
                parse_rule(sql, fields).and_then(|own| bind_condition(over_row, &own, PLACE));
            let condition = usable(bound, &name)?;
            rules.checks.push(Check { name, condition });
        }
        for (at, column) in columns.iter().enumerate() {
            let value_of = |scope: Scope, written: Result<parse::Expr>| {
                let value = bind_row_value(scope, &written?, PLACE)?;
                stored(builder, value, &column.name, &column.data_type)
            };
            let mut generated = None;
            if let Some(sql) = stated.generated.get(&*column.name) {
                let name = format!("the generated column `{}` ({sql})", column.name);
                let value = usable(value_of(over_row, parse_rule(sql, fields)), &name)?;
                let as_stored = rules.as_stored(builder, at, value.clone())?;
                let condition = builder.call("<=>", vec![column.expr(), as_stored])?;
                rules.checks.push(Check { name, condition });
                generated = Some(value);
            }
            rules.generated.push(generated);
            let default = stated.defaults.get(&*column.name).map(|sql| {
                let name = format!("the default of `{}` ({sql})", column.name);
                usable(value_of(Scope::new(context), parse_expression(sql)), &name)
            });
            rules.defaults.push(default.transpose()?);
        }
        rules.columns = columns;
        Ok(rules)
    }

    pub fn is_generated(&self, column: usize) -> bool {
        self.generated.get(column).is_some_and(Option::is_some)
    }

    /// Returns the positions of the columns from which a column is generated.
    pub fn sources_of(&self, column: usize) -> Vec<usize> {
        let generated = self.generated.get(column).into_iter().flatten();
        let position = |used: &Column| self.columns.iter().position(|own| own == used);
        generated
            .flat_map(Expr::columns)
            .filter_map(position)
            .collect()
    }

    pub fn default_of(&self, column: usize) -> Option<Expr> {
        self.defaults.get(column)?.clone()
    }

    /// Returns the value of a generated column in a row. No value of the row may be random.
    pub fn generate(&self, builder: &Builder, column: usize, row: &[Expr]) -> Result<Option<Expr>> {
        let Some(Some(value)) = self.generated.get(column) else {
            return Ok(None);
        };
        Ok(Some(value.substitute(&self.values_in(builder, row)?)))
    }

    /// Makes `fills` give their defaults and generated values to the columns that an insert leaves
    /// out. Returns the query with the columns that this takes.
    pub(super) fn fill_omitted(
        &self,
        builder: &Builder,
        query: Query,
        fills: &mut [Fill],
    ) -> Result<Query> {
        let outputs = query.values();
        let Query { plan, mut columns } = query;
        let omitted: Vec<_> = (0..self.columns.len())
            .filter(|at| fills[*at].is_omitted())
            .collect();
        let mut row: Vec<_> = fills
            .iter()
            .map(|fill| fill.value(builder, &outputs))
            .collect();
        for &at in &omitted {
            if let Some(default) = self.default_of(at) {
                row[at] = default;
            }
        }
        let mut computed = Vec::new();
        for at in omitted {
            if let Some(value) = self.generate(builder, at, &row)?.or(self.default_of(at)) {
                columns.push(builder.column_for(value, &self.columns[at].name, &mut computed));
                fills[at] = Fill::Query(columns.len() - 1);
            }
        }
        let plan = plan.extend_below_layout(computed);
        Ok(Query { plan, columns })
    }

    /// Makes one value of a row fail if the row breaks a rule. A filter could do that too, but a
    /// fault in how it is optimized would then drop rows.
    pub(super) fn guard(&self, builder: &Builder, row: &mut [Expr]) -> Result<()> {
        let is_stored = |at: &usize| !self.partition_columns.contains(at);
        let guarded = (0..self.columns.len()).find(is_stored);
        let Some(at) = guarded.filter(|_| !self.checks.is_empty()) else {
            return Ok(());
        };
        let Column {
            name, data_type, ..
        } = &self.columns[at];
        let values = self.values_in(builder, row)?;
        let value = stored(builder, row[at].clone(), name, data_type)?;
        let is_exempt = is_change_data(&row[self.columns.len()..]);
        let mut branches = Vec::from_iter(is_exempt.map(|test| (test, value.clone())));
        for check in &self.checks {
            let is_broken = check.condition.clone().or_if_null(false).negated();
            let error = builder.call("raise_error", vec![self.message(builder, check)?])?;
            let error = builder.cast(error, data_type)?;
            branches.push((is_broken.substitute(&values), error.substitute(&values)));
        }
        row[at] = Expr::case(branches, value);
        Ok(())
    }

    /// Returns the text that names a broken rule, and the row's values that it uses.
    fn message(&self, builder: &Builder, check: &Check) -> Result<Expr> {
        let used: Columns = check.condition.columns().cloned().collect();
        let is_shown = |own: &&Column| {
            used.contains(*own) && !own.data_type.is_nested() && own.data_type != Type::Binary
        };
        let mut parts = vec![builder.string(&format!("a row breaks {}", check.name))];
        for (column, at) in self.columns.iter().filter(is_shown).zip(0..) {
            let separator = if at == 0 { ":" } else { "," };
            parts.push(builder.string(&format!("{separator} {} = ", column.name)));
            let text = builder.cast(column.expr(), &Type::String)?;
            parts.push(builder.coalesce(vec![text, builder.string("NULL")], &Type::String));
        }
        builder.call("concat", parts)
    }

    /// Returns what the table's columns hold once a row is stored.
    fn values_in(&self, builder: &Builder, row: &[Expr]) -> Result<Substitution> {
        let mut values = Substitution::new();
        for (at, column) in self.columns.iter().enumerate() {
            let value = stored(builder, row[at].clone(), &column.name, &column.data_type)?;
            values.insert(column.clone(), self.as_stored(builder, at, value)?);
        }
        Ok(values)
    }

    /// Text is fitted to its column's length, and a partition column stores the empty string as NULL.
    fn as_stored(&self, builder: &Builder, column: usize, mut value: Expr) -> Result<Expr> {
        let field = &self.fields[column];
        if let Some(length) = max_length(field) {
            value = fitted(builder, value, field, length)?;
        }
        if self.partition_columns.contains(&column) && value.data_type == Type::String {
            value = Builtin::NormalizePartition.of(value);
        }
        Ok(value)
    }
}

/// Reads a rule over these columns. The log does not say which engine wrote it.
fn parse_rule(sql: &str, columns: &Fields) -> Result<parse::Expr> {
    let tokens = code_tokens(sql).map(|(_, token)| token);
    let mut in_double_quotes = tokens.filter_map(|own| own.strip_prefix('"')?.strip_suffix('"'));
    // A name with a quote in it looks like several strings in a row.
    let is_name = |text: &&str| {
        let starts_name = |name: &String| name.starts_with(&format!("{text}\""));
        position_of(columns, text).is_some() || columns.iter().any(|own| starts_name(own.name()))
    };
    match in_double_quotes.find(is_name) {
        Some(name) => Err(Error::invalid(format!(
            "\"{name}\" is a column to delta-rs, but a string to Spark"
        ))),
        None => parse_expression(sql),
    }
}

/// Refuses a rule that redeal cannot compute, or that does not depend on its row alone.
fn usable(bound: Result<Expr>, name: &str) -> Result<Expr> {
    let refused = |cause: &str| Error::invalid(format!("cannot uphold {name}: {cause}"));
    match bound {
        Ok(value) if value.is_volatile => Err(refused("it is random")),
        Ok(value) if value.has_subquery => Err(refused("it has a subquery")),
        Ok(value) => Ok(value),
        Err(error) => Err(refused(&error.message)),
    }
}
