//! Finds the values of a shuffle's keys that many of a task's rows have, for the job's page.
//!
//! It counts a sample of the rows by Misra and Gries's method, in which a new value that finds no
//! room takes its rows from every other. No row's route depends on it.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use redeal_proto::{FrequentKey, ShuffleKey};

use super::buckets::remix;

const SAMPLES_PER_BATCH: usize = 256;
const MAX_COUNTED: usize = 1024;
const MAX_REPORTED: usize = 16;
/// A value is put into words once it has been drawn this often, which most values never are.
const DRAWS_FOR_TEXT: u64 = 3;
const MAX_VALUE_BYTES: usize = 100;

#[derive(Default)]
struct Count {
    rows: u64,
    draws: u64,
    text: Option<String>,
}

pub(super) struct FrequentKeys<'a> {
    keys: &'a [ShuffleKey],
    counts: HashMap<u64, Count>,
    draws: u64,
}

impl<'a> FrequentKeys<'a> {
    pub fn new(keys: &'a [ShuffleKey]) -> Self {
        Self {
            keys,
            counts: HashMap::new(),
            draws: 0,
        }
    }

    /// Samples a batch. `hash_of` gives the hash of a row's keys, unless the row may go anywhere.
    pub fn note(
        &mut self,
        columns: &[ArrayRef],
        rows: usize,
        hash_of: impl Fn(usize) -> Option<u64>,
    ) {
        if self.keys.is_empty() {
            return;
        }
        let stride = (rows / SAMPLES_PER_BATCH).max(1);
        for start in (0..rows).step_by(stride) {
            let run = stride.min(rows - start) as u64;
            self.draws += 1;
            // The row varies within its run, since rows often repeat a pattern.
            let row = start + (remix(self.draws, 0) % run) as usize;
            let Some(hash) = hash_of(row) else { continue };
            if self.counts.len() == MAX_COUNTED && !self.counts.contains_key(&hash) {
                self.take_from_all(run);
                continue;
            }
            let count = self.counts.entry(hash).or_default();
            count.rows += run;
            count.draws += 1;
            if count.draws == DRAWS_FOR_TEXT {
                count.text = Some(describe(self.keys, columns, row));
            }
        }
    }

    fn take_from_all(&mut self, rows: u64) {
        self.counts.retain(|_, count| {
            count.rows = count.rows.saturating_sub(rows);
            count.rows > 0
        });
    }

    /// Returns the most frequent values.
    pub fn finish(self) -> Vec<FrequentKey> {
        let named = self.counts.into_iter().filter_map(|(hash, count)| {
            Some(FrequentKey {
                hash,
                text: count.text?,
                rows: count.rows,
            })
        });
        let most_frequent = named.k_largest_by_key(MAX_REPORTED, |key| (key.rows, key.hash));
        most_frequent.collect()
    }
}

fn describe(keys: &[ShuffleKey], columns: &[ArrayRef], row: usize) -> String {
    let describe_key = |ShuffleKey { name, column }: &ShuffleKey| match column
        .and_then(|at| columns.get(at as usize))
    {
        Some(values) => format!("{name} {}", condition_for(values, row)),
        None => format!("one value of {name}"),
    };
    keys.iter().map(describe_key).join(" and ")
}

fn condition_for(values: &dyn Array, row: usize) -> String {
    if values
        .logical_nulls()
        .is_some_and(|nulls| nulls.is_null(row))
    {
        return "IS NULL".into();
    }
    let text = array_value_to_string(values, row).unwrap_or_else(|_| "?".into());
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_VALUE_BYTES));
    let mark = if rest.is_empty() { "" } else { "…" };
    if values.data_type().is_numeric() {
        format!("= {shown}")
    } else {
        format!("= '{}{mark}'", shown.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::UInt64Array;

    use super::*;

    #[test]
    fn one_row_in_a_hundred_stands_out_among_unique_keys_even_in_a_regular_pattern() {
        let keys = [ShuffleKey {
            name: "k".into(),
            column: Some(0),
        }];
        let mut frequent = FrequentKeys::new(&keys);
        for batch in 0..125 {
            let rows = batch * 8000..(batch + 1) * 8000;
            let values: UInt64Array = rows
                .map(|row| if row % 100 == 0 { 0 } else { row })
                .collect();
            let columns: [ArrayRef; 1] = [Arc::new(values.clone())];
            frequent.note(&columns, 8000, |row| Some(values.value(row)));
        }
        let found = frequent.finish();
        assert_eq!(Vec::from_iter(found.iter().map(|key| &key.text)), ["k = 0"]);
        assert!((8000..12_000).contains(&found[0].rows), "{found:?}");
    }
}
