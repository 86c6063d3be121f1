//! How the fields of a line of CSV are parted and quoted.

use std::borrow::Cow;

use redeal_common::Result;

use crate::semistructured::options::Options;

/// The options that reading and writing share.
pub(super) struct Dialect {
    separator: String,
    quote: Option<char>,
    escape: Option<char>,
    trims_start: bool,
    trims_end: bool,
    /// The field that stands for NULL.
    pub null_text: String,
    /// Whether a quote anywhere in a field calls for quotes around it. One at its start always does.
    quotes_inner_quotes: bool,
    /// What ends a line of a file.
    line_separator: String,
}

/// Whether a character is one that trimming removes: a space or a control character.
fn is_blank(character: char) -> bool {
    character <= ' '
}

impl Dialect {
    /// The dialect that a call's options ask for. `trims` is the default for trimming at both ends.
    pub fn read(options: &mut Options, trims: bool) -> Result<Self> {
        // A single line has no header, so the option is accepted and ignored.
        options.flag("header", false)?;
        let delimiter = options.text("delimiter");
        let spelled = options
            .text("sep")
            .or(delimiter)
            .unwrap_or_else(|| ",".to_owned());
        let separator = separator(&spelled)
            .ok_or_else(|| options.wrong("sep", "one character or more", &spelled))?;
        Ok(Self {
            separator,
            quote: options.character("quote", '"')?,
            escape: options.character("escape", '\\')?,
            trims_start: options.flag("ignoreLeadingWhiteSpace", trims)?,
            trims_end: options.flag("ignoreTrailingWhiteSpace", trims)?,
            null_text: options.text("nullValue").unwrap_or_default(),
            quotes_inner_quotes: true,
            line_separator: "\n".into(),
        })
    }

    /// Adds the options that only the lines of a file have.
    pub fn for_file(mut self, options: &mut Options) -> Result<Self> {
        // Spark cannot do without either character, and writes U+0000 in place of a missing one.
        self.quote.get_or_insert('\0');
        self.escape.get_or_insert('\0');
        self.quotes_inner_quotes = options.flag("escapeQuotes", true)?;
        if let Some(given) = options.text("lineSep") {
            if given != "\r\n" && given.chars().count() != 1 {
                return Err(options.wrong("lineSep", "one character, or CR and LF", &given));
            }
            self.line_separator = given;
        }
        let is_ambiguous = self.separator.contains(['\n', '\r'])
            || self.separator.contains(&self.line_separator)
            || self
                .separator
                .contains(|character| Some(character) == self.quote);
        if is_ambiguous {
            return Err(options.wrong("sep", "free of quotes and of line ends", &self.separator));
        }
        Ok(self)
    }

    /// Whether a text is just two quotes.
    pub fn is_empty_in_quotes(&self, text: &str) -> bool {
        self.quote
            .is_some_and(|quote| text.chars().eq([quote, quote]))
    }

    /// Gives each field of a line. A field that is empty and has no quotes is `None`.
    pub fn fields<'a>(&self, line: &'a str) -> impl Iterator<Item = Option<Cow<'a, str>>> {
        let mut unread = Some(line);
        std::iter::from_fn(move || {
            let (field, rest) = self.first_field(unread?);
            unread = rest.strip_prefix(&self.separator);
            Some(field)
        })
    }

    /// The first field of a text, and the rest, which is empty or starts with the separator.
    fn first_field<'a>(&self, text: &'a str) -> (Option<Cow<'a, str>>, &'a str) {
        let text = if self.trims_start {
            self.skip_blanks(text)
        } else {
            text
        };
        if let Some(quote) = self.quote
            && let Some(inside) = text.strip_prefix(quote)
        {
            let (field, rest) = self.quoted_field(inside, quote);
            return (Some(field.into()), rest);
        }
        let (field, rest) = self.until_separator(text);
        ((!field.is_empty()).then_some(field.into()), rest)
    }

    fn skip_blanks<'a>(&self, text: &'a str) -> &'a str {
        let mut rest = text;
        while !rest.starts_with(&self.separator)
            && let Some(after) = rest.strip_prefix(is_blank)
        {
            rest = after;
        }
        rest
    }

    fn until_separator<'a>(&self, text: &'a str) -> (&'a str, &'a str) {
        let (field, rest) = text.split_at(text.find(&self.separator).unwrap_or(text.len()));
        (self.trim_end(field), rest)
    }

    /// Reads on from an opening quote. After a stray quote, the field keeps its quotes and ends at
    /// the next separator.
    fn quoted_field<'a>(&self, mut rest: &'a str, quote: char) -> (String, &'a str) {
        let mut field = String::new();
        while let Some(character) = rest.chars().next() {
            rest = &rest[character.len_utf8()..];
            let next = rest.chars().next();
            if let Some(escaped) = next.filter(|next| *next == quote || Some(*next) == self.escape)
                && Some(character) == self.escape
            {
                field.push(escaped);
                rest = &rest[escaped.len_utf8()..];
            } else if next.is_none() && Some(character) == self.escape {
                break;
            } else if character != quote || next == Some(quote) {
                field.push(character);
            } else {
                let after = self.skip_blanks(rest);
                if after.is_empty() || after.starts_with(&self.separator) {
                    return (field, after);
                }
                let (tail, after) = self.until_separator(rest);
                return (format!("{quote}{field}{quote}{tail}"), after);
            }
        }
        (field, rest)
    }

    /// The field without the blanks at its start, if the options trim them.
    pub fn trim_start<'a>(&self, field: &'a str) -> &'a str {
        if self.trims_start {
            field.trim_start_matches(is_blank)
        } else {
            field
        }
    }

    /// The field without the blanks at its end, if the options trim them.
    pub fn trim_end<'a>(&self, field: &'a str) -> &'a str {
        if self.trims_end {
            field.trim_end_matches(is_blank)
        } else {
            field
        }
    }

    /// Appends what comes between two fields.
    pub fn write_separator(&self, out: &mut String) {
        out.push_str(&self.separator);
    }

    /// Whether a field would be misread without quotes.
    pub fn needs_quotes(&self, field: &str) -> bool {
        let is_quote = |character| Some(character) == self.quote;
        let is_special = |character| {
            matches!(character, '\n' | '\r') || (self.quotes_inner_quotes && is_quote(character))
        };
        field.contains(&self.separator)
            || field.contains(is_special)
            || field.starts_with(is_quote)
            || (self.line_separator != "\n" && field.contains(&self.line_separator))
    }

    /// Appends a field in quotes, if the dialect has them.
    pub fn write_quoted(&self, field: &str, out: &mut String) {
        out.extend(self.quote);
        for character in field.chars() {
            if self.quote.is_some()
                && (Some(character) == self.quote || Some(character) == self.escape)
            {
                out.extend(self.escape);
            }
            if character == '\n' && self.line_separator == "\r\n" {
                out.push('\r');
            }
            out.push(character);
        }
        out.extend(self.quote);
    }
}

/// The separator that an option spells, in which a backslash and a letter stand for a control
/// character.
fn separator(spelled: &str) -> Option<String> {
    let mut separator = String::new();
    let mut characters = spelled.chars();
    while let Some(character) = characters.next() {
        separator.push(match character {
            '\\' => match characters.next()? {
                't' => '\t',
                'r' => '\r',
                'b' => '\u{8}',
                'f' => '\u{C}',
                plain @ ('"' | '\'' | '\\') => plain,
                _ => return None,
            },
            plain => plain,
        });
    }
    (!separator.is_empty()).then_some(separator)
}
