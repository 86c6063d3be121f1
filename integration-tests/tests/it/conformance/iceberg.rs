//! Iceberg tables in each kind of catalog. pyiceberg is their other reader.

use std::any::Any;

use redeal_common::Phase;

use super::fixture::{
    Atomicity, Fixture, Row, Writable, gated_sandbox, query_of, restate_with, rows_from_pairs,
    select_all,
};
use super::job::Job;
use crate::harness::{Ministack, RestCatalog, Sandbox};

pub struct IcebergTable {
    _server: Box<dyn Any>,
    sandbox: Sandbox,
    catalog: &'static str,
    /// The table's name within its catalog.
    own_name: String,
    folder: &'static str,
}

pub fn in_rest_catalog(_test_name: &str) -> IcebergTable {
    let mut sandbox = gated_sandbox();
    IcebergTable {
        _server: Box::new(RestCatalog::start(&mut sandbox)),
        sandbox,
        catalog: "lake",
        own_name: "db.t".into(),
        folder: "lake/db/t",
    }
}

pub fn in_glue(_test_name: &str) -> IcebergTable {
    let mut sandbox = gated_sandbox();
    let server = Ministack::start(&mut sandbox);
    sandbox.sql("CREATE DATABASE lake.db LOCATION 'db'");
    IcebergTable {
        _server: Box::new(server),
        sandbox,
        catalog: "lake",
        own_name: "db.t".into(),
        folder: "db/t",
    }
}

pub fn in_metastore(test_name: &str) -> IcebergTable {
    let mut sandbox = Sandbox::with_database(test_name);
    sandbox.allow_gates();
    IcebergTable {
        _server: Box::new(()),
        sandbox,
        catalog: "hive",
        own_name: format!("{test_name}.t"),
        folder: "db/t",
    }
}

impl IcebergTable {
    fn name(&self) -> String {
        format!("{}.{}", self.catalog, self.own_name)
    }

    fn versions(&self) -> usize {
        let history = format!("DESCRIBE HISTORY {}", self.name());
        self.sandbox.sql(&history).len()
    }
}

impl Fixture for IcebergTable {
    const WRITABLE: Writable = Writable::Always;
    const ATOMICITY: Atomicity = Atomicity::Table;

    fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    fn folder(&self) -> &str {
        self.folder
    }

    fn create(&self, rows: &[Row]) {
        let name = self.name();
        let query = query_of(rows);
        self.sandbox.sql(&format!(
            "CREATE TABLE {name} USING iceberg PARTITIONED BY (p) AS {query}"
        ));
    }

    fn add_statement(&self, rows: &[Row]) -> String {
        restate_with(&self.name(), rows)
    }

    fn overwrite_statement(&self, rows: &[Row]) -> String {
        format!("INSERT OVERWRITE {} {}", self.name(), query_of(rows))
    }

    fn read_with_redeal(&self) -> Vec<Row> {
        select_all(&self.sandbox, &self.name())
    }

    fn read_with_other_engine(&self) -> Vec<Row> {
        rows_from_pairs(&self.sandbox.pyiceberg("rows", &[&self.own_name]))
    }

    /// The job's manifests are written, and the catalog has not been asked.
    fn crash_during_commit(&self, job: &Job) {
        job.kill_at(Phase::Commit, 0);
    }

    fn crash_after_commit(&self, job: &Job) {
        let before = self.versions();
        job.kill_once(|| self.versions() > before);
    }
}
