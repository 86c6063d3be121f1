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

    /// Says whether a stored row could break a rule if the type of this column changed.
    pub(crate) fn may_depend_on(&self, column: &str) -> bool {
        self.generated.contains_key(column) || self.may_use(column)
    }

    /// Says whether the text of a rule may refer to a column or a field of this name.
    pub(crate) fn may_use(&self, name: &str) -> bool {
        let conditions = self.conditions.iter().map(|own| &own.sql);
        let mut texts = conditions.chain(self.generated.values());
        texts.any(|sql| mentions(sql, name))
    }
}

/// Says whether a name occurs in SQL, other than as a part of a longer word. A string counts too.
pub(crate) fn mentions(sql: &str, name: &str) -> bool {
    let sql = sql.to_lowercase().replace("``", "`");
    let name = name.to_lowercase();
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    sql.char_indices().any(|(at, _)| {
        let (before, rest) = sql.split_at(at);
        rest.strip_prefix(&name)
            .is_some_and(|after| !before.ends_with(is_in_word) && !after.starts_with(is_in_word))
    })
}
