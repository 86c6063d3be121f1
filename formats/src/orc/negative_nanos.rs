//! Mends the times before 1970 that Arrow's ORC writer stores with negative nanoseconds.
//!
//! ORC keeps a time's seconds and nanoseconds in two streams. pyarrow and pandas round the seconds
//! towards 1970, so the nanoseconds of an earlier time are negative. orc-rust takes them for an
//! unsigned number, which moves the time by 73 years or more, and gives only the sum. A stripe that
//! may hold such times is therefore decoded once more with zeros for its nanoseconds.

use std::error::Error as StdError;
use std::sync::Arc;

use arrow::array::{ArrayData, Decimal128Array, RecordBatch, make_array};
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use bytes::Bytes;
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::{DataType as OrcType, RootDataType};
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::stripe::Stripe;

use super::footer::{StripeInUtc, as_stored};

const SECOND: i128 = 1_000_000_000;
/// What the library adds to negative nanoseconds, by how many of their last digits are zeros.
const WRAPS: [i128; 3] = [1 << 61, 1 << 63, 1 << 64];
/// No stripe has more values in one column, whatever damaged statistics say.
const MAX_VALUES: u64 = 1 << 30;

/// The whole seconds of the times in some columns of a stripe.
pub(super) struct WholeSeconds {
    batches: NaiveStripeDecoder,
    /// The positions of those columns among the ones that are read.
    positions: Vec<usize>,
}

impl WholeSeconds {
    /// Returns `None` if the stripe's statistics rule out times before 1970 in the columns.
    pub fn open(
        mut reader: StripeInUtc,
        file: &FileMetadata,
        stripe: usize,
        columns: &RootDataType,
        schema: &Schema,
        batch_rows: usize,
    ) -> Result<Option<Self>, Box<dyn StdError>> {
        let place = &file.stripe_metadatas()[stripe];
        let statistics = |column: usize| {
            let of_stripe = place.column_statistics().get(column);
            of_stripe.or(file.column_file_statistics().get(column))
        };
        let mut positions = Vec::new();
        for (position, root) in columns.children().iter().enumerate() {
            let mut early = timestamps_in(root.data_type());
            early.retain(|column| !statistics(*column).is_some_and(starts_after_1970));
            if !early.is_empty() {
                positions.push(position);
            }
            for column in early {
                let count = statistics(column).map_or(0, ColumnStatistics::number_of_values);
                let count = count.clamp(place.number_of_rows().min(MAX_VALUES), MAX_VALUES);
                reader.replace_nanoseconds(column, zeros(count as usize, file));
            }
        }
        if positions.is_empty() {
            return Ok(None);
        }
        let roots = positions
            .iter()
            .map(|at| columns.children()[*at].data_type().column_index());
        let root = file.root_data_type();
        let chosen = root.project(&ProjectionMask::roots(root, roots));
        let stripe = Stripe::new(&mut reader, file, &chosen, place)?;
        let schema = Arc::new(schema.project(&positions)?);
        let batches = NaiveStripeDecoder::new(stripe, schema, batch_rows)?;
        Ok(Some(Self { batches, positions }))
    }

    /// Returns the stripe's next batch with the true times.
    pub fn mend(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Box<dyn StdError>> {
        let seconds = self.batches.next().ok_or("a stripe ends early")??;
        let mut columns = batch.columns().to_vec();
        for (at, seconds) in self.positions.iter().zip(seconds.columns()) {
            columns[*at] = make_array(mend_values(columns[*at].to_data(), &seconds.to_data())?);
        }
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }
}

/// Returns the indexes of the timestamps in a column, at any depth.
fn timestamps_in(column: &OrcType) -> Vec<usize> {
    match column {
        OrcType::Timestamp { .. } | OrcType::TimestampWithLocalTimezone { .. } => {
            vec![column.column_index()]
        }
        OrcType::Struct { children, .. } => children
            .iter()
            .flat_map(|child| timestamps_in(child.data_type()))
            .collect(),
        OrcType::List { child, .. } => timestamps_in(child),
        OrcType::Map { key, value, .. } => [timestamps_in(key), timestamps_in(value)].concat(),
        _ => Vec::new(),
    }
}

/// The library gives zero for a minimum that the file leaves out.
fn starts_after_1970(statistics: &ColumnStatistics) -> bool {
    matches!(
        statistics.type_statistics(),
        Some(TypeStatistics::Timestamp { min_utc: 1.., .. })
    )
}

/// Returns a stream of at least `count` zeros. In both versions of ORC's integer encoding, three
/// bytes of zeros hold three or more of them.
fn zeros(count: usize, file: &FileMetadata) -> Bytes {
    as_stored(&vec![0; count.next_multiple_of(6)], file).into()
}

/// A decimal that is no timestamp equals its "seconds", and so stays as it is.
fn mend_values(decoded: ArrayData, seconds: &ArrayData) -> Result<ArrayData, ArrowError> {
    if let DataType::Decimal128(..) = decoded.data_type() {
        let data_type = decoded.data_type().clone();
        let decoded = Decimal128Array::from(decoded);
        let seconds = Decimal128Array::from(seconds.clone());
        let mended: Decimal128Array = arrow::compute::binary(&decoded, &seconds, mend_time)?;
        return Ok(mended.with_data_type(data_type).into());
    }
    let children = decoded
        .child_data()
        .iter()
        .zip(seconds.child_data())
        .map(|(child, seconds)| mend_values(child.clone(), seconds))
        .collect::<Result<_, _>>()?;
    decoded.into_builder().child_data(children).build()
}

/// Both numbers count nanoseconds since 1970.
fn mend_time(decoded: i128, seconds: i128) -> i128 {
    // The library takes a second off an early time that seems to have a millisecond or more.
    let taken_off = if seconds < 0 { SECOND } else { 0 };
    let fraction = decoded - seconds + taken_off;
    let negative = WRAPS
        .into_iter()
        .map(|wrap| fraction - wrap)
        .find(|nanos| (-SECOND..0).contains(nanos));
    negative.map_or(decoded, |nanos| seconds + nanos)
}
