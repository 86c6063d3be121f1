//! The list of all functions.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::{
    Function, Topic, aggregates, collections, datetime, numbers, operators, semistructured,
    strings, windows,
};

/// All functions, in the order of the manual.
pub fn topics() -> impl Iterator<Item = &'static Topic> {
    [
        crate::special::TOPICS,
        operators::TOPICS,
        numbers::TOPICS,
        strings::TOPICS,
        datetime::TOPICS,
        collections::TOPICS,
        semistructured::TOPICS,
        aggregates::TOPICS,
        windows::TOPICS,
    ]
    .into_iter()
    .flatten()
}

/// The function with this name in lower case, or the operator with this symbol.
pub fn find(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        let functions = topics().flat_map(|topic| topic.functions);
        functions
            .chain(semistructured::LINES)
            .flat_map(|function| function.names.iter().map(move |name| (*name, function)))
            .collect()
    });
    BY_NAME.get(name).copied()
}
