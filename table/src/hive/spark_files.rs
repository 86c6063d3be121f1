//! The options of the tables that Spark creates `USING csv` or `USING json`.
//!
//! Spark detects nothing in a file, so each of its defaults becomes one of the reader's options. An
//! option that redeal does not know is refused by its name.

use redeal_common::{Result, unsupported};
use redeal_formats::{Format, Options};

use super::wire::Pairs;

/// The options that change nothing in how a sound record of a table with columns is read.
const WITHOUT_EFFECT: [&str; 18] = [
    "allowbackslashescapinganycharacter",
    "allowcomments",
    "allownumericleadingzeros",
    "allowsinglequotes",
    "allowunquotedcontrolchars",
    "allowunquotedfieldnames",
    "codec",
    "compression",
    "escapequotes",
    "ignorenullfields",
    "inferschema",
    "maxcharspercolumn",
    "maxcolumns",
    "mergeschema",
    "path",
    "quoteall",
    "samplingratio",
    "serialization.format",
];

/// The options that redeal can read with only at Spark's default, each with that value.
const AT_DEFAULT: [(&str, &str); 6] = [
    ("enforceschema", "true"),
    ("ignoreleadingwhitespace", "false"),
    ("ignoretrailingwhitespace", "false"),
    ("linesep", "\n"),
    ("primitivesasstring", "false"),
    ("recursivefilelookup", "false"),
];

/// Returns the format of one of Spark's data sources, if that is CSV or JSON.
pub(super) fn format_of_provider(provider: &str) -> Option<Format> {
    match provider {
        "csv" | "com.databricks.spark.csv" => Some(Format::Csv),
        "json" | "org.apache.spark.sql.json" => Some(Format::Json),
        _ => None,
    }
}

/// Returns the text that Spark reads as NULL from a CSV file, whether or not it is in quotes.
pub(super) fn null_text(given: &Pairs) -> String {
    let found = given
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case("nullValue"));
    found.map_or(String::new(), |(_, text)| text.clone())
}

/// Returns the options with which redeal reads the same values as Spark, from files that have
/// `width` columns.
pub(super) fn options(format: Format, given: &Pairs, width: usize) -> Result<Options> {
    let is_csv = format == Format::Csv;
    let mut options = if is_csv {
        csv_defaults(width)
    } else {
        Pairs::new()
    };
    // `sep` overrides `delimiter`, and `encoding` overrides `charset`, as each sorts later.
    let given: Pairs = given
        .iter()
        .map(|(key, value)| (key.to_lowercase(), value.clone()))
        .collect();
    for (key, value) in &given {
        let is = |usual: &str| value.eq_ignore_ascii_case(usual);
        let (name, value) = match key.as_str() {
            key if WITHOUT_EFFECT.contains(&key) => continue,
            key if AT_DEFAULT
                .iter()
                .any(|(known, usual)| *known == key && is(usual)) =>
            {
                continue;
            }
            "charset" | "encoding" | "dateformat" | "timestampformat" => {
                (key.as_str(), value.as_str())
            }
            "columnnameofcorruptrecord" => (key.as_str(), value.as_str()),
            "mode" if is("permissive") => continue,
            // A record that Spark would drop fails the job.
            "mode" => ("mode", "FAILFAST"),
            "multiline" if !is_csv => continue,
            "multiline" | "quote" | "escape" | "nullvalue" | "comment" if is_csv => {
                (key.as_str(), value.as_str())
            }
            "sep" | "delimiter" if is_csv && (!value.contains('\\') || value == "\\t") => {
                ("delimiter", value.as_str())
            }
            // Spark skips a header unread, and matches the columns by their positions.
            "header" if is_csv && is("true") && !given.contains_key("comment") => ("skipRows", "1"),
            "header" if is_csv && is("false") => continue,
            _ => {
                return Err(unsupported(format!(
                    "the option {key} '{value}' of Spark's table"
                )));
            }
        };
        options.insert(Options::name_of(name).unwrap_or(name).into(), value.into());
    }
    // Spark's escape character counts only inside quotes.
    if options
        .get("quote")
        .is_some_and(|quote| quote.is_empty() || quote == "\0")
    {
        options.insert("escape".into(), String::new());
    }
    Options::new(&options)
}

fn csv_defaults(width: usize) -> Pairs {
    // Spark skips an empty line, but a line of delimiters is a row of NULLs.
    let skips_empty_rows = (width == 1).to_string();
    let defaults = [
        ("delimiter", ","),
        ("quote", "\""),
        ("escape", "\\"),
        ("header", "false"),
        ("decimal", "."),
        ("skipEmptyRows", &skips_empty_rows),
    ];
    defaults
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(given: &[(&str, &str)]) -> Pairs {
        given.iter().map(|&(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn sparks_options_override_its_defaults_in_any_letter_case() {
        let given = pairs(&[
            ("HEADER", "True"),
            ("delimiter", "|"),
            ("Sep", ";"),
            ("quote", ""),
        ]);
        let options = options(Format::Csv, &given, 2).unwrap();
        for (key, expected) in [
            ("skipRows", "1"),
            ("header", "false"),
            ("delimiter", ";"),
            ("escape", ""),
        ] {
            assert_eq!(options.given()[key], expected, "{key}");
        }
    }

    #[test]
    fn an_option_that_cannot_be_heeded_is_refused_by_name() {
        for (format, key, value) in [
            (Format::Csv, "timezone", "PST"),
            (Format::Csv, "emptyvalue", "-"),
            (Format::Csv, "ignoreleadingwhitespace", "true"),
            (Format::Csv, "sep", "\\u0001"),
            (Format::Json, "pathglobfilter", "*.json"),
            (Format::Json, "prefersdecimal", "true"),
        ] {
            let error = options(format, &pairs(&[(key, value)]), 2).unwrap_err();
            assert!(
                error.message.contains(&format!("the option {key}")),
                "{error}"
            );
        }
    }

    #[test]
    fn only_the_permissive_mode_fills_a_column_for_corrupt_records() {
        for (mode, is_strict) in [("PERMISSIVE", false), ("DROPMALFORMED", true)] {
            let given = pairs(&[("columnNameOfCorruptRecord", "bad"), ("mode", mode)]);
            let read = options(Format::Json, &given, 2).unwrap();
            assert_eq!(read.given()["columnNameOfCorruptRecord"], "bad");
            assert_eq!(read.given().contains_key("mode"), is_strict);
        }
    }
}
