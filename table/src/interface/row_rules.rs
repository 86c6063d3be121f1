//! What a table demands of its new rows, beyond the types of its columns.

use std::collections::BTreeMap;

/// A table's rules for new rows. Each expression is SQL over the table's columns.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RowRules {
    /// The conditions that must be true for every row.
    pub conditions: Vec<RowCondition>,
    /// The expression that each generated column equals, by the column's name.
    pub generated: BTreeMap<String, String>,
    /// The value that a column gets if an insert leaves it out, by the column's name.
    pub defaults: BTreeMap<String, String>,
}

/// A constraint or an invariant.
#[derive(Debug, PartialEq, Eq)]
pub struct RowCondition {
    /// What a message calls the condition, such as "the constraint `positive`".
    pub name: String,
    /// The condition.
    pub sql: String,
}

impl RowRules {
    /// Says whether every row that meets these rules meets the others too.
    pub(crate) fn imply(&self, others: &Self) -> bool {
        let is_generated_alike = |(name, sql)| self.generated.get(name) == Some(sql);
        (others.conditions.iter()).all(|other| self.conditions.contains(other))
            && others.generated.iter().all(is_generated_alike)
    }

    /// Says whether a stored row could break a rule if the type of this column changed. A name
    /// that merely occurs in a rule's text counts too.
    pub(crate) fn may_depend_on(&self, column: &str) -> bool {
        let name = column.to_lowercase();
        let conditions = self.conditions.iter().map(|own| &own.sql);
        let mut texts = conditions.chain(self.generated.values());
        self.generated.contains_key(column)
            || texts.any(|sql| sql.to_lowercase().replace("``", "`").contains(&name))
    }
}
