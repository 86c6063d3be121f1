//! Binds what `FROM` reads.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, RecordBatch, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat};
use arrow::datatypes::Field;
use itertools::Itertools;
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;
use redeal_functions::Constant;

use super::calls::{Generator, bind_generator};
use super::change_feed::{TABLE_CHANGES, bind_table_changes};
use super::expressions::{bind_all, bind_row_value, check_is_for_rows, padded};
use super::joins::bind_join;
use super::queries::bind_query;
use super::reshape::{bind_pivot, bind_unpivot};
use super::routines::{Called, bind_routine};
use super::scope::{Names, Scope};
use super::set_operations::{conform, merged_type};
use super::shared_source::{bind_needed, bind_shared};
use super::subqueries::lift_subqueries;
use super::views::{bind_view, has_sorted_columns, with_sparks_defaults};
use crate::answers::bind_answer;
use crate::logical::{Builder, Column, Expr, Plan, Query};
use crate::names::Source;
use crate::parse::{self, Alias, ExprKind, LateralView, Relation, TableName};
use crate::scan::Range;

/// A plan with the names of its columns.
#[derive(Default)]
pub(crate) struct BoundRelation {
    pub plan: Plan,
    pub names: Names,
}

impl BoundRelation {
    /// The rows of a table, whose `CHAR` columns are padded as they are read.
    pub fn of_table(builder: &Builder, qualifier: &[String], rows: Query) -> Result<Self> {
        let Query { plan, mut columns } = rows;
        let mut padding = Vec::new();
        for column in &mut columns {
            if let Some(length) = column.char_length {
                let value = padded(builder, column.expr(), length)?;
                *column = Column {
                    char_length: Some(length),
                    ..builder.column_for(value, &column.name, &mut padding)
                };
            }
        }
        Ok(Self::of(
            qualifier,
            Query {
                plan: plan.extend(padding),
                columns,
            },
        ))
    }

    fn of(qualifier: &[String], query: Query) -> Self {
        Self {
            plan: query.plan,
            names: Names::of(qualifier, query.columns),
        }
    }
}

#[recursive::recursive]
pub(crate) fn bind_relation(scope: Scope, relation: &Relation) -> Result<BoundRelation> {
    check_cancelled()?;
    match relation {
        Relation::OneRow => Ok(BoundRelation::default()),
        Relation::Table(name, span) => bind_table(scope, name).map_err(|error| span.locate(error)),
        Relation::Subquery(query) => Ok(BoundRelation::of(&[], bind_query(scope, query)?)),
        Relation::Function(call, span) => {
            bind_table_function(scope, call).map_err(|error| span.locate(error))
        }
        Relation::Values(rows) => Ok(BoundRelation::of(&[], bind_values(scope, rows)?)),
        Relation::Alias(input, Alias { name, columns }) => {
            let BoundRelation {
                mut plan,
                names: inner,
            } = bind_relation(scope, input)?;
            let mut visible: Vec<_> = inner.visible().cloned().collect();
            // A column that gets two names becomes two columns.
            if !columns.is_empty() && !visible.iter().all_unique() {
                let copies = scope.builder().columns_like(&visible);
                plan = plan.extend(
                    copies
                        .iter()
                        .cloned()
                        .zip(visible.iter().map(Column::expr))
                        .collect(),
                );
                visible = copies;
            }
            let mut names = Names::of(&[name.to_lowercase()], renamed(visible, name, columns)?);
            for file_name in inner.file_names() {
                names.push_file_name(file_name.clone());
            }
            Ok(BoundRelation { plan, names })
        }
        Relation::Join(join) => bind_join(scope, join),
        Relation::LateralView(view) => bind_lateral_view(scope, view),
        Relation::Pivot(pivot) => Ok(BoundRelation::of(&[], bind_pivot(scope, pivot)?)),
        Relation::Unpivot(unpivot) => Ok(BoundRelation::of(&[], bind_unpivot(scope, unpivot)?)),
        Relation::Answer(question, span) => {
            let rows = bind_answer(scope.context, question).map_err(|error| span.locate(error))?;
            Ok(BoundRelation::of(&[], rows))
        }
        Relation::Shared(source) => bind_shared(scope, source),
        Relation::Needed(needed) => Ok(BoundRelation::of(&[], bind_needed(scope, needed)?)),
    }
}

/// The columns under the names that an alias lists, if it lists any.
pub(super) fn renamed(columns: Vec<Column>, alias: &str, names: &[String]) -> Result<Vec<Column>> {
    if names.is_empty() {
        return Ok(columns);
    }
    if names.len() != columns.len() {
        let given = columns.len();
        let named = names.len();
        return Err(Error::invalid(format!(
            "`{alias}` gives {given} columns here, but {named} are named"
        )));
    }
    Ok(columns
        .into_iter()
        .zip(names)
        .map(|(column, name)| Column {
            name: name.as_str().into(),
            ..column
        })
        .collect())
}

pub(crate) fn bind_table(scope: Scope, name: &TableName) -> Result<BoundRelation> {
    let builder = scope.builder();
    let TableName {
        qualifier,
        name: own_name,
        options,
        ..
    } = name;
    if let Some(cte) = scope.cte(own_name).filter(|_| qualifier.is_none()) {
        if !options.is_empty() {
            return Err(Error::invalid(format!(
                "{name} is defined by WITH, and has no versions"
            )));
        }
        return Ok(BoundRelation::of(
            std::slice::from_ref(own_name),
            cte.read(builder),
        ));
    }
    let context = scope.context;
    let source = context.source(name)?;
    let database = match &source {
        Source::Table(table) => table.qualifier.as_ref(),
        _ => qualifier.as_ref(),
    };
    let qualifier: Vec<_> = database
        .unwrap_or(&context.request.settings.database)
        .split('.')
        .map(str::to_owned)
        .chain([own_name.to_lowercase()])
        .collect();
    let (table, is_sorted) = match source {
        Source::Table(table) => (table, false),
        Source::Files(files) => (
            with_sparks_defaults(files.clone()),
            has_sorted_columns(&files),
        ),
        Source::View(view, expansion) => {
            let rows = bind_view(context, &view, expansion)?;
            return Ok(BoundRelation::of(&qualifier, rows));
        }
    };
    let Query { plan, mut columns } = context.scan(&table)?;
    let file_name = columns.pop();
    if is_sorted {
        let partitioning = context
            .catalogs
            .table(&table)?
            .definition()?
            .partitioning
            .clone();
        let stored = columns.len() - partitioning.columns.len();
        columns[..stored].sort_by(|a, b| a.name.cmp(&b.name));
    }
    let mut table = BoundRelation::of_table(builder, &qualifier, Query { plan, columns })?;
    if let Some(column) = file_name {
        table.names.push_file_name(column);
    }
    Ok(table)
}

fn bind_table_function(scope: Scope, call: &parse::Call) -> Result<BoundRelation> {
    let builder = scope.builder();
    // `range` is no entry of the registry, so a lookup would take it for a stored function.
    let routine = (call.name != "range").then(|| bind_routine(scope, call));
    match routine.transpose()?.flatten() {
        Some(Called::Rows(rows)) => {
            let own_name = call.name.rsplit('.').next().unwrap_or_default();
            return Ok(BoundRelation::of(&[own_name.to_owned()], rows));
        }
        Some(Called::Value(_)) => {
            return Err(Error::invalid(format!(
                "{}() gives a value, and cannot stand in FROM",
                call.name
            )));
        }
        None => {}
    }
    if let Some(generator) = bind_generator(scope, call)? {
        check_is_for_rows(&generator.items, "FROM")?;
        return Ok(BoundRelation::of(
            std::slice::from_ref(&call.name),
            generate(builder, Plan::OneRow, generator)?,
        ));
    }
    let parse::Call {
        name,
        arguments,
        named_arguments,
        distinct: false,
        within_group,
        filter: None,
        ignore_nulls: None,
        over: None,
    } = call
    else {
        return Err(Error::invalid(format!(
            "{}() takes no clause in FROM",
            call.name
        )));
    };
    let is_plain = named_arguments.is_empty() && within_group.is_empty();
    if name == TABLE_CHANGES && is_plain {
        return bind_table_changes(scope, arguments);
    }
    if name != "range" || !is_plain {
        return Err(Error::invalid(format!(
            "there is no such table function {name}()"
        )));
    }
    let number = |value| {
        Ok(builder
            .cast(value, &Type::BigInt)?
            .as_constant()
            .and_then(Constant::as_i64))
    };
    let bounds = bind_all(scope, arguments)?
        .into_iter()
        .map(number)
        .collect::<Result<Vec<_>>>()?;
    let id = builder.column("id", Type::BigInt);
    let plan = Plan::Scan {
        source: Arc::new(Range::new(
            &bounds,
            scope.context.request.settings.input_size,
        )?),
        columns: vec![(id.clone(), 0)],
        filters: Vec::new(),
    };
    Ok(BoundRelation {
        plan,
        names: Names::of(std::slice::from_ref(name), [id]),
    })
}

/// Repeats each row for each of the generator's rows. The query's columns are the generator's.
pub(super) fn generate(builder: &Builder, input: Plan, generator: Generator) -> Result<Query> {
    let Generator {
        items,
        item_type,
        is_outer,
    } = generator;
    let mut values = [items];
    let input = Box::new(lift_subqueries(builder, input, &mut values)?);
    let [items] = values;
    let item = builder.column("item", item_type);
    let fields = item.expr().fields();
    Ok(builder.select(
        Plan::Generate {
            input,
            items,
            item,
            is_outer,
        },
        fields,
    ))
}

fn bind_lateral_view(scope: Scope, view: &LateralView) -> Result<BoundRelation> {
    let LateralView {
        input,
        generator: written,
        is_outer,
        alias: Alias {
            name,
            columns: column_names,
        },
    } = view;
    let BoundRelation { plan, names } = bind_relation(scope, input)?;
    let generator = match &*written.kind {
        ExprKind::Call(call) => {
            bind_generator(scope.over(&names), call).map_err(|error| written.span.locate(error))?
        }
        _ => None,
    };
    let mut generator = generator.ok_or_else(|| {
        Error::invalid(format!(
            "LATERAL VIEW needs a generator, and {} is none",
            written.span
        ))
        .with_hint("the generators are explode, posexplode, inline, stack and json_tuple")
    })?;
    check_is_for_rows(&generator.items, "LATERAL VIEW")?;
    generator.is_outer |= is_outer;
    let Query { plan, columns } = generate(scope.builder(), plan, generator)?;
    let generated = Names::of(
        &[name.to_lowercase()],
        renamed(columns, &written.span.to_string(), column_names)?,
    );
    Ok(BoundRelation {
        plan,
        names: names.and(&generated),
    })
}

fn bind_values(scope: Scope, written: &[parse::Expr]) -> Result<Query> {
    let builder = scope.builder();
    let mut rows = Vec::new();
    for row in written {
        let values = if let ExprKind::Row(values) = &*row.kind {
            values
        } else {
            std::slice::from_ref(row)
        };
        rows.push(
            values
                .iter()
                .map(|value| bind_row_value(scope, value, "VALUES"))
                .collect::<Result<Vec<_>>>()?,
        );
    }
    let mut types = vec![Type::Null; rows.first().map_or(0, Vec::len)];
    for (row, written) in rows.iter().zip(written) {
        if row.len() != types.len() {
            let error = Error::invalid(format!(
                "a row of VALUES has {} values, but the first has {}",
                row.len(),
                types.len()
            ));
            return Err(written.span.locate(error));
        }
        for (known, value) in types.iter_mut().zip(row) {
            *known =
                values_type(known, &value.data_type).map_err(|error| written.span.locate(error))?;
        }
    }
    let query = rows_of_values(builder, &rows, &types)?;
    for row in &rows {
        for (value, column) in row.iter().zip(&query.columns) {
            builder.placeholders.carry(value, column);
        }
    }
    Ok(query)
}

/// A query that gives the rows of a batch.
pub(crate) fn rows_of_batch(builder: &Builder, batch: RecordBatch) -> Result<Query> {
    let rows: ArrayRef = Arc::new(StructArray::from(batch));
    let row_type = Type::from_arrow(rows.data_type());
    let rows = cast(&rows, &row_type.to_arrow(&builder.zone)).map_err(Error::internal)?;
    let items = list_of(rows, row_type)?;
    generate(builder, Plan::OneRow, Generator::of(items, false)?)
}

/// A query that gives these rows, with their values converted to the types of its columns.
fn rows_of_values(builder: &Builder, rows: &[Vec<Expr>], types: &[Type]) -> Result<Query> {
    let as_struct = |row: &Vec<Expr>| {
        let field = |(position, (value, to))| {
            Ok((format!("col{}", position + 1), conform(builder, value, to)?))
        };
        Ok(builder.structure(
            row.iter()
                .cloned()
                .zip(types)
                .enumerate()
                .map(field)
                .collect::<Result<_>>()?,
        ))
    };
    let rows = rows.iter().map(as_struct).collect::<Result<Vec<_>>>()?;
    if let [only] = &rows[..]
        && only.as_constant().is_none()
    {
        let mut values = only.arguments.clone();
        let plan = lift_subqueries(builder, Plan::OneRow, &mut values)?;
        return Ok(builder.select(
            plan,
            only.fields().into_iter().map(|(name, _)| name).zip(values),
        ));
    }
    generate(
        builder,
        Plan::OneRow,
        Generator::of(array_of(builder, rows)?, false)?,
    )
}

/// Strings beside numbers stay strings, since `'007'` is not `7` in the column that it may be
/// stored in.
fn values_type(known: &Type, next: &Type) -> Result<Type> {
    match (known, next) {
        (Type::String, other) | (other, Type::String)
            if other.is_numeric() || *other == Type::Boolean =>
        {
            Ok(Type::String)
        }
        _ => merged_type(known, next).ok_or_else(|| {
            Error::invalid(format!(
                "a column of VALUES cannot hold both {known} and {next}"
            ))
        }),
    }
}

/// An array of values that have one type. There is at least one.
pub(super) fn array_of(builder: &Builder, values: Vec<Expr>) -> Result<Expr> {
    let constants: Option<Vec<_>> = values
        .iter()
        .map(|value| Some(value.as_constant()?.0.as_ref()))
        .collect();
    let Some(constants) = constants else {
        return builder.call("array", values);
    };
    let items = concat(&constants).map_err(Error::internal)?;
    list_of(items, values[0].data_type.clone())
}

/// A constant array with these items.
fn list_of(items: ArrayRef, item_type: Type) -> Result<Expr> {
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let list = ListArray::try_new(
        field,
        OffsetBuffer::from_lengths([items.len()]),
        items,
        None,
    )
    .map_err(Error::internal)?;
    Ok(Expr::constant(
        Constant(Arc::new(list)),
        Type::array(item_type),
    ))
}
