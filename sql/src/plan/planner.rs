//! The steps that the planners of all kinds of statement share.

use std::cell::RefCell;

use redeal_common::{Error, Result};
use redeal_table::{
    Capability, CatalogChange, PastVersions, Repair, Table, TableName, Target, Thing, WriteIntent,
};

use super::Repairs;
use super::stage_list::StageList;
use crate::bind::{Scope, bind_query};
use crate::context::Context;
use crate::job::{Action, JobPlan, Plan, WritePlan};
use crate::logical::Query;
use crate::parse;
use crate::request::Request;

pub(super) struct Planner<'a> {
    pub context: Context<'a>,
    /// See [`Request::transaction`].
    pub transaction: Option<String>,
    /// Whether the plan is only shown or replayed, so that it must ask for no work on a table.
    pub is_disarmed: bool,
    /// For a check, what the statement's write makes of its table, if it defines it anew.
    pub redefined: RefCell<Option<Thing>>,
    repairs: Repairs,
}

/// How the planning of a statement that changes a table goes on.
pub(super) enum Start {
    /// The statement's write is planned for this target.
    Write(Box<Target>),
    /// This is the statement's plan, since its work is done or the table needs a repair first.
    Settled(Plan),
}

impl<'a> Planner<'a> {
    pub fn new(request: &'a Request, repairs: Repairs, past: PastVersions) -> Result<Self> {
        Ok(Self {
            context: Context::new(request, past)?,
            transaction: request.transaction(),
            is_disarmed: false,
            redefined: RefCell::default(),
            repairs,
        })
    }

    /// Makes the planner ignore the job's key, and ask for no work on a table.
    pub fn disarm(&mut self) {
        self.transaction = None;
        self.is_disarmed = true;
        self.repairs = Repairs::Forbidden;
    }

    /// Says whether the statement is only being checked, so that its tables may lack their rows.
    pub fn is_check(&self) -> bool {
        self.context.request.imagined.is_some()
    }

    pub fn bind(&self, query: &parse::Query) -> Result<Query> {
        bind_query(Scope::new(&self.context), query)
    }

    /// Pins the table that a statement changes, and starts its write unless a job with the same
    /// key has committed.
    ///
    /// Call it before the statement's sources are looked at, since those of a job that is done may
    /// be gone.
    pub fn start_write(&self, name: &TableName, capability: Capability) -> Result<Start> {
        let table = self.context.catalogs.latest(name)?;
        table.check_supports(capability, &name.to_string())?;
        check_is_latest(name)?;
        if let Some(plan) = self.settle_earlier_runs(name, table.as_ref())? {
            return Ok(Start::Settled(plan));
        }
        let request = self.context.request;
        self.context.builder.key.set(request.key(table.version()?));
        let target = table.begin_write(request.job)?;
        let root = target.definition.root.resolved();
        self.context.target_root.replace(Some(root));
        Ok(Start::Write(Box::new(target)))
    }

    /// Returns the statement's plan if a job that died has left the table in need of a repair, or
    /// if a job with the same key has committed to it.
    pub fn settle_earlier_runs(&self, name: &TableName, table: &dyn Table) -> Result<Option<Plan>> {
        let name = name.to_string();
        // An unfinished commit may hold the key, so it must end before the key is looked for.
        if let Some(plan) = self.repair_first(table.pending_repair(false, &name)?) {
            return Ok(Some(plan));
        }
        let Some(transaction) = &self.transaction else {
            return Ok(None);
        };
        let Some(version) = table.version_of_transaction(transaction)? else {
            return Ok(None);
        };
        let repair = self.repair_first(table.pending_repair(true, &name)?);
        Ok(repair.or(Some(Plan::Skipped {
            table: Some(name),
            version: Some(version),
        })))
    }

    /// Returns the plan that asks for a repair, if one is needed and allowed.
    pub fn repair_first(&self, repair: Option<Repair>) -> Option<Plan> {
        repair
            .filter(|_| self.repairs == Repairs::Allowed)
            .map(Plan::RepairFirst)
    }

    /// Returns the statement's plan if the first release has made its change under the same key,
    /// to the catalog of a table or else to the warehouse. Later releases keep a `StepRecord`.
    pub fn skip_if_made(&self, table: Option<&TableName>) -> Result<Option<Plan>> {
        let is_made = match &self.transaction {
            Some(id) => self.context.catalogs.has_made(id, table)?,
            None => false,
        };
        Ok(is_made.then_some(Plan::Skipped {
            table: None,
            version: None,
        }))
    }

    /// Ends the planning of a write whose stages are planned. The write depends on the partitions
    /// of its table that those stages read, and replaces none as yet.
    pub fn write_plan(
        &self,
        name: impl ToString,
        mut target: Target,
        intent: WriteIntent,
        stages: &StageList,
    ) -> Result<WritePlan> {
        if self.is_check() {
            *self.redefined.borrow_mut() = Thing::after_write(&target)?;
        }
        let rows_read = stages.rows_read(&target)?;
        let read = match intent {
            // A compaction depends only on the files that it removes. Rows that others add
            // meanwhile make no difference to it.
            WriteIntent::Compact { .. } => Vec::new(),
            _ if target.depend_on_rows(&rows_read) => Vec::new(),
            // An upsert's scan of the stored keys counts only for the partitions of its incoming
            // rows. The commit knows those in which a row won, and the tasks report the others.
            WriteIntent::ChangeRows {
                reads_own_partitions: true,
                ..
            } => stages.partitions_queried(&target.definition)?,
            _ => stages.partitions_read(&target.definition)?,
        };
        Ok(WritePlan {
            table: name.to_string(),
            commit: target.into_commit(intent)?.into(),
            overwrite: None,
            read,
            row_count_guard: false,
            transaction: self.transaction.clone(),
            naming: None,
        })
    }

    /// Plans a job that runs some stages and commits.
    pub fn write_job(&self, stages: StageList, write: WritePlan) -> Plan {
        self.job(stages, Action::Write(Box::new(write)))
    }

    /// Plans a job that commits without running any stage.
    pub fn commit_job(
        &self,
        name: &TableName,
        target: Target,
        intent: WriteIntent,
    ) -> Result<Plan> {
        let stages = StageList::default();
        let write = self.write_plan(name, target, intent, &stages)?;
        Ok(self.write_job(stages, write))
    }

    /// Plans a job that changes a catalog.
    pub fn catalog_job(&self, change: CatalogChange) -> Plan {
        self.job(StageList::default(), Action::Change(change))
    }

    pub fn job(&self, stages: StageList, action: Action) -> Plan {
        Plan::Job(Box::new(JobPlan {
            inputs: stages.inputs(),
            definitions: self
                .context
                .definitions()
                .and_then(|used| used.to_text().ok()),
            scans: [stages.scans, stages.key_scans].concat(),
            key_queries: self.context.key_queries.take(),
            stages: stages.stages,
            key: self.context.builder.key.get(),
            action,
        }))
    }

    /// Plans a statement that has nothing to do, and tells the user why.
    pub fn nothing_to_do(&self, notice: String) -> Plan {
        self.context.notices.push(notice);
        Plan::Answer(None)
    }
}

/// Refuses a name that asks for an earlier version, in a statement that changes the table.
pub(super) fn check_is_latest(name: &TableName) -> Result<()> {
    if name.has_version() {
        return Err(Error::invalid(
            "only a table's latest version can be changed",
        ));
    }
    Ok(())
}
