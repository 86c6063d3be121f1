//! Functions that read and write JSON and CSV text.

mod csv;
mod flat;
mod hive_text;
mod json;
mod options;
mod times;

use crate::{Binding, Function, Topic};

pub(crate) const TOPICS: &[Topic] = &[Topic {
    title: "JSON and CSV",
    functions: FUNCTIONS,
}];

/// The functions that make the lines of an export. Only the planner calls them, so the manual
/// leaves them out.
pub(crate) const LINES: &[Function] = &[
    Function {
        names: &["#csv_line"],
        parameters: "struct [, options]",
        description: "A row as Spark writes it to a CSV file.",
        binding: Binding::Scalar(csv::csv_line),
    },
    Function {
        names: &["#hive_line"],
        parameters: "struct [, options]",
        description: "A row as Hive's `LazySimpleSerDe` writes it.",
        binding: Binding::Scalar(hive_text::hive_line),
    },
    Function {
        names: &["#open_csv_line"],
        parameters: "struct [, options]",
        description: "A row of strings as Hive's `OpenCSVSerde` writes it.",
        binding: Binding::Scalar(csv::open_csv_line),
    },
];

const FUNCTIONS: &[Function] = &[
    Function {
        names: &["from_csv"],
        parameters: "text, schema [, options]",
        description: "A struct of the fields in a line of CSV. A field that is missing or does not \
            fit is NULL, unless `mode` is `FAILFAST`. The options are a constant map with `mode`, \
            `columnNameOfCorruptRecord`, `sep` or `delimiter`, `quote`, `escape`, `nullValue`, \
            `emptyValue`, `nanValue`, `positiveInf`, `negativeInf`, `ignoreLeadingWhiteSpace`, \
            `ignoreTrailingWhiteSpace`, and the time options `dateFormat`, `timestampFormat`, \
            `timestampNTZFormat` and `timeZone`.",
        binding: Binding::Scalar(csv::from_csv),
    },
    Function {
        names: &["from_json"],
        parameters: "text, schema [, options]",
        description: "The struct, array or map that a JSON text holds. Text that does not fit the \
            schema is an error, where Spark gives NULLs; `map('mode', 'PERMISSIVE')` gives Spark's \
            NULLs. The other options are `columnNameOfCorruptRecord`, the time options of \
            `from_csv`, `allowComments`, `allowSingleQuotes`, `allowUnquotedFieldNames`, \
            `allowUnquotedControlChars`, `allowNumericLeadingZeros`, `allowNonNumericNumbers` and \
            `allowBackslashEscapingAnyCharacter`.",
        binding: Binding::Scalar(json::from_json),
    },
    Function {
        names: &["get_json_object"],
        parameters: "text, path",
        description: "The part of a JSON text at a path, which is `$` followed by steps such as \
            `.name`, `['name']`, `[0]` and `[*]`. A string comes without its quotes. It is NULL if \
            the text is not JSON, or the path leads nowhere.",
        binding: Binding::Scalar(json::get_json_object),
    },
    Function {
        names: &["json_array_length"],
        parameters: "text",
        description: "The number of items in a JSON array, or NULL for any other text.",
        binding: Binding::Scalar(json::array_length),
    },
    Function {
        names: &["json_object_keys"],
        parameters: "text",
        description: "The keys of a JSON object in their order, or NULL for any other text.",
        binding: Binding::Scalar(json::object_keys),
    },
    Function {
        names: &["json_tuple"],
        parameters: "text, key, …",
        description: "A generator of one row, which has the values of these keys in a JSON object \
            as strings, in the columns `c0`, `c1` and so on.",
        binding: Binding::Generator(json::tuple),
    },
    Function {
        names: &["schema_of_csv"],
        parameters: "text [, options]",
        description: "The type of the fields in a constant line of CSV, as a schema for \
            `from_csv`. It takes the options of `from_csv`.",
        binding: Binding::Scalar(csv::schema_of_csv),
    },
    Function {
        names: &["schema_of_json"],
        parameters: "text [, options]",
        description: "The type of a constant JSON text, as a schema for `from_json`. It takes the \
            options of `from_json`, and `prefersDecimal`, `primitivesAsString` and \
            `dropFieldIfAllNull`.",
        binding: Binding::Scalar(json::schema_of_json),
    },
    Function {
        names: &["to_csv"],
        parameters: "struct [, options]",
        description: "The fields of a struct as a line of CSV. The options are `sep` or \
            `delimiter`, `quote`, `escape`, `quoteAll`, `nullValue`, `emptyValue`, \
            `ignoreLeadingWhiteSpace`, `ignoreTrailingWhiteSpace`, and the time options of \
            `from_csv`.",
        binding: Binding::Scalar(csv::to_csv),
    },
    Function {
        names: &["to_json"],
        parameters: "value [, options]",
        description: "A struct, an array or a map as JSON text, without the fields that are NULL. \
            The options are `ignoreNullFields`, `pretty`, `sortKeys`, and the time options of \
            `from_csv`.",
        binding: Binding::Scalar(json::to_json),
    },
];
