//! What the names in an expression can refer to.

use std::cell::RefCell;
use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use redeal_common::{Error, Result, nearest, with_near_name};
use redeal_formats::Type;

use crate::context::Context;
use crate::input::FILE_NAME;
use crate::logical::{Builder, Column, Expr, Kind, Plan, SharedQuery};
use crate::parse;

/// The most column names that an error lists.
const MAX_LISTED: usize = 12;

/// A column under a name.
#[derive(Clone)]
pub(crate) struct Attribute {
    /// The table's database and name, or its alias, in lower case.
    pub qualifier: Vec<String>,
    pub column: Column,
    /// Whether a bare name and `*` skip the column, as they skip the second copy of a `USING`
    /// column.
    pub is_hidden: bool,
}

/// The columns of a relation, in their order.
#[derive(Clone, Default)]
pub(crate) struct Names {
    attributes: Vec<Attribute>,
    by_name: HashMap<String, Vec<usize>>,
}

/// A value that a name led to, with the spelling of its column or field.
pub(super) struct Named {
    pub value: Expr,
    pub name: Option<String>,
}

impl Names {
    pub fn of(qualifier: &[String], columns: impl IntoIterator<Item = Column>) -> Self {
        columns
            .into_iter()
            .map(|column| Attribute {
                qualifier: qualifier.to_vec(),
                column,
                is_hidden: false,
            })
            .collect()
    }

    pub fn push(&mut self, attribute: Attribute) {
        self.by_name
            .entry(attribute.column.name.to_lowercase())
            .or_default()
            .push(self.attributes.len());
        self.attributes.push(attribute);
    }

    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The columns that `*` stands for.
    pub fn visible(&self) -> impl Iterator<Item = &Column> {
        self.attributes
            .iter()
            .filter(|attribute| !attribute.is_hidden)
            .map(|attribute| &attribute.column)
    }

    /// These columns, followed by the other relation's columns.
    pub fn and(mut self, others: &Self) -> Self {
        for attribute in &others.attributes {
            self.push(attribute.clone());
        }
        self
    }

    pub fn with_name(&self, name: &str) -> impl Iterator<Item = &Attribute> {
        self.by_name
            .get(&name.to_lowercase())
            .into_iter()
            .flatten()
            .map(|position| &self.attributes[*position])
    }

    /// Adds the column that holds the name of each row's file. Its qualifier has capitals, so no
    /// name in a statement leads to it.
    pub fn push_file_name(&mut self, column: Column) {
        self.push(Attribute {
            qualifier: vec![FILE_NAME.into()],
            column,
            is_hidden: true,
        });
    }

    /// The columns that [`Self::push_file_name`] has added.
    pub fn file_names(&self) -> impl Iterator<Item = &Column> {
        self.attributes
            .iter()
            .filter(|attribute| attribute.qualifier == [FILE_NAME])
            .map(|attribute| &attribute.column)
    }

    /// The column that a dotted name starts with, and how many parts name it. The longest qualifier
    /// wins.
    pub fn find(&self, parts: &[String]) -> Result<Option<(&Column, usize)>> {
        for length in (1..=parts.len().min(4)).rev() {
            let qualifier: Vec<_> = parts[..length - 1]
                .iter()
                .map(|part| part.to_lowercase())
                .collect();
            let fits = |attribute: &&Attribute| {
                attribute.qualifier.ends_with(&qualifier) && !(attribute.is_hidden && length == 1)
            };
            let found: Vec<_> = self
                .with_name(&parts[length - 1])
                .filter(fits)
                .unique_by(|own| &own.column)
                .collect();
            match found[..] {
                [] => {}
                [only] => return Ok(Some((&only.column, length))),
                _ => {
                    let full_name = |own: &&Attribute| {
                        own.qualifier
                            .last()
                            .into_iter()
                            .map(String::as_str)
                            .chain([&*own.column.name])
                            .join(".")
                    };
                    let error = Error::invalid(format!(
                        "the name `{}` is ambiguous",
                        parts[..length].join(".")
                    ));
                    return Err(error.with_hint(format!(
                        "it may be {}",
                        found.iter().map(full_name).join(" or ")
                    )));
                }
            }
        }
        Ok(None)
    }
}

impl FromIterator<Attribute> for Names {
    fn from_iter<I: IntoIterator<Item = Attribute>>(attributes: I) -> Self {
        let mut names = Self::default();
        for attribute in attributes {
            names.push(attribute);
        }
        names
    }
}

/// The queries of one `WITH` clause, by their names in lower case.
pub(super) struct Ctes<'a> {
    pub queries: RefCell<HashMap<String, SharedQuery>>,
    pub outer: Option<&'a Ctes<'a>>,
}

/// The parameters of one lambda.
pub(super) struct Variables<'a> {
    pub names: &'a [String],
    pub types: &'a [Type],
    /// The variable number of the first parameter.
    pub first: u32,
    pub outer: Option<&'a Variables<'a>>,
}

/// The arguments of the call whose function is being bound.
pub(super) struct Arguments<'a> {
    /// The function's name, which may stand before a parameter's.
    pub function: &'a str,
    /// The value of each parameter, by its name in lower case.
    pub values: HashMap<String, Expr>,
}

impl Arguments<'_> {
    /// The value that a dotted name starts with, and how many parts name it.
    fn find(&self, parts: &[String]) -> Option<(&Expr, usize)> {
        let value = |at: usize| Some((self.values.get(&parts.get(at)?.to_lowercase())?, at + 1));
        let qualified = value(1).filter(|_| parts[0].to_lowercase() == self.function);
        qualified.or_else(|| value(0))
    }
}

/// The link from a subquery to the query around it. Each outer value that the subquery uses becomes
/// a parameter.
pub(super) struct Correlation<'a> {
    pub scope: Scope<'a>,
    parameters: RefCell<IndexMap<Expr, Column>>,
}

impl<'a> Correlation<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self {
            scope,
            parameters: RefCell::default(),
        }
    }

    /// The scope in which the subquery starts.
    pub fn inner(&'a self) -> Scope<'a> {
        Scope {
            ctes: self.scope.ctes,
            outer: Some(self),
            ..Scope::new(self.scope.context)
        }
    }

    /// The parameter that stands for an outer value.
    pub fn parameter(&self, value: Expr, name: &str) -> Result<Expr> {
        let builder = self.scope.builder();
        let value = builder.cast(value.clone(), &value.data_type.native())?;
        let char_length = value.as_column().and_then(|column| column.char_length);
        let column = Column {
            char_length,
            ..builder.column(name, value.data_type.clone())
        };
        Ok(self
            .parameters
            .borrow_mut()
            .entry(value)
            .or_insert(column)
            .expr())
    }

    /// The outer value that a column stands for, if it is a parameter.
    pub fn argument(&self, column: &Column) -> Option<Expr> {
        self.parameters
            .borrow()
            .iter()
            .find(|(_, parameter)| *parameter == column)
            .map(|(value, _)| value.clone())
    }

    /// The parameters that the subquery's plan uses, with their outer values.
    pub fn used_by(&self, plan: &Plan) -> Vec<(Column, Expr)> {
        let all = self
            .parameters
            .take()
            .into_iter()
            .map(|(value, parameter)| (parameter, value));
        all.filter(|(parameter, _)| plan.has_expression(|expr| expr.columns().contains(parameter)))
            .collect()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub context: &'a Context<'a>,
    /// The sets of names, in the order in which a name is looked up in them.
    pub(super) layers: &'a [&'a Names],
    /// The columns of `FROM`. A `*` stands for them, and inside an aggregate they come before any
    /// alias.
    pub(super) input: Option<&'a Names>,
    pub(super) is_in_aggregate: bool,
    pub(super) variables: Option<&'a Variables<'a>>,
    pub(super) arguments: Option<&'a Arguments<'a>>,
    pub(super) windows: &'a [(String, parse::Window)],
    pub(super) ctes: Option<&'a Ctes<'a>>,
    pub(super) outer: Option<&'a Correlation<'a>>,
}

impl<'a> Scope<'a> {
    /// The scope of a statement, which has no columns yet.
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            layers: &[],
            input: None,
            is_in_aggregate: false,
            variables: None,
            arguments: None,
            windows: &[],
            ctes: None,
            outer: None,
        }
    }

    pub fn builder(&self) -> &'a Builder {
        &self.context.builder
    }

    /// The scope of an expression over the rows of a relation.
    pub fn over(self, input: &'a Names) -> Self {
        Self {
            layers: &[],
            input: Some(input),
            ..self
        }
    }

    /// The same scope with these layers of names. The input's names come last, unless they are one
    /// of the layers.
    pub(super) fn with_layers(self, layers: &'a [&'a Names]) -> Self {
        Self { layers, ..self }
    }

    fn search_order(&self) -> impl Iterator<Item = &'a Names> {
        self.input
            .filter(|_| self.is_in_aggregate)
            .into_iter()
            .chain(self.layers.iter().copied())
            .chain(self.input)
    }

    pub(super) fn cte(&self, name: &str) -> Option<SharedQuery> {
        std::iter::successors(self.ctes, |ctes| ctes.outer)
            .find_map(|ctes| ctes.queries.borrow().get(name).cloned())
    }

    /// What a dotted name refers to, here or in a query around this one.
    pub(super) fn resolve(&self, parts: &[String]) -> Result<Option<Named>> {
        for lambda in std::iter::successors(self.variables, |lambda| lambda.outer) {
            if let Some(position) = lambda
                .names
                .iter()
                .position(|name| name.to_lowercase() == parts[0].to_lowercase())
            {
                let kind = Kind::Variable(lambda.first + position as u32);
                let value = Expr::new(kind, Vec::new(), lambda.types[position].clone());
                return self
                    .fields(
                        Named {
                            value,
                            name: Some(parts[0].clone()),
                        },
                        &parts[1..],
                    )
                    .map(Some);
            }
        }
        // An alias that has no such field does not hide a table of the same name.
        let mut missing_field = None;
        for names in self.search_order() {
            let Some((column, length)) = names.find(parts)? else {
                continue;
            };
            match self.fields(
                Named {
                    value: column.expr(),
                    name: Some(column.name.to_string()),
                },
                &parts[length..],
            ) {
                Ok(found) => return Ok(Some(found)),
                Err(error) => missing_field = missing_field.or(Some(error)),
            }
        }
        if let Some((value, length)) = self.arguments.and_then(|own| own.find(parts)) {
            let root = Named {
                value: value.clone(),
                name: Some(parts[length - 1].clone()),
            };
            return self.fields(root, &parts[length..]).map(Some);
        }
        if let Some(outer) = self.outer
            && let Some(Named { value, name }) = outer.scope.resolve(parts)?
        {
            if value.as_constant().is_some() {
                return Ok(Some(Named { value, name }));
            }
            return Ok(Some(Named {
                value: outer.parameter(value, name.as_deref().unwrap_or_default())?,
                name,
            }));
        }
        missing_field.map_or(Ok(None), Err)
    }

    pub(super) fn fields(&self, root: Named, path: &[String]) -> Result<Named> {
        path.iter()
            .try_fold(root, |outer, name| self.field(outer.value, name))
    }

    /// The field of a struct, the same field of each struct in an array, or the value of a map.
    pub(super) fn field(&self, value: Expr, name: &str) -> Result<Named> {
        let builder = self.builder();
        match &value.data_type {
            Type::Struct(fields) => {
                let mut found = value
                    .fields()
                    .into_iter()
                    .filter(|(own, _)| own.to_lowercase() == name.to_lowercase());
                match (found.next(), found.next()) {
                    (Some((name, field)), None) => Ok(Named {
                        value: builder.fold(field),
                        name: Some(name),
                    }),
                    (Some(_), Some(_)) => {
                        Err(Error::invalid(format!("the field `{name}` is ambiguous")))
                    }
                    (None, _) => {
                        let error = Error::invalid(format!(
                            "there is no field `{name}` in {}",
                            value.data_type
                        ));
                        Err(with_near_name(
                            error,
                            nearest(name, fields.iter().map(|field| &field.name)),
                        ))
                    }
                }
            }
            Type::Array(item) if matches!(**item, Type::Struct(_)) => {
                let field = self.field(
                    Expr::new(Kind::Variable(0), Vec::new(), Type::clone(item)),
                    name,
                )?;
                let lambda = Expr::new(
                    Kind::Lambda(0..1),
                    vec![field.value.clone()],
                    field.value.data_type.clone(),
                );
                Ok(Named {
                    value: builder.call("transform", vec![value, lambda])?,
                    name: field.name,
                })
            }
            Type::Map(..) => Ok(Named {
                value: builder.call("[]", vec![value, builder.string(name)])?,
                name: Some(name.to_owned()),
            }),
            other => Err(Error::invalid(format!(
                "a value of type {other} has no field `{name}`"
            ))),
        }
    }

    /// The error for a name that refers to nothing.
    pub(super) fn unknown(&self, parts: &[String]) -> Error {
        let error = Error::invalid(format!("there is no column `{}`", parts.join(".")));
        let attributes = || {
            self.search_order()
                .flat_map(Names::attributes)
                .filter(|attribute| !attribute.is_hidden)
        };
        let spelling =
            |attribute: &Attribute| match attribute.qualifier.last().filter(|_| parts.len() > 1) {
                Some(table) => format!("{table}.{}", attribute.column.name),
                None => attribute.column.name.to_string(),
            };
        let known: Vec<_> = attributes().map(spelling).unique().collect();
        match nearest(&parts.join("."), &known) {
            None if (1..=MAX_LISTED).contains(&known.len()) => {
                error.with_hint(format!("the columns are {}", known.join(", ")))
            }
            near => with_near_name(error, near),
        }
    }
}
