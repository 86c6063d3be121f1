//! Measures where a task's time goes. No row, order or batch depends on it.
//!
//! A task runs on one thread, so at any moment its time belongs to one operator: the innermost one
//! that is being polled, or else the one that waits for input. All other time is the sink's.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use redeal_proto::{OperatorFigures, TaskOutput};

type Plan = Arc<dyn ExecutionPlan>;

/// The times and the rows of one attempt's operators, by their positions in its branch.
#[derive(Clone, Debug)]
pub(crate) struct Profile(Arc<Mutex<Clock>>);

#[derive(Debug)]
struct Clock {
    /// All time before this has been given to an operator or to the sink.
    since: Instant,
    /// The operators that are being polled, the innermost last.
    polled: Vec<usize>,
    /// The innermost operator whose last poll had to wait.
    waiting: Option<usize>,
    operators: Vec<Spent>,
    sink: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
struct Spent {
    time: Duration,
    rows: u64,
}

impl Clock {
    fn settle(&mut self) {
        let now = Instant::now();
        let passed = now - std::mem::replace(&mut self.since, now);
        match self.polled.last().copied().or(self.waiting) {
            Some(position) => self.operators[position].time += passed,
            None => self.sink += passed,
        }
    }

    fn enter(&mut self, position: usize) {
        self.settle();
        self.waiting = None;
        self.polled.push(position);
    }

    fn leave(&mut self, position: usize, rows: Poll<usize>) {
        self.settle();
        self.polled.pop();
        match rows {
            Poll::Ready(rows) => {
                self.waiting = None;
                self.operators[position].rows += rows as u64;
            }
            Poll::Pending => self.waiting = self.waiting.or(Some(position)),
        }
    }
}

impl Profile {
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new(Clock {
            since: Instant::now(),
            polled: Vec::new(),
            waiting: None,
            operators: Vec::new(),
            sink: Duration::ZERO,
        })))
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts the time and the rows of a stream as those of the operator at `position`.
    pub fn measure<B: 'static, E: 'static>(
        &self,
        position: usize,
        mut batches: impl Stream<Item = Result<B, E>> + Send + Unpin + 'static,
        rows_in: fn(&B) -> usize,
    ) -> BoxStream<'static, Result<B, E>> {
        let mut clock = self.clock();
        let known = clock.operators.len().max(position + 1);
        clock.operators.resize(known, Spent::default());
        let profile = self.clone();
        stream::poll_fn(move |context| {
            profile.clock().enter(position);
            let polled = batches.poll_next_unpin(context);
            let rows = match &polled {
                Poll::Ready(Some(Ok(batch))) => Poll::Ready(rows_in(batch)),
                Poll::Ready(_) => Poll::Ready(0),
                Poll::Pending => Poll::Pending,
            };
            profile.clock().leave(position, rows);
            polled
        })
        .boxed()
    }

    /// Counts rows for a step that is no stream, and whose time is the sink's.
    pub fn count(&self, position: usize, rows: u64) {
        let mut clock = self.clock();
        let known = clock.operators.len().max(position + 1);
        clock.operators.resize(known, Spent::default());
        clock.operators[position].rows += rows;
    }

    /// Measures each node of a plan that has just been decoded. A plan that starts over keeps its
    /// times, and counts its rows anew.
    pub fn measure_plan(&self, plan: Plan) -> Result<Plan> {
        for operator in &mut self.clock().operators {
            operator.rows = 0;
        }
        self.measure_nodes(plan, &mut 0)
    }

    #[recursive::recursive]
    fn measure_nodes(&self, node: Plan, next_position: &mut usize) -> Result<Plan> {
        let position = *next_position;
        *next_position += 1;
        let inputs = node.children().into_iter();
        let inputs = inputs.map(|input| self.measure_nodes(Arc::clone(input), next_position));
        let inputs = inputs.collect::<Result<_>>()?;
        Ok(Arc::new(MeasuredExec {
            operator: replace_children_if_necessary(node, inputs)?,
            position,
            profile: self.clone(),
        }))
    }

    /// Writes the figures into the task's report.
    pub fn finish(&self, output: &mut TaskOutput) {
        let mut clock = self.clock();
        clock.settle();
        let figures = |spent: &Spent| OperatorFigures {
            micros: spent.time.as_micros() as u64,
            rows: spent.rows,
        };
        output.operators = clock.operators.iter().map(figures).collect();
        output.sink_micros = clock.sink.as_micros() as u64;
    }
}

/// Returns the operator that a node of a measured plan stands for.
pub(super) fn unmeasured(node: &Plan) -> &Plan {
    let measured = node.downcast_ref::<MeasuredExec>();
    measured.map_or(node, |measured| &measured.operator)
}

/// The node passes on its operator's batches as they are.
#[derive(Clone, Debug)]
struct MeasuredExec {
    operator: Plan,
    position: usize,
    profile: Profile,
}

impl DisplayAs for MeasuredExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for MeasuredExec {
    fn name(&self) -> &str {
        "MeasuredExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.operator]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            operator: children.remove(0),
            ..Self::clone(&self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.operator.execute(partition, context)?;
        let schema = batches.schema();
        let batches = (self.profile).measure(self.position, batches, RecordBatch::num_rows);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_belongs_to_the_innermost_operator_that_works_or_waits() {
        const HOUR: Duration = Duration::from_secs(3600);
        let profile = Profile::start();
        let mut clock = profile.clock();
        clock.operators.resize(2, Spent::default());
        let pass_an_hour = |clock: &mut Clock| clock.since -= HOUR;

        clock.enter(0);
        pass_an_hour(&mut clock);
        clock.enter(1);
        pass_an_hour(&mut clock);
        clock.leave(1, Poll::Pending);
        clock.leave(0, Poll::Pending);
        pass_an_hour(&mut clock);
        clock.enter(0);
        clock.leave(0, Poll::Ready(5));
        pass_an_hour(&mut clock);
        clock.settle();

        let times = [clock.operators[0].time, clock.operators[1].time, clock.sink];
        assert_eq!(times.map(|time| time.as_secs() / HOUR.as_secs()), [1, 2, 1]);
        assert_eq!(clock.operators[0].rows, 5);
    }
}
