//! Plans each kind of statement. Planning reads catalogs and tables, and changes neither.

mod check;
mod ddl;
mod describe;
mod export;
mod insert;
mod key_queries;
mod maintenance;
mod merge;
mod multi_insert;
mod objects;
mod planner;
mod query;
mod reading;
mod rerun;
mod stage_list;
mod verify;
mod write;
mod zorder;

use arrow::array::RecordBatch;
use redeal_common::{Cancellation, Error, Result};
use redeal_table::{PastVersions, ReadLock, Receipt, Repair, Step};

use crate::answers;
use crate::job::{Action, DryRun, Explanation, Plan, Replay, explain};
use crate::parse::{Check, Maintenance, Question, Statement, TableName};
use crate::partitions;
use crate::request::Request;
pub use check::Checker;
pub use describe::{Description, ResultColumns, TableDescription, describe, describe_table};
use planner::Planner;
use reading::read_statement;
use rerun::{KeyedPlan, plan_keyed};
use verify::Replayable;

/// Plans are walked by recursion. Stack that is not used costs only address space.
const STACK_BYTES: usize = 256 << 20;

/// Whether planning may ask for a table to be repaired first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repairs {
    /// The plan may be [`Plan::RepairFirst`].
    Allowed,
    /// The statement is planned for the table as it is, as after a repair.
    Forbidden,
}

/// A statement's plan, with what the user should be told of it.
pub struct Planned {
    /// What the statement comes to.
    pub plan: Plan,
    /// Warnings and notes, in the order in which they arose.
    pub notices: Vec<String>,
    /// Work that is due before the plan, whatever the plan is.
    pub cleanup: Option<Repair>,
    /// What to record once the plan has been carried out, if the statement has a job key and may
    /// change something.
    pub step: Option<Step>,
    /// The lock that the job must hold for as long as it reads.
    pub read_lock: Option<ReadLock>,
}

/// Pins the statement's tables and plans it. This call blocks.
pub fn plan(request: &Request, repairs: Repairs) -> Result<Planned> {
    on_planner_thread(|| {
        let mut planner = Planner::new(request, repairs, PastVersions::new())?;
        let statement = read_statement(&planner.context)?;
        let warehouse = planner.context.catalogs.warehouse();
        let cleanup = deletes_files(&statement).then(|| warehouse.finish_drops(&request.access));
        let KeyedPlan {
            mut plan,
            step,
            pins,
        } = match (&request.job_key, request.transaction()) {
            (Some(key), Some(transaction)) => {
                plan_keyed(&mut planner, statement, key, &transaction)?
            }
            _ => KeyedPlan {
                plan: plan_statement(&mut planner, statement)?,
                step: None,
                pins: None,
            },
        };
        // A `DELETE` may be there to erase the very values that its job's page would show.
        if let Plan::Job(job) = &mut plan
            && crate::parse::is_delete(&request.sql)
        {
            for stage in &mut job.stages {
                stage.withhold_values();
            }
        }
        let notices = planner.context.notices.lock().clone();
        Ok(Planned {
            plan,
            notices,
            cleanup: pins.into_iter().chain(cleanup).reduce(Repair::then),
            step,
            read_lock: planner.context.catalogs.take_read_lock(),
        })
    })
}

/// Says whether the statement is one of those that finish the drops that were killed.
fn deletes_files(statement: &Statement) -> bool {
    match statement {
        Statement::DropTable { .. } | Statement::DropDatabase { .. } => true,
        Statement::Maintenance(_, work) => {
            matches!(**work, Maintenance::Vacuum { dry_run: false, .. })
        }
        _ => false,
    }
}

fn plan_statement(planner: &mut Planner, statement: Statement) -> Result<Plan> {
    reading::check_names_no_view(&planner.context, &statement)?;
    match statement {
        Statement::MultiInsert(_) => Err(Error::internal("several inserts were planned as one")),
        Statement::Object(change) => objects::plan_object_change(planner, *change),
        Statement::Rename(from, to) => {
            Ok(planner.catalog_job(planner.context.catalogs.rename(&from, &to)?))
        }
        Statement::Query(query) => query::plan_query(planner, planner.bind(&query)?),
        Statement::Insert(insert) => insert::plan_insert(planner, *insert),
        Statement::Export(export) => export::plan_export(planner, &export),
        Statement::ChangeRows(change) => merge::plan_row_changes(planner, *change),
        Statement::Maintenance(table, work) => {
            maintenance::plan_maintenance(planner, &table, *work)
        }
        Statement::CreateTable(create) => ddl::plan_create_table(planner, *create),
        Statement::AlterTable(table, alteration) => {
            ddl::plan_alter_table(planner, &table, alteration)
        }
        Statement::DropTable { table, if_exists } => {
            ddl::plan_drop_table(planner, &table, if_exists)
        }
        Statement::CreateDatabase {
            name,
            if_not_exists,
            location,
        } => ddl::plan_create_database(planner, &name, if_not_exists, location.as_deref()),
        Statement::DropDatabase {
            name,
            if_exists,
            cascades,
        } => ddl::plan_drop_database(planner, &name, if_exists, cascades),
        Statement::Use(database) => {
            let catalogs = &planner.context.catalogs;
            catalogs.check_database(&catalogs.full_database(&database))?;
            Ok(Plan::Answer(None))
        }
        Statement::Show(question @ Question::Diff(_)) => {
            query::plan_query(planner, answers::bind_answer(&planner.context, &question)?)
        }
        Statement::Show(question) => answers::answer(&planner.context, question).map(answer),
        Statement::Explain(inner) => {
            planner.disarm();
            planner.context.runs_key_queries.set(false);
            match plan_statement(planner, *inner)? {
                Plan::Job(job) => explain(&job).map(answer),
                other => Ok(other),
            }
        }
        Statement::ExplainAnalyze(inner) => {
            planner.disarm();
            match plan_statement(planner, *inner)? {
                Plan::Job(job) if job.stages.is_empty() => explain(&job).map(answer),
                Plan::Job(job) => {
                    let analysis = DryRun::Analysis(Explanation::of(&job));
                    Ok(job.into_dry_run(analysis))
                }
                other => Ok(other),
            }
        }
        Statement::Verify(table, Check::Files) => verify::verify_files(planner, &table).map(answer),
        Statement::Verify(table, Check::Keys) => verify::plan_key_check(planner, &table),
        Statement::Verify(table, Check::Replay) => plan_replay(planner, &table),
    }
}

fn answer(rows: RecordBatch) -> Plan {
    Plan::Answer(Some(rows))
}

/// Plans the job that made a version again, from its receipt and against the versions that it read.
fn plan_replay(asker: &Planner, table: &TableName) -> Result<Plan> {
    let (receipt, past) = match verify::find_replayable(asker, table)? {
        Replayable::Job { receipt, past } => (receipt, past),
        Replayable::Skipped(rows) => return Ok(answer(rows)),
    };
    let request = verify::request_of(&receipt, asker.context.request)?;
    let mut replay = Replay::of(&receipt);
    let plan_again = || {
        let mut planner = Planner::new(&request, Repairs::Forbidden, past)?;
        let statement = read_statement(&planner.context)?;
        // A receipt is only text from a table, so whatever it says must change nothing.
        planner.disarm();
        let plan = plan_statement(&mut planner, statement)?;
        (asker.context.catalogs).take_read_lock_of(&planner.context.catalogs);
        Ok(plan)
    };
    match plan_again().map_err(|error: Error| replay.explain(error))? {
        Plan::Job(job) if matches!(job.action, Action::Write(_)) => {
            let Receipt { inputs, .. } = *receipt;
            let changed = inputs
                .into_iter()
                .filter(|input| !job.inputs.contains(input));
            replay.changed = changed.map(|input| input.location).collect();
            replay.changed.dedup();
            Ok(job.into_dry_run(DryRun::Replay(replay)))
        }
        _ => Err(verify::cannot_replay(
            "its statement no longer writes anything",
        )),
    }
}

fn on_planner_thread<T: Send>(run: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let cancellation = Cancellation::current();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .name("planner".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || cancellation.run(run))
            .map_err(|error| Error::io("start the planner", &error))?;
        thread
            .join()
            .unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref())))
    })
}
