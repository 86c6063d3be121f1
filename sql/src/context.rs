//! What the planning of one statement has pinned and noted so far.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use redeal_common::{Error, Result};
use redeal_formats::BadRecordSettings;
use redeal_formats::columns::char_length;
use redeal_formats::{Type, Zone};
use redeal_storage::Location;
use redeal_table::{Catalogs, CatalogsConfig, Notices, PastVersions, ScanFiles, TableName, Target};

use crate::input::{FILE_NAME, ROW_ID};
use crate::logical::{Builder, Column, Plan, Query};
use crate::names::Expansion;
use crate::request::Request;
use crate::scan::{Scanned, TableScan};
use crate::session::SessionState;

/// The state that the binder and the planners of one statement share.
pub(crate) struct Context<'a> {
    pub request: &'a Request,
    pub builder: Builder,
    pub catalogs: Catalogs<'a>,
    pub notices: Notices,
    /// Whether the statement has named a table so far.
    pub reads_files: Cell<bool>,
    /// The views and functions whose texts are being bound, the outermost first.
    pub expansions: RefCell<Vec<Expansion>>,
    /// Whether the statement asks only for the names and types of columns.
    pub only_describes: Cell<bool>,
    bad_records: BadRecordSettings,
    /// The stored views and functions that the statement has used so far.
    pub stored: RefCell<SessionState>,
    /// The first temporary thing that the statement has used.
    pub first_temporary: RefCell<Option<String>>,
    /// The table that holds the source of a `FROM … INSERT … INSERT`.
    pub source_copy: RefCell<Option<TableName>>,
    /// The resolved folder of the table that the statement changes.
    pub target_root: RefCell<Option<Location>>,
    /// Whether key queries are run, if the request has a runner.
    pub runs_key_queries: Cell<bool>,
    /// What `EXPLAIN` says of each key query so far.
    pub key_queries: RefCell<Vec<String>>,
}

impl<'a> Context<'a> {
    /// Starts to plan a request. `past` is empty unless a job is being replayed.
    pub fn new(request: &'a Request, past: PastVersions) -> Result<Self> {
        let notices = Notices::default();
        let bad_records_path = request.settings.bad_records_path.as_deref();
        let folder = bad_records_path
            .map(|path| {
                Location::parse(path, &request.working_directory)?
                    .resolved()
                    .text()
            })
            .transpose()?;
        let bad_records = BadRecordSettings {
            folder,
            is_permissive: request.settings.permissive,
        };
        let catalogs = Catalogs::new(CatalogsConfig {
            job: request.job,
            restarts: request.restarts,
            warehouse: request.warehouse.clone(),
            servers: &request.catalogs,
            usual_catalog: request.settings.catalog.clone(),
            database: request.settings.database.clone(),
            working_directory: request.working_directory.clone(),
            access: request.access.clone(),
            notices: notices.clone(),
            zone: Zone::new(&request.settings.timezone)?,
            drops_nanoseconds: request.settings.drop_nanoseconds,
            bad_records: bad_records.clone(),
            past,
            imagined: request.imagined.as_deref(),
            session: request.session.id.clone(),
            temporary_tables: request.session.tables.clone(),
            syntax: request,
        });
        Ok(Self {
            request,
            builder: Builder::new(&request.settings, request.key(None))?,
            catalogs,
            notices,
            reads_files: Cell::new(false),
            expansions: RefCell::default(),
            only_describes: Cell::new(false),
            bad_records,
            stored: RefCell::default(),
            first_temporary: RefCell::default(),
            source_copy: RefCell::default(),
            target_root: RefCell::default(),
            runs_key_queries: Cell::new(true),
            key_queries: RefCell::default(),
        })
    }

    /// Returns a name such that no temporary table hides what it stands for.
    pub fn stored_name(&self, name: &TableName) -> TableName {
        let database = self.request.settings.current_database();
        self.catalogs.as_meant_in(&database, name)
    }

    /// New columns for these fields.
    pub fn columns_for(&self, fields: &Fields) -> Vec<Column> {
        let column = |field: &Field| Column {
            char_length: char_length(field),
            ..self
                .builder
                .column(field.name(), Type::from_arrow(field.data_type()))
        };
        fields.iter().map(|field| column(field)).collect()
    }

    /// The fields that hold the values of these columns.
    pub fn fields_of(&self, columns: &[Column]) -> Fields {
        columns
            .iter()
            .map(|column| {
                Field::new(
                    &*column.name,
                    column.data_type.to_arrow(&self.builder.zone),
                    true,
                )
            })
            .collect()
    }

    /// The schema by which a task reads these columns from files.
    pub fn scan_schema(&self, columns: &[Column]) -> SchemaRef {
        let in_lower_case = |field: &Field| field.clone().with_name(field.name().to_lowercase());
        Arc::new(Schema::new(
            self.fields_of(columns)
                .iter()
                .map(|field| in_lower_case(field))
                .collect::<Fields>(),
        ))
    }

    /// Reads the columns of a table, and then the name of each row's file.
    pub fn scan(&self, name: &TableName) -> Result<Query> {
        let table = self.catalogs.table(name)?;
        let columns = self.columns_for(table.definition()?.schema.fields());
        let file_name = self.builder.column(FILE_NAME, Type::String);
        let null_text = table.null_text();
        let keys = table.definition()?.partition_positions();
        let rows = self.read(
            name.to_string(),
            Scanned::Table(table),
            columns,
            Some(file_name),
        );
        match null_text {
            Some(text) => self.with_nulls(rows, &text, &keys),
            None => Ok(rows),
        }
    }

    /// Replaces a text by NULL in the STRING columns that a scan reads from files. Those are all
    /// but the partition columns at the positions `keys`, and the last.
    fn with_nulls(&self, rows: Query, text: &str, keys: &[usize]) -> Result<Query> {
        let builder = &self.builder;
        let mut values = Vec::new();
        for (at, column) in rows.columns.iter().enumerate() {
            let is_stored = !keys.contains(&at) && at + 1 < rows.columns.len();
            let mut value = column.expr();
            if is_stored && column.data_type == Type::String {
                let is_value = builder.call("<>", vec![value.clone(), builder.string(text)])?;
                value = builder.only_if(is_value, value);
            }
            values.push((column.name.clone(), value));
        }
        let mut replaced = builder.select(rows.plan, values);
        for (new, old) in replaced.columns.iter_mut().zip(&rows.columns) {
            new.char_length = old.char_length;
        }
        Ok(replaced)
    }

    /// Reads the rows that a job may change: the columns of its target, and then their ids.
    pub fn numbered_rows(&self, target: &Target) -> Result<Query> {
        let base = target
            .base
            .clone()
            .ok_or_else(|| Error::internal("a new table has no rows"))?;
        let columns = self.columns_for(target.definition.schema.fields());
        Ok(self.read(
            target.definition.root.to_string(),
            Scanned::Table(base),
            columns,
            Some(self.builder.column(ROW_ID, Type::BigInt)),
        ))
    }

    /// Reads some of the target's files, with the columns that the job gives the target.
    pub fn scan_files(&self, target: &Target, files: ScanFiles) -> Query {
        let definition = &target.definition;
        self.scan_chosen(
            definition.root.to_string(),
            definition.schema.fields(),
            files,
        )
    }

    /// Reads some files of a table.
    pub fn scan_chosen(&self, name: String, table: &Fields, files: ScanFiles) -> Query {
        let columns = self.columns_for(table);
        self.read(name, Scanned::Files(Arc::new(files)), columns, None)
    }

    /// Reads a table's columns, and then one that the scan makes up, whose name keeps its capitals.
    fn read(
        &self,
        name: String,
        scanned: Scanned,
        mut columns: Vec<Column>,
        made_up: Option<Column>,
    ) -> Query {
        self.reads_files.set(true);
        let mut fields = self.scan_schema(&columns).fields().to_vec();
        fields.extend(self.fields_of(made_up.as_slice()).iter().cloned());
        columns.extend(made_up);
        let target_root = self.target_root.borrow();
        let scan = TableScan {
            is_target: target_root.as_ref().is_some_and(|root| scanned.is_at(root)),
            name,
            scanned,
            schema: Arc::new(Schema::new(fields)),
            zone: self.builder.zone.clone(),
            drops_nanoseconds: self.request.settings.drop_nanoseconds,
            bad_records: self.bad_records.clone(),
            input_size: self.request.settings.input_size,
            access: self.request.access.clone(),
        };
        let plan = Plan::Scan {
            source: Arc::new(scan),
            columns: columns.iter().cloned().zip(0..).collect(),
            filters: Vec::new(),
        };
        Query { plan, columns }
    }
}
