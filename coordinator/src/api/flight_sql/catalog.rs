//! Answers Flight SQL's questions about the server and its tables. A database is a schema, and
//! there are no catalogs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, CommandGetTables};
use redeal_common::{Error, Result};
use redeal_proto::Statement;
use redeal_sql::{Settings, TableDescription};
use redeal_table::{Catalog, Warehouse};

use super::columns::table_schema;
use super::server_info;
use crate::job::JobContext;

const TABLE_TYPE: &str = "TABLE";

/// Returns the rows that answer a question. It blocks.
pub(super) fn answer(context: &JobContext, question: Command) -> Result<RecordBatch> {
    let warehouse = Warehouse::new(context.config.warehouse.clone());
    let answer = match question {
        Command::CommandGetSqlInfo(question) => server_info::facts(question, &context.config.build),
        Command::CommandGetXdbcTypeInfo(question) => server_info::types(question),
        Command::CommandGetCatalogs(question) => question.into_builder().build(),
        Command::CommandGetDbSchemas(question) => {
            let mut answer = question.into_builder();
            for database in warehouse.databases()? {
                answer.append("", database);
            }
            answer.build()
        }
        Command::CommandGetTables(question) => return tables(context, &warehouse, question),
        Command::CommandGetTableTypes(question) => {
            let mut answer = question.into_builder();
            answer.append(TABLE_TYPE);
            answer.build()
        }
        Command::CommandGetPrimaryKeys(question) => {
            return primary_keys(context, &warehouse, &question);
        }
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        other => {
            return Err(Error::invalid(format!(
                "{} is not supported",
                other.type_url()
            )));
        }
    };
    answer.map_err(Error::invalid)
}

fn describe_table(context: &JobContext, database: &str, table: &str) -> Result<TableDescription> {
    let mut statement = Statement::default();
    Settings::pin_now(&mut statement.settings);
    redeal_sql::describe_table(&context.request(statement)?, database, table)
}

/// Lists the tables that match. Only those are opened for their columns, and a table that cannot be
/// opened has none, so that it does not hide the others.
fn tables(
    context: &JobContext,
    warehouse: &Warehouse,
    question: CommandGetTables,
) -> Result<RecordBatch> {
    let mut names = CommandGetTables {
        include_schema: false,
        ..question.clone()
    }
    .into_builder();
    for database in warehouse.databases()? {
        for table in warehouse.tables(&database)? {
            names
                .append("", &database, table, TABLE_TYPE, &Schema::empty())
                .map_err(Error::invalid)?;
        }
    }
    let names = names.build().map_err(Error::invalid)?;
    if !question.include_schema {
        return Ok(names);
    }
    let mut answer = question.into_builder();
    let column = |at| names.column(at).as_string::<i32>().iter().flatten();
    for (database, table) in column(1).zip(column(2)) {
        let columns = match describe_table(context, database, table) {
            Ok(description) => description.columns,
            Err(error) => {
                tracing::warn!("{database}.{table} is listed without its columns: {error}");
                Fields::empty()
            }
        };
        answer
            .append("", database, table, TABLE_TYPE, &table_schema(&columns))
            .map_err(Error::invalid)?;
    }
    answer.build().map_err(Error::invalid)
}

/// Lists the columns of the key of each table that has the name. A key that counts within its
/// partition includes the partition columns.
fn primary_keys(
    context: &JobContext,
    warehouse: &Warehouse,
    question: &CommandGetPrimaryKeys,
) -> Result<RecordBatch> {
    let table = question.table.to_lowercase();
    let is_wanted = |database: &String| {
        let wanted = question.db_schema.as_ref();
        question.catalog.as_ref().is_none_or(String::is_empty)
            && wanted.is_none_or(|wanted| wanted.to_lowercase() == *database)
    };
    let mut databases = Vec::new();
    let mut names = Vec::new();
    let mut positions = Vec::new();
    for database in warehouse.databases()?.into_iter().filter(is_wanted) {
        if !warehouse.tables(&database)?.contains(&table) {
            continue;
        }
        for (position, name) in (1..).zip(describe_table(context, &database, &table)?.primary_key) {
            databases.push(database.clone());
            names.push(name);
            positions.push(position);
        }
    }
    let rows = names.len();
    let texts = |values: Vec<String>| Arc::new(StringArray::from(values)) as ArrayRef;
    RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", texts(vec![String::new(); rows]), true),
        ("db_schema_name", texts(databases), true),
        ("table_name", texts(vec![table; rows]), false),
        ("column_name", texts(names), false),
        ("key_name", Arc::new(StringArray::new_null(rows)), true),
        ("key_sequence", Arc::new(Int32Array::from(positions)), false),
    ])
    .map_err(Error::internal)
}

/// Returns the answer to every question about foreign keys, which no table has.
fn no_foreign_keys() -> RecordBatch {
    let text = |name, is_nullable| Field::new(name, DataType::Utf8, is_nullable);
    RecordBatch::new_empty(Arc::new(Schema::new(vec![
        text("pk_catalog_name", true),
        text("pk_db_schema_name", true),
        text("pk_table_name", false),
        text("pk_column_name", false),
        text("fk_catalog_name", true),
        text("fk_db_schema_name", true),
        text("fk_table_name", false),
        text("fk_column_name", false),
        Field::new("key_sequence", DataType::Int32, false),
        text("fk_key_name", true),
        text("pk_key_name", true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ])))
}
