//! Seeded random rows are written in each dialect, encoding and codec. They must be read back the
//! same wherever a buffer ends, and wherever the file is cut into parts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use itertools::{Itertools, iproduct};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Result;
use tempfile::NamedTempFile;

use super::TextFile;
use super::codec::Codec;
use super::hadoop_blocks::BlockCodec;
use crate::file::{BatchSize, Format, Input, Options};

const ROWS: usize = 4;
/// What strings are made of. The last piece is left out for windows-1252, which lacks it.
const PIECES: [&str; 18] = [
    "a", "é", "€", " ", ",", ";", "|", "\"", "'", "\\", "\n", "\r\n", "#", "{", "}", "\x01", "NaN",
    "😀",
];
const NUMBERS: [&str; 8] = [
    "-1.5",
    "0",
    "12e-3",
    "-2.5E+10",
    "123456",
    "NaN",
    "Infinity",
    "-Infinity",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Dialect {
    Csv,
    SemicolonsAndCrLf,
    LongDelimiterAndCr,
    EscapesAndComments,
    Hive,
    PlainLines,
    JsonLines,
    JsonArray,
    IndentedJson,
}

const DIALECTS: [Dialect; 9] = [
    Dialect::Csv,
    Dialect::SemicolonsAndCrLf,
    Dialect::LongDelimiterAndCr,
    Dialect::EscapesAndComments,
    Dialect::Hive,
    Dialect::PlainLines,
    Dialect::JsonLines,
    Dialect::JsonArray,
    Dialect::IndentedJson,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Encoding {
    Utf8,
    MarkedUtf8,
    MarkedUtf16Le,
    Utf16Be,
    Windows1252,
}

const ENCODINGS: [Encoding; 5] = [
    Encoding::Utf8,
    Encoding::MarkedUtf8,
    Encoding::MarkedUtf16Le,
    Encoding::Utf16Be,
    Encoding::Windows1252,
];

const CODECS: [Codec; 7] = [
    Codec::Gzip,
    Codec::Zstd,
    Codec::Bzip2,
    Codec::Deflate,
    Codec::SnappyFrames,
    Codec::Hadoop(BlockCodec::Snappy),
    Codec::Hadoop(BlockCodec::Lz4),
];

struct Row {
    text: String,
    number: &'static str,
    last: Option<String>,
}

fn below(random: &mut ChaCha8Rng, end: usize) -> usize {
    random.next_u32() as usize % end
}

fn random_row(random: &mut ChaCha8Rng, dialect: Dialect, encoding: Encoding) -> Row {
    let pieces = PIECES.len() - usize::from(encoding == Encoding::Windows1252);
    let string = |random: &mut ChaCha8Rng| -> String {
        let length = below(random, 5);
        (0..length).map(|_| PIECES[below(random, pieces)]).collect()
    };
    let mut text = string(random);
    if dialect == Dialect::PlainLines {
        text = text.replace(['\r', '\n', '\x01'], "");
    }
    Row {
        text,
        number: NUMBERS[below(random, NUMBERS.len())],
        last: (below(random, 4) > 0).then(|| string(random)),
    }
}

impl Dialect {
    fn format(self) -> Format {
        match self {
            Self::Hive | Self::PlainLines => Format::HiveText,
            Self::JsonLines | Self::JsonArray | Self::IndentedJson => Format::Json,
            _ => Format::Csv,
        }
    }

    fn options(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::SemicolonsAndCrLf => &[("delimiter", ";"), ("decimal", ",")],
            Self::LongDelimiterAndCr => &[("delimiter", "||"), ("header", "false")],
            Self::EscapesAndComments => &[
                ("delimiter", "\t"),
                ("quote", "'"),
                ("escape", "\\"),
                ("comment", "#"),
                ("nullValue", "NA"),
                ("skipRows", "1"),
            ],
            Self::Hive => &[("escape", "\\")],
            _ => &[],
        }
    }

    fn string(self, value: Option<&str>) -> String {
        let Some(value) = value else {
            let null = match self {
                Self::Hive => "\\N",
                Self::EscapesAndComments => "NA",
                _ if self.format() == Format::Json => "null",
                _ => "",
            };
            return null.to_owned();
        };
        let escaped = value.replace('\\', "\\\\");
        match self {
            _ if self.format() == Format::Json => serde_json::to_string(value).unwrap(),
            Self::Hive => escaped
                .replace('\x01', "\\\x01")
                .replace('\n', "\\n")
                .replace('\r', "\\r"),
            _ if !value.is_empty() && value.chars().all(char::is_alphabetic) => value.to_owned(),
            Self::EscapesAndComments => format!("'{}'", escaped.replace('\'', "\\'")),
            _ => format!("\"{}\"", value.replace('"', "\"\"")),
        }
    }

    fn record(self, row: &Row) -> String {
        let text = self.string(Some(&row.text));
        let number = row.number;
        let last = self.string(row.last.as_deref());
        match self {
            Self::Csv => format!("{text},{number},{last}"),
            Self::SemicolonsAndCrLf => format!("{text};{};{last}", number.replace('.', ",")),
            Self::LongDelimiterAndCr => format!("{text}||{number}||{last}"),
            Self::EscapesAndComments => format!("# it's\n{text}\t{number}\t{last}"),
            Self::Hive => format!("{text}\x01{number}\x01{last}"),
            Self::PlainLines => row.text.clone(),
            Self::JsonLines => format!(r#"{{"t":{text},"l":{last},"n":{number}}}"#),
            Self::JsonArray => format!(r#"{{"n":{number},"t":{text},"l":{last},"o":true}}"#),
            Self::IndentedJson => format!(
                "{{\"t\": {text},\n \"o\": [\n{{\"n\": {number}}}],\n \
                 \"n\": {number}, \"l\": {last}\n}}"
            ),
        }
    }

    fn text(self, rows: &[Row]) -> String {
        let (start, between, end) = match self {
            Self::Csv => ("t,n,l\n", "\n", "\n"),
            Self::SemicolonsAndCrLf => ("t;n;l\r\n", "\r\n", "\r\n"),
            Self::LongDelimiterAndCr => ("", "\r", "\r"),
            Self::EscapesAndComments => ("title\nt\tn\tl\n", "\n\n", ""),
            Self::JsonArray => (" [", ",\r\n", "]"),
            Self::JsonLines => ("", "\n", ""),
            Self::Hive | Self::PlainLines | Self::IndentedJson => ("", "\n", "\n"),
        };
        let records = rows.iter().map(|row| self.record(row)).join(between);
        format!("{start}{records}{end}")
    }

    fn batch(self, rows: &[Row]) -> RecordBatch {
        let texts = StringArray::from_iter_values(rows.iter().map(|row| &row.text));
        let numbers = rows.iter().map(|row| row.number.parse::<f64>().unwrap());
        let lasts: StringArray = rows.iter().map(|row| row.last.as_deref()).collect();
        let columns: [(_, ArrayRef, _); 3] = [
            ("t", Arc::new(texts), true),
            ("n", Arc::new(Float64Array::from_iter_values(numbers)), true),
            ("l", Arc::new(lasts), true),
        ];
        let width = if self == Self::PlainLines { 1 } else { 3 };
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().take(width)).unwrap()
    }
}

impl Encoding {
    fn option(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Utf16Be => Some(("encoding", "UTF-16BE")),
            Self::Windows1252 => Some(("encoding", "windows-1252")),
            _ => None,
        }
    }

    fn encode(self, text: &str) -> Vec<u8> {
        let marked = format!("\u{feff}{text}");
        match self {
            Self::Utf8 => text.into(),
            Self::MarkedUtf8 => marked.into(),
            Self::MarkedUtf16Le => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Self::Windows1252 => encoding_rs::WINDOWS_1252.encode(text).0.into(),
        }
    }
}

fn compress(codec: Codec, bytes: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    let level = flate2::Compression::default();
    // Each encoder ends its stream when it is dropped.
    match codec {
        Codec::Gzip => flate2::write::GzEncoder::new(&mut stored, level).write_all(bytes),
        Codec::Deflate => flate2::write::ZlibEncoder::new(&mut stored, level).write_all(bytes),
        Codec::Zstd => zstd::stream::copy_encode(bytes, &mut stored, 1),
        Codec::Bzip2 => {
            bzip2::write::BzEncoder::new(&mut stored, bzip2::Compression::fast()).write_all(bytes)
        }
        Codec::SnappyFrames => snap::write::FrameEncoder::new(&mut stored).write_all(bytes),
        Codec::Hadoop(codec) => {
            stored.extend((bytes.len() as u32).to_be_bytes());
            for piece in bytes.chunks(40) {
                let chunk = match codec {
                    BlockCodec::Snappy => snap::raw::Encoder::new().compress_vec(piece).unwrap(),
                    BlockCodec::Lz4 => lz4_flex::block::compress(piece),
                };
                stored.extend((chunk.len() as u32).to_be_bytes());
                stored.extend(chunk);
            }
            Ok(())
        }
    }
    .unwrap();
    stored
}

/// A file of random rows, and how to read it.
struct Case {
    name: String,
    text: String,
    file: NamedTempFile,
    format: Format,
    options: Options,
    expected: RecordBatch,
}

impl Case {
    fn new(seed: u64, dialect: Dialect, encoding: Encoding, codec: Option<Codec>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let rows: Vec<_> = (0..ROWS)
            .map(|_| random_row(&mut random, dialect, encoding))
            .collect();
        let text = dialect.text(&rows);
        let mut bytes = encoding.encode(&text);
        if let Some(codec) = codec {
            let (first, second) = bytes.split_at(1 + below(&mut random, bytes.len() - 1));
            bytes = [compress(codec, first), compress(codec, second)].concat();
        }
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let options = dialect.options().iter().copied().chain(encoding.option());
        let options: BTreeMap<String, String> = options
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        Self {
            name: format!("seed {seed}, {dialect:?}, {encoding:?}, {codec:?}: {text:?}"),
            text,
            file,
            format: dialect.format(),
            options: Options::new(&options).unwrap(),
            expected: dialect.batch(&rows),
        }
    }

    fn size(&self) -> u64 {
        self.file.as_file().metadata().unwrap().len()
    }

    fn open(&self, is_cut: bool) -> Result<TextFile> {
        let input = Input::open(self.file.path().to_str().unwrap(), self.size(), None)?;
        let fields = self.expected.schema_ref().fields();
        TextFile::open(
            input,
            Some(self.format),
            &self.options,
            Some(fields),
            is_cut,
        )
    }

    /// Reads the parts in turn, with buffers of so many bytes.
    fn read(&self, parts: &[Range<u64>], read_bytes: usize) -> Result<RecordBatch> {
        let schema = self.expected.schema();
        let size = BatchSize {
            rows: 3,
            bytes: 1 << 20,
        };
        let mut batches = Vec::new();
        for part in parts {
            let mut file = self.open(part.end < self.size())?;
            file.origin.wrapping.read_bytes = read_bytes;
            let mut rows = file.rows(part.clone(), schema.fields(), schema.fields(), size)?;
            while let Some(batch) = rows.next()? {
                batches.push(batch);
            }
        }
        Ok(concat_batches(&schema, &batches).unwrap())
    }

    fn read_whole(&self, read_bytes: usize) -> Result<RecordBatch> {
        self.read(std::slice::from_ref(&(0..self.size())), read_bytes)
    }

    /// The first buffer ends at each byte of the text in turn.
    fn check_every_buffer_end(&self) {
        for read_bytes in 1..self.text.len() + 5 {
            let name = format!("{}, buffers of {read_bytes}", self.name);
            let read = self.read_whole(read_bytes);
            let read = read.unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(read, self.expected, "{name}");
        }
    }
}

#[test]
fn each_dialect_gives_its_rows_wherever_a_buffer_ends() {
    for (seed, (dialect, _)) in (0..).zip(iproduct!(DIALECTS, 0..4)) {
        Case::new(seed, dialect, Encoding::Utf8, None).check_every_buffer_end();
    }
}

#[test]
fn each_encoding_and_codec_gives_its_rows_wherever_a_buffer_ends() {
    let codecs = CODECS.map(Some).into_iter().chain([None]);
    let wrappings = iproduct!(ENCODINGS, codecs).zip(DIALECTS.into_iter().cycle());
    for (seed, ((encoding, codec), dialect)) in (0..).zip(wrappings) {
        Case::new(seed, dialect, encoding, codec).check_every_buffer_end();
    }
}

#[test]
fn the_parts_of_a_file_give_its_rows_whatever_their_size() {
    for dialect in DIALECTS {
        let mut most_parts = 0;
        for seed in 0..6 {
            let case = Case::new(seed, dialect, ENCODINGS[seed as usize % 2], None);
            let file = case.open(false).unwrap();
            let cuttings = (1..=case.size()).map(|target| file.cut(target).unwrap());
            for parts in cuttings.unique() {
                let name = format!("{}, parts {parts:?}", case.name);
                let read = case.read(&parts, 64);
                let read = read.unwrap_or_else(|error| panic!("{name}: {error}"));
                assert_eq!(read, case.expected, "{name}");
                most_parts = most_parts.max(parts.len());
            }
        }
        // Files are cut only after a line feed.
        let is_cut = dialect != Dialect::LongDelimiterAndCr;
        assert_eq!(most_parts > 1, is_cut, "{dialect:?}");
    }
}

/// The planner sees only a window of a large file, and so may take any line or brace for the start
/// of a record.
#[test]
fn a_cut_at_the_wrong_place_fails_and_never_changes_a_row() {
    let mut caught = BTreeSet::new();
    for (seed, (dialect, _)) in (0..).zip(iproduct!(DIALECTS, 0..20)) {
        let case = Case::new(seed, dialect, Encoding::Utf8, None);
        let bytes = case.text.as_bytes();
        let first_row = case.open(false).unwrap().records.start() as usize;
        let may_be_taken = |at: &usize| match case.format {
            Format::Json => bytes[*at] == b'{',
            _ => bytes[at - 1] == b'\n',
        };
        for at in (first_row + 1..bytes.len()).filter(may_be_taken) {
            let name = format!("{}, cut at {at}", case.name);
            match case.read(&[0..at as u64, at as u64..case.size()], 64) {
                Ok(read) => assert_eq!(read, case.expected, "{name}"),
                Err(error) => {
                    let hint = error.hint.clone().unwrap_or_default();
                    assert!(hint.contains("multiLine"), "{name}: {error}");
                    caught.insert(case.format.name());
                }
            }
        }
    }
    assert_eq!(caught, ["CSV", "JSON"].into());
}

#[test]
fn a_compressed_file_that_is_truncated_anywhere_is_called_so() {
    /// Fewer bytes do not tell the codec, or are a whole stream without text.
    const SHORTEST: usize = 11;
    for codec in CODECS {
        let mut case = Case::new(0, Dialect::Csv, Encoding::Utf8, None);
        let extension = match codec {
            Codec::Hadoop(codec) => codec.extension(),
            Codec::Deflate => ".deflate",
            _ => "",
        };
        case.file = NamedTempFile::with_suffix(extension).unwrap();
        let stored = compress(codec, case.text.as_bytes());
        for length in SHORTEST..stored.len() {
            std::fs::write(&case.file, &stored[..length]).unwrap();
            let outcome = case.read_whole(64);
            assert!(
                matches!(&outcome, Err(error) if error.message.contains("truncated or damaged")),
                "{codec:?}, {length} bytes: {outcome:?}"
            );
        }
    }
}
