//! The columns of files that nobody has declared any for: the union of theirs, by name.

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use redeal_common::{Error, Result};
use redeal_storage::{for_each_file, for_each_footer};

use super::naming::by_name;
use super::{Opened, Reading};
use crate::avro::Members;
use crate::columns::{char_length, common_type, map_leaves, position_of, sql_name};
use crate::file::{Format, Inference, Nanoseconds, Options, PinnedFile};
use crate::text::Shape;

/// Text up to this size is read whole to find its types. If there is more, each file gives its
/// share of the sample, from its start.
const SAMPLE_BYTES: u64 = 64 << 20;
const MIN_SAMPLE_BYTES: u64 = 64 << 10;
const MAX_NOTICES: usize = 10;

enum Found {
    Fields(Fields, u64),
    Avro(Fields, Members),
    Text(crate::text::Sample),
}

/// What a look at some files has found.
pub struct Inferred {
    /// The union of the files' columns.
    pub columns: Fields,
    /// For each file, the number of rows that its footer states.
    pub rows: Vec<Option<u64>>,
}

/// Finds the columns of files that have no declared ones. What had to be assumed goes to `notices`.
pub fn infer_columns(
    reading: &Reading,
    files: &[PinnedFile],
    notices: &mut Vec<String>,
) -> Result<Inferred> {
    let total: u64 = files.iter().map(|file| file.size).sum();
    let reads_all = reading.options.inference == Inference::All || total <= SAMPLE_BYTES;
    let sample_bytes = |file: &PinnedFile| {
        if reads_all {
            u64::MAX
        } else {
            (file.size / total.div_ceil(SAMPLE_BYTES)).max(MIN_SAMPLE_BYTES)
        }
    };
    let columns_in = |file: &PinnedFile, fields: &Fields| -> Result<Fields> {
        let fields = by_name(fields, &Fields::empty(), reading.columns)
            .map_err(|error| error.at(file.path))?;
        let inferred =
            |field: &FieldRef| map_leaves(field, &mut |own| as_inferred(own, &reading.options));
        Ok(fields.iter().map(inferred).collect())
    };
    let look_at = |file: &PinnedFile| match reading.open_whole(*file)? {
        Opened::Text(text) => text.sample(sample_bytes(file)).map(Found::Text),
        Opened::Avro(avro) => Ok(Found::Avro(columns_in(file, &avro.fields)?, avro.members())),
        Opened::Columnar(columnar) => {
            let fields = columns_in(file, columnar.fields())?;
            Ok(Found::Fields(fields, columnar.rows()))
        }
    };
    let found = if reading.format.is_some_and(Format::is_text) {
        for_each_file(files, look_at)?
    } else {
        for_each_footer(files, look_at)?
    };

    let mut columns = Vec::new();
    let mut row_counts = Vec::new();
    let mut shape = Shape::default();
    let mut members = Members::default();
    let mut said = Vec::new();
    for (file, found) in files.iter().zip(found) {
        match found {
            Found::Fields(fields, rows) => {
                row_counts.push(Some(rows));
                merge_columns(&mut columns, &fields).map_err(|error| error.at(file.path))?;
            }
            Found::Avro(fields, own) => {
                row_counts.push(None);
                members.merge(own).map_err(|error| error.at(file.path))?;
                merge_columns(&mut columns, &fields).map_err(|error| error.at(file.path))?;
            }
            Found::Text(sample) => {
                row_counts.push(None);
                shape.merge(sample.shape);
                for notice in sample.notices {
                    if said.len() < MAX_NOTICES && !said.contains(&notice) {
                        notices.push(format!("{}: {notice}", file.path));
                        said.push(notice);
                    }
                }
            }
        }
    }
    let typed = reading.options.inference != Inference::Off;
    notices.extend(shape.doubts().filter(|_| typed).take(MAX_NOTICES));
    merge_columns(&mut columns, &shape.fields(typed))
        .map_err(|error| error.at("the text files"))?;
    Ok(Inferred {
        columns: columns.into(),
        rows: row_counts,
    })
}

fn as_inferred(in_file: &DataType, options: &Options) -> DataType {
    match in_file {
        DataType::Timestamp(TimeUnit::Nanosecond, zone)
            if options.nanoseconds == Nanoseconds::Drop =>
        {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        // The reader says why it cannot read one, if it is asked to.
        DataType::Decimal128(0, _) => DataType::Decimal128(38, 18),
        other => other.clone(),
    }
}

fn merge_columns(columns: &mut Vec<Field>, more: &Fields) -> Result<()> {
    let known = Fields::from(columns.clone());
    for field in more {
        let Some(at) = position_of(&known, field.name()) else {
            columns.push(field.as_ref().clone());
            continue;
        };
        let earlier = known[at].data_type();
        let here = field.data_type();
        let Some(common) = common_type(earlier, here) else {
            let name = field.name();
            let earlier = sql_name(earlier);
            let here = sql_name(here);
            return Err(Error::data(format!(
                "type mismatch: column `{name}` is {here} here, but {earlier} in the files before"
            )));
        };
        columns[at].set_data_type(common);
        if char_length(&columns[at]) != char_length(field) {
            // The column is a CHAR only if it is the same CHAR in every file.
            columns[at].metadata_mut().clear();
        }
    }
    Ok(())
}
