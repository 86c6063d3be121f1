//! What the readers of every file format share: a file's bytes, its format and its options.

mod input;
mod options;

use std::io::Read;
use std::ops::Range;

use redeal_common::{Digest, Hasher, Result};
use redeal_storage::store::Purpose;
use serde::{Deserialize, Serialize};

pub(crate) use input::Input;
pub use options::{BadRecordSettings, Options};
pub(crate) use options::{Engine, Inference, Nanoseconds};

/// The format of a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Apache Parquet.
    Parquet,
    /// Apache ORC.
    Orc,
    /// The rows inside the ORC files of a Hive ACID table. No statement can name this format.
    #[serde(rename = "ACID")]
    AcidOrc,
    /// Apache Avro's container files.
    Avro,
    /// Delimited text that may have quotes and a header, such as CSV or TSV.
    Csv,
    /// Hive's `TEXTFILE`, which has no quotes and may hold nested values.
    #[serde(rename = "textfile")]
    HiveText,
    /// JSON objects, one after another or in an array.
    Json,
}

impl Format {
    /// Returns the format that has this name in SQL. The name must be in lower case.
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.replace("jsonfile", "json").into()).ok()
    }

    /// Says whether the format's records are text.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::HiveText | Self::Json)
    }

    /// Returns the format's name as a message shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "Parquet",
            Self::Orc | Self::AcidOrc => "ORC",
            Self::Avro => "Avro",
            Self::Csv => "CSV",
            Self::HiveText => "TEXTFILE",
            Self::Json => "JSON",
        }
    }
}

/// A file as a job pinned it. Reading it fails if it has changed since.
#[derive(Clone, Copy)]
pub struct PinnedFile<'a> {
    /// The file's absolute path or URL.
    pub path: &'a str,
    /// The file's size in bytes.
    pub size: u64,
    /// The file's modification time or ETag, unless its name is never given to other content.
    pub version: Option<&'a str>,
}

/// A file that is open for [`Reading::rows_of`](crate::Reading::rows_of).
#[derive(Clone)]
pub struct OpenFile(pub(crate) Input);

impl PinnedFile<'_> {
    pub(crate) fn open(self) -> Result<Input> {
        Input::open(self.path, self.size, self.version)
    }

    /// Opens the file to read its rows. In a bucket that takes one request, which fetches all of a
    /// small file.
    pub fn open_for_rows(self) -> Result<OpenFile> {
        Input::open_for(Purpose::Content, self.path, self.size, self.version).map(OpenFile)
    }

    /// Returns how many bytes [`Self::open_for_rows`] fetches of a file in a bucket.
    pub fn bytes_fetched_for_rows(self) -> u64 {
        Purpose::Content.tail_bytes(self.size)
    }

    /// Reads a few of the file's bytes. It gives fewer if the file ends before the range does.
    pub fn bytes(self, range: Range<u64>) -> Result<Vec<u8>> {
        let input = self.open()?;
        let mut bytes = Vec::new();
        let mut stream = input.stream(range.start.min(self.size)..range.end.min(self.size));
        let read = stream.read_to_end(&mut bytes);
        read.map_err(|error| input.unreadable(&error))?;
        Ok(bytes)
    }

    /// Reads the whole file, and returns its SHA-256.
    pub fn digest(self) -> Result<Digest> {
        let input = self.open()?;
        input.expect_run(0..self.size);
        let mut bytes = input.stream(0..self.size);
        let mut buffer = vec![0; 1 << 20];
        let mut digest = Hasher::default();
        loop {
            let read = bytes
                .read(&mut buffer)
                .map_err(|error| input.unreadable(&error))?;
            if read == 0 {
                return Ok(digest.finish());
            }
            digest.raw(&buffer[..read]);
        }
    }
}

/// The limits of a batch, which ends at about the first that it reaches.
#[derive(Clone, Copy)]
pub struct BatchSize {
    /// The most rows of a batch.
    pub rows: usize,
    /// The size of a batch in bytes, before compression.
    pub bytes: usize,
}

impl Default for BatchSize {
    /// Returns the limits for a read outside a task, which has no budget to follow.
    fn default() -> Self {
        Self {
            rows: 8192,
            bytes: 8 << 20,
        }
    }
}

/// The size of a Parquet row group or an ORC stripe.
pub(crate) struct Group {
    pub rows: u64,
    pub bytes: u64,
    pub plain_bytes: u64,
}
