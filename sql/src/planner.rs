use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use arrow::datatypes::{Fields, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, VisitMut};
use redeal_common::{Digest, Error, Hasher, Result};
use redeal_proto::{GatherSink, sink};
use redeal_table::{Access, Location, Snapshot, Target, TypeStyle};

use crate::catalog::Catalog;
use crate::create::new_target;
use crate::dialect::{count_first_rows, normalize_keys};
use crate::errors::invalid;
use crate::explain::explain;
use crate::stages::split;
use crate::syntax::{CreateTable, Insert, Rewriter, Statement, TableName, parse, visible_name};
use crate::write::{Naming, check_may_overwrite, plan_write};
use crate::{Action, JobPlan, Overwrite, Plan, Settings, Stage, WritePlan};

/// Plans are walked by recursion. Stack that is not used costs only address space.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub sql: String,
    /// With the job's time pinned.
    pub settings: Settings,
    pub seed: u64,
    /// The statement's position in its script.
    pub ordinal: u32,
    pub job_key: Option<String>,
    pub warehouse: Location,
    pub working_directory: PathBuf,
    pub access: Access,
}

impl Request {
    /// The id of the Delta transaction that stands for the job's key. Stored tables hold it, so it never changes.
    pub fn transaction(&self) -> Option<String> {
        let mut digest = Hasher::default();
        digest.field(self.job_key.as_ref()?).number(self.ordinal.into()).field(self.sql.trim());
        Some(format!("redeal-job-key-{}", digest.finish()))
    }

    /// Two statements of a script, or two runs on successive versions of a table, draw different numbers.
    pub(crate) fn key(&self, target_version: Option<u64>) -> Digest {
        let version = target_version.map_or(0, |version| version + 1);
        Hasher::default().number(self.seed).number(self.ordinal.into()).number(version).finish()
    }
}

/// Pins the statement's tables and plans it. Returns the plan with any notices for the user. It blocks.
pub fn plan(request: &Request) -> Result<(Plan, Vec<String>)> {
    let run = || {
        let (statement, spellings) = parse(&request.sql)?;
        let mut planner = Planner {
            catalog: Catalog::new(request, spellings),
            transaction: request.transaction(),
            notices: Vec::new(),
        };
        Ok((planner.statement(statement)?, planner.notices))
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("planner".into()).stack_size(STACK_BYTES).spawn_scoped(scope, run);
        let thread = thread.map_err(|error| Error::io("start the planner", &error))?;
        thread.join().unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref())))
    })
}

struct Planner<'a> {
    catalog: Catalog<'a>,
    transaction: Option<String>,
    notices: Vec<String>,
}

impl Planner<'_> {
    fn statement(&mut self, statement: Statement) -> Result<Plan> {
        match statement {
            Statement::Query(query) => self.query(query),
            Statement::Insert(insert) => self.insert(*insert),
            Statement::CreateTable(create) => self.create_table(*create),
            Statement::Explain(inner) => {
                self.transaction = None;
                match self.statement(*inner)? {
                    Plan::Job(job) => Ok(Plan::Answer(Some(explain(&job)?))),
                    answer => Ok(answer),
                }
            }
        }
    }

    /// Asked before the statement's sources are looked at, since a job that is done may no longer have them.
    fn already_done(&self, table: &TableName, snapshot: &Snapshot) -> Result<Option<Plan>> {
        let version = self.transaction.as_ref().map_or(Ok(None), |id| snapshot.version_of_transaction(id))?;
        Ok(version.map(|version| Plan::Skipped { table: table.to_string(), version }))
    }

    fn query(&mut self, query: Box<ast::Query>) -> Result<Plan> {
        let logical = self.logical_plan(query)?;
        let physical = physical_plan(&self.catalog, &logical)?;
        let stages = split(&physical, sink::Kind::Gather(GatherSink { plain: true })).map_err(invalid)?;
        let rename = |name: &str| self.catalog.spellings.borrow().restore(visible_name(name));
        let style = TypeStyle { stored: false, zone: &self.catalog.request.settings.timezone, rename: &rename };
        let columns: Fields = logical.schema().fields().iter().map(|field| style.field(field)).collect();
        Ok(self.job(stages, Action::Query(Arc::new(Schema::new(columns)))))
    }

    fn insert(&mut self, insert: Insert) -> Result<Plan> {
        let snapshot = self.catalog.existing(&insert.table)?;
        if let Some(skipped) = self.already_done(&insert.table, &snapshot)? {
            return Ok(skipped);
        }
        self.catalog.key.set(self.catalog.request.key(Some(snapshot.version)));
        let target = Target::existing(snapshot)?;
        if insert.overwrite {
            check_may_overwrite(&target)?;
        }
        let mut naming = Naming { partition: Vec::new(), columns: insert.columns, by_name: insert.by_name };
        for (column, value) in insert.partition {
            naming.partition.push((column, value.map(|value| self.constant(value)).transpose()?));
        }
        let query = self.logical_plan(insert.query)?;
        let (stages, replaced) = plan_write(&self.catalog, &target, query, &naming, &mut self.notices)?;
        self.write(&insert.table, target, stages, insert.overwrite.then_some(replaced))
    }

    fn create_table(&mut self, mut create: CreateTable) -> Result<Plan> {
        if let Some(snapshot) = self.catalog.snapshot(&create.table)? {
            if let Some(skipped) = self.already_done(&create.table, &snapshot)? {
                return Ok(skipped);
            }
            let exists = format!("the table {} already exists", create.table);
            if !create.if_not_exists {
                return Err(Error::invalid(exists).with_hint("to replace its rows, use INSERT OVERWRITE"));
            }
            self.notices.push(exists);
            return Ok(Plan::Answer(None));
        }
        let query = create.query.take().map(|query| self.logical_plan(query)).transpose()?;
        let target =
            new_target(&self.catalog, &create, query.as_ref().map(|query| query.schema().fields()), &mut self.notices)?;
        let stages = match query {
            Some(query) => {
                let columns = target.definition.schema.fields().iter().map(|field| field.name().clone()).collect();
                plan_write(&self.catalog, &target, query, &Naming { columns, ..Naming::default() }, &mut self.notices)?
                    .0
            }
            None => Vec::new(),
        };
        self.write(&create.table, target, stages, None)
    }

    fn write(
        &self,
        table: &TableName,
        target: Target,
        stages: Vec<Stage>,
        overwrite: Option<Overwrite>,
    ) -> Result<Plan> {
        let scans = std::mem::take(&mut self.catalog.scans.lock().unwrap_or_else(PoisonError::into_inner).partitions);
        let read = scans
            .into_iter()
            .filter(|(location, _)| *location == target.definition.root)
            .map(|(_, filter)| filter)
            .collect();
        let row_count_guard = self.catalog.request.settings.row_count_guard(&target.definition.properties)?;
        let transaction = self.transaction.clone();
        let write = WritePlan { table: table.to_string(), target, overwrite, read, row_count_guard, transaction };
        Ok(self.job(stages, Action::Write(Box::new(write))))
    }

    fn job(&self, stages: Vec<Stage>, action: Action) -> Plan {
        let mut inputs = std::mem::take(&mut self.catalog.scans.lock().unwrap_or_else(PoisonError::into_inner).inputs);
        inputs.sort_by(|a, b| (&a.location, &a.listing_digest).cmp(&(&b.location, &b.listing_digest)));
        Plan::Job(Box::new(JobPlan { stages, key: self.catalog.key.get(), inputs, action }))
    }

    /// The query with its types resolved, not yet optimized.
    fn logical_plan(&self, mut query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.rewrite(&mut query)?;
        let plan = SqlToRel::new(&self.catalog).sql_statement_to_plan(ast::Statement::Query(query)).map_err(invalid)?;
        let state = &self.catalog.state;
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ()).map_err(invalid)
    }

    fn constant(&self, mut expr: ast::Expr) -> Result<datafusion::scalar::ScalarValue> {
        self.rewrite(&mut expr)?;
        let expr = SqlToRel::new(&self.catalog).sql_to_expr(expr, &DFSchema::empty(), &mut PlannerContext::new());
        expr.and_then(|expr| self.catalog.evaluate(expr)).map_err(|error| invalid(error).at("in PARTITION"))
    }

    fn rewrite(&self, node: &mut impl VisitMut) -> Result<()> {
        Rewriter::new(&mut self.catalog.spellings.borrow_mut(), self.catalog.request.settings.now()?).rewrite(node)
    }
}

pub(crate) fn physical_plan(catalog: &Catalog, logical: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let optimized =
        catalog.state.optimize(logical).and_then(count_first_rows).and_then(normalize_keys).map_err(invalid)?;
    let planner = DefaultPhysicalPlanner::default();
    futures::executor::block_on(planner.create_physical_plan(&optimized, &catalog.state)).map_err(invalid)
}
