//! Writers that read the files which they replace.
//!
//! The rows that a compaction or a change keeps stay in their partitions, so they need no shuffle.
//! A writer that reads a whole file can also copy its untouched row groups without decoding them.

use std::collections::BTreeMap;
use std::sync::Arc;

use redeal_common::{Error, Result, StageId};
use redeal_formats::{Reading, encode_schema};
use redeal_proto::{KeptFiles, Source, Split, sink};
use redeal_table::{Definition, ScanFiles, Target, parse_partition_values};

use super::NewFiles;
use crate::codec::encode_reading;
use crate::context::Context;
use crate::input::InputExec;
use crate::plan::stage_list::StageList;
use crate::row_hash::{bucket_of_hash, hash_rows};
use crate::scan::whole_files;
use crate::stage::{Stage, Tasks};
use crate::stages::suit_writers;

/// Plans a compaction of some files without a shuffle, if their sizes tell how large it will be.
pub(in crate::plan) fn plan_compaction_in_place(
    context: &Context,
    target: &Target,
    chosen: &ScanFiles,
) -> Result<Option<StageList>> {
    let new_files = NewFiles::of(context, target, &target.definition)?;
    let mut partitions = BTreeMap::<_, Vec<u64>>::new();
    for file in &chosen.files {
        partitions
            .entry(&file.partition)
            .or_default()
            .push(file.size);
    }
    let limit = new_files.target_file_size()?;
    if !partitions.values().all(|sizes| suit_writers(sizes, limit)) {
        return Ok(None);
    }

    let mut stages = StageList::default();
    let mut plan = stages.operators(context, context.scan_files(target, chosen.clone()))?;
    while let [input] = plan.children()[..] {
        plan = input.clone();
    }
    let leaf = plan.downcast_ref::<InputExec>();
    let Some((scan, reading)) = leaf.and_then(|leaf| leaf.scan.as_ref().zip(leaf.reading.as_ref()))
    else {
        return Err(Error::internal("a compaction has no scan"));
    };
    let Tasks::Splits(tasks) = &scan.tasks else {
        return Err(Error::internal("a compaction has no splits"));
    };
    let files = whole_files(tasks);
    if !may_keep(&target.definition, &files) {
        return Ok(None);
    }
    let kept = Kept {
        files,
        reading: Arc::clone(reading),
        finder: None,
        name: scan.name.clone(),
    };
    new_files.keep(kept, &mut stages)?;
    Ok(Some(stages))
}

/// Says whether the rows of some files may go to new files as they come. They must be in one of
/// today's partitions, and the table must ask for no order.
pub(super) fn may_keep(table: &Definition, files: &[Split]) -> bool {
    let levels = table.partitioning.columns.len() + table.derived_partitions.len();
    table.sort_order.is_empty() && files.iter().all(|file| file.partition.len() == levels)
}

/// Some whole files of the target.
pub(super) struct Kept {
    pub files: Vec<Split>,
    pub reading: Arc<Reading>,
    /// The stage that removes rows, if only the files that lose some are replaced.
    pub finder: Option<StageId>,
    /// What `EXPLAIN` calls the files.
    pub name: String,
}

impl NewFiles<'_> {
    /// Gives the files to the job's writers, which are added if the job has no new rows.
    pub(super) fn keep(&self, kept: Kept, stages: &mut StageList) -> Result<()> {
        let is_writer = |stage: &mut Stage| matches!(stage.sink, sink::Kind::Write(_));
        let mut writers = match stages.stages.pop_if(is_writer) {
            Some(writers) => writers,
            None => Stage::of_kept_files(kept.finder, self.sink(self.layout([].into_iter()))?),
        };
        let bucket_groups = match &writers.sink {
            sink::Kind::Write(write) if let Some(layout) = &write.layout => layout.bucket_groups,
            _ => 1,
        };
        let files = KeptFiles {
            buckets: self.buckets_of(&kept.files, bucket_groups)?,
            files: kept.files,
            only_changed: kept.finder.is_some(),
        };
        let columns = self.context.columns_for(self.definition.schema.fields());
        let source = Source {
            schema: encode_schema(&self.context.scan_schema(&columns)),
            stage: None,
            reading: Some(encode_reading(&kept.reading)),
        };
        writers.keep(files, source, kept.name);
        stages.stages.push(writers);
        Ok(())
    }

    /// Returns the bucket to which a new row of each file's partition goes.
    fn buckets_of(&self, files: &[Split], bucket_groups: u32) -> Result<Vec<u32>> {
        let mut partitions = Vec::new();
        for (key, at) in self
            .definition
            .partition_positions()
            .into_iter()
            .enumerate()
        {
            let values = files
                .iter()
                .map(|file| file.partition[key].value.as_deref());
            partitions.push(parse_partition_values(&self.columns[at], values)?);
        }
        let hashes = hash_rows(&partitions, files.len()).map_err(Error::internal)?;
        let bucket = |hash: &u64| bucket_of_hash(*hash, bucket_groups);
        Ok(hashes.iter().map(bucket).collect())
    }
}
