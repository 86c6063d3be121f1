//! `DIFF`, which compares the rows of two tables as multisets.
//!
//! A partition in which both sides have the same files is not read. In any other partition, a file
//! that both sides have is read once, since it decides whether a row is doubled or merely extra.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_formats::coercion::widest_type;
use redeal_table::{ScanFile, ScanFiles, Table, TableName, all_partitions};

use crate::bind::{BoundRelation, Names, Scope, bind_condition, bind_over, bind_table, filter};
use crate::context::Context;
use crate::logical::{Column, Query};
use crate::names::Source;
use crate::parse::Diff;

/// Some rows, and how often each side has each of them.
struct Part {
    name: &'static str,
    rows: BoundRelation,
    counts: [i64; 2],
}

pub(super) fn bind_diff(context: &Context, diff: &Diff) -> Result<Query> {
    let left = table_of(context, &diff.left)?;
    let right = table_of(context, &diff.right)?;
    let parts = match parts_of_versions(context, diff, left.as_deref(), right.as_deref())? {
        Some(parts) => parts,
        None => {
            let whole = |name, table, counts| {
                let rows = bind_table(Scope::new(context), table)?;
                Ok::<_, Error>(Part { name, rows, counts })
            };
            vec![
                whole("left_rows", &diff.left, [1, 0])?,
                whole("right_rows", &diff.right, [0, 1])?,
            ]
        }
    };
    let columns = common_columns(context, diff, &parts[0].rows.names, &parts[1].rows.names)?;
    let mut keys = Vec::new();
    for table in [right, left].into_iter().flatten() {
        let names = table.definition()?.key_names();
        if keys.is_empty() {
            keys.extend(names.iter().filter_map(|name| position(&columns, name)));
        }
    }

    let union = parts
        .iter()
        .map(|part| format!("SELECT * FROM {}", part.name));
    let all = (0..columns.len()).map(|at| format!("c{at}")).join(", ");
    let differing = format!(
        "SELECT {all}, sum(l) AS l, sum(r) AS r FROM ({}) GROUP BY {all} HAVING sum(l) <> sum(r)",
        union.format(" UNION ALL ")
    );
    let (sql, names) = if diff.is_summary {
        summary(&differing, &columns, &keys)
    } else {
        listing(&differing, &columns, &keys)
    };
    let mut inputs = Vec::new();
    for part in parts {
        inputs.push((part.name, counted(context, diff, part, &columns)?));
    }
    let mut rows = bind_over(Scope::new(context), inputs, &sql)?;
    for (column, name) in rows.columns.iter_mut().zip(names) {
        column.name = name;
    }
    Ok(rows)
}

/// Returns the query for the differing rows, and the names of its columns.
fn listing(differing: &str, columns: &[Column], keys: &[usize]) -> (String, Vec<Arc<str>>) {
    let is_map = |part: &Type| matches!(part, Type::Map(..));
    let sortable = columns
        .iter()
        .positions(|own| !own.data_type.contains(&is_map));
    let order = keys.iter().copied().chain(sortable).unique();
    let order: String = order.map(|at| format!("c{at}, ")).collect();
    let names = columns.iter().map(|column| Arc::clone(&column.name));
    (
        format!("SELECT * FROM ({differing}) ORDER BY {order}l, r"),
        names
            .chain(["left_count".into(), "right_count".into()])
            .collect(),
    )
}

/// Returns the query for the counts of each partition, and the names of its columns.
fn summary(differing: &str, columns: &[Column], keys: &[usize]) -> (String, Vec<Arc<str>>) {
    let listed = keys.iter().map(|at| format!("c{at}")).join(", ");
    let (selected, grouped) = match keys {
        [] => Default::default(),
        _ => (
            format!("{listed},"),
            format!("GROUP BY {listed} ORDER BY {listed}"),
        ),
    };
    let sql = format!(
        "SELECT {selected}
           coalesce(sum(l - r) FILTER (WHERE l > r), 0),
           coalesce(sum(r) FILTER (WHERE l = 0), 0),
           coalesce(sum(r - l) FILTER (WHERE l > 0 AND r > l), 0)
         FROM ({differing}) {grouped}"
    );
    let names = keys.iter().map(|at| Arc::clone(&columns[*at].name));
    let counts = ["missing", "extra", "doubled"].map(Arc::from);
    (sql, names.chain(counts).collect())
}

/// Returns `None` for a view.
fn table_of(context: &Context, name: &TableName) -> Result<Option<Arc<dyn Table>>> {
    match context.source(name)? {
        Source::Table(table) => context.catalogs.table(&table).map(Some),
        Source::Files(_) | Source::View(..) => Ok(None),
    }
}

/// Divides the files of two versions of one table. Returns `None` if a file that both have could
/// give them different rows.
fn parts_of_versions(
    context: &Context,
    diff: &Diff,
    left: Option<&dyn Table>,
    right: Option<&dyn Table>,
) -> Result<Option<Vec<Part>>> {
    let Some((left, right)) = left.zip(right) else {
        return Ok(None);
    };
    let definition = left.definition()?;
    let other = right.definition()?;
    if left.version()?.is_none()
        || right.version()?.is_none()
        || definition.root != other.root
        || definition.schema != other.schema
        || definition.partitioning.names() != other.partitioning.names()
        || definition.derived_partitions != other.derived_partitions
    {
        return Ok(None);
    }
    let left = left.scan(&all_partitions())?;
    let right = right.scan(&all_partitions())?;
    let is_placed = |all: &ScanFiles| all.files.iter().all(|own| all.is_in_one_partition(own));
    if !is_placed(&left) || !is_placed(&right) {
        return Ok(None);
    }
    let (shared, only_left) = divide(context, &left, &right)?;
    let (_, only_right) = divide(context, &right, &left)?;
    let unshared = only_left.iter().chain(&only_right);
    let differing: BTreeSet<_> = unshared.map(|file| file.partition.clone()).collect();
    let shared = shared
        .into_iter()
        .filter(|file| differing.contains(&file.partition));

    let part = |name, of: &ScanFiles, files, counts| {
        let chosen = ScanFiles {
            files,
            ..of.clone()
        };
        let rows = context.scan_chosen(diff.left.to_string(), definition.schema.fields(), chosen);
        let rows = BoundRelation::of_table(&context.builder, &[], rows)?;
        Ok::<_, Error>(Part { name, rows, counts })
    };
    Ok(Some(vec![
        part("left_rows", &left, only_left, [1, 0])?,
        part("right_rows", &right, only_right, [0, 1])?,
        part("shared_rows", &left, shared.collect(), [1, 1])?,
    ]))
}

/// Returns the files that the other version has with the same rows, and then the rest.
fn divide(
    context: &Context,
    own: &ScanFiles,
    other: &ScanFiles,
) -> Result<(Vec<ScanFile>, Vec<ScanFile>)> {
    let identity = |all: &ScanFiles, file: &ScanFile| {
        let deletes = all.deletes(file, &context.request.access)?;
        let deletes = deletes.map(|deletes| deletes.reference);
        Ok::<_, Error>((
            file.path.clone(),
            file.version.clone(),
            file.partition.clone(),
            deletes,
            file.overlay.as_ref().map(|own| own.reference.clone()),
        ))
    };
    let theirs: HashSet<_> = other
        .files
        .iter()
        .map(|file| identity(other, file))
        .try_collect()?;
    let mut shared = Vec::new();
    let mut rest = Vec::new();
    for file in &own.files {
        if theirs.contains(&identity(own, file)?) {
            shared.push(file.clone());
        } else {
            rest.push(file.clone());
        }
    }
    Ok((shared, rest))
}

fn position(columns: &[Column], name: &str) -> Option<usize> {
    let mut names = columns.iter().map(|column| column.name.to_lowercase());
    names.position(|own| own == name.to_lowercase())
}

/// Returns the columns of both sides by their names, each with a type that holds both sides' values.
fn common_columns(
    context: &Context,
    diff: &Diff,
    left: &Names,
    right: &Names,
) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for column in left.visible().chain(right.visible()) {
        let own_type = column.data_type.native();
        let Some(at) = position(&columns, &column.name) else {
            columns.push(context.builder.column(&column.name, own_type));
            continue;
        };
        let known = &columns[at].data_type;
        columns[at].data_type = comparable_type(known, &own_type).ok_or_else(|| {
            Error::invalid(format!(
                "`{}` is {known} in {} and {own_type} in {}",
                column.name, diff.left, diff.right
            ))
            .with_hint("compare a temporary view that casts it")
        })?;
    }
    for column in &columns {
        for (names, table) in [(left, &diff.left), (right, &diff.right)] {
            if names.with_name(&column.name).next().is_none() {
                let notice = format!(
                    "{table} has no column `{}`, so it counts as NULL there",
                    column.name
                );
                context.notices.push(notice);
            }
        }
    }
    Ok(columns)
}

/// Returns the type in which two columns are compared. A conversion that could make different
/// values equal would hide a difference, so there is none for most pairs.
fn comparable_type(left: &Type, right: &Type) -> Option<Type> {
    if left == right {
        return Some(left.clone());
    }
    let widest = widest_type([left, right])?;
    let zone = redeal_formats::Zone::utc();
    let keeps_apart = |own: &Type| {
        redeal_formats::keeps_values_apart(&own.to_arrow(zone), &widest.to_arrow(zone))
    };
    (keeps_apart(left) && keeps_apart(right)).then_some(widest)
}

/// Returns the rows of a part that meet the statement's condition, as the columns `c0`, `c1` and so
/// on, followed by their counts `l` and `r`.
fn counted(context: &Context, diff: &Diff, part: Part, columns: &[Column]) -> Result<Query> {
    let builder = &context.builder;
    let own: Vec<_> = part.rows.names.visible().cloned().collect();
    let mut values = Vec::new();
    for column in columns {
        let value = match position(&own, &column.name) {
            Some(at) => builder.cast(own[at].expr(), &column.data_type)?,
            None => builder.null(&column.data_type),
        };
        values.push((&*column.name, value));
    }
    let mut rows = builder.select(part.rows.plan, values);
    if let Some(condition) = &diff.condition {
        let names = Names::of(&[], rows.columns.clone());
        let condition = bind_condition(Scope::new(context).over(&names), condition, "WHERE")?;
        rows.plan = filter(builder, rows.plan, &condition)?;
    }
    let numbered = (0..).map(|at| format!("c{at}")).zip(rows.values());
    let [left, right] = part.counts.map(|count| builder.bigint(count));
    let counts = [("l".to_owned(), left), ("r".to_owned(), right)];
    Ok(builder.select(rows.plan, numbered.chain(counts)))
}
