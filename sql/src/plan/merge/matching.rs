//! Makes the `ON` of a `MERGE` find the rows that the same `MERGE` has inserted before.
//!
//! A table stores the empty string in a partition column as NULL. A source row with the empty
//! string would therefore never match its own copy, and every run would insert it again.

use redeal_formats::Type;

use crate::logical::evaluate::Builtin;
use crate::logical::{Builder, Column, Expr, Kind};

/// Rewrites each comparison under which NULL matches NULL, so that a value is compared with a
/// partition column as that column would store it.
pub(super) fn compare_as_stored(
    builder: &Builder,
    on: &Expr,
    partition_columns: &[Column],
) -> Expr {
    let rewriter = Rewriter {
        builder,
        partition_columns,
    };
    rewriter.condition(on)
}

struct Rewriter<'a> {
    builder: &'a Builder,
    partition_columns: &'a [Column],
}

impl Rewriter<'_> {
    #[recursive::recursive]
    fn condition(&self, condition: &Expr) -> Expr {
        condition.rewrite(&mut |node| {
            if node.kind == Kind::Or {
                return Some(self.alternatives(node));
            }
            let (name, left, right) = node.as_binary()?;
            // Two structs are equal also where both have a NULL field.
            let matches_null = ["<=>", "equal_null"].contains(&name)
                || (name == "=" && matches!(left.data_type, Type::Struct(_)));
            matches_null.then(|| {
                node.with_arguments(vec![
                    self.as_stored(left, right),
                    self.as_stored(right, left),
                ])
            })
        })
    }

    /// Rewrites an `OR`, which may spell `<=>` out as `t.p = x OR (t.p IS NULL AND x IS NULL)`.
    fn alternatives(&self, or: &Expr) -> Expr {
        let mut compared = Vec::new();
        for (name, left, right) in or.arguments.iter().filter_map(Expr::as_binary) {
            if name == "=" && self.is_partition_text(left) {
                compared.push(right.clone());
            } else if name == "=" && self.is_partition_text(right) {
                compared.push(left.clone());
            }
        }
        let alternative = |alternative: &Expr| {
            self.condition(alternative).rewrite(&mut |node| {
                let is_tested = node.kind == Kind::IsNull && compared.contains(&node.arguments[0]);
                is_tested.then(|| node.with_arguments(vec![self.normalized(&node.arguments[0])]))
            })
        };
        or.with_arguments(or.arguments.iter().map(alternative).collect())
    }

    /// Returns `value` in the form in which it is compared with `other`.
    fn as_stored(&self, value: &Expr, other: &Expr) -> Expr {
        if self.is_partition_text(other) {
            return self.normalized(value);
        }
        if is_cast_of_struct(other) {
            return self.as_stored(value, &other.arguments[0]);
        }
        if is_cast_of_struct(value) {
            return value.with_arguments(vec![self.as_stored(&value.arguments[0], other)]);
        }
        let mut arguments = value.arguments.to_vec();
        for (own, others) in field_arguments(value)
            .into_iter()
            .zip(field_arguments(other))
        {
            arguments[own] = self.as_stored(&value.arguments[own], &other.arguments[others]);
        }
        value.with_arguments(arguments)
    }

    fn is_partition_text(&self, value: &Expr) -> bool {
        value.data_type == Type::String
            && value
                .as_column()
                .is_some_and(|column| self.partition_columns.contains(column))
    }

    fn normalized(&self, value: &Expr) -> Expr {
        if value.data_type != Type::String {
            return value.clone();
        }
        self.builder
            .fold(Builtin::NormalizePartition.of(value.clone()))
    }
}

fn is_cast_of_struct(value: &Expr) -> bool {
    matches!(
        (&value.kind, &value.data_type),
        (Kind::Cast(_), Type::Struct(_))
    )
}

/// Returns the positions of the arguments that are the fields of a struct which an expression
/// builds. Any other expression has none.
fn field_arguments(value: &Expr) -> Vec<usize> {
    let all = 0..value.arguments.len();
    match &value.kind {
        Kind::Builtin(Builtin::Struct) => all.collect(),
        Kind::Call(bound) if bound.call.name == "struct" => all.collect(),
        Kind::Call(bound) if bound.call.name == "named_struct" => all.skip(1).step_by(2).collect(),
        _ => Vec::new(),
    }
}
