//! The ORC files of Hive's full ACID tables, whose records are events: each inserts or deletes one
//! row, and holds that row's id beside it.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::DataType as OrcType;
use redeal_common::{Error, Result};

use super::OrcFile;
use super::footer::read_footer;
use crate::file::{Input, OpenFile};

const COLUMNS: [&str; 6] = [
    "operation",
    "originalTransaction",
    "bucket",
    "rowId",
    "currentTransaction",
    "row",
];
/// The index of the last of those columns among the file's types.
const ROW_TYPE: usize = COLUMNS.len();
/// Hive puts this key in the footer of each file of events.
const INDEX: &str = "hive.acid.key.index";
const BATCH_ROWS: usize = 8192;

/// An event without its row.
#[derive(Clone, Copy)]
pub struct AcidEvent {
    /// 0 for an insert, and 2 for a delete. Hive 2 also wrote 1 for an update.
    pub operation: i64,
    /// The id of the write that inserted the row.
    pub original_write: i64,
    /// The bucket and the statement that inserted the row, in one number.
    pub bucket: i64,
    /// The row's number among those of that write, bucket and statement.
    pub row: i64,
    /// The id of the write that made the event.
    pub write: i64,
}

fn has_events(footer: &FileMetadata) -> bool {
    let columns = footer.root_data_type().children().iter();
    let names = columns.map(|column| column.name().to_lowercase());
    names.eq(COLUMNS.map(str::to_lowercase))
}

/// Says whether a file holds events, even under other names. Trino gives its plain files the index too.
pub(super) fn may_have_events(footer: &FileMetadata) -> bool {
    use OrcType::{Int, Long, Struct};
    let columns = footer.root_data_type().children().iter();
    let types = Vec::from_iter(columns.map(|column| column.data_type()));
    let has_their_shape = matches!(
        types[..],
        [
            Int { .. },
            Long { .. },
            Int { .. },
            Long { .. },
            Long { .. },
            Struct { .. }
        ]
    );
    has_events(footer) || (has_their_shape && footer.user_custom_metadata().contains_key(INDEX))
}

impl OrcFile {
    fn open_acid_events(input: Input) -> Result<Self> {
        let (footer, marks) = read_footer(&input, None)?;
        if !has_events(&footer) {
            return Err(Error::data(format!(
                "{} lacks the columns of a file in a Hive ACID table",
                input.path()
            )));
        }
        Ok(Self::of(input, footer, &marks, false))
    }

    /// Opens a file of events as a file of their rows.
    pub fn open_acid_rows(input: Input, keeps_nanoseconds: bool) -> Result<Self> {
        let Self { input, .. } = Self::open_acid_events(input)?;
        let (footer, marks) = read_footer(&input, Some(ROW_TYPE))?;
        Ok(Self::of(input, footer, &marks, keeps_nanoseconds))
    }
}

/// Calls `visit` with the events in some stripes of a file, or in all, a batch at a time.
pub fn for_each_acid_event(
    OpenFile(input): OpenFile,
    stripes: Option<Range<u64>>,
    mut visit: impl FnMut(&[AcidEvent]) -> Result<()>,
) -> Result<()> {
    let file = OrcFile::open_acid_events(input.clone())?;
    let all = file.groups().len();
    let stripes = stripes.map_or(0..all, |own| own.start as usize..all.min(own.end as usize));
    let mut batches = file.reader(stripes, &[0, 1, 2, 3, 4], BATCH_ROWS)?;
    let mut events = Vec::new();
    while let Some(batch) = batches.next_batch()? {
        let columns = batch.columns().iter().map(as_numbers);
        let columns = columns.collect::<Option<Vec<_>>>();
        let Some([operations, original_writes, buckets, rows, writes]) = columns.as_deref() else {
            return Err(Error::data(format!(
                "{} has a row without an id",
                input.path()
            )));
        };
        events.clear();
        events.extend((0..batch.num_rows()).map(|at| AcidEvent {
            operation: operations.value(at),
            original_write: original_writes.value(at),
            bucket: buckets.value(at),
            row: rows.value(at),
            write: writes.value(at),
        }));
        visit(&events).map_err(|error| error.at(input.path()))?;
    }
    input.check()
}

fn as_numbers(column: &ArrayRef) -> Option<Int64Array> {
    let numbers = cast(column, &DataType::Int64).ok()?;
    (numbers.null_count() == 0).then(|| numbers.as_primitive().clone())
}
