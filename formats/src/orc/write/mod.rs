//! Writes one ORC file of version 0.12, a stripe at a time.
//!
//! orc-rust's own writer has no decimals, nested types or statistics, so only its Protobuf messages
//! are used. The rows of a stripe are held until it ends, and then encoded a column at a time.

mod columns;
mod runs;
mod statistics;
mod streams;
mod times;
mod types;

use std::io::{self, Write};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use orc_prost::Message;
use orc_rust::proto::{
    CalendarKind, Footer, Metadata, PostScript, Stream, StripeFooter, StripeInformation,
    StripeStatistics, Type,
};
use redeal_common::{Error, Result};

use crate::time::Zone;
use columns::Column;
use statistics::Statistics;
pub use streams::OrcCodec;
use times::Clock;

const MAGIC: &str = "ORC";
/// The rows that each entry of a stripe's index covers.
const GROUP_ROWS: usize = 10_000;
/// How the name of the software starts in the footers of redeal's files.
pub(super) const SOFTWARE: &str = "redeal";
/// ORC's list of writers lacks redeal. Readers assume no known faults of a writer with this id.
const UNLISTED_WRITER: u32 = u32::MAX;
/// The first version of every writer but the Java library.
const WRITER_VERSION: u32 = 6;

/// Encodes batches as one ORC file. The same calls always give the same bytes.
pub struct OrcEncoder {
    fields: Fields,
    types: Vec<Type>,
    codec: OrcCodec,
    /// The zone whose wall-clock times a TIMESTAMP is stored as.
    zone: Zone,
    /// For each column, its parts in the unfinished stripe.
    held: Vec<Vec<ArrayRef>>,
    held_rows: usize,
    /// The bytes of the header and of the finished stripes.
    size: u64,
    stripes: Vec<StripeInformation>,
    of_stripes: Metadata,
    /// The statistics of each of `types` over the finished stripes.
    of_file: Vec<Statistics>,
}

/// Some bytes of a file, in their order.
pub struct OrcBytes(Vec<Vec<u8>>);

impl OrcBytes {
    /// Writes the bytes out, and returns their number.
    pub fn write_to(&self, output: &mut impl Write) -> io::Result<u64> {
        for part in &self.0 {
            output.write_all(part)?;
        }
        Ok(self.0.iter().map(|part| part.len() as u64).sum())
    }
}

impl OrcEncoder {
    /// Returns an encoder, and the bytes with which its file starts.
    pub fn start(fields: &Fields, codec: OrcCodec, zone: Zone) -> Result<(Self, OrcBytes)> {
        let types = types::of_columns(fields)?;
        let encoder = Self {
            fields: fields.clone(),
            of_file: vec![Statistics::default(); types.len()],
            types,
            codec,
            zone,
            held: vec![Vec::new(); fields.len()],
            held_rows: 0,
            size: MAGIC.len() as u64,
            stripes: Vec::new(),
            of_stripes: Metadata::default(),
        };
        Ok((encoder, OrcBytes(vec![MAGIC.into()])))
    }

    /// Adds rows to the unfinished stripe.
    pub fn hold(&mut self, batch: &RecordBatch) {
        self.held_rows += batch.num_rows();
        for (parts, column) in self.held.iter_mut().zip(batch.columns()) {
            parts.push(column.clone());
        }
    }

    /// Returns the bytes of a stripe of the rows that are held, or none if there are no such rows.
    pub fn end_stripe(&mut self) -> Result<OrcBytes> {
        let rows = std::mem::take(&mut self.held_rows);
        if rows == 0 {
            return Ok(OrcBytes(Vec::new()));
        }
        let held = self.held.iter_mut().map(std::mem::take);
        let columns = Column::all_of(&self.fields, held, rows)?;
        let clock = Clock::for_stripe(&columns, &self.zone);

        let mut footer = StripeFooter {
            writer_timezone: Some(clock.zone_name()),
            ..StripeFooter::default()
        };
        let mut of_stripe = StripeStatistics::default();
        let mut indexes = Vec::new();
        let mut data = Vec::new();
        for (id, column) in columns.into_iter().enumerate() {
            let own_type = &self.types[id];
            let encoded = column.encode(&clock)?;
            let stored = streams::store(&encoded, own_type, self.codec).map_err(Error::internal)?;
            indexes.push((id, stored.index));
            data.extend(stored.streams.into_iter().map(|stream| (id, stream)));
            footer.columns.push(encoded.encoding);

            let mut whole = Statistics::default();
            for group in &encoded.statistics {
                whole.add(group);
            }
            of_stripe.col_stats.push(whole.to_message(own_type));
            self.of_file[id].add(&whole);
        }

        let index_length: usize = indexes.iter().map(|(_, own)| own.bytes.len()).sum();
        let data_length: usize = data.iter().map(|(_, own)| own.bytes.len()).sum();
        let mut parts = Vec::new();
        for (id, stream) in indexes.into_iter().chain(data) {
            footer.streams.push(Stream {
                kind: Some(stream.kind.into()),
                column: Some(id as u32),
                length: Some(stream.bytes.len() as u64),
            });
            parts.push(stream.bytes);
        }
        let footer = self.compress(&footer)?;
        self.stripes.push(StripeInformation {
            offset: Some(self.size),
            index_length: Some(index_length as u64),
            data_length: Some(data_length as u64),
            footer_length: Some(footer.len() as u64),
            number_of_rows: Some(rows as u64),
            ..StripeInformation::default()
        });
        self.of_stripes.stripe_stats.push(of_stripe);
        self.size += (index_length + data_length + footer.len()) as u64;
        parts.push(footer);
        Ok(OrcBytes(parts))
    }

    /// Returns the rest of the file.
    pub fn finish(mut self) -> Result<OrcBytes> {
        let OrcBytes(mut parts) = self.end_stripe()?;
        let statistics = self.of_file.iter().zip(&self.types);
        let footer = Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.size),
            number_of_rows: Some(self.stripes.iter().map(|own| own.number_of_rows()).sum()),
            statistics: statistics.map(|(own, kind)| own.to_message(kind)).collect(),
            stripes: std::mem::take(&mut self.stripes),
            types: std::mem::take(&mut self.types),
            row_index_stride: Some(GROUP_ROWS as u32),
            writer: Some(UNLISTED_WRITER),
            calendar: Some(CalendarKind::ProlepticGregorian.into()),
            software_version: Some(format!("{SOFTWARE} {}", env!("CARGO_PKG_VERSION"))),
            ..Footer::default()
        };
        let metadata = self.compress(&self.of_stripes)?;
        let footer = self.compress(&footer)?;
        let postscript = PostScript {
            footer_length: Some(footer.len() as u64),
            metadata_length: Some(metadata.len() as u64),
            compression: Some(self.codec.kind().into()),
            compression_block_size: Some(streams::CHUNK_BYTES as u64),
            version: vec![0, 12],
            writer_version: Some(WRITER_VERSION),
            magic: Some(MAGIC.into()),
            ..PostScript::default()
        };
        let length = vec![postscript.encoded_len() as u8];
        parts.extend([metadata, footer, postscript.encode_to_vec(), length]);
        Ok(OrcBytes(parts))
    }

    fn compress(&self, message: &impl Message) -> Result<Vec<u8>> {
        let chunks = self.codec.compress(&message.encode_to_vec());
        Ok(chunks.map_err(Error::internal)?.bytes)
    }
}
