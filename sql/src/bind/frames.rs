//! Applies a function over its frame, in other terms where DataFusion would find the wrong rows or
//! hold too many.

use std::sync::Arc;

use arrow::array::IntervalMonthDayNanoArray;
use arrow::datatypes::IntervalMonthDayNano;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::scalar::ScalarValue;
use redeal_common::{Result, unsupported};
use redeal_formats::Type;
use redeal_functions::{Call, Constant, SortOrder};

use crate::logical::{Builder, Expr, SortKey};

const NANOS_PER_DAY: i64 = 86_400_000_000_000;
const IGNORE_FRAMES: &[&str] = &["dense_rank", "lag", "lead", "rank", "row_number"];

pub(super) struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: WindowFrame,
}

pub(super) fn over(
    builder: &Builder,
    call: Call,
    arguments: Vec<Expr>,
    window: &Window,
) -> Result<Expr> {
    let Window {
        partition_by,
        order_by,
        frame,
    } = window;
    if let Some(name) = opposite_of_look_ahead(&call)? {
        // A run of NULLs may be of any length. Looking back over the reversed rows needs no memory
        // for it.
        let value = builder.row_number(partition_by, order_by)?;
        let key = SortKey {
            value,
            order: SortOrder {
                descending: true,
                nulls_first: false,
            },
        };
        let call = Call {
            name: name.to_owned(),
            ..call
        };
        return builder.apply_window(
            call,
            arguments,
            partition_by,
            &[key],
            WindowFrame::new(Some(true)),
        );
    }
    let compares_keys =
        frame.units == WindowFrameUnits::Range && !IGNORE_FRAMES.contains(&call.name.as_str());
    if compares_keys && order_by.iter().any(|key| key.value.data_type.is_nested()) {
        // DataFusion finds the wrong ties among arrays and structs that hold NULLs, so ranks stand
        // in for them.
        let rank = builder.describe("dense_rank", &[]);
        let value = builder.apply_window(
            rank,
            Vec::new(),
            partition_by,
            order_by,
            WindowFrame::new(Some(true)),
        )?;
        let key = SortKey {
            value,
            order: SortOrder {
                descending: false,
                nulls_first: true,
            },
        };
        return builder.apply_window(call, arguments, partition_by, &[key], frame.clone());
    }
    let mut distances = [&frame.start_bound, &frame.end_bound]
        .into_iter()
        .filter_map(interval_of);
    if let [key] = &order_by[..]
        && compares_keys
        && key.value.data_type == Type::Timestamp
        && !builder.zone.is_fixed()
        && distances.any(|distance| distance.months != 0 || distance.days != 0)
    {
        return over_local_days(builder, call, arguments, window, key);
    }
    if compares_keys
        && call.name == "nth_value"
        && frame.start_bound.is_unbounded()
        && !arguments.iter().any(|argument| argument.is_volatile)
    {
        return nth_value_as_aggregate(builder, call, arguments, window);
    }
    builder.apply_window(call, arguments, partition_by, order_by, frame.clone())
}

/// In a frame that starts with its partition, `nth_value` is the value of one row, once the frame
/// has reached that row. As an aggregate it need not hold a peer group in memory.
fn nth_value_as_aggregate(
    builder: &Builder,
    call: Call,
    arguments: Vec<Expr>,
    window: &Window,
) -> Result<Expr> {
    let apply = |call, arguments, frame: &WindowFrame| {
        builder.apply_window(
            call,
            arguments,
            &window.partition_by,
            &window.order_by,
            frame.clone(),
        )
    };
    let skips_nulls = call.modifiers.ignore_nulls == Some(true);
    // Binding the call checks its arguments and casts them.
    let bound = apply(call, arguments, &window.frame)?;
    let value = bound.arguments[0].clone();
    let position = builder.cast(bound.arguments[1].clone(), &Type::BigInt)?;

    let counted = vec![if skips_nulls {
        value.clone()
    } else {
        Expr::boolean(true)
    }];
    let rows_so_far = WindowFrame::new(Some(true));
    let number = apply(builder.describe("count", &counted), counted, &rows_so_far)?;
    let chosen = vec![builder.only_if(builder.call("=", vec![number, position])?, value)];
    let mut first = builder.describe("first", &chosen);
    first.modifiers.ignore_nulls = Some(true);
    apply(first, chosen, &window.frame)
}

/// The other of `lag` and `lead`, if the call is one of them and looks ahead past NULLs.
fn opposite_of_look_ahead(call: &Call) -> Result<Option<&'static str>> {
    let (opposite, ahead) = match (call.name.as_str(), call.modifiers.ignore_nulls) {
        ("lead", Some(true)) => ("lag", 1),
        ("lag", Some(true)) => ("lead", -1),
        _ => return Ok(None),
    };
    let offset = if call.arguments.len() > 1 {
        Constant(call.constant(1, &Type::BigInt)?).as_i64()
    } else {
        Some(1)
    };
    Ok(offset
        .is_some_and(|offset| offset.signum() == ahead)
        .then_some(opposite))
}

fn interval_of(bound: &WindowFrameBound) -> Option<IntervalMonthDayNano> {
    match bound {
        WindowFrameBound::Preceding(ScalarValue::IntervalMonthDayNano(interval))
        | WindowFrameBound::Following(ScalarValue::IntervalMonthDayNano(interval)) => *interval,
        _ => None,
    }
}

/// DataFusion ignores a bound that falls on a time that the clocks skip or show twice, so the
/// bounds are computed here.
fn over_local_days(
    builder: &Builder,
    call: Call,
    mut arguments: Vec<Expr>,
    window: &Window,
    key: &SortKey,
) -> Result<Expr> {
    if call.name == "nth_value" {
        return Err(unsupported(
            "nth_value() over a RANGE of days or months, in a time zone whose clocks change,",
        ));
    }
    // Positions ascend in the order of the rows.
    let position = |instant: Expr| -> Result<Expr> {
        let micros = builder.call("unix_micros", vec![instant])?;
        let micros = if key.order.descending {
            builder.call("negative", vec![micros])?
        } else {
            micros
        };
        let of_null = builder.bigint(if key.order.nulls_first {
            i64::MIN
        } else {
            i64::MAX
        });
        Ok(builder.coalesce(vec![micros, of_null], &Type::BigInt))
    };
    let edge = |bound: &WindowFrameBound, unbounded: i64| match interval_of(bound) {
        Some(distance) => {
            let is_earlier =
                matches!(bound, WindowFrameBound::Preceding(_)) != key.order.descending;
            let distance =
                builder.literal(Arc::new(IntervalMonthDayNanoArray::from(vec![distance])));
            position(builder.call(
                if is_earlier { "-" } else { "+" },
                vec![key.value.clone(), distance],
            )?)
        }
        None if bound.is_unbounded() => Ok(builder.bigint(unbounded)),
        None => position(key.value.clone()),
    };
    if arguments.is_empty() {
        arguments.push(Expr::boolean(true));
    }
    let WindowFrame {
        start_bound,
        end_bound,
        ..
    } = &window.frame;
    let own = position(key.value.clone())?;
    let frame = vec![
        builder.string(&call.name),
        own,
        edge(start_bound, i64::MIN)?,
        edge(end_bound, i64::MAX)?,
    ];
    let arguments = [frame, arguments].concat();
    let call = Call {
        modifiers: call.modifiers,
        ..builder.describe("#in_range", &arguments)
    };
    let reach = interval_of(end_bound).map_or_else(|| end_bound.clone(), beyond);
    let frame =
        WindowFrame::new_bounds(WindowFrameUnits::Range, WindowFrameBound::CurrentRow, reach);
    builder.apply_window(
        call,
        arguments,
        &window.partition_by,
        &window.order_by,
        frame,
    )
}

/// A bound in elapsed time that lies beyond the distance, however the clocks change.
fn beyond(distance: IntervalMonthDayNano) -> WindowFrameBound {
    let days = i64::from(distance.months).abs() * 31 + i64::from(distance.days).abs() + 2;
    let nanos = days
        .checked_mul(NANOS_PER_DAY)
        .and_then(|nanos| nanos.checked_add(distance.nanoseconds.max(0)));
    WindowFrameBound::Following(nanos.map_or(ScalarValue::UInt64(None), |nanos| {
        ScalarValue::new_interval_mdn(0, 0, nanos)
    }))
}
