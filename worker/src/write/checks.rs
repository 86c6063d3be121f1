//! Refuses values that a table's other readers would read as something else.

use arrow::array::AsArray;
use redeal_common::{Error, Result};
use redeal_formats::time::holds_old_time;
use redeal_shuffle::packed::Packed;

/// Fails on a value that is too long for its column, since Hive would cut it short as it reads.
pub(super) fn check_length(batch: &Packed, at: usize, most: u32) -> Result<()> {
    let column = batch.unpack_column(at).map_err(Error::internal)?;
    let mut values = column
        .as_string_opt::<i32>()
        .into_iter()
        .flatten()
        .flatten();
    let is_too_long = |text: &&str| text.trim_end_matches(' ').chars().count() > most as usize;
    let Some(text) = values.find(is_too_long) else {
        return Ok(());
    };
    let name = batch.schema.field(at).name();
    let start = &text[..text.floor_char_boundary(100)];
    Err(Error::data(format!(
        "column `{name}` takes {most} characters, but got '{start}'"
    )))
}

/// Fails on a date or a time that Hive would read as another, once its file's calendar is dropped.
pub(super) fn check_no_old_time(batch: &Packed) -> Result<()> {
    for (at, field) in batch.schema.fields().iter().enumerate() {
        let data_type = field.data_type();
        if (data_type.is_temporal() || data_type.is_nested())
            && holds_old_time(&batch.unpack_column(at).map_err(Error::internal)?)
        {
            return Err(Error::data(format!(
                "column `{}` has a date before 1582-10-15 or a time before 1900, and the job reads \
                 files in Java's old calendar, so Hive would read another value from the new file",
                field.name()
            ))
            .with_hint(
                "to write such values in the Gregorian calendar, as Spark 4 does, \
                 give the table the property 'redeal.calendar'='gregorian'",
            ));
        }
    }
    Ok(())
}
