//! Reads data files of every format: what the planner needs to cut them into parts, and the rows of
//! a part.

mod infer;
mod naming;
mod rows;
mod share;
mod summary;

use std::io::Read;
use std::ops::Range;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::avro::{self, AvroFile};
use crate::bounds::{Bounds, Column, Condition};
use crate::columns::position_of;
use crate::conform::Conversion;
use crate::file::{BatchSize, Format, Group, Input, Nanoseconds, Options, PinnedFile};
use crate::orc::OrcFile;
use crate::parquet::ParquetFile;
use crate::stored::Leaf;
use crate::text::TextFile;
pub use infer::{Inferred, infer_columns};
pub use naming::{
    MAPPING_ID, NAMES_WITHOUT_ID, PHYSICAL_NAME, VALUE_IF_ABSENT, field_id, physical_name,
};
pub use rows::{FileRows, Span, for_each_avro_batch};
pub use share::ColumnShare;
pub use summary::FileSummary;

/// Where a source's columns come from, which decides how those of a file are matched to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Columns {
    /// The columns come from the files themselves.
    Inferred,
    /// A statement or a metastore declares the columns.
    Declared,
    /// A metastore declares the columns, and files hold them by position, perhaps under old names.
    Positional,
    /// The columns come from a Delta log.
    Logged,
    /// The columns come from a log, and older files may hold a number where it has a float or text.
    Promoted,
    /// The columns come from a log, and files hold them under their physical names.
    MappedByName,
    /// The columns come from a log, and files hold them under their field ids.
    MappedById,
}

impl Columns {
    fn conversion(self) -> Conversion {
        match self {
            Self::Promoted => Conversion::Promote,
            Self::MappedById => Conversion::ById,
            _ => Conversion::Read,
        }
    }
}

/// How the files of one source are read.
#[derive(Clone, Debug)]
pub struct Reading {
    /// The files' format, or `None` if each file's content decides.
    pub format: Option<Format>,
    /// The options that the statement or the table gives.
    pub options: Options,
    /// How the columns of a file are matched to `fields`.
    pub columns: Columns,
    /// The columns that files hold, which partition columns need not be.
    pub fields: Fields,
}

/// Some row groups, stripes or bytes of a file.
pub struct Part {
    /// The part's row groups or stripes by their positions, or else its bytes.
    pub extent: Range<u64>,
    /// The part's size in the file.
    pub bytes: u64,
    /// The part's place among the rows of its file, if the file has a footer.
    pub span: Option<Span>,
    /// Whether the file's statistics show that no row of the part is wanted.
    pub is_pruned: bool,
}

fn parts_of_bytes(extents: Vec<Range<u64>>) -> Vec<Part> {
    let part = |extent: Range<u64>| Part {
        bytes: extent.end - extent.start,
        extent,
        span: None,
        is_pruned: false,
    };
    extents.into_iter().map(part).collect()
}

enum Opened {
    Columnar(Columnar),
    Avro(Box<AvroFile>),
    Text(TextFile),
}

enum Columnar {
    Parquet(Box<ParquetFile>),
    Orc(Box<OrcFile>),
}

impl Columnar {
    fn fields(&self) -> &Fields {
        match self {
            Self::Parquet(file) => &file.fields,
            Self::Orc(file) => &file.fields,
        }
    }

    /// Returns the leaves of each column.
    fn leaves(&self) -> &[Vec<Leaf>] {
        match self {
            Self::Parquet(file) => &file.leaves,
            Self::Orc(file) => &file.leaves,
        }
    }

    fn groups(&self) -> Vec<Group> {
        match self {
            Self::Parquet(file) => file.groups(),
            Self::Orc(file) => file.groups(),
        }
    }

    fn rows(&self) -> u64 {
        self.groups().iter().map(|group| group.rows).sum()
    }

    /// Returns what a group's statistics say of a column, given the file's `fields` under the
    /// table's names.
    fn bounds(&self, group: usize, fields: &Fields, column: &Column) -> Option<Bounds> {
        match self {
            Self::Parquet(file) => file.bounds(group, fields, &column.path, &column.data_type),
            Self::Orc(file) => file.bounds(group, fields, &column.path, &column.data_type),
        }
    }
}

impl Reading {
    /// Says whether the files are known to be text or Avro, whose rows are not counted in a footer.
    pub fn lacks_footers(&self) -> bool {
        !matches!(
            self.format,
            None | Some(Format::Parquet | Format::Orc | Format::AcidOrc)
        )
    }

    fn open_whole(&self, file: PinnedFile) -> Result<Opened> {
        self.open(&file.open()?, false)
    }

    /// Opens a file in its format. `is_cut` says that a text file's reader will stop before the
    /// end.
    fn open(&self, input: &Input, is_cut: bool) -> Result<Opened> {
        let format = match self.format {
            None => binary_format(input)?,
            known => known,
        };
        let keeps_nanoseconds = self.options.nanoseconds == Nanoseconds::Keep;
        Ok(match format {
            Some(Format::Parquet) => {
                let file = ParquetFile::open(input.clone(), keeps_nanoseconds)?;
                Opened::Columnar(Columnar::Parquet(Box::new(file)))
            }
            Some(Format::Orc) => {
                let file = OrcFile::open(input.clone(), keeps_nanoseconds)?;
                Opened::Columnar(Columnar::Orc(Box::new(file)))
            }
            Some(Format::AcidOrc) => {
                let file = OrcFile::open_acid_rows(input.clone(), keeps_nanoseconds)?;
                Opened::Columnar(Columnar::Orc(Box::new(file)))
            }
            Some(Format::Avro) => {
                Opened::Avro(Box::new(AvroFile::open(input.clone(), &self.options)?))
            }
            _ => {
                let declared = (self.columns == Columns::Declared).then_some(&self.fields);
                Opened::Text(TextFile::open(
                    input.clone(),
                    format,
                    &self.options,
                    declared,
                    is_cut,
                )?)
            }
        })
    }

    /// Cuts a file into parts of about `target` bytes. Those in which no row can meet the condition
    /// are marked as pruned.
    pub fn parts(&self, file: PinnedFile, target: u64, condition: &Condition) -> Result<Vec<Part>> {
        let columnar = match self.open_whole(file)? {
            Opened::Columnar(columnar) => columnar,
            Opened::Avro(avro) => return Ok(parts_of_bytes(avro.cut(target))),
            Opened::Text(text) => return Ok(parts_of_bytes(text.cut(target)?)),
        };
        let fields = self
            .as_in_table(columnar.fields())
            .map_err(|error| error.at(file.path))?;
        let mut parts: Vec<Part> = Vec::new();
        let rows_in_file = columnar.rows();
        let mut position = 0;
        for (at, Group { bytes, rows, .. }) in columnar.groups().into_iter().enumerate() {
            let may_match = condition.may_hold(&|column| columnar.bounds(at, &fields, column));
            let at = at as u64;
            let is_pruned = !may_match;
            match parts.last_mut() {
                Some(last) if last.is_pruned == is_pruned && last.bytes + bytes / 2 <= target => {
                    last.extent.end += 1;
                    last.bytes += bytes;
                    if let Some(span) = &mut last.span {
                        span.rows.end += rows;
                    }
                }
                _ => parts.push(Part {
                    extent: at..at + 1,
                    bytes,
                    span: Some(Span {
                        rows: position..position + rows,
                        rows_in_file,
                    }),
                    is_pruned,
                }),
            }
            position += rows;
        }
        Ok(parts)
    }

    /// Returns what is assumed about a text file's layout.
    pub fn notices(&self, file: PinnedFile) -> Result<Vec<String>> {
        Ok(match self.open_whole(file)? {
            Opened::Text(text) => text
                .notices()
                .iter()
                .map(|notice| format!("{}: {notice}", file.path))
                .collect(),
            Opened::Columnar(_) | Opened::Avro(_) => Vec::new(),
        })
    }

    /// Returns a Parquet file's own columns and its number of rows. Fails unless every engine would
    /// read the file as redeal does.
    pub fn parquet_columns(&self, file: PinnedFile) -> Result<(Fields, u64)> {
        let Opened::Columnar(parquet @ Columnar::Parquet(_)) = self.open_whole(file)? else {
            return Err(Error::invalid(format!(
                "{} is not a Parquet file",
                file.path
            )));
        };
        for (column, leaves) in parquet.fields().iter().zip(parquet.leaves()) {
            for leaf in leaves {
                leaf.check_readable(column.name(), false)
                    .map_err(|error| error.at(file.path))?;
            }
        }
        self.check_portable(parquet.fields())
            .map_err(|error| error.at(file.path))?;
        Ok((parquet.fields().clone(), parquet.rows()))
    }

    /// Fails unless a file's columns match the table's by their own names, and convert to its
    /// types.
    fn check_portable(&self, in_file: &Fields) -> Result<()> {
        if self.as_in_table(in_file)? != *in_file {
            return Err(Error::data("its columns have no names of their own"));
        }
        for field in &self.fields {
            if let Some(at) = position_of(in_file, field.name()) {
                Conversion::Read.check(in_file[at].data_type(), field.data_type(), field.name())?;
            }
        }
        Ok(())
    }

    /// Reads every value of a file, and returns the number of its rows.
    pub fn decode_all(&self, file: PinnedFile) -> Result<u64> {
        let size = BatchSize::default();
        let mut batches = self.rows(file, None, &self.fields, size)?;
        let mut rows = 0;
        while let Some(batch) = batches.next_batch()? {
            rows += batch.num_rows() as u64;
        }
        Ok(rows)
    }

    /// Returns the number of rows that the file's footer states, if it has one.
    pub fn rows_in(&self, file: PinnedFile) -> Result<Option<u64>> {
        Ok(match self.open_whole(file)? {
            Opened::Columnar(columnar) => Some(columnar.rows()),
            Opened::Avro(_) | Opened::Text(_) => None,
        })
    }
}

/// Tells Parquet, ORC and Avro by their magic bytes. Returns `None` for any other file.
fn binary_format(input: &Input) -> Result<Option<Format>> {
    let bytes = |range: Range<u64>| {
        let mut bytes = Vec::new();
        input
            .stream(range)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
            .map_err(|error| input.unreadable(&error))
    };
    let head = bytes(0..input.size().min(5))?;
    let tail = bytes(input.size().saturating_sub(4)..input.size())?;
    // A text file's header may start with the same letters, but only text follows them.
    let is_binary = || {
        bytes(0..input.size().min(256))
            .map(|head| head.iter().any(|byte| matches!(byte, 0 | 0x11..=0x1a)))
    };
    Ok(match &head[..] {
        [b'P', b'A', b'R', b'1', ..] if tail == b"PAR1" || is_binary()? => Some(Format::Parquet),
        [b'P', b'A', b'R', b'E', ..] if tail == b"PARE" && is_binary()? => Some(Format::Parquet),
        [b'O', b'R', b'C', ..] if tail.starts_with(b"ORC") || is_binary()? => Some(Format::Orc),
        [b'O', b'b', b'j', 1, ..] if avro::has_header(input) => Some(Format::Avro),
        _ => None,
    })
}
