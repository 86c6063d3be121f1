//! The query of a view in a metastore, which other engines must read as redeal does.

use std::collections::BTreeSet;
use std::ops::Range;

use redeal_common::{Error, Result};
use redeal_table::TableName;

use crate::context::Context;
use crate::script::code_tokens;

/// Returns the query that has just been bound without the catalog in its names, which only
/// redeal knows. Refuses a query that uses what the metastore's other users cannot see.
pub(super) fn text_for_spark(context: &Context, catalog: &str, text: &str) -> Result<String> {
    let catalogs = &context.catalogs;
    let stored = context.stored.borrow();
    let mut tables = catalogs.named();
    tables.retain(|name| !is_shared_path(name));
    let mut used = BTreeSet::from_iter(tables.iter().map(|name| catalogs.full_name(name)));
    used.extend(stored.stored_views.keys().cloned());
    used.extend(stored.stored_functions.keys().cloned());
    let is_in_metastore =
        |name: &&String| name.starts_with(&format!("{catalog}.")) && name.matches('.').count() == 2;
    match used.iter().find(|name| !is_in_metastore(name)) {
        Some(name) => Err(Error::invalid(format!(
            "a view in a metastore cannot use {name}, which Hive and Spark would not find"
        ))),
        None => Ok(without_prefixes(text, &used)),
    }
}

/// Says whether Spark reads the same rows from a path, whatever its working directory.
fn is_shared_path(name: &TableName) -> bool {
    let is_absolute = name.name.starts_with('/') || name.name.contains(":/");
    is_absolute && matches!(name.format(), Some("parquet" | "orc" | "delta"))
}

/// Removes the catalog from each name in a text that is among these names in full.
fn without_prefixes(text: &str, names: &BTreeSet<String>) -> String {
    let tokens = words_and_symbols(text);
    let mut kept = String::new();
    let mut copied = 0;
    for name in tokens.windows(5) {
        let spelled = String::from_iter(
            name.iter()
                .map(|token| text[token.clone()].trim_matches('`')),
        );
        if name[0].start >= copied && names.contains(&spelled.to_lowercase()) {
            kept += &text[copied..name[0].start];
            copied = name[2].start;
        }
    }
    kept + &text[copied..]
}

/// Returns the place of each word, quoted text and symbol in a text.
fn words_and_symbols(text: &str) -> Vec<Range<usize>> {
    let is_word = |token: &str| token.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let mut found: Vec<Range<usize>> = Vec::new();
    for (start, token) in code_tokens(text) {
        let end = start + token.len();
        match found.last_mut() {
            Some(last) if last.end == start && is_word(token) && is_word(&text[last.clone()]) => {
                last.end = end;
            }
            _ => found.push(start..end),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_tables_lose_their_catalog() {
        let names = BTreeSet::from(["hive.db.t".to_owned()]);
        let text = "SELECT 'hive.db.t', hive.s.f FROM HIVE.db.`t` hive JOIN hive . db.t";
        assert_eq!(
            without_prefixes(text, &names),
            "SELECT 'hive.db.t', hive.s.f FROM db.`t` hive JOIN db.t"
        );
    }
}
