//! Batches beside their keys, which are encoded as bytes that compare as the keys sort.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};

use crate::task::widening::bytes_of;

/// Encodes the keys of batches. Encoders for keys of the same types and directions give the same
/// bytes.
pub(super) struct KeyEncoder {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    converter: RowConverter,
}

impl KeyEncoder {
    pub fn new(order: &[PhysicalSortExpr], schema: &Schema) -> Result<Self> {
        let field = |key: &PhysicalSortExpr| {
            let data_type = key.expr.data_type(schema)?;
            Ok(SortField::new_with_options(data_type, key.options))
        };
        Ok(Self {
            keys: order.iter().map(|key| Arc::clone(&key.expr)).collect(),
            converter: RowConverter::new(order.iter().map(field).collect::<Result<_>>()?)?,
        })
    }

    pub fn encode(&self, batch: RecordBatch) -> Result<Keyed> {
        let mut columns = Vec::new();
        let mut nulls = None;
        for key in &self.keys {
            let column = key.evaluate(&batch)?.into_array(batch.num_rows())?;
            nulls = NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref());
            columns.push(column);
        }
        let keys = self.converter.convert_columns(&columns)?;
        let mut sizes: Vec<_> = keys.iter().map(|key| key.data().len()).collect();
        for column in batch.columns() {
            add_sizes(column, &mut sizes)?;
        }
        Ok(Keyed {
            batch,
            keys,
            nulls,
            sizes,
        })
    }
}

/// A batch with the encoded key of each row.
pub(super) struct Keyed {
    pub batch: RecordBatch,
    keys: Rows,
    /// The rows in which some part of the key is NULL.
    nulls: Option<NullBuffer>,
    /// About how many bytes each row takes, with its key.
    pub sizes: Vec<usize>,
}

impl Keyed {
    pub fn key(&self, row: usize) -> &[u8] {
        self.keys.row(row).data()
    }

    pub fn has_null_key(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// Adds the size of each value to that of its row. A sort may bring the long values together, so
/// an average would not bound its batches.
fn add_sizes(column: &ArrayRef, sizes: &mut [usize]) -> Result<()> {
    let (offsets, item_bytes) = match column.data_type() {
        DataType::Utf8 => (column.as_string::<i32>().offsets(), 1),
        DataType::Binary => (column.as_binary::<i32>().offsets(), 1),
        DataType::List(_) => {
            let lists = column.as_list::<i32>();
            (lists.offsets(), average_size(lists.values())?)
        }
        DataType::Struct(_) => {
            let fields = column.as_struct().columns();
            return fields.iter().try_for_each(|field| add_sizes(field, sizes));
        }
        _ => {
            let average = average_size(column)?;
            for size in sizes {
                *size += average;
            }
            return Ok(());
        }
    };
    for (size, items) in sizes.iter_mut().zip(offsets.lengths()) {
        *size += size_of::<i32>() + items * item_bytes;
    }
    Ok(())
}

fn average_size(column: &ArrayRef) -> Result<usize> {
    Ok(bytes_of([column])?.div_ceil(column.len().max(1)))
}
