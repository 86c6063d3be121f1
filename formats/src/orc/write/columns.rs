//! Takes the rows of a stripe apart into ORC's columns, and encodes each.
//!
//! Every type within a nested one is a column of its own. It has an entry only for those entries of
//! its parent that are not NULL.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{cast, concat, filter};
use arrow::datatypes::{
    DataType, Decimal128Type, Fields, Float32Type, Float64Type, Int8Type, Int64Type,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use orc_rust::proto::ColumnEncoding;
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind;
use redeal_common::{Error, Result};

use super::GROUP_ROWS;
use super::runs::{Sign, put_varint, zigzag};
use super::statistics::Statistics;
use super::streams::{Groups, Stream};
use super::times::Clock;

/// Text gets a dictionary unless more than this share of its values are distinct.
const MAX_DISTINCT_SHARE: f64 = 0.8;

pub(super) struct Column {
    /// The name of the table's column that this one is, or is within.
    name: String,
    /// Which entries are not NULL, unless none is NULL.
    is_present: Option<BooleanBuffer>,
    /// The entries of each group of rows.
    entries: Vec<Range<usize>>,
    /// The entries that are not NULL.
    pub values: ArrayRef,
    /// The values of each group of rows.
    groups: Vec<Range<usize>>,
}

#[derive(Default)]
pub(super) struct Encoded {
    pub encoding: ColumnEncoding,
    /// The streams, in the order in which an index lists their positions.
    pub streams: Vec<Stream>,
    /// The statistics of each group of rows.
    pub statistics: Vec<Statistics>,
}

impl Column {
    /// Returns the columns in the order of the file's types. `held` has the parts of each field.
    pub fn all_of(
        fields: &Fields,
        held: impl Iterator<Item = Vec<ArrayRef>>,
        rows: usize,
    ) -> Result<Vec<Self>> {
        let starts = (0..rows).step_by(GROUP_ROWS);
        let groups = Vec::from_iter(starts.map(|start| start..rows.min(start + GROUP_ROWS)));
        let root = Arc::new(StructArray::new_empty_fields(rows, None));
        let mut columns = Vec::new();
        Self::add("", root, &groups, &mut columns).map_err(Error::internal)?;
        for (field, parts) in fields.iter().zip(held) {
            concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))
                .and_then(|whole| Self::add(field.name(), whole, &groups, &mut columns))
                .map_err(Error::internal)?;
        }
        Ok(columns)
    }

    fn add(
        name: &str,
        mut values: ArrayRef,
        entries: &Groups,
        columns: &mut Vec<Self>,
    ) -> Result<(), ArrowError> {
        let nulls = values.nulls().filter(|nulls| nulls.null_count() > 0);
        let is_present = nulls.map(|nulls| nulls.inner().clone());
        let mut groups = entries.to_vec();
        if let Some(is_present) = &is_present {
            values = filter(&values, &BooleanArray::new(is_present.clone(), None))?;
            let mut start = 0;
            for group in &mut groups {
                let end = start + is_present.slice(group.start, group.len()).count_set_bits();
                *group = start..end;
                start = end;
            }
        }
        columns.push(Self {
            name: name.into(),
            is_present,
            entries: entries.to_vec(),
            values: Arc::clone(&values),
            groups: groups.clone(),
        });

        let mut children = match values.data_type() {
            DataType::Struct(_) => values.as_struct().columns().to_vec(),
            DataType::List(_) => vec![values.as_list::<i32>().values().clone()],
            DataType::Map(..) => values.as_map().entries().columns().to_vec(),
            _ => Vec::new(),
        };
        if let Some(offsets) = offsets_of(&values) {
            let first = offsets[0] as usize;
            let position = |value: usize| offsets[value] as usize - first;
            for group in &mut groups {
                *group = position(group.start)..position(group.end);
            }
            for child in &mut children {
                *child = child.slice(first, position(values.len()));
            }
        }
        for child in children {
            Self::add(name, child, &groups, columns)?;
        }
        Ok(())
    }

    pub fn encode(&self, clock: &Clock) -> Result<Encoded> {
        let in_column = |error: Error| error.at(format!("column `{}`", self.name));
        let mut encoded = self.encode_values(clock).map_err(in_column)?;
        if let Some(is_present) = &self.is_present {
            let stream = Stream::of_bits(Kind::Present, &self.entries, is_present.iter());
            encoded.streams.insert(0, stream);
        }
        let counts = self.groups.iter().zip(&self.entries);
        for (statistics, (values, entries)) in encoded.statistics.iter_mut().zip(counts) {
            statistics.values = values.len() as u64;
            statistics.has_null = values.len() < entries.len();
        }
        Ok(encoded)
    }

    fn encoded(
        &self,
        encoding: Encoding,
        streams: Vec<Stream>,
        statistics: impl Fn(Range<usize>) -> Statistics,
    ) -> Encoded {
        Encoded {
            encoding: ColumnEncoding {
                kind: Some(encoding.into()),
                ..ColumnEncoding::default()
            },
            streams,
            statistics: self.groups.iter().cloned().map(statistics).collect(),
        }
    }

    fn encode_values(&self, clock: &Clock) -> Result<Encoded> {
        let values = &self.values;
        let groups = &self.groups;
        if let Some(offsets) = offsets_of(values) {
            let lengths = lengths_stream(groups, offsets.lengths());
            return Ok(self.encoded(Encoding::DirectV2, vec![lengths], |_| Statistics::default()));
        }
        Ok(match values.data_type() {
            DataType::Struct(_) => {
                self.encoded(Encoding::Direct, Vec::new(), |_| Statistics::default())
            }
            DataType::Boolean => {
                let bits = values.as_boolean().values();
                let data = Stream::of_bits(Kind::Data, groups, bits.iter());
                self.encoded(Encoding::Direct, vec![data], |own| {
                    Statistics::of_sum(bits.slice(own.start, own.len()).count_set_bits())
                })
            }
            DataType::Int8 => {
                let values = values.as_primitive::<Int8Type>().values();
                let data = Stream::of_bytes(Kind::Data, groups, values.inner());
                self.encoded(Encoding::Direct, vec![data], |own| {
                    Statistics::of_integers(&values[own])
                })
            }
            DataType::Float32 => self.floats(
                values.as_primitive::<Float32Type>().values(),
                f32::to_le_bytes,
            ),
            DataType::Float64 => self.floats(
                values.as_primitive::<Float64Type>().values(),
                f64::to_le_bytes,
            ),
            DataType::Decimal128(_, scale) => self.decimals(*scale),
            DataType::Utf8 => self.texts(),
            DataType::Binary => {
                let values = Vec::from_iter(values.as_binary::<i32>().iter().flatten());
                let streams = bytes_and_lengths(Kind::Data, groups, &values);
                self.encoded(Encoding::DirectV2, streams.into(), |own| {
                    Statistics::of_sum(values[own].iter().map(|value| value.len()).sum())
                })
            }
            DataType::Timestamp(_, Some(_)) => self.times(clock)?,
            // The other integers, dates, and timestamps without a zone.
            _ => {
                let values = cast(values, &DataType::Int64).map_err(Error::internal)?;
                let values = values.as_primitive::<Int64Type>().values();
                let data = Stream::of_integers(Kind::Data, groups, values, Sign::Signed);
                self.encoded(Encoding::DirectV2, vec![data], |own| {
                    Statistics::of_integers(&values[own])
                })
            }
        })
    }

    fn floats<T: Copy + Into<f64>, const BYTES: usize>(
        &self,
        values: &[T],
        to_bytes: fn(T) -> [u8; BYTES],
    ) -> Encoded {
        let data = Stream::plain(Kind::Data, &self.groups, |own, out| {
            out.extend(values[own].iter().flat_map(|value| to_bytes(*value)));
        });
        self.encoded(Encoding::Direct, vec![data], |own| {
            Statistics::of_floats(&values[own])
        })
    }

    fn decimals(&self, scale: i8) -> Encoded {
        let values = self.values.as_primitive::<Decimal128Type>().values();
        let digits = Stream::plain(Kind::Data, &self.groups, |own, out| {
            for value in &values[own] {
                put_varint(zigzag(*value), out);
            }
        });
        let scales = vec![scale.into(); values.len()];
        let scales = Stream::of_integers(Kind::Secondary, &self.groups, &scales, Sign::Signed);
        self.encoded(Encoding::DirectV2, vec![digits, scales], |own| {
            Statistics::of_integers(&values[own])
        })
    }

    fn times(&self, clock: &Clock) -> Result<Encoded> {
        let mut seconds = Vec::new();
        let mut nanos = Vec::new();
        let mut local = Vec::new();
        for instant in self
            .values
            .as_primitive::<TimestampMicrosecondType>()
            .values()
        {
            let time = clock.store(*instant)?;
            seconds.push(time.seconds);
            nanos.push(time.nanos);
            local.push(time.local);
        }
        let streams = vec![
            Stream::of_integers(Kind::Data, &self.groups, &seconds, Sign::Signed),
            Stream::of_integers(Kind::Secondary, &self.groups, &nanos, Sign::Unsigned),
        ];
        Ok(self.encoded(Encoding::DirectV2, streams, |own| {
            Statistics::of_integers(&local[own]).widened_by(clock.margin())
        }))
    }

    fn texts(&self) -> Encoded {
        let values = Vec::from_iter(self.values.as_string::<i32>().iter().flatten());
        let statistics = |own: Range<usize>| Statistics::of_texts(&values[own]);
        let Some(Dictionary { words, keys }) = Dictionary::of(&values) else {
            let streams = bytes_and_lengths(Kind::Data, &self.groups, &values);
            return self.encoded(Encoding::DirectV2, streams.into(), statistics);
        };
        let mut streams = vec![Stream::of_integers(
            Kind::Data,
            &self.groups,
            &keys,
            Sign::Unsigned,
        )];
        let all = 0..words.len();
        streams.extend(
            bytes_and_lengths(Kind::DictionaryData, &[all], &words).map(Stream::without_index),
        );
        let mut encoded = self.encoded(Encoding::DictionaryV2, streams, statistics);
        encoded.encoding.dictionary_size = Some(words.len() as u32);
        encoded
    }
}

fn offsets_of(values: &ArrayRef) -> Option<&OffsetBuffer<i32>> {
    let of_list = values.as_list_opt::<i32>().map(|list| list.offsets());
    of_list.or(values.as_map_opt().map(|map| map.offsets()))
}

fn lengths_stream(groups: &Groups, lengths: impl Iterator<Item = usize>) -> Stream {
    let lengths = Vec::from_iter(lengths.map(|length| length as i64));
    Stream::of_integers(Kind::Length, groups, &lengths, Sign::Unsigned)
}

fn bytes_and_lengths(kind: Kind, groups: &Groups, values: &[impl AsRef<[u8]>]) -> [Stream; 2] {
    let bytes = Stream::plain(kind, groups, |own, out| {
        for value in &values[own] {
            out.extend(value.as_ref());
        }
    });
    [
        bytes,
        lengths_stream(groups, values.iter().map(|value| value.as_ref().len())),
    ]
}

struct Dictionary<'a> {
    /// The distinct values, in their order.
    words: Vec<&'a str>,
    /// The position of each value among those.
    keys: Vec<i64>,
}

impl<'a> Dictionary<'a> {
    /// Returns `None` if too many values are distinct, among the first or among all.
    fn of(values: &[&'a str]) -> Option<Self> {
        let mut ids = HashMap::<_, _, ahash::RandomState>::default();
        let mut keys = Vec::with_capacity(values.len());
        for some in values.chunks(GROUP_ROWS) {
            for value in some {
                let next = ids.len() as i64;
                keys.push(*ids.entry(*value).or_insert(next));
            }
            if ids.len() as f64 > keys.len() as f64 * MAX_DISTINCT_SHARE {
                return None;
            }
        }
        let mut sorted = Vec::from_iter(ids);
        sorted.sort_unstable();
        let mut ranks = vec![0; sorted.len()];
        for (rank, (_, id)) in sorted.iter().enumerate() {
            ranks[*id as usize] = rank as i64;
        }
        for key in &mut keys {
            *key = ranks[*key as usize];
        }
        let words = Vec::from_iter(sorted.into_iter().map(|(word, _)| word));
        (!words.is_empty()).then_some(Self { words, keys })
    }
}
