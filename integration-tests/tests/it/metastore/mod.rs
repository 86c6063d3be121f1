//! Tables in a real Hive Metastore, which Spark writes and reads too.

mod appends;
mod avro;
mod clocks;
mod definitions;
mod delta;
mod faults;
mod landing;
mod managed;
mod model;
mod neighbours;
mod orc;
mod partitions;
mod properties;
mod reads;
mod reruns;
mod statement_faults;
mod views;
mod writes;

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Sandbox, spark};

/// The table `t` has the ids 0 to 2 in the partitions 0 to 2, written by Spark.
fn three_partitions(database: &str) -> Sandbox {
    let mut sandbox = Sandbox::with_database(database);
    sandbox.set("REDEAL_ALLOW_PATH", ".");
    spark(&format!(
        "CREATE EXTERNAL TABLE {database}.t (id bigint) PARTITIONED BY (p int) STORED AS PARQUET LOCATION '{}';
         INSERT INTO {database}.t SELECT id, id FROM range(3)",
        sandbox.path("db/t").display()
    ));
    sandbox
}

/// As Spark reads them, and redeal too.
#[track_caller]
fn ids(sandbox: &Sandbox, table: &str) -> Value {
    let query = |table: &str| format!("SELECT id FROM {table} ORDER BY id");
    let theirs = Value::from_iter(
        spark(&query(table))
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[0].clone()),
    );
    assert_eq!(
        json!(Vec::from_iter(
            sandbox
                .sql(&query(&format!("hive.{table}")))
                .iter()
                .map(|row| &row["id"])
        )),
        theirs
    );
    theirs
}

/// A line of what Spark shows of a partition.
fn fact(table: &str, partition: &str, name: &str) -> String {
    let lines = spark(&format!(
        "DESCRIBE EXTENDED {table} PARTITION ({partition})"
    ));
    lines
        .as_array()
        .unwrap()
        .iter()
        .find(|line| line[0] == name)
        .unwrap()[1]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The parameters, the location and the columns in the entry of `db.t`, or of `db.t p=1`.
fn entry(name: &str) -> Value {
    spark(&format!("ENTRY {name}"))[0][0].take()
}

/// The names of a table's partitions, as Spark lists them.
fn partitions(table: &str) -> Value {
    let rows = spark(&format!("SHOW PARTITIONS {table}"));
    Value::from_iter(rows.as_array().unwrap().iter().map(|row| row[0].clone()))
}

/// Puts a file of text in a folder, as a program does that lands data. Returns the folder's path.
fn land(sandbox: &Sandbox, folder: &str, text: &str) -> String {
    let folder = sandbox.path(folder);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("data"), text).unwrap();
    folder.display().to_string()
}

/// The number of data files below a folder.
fn data_files(sandbox: &Sandbox, folder: &str) -> usize {
    let contents = sandbox.contents(folder);
    let is_data = |path: &&String| {
        let name = path.rsplit('/').next().unwrap();
        name.starts_with("part-")
    };
    contents.keys().filter(is_data).count()
}

/// Runs a script, and then again with the same job key, when it must change nothing.
#[track_caller]
fn run_twice_with_one_key(sandbox: &Sandbox, script: &str) {
    for _ in 0..2 {
        let run = sandbox.start_sql(&["--job-key", "k"], script);
        run.wait().succeeded();
    }
}
