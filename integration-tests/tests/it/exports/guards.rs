//! What an overwrite must never delete.

use std::os::unix::fs::symlink;

use redeal_common::Phase;

use super::{put, text_of};
use crate::harness::{Cluster, Sandbox};

#[test]
fn a_mistyped_path_destroys_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE DATABASE d; CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS id, 1 AS p;
         CREATE TABLE outside LOCATION 'lake/outside' AS SELECT 1 AS id;
         COPY (SELECT 1 AS id) TO 'exports/monday'",
    );
    for path in [
        "days/day=1/part-0.csv",
        "jobs/nightly.sql",
        "home/.bashrc",
        "hudi/.hoodie/hoodie.properties",
        "iceberg/metadata/v1.metadata.json",
        "acid/delta_0001_0001/bucket_0",
        "stream/_spark_metadata/0",
        "links/a.csv",
    ] {
        put(&sandbox, path, "1\n");
    }
    symlink(sandbox.path("warehouse/t"), sandbox.path("alias")).unwrap();
    symlink(sandbox.path("jobs"), sandbox.path("links/jobs")).unwrap();
    let contents = || {
        let mut all = sandbox.contents(".");
        all.retain(|path, _| path != "report.jsonl" && !path.starts_with("scratch"));
        all
    };
    let before = contents();

    for (folder, cause) in [
        ("warehouse", "it is the warehouse"),
        (".", "it is the warehouse, or holds it"),
        ("warehouse/d.db", "a database of the warehouse"),
        (
            "warehouse/_redeal.catalog",
            "records of a table or of a warehouse",
        ),
        ("warehouse/t", "is a Delta table"),
        ("alias", "is a Delta table"),
        ("exports/../warehouse/t", "is a Delta table"),
        ("warehouse/t/p=1", "inside the table"),
        ("warehouse/t/_delta_log", "records of a table"),
        ("lake", "is a Delta table"),
        ("hudi", "is a Hudi table"),
        ("hudi/day=1", "inside the table"),
        ("iceberg", "is an Iceberg table"),
        ("iceberg/data", "inside the table"),
        ("acid", "is a Hive ACID table"),
        ("stream", "_spark_metadata"),
        ("days/", "day=1/part-0.csv, which may belong to a table"),
        ("exports", "to another export"),
        ("jobs", "nightly.sql, which does not look like a data file"),
        ("home", ".bashrc"),
        ("links", "a symbolic link"),
        ("jobs/nightly.sql", "it is a file"),
        ("", "a path is empty"),
    ] {
        let export = format!("INSERT OVERWRITE DIRECTORY '{folder}' USING csv SELECT 1");
        sandbox.try_sql(&export).failed(2, &[cause]);
    }
    let elsewhere = Sandbox::new();
    let warehouse = elsewhere.path("warehouse");
    let flags = ["--warehouse", warehouse.to_str().unwrap()];
    let in_place = sandbox.start_sql(&flags, "INSERT OVERWRITE DIRECTORY '.' SELECT 1");
    in_place.wait().failed(2, &["the working directory"]);
    assert_eq!(contents(), before);
}

#[test]
fn a_job_never_deletes_its_own_input() {
    let sandbox = Sandbox::new();
    put(&sandbox, "in/day=1/a.csv", "id\n1\n");
    put(&sandbox, "list", "in/day=1/a.csv\n");
    symlink(sandbox.path("in/day=1"), sandbox.path("alias")).unwrap();
    sandbox.sql("CREATE EXTERNAL TABLE e USING csv LOCATION 'in'");
    for source in [
        "csv.`in/day=1`",
        "csv.`in/*/a.csv`",
        "csv.`alias`",
        "manifest.`list`",
        "e",
        "range(3) WHERE id IN (SELECT id FROM e)",
    ] {
        let export =
            format!("INSERT OVERWRITE DIRECTORY 'in/day=1' USING csv SELECT id FROM {source}");
        sandbox.try_sql(&export).failed(2, &["its own input"]);
    }
    assert_eq!(text_of(&sandbox, "in"), "id\n1\n");
}

#[test]
fn a_table_that_appears_while_the_job_runs_is_kept() {
    let mut sandbox = Sandbox::new();
    sandbox.hold_writers(0);
    let mut export = sandbox.start_sql(&[], "INSERT OVERWRITE DIRECTORY 'out' SELECT 1");
    sandbox.wait_until_held(Phase::Write, &mut export);
    let create = [
        "sql",
        "-e",
        "CREATE TABLE t LOCATION 'out' AS SELECT 7 AS id",
    ];
    sandbox.start_ungated(&create).wait().succeeded();
    sandbox.release_writers();
    export.wait().failed(2, &["is a Delta table"]);
    assert_eq!(sandbox.sql("SELECT id FROM t")[0]["id"], 7);
}

#[test]
fn an_overwrite_stays_within_the_allowed_paths() {
    let sandbox = Sandbox::new();
    put(&sandbox, "top/allowed/old.csv", "0\n");
    put(&sandbox, "top/private/old.csv", "0\n");
    let cluster = Cluster::allowing(&sandbox, 1, "top/allowed");
    let export = |folder| {
        cluster
            .start_sql(
                &[],
                &format!("INSERT OVERWRITE DIRECTORY '{folder}' SELECT 1"),
            )
            .wait()
    };
    for folder in ["top/private", "top/allowed/../private", "top"] {
        export(folder).failed(2, &["outside the warehouse and the allowed paths"]);
    }
    let changed = || {
        std::fs::metadata(sandbox.path("top"))
            .unwrap()
            .modified()
            .unwrap()
    };
    let before = changed();
    export("top/allowed").succeeded();
    assert_eq!(
        changed(),
        before,
        "the job made a folder beside the allowed one"
    );
    assert_eq!(text_of(&sandbox, "top"), "1\n0\n");
    assert_eq!(sandbox.contents("top/allowed").len(), 4);
}
