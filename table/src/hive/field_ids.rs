//! The ids of the fields in the Thrift structs that describe tables and partitions.

// The fields of a `Table`.
pub(super) const TABLE_NAME: i16 = 1;
pub(super) const OWNER: i16 = 3;
pub(super) const TABLE_STORAGE: i16 = 7;
pub(super) const PARTITION_KEYS: i16 = 8;
pub(super) const TABLE_PARAMETERS: i16 = 9;
pub(super) const ORIGINAL_TEXT: i16 = 10;
pub(super) const EXPANDED_TEXT: i16 = 11;
pub(super) const TABLE_TYPE: i16 = 12;

// The fields of a `Partition`.
pub(super) const PARTITION_VALUES: i16 = 1;
pub(super) const PARTITION_TABLE: i16 = 3;
pub(super) const PARTITION_STORAGE: i16 = 6;
pub(super) const PARTITION_PARAMETERS: i16 = 7;

// The fields that have the same id in a `Table` and in a `Partition`.
pub(super) const DATABASE: i16 = 2;
pub(super) const CREATE_TIME: i16 = 4;

// The fields of a `StorageDescriptor`.
pub(super) const COLUMNS: i16 = 1;
pub(super) const LOCATION: i16 = 2;
pub(super) const INPUT_FORMAT: i16 = 3;
pub(super) const OUTPUT_FORMAT: i16 = 4;
pub(super) const BUCKETS: i16 = 6;
pub(super) const SERDE: i16 = 7;
pub(super) const STORAGE_PARAMETERS: i16 = 10;
pub(super) const SKEW: i16 = 11;

// The fields of a `SerDeInfo`.
pub(super) const SERDE_CLASS: i16 = 2;
pub(super) const SERDE_PARAMETERS: i16 = 3;

// The fields of a `FieldSchema`.
pub(super) const COLUMN_NAME: i16 = 1;
pub(super) const COLUMN_TYPE: i16 = 2;
pub(super) const COLUMN_COMMENT: i16 = 3;

// The field of a `SkewedInfo` that names the skewed columns.
pub(super) const SKEWED_COLUMNS: i16 = 1;
