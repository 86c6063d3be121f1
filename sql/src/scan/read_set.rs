//! The partitions that a scan reads, in a form that outlives the planner: a commit checks other
//! writers against it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column as Position;
use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::columns::position_of;
use redeal_formats::{Zone, decode_schema, encode_schema};
use redeal_proto::ReadSet;
use redeal_table::{Partition, PartitionFilter, Partitioning, parse_partition_values};

use crate::codec::{decode_predicate, encode_predicate};
use crate::errors::internal;
use crate::logical::evaluate::Evaluated;
use crate::logical::{Column, Expr};

/// Encodes a scan's filters as a read set. `schema` has the partition columns, which are all that
/// the filters refer to, and which they name in any letter case.
pub(crate) fn read_set(schema: &SchemaRef, filters: &[Expr], zone: &Zone) -> Result<ReadSet> {
    let key = |column: &Column| {
        let position = position_of(schema.fields(), &column.name);
        let position = position
            .ok_or_else(|| Error::internal(format!("{} is no partition column", column.name)))?;
        let column = Position::new(schema.field(position).name(), position);
        Ok(Arc::new(column) as Arc<dyn PhysicalExpr>)
    };
    let predicates = filters
        .iter()
        .map(|filter| encode_predicate(&Evaluated::compile(filter, zone, key)?).map_err(internal));
    Ok(ReadSet {
        schema: encode_schema(schema),
        predicates: predicates.collect::<Result<_>>()?,
    })
}

/// Returns the read set of a scan that reads every partition.
pub(crate) fn everything() -> ReadSet {
    ReadSet {
        schema: encode_schema(&Schema::empty()),
        predicates: Vec::new(),
    }
}

/// Picks the partition columns from the schema of a scan, which has them in lower case.
pub(crate) fn partition_schema(partitioning: &Partitioning, visible: &Schema) -> SchemaRef {
    let fields = visible.fields();
    let positions = partitioning
        .columns
        .iter()
        .filter_map(|column| position_of(fields, &column.name().to_lowercase()));
    Arc::new(Schema::new(
        positions
            .map(|at| Arc::clone(&fields[at]))
            .collect::<Vec<_>>(),
    ))
}

/// Turns a read set into a filter of partitions. A predicate that fails on some value leaves out no
/// partition. If a row reaches that predicate, the task reports the error.
pub fn partition_filter(read: &ReadSet, timezone: &str) -> Result<PartitionFilter> {
    let (schema, predicates) = decode(read, timezone)?;
    Ok(Arc::new(move |partitions| {
        let verdicts = predicates
            .iter()
            .filter_map(|predicate| passing(predicate, &schema, partitions).ok());
        all_of(partitions, verdicts)
    }))
}

/// Says which partitions are in the read set. Unlike in [`partition_filter`], a predicate that
/// fails is an error.
pub(crate) fn meets(read: &ReadSet, timezone: &str, partitions: &[Partition]) -> Result<Vec<bool>> {
    let (schema, predicates) = decode(read, timezone)?;
    let verdicts = predicates
        .iter()
        .map(|predicate| passing(predicate, &schema, partitions));
    Ok(all_of(partitions, verdicts.collect::<Result<Vec<_>>>()?))
}

fn all_of(partitions: &[Partition], verdicts: impl IntoIterator<Item = Vec<bool>>) -> Vec<bool> {
    let mut kept = vec![true; partitions.len()];
    for verdict in verdicts {
        kept = kept
            .into_iter()
            .zip(verdict)
            .map(|(kept, passes)| kept && passes)
            .collect();
    }
    kept
}

fn decode(read: &ReadSet, timezone: &str) -> Result<(SchemaRef, Vec<Arc<dyn PhysicalExpr>>)> {
    let schema = decode_schema(&read.schema)?;
    let predicates = read
        .predicates
        .iter()
        .map(|predicate| decode_predicate(predicate, &schema, timezone));
    let predicates = predicates
        .collect::<Result<_, _>>()
        .map_err(Error::internal)?;
    Ok((schema, predicates))
}

fn passing(
    predicate: &Arc<dyn PhysicalExpr>,
    schema: &SchemaRef,
    partitions: &[Partition],
) -> Result<Vec<bool>> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        parse_partition_values(
            field,
            partitions.iter().map(|partition| partition[at].as_deref()),
        )
    });
    let options = RecordBatchOptions::new().with_row_count(Some(partitions.len()));
    let batch = RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_>>()?,
        &options,
    );
    let verdicts = predicate.evaluate(&batch.map_err(Error::internal)?);
    let verdicts = verdicts.and_then(|verdicts| verdicts.into_array(partitions.len()));
    let verdicts = verdicts.map_err(|error| Error {
        kind: ErrorKind::Invalid,
        ..internal(error)
    })?;
    let verdicts = verdicts.as_boolean().iter();
    Ok(verdicts.map(|verdict| verdict == Some(true)).collect())
}
