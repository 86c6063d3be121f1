//! Tables in a real Hive Metastore, which Spark writes and reads too.

mod clocks;
mod faults;
mod neighbours;
mod properties;
mod reads;
mod reruns;
mod writes;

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
