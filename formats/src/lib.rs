//! SQL values with Spark's meaning, and the files that hold them.
//!
//! A value has a [`Type`], and a time is read in a [`Zone`]. Queries, inserts, partition values and
//! the text readers all convert values through [`cast`].
//!
//! A [`Reading`] turns files into rows. It picks the reader in `parquet/`, `orc/`, `avro/` or
//! `text/`, skips the parts that cannot meet a [`Condition`], and gives each column the name and the
//! type that its table declares.

#![warn(missing_docs)]

mod avro;
mod bounds;
pub mod cast;
pub mod coercion;
pub mod columns;
mod conform;
pub mod decimal;
mod file;
pub mod hudi_log;
pub mod interval;
mod map_keys;
pub mod nested;
pub mod normalize;
mod orc;
mod parquet;
mod read;
mod schema_bytes;
mod stored;
mod text;
pub mod time;
mod types;
mod write;

pub use self::parquet::{EncodedFile, FileStats, footer_of, has_hybrid_calendar};
pub use avro::columns_of_schema as columns_of_avro_schema;
pub use bounds::{Bound, Bounds, Column, Condition};
pub use conform::{Conversion, keeps_values_apart, with_names};
pub use file::{BadRecordSettings, BatchSize, Format, OpenFile, Options, PinnedFile};
pub use orc::{
    AcidEvent, OrcBytes, OrcCodec, OrcEncoder, for_each_acid_event, orc_has_hybrid_calendar,
    rows_in_orc,
};
pub use read::{
    ColumnShare, Columns, FileRows, FileSummary, Inferred, MAPPING_ID, NAMES_WITHOUT_ID,
    PHYSICAL_NAME, Part, Reading, Span, VALUE_IF_ABSENT, field_id, for_each_avro_batch,
    infer_columns, physical_name,
};
pub use schema_bytes::{decode_schema, encode_schema};
pub use text::SplitRejects;
pub use time::Zone;
pub use types::{IntervalField, StructField, Type};
pub use write::{Charset, Compressor, TextCodec};
