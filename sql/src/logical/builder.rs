//! Makes the columns and the typed expressions of one statement.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray, new_null_array};
use arrow::datatypes::{DataType, TimeUnit};
use redeal_common::{Digest, Error, Result};
use redeal_formats::cast::{OnFailure, can_cast};
use redeal_formats::coercion::widest_type;
use redeal_formats::{Type, Zone};
use redeal_functions::{Argument, Binding, Call, Constant, Modifiers, Scalar, Session, find};

use super::placeholders::Placeholders;
use super::{Bound, Column, Definitions, Expr, Kind, Plan, Query};
use crate::logical::evaluate::{Builtin, Draw, DrawKind, evaluate_constant};
use crate::settings::Settings;

/// These functions depend on the session's zone even where they neither take nor give a TIMESTAMP.
const READ_THE_ZONE: [&str; 10] = [
    "current_date",
    "curdate",
    "current_timezone",
    "localtimestamp",
    "from_unixtime",
    "unix_timestamp",
    "to_unix_timestamp",
    "to_date",
    "try_to_date",
    "convert_timezone",
];
/// These functions take or give a TIMESTAMP, and are known not to depend on the session's zone.
const IGNORE_THE_ZONE: [&str; 22] = [
    "=",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "<=>",
    "[]",
    "array",
    "struct",
    "named_struct",
    "explode",
    "greatest",
    "least",
    "now",
    "current_timestamp",
    "unix_seconds",
    "unix_millis",
    "unix_micros",
    "timestamp_seconds",
    "timestamp_millis",
    "timestamp_micros",
];

fn has_instants(data_type: &Type) -> bool {
    data_type.contains(&|part| *part == Type::Timestamp)
}

pub(crate) struct Builder {
    pub zone: Zone,
    /// The job's key, from which its random functions draw.
    pub key: Cell<Digest>,
    session: Session,
    columns: Cell<u32>,
    call_sites: Cell<u32>,
    /// The queries that [`Plan::Shared`] refers to. Each refers only to those before it.
    pub shared: RefCell<Vec<Query>>,
    pub placeholders: Placeholders,
    /// Whether an expression has been made whose value may depend on the session's zone.
    pub uses_zone: Cell<bool>,
}

/// A query that a plan may read several times, and that then runs once.
#[derive(Clone)]
pub(crate) struct SharedQuery {
    columns: Vec<Column>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    /// The position among the builder's shared queries.
    Listed(usize),
    /// A query with parameters cannot run by itself, and is copied into each plan that reads it.
    Copied(Query),
}

impl SharedQuery {
    /// Reads the query's columns as these.
    pub fn read_as(&self, columns: Vec<Column>) -> Plan {
        match &self.place {
            Place::Listed(query) => Plan::Shared {
                query: *query,
                columns: columns.into_iter().zip(0..).collect(),
            },
            Place::Copied(query) => query.clone().renamed(columns),
        }
    }

    /// Reads the query's columns as new ones.
    pub fn read(&self, builder: &Builder) -> Query {
        let columns = builder.columns_like(&self.columns);
        Query {
            plan: self.read_as(columns.clone()),
            columns,
        }
    }
}

impl Builder {
    pub fn new(settings: &Settings, key: Digest) -> Result<Self> {
        Ok(Self {
            zone: Zone::new(&settings.timezone)?,
            key: Cell::new(key),
            session: Session {
                timezone: settings.timezone.clone(),
                now: settings.now()?.timestamp_micros(),
            },
            columns: Cell::new(0),
            call_sites: Cell::new(0),
            shared: RefCell::default(),
            placeholders: Placeholders::default(),
            uses_zone: Cell::new(false),
        })
    }

    pub fn column(&self, name: &str, data_type: Type) -> Column {
        let id = self.columns.replace(self.columns.get() + 1);
        Column {
            id,
            name: name.into(),
            data_type,
            char_length: None,
        }
    }

    /// New columns with the same names and types.
    pub fn columns_like(&self, columns: &[Column]) -> Vec<Column> {
        let like = |column: &Column| {
            let copy = Column {
                id: self.column("", Type::Null).id,
                ..column.clone()
            };
            self.placeholders.carry(&column.expr(), &copy);
            copy
        };
        columns.iter().map(like).collect()
    }

    /// A column that holds the value: the one that it is, or else a new one, which is added to
    /// `definitions`.
    pub fn column_for(&self, value: Expr, name: &str, definitions: &mut Definitions) -> Column {
        if let Some(column) = value.as_column() {
            return column.clone();
        }
        let column = self.column(name, value.data_type.clone());
        self.placeholders.carry(&value, &column);
        definitions.push((column.clone(), value));
        column
    }

    /// A query whose columns have these names and values.
    pub fn select<N: AsRef<str>>(
        &self,
        plan: Plan,
        values: impl IntoIterator<Item = (N, Expr)>,
    ) -> Query {
        let mut definitions = Vec::new();
        let mut columns = Vec::new();
        for (name, value) in values {
            let column = self.column_for(value, name.as_ref(), &mut definitions);
            columns.push(Column {
                name: name.as_ref().into(),
                ..column
            });
        }
        Query {
            plan: plan.extend(definitions),
            columns,
        }
    }

    /// Shares a `WITH` query. Its last columns that can fail are left to its readers, whose filters
    /// then guard them.
    pub fn share_guarded(&self, query: Query) -> Result<SharedQuery> {
        let Query {
            plan: Plan::Extend {
                input,
                columns: last,
            },
            columns,
        } = query
        else {
            return self.share(query);
        };
        if !last.iter().any(|(_, value)| value.can_fail)
            || last.iter().any(|(_, value)| value.is_volatile)
            || input.has_parameters()
        {
            return self.share(Query {
                plan: input.extend(last),
                columns,
            });
        }
        let used: super::Columns = last
            .iter()
            .flat_map(|(_, value)| value.columns())
            .chain(&columns)
            .cloned()
            .collect();
        let below: Vec<_> = input.columns().intersection(&used).cloned().collect();
        let rows = self
            .share(Query {
                plan: *input,
                columns: below.clone(),
            })?
            .read_as(below);
        self.share(Query {
            plan: rows.extend(last),
            columns,
        })
    }

    pub fn share(&self, query: Query) -> Result<SharedQuery> {
        let columns = query.columns.clone();
        if !query.plan.has_parameters() {
            let mut shared = self.shared.borrow_mut();
            shared.push(query);
            return Ok(SharedQuery {
                columns,
                place: Place::Listed(shared.len() - 1),
            });
        }
        if query.plan.has_expression(|expr| expr.is_volatile) {
            return Err(redeal_common::unsupported(
                "a random function in a correlated query that is read twice",
            ));
        }
        if query.plan.nodes().nth(10_000).is_some() {
            return Err(Error::invalid(
                "the correlated subqueries of the statement are nested too deeply",
            ));
        }
        Ok(SharedQuery {
            columns,
            place: Place::Copied(query),
        })
    }

    pub fn null(&self, data_type: &Type) -> Expr {
        Expr::constant(
            Constant(new_null_array(&data_type.to_arrow(&self.zone), 1)),
            data_type.clone(),
        )
    }

    /// The value in an array of one row.
    pub fn literal(&self, value: ArrayRef) -> Expr {
        let data_type = Type::from_arrow(value.data_type());
        Expr::constant(Constant(value), data_type).with_literal_mark(true)
    }

    pub fn int(&self, value: i32) -> Expr {
        self.literal(Arc::new(Int32Array::from(vec![value])))
    }

    pub fn bigint(&self, value: i64) -> Expr {
        self.literal(Arc::new(Int64Array::from(vec![value])))
    }

    pub fn string(&self, value: &str) -> Expr {
        self.literal(Arc::new(StringArray::from(vec![value])))
    }

    /// An expression that gives the value for the rows that meet the condition, and NULL for the
    /// others.
    pub fn only_if(&self, condition: Expr, value: Expr) -> Expr {
        let null = self.null(&value.data_type);
        Expr::case(vec![(condition, value)], null)
    }

    /// Replaces an expression by its value if its arguments are constant. An expression that fails
    /// stays as it is, since a guard may keep every row from it.
    pub fn fold(&self, expr: Expr) -> Expr {
        let is_constant = |argument: &Expr| match &argument.kind {
            Kind::Constant(_) => true,
            Kind::Lambda(own) => !argument.contains(|kind| match kind {
                Kind::Variable(number) => *number < own.start,
                other => matches!(
                    other,
                    Kind::Column(_) | Kind::Aggregate(_) | Kind::Window(_) | Kind::Grouping
                ),
            }),
            _ => false,
        };
        let is_computed = !matches!(
            expr.kind,
            Kind::Column(_)
                | Kind::Variable(_)
                | Kind::Constant(_)
                | Kind::Lambda(_)
                | Kind::Aggregate(_)
                | Kind::Window(_)
                | Kind::Grouping
        );
        if !is_computed
            || expr.is_volatile
            || expr.has_subquery
            || !expr.arguments.iter().all(is_constant)
        {
            return expr;
        }
        match evaluate_constant(&expr, &self.zone) {
            Ok(value) => Expr::constant(value, expr.data_type.clone()),
            Err(_) => expr,
        }
    }

    /// Casts a value where the statement has not asked for it, and so may not drop nanoseconds.
    pub fn cast(&self, mut value: Expr, to: &Type) -> Result<Expr> {
        let has_nanoseconds = |part: &Type| {
            matches!(part, Type::Foreign(_))
                && matches!(
                    part.to_arrow(&self.zone),
                    DataType::Timestamp(TimeUnit::Nanosecond, _)
                )
        };
        if value.data_type.contains(&has_nanoseconds) && !to.contains(&has_nanoseconds) {
            let name = value.as_column().map_or("…", |column| &column.name);
            let store = Kind::Builtin(Builtin::Store(name.into()));
            let native = value.data_type.native();
            value = Expr::new(store, vec![value], native);
        }
        self.cast_or(value, to, OnFailure::Error)
    }

    pub fn cast_or(&self, value: Expr, to: &Type, on_failure: OnFailure) -> Result<Expr> {
        if value.data_type == *to {
            return Ok(value);
        }
        if value.data_type == Type::Null && !value.can_fail {
            self.placeholders.note_cast(&value, to);
            return Ok(self.null(to));
        }
        if !can_cast(&value.data_type, to) {
            return Err(Error::invalid(format!(
                "a value of type {} cannot be cast to {to}",
                value.data_type
            )));
        }
        if has_instants(&value.data_type.native()) != has_instants(to)
            && !value.data_type.is_numeric()
            && !to.is_numeric()
        {
            self.uses_zone.set(true);
        }
        Ok(self.fold(Expr::new(Kind::Cast(on_failure), vec![value], to.clone())))
    }

    /// Casts the values to the type in which they meet. `place` names them for an error.
    pub fn unify(&self, values: Vec<Expr>, place: &str) -> Result<Vec<Expr>> {
        let Some(widest) = widest_type(values.iter().map(|value| &value.data_type)) else {
            let types = itertools::Itertools::unique(
                values.iter().map(|value| value.data_type.to_string()),
            );
            let types = types.collect::<Vec<_>>().join(" and ");
            return Err(Error::invalid(format!("{place} cannot hold both {types}"))
                .with_hint("cast them to one type"));
        };
        values
            .into_iter()
            .map(|value| self.cast(value, &widest))
            .collect()
    }

    /// The first of these values, which have one type, that is not NULL.
    pub fn coalesce(&self, mut values: Vec<Expr>, data_type: &Type) -> Expr {
        values.retain(|value| !value.as_constant().is_some_and(Constant::is_null));
        if let Some(last) = values
            .iter()
            .position(|value| value.as_constant().is_some())
        {
            values.truncate(last + 1);
        }
        match values.len() {
            0 => self.null(data_type),
            1 => values.remove(0).with_literal_mark(false),
            _ => Expr::new(Kind::Coalesce, values, data_type.clone()),
        }
    }

    /// What the registry is told of a call with these arguments.
    pub fn describe(&self, name: &str, arguments: &[Expr]) -> Call {
        let argument = |value: &Expr| Argument {
            data_type: value.data_type.native(),
            constant: value.as_constant().cloned(),
            is_literal: value.is_literal,
            name: None,
            spelled_type: None,
        };
        Call {
            usage: find(name).map(|function| function.parameters),
            name: name.to_owned(),
            arguments: arguments.iter().map(argument).collect(),
            modifiers: Modifiers::default(),
            session: self.session.clone(),
        }
    }

    /// Calls a scalar function, a generator or an operator of the registry.
    pub fn call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        self.apply(self.describe(name, &arguments), arguments)
    }

    /// Does what [`Self::call`] does, for a call that [`Self::describe`] has made.
    pub fn apply(&self, call: Call, arguments: Vec<Expr>) -> Result<Expr> {
        let function = bind_scalar(&call)?;
        let arguments = self.cast_arguments(&call, arguments, &function.parameters)?;
        let result = function.result.clone();
        let name = call.name.as_str();
        let has_instants = has_instants(&result) || function.parameters.iter().any(has_instants);
        if READ_THE_ZONE.contains(&name) || (has_instants && !IGNORE_THE_ZONE.contains(&name)) {
            self.uses_zone.set(true);
        }
        Ok(self.fold(Expr::new(
            Kind::Call(Arc::new(Bound { call, function })),
            arguments,
            result,
        )))
    }

    pub fn cast_arguments(
        &self,
        call: &Call,
        arguments: Vec<Expr>,
        parameters: &[Type],
    ) -> Result<Vec<Expr>> {
        if arguments.len() != parameters.len() {
            return Err(call.mismatch());
        }
        let cast = |(argument, parameter): (Expr, &Type)| match &argument.kind {
            Kind::Lambda(_) => {
                let body = self.cast(argument.arguments[0].clone(), parameter)?;
                Ok(Expr::new(
                    argument.kind.clone(),
                    vec![body],
                    parameter.clone(),
                ))
            }
            _ => self.cast(argument, parameter),
        };
        arguments
            .into_iter()
            .zip(parameters)
            .map(cast)
            .collect::<Result<_>>()
            .map_err(|_| call.mismatch())
    }

    /// A struct with these fields. Their types stay as they are.
    pub fn structure(&self, fields: Vec<(String, Expr)>) -> Expr {
        let data_type = Type::structure(
            fields
                .iter()
                .map(|(name, value)| (name, value.data_type.clone())),
        );
        let values = fields.into_iter().map(|(_, value)| value).collect();
        self.fold(Expr::new(Kind::Builtin(Builtin::Struct), values, data_type))
    }

    /// Makes a call of a random function. Each call gets a generator of its own.
    pub fn draw(
        &self,
        kind: DrawKind,
        own_seed: Option<i64>,
        arguments: Vec<Expr>,
        data_type: Type,
    ) -> Expr {
        let call_site = self.call_sites.replace(self.call_sites.get() + 1);
        let draw = Draw::planned(kind, call_site, own_seed, self.key.get());
        Expr::new(Kind::Draw(Arc::new(draw)), arguments, data_type)
    }
}

/// Binds a call of a function that gives one value for each row.
pub(crate) fn bind_scalar(call: &Call) -> Result<Scalar> {
    match find(&call.name).map(|function| function.binding) {
        Some(Binding::Scalar(bind) | Binding::HigherOrder(_, bind) | Binding::Generator(bind)) => {
            bind(call)
        }
        _ => Err(Error::internal(format!(
            "{} is not a scalar function",
            call.name
        ))),
    }
}
