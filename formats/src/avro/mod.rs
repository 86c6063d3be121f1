//! Reads Avro files.
//!
//! The apache-avro crate is not used, because it decodes a map into a hash table, whose order
//! differs from run to run. It also drops the attributes in which Spark names its types.

mod bare;
mod binary;
mod container;
mod decoder;
mod defaults;
mod members;
mod resolution;
mod schema;
#[cfg(test)]
mod tests;
mod types;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Fields};
use redeal_common::{Error, Result};

use crate::file::{BatchSize, Input, Nanoseconds, Options};
use crate::stored::{Hybrid, Leaf, as_meant};
use bare::BareRecords;
pub(crate) use binary::Encoded;
use binary::damaged;
use container::{Block, Blocks, Codec, Header, KIND};
use decoder::Records;
pub(crate) use members::Members;
use resolution::FieldStep;
pub(crate) use schema::Schema;

pub(crate) struct AvroFile {
    input: Input,
    framing: Framing,
    writer: Arc<Schema>,
    /// The schema that the options give, or else the writer's.
    reader: Arc<Schema>,
    /// The reader's columns as they are decoded.
    stored: Fields,
    /// The reader's columns as their writer meant them.
    pub fields: Fields,
    /// The leaves of each column.
    pub leaves: Vec<Vec<Leaf>>,
}

/// How the records of an input are kept apart.
enum Framing {
    Container(Header, Codec),
    /// This many records follow each other, each behind its length.
    Bare(u64),
}

/// Says whether a file has a whole Avro header. Hive text may start with the same four bytes.
pub(crate) fn has_header(input: &Input) -> bool {
    Header::read(input).is_ok()
}

/// Returns the columns of the records that a schema in JSON describes.
pub fn columns_of_schema(json: &str) -> Result<Fields> {
    Ok(columns_of(&Schema::parse(json.as_bytes())?))
}

/// Returns the columns that any file has when it is read with this schema.
pub(crate) fn columns_of(schema: &Schema) -> Fields {
    let (stored, leaves) = types::columns_of(schema, &Hybrid::default());
    all_as_meant(&stored, &leaves, false)
}

fn all_as_meant(stored: &Fields, leaves: &[Vec<Leaf>], keeps_nanoseconds: bool) -> Fields {
    let meant =
        |(field, leaves): (&FieldRef, &Vec<Leaf>)| as_meant(field, leaves, keeps_nanoseconds);
    stored.iter().zip(leaves).map(meant).collect()
}

impl AvroFile {
    pub fn open(input: Input, options: &Options) -> Result<Self> {
        let header = input.guard(KIND, || Header::read(&input))?;
        let in_file = |error: Error| error.at(input.path());
        let writer = Arc::new(Schema::parse(header.schema()).map_err(in_file)?);
        let reader = Arc::clone(options.avro_schema.as_ref().unwrap_or(&writer));
        let hybrid = Hybrid::of_avro(&|key| header.mark(key)).map_err(in_file)?;
        let (stored, leaves) = types::columns_of(&reader, &hybrid);
        let codec = header.codec().map_err(in_file)?;
        Ok(Self {
            framing: Framing::Container(header, codec),
            fields: all_as_meant(&stored, &leaves, options.nanoseconds == Nanoseconds::Keep),
            input,
            writer,
            reader,
            stored,
            leaves,
        })
    }

    /// Opens the records of a block of a Hudi log, whose header has their schema.
    pub fn of_bare_records(input: Input, schema: &[u8], records: u64) -> Result<Self> {
        let schema = Arc::new(Schema::parse(schema).map_err(|error| error.at(input.path()))?);
        let (stored, leaves) = types::columns_of(&schema, &Hybrid::default());
        Ok(Self {
            framing: Framing::Bare(records),
            fields: all_as_meant(&stored, &leaves, false),
            input,
            writer: Arc::clone(&schema),
            reader: schema,
            stored,
            leaves,
        })
    }

    pub fn members(&self) -> Members {
        Members::of(&self.reader)
    }

    /// Cuts the file into equal ranges of at most `target` bytes.
    pub fn cut(&self, target: u64) -> Vec<Range<u64>> {
        let size = self.input.size();
        let length = size.div_ceil(size.div_ceil(target.max(1)));
        let starts = (0..size).step_by(length as usize);
        starts.map(|at| at..size.min(at + length)).collect()
    }

    /// Opens some columns of a part. None of them may have an unreadable leaf.
    pub fn reader(self, part: Range<u64>, roots: &[usize], batch: BatchSize) -> Result<AvroRows> {
        let steps = resolution::resolve(&self.writer, &self.reader, roots);
        Ok(AvroRows {
            steps: steps.map_err(|error| error.at(self.input.path()))?,
            columns: roots.iter().map(|at| self.stored[*at].clone()).collect(),
            blocks: match self.framing {
                Framing::Container(header, codec) => {
                    Source::Container(Blocks::open(&self.input, header, codec, part)?)
                }
                Framing::Bare(records) => Source::Bare(BareRecords::open(&self.input, records)),
            },
            input: self.input,
            writer: self.writer,
            batch,
            block: Block::default(),
            position: 0,
        })
    }
}

/// The batches of one part of a file.
pub(crate) struct AvroRows {
    input: Input,
    writer: Arc<Schema>,
    columns: Fields,
    steps: Vec<FieldStep>,
    batch: BatchSize,
    blocks: Source,
    /// The latest block, with the number of its records that are yet to be read.
    block: Block,
    /// Where the next record starts in that block.
    position: usize,
}

enum Source {
    Container(Blocks),
    Bare(BareRecords),
}

impl Source {
    fn next_block(&mut self) -> Result<Option<Block>> {
        match self {
            Self::Container(blocks) => blocks.next_block(),
            Self::Bare(records) => records.next_block(),
        }
    }
}

impl AvroRows {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut records = Records::new(&self.columns);
        let mut room = self.batch.bytes.max(1);
        while records.len() < self.batch.rows && room > 0 {
            if self.position == self.block.bytes.len() && self.block.records == 0 {
                let Some(block) = self.blocks.next_block()? else {
                    break;
                };
                self.block = block;
                self.position = 0;
                continue;
            }
            let bytes = self.read_record(&mut records);
            room = room.saturating_sub(bytes.map_err(|error| self.explain(error))?);
        }
        if records.len() == 0 {
            return Ok(None);
        }
        let rows = records.finish(&self.columns);
        let rows = rows.map_err(|error| self.explain(Error::data(error)))?;
        Ok(Some(rows.into()))
    }

    /// Decodes the block's next record, and returns its size.
    fn read_record(&mut self, records: &mut Records) -> Result<usize> {
        let mut rest = Encoded(&self.block.bytes[self.position..]);
        let before = rest.0.len();
        if rest.count(self.block.records)? == 0 {
            return Err(damaged("a block has bytes after its last record"));
        }
        records.read(&self.steps, &self.writer, &mut rest)?;
        let size = before - rest.0.len();
        self.block.records -= 1;
        self.position += size;
        Ok(size)
    }

    /// Names the file in an error, unless a change of the file explains that error.
    fn explain(&self, error: Error) -> Error {
        let changed = self.input.check().err();
        changed.unwrap_or_else(|| error.at(self.input.path()))
    }
}
