//! A Delta table's constraints, invariants, generated columns and defaults.

use arrow::datatypes::{DataType, Field};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::position_of;
use serde_json::Value;

use super::header::Header;
use crate::interface::{Definition, RowCondition, RowRules};

/// The start of the property of each CHECK constraint.
const CONSTRAINTS: &str = "delta.constraints.";
const INVARIANT: &str = "delta.invariants";
pub(super) const GENERATION: &str = "delta.generationExpression";
const DEFAULT: &str = "CURRENT_DEFAULT";

/// Returns the name of the constraint that a property holds, if it holds one.
pub(super) fn constraint_name(key: &str) -> Option<&str> {
    let (start, name) = key.split_at_checked(CONSTRAINTS.len())?;
    start.eq_ignore_ascii_case(CONSTRAINTS).then_some(name)
}

/// Returns a version's rules. A column's metadata binds only if the protocol has its feature, since
/// old writers copied such metadata from one table to another.
pub(super) fn rules_of(table: &Header) -> Result<RowRules> {
    let features = table.protocol.features();
    let has = |feature: &str| features.iter().any(|own| own == feature);
    let mut rules = RowRules::default();
    for (key, sql) in &table.definition.properties {
        if let Some(name) = constraint_name(key) {
            rules.conditions.push(RowCondition {
                name: format!("the constraint `{name}`"),
                sql: sql.clone(),
            });
        }
    }
    for column in table.definition.schema.fields() {
        if has("invariants") {
            add_invariants(column, &mut rules.conditions)?;
        }
        let named = |key: &str| Some((column.name().clone(), column.metadata().get(key)?.clone()));
        if has("generatedColumns") {
            rules.generated.extend(named(GENERATION));
        }
        if has("allowColumnDefaults") {
            rules.defaults.extend(named(DEFAULT));
        }
    }
    Ok(rules)
}

/// Adds the invariants of a column and of the fields within it.
fn add_invariants(field: &Field, conditions: &mut Vec<RowCondition>) -> Result<()> {
    if let Some(json) = field.metadata().get(INVARIANT) {
        let name = format!("the invariant of `{}`", field.name());
        let json: Value = serde_json::from_str(json).unwrap_or_default();
        let sql = json["expression"]["expression"].as_str();
        let sql = sql.ok_or_else(|| Error::invalid(format!("{name} has no expression")))?;
        conditions.push(RowCondition {
            name,
            sql: sql.into(),
        });
    }
    let parts = match field.data_type() {
        DataType::Struct(fields) => &fields[..],
        DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
        _ => &[],
    };
    parts
        .iter()
        .try_for_each(|part| add_invariants(part, conditions))
}

/// Refuses a definition that gives another type to a column on which a rule depends. The stored
/// rows were checked with the old type.
pub(super) fn check_types_stay(old: &Header, new: &Definition) -> Result<()> {
    for column in old.definition.schema.fields() {
        let name = column.name();
        let is_changed = position_of(new.schema.fields(), name).is_some_and(|at| {
            !new.schema
                .field(at)
                .data_type()
                .equals_datatype(column.data_type())
        });
        if is_changed && rules_of(old)?.may_depend_on(name) {
            return Err(unsupported(format!(
                "changing the type of `{name}`, which a constraint or a generated column uses,"
            )));
        }
    }
    Ok(())
}
