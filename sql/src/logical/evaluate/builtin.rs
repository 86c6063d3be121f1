//! The functions that the planner puts into plans, and that no statement can call.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use redeal_common::{Error, Result};
use redeal_formats::normalize::normalize;
use redeal_formats::{Conversion, Type};
use redeal_functions::SortOrder;
use redeal_table::{Term, from_hidden, normalize_partition_column, to_hidden};
use serde::{Deserialize, Serialize};

use super::draw::unit;
use crate::logical::{Expr, Kind};
use crate::row_hash::finish;
use crate::row_hash::hash_rows;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Builtin {
    RowHash,
    Normalize,
    NormalizePartition,
    /// Gives bytes that compare as the arguments sort in these directions.
    SortBytes(Vec<SortOrder>),
    /// Gives a struct of the arguments.
    Struct,
    /// Gives the argument in a type with more struct fields, which are matched by name.
    Conform,
    /// Gives the argument as `INSERT` stores it in the column with this name.
    Store(String),
    /// Gives the first argument, and fails if the second counts more than one row.
    Single,
    /// A `rand()` with this key whose value comes from a row's hash, so that equal rows draw the
    /// same one in every task.
    RandomFromContent(u64),
    /// Computes a term from its column.
    Term(Term),
    /// Gives the value of a derived partition as its hidden column holds it.
    ToHidden,
    /// Gives the value that a hidden column stands for.
    FromHidden,
}

/// The hash by which rows with these keys are routed.
pub(crate) fn row_hash(keys: Vec<Expr>) -> Expr {
    Expr::new(
        Kind::Builtin(Builtin::RowHash),
        keys,
        Type::from_arrow(&DataType::UInt64),
    )
}

impl Builtin {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RowHash => "row_hash",
            Self::Normalize => "normalize",
            Self::NormalizePartition => "normalize_partition",
            Self::SortBytes(_) => "sort_bytes",
            Self::Struct => "struct",
            Self::Conform => "conform",
            Self::Store(_) => "store",
            Self::Single => "single",
            Self::RandomFromContent(_) => "rand_from_content",
            Self::Term(_) => "transform",
            Self::ToHidden => "partition_value",
            Self::FromHidden => "partition_source",
        }
    }

    pub fn can_fail(&self) -> bool {
        matches!(self, Self::Store(_) | Self::Single | Self::Term(_))
    }

    /// Calls a function whose result has the type of its argument.
    pub fn of(self, value: Expr) -> Expr {
        let data_type = value.data_type.clone();
        Expr::new(Kind::Builtin(self), vec![value], data_type)
    }

    pub(super) fn compute(
        &self,
        arguments: &[ArrayRef],
        rows: usize,
        result: &DataType,
    ) -> Result<ArrayRef> {
        Ok(match (self, arguments) {
            (Self::RowHash, _) => Arc::new(UInt64Array::from(
                hash_rows(arguments, rows).map_err(Error::data)?,
            )),
            (Self::Normalize, [value]) => normalize(value).map_err(Error::internal)?,
            (Self::NormalizePartition, [value]) => {
                normalize_partition_column(value).map_err(Error::internal)?
            }
            (Self::Term(term), [column]) => term.apply(column)?,
            (Self::ToHidden, [value]) => to_hidden(value)?,
            (Self::FromHidden, [value]) => from_hidden(value, result)?,
            (Self::Struct, _) if let DataType::Struct(fields) = result => {
                let values = StructArray::try_new_with_length(
                    fields.clone(),
                    arguments.to_vec(),
                    None,
                    rows,
                );
                Arc::new(values.map_err(Error::internal)?)
            }
            (Self::SortBytes(orders), _) => {
                let field = |(key, order): (&ArrayRef, &SortOrder)| {
                    let options = SortOptions {
                        descending: order.descending,
                        nulls_first: order.nulls_first,
                    };
                    SortField::new_with_options(key.data_type().clone(), options)
                };
                let converter =
                    RowConverter::new(arguments.iter().zip(orders).map(field).collect());
                let bytes = converter
                    .and_then(|converter| converter.convert_columns(arguments)?.try_into_binary());
                Arc::new(bytes.map_err(Error::data)?)
            }
            (Self::Conform, [value]) => {
                Conversion::Read.apply(value, &Field::new("", result.clone(), true))?
            }
            (Self::Store(column), [value]) => {
                Conversion::Store.apply(value, &Field::new(column, result.clone(), true))?
            }
            (Self::Single, [value, counts]) => {
                if counts
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .any(|count| count > 1)
                {
                    return Err(Error::data(
                        "a subquery that stands for one value gives more than one row",
                    ));
                }
                Arc::clone(value)
            }
            (Self::RandomFromContent(key), [hashes]) => Arc::new(
                hashes
                    .as_primitive::<UInt64Type>()
                    .unary::<_, Float64Type>(|hash| unit(finish(hash ^ key))),
            ),
            _ => {
                return Err(Error::internal(format!(
                    "{} got {} arguments",
                    self.name(),
                    arguments.len()
                )));
            }
        })
    }
}
