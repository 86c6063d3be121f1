//! Finds the `IDENTIFIER(…)` clauses of a statement, which may stand wherever a name does.

use std::ops::Range;

use super::lexer::{TokenKind, tokenize};

/// Where a clause is in its statement, in bytes.
pub(crate) struct IdentifierClause {
    pub whole: Range<usize>,
    pub argument: Range<usize>,
}

/// Returns the clauses in their order. A text that cannot be read has none, and the parser then
/// says what is wrong with it.
pub(crate) fn identifier_clauses(sql: &str) -> Vec<IdentifierClause> {
    let tokens = tokenize(sql).unwrap_or_default();
    let mut clauses = Vec::new();
    let mut rest = &tokens[..];
    while let [word, open, after @ ..] = rest {
        let is_keyword =
            matches!(&word.kind, TokenKind::Word(text) if text.eq_ignore_ascii_case("identifier"));
        if !is_keyword || open.kind != TokenKind::Symbol("(") {
            rest = &rest[1..];
            continue;
        }
        let mut depth = 1;
        let close = after.iter().position(|token| {
            depth += i32::from(token.kind == TokenKind::Symbol("("));
            depth -= i32::from(token.kind == TokenKind::Symbol(")"));
            depth == 0
        });
        let Some(close) = close else { break };
        clauses.push(IdentifierClause {
            whole: word.start..after[close].end,
            argument: open.end..after[close].start,
        });
        rest = &after[close..];
    }
    clauses
}
