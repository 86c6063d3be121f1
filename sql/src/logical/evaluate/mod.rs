//! Evaluates expressions on batches of rows.
//!
//! `AND`, `OR`, `CASE` and `coalesce` keep one promise: an operand that can fail is never evaluated
//! on a row that an earlier operand has decided.

mod builtin;
mod draw;
mod encoding;
mod in_set;
mod physical;
mod rows;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{interleave, is_null, not, nullif};
use redeal_common::{Error, ErrorKind, Result, check_cancelled};
use redeal_formats::Zone;
use redeal_formats::cast::cast;
use redeal_functions::{Constant, Inputs, Lambda, Scalar, Value};

use crate::logical::{Expr, Kind, LET_VARIABLE};
pub(crate) use builtin::{Builtin, row_hash};
pub(crate) use draw::{Draw, DrawKind, TaskSeed};
pub(crate) use in_set::ValueSet;
pub(crate) use physical::Evaluated;
use rows::{Name, Rows};

/// An operand that cannot fail is evaluated for all rows, unless fewer than one in this many rows
/// is undecided.
const SELECTIVE: usize = 8;

/// The value of an expression that uses no column.
pub(crate) fn evaluate_constant(expr: &Expr, zone: &Zone) -> Result<Constant> {
    Ok(Constant(
        evaluate(expr, &Rows::new(1, Vec::new(), zone))?.array,
    ))
}

/// Whether an error names the expression in which it arose.
pub fn is_from_expression(error: &Error) -> bool {
    error.message.starts_with("in `")
}

#[recursive::recursive]
fn evaluate(expr: &Expr, rows: &Rows) -> Result<Value> {
    check_cancelled()?;
    if rows.count == 0 {
        return Ok(Value::column(new_empty_array(
            &expr.data_type.to_arrow(rows.zone),
        )));
    }
    evaluate_node(expr, rows).map_err(|error| match &expr.origin {
        Some(text) if error.kind == ErrorKind::Data && !is_from_expression(&error) => {
            // A constant that fails is the statement's fault, and not the data's.
            let varies = expr.contains(|kind| {
                matches!(kind, Kind::Column(_) | Kind::Variable(_) | Kind::Draw(_))
            });
            let kind = if varies {
                ErrorKind::Data
            } else {
                ErrorKind::Invalid
            };
            Error { kind, ..error }.at(format!("in `{text}`"))
        }
        _ => error,
    })
}

fn evaluate_node(expr: &Expr, rows: &Rows) -> Result<Value> {
    let arguments = &expr.arguments;
    let unary = |compute: &dyn Fn(&ArrayRef) -> Result<ArrayRef>| {
        let value = evaluate(&arguments[0], rows)?;
        Ok(Value {
            array: compute(&value.array)?,
            is_constant: value.is_constant,
        })
    };
    let arrays = || {
        arguments
            .iter()
            .map(|value| evaluate(value, rows)?.to_array(rows.count))
            .collect::<Result<Vec<_>>>()
    };
    match &expr.kind {
        Kind::Column(column) => rows.get(Name::Column(column.id)),
        Kind::Variable(number) => rows.get(Name::Variable(*number)),
        Kind::Constant(value) => Ok(Value::constant(Arc::clone(&value.0))),
        Kind::Call(bound) => call(&bound.function, expr, rows),
        Kind::Cast(on_failure) => unary(&|values| {
            cast(
                values,
                &arguments[0].data_type,
                &expr.data_type,
                rows.zone,
                *on_failure,
            )
        }),
        Kind::And | Kind::Or | Kind::All => connective(&expr.kind, arguments, rows),
        Kind::Not => {
            unary(&|values| Ok(Arc::new(not(values.as_boolean()).map_err(Error::internal)?)))
        }
        Kind::IsNull => unary(&|values| Ok(Arc::new(is_null(values).map_err(Error::internal)?))),
        Kind::Case => case(arguments, rows),
        Kind::Coalesce => coalesce(arguments, rows),
        Kind::InSet(set) => unary(&|values| set.contains(values)),
        Kind::Field(position) => unary(&|values| {
            let field = values.as_struct().column(*position);
            if values.null_count() == 0 || field.data_type().is_null() {
                return Ok(Arc::clone(field));
            }
            is_null(values)
                .and_then(|is_null| nullif(field, &is_null))
                .map_err(Error::internal)
        }),
        Kind::Let => {
            let value = evaluate(&arguments[0], rows)?;
            evaluate(
                &arguments[1],
                &rows.with(vec![(Name::Variable(LET_VARIABLE), value)]),
            )
        }
        Kind::Lenient => {
            evaluate(&arguments[0], rows).or_else(|_| evaluate(&Expr::boolean(true), rows))
        }
        Kind::Builtin(builtin) => builtin
            .compute(&arrays()?, rows.count, &expr.data_type.to_arrow(rows.zone))
            .map(Value::column),
        Kind::Draw(draw) => draw.next(&arrays()?, rows.count).map(Value::column),
        Kind::Lambda(_)
        | Kind::Aggregate(_)
        | Kind::Window(_)
        | Kind::Grouping
        | Kind::Subquery(_) => Err(Error::internal(format!(
            "{expr} has no value for a single row"
        ))),
    }
}

fn call(function: &Scalar, expr: &Expr, rows: &Rows) -> Result<Value> {
    let mut values = Vec::new();
    let mut bodies = Vec::new();
    for argument in &expr.arguments {
        match &argument.kind {
            Kind::Lambda(variables) => bodies.push(Body {
                variables: variables.clone(),
                body: &argument.arguments[0],
                rows,
            }),
            _ => values.push(evaluate(argument, rows)?),
        }
    }
    let is_constant = bodies.is_empty() && values.iter().all(|value| value.is_constant);
    let result = expr.data_type.to_arrow(rows.zone);
    let lambdas = bodies.iter().map(|body| body as &dyn Lambda).collect();
    let inputs = Inputs {
        rows: if is_constant { 1 } else { rows.count },
        values,
        lambdas,
        result: &result,
    };
    let array = (function.kernel)(&inputs)?;
    if array.len() != inputs.rows || *array.data_type() != result {
        return Err(Error::internal(format!(
            "{expr} gave {} values of {}",
            array.len(),
            array.data_type()
        )));
    }
    Ok(Value { array, is_constant })
}

/// A lambda with the rows whose columns it can see.
struct Body<'a> {
    variables: std::ops::Range<u32>,
    body: &'a Expr,
    rows: &'a Rows<'a>,
}

impl Lambda for Body<'_> {
    fn evaluate(&self, parameters: &[ArrayRef], rows: &UInt32Array) -> Result<ArrayRef> {
        let values = parameters.iter().cloned().map(Value::column);
        let selected = self.rows.select(rows.clone());
        let scope = selected.with(
            self.variables
                .clone()
                .map(Name::Variable)
                .zip(values)
                .collect(),
        );
        evaluate(self.body, &scope)?.to_array(rows.len())
    }
}

fn positions(mask: &BooleanBuffer) -> UInt32Array {
    UInt32Array::from_iter_values(mask.set_indices_u32())
}

/// Whether an operand may be evaluated for rows that do not need it.
fn is_harmless(operand: &Expr) -> bool {
    !operand.can_fail && !operand.is_volatile
}

/// The rows for which a condition is true, and those for which it is false. Both are among the
/// `wanted` rows.
fn truth(
    condition: &Expr,
    rows: &Rows,
    wanted: &BooleanBuffer,
) -> Result<(BooleanBuffer, BooleanBuffer)> {
    let count = wanted.count_set_bits();
    let split = |values: &BooleanArray| match values.nulls() {
        Some(known) => (
            values.values() & known.inner(),
            &!values.values() & known.inner(),
        ),
        None => (values.values().clone(), !values.values()),
    };
    if count == rows.count || (is_harmless(condition) && count * SELECTIVE > rows.count) {
        let (is_true, is_false) = split(
            evaluate(condition, rows)?
                .to_array(rows.count)?
                .as_boolean(),
        );
        return Ok((&is_true & wanted, &is_false & wanted));
    }
    let (is_true, is_false) = split(
        evaluate(condition, &rows.select(positions(wanted)))?
            .to_array(count)?
            .as_boolean(),
    );
    let spread = |dense: BooleanBuffer| {
        let mut mask = arrow::array::BooleanBufferBuilder::new(rows.count);
        mask.append_n(rows.count, false);
        for (row, _) in wanted
            .set_indices()
            .zip(&dense)
            .filter(|(_, is_set)| *is_set)
        {
            mask.set_bit(row, true);
        }
        mask.finish()
    };
    Ok((spread(is_true), spread(is_false)))
}

fn connective(kind: &Kind, operands: &[Expr], rows: &Rows) -> Result<Value> {
    let mut undecided = BooleanBuffer::new_set(rows.count);
    let mut unknown = BooleanBuffer::new_unset(rows.count);
    for operand in operands {
        if undecided.count_set_bits() == 0 {
            break;
        }
        let (is_true, is_false) = truth(operand, rows, &undecided)?;
        unknown = &unknown | &(&undecided & &!&(&is_true | &is_false));
        undecided = match kind {
            Kind::All => is_true,
            Kind::And => &undecided & &!&is_false,
            _ => &undecided & &!&is_true,
        };
    }
    let known = Some(arrow::buffer::NullBuffer::new(!&(&unknown & &undecided)))
        .filter(|known| known.null_count() > 0);
    let values = if *kind == Kind::Or {
        !&undecided
    } else {
        undecided
    };
    Ok(Value::column(Arc::new(BooleanArray::new(values, known))))
}

/// Collects a result whose rows come from several expressions.
struct Pieces {
    arrays: Vec<ArrayRef>,
    /// For each row, its array and its place there.
    sources: Vec<(usize, usize)>,
}

impl Pieces {
    fn new(rows: usize) -> Self {
        Self {
            arrays: Vec::new(),
            sources: vec![(0, 0); rows],
        }
    }

    /// Adds the values of these rows, in place of any that they have.
    fn add(&mut self, value: Value, rows: &BooleanBuffer) {
        for (index, row) in rows.set_indices().enumerate() {
            self.sources[row] = (self.arrays.len(), value.index(index));
        }
        self.arrays.push(value.array);
    }

    fn finish(self) -> Result<Value> {
        let arrays: Vec<_> = self.arrays.iter().map(AsRef::as_ref).collect();
        interleave(&arrays, &self.sources)
            .map(Value::column)
            .map_err(Error::data)
    }
}

fn case(arguments: &[Expr], rows: &Rows) -> Result<Value> {
    let mut remaining = BooleanBuffer::new_set(rows.count);
    if let [condition, value, otherwise] = arguments
        && [value, otherwise].iter().all(|value| {
            value.arguments.is_empty() && value.data_type.is_numeric() && is_harmless(value)
        })
    {
        let mask = BooleanArray::new(truth(condition, rows, &remaining)?.0, None);
        let value = evaluate(value, rows)?;
        let chosen = if !value.is_constant && otherwise.as_constant().is_some_and(Constant::is_null)
        {
            not(&mask).and_then(|is_left_out| nullif(&value.array, &is_left_out))
        } else {
            zip(&mask, &value, &evaluate(otherwise, rows)?)
        };
        return chosen.map(Value::column).map_err(Error::data);
    }
    let mut pieces = Pieces::new(rows.count);
    for branch in arguments.chunks(2) {
        let (chosen, value) = match branch {
            [condition, value] => (truth(condition, rows, &remaining)?.0, value),
            otherwise => (remaining.clone(), &otherwise[0]),
        };
        match chosen.count_set_bits() {
            0 => continue,
            count if count == rows.count => return evaluate(value, rows),
            _ => pieces.add(evaluate(value, &rows.select(positions(&chosen)))?, &chosen),
        }
        remaining = &remaining & &!&chosen;
        if remaining.count_set_bits() == 0 {
            break;
        }
    }
    pieces.finish()
}

fn coalesce(arguments: &[Expr], rows: &Rows) -> Result<Value> {
    let mut remaining = BooleanBuffer::new_set(rows.count);
    let mut pieces = Pieces::new(rows.count);
    for argument in arguments {
        let value = if pieces.arrays.is_empty() {
            evaluate(argument, rows)?
        } else {
            evaluate(argument, &rows.select(positions(&remaining)))?
        };
        let Some(known) = value
            .array
            .logical_nulls()
            .filter(|known| known.null_count() > 0)
        else {
            if pieces.arrays.is_empty() {
                return Ok(value);
            }
            pieces.add(value, &remaining);
            break;
        };
        let mut index = 0;
        let still_null = BooleanBuffer::collect_bool(rows.count, |row| {
            index += usize::from(remaining.value(row));
            remaining.value(row) && known.is_null(value.index(index - 1))
        });
        pieces.add(value, &remaining);
        remaining = still_null;
    }
    pieces.finish()
}
