//! Opens an ORC file through orc-rust. `write/` encodes one.

mod acid;
mod footer;
mod leaves;
mod negative_nanos;
mod write;

use std::error::Error as StdError;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::{DataType as OrcType, RootDataType};
use orc_rust::statistics::TypeStatistics;
use orc_rust::stripe::Stripe;
use redeal_common::{Error, Result};

use crate::bounds::{Bound, Bounds};
use crate::columns::{contains_type, map_leaves, position_of, with_char_length};
use crate::file::{Group, Input, PinnedFile};
use crate::stored::{Calendar, Leaf, WriterZone, as_meant};
pub use acid::{AcidEvent, for_each_acid_event};
use footer::{Marks, StripeInUtc, read_footer};
use negative_nanos::WholeSeconds;
pub use write::{OrcBytes, OrcCodec, OrcEncoder};

const KIND: &str = "an ORC";
/// About how much larger a stripe is in memory, which its file does not say.
const EXPANSION: u64 = 4;

/// Says whether the dates of an ORC file are in Java's old calendar.
pub fn orc_has_hybrid_calendar(file: PinnedFile) -> Result<bool> {
    let (_, marks) = read_footer(&file.open_for_rows()?.0, None)?;
    Ok(marks.calendar() == Calendar::Hybrid)
}

/// Counts the rows in the stripes that an ORC file's footer lists.
pub fn rows_in_orc(file: PinnedFile) -> Result<u64> {
    let (footer, _) = read_footer(&file.open_for_rows()?.0, None)?;
    Ok(footer
        .stripe_metadatas()
        .iter()
        .map(|own| own.number_of_rows())
        .sum())
}

pub(crate) struct OrcFile {
    input: Input,
    footer: Arc<FileMetadata>,
    is_from_java: bool,
    /// The columns as the library decodes them.
    stored: Fields,
    /// The columns as their writer meant them.
    pub fields: Fields,
    /// The leaves of each column.
    pub leaves: Vec<Vec<Leaf>>,
}

impl OrcFile {
    pub fn open(input: Input, keeps_nanoseconds: bool) -> Result<Self> {
        let (footer, marks) = read_footer(&input, None)?;
        if acid::may_have_events(&footer) {
            return Err(Error::invalid(format!(
                "{} is part of a Hive ACID table, not a plain file",
                input.path()
            )));
        }
        Ok(Self::of(input, footer, &marks, keeps_nanoseconds))
    }

    fn of(input: Input, footer: FileMetadata, marks: &Marks, keeps_nanoseconds: bool) -> Self {
        let columns = footer.root_data_type().children();
        let mut stored = Vec::new();
        let mut fields = Vec::new();
        let mut all_leaves = Vec::new();
        for column in columns {
            let mut leaves = Vec::new();
            leaves::add_leaves(column.data_type(), marks, &mut leaves);
            let decoded = Field::new(column.name(), column.data_type().to_arrow_data_type(), true);
            // Only as a decimal does the library give every timestamp with all of its digits.
            let decoded = map_leaves(&decoded, &mut |data_type| match data_type {
                DataType::Timestamp(..) => DataType::Decimal128(38, 9),
                other => other.clone(),
            });
            let char_length = match column.data_type() {
                OrcType::Char { max_length, .. } => Some(*max_length),
                _ => None,
            };
            let meant = as_meant(&decoded, &leaves, keeps_nanoseconds);
            fields.push(with_char_length(meant, char_length));
            stored.push(decoded);
            all_leaves.push(leaves);
        }
        Self {
            input,
            footer: Arc::new(footer),
            is_from_java: marks.is_from_java(),
            stored: stored.into(),
            fields: fields.into(),
            leaves: all_leaves,
        }
    }

    pub fn groups(&self) -> Vec<Group> {
        let stripes = self
            .footer
            .stripe_metadatas()
            .iter()
            .map(|stripe| (stripe.number_of_rows(), stripe.data_length()));
        stripes
            .map(|(rows, bytes)| Group {
                rows,
                bytes,
                plain_bytes: bytes.saturating_mul(EXPANSION),
            })
            .collect()
    }

    /// Returns the bytes that each top-level column takes in the first stripe. Only a stripe's own
    /// footer states them, so each further stripe would cost a read.
    pub fn column_bytes_in_first_stripe(&self) -> Result<Vec<u64>> {
        let columns = self.footer.root_data_type().children();
        let mut sizes = vec![0_u64; columns.len()];
        if self.footer.stripe_metadatas().is_empty() {
            return Ok(sizes);
        }
        let open = || StripeInUtc::open(&self.input, &self.footer, 0);
        let (stripe, _) = self.input.guard(KIND, open)?;
        for (index, bytes) in stripe.stream_sizes() {
            // The indexes of the columns inside a column follow its own.
            let after = columns.partition_point(|root| root.data_type().column_index() <= index);
            if let Some(root) = after.checked_sub(1) {
                sizes[root] = sizes[root].saturating_add(bytes);
            }
        }
        Ok(sizes)
    }

    /// Returns what a stripe's statistics say of a column of whole numbers or dates. Old writers
    /// got the bounds of other types wrong.
    pub fn bounds(
        &self,
        stripe: usize,
        fields: &Fields,
        path: &[String],
        in_table: &DataType,
    ) -> Option<Bounds> {
        let stripe = &self.footer.stripe_metadatas()[stripe];
        let [name] = path else {
            return None;
        };
        let at = position_of(fields, name)?;
        let [leaf] = &self.leaves[at][..] else {
            return None;
        };
        let column = self.footer.root_data_type().children()[at]
            .data_type()
            .column_index();
        let (min, max) = match *stripe.column_statistics().get(column)?.type_statistics()? {
            TypeStatistics::Integer { min, max, .. } if in_table.is_signed_integer() => (min, max),
            TypeStatistics::Date { min, max } if *in_table == DataType::Date32 => {
                (min.into(), max.into())
            }
            _ => return None,
        };
        // The library gives zeros for bounds that the file leaves out.
        let range = ((min, max) != (0, 0))
            .then(|| (Bound::Integer(min.into()), Bound::Integer(max.into())))
            .filter(|(min, _)| leaf.keeps_bounds(min));
        Some(Bounds::new(range, None, None))
    }

    pub fn reader(
        &self,
        stripes: Range<usize>,
        roots: &[usize],
        batch_rows: usize,
    ) -> Result<OrcRows> {
        let is_unsized = |data_type: &DataType| matches!(data_type, DataType::Decimal128(0, _));
        if let Some(field) = roots
            .iter()
            .map(|at| &self.fields[*at])
            .find(|field| contains_type(field.data_type(), &is_unsized))
        {
            let path = self.input.path();
            let name = field.name();
            return Err(Error::data(format!(
                "{path}: column `{name}` is a decimal without a precision, which cannot be read"
            ))
            .with_hint(
                "Hive 0.11 and 0.12 wrote those; \
                 leave the column out, or rewrite the file with a later writer",
            ));
        }
        let root = self.footer.root_data_type();
        let columns = roots
            .iter()
            .map(|at| root.children()[*at].data_type().column_index());
        let stored: Fields = roots.iter().map(|at| self.stored[*at].clone()).collect();
        Ok(OrcRows {
            input: self.input.clone(),
            footer: Arc::clone(&self.footer),
            columns: root.project(&ProjectionMask::roots(root, columns)),
            schema: Arc::new(Schema::new(stored)),
            batch_rows,
            stripes,
            stripe: None,
            is_from_java: self.is_from_java,
            seconds: None,
            zone: WriterZone::default(),
        })
    }
}

/// The batches of some stripes.
pub(crate) struct OrcRows {
    input: Input,
    footer: Arc<FileMetadata>,
    columns: RootDataType,
    schema: SchemaRef,
    batch_rows: usize,
    /// The stripes that are yet to be opened.
    stripes: Range<usize>,
    stripe: Option<NaiveStripeDecoder>,
    /// Java's library never writes negative nanoseconds.
    is_from_java: bool,
    seconds: Option<WholeSeconds>,
    /// The zone in which the latest batch was written.
    pub zone: WriterZone,
}

impl OrcRows {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let input = self.input.clone();
        input.guard(KIND, || self.decode_batch())
    }

    fn decode_batch(&mut self) -> Result<Option<RecordBatch>, Box<dyn StdError>> {
        loop {
            if let Some(batch) = self.stripe.as_mut().and_then(Iterator::next) {
                return Ok(Some(match &mut self.seconds {
                    Some(seconds) => seconds.mend(&batch?)?,
                    None => batch?,
                }));
            }
            self.stripe = None;
            let Some(at) = self.stripes.next() else {
                return Ok(None);
            };
            let (mut in_utc, zone) = StripeInUtc::open(&self.input, &self.footer, at)?;
            let place = &self.footer.stripe_metadatas()[at];
            let stripe = Stripe::new(&mut in_utc, &self.footer, &self.columns, place)?;
            let schema = Arc::clone(&self.schema);
            self.stripe = Some(NaiveStripeDecoder::new(stripe, schema, self.batch_rows)?);
            self.zone = zone;
            if !self.is_from_java {
                self.seconds = WholeSeconds::open(
                    in_utc,
                    &self.footer,
                    at,
                    &self.columns,
                    &self.schema,
                    self.batch_rows,
                )?;
            }
        }
    }
}
