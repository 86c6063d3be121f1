//! The bytes of a pinned file, local or in a bucket, as the readers of each format want them.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use redeal_common::{Error, Result};
use redeal_storage::store::{Object, Purpose, Ranged};
use redeal_storage::{Location, version_of};

/// A run of bytes is fetched from a bucket in pieces of this size, a few ahead of its reader.
const RUN_BYTES: u64 = 8 << 20;

/// A file, or a range of one that is read as if it were a file.
#[derive(Clone)]
pub(crate) struct Input {
    file: Arc<Pinned>,
    window: Range<u64>,
}

struct Pinned {
    path: String,
    size: u64,
    version: Option<String>,
    place: Place,
}

enum Place {
    /// A file, and the first failure of the system to read it, which says nothing of its content.
    File(File, OnceLock<Error>),
    /// An object, or the first failure to read it. The failure is kept with its class, since the
    /// Parquet and ORC libraries pass on only its text.
    Object(Box<Mutex<Result<Ranged>>>),
}

fn locked(ranged: &Mutex<Result<Ranged>>) -> MutexGuard<'_, Result<Ranged>> {
    ranged.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Input {
    pub fn open(path: &str, size: u64, version: Option<&str>) -> Result<Self> {
        Self::open_for(Purpose::Footer, path, size, version)
    }

    pub fn open_for(
        purpose: Purpose,
        path: &str,
        size: u64,
        version: Option<&str>,
    ) -> Result<Self> {
        let place = match Location::from_text(path)? {
            Location::Local(_) => Place::File(
                File::open(path).map_err(|error| Error::io(format!("read {path}"), &error))?,
                OnceLock::new(),
            ),
            Location::Object { bucket, key } => {
                let ranged = Ranged::open(Object::new(&bucket, &key)?, size, version, purpose)?;
                Place::Object(Box::new(Mutex::new(Ok(ranged))))
            }
        };
        let input = Self {
            file: Arc::new(Pinned {
                path: path.to_owned(),
                size,
                version: version.map(str::to_owned),
                place,
            }),
            window: 0..size,
        };
        input.check()?;
        Ok(input)
    }

    /// Returns some of these bytes as a file of their own. The range must lie within them.
    pub fn window(&self, range: Range<u64>) -> Self {
        Self {
            file: Arc::clone(&self.file),
            window: self.in_file(range),
        }
    }

    fn in_file(&self, range: Range<u64>) -> Range<u64> {
        let start = self.window.start;
        start.saturating_add(range.start)..start.saturating_add(range.end)
    }

    pub fn path(&self) -> &str {
        &self.file.path
    }

    pub fn size(&self) -> u64 {
        self.window.end - self.window.start
    }

    pub fn stream(&self, range: Range<u64>) -> impl Read + Send + use<> {
        Cursor {
            input: self.clone(),
            next: self.in_file(range.clone()).start,
            at_hand: Bytes::new(),
        }
        .take(range.end - range.start)
    }

    /// Names the file in a failure to read it, or gives the failure behind that.
    pub fn unreadable(&self, error: &io::Error) -> Error {
        if let Err(cause) = self.check() {
            return cause;
        }
        match error.raw_os_error() {
            Some(_) => Error::io(format!("read {}", self.path()), error),
            None => Error::data(format!("{} is truncated or damaged: {error}", self.path())),
        }
    }

    /// Runs a library, which may panic on a damaged file, and names the file in any error.
    pub fn guard<T, E: std::fmt::Display>(
        &self,
        format: &str,
        decode: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        let cause = match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => Error::from_panic(panic.as_ref()).message,
        };
        // A file that was replaced under the reader explains a failure.
        self.check()?;
        Err(Error::data(format!(
            "{} is truncated, damaged or not {format} file: {cause}",
            self.path()
        )))
    }

    /// Fails if the file is no longer the one that was pinned, or if its store could not be read.
    pub fn check(&self) -> Result<()> {
        let Pinned {
            path,
            size,
            version,
            place,
        } = &*self.file;
        let metadata = match place {
            Place::File(_, failure) if let Some(failure) = failure.get() => {
                return Err(failure.clone());
            }
            Place::File(file, _) => file
                .metadata()
                .map_err(|error| Error::io(format!("read {path}"), &error))?,
            Place::Object(ranged) => {
                return match &*locked(ranged) {
                    Ok(_) => Ok(()),
                    Err(failure) => Err(failure.clone()),
                };
            }
        };
        if metadata.len() != *size {
            let found = metadata.len();
            return Err(Error::data(format!(
                "{path} is truncated or has changed: it has {found} bytes, not {size}"
            )));
        }
        if version
            .as_ref()
            .is_some_and(|version| *version != version_of(&metadata))
        {
            return Err(Error::data(format!(
                "{path} changed while the job was reading it"
            )));
        }
        Ok(())
    }

    /// Announces bytes that will be read in order.
    pub fn expect_run(&self, range: Range<u64>) {
        let end = range.end.min(self.size());
        let starts = (range.start..end).step_by(RUN_BYTES as usize);
        self.expect(starts.map(|start| (start..end.min(start + RUN_BYTES), 0)));
    }

    /// Announces the column chunks that will be read, each with its column.
    pub fn expect(&self, chunks: impl Iterator<Item = (Range<u64>, usize)>) {
        if let Place::Object(ranged) = &self.file.place
            && let Ok(ranged) = &mut *locked(ranged)
        {
            let chunks = chunks.map(|(range, column)| (self.in_file(range), column));
            ranged.expect(chunks.collect());
        }
    }
}

fn read_object(ranged: &Mutex<Result<Ranged>>, start: u64, length: usize) -> io::Result<Bytes> {
    let mut state = locked(ranged);
    let read = match &mut *state {
        Ok(ranged) => ranged.read(start, length as u64),
        Err(failure) => Err(failure.clone()),
    };
    if let Err(failure) = &read {
        *state = Err(failure.clone());
    }
    read.map_err(io::Error::other)
}

impl Length for Input {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Input {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let rest = self.stream(start.min(self.size())..self.size());
        Ok(match &self.file.place {
            Place::File(..) => Box::new(BufReader::new(rest)),
            Place::Object(_) => Box::new(rest),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes: Bytes = match &self.file.place {
            Place::File(..) => {
                let end = start.saturating_add(length as u64).min(self.size());
                let mut bytes = vec![0; end.saturating_sub(start) as usize];
                self.stream(start.min(end)..end).read_exact(&mut bytes)?;
                bytes.into()
            }
            Place::Object(ranged) => read_object(ranged, self.in_file(start..start).start, length)?,
        };
        if length > bytes.len() {
            return Err(ParquetError::EOF(format!(
                "{length} bytes at {start} lie beyond the end"
            )));
        }
        Ok(bytes.slice(..length))
    }
}

impl orc_rust::reader::ChunkReader for Input {
    type T = Box<dyn Read + Send>;

    fn len(&self) -> u64 {
        self.size()
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        Ok(Box::new(self.stream(start.min(self.size())..self.size())))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        // A damaged footer may ask for more than memory holds.
        if start.saturating_add(length) > self.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        ChunkReader::get_bytes(self, start, length as usize).map_err(io::Error::other)
    }
}

struct Cursor {
    input: Input,
    next: u64,
    at_hand: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.input.file.place {
            Place::File(file, failure) => {
                let read = file.read_at(buffer, self.next).inspect_err(|error| {
                    if error.kind() != io::ErrorKind::Interrupted {
                        let action = format!("read {}", self.input.path());
                        failure.get_or_init(|| Error::io(action, error));
                    }
                })?;
                self.next += read as u64;
                return Ok(read);
            }
            Place::Object(ranged) if self.at_hand.is_empty() => {
                self.at_hand = read_object(ranged, self.next, 1)?;
                self.next += self.at_hand.len() as u64;
            }
            Place::Object(_) => {}
        }
        (&mut self.at_hand).reader().read(buffer)
    }
}
