//! `ORDER BY`, and `SORT BY`, which sorts the rows of each task.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use redeal_proto::{RangeSink, SortKey, sink};

use super::buckets::{MAX_RANGES, SAMPLES_PER_RANGE};
use super::estimate::estimated_bytes;
use super::fragment::{Fragment, columns_of};
use super::operators::name_of;
use super::{Key, Plan, Splitter, row_hash};
use crate::input::InputExec;
use crate::stage::Tasks;

/// Up to about this size one task sorts all rows, which saves a shuffle.
const ONE_TASK_BYTES: f64 = (16 << 20) as f64;

impl Splitter {
    pub(super) fn sort(
        &mut self,
        sort: &SortExec,
        mut input: Fragment,
        buckets: u32,
    ) -> Result<Fragment> {
        if sort.preserve_partitioning() {
            return sorted(input, sort.expr(), None);
        }
        if sort.fetch().is_none()
            && !input.is_one_task()
            && estimated_bytes(sort.input()) > ONE_TASK_BYTES
        {
            return sorted(
                self.by_ranges(input, sort.expr(), buckets.min(MAX_RANGES))?,
                sort.expr(),
                None,
            );
        }
        // The order in which groups arrive depends on where their tasks spilled. Ties are broken so
        // that this order does not show in the output.
        let mut order = sort.expr().clone();
        if sort.input().exists(|plan| Ok(plan.is::<AggregateExec>()))? {
            let schema = sort.input().schema();
            let flat = columns_of(&schema)
                .into_iter()
                .zip(schema.fields())
                .filter(|(_, field)| !field.data_type().is_nested());
            order.extend(flat.map(|((column, _), _)| PhysicalSortExpr::new_default(column)));
        }
        if sort.fetch().is_some() && !input.is_one_task() {
            input = sorted(input, &order, sort.fetch())?;
        }
        sorted(self.gather(input)?, &order, sort.fetch())
    }

    /// Deals rows so that those of each task come before those of the next. The ranges are cut by a
    /// sample: the rows with the smallest hashes, which are the same however the rows arrive.
    fn by_ranges(
        &mut self,
        input: Fragment,
        order: &LexOrdering,
        buckets: u32,
    ) -> Result<Fragment> {
        let keys: Vec<_> = order
            .iter()
            .enumerate()
            .map(|(at, key)| (Arc::clone(&key.expr), format!("#sort_{at}")))
            .collect();
        let columns = columns_of(&input.schema());
        let hash = row_hash(
            columns
                .iter()
                .map(|(column, _)| Arc::clone(column))
                .collect(),
        )?;
        let (held, rows) = self.collect(input)?;
        let reading = |columns: Vec<(Key, String)>| {
            let plan = Arc::new(ProjectionExec::try_new(columns, Arc::clone(&rows))?);
            Ok::<_, datafusion::error::DataFusionError>(Fragment::of_rows(plan, held))
        };

        let hashed = reading(
            [(hash, "#hash".into())]
                .into_iter()
                .chain(keys.clone())
                .collect(),
        )?;
        let by_hash = columns_of(&hashed.schema());
        let sampled = Some(buckets as usize * SAMPLES_PER_RANGE);
        let smallest: LexOrdering =
            [PhysicalSortExpr::new_default(Arc::clone(&by_hash[0].0))].into();
        let sample = sorted(
            self.gather(sorted(hashed, &smallest, sampled)?)?,
            &smallest,
            sampled,
        )?;
        let (sample, _) = self.collect(sample.map(|rows| {
            Ok(Arc::new(ProjectionExec::try_new(
                by_hash[1..].to_vec(),
                rows,
            )?))
        })?)?;

        let order = order.iter().map(|key| SortKey {
            descending: key.options.descending,
            nulls_first: key.options.nulls_first,
            name: name_of(&key.expr),
        });
        let sink = sink::Kind::Range(RangeSink {
            buckets,
            order: order.collect(),
            sample,
        });
        let ranged = self.close(reading([columns, keys].concat())?.receiving(sample), sink)?;
        Ok(Fragment::new(
            Arc::new(InputExec::new(Some(ranged), rows.schema())),
            Tasks::Buckets(vec![ranged]),
            Vec::new(),
        ))
    }
}

fn sorted(input: Fragment, order: &LexOrdering, fetch: Option<usize>) -> Result<Fragment> {
    input.map(|rows| Ok(Arc::new(SortExec::new(order.clone(), rows).with_fetch(fetch)) as Plan))
}
