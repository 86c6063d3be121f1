//! What an export's clauses and the session's settings ask of its files.

use redeal_common::{Error, Result, parse_flag, unsupported};
use redeal_formats::{Charset, TextCodec};
use redeal_proto::{Compression, TextFiles};

use crate::context::Context;
use crate::parse::{ExportFiles, Pairs};
use crate::settings::{
    COMPRESS_HIVE_TEXT, COMPRESS_TEXT, Settings, TEXT_CODEC, codec_named, orc_codec_named,
};

/// Options that scripts share between reading and writing, and that change nothing in a write.
const IGNORED_OPTIONS: [&str; 4] = ["inferSchema", "mergeSchema", "mode", "multiLine"];

/// The format of an export, with its options.
pub(super) enum Style {
    Parquet(Compression),
    Orc(Compression),
    Text(Box<TextStyle>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TextFormat {
    Csv,
    Json,
    /// Spark's `text`, whose one column holds the lines.
    Plain,
    Hive,
    OpenCsv,
}

pub(super) struct TextStyle {
    pub format: TextFormat,
    pub files: TextFiles,
    pub has_header: bool,
    /// Whether text that a spreadsheet would take for a formula gets an apostrophe before it.
    pub escapes_formulas: bool,
    /// The options that say how a row becomes a line.
    pub line_options: Pairs,
}

impl Style {
    pub fn of(files: &ExportFiles, context: &Context) -> Result<Self> {
        let settings = &context.request.settings;
        let mut options = files.options.clone();
        ExportFiles::take_option(&mut options, &IGNORED_OPTIONS);
        let format = match files.format.as_deref() {
            Some("parquet") => return parquet_codec(options, settings).map(Self::Parquet),
            Some("orc") => return orc_codec(options).map(Self::Orc),
            Some("csv") => TextFormat::Csv,
            Some("json") => TextFormat::Json,
            Some("text") => TextFormat::Plain,
            Some("textfile") | None => TextFormat::Hive,
            Some("opencsv") => TextFormat::OpenCsv,
            Some(other) => {
                return Err(
                    unsupported(format!("an export as {}", other.to_uppercase()))
                        .with_hint("the formats are PARQUET, ORC, CSV, JSON, TEXT and TEXTFILE"),
                );
            }
        };
        if format == TextFormat::Hive
            && let Some(delimiter) =
                ExportFiles::take_option(&mut options.clone(), &["delimiter", "field.delim"])
            && delimiter.chars().count() > 1
            && delimiter.parse::<i8>().is_err()
        {
            context.notices.push(format!(
                "warning: as in Hive, only the first character of '{delimiter}' separates the fields"
            ));
        }
        Ok(Self::Text(Box::new(TextStyle::new(
            format, options, settings,
        )?)))
    }

    /// Returns the codec of Parquet or ORC files. For text it is the one that shrinks the lines about as
    /// much as their own does, since the sizes of files are estimated by a trial with Parquet.
    pub fn codec(&self) -> Compression {
        match self {
            Self::Parquet(codec) | Self::Orc(codec) => *codec,
            Self::Text(text) => match TextCodec::named(&text.files.codec) {
                Ok(TextCodec::None) => Compression::None,
                Ok(TextCodec::Snappy | TextCodec::Lz4) => Compression::Snappy,
                _ => Compression::Zstd,
            },
        }
    }
}

impl TextStyle {
    fn new(format: TextFormat, mut options: Pairs, settings: &Settings) -> Result<Self> {
        use TextFormat::*;
        let codec = match ExportFiles::take_option(&mut options, &["compression", "codec"]) {
            Some(name) => TextCodec::named(&name)?,
            None if matches!(format, Hive | OpenCsv) => {
                session_codec(COMPRESS_HIVE_TEXT, settings)?
            }
            None => session_codec(COMPRESS_TEXT, settings)?,
        };
        let names = ["encoding", "charset", "serialization.encoding"];
        let charset = ExportFiles::take_option(&mut options, &names);
        let charset = charset.map_or(Ok(Charset::Utf8), |name| Charset::named(&name))?;
        let line_separator = match format {
            // The quoting of a field depends on it too.
            Csv => ExportFiles::take_option(&mut options.clone(), &["lineSep"]),
            Json | Plain => ExportFiles::take_option(&mut options, &["lineSep"]),
            Hive | OpenCsv => None,
        };
        if line_separator.as_deref() == Some("") {
            return Err(Error::invalid("the option lineSep cannot be empty"));
        }
        if format == Json && take_flag(&mut options, "pretty")? {
            return Err(unsupported("an export with the option pretty"));
        }
        let extension = match format {
            Csv => ".csv",
            Json => ".json",
            Plain => ".txt",
            Hive | OpenCsv => "",
        };
        Ok(Self {
            format,
            files: TextFiles {
                header: None,
                line_separator: line_separator.unwrap_or("\n".into()),
                charset: charset.name().into(),
                codec: codec.name(),
                extension: format!("{extension}{}", codec.extension()),
            },
            has_header: format == Csv && take_flag(&mut options, "header")?,
            escapes_formulas: format != Json && take_flag(&mut options, "escapeFormulas")?,
            line_options: options,
        })
    }
}

fn take_flag(options: &mut Pairs, name: &str) -> Result<bool> {
    let value = ExportFiles::take_option(options, &[name]);
    value.map_or(Ok(false), |value| {
        parse_flag(&format!("the option {name}"), &value)
    })
}

/// Returns the codec that the session's settings give, if this one of them turns compression on.
fn session_codec(switch: &str, settings: &Settings) -> Result<TextCodec> {
    let given = &settings.text_compression;
    let is_on = given
        .get(switch)
        .map_or(Ok(false), |value| parse_flag(switch, value))?;
    match given.get(TEXT_CODEC) {
        _ if !is_on => Ok(TextCodec::None),
        Some(class) => TextCodec::named(class).map_err(|error| error.at(TEXT_CODEC)),
        None => Ok(TextCodec::Deflate),
    }
}

fn parquet_codec(mut options: Pairs, settings: &Settings) -> Result<Compression> {
    let named = ExportFiles::take_option(&mut options, &["compression", "parquet.compression"]);
    refuse_options(&options)?;
    let Some(name) = named else {
        return Ok(settings.compression);
    };
    codec_named(&name).ok_or_else(|| {
        unsupported(format!("the compression '{name}'"))
            .with_hint("Parquet takes snappy, zstd, gzip or none")
    })
}

fn orc_codec(mut options: Pairs) -> Result<Compression> {
    let named = ExportFiles::take_option(&mut options, &["compression", "orc.compress"]);
    refuse_options(&options)?;
    let Some(name) = named else {
        return Ok(Compression::Snappy);
    };
    orc_codec_named(&name).ok_or_else(|| {
        unsupported(format!("the compression '{name}'"))
            .with_hint("ORC takes snappy, zstd, zlib or none")
    })
}

/// Refuses the options that are left, for a format which takes no others.
pub(super) fn refuse_options(options: &Pairs) -> Result<()> {
    match options.first() {
        Some((key, _)) => Err(unsupported(format!("the option {key}"))),
        None => Ok(()),
    }
}
