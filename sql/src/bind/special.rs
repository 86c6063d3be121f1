//! The functions that the binder itself gives meaning to.

use redeal_common::{Error, Result, unsupported};
use redeal_formats::Type;
use redeal_formats::cast::OnFailure;
use redeal_functions::{Call, Constant};
use redeal_table::without_catalog;

use super::expressions::{choose, compare, written_cast};
use super::scope::Scope;
use crate::logical::evaluate::DrawKind;
use crate::logical::{Builder, Expr, Kind};
use crate::parse::parse_schema;

pub(super) fn bind_special(scope: Scope, call: &Call, arguments: Vec<Expr>) -> Result<Expr> {
    let builder = scope.builder();
    let place = format!("{}()", call.name);
    let coalesce = |values: Vec<Expr>| {
        let values = builder.unify(values, &place)?;
        let data_type = values[0].data_type.clone();
        Ok(builder.coalesce(values, &data_type))
    };
    let null_if = |value: &Expr, other: Expr| {
        value.clone().reused(|value| {
            let is_equal = compare(builder, "=", value.clone(), other)?;
            Ok(Expr::case(
                vec![(is_equal, builder.null(&value.data_type))],
                value,
            ))
        })
    };
    match (call.name.as_str(), &arguments[..]) {
        ("if", [condition, value, otherwise]) => choose(
            builder,
            vec![(condition.clone(), value.clone())],
            Some(otherwise.clone()),
            &place,
        ),
        ("nvl2", [tested, value, otherwise]) => choose(
            builder,
            vec![(tested.clone().not_null_test(), value.clone())],
            Some(otherwise.clone()),
            &place,
        ),
        ("coalesce", [_, ..]) | ("nvl" | "ifnull", [_, _]) => coalesce(arguments),
        ("zeroifnull", [value]) => coalesce(vec![value.clone(), builder.int(0)]),
        ("nullif", [value, other]) => null_if(value, other.clone()),
        ("nullifzero", [value]) => null_if(value, builder.int(0)),
        ("isnull", [value]) => Ok(value.clone().null_test()),
        ("isnotnull", [value]) => Ok(value.clone().not_null_test()),
        ("decode", [value, cases @ ..]) => value.clone().reused(|value| {
            let pairs = cases.chunks_exact(2);
            let otherwise = pairs
                .remainder()
                .first()
                .cloned()
                .unwrap_or_else(|| builder.null(&Type::String));
            let branch = |pair: &[Expr]| {
                Ok((
                    compare(builder, "<=>", value.clone(), pair[0].clone())?,
                    pair[1].clone(),
                ))
            };
            choose(
                builder,
                pairs.map(branch).collect::<Result<_>>()?,
                Some(otherwise),
                &place,
            )
        }),
        ("typeof", [value]) => Ok(builder.string(&value.data_type.simple_name())),
        (
            "boolean" | "tinyint" | "smallint" | "int" | "integer" | "bigint" | "float" | "double"
            | "decimal" | "string" | "binary" | "date" | "timestamp",
            [value],
        ) => written_cast(
            builder,
            value.clone(),
            &parse_schema(&call.name)?,
            OnFailure::Error,
        ),
        ("current_database" | "current_schema", []) => {
            let database = &scope.context.request.settings.database;
            Ok(builder.string(without_catalog(database)))
        }
        ("grouping", [_]) => builder.cast(
            Expr::new(Kind::Grouping, arguments, Type::BigInt),
            &Type::TinyInt,
        ),
        ("grouping_id", _) => Ok(Expr::new(Kind::Grouping, arguments, Type::BigInt)),
        ("input_file_name", []) => input_file_name(scope),
        ("window", _) => match scope.resolve(&["window".into()])? {
            Some(window) => Ok(window.value),
            None => Err(Error::invalid(
                "window() must stand by itself in GROUP BY or in a select list",
            )),
        },
        ("percent_rank" | "cume_dist" | "ntile", _) => {
            Err(Error::invalid(format!("{place} needs an OVER clause")))
        }
        _ => bind_draw(builder, call, arguments),
    }
}

fn input_file_name(scope: Scope) -> Result<Expr> {
    let files: Vec<_> = scope
        .input
        .iter()
        .flat_map(|input| input.file_names())
        .collect();
    match files[..] {
        [only] => Ok(only.expr()),
        [] if !scope.context.reads_files.get() => Ok(scope.builder().string("")),
        _ => Err(unsupported(
            "input_file_name() in a query whose FROM has not just one table",
        )),
    }
}

fn bind_draw(builder: &Builder, call: &Call, arguments: Vec<Expr>) -> Result<Expr> {
    let whole = |position: usize| {
        if !call.arguments[position].data_type.is_integral()
            && call.arguments[position].data_type != Type::Null
        {
            return Err(call.mismatch());
        }
        Ok(Constant(call.constant(position, &Type::BigInt)?)
            .as_i64()
            .unwrap_or(0))
    };
    let seed = |position: usize| {
        (position < arguments.len())
            .then(|| whole(position))
            .transpose()
    };
    let draw = |kind, seed, data_type| builder.draw(kind, seed, Vec::new(), data_type);
    Ok(match (call.name.as_str(), &arguments[..]) {
        ("rand" | "random", [] | [_]) => draw(DrawKind::Uniform, seed(0)?, Type::Double),
        ("randn", [] | [_]) => draw(DrawKind::Normal, seed(0)?, Type::Double),
        ("uuid", [] | [_]) => draw(DrawKind::Uuid, seed(0)?, Type::String),
        ("monotonically_increasing_id", []) => draw(DrawKind::IncreasingId, None, Type::BigInt),
        ("spark_partition_id", []) => draw(DrawKind::TaskNumber, None, Type::Int),
        ("randstr", [_] | [_, _]) => {
            let length = whole(0)?
                .try_into()
                .map_err(|_| call.refusal("the length is out of range"))?;
            draw(DrawKind::Text(length), seed(1)?, Type::String)
        }
        ("shuffle", [items] | [items, _]) if matches!(items.data_type, Type::Array(_)) => builder
            .draw(
                DrawKind::Shuffle,
                seed(1)?,
                vec![items.clone()],
                items.data_type.clone(),
            ),
        ("uniform", [least, bound] | [least, bound, _]) => {
            let data_type = call.widest([&least.data_type, &bound.data_type])?;
            let as_double = |position| {
                call.constant(position, &Type::Double)
                    .map(|value| builder.literal(value))
            };
            let width = builder.call("-", vec![as_double(1)?, as_double(0)?])?;
            let offset = builder.call(
                "*",
                vec![width, draw(DrawKind::Uniform, seed(2)?, Type::Double)],
            )?;
            let value = builder.call("+", vec![as_double(0)?, offset])?;
            let value = if data_type.is_integral() {
                builder.call("floor", vec![value])?
            } else {
                value
            };
            builder.cast(
                value,
                if data_type.is_numeric() {
                    &data_type
                } else {
                    &Type::Double
                },
            )?
        }
        _ => return Err(call.mismatch()),
    })
}
