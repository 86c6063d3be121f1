//! Keys that are no paths: those with `//`, a `.` or `..` between slashes, or a control character.
//!
//! object_store cannot name such a key, and fails a whole listing that holds one. So a listing is
//! rewritten before object_store parses it, and each odd part of a key gets a mark. The object is
//! then listed like any other, and it is an error only to open it.

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, ObjectMeta};
use redeal_common::{Error, Result};

/// A code point that Unicode keeps for a program's own use, and that no text should hold.
const MARK: char = '\u{fdd0}';
/// The elements that hold keys and prefixes: the first two for S3 and Google, the last for Azure.
const ELEMENTS: [&str; 3] = ["Key", "Prefix", "Name"];

/// Fails for the URL of an object that was listed under a marked key.
pub(super) fn refuse(url: &str) -> Result<()> {
    if !url.contains(MARK) {
        return Ok(());
    }
    Err(Error::data(format!(
        "cannot open {}, since its key has `//`, a `.` or `..` between slashes, \
         or a control character",
        url.replace(MARK, "")
    ))
    .with_hint("rename or remove the object with the store's own tools"))
}

/// Says whether an object with a marked key is empty, as a folder's marker is.
pub(super) fn is_odd_marker(object: &ObjectMeta) -> bool {
    object.size == 0 && object.location.as_ref().contains(MARK)
}

/// A connector whose clients mark odd keys in listings, or such a client.
#[derive(Debug)]
pub(super) struct OddKeys<T>(pub T);

impl<C: HttpConnector> HttpConnector for OddKeys<C> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(OddKeys(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for OddKeys<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let is_listing = parameters.any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        let response = self.0.execute(request).await?;
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let body = match str::from_utf8(&body) {
            Ok(listing) => marked_listing(listing).into(),
            Err(_) => body.into(),
        };
        Ok(HttpResponse::from_parts(head, body))
    }
}

fn marked_listing(listing: &str) -> String {
    let mut marked = String::with_capacity(listing.len());
    // Text holds no `<`, so each piece is a tag and the text that follows it.
    for (at, piece) in listing.split('<').enumerate() {
        if at > 0 {
            marked.push('<');
        }
        match piece.split_once('>') {
            Some((tag, key)) if ELEMENTS.contains(&tag) => {
                marked.push_str(tag);
                marked.push('>');
                push_marked_key(&mut marked, key);
            }
            _ => marked.push_str(piece),
        }
    }
    marked
}

/// Appends a key, which is escaped for XML.
fn push_marked_key(marked: &mut String, key: &str) {
    for name in key.split_inclusive('/') {
        if matches!(name.trim_end_matches('/'), "" | "." | "..") {
            marked.push(MARK);
        }
        let mut rest = name;
        while let Some(first) = rest.chars().next() {
            let (character, length) = reference_at(rest).unwrap_or((first, first.len_utf8()));
            if character.is_ascii_control() {
                marked.push(MARK);
            } else {
                marked.push_str(&rest[..length]);
            }
            rest = &rest[length..];
        }
    }
}

/// Reads a reference such as `&#xD;` at the start of a text, and returns it with its length.
fn reference_at(text: &str) -> Option<(char, usize)> {
    let (number, _) = text.strip_prefix("&#")?.split_once(';')?;
    let code = match number.strip_prefix('x') {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => number.parse(),
    };
    Some((char::from_u32(code.ok()?)?, "&#;".len() + number.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_odd_parts_of_a_key_are_marked() {
        for (key, expected) in [
            ("a/b&amp;&#34;.csv", "a/b&amp;&#34;.csv"),
            ("a/.hidden/", "a/.hidden/"),
            ("", ""),
            ("a//b", "a/?/b"),
            ("/a//", "?/a/?/"),
            ("a/../.", "a/?../?."),
            ("a/Icon&#xD;", "a/Icon?"),
            ("a/&#13;\t", "a/??"),
        ] {
            let listing = |key| format!("<Contents><Key>{key}</Key><ETag>//</ETag></Contents>");
            let marked = marked_listing(&listing(key)).replace(MARK, "?");
            assert_eq!(marked, listing(expected));
        }
    }
}
