//! Tells a client what a statement takes and gives before it runs, and what a table holds.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Fields};
use redeal_common::Result;
use redeal_formats::Type;
use redeal_formats::columns::{position_of, storable_type};
use redeal_table::PastVersions;
use redeal_table::properties::PrimaryKey;

use super::planner::Planner;
use super::{Repairs, on_planner_thread, plan_statement};
use crate::bind::{Scope, bind_table};
use crate::job::Plan;
use crate::parameters::{count_parameters, filled};
use crate::parse::{ExprKind, Insert, Literal, Maintenance, Statement, TableName, parse};
use crate::request::Request;

/// What a statement takes and gives.
#[derive(Debug)]
pub struct Description {
    /// The type of each `?`. One whose place calls for no type that can be bound is a string.
    pub parameters: Vec<DataType>,
    /// The columns of the statement's rows.
    pub columns: ResultColumns,
}

/// What is known of a statement's rows before it runs.
#[derive(Debug)]
pub enum ResultColumns {
    /// The statement gives no rows.
    None,
    /// The statement may give rows, whose columns are known only once it runs.
    Unknown,
    /// The statement gives rows with these columns.
    Known(Fields),
}

/// The columns and the key of a table.
#[derive(Debug)]
pub struct TableDescription {
    /// The columns as a query gives them, with `NOT NULL` and any `comment` in their metadata.
    pub columns: Fields,
    /// The names of the columns that together are unique. It is empty if the table has no key.
    pub primary_key: Vec<String>,
}

/// Describes a statement as well as it can be planned now. This call blocks.
///
/// A statement that cannot be planned is no error here, since it may be prepared before its table
/// exists. If it is still wrong when it runs, it fails then.
pub fn describe(request: &Request) -> Result<Description> {
    on_planner_thread(|| {
        let count = count_parameters(&request.sql);
        let mut planner = Planner::new(request, Repairs::Forbidden, PastVersions::new())?;
        planner.disarm();
        planner.context.builder.placeholders.allow(count);
        // A parameter may also stand where the grammar wants a string, such as a path.
        let with_strings = || filled(&request.sql, &vec!["''".to_owned(); count]);
        let columns = match parse(&request.sql).or_else(|_| parse(&with_strings())) {
            Ok(statement) => bind_statement(&mut planner, statement, count > 0),
            Err(_) => ResultColumns::Unknown,
        };
        let builder = &planner.context.builder;
        let bindable = |inferred: Option<Type>| {
            inferred
                .map(|inferred| inferred.to_arrow(&builder.zone))
                .filter(|inferred| storable_type(inferred, "?").is_ok())
                .unwrap_or(DataType::Utf8)
        };
        let types = builder.placeholders.types();
        Ok(Description {
            parameters: types.into_iter().map(bindable).collect(),
            columns,
        })
    })
}

/// Plans as much of a statement as it takes to meet its parameters and to know its columns.
fn bind_statement(
    planner: &mut Planner,
    statement: Statement,
    has_parameters: bool,
) -> ResultColumns {
    let columns = if gives_rows(&statement) {
        ResultColumns::Unknown
    } else {
        ResultColumns::None
    };
    if let Statement::Query(query) = &statement {
        return planner.bind(query).map_or(columns, |query| {
            ResultColumns::Known(planner.context.fields_of(&query.columns))
        });
    }
    if !has_parameters && !matches!(statement, Statement::Show(_) | Statement::Explain(_)) {
        return columns;
    }
    if let Statement::Insert(insert) = &statement
        && note_static_partitions(planner, insert).is_err()
    {
        return columns;
    }
    match plan_statement(planner, statement) {
        Ok(Plan::Answer(Some(rows))) => ResultColumns::Known(rows.schema().fields().clone()),
        _ => columns,
    }
}

fn gives_rows(statement: &Statement) -> bool {
    match statement {
        Statement::Query(_)
        | Statement::Show(_)
        | Statement::Explain(_)
        | Statement::ExplainAnalyze(_)
        | Statement::Verify(..) => true,
        Statement::Maintenance(_, work) => matches!(
            **work,
            Maintenance::Vacuum { .. }
                | Maintenance::Deduplicate { dry_run: true, .. }
                | Maintenance::Convert { dry_run: true, .. }
        ),
        _ => false,
    }
}

/// Gives each parameter in `PARTITION (column = ?)` the type of its column. The planner converts
/// such a value without the binder.
fn note_static_partitions(planner: &Planner, insert: &Insert) -> Result<()> {
    let placeholders = &planner.context.builder.placeholders;
    for (name, value) in &insert.partition {
        let Some(ExprKind::Literal(Literal::Parameter(number))) =
            value.as_ref().map(|value| &*value.kind)
        else {
            continue;
        };
        let table = planner.context.catalogs.table(&insert.table)?;
        let columns = table.definition()?.schema.fields();
        if let Some(at) = position_of(columns, name) {
            let column_type = Type::from_arrow(columns[at].data_type());
            placeholders.note_stored(&placeholders.stand_in(*number)?, &column_type);
        }
    }
    Ok(())
}

/// Describes a table of a database. The request's own statement is ignored. This call blocks.
pub fn describe_table(request: &Request, database: &str, table: &str) -> Result<TableDescription> {
    on_planner_thread(|| {
        let planner = Planner::new(request, Repairs::Forbidden, PastVersions::new())?;
        let context = &planner.context;
        let name = TableName {
            qualifier: Some(database.to_owned()),
            name: table.to_owned(),
            ..TableName::default()
        };
        if context.catalogs.view(&name)?.is_some() {
            let names = bind_table(Scope::new(context), &name)?.names;
            return Ok(TableDescription {
                columns: context.fields_of(&Vec::from_iter(names.visible().cloned())),
                primary_key: Vec::new(),
            });
        }
        let table = context.catalogs.table(&name)?;
        let definition = table.definition()?;
        let declared = definition.schema.fields();
        let queried = context.fields_of(&context.columns_for(declared));
        let columns = queried.iter().zip(declared).map(|(queried, declared)| {
            let comment = declared.metadata().get_key_value("comment");
            let comment = comment.map(|(key, text)| (key.clone(), text.clone()));
            queried
                .as_ref()
                .clone()
                .with_nullable(declared.is_nullable())
                .with_metadata(HashMap::from_iter(comment))
        });
        let key = PrimaryKey::of(definition)?.map_or_else(Vec::new, |key| key.columns);
        Ok(TableDescription {
            columns: columns.collect(),
            primary_key: key.iter().map(|at| declared[*at].name().clone()).collect(),
        })
    })
}
