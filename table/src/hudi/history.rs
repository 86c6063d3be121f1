//! The completion times of archived writes, which tables keep from version 8 on.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field};
use redeal_common::Result;
use redeal_formats::Format;
use redeal_storage::{Access, Location};

use super::commit::for_each_batch;

/// Looks up when some instants were completed. The history's files are named
/// `first_last_level.parquet`, after the instants that they hold.
pub(super) fn completion_times(
    folder: &Location,
    mut wanted: BTreeSet<String>,
    access: &Access,
) -> Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    if wanted.is_empty() {
        return Ok(found);
    }
    access.check(folder)?;
    for name in folder.names()? {
        let stem = name.strip_suffix(".parquet").unwrap_or_default();
        let [first, last, _level] = stem.split('_').collect::<Vec<_>>()[..] else {
            continue;
        };
        let holds = |instant: &String| (first..=last).contains(&instant.as_str());
        if !wanted.iter().any(holds) {
            continue;
        }
        let text = |name| Field::new(name, DataType::Utf8, true);
        let fields = vec![text("instantTime"), text("completionTime")];
        for_each_batch(
            &folder.join(&name),
            Format::Parquet,
            fields.into(),
            |columns| {
                let instants = columns[0].as_string::<i32>().iter();
                for times in instants.zip(columns[1].as_string::<i32>()) {
                    if let (Some(instant), Some(completion)) = times
                        && wanted.remove(instant)
                    {
                        found.insert(instant.to_owned(), completion.to_owned());
                    }
                }
                Ok(())
            },
        )?;
    }
    Ok(found)
}
