//! `row_number`, `rank` and `dense_rank`, a batch at a time. DataFusion's operator keeps a state for
//! each partition, which costs far more than the rows do where partitions are tiny, as they are
//! when a statement picks the latest row of each key.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::compute::{concat, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use redeal_common::Error;
use redeal_sql::to_datafusion;

use super::{Plan, extended};

#[derive(Clone, Copy, Debug)]
enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
}

impl Numbering {
    fn of(function: &Arc<dyn WindowExpr>) -> Option<Self> {
        let standard = function.as_any().downcast_ref::<StandardWindowExpr>()?;
        let call = standard.get_standard_func_expr().as_any();
        match call.downcast_ref::<WindowUDFExpr>()?.fun().name() {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            _ => None,
        }
    }
}

/// The operator's input is sorted by partition and then by the sort keys, and it keeps that order.
#[derive(Clone, Debug)]
pub(super) struct Ranks {
    input: Plan,
    properties: Arc<PlanProperties>,
    partition_keys: Vec<Arc<dyn PhysicalExpr>>,
    sort_keys: Vec<Arc<dyn PhysicalExpr>>,
    functions: Vec<Numbering>,
}

impl Ranks {
    /// Returns the operator for a window whose functions all number rows. They share their keys.
    pub fn replacing(window: &BoundedWindowAggExec) -> Option<Self> {
        let functions = window.window_expr();
        let first = functions.first()?;
        let sort_keys = first.order_by().iter().map(|key| Arc::clone(&key.expr));
        Some(Self {
            input: Arc::clone(window.input()),
            properties: Arc::clone(window.properties()),
            partition_keys: first.partition_by().to_vec(),
            sort_keys: sort_keys.collect(),
            functions: functions.iter().map(Numbering::of).collect::<Option<_>>()?,
        })
    }
}

impl DisplayAs for Ranks {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Ranks {
    fn name(&self) -> &str {
        "Ranks"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.remove(0),
            ..Self::clone(&self)
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut counter = Counter {
            partitions: Runs::of(&self.partition_keys),
            peers: Runs::of(&self.sort_keys),
            functions: self.functions.clone(),
            schema: self.schema(),
            last: Place::default(),
        };
        let batches = self.input.execute(0, context)?;
        let numbered = batches.map(move |batch| counter.number(&batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            numbered,
        )))
    }
}

/// Finds the rows whose keys differ from those of the row before.
struct Runs {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// The keys of the last row so far.
    last: Option<Vec<ArrayRef>>,
}

impl Runs {
    fn of(keys: &[Arc<dyn PhysicalExpr>]) -> Self {
        Self {
            keys: keys.to_vec(),
            last: None,
        }
    }

    /// Says of each row of a batch that has any whether it starts a run.
    fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<bool>> {
        let rows = batch.num_rows();
        let keys = self
            .keys
            .iter()
            .map(|key| key.evaluate(batch)?.into_array(rows));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut starts = vec![false; rows];
        if keys.is_empty() {
            return Ok(starts);
        }
        for run in partition(&keys)?.ranges() {
            starts[run.start] = true;
        }
        let last = keys.iter().map(|key| key.slice(rows - 1, 1)).collect();
        if let Some(before) = self.last.replace(last) {
            let pairs = before.iter().zip(&keys);
            let pairs = pairs.map(|(before, key)| concat(&[before, &key.slice(0, 1)]));
            starts[0] = partition(&pairs.collect::<Result<Vec<_>, _>>()?)?.len() > 1;
        }
        Ok(starts)
    }
}

/// A row's numbers in its partition.
#[derive(Clone, Copy, Default)]
struct Place {
    row: u64,
    rank: u64,
    dense_rank: u64,
}

struct Counter {
    partitions: Runs,
    peers: Runs,
    functions: Vec<Numbering>,
    schema: SchemaRef,
    /// The place of the last row so far.
    last: Place,
}

impl Counter {
    fn number(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.schema)));
        }
        let partitions = self.partitions.starts(batch)?;
        let peers = self.peers.starts(batch)?;
        let mut places = Vec::with_capacity(batch.num_rows());
        for (starts_partition, starts_peers) in partitions.into_iter().zip(peers) {
            let place = &mut self.last;
            if starts_partition {
                *place = Place::default();
            }
            place.row += 1;
            if starts_peers || place.row == 1 {
                place.rank = place.row;
                place.dense_rank += 1;
            }
            places.push(*place);
        }
        let columns = self.functions.iter().map(|own| column(&places, *own));
        extended(&self.schema, batch, columns)
    }
}

fn column(places: &[Place], function: Numbering) -> Result<ArrayRef> {
    let value = |place: &Place| {
        let number = match function {
            Numbering::RowNumber => place.row,
            Numbering::Rank => place.rank,
            Numbering::DenseRank => place.dense_rank,
        };
        i32::try_from(number).map_err(|_| {
            let message = format!("a row's number or rank is {number}, which overflows INT");
            to_datafusion(Error::data(message))
        })
    };
    let values = places.iter().map(value).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(Int32Array::from(values)))
}
