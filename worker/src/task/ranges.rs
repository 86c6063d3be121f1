//! The ranges into which a sort deals its rows.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::{FieldRef, Fields, Schema};
use arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use redeal_common::{Error, Result, StageId};
use redeal_proto::SortKey;

use super::Task;
use super::inputs::read_stage;

/// Ranges of sort keys, each of which holds an even share of a sample.
pub(super) struct Ranges {
    converter: RowConverter,
    /// The greatest key of each range but the last, in Arrow's row format.
    pub ends: Vec<Box<[u8]>>,
}

impl Ranges {
    /// Cuts the keys that a stage has sampled into `count` ranges.
    pub async fn of_sample(
        task: &Arc<Task>,
        stage: StageId,
        keys: &[FieldRef],
        order: &[SortKey],
        count: u32,
    ) -> Result<Self> {
        let field = |(key, order): (&FieldRef, &SortKey)| {
            let options = SortOptions::new(order.descending, order.nulls_first);
            SortField::new_with_options(key.data_type().clone(), options)
        };
        let converter = RowConverter::new(keys.iter().zip(order).map(field).collect());
        let converter = converter.map_err(Error::data)?;
        let nullable = keys
            .iter()
            .map(|key| key.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(nullable.collect::<Fields>()));

        let mut sample = converter.empty_rows(0, 0);
        let mut batches = read_stage(task, stage, &schema)?;
        while let Some(batch) = batches.try_next().await? {
            converter
                .append(&mut sample, batch.columns())
                .map_err(Error::data)?;
        }
        let mut sample: Vec<_> = sample.iter().collect();
        sample.sort_unstable();
        let count = count as usize;
        let ends = (1..count).filter_map(|range| sample.get(range * sample.len() / count));
        Ok(Self {
            ends: ends.map(|end| end.data().into()).collect(),
            converter,
        })
    }

    /// Returns some rows' keys in the form of [`Self::ends`].
    pub fn keys_of(&self, columns: &[ArrayRef]) -> Result<Rows> {
        self.converter.convert_columns(columns).map_err(Error::data)
    }
}
