//! Spark rounds and prints a float by its shortest decimal form, not by its binary value.

use std::fmt::{Debug, LowerExp};

/// Rounds half away from zero, so that 1.005 gives 1.01 although the nearest double lies a little below it.
pub(super) fn round(value: f64, places: i32) -> f64 {
    if places == 0 || !value.is_finite() {
        return value.round() + 0.0;
    }
    let factor = 10_f64.powi(places);
    let scaled = value * factor;
    if (1..=22).contains(&places) && scaled.abs() < 1e9 && (scaled.fract().abs() - 0.5).abs() > 1e-4 {
        return scaled.round() / factor + 0.0;
    }
    let shift = |value: f64, places: i64| format!("{value}e{places}").parse().unwrap_or(value);
    match shift(value, places.into()) {
        // There are no digits that far to the right.
        shifted if shifted.abs() >= 2_f64.powi(53) => value,
        shifted => shift(shifted.round(), -i64::from(places)) + 0.0,
    }
}

/// As Java prints it: plainly from 0.001 up to 10^7, and otherwise as in `1.0E20`.
pub(super) fn text<F: Copy + Debug + LowerExp + Into<f64>>(value: F) -> String {
    let size = value.into().abs();
    if size == 0.0 || !size.is_finite() || (1e-3..1e7).contains(&size) {
        return format!("{value:?}").replace("inf", "Infinity");
    }
    let scientific = format!("{value:e}");
    scientific.replace('e', if scientific.contains('.') { "E" } else { ".0E" })
}
