//! The stages of a job while they are planned, and what their scans read.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use redeal_common::{Result, StageId};
use redeal_formats::Condition;
use redeal_proto::{ReadSet, Split, sink};
use redeal_storage::Location;
use redeal_table::{Definition, InputSnapshot, Partitioning, Target};

use super::key_queries::KeyQueries;
use crate::context::Context;
use crate::errors::internal;
use crate::input::ScanRecord;
use crate::logical::Query;
use crate::optimize::{Estimator, KeyReader, Optimized, optimize};
use crate::physical::lower;
use crate::scan::everything;
use crate::stage::Stage;
use crate::stages::split;

/// The stages that a job has so far. Its read set is collected from their operators, so a scan
/// counts exactly if the job runs it.
#[derive(Default)]
pub(super) struct StageList {
    pub stages: Vec<Stage>,
    pub scans: Vec<Arc<ScanRecord>>,
    /// The scans of the key queries, which count toward the read set but are no further input.
    pub key_scans: Vec<Arc<ScanRecord>>,
}

impl StageList {
    /// Returns the operators of a query. The stages of its shared queries are added.
    pub fn operators(&mut self, context: &Context, query: Query) -> Result<Arc<dyn ExecutionPlan>> {
        let estimator = Estimator::default();
        let mut key_queries = KeyQueries {
            context,
            estimator: &estimator,
            scans: &mut self.key_scans,
        };
        let has_all_rules = context.request.settings.optimizer;
        let reader = has_all_rules.then_some(&mut key_queries as &mut dyn KeyReader);
        let optimized = optimize(&context.builder, &estimator, query, reader)?;
        self.lower(context, &estimator, &optimized)
    }

    /// Does the same for a query that has been optimized.
    pub fn lower(
        &mut self,
        context: &Context,
        estimator: &Estimator,
        plans: &Optimized,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let input_size = context.request.settings.input_size;
        let builder = &context.builder;
        let lowered = lower(builder, estimator, plans, &mut self.stages, input_size)?;
        self.scans.extend(lowered.scans);
        Ok(lowered.plan)
    }

    /// Adds the stages of some operators. Returns the last, which gives its rows to the sink.
    pub fn add(
        &mut self,
        context: &Context,
        operators: &Arc<dyn ExecutionPlan>,
        sink: sink::Kind,
    ) -> Result<StageId> {
        let earlier = std::mem::take(&mut self.stages);
        let input_size = context.request.settings.input_size;
        self.stages = split(operators, sink, earlier, input_size).map_err(internal)?;
        Ok(self.stages.len() as StageId - 1)
    }

    /// Returns what each scan reads, in an order that does not depend on the plan's shape.
    pub fn inputs(&self) -> Vec<InputSnapshot> {
        let mut inputs: Vec<_> = self.scans.iter().map(|scan| scan.input.clone()).collect();
        inputs.sort_by(|a, b| {
            (&a.location, &a.listing_digest).cmp(&(&b.location, &b.listing_digest))
        });
        inputs
    }

    /// Returns the partitions that each scan of a table reads.
    pub fn partitions_read(&self, table: &Definition) -> Result<Vec<ReadSet>> {
        read_sets(self.scans.iter().chain(&self.key_scans), table)
    }

    /// Does the same for the scans of the statement's own query, and leaves out those that find the
    /// rows to change.
    pub fn partitions_queried(&self, table: &Definition) -> Result<Vec<ReadSet>> {
        let of_query = self
            .scans
            .iter()
            .filter(|scan| scan.numbered_files.is_none());
        read_sets(of_query.chain(&self.key_scans), table)
    }

    /// Returns a condition for each scan of a write's own table, which the rows that it reads meet.
    pub fn rows_read(&self, target: &Target) -> Result<Vec<Condition>> {
        let root = target.definition.root.resolved();
        let version = target.base.as_ref().map(|base| base.version());
        let version = version.transpose()?.flatten();
        let mut conditions = Vec::new();
        for scan in self.scans.iter().chain(&self.key_scans) {
            let location = Location::from_text(&scan.input.location)?.resolved();
            let is_inside = location.below(&root).is_some();
            if location == root && scan.input.version == version {
                conditions.push(scan.condition.clone());
            } else if location == root || (is_inside && scan.input.version.is_none()) {
                // The scan may have other columns under the same names.
                conditions.push(Condition::All(Vec::new()));
            }
        }
        Ok(conditions)
    }

    /// Returns the files whose rows are read with their ids, each once and in the order of reading.
    pub fn numbered_files(&self) -> Vec<Split> {
        let mut files: Vec<_> = self
            .scans
            .iter()
            .filter_map(|scan| scan.numbered_files.clone())
            .flatten()
            .collect();
        files.sort_by_key(|file| file.file_rank);
        files.dedup_by_key(|file| file.file_number);
        files
    }
}

/// Returns the partitions of a table that each of some scans depends on, by whatever name or path
/// the scan has reached the table.
fn read_sets<'a>(
    scans: impl IntoIterator<Item = &'a Arc<ScanRecord>>,
    table: &Definition,
) -> Result<Vec<ReadSet>> {
    let root = table.root.resolved();
    let mut read = Vec::new();
    for scan in scans {
        let location = Location::from_text(&scan.input.location)?.resolved();
        let is_inside = location.below(&root).is_some();
        if location == root && have_same_columns(&scan.partitioning, &table.partitioning) {
            read.push(scan.partitions.clone());
        } else if location == root || (is_inside && scan.input.version.is_none()) {
            // The scan sees the table through its manifests, its files or a version with other
            // partition columns, so its filters say nothing about today's partitions.
            read.push(everything());
        }
    }
    Ok(read)
}

fn have_same_columns(a: &Partitioning, b: &Partitioning) -> bool {
    let mut pairs = a.columns.iter().zip(&b.columns);
    a.names() == b.names() && pairs.all(|(a, b)| a.data_type() == b.data_type())
}
