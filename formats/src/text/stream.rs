//! A file's bytes as UTF-8 text, whatever its compression and encoding.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use redeal_common::Result;

use super::codec::{Bytes, Codec, HEAD_BYTES, refuse_other_kinds};
use super::{Flaw, MAX_RECORD_BYTES};
use crate::file::Input;

const READ_BYTES: usize = 256 << 10;
/// The most bytes that a decompressor or a transcoder takes at once.
const DECODE_BYTES: usize = 32 << 10;
/// How many bytes of text tell whether it is UTF-16.
const ENCODING_BYTES: usize = 64;

/// What lies between a file's bytes and its text.
#[derive(Clone, Copy)]
pub(super) struct Wrapping {
    codec: Option<Codec>,
    encoding: &'static Encoding,
    /// How many bytes are read at once. No row may depend on it.
    pub read_bytes: usize,
}

impl Wrapping {
    pub fn of(input: &Input, encoding: Option<&'static Encoding>) -> Result<Self> {
        let first_bytes = |wrapping: Self| {
            let mut first = Vec::new();
            let read = wrapping
                .bytes(input, 0..input.size())
                .and_then(|bytes| bytes.take(HEAD_BYTES).read_to_end(&mut first));
            read.map(|_| first)
                .map_err(|error| input.unreadable(&error))
        };
        let mut wrapping = Self {
            codec: None,
            encoding: UTF_8,
            read_bytes: READ_BYTES,
        };
        let mut first = first_bytes(wrapping)?;
        wrapping.codec = Codec::of(input, &first)?;
        if wrapping.codec.is_some() {
            first = first_bytes(wrapping)?;
            refuse_other_kinds(input, &first)?;
        }
        first.truncate(ENCODING_BYTES);
        let zeros = |parity| {
            first
                .iter()
                .skip(parity)
                .step_by(2)
                .filter(|byte| **byte == 0)
                .count()
        };
        let unmarked = match (zeros(0), zeros(1)) {
            (even, odd) if odd > even + first.len() / 4 => UTF_16LE,
            (even, odd) if even > odd + first.len() / 4 => UTF_16BE,
            _ => UTF_8,
        };
        wrapping.encoding = Encoding::for_bom(&first)
            .map(|(marked, _)| marked)
            .or(encoding)
            .unwrap_or(unmarked);
        Ok(wrapping)
    }

    /// Says whether a position in the text is the same position in the file.
    pub fn is_plain(&self) -> bool {
        self.codec.is_none() && self.encoding == UTF_8
    }

    fn bytes(&self, input: &Input, range: Range<u64>) -> io::Result<Bytes> {
        let stored = input.stream(range);
        match self.codec {
            None => Ok(Box::new(stored)),
            Some(codec) => codec.decoder(self.buffered(stored)),
        }
    }

    fn buffered<R: Read>(&self, source: R) -> BufReader<R> {
        BufReader::with_capacity(self.read_bytes.min(DECODE_BYTES), source)
    }

    /// Opens a range of a file as text. Only a plain file can be opened in part.
    pub fn open(&self, input: &Input, range: Range<u64>) -> Result<Text> {
        let mut source = self
            .bytes(input, range.clone())
            .map_err(|error| input.unreadable(&error))?;
        if self.encoding != UTF_8 {
            let decoder = self.encoding.new_decoder_with_bom_removal();
            source = Box::new(Transcoder {
                source: self.buffered(source),
                decoder,
                ready: Vec::new(),
                end: None,
            });
        }
        Ok(Text {
            source,
            buffer: Vec::new(),
            at: 0,
            offset: range.start,
            read_bytes: self.read_bytes,
            ended: false,
            lines: None,
        })
    }
}

/// The error of a file that may well be whole, but has another encoding than was named or assumed.
#[derive(Debug)]
pub(super) struct NotInEncoding(pub &'static Encoding);

impl fmt::Display for NotInEncoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the text is not {}", self.0.name())
    }
}

impl std::error::Error for NotInEncoding {}

/// A reader that decodes to UTF-8. It fails at bytes that are not of its encoding, where the
/// ready-made readers put a replacement character.
struct Transcoder {
    source: BufReader<Bytes>,
    decoder: Decoder,
    ready: Vec<u8>,
    /// Whether the input ended well, once it has ended.
    end: Option<bool>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() && self.end.is_none() {
            let bytes = self.source.fill_buf()?;
            let last = bytes.is_empty();
            self.ready.resize(bytes.len() * 3 + 16, 0);
            let (result, read, written) =
                self.decoder
                    .decode_to_utf8_without_replacement(bytes, &mut self.ready, last);
            self.source.consume(read);
            self.ready.truncate(written);
            self.end = if matches!(result, DecoderResult::Malformed(..)) {
                Some(false)
            } else {
                last.then_some(true)
            };
        }
        if self.ready.is_empty() && self.end == Some(false) {
            return Err(io::Error::other(NotInEncoding(self.decoder.encoding())));
        }
        let length = self.ready.as_slice().read(buffer)?;
        self.ready.drain(..length);
        Ok(length)
    }
}

/// A window that moves through a text.
pub(super) struct Text {
    source: Bytes,
    buffer: Vec<u8>,
    at: usize,
    /// The position of the buffer's first byte.
    offset: u64,
    read_bytes: usize,
    /// Whether the window reaches the end of the text.
    pub ended: bool,
    /// The count of the line breaks that have been consumed, if one is kept.
    lines: Option<LineCount>,
}

#[derive(Default)]
struct LineCount {
    breaks: u64,
    last_byte: u8,
}

impl LineCount {
    fn add(&mut self, bytes: &[u8]) {
        for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let previous = at
                .checked_sub(1)
                .map_or(self.last_byte, |before| bytes[before]);
            self.breaks += u64::from([previous, bytes[at]] != *b"\r\n");
        }
        self.last_byte = bytes.last().copied().unwrap_or(self.last_byte);
    }
}

impl Text {
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    pub fn position(&self) -> u64 {
        self.offset + self.at as u64
    }

    pub fn consume(&mut self, bytes: usize) {
        if let Some(lines) = &mut self.lines {
            lines.add(&self.buffer[self.at..self.at + bytes]);
        }
        self.at += bytes;
    }

    /// Starts to count the line breaks that are consumed.
    pub fn count_lines(&mut self) {
        self.lines = Some(LineCount::default());
    }

    /// Returns the number of line breaks since [`Self::count_lines`].
    pub fn line_breaks(&self) -> u64 {
        self.lines.as_ref().map_or(0, |lines| lines.breaks)
    }

    pub fn skip_to(&mut self, position: u64) -> Result<(), Flaw> {
        while self.position() < position && !(self.ended && self.window().is_empty()) {
            let skipped = self
                .window()
                .len()
                .min((position - self.position()) as usize);
            if skipped == 0 {
                self.extend()?;
            } else {
                self.consume(skipped);
            }
        }
        Ok(())
    }

    /// At least doubles the window, so that looking at a long record again and again takes linear
    /// time.
    pub fn extend(&mut self) -> Result<(), Flaw> {
        if self.window().len() >= MAX_RECORD_BYTES {
            let cause = format!("the record is longer than {} MB", MAX_RECORD_BYTES >> 20);
            return Err(Flaw::at(self.position(), cause)
                .hint("look there for a quote or bracket that is never closed"));
        }
        self.offset = self.position();
        self.buffer.drain(..std::mem::take(&mut self.at));
        let wanted = self
            .read_bytes
            .max(self.buffer.len())
            .min(MAX_RECORD_BYTES - self.buffer.len());
        self.buffer.reserve(wanted);
        match (&mut self.source)
            .take(wanted as u64)
            .read_to_end(&mut self.buffer)
        {
            Ok(read) => self.ended = read < wanted,
            Err(error) => {
                let flaw = Flaw::unreadable(self.offset + self.buffer.len() as u64, error);
                return Err(flaw.of_file());
            }
        }
        Ok(())
    }

    /// Returns the line and the column of a position, both counted from 1. This reads the text up
    /// to there, so that no reader of rows has to count lines.
    pub fn place_of(mut self, position: u64) -> (u64, u64) {
        let mut line = 1;
        let mut column = 1;
        let mut previous = 0;
        loop {
            let is_last = self.extend().is_err() || self.ended;
            let length = self
                .window()
                .len()
                .min((position - self.position()) as usize);
            for byte in &self.window()[..length] {
                match (previous, *byte) {
                    (b'\r', b'\n') | (_, 0x80..=0xbf) => {}
                    (_, b'\r' | b'\n') => {
                        line += 1;
                        column = 1;
                    }
                    _ => column += 1,
                }
                previous = *byte;
            }
            self.consume(length);
            if is_last || self.position() == position {
                return (line, column);
            }
        }
    }
}
