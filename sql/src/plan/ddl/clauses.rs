//! The clauses of `CREATE TABLE` that stand for others.

use arrow::datatypes::Field;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Type;
use redeal_formats::columns::char_length;
use redeal_table::{Capability, Table, TableName, Term};

use crate::bind::{Scope, bind_table};
use crate::names::Source;
use crate::parse::{ColumnDefinition, CreateTable, IfExists};
use crate::plan::planner::Planner;

const ICEBERG: &str = "iceberg";

/// Returns the statement without `LIKE`, and with the options that are properties among those.
pub(super) fn with_usual_clauses(
    planner: &Planner,
    mut create: CreateTable,
) -> Result<CreateTable> {
    if let Some(model) = create.like.take() {
        copy_definition(planner, &model, &mut create)?;
    }
    // No other engine sees the files of a temporary table.
    if create.is_temporary {
        create.format = None;
        create.options.clear();
    }
    choose_iceberg(planner, &mut create)?;
    if matches!(
        create.format.as_deref(),
        None | Some("parquet" | "delta" | "orc")
    ) {
        // Hive prints this option for every table, and only its text format reads it.
        create
            .options
            .retain(|(key, _)| key != "serialization.format");
        let is_property = |(key, _): &mut (String, String)| {
            let key = key.to_lowercase();
            key.starts_with("delta.") || ["compression", "parquet.compression"].contains(&&*key)
        };
        for (key, value) in create.options.extract_if(.., is_property) {
            let is_codec = key.eq_ignore_ascii_case("compression");
            let key = if is_codec {
                "parquet.compression".into()
            } else {
                key
            };
            create.properties.insert(0, (key, value));
        }
    }
    Ok(create)
}

pub(super) fn is_iceberg(table: &dyn Table) -> Result<bool> {
    Ok(table.declaration()?.format_clause.as_deref() == Some("USING iceberg"))
}

/// Gives the format `iceberg` to a statement that means it without saying `USING iceberg`, and
/// refuses what only that format has in a statement that does not.
fn choose_iceberg(planner: &Planner, create: &mut CreateTable) -> Result<()> {
    let catalogs = &planner.context.catalogs;
    // This is how Athena asks for the format.
    let asks_for_it = |(key, value): &mut (String, String)| {
        key.eq_ignore_ascii_case("table_type") && value.eq_ignore_ascii_case(ICEBERG)
    };
    if create.format.is_none() && !create.is_temporary {
        let replaces = matches!(create.if_exists, IfExists::Replace | IfExists::MustReplace);
        let old = replaces.then(|| catalogs.find(&create.table));
        let old = old.transpose()?.flatten();
        let is_meant = catalogs.usual_format(&create.table)? == Some(ICEBERG)
            || old.is_some_and(|old| is_iceberg(old.as_ref()).unwrap_or(false))
            || (catalogs.catalog_name(&create.table).is_some()
                && create.properties.extract_if(.., asks_for_it).count() > 0);
        create.format = is_meant.then(|| ICEBERG.into());
    }
    match create.partition_terms.iter().find(|term| !term.is_column()) {
        Some(term) if create.format.as_deref() != Some(ICEBERG) => Err(Error::invalid(format!(
            "only an Iceberg table can be partitioned by {term}"
        ))
        .with_hint("write USING iceberg, or partition by a column that holds the value")),
        _ => Ok(()),
    }
}

fn copy_definition(planner: &Planner, model: &TableName, create: &mut CreateTable) -> Result<()> {
    let context = &planner.context;
    if !create.partition_terms.is_empty() {
        return Err(Error::invalid(
            "CREATE TABLE … LIKE takes its partition columns from the other table",
        ));
    }
    let Source::Table(name) = context.source(model)? else {
        let names = bind_table(Scope::new(context), model)?.names;
        let columns = context.fields_of(&Vec::from_iter(names.visible().cloned()));
        create.columns = columns.iter().map(|field| definition_of(field)).collect();
        return Ok(());
    };
    let table = context.catalogs.table(&name)?;
    let declared = table.declaration()?;
    create.columns = declared
        .columns
        .iter()
        .map(|field| definition_of(field))
        .collect();
    let names = declared.partition_columns.iter();
    create.partition_terms = names.map(|name| Term::column(name)).collect();
    let keys = declared.partition_columns.into_iter();
    create.partition_columns = keys.map(ColumnDefinition::named).collect();

    if is_iceberg(table.as_ref())? {
        // Its properties are not copied, since they may name the other table's folders.
        let derived = declared.derived_partitions.into_iter();
        create.partition_terms = derived.map(|own| own.term).collect();
        if context.catalogs.catalog_name(&create.table).is_some() {
            create.format.get_or_insert(ICEBERG.into());
        }
    } else if create.format.as_deref() == Some(ICEBERG) {
        // Another format's properties and options mean nothing there.
    } else if table.check_supports(Capability::ChangeRows, "").is_ok() {
        create.properties.splice(..0, table.properties());
    } else if create.location.is_some() && create.format.is_none() {
        // The files at the new location are read as the other table's are.
        let clause = declared.format_clause.unwrap_or_default();
        let format = clause.strip_prefix("STORED AS ").map(str::to_lowercase);
        if format.is_none() && !clause.is_empty() {
            return Err(unsupported(format!("a LOCATION for a table like {model}"))
                .with_hint("declare the table's columns and format"));
        }
        create.external |= declared.is_external;
        create.format = format;
        create.options.splice(..0, declared.options);
    }
    Ok(())
}

fn definition_of(field: &Field) -> ColumnDefinition {
    ColumnDefinition {
        data_type: Some(Type::from_arrow(field.data_type())),
        char_length: char_length(field),
        nullable: field.is_nullable(),
        comment: field.metadata().get("comment").cloned(),
        ..ColumnDefinition::named(field.name().clone())
    }
}
