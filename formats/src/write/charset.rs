//! The encodings in which text is written, under their names in Java.

use std::borrow::Cow;

use encoding_rs::Encoding;
use redeal_common::{Error, Result};

/// An encoding of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    /// UTF-8, without a byte-order mark.
    Utf8,
    /// UTF-16 with a byte-order mark, and with the high byte first.
    Utf16,
    /// UTF-16 with the high byte first.
    Utf16Be,
    /// UTF-16 with the low byte first.
    Utf16Le,
    /// US-ASCII.
    Ascii,
    /// ISO-8859-1.
    Latin1,
    /// Another encoding of the Encoding Standard.
    Other(&'static Encoding),
}

impl Charset {
    /// Returns the encoding with this name, in any letter case.
    pub fn named(name: &str) -> Result<Self> {
        let plain = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        Ok(match plain(name).as_str() {
            "utf8" => Self::Utf8,
            "utf16" => Self::Utf16,
            "utf16be" => Self::Utf16Be,
            "utf16le" => Self::Utf16Le,
            "ascii" | "usascii" => Self::Ascii,
            "iso88591" | "latin1" => Self::Latin1,
            given => {
                // The standard takes some other names for larger encodings than they stand for.
                let is_exact = |found: &&'static Encoding| {
                    plain(found.name()) == given.replace("cp125", "windows125")
                };
                let found = Encoding::for_label_no_replacement(name.as_bytes()).filter(is_exact);
                Self::Other(found.ok_or_else(|| {
                    Error::invalid(format!("text cannot be written in the encoding '{name}'"))
                        .with_hint("name one such as UTF-8, UTF-16, ISO-8859-1 or windows-1252")
                })?)
            }
        })
    }

    /// Returns the name from which [`Self::named`] makes the encoding again.
    pub fn name(self) -> &'static str {
        match self {
            Self::Utf8 => "UTF-8",
            Self::Utf16 => "UTF-16",
            Self::Utf16Be => "UTF-16BE",
            Self::Utf16Le => "UTF-16LE",
            Self::Ascii => "US-ASCII",
            Self::Latin1 => "ISO-8859-1",
            Self::Other(encoding) => encoding.name(),
        }
    }

    /// Returns the bytes that come before the first character of a file.
    pub fn byte_order_mark(self) -> &'static [u8] {
        match self {
            Self::Utf16 => b"\xfe\xff",
            _ => b"",
        }
    }

    /// Encodes text. A character that the encoding lacks is an error.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>> {
        self.try_encode(text).ok_or_else(|| {
            let is_lacking = |c: &char| self.try_encode(c.encode_utf8(&mut [0; 4])).is_none();
            let character = text.chars().find(is_lacking).unwrap_or_default();
            let name = self.name();
            Error::data(format!("{name} lacks the character {character:?}"))
                .with_hint("export in UTF-8, or replace the character in the query")
        })
    }

    fn try_encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        let units = text.encode_utf16();
        match self {
            Self::Utf8 => Some(text.as_bytes().into()),
            Self::Utf16 | Self::Utf16Be => Some(units.flat_map(u16::to_be_bytes).collect()),
            Self::Utf16Le => Some(units.flat_map(u16::to_le_bytes).collect()),
            Self::Ascii => text.is_ascii().then(|| text.as_bytes().into()),
            Self::Latin1 => text.chars().map(|c| u8::try_from(c).ok()).collect(),
            Self::Other(encoding) => {
                let (bytes, _, has_gaps) = encoding.encode(text);
                (!has_gaps).then_some(bytes)
            }
        }
    }
}
