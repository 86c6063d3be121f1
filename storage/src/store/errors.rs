//! A store's errors as ours: classed, and free of credentials.

use std::fmt::Display;

use redeal_common::{Error, ErrorKind};

/// A shorter value is no secret, and hiding it would garble messages.
const MIN_SECRET_BYTES: usize = 6;

/// Classes a store's error and hides the secrets in it. `action` completes the words "cannot …".
pub fn failed(action: impl Display, error: &object_store::Error) -> Error {
    use object_store::Error::*;
    let cause = redact(&without_echo(&error.to_string()));
    let denied = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
        || cause.contains("403 Forbidden");
    let may_pass = matches!(
        error,
        Generic { .. } | JoinError { .. } | AlreadyExists { .. }
    );
    let kind = if may_pass && !denied {
        ErrorKind::Transient
    } else {
        ErrorKind::Data
    };
    let error = Error::new(kind, format!("cannot {action}: {cause}"));
    if denied {
        error.with_hint("check the credentials in the environment of every redeal process")
    } else {
        error
    }
}

/// A store that rejects a signature sends the request back, with its session token. Only the
/// verdict is kept.
fn without_echo(text: &str) -> String {
    let Some(start) = ["<?xml", "<Error", "<html"]
        .iter()
        .filter_map(|mark| text.find(mark))
        .min()
    else {
        return text.to_owned();
    };
    let element = |name: &str| {
        let (_, content) = text.split_once(&format!("<{name}>"))?;
        content.split(['<', '\n']).next()
    };
    let verdict: Vec<_> = ["Code", "Message"]
        .into_iter()
        .filter_map(element)
        .collect();
    format!("{}{}", &text[..start], verdict.join(": "))
}

/// Hides the values of the clouds' secret variables, and the password of any URL.
pub fn redact(text: &str) -> String {
    let mut text = text.to_owned();
    for (name, value) in std::env::vars_os() {
        if value.len() >= MIN_SECRET_BYTES && is_secret_variable(&name.to_string_lossy()) {
            text = text.replace(&*value.to_string_lossy(), "***");
        }
    }
    let mut parts = text.split("://");
    let mut redacted = parts.next().unwrap_or_default().to_owned();
    for after_scheme in parts {
        redacted.push_str("://");
        redacted.push_str(&without_password(after_scheme));
    }
    redacted
}

/// Returns an error with its causes. A library's own message often says little by itself.
pub(super) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    let messages: Vec<_> = chain.map(ToString::to_string).collect();
    redact(&messages.join(": "))
}

fn is_secret_variable(name: &str) -> bool {
    if name.starts_with("REDEAL_CATALOG_") {
        return true;
    }
    let clouds = ["AWS_", "AZURE_", "GOOGLE_"];
    let words = ["KEY", "SECRET", "TOKEN", "SAS"];
    clouds.iter().any(|cloud| name.starts_with(cloud))
        && words.iter().any(|word| name.contains(word))
}

/// Hides the `user:password` at the start of the text that follows a URL's scheme.
fn without_password(after_scheme: &str) -> String {
    let ends_url = |c: char| c.is_whitespace() || "`'\"".contains(c);
    let url = after_scheme.split(ends_url).next().unwrap_or_default();
    // A secret key may hold slashes, but the colon comes before any.
    let has_password = |user: &str| {
        user.split('/')
            .next()
            .is_some_and(|name| name.contains(':'))
    };
    match url.split_once('@') {
        Some((user, _)) if has_password(user) => format!("***{}", &after_scheme[user.len()..]),
        _ => after_scheme.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_echoed_and_a_password_in_a_url_are_dropped() {
        let reply = "403 Forbidden: <?xml version=\"1.0\"?>\
                     <Error><Code>SignatureDoesNotMatch</Code>\
                     <Message>Check your key.</Message>\
                     <CanonicalRequest>x-amz-security-token:abc</CanonicalRequest>";
        assert_eq!(
            without_echo(reply),
            "403 Forbidden: SignatureDoesNotMatch: Check your key."
        );
        assert_eq!(
            redact("`s3a://id:se/cret@lake/t` s3://lake/to=a@b"),
            "`s3a://***@lake/t` s3://lake/to=a@b"
        );
    }
}
