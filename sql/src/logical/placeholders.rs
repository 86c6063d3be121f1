//! Infers the types of a prepared statement's parameters, from what the binder does with them.
//!
//! Each `?` is bound as a NULL without a type. The binder casts that to whatever its place needs,
//! and the first such type is the parameter's. A table's column that stores the parameter overrules
//! any cast. A parameter is followed through the columns of subqueries and of `VALUES`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_functions::Constant;

use super::{Column, Expr};

/// What is known of the parameters so far. It is empty unless the statement is being described.
#[derive(Default)]
pub(crate) struct Placeholders(RefCell<Option<Inference>>);

struct Inference {
    /// The NULL that stands for each parameter. All are equal, so each is known by its address.
    nulls: Vec<ArrayRef>,
    types: Vec<Option<Type>>,
    /// The parameters whose values a NULL or a column holds.
    holders: HashMap<Holder, Vec<usize>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Holder {
    Address(usize),
    Column(u32),
}

impl Holder {
    fn of_array(array: &ArrayRef) -> Self {
        Self::Address(Arc::as_ptr(array).addr())
    }
}

impl Inference {
    fn parameters_in(&self, value: &Expr) -> Vec<usize> {
        let holder = match value.as_column() {
            Some(column) => Some(Holder::Column(column.id)),
            None => value.as_constant().map(|null| Holder::of_array(&null.0)),
        };
        let parameters = holder.and_then(|holder| self.holders.get(&holder));
        parameters.cloned().unwrap_or_default()
    }
}

impl Placeholders {
    /// Lets the statement have so many parameters.
    pub fn allow(&self, count: usize) {
        let nulls: Vec<_> = (0..count)
            .map(|_| Arc::new(NullArray::new(1)) as ArrayRef)
            .collect();
        let holders = nulls
            .iter()
            .enumerate()
            .map(|(number, null)| (Holder::of_array(null), vec![number]))
            .collect();
        self.0.replace(Some(Inference {
            nulls,
            types: vec![None; count],
            holders,
        }));
    }

    /// Returns the value as which a parameter is bound.
    pub fn stand_in(&self, number: usize) -> Result<Expr> {
        let inference = self.0.borrow();
        let null = inference
            .as_ref()
            .and_then(|inference| inference.nulls.get(number))
            .ok_or_else(|| {
                Error::invalid("the parameter ? has no value")
                    .with_hint("only a prepared statement of Flight SQL takes parameters")
            })?;
        Ok(Expr::constant(Constant(Arc::clone(null)), Type::Null))
    }

    /// Notes that a column holds a value, which may be a parameter.
    pub fn carry(&self, value: &Expr, column: &Column) {
        if let Some(inference) = self.0.borrow_mut().as_mut()
            && value.as_column() != Some(column)
        {
            let parameters = inference.parameters_in(value);
            let held = inference.holders.entry(Holder::Column(column.id));
            held.or_default().extend(parameters);
        }
    }

    /// Notes that a value, which may be a parameter, is cast to a type.
    pub fn note_cast(&self, value: &Expr, to: &Type) {
        if let Some(inference) = self.0.borrow_mut().as_mut() {
            for number in inference.parameters_in(value) {
                inference.types[number].get_or_insert_with(|| to.clone());
            }
        }
    }

    /// Notes that a value, which may be a parameter, is stored in a table's column of a type.
    pub fn note_stored(&self, value: &Expr, column_type: &Type) {
        if let Some(inference) = self.0.borrow_mut().as_mut() {
            for number in inference.parameters_in(value) {
                inference.types[number] = Some(column_type.clone());
            }
        }
    }

    /// Returns the type of each parameter whose place has called for one.
    pub fn types(&self) -> Vec<Option<Type>> {
        let inference = self.0.borrow();
        inference
            .as_ref()
            .map_or_else(Vec::new, |inference| inference.types.clone())
    }
}
