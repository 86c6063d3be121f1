//! What DataFusion asks about while it plans one statement: tables, functions and types.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF, cast,
};
use datafusion::scalar::ScalarValue;
use redeal_common::{Digest, Error, Result};
use redeal_table::{Entry, HiveTable, Location, Snapshot, Source, Target, TypeStyle};

use crate::dialect::{self, Relations, SparkTypes};
use crate::errors::{invalid, to_datafusion};
use crate::functions::{FUNCTIONS, Random};
use crate::names::{Pinned, QualifiedName};
use crate::range::Range;
use crate::scan::{ScanLog, Table};
use crate::syntax::{Spellings, TableName};
use crate::{ROW_ID, Request};

pub(crate) struct Catalog<'a> {
    pub request: &'a Request,
    pub state: SessionState,
    pub spellings: RefCell<Spellings>,
    /// The job's key, for the random functions that are evaluated while it is planned.
    pub key: Cell<Digest>,
    pub notices: RefCell<Vec<String>>,
    scans: Arc<Mutex<ScanLog>>,
    call_sites: Cell<u32>,
    pub entries: RefCell<HashMap<QualifiedName, Option<Entry>>>,
    pub snapshots: RefCell<HashMap<Location, Arc<Snapshot>>>,
    pub folders: RefCell<HashMap<TableName, Arc<Source>>>,
    pub hive_tables: RefCell<HashMap<QualifiedName, Option<Arc<HiveTable>>>>,
    pub past: Past,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

/// For a replay, what the latest version of each table was, if it had one.
pub(crate) type Past = HashMap<Location, Option<u64>>;

impl<'a> Catalog<'a> {
    pub fn new(request: &'a Request, spellings: Spellings) -> Self {
        Self {
            request,
            state: dialect::session_state(&request.settings.timezone),
            spellings: RefCell::new(spellings),
            key: Cell::new(request.key(None)),
            scans: Arc::default(),
            call_sites: Cell::new(0),
            notices: RefCell::default(),
            relation_planners: [Arc::new(Relations)],
            entries: RefCell::default(),
            snapshots: RefCell::default(),
            folders: RefCell::default(),
            hive_tables: RefCell::default(),
            past: Past::default(),
        }
    }

    pub fn notify(&self, notice: String) {
        self.notices.borrow_mut().push(notice);
    }

    pub fn scans(&self) -> MutexGuard<'_, ScanLog> {
        self.scans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A table's columns as queries see them.
    pub fn visible_columns(&self, stored: &Schema) -> SchemaRef {
        let rename = |name: &str| self.spellings.borrow_mut().note_column(name);
        let style = TypeStyle { stored: false, zone: &self.request.settings.timezone, rename: &rename };
        Arc::new(Schema::new(stored.fields().iter().map(|field| style.field(field)).collect::<Fields>()))
    }

    fn table(&self, name: &TableName) -> Result<Table> {
        let Pinned { source, snapshot, hive } = self.pinned(name)?;
        let (schema, timezone) = (self.visible_columns(&source.schema), self.request.settings.timezone.clone());
        Ok(Table { name: name.to_string(), source, snapshot, hive, schema, timezone, log: Arc::clone(&self.scans) })
    }

    /// The rows that a job may change: the columns of its target, and then their ids.
    pub fn numbered_rows(&self, target: &Target, alias: &str) -> Result<LogicalPlan> {
        let base = target.base.as_ref().ok_or_else(|| Error::internal("a new table has no rows"))?;
        self.scan_of(target, Arc::clone(&base.source), alias, true)
    }

    /// Reads some of the target's files, with the columns that the job gives it.
    pub fn scan_of(&self, target: &Target, source: Arc<Source>, alias: &str, with_ids: bool) -> Result<LogicalPlan> {
        let ids = with_ids.then(|| Arc::new(Field::new(ROW_ID, DataType::Int64, true)));
        let columns: Fields =
            self.visible_columns(&target.definition.schema).fields().iter().cloned().chain(ids).collect();
        let (timezone, log) = (self.request.settings.timezone.clone(), Arc::clone(&self.scans));
        let name = target.definition.root.to_string();
        let table = Table {
            name,
            source,
            snapshot: target.base.clone(),
            hive: None,
            schema: Arc::new(Schema::new(columns)),
            timezone,
            log,
        };
        let scan = LogicalPlanBuilder::scan(TableReference::bare(alias), provider_as_source(Arc::new(table)), None);
        scan.and_then(LogicalPlanBuilder::build).map_err(invalid)
    }

    /// The value of an expression that refers to no column.
    pub fn evaluate(&self, expr: Expr) -> datafusion::common::Result<ScalarValue> {
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
        let one_row = arrow::array::RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
        let value = self.state.create_physical_expr(expr, &DFSchema::empty())?.evaluate(&one_row)?;
        ScalarValue::try_from_array(&value.into_array(1)?, 0)
    }
}

impl ContextProvider for Catalog<'_> {
    fn get_table_source(&self, name: TableReference) -> datafusion::common::Result<Arc<dyn TableSource>> {
        let options = self.spellings.borrow().options_named(name.catalog());
        let name = TableName {
            qualifier: name.schema().filter(|name| !name.is_empty()).map(str::to_owned),
            name: name.table().to_owned(),
            options,
        };
        Ok(provider_as_source(Arc::new(self.table(&name).map_err(to_datafusion)?)))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> datafusion::common::Result<Arc<dyn TableSource>> {
        if name != "range" {
            return plan_err!("there is no table function {name}()");
        }
        let bound = |argument| match self.evaluate(cast(argument, DataType::Int64))? {
            ScalarValue::Int64(bound) => Ok(bound),
            _ => Ok(None),
        };
        let bounds = arguments.into_iter().map(bound).collect::<datafusion::common::Result<Vec<_>>>()?;
        Ok(provider_as_source(Arc::new(Range::new(&bounds)?)))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(SparkTypes { timezone: self.request.settings.timezone.clone() }))
    }

    /// Each call of a random function gets a generator of its own.
    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        FUNCTIONS.scalars.get(name).cloned().or_else(|| {
            let random = Random::named(name, self.call_sites.get(), self.key.get(), (u32::MAX, 0))?;
            self.call_sites.update(|sites| sites + 1);
            Some(random)
        })
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        FUNCTIONS.higher_order.get(name).filter(|_| name.contains(char::is_uppercase)).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        FUNCTIONS.aggregates.get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        FUNCTIONS.windows.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        sorted_names(&FUNCTIONS.scalars)
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        sorted_names(&FUNCTIONS.aggregates)
    }

    fn udwf_names(&self) -> Vec<String> {
        sorted_names(&FUNCTIONS.windows)
    }
}

/// For DataFusion's suggestion of a near name.
fn sorted_names<T>(functions: &HashMap<String, T>) -> Vec<String> {
    let mut names: Vec<_> = functions.keys().filter(|name| !name.contains(char::is_uppercase)).cloned().collect();
    names.sort();
    names
}
