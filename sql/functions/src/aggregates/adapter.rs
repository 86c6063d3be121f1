//! Presents a [`Fold`] to DataFusion's operators.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::{DataFusionError, Result as EngineResult, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use itertools::Itertools;
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;

use super::Aggregate;
use super::fold::{Fold, State, Targets, first_scalar, row_count};
use super::sliding::Sliding;
use crate::Call;

impl Aggregate {
    /// Binds a call to a fold, whose results have the Arrow type of `result`.
    pub(super) fn new(
        call: &Call,
        parameters: Vec<Type>,
        result: Type,
        fold: impl Fold,
    ) -> Result<Self> {
        let adapter = Adapter {
            call: call.clone(),
            signature: Signature::variadic_any(Volatility::Immutable),
            result: result.to_arrow(&call.zone()?),
            partials: fold
                .partials(&mut [])?
                .iter()
                .map(|column| column.data_type().clone())
                .collect(),
            accumulators: Box::new(Arc::new(fold)),
        };
        Ok(Self {
            parameters,
            result,
            udf: Arc::new(AggregateUDF::new_from_impl(adapter)),
        })
    }
}

/// The call that an [`Aggregate::udf`] was bound to.
pub fn call_of(udf: &AggregateUDF) -> Option<&Call> {
    let function: &dyn Any = udf.inner().as_ref();
    function
        .downcast_ref::<Adapter>()
        .map(|adapter| &adapter.call)
}

/// An empty frame of an [`Aggregate::udf`].
pub(crate) fn sliding_frame(udf: &AggregateUDF) -> Option<Box<dyn Sliding>> {
    let function: &dyn Any = udf.inner().as_ref();
    function
        .downcast_ref::<Adapter>()
        .map(|adapter| adapter.accumulators.frame())
}

/// Wraps an error so that it comes out of a plan unchanged.
pub(crate) fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

struct Adapter {
    call: Call,
    signature: Signature,
    result: DataType,
    /// The types of the columns in which states travel.
    partials: Vec<DataType>,
    accumulators: Box<dyn Accumulators>,
}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.call.name)
    }
}

impl PartialEq for Adapter {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Eq for Adapter {}

impl Hash for Adapter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.hash(state);
    }
}

impl AggregateUDFImpl for Adapter {
    fn name(&self) -> &str {
        &self.call.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> EngineResult<Vec<FieldRef>> {
        let field = |(position, data_type): (usize, &DataType)| {
            Arc::new(Field::new(
                format!("{}[{position}]", arguments.name),
                data_type.clone(),
                true,
            ))
        };
        Ok(self.partials.iter().enumerate().map(field).collect())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn default_value(&self, _: &DataType) -> EngineResult<ScalarValue> {
        self.accumulators.one_group().evaluate()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> EngineResult<Box<dyn Accumulator>> {
        Ok(self.accumulators.one_group())
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> EngineResult<Box<dyn GroupsAccumulator>> {
        Ok(self.accumulators.groups())
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> EngineResult<Box<dyn Accumulator>> {
        Ok(Box::new(Frame(self.accumulators.frame())))
    }
}

/// A fold whose type is forgotten.
trait Accumulators: Send + Sync {
    fn one_group(&self) -> Box<dyn Accumulator>;
    fn groups(&self) -> Box<dyn GroupsAccumulator>;
    fn frame(&self) -> Box<dyn Sliding>;
}

impl<F: Fold> Accumulators for Arc<F> {
    fn one_group(&self) -> Box<dyn Accumulator> {
        Box::new(OneGroup {
            fold: Arc::clone(self),
            state: F::State::default(),
        })
    }

    fn groups(&self) -> Box<dyn GroupsAccumulator> {
        Box::new(Groups::new(self))
    }

    fn frame(&self) -> Box<dyn Sliding> {
        Arc::clone(self).sliding()
    }
}

/// Aggregates a whole input, or a frame that starts where its partition does.
struct OneGroup<F: Fold> {
    fold: Arc<F>,
    state: F::State,
}

impl<F: Fold> fmt::Debug for OneGroup<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneGroup")
    }
}

impl<F: Fold> Accumulator for OneGroup<F> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> EngineResult<()> {
        self.fold
            .update(Targets::one(&mut self.state, arguments), arguments)
            .map_err(to_engine)
    }

    fn merge_batch(&mut self, partials: &[ArrayRef]) -> EngineResult<()> {
        self.fold
            .merge(Targets::one(&mut self.state, partials), partials)
            .map_err(to_engine)
    }

    fn state(&mut self) -> EngineResult<Vec<ScalarValue>> {
        let partials = self
            .fold
            .partials(std::slice::from_mut(&mut self.state))
            .map_err(to_engine)?;
        partials
            .iter()
            .map(first_scalar)
            .try_collect()
            .map_err(to_engine)
    }

    fn evaluate(&mut self) -> EngineResult<ScalarValue> {
        // A window asks for a result at each row, and each may cost as much as its whole frame.
        check_cancelled().map_err(to_engine)?;
        self.fold.result(&mut self.state).map_err(to_engine)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.state.heap_size()
    }
}

/// Aggregates the groups of a `GROUP BY`.
struct Groups<F: Fold> {
    fold: Arc<F>,
    states: Vec<F::State>,
    /// The sum of the states' heap sizes.
    heap_size: usize,
}

impl<F: Fold> Groups<F> {
    fn new(fold: &Arc<F>) -> Self {
        Self {
            fold: Arc::clone(fold),
            states: Vec::new(),
            heap_size: 0,
        }
    }

    fn take(&mut self, which: EmitTo) -> Vec<F::State> {
        let taken = which.take_needed(&mut self.states);
        self.heap_size -= taken.iter().map(State::heap_size).sum::<usize>();
        taken
    }
}

impl<F: Fold> GroupsAccumulator for Groups<F> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> EngineResult<()> {
        self.states.resize_with(group_count, F::State::default);
        let filter = filter.map(true_rows);
        let targets = Targets::Groups {
            states: &mut self.states,
            groups,
            filter,
            heap_size: &mut self.heap_size,
        };
        self.fold.update(targets, arguments).map_err(to_engine)
    }

    fn merge_batch(
        &mut self,
        partials: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> EngineResult<()> {
        self.states.resize_with(group_count, F::State::default);
        let targets = Targets::Groups {
            states: &mut self.states,
            groups,
            filter: None,
            heap_size: &mut self.heap_size,
        };
        self.fold.merge(targets, partials).map_err(to_engine)
    }

    fn state(&mut self, which: EmitTo) -> EngineResult<Vec<ArrayRef>> {
        let mut states = self.take(which);
        self.fold.partials(&mut states).map_err(to_engine)
    }

    fn evaluate(&mut self, which: EmitTo) -> EngineResult<ArrayRef> {
        let mut states = self.take(which);
        self.fold.results(&mut states).map_err(to_engine)
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> EngineResult<Vec<ArrayRef>> {
        let group_for_each_row = (0..row_count(arguments)).collect_vec();
        let mut groups = Self::new(&self.fold);
        groups.update_batch(
            arguments,
            &group_for_each_row,
            filter,
            group_for_each_row.len(),
        )?;
        groups.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap_size
    }
}

/// The rows in which a condition is true, and neither false nor NULL.
pub(super) fn true_rows(condition: &BooleanArray) -> NullBuffer {
    match condition.nulls() {
        Some(nulls) => NullBuffer::new(condition.values() & nulls.inner()),
        None => NullBuffer::new(condition.values().clone()),
    }
}

/// Aggregates a frame whose start moves.
struct Frame(Box<dyn Sliding>);

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Frame")
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> EngineResult<()> {
        self.0.enter(arguments).map_err(to_engine)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> EngineResult<()> {
        self.0.leave(arguments).map_err(to_engine)
    }

    fn evaluate(&mut self) -> EngineResult<ScalarValue> {
        check_cancelled().map_err(to_engine)?;
        self.0.result().map_err(to_engine)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.0.size()
    }

    fn state(&mut self) -> EngineResult<Vec<ScalarValue>> {
        Err(to_engine(Error::internal(
            "a sliding frame has no partial state",
        )))
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> EngineResult<()> {
        Err(to_engine(Error::internal(
            "a sliding frame has no partial state",
        )))
    }
}
