//! The functions that SQL may call.
//!
//! They are listed, not inherited: many of DataFusion's share a name with one of Spark's and mean something else, and
//! a few draw on the clock or the thread's generator.

mod builtin;
mod floats;
mod hive_hash;
mod json;
mod own;
mod random;
mod spark_hash;
mod text;
mod time;
mod windows;

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, Volatility, WindowUDF};

pub(crate) use builtin::Builtin;
pub(crate) use random::{ContentRandom, Random};
pub(crate) use windows::ignoring_nulls;

/// DataFusion's functions that agree with Spark's, each under the names that Spark has for it.
#[rustfmt::skip]
const SHARED_SCALARS: &[&str] = &[
    "acos", "acosh", "array_distinct", "array_join", "array_max", "array_min", "asin", "asinh", "atan", "atanh",
    "bit_length", "btrim", "cbrt", "coalesce", "contains", "cos", "cosh", "cot", "degrees", "exp", "find_in_set", "flatten",
    "greatest", "ifnull", "instr", "isnan", "least", "levenshtein", "lower", "lpad", "map_entries", "map_keys",
    "map_values", "md5", "named_struct", "nanvl", "nullif", "nvl", "nvl2", "octet_length", "pi", "radians",
    "regexp_like", "repeat", "replace", "reverse", "round", "rpad", "signum", "sin", "sinh", "split_part", "sqrt",
    "substring_index", "tan", "tanh", "translate", "upper",
];

/// Spark's name for a function, and DataFusion's.
const RENAMED_SCALARS: &[(&str, &str)] = &[
    ("endswith", "ends_with"),
    ("lcase", "lower"),
    ("sign", "signum"),
    ("startswith", "starts_with"),
    ("ucase", "upper"),
];

/// Agree with Spark's when they are given one argument. The dialect refuses other calls.
pub(crate) const ONE_ARGUMENT_SCALARS: &[&str] = &["ltrim", "rtrim", "trim"];

#[rustfmt::skip]
const AGGREGATES: &[&str] = &[
    "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "corr", "count", "covar_pop", "covar_samp",
    "first_value", "grouping", "last_value", "max", "mean", "min", "stddev", "stddev_pop", "stddev_samp", "sum",
    "var_pop", "var_samp",
];

pub(crate) static FUNCTIONS: LazyLock<Functions> = LazyLock::new(Functions::new);

pub(crate) struct Functions {
    /// Every scalar function without state that a plan may hold, including those that the optimizer brings in.
    all: Vec<Arc<ScalarUDF>>,
    /// Those that SQL may name.
    pub scalars: HashMap<String, Arc<ScalarUDF>>,
    pub aggregates: HashMap<String, Arc<AggregateUDF>>,
    pub windows: HashMap<String, Arc<WindowUDF>>,
    pub higher_order: HashMap<String, Arc<HigherOrderUDF>>,
}

macro_rules! by_name {
    ($functions:expr) => {
        $functions.iter().flat_map(|function| {
            let names = function.aliases().iter().map(String::as_str).chain([function.name()]);
            names.map(move |name| (name.to_owned(), Arc::clone(function)))
        })
    };
}

/// Under such a name the dialect can call a function that SQL cannot, since SQL's names are put in lower case.
fn unspellable<T>((name, function): (String, T)) -> (String, T) {
    (format!("DF_{name}"), function)
}

impl Functions {
    fn new() -> Self {
        let mut core = SessionStateDefaults::default_scalar_functions();
        let mut spark = datafusion_spark::all_default_scalar_functions();
        for functions in [&mut core, &mut spark] {
            functions.retain(|function| function.signature().volatility != Volatility::Volatile);
        }

        let core_names: HashMap<_, _> = by_name!(core).collect();
        let shared = SHARED_SCALARS.iter().chain(ONE_ARGUMENT_SCALARS).map(|name| (*name, *name));
        let mut scalars: HashMap<_, _> = shared
            .chain(RENAMED_SCALARS.iter().copied())
            .filter_map(|(name, known_as)| Some((name.to_owned(), Arc::clone(core_names.get(known_as)?))))
            .collect();
        scalars.extend(by_name!(spark).filter(|(name, _)| !SHARED_SCALARS.contains(&name.as_str())));
        scalars.extend(
            [Builtin::SparkHash, Builtin::HiveHash, Builtin::Distribute].map(|own| (own.name().to_owned(), own.udf())),
        );
        let own = own::all();
        scalars.extend(
            by_name!(own)
                .chain(by_name!(core).map(unspellable))
                .chain([("NORMALIZE".into(), Builtin::Normalize.udf())]),
        );
        let higher_order = SessionStateDefaults::default_higher_order_functions();
        let higher_order = by_name!(higher_order).flat_map(|entry| [unspellable(entry.clone()), entry]).collect();

        let core_aggregates = SessionStateDefaults::default_aggregate_functions();
        let spark_aggregates = datafusion_spark::all_default_aggregate_functions();
        let aggregates = by_name!(core_aggregates)
            .filter(|(name, _)| AGGREGATES.contains(&name.as_str()))
            .chain(by_name!(spark_aggregates).filter(|(name, _)| name == "collect_list"))
            .chain(
                by_name!(core_aggregates)
                    .filter(|(name, _)| name == "median" || name == "percentile_cont")
                    .map(unspellable),
            )
            .flat_map(|(name, function)| [(function.name().to_owned(), Arc::clone(&function)), (name, function)])
            .collect();
        let mut windows = SessionStateDefaults::default_window_functions();
        windows.extend(windows.clone().iter().map(ignoring_nulls));
        let windows = by_name!(windows).collect();

        let all = [core, spark, own, Builtin::ALL.map(Builtin::udf).into()].concat();
        Self { all, scalars, aggregates, windows, higher_order }
    }

    pub fn position(&self, function: &ScalarUDF) -> Option<u32> {
        let identity = |function: &ScalarUDF| (function.inner().as_ref() as &dyn Any).type_id();
        let same = |known: &Arc<ScalarUDF>| known.name() == function.name() && identity(known) == identity(function);
        self.all.iter().position(same).map(|position| position as u32)
    }

    pub fn at(&self, position: u32) -> Option<Arc<ScalarUDF>> {
        self.all.get(position as usize).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_function_exists_and_none_reads_the_clock_or_a_generator() {
        let renamed = RENAMED_SCALARS.iter().map(|(name, _)| name);
        for name in SHARED_SCALARS.iter().chain(ONE_ARGUMENT_SCALARS).chain(renamed) {
            assert!(FUNCTIONS.scalars.contains_key(*name), "{name}");
        }
        for name in AGGREGATES {
            assert!(FUNCTIONS.aggregates.contains_key(*name), "{name}");
        }
        for name in ["shuffle", "random", "uuid", "now", "current_date", "current_time"] {
            assert!(!FUNCTIONS.scalars.contains_key(name), "{name}");
        }
    }
}
