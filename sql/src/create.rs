//! The definition of a new table, from its statement and its query's columns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use redeal_common::{Error, Result};
use redeal_table::{Definition, Location, Partitioning, Target, TypeStyle, position_of, storable_type};

use crate::catalog::Catalog;
use crate::dialect::data_type;
use crate::errors::unsupported;
use crate::settings::check_property;
use crate::syntax::{ColumnDefinition, CreateTable, visible_name};

pub(crate) fn new_target(
    catalog: &Catalog,
    create: &CreateTable,
    query: Option<&Fields>,
    notices: &mut Vec<String>,
) -> Result<Target> {
    match create.format.as_deref() {
        None | Some("parquet" | "delta") => {}
        Some("orc") => {
            notices.push(format!("{} will hold Parquet files, as every table that redeal writes does", create.table))
        }
        Some(other) => return Err(unsupported(format!("a table stored as {}", other.to_uppercase()))),
    }
    let root = catalog.root(&create.table)?;
    if let Some(database) = create.table.qualifier.as_deref().filter(|name| !["default", "delta"].contains(name))
        && let Location::Local(root) = &root
        && let Some(folder) = root.parent().filter(|folder| !folder.is_dir())
    {
        return Err(Error::invalid(format!(
            "the database {database} does not exist: there is no folder {}",
            folder.display()
        )));
    }
    let spellings = catalog.spellings.borrow();
    let rename = |name: &str| spellings.restore(visible_name(name));
    let style = TypeStyle { stored: true, zone: "UTC", rename: &rename };
    let declared = |column: &ColumnDefinition| {
        let sql =
            column.data_type.as_ref().ok_or_else(|| Error::invalid(format!("column `{}` has no type", column.name)))?;
        let stored = style.apply(&storable_type(&data_type(sql, "UTC")?, &column.name)?);
        let comment = column.comment.iter().map(|comment| ("comment".to_owned(), comment.clone()));
        Ok(Field::new(&column.name, stored, column.nullable).with_metadata(comment.collect::<HashMap<_, _>>()))
    };

    let hive_style = create.partition_columns.iter().filter(|column| column.data_type.is_some());
    let declarations: Vec<_> = create.columns.iter().chain(hive_style).collect();
    let fields: Fields = match query {
        Some(_) if !declarations.is_empty() => {
            return Err(Error::invalid(
                "CREATE TABLE … AS SELECT takes its columns from the query, and cannot declare any",
            )
            .with_hint("in PARTITIONED BY, name columns of the query without their types"));
        }
        Some(columns) => {
            let field = |field: &Field| {
                Ok(style.field(&Field::new(
                    field.name(),
                    storable_type(field.data_type(), &rename(field.name()))?,
                    true,
                )))
            };
            columns.iter().map(|column| field(column)).collect::<Result<_>>()?
        }
        None => declarations.into_iter().map(declared).collect::<Result<_>>()?,
    };

    let partition_column = |column: &ColumnDefinition| {
        let position = position_of(&fields, &column.name);
        let missing = || Error::invalid(format!("the partition column `{}` is not a column of the table", column.name));
        position.map(|at| Arc::clone(&fields[at])).ok_or_else(missing)
    };
    let columns = create.partition_columns.iter().map(partition_column).collect::<Result<_>>()?;
    let properties = create.properties.iter().map(|(key, value)| Ok((check_property(key, value)?, value.clone())));
    Target::new(Definition {
        root,
        schema: Arc::new(Schema::new(fields)),
        partitioning: Partitioning { columns },
        properties: properties.collect::<Result<BTreeMap<_, _>>>()?,
        comment: create.comment.clone(),
    })
}
