//! Resolves the names of one statement. Each table is pinned once, however often the statement names it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, cast};
use datafusion::scalar::ScalarValue;
use redeal_common::{Digest, Error, Result};
use redeal_table::{Location, Snapshot, Source, TypeStyle, open_parquet};

use crate::Request;
use crate::dialect::{self, SparkTypes};
use crate::errors::{to_datafusion, unsupported};
use crate::functions::{FUNCTIONS, Random};
use crate::range::Range;
use crate::scan::{ScanLog, Table};
use crate::syntax::{Spellings, TableName};

pub(crate) struct Catalog<'a> {
    pub request: &'a Request,
    pub state: SessionState,
    pub spellings: RefCell<Spellings>,
    /// The job's key, for the random functions that are evaluated while it is planned.
    pub key: Cell<Digest>,
    pub scans: Arc<Mutex<ScanLog>>,
    call_sites: Cell<u32>,
    snapshots: RefCell<HashMap<Location, Arc<Snapshot>>>,
    folders: RefCell<HashMap<Location, Arc<Source>>>,
}

impl<'a> Catalog<'a> {
    pub fn new(request: &'a Request, spellings: Spellings) -> Self {
        Self {
            request,
            state: dialect::session_state(&request.settings.timezone),
            spellings: RefCell::new(spellings),
            key: Cell::new(request.key(None)),
            scans: Arc::default(),
            call_sites: Cell::new(0),
            snapshots: RefCell::default(),
            folders: RefCell::default(),
        }
    }

    /// Where the Delta table of this name is, or would be.
    pub fn root(&self, table: &TableName) -> Result<Location> {
        let plain = |name: &str| {
            let valid = name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') && !name.is_empty();
            valid.then(|| name.to_owned()).ok_or_else(|| {
                Error::invalid(format!("`{name}` is not a valid name: it may hold letters, digits, _ and -"))
                    .with_hint("to read files, write parquet.`path` or delta.`path`")
            })
        };
        match table.qualifier.as_deref() {
            None | Some("default") => Ok(self.request.warehouse.join(&plain(&table.name)?)),
            Some("delta") => Location::parse(&table.name, &self.request.working_directory),
            Some(format) if TableName::is_format(format) => Err(Error::invalid(format!(
                "{table} is not a Delta table, and plain files cannot be changed atomically"
            ))
            .with_hint("copy the files into a table with CREATE TABLE … AS SELECT")),
            Some(database) => Ok(self.request.warehouse.join(&(plain(database)? + ".db")).join(&plain(&table.name)?)),
        }
    }

    pub fn snapshot(&self, table: &TableName) -> Result<Option<Arc<Snapshot>>> {
        let root = self.root(table)?;
        // Two names for one table must get one version, or a job could read a version that it does not replace.
        let root = root.resolved();
        let mut pinned = self.snapshots.borrow_mut();
        if !pinned.contains_key(&root) {
            let latest = Snapshot::open(&root, None, &self.request.access)?;
            pinned.extend(latest.map(|snapshot| (root.clone(), Arc::new(snapshot))));
        }
        Ok(pinned.get(&root).cloned())
    }

    pub fn existing(&self, table: &TableName) -> Result<Arc<Snapshot>> {
        let root = self.root(table)?;
        self.snapshot(table)?
            .ok_or_else(|| Error::invalid(format!("the table {table} does not exist: there is no Delta log in {root}")))
    }

    fn folder(&self, path: &str) -> Result<Arc<Source>> {
        let path = Location::parse(path, &self.request.working_directory)?;
        if let Some(pinned) = self.folders.borrow().get(&path) {
            return Ok(Arc::clone(pinned));
        }
        let source = Arc::new(open_parquet(&path, &self.request.access)?);
        self.folders.borrow_mut().insert(path, Arc::clone(&source));
        Ok(source)
    }

    fn table(&self, name: &TableName) -> Result<Table> {
        let (source, snapshot) = match name.qualifier.as_deref() {
            Some("parquet") => (self.folder(&name.name)?, None),
            Some(format) if format != "delta" && TableName::is_format(format) => {
                return Err(unsupported(format!("reading {format}.`…`"))
                    .with_hint("sources are Parquet files and Delta tables"));
            }
            _ => self.existing(name).map(|snapshot| (Arc::clone(&snapshot.source), Some(snapshot)))?,
        };
        let rename = |name: &str| self.spellings.borrow_mut().note_column(name);
        let style = TypeStyle { stored: false, zone: &self.request.settings.timezone, rename: &rename };
        let schema = Schema::new(source.schema.fields().iter().map(|field| style.field(field)).collect::<Fields>());
        let timezone = self.request.settings.timezone.clone();
        Ok(Table {
            name: name.to_string(),
            source,
            snapshot,
            schema: Arc::new(schema),
            timezone,
            log: Arc::clone(&self.scans),
        })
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
        if name.catalog().is_some() {
            return Err(to_datafusion(unsupported("a table name of three parts")));
        }
        let name = TableName { qualifier: name.schema().map(str::to_owned), name: name.table().to_owned() };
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

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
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
