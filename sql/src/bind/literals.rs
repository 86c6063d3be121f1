//! The types and values of literals.

use std::sync::Arc;

use arrow::array::{BinaryArray, StringArray};
use redeal_common::{Error, Result};
use redeal_formats::cast::{OnFailure, cast};
use redeal_formats::time::has_zone;
use redeal_formats::{Type, interval};
use redeal_functions::Constant;

use crate::logical::{Builder, Expr};
use crate::parse::Literal;

pub(super) fn bind_literal(builder: &Builder, literal: &Literal) -> Result<Expr> {
    if matches!(literal, Literal::Typed(Type::Timestamp, text) if !has_zone(text)) {
        builder.uses_zone.set(true);
    }
    let value = match literal {
        Literal::Null => builder.null(&Type::Null),
        Literal::Parameter(number) => builder.placeholders.stand_in(*number)?,
        Literal::Boolean(value) => Expr::boolean(*value),
        Literal::String(text) => builder.string(text),
        Literal::Number(text) => number(builder, text)?,
        Literal::Hex(digits) => {
            let padded = if digits.len() % 2 == 1 {
                format!("0{digits}")
            } else {
                digits.clone()
            };
            let bytes = hex::decode(padded)
                .map_err(|_| Error::invalid(format!("'{digits}' is not hexadecimal")))?;
            builder.literal(Arc::new(BinaryArray::from_vec(vec![&bytes])))
        }
        Literal::Typed(Type::TimestampNtz, text) if has_zone(text) => {
            return Err(Error::invalid(format!(
                "'{text}' names a zone, and so is not a TIMESTAMP_NTZ"
            )));
        }
        Literal::Typed(data_type, text) => match named_time(builder, text, data_type)? {
            Some(time) => time,
            None => from_text(builder, text, data_type)?,
        },
        Literal::Interval(text, fields) => {
            let (data_type, value) = interval::literal(text, *fields)?;
            Expr::constant(Constant(value), data_type)
        }
    };
    Ok(value.with_literal_mark(true))
}

/// The date or timestamp that a word such as `today` stands for in a literal, or in a constant that
/// is cast.
pub(super) fn named_time(builder: &Builder, text: &str, data_type: &Type) -> Result<Option<Expr>> {
    let day = |days| {
        builder.call(
            "date_add",
            vec![builder.call("current_date", Vec::new())?, builder.int(days)],
        )
    };
    let time = match text.trim().to_lowercase().as_str() {
        _ if !data_type.is_datetime() => return Ok(None),
        "epoch" if *data_type == Type::Timestamp => builder.string("1970-01-01 00:00:00Z"),
        "epoch" => builder.string("1970-01-01"),
        "now" => builder.call("now", Vec::new())?,
        "yesterday" => day(-1)?,
        "today" => day(0)?,
        "tomorrow" => day(1)?,
        _ => return Ok(None),
    };
    builder.cast(time, data_type).map(Some)
}

fn from_text(builder: &Builder, text: &str, data_type: &Type) -> Result<Expr> {
    let texts = Arc::new(StringArray::from(vec![text])) as _;
    let value = cast(
        &texts,
        &Type::String,
        data_type,
        &builder.zone,
        OnFailure::Error,
    );
    let value = value
        .map_err(|_| Error::invalid(format!("'{text}' is not a value of type {data_type}")))?;
    Ok(Expr::constant(Constant(value), data_type.clone()))
}

fn number(builder: &Builder, text: &str) -> Result<Expr> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let data_type = match text[digits.len()..].to_lowercase().as_str() {
        "" if let Ok(value) = digits.parse() => return Ok(builder.int(value)),
        "" | "l" if let Ok(value) = digits.parse() => return Ok(builder.bigint(value)),
        "y" => Type::TinyInt,
        "s" => Type::SmallInt,
        "l" => Type::BigInt,
        "f" => Type::Float,
        "d" => Type::Double,
        "" if digits.contains(['e', 'E']) => Type::Double,
        _ => decimal_type(digits)
            .ok_or_else(|| Error::invalid(format!("{text} has more than 38 digits")))?,
    };
    let is_too_large = match data_type {
        Type::Float => digits.parse().is_ok_and(f32::is_infinite),
        Type::Double => digits.parse().is_ok_and(f64::is_infinite),
        _ => false,
    };
    if is_too_large {
        return Err(Error::invalid(format!(
            "{text} is too large for a {data_type}"
        )));
    }
    from_text(builder, digits, &data_type)
}

/// The narrowest decimal that holds a number with all the places that it is written with.
fn decimal_type(number: &str) -> Option<Type> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let places = mantissa
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len() as i64);
    let scale = places.checked_sub(exponent.parse::<i32>().ok()?.into())?;
    let digits = mantissa
        .chars()
        .filter(char::is_ascii_digit)
        .skip_while(|digit| *digit == '0')
        .count()
        .max(1) as i64;
    let precision = (digits - scale.min(0)).max(scale);
    (precision <= Type::MAX_PRECISION.into())
        .then_some(Type::Decimal(precision as u8, scale.max(0) as u8))
}
