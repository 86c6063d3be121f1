//! Replaces each `${NAME}` in a statement by a text, as Hive and Spark do.

use redeal_common::{Error, Result};

use crate::script::all_tokens;

/// Spark keeps one set of values under all of these prefixes.
const PREFIXES: [&str; 5] = ["hivevar:", "hiveconf:", "spark:", "sparkconf:", "system:"];

/// Returns the name of a variable without the prefix that it may have.
pub fn variable_name(written: &str) -> &str {
    let mut bare = PREFIXES.iter().filter_map(|own| written.strip_prefix(own));
    bare.next().unwrap_or(written)
}

/// Replaces each `${NAME}` with what `value_of` gives for the name, and each `${env:NAME}` with a
/// variable of this process. One that is not set is an error, unless it stands in a comment.
pub fn substitute(text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, (written, after))) = rest
        .split_once("${")
        .and_then(|(before, open)| Some((before, open.split_once('}')?)))
    {
        let name = variable_name(written);
        let (value, hint) = match written.strip_prefix("env:") {
            Some(name) => (
                std::env::var(name).ok(),
                format!("export {name} where the client runs"),
            ),
            None => (value_of(name), format!("pass --hivevar {name}=VALUE")),
        };
        result += before;
        match value {
            Some(value) => result += &value,
            None if is_in_comment(text, text.len() - rest.len() + before.len()) => {
                result += &rest[before.len()..rest.len() - after.len()];
            }
            None => {
                let error = Error::invalid(format!("the variable `{name}` is not set"));
                return Err(error.with_hint(hint));
            }
        }
        rest = after;
    }
    Ok(result + rest)
}

fn is_in_comment(text: &str, offset: usize) -> bool {
    all_tokens(text).any(|(range, is_code)| !is_code && range.contains(&offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_d(text: &str) -> Result<String> {
        substitute(text, |name| (name == "d").then(|| "${x}".to_owned()))
    }

    #[test]
    fn variables_are_replaced_or_missed() {
        assert_eq!(
            with_d("'${d}' ${hivevar:d} ${hiveconf:d} $d").unwrap(),
            "'${x}' ${x} ${x} $d"
        );
        assert_eq!(
            with_d("${e}").unwrap_err().message,
            "the variable `e` is not set"
        );
    }

    #[test]
    fn a_comment_may_name_a_variable_that_is_not_set() {
        assert_eq!(with_d("1 -- ${e}\n+ ${d}").unwrap(), "1 -- ${e}\n+ ${x}");
        assert!(with_d("'-- ${e}'").is_err());
    }
}
