//! The partitions that a scan reads, in a form that outlives the planner: a commit checks other writers against it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use redeal_common::{Error, Result};
use redeal_proto::ReadSet;
use redeal_table::{Partition, PartitionFilter, parse_partition_values};

use crate::codec::{decode_predicate, encode_predicate};
use crate::{decode_schema, encode_schema};

/// `schema` has the partition columns, which are all that the filters refer to.
pub(crate) fn read_set(
    state: &dyn Session,
    schema: &SchemaRef,
    filters: &[Expr],
) -> datafusion::common::Result<ReadSet> {
    let logical = DFSchema::try_from(Arc::clone(schema))?;
    let predicates =
        filters.iter().map(|filter| encode_predicate(&state.create_physical_expr(filter.clone(), &logical)?));
    Ok(ReadSet { schema: encode_schema(schema), predicates: predicates.collect::<Result<_, _>>()? })
}

pub fn partition_filter(read: &ReadSet, timezone: &str) -> Result<PartitionFilter> {
    let schema = decode_schema(&read.schema)?;
    let predicates = read.predicates.iter().map(|predicate| decode_predicate(predicate, &schema, timezone));
    let predicates = predicates.collect::<Result<Vec<_>, _>>().map_err(Error::internal)?;
    Ok(Arc::new(move |partitions| {
        let mut kept = vec![true; partitions.len()];
        // A filter that fails on some value prunes nothing. If a row reaches it, the task reports the error.
        for verdicts in predicates.iter().filter_map(|predicate| passing(predicate, &schema, partitions)) {
            kept.iter_mut().zip(verdicts).for_each(|(kept, passes)| *kept &= passes);
        }
        kept
    }))
}

fn passing(predicate: &Arc<dyn PhysicalExpr>, schema: &SchemaRef, partitions: &[Partition]) -> Option<Vec<bool>> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        parse_partition_values(field, partitions.iter().map(|partition| partition[at].as_deref())).ok()
    });
    let batch = RecordBatch::try_new(Arc::clone(schema), columns.collect::<Option<_>>()?).ok()?;
    let verdicts = predicate.evaluate(&batch).ok()?.into_array(partitions.len()).ok()?;
    Some(verdicts.as_boolean_opt()?.iter().map(|verdict| verdict == Some(true)).collect())
}
