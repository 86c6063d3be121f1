//! A job's plan as a leader stores it, and back. The next leader neither parses nor plans the
//! statement again.

use redeal_common::{Error, Result};
use redeal_formats::{decode_schema, encode_schema};
use redeal_proto::{
    ChosenPartitions, Empty, PartitionValue, Sink, Splits, StaticPartition, StoredBranch,
    StoredPlan, StoredStage, StoredWrite, required, stored_plan, stored_write,
};
use redeal_storage::Access;
use redeal_table::{Partition, Partitioning, ReadLock, Step, restore_commit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Action, JobPlan, Overwrite, WritePlan};
use crate::stage::{Branch, Stage, Tasks};

impl JobPlan {
    /// Returns the plan as the journal stores it.
    pub fn store(
        &self,
        step: Option<&Step>,
        read_lock: Option<&mut ReadLock>,
    ) -> Result<StoredPlan> {
        let action = match &self.action {
            Action::Query(columns) => stored_plan::Action::Columns(encode_schema(columns)),
            Action::Write(write) => stored_plan::Action::Write(store_write(write)?),
            Action::Change(change) => stored_plan::Action::Change(to_json(change)?),
            Action::DryRun(purpose) => stored_plan::Action::DryRun(to_json(purpose)?),
        };
        let stage = |stage: &Stage| StoredStage {
            branches: stage.branches.iter().map(store_branch).collect(),
            sink: Some(Sink {
                kind: Some(stage.sink.clone()),
            }),
            kept: stage.kept.clone(),
        };
        Ok(StoredPlan {
            stages: self.stages.iter().map(stage).collect(),
            key: self.key.0.to_vec().into(),
            inputs: to_json(&self.inputs)?,
            definitions: self.definitions.clone(),
            action: Some(action),
            step: step.map(to_json).transpose()?,
            read_lock: read_lock.map(ReadLock::store).transpose()?,
        })
    }
}

impl Stage {
    /// Reads a stage of a stored plan.
    pub fn restore(stored: StoredStage) -> Result<Self> {
        Ok(Self {
            branches: stored.branches.into_iter().map(restore_branch).collect(),
            sink: required(stored.sink.and_then(|sink| sink.kind), "sink")?,
            kept: stored.kept,
        })
    }
}

impl Action {
    /// Reads the action of a stored plan. It blocks, since a write may open its table again.
    pub fn restore(stored: stored_plan::Action, access: &Access) -> Result<Self> {
        Ok(match stored {
            stored_plan::Action::Columns(columns) => Self::Query(decode_schema(&columns)?),
            stored_plan::Action::Write(write) => {
                Self::Write(Box::new(restore_write(write, access)?))
            }
            stored_plan::Action::DryRun(purpose) => Self::DryRun(from_json(&purpose)?),
            stored_plan::Action::Change(change) => Self::Change(from_json(&change)?),
        })
    }
}

fn store_branch(branch: &Branch) -> StoredBranch {
    let mut stored = StoredBranch {
        plan: branch.plan.clone(),
        broadcasts: branch.broadcasts.clone(),
        divisible: branch.divisible.clone(),
        operators: branch.operators.clone(),
        ..StoredBranch::default()
    };
    match branch.tasks.clone() {
        Tasks::Splits(tasks) => {
            stored.splits = tasks.into_iter().map(|splits| Splits { splits }).collect()
        }
        Tasks::Buckets(stages) => stored.buckets_of = stages,
        Tasks::Survivors(stage, splits) => {
            stored.survivors_of = Some(stage);
            stored.splits = vec![Splits { splits }];
        }
    }
    stored
}

fn restore_branch(stored: StoredBranch) -> Branch {
    let splits = stored.splits.into_iter().map(|task| task.splits);
    let tasks = if !stored.buckets_of.is_empty() {
        Tasks::Buckets(stored.buckets_of)
    } else if let Some(stage) = stored.survivors_of {
        Tasks::Survivors(stage, splits.flatten().collect())
    } else {
        Tasks::Splits(splits.collect())
    };
    Branch {
        plan: stored.plan,
        operators: stored.operators,
        random_functions: Vec::new(),
        tasks,
        broadcasts: stored.broadcasts,
        divisible: stored.divisible,
    }
}

fn store_write(write: &WritePlan) -> Result<StoredWrite> {
    let partitioning = write.commit.partitioning();
    Ok(StoredWrite {
        table: write.table.clone(),
        overwrite: write
            .overwrite
            .clone()
            .map(|overwrite| store_overwrite(overwrite, partitioning)),
        read: write.read.clone(),
        row_count_guard: write.row_count_guard,
        transaction: write.transaction.clone(),
        naming: write.naming.as_ref().map(to_json).transpose()?,
        ..write.commit.store()?
    })
}

fn restore_write(stored: StoredWrite, access: &Access) -> Result<WritePlan> {
    Ok(WritePlan {
        commit: restore_commit(&stored, access)?.into(),
        table: stored.table,
        overwrite: stored.overwrite.map(restore_overwrite),
        read: stored.read,
        row_count_guard: stored.row_count_guard,
        transaction: stored.transaction,
        naming: stored.naming.as_deref().map(from_json).transpose()?,
    })
}

fn store_overwrite(overwrite: Overwrite, partitioning: &Partitioning) -> stored_write::Overwrite {
    let named = |partition: Partition| {
        let values = partitioning.names().into_iter().zip(partition);
        StaticPartition {
            values: values
                .map(|(column, value)| PartitionValue { column, value })
                .collect(),
        }
    };
    match overwrite {
        Overwrite::Dynamic => stored_write::Overwrite::Dynamic(Empty {}),
        Overwrite::Static(one) => stored_write::Overwrite::Partition(named(one)),
        Overwrite::Where(condition, all) => stored_write::Overwrite::Chosen(ChosenPartitions {
            condition: Some(condition),
            partitions: all.into_iter().map(named).collect(),
        }),
    }
}

fn restore_overwrite(stored: stored_write::Overwrite) -> Overwrite {
    let values =
        |partition: StaticPartition| partition.values.into_iter().map(|key| key.value).collect();
    match stored {
        stored_write::Overwrite::Dynamic(_) => Overwrite::Dynamic,
        stored_write::Overwrite::Partition(one) => Overwrite::Static(values(one)),
        stored_write::Overwrite::Chosen(chosen) => Overwrite::Where(
            chosen.condition.unwrap_or_default(),
            chosen.partitions.into_iter().map(values).collect(),
        ),
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::internal)
}
